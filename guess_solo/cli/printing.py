"""Tables for the terminal, in which users' names stay text."""

from rich import box
from rich.console import Console
from rich.table import Column, Table

from guess_solo.messages import printable


def print_table(header: list[str], rows: list[list[str]]) -> None:
    table = Table(*(Column(title, overflow="fold") for title in header), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, emoji=False, highlight=False).print(table)

"""Tables for the terminal, in which users' names stay text."""

from rich import box
from rich.console import Console
from rich.table import Column, Table

from guess_solo.messages import printable

SHOWN_ROWS = 20


def print_worst(header: list[str], rows: list[list[str]], kind: str) -> None:
    """Print the first of some rows, which begin with the worst."""
    if len(rows) > SHOWN_ROWS:
        print(f"The {SHOWN_ROWS} hardest of {len(rows):,} {kind}:")
    print_table(header, rows[:SHOWN_ROWS])


def print_table(header: list[str], rows: list[list[str]]) -> None:
    table = Table(*(Column(title, overflow="fold") for title in header), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, emoji=False, highlight=False).print(table)

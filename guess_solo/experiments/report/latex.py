"""Tables as LaTeX that can go into a paper as it is."""

# ruff: noqa: RUF001 - the Greek letters are meant.

import itertools
import re
from collections.abc import Iterator, Sequence

from guess_solo.experiments.report.tables import (
    COST_NOTE,
    CREDIT,
    DIFFERENCE_NOTE,
    ScoreTable,
    TextColumn,
)

MAX_WIDTH = 125
"""In letters. A wider table is split, since shrinking it to a page would make it unreadable."""
GAP = 2
BOLD_NOTE = "The best measured score of a column is in bold."
KINDS = {
    "score": ("", ""),
    "difference": ("Differences from {versus}", DIFFERENCE_NOTE),
    "published": ("Published scores", CREDIT),
    "cost": ("Training cost", COST_NOTE),
}
"""For each kind of column, the caption of a table of its own, and how its note begins."""
DATA_SETS = {
    "cifar10": "CIFAR-10", "cifar100": "CIFAR-100", "coco": "COCO", "digits": "Digits",
    "fashion_mnist": "Fashion-MNIST", "imagenet": "ImageNet", "imagenet100": "ImageNet-100",
    "tiny_imagenet": "Tiny ImageNet", "voc0712": "VOC07+12",
}  # fmt: skip
GREEK = {
    "α": "alpha", "β": "beta", "γ": "gamma", "δ": "delta", "ε": "epsilon", "ζ": "zeta", "η": "eta",
    "θ": "theta", "ι": "iota", "κ": "kappa", "λ": "lambda", "μ": "mu", "ν": "nu", "ξ": "xi",
    "π": "pi", "ρ": "rho", "σ": "sigma", "τ": "tau", "υ": "upsilon", "φ": "phi", "χ": "chi",
    "ψ": "psi", "ω": "omega",
    "Γ": "Gamma", "Δ": "Delta", "Θ": "Theta", "Λ": "Lambda", "Ξ": "Xi", "Π": "Pi", "Σ": "Sigma",
    "Φ": "Phi", "Ψ": "Psi", "Ω": "Omega",
}  # fmt: skip
SYMBOLS = {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After a line break, these two would be its argument.
    "*": "{*}",
    "±": r"$\pm$",
    "\N{MINUS SIGN}": "$-$",
    "\N{MICRO SIGN}": r"$\mu$",
    "≈": r"$\approx$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "†": r"\dag{}",
    "“": "``",
    "”": "''",
}
ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {letter: f"$\\{name}$" for letter, name in GREEK.items()}
    | SYMBOLS
)

Heading = tuple[str, ...]
"""The titles above a column, from the top one down."""


def to_latex(tables: Sequence[ScoreTable], name: str) -> str:
    """Each table as a float, with a label that begins with `tab:` and the experiment's `name`."""
    floats: list[str] = []
    for number, table in enumerate(tables, start=1):
        label = "-".join(re.findall(r"[a-z0-9]+", name.lower()))
        label += f"-{number}" if len(tables) > 1 else ""
        floats += _floats(table, f"tab:{label}")
    return "\n".join([r"% Needs \usepackage{booktabs,graphicx}", *floats])


def _floats(table: ScoreTable, label: str) -> Iterator[str]:
    """One float if all columns fit in it. Otherwise the scores come first, and then the rest."""
    title = re.sub(r"^Table \d+: (.)", lambda match: match[1].upper(), table.title)
    columns, notes = list(table.text_columns()), [*table.notes, BOLD_NOTE]
    if _width(table, columns) <= MAX_WIDTH:
        yield _float(table, columns, f"{_text(title)}.", label, notes)
        return
    starts = tuple(start for _, start in KINDS.values() if start)
    for kind, (subtitle, start) in KINDS.items():
        if kind == "score":
            caption, name = _text(title), label
            own_notes = [note for note in notes if not note.startswith(starts)]
        else:
            subtitle = _text(subtitle.format(versus=columns[0].source.versus))
            caption, name = rf"{subtitle}, for Table~\ref{{{label}}}", f"{label}-{kind}"
            own_notes = [note for note in notes if note.startswith(start)]
        parts = _fitting(table, [column for column in columns if column.kind == kind])
        for number, part in enumerate(parts, start=1):
            if number == 1:
                yield _float(table, part, f"{caption}.", name, own_notes)
            else:
                yield _float(table, part, f"{caption}, continued.", f"{name}-part{number}", [])


def _fitting(table: ScoreTable, columns: list[TextColumn]) -> list[list[TextColumn]]:
    """The columns in parts that each fit a page. Those of one setting stay together."""
    parts: list[list[TextColumn]] = []
    for _, group in itertools.groupby(columns, lambda column: column.source.setting):
        together = list(group)
        if parts and _width(table, parts[-1] + together) <= MAX_WIDTH:
            parts[-1] += together
        else:
            parts.append(together)
    return parts


def _width(table: ScoreTable, columns: list[TextColumn]) -> int:
    """Roughly how many letters wide a float with these columns is."""
    total = max(len(label) for label in table.labels.values()) + GAP
    titled = [
        (heading[0], heading[-1], column)
        for heading, column in zip(_headings(columns), columns, strict=True)
    ]
    for title, neighbours in itertools.groupby(titled, key=lambda entry: entry[0]):
        width = 0  # Of the columns that stand together under one data set's title.
        for _, name, column in neighbours:
            width += max(len(text) for text in [name, *_plain(table, column)]) + GAP
        total += max(len(title), width)
    return total


def _float(
    table: ScoreTable, columns: list[TextColumn], caption: str, label: str, notes: list[str]
) -> str:
    sides = {"Method": [_text(label) for label in table.labels.values()]}
    if table.tried:
        sides["Cells"] = list(map(str, table.tried))
    cells = [*sides.values(), *(_cells(table, column) for column in columns)]
    lines = [
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{caption}}}",
        rf"\label{{{label}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(cells) - 1)}}}",
        r"\toprule",
        *_header(list(sides), _headings(columns)),
        r"\midrule",
        *(_row(row) for row in zip(*cells, strict=True) if any(row[len(sides) :])),
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    if notes:
        lines.append(
            rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {' '.join(map(_text, notes))}}}"
        )
    return "\n".join([*lines, r"\end{table*}", ""])


def _plain(table: ScoreTable, column: TextColumn) -> list[str]:
    """A column's texts, without saying in every cell that the table has one seed."""
    return [text.removesuffix(" (one seed)") if table.seeds == 1 else text for text in column.texts]


def _cells(table: ScoreTable, column: TextColumn) -> list[str]:
    if column.kind == "difference":
        gaps = _plain(table, column)
        return [_text(gap.replace("-", "\N{MINUS SIGN}")).replace("+", "$+$") for gap in gaps]
    best = column.source.best_rows() if column.kind == "score" else []
    return [
        rf"\textbf{{{_text(text)}}}" if row in best else _text(text)
        for row, text in zip(table.labels, column.texts, strict=True)
    ]


def _headings(columns: list[TextColumn]) -> list[Heading]:
    """For each column its data, its metric and, unless all are of one kind, that kind."""
    headings: list[Heading] = []
    for column in columns:
        source = column.source
        data = _data_name(source.name)
        metric = "Linear" if source.metric == "linear" else _text(source.metric_name)
        match column.kind:
            case "score":
                headings.append((data, metric, "measured"))
            case "difference":
                headings.append((data, metric, f"vs.\\ {_text(str(source.versus))}"))
            case "published":
                headings.append((data, metric, "paper"))
            case "cost":  # It is that of the pretraining, whatever the blocks are scored on.
                pretraining = source.name.replace(f" to {source.setting.target.name}", "")
                headings.append((_data_name(pretraining), *column.title.split()))
    is_plain = len({column.kind for column in columns}) == 1 and columns[0].kind != "cost"
    return [heading[:2] for heading in headings] if is_plain else headings


def _data_name(name: str) -> str:
    """A setting's name, with each known data set as papers write it."""
    words = re.split(r"( to |, )", name.rstrip(","))
    return _text("".join(DATA_SETS.get(word, word) for word in words))


def _header(sides: list[str], headings: list[Heading]) -> Iterator[str]:
    """A row for each level of the headings, in which equal neighbours share one title."""
    for level in range(1, len(headings[0])):
        titles, rules, first = [""] * len(sides), [], len(sides) + 1
        for start, group in itertools.groupby(heading[:level] for heading in headings):
            width = len(list(group))
            titles.append(rf"\multicolumn{{{width}}}{{c}}{{{start[-1]}}}")
            rules.append(rf"\cmidrule(lr){{{first}-{first + width - 1}}}")
            first += width
        yield _row(titles)
        yield " ".join(rules)
    yield _row([*sides, *(heading[-1] for heading in headings)])


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _text(text: str) -> str:
    return " ".join(text.split()).translate(ESCAPES)

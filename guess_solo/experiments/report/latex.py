"""Tables as LaTeX that can go into a paper as it is."""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence

from guess_solo.experiments.report.tables import Table, TextColumn

MAX_COLUMNS = 8
"""A table with more is split by the kind of its columns, or its type would be too small."""
KINDS = {
    "score": "",
    "difference": "differences",
    "published": "published scores",
    "cost": "training cost",
}
DATA_SETS = {
    "cifar10": "CIFAR-10", "cifar100": "CIFAR-100", "coco": "COCO", "digits": "Digits",
    "fashion_mnist": "Fashion-MNIST", "imagenet": "ImageNet", "imagenet100": "ImageNet-100",
    "tiny_imagenet": "Tiny ImageNet", "voc0712": "VOC07+12",
}  # fmt: skip
GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega"
)
GREEK_CAPITALS = "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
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


def _letter(name: str) -> str:
    size = "CAPITAL" if name[0].isupper() else "SMALL"
    return unicodedata.lookup(f"GREEK {size} LETTER {name.upper().replace('LAMBDA', 'LAMDA')}")


ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {_letter(name): f"$\\{name}$" for name in f"{GREEK} {GREEK_CAPITALS}".split()}
    | SYMBOLS
)

Heading = tuple[str, ...]
"""The titles above a column, from the top one down."""


def to_latex(tables: Sequence[Table], name: str) -> str:
    """Each table as a float, with a label that begins with `tab:` and the experiment's `name`."""
    floats: list[str] = []
    for number, table in enumerate(tables, start=1):
        label = "-".join(re.findall(r"[a-z0-9]+", name.lower()))
        label += f"-{number}" if len(tables) > 1 else ""
        floats += _floats(table, f"tab:{label}")
    return "\n".join([r"% Needs \usepackage{booktabs,graphicx}", *floats])


def _floats(table: Table, label: str) -> Iterator[str]:
    title = re.sub(r"^Table \d+: (.)", lambda match: match[1].upper(), table.title)
    caption, columns = f"{_text(title)}.", list(table.text_columns())
    notes = " ".join([*map(_text, table.notes), "The best measured score of a column is in bold."])
    if len(columns) <= MAX_COLUMNS:
        yield _float(table, columns, caption, label, notes)
        return
    for kind, subtitle in KINDS.items():
        chosen = [column for column in columns if column.kind == kind]
        if kind == "score":
            yield _float(table, chosen, caption, label, notes)
        elif chosen:
            beside = rf"The {subtitle} for Table~\ref{{{label}}}."
            yield _float(table, chosen, beside, f"{label}-{kind}", "")


def _float(table: Table, columns: list[TextColumn], caption: str, label: str, notes: str) -> str:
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
        *(_row(row) for row in zip(*cells, strict=True)),
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    if notes:
        lines.append(rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {notes}}}")
    return "\n".join([*lines, r"\end{table*}", ""])


def _cells(table: Table, column: TextColumn) -> list[str]:
    if column.kind == "difference":
        gaps = (
            text.removesuffix(" (one seed)") if table.seeds == 1 else text for text in column.texts
        )
        return [_text(gap.replace("-", "\N{MINUS SIGN}")).replace("+", "$+$") for gap in gaps]
    best = column.source.best_rows() if column.kind == "score" else []
    return [
        rf"\textbf{{{_text(text)}}}" if row in best else _text(text)
        for row, text in zip(table.labels, column.texts, strict=True)
    ]


def _headings(columns: list[TextColumn]) -> list[Heading]:
    """For each column its data, its metric and, unless all are plain scores, what it shows."""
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
    is_plain = all(column.kind == "score" for column in columns)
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

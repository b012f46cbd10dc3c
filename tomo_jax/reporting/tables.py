"""Tables of text, as Markdown and LaTeX."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_MARKDOWN_SIGNS = re.compile(r"[\\`*\[\]<>|&$~]|(?<!\w)_|_(?!\w)")
_LATEX_SIGNS = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {"±": r"$\pm$", "→": r"$\to$", "α": r"$\alpha$", "β": r"$\beta$", "×": r"$\times$"}
    | {"²": "$^2$", "³": "$^3$"}
)


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def markdown_text(text: str) -> str:
    return _MARKDOWN_SIGNS.sub(r"\\\g<0>", _one_line(text))


def as_plain_text(table: Table) -> str:
    cells = [[*map(_one_line, row)] for row in (table.header, *table.rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in cells)
    return "\n".join([table.title, *map(str.rstrip, lines), ""])


def as_markdown(tables: Sequence[Table], notes: Sequence[str]) -> str:
    lines = []
    for title, header, rows in tables:
        cells = [[*map(markdown_text, row)] for row in (header, *rows)]
        widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        padded = (" | ".join(map(str.ljust, row, widths)) for row in cells)
        lines += [f"## {markdown_text(title)}", *(f"| {row} |" for row in padded), ""]
    return "\n".join([*lines, *(f"- {markdown_text(note)}" for note in notes), ""])


def as_latex(tables: Sequence[Table], notes: Sequence[str]) -> str:
    """A fragment to `\\input`. It needs the package booktabs."""

    def escaped(text: str) -> str:
        return _one_line(text).translate(_LATEX_SIGNS)

    lines = []
    for title, header, rows in tables:
        top, *body = (" & ".join(map(escaped, row)) + r" \\" for row in (header, *rows))
        lines += [r"\begin{table*}", r"\centering\footnotesize", rf"\caption{{{escaped(title)}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\toprule", top]
        lines += [r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table*}", ""]
    return "\n".join([*lines, *(rf"{escaped(note)}\par" for note in notes), ""])


def _one_line(text: str) -> str:
    return " ".join(text.split())

"""A table as text, as data for CSV, and as LaTeX. The templates give its HTML."""

from typing import Any

import pandas as pd

from anodetect.report.tables import Cell, Column, Table

LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def spelled(cell: Cell | None, column: Column) -> tuple[str, str]:
    """The mean and the spread, each empty if there is none."""
    if cell is None:
        return "", ""
    return format(cell.mean, column.format), "" if cell.spread is None else format(cell.spread, column.format)


def _grid(table: Table) -> list[list[str]]:
    """Spreads go on a line of their own, since terminals and papers are narrow."""
    grid = [["", *(column.title + "*" * column.normal for column in table.columns)]]
    for row in table.rows:
        means, spreads = zip(*map(spelled, row.cells, table.columns), strict=True)
        grid.append([row.label or row.name, *means])
        if any(spreads):
            grid.append(["  ±", *spreads])
    return grid


def _notes(table: Table) -> list[str]:
    return table.notes + ["* marks a normal class."] * any(column.normal for column in table.columns)


def as_text(table: Table) -> str:
    """In ASCII, but for the user's names."""
    grid = [[cell.replace("±", "+/-") for cell in line] for line in _grid(table)]
    first, *widths = (max(map(len, column)) for column in zip(*grid, strict=True))
    lines = ["  ".join([label.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for label, *cells in grid]
    return "\n".join([table.title, *lines, *(note.replace("±", "+/-") for note in _notes(table))])


def as_frame(table: Table) -> pd.DataFrame:
    """Unrounded fractions. A column with spreads is followed by one that holds them."""
    columns: list[tuple[str, list[Any]]] = [
        (table.rows_are, [row.name for row in table.rows]),
        ("source", [row.source for row in table.rows]),
    ]
    for column, *cells in zip(table.columns, *(row.cells for row in table.rows), strict=True):
        columns.append((column.title, [cell and cell.mean for cell in cells]))
        if any(cell and cell.spread is not None for cell in cells):
            columns.append((f"{column.title} spread", [cell and cell.spread for cell in cells]))
    return pd.DataFrame(zip(*(values for _, values in columns), strict=True), columns=[name for name, _ in columns])


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(LATEX)


def as_latex(table: Table) -> str:
    """A float that shrinks to the width of the text. Braces keep a row's first cell from being read as an option."""
    header, *rows = (
        " & ".join(["{" + r"\quad " * label.startswith("  ") + _latex(label) + "}", *map(_latex, cells)]) + r" \\"
        for label, *cells in _grid(table)
    )
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}, and XeLaTeX or LuaLaTeX for names beyond Latin letters.",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_latex(' '.join([table.title + '.', *_notes(table)]))}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            "\\end{table}\n",
        ]
    )

"""A table as text, as data for CSV and W&B, and as LaTeX. The templates give its HTML."""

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
    return format(cell.mean, column.format), "" if cell.spread is None else f"± {cell.spread:{column.format}}"


def _grid(table: Table, spreads: bool) -> list[list[str]]:
    grid = [["", *(column.title + " (normal)" * column.normal for column in table.columns)]]
    for row in table.rows:
        cells = (" ".join(spelled(*pair)[: 1 + spreads]).strip() for pair in zip(row.cells, table.columns, strict=True))
        grid.append([f"  {row.published_in}" if row.published_in else row.method, *cells])
    return grid


def as_text(table: Table) -> str:
    """Spreads go on a line of their own, since a terminal is narrow."""
    header, *means = _grid(table, spreads=False)
    grid = [header]
    for line, row in zip(means, table.rows, strict=True):
        spreads = [spelled(*pair)[1].removeprefix("± ") for pair in zip(row.cells, table.columns, strict=True)]
        grid += [line, ["  +/-", *spreads]] if any(spreads) else [line]
    first, *widths = (max(map(len, column)) for column in zip(*grid, strict=True))
    lines = ["  ".join([label.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for label, *cells in grid]
    return "\n".join([table.title, *lines, *(note.replace("±", "+/-") for note in table.notes)])


def as_frame(table: Table) -> pd.DataFrame:
    """Unrounded fractions. A column with spreads is followed by one that holds them."""
    columns: list[tuple[str, list[Any]]] = [
        ("method", [row.method for row in table.rows]),
        ("source", [row.published_in or "anodetect" for row in table.rows]),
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
        for label, *cells in _grid(table, spreads=True)
    )
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_latex(' '.join([table.title + '.', *table.notes]))}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            "\\end{table}\n",
        ]
    )

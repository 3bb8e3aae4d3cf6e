"""Finding the table in a grid of text: its header, and where its rows begin and end."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curemix.data.cells import MISSING, NUMBER_LIKE
from curemix.data.files.notices import notify
from curemix.data.limits import refuse_large_table
from curemix.errors import InputError, listing

TOP_ROWS = 100
_JUDGED_COLUMNS = 200
_MOST_FOOTER_ROWS = 20
_VALUE = re.compile(rf"{NUMBER_LIKE}|[0-9]+[-/][0-9A-Za-z]+[-/][0-9].*")
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average|median|summe|gesamt):?", re.IGNORECASE)

Row = Sequence[str]


@dataclass(frozen=True)
class Grid:
    """A header and its columns of text cells."""

    header: list[str]
    columns: list[pa.Array]


def find_header(rows: Sequence[Row]) -> int:
    """Return the place of the column names among a file's first rows, below any title."""
    top = [_filled(row) for row in rows[:TOP_ROWS]]
    widths = sorted(len(row) for row in top if row)
    if not widths:
        raise InputError("The file is empty.")
    usual = widths[len(widths) * 3 // 4]
    wide = [place for place, row in enumerate(top) if 2 * len(row) > usual]
    header = wide[0]
    if _has_value(top[wide[-1]]):
        # Export details and group names may be wide too, but have fewer words than the header.
        full = (at for at in wide[1:] if len(top[at]) >= usual and _has_value(top[at]))
        data = next(full, wide[-1])
        worded = [at for at in wide if at < data and not _has_value(top[at])]
        header = max([header, *worded], key=lambda at: (_words(top[at]), at and not top[at - 1]))
    if not _words(top[header]):
        raise InputError(
            f"The table has no column names: it starts with {listing(top[header], 4)}. "
            "Add a row of names above the data."
        )
    _report("above the column names", top[:header])
    return header


def columns_of(rows: Sequence[Row], width: int) -> list[pa.Array]:
    """Turn rows into columns, with empty cells where a row is short."""
    refuse_large_table(len(rows), width)
    cells = zip_longest([""] * width, *(row[:width] for row in rows), fillvalue="")
    return [pa.array(column[1:], pa.large_string()) for column in cells]


def trim(grid: Grid) -> Grid:
    """Leave out empty rows, a row of units, and notes or totals below the data."""
    filled = np.zeros(len(grid.columns[0]), dtype=bool)
    for column in grid.columns:
        filled |= ~_blank(column)
        if filled.all():
            break
    rows = np.flatnonzero(filled)
    judged = grid.columns[:_JUDGED_COLUMNS]

    def cells(row: int) -> list[str]:
        return _filled([column[row].as_py() for column in judged])

    if len(rows) > 2 and _are_units(judged, rows[:2]):
        _report("below the column names", [cells(rows[0])])
        rows = rows[1:]
    footer: list[Row] = []
    while len(rows) > 1 and len(footer) < _MOST_FOOTER_ROWS:
        if not _is_footer(cells(rows[-1]), judged, set_apart=rows[-1] - rows[-2] > 1):
            break
        footer.insert(0, cells(rows[-1]))
        rows = rows[:-1]
    _report("below the data", footer)
    kept = pa.array(rows)
    columns = (column if len(kept) == len(filled) else column.take(kept) for column in grid.columns)
    used = [
        (name, column)
        for name, column in zip(grid.header, columns, strict=True)
        if name.strip() or not _blank(column).all()
    ]
    return Grid([name for name, _ in used], [column for _, column in used])


def _are_units(columns: list[pa.Array], rows: np.ndarray) -> bool:
    """Tell whether a row has no number, and words over most of the next row's numbers."""
    pairs = [[cell.strip() for cell in column.take(rows).to_pylist()] for column in columns]
    over_values = [above for above, below in pairs if _VALUE.fullmatch(below)]
    worded = sum(cell not in MISSING for cell in over_values)
    return worded >= max(2, len(over_values) / 2) and not _has_value(over_values)


def _is_footer(cells: Row, columns: list[pa.Array], set_apart: bool) -> bool:
    if not cells:
        return False
    if len(cells) == 1 and len(columns) > 1 and _words(cells):
        # A lone word could be the identifier of a subject without data.
        return set_apart or " " in cells[0] or not any(map(str.isalnum, cells[0]))
    label = next((cell for cell in cells if not _VALUE.fullmatch(cell)), "")
    if not _SUMMARY.fullmatch(label) or _words(cells) > 1:
        return False
    # "Total" is a category, such as a kind of surgery, if other rows have it too.
    return sum(pc.equal(column, label).true_count for column in columns) == 1


def _blank(column: pa.Array) -> np.ndarray:
    return np.asarray(pc.equal(pc.utf8_trim_whitespace(column), ""))


def _filled(row: Row) -> list[str]:
    return [cell.strip() for cell in row[:_JUDGED_COLUMNS] if cell.strip()]


def _has_value(cells: Row) -> bool:
    return any(map(_VALUE.fullmatch, cells))


def _words(cells: Row) -> int:
    return len({cell for cell in cells if cell not in MISSING and not _VALUE.fullmatch(cell)})


def _report(where: str, rows: Sequence[Row]) -> None:
    lines = [" ".join(row)[:60] for row in rows if row]
    if lines:
        notify(f"Left out as not data, {where}: {listing(lines, 4)}.")

"""Finding the table in columns of text: its header, its first and last rows, and its size."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curemix.arrays import Bools, Floats, Ints
from curemix.data.columns import MISSING, MOST_COLUMNS, NUMBER_LIKE, tidy
from curemix.data.files.column_types import number_readings, present
from curemix.errors import InputError, listing, notify

MOST_FILE_BYTES = 2 * 10**9
MOST_CELLS = 500_000_000
# The header and the footer are sought in this much of the table, so that its size costs no time.
TOP_ROWS, _MOST_FOOTER_ROWS, _JUDGED_COLUMNS = 100, 20, 200
# A number or a date; and a word with a digit in it, such as the identifier P12.
_VALUE = re.compile(rf"{NUMBER_LIKE}|[0-9]+[-/][0-9A-Za-z]+[-/][0-9].*")
_CODE = re.compile(r"\S*[0-9]\S*$")
# The statistics that a row below the data may hold.
_TOTALS: list[Any] = [np.sum, np.mean, partial(np.std, ddof=1), len]
_ORDER_STATISTICS: list[Any] = [np.min, np.max, np.median]

Row = Sequence[str]


def refuse_large_file(size: int) -> None:
    """Refuse a file of more bytes than the limit."""
    if size > MOST_FILE_BYTES:
        raise InputError(
            f"The file holds {size / 1e9:.1f} GB, and the limit is {MOST_FILE_BYTES / 1e9:g} GB. "
            "Save only the columns that the analysis needs."
        )


def refuse_large_table(rows: int, columns: int) -> None:
    """Refuse a table of more columns or cells than the limits."""
    if columns > MOST_COLUMNS:
        raise InputError(f"The table has {columns:,} columns, and the limit is {MOST_COLUMNS:,}.")
    if rows * columns > MOST_CELLS:
        raise InputError(
            f"The table has {rows:,} rows of {columns:,} columns, "
            f"and the limit is {MOST_CELLS:,} cells."
        )


def find_header(columns: list[pa.Array]) -> tuple[int, list[str]]:
    """Return the place of the row above the data, and the column names, empty if it has none."""
    rows = _rows(columns, np.arange(min(TOP_ROWS, len(columns[0]) if columns else 0)))
    top = [[cell for cell in row if cell] for row in rows]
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
        widest = max(map(len, top[data:]))
        # A title that was split at its spaces is wide too, but an empty line follows it.
        titles = {at for at in range(data) if len(top[at]) > widest and not top[at + 1]}
        header = max(
            [header, *worded],
            key=lambda at: (at not in titles, _words(top[at]), at and not top[at - 1]),
        )
    below = next((rows[at] for at in wide if at > header), [])
    if is_data(rows[header], below):
        _report("above the data", top[:header])
        notify(f"The table starts with {listing(top[header], 4)}, so its columns are numbered.")
        return header - 1, [""] * len(columns)
    groups, names = ([one[at].as_py() for one in columns] for at in (max(header - 1, 0), header))
    grouped = _grouped(groups, names)
    _report("above the column names", top[: header - (grouped != names)])
    return header, grouped


def is_data(row: Row, below: Row) -> bool:
    """Tell a first row of data from column names. Rising whole numbers, as of ages, are names."""
    values = [cell for cell in row if _has_value([cell])]
    rising = len(values) > 2 and all(map(str.isdecimal, values))
    rising = rising and all(int(one) < int(later) for one, later in pairwise(values))
    pairs = [pair for pair in zip(row, below, strict=False) if not set(pair) & set(MISSING)]
    alike = all(_has_value([one]) == _has_value([other]) for one, other in pairs)
    return not _words(row) or (bool(values and pairs) and alike and not rising)


def _grouped(above: Row, names: list[str]) -> list[str]:
    """Put a group's name, such as Males, before the names that every group repeats."""
    groups: Iterable[str] = accumulate(map(str.strip, above), lambda last, cell: cell or last)
    counts = Counter(filter(str.strip, names))
    pairs = {at: (group, names[at]) for at, group in enumerate(groups) if counts[names[at]] > 1}
    # A group's name that is not over its first column would cut the groups unevenly.
    kinds, repeated = {group for group, _ in pairs.values()}, {names[at] for at in pairs}
    if "" in kinds or not len(pairs) == len(set(pairs.values())) == len(kinds) * len(repeated):
        return names
    return [" ".join(pairs.get(at, [name])) for at, name in enumerate(names)]


def data_rows(columns: list[pa.Array], header: int) -> Ints:
    """Return the rows below the header, but for empty ones, units, and notes or totals."""
    below = [column[header + 1 :] for column in columns]
    rows = header + 1 + np.flatnonzero(any_filled(below, len(below[0])))
    if len(rows) > 2 and _are_units(*_rows(columns, rows[:2])):
        _report("below the column names", _rows(columns, rows[:1]))
        rows = rows[1:]
    end = _footer_start(columns[:_JUDGED_COLUMNS], rows) if len(columns) > 1 else len(rows)
    _report("below the data", _rows(columns, rows[end:]))
    return rows[:end]


def named_columns(header: Row, columns: list[pa.Array], rows: Ints) -> dict[str, pa.Array]:
    """Return these rows by column name, without the columns that have no name and no cell."""
    adjacent = len(rows) and rows[-1] - rows[0] < len(rows)
    cells = (one[rows[0] : rows[-1] + 1] if adjacent else one.take(rows) for one in columns)
    pairs = zip(header, cells, strict=True)
    used = [(name, one) for name, one in pairs if name.strip() or any_filled([one], len(one)).any()]
    names = column_names([name for name, _ in used])
    return {name: column for name, (_, column) in zip(names, used, strict=True)}


def column_names(header: list[str]) -> list[str]:
    """Give each column a name of its own."""
    names = [tidy(cell) or f"column_{place}" for place, cell in enumerate(header, 1)]
    taken = Counter(names)
    # All columns that share a name are renamed, so that the bare name cannot pick the wrong one.
    last_number = {name: 0 for name, count in taken.items() if count > 1}
    for place, name in enumerate(names):
        while name in last_number and names[place] in taken:
            last_number[name] += 1
            names[place] = f"{name}_{last_number[name]}"
    if last_number:
        notify(f"Columns that share a name are numbered _1, _2, …: {listing(last_number)}.")
    return names


def any_filled(columns: list[pa.Array], count: int) -> Bools:
    """Whether each of ``count`` rows has more than spaces in any of these columns."""
    filled = np.zeros(count, dtype=bool)
    for column in columns:
        if not filled.all():
            filled |= np.asarray(pc.not_equal(pc.utf8_trim_whitespace(column), ""))
    return filled


def _are_units(first: Row, second: Row) -> bool:
    """Tell whether a row has no number over the next row's numbers, and several words."""
    over_values = [cell for cell, below in zip(first, second, strict=True) if _has_value([below])]
    return sum(cell not in MISSING for cell in over_values) > 1 and not _has_value(over_values)


def _footer_start(columns: list[pa.Array], rows: Ints) -> int:
    """Return the place of the first row of notes or summaries at the end, or the number of rows.

    Such a row has a label: a word that no other row has in that column. It is a note if the label
    stands alone or among identifiers, and a summary if its numbers are a statistic of those above.
    """
    last = _rows(columns, rows[1:][-_MOST_FOOTER_ROWS:])
    by_place = dict(enumerate(last, len(rows) - len(last)))
    cells = cache(lambda at: present(columns[at].take(rows)))
    numbers = cache(lambda at: next(iter(number_readings(cells(at)).values()), np.zeros(0)))

    @cache
    def label(place: int) -> int | None:
        """The column of a row's first word that no other row has there. P12 is no word."""
        row = by_place.get(place, ())
        words = (at for at, cell in enumerate(row) if _words([cell]) and not _CODE.match(cell))
        return next((at for at in words if pc.equal(cells(at), row[at]).true_count == 1), None)

    def is_footer(place: int, end: int) -> bool:
        row, at = by_place[place], label(place) or 0
        above = cells(at)[:end].drop_null()[:1000].to_pylist()
        coded = bool(above) and all(map(_CODE.match, above))
        if not any(row[:at]):
            if coded:
                if _are_identifiers(above) or not _has_value(row):
                    return True
            # A lone word among names could be a subject without data.
            elif not any(row[at + 1 :]):
                return rows[place] - rows[place - 1] > 1 or not row[at].isalnum()
        written = {at: cell for at, cell in enumerate(row) if re.fullmatch(NUMBER_LIKE, cell)}
        found = ((cell, numbers(at)[:end], numbers(at)[place:][:1]) for at, cell in written.items())
        # In a column of names, a row that equals the minimum or the median may be a subject.
        stands_out = coded or place > end or len(set(above)) < len(above) / 2
        statistics = _TOTALS + _ORDER_STATISTICS if stands_out else _TOTALS
        telling = sum(cell != "0" for cell in written.values())
        return end > 2 and telling > (0 if "" in row else 1) and _sums_up(found, statistics)

    end = len(rows)
    while label(end - 1) is not None:
        end -= 1
    for start in range(end, len(rows)):
        verdicts = (is_footer(place, start) for place in range(start, len(rows)))
        if next(verdicts) and 2 * (1 + sum(verdicts)) >= len(rows) - start:
            return start
    return len(rows)


def _are_identifiers(cells: list[str]) -> bool:
    """Tell identifiers from measurements and stages, which may have a word such as "unknown"."""
    distinct = len(set(cells)) > 0.9 * len(cells)
    return distinct and all(cell.isdigit() or not _VALUE.fullmatch(cell) for cell in cells)


def _sums_up(columns: Iterable[tuple[str, Floats, Floats]], statistics: list[Any]) -> bool:
    """Tell whether a row's numbers are one statistic of those above, and unlike any one row's."""
    twins = np.array(True)
    for written, above, value in columns:
        if len(known := above[~np.isnan(above)]) > 1:
            decimals = len(re.sub(r"^[^.,]*.?", "", written))
            rounding = min(0.51 * 0.1**decimals, abs(value[0]) / 20) + 1e-9 * abs(value[0])
            statistics = [one for one in statistics if abs(one(known) - value[0]) <= rounding]
            twins = twins & (above == value)
        if not statistics:
            return False
    return not twins.any()


def _rows(columns: list[pa.Array], places: Ints) -> list[Row]:
    cells = (column.take(places).to_pylist() for column in columns[:_JUDGED_COLUMNS])
    return [[cell.strip() for cell in row] for row in zip(*cells, strict=True)]


def _has_value(cells: Row) -> bool:
    return any(map(_VALUE.fullmatch, cells))


def _words(cells: Row) -> int:
    return len({cell for cell in cells if cell not in MISSING and not _VALUE.fullmatch(cell)})


def _report(where: str, rows: Sequence[Row]) -> None:
    if lines := [" ".join(filter(None, row))[:60] for row in rows if any(row)]:
        notify(f"Left out as not data, {where}: {listing(lines, 4)}.")

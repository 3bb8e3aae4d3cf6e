"""Finding the table in a text file or a sheet: its cells, its header, and its rows of data."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from curemix.arrays import Bools, Floats, Ints
from curemix.data.columns import MISSING, MOST_COLUMNS, NUMBER_LIKE, tidy
from curemix.data.files.column_types import number_readings, present
from curemix.errors import InputError, listing, notify

MOST_FILE_BYTES = 2 * 10**9
MOST_CELLS = 500_000_000
# The header and the footer are sought in this much of the table, so that its size costs no time.
_TOP_ROWS, _MOST_FOOTER_ROWS, _JUDGED_COLUMNS = 100, 20, 200
# A number or a date; and a word with a digit in it, such as the identifier P12.
_VALUE = re.compile(rf"{NUMBER_LIKE}|[0-9]+[-/][0-9A-Za-z]+[-/][0-9].*")
_CODE = re.compile(r"\S*[0-9]\S*$")
# The statistics that a row below the data may hold.
_TOTALS: list[Any] = [np.sum, np.mean, partial(np.std, ddof=1), len]
_ORDER_STATISTICS: list[Any] = [np.min, np.max, np.median]
_NAME_ENCODING = "name its encoding, as in encoding='cp1250'"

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
    if columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        raise InputError(
            f"The table has {rows:,} rows of {columns:,} columns, and the limit is "
            f"{MOST_COLUMNS:,} columns or {MOST_CELLS:,} cells."
        )


def read_delimited(path: Path, encoding: str | None) -> tuple[dict[str, pa.Array], str]:
    """Return a text file's columns, and the separator between its cells."""
    text = _decode(path.read_bytes(), encoding).replace("\r\n", "\n").replace("\r", "\n")
    # Excel's hint of the separator is not part of the table.
    text = re.sub(r"\A\ufeff?(sep=.(?=\n))?", "", text.replace("\0", ""), count=1)
    text = text if text.endswith("\n") else text + "\n"
    top = text.split("\n", _TOP_ROWS)[:_TOP_ROWS]
    separator, width = _separator(top)
    refuse_large_table(text.count("\n"), width)
    if separator == " ":
        text = re.sub(r'(?m)("[^"\n]*")|^ +| +$|(?<= ) +', r"\1", text)
    elif separator == "\t":
        text = _with_tabbed_header(text, top, width)
    if f'{separator} "' in text:  # Arrow sees a quote only at the very start of a cell.
        text = re.sub(rf'[{separator}] +"(?!"[^{separator}\n])', f'{separator}"', text)
    _refuse_stray_quotes(text, separator, width)
    data = text.encode()
    del text
    chunked, widths = _parse(data, separator, width)
    del data
    columns = [chunked.pop(0).combine_chunks() for _ in range(len(chunked))]
    place, header = find_header(columns)
    named, body = widths[place + (not any(header))], data_rows(columns, place)
    if len(long := body[_filled(columns[named:], len(widths))[body]]):
        # With commas, every line is also one too long if a decimal comma is left unquoted.
        like_r = separator != "," or all(line.startswith('"') for line in top if line)
        distinct = len(columns[0].take(body).unique()) == len(body)
        if not (like_r and distinct and (widths[body] == named + 1).all()):
            raise InputError(
                f"Line {_lines(columns)[long[0]]} has {widths[long[0]]} cells, but there are "
                f"{named} column names. Name every column, and put quotes around any cell that "
                f"holds {separator!r}."
            )
        notify("The header is one name short, so the first column is read as R's row names.")
        header = ["", *header[:-1]]
    if len(short := body[widths[body] < named]):
        notify(
            f"Some lines have fewer than {named} cells, and their last columns are taken as "
            f"missing: line {listing(_lines(columns)[short])}."
        )
    return named_columns(header, columns, body), separator


def _decode(data: bytes, encoding: str | None) -> str:
    """Try Unicode, then Windows-1252. A table has too few letters to tell code pages apart."""
    if encoding is not None:
        return data.decode(encoding)
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        data = data.decode("utf-16").encode()
    # A zero byte among the column names means UTF-16 that lacks its byte-order mark, or UTF-32.
    if re.match(rb".*\x00", data):
        raise InputError(f"The file is not in a usual encoding. If it is text, {_NAME_ENCODING}.")
    with suppress(UnicodeDecodeError):
        return data.decode("utf-8")
    text = data.decode("cp1252")
    notify(f"The file was read as Western European. If letters look wrong, {_NAME_ENCODING}.")
    return text


def _separator(lines: list[str]) -> tuple[str, int]:
    """Return the separator that gives the most lines one number of cells, and that number."""
    lines = [re.sub(r'"[^"]*"', "x", line) for line in lines]
    tallies = {mark: Counter(line.count(mark) + 1 for line in lines) for mark in "\t;|,"}
    # Words have spaces between them too, so spaces count only beside numbers, and for less.
    spaced = Counter(len(line.split()) for line in lines if re.search(r"[0-9x] +[-0-9x]", line))
    votes = {(mark, width): 3 * n for mark in tallies for width, n in tallies[mark].items()}
    votes |= {(" ", width): n for width, n in spaced.items()}
    return max((key for key in votes if key[1] > 1), key=votes.__getitem__, default=("\t", 1))


def _with_tabbed_header(text: str, top: list[str], width: int) -> str:
    """Put tabs between names that were typed with spaces, above rows pasted with tabs."""
    lines = [line for line in top if line.strip()]
    first = next((at for at, line in enumerate(lines[:-1]) if line.count("\t") == width - 1), 0)
    if first and _is_data(lines[first].split("\t"), lines[first + 1].split("\t")):
        for gap in (r"\s{2,}|\t", r"\s+"):
            if len(names := re.split(gap, lines[first - 1].strip())) == width:
                return text.replace(lines[first - 1] + "\n", "\t".join(names) + "\n", 1)
    return text


def _refuse_stray_quotes(text: str, separator: str, width: int) -> None:
    """Refuse a quote, such as a ditto mark, that would join several cells or rows into one."""
    mark = re.escape(separator)
    end = rf" *[{mark}\n]"
    # A quoted cell may hold a line break, but not a row: a line with a number and all separators.
    row = rf'(?=(?:[^"\n]*{mark})? *[-0-9.,]+{end})(?:[^{mark}\n"]*+{mark}){{{width - 1}}}'
    inside = rf'(?:[^"\n]|"")*+|(?! *{mark})(?:[^"\n]|""|\n(?!{row}))*+'
    # Most quoted cells hold no separator, and are passed over at once.
    opening = rf'"(?<![^{mark}\n]")(?![^{mark}\n"]*+"(?!"))'
    for cell in re.finditer(rf'{opening}(?:(?:{inside})"(?={end}))?', text):
        # Two ditto marks look like one quoted cell, but the line needs the separators between them.
        line = text.rfind("\n", 0, cell.start()) + 1, text.find("\n", cell.end())
        dittos = cell[0][1:2] == separator and text.count(separator, *line) == width - 1
        if dittos or cell[0] == '"':
            number = text.count("\n", 0, cell.start()) + 1
            raise InputError(
                f"Line {number} opens a quote that does not close with its cell. Close it, or take "
                "it out. If it is a ditto mark, write the value in its place."
            )


def _parse(data: bytes, separator: str, width: int) -> tuple[list[pa.ChunkedArray], Ints]:
    """Return the columns, filled out with empty cells, and how many cells each row had."""
    ragged: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    def parse(data: bytes, width: int) -> list[pa.ChunkedArray]:
        names = [str(place) for place in range(width)]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 23),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        return list(table.columns)

    columns = parse(data, width)
    regular = len(columns[0])
    widths = np.full(regular + len(ragged), width)
    if not ragged:
        return columns, widths
    # Arrow reads rows of one width at a time, so the others are padded and put back in place.
    widths[[row.number - 1 for row in ragged]] = [row.actual_columns for row in ragged]
    widest = max(width, widths.max())
    refuse_large_table(len(widths), widest)
    padded = "".join(row.text + separator * (widest - row.actual_columns) + "\n" for row in ragged)
    columns += [pa.chunked_array([pa.repeat("", regular)])] * (widest - width)
    order = np.argsort(np.argsort(widths != width, kind="stable"))
    return [
        pa.chunked_array(columns.pop(0).chunks + others.chunks).take(order)
        for others in parse(padded.encode(), widest)
    ], widths


def _lines(columns: list[pa.Array]) -> Ints:
    """Return the line on which each row starts."""
    breaks = np.sum([pc.count_substring(column, "\n") for column in columns], axis=0)
    return np.asarray(np.cumsum(breaks + 1) - breaks)


def find_header(columns: list[pa.Array]) -> tuple[int, list[str]]:
    """Return the place of the row above the data, and the column names, empty if it has none."""
    rows = _rows(columns, np.arange(min(_TOP_ROWS, len(columns[0]) if columns else 0)))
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
    if _is_data(rows[header], below):
        _report("above the data", top[:header])
        notify(f"The table starts with {listing(top[header], 4)}, so its columns are numbered.")
        return header - 1, [""] * len(columns)
    groups, names = ([one[at].as_py() for one in columns] for at in (max(header - 1, 0), header))
    grouped = _grouped(groups, names)
    _report("above the column names", top[: header - (grouped != names)])
    return header, grouped


def _is_data(row: Row, below: Row) -> bool:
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
    rows = header + 1 + np.flatnonzero(_filled(below, len(below[0])))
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
    used = [(name, one) for name, one in pairs if name.strip() or _filled([one], len(one)).any()]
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


def _filled(columns: list[pa.Array], count: int) -> Bools:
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
            if coded and (_are_identifiers(above) or not _has_value(row)):
                return True
            # A lone word among names could be a subject without data.
            if not coded and not any(row[at + 1 :]):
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

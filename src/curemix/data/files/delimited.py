"""Text files with a separator between cells."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from charset_normalizer import from_bytes

from curemix.arrays import Ints
from curemix.data.files import layout
from curemix.errors import InputError, listing, notify

# What spreadsheets save. A table of numbers has too few letters to tell other code pages apart.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_NAME_ENCODING = "name its encoding, as in encoding='cp1250'"


def read_delimited(path: Path, encoding: str | None) -> tuple[dict[str, pa.Array], str]:
    """Return a text file's columns, and the separator between its cells."""
    text = _decode(path.read_bytes(), encoding).replace("\r\n", "\n").replace("\r", "\n")
    # Excel's hint of the separator is not part of the table.
    text = re.sub(r"\A\ufeff?(sep=.(?=\n))?", "", text.replace("\0", ""), count=1)
    text = text if text.endswith("\n") else text + "\n"
    top = text.split("\n", layout.TOP_ROWS)[: layout.TOP_ROWS]
    separator, width = _separator(top)
    layout.refuse_large_table(text.count("\n"), width)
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
    place, header = layout.find_header(columns)
    named, body = widths[place + (not any(header))], layout.data_rows(columns, place)
    if len(long := body[layout.any_filled(columns[named:], len(widths))[body]]):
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
    return layout.named_columns(header, columns, body), separator


def _decode(data: bytes, encoding: str | None) -> str:
    if encoding is not None:
        return data.decode(encoding)
    # These settings take the first encoding in which the bytes are valid, however the text looks.
    match = from_bytes(
        data,
        chunk_size=1,
        steps=1,
        threshold=10,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    ).best()
    # Zero bytes among the column names mean UTF-16 that lacks its byte-order mark.
    if match is None or re.match(r".*\x00", str(match)):
        raise InputError(f"The file is not in a usual encoding. If it is text, {_NAME_ENCODING}.")
    if match.encoding == "cp1252":
        notify(f"The file was read as Western European. If letters look wrong, {_NAME_ENCODING}.")
    return str(match)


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
    if first and layout.is_data(lines[first].split("\t"), lines[first + 1].split("\t")):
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
        dittos = cell[0][1:2] == separator and _line_at(text, cell).count(separator) == width - 1
        if dittos or cell[0] == '"':
            number = text.count("\n", 0, cell.start()) + 1
            raise InputError(
                f"Line {number} opens a quote that does not close with its cell. Close it, or take "
                "it out. If it is a ditto mark, write the value in its place."
            )


def _line_at(text: str, cell: re.Match[str]) -> str:
    return text[text.rfind("\n", 0, cell.start()) + 1 : text.find("\n", cell.end())]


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
    layout.refuse_large_table(len(widths), widest)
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

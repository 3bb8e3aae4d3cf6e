"""Text files with a separator between cells."""

import csv
import io
import re
from collections import Counter
from pathlib import Path

import charset_normalizer
import pyarrow as pa
import pyarrow.csv

from curemix.data.files.layout import TOP_ROWS, Grid, columns_of, find_header
from curemix.data.files.notices import notify
from curemix.data.limits import refuse_large_table
from curemix.errors import InputError, listing

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference
_NAME_ENCODING = "name its encoding, as in encoding='cp1250'"


def read_delimited(path: Path, encoding: str | None) -> tuple[Grid, str]:
    """Return a text file's cells, and the separator between them."""
    text = _decode(path.read_bytes(), encoding)
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    # Excel's hint of the separator is not part of the table.
    text = re.sub(r"\A\ufeff?(sep=.\n)?", "", text, count=1).rstrip("\n")
    lines = [line + "\n" for line in text.split("\n", TOP_ROWS)[:TOP_ROWS]]
    separator = _separator(lines, "\t;|," if path.suffix.lower() == ".csv" else "\t;|, ")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    top = [(row, reader.line_num) for row in reader]
    place = find_header([row for row, _ in top])
    header, skipped = top[place]
    body = "".join(text.split("\n", skipped)[skipped:])
    columns = _regular_columns(body, separator, len(header))
    return Grid(header, columns or _any_columns(body, separator, len(header), skipped)), separator


def _decode(data: bytes, encoding: str | None) -> str:
    if encoding is not None:
        try:
            return data.decode(encoding)
        except (LookupError, UnicodeError) as error:
            raise InputError(f"The file cannot be read as {encoding!r}: {error}.") from None
    # A table of numbers has too few letters to tell one code page from another.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None:
        raise InputError(f"The file is not in a usual encoding. If it is text, {_NAME_ENCODING}.")
    if match.encoding == "cp1252":
        notify(f"The file was read as Western European. If letters look wrong, {_NAME_ENCODING}.")
    return str(match)


def _separator(lines: list[str], candidates: str) -> str:
    """Choose the separator that splits the most lines into the same number of cells."""

    def agreeing(separator: str) -> float:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            widths = Counter(len(row) for row in rows if len(row) > 1)
        except csv.Error:
            return 0
        refuse_large_table(0, max(widths, default=0))
        # Spaces are common inside cells, so they separate only if nothing else does.
        return max(widths.values(), default=0) / (3 if separator == " " else 1)

    return max(candidates, key=agreeing)


def _regular_columns(body: str, separator: str, width: int) -> list[pa.Array]:
    """Read quickly if every line is one full row, and otherwise return nothing."""
    lines = body.count("\n") + 1
    refuse_large_table(lines, width)
    if separator == " " or f'{separator} "' in body:
        return []
    names = [str(place) for place in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body.encode()),
            pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 25),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return []
    return [column.combine_chunks() for column in table.columns] if len(table) == lines else []


def _any_columns(body: str, separator: str, width: int, skipped: int) -> list[pa.Array]:
    reader = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True, strict=True)
    rows, short, line = [], [], skipped + 1
    try:
        for row in reader:
            if "".join(row[width:]).strip():
                raise InputError(
                    f"Line {line} has {len(row)} cells, but there are {width} column names. "
                    f"Name every column, and put quotes around any cell that holds {separator!r}."
                )
            if 1 < len(row) < width and "".join(row).strip():
                short.append(line)
            rows.append(tuple(row))
            line = skipped + reader.line_num + 1
    except csv.Error:
        raise InputError(f"Line {line} opens a quote that does not close with its cell.") from None
    if short:
        notify(
            f"Some lines have fewer than {width} cells, and their last columns are taken as "
            f"missing: line {listing(short)}."
        )
    return columns_of(rows, width)

"""Text files with a separator between cells."""

import re
from collections import Counter
from pathlib import Path

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from curemix.arrays import Ints
from curemix.data.columns import refuse_large_table
from curemix.data.files.layout import (
    TOP_ROWS,
    blank,
    data_rows,
    find_header,
    is_data,
    named_columns,
)
from curemix.errors import InputError, listing, notify

# A table of numbers has too few letters to tell one code page from another.
_NARROW, _WIDE = ["utf_8", "cp1252"], ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_NAME_ENCODING = "name its encoding, as in encoding='cp1250'"


def read_delimited(path: Path, encoding: str | None) -> tuple[dict[str, pa.Array], str]:
    """Return a text file's columns, and the separator between its cells."""
    text = _decode(path.read_bytes(), encoding).replace("\r\n", "\n").replace("\r", "\n")
    # Excel's hint of the separator is not part of the table.
    text = re.sub(r"\A\ufeff?(sep=.(?=\n))?", "", text.replace("\0", ""), count=1)
    text = text if text.endswith("\n") else text + "\n"
    top = text.split("\n", TOP_ROWS)[:TOP_ROWS]
    separator, width = _separator(top)
    refuse_large_table(text.count("\n"), width)
    if separator == " ":
        text = re.sub(r'(?m)("[^"\n]*")|^ +| +$|(?<= ) +', r"\1", text)
    elif separator == "\t":
        text = _with_tabbed_header(text, top, width)
    data = _with_literal_dittos(text, separator, width).encode()
    del text
    chunked, widths = _parse(data, separator, width)
    del data
    columns = [chunked.pop(0).combine_chunks() for _ in range(len(chunked))]
    place, header = find_header(columns)
    named, body = widths[place + (not any(header))], data_rows(columns, place)
    extra = np.zeros(len(widths), dtype=bool)
    for column in columns[named:]:
        extra |= ~blank(column)
    if extra[body].any():
        # With commas, every line is also one too long if a decimal comma is left unquoted.
        like_r = separator != "," or all(line.startswith('"') for line in top if line)
        distinct = len(columns[0].take(body).unique()) == len(body)
        if not (like_r and distinct and (widths[body] == named + 1).all()):
            row = body[extra[body]][0]
            raise InputError(
                f"Line {_lines(columns)[row]} has {widths[row]} cells, but there are {named} "
                f"column names. Name every column, and put quotes around any cell that holds "
                f"{separator!r}."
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
    if encoding is not None:
        try:
            return data.decode(encoding)
        except (LookupError, UnicodeError) as error:
            raise InputError(f"The file cannot be read as {encoding!r}: {error}.") from None
    # Only UTF-16 is judged by how its letters look. By that test, "≥65" is no UTF-8.
    codecs, judged = (_WIDE, 512) if b"\0" in data[:4096] else (_NARROW, 1)
    match = charset_normalizer.from_bytes(
        data,
        steps=1,
        chunk_size=judged,
        threshold=10,
        cp_isolation=codecs,
        preemptive_behaviour=False,
    ).best()
    if match is None:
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
    """Names are often typed with spaces above rows that were pasted with tabs."""
    lines = [line for line in top if line.strip()]
    first = next((at for at, line in enumerate(lines[:-1]) if line.count("\t") == width - 1), 0)
    if first and is_data(lines[first].split("\t"), lines[first + 1].split("\t")):
        for gap in (r"\s{2,}|\t", r"\s+"):
            if len(names := re.split(gap, lines[first - 1].strip())) == width:
                return text.replace(lines[first - 1] + "\n", "\t".join(names) + "\n", 1)
    return text


def _with_literal_dittos(text: str, separator: str, width: int) -> str:
    """Escape each quote that stands alone in its cell. No quoted cell may run over a row."""
    mark = re.escape(separator)
    end = rf"[{mark}\n]"
    # A line is a row if it has a number and all its separators.
    row = rf'(?=(?:[^"\n]*{mark})? *[-0-9.,]+ *{end})(?:[^{mark}\n"]*+{mark}){{{width - 1}}}'
    one_line = r'(?:[^"\n]|"")*+"'
    many_lines = rf'(?! *{mark})(?:[^"\n]|""|\n(?!{row}))*+"(?= *{end})'
    # Most quoted cells hold no separator, and are passed over at once.
    opening = rf'"(?<![^{mark}\n]")(?![^{mark}\n"]*+"{end})'

    def literal(quote: re.Match[str]) -> str:
        if quote["dittos"] is not None:
            # "," is two dittos if the line needs that separator, and otherwise a quoted comma.
            line = text[text.rfind("\n", 0, quote.start()) + 1 : text.find("\n", quote.end())]
            alone = quote[0] == '"' or line.count(separator) == width - 1
            return quote[0].replace('"', '""""') if alone else quote[0]
        if quote[0] == '"':
            line_number = text.count("\n", 0, quote.start()) + 1
            raise InputError(
                f"Line {line_number} opens a quote that does not close with its cell. "
                "Close it, or take it out."
            )
        return quote[0]

    if f'{separator} "' in text:
        text = re.sub(rf'{mark} +"(?!"[^{mark}\n])', f'{separator}"', text)
    closed = rf"(?!{mark}\"{end})(?:{one_line}(?= *{end})|{many_lines})"
    dittos = rf'(?:{mark}")*(?= *{end})'
    return re.sub(rf"{opening}(?:{closed}|(?P<dittos>{dittos})|{one_line})?", literal, text)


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

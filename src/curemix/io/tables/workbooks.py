"""Excel and OpenDocument workbooks."""

import re
import zipfile
from io import BytesIO
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from curemix.data.column_names import tidy
from curemix.data.size_limits import refuse_large_file, refuse_large_table
from curemix.errors import InputError, listing, notify, unknown
from curemix.io.tables.layout import data_rows, find_header, named_columns

# A formula with no value after it. One whose value is empty text has the type "str".
_UNCOMPUTED = re.compile(
    rb'<c r="([A-Z]+)([0-9]+)"(?![^>]*"str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'
)


def read_workbook(path: Path, sheet: str | int | None) -> tuple[dict[str, pa.Array], set[str]]:
    """Return a sheet's columns as text, and the headings over fractions stored as numbers."""
    tells_merges = path.suffix.lower() != ".ods"
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            refuse_large_file(sum(part.file_size for part in archive.infolist()))
            if not tells_merges and re.search(b'rows-spanned="(?!1")', archive.read("content.xml")):
                notify("Merged cells fill only their first row. Save as .xlsx to fill them all.")
    with _open(path) as book:
        name = _largest(book) if sheet is None else _named(book, sheet)
        chosen = book.get_sheet_by_name(name, load_merged_cells=tells_merges)
        refuse_large_table(chosen.height, chosen.width)
        cells, (top, left) = chosen.to_python(), chosen.start or (0, 0)
        merges = chosen.merged_cell_ranges if tells_merges else []
    merged = _fill_merged(cells, [(a - top, b - left, c - top) for (a, b), (c, _) in merges])
    columns = [pa.array(map(_as_text, column), pa.string()) for column in zip(*cells, strict=True)]
    place, header = find_header(columns)
    rows = data_rows(columns, place)
    kept = set(rows.tolist())
    for letters, number in _uncomputed(path, name):
        if int(number) - 1 - top in kept:
            raise InputError(
                f"Cell {(letters + number).decode()} has a formula but no stored value. "
                "Open the workbook in a spreadsheet program, and save it again."
            )
    if filled := dict.fromkeys(header[at] for row, at in merged if row in kept):
        notify(f"A merged cell's value was given to each of its rows, in {listing(filled)}.")
    stored = {
        tidy(name)
        for at, name in enumerate(header)
        if any(isinstance(row[at], float) and "." in _as_text(row[at]) for row in cells)
    }
    return named_columns(header, columns, rows), stored


def _open(path: Path) -> CalamineWorkbook:
    try:
        return CalamineWorkbook.from_filelike(BytesIO(path.read_bytes()))
    except CalamineError:
        # By content, a misnamed workbook opens. By extension, the error tells of a password.
        return CalamineWorkbook.from_path(path)


def _fill_merged(cells: list[list[Any]], spans: list[tuple[int, ...]]) -> list[tuple[int, int]]:
    """Copy each merged value from its first row to its last, but not into a row that is empty."""
    targets = [
        (first, row, at)
        for first, at, last in spans
        if 0 <= first < len(cells) and 0 <= at < len(cells[0])
        for row in range(first + 1, min(last + 1, len(cells)))
        if any(cell != "" for cell in cells[row])
    ]
    for first, row, at in targets:
        cells[row][at] = cells[first][at]
    return [(row, at) for _, row, at in targets]


def _uncomputed(path: Path, sheet: str) -> list[tuple[bytes, bytes]]:
    """Return the addresses of formulas without a value, which calamine reads as empty cells."""
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return []
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/*")
        about = next(one.attrib for one in sheets if one.get("name") == sheet)
        link = next(value for key, value in about.items() if key.endswith("}id"))
        parts = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        part = next(one.attrib["Target"] for one in parts if one.get("Id") == link)
        return _UNCOMPUTED.findall(archive.read("xl/" + re.sub("^/?xl/", "", part)))


def _as_text(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _named(book: CalamineWorkbook, sheet: str | int) -> str:
    names = book.sheet_names
    by_key = {str(place): name for place, name in enumerate(names, 1)}
    by_key |= {name.casefold(): name for name in names}
    if str(sheet).casefold() not in by_key:
        raise unknown("sheet", sheet, names)
    return by_key[str(sheet).casefold()]


def _largest(book: CalamineWorkbook) -> str:
    """Choose the sheet of data, if the others are no more than notes beside it."""
    names = [
        about.name
        for about in book.sheets_metadata
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible
    ]
    if len(names) < 2:
        return (names or book.sheet_names)[0]
    sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
    sizes = {sheet.name: sheet.height * sheet.width for sheet in sheets}
    largest, second = sorted(sizes, key=sizes.__getitem__, reverse=True)[:2]
    choose = "Choose one with sheet=."
    if 10 * sizes[second] > sizes[largest]:
        raise InputError(f"The workbook has the sheets {listing(names)}. {choose}")
    if sizes[second]:
        notify(f"Read {largest!r}, the largest of the sheets {listing(names)}. {choose}")
    return largest

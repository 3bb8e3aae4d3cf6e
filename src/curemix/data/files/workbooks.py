"""Excel and OpenDocument workbooks."""

import zipfile
from pathlib import Path

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from curemix.data.files.headers import tidy
from curemix.data.files.layout import Grid, columns_of, find_header
from curemix.data.files.notices import notify
from curemix.data.limits import refuse_large_file, refuse_large_table
from curemix.errors import InputError, listing, unknown


def read_workbook(path: Path, sheet: str | int | None) -> tuple[Grid, set[str]]:
    """Return a sheet's cells as text, and the headings over fractions stored as numbers."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            refuse_large_file(sum(part.file_size for part in archive.infolist()))
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        name = _largest(book) if sheet is None else _named(book, sheet)
        chosen = book.get_sheet_by_name(name, load_merged_cells=False)
        refuse_large_table(chosen.height, chosen.width)
        cells = chosen.to_python()
    rows = [tuple(map(_as_text, row)) for row in cells]
    place = find_header(rows)
    header = list(rows[place])
    stored = {
        tidy(name)
        for at, name in enumerate(header)
        if any(isinstance(row[at], float) and "." in _as_text(row[at]) for row in cells)
    }
    return Grid(header, columns_of(rows[place + 1 :], len(header))), stored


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

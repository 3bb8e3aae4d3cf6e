"""Tables with one header row, and the file that holds them. Text is only ever written as text."""

import gc
import io
import os
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import isfinite
from typing import Any, NamedTuple, TypeAlias

from xlsxwriter import Workbook
from xlsxwriter.utility import xl_col_to_name

from curemix.errors import InputError
from curemix.writing import atomic_path

# Excel's own limits: on the rows below a header, on columns, and on a formula's characters.
_EXCEL_ROWS, _EXCEL_COLUMNS, _LONGEST_FORMULA = 1_048_575, 16_384, 8_192
# A column's width is in characters, and a row's height in points.
_NARROWEST_COLUMN, _WIDEST_COLUMN = 16, 100
_LINE_HEIGHT, _HIGHEST_ROW = 15.5, 400


class Formula(NamedTuple):
    """A formula, with its ``value`` stored for any viewer that does not calculate."""

    text: str
    value: float


class Input(NamedTuple):
    """A number that the reader is invited to change."""

    value: float


class Hyperlink(NamedTuple):
    text: str
    target: str


Cell: TypeAlias = str | float | Formula | Input | Hyperlink | None


@dataclass
class Sheet:
    """A table whose first ``labels`` columns stay in view. With none, it is a page of prose."""

    name: str
    about: str
    header: list[str]
    labels: int = 1
    number_format: str | None = None
    rows: list[Sequence[Cell]] = field(default_factory=list)

    def add(self, *cells: Cell) -> str:
        """Append a row, and give the address of its first input or formula, or else last cell."""
        self.rows.append(cells)
        live = [k for k, cell in enumerate(cells) if isinstance(cell, Input | Formula)]
        return self.address(len(self.rows) + 1, live[0] if live else len(cells) - 1)

    def address(self, row: int, column: int) -> str:
        return f"{self.prefix}${xl_col_to_name(column)}${row}"

    @property
    def prefix(self) -> str:
        return f"'{self.name}'!" if " " in self.name else f"{self.name}!"

    def next_row(self) -> Hyperlink:
        return Hyperlink(f"row {len(self.rows) + 2}", self.address(len(self.rows) + 2, 0))

    def link_to_column(self, column: int) -> Hyperlink:
        return Hyperlink(f"column {xl_col_to_name(column)}", self.address(1, column))


class Chart(NamedTuple):
    """Some columns of one sheet against its second, drawn beside another."""

    source: Sheet
    columns: Sequence[int]
    beside: Sheet


@contextmanager
def _uncollected() -> Iterator[None]:
    """Pause the garbage collector, whose passes over the cells would take a quarter of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_uncollected()
def write_workbook(path: str | os.PathLike[str], sheets: Sequence[Sheet], chart: Chart) -> None:
    packed = io.BytesIO()
    book = Workbook(packed, {"in_memory": True})
    for sheet in sheets:
        page = _write_sheet(book, sheet)
        if sheet is chart.beside:
            place = {"x_offset": 12, "y_offset": 8, "object_position": 3}
            page.insert_chart(1, len(sheet.header), _drawn(book, chart), place)
    book.close()
    with atomic_path(path) as temporary:
        temporary.write_bytes(packed.getbuffer())


def _write_sheet(book: Workbook, sheet: Sheet) -> Any:
    if len(sheet.header) > _EXCEL_COLUMNS or len(sheet.rows) > _EXCEL_ROWS:
        raise InputError(f"The sheet {sheet.name!r} is too large for Excel. Export fewer models.")
    page = book.add_worksheet(sheet.name)
    heading = book.add_format(
        {"bold": True, "text_wrap": True, "align": "center", "valign": "top", "bg_color": "#E8EDF2"}
    )
    changeable = book.add_format({"font_color": "#0000FF", "bg_color": "#FFF9DB"})
    wrapped = book.add_format({"text_wrap": True, "valign": "top"})
    linked = book.add_format({"font_color": "#0563C1", "underline": 1, "valign": "top"})

    def text(row: int, column: int, cell: str, style: Any = None) -> None:
        if cell.startswith("<r>"):  # which XlsxWriter would take for its own markup
            page.write_rich_string(row, column, *cell[:2], cell[2:], *([style] if style else []))
        else:
            page.write_string(row, column, cell, style)

    for column, title in enumerate(sheet.header):
        text(0, column, title, heading)
    widths = [_NARROWEST_COLUMN] * len(sheet.header)
    for row, cells in enumerate(sheet.rows, start=1):
        for column, cell in enumerate(cells):
            if isinstance(cell, float | int):
                if isfinite(cell):
                    page.write_number(row, column, cell)
            elif isinstance(cell, Formula):
                if len(cell.text) > _LONGEST_FORMULA:
                    raise InputError("A model has too many terms for a formula in Excel.")
                value = cell.value if isfinite(cell.value) else "#NUM!"
                page.write_formula(row, column, cell.text, None, value)
            elif isinstance(cell, Input):
                page.write_number(row, column, cell.value, changeable)
            elif isinstance(cell, Hyperlink):
                page.write_url(row, column, f"internal:{cell.target}", linked, cell.text)
                widths[column] = max(widths[column], len(cell.text) + 2)
            elif cell:
                text(row, column, cell, None if sheet.labels else wrapped)
                widths[column] = max(widths[column], min(len(cell) + 2, _WIDEST_COLUMN))
    numbers = book.add_format({"num_format": sheet.number_format}) if sheet.number_format else None
    for column, title in enumerate(sheet.header):
        widths[column] = max(widths[column], min(len(title) // 2 + 6, _WIDEST_COLUMN))
        page.set_column(column, column, widths[column], numbers if column >= sheet.labels else None)
    # Not every viewer makes a row as high as its wrapped text.
    page.set_row(0, max(map(_height, sheet.header, widths)))
    for row, cells in enumerate([] if sheet.labels else sheet.rows, start=1):
        page.set_row(row, min(_height(str(cells[-1]), widths[-1]), _HIGHEST_ROW))
    page.freeze_panes(1, sheet.labels)
    # There are no filter buttons: they sort, and Excel's sort leaves references behind.
    page.set_landscape()
    return page


def _height(text: str, width: int) -> float:
    return _LINE_HEIGHT * max(len(textwrap.wrap(text, width - 2)), 1)


def _drawn(book: Workbook, chart: Chart) -> Any:
    drawing = book.add_chart({"type": "scatter", "subtype": "straight"})
    name, last = chart.source.name, len(chart.source.rows)
    for column in chart.columns:
        cells = {"name": [name, 0, column], "values": [name, 1, column, last, column]}
        drawing.add_series({**cells, "categories": [name, 1, 1, last, 1], "line": {"width": 1.5}})
    drawing.set_x_axis({"name": chart.source.header[1], "min": 0, "max": chart.source.rows[-1][1]})
    drawing.set_y_axis({"name": name.lower(), "min": 0, "max": 1})
    drawing.set_legend({"position": "bottom"})
    drawing.set_size({"width": 620, "height": 400})
    return drawing

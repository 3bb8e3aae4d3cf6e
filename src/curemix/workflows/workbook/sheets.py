"""Tables with one header row, and the file that holds them. Text is only ever written as text."""

import io
import os
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import isfinite
from typing import Any, NamedTuple, TypeAlias

from xlsxwriter import Workbook
from xlsxwriter.utility import xl_range, xl_range_abs

from curemix.arrays import Floats
from curemix.errors import InputError
from curemix.writing import atomic_path

# Excel's own limits: on the rows below a header, on columns, and on a formula's characters.
_EXCEL_ROWS, _EXCEL_COLUMNS, LONGEST_FORMULA = 1_048_575, 16_384, 8_192
# A column's width is in characters, and a row's height in points.
_NARROWEST_COLUMN, _WIDEST_COLUMN = 16, 100
_LINE_HEIGHT, _HIGHEST_ROW = 15.5, 400
_MOST_CHARTED = 8


class Formula(NamedTuple):
    """A formula, with its ``value`` stored for any viewer that does not calculate.

    With a ``shape`` it is an array formula, whose other values are in the cells that it covers.
    With no value it is worked out when the file is opened, and takes no room.
    """

    text: str
    value: Any
    shape: tuple[int, ...] = ()


class Input(NamedTuple):
    """A cell that the reader is invited to change, perhaps to one of a range of ``choices``."""

    value: float | str | None
    choices: str = ""


Cell: TypeAlias = str | float | Formula | Input | None


@dataclass
class Sheet:
    """A table whose first ``labels`` columns stay in view. With none, it is a page of prose.

    A long sheet keeps fewer significant ``digits``, which take most of a file's room. Any
    columns that are ``charted`` are drawn against the second.
    """

    name: str
    about: str
    header: list[str]
    labels: int = 1
    number_format: str | None = None
    digits: int = 17
    rows: list[list[Cell]] = field(default_factory=list)
    charted: list[int] = field(default_factory=list)

    @property
    def next_row(self) -> int:
        """As the reader counts, from 1 at the header."""
        return len(self.rows) + 2

    def address(self, row: int, column: int, height: int = 1, width: int = 1) -> str:
        cells = xl_range_abs(row - 1, column, row + height - 2, column + width - 1)
        return f"'{self.name}'!{cells}" if " " in self.name else f"{self.name}!{cells}"

    def add_rows(self, labels: Sequence[Sequence[Cell]], values: Floats, formula: str = "") -> str:
        """Append a matrix, which may be the result of one formula. Give its address."""
        address = self.address(self.next_row, len(labels[0]), *values.shape)
        cells = _cells(values, formula)
        self.rows += [[*own, *row] for own, row in zip(labels, cells, strict=True)]
        return address

    def add_columns(self, titles: Sequence[str], cells: Any, formula: str = "") -> str:
        """As `add_rows`, to the right. Without a formula, ``cells`` may be rows of any cells."""
        address = self.address(2, len(self.header), len(cells), len(titles))
        self.header += titles
        self.rows = self.rows or [[] for _ in cells]
        own = cells if isinstance(cells, list) else _cells(cells, formula)
        for row, more in zip(self.rows, own, strict=True):
            row.extend(more)
        return address


def _cells(values: Floats, formula: str) -> list[list[Cell]]:
    cells: list[list[Cell]] = values.tolist()
    if formula:
        cells[0][0] = Formula(formula, float(values[0, 0]), values.shape)
    return cells


class Inputs(Sheet):
    """Formulas read the column "in use", which is #N/A if the yellow cell cannot be used."""

    def __init__(self) -> None:
        about = "Change a yellow cell, and Survival and Results follow. #N/A marks a wrong entry."
        super().__init__("Inputs", about, ["input", "value", "in use", "note"])
        self._cells: dict[str, str] = {}
        self._values: dict[str, float] = {}

    def add(self, label: str, cell: Input, used: Formula, note: str) -> str:
        """In the formula, @ stands for the yellow cell. A label that comes again has one cell."""
        if label not in self._cells:
            address = self._cells[label] = self.address(self.next_row, 2)
            self._values[address], text = used.value, used.text.replace("@", f"B{self.next_row}")
            self.rows.append([label, cell, used._replace(text=text), note])
        return self._cells[label]

    def number(self, label: str, value: Any, note: str, test: str = "@>=0", blank: str = "") -> str:
        """One that may be left empty stands for ``blank`` then, which is a number or an input."""
        text = f'IF(ISNUMBER(@),IF(AND({test}),@,NA()),IF(@="",{blank or "NA()"},NA()))'
        given = value if value is not None and isfinite(value) else None
        used = float(self._values.get(blank, blank)) if given is None else given
        return self.add(label, Input(given), Formula(text, used), note)


def write_workbook(path: str | os.PathLike[str], sheets: Sequence[Sheet]) -> None:
    """The chart stands below any inputs, or else below the first sheet."""
    packed = io.BytesIO()
    book = Workbook(packed, {"in_memory": True})
    pages = [_write_sheet(book, sheet) for sheet in sheets]
    (source,), k = (one for one in sheets if one.charted), int(isinstance(sheets[1], Inputs))
    place = {"x_offset": 12, "y_offset": 8, "object_position": 3}
    pages[k].insert_chart(sheets[k].next_row, 0, _chart(book, source), place)
    book.close()
    with atomic_path(path) as temporary:
        temporary.write_bytes(packed.getbuffer())


def _write_formula(page: Any, row: int, column: int, cell: Formula) -> None:
    if len(cell.text) > LONGEST_FORMULA:
        raise InputError("A formula would be too long for Excel. Export a simpler model.")
    value = "" if cell.value is None else cell.value if isfinite(cell.value) else "#NUM!"
    if not cell.shape:
        page.write_formula(row, column, cell.text, None, value)
        return
    # Given the whole range, XlsxWriter would fill it with zeros.
    page.write_array_formula(row, column, row, column, cell.text, None, value)
    cells = xl_range(row, column, row + cell.shape[0] - 1, column + cell.shape[1] - 1)
    page.table[row][column] = page.table[row][column]._replace(range=cells)


def _write_sheet(book: Workbook, sheet: Sheet) -> Any:
    if len(sheet.header) > _EXCEL_COLUMNS or len(sheet.rows) > _EXCEL_ROWS:
        raise InputError(f"The sheet {sheet.name!r} is too large for Excel. Export fewer models.")
    page = book.add_worksheet(sheet.name)
    heading = book.add_format(
        {"bold": True, "text_wrap": True, "align": "center", "valign": "top", "bg_color": "#E8EDF2"}
    )
    yellow = {"font_color": "#0000FF", "bg_color": "#FFF9DB", "border": 1, "border_color": "silver"}
    changeable, chosen = book.add_format(yellow), book.add_format(yellow | {"num_format": "@"})
    prose = book.add_format({"indent": 1} if sheet.labels else {"text_wrap": True, "valign": "top"})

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
                    page.write_number(row, column, float(f"{cell:.{sheet.digits}g}"))
            elif isinstance(cell, Formula):
                _write_formula(page, row, column, cell)
            elif isinstance(cell, Input) and isinstance(cell.value, str):
                text(row, column, cell.value, chosen)
                choices = {"validate": "list", "source": f"={cell.choices}"}
                page.data_validation(row, column, row, column, choices)
                widths[column] = 2 * _NARROWEST_COLUMN
            elif isinstance(cell, Input):
                page.write(row, column, cell.value, changeable)
            elif cell:
                text(row, column, cell, prose)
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
    page.fit_to_pages(int(sum(widths) < 3 * _WIDEST_COLUMN), 0)
    return page


def _height(text: str, width: int) -> float:
    return _LINE_HEIGHT * max(len(textwrap.wrap(text, width - 2)), 1)


def _chart(book: Workbook, source: Sheet) -> Any:
    drawing = book.add_chart({"type": "scatter", "subtype": "straight"})
    name, last = source.name, len(source.rows)
    for column in source.charted[:_MOST_CHARTED]:
        cells = {"name": [name, 0, column], "values": [name, 1, column, last, column]}
        drawing.add_series({**cells, "categories": [name, 1, 1, last, 1], "line": {"width": 1.5}})
    drawing.set_x_axis({"name": source.header[1], "min": 0, "max": source.rows[-1][1]})
    drawing.set_y_axis({"name": name.lower(), "min": 0, "max": 1})
    drawing.set_legend({"position": "bottom"})
    drawing.set_size({"width": 620, "height": 400})
    return drawing

"""`read_table`: text files, workbooks, Parquet, SAS, Stata and SPSS."""

import gzip
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedIOBase, BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from curemix.data.columns import as_frame, match_column, tidy
from curemix.data.files import layout
from curemix.data.files.column_types import type_columns
from curemix.errors import CuremixWarning, InputError, listing, notify, unknown

_STATISTICAL_READERS = {
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
}
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_PARQUET = {".parquet", ".pq"}
_PACKED = {".gz", ".zip", ".bz2", ".xz", ".7z"}
_UNREAD = _PACKED | {".rds", ".rda", ".rdata", ".json", ".pdf", ".docx", ".numbers"}
EXTENSIONS = {".csv", ".tsv", *_WORKBOOKS, *_PARQUET, *_STATISTICAL_READERS, *_UNREAD}
# A formula with no value after it. One whose value is empty text has the type "str".
_UNCOMPUTED = re.compile(
    rb'<c r="([A-Z]+)([0-9]+)"(?![^>]*"str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'
)
# Display formats of dates in Stata and SAS. pyreadstat must be told each one's full spelling.
_DAYS = re.compile(r"%-?t?d.*|(DATE|DDMMYY|MMDDYY|YYMMDD|MONYY|WORDDATE|WEEKDATE)[A-Z]?[0-9]*")
_MOMENTS = re.compile(r"%-?t[cC].*|DATETIME[0-9.]*")
_STATA_PERIODS_A_YEAR = {"%tw": 52, "%tm": 12, "%tq": 4, "%th": 2}


class ValueLabels(dict[str, dict[object, str]]):
    """Each labelled column's codes and their labels, kept in a frame's `attrs`."""

    def __deepcopy__(self, memo: object) -> "ValueLabels":
        # pandas deep-copies attrs whenever a column is taken, which is slow in a wide table.
        return self


def read_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    encoding: str | None = None,
    text: str | Iterable[str] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Parquet, SAS, Stata or SPSS file as people really save it.

    The separator, the header's row and each column's type are found from the file. Whatever is
    left out or merged is told in a `CuremixWarning`.

    Parameters
    ----------
    path
        The file. Its extension gives the format, and an unknown one is read as text. It may be
        packed in a ``.gz`` or ``.zip`` file.
    sheet
        A workbook's sheet, by name or by number from 1. Needed if several hold tables.
    decimal
        ``"."`` or ``","``. Needed only if nothing in the file settles a number like 1,234.
    dayfirst
        Whether 03/04/2020 is 3 April. If nothing settles it, the column stays text.
    encoding
        Needed for text that is not UTF-8, UTF-16 or Western European, such as ``"cp1250"``.
    text
        Columns to keep exactly as typed, such as identifiers.

    Returns
    -------
    DataFrame
        Columns of numbers, dates, booleans or text. Numbers with a word among them stay text,
        and a model that uses that column names the cell.
    """
    file = Path(path).expanduser()
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal= is '.' or ',', not {decimal!r}.")
    if not file.exists() or file.is_dir():
        raise InputError(f"There is no file {str(file)!r}.")
    layout.refuse_large_file(file.stat().st_size)
    try:
        with _unpacked(file) as unpacked:
            columns, hints = _read_columns(unpacked, sheet, encoding)
    except (InputError, CuremixWarning, MemoryError):
        raise
    except Exception as error:  # Each library has errors of its own for a damaged file.
        cause = "It may be damaged, or in another format than its extension says."
        if isinstance(error, UnicodeError) or "encoding" in str(error):
            cause = "Give the file's own encoding with encoding=."
        elif file.suffix.lower() in _WORKBOOKS:
            cause += " If it has a password, save a copy without the password."
        raise InputError(f"Cannot read {str(file)!r}: {str(error).rstrip('.')}. {cause}") from error
    if not len(next(iter(columns.values()), ())):
        raise InputError(f"{str(file)!r} has no rows of data.")

    for name in {match_column(one, columns) for one in ([text] if isinstance(text, str) else text)}:
        columns[name] = _as_typed(columns[name])
    untyped = {name: cells for name, cells in columns.items() if not isinstance(cells, pd.Series)}
    attrs = hints.pop("attrs", {})
    columns |= type_columns(untyped, decimal=decimal, dayfirst=dayfirst, **hints)
    del untyped
    frame = pd.DataFrame(columns)
    frame.attrs = attrs
    del columns
    pa.default_memory_pool().release_unused()  # Otherwise the text's memory is held in the fit.
    return frame


@contextmanager
def _unpacked(file: Path) -> Iterator[Path]:
    """Yield the file itself or, if it is compressed, a temporary copy of what it holds."""
    with ExitStack() as stack:
        packed: BufferedIOBase | IO[bytes]
        if file.suffix.lower() == ".gz":
            name, packed = file.stem, stack.enter_context(gzip.open(file))
        elif file.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(file))
            # Folders are listed too, and macOS adds hidden files.
            names = [name for name in archive.namelist() if re.search(r"(^|/)[^./][^/]*$", name)]
            if len(names) != 1:
                raise InputError(f"{file.name!r} holds {listing(names) or 'no file'}. Unpack it.")
            name, packed = Path(names[0]).name, stack.enter_context(archive.open(names[0]))
        else:
            yield file
            return
        copy = Path(stack.enter_context(TemporaryDirectory()), name)
        with copy.open("wb") as target:
            while target.write(packed.read(1 << 24)):
                layout.refuse_large_file(target.tell())
        yield copy


def _read_columns(
    file: Path, sheet: str | int | None, encoding: str | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the columns, as Series if typed and Arrow text if not, and hints for typing them."""
    suffix = file.suffix.lower()
    if suffix in _WORKBOOKS:
        columns, stored = _read_workbook(file, sheet)
        return columns, {"stored": stored}
    if sheet is not None:
        raise InputError(f"sheet= is for workbooks, and {file.name!r} is not one.")
    if suffix in _UNREAD:
        raise InputError(f"Save {file.name!r} as CSV, Excel, Parquet, SAS, Stata or SPSS first.")
    if suffix in _PARQUET or suffix in _STATISTICAL_READERS:
        frame = _read_parquet(file) if suffix in _PARQUET else _read_statistical(file, encoding)
        names = layout.column_names([str(name) for name in frame.columns])
        cells = (_text_apart(column) for _, column in frame.items())
        return dict(zip(names, cells, strict=True)), {"attrs": frame.attrs}
    columns, separator = layout.read_delimited(file, encoding)
    return columns, {"separator": separator}


def _text_apart(column: pd.Series) -> Any:
    """Hand a column of text, or of loose objects, on to be typed like the cells of a text file."""
    if not pd.api.types.is_string_dtype(column.dtype):
        return column
    return pa.array(column.astype("string").fillna("").tolist(), pa.large_string())


def _as_typed(cells: Any) -> pd.Series:
    if isinstance(cells, pd.Series):
        return cells.convert_dtypes().astype("string")
    column: pd.Series = cells.to_pandas()
    return column.mask(column == "")


def _read_parquet(path: Path) -> pd.DataFrame:
    """Read a Parquet file, with a named index as a column."""
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        layout.refuse_large_table(file.metadata.num_rows, file.metadata.num_columns)
        frame = as_frame(file.read().to_pandas(date_as_object=False))
    named = [name for name in frame.index.names if name is not None and name not in frame]
    return (frame.reset_index(named) if named else frame).reset_index(drop=True)


def _read_statistical(path: Path, encoding: str | None) -> pd.DataFrame:
    """Read a SAS, Stata or SPSS file, with labelled codes as categories."""
    import pyreadstat

    read = getattr(pyreadstat, _STATISTICAL_READERS[path.suffix.lower()])
    _, about = read(str(path), encoding=encoding, metadataonly=True)
    layout.refuse_large_table(about.number_rows or 0, about.number_columns)
    formats = {name: shown for name, shown in about.original_variable_types.items() if shown}
    frame: pd.DataFrame = read(
        str(path),
        encoding=encoding,
        dates_as_pandas_datetime=True,
        extra_date_formats=list(filter(_DAYS.fullmatch, formats.values())),
        extra_datetime_formats=list(filter(_MOMENTS.fullmatch, formats.values())),
    )[0]
    for name, shown in formats.items():
        if periods := _STATA_PERIODS_A_YEAR.get(shown.replace("-", "")[:3]):
            frame[name] = _first_days(frame[name].to_numpy(float, na_value=np.nan), periods)
    for name, labels in about.variable_value_labels.items():
        frame[name] = _labelled(frame[name], labels)
    frame.attrs["value_labels"] = ValueLabels(about.variable_value_labels)
    return frame


def _first_days(counts: np.ndarray, periods: int) -> np.ndarray:
    """Date Stata's periods since 1960. Its weeks start again with each year."""
    years, within = np.divmod(counts, periods)
    months, days = (0, 7 * within) if periods == 52 else (within * 12 / periods, 0 * within)
    first = np.datetime64("1960-01") + (12 * years + months).astype("timedelta64[M]")
    return np.asarray(first + days.astype("timedelta64[D]"), dtype="datetime64[us]")


def _labelled(column: pd.Series, labels: dict[object, str]) -> pd.Series:
    """Turn codes into a category of their labels, if every code has one."""
    codes = sorted(column.dropna().unique().tolist())
    # A 0/1 column can serve as the event, whatever label a missing code such as 9 has.
    if set(codes) <= {0, 1} and 2 not in labels:
        return column
    used = [code for code in codes if code in labels]
    if len(used) == len(codes):
        levels = list(dict.fromkeys(labels[code] for code in codes))
        return column.map(labels).astype(pd.CategoricalDtype(levels))
    if used:
        notify(
            f"Column {column.name!r} keeps its codes, as only some have labels: "
            f"{listing(f'{code} = {labels[code]}' for code in used)}."
        )
    return column


def _read_workbook(path: Path, sheet: str | int | None) -> tuple[dict[str, pa.Array], set[str]]:
    """Return a sheet's columns as text, and the headings over fractions stored as numbers."""
    tells_merges = path.suffix.lower() != ".ods"
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            layout.refuse_large_file(sum(part.file_size for part in archive.infolist()))
            if not tells_merges and re.search(b'rows-spanned="(?!1")', archive.read("content.xml")):
                notify("Merged cells fill only their first row. Save as .xlsx to fill them all.")
    # Opened by its content, since a workbook's extension is often that of another kind.
    with CalamineWorkbook.from_filelike(BytesIO(path.read_bytes())) as book:
        name = _largest(book) if sheet is None else _named(book, sheet)
        chosen = book.get_sheet_by_name(name, load_merged_cells=tells_merges)
        layout.refuse_large_table(chosen.height, chosen.width)
        cells, (top, left) = chosen.to_python(), chosen.start or (0, 0)
        merges = chosen.merged_cell_ranges if tells_merges else []
    merged = _fill_merged(cells, [(a - top, b - left, c - top) for (a, b), (c, _) in merges])
    columns = [pa.array(map(_as_text, column), pa.string()) for column in zip(*cells, strict=True)]
    place, header = layout.find_header(columns)
    rows = layout.data_rows(columns, place)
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
    return layout.named_columns(header, columns, rows), stored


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
    """A workbook stores every number as a float, so 61.0 stands for 61."""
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

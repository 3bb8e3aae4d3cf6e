"""Giving each column of text its type: numbers, dates, yes or no, or a category."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from curemix.arrays import Bools
from curemix.data.columns import MISSING, MOST_LEVELS, NO, YES, distinct_text, fold, name_cell
from curemix.errors import InputError, listing, notify

_GROUPING = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f'’"
_WRITTEN_WITH = {
    mark: (
        rf"^[-+−]?(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{grouping}{_SPACES}][0-9]{{3}})+)"
        rf"(?:[{mark}][0-9]*)?(?:[eE][-+]?[0-9]+)?$"
    )
    for mark, grouping in _GROUPING.items()
}
_MISSING_CELLS, _NULL = pa.array(MISSING), pa.scalar(None, pa.string())
_LARGEST_EXACT = 2**53
_composed = partial(unicodedata.normalize, "NFC")
# Such as EU, but not a stage such as II or IVA.
_ABBREVIATION = re.compile(r"(?![IVX]+[ABC]?$)[A-Z]{2,3}")
_KEEP_AS_TYPED = "To keep a column as typed, name it in text=."
_TIME_OF_DAY = r"[ T,]+([0-9]{1,2}:[0-9]{2}.*)$"
_NAMED_MONTH = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d%b%Y", "%d %b %y", "%d%b%y")
_BY_ORDER = {True: ("%d %m %Y", "%d %m %y"), False: ("%m %d %Y", "%m %d %y")}
_DATE_LIKE = re.compile(r"\w+[-/., ]+\w+[-/., ]+[0-9]{2}|[0-9]{1,2}[A-Za-z]{3}[0-9]{2}")

# A way to read a column: a decimal mark, or whether the day comes first.
Convention = TypeVar("Convention")


def type_columns(
    columns: Mapping[str, pa.Array],
    *,
    decimal: str | None,
    dayfirst: bool | None,
    separator: str = ",",
    stored: Collection[str] = (),
) -> dict[str, np.ndarray | pd.Series]:
    """Turn columns of text into numbers, dates, booleans or categories.

    A column that can be read in two ways follows the file's other columns. Where a comma is the
    decimal mark, spreadsheets save with another `separator`, so in such a file 3.576 is ambiguous.
    `stored` names the columns that a workbook held as numbers, which are never ambiguous.
    """
    numbers, dates, words = {}, {}, {}
    na_is_missing = False
    for name, raw in columns.items():
        cells = present(raw)
        if readings := number_readings(cells, "." if name in stored else decimal):
            numbers[name] = readings
            if cells.null_count and pc.match_substring_regex(raw, "^ *NA *$").true_count:
                na_is_missing = True
        else:
            words[name] = pc.utf8_trim_whitespace(raw).to_pandas().rename(name)
            dates[name] = _date_readings(words[name], cells, dayfirst)

    typed: dict[str, np.ndarray | pd.Series] = {}
    marks = _shown(readings for name, readings in numbers.items() if name not in stored)
    if len(marks) == 2:
        commas = [name for name, readings in numbers.items() if "." not in readings]
        notify(f"Read a decimal comma in {listing(commas)}, a point elsewhere. {_KEEP_AS_TYPED}")
    for name, readings in numbers.items():
        settled = _settle(readings, marks)
        if settled is None and not marks and separator in ", ":
            settled = None if pc.match_substring(columns[name], ",").true_count else readings["."]
        if settled is None:
            raise _ambiguous_number(columns[name].to_pandas().rename(name), readings)
        typed[name] = settled
    orders = _shown(dates.values())
    for name, column in words.items():
        settled = _settle(dates[name], orders)
        typed[name] = read_words(column, na_is_missing) if settled is None else settled
    return typed


def _date_readings(
    column: pd.Series, cells: pa.Array, dayfirst: bool | None
) -> dict[bool, np.ndarray]:
    if not all(map(_DATE_LIKE.match, cells.drop_null()[:5].to_pylist())):
        return {}
    orders = (True, False) if dayfirst is None else (dayfirst,)
    readings = {order: read_dates(column, order) for order in orders}
    return {order: dates for order, (dates, unread) in readings.items() if not unread.any()}


def _shown(columns: Iterable[Mapping[Convention, np.ndarray]]) -> set[Convention]:
    """Return the conventions of the columns that can be read in one way only."""
    return {key for readings in columns if len(readings) == 1 for key in readings}


def _settle(readings: Mapping[Convention, np.ndarray], usual: set[Convention]) -> np.ndarray | None:
    """Return a column's only reading, or the one in the file's only convention."""
    if not readings:
        return None
    first, *others = readings.values()
    if all(other is first or np.array_equal(first, other, equal_nan=True) for other in others):
        return first
    return readings[next(iter(usual))] if len(usual) == 1 else None


def _ambiguous_number(column: pd.Series, readings: Mapping[str, np.ndarray]) -> InputError:
    column.index += 1  # the first row of data is row 1
    differ = np.abs(readings["."] - readings[","]) > 0
    point, comma = (readings[mark][differ][0] for mark in ".,")
    return InputError(
        f"The numbers in column {column.name!r} are ambiguous: {name_cell(column, differ)}. "
        f"Give decimal='.' to read it as {point:g}, "
        f"or decimal=',' to read it as {comma:g}."
    )


def present(cells: pa.Array) -> pa.Array:
    """Return cells without the spaces around them, and null where missing."""
    trimmed = pc.utf8_trim_whitespace(cells)
    missing = pc.is_in(trimmed, _MISSING_CELLS)
    return pc.if_else(missing, _NULL, trimmed) if missing.true_count else trimmed


def number_readings(cells: pa.Array, decimal: str | None = None) -> dict[str, np.ndarray]:
    """Return a column's numbers by each decimal mark under which all its cells are numbers.

    If `decimal` is given, no other mark is tried. Missing cells are null. Codes, such as 007 or one
    of 20 digits, have no reading.
    """
    readings = {}
    marks = decimal or ".,"
    for mark in marks:
        # A failure is slow, so a long column is first tried on its start.
        promising = len(cells) <= 1000 or _read(cells[:100], mark) is not None
        if not promising or (numbers := _read(cells, mark)) is None:
            continue
        whole = not (np.floor(numbers) < numbers).any()
        exact = whole and (np.abs(numbers) < _LARGEST_EXACT).all()
        readings[mark] = numbers.astype(np.int64) if exact else numbers
        if whole and not pc.match_substring_regex(cells, "[^-0-9]").true_count:
            codes = pc.match_substring_regex(cells, "^0[0-9]").true_count
            too_long = (np.abs(numbers) >= _LARGEST_EXACT).any()
            return {} if codes or too_long else dict.fromkeys(marks, readings[mark])
    return readings


def _read(cells: pa.Array, mark: str) -> np.ndarray | None:
    plain = cells
    if mark == ",":
        plain = pc.replace_substring(pc.replace_substring(cells, ".", " "), ",", ".")
    if (numbers := _cast(plain)) is not None:
        return numbers
    full_width = pc.match_substring_regex(cells, "^[０-９．，－.,-]+$")
    if full_width.true_count:
        cells = pc.if_else(full_width, pc.utf8_normalize(cells, "NFKC"), cells)
    if pc.match_substring_regex(cells, _WRITTEN_WITH[mark]).false_count:
        return None
    ungrouped = pc.replace_substring_regex(cells, f"[{_GROUPING[mark]}{_SPACES}]", "")
    return _cast(pc.replace_substring(pc.replace_substring(ungrouped, mark, "."), "−", "-"))


def _cast(cells: pa.Array) -> np.ndarray | None:
    try:
        return np.asarray(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def read_words(column: pd.Series, na_is_missing: bool) -> pd.Series:
    """Return trimmed text as booleans, or with one spelling for each category.

    `na_is_missing` says that the file's numbers use NA for a missing value.
    """
    present = column.mask(column.isin(MISSING))
    counts = present.value_counts()
    if len(counts) > MOST_LEVELS:
        return present
    keys = {spelling: fold(spelling).removesuffix(".") for spelling in map(str, counts.index)}
    levels = set(keys.values())
    # A column of F alone may be a sex, and one of N alone a node status.
    initials = len(levels) > 1 and (levels <= {"t", "f"} or levels <= {"yes", "no", "y", "n"})
    if levels <= YES | NO or initials:
        truth = present.isin([word for word, key in keys.items() if key in YES | {"y", "t"}])
        return truth.astype("boolean").mask(present.isna()) if present.hasnans else truth
    if not na_is_missing and (column == "NA").any():
        if any(map(_ABBREVIATION.fullmatch, keys)):
            notify(
                f"In column {column.name!r}, 'NA' is kept as a category, like {listing(keys, 3)}. "
                "If it means missing, empty those cells."
            )
            present = present.mask(column == "NA", "NA")
        else:
            notify(f"In column {column.name!r}, 'NA' is taken as missing. {_KEEP_AS_TYPED}")
    # Case is all that tells genotypes (AA, Aa, aa) apart, and it may matter in identifiers.
    if not 1 < len(levels) <= np.sum(counts) / 2:
        keys = {spelling: _composed(spelling) for spelling in keys}
    usual: dict[str, str] = {}  # The commonest spelling comes first, and replaces the others.
    for spelling, key in keys.items():
        usual.setdefault(key, _composed(spelling))
    changes = {spelling: usual[key] for spelling, key in keys.items() if spelling != usual[key]}
    if visible := [f"{old!r} as {new!r}" for old, new in changes.items() if _composed(old) != new]:
        more = ", and more" if len(visible) > 5 else ""
        notify(f"In column {column.name!r}, read {', '.join(visible[:5])}{more}. {_KEEP_AS_TYPED}")
    return present.mask(present.isin(changes), present.map(changes)) if changes else present


def read_dates(column: pd.Series, dayfirst: bool) -> tuple[np.ndarray, Bools]:
    """Return a column's dates in one order of day and month, and which cells are no date."""
    if pd.api.types.is_datetime64_any_dtype(column.dtype):
        dates = pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
        return dates, np.zeros(len(column), dtype=bool)
    codes, text = distinct_text(column)
    dates = _days(text.str.replace(_TIME_OF_DAY, "", regex=True), dayfirst)
    if text.str.contains(":", regex=False).any():
        clock = "2000-01-01 " + text.str.extract(_TIME_OF_DAY)[0].fillna("00:00")
        moments = pd.to_datetime(clock, format="mixed", errors="coerce", utc=True)
        dates += np.asarray(moments - pd.Timestamp("2000-01-01", tz="UTC"), "timedelta64[us]")
    return dates[codes], (np.isnat(dates) & (text != "").to_numpy(dtype=bool))[codes]


def _days(column: pd.Series, dayfirst: bool) -> np.ndarray:
    codes, text = distinct_text(column)
    text = text.str.replace(r"^([0-9]{4})([0-9]{2})([0-9]{2})(\.0)?$", r"\1 \2 \3", regex=True)
    text = text.str.replace(r"[-/., ]+", " ", regex=True)
    days = np.full(len(text), "NaT", dtype="datetime64[us]")
    for spelling in ("%Y %m %d", *_BY_ORDER[dayfirst], *_NAMED_MONTH):
        left = np.isnat(days) & (text != "").to_numpy(dtype=bool)
        if not left.any():
            break
        found = pd.to_datetime(text[left], format=spelling, errors="coerce")
        if "%y" in spelling:
            # Follow-up lies in the past, so 65 is 1965.
            found = found.mask(found > pd.Timestamp.now(), found - pd.DateOffset(years=100))
        days[left] = found.to_numpy("datetime64[us]")
    return days[codes]

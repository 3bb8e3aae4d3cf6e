"""Giving each column of text its type, with the conventions that the whole file shows."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from curemix.data.cells import name_cell
from curemix.errors import InputError, listing, notify
from curemix.io.tables.dates import read_dates
from curemix.io.tables.numerals import number_readings, present
from curemix.io.tables.words import KEEP_AS_TYPED, read_words

Convention = TypeVar("Convention")
Column = np.ndarray | pd.Series

_DATE_LIKE = re.compile(r"\w+[-/., ]+\w+[-/., ]+[0-9]{2}|[0-9]{1,2}[A-Za-z]{3}[0-9]{2}")


def type_columns(
    columns: Mapping[str, pa.Array],
    *,
    decimal: str | None,
    dayfirst: bool | None,
    separator: str = ",",
    stored: Collection[str] = (),
) -> dict[str, Column]:
    """Turn columns of text into numbers, dates, booleans or categories.

    Where a comma is the decimal mark, spreadsheets save with another `separator`, so 3.576 is in
    doubt there. `stored` names columns that the file held as numbers, which leave no doubt.
    """
    numbers, dates, words = {}, {}, {}
    na_is_missing = False
    for name, raw in columns.items():
        cells = present(raw)
        if readings := number_readings(cells, "." if name in stored else decimal):
            numbers[name] = readings
            na_is_missing |= bool(
                cells.null_count and pc.match_substring_regex(raw, "^ *NA *$").true_count
            )
        else:
            words[name] = pc.utf8_trim_whitespace(raw).to_pandas().rename(name)
            dates[name] = _date_readings(words[name], cells, dayfirst)

    typed: dict[str, Column] = {}
    marks = _shown(readings for name, readings in numbers.items() if name not in stored)
    if len(marks) == 2:
        commas = [name for name, readings in numbers.items() if "." not in readings]
        notify(f"Read a decimal comma in {listing(commas)}, a point elsewhere. {KEEP_AS_TYPED}")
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

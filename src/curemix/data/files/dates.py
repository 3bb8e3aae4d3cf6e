"""Dates as people write them, and the follow-up between two of them."""

import numpy as np
import pandas as pd

from curemix.arrays import Bools
from curemix.data.cells import distinct_text, name_cell
from curemix.data.files.headers import match_column
from curemix.errors import InputError, look_up

_DAYS_IN = {"years": 365.25, "months": 365.25 / 12, "weeks": 7.0, "days": 1.0}
_CLOCK = r"[ T,]+([0-9]{1,2}:[0-9]{2}.*)$"
_NAMED_MONTH = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d%b%Y", "%d %b %y", "%d%b%y")
_BY_ORDER = {True: ("%d %m %Y", "%d %m %y"), False: ("%m %d %Y", "%m %d %y")}


def follow_up(
    frame: pd.DataFrame, start: str, end: str, *, unit: str = "years", dayfirst: bool | None = None
) -> pd.Series:
    """Compute the time from one column of dates to another.

    Parameters
    ----------
    frame
        The table, a row a subject.
    start, end
        Names of the two columns, which hold dates or dates written as text.
    unit
        ``"years"`` (of 365.25 days), ``"months"`` (twelfths of those), ``"weeks"`` or ``"days"``.
    dayfirst
        Whether 03/04/2020 is 3 April. Needed only if no date in either column settles it.

    Returns
    -------
    Series
        Named after the unit, and missing where either date is.
    """
    days = look_up("unit", unit, _DAYS_IN)
    first, last = (frame[match_column(name, frame.columns)] for name in (start, end))
    begun, ended = _in_one_order(first, last, dayfirst)
    elapsed = (ended - begun) / np.timedelta64(1, "D")
    backwards = elapsed < 0
    if backwards.any():
        row = int(backwards.argmax())
        raise InputError(
            f"Follow-up ends before it starts in {backwards.sum():,} of {len(frame):,} rows. "
            f"Row {frame.index[row]} has {start!r} on {pd.Timestamp(begun[row]):%d %B %Y} "
            f"and {end!r} on {pd.Timestamp(ended[row]):%d %B %Y}."
        )
    return pd.Series(elapsed / days, index=frame.index, name=unit)


def read_dates(column: pd.Series, dayfirst: bool) -> tuple[np.ndarray, Bools]:
    """Return a column's dates in one order of day and month, and which cells are no date."""
    if pd.api.types.is_datetime64_any_dtype(column.dtype):
        dates = pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
        return dates, np.zeros(len(column), dtype=bool)
    codes, text = distinct_text(column)
    dates = _days(text.str.replace(_CLOCK, "", regex=True), dayfirst)
    if text.str.contains(":", regex=False).any():
        dates = dates + _times_of_day(text.str.extract(_CLOCK)[0].fillna("00:00"))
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


def _times_of_day(clock: pd.Series) -> np.ndarray:
    moments = pd.to_datetime("2000-01-01 " + clock, format="mixed", errors="coerce", utc=True)
    return np.asarray(moments - pd.Timestamp("2000-01-01", tz="UTC"), dtype="timedelta64[us]")


def _in_one_order(first: pd.Series, last: pd.Series, dayfirst: bool | None) -> list[np.ndarray]:
    """Read both columns in the one order of day and month that suits them."""
    columns = (first, last)
    orders = (True, False) if dayfirst is None else (dayfirst,)
    readings = [[read_dates(column, order) for column in columns] for order in orders]
    readings.sort(key=lambda reading: sum(unread.sum() for _, unread in reading))
    best, other = readings[0], readings[-1]
    for column, (_, unread) in zip(columns, best, strict=True):
        if unread.any():
            raise InputError(
                f"Column {column.name!r} should hold dates, but {name_cell(column, unread)}. "
                "Write dates like 2020-04-23, or with day and month in the same order throughout."
            )
    if not any(unread.any() for _, unread in other):
        for column, (dates, _), (swapped, _) in zip(columns, best, other, strict=True):
            differ = (dates != swapped) & ~np.isnat(dates)
            if differ.any():
                raise InputError(
                    f"The dates in column {column.name!r} are ambiguous: "
                    f"{name_cell(column, differ)}. Say whether the day comes first, with "
                    "dayfirst=True or dayfirst=False."
                )
    return [dates for dates, _ in best]

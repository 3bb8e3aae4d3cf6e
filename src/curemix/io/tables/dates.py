"""Dates as people write them."""

import numpy as np
import pandas as pd

from curemix.arrays import Bools
from curemix.data.cells import distinct_text

_CLOCK = r"[ T,]+([0-9]{1,2}:[0-9]{2}.*)$"
_NAMED_MONTH = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d%b%Y", "%d %b %y", "%d%b%y")
_BY_ORDER = {True: ("%d %m %Y", "%d %m %y"), False: ("%m %d %Y", "%m %d %y")}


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

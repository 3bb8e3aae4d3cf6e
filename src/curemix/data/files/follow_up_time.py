"""The time from one date to another."""

import datetime
from typing import Any

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats
from curemix.data.columns import (
    DAYS_IN,
    as_frame,
    distinct_text,
    match_column,
    name_cell,
    refuse_cells,
)
from curemix.data.files.column_types import read_dates
from curemix.data.outcome_columns import as_values, is_event, read_events
from curemix.errors import InputError, look_up

MONTHS_IN = {"years": 12, "months": 1}
_DAY = np.timedelta64(1, "D")
_EXCEL_EPOCH = np.datetime64("1899-12-30", "us")
# A larger count of days must be Excel's: it is after 1970 there, but after 2030 in SAS or Stata.
_SURELY_EXCEL = 25_569
_MONTH_ALONE = {
    r"^([0-9]{4})[-/]([0-9]{1,2})$": r"\1-\2-01",
    r"^([0-9]{1,2})[-/]([0-9]{4})$": r"\2-\1-01",
    r"^([A-Za-z]+)[- ]([0-9]{4})$": r"01 \1 \2",
}


def follow_up(
    frame: Any,
    start: str,
    end: str | None = None,
    *,
    unit: str = "years",
    dayfirst: bool | None = None,
    cutoff: str | datetime.date | None = None,
    event: str | None = None,
    event_value: object = None,
    censored: object = None,
) -> pd.Series:
    """Compute the time from one column of dates to another, or convert a column of durations.

    Parameters
    ----------
    frame
        A pandas, Polars or Arrow table, a row a subject.
    start, end
        Names of two columns of dates, which may be text or Excel's serial numbers, or of two
        columns of durations. Without `end`, `start` holds the durations themselves.
    unit
        ``"years"``, ``"months"``, ``"weeks"``, ``"days"``, ``"hours"``, ``"minutes"`` or
        ``"seconds"``. Between dates, years and months are those of the calendar. For durations, a
        year is 365.25 days and a month a twelfth of that.
    dayfirst
        Whether 03/04/2020 is 3 April. Needed only if no date in either column settles it.
    cutoff
        The date on which follow-up closed, for the rows whose end is empty.
    event, event_value, censored
        The event's column, as in `CureModel.fit`. Give it with `cutoff`, so that an event with no
        date is an error, and is not dated at the cut-off.

    Returns
    -------
    Series
        Named after the unit, and missing where either date is.
    """
    days, table = look_up("unit", unit, DAYS_IN), as_frame(frame)
    columns = [table[match_column(one, table.columns)] for one in (start, end) if one is not None]
    if end is None or all(column.dtype.kind == "m" for column in columns):
        if cutoff is not None:
            raise InputError("A cut-off is for two columns of dates, and not for durations.")
        elapsed = _days_lasted(columns[-1]) - (0 if end is None else _days_lasted(columns[0]))
        _refuse_backwards(elapsed < 0, columns)
        return pd.Series(elapsed / days, index=table.index, name=unit)
    closing = [] if cutoff is None else [pd.Series([cutoff], index=[1], name="cutoff")]
    begun, ended, *closed = read_in_one_order([*columns, *closing], dayfirst)
    if closed:
        late, remedy = ended >= closed[0] + _DAY, "Give the date on which follow-up closed."
        refuse_cells(columns[1], late, f"no dates after the cut-off, {cutoff}", remedy)
        if event is not None:
            events = _dated_events(table[match_column(event, table.columns)], event_value, censored)
            remedy = "The cut-off ends only a censored row's follow-up: fill in the date."
            refuse_cells(columns[1], np.isnat(ended) & events, "every event's date", remedy)
        ended = np.where(np.isnat(ended), closed[0], ended)
    shown = [pd.Series(begun, table.index, name=start), pd.Series(ended, table.index, name=end)]
    _refuse_backwards(ended < begun, shown)
    if unit in MONTHS_IN:
        elapsed = _calendar_months(begun, ended) / MONTHS_IN[unit]
    else:
        elapsed = (ended - begun) / _DAY / days
    return pd.Series(elapsed, index=table.index, name=unit)


def _refuse_backwards(backwards: Bools, columns: list[pd.Series]) -> None:
    if backwards.any():
        row = int(backwards.argmax())
        spelling = "{!r} on {:%d %B %Y}" if columns[0].dtype.kind == "M" else "{!r} {}"
        cells = " and ".join(spelling.format(column.name, column.iloc[row]) for column in columns)
        raise InputError(
            f"Follow-up ends before it starts in {backwards.sum():,} of {len(backwards):,} rows. "
            f"Row {columns[0].index[row]} has {cells}."
        )


def _calendar_months(begun: np.ndarray, ended: np.ndarray) -> Floats:
    """Count the monthly anniversaries passed, and the share of the way to the next."""
    first, day = begun.astype("datetime64[M]"), begun.astype("datetime64[D]")
    month = np.timedelta64(1, "M")

    def anniversary(of: np.ndarray) -> np.ndarray:
        return np.asarray(np.minimum(of + (day - first), of + month - _DAY) + (begun - day))

    reached = ended.astype("datetime64[M]")
    reached = np.where(anniversary(reached) > ended, reached - month, reached)
    passed, coming = anniversary(reached), anniversary(reached + month)
    # From the last day of February, the 28th of March is a month, and so is the 31st.
    month_end = (day + _DAY == first + month) & (reached > first)
    passed = np.where(month_end, reached + month - _DAY + (begun - day), passed)
    share = np.maximum((ended - passed) / (coming - passed), 0)
    return np.asarray((reached - first) / month + share)


def _dated_events(column: "pd.Series[Any]", event_value: object, censored: object) -> Any:
    """The rows that must have a date. With ``censored``, any other value may be an event."""
    if not (values := as_values(censored)):
        return read_events(column, event_value) == 1
    return column.notna().to_numpy() & ~np.any([is_event(column, one) for one in values], axis=0)


def _days_lasted(column: pd.Series) -> Floats:
    if column.dtype.kind == "m":
        return np.asarray(column.to_numpy("timedelta64[us]", na_value=np.timedelta64("NaT")) / _DAY)
    codes, text = distinct_text(column)
    # A bare number has no unit.
    spans = pd.to_timedelta(text.where(text.str.contains("[:a-z]"), ""), errors="coerce")
    unread = (spans.isna() & (text != "")).to_numpy(dtype=bool)[codes]
    remedy = "For dates, name both a start and an end."
    refuse_cells(column, unread, "durations such as '12 days'", remedy)
    return np.asarray(spans.to_numpy()[codes] / _DAY)


def _with_full_dates(columns: list[pd.Series]) -> list[pd.Series]:
    """Write out Excel's serial dates, and date a month by its first day."""
    written = {at: distinct_text(one) for at, one in enumerate(columns) if one.dtype.kind != "M"}
    serials = {
        at: text.where(text.str.fullmatch(r"[1-6][0-9]{4}(\.[0-9]+)?")).astype("Float64").dropna()
        for at, (_, text) in written.items()
    }
    from_excel = any((days > _SURELY_EXCEL).any() for days in serials.values())
    full = list(columns)
    for at, (codes, text) in written.items():
        for month, first_day in _MONTH_ALONE.items():
            text = text.str.replace(month, first_day, regex=True)
        if from_excel:
            seconds = (serials[at].to_numpy(float) * 86_400).round().astype("timedelta64[s]")
            text[serials[at].index] = np.datetime_as_string(_EXCEL_EPOCH + seconds, unit="s")
        full[at] = text.take(codes)
    return full


def read_in_one_order(columns: list[pd.Series], dayfirst: bool | None) -> list[np.ndarray]:
    """Read the columns in the one order of day and month that suits them."""
    full = _with_full_dates(columns)
    orders = (True, False) if dayfirst is None else (dayfirst,)
    readings = [[read_dates(column, order) for column in full] for order in orders]
    readings.sort(key=lambda reading: sum(unread.sum() for _, unread in reading))
    best, other = readings[0], readings[-1]
    remedy = "Write dates like 2020-04-23, or with day and month in the same order throughout."
    for column, (_, unread) in zip(columns, best, strict=True):
        refuse_cells(column, unread, "dates", remedy)
    if not any(unread.any() for _, unread in other):
        for column, (dates, _), (swapped, _) in zip(columns, best, other, strict=True):
            if (differ := (dates != swapped) & ~np.isnat(dates)).any():
                raise InputError(
                    f"The dates in column {column.name!r} are ambiguous: "
                    f"{name_cell(column, differ)}. Say whether the day comes first, with "
                    "dayfirst=True or dayfirst=False."
                )
    return [dates for dates, _ in best]

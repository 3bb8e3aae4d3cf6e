"""When each subject entered, as a date or a number, so that ages can be set against a calendar."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from curemix.arrays import Floats
from curemix.data.columns import DAYS_IN, as_numbers, refuse_gaps, years_in
from curemix.data.files.follow_up_time import MONTHS_IN, follow_up, read_in_one_order
from curemix.errors import InputError, look_up

# Entry times that all lie between these are calendar years, whatever the unit of the ages.
_CALENDAR_YEARS = 1800, 2200
# A spreadsheet's or SAS's count of days stays under this, and a code such as 202004 does not.
_DAY_NUMBERS = 100_000


@dataclass(frozen=True)
class Calendar:
    """Each row's ``start``: dates, calendar years, or numbers in the ``unit`` of the ages."""

    start: "pd.Series[Any]"
    unit: str | None
    dayfirst: bool | None = None

    @classmethod
    def of(cls, column: "pd.Series[Any]", unit: str | None, dayfirst: bool | None = None) -> Self:
        refuse_gaps(column, "every subject's entry")
        is_number = column.dtype.kind in "iuf"
        values = as_numbers(column) if is_number else read_in_one_order([column], dayfirst)[0]
        calendar = cls(pd.Series(values, column.index, name=column.name), unit, dayfirst)
        if is_number and values.min() > (_DAY_NUMBERS if unit == "days" else _CALENDAR_YEARS[1]):
            raise InputError(
                f"Column {column.name!r} has numbers such as {values[0]:.10g}, which look like "
                "coded dates. Write them as dates, such as 2020-04-01, or count them from the "
                "first entry."
            )
        if unit is not None:
            look_up("unit", unit, DAYS_IN)
        elif calendar.has_dates or calendar.has_years:
            raise InputError(
                f"Column {column.name!r} holds dates or years, and nothing says the unit of the "
                "times. Give unit=, such as 'months'."
            )
        return calendar

    @property
    def has_dates(self) -> bool:
        return self.start.dtype.kind == "M"

    @property
    def has_years(self) -> bool:
        return not self.has_dates and bool(self.start.between(*_CALENDAR_YEARS).all())

    def read(self, moment: Any) -> Any:
        """A cut-off, as a value of the same kind as the starts."""
        if isinstance(moment, Real) == self.has_dates:
            kind = "a date such as '2020-04-23'" if self.has_dates else "a number"
            raise InputError(
                f"To go with column {self.start.name!r}, a cut-off must be {kind}, not {moment!r}."
            )
        if not self.has_dates:
            return float(moment)
        (dates,) = read_in_one_order([pd.Series([moment], name="cutoff")], self.dayfirst)
        return pd.Timestamp(dates[0])

    def ages(self, moment: Any) -> Floats:
        """Each row's age at that moment; negative if it has yet to enter."""
        if not self.has_dates:
            return np.asarray((moment - self.start) / self._step, dtype=float)
        ends = {"from": self.start.clip(upper=moment), "to": self.start.clip(lower=moment)}
        spans = follow_up(ends, "from", "to", unit=str(self.unit)).to_numpy()
        return np.where(self.start <= moment, spans, -spans)

    def latest(self, ages: Floats) -> Any:
        """The last moment at which any row that has entered had its age."""
        has_entered = ages > 0 if (ages > 0).any() else np.ones(len(ages), dtype=bool)
        past = np.where(has_entered, ages - self.ages(self.start.max()), -np.inf)
        row = int(past.argmax())
        return self.after(self.start.iloc[row], ages[row])

    def lags(self, seen: Floats, moment: Any) -> Floats:
        """How long before that moment each row had its age; 0 if that is only its rounding."""
        lags = self.ages(moment) - seen
        # A month is up to three days longer or shorter than the mean one.
        days = 3 / DAYS_IN[str(self.unit)] if self.has_dates else 0.0
        slack = 1.001 if (seen % 1 == 0).all() else days + 1e-3 * seen.max()
        return np.where(np.abs(lags) > slack, lags, 0.0)

    def after(self, moment: Any, span: float) -> Any:
        """The moment that comes so long after another. It is missing if that is never."""
        if not self.has_dates:
            return moment + span * self._step
        days = DAYS_IN[str(self.unit)] * span
        if not abs(days) < 200 * DAYS_IN["years"]:
            return pd.NaT
        months = int(span * MONTHS_IN.get(str(self.unit), 0) + 1e-9)
        rest = pd.Timedelta(days=days - months * DAYS_IN["months"])
        return moment + pd.DateOffset(months=months) + rest.round("D" if abs(days) >= 1 else "s")

    @property
    def _step(self) -> float:
        """One unit of age, in the unit of the starts."""
        return years_in(str(self.unit)) if self.has_years else 1.0


def written(moment: Any) -> str:
    """A date or a calendar number, for a reader."""
    if isinstance(moment, pd.Timestamp):
        return f"{moment:%Y-%m-%d}"
    return f"{moment:.6g}" if pd.notna(moment) and np.isfinite(moment) else "never"

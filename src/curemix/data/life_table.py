"""A life table matched to subjects: which of their columns give age, sex and year, checked."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

from curemix.arrays import Floats, Ints
from curemix.data.cells import as_numbers, distinct_text, name_cell
from curemix.data.column_names import fold
from curemix.data.expected_mortality import Peers, Rates
from curemix.data.frames import as_frame
from curemix.data.history import History
from curemix.data.outcome import Outcome
from curemix.data.thinning import slices
from curemix.data.time_units import unit_named, years_in
from curemix.errors import InputError, listing, unknown

OLDEST = 125
LATEST = 2200
_SEXES = {
    **dict.fromkeys(("m", "male", "males", "man", "men"), "male"),
    **dict.fromkeys(("f", "female", "females", "woman", "women"), "female"),
    **dict.fromkeys(("total", "both", "all", "persons"), "total"),
}
# Patients may be healthier than the population, but a slip of unit is fourfold or more.
_LEAST_RATIO = 0.25
_SHORTEST_YEARS = 0.25


def sex_key(label: object) -> str:
    """One spelling for each sex. A code stays a code, since 1 means either."""
    text = fold(str(label)).removesuffix(".0")
    return _SEXES.get(text, text)


def is_sex(label: object) -> bool:
    return fold(str(label)) in _SEXES


@dataclass(frozen=True, repr=False)
class MatchedTable:
    """What `LifeTable.match` returns, for ``fit(background=)``.

    ``age``, ``sex`` and ``year`` are each a column's name, or what holds for everyone. With no
    ``unit``, a fit puts in that of its outcome, and the table by itself takes years.
    """

    rates: Rates
    age: str | float
    sex: str | tuple[tuple[str, float], ...]
    year: str | float
    unit: str | None
    smr: float

    def __str__(self) -> str:
        sex = self._sex
        if not isinstance(sex, str):
            sex = ", ".join(f"{share:.0%} {name}" for name, share in sex)
        parts = [_shown("age", self.age)]
        parts += [_shown("sex", sex) if sex is self.sex else sex] if self.rates.sexes else []
        parts += [_shown("year", self.year)] if self.rates.first_year is not None else []
        ratio = f", at {self.smr:g} times its rates" if self.smr != 1 else ""
        return f"a life table ({self.rates}), matched by {', '.join(parts)}{ratio}"

    def __repr__(self) -> str:
        return f"<{self}; times in {self.unit}>" if self.unit else f"<{self}>"

    @classmethod
    def checked(cls, background: object) -> "MatchedTable":
        if not isinstance(background, cls):
            raise InputError(
                "background= takes cm.LifeTable(rates).match(age=..., sex=..., year=...), not "
                f"{background!r:.60}. For a column of rates, use expected_hazard=."
            )
        return background

    @property
    def columns(self) -> list[str]:
        """The subjects' columns that are read."""
        return [one for one in (self.age, self._sex, self.year) if isinstance(one, str)]

    @property
    def years(self) -> float:
        """How many there are in the unit of time."""
        return years_in(self.unit or "years")

    @property
    def _sex(self) -> str | tuple[tuple[str, float], ...]:
        """A column's name, or shares. A sex's own name is that sex for everyone."""
        return ((sex_key(self.sex), 1.0),) if is_sex(self.sex) else self.sex

    def expected_survival(self, subjects: Any, times: Any) -> pd.DataFrame:
        """The general population's survival: a row for each subject, a column for each time."""
        return self._table(subjects, times, "survival")

    def expected_hazard(self, subjects: Any, times: Any) -> pd.DataFrame:
        """The general population's hazard per unit of time, laid out like `expected_survival`."""
        return self._table(subjects, times, "hazard")

    def require(self, frame: pd.DataFrame, roles: Collection[str] = ()) -> list[str]:
        """The `columns`, once the table is known to have them, and its outcome to suit."""
        if "expected_hazard" in roles:
            raise InputError("Give a background life table or expected_hazard=, not both.")
        if "upper" in roles:
            raise InputError(
                "A life table needs each death's own time, so it cannot go with upper=."
            )
        if is_sex(self.sex) and fold(str(self.sex)) in map(fold, map(str, frame.columns)):
            raise InputError(
                f"The life table's sex {self.sex!r} could mean everyone, or the column of that "
                f"name. Give sex= as shares, with 1 for {sex_key(self.sex)}; or as a column of the "
                f"labels {listing(self.rates.sexes)}, under another name."
            )
        for name in self.columns:
            if name not in frame.columns:
                raise InputError(
                    f"The life table is matched by {listing(self.columns)}. "
                    f"{unknown('column', name, frame.columns)}"
                )
        return self.columns

    def peers(self, frame: pd.DataFrame) -> Peers:
        self.require(frame)
        rates = self.rates
        age, year = _within(frame, self.age, "age", rates.first_age, OLDEST), np.zeros((1, 1))
        if rates.first_year is not None:
            year = _within(frame, self.year, "year", rates.first_year, LATEST)
        if isinstance(sex := self._sex, str):
            codes = self._sexes(frame[sex])[:, None]
            age, mix = np.where(codes < 0, np.nan, age), [(np.maximum(codes, 0), 1.0)]
        else:
            mix = [(np.full((1, 1), rates.sexes.index(name)), part) for name, part in sex]
        age = np.where(np.isnan(year), np.nan, age)
        mix = mix or [(np.zeros((1, 1), dtype=np.intp), 1.0)]
        return Peers(rates, age, year, tuple(mix), self.years, self.smr)

    def cohort_survival(self, frame: pd.DataFrame, weights: Floats, times: Floats) -> Floats:
        """The weighted mean of these subjects' expected survival (Ederer I)."""
        total = np.zeros(len(times))
        for rows in slices(len(frame), 2**20 // len(times) + 1):
            alive = self.peers(some := frame.iloc[rows]).survival(times[None])
            total += weights[rows] @ np.broadcast_to(alive, (len(some), len(times)))
        return total / float(weights.sum())

    def rates_at_exit(self, frame: pd.DataFrame, time: Floats, history: History | None) -> Floats:
        for column, subject in (history.changing(frame, self.columns) if history else {}).items():
            raise InputError(
                f"Column {column!r} changes within subject {subject}, but the life table needs "
                "its value at time 0."
            )
        return self.peers(frame).hazard(time[:, None])[:, 0]

    def check_unit(self, frame: pd.DataFrame, outcome: Outcome, time_column: str | None) -> None:
        """Refuse times that cannot be in the unit that was stated."""
        peers, time, unit = self.peers(frame), outcome.time[:, None], self.unit or "years"
        ages = self.rates.first_age + peers.age + time * peers.unit
        entry = np.zeros((1, 1)) if outcome.entry is None else outcome.entry[:, None]
        with np.errstate(all="ignore"):
            hazards = np.log(peers.survival(entry) / peers.survival(time))[:, 0]
        counts = outcome.subjects.counts
        seen, expected = counts @ outcome.event, counts @ hazards
        if (named := unit_named(time_column)) not in (None, unit):
            finding = f"by its name column {time_column!r} is in {named}"
        elif ages.max() > OLDEST:
            row = int(ages.argmax())
            finding = f"then row {frame.index[row]} is followed to age {ages[row, 0]:,.0f}"
        elif gammaincinv(seen + 1, 0.999) < _LEAST_RATIO * expected:
            finding = f"then it expects {expected:,.0f} deaths, and there are {seen:,.0f}"
        elif named is None and time.max() * peers.unit < _SHORTEST_YEARS:
            finding = f"then all follow-up ends within {time.max():.3g} {unit}"
        else:
            return
        raise InputError(
            f"The life table takes times to be in {unit}, but {finding}. Give the time "
            "column's unit= when matching the table, and count deaths from any cause as events. "
            "If all is right as it stands, give trust='background'."
        )

    def _sexes(self, column: "pd.Series[Any]") -> Ints:
        """Each row's place among the table's sexes, or -1 where it is missing."""
        codes, text = distinct_text(column)
        places = pd.Index(self.rates.sexes).get_indexer(pd.Index([sex_key(one) for one in text]))
        if (unmatched := (places < 0) & (text != "").to_numpy(dtype=bool)).any():
            raise InputError(
                f"In column {column.name!r} (sex), {name_cell(column, unmatched[codes])}, but the "
                f"life table has {listing(self.rates.sexes)}. Use the same labels in both."
            )
        return np.asarray(places[codes], dtype=np.intp)

    def _table(self, subjects: Any, times: Any, quantity: str) -> pd.DataFrame:
        frame, at = as_frame(subjects), np.atleast_1d(np.asarray(times, dtype=float))
        if at.ndim > 1 or not (at >= 0).all():
            raise InputError(f"times must be a flat list of 0 or more, not {times!r:.60}.")
        values = getattr(self.peers(frame), quantity)(at[None])
        values = np.broadcast_to(values, (len(frame), len(at))).copy()
        return pd.DataFrame(values, frame.index, pd.Index(np.atleast_1d(times), name="time"))


def decimal_years(column: "pd.Series[Any]") -> Floats:
    """Numbers as they are, so that 1985 is its 1 January; dates as 1985.5 and the like."""
    if column.dtype.kind not in "MO":
        return as_numbers(column)
    if column.dtype.kind == "O":
        codes, text = distinct_text(column)
        if not text.str.contains(r"\d[-/]").any():
            return as_numbers(column)
        dates = pd.to_datetime(text, format="ISO8601", errors="coerce")
        if (unread := (dates.isna() & (text != "")).to_numpy(dtype=bool)).any():
            raise InputError(
                f"Column {column.name!r} (year) should hold years, or dates such as 1985-07-01, "
                f"but {name_cell(column, unread[codes])}."
            )
        column = dates.iloc[codes]
    when = pd.DatetimeIndex(column)
    return np.asarray(when.year + (when.day_of_year - 1) / (365 + when.is_leap_year), dtype=float)


def _within(frame: pd.DataFrame, source: str | float, role: str, first: int, last: int) -> Floats:
    """A column of ages or years, counted from the table's first."""
    if isinstance(source, str):
        values = (decimal_years if role == "year" else as_numbers)(frame[source])
    else:
        values = np.array([source])
    if (wrong := (values < first) | (values > last)).any():
        found = f"{role}={source:g}" if not isinstance(source, str) else ""
        found = found or f"In column {source!r} ({role}), {name_cell(frame[source], wrong)}, which"
        if values[wrong][0] < first:
            raise InputError(f"{found} is before the life table's first {role}, {first}.")
        advice = {
            "age": "no age in years. If it is in days, divide by 365.25; if in months, by 12",
            "year": "no calendar year. Give years, or dates such as 1985-07-01",
        }
        raise InputError(f"{found} is {advice[role]}.")
    return values[:, None] - first


def _shown(role: str, source: str | float) -> str:
    return f"{role} in {source!r}" if isinstance(source, str) else f"{role} {source:.6g}"

"""A life table matched to subjects, and the expected mortality that it gives them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import gammaincinv, ndtri

from curemix.arrays import Floats, Ints
from curemix.data import columns
from curemix.data.history import History
from curemix.data.outcome import Outcome
from curemix.data.subsamples import slices
from curemix.errors import InputError, listing, notify, unknown

# Nobody has lived to this age, so a greater one is a mistake of unit.
OLDEST_AGE = 125
# No life table is projected beyond this year, so a greater number is no year.
LATEST_YEAR = 2200
_SEXES = {
    **dict.fromkeys(("m", "male", "males", "man", "men"), "male"),
    **dict.fromkeys(("f", "female", "females", "woman", "women"), "female"),
    **dict.fromkeys(("total", "both", "all", "persons"), "total"),
}
# A life table is refused if the deaths are clearly below this share of those that it expects.
# Patients may be healthier than the population, but a wrong unit of time is fourfold or more.
LEAST_SMR_WITH_LIFE_TABLE = 0.25
# A life table is refused if all follow-up is shorter than this many years, and the time column's
# name does not confirm its unit. Background mortality would hardly matter in so short a study.
SHORTEST_YEARS_WITH_LIFE_TABLE = 0.25
# A column of background hazards is checked in these last shares of all the time at risk. They are
# short, so that a row's rate at exit can stand for its rate throughout.
LATE_EXPOSURE_SHARES = (0.1, 0.2)
# A column of background hazards is refused if the late standardised mortality ratio is clearly
# below this. The cured may be healthier than the population, but a wrong unit is 7-fold or more.
LEAST_LATE_SMR = 0.4
# A late standardised mortality ratio clearly above this brings a warning, or a refusal if the death
# rate has levelled off. The cured may be frail, but a wrong unit is 7-fold or more.
MOST_LATE_SMR = 6.0
# Above this ratio the column is always refused. Until their excess ends, young patients may die at
# 100 times their peers' rate, but a daily rate with times in years gives 365 or more.
MOST_SMR_WITH_EXCESS = 150.0
# The one-sided level of those checks, as for the usual 95% limits.
LATE_SMR_TEST_LEVEL = 0.025
# Below any population's rate, even by the day: such a column stands for no background at all.
NEGLIGIBLE_BACKGROUND_RATE = 1e-8


@dataclass(frozen=True, eq=False)
class Rates:
    """Yearly hazards by sex, calendar year and year of age. The last year and age go on.

    ``sexes`` is empty, and ``first_year`` None, where the table is not divided by them. Columns
    ``on`` may divide it into ``populations``, such as regions, which follow one another on the axis
    of sex.
    """

    hazards: Floats
    sexes: tuple[str, ...]
    first_year: int | None
    first_age: int
    on: tuple[str, ...] = ()
    populations: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len(self.hazards) != (len(self.populations) or 1) * (len(self.sexes) or 1):
            raise InputError("The life table's rates do not fit its sexes and populations.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rates) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __str__(self) -> str:
        _, years, ages = self.hazards.shape
        parts = [f"ages {self.first_age} to {self.first_age + ages - 1}"]
        if self.first_year is not None:
            parts.append(f"years {self.first_year} to {self.first_year + years - 1}")
        return ", ".join(parts + ([" and ".join(self.sexes)] if self.sexes else []))

    def at(self, sex: Ints, year: Ints, age: Ints) -> Floats:
        return np.asarray(self.hazards.take(self._cells(sex, year, age)))

    def summed(self, sex: Ints, year: Ints, age: Ints, count: Ints) -> tuple[Floats, Floats]:
        """The sum of ``count`` rates along a diagonal of the Lexis diagram; and the next rate."""
        first, past = (self._cells(sex, year + k, age + k) for k in (0, count))
        total = self._ahead.take(first) - self._ahead.take(past) + count * self.hazards[sex, -1, -1]
        return total, self.hazards.take(past)

    def _cells(self, sex: Ints, year: Ints, age: Ints) -> Ints:
        _, years, ages = self.hazards.shape
        rows: Ints = sex * years + np.minimum(year, years - 1)
        return np.asarray(rows * ages + np.minimum(age, ages - 1))

    @cached_property
    def _ahead(self) -> Floats:
        """For each cell, the sum along its diagonal of each rate minus the table's final rate."""
        ahead = self.hazards - self.hazards[:, -1:, -1:]
        ahead[:, -1] = np.cumsum(ahead[:, -1, ::-1], axis=-1)[:, ::-1]
        older = np.minimum(np.arange(ahead.shape[2]) + 1, ahead.shape[2] - 1)
        for year in reversed(range(ahead.shape[1] - 1)):
            ahead[:, year] += ahead[:, year + 1, older]
        return ahead

    @cached_property
    def _key(self) -> tuple[object, ...]:
        layout = self.hazards.shape, self.sexes, self.first_year, self.first_age
        return *layout, self.on, self.populations, self.hazards.tobytes()


@dataclass(frozen=True)
class Peers:
    """The general population, matched to each subject. Arrays are columns, a row a subject.

    Attributes
    ----------
    age, year
        At time 0, counted from the table's first; NaN for a subject who cannot be matched.
    mix
        Places on the table's axis of sex, a column each, and the share of each.
    unit
        Of the times, in years.
    """

    rates: Rates
    age: Floats
    year: Floats
    mix: tuple[tuple[Ints, float], ...]
    unit: float
    smr: Floats

    def take(self, rows: Ints) -> Self:
        def own(values: Any) -> Any:
            return values[rows] if len(values) > 1 else values

        mix = tuple((own(sex), share) for sex, share in self.mix)
        return replace(self, age=own(self.age), year=own(self.year), mix=mix, smr=own(self.smr))

    def survival(self, times: Floats) -> Floats:
        alive = sum(share * np.exp(-self._cumulative(sex, times)) for sex, share in self.mix)
        return np.minimum(alive, 1.0)

    def hazard(self, times: Floats) -> Floats:
        """Per unit of time. A mix of sexes drifts towards the one that lives longer."""
        passed = self._years(times)
        year, age = (_whole(start + passed) for start in (self.year, self.age))
        rates = np.array([self.rates.at(sex, year, age) for sex, _ in self.mix])
        if len(self.mix) > 1:
            logs = np.array([np.log(share) - self._cumulative(s, times) for s, share in self.mix])
            alive = np.exp(logs - logs.max(axis=0))
            rates = rates * alive / alive.sum(axis=0)
        return np.where(np.isnan(self.age), np.nan, self.smr * self.unit * rates.sum(axis=0))

    def _years(self, times: Floats) -> Floats:
        # Survival is 0 long before this cap, which keeps an infinite time out of the arithmetic.
        return np.minimum(times * self.unit, 1e9)

    def _cumulative(self, sex: Ints, times: Floats) -> Floats:
        """The cumulative hazard. A birthday and a new year cut each year into three stretches."""
        year, age, passed = _whole(self.year), _whole(self.age), self._years(times)
        new_year, birthday = year + 1 - self.year, age + 1 - self.age
        first, second = np.minimum(new_year, birthday), np.maximum(new_year, birthday)
        stretches = (
            (0.0, first, year, age),
            (first, second, year + (new_year < birthday), age + (new_year >= birthday)),
            (second, 1.0, year + 1, age + 1),
        )
        count, total = _whole(passed), np.zeros(())
        for start, stop, y, a in stretches:
            if (width := np.asarray(stop - start)).any():
                begun = np.clip(passed - count - start, 0, width)
                summed, rate = self.rates.summed(sex, y, a, count)
                total = total + width * summed + begun * rate
        return self.smr * np.maximum(total, 0)


@dataclass(frozen=True, repr=False)
class MatchedTable:
    """What `LifeTable.match` returns, for ``fit(background=)``.

    ``age``, ``sex``, ``year`` and ``smr`` are each a column's name, or what holds for everyone.
    With no ``unit``, a fit puts in that of its outcome, and the table by itself takes years.
    """

    rates: Rates
    age: str | float
    sex: str | tuple[tuple[str, float], ...]
    year: str | float
    unit: str | None
    smr: str | float

    def __str__(self) -> str:
        sex = self._sex
        if not isinstance(sex, str):
            sex = ", ".join(f"{share:.0%} {name}" for name, share in sex)
        parts = [_shown("age", self.age)]
        parts += [_shown("sex", sex) if sex is self.sex else sex] if self.rates.sexes else []
        parts += [_shown("year", self.year)] if self.rates.first_year is not None else []
        parts += map(repr, self.rates.on)
        smr = f"column {self.smr!r}" if isinstance(self.smr, str) else f"{self.smr:g}"
        ratio = f", at {smr} times its rates" if self.smr != 1 else ""
        return f"a life table ({self.rates}), matched by {', '.join(parts)}{ratio}"

    def __repr__(self) -> str:
        return f"<{self}; times in {self.unit}>" if self.unit else f"<{self}>"

    @property
    def columns(self) -> list[str]:
        """The subjects' columns that are read."""
        sources = self.age, self._sex, self.year, self.smr, *self.rates.on
        return list(dict.fromkeys(one for one in sources if isinstance(one, str)))

    @property
    def years(self) -> float:
        """The unit of time, in years."""
        return columns.years_in(self.unit or "years")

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
        names = (columns.fold(str(name)) for name in frame.columns)
        if is_sex(self.sex) and columns.fold(str(self.sex)) in names:
            raise InputError(
                f"The life table's sex {self.sex!r} could mean everyone, or the column of that "
                f"name. Give sex= as shares, with 1 for {sex_key(self.sex)}; or as a column of the "
                f"labels {listing(self.rates.sexes)}, under another name."
            )
        for name in (name for name in self.columns if name not in frame.columns):
            fault = unknown("column", name, frame.columns)
            raise InputError(f"The life table is matched by {listing(self.columns)}. {fault}")
        return self.columns

    def peers(self, frame: pd.DataFrame) -> Peers:
        self.require(frame)
        rates = self.rates
        age, year = _within(frame, self.age, "age", rates.first_age, OLDEST_AGE), np.zeros((1, 1))
        if rates.first_year is not None:
            year = _within(frame, self.year, "year", rates.first_year, LATEST_YEAR)
        first = np.zeros((1, 1))
        if rates.on:
            labels = populations_of(frame[list(rates.on)])
            first = _places(labels, rates.populations, "populations") * (len(rates.sexes) or 1)
        if isinstance(sex := self._sex, str):
            first, mix = first + _places(frame[sex], rates.sexes, "sexes"), [(0, 1.0)]
        else:
            mix = [(rates.sexes.index(name), part) for name, part in sex] or [(0, 1.0)]
        smr = self._ratios(frame)
        age = np.where(np.isnan(year + first + smr), np.nan, age)
        places = tuple((_whole(first) + sex, share) for sex, share in mix)
        return Peers(rates, age, year, places, self.years, smr)

    def cohort_survival(self, frame: pd.DataFrame, weights: Floats, times: Floats) -> Floats:
        """The weighted mean of these subjects' expected survival (Ederer I)."""
        total = np.zeros(len(times))
        for rows in slices(len(frame), 2**20 // len(times) + 1):
            alive = self.peers(some := frame.iloc[rows]).survival(times[None])
            total += weights[rows] @ np.broadcast_to(alive, (len(some), len(times)))
        return total / float(weights.sum())

    def rates_at_exit(self, frame: pd.DataFrame, time: Floats, history: History | None) -> Floats:
        if history is not None:
            history.require_fixed(frame, self.columns, "the life table needs its value at time 0")
        return self.peers(frame).hazard(time[:, None])[:, 0]

    def check_unit(self, frame: pd.DataFrame, outcome: Outcome, time_column: str | None) -> None:
        """Refuse times that cannot be in the unit that was stated."""
        peers, time, unit = self.peers(frame), outcome.time[:, None], self.unit or "years"
        ages = self.rates.first_age + peers.age + time * peers.unit
        entry = np.reshape(outcome.start, (-1, 1))
        with np.errstate(all="ignore"):
            hazards = np.log(peers.survival(entry) / peers.survival(time))[:, 0]
        counts = outcome.subjects.counts
        seen, expected = counts @ outcome.event, counts @ hazards
        if (named := columns.unit_named(time_column)) not in (None, unit):
            finding = f"by its name column {time_column!r} is in {named}"
        elif ages.max() > OLDEST_AGE:
            row = int(ages.argmax())
            finding = f"then row {frame.index[row]} is followed to age {ages[row, 0]:,.0f}"
        elif gammaincinv(seen + 1, 0.999) < LEAST_SMR_WITH_LIFE_TABLE * expected:
            finding = f"then it expects {expected:,.0f} deaths, and there are {seen:,.0f}"
        elif named is None and time.max() * peers.unit < SHORTEST_YEARS_WITH_LIFE_TABLE:
            finding = f"then all follow-up ends within {time.max():.3g} {unit}"
        else:
            return
        raise InputError(
            f"The life table takes times to be in {unit}, but {finding}. Give the time "
            "column's unit= when matching the table, and count deaths from any cause as events. "
            "If all is right as it stands, give trust='background'."
        )

    def _ratios(self, frame: pd.DataFrame) -> Floats:
        if not isinstance(self.smr, str):
            return np.full((1, 1), self.smr)
        ratios = columns.as_numbers(column := frame[self.smr])
        columns.refuse_cells(column, (ratios <= 0) | np.isinf(ratios), "mortality ratios above 0")
        return ratios[:, None]

    def _table(self, subjects: Any, times: Any, quantity: str) -> pd.DataFrame:
        frame, at = columns.as_frame(subjects), np.atleast_1d(np.asarray(times, dtype=float))
        if at.ndim > 1 or not (at >= 0).all():
            raise InputError(f"times must be a flat list of 0 or more, not {times!r:.60}.")
        values = getattr(self.peers(frame), quantity)(at[None])
        values = np.broadcast_to(values, (len(frame), len(at))).copy()
        return pd.DataFrame(values, frame.index, pd.Index(np.atleast_1d(times), name="time"))


def in_unit(table: object, unit: str | None, column: str | None = None) -> MatchedTable:
    """The table with the times' unit, unless it was matched with one. Years are never assumed."""
    if not isinstance(table, MatchedTable):
        raise InputError(
            "background= takes cm.LifeTable(rates).match(age=..., sex=..., year=...), not "
            f"{table!r:.60}. For a column of rates, use expected_hazard=."
        )
    if (unit := table.unit or unit) is None:
        raise InputError(
            f"Give the unit of {f'column {column!r}' if column else 'the times'} where the life "
            "table is matched, as in unit='years' or unit='months'."
        )
    return replace(table, unit=unit)


def sex_key(label: object) -> str:
    """One spelling for each sex. A numeric code is left alone, since 1 may mean either sex."""
    return _SEXES.get(text := _label_key(label), text)


def _label_key(label: object) -> str:
    """One spelling for a label, whatever its case, and whether a code was read as 1 or as 1.0."""
    return columns.fold(str(label)).removesuffix(".0")


def populations_of(frame: pd.DataFrame) -> "pd.Series[Any]":
    """Each row's labels in one spelling, as "north / 2"; missing if any of them is."""
    distinct = (columns.distinct_text(column) for _, column in frame.items())
    keys = (text.map(_label_key).where(text != "").array[codes] for codes, text in distinct)
    parts = (pd.Series(one, frame.index, "string") for one in keys)
    return reduce(lambda one, other: one + " / " + other, parts).rename(" / ".join(frame.columns))


def _places(column: "pd.Series[Any]", labels: tuple[str, ...], what: str) -> Floats:
    """A column of each row's place among the table's labels, or NaN where it has none."""
    codes, text = columns.distinct_text(column)
    places = pd.Index(labels).get_indexer(pd.Index(text.map(sex_key) if what == "sexes" else text))
    unmatched = ((places < 0) & (text != "").to_numpy(dtype=bool))[codes]
    wanted = f"the life table's {what}, {listing(labels)}"
    columns.refuse_cells(column, unmatched, wanted, "Use the same labels in both.")
    return np.where(places < 0, np.nan, places)[codes, None]


def is_sex(label: object) -> bool:
    return columns.fold(str(label)) in _SEXES


def decimal_years(column: "pd.Series[Any]") -> Floats:
    """Numbers as they are, so that 1985 is its 1 January; dates as 1985.5 and the like."""
    if column.dtype.kind == "O":
        codes, text = columns.distinct_text(column)
        if not text.str.contains(r"\d[-/]").any():
            return columns.as_numbers(column)
        dates = pd.to_datetime(text, format="ISO8601", errors="coerce")
        unread = (dates.isna() & (text != "")).to_numpy(dtype=bool)[codes]
        columns.refuse_cells(column, unread, "years or dates", "Write dates like 1985-07-01.")
        column = dates.iloc[codes]
    if column.dtype.kind != "M":
        return columns.as_numbers(column)
    when = pd.DatetimeIndex(column)
    return np.asarray(when.year + (when.day_of_year - 1) / (365 + when.is_leap_year), dtype=float)


def _within(frame: pd.DataFrame, source: str | float, role: str, first: int, last: int) -> Floats:
    """A column of ages or years, counted from the table's first."""
    read = decimal_years if role == "year" else columns.as_numbers
    values = read(frame[source]) if isinstance(source, str) else np.array([source])
    if (wrong := (values < first) | (values > last)).any():
        found = f"{role}={values[0]:g}"
        if isinstance(source, str):
            cell = columns.name_cell(frame[source], wrong)
            found = f"In column {source!r} ({role}), {cell}, which"
        if values[wrong][0] < first:
            raise InputError(f"{found} is before the life table's first {role}, {first}.")
        advice = {
            "age": "no age in years. If it is in days, divide by 365.25; if in months, by 12",
            "year": "no calendar year. Give years, or dates such as 1985-07-01",
        }
        raise InputError(f"{found} is {advice[role]}.")
    return values[:, None] - first


def _whole(years: Floats) -> Ints:
    """Completed years, where round-off may leave a birthday just short of itself."""
    return (np.fmax(years, 0) + 1e-9).astype(np.intp)


def _shown(role: str, source: str | float) -> str:
    return f"{role} in {source!r}" if isinstance(source, str) else f"{role} {source:.6g}"


def check_hazard_unit(outcome: Outcome, rates: Floats, name: object) -> None:
    """Refuse rates far from the deaths seen late in follow-up.

    The measure is the standardised mortality ratio, with exact Poisson limits. Excess deaths only
    raise it, so the stretch with the lowest ratio is judged. Censored rows may lack ``rates``.
    """
    at_death = rates[outcome.event]
    if not ((at_death > NEGLIGIBLE_BACKGROUND_RATE).any() and _exposure(outcome, 0).any()):
        return
    # Where rates are lacking, the deaths' harmonic and plain means give a low and a high guess.
    known = at_death[at_death > 0]
    low, high = (np.where(rates > 0, rates, one) for one in (1 / np.mean(1 / known), known.mean()))
    starts = [_start(outcome, share) for share in LATE_EXPOSURE_SHARES]
    seen = np.array([_deaths(outcome, start) for start in starts])
    exposures = np.array([_exposure(outcome, start) for start in starts])
    least, most = exposures @ low, exposures @ high
    lower = np.nan_to_num(gammaincinv(seen, LATE_SMR_TEST_LEVEL)) / most
    upper = gammaincinv(seen + 1, 1 - LATE_SMR_TEST_LEVEL) / least
    if lower.min() > MOST_LATE_SMR:
        at, size, expected = lower.argmin(), "small", most
        advice = "for times in years, multiply a daily rate by 365.25, or a monthly one by 12"
        is_clear = (seen / most).min() > MOST_SMR_WITH_EXCESS or _levels_off(outcome)
    elif upper.min() < LEAST_LATE_SMR:
        at, size, expected, is_clear = upper.argmin(), "large", least, True
        advice = (
            "divide a yearly rate by 365.25 for times in days or by 12 for months, and a rate "
            "per 100,000 by that number"
        )
    else:
        return
    figure = f"{expected[at]:,.0f}" if expected[at] >= 10 else f"{expected[at]:.2g}"
    finding = (
        f"after time {starts[at]:.4g} it would give {figure} deaths, and there are "
        f"{seen[at]:,.0f}. It must be a rate per person and per unit of the time column: {advice}. "
        f"If it is right as it stands, give trust={name!r}."
    )
    column = f"background hazard in column {name!r}"
    if is_clear:
        raise InputError(f"The {column} looks too {size}: {finding}")
    notify(f"Either the excess deaths have not ended, or the {column} is too small: {finding}")


def _levels_off(outcome: Outcome) -> bool:
    """Whether the death rate comes to rest on a floor, as it does once the excess has ended.

    While an excess hazard dies away, log rate is concave in log time. A floor makes it convex, so
    the last of three stretches must lie clearly above the line through the two before it.
    """
    shares = np.array([0.8, 0.5, 0.2, 0.0])
    seen = -np.diff([_deaths(outcome, _start(outcome, share)) for share in shares]) + 0.5
    early, middle, late = np.log([_start(outcome, one) for one in (shares[:-1] + shares[1:]) / 2])
    contrast = np.array([late - middle, early - late, middle - early])
    bend = contrast @ np.log(seen / -np.diff(shares))
    return bool(bend > ndtri(1 - LATE_SMR_TEST_LEVEL) * np.sqrt(contrast**2 @ (1 / seen)))


def _start(outcome: Outcome, share: float) -> float:
    """The time after which this share of all the time at risk lies."""
    wanted = share * _exposure(outcome, 0).sum()
    return float(brentq(lambda at: _exposure(outcome, at).sum() - wanted, 0, outcome.time.max()))


def _exposure(outcome: Outcome, start: float) -> Floats:
    return outcome.subjects.counts * outcome.time_at_risk(start)


def _deaths(outcome: Outcome, start: float) -> float:
    return float(outcome.subjects.counts @ (outcome.event & (outcome.time > start)))

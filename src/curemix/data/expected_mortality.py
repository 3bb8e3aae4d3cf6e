"""The general population's mortality, along each subject's path through a life table."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from curemix.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Rates:
    """Yearly hazards by sex, calendar year and year of age. The last year and age go on.

    ``sexes`` is empty, and ``first_year`` None, where the table is not divided by them.
    """

    hazards: Floats
    sexes: tuple[str, ...]
    first_year: int | None
    first_age: int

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

    def summed(self, sex: Ints, year: Ints, age: Ints, count: Ints) -> Floats:
        """Over ``count`` cells, each a year later and a year older than the one before."""
        first, past = (self._cells(sex, year + k, age + k) for k in (0, count))
        last = self.hazards[sex, -1, -1]
        return np.asarray(self._ahead.take(first) - self._ahead.take(past) + count * last)

    def _cells(self, sex: Ints, year: Ints, age: Ints) -> Ints:
        _, years, ages = self.hazards.shape
        rows: Ints = sex * years + np.minimum(year, years - 1)
        return np.asarray(rows * ages + np.minimum(age, ages - 1))

    @cached_property
    def _ahead(self) -> Floats:
        """From each cell down its diagonal, the sum of the rates less the one that they end at."""
        ahead = self.hazards - self.hazards[:, -1:, -1:]
        ahead[:, -1] = np.cumsum(ahead[:, -1, ::-1], axis=-1)[:, ::-1]
        older = np.minimum(np.arange(ahead.shape[2]) + 1, ahead.shape[2] - 1)
        for year in reversed(range(ahead.shape[1] - 1)):
            ahead[:, year] += ahead[:, year + 1, older]
        return ahead

    @cached_property
    def _key(self) -> tuple[object, ...]:
        layout = self.hazards.shape, self.sexes, self.first_year, self.first_age
        return *layout, self.hazards.tobytes()


@dataclass(frozen=True)
class Peers:
    """People like some subjects, without the disease. Times broadcast against a column of them.

    Attributes
    ----------
    age, year
        At time 0, counted from the table's first; NaN for a subject who cannot be matched.
    mix
        The table's sexes, a column each, and the share of each.
    unit
        Of the times, in years.
    """

    rates: Rates
    age: Floats
    year: Floats
    mix: tuple[tuple[Ints, float], ...]
    unit: float
    smr: float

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
        # Nobody is left long before this, and it keeps the arithmetic finite.
        return np.minimum(times * self.unit, 1e9)

    def _cumulative(self, sex: Ints, times: Floats) -> Floats:
        """Each year of follow-up has three stretches, parted by a birthday and a new year."""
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
                total = total + width * self.rates.summed(sex, y, a, count)
                total = total + begun * self.rates.at(sex, y + count, a + count)
        return self.smr * np.maximum(total, 0)


def _whole(years: Floats) -> Ints:
    """Completed years, where round-off may leave a birthday just short of itself."""
    return (np.fmax(years, 0) + 1e-9).astype(np.intp)

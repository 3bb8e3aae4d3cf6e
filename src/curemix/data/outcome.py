"""Outcomes: checked once, then plain arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from curemix.arrays import Bools, Floats, Ints

ROLES = ("event", "time", "upper", "entry", "expected_hazard", "weights", "sampling_weights")


@dataclass(frozen=True)
class Outcome:
    """What happened to each row.

    Attributes
    ----------
    time
        Of the event or of censoring, or the lower end of an interval.
    event
        Whether the event was seen, at a time or in an interval.
    weights
        Frequencies, or sampling weights scaled to a mean of 1.
    sampled
        Whether they are sampling weights.
    upper
        The interval's upper end; equal to ``time`` in every other row. None without intervals.
    resampled
        Whether each row is one subject, whose weight counts a bootstrap's copies of it.
    """

    time: Floats
    event: Bools
    weights: Floats
    sampled: bool = False
    upper: Floats | None = None
    entry: Floats | None = None
    expected_hazard: Floats | None = None
    resampled: bool = False

    def __len__(self) -> int:
        return len(self.time)

    @property
    def counts(self) -> Floats:
        """The subjects observed in each row: several for a frequency, one for a sampling weight."""
        return np.ones(len(self)) if self.sampled else self.weights

    @property
    def subjects(self) -> int:
        return round(float(self.counts.sum()))

    @property
    def end(self) -> Floats:
        """The last time that each row speaks of."""
        return self.time if self.upper is None else self.upper

    @property
    def special(self) -> list[str]:
        """The arguments that make this more than right-censored, all-cause data."""
        return [role for role in ROLES[2:5] if getattr(self, role) is not None]

    def take(self, rows: Ints | Bools | slice) -> Self:
        taken: dict[str, Any] = {
            name: value[rows] if isinstance(value, np.ndarray) else value
            for name, value in vars(self).items()
        }
        return type(self)(**taken)

    def without_zero_times(self) -> Self:
        """Place a zero time at half the smallest positive one, for a baseline in log time."""
        zero = self.end == 0
        if not zero.any():
            return self
        both = np.concatenate([self.time, self.end])
        soon = 0.5 * both[both > 0].min()
        upper = None if self.upper is None else np.where(zero, soon, self.upper)
        return replace(self, time=np.where(zero, soon, self.time), upper=upper)


def build_outcome(numbers: Mapping[str, Floats]) -> Outcome:
    """From `read_roles`, once the rows with a missing value are gone."""
    time, sampled = numbers["time"], "sampling_weights" in numbers
    weights = numbers.get("weights", numbers.get("sampling_weights", np.ones(len(time))))
    upper, entry = numbers.get("upper"), numbers.get("entry")
    return Outcome(
        time=time,
        event=numbers["event"] == 1,
        weights=weights / weights.mean() if sampled else weights,
        sampled=sampled,
        upper=upper if upper is not None and (upper > time).any() else None,
        entry=entry if entry is not None and entry.any() else None,
        expected_hazard=numbers.get("expected_hazard"),
    )

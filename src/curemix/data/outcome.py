"""The outcome of each row as plain arrays: its times, its event, and whom it stands for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from curemix.arrays import Bools, Floats, Ints
from curemix.data.rounding import Rounding, find_rounding, merge_round_off
from curemix.data.subjects import Subjects
from curemix.errors import InputError

# These name whom a row belongs to, in values of any kind.
LABELS = ("subject", "cluster")
# These make an outcome more than right-censored times to an event of any cause.
_SPECIAL_ROLES = ("upper", "entry", "expected_hazard")
ROLES = ("event", "time", *_SPECIAL_ROLES, "weights", "sampling_weights", *LABELS)


@dataclass(frozen=True)
class Outcome:
    """What happened to each row.

    Attributes
    ----------
    time
        Of the event or of censoring, or the lower end of an interval.
    event
        Whether the event was seen, at a time or in an interval.
    subjects
        Whom the rows stand for.
    upper
        The interval's upper end; equal to ``time`` in every other row. None without intervals.
    rounding
        How the times were recorded. It is read from all the rows, and any part of them keeps it.
    """

    time: Floats
    event: Bools
    subjects: Subjects
    upper: Floats | None = None
    entry: Floats | None = None
    expected_hazard: Floats | None = None
    rounding: Rounding = field(default_factory=Rounding)

    def __len__(self) -> int:
        return len(self.time)

    @property
    def weights(self) -> Floats:
        return self.subjects.weights

    @property
    def start(self) -> Floats | float:
        """When each row comes under observation."""
        return 0.0 if self.entry is None else self.entry

    @property
    def end(self) -> Floats:
        """Each row's time, or the upper end of its interval."""
        return self.time if self.upper is None else self.upper

    @cached_property
    def order(self) -> Ints:
        """The rows in order of their `end`. It is kept, as the sort costs more than most uses."""
        return np.argsort(self.end)

    @property
    def special(self) -> list[str]:
        """The arguments that make this more than right-censored, all-cause data."""
        return [role for role in _SPECIAL_ROLES if getattr(self, role) is not None]

    def time_at_risk(self, start: float, stop: float = np.inf) -> Floats:
        """How long each row is at risk between two times."""
        return np.asarray(np.minimum(self.end, stop) - np.maximum(self.start, start)).clip(min=0)

    def take(self, rows: Ints | Bools | slice, weights: Floats | None = None) -> Self:
        """Some of the rows, with new weights if given."""
        taken = {role: getattr(self, role)[rows] for role in ("time", "event", *self.special)}
        return replace(self, **taken, subjects=self.subjects.take(rows, weights))

    def rounded(self, choice: str) -> Self:
        """The same rows, with their rounding as the user states it."""
        if choice == "auto":
            return self
        if self.upper is not None and choice != "none":
            raise InputError("upper= gives each event's interval, so leave rounding= out.")
        return replace(self, rounding=_rounding_of(self, choice))

    def read_as(self, rounding: Rounding) -> Self:
        """The same rows, with the rounding that a fit found in its own."""
        if self.upper is not None:
            return self
        at_zero = not rounding.lag and bool((self.event & (self.time <= rounding.zero)).any())
        return replace(self, rounding=replace(rounding, instant=rounding.instant or at_zero))

    def unrounded(self) -> Self:
        """The same rows in unrounded time, where a rounded event is interval-censored."""
        rounding, event = self.rounding, self.event
        if not rounding.step:
            return self
        lower, upper = rounding.ends(self.time)
        time, entry = np.where(event, lower, rounding.censoring(self.time)), self.entry
        if entry is not None:
            # A row is only in the data if its recorded time is after its entry.
            entry = np.where(entry > 0, np.maximum(rounding.passed(entry), entry), 0.0)
            entry = np.where(event & (entry >= upper), lower, entry)
            time = np.maximum(time, entry)
        upper, exact = np.where(event, upper, time), Rounding(instant=rounding.instant)
        return replace(self, time=time, upper=upper, entry=entry, rounding=exact)


def build_outcome(numbers: Mapping[str, Floats]) -> Outcome:
    """Make the outcome from `read_roles`'s numbers, once the rows with a missing value are gone."""
    numbers = {**numbers, **merge_round_off(numbers)}
    time, sampled = numbers["time"], "sampling_weights" in numbers
    weights = numbers.get("weights", numbers.get("sampling_weights", np.ones(len(time))))
    clusters = numbers["cluster"].astype(np.intp) if "cluster" in numbers else None
    subjects = Subjects(weights / weights.mean() if sampled else weights, sampled, False, clusters)
    upper, entry = numbers.get("upper"), numbers.get("entry")
    upper = upper if upper is not None and (upper > time).any() else None
    entry = entry if entry is not None and entry.any() else None
    event, rates = numbers["event"] == 1, numbers.get("expected_hazard")
    outcome = Outcome(time, event, subjects, upper, entry, rates)
    return replace(outcome, rounding=_rounding_of(outcome, "auto" if upper is None else "none"))


def read_alike(causes: Sequence[Outcome]) -> list[Outcome]:
    """Give competing causes one rounding, found from the events of them all."""
    event = np.any([one.event for one in causes], axis=0)
    shared = _rounding_of(replace(causes[0], event=event, rounding=Rounding()), "auto")
    return [one.read_as(replace(shared, instant=False)) for one in causes]


def _rounding_of(outcome: Outcome, choice: str) -> Rounding:
    counts, step = outcome.subjects.counts, outcome.rounding.step
    return find_rounding(outcome.end, outcome.event, counts, choice, step)


def outcome_marks(event: Bools, columns: Iterable[Floats]) -> Floats:
    """A hash of each row's outcome, from 0 to 1, by the finaliser of the SplitMix64 generator.

    Saved models hold sums of these, so this definition is part of their format.
    """
    bits = event.astype(np.uint64)
    for values in columns:
        bits += (values + 0.0).view(np.uint64)  # adding 0 turns −0 into 0
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            bits ^= bits >> np.uint64(shift)
            bits *= np.uint64(factor)
    return bits / 2.0**64

"""How times were recorded: exactly, with floating-point error, or rounded to a grid."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats
from curemix.constants import HEAPING_AT_ZERO_RATIO, NEGLIGIBLE_ROUNDING
from curemix.errors import InputError, look_up

CLOCK = ("time", "upper", "entry")
# Two times this close, as a share of either, are the same. It is the precision of a 32-bit float.
SAME_TIME = 1.1920928955078125e-07
# A difference of ages or dates has the error of those larger numbers, however small it is. So
# 64-bit times that differ by this share of the median time are also the same.
FLOAT64_TIME_ERROR = 1e-11
# As `FLOAT64_TIME_ERROR`, for times that were stored in 32 bits.
FLOAT32_TIME_ERROR = 1e-4
# How far each way of rounding can lower a time, in steps.
LAGS = {"down": 1.0, "nearest": 0.5, "up": 0.0}
# The first interval starts at this share of its length, so that it leaves out a point mass at 0.
_JUST_AFTER_ZERO = 1e-30


def merge_round_off(numbers: Mapping[str, Floats]) -> dict[str, Floats]:
    """The columns that hold times, with each set of near-equal values made its commonest.

    A set must be narrower than the tolerance, so that dense times cannot chain into each other.
    Missing and infinite values stay as they are, and an entry that was before its time still is.
    """
    given = {role: numbers[role] for role in CLOCK if role in numbers}
    pooled = np.concatenate([*given.values(), [0.0]])
    values, counts = np.unique(pooled[np.isfinite(pooled)], return_counts=True)
    if len(values) < 2:
        return given
    passed = np.cumsum(counts * (values != 0))
    scale = values[np.searchsorted(passed, passed[-1] / 2)]
    lost = FLOAT32_TIME_ERROR if any(map(_is_single, given.values())) else FLOAT64_TIME_ERROR
    tolerance = SAME_TIME * values + lost * scale
    # An event at time 0 may be a point mass, so a very early event is not merged with it.
    tolerance[values == 0] = FLOAT64_TIME_ERROR * scale
    close = np.diff(values) <= np.minimum(tolerance[1:], tolerance[:-1])
    if not close.any():
        return given
    members = np.flatnonzero(np.append(close, False) | np.append(False, close))
    is_first = ~np.append(False, close)[members]
    values, counts, tolerance = values[members], counts[members], tolerance[members]
    sets, firsts = np.cumsum(is_first) - 1, np.flatnonzero(is_first)
    narrow = np.maximum.reduceat(values, firsts) - values[firsts] <= tolerance[firsts]
    commonest = values[np.lexsort((-counts, values != 0, sets))[firsts]]
    sources, targets = pd.Index(values[narrow[sets]]), commonest[sets][narrow[sets]]
    result = {role: column.copy() for role, column in given.items()}
    for column in result.values():
        at = sources.get_indexer(pd.Index(column))
        column[at >= 0] = targets[at[at >= 0]]
    if "entry" in given:
        # An instant is often added to a time so that an event on the day of entry counts.
        closed = (result["entry"] == result["time"]) & (given["entry"] < given["time"])
        result["entry"][closed] = np.nextafter(result["time"][closed], 0)
    return result


def _is_single(column: Floats) -> bool:
    """Whether these were 32-bit floats: they fit in one, and not by being whole or halves."""
    with np.errstate(all="ignore"):
        fits = np.array_equal(column.astype(np.float32), column, equal_nan=True)
        return fits and bool((column * 1024 % 1 > 0).any())


@dataclass(frozen=True)
class Rounding:
    """A time recorded as t lay between t + ``lag`` − ``step`` and t + ``lag``.

    Attributes
    ----------
    step
        The grid's spacing; 0 for times that are taken as exact.
    lag
        0 unless the user states it, which leaves the model on the scale of the recorded times.
    last
        The last recorded time. Follow-up often ends for all at once, exactly then.
    instant
        Whether a share of the uncured have the event at time 0 itself.
    first
        The earliest event time if it falls short of a step, as 0.01 written for 0 does; else 0.
    """

    step: float = 0.0
    lag: float = 0.0
    last: float = 0.0
    instant: bool = False
    first: float = 0.0

    @property
    def zero(self) -> float:
        """Times up to this are read as 0: `first`, if it is tiny or the rounding can give 0."""
        return self.first if self.lag or self.first < self.step / 4 else 0.0

    def ends(self, times: Floats) -> tuple[Floats, Floats]:
        """The interval in which an event lay."""
        upper = np.where(times > self.zero, times, 0.0) + self.lag
        lower = upper - self.step
        # An interval from 0 includes the events then, unless those are recorded apart.
        origin = _JUST_AFTER_ZERO * upper if self.instant and not self.lag else 0.0
        if self.first > self.zero:
            origin = np.where(times > self.first, self.first, origin)
        return np.where(lower > self.step / 10, lower, origin), upper

    def censoring(self, times: Floats) -> Floats:
        """When a row was censored: as recorded, or halfway through a step that lies after that."""
        return np.where(times == self.last, times, np.maximum(times, self.middle(times)))

    def middle(self, times: Floats) -> Floats:
        lower, upper = self.ends(times)
        return 0.5 * (lower + upper)

    def passed(self, times: Floats) -> Floats:
        """The time by which every event recorded up to these times had come, and no other."""
        if not self.lag:
            return times
        steps = np.floor((times - self.last) / self.step + 0.1)
        return np.maximum(self.last + steps * self.step + self.lag, 0.0)

    def recorded(self, times: Floats) -> Floats:
        """What would be written down for events at these times."""
        if not self.step:
            return times
        steps = np.ceil((times - self.lag - self.last) / self.step)
        on_grid = self.last + steps * self.step
        return np.where(on_grid > self.step / 10, on_grid, 0.0)


def find_rounding(
    time: Floats, event: Bools, counts: Floats, choice: str = "auto", step: float = 0.0
) -> Rounding:
    """Fit the user's ``choice`` to the times' grid, whose ``step`` may be known already.

    With no choice, times on a grid are a discrete outcome, read as Kaplan–Meier reads them.
    """
    look_up("rounding", choice, dict.fromkeys(["auto", *LAGS, "none"]))
    timed = time[event & (time > 0)], counts[event & (time > 0)]
    step = 0.0 if choice == "none" else step or _step(*timed)
    if choice in LAGS and not step:
        raise InputError(
            f"rounding={choice!r} needs event times on an even grid, such as whole months. "
            "Give each event's interval with upper=, or leave rounding= out."
        )
    if not step or (choice == "auto" and _is_fine(step, *timed)):
        return Rounding(instant=bool((event & (time == 0)).any()))
    lag = LAGS.get(choice, 0.0)
    earliest, places = timed[0].min(), timed[0] / step
    on_whole_steps = np.average(np.abs(places - np.rint(places)) < 0.25, weights=places >= 0.9)
    is_short = earliest < 0.9 * step and on_whole_steps > 0.5
    rounding = Rounding(step, lag * step, float(time.max()), first=float(earliest * is_short))
    zeros = counts @ (event & (time <= rounding.zero))
    first, second = (counts[event & (np.rint(time / step) == k)].sum() + 0.5 for k in (1, 2))
    predicted, noise = lag * first**2 / second, np.sqrt(4 / first + 1 / second)
    is_heaped = zeros > HEAPING_AT_ZERO_RATIO * np.exp(1.5 * noise) * predicted
    return replace(rounding, instant=bool(is_heaped))


def _step(times: Floats, counts: Floats) -> float:
    """The spacing of the even grid on which these positive times tie, or 0 if there is none."""
    values, ranks = np.unique(times, return_inverse=True)
    totals = np.bincount(ranks, counts)
    if len(values) < 2 or not (totals > 1).any():
        return 0.0
    # The earliest is often a number written for 0, which says nothing of the grid.
    values, totals = (values[1:], totals[1:]) if len(values) > 3 else (values, totals)
    tied = totals > 1
    # The least gap is a step unless there are stray times, and those are seldom tied.
    steps = [np.diff(values).min()]
    if len(gaps := np.diff(values[tied])):
        usual = np.quantile(gaps, 0.5, weights=totals[tied][:-1], method="inverted_cdf")
        # Months that are written in days, or in years to two decimals, are a little uneven.
        mean = gaps[np.abs(gaps / usual - 1) < 0.2].mean()
        steps = [usual, totals @ values / max(totals @ np.rint(values / mean), 1), *steps]
    # Where most events tie, the ties alone decide, however many others were timed exactly.
    votes = totals * tied if totals @ tied > totals @ ~tied else totals
    # The times may be the middles of steps: 0.5, 1.5, ...
    for step, offset in [*((one, 0.0) for one in steps), (steps[0], 0.5)]:
        places = values / step - offset
        if np.average(np.abs(places - np.rint(places)) < 0.1, weights=votes) >= 0.9:
            return float(step)
    return 0.0


def _is_fine(step: float, times: Floats, counts: Floats) -> bool:
    shift = np.average(0.5 * step / np.maximum(times, step), weights=counts)
    spread = np.sqrt(np.cov(np.log(times), aweights=counts, ddof=0))
    return bool(shift < NEGLIGIBLE_ROUNDING * spread)

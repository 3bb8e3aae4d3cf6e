"""How times were recorded: on a coarse grid or exactly, and whether events come at 0 itself."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from curemix.arrays import Bools, Floats
from curemix.errors import InputError, look_up

# How far each way of rounding can lower a time, in steps.
LAGS = {"down": 1.0, "nearest": 0.5, "up": 0.0}
# A grid is coarse if two events share a time this often: about 25 steps hold them all. Times
# rounded down matter on a finer one, since their first step would otherwise be lost.
_COARSE, _COARSE_WITH_ZEROS = 1 / 25, 1 / 100
# Fewer others at an event's time than this, on average, can be chance in a small sample.
_FEWEST_TIED = 3
# The events at 0, over what the next two steps foretell. Smooth densities lie between these.
_STRAY, _HEAPED = 0.05, 2.5


@dataclass(frozen=True)
class Rounding:
    """A time recorded as t lay between t + ``lag`` − ``step`` and t + ``lag``.

    Attributes
    ----------
    step
        The grid's spacing; 0 for times that are taken as exact.
    last
        The last recorded time. Follow-up often ends for all at once, exactly then.
    instant
        Whether a share of the uncured have the event at time 0 itself.
    """

    step: float = 0.0
    lag: float = 0.0
    last: float = 0.0
    instant: bool = False

    def ends(self, times: Floats) -> tuple[Floats, Floats]:
        """The interval in which an event lay. No time falls short of the first step."""
        upper = np.maximum(times + self.lag, self.lag or self.step)
        lower = upper - self.step
        return np.where(lower > self.step / 10, lower, 0.0), upper

    def censoring(self, times: Floats) -> Floats:
        """When a row was censored: halfway through its step, as in an actuarial life table."""
        return np.where((times == self.last) | (times + self.lag == 0), times, self.middle(times))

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


class _Grid(NamedTuple):
    step: float
    # Whether the times are the middles of steps: 0.5, 1.5, ...
    centred: bool
    # The mean number of other events at an event's time, and that as a share of all events.
    others: float
    share: float


def find_rounding(time: Floats, event: Bools, counts: Floats, choice: str = "auto") -> Rounding:
    """Read from the times how they were rounded, or fit the user's ``choice`` to their grid."""
    look_up("rounding", choice, dict.fromkeys(["auto", *LAGS, "none"]))
    zeros = float(counts[event & (time == 0)].sum())
    positive = event & (time > 0)
    grid = None if choice == "none" else _grid(time[positive], counts[positive])
    if grid is None:
        if choice in LAGS:
            raise InputError(
                f"rounding={choice!r} needs event times on an even grid, such as whole months. "
                "Give each event's interval with upper=, or leave rounding= out."
            )
        return Rounding(instant=zeros > 0)
    steps = np.rint(time / grid.step)
    first, second = (counts[event & (steps == k)].sum() + 0.5 for k in (1, 2))
    foretold, noise = first**2 / second, np.sqrt(4 / first + 1 / second)
    if choice == "auto":
        # Less one, so that a single row cannot decide.
        is_floored = counts[time == 0].sum() - 1 > _STRAY * foretold
        if grid.others < _FEWEST_TIED or grid.share < (
            _COARSE_WITH_ZEROS if is_floored else _COARSE
        ):
            return Rounding(instant=zeros > 0)
        choice = "nearest" if grid.centred else "down" if is_floored else "up"
    has_room = LAGS[choice] > 0 and not grid.centred
    is_heaped = zeros > _HEAPED * np.exp(1.5 * noise) * foretold * LAGS[choice]
    instant = is_heaped if has_room else zeros > 0
    return Rounding(grid.step, LAGS[choice] * grid.step, float(time.max()), bool(instant))


def _grid(times: Floats, counts: Floats) -> _Grid | None:
    """The even grid that holds nine in ten of these positive times, if there is one."""
    values, ranks = np.unique(times, return_inverse=True)
    totals = np.bincount(ranks, counts)
    tied = totals > 1
    if tied.sum() < 2:
        return None
    gaps = np.diff(values[tied])
    step = float(np.quantile(gaps, 0.5, weights=totals[tied][:-1], method="inverted_cdf"))
    others = float(np.average(totals - 1, weights=totals))
    for centred in (False, True):
        steps = values / step - 0.5 * centred
        if np.average(np.abs(steps - np.rint(steps)) < 0.1, weights=totals) >= 0.9:
            return _Grid(step, centred, others, others / totals.sum())
    return None

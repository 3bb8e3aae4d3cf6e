"""A step baseline with a density, so that rows which it was not fitted to have a likelihood."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from curemix.arrays import Floats, Ints
from curemix.data.covariates import Covariates
from curemix.data.rounding import Rounding

# Shares of the events at which it bends, and an H beyond which a step says only that none are left.
_SHARES = np.append(np.arange(1, 10) / 10, [0.97, 0.995])
_EXHAUSTED = 20.0
_MANY_STEPS = 100

Scales: TypeAlias = Callable[[Covariates], tuple[Floats, Floats]]


class Smoothed:
    """H joined up through quantiles of the event times, and continued at its mean slope.

    ``times`` and ``cumulative`` are the steps of a baseline, on which ``scales`` gives each
    subject's multiple of time and of hazard.
    """

    def __init__(self, times: Floats, cumulative: Floats, scales: Scales) -> None:
        finite = cumulative < _EXHAUSTED
        times, cumulative = np.append(0.0, times[finite]), np.append(0.0, cumulative[finite])
        happened = -np.expm1(-cumulative)
        # A piece with one or two steps would have a wild slope.
        shares = _SHARES if len(times) > _MANY_STEPS else _SHARES[2::4]
        deciles = np.searchsorted(happened, shares * happened[-1])
        origin = np.searchsorted(times, 0.0, side="right") - 1
        knots = np.unique([origin, *np.maximum(deciles, origin)])
        self._times, self._levels, self._scales = times[knots], cumulative[knots], scales
        slopes = np.diff(self._levels) / np.diff(self._times)
        mean = (self._levels[-1] - self._levels[0]) / self._times[-1] if len(slopes) else 0.0
        self._slopes = np.append(slopes, mean)
        self.rounding = Rounding(instant=bool(origin))

    def cumulative_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        pace, risk = self._scales(covariates)
        clock = times / pace
        piece = self._piece(clock)
        level: Floats = self._levels[piece] + self._slopes[piece] * (clock - self._times[piece])
        return level * risk

    def log_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        pace, risk = self._scales(covariates)
        return np.asarray(np.log(self._slopes[self._piece(times / pace)] * risk / pace))

    def _piece(self, clock: Floats) -> Ints:
        return np.maximum(np.searchsorted(self._times, clock) - 1, 0)

"""A baseline that steps at each event time, as Cox's and the semiparametric AFT's do."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from curemix.arrays import Floats, Ints, Values
from curemix.data.covariates import Covariates
from curemix.data.rounding import SAME_TIME, Rounding
from curemix.errors import InputError
from curemix.fitting.search import RegressionBaseline
from curemix.fitting.surface import Block, Influence
from curemix.likelihood import jet
from curemix.likelihood.jet import Jet
from curemix.likelihood.protocols import ENDED, Latency, Smooth, Steps, Tail
from curemix.likelihood.structure import Structure

# The covariance of a step baseline is kept for log H at no more than this many event times.
COVARIANCE_KNOTS = 48
# An area under a curve is summed over about this many steps at most. More are pooled.
MOST_AREA_STEPS = 256
# A smoothed baseline bends at these shares of the events, or at fewer unless it has many steps.
_BEND_SHARES, _MANY_STEPS = np.append(np.arange(1, 10) / 10, [0.97, 0.995]), 100
# Beyond this H, a step says only that none of the uncured are left.
_EXHAUSTED = 20.0


class Smoothed:
    """H joined up through quantiles of the event times, and continued at its mean slope."""

    def __init__(self, steps: "StepLatency") -> None:
        finite = steps.cumulative < _EXHAUSTED
        times, cumulative = (np.append(0.0, one[finite]) for one in (steps.times, steps.cumulative))
        happened = -np.expm1(-cumulative)
        # A piece with one or two steps would have a wild slope.
        shares = _BEND_SHARES if len(times) > _MANY_STEPS else _BEND_SHARES[2::4]
        deciles = np.searchsorted(happened, shares * happened[-1])
        origin = np.searchsorted(times, 0.0, side="right") - 1
        knots = np.unique([origin, *np.maximum(deciles, origin)])
        self._times, self._levels, self._scales = times[knots], cumulative[knots], steps.scales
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


def linearised(
    root: Floats,
    coupling: Floats,
    among_knots: Floats,
    pulls: Callable[[Block, Jet], tuple[Floats, Floats]],
) -> tuple[Floats, Influence]:
    """As `Surface.linearise`, for the coefficients and then log H at each knot.

    Parameters
    ----------
    coupling
        How far each knot falls as each coefficient rises.
    among_knots
        Their covariance, were the coefficients known.
    pulls
        Each row's scores, and its pull through the baseline on the coefficients and the knots.
    """
    size = len(root)
    follows = np.vstack([np.eye(size), -coupling]) @ root
    inverse: Floats = follows @ follows.T
    inverse[size:, size:] += among_knots

    def influence(block: Block, terms: Jet) -> Floats:
        scores, pull = pulls(block, terms)
        moves: Floats = (scores - pull[:, :size]) @ root @ follows.T
        moves[:, size:] += pull[:, size:]
        return moves

    return inverse, influence


class StepBaseline(RegressionBaseline):
    """What the Cox and the semiparametric AFT baselines have in common."""

    has_density = False
    has_open_tail = True

    def takes(self, role: str) -> bool:
        return False

    def likelihood_kind(self, structure: Structure, ties: str) -> str:
        # Without a cure fraction a step baseline levels off by itself, at no cost in parameters.
        cure = "" if structure.has_cure else " and no cure fraction"
        return f"a semiparametric baseline with {ties} ties{cure}"


def spread_ranks(count: int, most: int = COVARIANCE_KNOTS) -> Ints:
    """At most ``most`` of ``range(count)``, closer together at both ends, where H bends most."""
    if count <= most:
        return np.arange(count)
    reach = np.log(2.0 * count)
    shares = special.expit(np.linspace(-reach, reach, most))
    return np.unique((shares * count).astype(np.intp))


def tail_stretch(times: Floats, last_event: float, tail: Tail) -> Floats:
    """H(t) over H at the latest event time up to t: 1, until the tail begins."""
    if tail == "exponential":
        return np.clip(times / last_event, 1.0, ENDED)
    return np.where((times > last_event) & (tail == "zero"), ENDED, 1.0)


@dataclass(frozen=True)
class StepLatency(Latency):
    """``cumulative`` is the baseline H at each event time, at the mean of the covariates.

    Its uncertainty is kept as that of log H at a few dozen ``knots`` among the event times. That
    keeps the covariance small and dense, and holds nothing of a single subject's covariates.
    ``fixed_knots`` are those that a saved covariance refers to.
    """

    coefficients: Floats
    times: Floats
    cumulative: Floats
    tail: Tail
    rounding: Rounding = field(default_factory=Rounding)
    fixed_knots: Ints | None = None

    area_cost = MOST_AREA_STEPS

    @abstractmethod
    def scales(self, covariates: Covariates) -> tuple[Floats, Floats]:
        """Each subject's multiple of the baseline's time, and of its hazard."""

    def effect(self, covariates: Covariates) -> Floats:
        return jet.exp(Jet(covariates.latency @ self.coefficients)).value[:, None]

    @property
    def slopes(self) -> Floats:
        return self.coefficients

    def with_slopes(self, slopes: Floats) -> Self:
        return replace(self, coefficients=slopes)

    @property
    def n_parameters(self) -> int:
        return len(self.coefficients)

    @property
    def breakpoints(self) -> Floats:
        return self.times

    @property
    def knots(self) -> Ints:
        if self.fixed_knots is not None:
            return self.fixed_knots
        return spread_ranks(int((self.cumulative < ENDED).sum()))

    @property
    def parameters(self) -> Floats:
        return np.concatenate([self.coefficients, np.log(self.cumulative[self.knots])])

    def moved(self, shift: Floats) -> Self:
        count = len(self.coefficients)
        cumulative = self.cumulative.copy()
        if len(knots := self.knots):
            free = cumulative[: knots[-1] + 1]
            free *= np.exp(np.interp(np.log(free), np.log(free[knots]), shift[count:]))
            np.maximum.accumulate(np.minimum(free, 0.5 * ENDED), out=free)
        return replace(self, coefficients=self.coefficients + shift[:count], cumulative=cumulative)

    def moved_between(self, covariance: Floats, size: float) -> Self:
        """Between two knots, H scatters about their line as a Brownian bridge does."""
        if len(knots := self.knots) < 2:
            return self
        cumulative, levels = self.cumulative.copy(), self.cumulative[knots]
        own = covariance[-len(knots) :, -len(knots) :] * np.outer(levels, levels)
        rises = np.maximum(np.diag(own)[:-1] + np.diag(own)[1:] - 2 * np.diag(own, 1), 0.0)
        free = cumulative[: knots[-1]]
        part, gap = np.modf(np.interp(free, levels, np.arange(len(knots))))
        spread = np.sqrt(rises.take(gap.astype(int), mode="clip") * part * (1 - part))
        # The gaps are independent, so alternate signs keep them from adding up in an integral.
        free += size * (-1) ** gap * spread
        return replace(self, cumulative=cumulative)

    def restarted(self) -> Self:
        if self.cumulative[-1] >= ENDED:
            return self
        before = self.cumulative[:-1]
        last = min(self.cumulative[-1], 2 * before.max(initial=0.0) + 1)
        return replace(self, cumulative=np.append(before, last))

    def cumulative_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        of_time, of_hazard = self.scales(covariates)
        clock = times / of_time
        passed = np.searchsorted(self.times, clock * (1 + SAME_TIME), side="right")
        level = np.where(passed > 0, self.cumulative[passed - 1], 0.0)
        # Round-off must not leave a time short of its step, nor carry it into the tail.
        clock = np.where(clock <= self.times[-1] * (1 + SAME_TIME), 0.0, clock)
        baseline = level * tail_stretch(clock, self.times[-1], self.tail)
        return np.minimum(baseline * of_hazard, ENDED)

    def inverse(self, covariates: Covariates, cumulative: Floats) -> Floats:
        """When each subject's cumulative hazard first reaches these values, or infinity."""
        of_time, of_hazard = self.scales(covariates)
        level, last = cumulative / of_hazard, self.times[-1]
        rank = np.searchsorted(self.cumulative, level)
        beyond: Values = np.inf
        if self.tail == "exponential":
            beyond = last * level / self.cumulative[-1]
        elif self.tail == "zero":
            beyond = np.where(np.isinf(cumulative), np.inf, last * (1 + 2 * SAME_TIME))
        clock = np.where(rank < len(self.times), self.times.take(rank, mode="clip"), beyond)
        return np.where(cumulative > 0, clock * of_time, 0.0)

    def steps(self, covariates: Covariates, start: Floats, end: Floats) -> Steps:
        pace, risk = self.scales(covariates)
        edges, levels = self._steps_between(start / pace, end / pace)
        until = np.clip(self.times[-1] * pace, start, end)
        return Steps(edges * pace, [level * risk for level in levels], until)

    def _steps_between(self, start: Floats, end: Floats) -> tuple[Floats, list[Floats]]:
        """The edges of the steps between two columns of times, and values of H to average over.

        So that the cost is not rows times events, many steps are pooled. A pool is stood for by two
        values of H, which have its mean and its variance.
        """
        times, levels, kept, integrals = self._pools
        kept = kept[: np.searchsorted(times[kept], end.max()) + 1]
        edges, floors = np.clip(times[kept], start, end), levels[kept[:-1]]
        if not integrals:
            return edges, [floors[None]]
        widths = np.maximum(np.diff(edges), np.finfo(float).tiny)
        mean, square = (
            np.diff(np.clip(one[kept], np.interp(start, times, one), np.interp(end, times, one)))
            / widths
            for one in integrals
        )
        spread = np.sqrt(np.maximum(square - mean**2, 0))
        return edges, [np.maximum(floors + mean + sign * spread, 0) for sign in (-1, 1)]

    @cached_property
    def _pools(self) -> tuple[Floats, Floats, Ints, list[Floats]]:
        """Each step's start and level, the ranks that bound the pools, and integrals within them.

        The integrals are of H and its square, measured from the pool's first level so that the
        variance is no small difference.
        """
        times, levels = np.append(0.0, self.times), np.append(0.0, self.cumulative[:-1])
        if len(levels) <= 2 * MOST_AREA_STEPS:
            return times, levels, np.arange(len(times)), []
        kept = spread_ranks(len(times), MOST_AREA_STEPS)
        rises = levels - np.repeat(levels[kept[:-1]], np.diff(kept))
        integrals = [np.append(0.0, np.cumsum(np.diff(times) * rises**power)) for power in (1, 2)]
        return times, levels, kept, integrals

    def smoothed(self) -> Smooth:
        return Smoothed(self)

    def log_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        raise InputError(
            "A semiparametric baseline ('cox' or 'aft') has no hazard between its event times. Use "
            "predict_cumulative_hazard, or fit baseline='spline' for a smooth hazard."
        )

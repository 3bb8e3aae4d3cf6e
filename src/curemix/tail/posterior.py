"""The posterior of the tail: what may come after follow-up, given the life table.

Mixture cure curves are laid through the table's survival at the end of follow-up, and weighted by
their prior and their likelihood (importance sampling). Their latencies are adapted power
generalised Weibulls (Burke, Jones and Noufaily 2020), whose parameter κ runs from the
log-logistic's heavy tail to a light one. The points are a fixed lattice, so nothing is random.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from curemix.arrays import Floats, Ints
from curemix.constants import (
    POSTERIOR_DRAWS,
    PRIOR_OF_EVENTS_STOPPING,
    PRIOR_OF_NO_CURE,
    TAIL_EARLY_SHARE,
    TAIL_EXTRAPOLATION_SD,
    TAIL_MISFIT_SD,
    TAIL_PRIOR_LOG_HAZARD,
    TAIL_PRIOR_LOG_SHAPE,
)
from curemix.tail.actuarial import Grouped

# The prior was set on simulated trials and on real studies cut short, together.
# It gives equal weight to each of these values of κ, from a heavy tail to a light one.
TAIL_FAMILIES = {"loglogistic": 1e-6, "near lognormal": 0.3, "weibull": 1.0, "near gompertz": 3.0}

# The importance sample has so many curves of each family, with cure and without.
_WITH_CURE, _WITHOUT_CURE = 288, 32
# Beyond this log cumulative hazard by the end, none of the uncured are left.
_HIGHEST_LOG_HAZARD = 5.0
# Shapes are proposed around the one that matches this quantile of the event times.
_ANCHOR_QUANTILE = 0.6
# Newton steps for each curve's level of hazard, which has no closed form if there are intervals.
_LEVEL_NEWTON_STEPS = 3


def lattice(axis: int, count: int = POSTERIOR_DRAWS) -> Floats:
    """One coordinate of Richtmyer's quasi-random points, strictly between 0 and 1."""
    shares = (0.5 + np.arange(count) * np.sqrt([2, 3, 5, 7][axis])) % 1
    return np.asarray(shares.clip(0.5 / count, 1 - 0.5 / count))


def systematic(weights: Floats, count: int = POSTERIOR_DRAWS) -> Ints:
    """Systematic resampling: positions in rising order, each about as often as its weight says."""
    passed = np.cumsum(weights)
    return np.asarray(np.searchsorted(passed, (np.arange(count) + 0.5) / count * passed[-1]))


@dataclass(frozen=True)
class CureCurves:
    """Each array is a column, with a row a curve. Time is in units of the length of follow-up."""

    kappa: Floats
    shape: Floats
    log_z_at_end: Floats
    uncured: Floats

    def cumulative_hazard(self, times: Floats, rows: Ints | slice = slice(None)) -> Floats:
        kappa, uncured = self.kappa[rows], self.uncured[rows]
        z = np.exp(self.log_z_at_end[rows] + self.shape[rows] * np.log(times))
        latency = (1 + 1 / kappa) * np.expm1(kappa * np.log1p(z / (1 + kappa)))
        return np.where(uncured < 1, -np.log1p(uncured * np.expm1(-latency)), latency)


class ImportanceSample(NamedTuple):
    """The importance sample.

    Each curve is at its most likely ``level`` of hazard, and ``reached`` is its last survival.
    """

    curves: CureCurves
    log_prior: Floats
    log_likelihood: Floats
    level: Floats
    reached: Floats


def _log_z(latency: Floats, kappa: Floats) -> Floats:
    """The log of (t / scale)^shape, at which the latency has this cumulative hazard."""
    return np.log((1 + kappa) * np.expm1(np.log1p(latency / (1 + 1 / kappa)) / kappa))


@dataclass(frozen=True)
class TailPosterior:
    """Of survival after the edge ``last`` of a life table, given survival to it.

    Attributes
    ----------
    multiple
        Of the hazard from then on, where those still at risk are no fair sample.
    term
        The time after which there are no events.
    """

    table: Grouped
    last: int
    multiple: float = 1.0
    term: float = np.inf

    @cached_property
    def ratios(self) -> Floats:
        """Each draw's cure fraction over survival at the end, rising."""
        return np.asarray(self.survival(np.full((1, 1), np.inf))[:, 0])

    def survival(self, times: Floats) -> Floats:
        """A row a draw, in the order of the `ratios`."""
        return self._survival(times, *self._draws)

    @cached_property
    def fitted(self) -> ImportanceSample:
        with np.errstate(all="ignore"):
            return self._weighted(*self._candidates())

    @property
    def reached(self) -> Floats:
        """Survival to the end, under each draw's curve."""
        return np.asarray(self.fitted.reached[self._draws[0]])

    @cached_property
    def _draws(self) -> tuple[Ints, Floats, Floats]:
        """Each one's curve, the multiple of its hazard, and when its events stop."""
        curves, log_prior, log_likelihood, levels, _ = self.fitted
        order = np.argsort(curves.uncured[:, 0], kind="stable")
        rows = order[systematic(special.softmax(log_prior + log_likelihood)[order])]
        misfits = np.exp(TAIL_EXTRAPOLATION_SD * special.ndtri(lattice(1)))
        multiples = self.multiple * levels[rows] * misfits
        with np.errstate(divide="ignore"):
            stops = 1 / np.maximum(1 - lattice(2) / PRIOR_OF_EVENTS_STOPPING, 0.0)
        order = np.argsort(self._survival(np.full((1, 1), np.inf), rows, multiples, stops)[:, 0])
        return rows[order], multiples[order], stops[order]

    def _survival(self, times: Floats, rows: Ints, multiples: Floats, stops: Floats) -> Floats:
        end, curves = self.table.end * self.table.edges[self.last], self.fitted.curves
        clock = np.maximum(np.minimum(np.minimum(times, self.term) / end, stops[:, None]), 1.0)
        with np.errstate(all="ignore"):
            later, at_end = (curves.cumulative_hazard(one, rows) for one in (clock, np.ones(1)))
        return np.exp(-multiples[:, None] * np.maximum(later - at_end, 0.0))

    @property
    def _first(self) -> int:
        """Events at time 0 itself are no part of any curve."""
        return int((self.table.edges == 0).sum()) - 1

    def _candidates(self) -> tuple[CureCurves, Floats]:
        """The proposed curves, and the log ratio of each one's prior to its proposal density."""
        life, seen = self.table.actuarial, slice(self._first, self.last + 1)
        had = 1 - life.survival[seen] / life.survival[self._first]
        times, total = self.table.edges[seen] / self.table.edges[self.last], max(had[-1], 1e-12)
        anchor = np.clip(np.interp(_ANCHOR_QUANTILE * total, had, times), 1e-12, 0.99)

        # With no cure the uncured's cumulative hazard is everyone's, and with cure it is higher.
        least = np.log(-np.log1p(-total))
        shares = np.append((np.arange(_WITH_CURE) + 0.5) / _WITH_CURE, np.zeros(_WITHOUT_CURE))
        log_hazard = np.tile(least + (_HIGHEST_LOG_HAZARD - least) * shares, len(TAIL_FAMILIES))
        kappa = np.repeat(list(TAIL_FAMILIES.values()), len(shares))
        has_cure, by_end = log_hazard > least, -np.expm1(-np.exp(log_hazard))

        # Few events, or coarse cells, leave the shape in more doubt.
        events = life.events + 1e-9
        spread = np.sqrt(0.1 + 6 / max(events.sum(), 1) + 2 * (events.max() / events.sum()) ** 2)
        deviates = special.ndtri(lattice(0, len(kappa)))
        by_anchor = by_end * special.expit(special.logit(_ANCHOR_QUANTILE) + spread * deviates)
        at_end = _log_z(np.exp(log_hazard), kappa)
        shape = (_log_z(-np.log1p(-by_anchor), kappa) - at_end) / np.log(anchor)

        # A uniform prior on the cure fraction, or on survival at the end where there is none.
        if_cure = (1 - PRIOR_OF_NO_CURE) * (_HIGHEST_LOG_HAZARD - least) / _WITH_CURE / by_end
        if_none = PRIOR_OF_NO_CURE / _WITHOUT_CURE / ((1 - total) * np.exp(least))
        normals = (log_hazard, TAIL_PRIOR_LOG_HAZARD), (np.log(shape), TAIL_PRIOR_LOG_SHAPE)
        squares = sum(((value - mean) / sd) ** 2 for value, (mean, sd) in normals)
        columns = kappa, shape, at_end, np.where(has_cure, total / by_end, 1.0)
        curves = CureCurves(*(one[:, None] for one in columns))
        return curves, np.log(np.where(has_cure, if_cure, if_none)) + (deviates**2 - squares) / 2

    def _weighted(self, curves: CureCurves, log_prior: Floats) -> ImportanceSample:
        """Weigh the curves by the life table's likelihood, in which each cell is tempered.

        Early cells count for less. The allowance for misfit caps the information in a cell, so
        that a large sample does not single out one curve of a family that is only approximate.
        """
        table = self.table.in_whole_steps()
        life, cells = table.actuarial, np.arange(len(table.edges)) > self._first
        passed = np.cumsum(life.events) / life.events.sum()
        tempering = cells * np.minimum(passed / TAIL_EARLY_SHARE, 1)
        rises = np.diff(curves.cumulative_hazard(table.edges / table.edges[self.last]), prepend=0.0)
        weights, own = tempering / (1 + TAIL_MISFIT_SD**2 * life.events), np.zeros(len(cells))
        exposure = weights * (life.at_risk - life.events / 2)
        levels = (weights @ life.events + 1e-9) / (rises @ exposure + 1e-9)
        if table.has_intervals:
            # An interval has one weight, so its early cells take the table's own hazard instead.
            weights = np.full(len(cells), 1 / (1 + TAIL_MISFIT_SD**2 * life.events.mean()))
            rises = rises * tempering
            own = (tempering - 1) * np.diff(np.log(life.survival), prepend=0.0)

        leaving = table.event_free + np.bincount(table.after, table.events, len(cells))
        spared = rises @ (weights * np.cumsum(leaving[::-1])[::-1])
        spans, known = rises @ table.inside.T, table.background + table.inside @ own
        counts = weights[table.by] * table.events
        for _ in range(_LEVEL_NEWTON_STEPS if table.has_intervals else 0):
            pull = spans / np.expm1(np.maximum(levels[:, None] * spans + known, 1e-12))
            step = (pull @ counts - spared) / ((pull * (pull + spans)) @ counts)
            levels = np.clip(levels + np.nan_to_num(step), levels / 3, levels * 3)
        chances = np.maximum(-np.expm1(-levels[:, None] * spans - known), 1e-300)
        values = np.nan_to_num(np.log(chances) @ counts - levels * spared, nan=-np.inf)
        by_end = (levels[:, None] * rises + own)[:, : self.last + 1].sum(axis=1)
        return ImportanceSample(curves, log_prior, values, levels, np.exp(-by_end))

"""Nonparametric estimates: Kaplan–Meier, Turnbull, Pohar Perme, Aalen–Johansen, and a hazard."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline
from scipy.special import chdtrc, gammaincinv, ndtri

from curemix.arrays import Bools, Floats, Ints, Values
from curemix.constants import MOST_UNOBSERVED_SHARE, POHAR_PERME_STEP_YEARS
from curemix.data.life_table import Peers
from curemix.data.outcome import Outcome
from curemix.data.subjects import critical_value

# With fewer at risk the hazard is mostly noise. So the smoothed hazard stops there, and so does the
# cumulative hazard from which the design effect of clusters is found.
FEWEST_AT_RISK_FOR_HAZARD = 10
# The smoothed hazard counts events in this many bins of time, several to a segment of its spline.
SMOOTHED_HAZARD_BINS = 100
# Its spline has this many segments. The penalty sets the smoothness, so they need only be ample.
SMOOTHED_HAZARD_SEGMENTS = 20
_MOST_NEWTON_STEPS = 50
# Turnbull's estimator rounds times outwards to a grid of this many, which is finer than a plot.
TURNBULL_GRID_SIZE = 500
_MOST_EM_STEPS = 5000


@dataclass(frozen=True)
class KaplanMeier:
    """A right-continuous step curve, with the numbers behind each step."""

    times: Floats
    at_risk: Floats
    events: Floats
    survival: Floats

    def at(self, times: Values) -> Floats:
        return np.append(1.0, self.survival)[np.searchsorted(self.times, times, side="right")]

    def before(self, times: Values) -> Floats:
        return np.append(1.0, self.survival)[np.searchsorted(self.times, times, side="left")]

    def before_each(self, outcome: Outcome) -> Floats:
        """Just before each row's own time. Taken in order, the look-ups stay in the cache."""
        survival = np.empty(len(outcome))
        survival[outcome.order] = self.before(outcome.time[outcome.order])
        return survival

    def limits(self, outcome: Outcome) -> tuple[Floats, Floats]:
        """95% limits at each step, from Greenwood's variance on the log–log scale."""
        effect = outcome.subjects.design_effect * cluster_effect(outcome, self)
        with np.errstate(all="ignore"):
            variance = np.cumsum(self.events / (self.at_risk * (self.at_risk - self.events)))
            reach = ndtri(0.975) * np.sqrt(variance * effect)
            power = np.exp(reach / np.log(self.survival))
            return self.survival ** (1 / power), self.survival**power

    @property
    def plateau(self) -> float:
        """Survival after the last step."""
        return float(self.survival[-1]) if len(self.survival) else 1.0


@dataclass(frozen=True)
class RiskTable:
    """The weight at risk, with an event, and censored, at each distinct time."""

    times: Floats
    at_risk: Floats
    events: Floats
    censored: Floats

    def survival(self) -> KaplanMeier:
        return _product_limit(self.times, self.at_risk, self.events)

    def censoring(self) -> KaplanMeier:
        """The probability of remaining uncensored. At a tied time, events come first."""
        return _product_limit(self.times, self.at_risk - self.events, self.censored)


def risk_table(outcome: Outcome) -> RiskTable:
    """Count the rows in one sort, allowing for late entry.

    An interval counts at its midpoint, which is good enough for a starting value but no estimate
    to report.
    """
    exits = outcome.time if outcome.upper is None else 0.5 * (outcome.time + outcome.upper)
    order = outcome.order if outcome.upper is None else np.argsort(exits)
    times, weights = exits[order], outcome.weights[order]
    events = weights * outcome.event[order]
    censored = weights - events
    if (tied := times[1:] == times[:-1]).any():
        starts = np.flatnonzero(np.append(True, ~tied))
        times = times[starts]
        events, censored = np.add.reduceat(events, starts), np.add.reduceat(censored, starts)
    at_risk = np.cumsum((events + censored)[::-1])[::-1]
    if outcome.entry is not None:
        waited = _times_before_entry(times, outcome.entry)
        waiting = np.bincount(waited, outcome.weights, len(times) + 1)
        at_risk = at_risk - np.cumsum(waiting[::-1])[::-1][1:]
    return RiskTable(times, at_risk, events, censored)


def kaplan_meier(outcome: Outcome, *, censoring: bool = False) -> KaplanMeier:
    """Estimate survival, or with ``censoring`` the probability of remaining uncensored."""
    table = risk_table(outcome)
    return table.censoring() if censoring else table.survival()


@dataclass(frozen=True)
class LogRank:
    """``arms`` has each one's subjects, its events, and those expected if the arms were alike."""

    statistic: float
    df: int
    p: float
    arms: pd.DataFrame


def log_rank(outcome: Outcome, arms: pd.Series) -> LogRank:
    """Mantel's test that the arms have one hazard."""
    codes, names = pd.factorize(arms, sort=True)
    weights = outcome.weights * (codes == np.arange(len(names))[:, None])
    tables = [risk_table(outcome.take(slice(None), own)) for own in weights]
    events, at_risk = np.array([(one.events, one.at_risk) for one in tables]).swapaxes(0, 1)
    excess, covariance = log_rank_score(events, at_risk)
    statistic = float(excess @ np.linalg.pinv(covariance, rtol=1e-9) @ excess)
    df, seen = int(np.linalg.matrix_rank(covariance, rtol=1e-9)), events.sum(axis=1)
    columns = {"subjects": weights.sum(axis=1), "events": seen, "expected": seen - excess}
    table = pd.DataFrame(columns, names.rename(arms.name))
    return LogRank(statistic, df, float(chdtrc(df, statistic)), table)


def log_rank_score(events: Floats, at_risk: Floats) -> tuple[Floats, Floats]:
    """Each arm's events less those expected, and their covariance. Arms come first, times last."""
    pooled, risk_set = events.sum(axis=0), at_risk.sum(axis=0)
    shares = at_risk / np.maximum(risk_set, 1e-300)
    spread = shares * pooled * (risk_set - pooled) / np.where(risk_set > 1, risk_set - 1, np.inf)
    covariance = -np.einsum("i...t,j...t->ij...", spread, shares)
    covariance[np.diag_indices(len(events))] += spread.sum(axis=-1)
    return (events - pooled * shares).sum(axis=-1), covariance


def _product_limit(times: Floats, at_risk: Floats, events: Floats) -> KaplanMeier:
    steps = np.flatnonzero((events > 0) & (at_risk > 0))
    at_risk, events = at_risk[steps], events[steps]
    survival = np.cumprod(np.maximum(1 - events / at_risk, 0.0), dtype=np.float64)
    return KaplanMeier(times[steps], at_risk, events, survival)


def _times_before_entry(times: Floats, entry: Floats) -> Ints:
    """At how many of the times each row is not yet at risk. Entry at 0 includes time 0."""
    return np.searchsorted(times, entry, side="right") * (entry > 0)


def cluster_effect(outcome: Outcome, curve: KaplanMeier) -> float:
    """The design effect of clusters on the final Nelson–Aalen estimate, by influence functions.

    It is at least 1, and includes the widening by Student's t, so that normal limits can be used.
    """
    subjects = outcome.subjects
    if (count := subjects.cluster_count) < 2 or not len(curve.times):
        return 1.0
    heeded = curve.at_risk >= min(FEWEST_AT_RISK_FOR_HAZARD, curve.at_risk.max())
    each = np.append(0.0, heeded / curve.at_risk)
    expected = np.cumsum(each * np.append(0.0, curve.events / curve.at_risk))
    step = np.searchsorted(curve.times, 0.5 * (outcome.time + outcome.end), side="right")
    influence = outcome.event * each[step] - expected[step]
    if outcome.entry is not None:
        influence += expected[_times_before_entry(curve.times, outcome.entry)]
    apart = subjects.variance_of_mean(influence**2)
    ratio = float(subjects.variance_from(influence) / apart) if apart > 0 else 1.0
    return max(ratio, 1.0) * (critical_value(0.95, count) / critical_value(0.95, 0)) ** 2


def turnbull(outcome: Outcome) -> tuple[Floats, Floats]:
    """Turnbull's (1976) estimator, for interval-censored rows that may enter late.

    Returns a grid of times and the survival at each, found by self-consistency (the EM algorithm).
    """
    entry = np.zeros(len(outcome)) + outcome.start
    grid = np.unique(np.concatenate([[0.0], entry, outcome.time, outcome.end]))
    grid = grid[np.unique(np.linspace(0, len(grid) - 1, TURNBULL_GRID_SIZE).round().astype(int))]
    # Cell k ends at grid[k], and the last lies past follow-up. A row spans cells [first, stop).
    size = len(grid) + 1
    stop = np.where(outcome.event, np.searchsorted(grid, outcome.end) + 1, size)
    first = np.minimum(np.searchsorted(grid, outcome.time, side="right"), stop - 1)
    entered = np.minimum(_times_before_entry(grid, entry), first)
    arrivals = np.bincount(entered, outcome.weights, size)
    spans, kind = np.unique(first * (size + 1) + stop, return_inverse=True)
    (first, stop), weights = np.divmod(spans, size + 1), np.bincount(kind, outcome.weights)
    mass = np.full(size, 1 / size)
    for _ in range(_MOST_EM_STEPS):
        beyond = np.append(np.cumsum(mass[::-1])[::-1], 0.0)
        rates = weights / np.maximum(beyond[first] - beyond[stop], 1e-300)
        seen = np.cumsum(np.bincount(first, rates, size + 1) - np.bincount(stop, rates, size + 1))
        # Each late entrant stands for others like it, whose event came too early to be seen.
        unseen = np.cumsum((arrivals / np.maximum(beyond[:-1], 1e-300))[::-1])[::-1]
        counts = mass * np.maximum(seen[:-1] + np.append(unseen[1:], 0.0), 0)
        counts[: entered.min()] = 0
        mass, before = counts / counts.sum(), mass
        if np.abs(mass - before).sum() < 1e-6:
            break
    return grid, 1 - np.cumsum(mass[:-1])


def pohar_perme(outcome: Outcome, peers: Peers, times: Floats) -> Floats:
    """Net survival by Pohar Perme, Stare and Estève (2012), in its product-limit form.

    Each subject weighs the inverse of their expected survival. From one exit to the next, net
    survival changes as the weight still alive does: up with the weights, and down with the deaths.
    The limits are Fay and Feuer's (1997) gamma limits for the weighted deaths, with Greenwood's
    variance. Unlike Wald's, they allow for deaths that happen not to have come.

    Returns rows of estimates, lower and upper 95% limits. They are NaN at a time up to which
    nobody was followed throughout.
    """
    end = min(times.max(), outcome.time.max())
    # Entry just before time 0 lets a death at time 0 count.
    entry = np.where(outcome.start + np.zeros(len(outcome)) > 0, outcome.start, -1e-9)
    grid = np.union1d(np.arange(0, end, POHAR_PERME_STEP_YEARS / peers.unit), [-1e-9, end])
    knots = np.unique(np.minimum(np.concatenate([grid, times, entry, outcome.time]), end))
    first, last = np.searchsorted(knots, entry), np.searchsorted(knots, outcome.time)
    inverse = 1 / peers.survival(np.maximum(entry, 0)[:, None])[:, 0]
    # Sums of 1, of the weights and of their squares, in the stretch that ends at each knot.
    sums = np.zeros((3, 3, len(knots)))
    factors = np.ones(len(outcome)), outcome.weights, outcome.subjects.squares
    for left, right in pairwise(np.searchsorted(knots, grid)):
        if not len(rows := np.flatnonzero((first < right) & (last > np.maximum(first, left)))):
            continue
        spans = np.clip([first[rows], last[rows]], left, right)
        reached = 1 / peers.take(rows).survival(knots[spans[1], None])[:, 0]
        died = outcome.event[rows] & (last[rows] <= right)
        weights, inverse[rows] = np.stack([inverse[rows], reached]), reached
        for power, factor in enumerate(factors):
            step = knots[left : right + 1], spans - left, died, factor[rows] * weights**power
            sums[power, :, left + 1 : right + 1] = _weight_at_risk(*step)
    (count, *_), (before, after, deaths), (_, squares, squared_deaths) = sums
    at = np.searchsorted(knots, times, side="right") - 1

    def so_far(steps: Floats, how: np.ufunc = np.add) -> Floats:
        return how.accumulate(np.where(count > 0, steps, 0.0))[at]

    effect = cluster_effect(outcome, kaplan_meier(outcome))
    with np.errstate(all="ignore"):
        # Round-off must not leave a survivor when all have died.
        alive = np.where(deaths < (1 - 1e-9) * after, after - deaths, 0.0)
        growth, hazard = so_far(np.log(after / before)), so_far(np.log(after / alive))
        variance = effect * so_far(squared_deaths / (after * alive))
        # What one more death would add, at the time when it would add most.
        more = effect * so_far(squares / after**2, np.maximum)
        most = _gamma_quantile(hazard + more, variance + more**2, 0.975)
        least = np.where(hazard > 0, _gamma_quantile(hazard, variance, 0.025), 0.0)
    unobserved = times - so_far(np.diff(knots.clip(min=0), prepend=0.0))
    is_known = (unobserved < MOST_UNOBSERVED_SHARE * times + 1e-9) & np.isfinite(hazard)
    return np.where(is_known, np.exp(growth - np.array([hazard, most, least])), np.nan)


def _weight_at_risk(knots: Floats, spans: Ints, died: Bools, weights: Floats) -> Floats:
    """Between each two knots: the total weight at the start, at the end, and of those who die.

    A subject is at risk between the two knots in ``spans``, and their weight runs straight between
    the two ``weights``.
    """
    knots, size = knots - knots[0], len(knots)
    start, stop = knots[spans]
    slopes = (weights[1] - weights[0]) / np.maximum(stop - start, 1e-12)
    level, slope = (
        np.cumsum(np.bincount(spans[0], one, size) - np.bincount(spans[1], one, size))[:-1]
        for one in (weights[1] - slopes * stop, slopes)
    )
    deaths = np.bincount(spans[1], died * weights[1], size)[1:]
    return np.array([level + slope * knots[:-1], level + slope * knots[1:], deaths])


def _gamma_quantile(mean: Floats, variance: Floats, share: float) -> Floats:
    return np.asarray(gammaincinv(mean**2 / variance, share) * variance / mean)


@dataclass(frozen=True)
class AalenJohansen:
    """``shares`` has a row for each event, then one for being free of all, and a column a time."""

    times: Floats
    shares: Floats

    def at(self, times: Values) -> Floats:
        start = np.eye(len(self.shares))[:, -1:]
        return np.hstack([start, self.shares])[:, np.searchsorted(self.times, times, side="right")]


def aalen_johansen(causes: Sequence[Outcome]) -> AalenJohansen:
    """The Aalen–Johansen estimator, from an outcome for each cause with the others censored."""
    tables = [risk_table(outcome) for outcome in causes]
    events = np.array([table.events for table in tables])
    steps = events.any(axis=0) & (tables[0].at_risk > 0)
    hazards = events[:, steps] / tables[0].at_risk[steps]
    free = np.cumprod(np.maximum(1 - hazards.sum(axis=0), 0.0))
    incidence = np.cumsum(np.append(1.0, free[:-1]) * hazards, axis=1)
    return AalenJohansen(tables[0].times[steps], np.vstack([incidence, free]))


@dataclass(frozen=True)
class SmoothedHazard:
    """Per unit of time, with pointwise 95% limits."""

    times: Floats
    hazard: Floats
    lower: Floats
    upper: Floats


def smoothed_hazard(outcome: Outcome) -> SmoothedHazard | None:
    """The hazard by Poisson regression on a P-spline (Eilers and Marx), while enough are at risk.

    None if events are too few, or interval-censored. Unlike a kernel, this has no bias at the ends
    and allows for late entry. The spline is in the square root of time, as hazards bend most early.
    """
    if outcome.upper is not None:
        return None
    edges, events, exposure = _binned(outcome)
    if np.count_nonzero(events) < 3:
        return None
    times = (edges[:-1] + edges[1:])[exposure > 0] / 2
    knots = np.arange(-3, SMOOTHED_HAZARD_SEGMENTS + 4) / SMOOTHED_HAZARD_SEGMENTS
    basis = BSpline.design_matrix(np.sqrt(times / edges[-1]), knots, 3).toarray()
    scale = outcome.subjects.design_effect
    counts, exposure = events[exposure > 0] / scale, exposure[exposure > 0] / scale
    differences = np.diff(np.eye(basis.shape[1]), 2, axis=0)
    spline, fits = np.full(basis.shape[1], np.log(counts.sum() / exposure.sum())), []
    for strength in np.logspace(5, -1, 13):  # from nearly a straight line to nearly no penalty
        penalty = strength * differences.T @ differences
        for _ in range(_MOST_NEWTON_STEPS):
            expected = exposure * np.exp(basis @ spline)
            information = basis.T * expected @ basis + penalty
            step = np.linalg.solve(information, basis.T @ (counts - expected) - penalty @ spline)
            spline = spline + step / max(np.abs(step).max(), 1.0)
            if np.abs(step).max() < 1e-6:
                break
        fit = counts @ basis @ spline - expected.sum() - spline @ penalty @ spline / 2
        complexity = np.linalg.slogdet(information)[1] - len(differences) * np.log(strength)
        fits.append((fit - complexity / 2, spline, information))
    # The smoothness with the highest marginal likelihood, by Laplace's approximation.
    _, spline, information = max(fits, key=lambda one: one[0])
    reach = ndtri(0.975) * np.sqrt((basis * np.linalg.solve(information, basis.T).T).sum(axis=1))
    return SmoothedHazard(times, *(np.exp(basis @ spline + k * reach) for k in (0, -1, 1)))


def _binned(outcome: Outcome) -> tuple[Floats, Floats, Floats]:
    """Edges, events and time at risk. Edges are recorded times, so rounding empties no bin."""
    table = risk_table(outcome)
    exits = table.times[(table.times > 0) & (table.at_risk >= FEWEST_AT_RISK_FOR_HAZARD)]
    if not len(exits):
        return np.zeros(1), np.zeros(0), np.zeros(0)
    places = np.searchsorted(
        exits, exits[-1] * np.linspace(0, 1, SMOOTHED_HAZARD_BINS + 1)[1:] ** 2
    )
    edges = np.append(0.0, exits[np.unique(places)])
    so_far = [outcome.weights @ outcome.time_at_risk(0, at) for at in edges]
    events = np.bincount(np.searchsorted(edges[1:], table.times), table.events, len(edges))
    return edges, events[:-1].astype(float), np.diff(so_far)

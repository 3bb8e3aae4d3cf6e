"""The semiparametric accelerated failure time latency, fitted by Gehan's rank equation."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from curemix.arrays import Floats, Ints
from curemix.data.covariates import Covariates
from curemix.data.nonparametric import kaplan_meier
from curemix.data.outcome import Outcome
from curemix.data.rounding import Rounding
from curemix.data.subjects import Subjects
from curemix.errors import InputError
from curemix.families.location_scale import Weibull
from curemix.fitting.latency.cox import Cox
from curemix.fitting.latency.parametric import Parametric, ParametricLatency
from curemix.fitting.latency.step import StepBaseline, StepLatency
from curemix.fitting.newton import Quadratic, maximise
from curemix.fitting.problem import Problem
from curemix.fitting.search import Solution, search
from curemix.fitting.surface import Surface
from curemix.likelihood.curves import Curves
from curemix.likelihood.protocols import ENDED, Latency

# Where a rounded event's points lie in its interval, as shares of the interval's probability.
_INTERVAL_SHARES = (np.arange(6) + 0.5) / 6
# The most alternations between the slopes and the rest.
_RANK_ROUNDS = 100
# A row's log time ratio is cut off here, so that its residual time stays finite.
_LARGEST_LOG_RATIO = 200.0


@dataclass(frozen=True)
class GehanObjective:
    """Minus Gehan's loss: the sum, over events i and all rows j, of weight × max(e_j − e_i, 0).

    The e are residuals of log time. The kink is rounded off within ``width`` of zero, which gives
    Newton a curvature. Sorting and cumulative sums replace the sum over pairs. ``columns`` is
    transposed, since a cumulative sum is far quicker along a row.
    """

    width: float
    log_time: Floats
    columns: Floats
    event_weights: Floats
    uncured_weights: Floats

    def expand(self, point: Floats) -> Quadratic:
        residuals = self.log_time - point @ self.columns
        order = np.argsort(residuals)
        e, x, h = residuals[order], self.columns.take(order, axis=1), self.width
        events, uncured = self.event_weights[order], self.uncured_weights[order]
        e = e - e[len(e) // 2]
        low, high = np.searchsorted(e, e - h), np.searchsorted(e, e + h)

        def sums(values: Floats) -> tuple[Floats, Floats, Floats]:
            """For each row, the totals below, within and above its window."""
            running = _running(values)
            below, through = running[low], running[high]
            return below, through - below, running[-1] - through

        _, near, above = sums(uncured)
        _, near_e, above_e = sums(uncured * e)
        near_ee = sums(uncured * e * e)[1]
        events_below, events_near, _ = sums(events)
        events_near_e = sums(events * e)[1]

        edge = h - e
        loss = above_e - e * above + (near_ee + 2 * edge * near_e + edge**2 * near) / (4 * h)
        as_earlier = events * (above + (near_e + edge * near) / (2 * h))
        as_later = uncured * (events_below + ((e + h) * events_near - events_near_e) / (2 * h))
        paired, own = events * near + uncured * events_near, np.empty((len(x), len(x)))
        cross = np.empty_like(own)
        for k, column in enumerate(x):
            running = _running(uncured * column)
            cross[k] = x @ (events * (running[high] - running[low]))
            own[k] = x @ (paired * column)
        total = uncured.sum()
        value, gradient = -float(events @ loss) / total, x @ (as_later - as_earlier) / total
        return Quadratic(value, gradient, (own - cross - cross.T) / (2 * h * total))

    def move(self, point: Floats, step: Floats) -> Floats:
        return point + step


def _running(values: Floats) -> Floats:
    """The totals of the first 0, 1, 2, ... rows."""
    totals = np.zeros(len(values) + 1)
    np.cumsum(values, out=totals[1:])
    return totals


def ranked_times(problem: Problem) -> tuple[Ints, Floats, Floats]:
    """Points to rank: each one's row, its log time, and the share of the row that it stands for.

    An exact time is one point, and a rounded event is spread over its interval.
    So two intervals that do not overlap are ranked as they stand. Only for those that do, a
    Weibull fit says which event is likely to have come first. No time ratio moves time 0, so a row
    there is left out.
    """
    spans = problem.outcome.unrounded()
    exact = np.flatnonzero((spans.time == spans.end) & (spans.time > 0))
    log_time, whole = np.log(spans.time[exact]), np.ones(len(exact))
    if spans.upper is None:
        return exact, log_time, whole
    wide = np.flatnonzero(spans.upper > spans.time)
    latency = search(replace(problem, baseline=Parametric(Weibull()), tail=None)).curves.latency
    assert isinstance(latency, ParametricLatency)
    ends = np.column_stack([spans.time[wide], spans.upper[wide]])
    with np.errstate(all="ignore"):
        hazards = latency.cumulative_hazard(problem.covariates.take(wide), ends) - latency.jump
        lower, upper = np.hsplit(hazards, 2)
        chance = -np.expm1(lower - upper)
        levels = lower - np.log1p(-_INTERVAL_SHARES * chance)
        times = ends[:, 1:] * (levels / upper) ** np.exp(-latency.coefficients[1][0])
        # Some of the first interval's events may have come at time 0 itself.
        timed = np.where(ends[:, :1] > 0, 1.0, chance / (chance + np.expm1(latency.jump)))
    # On a boundary the Weibull says nothing of some intervals, and the points are spread evenly.
    even = ends[:, :1] + _INTERVAL_SHARES * np.diff(ends)
    times = np.where((times > ends[:, :1]) & (times < ends[:, 1:]), times, even)
    shares = np.broadcast_to(np.nan_to_num(timed, nan=1.0) / len(_INTERVAL_SHARES), times.shape)
    rows = np.append(exact, np.repeat(wide, len(_INTERVAL_SHARES)))
    return rows, np.append(log_time, np.log(times)), np.append(whole, shares)


@dataclass(frozen=True)
class RankSolution(Solution):
    """The surface is that of the residual times, at the slopes of this ``latency``."""

    latency: StepLatency
    unranked: Floats

    @property
    def undetermined(self) -> Floats:
        before, after = len(self.curves.incidence.parameters), len(self.latency.knots)
        return np.pad(self.unranked, ((before, after), (0, 0)))

    @cached_property
    def curves(self) -> Curves:
        return replace(self.surface.curves(self.optimum.point), latency=self.latency)


def solve_aft(problem: Problem, start: Curves | None) -> Solution:
    """Alternate between the slopes and everything else, until the slopes settle."""
    outcome, columns = problem.outcome, problem.covariates.latency
    rounding = outcome.rounding
    if rounding.step:
        spans = outcome.unrounded()
        outcome = replace(outcome, time=0.5 * (spans.time + spans.end), rounding=Rounding())
    sources, log_time, shares = ranked_times(problem)
    compared, events = columns[sources], (outcome.weights * outcome.event)[sources] * shares
    slopes, deviation = _least_squares(log_time, compared, events)
    precision = deviation / np.sqrt(events.sum())
    # Coarse times put a kink at slopes of 0, which holds the estimate there unless it is rounded.
    width = max(0.5 * precision, _typical_gap(log_time, events))
    uncured = events if problem.has_cure else outcome.weights[sources] * shares
    transposed = np.ascontiguousarray(compared.T)

    def ranked(slopes: Floats, uncured: Floats) -> Floats:
        # Rows that are nearly in order are quick to sort again, and to gather.
        rows = np.argsort(log_time - compared @ slopes)
        rows = rows[uncured[rows] > 0]
        arrays = (one.take(rows, axis=-1) for one in (log_time, transposed, events, uncured))
        # A smaller gain is lost in the rounding of long sums.
        return maximise(GehanObjective(width, *arrays), slopes, 1e-6).point

    slopes = ranked(slopes, uncured) if start is None else start.latency.slopes
    unranked = _unranked(compared, events)
    relaxation, last_change, settled = 1.0, None, False
    row_uncured: Floats | None = None
    bare = replace(problem.with_columns(latency=columns[:, :0]), baseline=Cox())
    for _ in range(_RANK_ROUNDS):
        times = outcome.time / _paces(columns, slopes)
        residual = replace(bare, outcome=replace(outcome, time=times))
        if start is not None:
            start = replace(start, latency=_baseline_near(start.latency, residual, row_uncured))
        inner = search(residual, start)
        start = inner.curves
        if problem.has_cure:
            row_uncured = outcome.weights * inner.likelihood().uncured(inner.logits)
            uncured = row_uncured[sources] * shares
        change = ranked(slopes, uncured) - slopes
        change -= unranked @ (change @ unranked)
        if last_change is not None:
            relaxation *= _aitken(last_change, change)
        reach = min(relaxation, 1.0) * np.abs(change).max(initial=0.0)
        if settled := bool(reach < 2e-3 * precision):
            break
        slopes, last_change = slopes + relaxation * change, change
    optimum = replace(inner.optimum, converged=inner.optimum.converged and settled)
    steps = inner.curves.latency
    assert isinstance(steps, StepLatency)
    latency = AftLatency(slopes, steps.times, steps.cumulative, steps.tail, rounding)
    if rounding.step and len(slopes):
        # Rounded events were fitted at their intervals' middles, which makes the baseline lumpy.
        # So it is estimated again, with each event spread across its interval.
        # The events that no point stands for came at time 0.
        at_zero = outcome.weights @ outcome.event - events.sum() if rounding.instant else 0.0
        times = np.append(np.exp(log_time) / _paces(columns, slopes)[sources], 0.0)
        subjects = Subjects(np.append(uncured, at_zero))
        spread = kaplan_meier(Outcome(times, np.append(events > 0, True), subjects))
        with np.errstate(divide="ignore"):
            cumulative = np.minimum(-np.log(spread.survival), ENDED)
        latency = replace(latency, times=spread.times, cumulative=cumulative)
    return RankSolution(inner.surface, optimum, latency, unranked)


def _aitken(before: Floats, after: Floats) -> float:
    """Aitken's relaxation: a factor on the share of a change that is taken, from the last two.

    It speeds up slow convergence, and shortens steps that oscillate about a solution, as they may
    where two residuals swap.
    """
    closed = before - after
    factor = float(before @ closed) / max(float(closed @ closed), 1e-300)
    return min(max(factor, 0.25), 1.5) if factor > 0 else 1.0


def _baseline_near(latency: Latency, residual: Problem, uncured: Floats | None) -> Latency:
    """A start for the residuals' baseline: the product-limit estimate among the ``uncured``."""
    assert isinstance(latency, StepLatency)
    latency = latency.with_slopes(np.empty(0))
    if uncured is None:
        return latency
    steps = kaplan_meier(residual.outcome.take(slice(None), uncured))
    cumulative = np.cumsum(steps.events / (steps.at_risk - steps.events / 2))
    cumulative[-1] = max(cumulative[-1], latency.cumulative[-1])
    return replace(latency, times=steps.times, cumulative=cumulative)


def _paces(columns: Floats, slopes: Floats) -> Floats:
    """Each row's multiple of the baseline's time. An outlier keeps its rank, and stays finite."""
    effects = columns @ slopes
    # The columns are centred, so an outlier that drags a mean this far puts all rows out of range.
    if abs(np.median(effects)) > _LARGEST_LOG_RATIO / 2:
        raise InputError(
            "A latency covariate has a value too far from its others for baseline='aft'. Check "
            "for a code that stands for a missing value, such as 999999, or take logarithms."
        )
    return np.exp(np.clip(effects, -_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO))


def _typical_gap(log_time: Floats, events: Floats) -> float:
    """The median distance from an event to the nearest other time that any row has."""
    distinct, ranks = np.unique(log_time, return_inverse=True)
    if len(distinct) < 2:
        return 0.0
    gaps = np.diff(distinct)
    nearest = np.minimum(np.append(np.inf, gaps), np.append(gaps, np.inf))
    return float(np.quantile(nearest[ranks], 0.5, weights=events, method="inverted_cdf"))


def _unranked(columns: Floats, events: Floats) -> Floats:
    """Directions in which all events are alike, as when a group has none."""
    centred = columns - events @ columns / events.sum()
    spreads, axes = np.linalg.eigh(centred.T * events @ centred)
    return np.asarray(axes[:, spreads < 1e-10 * events.sum()])


def _least_squares(log_time: Floats, columns: Floats, weights: Floats) -> tuple[Floats, float]:
    design = np.column_stack([np.ones(len(columns)), columns])
    weighted = design.T * weights
    fitted = np.linalg.lstsq(weighted @ design, weighted @ log_time, rcond=1e-12)[0]
    variance = np.average((log_time - design @ fitted) ** 2, weights=weights)
    return fitted[1:], max(float(np.sqrt(variance)), 0.01)


@dataclass(frozen=True)
class RankAft(StepBaseline):
    name = "aft"
    ratio = "time"
    needs_mixture = True
    maximises_likelihood = False

    def solve(self, problem: Problem, start: Curves | None) -> Solution:
        return solve_aft(problem, start)

    def surface(self, problem: Problem) -> Surface:
        """Its slopes come from ranks, so the nearest likelihood is Cox's."""
        return Cox().surface(problem)


class AftLatency(StepLatency):
    baseline = RankAft()

    def scales(self, covariates: Covariates) -> tuple[Floats, Floats]:
        return self.effect(covariates), np.ones((1, 1))

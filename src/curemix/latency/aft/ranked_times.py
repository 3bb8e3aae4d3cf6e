"""The times that the AFT's rank equation compares."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from curemix.arrays import Floats, Ints
from curemix.families.location_scale import Weibull
from curemix.fitting.problem import Problem
from curemix.fitting.search import search
from curemix.latency.parametric import Parametric, ParametricLatency

# Where a rounded event's points lie in its interval, as shares of the interval's probability.
_SHARES = (np.arange(6) + 0.5) / 6


class RankedTimes(NamedTuple):
    """Points in log time, each of which stands for a share of one row."""

    rows: Ints
    log_time: Floats
    shares: Floats


def ranked_times(problem: Problem) -> RankedTimes:
    """An exact time is one point, and a rounded event is spread over its interval.

    So two intervals that do not overlap are ranked as they stand. Only for those that do, a
    Weibull fit says which event is likely to have come first. No time ratio moves time 0, so a row
    there is left out.
    """
    spans = problem.outcome.unrounded()
    exact = np.flatnonzero((spans.time == spans.end) & (spans.time > 0))
    points = RankedTimes(exact, np.log(spans.time[exact]), np.ones(len(exact)))
    if spans.upper is None:
        return points
    wide = np.flatnonzero(spans.upper > spans.time)
    latency = search(replace(problem, baseline=Parametric(Weibull()), tail=None)).curves.latency
    assert isinstance(latency, ParametricLatency)
    ends = np.column_stack([spans.time[wide], spans.upper[wide]])
    with np.errstate(all="ignore"):
        hazards = latency.cumulative_hazard(problem.covariates.take(wide), ends) - latency.jump
        lower, upper = np.hsplit(hazards, 2)
        chance = -np.expm1(lower - upper)
        levels = lower - np.log1p(-_SHARES * chance)
        times = ends[:, 1:] * (levels / upper) ** np.exp(-latency.coefficients[1][0])
        # Some of the first interval's events may have come at time 0 itself.
        timed = np.where(ends[:, :1] > 0, 1.0, chance / (chance + np.expm1(latency.jump)))
    # On a boundary the Weibull says nothing of some intervals, and the points are spread evenly.
    even = ends[:, :1] + _SHARES * np.diff(ends)
    times = np.where((times > ends[:, :1]) & (times < ends[:, 1:]), times, even)
    shares = np.broadcast_to(np.nan_to_num(timed, nan=1.0) / len(_SHARES), times.shape)
    return RankedTimes(
        np.append(exact, np.repeat(wide, len(_SHARES))),
        np.append(points.log_time, np.log(times)),
        np.append(points.shares, shares),
    )

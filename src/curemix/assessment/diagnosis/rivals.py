"""Can the data tell a plateau from a slow tail? Rival accounts of the overall survival curve.

Covariates are left out on purpose. They can pin a cure fraction down only through the model's
own assumptions, and the question here is what follow-up shows.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from curemix.arrays import Floats
from curemix.assessment.diagnosis.profile import Gap, hold
from curemix.assessment.diagnosis.stand_in import events, side_fit, without_covariates
from curemix.assessment.likelihood_ratio import (
    LikelihoodRatioTest,
    chi_square_name,
    tail_probability,
)
from curemix.data.outcome import Outcome
from curemix.data.rounding import Rounding
from curemix.fitting.problem import Problem
from curemix.fitting.search import Solution
from curemix.latency import FAMILIES
from curemix.latency.protocols import Family
from curemix.numerics import jet
from curemix.numerics.jet import Jet
from curemix.structure import Mixture, NoCure

# From a light tail to a power law, and one family that bends between and beyond them.
RIVAL_FAMILIES = ("weibull", "lognormal", "loglogistic", "gengamma")
# Follow-up is short if this share of the uncured is still event-free when it ends.
SHORT = 1 / 3
# A further parameter must earn its place at the 5% level, in twice the log-likelihood.
_PARAMETER_COST = 3.84
# With more events than this, the early ones would choose a family for its start, not its tail.
_ENOUGH_EVENTS = 500
_COLUMNS = ["cure_fraction", "still_to_come", "free", "no_cure", "short"]


def landmark(outcome: Outcome) -> float:
    """The time from which rivals are fitted: 0, or past the earliest of many events."""
    count = events(outcome)
    if count <= _ENOUGH_EVENTS or outcome.upper is not None:
        return 0.0
    times, weights = outcome.time[outcome.event], outcome.weights[outcome.event]
    share = min(1 - _ENOUGH_EVENTS / count, 0.5)
    start = float(np.quantile(times, share, weights=weights, method="inverted_cdf"))
    return start if weights @ (times > start) > count / 4 else 0.0


def rival_accounts(problem: Problem, start: float, end: float) -> pd.DataFrame:
    """For each family, its fit, and how far three accounts fall short of the best of all.

    The accounts are the ``free`` fit, that with ``no_cure``, and that with ``short`` follow-up.
    Shortfalls are in twice the log-likelihood. All are fitted to those event-free at ``start``.
    """
    plain = replace(without_covariates(problem), structure=Mixture(), link="logit", tail=None)
    reached = 1.0
    if start:
        reached = _survival(plain, start + plain.outcome.rounding.lag)
        plain = _from(plain, start)
    rows = {name: _accounts(plain, FAMILIES[name], end - start) for name in RIVAL_FAMILIES}
    table = pd.DataFrame.from_dict(rows, orient="index", columns=_COLUMNS).rename_axis("family")
    table[_COLUMNS[2:]] -= table["free"].min()
    table["cure_fraction"] *= reached
    # Both shares were of those who reach the start, and become shares of everyone.
    table["still_to_come"] *= (reached - table["cure_fraction"]) / (1 - table["cure_fraction"])
    return table


def no_cure_test(rivals: pd.DataFrame, start: float) -> LikelihoodRatioTest | None:
    """The boundary test of no cure, in the family that fits best."""
    if rivals["free"].isna().all():
        return None
    family = str(rivals["free"].idxmin())
    statistic = round(float(rivals["no_cure"][family]), 3)
    since = f", from time {start:.4g} on" * bool(start)
    return LikelihoodRatioTest(
        statistic,
        1,
        tail_probability(statistic, 1, boundary=True),
        chi_square_name(1, boundary=True),
        family,
        (f"The null is that nobody is cured. The curves have no covariates{since}.",),
    )


def _survival(problem: Problem, time: float) -> float:
    """From a flexible curve, which serves relative survival too, where Kaplan–Meier does not."""
    fit = side_fit(replace(problem, baseline=FAMILIES["spline"]))
    if fit is None:
        return np.nan
    anyone = fit.curves.of(problem.covariates.take(slice(1)))
    return float(np.exp(anyone.log_survival(np.array([[time]])))[0, 0])


def _from(problem: Problem, start: float) -> Problem:
    """Those still event-free at a time, on a clock that starts then."""
    problem = problem.take(problem.outcome.time > start)
    start += problem.outcome.rounding.lag
    outcome = replace(problem.outcome.unrounded(), rounding=Rounding())
    entry = None if outcome.entry is None else np.maximum(outcome.entry - start, 0)
    time = np.maximum(outcome.time - start, 0)
    upper = None if outcome.upper is None else np.maximum(outcome.upper - start, 0)
    return replace(problem, outcome=replace(outcome, time=time, upper=upper, entry=entry))


def _accounts(problem: Problem, family: Family, end: float) -> list[float]:
    problem = replace(problem, baseline=family)
    free, no_cure = side_fit(problem), side_fit(replace(problem, structure=NoCure()))
    if free is None or no_cure is None:
        return [np.nan] * len(_COLUMNS)

    def gap(point: Floats) -> tuple[float, Floats]:
        """The latency's log H at the end of follow-up, less its value if follow-up is short."""
        predictors = [Jet.variable(value, k) for k, value in enumerate(point[1:])]
        log_hazard = jet.log(family.cumulative(np.log([end]), predictors[: len(family.predictors)]))
        slope = [np.sum(log_hazard.first.get(k, 0.0)) for k in range(len(predictors))]
        return np.sum(log_hazard.value) - np.log(-np.log(SHORT)), np.append(0.0, slope)

    with np.errstate(all="ignore"):
        to_come = SHORT ** np.exp(gap(free.optimum.point)[0])
    short = free.optimum.value if to_come >= SHORT else _best_held(free, family, gap, end)
    values = [free.optimum.value, no_cure.optimum.value, short]
    values[0] = max(values)
    costs = _PARAMETER_COST * free.surface.size - 2 * np.array(values)
    return [free.cure_fraction, float(to_come), *np.where(np.isfinite(costs), costs, np.nan)]


def _best_held(free: Solution, family: Family, gap: Gap, end: float) -> float:
    """The log-likelihood with the gap closed, from the free fit or else from a broad latency."""
    outcome = free.surface.problem.outcome
    spread = max(1.0, float(np.log(end / (np.median(outcome.end[outcome.event]) or end))))
    broad = free.optimum.point.copy()
    broad[: 1 + len(family.predictors)] = 0.0, *family.start(np.log(end), spread)
    for point in (free.optimum.point, broad):
        held = replace(free, optimum=replace(free.optimum, point=point))
        for stiffness in (0.3, 30):
            held = hold(held, gap, stiffness * events(outcome))
        with np.errstate(all="ignore"):
            if abs(gap(held.optimum.point)[0]) < 0.5:
                return held.optimum.value
    return -np.inf

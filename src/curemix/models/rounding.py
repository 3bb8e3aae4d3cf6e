"""What times on a grid leave open: where the steps really lie, on which a ratio may depend."""

from dataclasses import replace

import numpy as np

from curemix.data.rounding import LAGS
from curemix.data.subsamples import by_time
from curemix.errors import InputError
from curemix.fitting.latency import BASELINES
from curemix.fitting.problem import Problem
from curemix.fitting.regression import measure_uncertainty
from curemix.fitting.search import search

# The data rule out a reading whose log-likelihood is this far below another's.
_RULED_OUT = 3.0
# Enough to tell by, and few enough to cost little.
_MOST_ROWS = 5000


def ask_for_rounding(problem: Problem) -> None:
    """Stop if a rounding that the data allow moves a ratio by more than its standard error."""
    baseline, outcome, rounding = problem.baseline, problem.outcome, problem.outcome.rounding
    if baseline.needs_only_order or not rounding.step or not problem.covariates.latency.shape[1]:
        return
    # Rounding up gives no events at 0, so no fit can vouch for it against more than a stray one.
    has_zeros = outcome.subjects.counts @ (outcome.event & (outcome.time <= rounding.zero)) > 1
    baseline = baseline if baseline.maximises_likelihood else BASELINES["weibull"]
    problem = replace(problem, baseline=baseline, tail=None, external=None)
    if len(outcome) > _MOST_ROWS:
        problem = problem.take(*by_time(outcome, _MOST_ROWS))
    own = search(problem)
    slopes, uncertainty = own.surface.slopes(1), measure_uncertainty(own, covariance=True)
    errors = uncertainty.standard_errors(np.eye(own.surface.size)[slopes])
    for way in ("down", "nearest"):
        other = search(_read(problem, LAGS[way] * rounding.step), own.curves).optimum
        lead = other.value - own.optimum.value
        moves = (np.abs(other.point[slopes] - own.optimum.point[slopes]) > errors).any()
        # The default gives all the uncured one chance of an event at 0, which may be ruled out.
        if (has_zeros and (moves or lead > _RULED_OUT)) or (
            moves and (lead > -_RULED_OUT or _wider_family_allows(problem, way, own.optimum.value))
        ):
            raise InputError(
                f"Times are in steps of {rounding.step:.4g}, and the latency's coefficients depend "
                "on how they were rounded. Set the model's rounding= to 'down' if they count whole "
                "steps completed, 'up' if they number the step in which the event came, or "
                "'nearest'."
            )


def _wider_family_allows(problem: Problem, way: str, own: float) -> bool:
    """A family that the data reject, whose log-likelihood is ``own``, rules no rounding out."""
    wider = replace(problem, baseline=BASELINES["gengamma"])
    other = search(_read(wider, LAGS[way] * problem.outcome.rounding.step)).optimum.value
    return other - own > _RULED_OUT and other - search(wider).optimum.value > -_RULED_OUT


def _read(problem: Problem, lag: float) -> Problem:
    """As intervals. A censored row lasts its whole step, so that likelihoods can be compared."""
    outcome, own = problem.outcome, problem.outcome.rounding
    spans = replace(outcome, rounding=replace(own, lag=lag, instant=False)).unrounded()
    end = outcome.time + lag
    spans = replace(spans, time=np.where(outcome.event, spans.time, end), upper=end)
    return replace(problem, outcome=spans)

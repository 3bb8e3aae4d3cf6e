"""Averaging learned hazards by held-out likelihood, and holding the average's cure fraction."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import optimize, special

from curemix.arrays import Floats
from curemix.fitting.problem import Problem
from curemix.latency.learned.cells import HazardTask
from curemix.latency.learned.fitted import WholeModel
from curemix.latency.learned.hazards import Learned, MeanSurvival

# A Dirichlet prior of this many rows a member keeps the weights equal unless the data differ.
_PRIOR_ROWS = 2.0
_REACH = 30.0


def average(task: HazardTask, members: Sequence[Learned]) -> tuple[MeanSurvival, Floats]:
    """Stack the members: their weighted mean, and its out-of-fold survival."""
    seen = np.column_stack([task.probabilities(one.held_out) for one in members])

    def loss(point: Floats) -> tuple[float, Floats]:
        shares, weights = special.softmax(point), task.outcome.weights
        mean = seen @ shares
        counts = weights / mean @ seen * shares + _PRIOR_ROWS
        value = weights @ np.log(mean) + _PRIOR_ROWS * np.log(shares).sum()
        return -value, shares * counts.sum() - counts

    found = optimize.minimize(loss, np.zeros(len(members)), jac=True, method="L-BFGS-B")
    shares = special.softmax(found.x)
    held_out = np.tensordot(shares, [one.held_out for one in members], 1)
    return MeanSurvival(tuple(one.model for one in members), shares), held_out


def held_at(whole: WholeModel, cure: float, problem: Problem, task: HazardTask) -> WholeModel:
    """The nearest model with this mean cure fraction.

    Under a tail, only the split of those who are event-free at the end moves. Otherwise each cell's
    hazard gives way in inverse proportion to the number at risk, as in a constrained life table.
    """
    features = problem.covariates.latency
    everyone = whole.everyone(features)

    def mean(values: Floats) -> float:
        return float(problem.outcome.subjects.mean(values))

    if whole.splitter is not None and mean(everyone[:, -1]) > cure:
        late = whole.late_cure(features)
        shift = _root(lambda by: mean(everyone[:, -1] * special.expit(late + by)) - cure)
        return replace(whole, shift=shift)
    cell, share = task.place
    leaving = np.bincount(cell, task.outcome.weights)
    seen = np.bincount(cell, task.outcome.weights * np.where(task.outcome.event, 1.0, share))
    at_risk = leaving.sum() - np.cumsum(leaving) + seen
    give = at_risk.min() / at_risk
    hazards = np.diff(-np.log(everyone), prepend=0.0, axis=1)
    by = _root(lambda by: mean(np.exp(-hazards @ np.exp(-by * give))) - cure)
    return replace(whole, multiples=np.exp(-by * give), splitter=None)


def _root(rising: Callable[[float], float]) -> float:
    """Where it crosses 0, or the nearest that it comes."""
    if rising(-_REACH) > 0:
        return -_REACH
    return _REACH if rising(_REACH) < 0 else float(optimize.brentq(rising, -_REACH, _REACH))

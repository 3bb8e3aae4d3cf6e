"""Likelihoods with one quantity held at a chosen value, and the profile of the cure fraction."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from curemix.arrays import Floats
from curemix.assessment.diagnosis.stand_in import TOLERANCE, events
from curemix.fitting.newton import Penalised, Quadratic, maximise
from curemix.fitting.regression import mean_cure
from curemix.fitting.search import Solution
from curemix.incidence.fitted import LinearIncidence
from curemix.model.coefficients import Z95

# Distances from the peak are in standard errors: the root of twice the fall in log-likelihood.
_STRIDE, _REACH = 0.5, 3.0
_LONGEST_STEP, _MOST_STEPS = 0.06, 24
_EDGE = 1e-3

# How far a point is from a target, and the gradient of that.
Gap: TypeAlias = Callable[[Floats], tuple[float, Floats]]


def hold(solution: Solution, gap: Gap, stiffness: float) -> Solution:
    """Maximise while a spring pulls ``gap`` towards 0.

    Wherever the spring comes to rest, the fit is the best of all that have that gap.
    """

    def spring(point: Floats) -> Quadratic:
        value, slope = gap(point)
        return Quadratic(
            -0.5 * stiffness * value**2,
            -stiffness * value * slope,
            stiffness * np.outer(slope, slope),
        )

    surface = solution.surface
    optimum = maximise(Penalised(surface, spring), solution.optimum.point, TOLERANCE)
    with np.errstate(all="ignore"):
        value = optimum.value - spring(optimum.point[: surface.size]).value
    return Solution(surface, replace(optimum, quadratic=replace(optimum.quadratic, value=value)))


def profile_cure(best: Solution | None) -> tuple[pd.DataFrame, tuple[float, float]]:
    """The profile log-likelihood of the mean cure fraction, and its 95% interval."""
    fits = [] if best is None else [best, *_walk(best, -1), *_walk(best, 1)]
    table = pd.DataFrame(
        [(one.cure_fraction, one.optimum.value) for one in fits],
        columns=["cure_fraction", "log_likelihood"],
        dtype=float,
    ).sort_values("cure_fraction", ignore_index=True)
    if best is None:
        return table, (np.nan, np.nan)
    cures, values = table.to_numpy().T
    distances = np.sqrt(2 * (values.max() - values))
    inside = np.flatnonzero(distances <= Z95)

    def limit(last: int, beyond: int, otherwise: float) -> float:
        if not 0 <= beyond < len(cures):
            return otherwise
        return float(np.interp(Z95, distances[[last, beyond]], cures[[last, beyond]]))

    return table, (limit(inside[0], inside[0] - 1, 0.0), limit(inside[-1], inside[-1] + 1, 1.0))


def _walk(best: Solution, direction: int) -> Iterator[Solution]:
    """Move away from the peak, each fit starting from the last, until the data object."""
    outcome, here, distance = best.surface.problem.outcome, best, 0.0
    total = outcome.weights.sum()
    step = _STRIDE * np.sqrt((best.cure_fraction * (1 - best.cure_fraction) + 1 / total) / total)
    for _ in range(_MOST_STEPS):
        cure = here.cure_fraction
        room = cure if direction < 0 else 1 - cure
        if distance > _REACH or (direction < 0 and cure < min(_EDGE, 1 / total)):
            return
        target = cure + direction * min(step, 0.8 * room)
        here = hold(here, _cure_gap(best, target), 10 * events(outcome))
        if not np.isfinite(here.optimum.value):
            return
        yield here
        before, distance = distance, np.sqrt(2 * max(best.optimum.value - here.optimum.value, 0))
        step = min(step * _STRIDE / max(distance - before, _STRIDE / 3), _LONGEST_STEP)


def _cure_gap(solution: Solution, target: float) -> Gap:
    """How far the mean cure fraction is from a target, in log odds."""
    problem, part = solution.surface.problem, solution.surface.slices[0]
    weights = problem.outcome.weights

    def gap(point: Floats) -> tuple[float, Floats]:
        incidence = LinearIncidence(problem.link, point[part])
        cures, gradient = mean_cure(incidence, problem.covariates.incidence, weights)
        cure, slope = cures @ weights / weights.sum(), np.zeros(len(point))
        slope[part] = gradient / (cure * (1 - cure))
        return special.logit(cure) - special.logit(target), slope

    return gap

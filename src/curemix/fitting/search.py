"""Finding the best optimum of one surface: good starts, and more of them when the data are weak."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from curemix.arrays import Floats
from curemix.data.kaplan_meier import kaplan_meier
from curemix.fitting.newton import Optimum, maximise
from curemix.fitting.parametric_surface import ParametricSurface
from curemix.fitting.problem import Problem
from curemix.fitting.step_surface import StepSurface
from curemix.fitting.surface import Surface
from curemix.incidence.fitted import LinearIncidence
from curemix.incidence.links import LINKS
from curemix.latency.step import StepBaseline
from curemix.numerics.jet import Jet
from curemix.prediction.curves import Curves

_PILOT_ROWS = 4000
# With every standardised incidence direction known this well, a second mode is not to be feared.
_SHARP_ERROR = 0.35
_RANDOM_STARTS = 8


@dataclass(frozen=True)
class Solution:
    """A surface, and the point on it that was found."""

    surface: Surface
    optimum: Optimum

    @cached_property
    def curves(self) -> Curves:
        return self.surface.curves(self.optimum.point)

    @cached_property
    def logits(self) -> Floats:
        """Each row's log odds of being uncured, whatever the link, with the offset."""
        problem, coefficients = self.surface.problem, self.optimum.point[self.surface.slices[0]]
        score = LinearIncidence(problem.link, coefficients).score(problem.covariates.incidence)
        with np.errstate(all="ignore"):
            share = LINKS[problem.link].share(
                Jet(score if problem.offset is None else score + problem.offset)
            )
        return share.log_uncured.value - share.log_cured.value

    @property
    def cure_fraction(self) -> float:
        """The mean probability of cure over the rows."""
        if not self.surface.problem.has_cure:
            return 0.0
        weights = self.surface.problem.outcome.weights
        return float(np.average(special.expit(-self.logits), weights=weights))


def build_surface(problem: Problem) -> Surface:
    if isinstance(problem.baseline, StepBaseline):
        return StepSurface(problem)
    return ParametricSurface(problem, problem.baseline)


def point_of(surface: Surface, curves: Curves) -> Floats:
    """The point on this surface that is nearest to another fit of the same form."""
    return np.concatenate([curves.incidence.parameters, surface.latency_point(curves.latency)])


def first_point(surface: Surface, cured: float) -> Floats:
    """A point with no covariate effects, where this share of the last survivors is cured."""
    problem = surface.problem
    incidence = np.zeros(surface.slices[0].stop)
    if problem.has_cure and problem.offset is None:
        uncured = 1 - cured * kaplan_meier(problem.outcome).plateau
        incidence[0] = LINKS[problem.link].score(min(max(uncured, 1e-6), 0.95))
    return np.concatenate([incidence, surface.guess(cured * problem.has_cure)])


def random_points(surface: Surface, rng: np.random.Generator) -> Iterator[Floats]:
    """Plausible but scattered starting points, without end."""
    while True:
        point = first_point(surface, rng.uniform(0.05, 1.0))
        point[: surface.size] += rng.normal(0, 0.4, surface.size)
        point[surface.slices[0]][1:] *= 3
        yield point


def search(problem: Problem, start: Curves | None = None) -> Solution:
    """Maximise the likelihood, from an earlier fit of the same form if there is one."""
    surface = build_surface(problem)
    start = start or _pilot(surface)
    if start is not None:
        optimum = maximise(surface, point_of(surface, start))
        if optimum.converged:
            return Solution(surface, optimum)
    best = maximise(surface, first_point(surface, 0.7 if problem.tail == "exponential" else 0.9))
    if not isinstance(surface, StepSurface) or not best.converged:
        if not _is_sharp(surface, best):
            best = _best_of_many(surface, best)
    return Solution(surface, best)


def _best_of_many(surface: Surface, best: Optimum) -> Optimum:
    starts = random_points(surface, np.random.default_rng(0))
    tries = _RANDOM_STARTS if len(surface.problem.outcome) < 5 * _PILOT_ROWS else 0
    for point in [first_point(surface, 0.2), *(next(starts) for _ in range(tries))]:
        other = maximise(surface, point)
        if other.value > best.value + (1e-6 if best.converged else -1e-6):
            best = other
    return best


def _is_sharp(surface: Surface, optimum: Optimum, error: float = _SHARP_ERROR) -> bool:
    if not optimum.converged:
        return False
    return bool(np.linalg.eigvalsh(optimum.quadratic.information).min(initial=np.inf) > error**-2)


def _pilot(surface: Surface) -> Curves | None:
    """A start for many rows: the fit to a few thousand of them, spread evenly over time."""
    problem, outcome = surface.problem, surface.problem.outcome
    size = max(_PILOT_ROWS, 100 * surface.size, len(outcome) // 40)
    if len(outcome) < 4 * size:
        return None
    rows, weights = [], []
    for kind in (outcome.event, ~outcome.event):
        members = np.flatnonzero(kind)
        stride = max(1, 2 * len(members) // size)
        rows.append(members[np.argsort(outcome.time[members])[::-stride]])
        weights.append(outcome.weights[rows[-1]] * stride)
    some = problem.take(np.concatenate(rows), np.concatenate(weights))
    if isinstance(surface, ParametricSurface):
        some = replace(some, baseline=surface.family)
    pilot = search(some)
    # A category too rare for the pilot would start out on a plateau, and stay there.
    usable = _is_sharp(pilot.surface, pilot.optimum, 3 * np.sqrt(size / len(outcome)))
    return pilot.curves if usable else None

"""Finding the best optimum of one surface: good starts, and more of them when the data are weak."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
from scipy import special

from curemix.arrays import Floats
from curemix.data.subsamples import by_time
from curemix.errors import InputError
from curemix.fitting.newton import TOLERANCE, Optimum, Penalised, maximise
from curemix.fitting.problem import Problem
from curemix.fitting.surface import Surface, is_sparse
from curemix.likelihood.curves import Curves
from curemix.likelihood.incidence import LINKS
from curemix.likelihood.jet import Jet
from curemix.likelihood.protocols import Baseline

_DIRECTIONS = 200
_TRIED = 3
# Stands for π = 1, which promotion time cannot reach.
NEARLY_ALL = 0.995


class RegressionBaseline(Baseline, ABC):
    """A baseline with coefficients, and how they are fitted."""

    @abstractmethod
    def surface(self, problem: Problem) -> Surface:
        """The log-likelihood of these rows, as a function of the parameters."""

    def solve(self, problem: Problem, start: Curves | None) -> "Solution":
        """The estimates. One that overrides this must set `maximises_likelihood` to False."""
        return search(problem, start)


def _regression_of(problem: Problem) -> RegressionBaseline:
    if not isinstance(problem.baseline, RegressionBaseline):
        raise InputError("This needs a regression for the latency. Leave latency_learner= out.")
    return problem.baseline


def build_surface(problem: Problem) -> Surface:
    return _regression_of(problem).surface(problem)


def point_of(surface: Surface, curves: Curves) -> Floats:
    """The point on this surface that is nearest to another fit of the same form."""
    return np.concatenate([curves.incidence.parameters, surface.latency_point(curves.latency)])


def first_point(surface: Surface, cured: float) -> Floats:
    """A point with no covariate effects, where this share of the last survivors is cured."""
    problem = surface.problem
    incidence = np.zeros(surface.slices[0].stop)
    if problem.has_cure and problem.offset is None:
        uncured = 1 - cured * surface.estimate.plateau
        incidence[0] = LINKS[problem.link].score(min(max(uncured, 1e-6), 0.95))
    return np.concatenate([incidence, surface.guess(cured * problem.has_cure)])


def random_points(surface: Surface, rng: np.random.Generator) -> Iterator[Floats]:
    """Plausible but scattered starting points, without end."""
    while True:
        point = first_point(surface, rng.uniform(0.05, 1.0))
        point[: surface.size] += rng.normal(0, 0.5, surface.size)
        point[surface.slopes(0)] *= 3
        yield point


def corner_points(surface: Surface, nobody_cured: Floats, needed: float) -> Iterator[Floats]:
    """Starts at which a corner of the covariates that holds no event is cured, and nobody else is.

    With short follow-up these can top every finite optimum, and ordinary starts seldom lead to
    them. They are the best few of those that gain ``needed`` on a fit with nobody cured.
    """
    features, outcome = surface.problem.covariates.incidence, surface.problem.outcome
    logits = np.outer(special.logit([1e-9, NEARLY_ALL]), np.ones(len(outcome)))
    if_cured, as_fitted = surface.incidence_likelihood(nobody_cured).values(logits)
    worth = outcome.weights * (if_cured - as_fitted)
    axes = np.eye(features.shape[1])
    scattered = np.random.default_rng(0).normal(size=(_DIRECTIONS * (len(axes) > 1), len(axes)))
    directions = np.vstack([axes, -axes, scattered])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    edges = (features[outcome.event] @ directions.T).min(axis=0)
    gains = worth[~outcome.event] @ (features[~outcome.event] @ directions.T < edges)
    for best in np.argsort(-gains)[:_TRIED]:
        if gains[best] > needed:
            point = nobody_cured.copy()
            point[surface.slices[0]] = 15 * np.append(-edges[best], directions[best])
            yield point


_PILOT_ROWS = 1200
_MANY_ROWS = 20_000
# With every standardised parameter known this well, or with this many events for each, no mode
# is to be feared beyond those that the planned starts reach.
_SHARP_ERROR = 0.25
_AMPLE_EVENTS = 25
# Random starts where the data are weak, and where they are scant or another mode is a rival.
_FEW_STARTS, _MANY_STARTS = 6, 20
_SCANT_EVENTS = 10
# The rest are in log-likelihood units.
_RIVAL = 6.0
_ROUGH = 2e-3
_SAME = 0.02
_UNFINISHED = 0.2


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
        problem = self.surface.problem
        return logits_of(problem.link, problem.scores(self.optimum.point))

    @property
    def undetermined(self) -> Floats:
        """Directions of `Curves.parameters` that are flat, besides those of the surface."""
        return np.empty((len(self.curves.parameters), 0))

    @property
    def cure_fraction(self) -> float:
        """The mean probability of cure over the rows."""
        if not self.surface.problem.has_cure:
            return 0.0
        return float(self.surface.problem.outcome.subjects.mean(special.expit(-self.logits)))


def logits_of(link: str, scores: Floats) -> Floats:
    with np.errstate(all="ignore"):
        share = LINKS[link].share(Jet(scores))
    return share.log_uncured.value - share.log_cured.value


def solve(problem: Problem, start: Curves | None = None) -> Solution:
    """Maximise the likelihood under the problem's own tail.

    A step baseline's longer tails start from the zero tail's optimum. They also have far-off
    maxima where the two parts swap roles and next to nobody is cured, whose gain grows with the
    number of covariates and says nothing of the tail.
    """
    is_longer = problem.has_cure and problem.tail != "zero" and not problem.baseline.has_density
    if start is None and is_longer:
        start = solve(replace(problem, tail="zero", hold=None)).curves
    return _regression_of(problem).solve(problem, start)


def search(problem: Problem, start: Curves | None = None) -> Solution:
    """Maximise the likelihood, from an earlier fit of the same form if there is one."""
    surface = build_surface(problem)
    if start is not None and (optimum := _refine(surface, point_of(surface, start))).converged:
        return Solution(surface, optimum)
    return Solution(surface, _modes(surface)[0])


def _refine(surface: Surface, point: Floats) -> Optimum:
    # Each evaluation counts with many rows, and this is still a thousandth of a standard error.
    return maximise(
        surface, point, 1e-6 if len(surface.problem.outcome) > _MANY_ROWS else TOLERANCE
    )


def _modes(surface: Surface) -> list[Optimum]:
    """The optima that were found, best first."""
    modes = [_refine(surface, point_of(surface, curves)) for curves in _pilots(surface)]
    if not modes and has_thin_levels(surface.problem):
        return [_refine(surface, first_point(surface, 0.9))]
    rough = [] if any(mode.converged for mode in modes) else _distinct(_explore(surface))
    # Finishing a fit raises its value, so the next may then be worth finishing too.
    while rough and (not modes or rough[0].value > max(one.value for one in modes) - _UNFINISHED):
        modes.append(_refine(surface, rough.pop(0).point))
    return sorted(modes, key=lambda one: -one.value) + rough


def _explore(surface: Surface) -> list[Optimum]:
    """Maximise roughly from several starts.

    A covariate can lower risk by curing or by delaying, and each account may be a mode, however
    sharp. So one start lets the incidence explain all it can, one the latency, and one turns the
    best incidence round. With no cure or no covariate there is no such choice, so two starts that
    agree are enough.
    """
    problem, incidence, latency = surface.problem, surface.slopes(0), surface.slopes(1)

    def rough(point: Floats, held: slice = slice(0, 0)) -> Optimum:
        if held.start < held.stop:
            point = maximise(_holding(surface, point, held), point, 1.0, 4).point
        return maximise(surface, point, _ROUGH, 50)

    is_step, has_slopes = not problem.baseline.has_density, incidence.start < incidence.stop
    # There the cured are as good as seen, or the fit is Kaplan–Meier.
    is_seen = problem.hold is not None or (
        is_step and (problem.tail == "zero" or surface.size == 1)
    )
    is_easy = not problem.has_cure or is_seen
    found = [rough(first_point(surface, 0.9), slice(0, 0) if is_easy else latency)]
    if is_easy and _is_well_determined(surface, found[0]):
        return found
    found.append(rough(first_point(surface, 0.25), incidence))
    if (not problem.has_cure or not _has_covariates(problem)) and _agree(surface, found):
        return found
    if has_slopes:
        turned = first_point(surface, 0.4)
        turned[incidence] = -np.clip(_distinct(found)[0].point[incidence], -1.5, 1.5)
        found.append(rough(turned, incidence))
    if len(problem.outcome) > _MANY_ROWS or surface.is_sparse:
        return found
    starts = random_points(surface, np.random.default_rng(0))
    fewest = _MANY_STARTS if _events_a_parameter(surface) < _SCANT_EVENTS else _FEW_STARTS
    for tries, point in enumerate(islice(starts, _MANY_STARTS)):
        best, *others = _distinct(found)
        rivalled = any(one.converged and one.value > best.value - _RIVAL for one in others)
        if not rivalled and (tries >= fewest or _is_well_determined(surface, best)):
            break
        found.append(rough(point))
    if has_slopes and problem.offset is None and not (is_step and problem.tail == "exponential"):
        best = _distinct(found)[0]
        if not _is_well_determined(surface, best):
            steeper = best.point.copy()
            steeper[surface.slices[0]] *= 5
            found.append(rough(steeper))
        if not (is_step or problem.hold):
            point = first_point(surface, 0.0)
            point[0] = LINKS[problem.link].score(NEARLY_ALL)
            plain = maximise(_holding(surface, point, surface.slices[0]), point, 0.1, 10)
            needed = best.value - plain.value - _RIVAL
            found += map(rough, corner_points(surface, plain.point, needed))
    return found


def _has_covariates(problem: Problem) -> bool:
    return any(matrix.shape[1] for matrix in problem.covariates.matrices)


def _agree(surface: Surface, found: list[Optimum]) -> bool:
    """Whether every start led to one maximum, on events that are not scant."""
    is_one = len(_distinct(found)) == 1 and all(one.converged for one in found)
    return is_one and _events_a_parameter(surface) >= _SCANT_EVENTS


def has_thin_levels(problem: Problem) -> bool:
    """Whether there are many levels, with few events each.

    Each then has modes and boundaries of its own, and no start is better for all of them at once.
    """
    outcome, matrices = problem.outcome, (problem.covariates.incidence, problem.covariates.latency)
    columns = sum(matrix.shape[1] for matrix in matrices)
    return is_sparse(*matrices) and float(outcome.weights @ outcome.event) < _AMPLE_EVENTS * columns


def _holding(surface: Surface, anchor: Floats, held: slice) -> Penalised:
    stiffness = np.zeros(surface.size)
    stiffness[held] = 100 * surface.problem.outcome.weights.sum()
    return Penalised(surface, stiffness, anchor[: surface.size])


def _distinct(optima: list[Optimum]) -> list[Optimum]:
    """One optimum for each height, the highest first."""
    kept: list[Optimum] = []
    for one in sorted(optima, key=lambda one: -one.value):
        if not kept or one.value < kept[-1].value - _SAME:
            kept.append(one)
    return kept


def _events_a_parameter(surface: Surface) -> float:
    outcome = surface.problem.outcome
    return float(outcome.weights @ outcome.event) / max(surface.size, 1)


def _is_well_determined(surface: Surface, optimum: Optimum) -> bool:
    ample = _events_a_parameter(surface) > _AMPLE_EVENTS
    return is_sharp(optimum, 4 * _SHARP_ERROR if ample else _SHARP_ERROR)


def is_sharp(optimum: Optimum, error: float) -> bool:
    if not optimum.converged:
        return False
    return bool(np.linalg.eigvalsh(optimum.quadratic.information).min(initial=np.inf) > error**-2)


def _pilots(surface: Surface) -> list[Curves]:
    """Starts for many rows: the best fits to some of them."""
    problem, outcome = surface.problem, surface.problem.outcome
    size = max(_PILOT_ROWS, 150 * surface.size, len(outcome) // 30)
    if len(outcome) < 5 * size:
        return []
    some = replace(problem.take(*by_time(outcome, size)), baseline=surface.baseline)
    pilot, scale = build_surface(some), len(outcome) / size
    modes = _modes(pilot)
    # A category too rare for the pilot would start out on a plateau, and stay there.
    if not is_sharp(modes[0], 3 / np.sqrt(scale)):
        return []
    rivals = [one for one in _distinct(modes)[:3] if one.value > modes[0].value - _RIVAL * scale]
    return [pilot.curves(one.point) for one in rivals if one.converged]

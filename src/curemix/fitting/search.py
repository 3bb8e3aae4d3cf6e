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
from curemix.fitting.newton import NEWTON_TOLERANCE, Optimum, Penalised, maximise
from curemix.fitting.problem import Problem
from curemix.fitting.surface import Surface, is_sparse
from curemix.likelihood.curves import Curves
from curemix.likelihood.incidence import LINKS
from curemix.likelihood.jet import Jet
from curemix.likelihood.protocols import Baseline
from curemix.likelihood.rows import IncidenceLikelihood

# Stands for π = 1, which promotion time cannot reach.
_ALL_UNCURED = 0.995
# Corners of the covariates are sought in so many random directions, and the best few are tried.
_CORNER_DIRECTIONS, _CORNERS_TRIED = 200, 3
# A pilot fit to at least this many rows gives the starts for data five times as large.
_SEARCH_PILOT_ROWS = 1200
# With more rows than this there are no random starts, and the tolerance is wider.
_LARGE_SAMPLE_ROWS = 20_000
# Random starts are skipped if every standardised parameter has a standard error below this. With
# this many events for each parameter, four times that error is allowed.
_SHARP_ERROR, _AMPLE_EVENTS = 0.25, 25
# Random starts go on until at most this share of starts is expected to lead to a mode not yet seen.
_UNEXPLORED_SHARE, _MOST_STARTS = 0.05, 20
# With fewer events than this for each parameter, even a model with no covariates gets them.
_SCANT_EVENTS = 10
# In log-likelihood: a mode this near the best prompts more starts, and two modes this near each
# other count as the same.
_RIVAL_GAP, _SAME_MODE_GAP = 6.0, 0.02
# A rough fit stops at this gain a step, and may then be this far short of its maximum.
_ROUGH_TOLERANCE, _ROUGH_SHORTFALL = 2e-3, 0.2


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
    logits = np.outer(special.logit([1e-9, _ALL_UNCURED]), np.ones(len(outcome)))
    if_cured, as_fitted = surface.incidence_likelihood(nobody_cured).values(logits)
    worth = outcome.weights * (if_cured - as_fitted)
    axes = np.eye(features.shape[1])
    count = _CORNER_DIRECTIONS if len(axes) > 1 else 0
    scattered = np.random.default_rng(0).normal(size=(count, len(axes)))
    directions = np.vstack([axes, -axes, scattered])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    edges = (features[outcome.event] @ directions.T).min(axis=0)
    gains = worth[~outcome.event] @ (features[~outcome.event] @ directions.T < edges)
    for best in np.argsort(-gains)[:_CORNERS_TRIED]:
        if gains[best] > needed:
            point = nobody_cured.copy()
            point[surface.slices[0]] = 15 * np.append(-edges[best], directions[best])
            yield point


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

    def likelihood(self) -> IncidenceLikelihood:
        """As a function of each row's logit, at this latency."""
        return self.surface.incidence_likelihood(self.optimum.point)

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
    if start is not None and (optimum := _refine(surface, surface.point_of(start))).converged:
        return Solution(surface, optimum)
    return Solution(surface, _modes(surface)[0])


def _refine(surface: Surface, point: Floats) -> Optimum:
    # Each evaluation counts with many rows, and this is still a thousandth of a standard error.
    is_large = len(surface.problem.outcome) > _LARGE_SAMPLE_ROWS
    return maximise(surface, point, 1e-6 if is_large else NEWTON_TOLERANCE)


def _modes(surface: Surface) -> list[Optimum]:
    """The optima that were found, best first."""
    modes = [_refine(surface, surface.point_of(curves)) for curves in _pilots(surface)]
    if not modes and has_thin_levels(surface.problem):
        return [_refine(surface, first_point(surface, 0.9))]
    rough = [] if any(mode.converged for mode in modes) else _distinct(_explore(surface))
    # Refine each that could still turn out best. Of climbs that never ended, one is enough.
    rough = rough[:1] + [one for one in rough[1:] if one.converged]
    while rough and all(rough[0].value > one.value - _ROUGH_SHORTFALL for one in modes):
        modes.append(_refine(surface, rough.pop(0).point))
    return sorted(modes, key=lambda one: -one.value) + rough


def _explore(surface: Surface) -> list[Optimum]:
    """Maximise roughly from several starts.

    A covariate can lower risk by curing or by delaying, and each explanation may be a local
    maximum. So one start lets the incidence explain all it can, one the latency, and one reverses
    the signs of the best incidence slopes. With no cure or no covariate there is no such choice, so
    two starts that agree are enough.
    """
    problem, incidence, latency = surface.problem, surface.slopes(0), surface.slopes(1)

    def rough(point: Floats, held: slice = slice(0, 0)) -> Optimum:
        if held.start < held.stop:
            point = maximise(_holding(surface, point, held), point, 1.0, 4).point
        return maximise(surface, point, _ROUGH_TOLERANCE, 50)

    is_step, has_slopes = not problem.baseline.has_density, incidence.start < incidence.stop
    # One start may be enough without cure, with the cure fraction held, or for a step baseline
    # whose zero tail shows who is cured or which has no covariates, and so is Kaplan–Meier.
    is_plain_step = is_step and (problem.tail == "zero" or surface.size == 1)
    is_easy = not problem.has_cure or problem.hold is not None or is_plain_step
    found = [rough(first_point(surface, 0.9), slice(0, 0) if is_easy else latency)]
    if is_easy and _is_well_determined(surface, found[0]):
        return found
    found.append(rough(first_point(surface, 0.25), incidence))
    has_two_accounts = problem.has_cure and any(one.shape[1] for one in problem.covariates.matrices)
    is_scant = _events_a_parameter(surface) < _SCANT_EVENTS
    agree = len(_distinct(found)) == 1 and all(one.converged for one in found)
    if agree and not (has_two_accounts or is_scant):
        return found
    if has_slopes:
        turned = first_point(surface, 0.4)
        turned[incidence] = -np.clip(_distinct(found)[0].point[incidence], -1.5, 1.5)
        found.append(rough(turned, incidence))
    if len(problem.outcome) > _LARGE_SAMPLE_ROWS or surface.is_sparse:
        return found
    starts = random_points(surface, np.random.default_rng(0))
    for point in islice(starts, _MOST_STARTS):
        best, *others = _distinct(found)
        rivals = sum(one.converged and one.value > best.value - _RIVAL_GAP for one in others)
        # Boender and Rinnooy Kan's (1987) posterior mean of that share.
        unexplored = (rivals + 1) * (rivals + 2) / (len(found) * (len(found) - 1))
        if unexplored < _UNEXPLORED_SHARE or (not rivals and _is_well_determined(surface, best)):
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
            point[0] = LINKS[problem.link].score(_ALL_UNCURED)
            plain = maximise(_holding(surface, point, surface.slices[0]), point, 0.1, 10)
            needed = best.value - plain.value - _RIVAL_GAP
            found += map(rough, corner_points(surface, plain.point, needed))
    return found


def has_thin_levels(problem: Problem) -> bool:
    """Whether there are many levels, with few events each.

    Each then has modes and boundaries of its own, and no start is better for all of them at once.
    """
    outcome, matrices = problem.outcome, (problem.covariates.incidence, problem.covariates.latency)
    columns = sum(matrix.shape[1] for matrix in matrices)
    return is_sparse(*matrices) and float(outcome.weights @ outcome.event) < _AMPLE_EVENTS * columns


def _holding(surface: Surface, anchor: Floats, held: slice) -> Penalised:
    """The surface with a ridge so stiff that these parameters stay at the ``anchor``."""
    stiffness = np.zeros(surface.size)
    stiffness[held] = 100 * surface.problem.outcome.weights.sum()
    return Penalised(surface, np.diag(stiffness), anchor[: surface.size])


def _distinct(optima: list[Optimum]) -> list[Optimum]:
    """One optimum for each height, the highest first."""
    kept: list[Optimum] = []
    for one in sorted(optima, key=lambda one: -one.value):
        if not kept or one.value < kept[-1].value - _SAME_MODE_GAP:
            kept.append(one)
    return kept


def _events_a_parameter(surface: Surface) -> float:
    outcome = surface.problem.outcome
    return float(outcome.weights @ outcome.event) / max(surface.size, 1)


def _is_well_determined(surface: Surface, optimum: Optimum) -> bool:
    ample = _events_a_parameter(surface) > _AMPLE_EVENTS
    return _is_sharp(optimum, 4 * _SHARP_ERROR if ample else _SHARP_ERROR)


def _is_sharp(optimum: Optimum, error: float) -> bool:
    """Whether it converged, with a smaller standard error than this in every direction."""
    if not optimum.converged:
        return False
    return bool(np.linalg.eigvalsh(optimum.quadratic.information).min(initial=np.inf) > error**-2)


def _pilots(surface: Surface) -> list[Curves]:
    """Starts for many rows: the best fits to some of them."""
    problem, outcome = surface.problem, surface.problem.outcome
    size = max(_SEARCH_PILOT_ROWS, 150 * surface.size, len(outcome) // 30)
    if len(outcome) < 5 * size:
        return []
    some = problem.take(*by_time(outcome, problem.covariates, size))
    pilot, scale = build_surface(replace(some, baseline=surface.baseline)), len(outcome) / size
    modes = _modes(pilot)
    # A category too rare for the pilot would start out on a plateau, and stay there.
    if not _is_sharp(modes[0], 3 / np.sqrt(scale)):
        return []
    least, best = modes[0].value - _RIVAL_GAP * scale, _distinct(modes)[:3]
    return [pilot.curves(one.point) for one in best if one.converged and one.value > least]

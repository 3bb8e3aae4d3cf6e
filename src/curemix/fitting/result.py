"""The result of a fit, which holds none of the rows, and the fitters that give one.

`NewtonFitter` is maximum likelihood, with a covariance from the observed information. The fitters
for penalties and learners have files of their own, and share `RecodedProblem`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from curemix.arrays import Bools, Floats, Ints
from curemix.data.covariates import Spells, timing_columns
from curemix.data.encoding import Encoder
from curemix.data.level_coding import Recoded, recode
from curemix.fitting.newton import FLAT_INFORMATION
from curemix.fitting.problem import Hold, Problem
from curemix.fitting.search import Solution, logits_of, solve
from curemix.learners.fitted_scores import RecodedScore
from curemix.likelihood.curves import Curves
from curemix.likelihood.incidence import LearnedIncidence, cure_of
from curemix.likelihood.notes import Note
from curemix.likelihood.protocols import Tail
from curemix.tail.follow_up import FollowUp


@dataclass(frozen=True)
class ParameterUncertainty:
    """Of `Curves.parameters`.

    Attributes
    ----------
    covariance
        None where the likelihood gives none: a learner, a penalty, or the rank-based AFT.
    flat
        A column for each direction in which the likelihood is level, because its maximum is at
        infinity or the data say nothing. The covariance leaves these directions out.
    way_back
        For an incidence on its boundary: two shifts of its parameters, which cost 1 and e units of
        log-likelihood for each such direction.
    """

    covariance: Floats | None
    flat: Floats
    way_back: Floats | None = None

    def unbounded(self, gradients: Floats) -> Bools:
        """Whether each function of the parameters, given by a row, moves along a flat direction."""
        along = np.linalg.norm(gradients @ self.flat, axis=-1)
        return np.asarray(along > 1e-3 * np.linalg.norm(gradients, axis=-1))

    def standard_errors(self, gradients: Floats) -> Floats:
        """By the delta method: infinite if unbounded, and NaN with no covariance."""
        errors = np.full(gradients.shape[:-1], np.nan)
        if self.covariance is not None:
            errors = np.sqrt(np.maximum((gradients @ self.covariance * gradients).sum(-1), 0))
        return np.where(self.unbounded(gradients), np.inf, errors)


@dataclass(frozen=True)
class Fit:
    """The estimates and their uncertainty.

    Attributes
    ----------
    cure_fraction, cure_fraction_se
        The mean probability of cure over the training rows. Its error allows for the parameters,
        and for those rows being a sample.
    tail, hold
        As in the `Problem` that was solved.
    follow_up
        What follow-up alone says. None for a quick fit, or one that was saved without it.
    settings
        What a learner or a penalty chose, by name.
    notes
        For the summary, such as why a learner chose as it did.
    clusters
        How many the subjects were in, or 0 if they were independent.
    """

    curves: Curves
    log_likelihood: float
    converged: bool
    uncertainty: ParameterUncertainty
    cure_fraction: float
    cure_fraction_se: float = np.nan
    settings: tuple[tuple[str, object], ...] = ()
    notes: tuple[Note, ...] = ()
    tail: Tail = None
    hold: Hold | None = None
    follow_up: FollowUp | None = None
    clusters: int = 0

    @property
    def n_parameters(self) -> float:
        """The k of AIC and BIC. NaN with no covariance, since this is then no plain maximum."""
        if self.uncertainty.covariance is None:
            return np.nan
        return len(self.curves.incidence.parameters) + self.curves.latency.n_parameters


def learned_fit(problem: Problem, curves: Curves, value: float, settled: bool, flat: Floats) -> Fit:
    """A fit with no covariance. A flat direction that moves none of its parameters is dropped."""
    uncertainty = ParameterUncertainty(None, flat[:, np.linalg.norm(flat, axis=0) > 1e-3])
    cure = float(problem.outcome.subjects.mean(curves.cure(problem.covariates)))
    return Fit(curves, value, settled, uncertainty, cure)


class Fitter(ABC):
    """Serves one set of rows, which it may be asked to fit under several tails and holds."""

    def fit(self, problem: Problem, start: Curves | None = None) -> Fit:
        """``start`` is a plain regression under the same tail, for a fitter that can use one."""
        return replace(self._fit(problem, start), tail=problem.imposed_tail, hold=problem.hold)

    def fit_in_folds(self, problem: Problem, fold: Ints) -> tuple[Fit, Floats]:
        """A fit, and each row's chance of being uncured: out of these folds, if it is learned."""
        fit = self.fit(problem)
        return fit, 1 - fit.curves.cure(problem.covariates)

    def regression(self, problem: Problem) -> Problem | None:
        """The rows with covariates that a plain regression can bear, to judge the tail by."""
        return problem

    @abstractmethod
    def _fit(self, problem: Problem, start: Curves | None) -> Fit: ...


@dataclass(frozen=True)
class RecodedProblem:
    """What a penalty or a learner is fitted to: with a column for every level of a category."""

    problem: Problem
    incidence: Recoded
    latency: Recoded
    shape: Recoded

    @classmethod
    def of(cls, problem: Problem, encoder: Encoder, shrunk: Sequence[Bools]) -> Self:
        """``shrunk`` marks the restrained columns of the first parts; the others have none."""
        given = problem.covariates
        matrices, outcome = (given.incidence, *timing_columns(given)), problem.outcome
        by_row = outcome
        if given.episodes is not None:
            spells = Spells.of(outcome, given)
            by_row = outcome.take(spells.subject, spells.shares(outcome.weights))
        masks = [*shrunk, *(np.zeros(one.shape[1], dtype=bool) for one in matrices[len(shrunk) :])]
        outcomes = outcome, by_row, by_row
        incidence, latency, shape = map(recode, encoder.parts, matrices, masks, outcomes)
        if problem.baseline.strata is not None:  # its columns only tell the strata apart
            shape = Recoded(matrices[2], encoder.shape.design.names, masks[2], len(masks[2]))
        parts = {"incidence": incidence.matrix, "latency": latency.matrix, "shape": shape.matrix}
        return cls(problem.with_columns(**parts), incidence, latency, shape)

    def slopes(self, curves: Curves) -> tuple[Floats, Floats]:
        """A regression's slopes, for the design's columns."""
        incidence, latency = curves.slopes
        return self.incidence.slopes(incidence), self.latency.slopes(latency)

    def restore(self, fit: Fit) -> Fit:
        """The same fit, for the design's columns. It must have no covariance."""
        curves, flat = fit.curves.mapped(self._curves, fit.uncertainty.flat)
        uncertainty = replace(fit.uncertainty, flat=flat / np.linalg.norm(flat, axis=0))
        return replace(fit, curves=curves, uncertainty=uncertainty)

    def _curves(self, curves: Curves) -> Curves:
        incidence, latency = curves.incidence, curves.latency
        if self.shape.recoding:
            latency = latency.with_shape_slopes(self.shape.slopes(latency.shape_slopes))
        latency = latency.with_slopes(self.latency.slopes(latency.slopes))
        if not isinstance(incidence, LearnedIncidence):
            incidence = incidence.with_slopes(self.incidence.slopes(incidence.slopes))
        elif recoding := self.incidence.recoding:
            incidence = LearnedIncidence(RecodedScore(incidence.score, recoding))
        return Curves(incidence, latency, curves.structure)


@dataclass(frozen=True)
class NewtonFitter(Fitter):
    """Maximum likelihood, near an ``earlier`` fit if given. ``quick`` leaves out the covariance."""

    earlier: Fit | None = None
    quick: bool = False

    def _fit(self, problem: Problem, start: Curves | None) -> Fit:
        if start is None or start.latency.baseline != problem.baseline:
            earlier = self.earlier
            start = earlier.curves if earlier and earlier.tail == problem.imposed_tail else None
        return fit_regression(problem, solve(problem, start), quick=self.quick)


def fit_regression(problem: Problem, solution: Solution, *, quick: bool = False) -> Fit:
    """A solution with its uncertainty. ``quick`` leaves out the covariance."""
    curves, optimum = solution.curves, solution.optimum
    has_covariance = problem.baseline.maximises_likelihood and not quick
    uncertainty = measure_uncertainty(solution, covariance=has_covariance)
    error = _cure_fraction_error(problem, curves, uncertainty)
    return Fit(curves, optimum.value, optimum.converged, uncertainty, solution.cure_fraction, error)


def measure_uncertainty(solution: Solution, *, covariance: bool) -> ParameterUncertainty:
    surface, optimum = solution.surface, solution.optimum
    count = len(solution.curves.parameters)
    if not optimum.quadratic.finite:
        return ParameterUncertainty(None, np.empty((count, 0)))
    curvatures, axes = np.linalg.eigh(surface.information(optimum))
    curved = curvatures > FLAT_INFORMATION
    if not curved.all():
        # At the limit of its family a distribution may end abruptly. The likelihood then has a
        # kink, whose curvature is no measure of an estimate's error.
        curved &= curvatures * FLAT_INFORMATION < surface.problem.outcome.weights.sum()
    flat = np.pad(axes[:, ~curved], ((0, count - surface.size), (0, 0)))
    flat = np.hstack([flat, solution.undetermined])
    if not covariance:
        return ParameterUncertainty(None, flat)
    root = axes[:, curved] / np.sqrt(curvatures[curved])
    with np.errstate(all="ignore"):
        spread = surface.spread(optimum.point, root)
    return ParameterUncertainty(spread, flat, _way_back(solution, axes[:, ~curved]))


def _way_back(solution: Solution, flat: Floats) -> Floats | None:
    """`ParameterUncertainty.way_back`, from the likelihood along a line from infinity towards 0."""
    surface, point = solution.surface, solution.optimum.point
    problem, own = surface.problem, surface.slices[0]
    back = -flat[own] @ (point[own] @ flat[own])
    if not np.linalg.norm(back) > 1:
        return None
    likelihood, shares = solution.likelihood(), np.linspace(0, 1, 33)
    values = np.zeros(len(shares))
    with np.errstate(all="ignore"):
        for k, share in enumerate(shares):
            logits = logits_of(problem.link, problem.scores(point[own] + share * back))
            values[k] = problem.outcome.weights @ likelihood.values(logits)
    costs = np.maximum.accumulate(values[0] - values) / (flat[own] ** 2).sum()
    return np.outer(np.interp([0, 1], np.log(costs + 1e-300), shares), back)


def _cure_fraction_error(
    problem: Problem, curves: Curves, uncertainty: ParameterUncertainty
) -> float:
    """By the delta method, with the sampling error of the covariates."""
    if uncertainty.covariance is None or not curves.incidence.is_linear:
        return np.nan
    if problem.hold is not None:
        return problem.hold.error
    # At a boundary the gradient vanishes, so the delta method would take those rows' cure as known.
    coefficients = np.eye(len(curves.incidence.parameters), len(curves.parameters))
    if uncertainty.unbounded(coefficients).any():
        return np.inf
    weights, features = problem.outcome.weights, problem.covariates.incidence
    cures = cure_of(curves.incidence.link, curves.incidence.predictor(features))
    cure, slopes = cures.value, cures.first[0] * weights / weights.sum()
    gradient = np.concatenate([[slopes.sum()], slopes @ features, 0 * curves.latency.parameters])
    subjects = problem.outcome.subjects
    sampling = subjects.variance_from(cure - subjects.mean(cure))
    return float(np.hypot(uncertainty.standard_errors(gradient), np.sqrt(sampling)))

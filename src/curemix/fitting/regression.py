"""Fitting a regression cure model: the optimum, and its covariance."""

from dataclasses import dataclass

import numpy as np

from curemix.arrays import Floats
from curemix.fitting.newton import FLAT_INFORMATION
from curemix.fitting.problem import Problem
from curemix.fitting.result import Fit, Fitter, ParameterUncertainty
from curemix.fitting.search import Solution, logits_of, solve
from curemix.likelihood.curves import Curves
from curemix.likelihood.incidence import cure_of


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

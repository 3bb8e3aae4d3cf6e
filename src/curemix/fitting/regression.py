"""Fitting a regression cure model: the tail rule, the optimum, and its covariance."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from curemix.arrays import Floats
from curemix.fitting.aft import solve_aft
from curemix.fitting.newton import FLAT
from curemix.fitting.problem import Problem
from curemix.fitting.result import Fit, TailOption, Uncertainty
from curemix.fitting.search import Solution, search
from curemix.incidence.fitted import LinearIncidence
from curemix.incidence.links import LINKS
from curemix.latency.step import Tail
from curemix.numerics.jet import Jet, exp
from curemix.prediction.curves import Curves

TAILS: tuple[Tail, ...] = ("zero", "exponential")
# Twice the log-likelihood that the exponential tail must gain. It is a yardstick, not a test:
# taken lightly, that tail can halve a cure fraction with next to no support in the data.
TAIL_YARDSTICK = 10.8


def solve(problem: Problem, start: Curves | None = None) -> Solution:
    """Maximise the likelihood under the problem's own tail."""
    return solve_aft(problem, start) if problem.is_rank_based else search(problem, start)


def choose_tail(log_likelihoods: Mapping[Tail, float]) -> Tail:
    gain = 2 * (log_likelihoods["exponential"] - log_likelihoods["zero"])
    return "exponential" if gain > TAIL_YARDSTICK else "zero"


def settle_tail(
    problem: Problem, solver: Callable[[Problem], Solution] = solve, *, quick: bool = False
) -> tuple[Solution, tuple[TailOption, ...]]:
    """Solve under both tails, and keep the problem's own or else the one that the data choose.

    ``quick`` skips the other tail when there is no choice to make.
    """
    if not problem.has_tail or (quick and problem.tail):
        return solver(problem), ()
    solutions = {tail: solver(replace(problem, tail=tail)) for tail in TAILS}
    judges = solutions
    if not (problem.tail or problem.grouped):
        # Breslow's form loses probability on tied times, which a long tail would make up for.
        judges = {tail: solver(replace(problem, tail=tail, grouped=True)) for tail in TAILS}
    tail = problem.tail or choose_tail({key: one.optimum.value for key, one in judges.items()})
    options = tuple(
        TailOption(str(key), judges[key].optimum.value, one.cure_fraction)
        for key, one in solutions.items()
    )
    return solutions[tail], options


def fit_regression(problem: Problem, start: Curves | None = None, *, quick: bool = False) -> Fit:
    """Fit by Newton's method. ``quick`` leaves out the covariance and the other tail.

    ``start`` is a fit of the same form, with the problem's own tail, to similar rows.
    """
    solution, tails = settle_tail(
        problem, lambda one: solve(one, start if one.tail == problem.tail else None), quick=quick
    )
    curves, optimum = solution.curves, solution.optimum
    uncertainty = measure_uncertainty(solution, covariance=not (quick or problem.is_rank_based))
    error = _cure_fraction_error(problem, curves, uncertainty)
    return Fit(
        curves, optimum.value, optimum.converged, uncertainty, solution.cure_fraction, error, tails
    )


def measure_uncertainty(solution: Solution, *, covariance: bool) -> Uncertainty:
    surface, optimum = solution.surface, solution.optimum
    count = len(solution.curves.parameters)
    if not optimum.quadratic.finite:
        return Uncertainty(None, np.empty((count, 0)))
    curvatures, axes = np.linalg.eigh(optimum.quadratic.information)
    curved = curvatures > FLAT
    flat = np.pad(axes[:, ~curved], ((0, count - surface.size), (0, 0)))
    flat = np.hstack([flat, solution.undetermined])
    if not covariance:
        return Uncertainty(None, flat)
    with np.errstate(all="ignore"):
        spread = surface.spread(optimum.point, axes[:, curved] / np.sqrt(curvatures[curved]))
    return Uncertainty(spread, flat)


def mean_cure(
    incidence: LinearIncidence, features: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """Each row's probability of cure, and the gradient of their mean in the coefficients."""
    with np.errstate(all="ignore"):
        cure = exp(
            LINKS[incidence.link].share(Jet.variable(incidence.score(features), 0)).log_cured
        )
    slopes = cure.first[0] * weights / weights.sum()
    return cure.value, np.append(slopes.sum(), slopes @ features)


def _cure_fraction_error(problem: Problem, curves: Curves, uncertainty: Uncertainty) -> float:
    if uncertainty.covariance is None or not isinstance(curves.incidence, LinearIncidence):
        return np.nan
    # At a boundary the gradient vanishes, so the delta method would take those rows' cure as known.
    if uncertainty.unbounded(
        np.eye(len(curves.incidence.parameters), len(curves.parameters))
    ).any():
        return np.inf
    weights = problem.outcome.weights
    cure, gradient = mean_cure(curves.incidence, problem.covariates.incidence, weights)
    gradient = np.pad(gradient, (0, len(curves.latency.parameters)))
    deviations = (cure - np.average(cure, weights=weights)) / weights.sum()
    sampling = (weights**2 if problem.outcome.sampled else weights) @ deviations**2
    return float(np.hypot(uncertainty.standard_errors(gradient), np.sqrt(sampling)))

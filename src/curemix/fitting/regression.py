"""Fitting a regression cure model: the tail rule, the optimum, and its covariance."""

from collections.abc import Mapping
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
    """Maximise the likelihood under the problem's own tail.

    The exponential tail is climbed from the zero tail's optimum. It also has far-off peaks where
    the two parts swap roles and next to nobody is cured, whose gain grows with the number of
    covariates and says nothing of the tail.
    """
    if start is None and problem.tail == "exponential":
        start = solve(replace(problem, tail="zero")).curves
    return solve_aft(problem, start) if problem.is_rank_based else search(problem, start)


def solve_both_tails(problem: Problem) -> dict[Tail, Solution]:
    zero = solve(replace(problem, tail="zero"))
    return {"zero": zero, "exponential": solve(replace(problem, tail="exponential"), zero.curves)}


def choose_tail(log_likelihoods: Mapping[Tail, float]) -> Tail:
    gain = 2 * (log_likelihoods["exponential"] - log_likelihoods["zero"])
    return "exponential" if gain > TAIL_YARDSTICK else "zero"


def settle_tail(problem: Problem) -> tuple[Solution, tuple[TailOption, ...]]:
    """Solve under both tails, and keep the problem's own or else the one that the data choose."""
    if not problem.has_tail:
        return solve(problem), ()
    solutions = judges = solve_both_tails(problem)
    if not (problem.tail or problem.grouped):
        # Breslow's form loses probability on tied times, which a long tail would make up for.
        judges = solve_both_tails(replace(problem, grouped=True))
    tail = problem.tail or choose_tail({key: one.optimum.value for key, one in judges.items()})
    options = tuple(
        TailOption(str(key), judges[key].optimum.value, one.cure_fraction)
        for key, one in solutions.items()
    )
    return solutions[tail], options


def fit_regression(problem: Problem, start: Curves | None = None, *, quick: bool = False) -> Fit:
    """Fit by Newton's method. ``quick`` leaves out the covariance and the other tail.

    A quick fit begins at ``start``: one of the same form and tail, to similar rows.
    """
    if quick and (problem.tail or not problem.has_tail):
        solution, tails = solve(problem, start), tuple[TailOption, ...]()
    else:
        solution, tails = settle_tail(problem)
    curves, optimum = solution.curves, solution.optimum
    uncertainty = measure_uncertainty(solution, covariance=not (quick or problem.is_rank_based))
    error = _cure_fraction_error(problem, curves, uncertainty)
    notes = (
        f"A peak on the boundary is {solution.passed_over:.1f} higher in log-likelihood. It was "
        "passed over, because there the spline levels off and stands in for the cured.",
    ) * (solution.passed_over > 1e-3)
    cure = solution.cure_fraction
    return Fit(curves, optimum.value, optimum.converged, uncertainty, cure, error, tails, (), notes)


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

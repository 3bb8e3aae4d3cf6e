"""What the covariates say of the tail.

Those whose events come fast reach their plateau early, so a regression has a profile likelihood
for the cure fraction. But a wrong formula is also relieved by a longer tail. So the evidence is
tempered, and enters as a robust mixture does (Schmidli et al. 2014): where it conflicts with the
life table, it loses its say.
"""

from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicSpline

from curemix.arrays import Floats
from curemix.core.curves import Curves
from curemix.data.spells import first_rows, without_shape
from curemix.data.thinning import by_time
from curemix.fitting.fitter import Fitter
from curemix.fitting.newton import maximise
from curemix.fitting.problem import Hold, Problem
from curemix.fitting.search import Solution, has_thin_levels
from curemix.fitting.starts import build_surface, first_point, point_of
from curemix.latency.cox import Cox
from curemix.tail.follow_up import FollowUp

# The covariates are asked on about this many rows. A fault in the formula gains with every row, so
# more would only find smaller faults.
_MOST_ROWS, _ROWS_A_COLUMN = 1500, 100
_NODES = np.array([0.0, 0.1, 0.25, 0.5, 1.0])
_POWER, _TRUST = 0.5, 0.8
# With less doubt than this about the tail, as a share of the events, nothing is left to settle.
_SETTLED = 0.05
# In log-likelihood: what a fit may leave, what a rough one may, and a fall that ends the walk.
_GAIN, _ROUGH_GAIN, _RULED_OUT = 0.05, 0.5, 15.0


def ask_covariates(
    problem: Problem, fitter: Fitter, follow_up: FollowUp
) -> tuple[Floats | None, Curves | None]:
    """`FollowUp.evidence`, and a Cox regression near the estimate, to start a fit from."""
    least, plateau = max(float(follow_up.ratios[2]), 0.05), follow_up.plateau
    is_settled = plateau * (1 - least) < _SETTLED * (1 - plateau)
    if is_settled or problem.external or not all(map(Cox().takes, problem.outcome.special)):
        return None, None
    if (rows := fitter.regression(problem)) is None or (cox := _as_cox(rows)) is None:
        return None, None
    ratios = 1 - (1 - least) * (_NODES + 0.01)
    cures = plateau * ratios
    fits = _profile(cox, cures)
    values, ratios = np.array([one.optimum.value for one in fits]), ratios[: len(fits)]
    if values.argmax() > 0:
        # As in Pregibon's link test, a richer incidence shares the say by its BIC.
        richer, added = _richer(fits[int(values.argmax())])
        own, cost = fits[0].surface.slices[0].stop, added / 2 * np.log(cox.outcome.weights.sum())
        for k, one in enumerate(fits):
            surface = build_surface(replace(richer, hold=Hold(cures[k])))
            start = np.insert(one.optimum.point, own, np.zeros(added))
            values[k] = np.logaddexp(values[k], maximise(surface, start, _ROUGH_GAIN).value - cost)
    if not np.isfinite(values).all():
        return None, None
    grid = np.append(0.0, np.linspace(ratios[-1], 1, 100))
    profile = CubicSpline(ratios[::-1], values[::-1])(np.maximum(grid, ratios[-1]))
    likelihood = np.exp(_POWER * (profile - profile.max()))
    evidence = np.array([grid, 1 - _TRUST + _TRUST * likelihood / np.trapezoid(likelihood, grid)])
    cure = replace(follow_up, evidence=evidence).estimate()
    nearest = fits[int(np.abs(plateau * ratios - cure).argmin())]
    return evidence, nearest.curves if rows is problem else None


def _as_cox(problem: Problem) -> Problem | None:
    covariates = without_shape(problem.covariates)
    columns = covariates.incidence.shape[1] + covariates.latency.shape[1]
    # Some thin levels lie on a boundary, and a stratum's own baseline fits any cure fraction.
    if not columns or has_thin_levels(problem) or problem.baseline.strata:
        return None
    # Breslow's form loses probability on tied times, which a long tail would make up for.
    cox = replace(problem, grouped=True, tail=None, baseline=Cox(), covariates=covariates)
    if len(cox.outcome) > 2 * (size := max(_MOST_ROWS, _ROWS_A_COLUMN * columns)):
        cox = cox.take(*by_time(cox.outcome, size))
        weights = cox.outcome.weights
        cox = cox.take(weights > 0, weights / weights[cox.outcome.event].mean())
    return cox


def _profile(problem: Problem, cures: Floats) -> list[Solution]:
    """Each fit starts from the last, back to the zero tail's, so the parts keep their roles."""
    fits, zero = list[Solution](), build_surface(replace(problem, tail="zero"))
    near = zero.curves(maximise(zero, first_point(zero, 0.9), _ROUGH_GAIN).point)
    for cure in cures:
        surface = build_surface(replace(problem, hold=Hold(cure)))
        start = fits[-1].optimum.point if fits else point_of(surface, near)
        fits.append(Solution(surface, maximise(surface, start, _GAIN)))
        if len(fits) > 2 and fits[-1].optimum.value < fits[0].optimum.value - _RULED_OUT:
            break
    return fits


def _richer(plain: Solution) -> tuple[Problem, int]:
    """With the latency's score, both scores' squares and their product; and how many that adds."""
    problem = plain.surface.problem
    features, columns, _ = first_rows(problem.outcome, problem.covariates).matrices
    scores = features @ plain.curves.slopes[0], columns @ plain.curves.slopes[1]
    first, second = (one / (one.std() or 1.0) for one in scores)
    terms = np.column_stack([second, first**2, first * second, second**2])
    # Only what is new in them, as uncorrelated columns on the scale of the others.
    shares = problem.outcome.weights / problem.outcome.weights.sum()
    known = np.column_stack([np.ones(len(features)), features])
    terms -= known @ np.linalg.lstsq(known.T * shares @ known, known.T * shares @ terms)[0]
    variances, axes = np.linalg.eigh(terms.T * shares @ terms)
    new = variances > 1e-8
    terms = terms @ (axes[:, new] / np.sqrt(variances[new]))
    return problem.with_incidence(np.hstack([features, terms])), terms.shape[1]

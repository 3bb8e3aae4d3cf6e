"""The tail, where it is ours to choose: covariates say who is cured, and follow-up how many."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from scipy import special

from curemix.arrays import Floats
from curemix.fitting.newton import FLAT, maximise
from curemix.fitting.problem import Hold, Problem
from curemix.fitting.regression import solve
from curemix.fitting.result import Fit
from curemix.fitting.search import Solution, build_surface, is_sharp, point_of
from curemix.fitting.slopes import slopes_of
from curemix.incidence.fitted import LinearIncidence
from curemix.latency import BASELINES
from curemix.latency.step import StepBaseline
from curemix.numerics.normal import Z95
from curemix.prediction.curves import Curves, Subjects
from curemix.tail.follow_up import FollowUp
from curemix.tail.grouping import group

# Fits a problem. It may be given the plain Cox regression's solution under the same tail.
Fitter: TypeAlias = Callable[[Problem, Solution | None], Fit]


def fit_with_tail(
    problem: Problem, fitter: Fitter, regression: Callable[[], Problem | None]
) -> Fit:
    """Fit under the zero tail, or a longer one if the covariates show it, within the range.

    ``regression`` gives the rows with covariates that a plain regression can bear, if there are
    any such. It is called only where follow-up leaves the tail in doubt.
    """
    follow_up, plain, longer = FollowUp(group(problem.outcome)), None, None
    in_doubt = problem.tail is None and not problem.outcome.special and not follow_up.is_long_enough
    if in_doubt and (rows := regression()) is not None:
        plain, longer = _ask_covariates(rows)
    problem = replace(problem, tail="zero" if longer is None else "exponential")

    def held_at(cure: float) -> Fit:
        hold = Hold(float(np.clip(cure, 1e-3 * follow_up.plateau, 1 - 1e-12)), follow_up.error)
        return fitter(replace(problem, hold=hold), None)

    # A spline's last slope can stand in for cure, and an isolated event takes a step baseline to
    # 0. So their zero tail is the plateau itself.
    is_step = isinstance(problem.baseline, StepBaseline)
    must_hold = longer is None and (follow_up.last_event_is_isolated or not is_step)
    fit = held_at(follow_up.plateau) if must_hold else fitter(problem, plain)
    adjusted = follow_up_of(problem, fit.curves, follow_up)
    if must_hold and adjusted is not follow_up:
        fit = fitter(problem, None)
        adjusted = follow_up_of(problem, fit.curves, follow_up)
    follow_up = adjusted

    cure = follow_up.plateau if longer is None else float(np.clip(longer, *follow_up.limits()))
    agrees = abs(fit.cure_fraction - cure) <= follow_up.tolerance
    if fit.hold is None and (must_hold or not (agrees and follow_up.allows(fit.cure_fraction))):
        fit = held_at(cure)
    return replace(fit, follow_up=follow_up)


def follow_up_of(problem: Problem, curves: Curves, plain: FollowUp | None = None) -> FollowUp:
    """What follow-up says, allowing for censoring that depends on a fit's covariates."""
    plain = plain or FollowUp(group(problem.outcome))
    with np.errstate(all="ignore"):
        subjects = curves.of(problem.covariates)
    return plain.adjusted(problem.outcome, survival_at(subjects, plain.landmark))


def survival_at(subjects: Subjects, time: float) -> Floats:
    """Each row's, on the clock of the records. Before time 0 it is 1."""
    if time < 0:
        return np.ones(len(subjects.covariates))
    with np.errstate(all="ignore"):
        return subjects.recorded_survival(np.array([[time]]))[:, 0]


def _ask_covariates(problem: Problem) -> tuple[Solution | None, float | None]:
    """The plain Cox regression under its tail, and the cure fraction if that tail is the longer.

    Those whose events come fast reach their plateau early, so covariates can show a tail that
    follow-up as a whole does not. But a fault in the incidence's formula is also relieved by a
    longer tail. So if a richer incidence fits better, that one decides.
    """
    covariates = replace(problem.covariates, shape=problem.covariates.shape[:, :0])
    if not covariates.incidence.size + covariates.latency.size:
        return None, None
    # Breslow's form loses probability on tied times, which a long tail would make up for.
    cox = replace(problem, baseline=BASELINES["cox"], covariates=covariates, grouped=True)
    zero = solve(replace(cox, tail="zero"))
    longer = judge = solve(replace(cox, tail="exponential"), zero.curves)
    # A maximum at infinity is a fault of the formula too.
    if not (_is_better(longer, zero) and is_sharp(longer.optimum, FLAT**-0.5)):
        return zero, None
    if (richer := _richer(longer)) is not None:
        judge, same = richer, richer.surface.problem
        if not _is_better(richer, solve(replace(same, tail="zero"), richer.curves)):
            return zero, None
    return longer, judge.cure_fraction


def _is_better(larger: Solution, smaller: Solution, df: int = 1) -> bool:
    """By the likelihood-ratio test at the 5% level."""
    return bool(larger.optimum.value - smaller.optimum.value > _needed(df))


def _needed(df: int) -> float:
    return float(special.chdtri(df, 2 * special.ndtr(-Z95))) / 2


def _richer(plain: Solution) -> Solution | None:
    """Pregibon's link test: the fit in both linear predictors, their squares and their product.

    None unless it is better. It starts at the plain fit, which it holds as a special case.
    """
    problem, curves = plain.surface.problem, plain.curves
    features, columns = problem.covariates.incidence, problem.covariates.latency
    scores = features @ slopes_of(curves)[0], columns @ slopes_of(curves)[1]
    first, second = (one / (one.std() or 1.0) for one in scores)
    terms = np.column_stack([second, first**2, first * second, second**2])
    # Only what is new in them, on the scale of the other columns.
    known = np.column_stack([np.ones(len(features)), features])
    terms -= known @ np.linalg.lstsq(known.T @ known, known.T @ terms)[0]
    variances, axes = np.linalg.eigh(terms.T @ terms / len(terms))
    terms = terms @ (axes[:, (new := variances > 1e-8)] / np.sqrt(variances[new]))
    if not (df := terms.shape[1]):
        return None
    surface = build_surface(problem.with_incidence(np.hstack([features, terms])))
    incidence = LinearIncidence(problem.link, np.pad(curves.incidence.parameters, (0, df)))
    start = point_of(surface, replace(curves, incidence=incidence))
    # If the score test is far from significant, that first look is all that it takes.
    rough = Solution(surface, maximise(surface, start, _needed(df) / 2))
    if not rough.optimum.value > plain.optimum.value + 1e-3:
        return None
    richer = Solution(surface, maximise(surface, rough.optimum.point, 1e-2))
    return richer if _is_better(richer, plain, df) else None

"""Fitting a model once, with its mean cure fraction held where the posterior of the tail puts it.

Covariates add to what the life table says. Subjects whose events come fast reach their plateau
early, so a regression has a profile likelihood for the cure fraction. But a longer tail also
improves the fit of a wrong formula. So that evidence is tempered, and enters as a robust mixture
prior does (Schmidli et al. 2014): where it conflicts with the life table, it loses its weight.
"""

from dataclasses import replace

import numpy as np
from scipy import special
from scipy.interpolate import CubicSpline

from curemix.arrays import Floats
from curemix.constants import (
    TAIL_EVIDENCE_LEAST_DOUBT,
    TAIL_EVIDENCE_POWER,
    TAIL_EVIDENCE_ROWS,
    TAIL_EVIDENCE_ROWS_PER_COLUMN,
    TAIL_EVIDENCE_WEIGHT,
)
from curemix.data.covariates import Covariates, first_rows, without_shape
from curemix.data.outcome import Outcome
from curemix.data.subsamples import by_time
from curemix.fitting.latency.coupled_cox_surface import strata_of
from curemix.fitting.latency.cox import Cox
from curemix.fitting.newton import maximise
from curemix.fitting.problem import Hold, Problem
from curemix.fitting.result import Fit, Fitter
from curemix.fitting.search import Solution, build_surface, first_point, has_thin_levels, solve
from curemix.likelihood.curves import Cohorts, Continuation, Curves
from curemix.likelihood.protocols import ENDED
from curemix.tail.actuarial import group
from curemix.tail.dependent_censoring import adjust_for_censoring
from curemix.tail.follow_up import Cohort, CurePrior, FollowUp, find_cohorts

# Where the profile is evaluated, from the plateau down to the least cure fraction in doubt.
_PROFILE_NODES = np.array([0.0, 0.1, 0.25, 0.5, 1.0])
# In log-likelihood: the tolerance of a profile fit, that of a rough fit, and the drop from the
# first fit at which the profile stops.
_PROFILE_GAIN, _ROUGH_GAIN, _RULED_OUT = 0.05, 0.5, 15.0


def fit_with_tail(problem: Problem, fitter: Fitter, *, quick: bool = False) -> Fit:
    """Fit under the problem's tail. ``quick`` leaves out `Fit.follow_up`, unless it is needed."""
    baseline, prior = problem.baseline, problem.prior
    if not problem.has_cure or problem.hold is not None:
        return fitter.fit(problem)
    if problem.tail == "auto" and (baseline.has_open_tail or prior):
        return _at_posterior(problem, fitter)
    # A spline's last slope can stand in for cure, so its zero tail is the plateau itself.
    if problem.tail == "zero" and baseline.has_density and not prior:
        follow_up = follow_up_of(problem, fitter.fit(problem).curves)
        fit = fitter.fit(replace(problem, hold=Hold(follow_up.plateau, follow_up.error)))
        return replace(fit, follow_up=follow_up)
    hold = None if prior is None else _posterior_mode(problem, fitter, prior)
    fit = fitter.fit(replace(problem, tail=problem.imposed_tail, hold=hold))
    return fit if quick else replace(fit, follow_up=follow_up_of(problem, fit.curves))


def hold_for_resample(follow_up: FollowUp, problem: Problem) -> Hold | None:
    """The fit's own posterior, scaled by how many of these rows reach the end of follow-up."""
    members = follow_up.cohorts.of(first_rows(problem.outcome, problem.covariates))
    if not np.bincount(members, problem.outcome.event, len(follow_up.each)).all():
        return None
    levels = np.zeros(2)
    for own, new in zip(follow_up.each, _cohorts(problem, follow_up.cohorts), strict=True):
        levels += [one.share * one.survival_at(own.end) for one in (own, new)]
    scale = 1.0 if follow_up.prior else levels[1] / levels[0]
    cure = scale * _held(follow_up, problem).estimate(problem.quantile)
    return Hold(min(cure, 1 - 1e-9), reached=_reached(follow_up, problem))


def follow_up_of(problem: Problem, curves: Curves | None = None) -> FollowUp:
    """With a fit's ``curves``, it allows for censoring that depends on the covariates."""
    cohorts = find_cohorts(*_rows(problem))
    plain = FollowUp(_cohorts(problem, cohorts), cohorts, problem.term, problem.prior)
    return plain if curves is None else _adjusted(plain, problem, curves)


def _rows(problem: Problem) -> tuple[Outcome, Covariates]:
    """The subjects as they were at the start, and after them any external counts."""
    own = problem.outcome, first_rows(problem.outcome, problem.covariates)
    return own if problem.external is None else problem.external.after(*own, entering=True)


def _cohorts(problem: Problem, cohorts: Cohorts) -> tuple[Cohort, ...]:
    outcome, external, each = problem.outcome, problem.external, []
    members = cohorts.of(first_rows(outcome, problem.covariates))
    for number in range(len(cohorts.cuts) + 1):
        own = outcome.take(members == number) if len(cohorts.cuts) else outcome
        if external and (theirs := cohorts.of(external.covariates) == number).any():
            table = group(own, external.counts.take(theirs))
        elif "_grouped" in vars(own):  # every model of these rows has the same, so it is kept
            table = vars(own)["_grouped"]
        else:
            table = vars(own)["_grouped"] = group(own, None)
        each.append(Cohort(table, float(own.weights.sum() / outcome.weights.sum())))
    return tuple(each)


def _adjusted(plain: FollowUp, problem: Problem, curves: Curves) -> FollowUp:
    (outcome, covariates), subjects, each = _rows(problem), len(problem.outcome), []
    members = plain.cohorts.of(covariates)
    for number, cohort in enumerate(plain.each):
        own = members == number
        rows = (outcome, covariates) if own.all() else (outcome.take(own), covariates.take(own))
        each.append(adjust_for_censoring(cohort, curves, *rows, int(own[:subjects].sum())))
    if all(new is old for new, old in zip(each, plain.each, strict=True)):
        return plain
    return replace(plain, each=tuple(each), _tails=[])


def _at_posterior(problem: Problem, fitter: Fitter) -> Fit:
    """Hold the posterior mean. A step baseline stays level after its last event if it can."""
    baseline, plain = problem.baseline, follow_up_of(problem)
    # The posterior's curves are mixtures, so they can continue no other structure's latency.
    is_continued = problem.structure.is_mixture and not baseline.has_form
    # One step baseline stays level after its last event. With strata or cohorts it gets an
    # exponential tail, so that the event-free time after each one's last event can tell them apart.
    is_level = is_continued and not (baseline.is_learned or baseline.strata or len(plain.each) > 1)
    open_ended = replace(problem, tail=None if is_level or baseline.has_form else "exponential")

    def fit_at(follow_up: FollowUp, earlier: Curves | None = None) -> Fit:
        evidence, start = _covariate_evidence(open_ended, fitter, follow_up)
        follow_up = replace(follow_up, evidence=evidence)
        held = _held(follow_up, problem)
        cure = held.estimate(problem.quantile)
        error = float(np.sqrt(np.mean((held.draws.cure - cure) ** 2)))
        hold = Hold(cure, error, _reached(held, problem))
        fit = fitter.fit(replace(open_ended, hold=hold), start or earlier)
        return replace(fit, follow_up=follow_up)

    fit = fit_at(plain)
    if _adjusted(plain, problem, fit.curves) is not plain:
        # Dependent censoring biases the plateau that was held. An unconstrained fit measures that.
        free = fitter.fit(problem.with_tail("exponential" if baseline.strata else "zero"))
        fit = fit_at(_adjusted(plain, problem, free.curves), fit.curves)
    assert fit.follow_up is not None
    later = _continuation(fit.follow_up) if is_continued else None
    return replace(fit, curves=replace(fit.curves, continuation=later))


def _reached(follow_up: FollowUp, problem: Problem) -> tuple[float, ...]:
    """`Hold.reached`, from the posterior of each stratum's cohort."""
    if not problem.baseline.strata:
        return ()
    plateaus = np.array([one.plateau for one in follow_up.each])
    cures = plateaus * [one.ratios.mean() for one in follow_up.tails]
    left = np.maximum((plateaus - cures) / (1 - cures), 1e-4)
    covariates = first_rows(problem.outcome, problem.covariates)
    strata, own = strata_of(covariates.shape), -np.log(left)[follow_up.cohorts.of(covariates)]
    return tuple(np.bincount(strata, own) / np.bincount(strata))


def _held(follow_up: FollowUp, problem: Problem) -> FollowUp:
    """A smooth curve is cut off at a term afterwards, so it is fitted as if there were none."""
    is_cut = problem.term < np.inf and problem.baseline.has_form
    return replace(follow_up, term=np.inf, _tails=[]) if is_cut else follow_up


def _continuation(follow_up: FollowUp) -> Continuation:
    """The uncured who outlast follow-up have their events as the posterior's mean curve does."""
    ends, tails = np.array([one.table.end for one in follow_up.each]), follow_up.draws.tail
    tails = tails[follow_up.ratios[tails] > 0] if follow_up.no_cure < 1 else tails
    left = [follow_up.still_to_come(k, end, tails[None])[0] for k, end in enumerate(ends)]
    hazards: Floats = -np.log(np.maximum(left, 1e-16))
    hazards[:, -1] = ENDED
    return Continuation(follow_up.cohorts, ends, hazards)


def _posterior_mode(problem: Problem, fitter: Fitter, prior: CurePrior) -> Hold:
    """Under a stated tail: the mode of the log odds of cure, by profile likelihood and prior."""
    from scipy.optimize import minimize_scalar

    ends = prior.points[0][[0, -1]]
    if prior.is_fixed:
        return Hold(float(ends[0]))
    plain = fitter.regression(problem)
    plain = replace(plain or problem.without_covariates(), tail=problem.imposed_tail)

    def loss(logit: float) -> float:
        cure = float(special.expit(logit))
        likelihood = solve(replace(plain, hold=Hold(cure))).optimum.value
        return float(-likelihood - prior.log_density(cure))

    low, high = special.logit(ends).tolist()
    best = minimize_scalar(loss, bounds=(low, high), method="bounded", options={"xatol": 1e-3})
    step = min(0.05, (high - low) / 10)
    curvature = (loss(best.x - step) + loss(best.x + step) - 2 * best.fun) / step**2
    cure = float(special.expit(best.x))
    return Hold(cure, cure * (1 - cure) / np.sqrt(max(curvature, 0.1)))


def _covariate_evidence(
    problem: Problem, fitter: Fitter, follow_up: FollowUp
) -> tuple[Floats | None, Curves | None]:
    """`FollowUp.evidence`, and a Cox regression near the estimate, to start a fit from."""
    least, plateau = max(float(follow_up.ratios[2]), 0.05), follow_up.plateau
    is_settled = plateau * (1 - least) < TAIL_EVIDENCE_LEAST_DOUBT * (1 - plateau)
    if is_settled or problem.external or not all(map(Cox().takes, problem.outcome.special)):
        return None, None
    if (rows := fitter.regression(problem)) is None or (cox := _as_cox(rows)) is None:
        return None, None
    ratios = 1 - (1 - least) * (_PROFILE_NODES + 0.01)
    cures = plateau * ratios
    fits = _profile(cox, cures)
    values, ratios = np.array([one.optimum.value for one in fits]), ratios[: len(fits)]
    if values.argmax() > 0:
        # As in Pregibon's link test, a richer incidence is averaged in, weighted by its BIC.
        richer, added = _with_link_test_terms(fits[int(values.argmax())])
        own, cost = fits[0].surface.slices[0].stop, added / 2 * np.log(cox.outcome.weights.sum())
        for k, one in enumerate(fits):
            surface = build_surface(replace(richer, hold=Hold(cures[k])))
            start = np.insert(one.optimum.point, own, np.zeros(added))
            values[k] = np.logaddexp(values[k], maximise(surface, start, _ROUGH_GAIN).value - cost)
    if not np.isfinite(values).all():
        return None, None
    grid = np.append(0.0, np.linspace(ratios[-1], 1, 100))
    profile = CubicSpline(ratios[::-1], values[::-1])(np.maximum(grid, ratios[-1]))
    likelihood = np.exp(TAIL_EVIDENCE_POWER * (profile - profile.max()))
    informed = TAIL_EVIDENCE_WEIGHT * likelihood / np.trapezoid(likelihood, grid)
    evidence = np.array([grid, 1 - TAIL_EVIDENCE_WEIGHT + informed])
    cure = replace(follow_up, evidence=evidence).estimate()
    nearest = fits[int(np.abs(plateau * ratios - cure).argmin())]
    return evidence, nearest.curves if rows is problem else None


def _as_cox(problem: Problem) -> Problem | None:
    covariates = without_shape(problem.covariates)
    columns = covariates.incidence.shape[1] + covariates.latency.shape[1]
    # Some thin levels lie on a boundary, and a stratum's own baseline fits any cure fraction.
    if not columns or has_thin_levels(problem) or problem.baseline.strata:
        return None
    # Ties are grouped, because on tied times Breslow's approximation would favour a long tail.
    cox = replace(problem, grouped=True, tail=None, baseline=Cox(), covariates=covariates)
    size = max(TAIL_EVIDENCE_ROWS, TAIL_EVIDENCE_ROWS_PER_COLUMN * columns)
    if len(cox.outcome) > 2 * size:
        cox = cox.take(*by_time(cox.outcome, covariates, size))
        weights = cox.outcome.weights
        cox = cox.take(weights > 0, weights / weights[cox.outcome.event].mean())
    return cox


def _profile(problem: Problem, cures: Floats) -> list[Solution]:
    """The fit at each cure fraction.

    Each starts from the last, and the first from the zero tail's, so the parts keep their roles.
    """
    fits, zero = list[Solution](), build_surface(replace(problem, tail="zero"))
    near = zero.curves(maximise(zero, first_point(zero, 0.9), _ROUGH_GAIN).point)
    for cure in cures:
        surface = build_surface(replace(problem, hold=Hold(cure)))
        start = fits[-1].optimum.point if fits else surface.point_of(near)
        fits.append(Solution(surface, maximise(surface, start, _PROFILE_GAIN)))
        if len(fits) > 2 and fits[-1].optimum.value < fits[0].optimum.value - _RULED_OUT:
            break
    return fits


def _with_link_test_terms(plain: Solution) -> tuple[Problem, int]:
    """The problem with more terms in its incidence, and how many.

    They are the latency's linear predictor, the squares of both parts', and their product.
    """
    problem = plain.surface.problem
    features, columns, _ = first_rows(problem.outcome, problem.covariates).matrices
    scores = features @ plain.curves.slopes[0], columns @ plain.curves.slopes[1]
    first, second = (one / (one.std() or 1.0) for one in scores)
    terms = np.column_stack([second, first**2, first * second, second**2])
    # Regress out the existing columns, and standardise the residuals' principal components.
    shares = problem.outcome.weights / problem.outcome.weights.sum()
    known = np.column_stack([np.ones(len(features)), features])
    terms -= known @ np.linalg.lstsq(known.T * shares @ known, known.T * shares @ terms)[0]
    variances, axes = np.linalg.eigh(terms.T * shares @ terms)
    new = variances > 1e-8
    terms = terms @ (axes[:, new] / np.sqrt(variances[new]))
    return problem.with_incidence(np.hstack([features, terms])), terms.shape[1]

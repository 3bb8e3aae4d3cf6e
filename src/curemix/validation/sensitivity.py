"""The cure fraction's profile likelihood, and how it moves with the tail, family and follow-up."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pandas as pd

from curemix.data.covariates import cut_short, timing_columns, with_columns, without_shape
from curemix.data.encoding import Encoder
from curemix.data.nonparametric import cluster_effect, kaplan_meier
from curemix.data.outcome import Outcome
from curemix.data.subsamples import case_control
from curemix.errors import InputError
from curemix.families import FAMILIES
from curemix.fitting.cure_fraction import fit_with_tail
from curemix.fitting.latency import BASELINES
from curemix.fitting.newton import maximise
from curemix.fitting.problem import Hold, Problem
from curemix.fitting.result import Fit, NewtonFitter, fit_regression, measure_uncertainty
from curemix.fitting.search import Solution, build_surface, has_thin_levels, random_points, solve
from curemix.likelihood.incidence import Z95
from curemix.likelihood.protocols import Predictor, Tail
from curemix.models.curves import FittedModel
from curemix.tail.follow_up import FollowUp
from curemix.tail.posterior import TAIL_FAMILIES
from curemix.validation.likelihood_ratio import LikelihoodRatioTest, chi_square_test

# Follow-up is taken to end when only this many are left, so one long record cannot extend it.
FEWEST_AT_END_OF_FOLLOW_UP = 5
# A diagnosis makes dozens of refits, so of more rows they use a weighted subsample of this size.
DIAGNOSIS_ROWS = 20_000
# With fewer events than this for each coefficient (the usual rule of ten), the regression that
# stands in for a learner or a penalty in a diagnosis has no covariates.
DIAGNOSIS_EVENTS_PER_COEFFICIENT = 10
# Follow-up is called short if this share of the uncured have their event after it ends.
SHORT_FOLLOW_UP_SHARE = 1 / 3

# In log-likelihood. A refit is read to two decimals, and on a flat ridge more would be slow.
DIAGNOSIS_TOLERANCE = 1e-4
# The spacing of the profile likelihood's points, in standard errors (the root of the deviance):
# close enough for its limits to be interpolated.
CURE_PROFILE_STRIDE = 0.5
# It stops this many standard errors out, which is well past a 95% limit.
_PROFILE_REACH = 3.0
# In cure fraction: the longest step of the profile, and the value at which it has reached 0.
_PROFILE_LONGEST_STEP, _PROFILE_LEAST_CURE = 0.06, 1e-3
_PROFILE_MOST_STEPS = 24
# Where follow-up is cut, as shares of its length, to see whether the cure fraction drifts.
SHORTENED_FOLLOW_UP_SHARES = (1.0, 0.8, 0.6, 0.4)
# Enough scattered starting values to reveal a second maximum, at the cost of a fit each.
DIAGNOSIS_RANDOM_STARTS = 5
_COX_TAILS: tuple[Tail, ...] = ("zero", "exponential")


@dataclass(frozen=True)
class Plateau:
    """The level end of the Kaplan–Meier curve.

    Attributes
    ----------
    level
        NaN where Kaplan–Meier does not apply: for intervals, and for relative survival.
    last_event, end
        The times between which it lies.
    followed_beyond
        How many subjects are followed beyond the last event.
    """

    level: float
    last_event: float
    end: float
    followed_beyond: int


@dataclass(frozen=True)
class MallerZhou:
    """Maller and Zhou's (1994) test, whose null is that follow-up is too short.

    ``events`` counts those in the stretch before the last event that is as long as the plateau.
    It is descriptive: data with no cure often pass it. ``p`` is NaN unless rows are right-censored.
    """

    events: int
    p: float


def describe_plateau(outcome: Outcome, level: float) -> tuple[Plateau, MallerZhou]:
    counts = outcome.subjects.counts
    last, end = float(outcome.end[outcome.event].max()), float(outcome.end.max())
    late = float(counts @ (outcome.event & (outcome.end > 2 * last - end)))
    p = np.nan if outcome.special else (1 - late / counts.sum()) ** counts.sum()
    beyond = int(counts[outcome.time > last].sum())
    return Plateau(level, last, end, beyond), MallerZhou(round(late), float(p))


def _effective_end(outcome: Outcome) -> float:
    """The last time at which `FEWEST_AT_END_OF_FOLLOW_UP` subjects are still followed."""
    order = np.argsort(-outcome.end)
    followed = np.cumsum(outcome.weights[order])
    last = min(int(np.searchsorted(followed, FEWEST_AT_END_OF_FOLLOW_UP)), len(order) - 1)
    return float(outcome.end[order[last]] or outcome.end.max())


def surrogate(model: FittedModel, problem: Problem) -> tuple[Problem, Solution | None, list[str]]:
    """The problem that the refits use, its maximum if any, and notes on how it is not the model's.

    The refits need an ordinary likelihood, of independent subjects who are not too many.
    """
    notes, start = [], None
    subjects = problem.outcome.subjects
    if subjects.sampled or subjects.cluster_count:
        effect = cluster_effect(problem.outcome, kaplan_meier(problem.outcome))
        effective = subjects.as_frequencies(effect)
        who = "Clustered subjects" if subjects.cluster_count else "Sampling weights"
        problem = replace(problem, outcome=replace(problem.outcome, subjects=effective))
        notes.append(
            f"{who} are scaled to their effective size of {effective.count:,} "
            "subjects, so the tests and the profile are approximate."
        )
    if (rows := len(problem.outcome)) > DIAGNOSIS_ROWS:
        problem = problem.take(*case_control(problem.outcome, DIAGNOSIS_ROWS, 0))
        notes.append(
            f"The refits use a seeded, weighted subsample of {len(problem.outcome):,} of the "
            f"{rows:,} rows, so their intervals are wider than all the rows would give."
        )
    if model.is_learned or model.is_penalised or not problem.baseline.maximises_likelihood:
        if not problem.baseline.maximises_likelihood:
            problem = replace(problem, baseline=BASELINES["cox"])
        columns = sum(matrix.shape[1] for matrix in problem.covariates.matrices)
        crowded = DIAGNOSIS_EVENTS_PER_COEFFICIENT * columns > _events(problem.outcome)
        problem = problem.without_covariates() if crowded else problem
        notes.append(
            f"The refits need an ordinary likelihood, so an unpenalised {problem.link} regression "
            f"with {'a cox' if problem.has_tail else 'the same'} latency and "
            f"{'no' if crowded else 'the same'} covariates replaces this model in them."
        )
    elif has_thin_levels(problem):
        problem = problem.without_covariates()
        notes.append(
            "The levels have too few events each for likelihood-ratio tests, so the refits have "
            "no covariates."
        )
    elif model.tail_ != "auto":
        start = model.curves
    # A profile needs a stated tail. Unlike the zero tail, the exponential does not force cure.
    if model.tail_ == "auto":
        problem = replace(problem, tail="exponential", hold=None)
    try:
        problem.check()
        solution = solve(problem, start)
    except InputError:
        return problem, None, notes
    return problem, solution if np.isfinite(solution.optimum.value) else None, notes


def _events(outcome: Outcome) -> float:
    return float(outcome.weights @ outcome.event)


def _try_fit(problem: Problem) -> Fit | None:
    """What `CureModel.fit` would make of this problem, or None if it would refuse it."""
    try:
        problem.check()
        return fit_with_tail(problem, NewtonFitter(quick=True), quick=True)
    except InputError:
        return None


def profile_cure(best: Solution | None) -> tuple[pd.DataFrame, tuple[float, float]]:
    """The profile log-likelihood of the mean cure fraction, and its 95% interval."""
    fits = [] if best is None else [best, *_walk(best, -1), *_walk(best, 1)]
    points = [(one.cure_fraction, one.optimum.value) for one in fits]
    table = pd.DataFrame(points, columns=["cure_fraction", "log_likelihood"], dtype=float)
    table = table.sort_values("cure_fraction", ignore_index=True)
    if best is None:
        return table, (np.nan, np.nan)
    cures, values = table.to_numpy().T
    distances = np.sqrt(2 * (values.max() - values))
    inside = np.flatnonzero(distances <= Z95)

    def limit(last: int, beyond: int, otherwise: float) -> float:
        if not 0 <= beyond < len(cures):
            return otherwise
        return float(np.interp(Z95, distances[[last, beyond]], cures[[last, beyond]]))

    return table, (limit(inside[0], inside[0] - 1, 0.0), limit(inside[-1], inside[-1] + 1, 1.0))


def _walk(best: Solution, direction: int) -> Iterator[Solution]:
    """Move away from the maximum, each fit starting from the last, until the deviance is large."""
    outcome, here, distance = best.surface.problem.outcome, best, 0.0
    total = outcome.weights.sum()
    binomial_se = np.sqrt((best.cure_fraction * (1 - best.cure_fraction) + 1 / total) / total)
    step = CURE_PROFILE_STRIDE * binomial_se
    for _ in range(_PROFILE_MOST_STEPS):
        cure = float(np.clip(here.cure_fraction, 1e-9, 1 - 1e-9))
        room = cure if direction < 0 else 1 - cure
        at_zero = direction < 0 and cure < min(_PROFILE_LEAST_CURE, 1 / total)
        if at_zero or distance > _PROFILE_REACH:
            return
        target = cure + direction * min(step, 0.8 * room)
        surface = build_surface(replace(best.surface.problem, hold=Hold(target)))
        here = Solution(surface, maximise(surface, here.optimum.point, DIAGNOSIS_TOLERANCE))
        if not np.isfinite(here.optimum.value):
            return
        yield here
        before, distance = distance, np.sqrt(2 * max(best.optimum.value - here.optimum.value, 0))
        moved = max(distance - before, CURE_PROFILE_STRIDE / 3)
        step = min(step * CURE_PROFILE_STRIDE / moved, _PROFILE_LONGEST_STEP)


def sensitivity(problem: Problem) -> pd.DataFrame:
    """The model under each tail and family. Only the families' AICs can be compared.

    Covariates on the shape stay, in every baseline that has one.
    """
    free = replace(problem, tail="auto", hold=None, prior=None)
    forms = {}
    if problem.external is None and all(map(BASELINES["cox"].takes, problem.outcome.special)):
        cox = free if problem.baseline.strata else replace(free, baseline=BASELINES["cox"])
        forms = {f"cox, {tail} tail": replace(cox, tail=tail) for tail in _COX_TAILS}
    # In a parametric family, a stratum's own baseline means its own location and shape.
    if problem.baseline.strata:
        columns = np.hstack(timing_columns(problem.covariates))
        free = replace(free, covariates=with_columns(problem.covariates, latency=columns))
    forms |= {name: replace(free, baseline=BASELINES[name]).with_tail("auto") for name in FAMILIES}
    shapeless = without_shape(free.covariates)
    rows = []
    for form in forms.values():
        fit = _try_fit(form if form.baseline.has_shape else replace(form, covariates=shapeless))
        aic = np.nan
        if fit is not None and fit.converged and form.baseline.has_density:
            aic = 2 * (len(fit.curves.parameters) - fit.log_likelihood)
        rows.append({**_outline(fit), "aic": aic})
    table = pd.DataFrame(rows, pd.Index(list(forms), name="latency"))
    table.insert(2, "delta_aic", table["aic"] - table.pop("aic").min())
    return table


def shortened(problem: Problem) -> pd.DataFrame:
    """The same model, had follow-up ended earlier. Any prior is dropped, lest it hide drift."""
    rows, end, problem = [], _effective_end(problem.outcome), replace(problem, prior=None)
    for share in SHORTENED_FOLLOW_UP_SHARES:
        cut, some = float(problem.outcome.end.max()), problem
        if share < 1:
            cut = share * end
            outcome, covariates = cut_short(problem.outcome, problem.covariates, cut)
            some = replace(problem, outcome=outcome, covariates=covariates)
            if some.outcome.entry is not None:
                some = some.take(some.outcome.entry < cut)
        events = round(_events(some.outcome))
        rows.append({"follow_up": cut, "events": events, **_outline(_try_fit(some))})
    return pd.DataFrame(rows).drop(columns="log_likelihood")


def starts(own: Solution | None) -> pd.DataFrame:
    """Where the search ends from scattered starting values; the first row is the fit itself."""
    if own is None:
        return pd.DataFrame([_outline(None)]).rename_axis("start")
    surface = own.surface
    points = islice(random_points(surface, np.random.default_rng(0)), DIAGNOSIS_RANDOM_STARTS)
    ends = [Solution(surface, maximise(surface, point, DIAGNOSIS_TOLERANCE)) for point in points]
    fits = (fit_regression(surface.problem, one, quick=True) for one in (own, *ends))
    return pd.DataFrame(map(_outline, fits)).rename_axis("start")


def correlations(own: Solution | None, encoder: Encoder) -> pd.DataFrame:
    """The estimates' correlations, with covariates centred; NaN for one that is unbounded."""
    uncertainty = None if own is None else measure_uncertainty(own, covariance=True)
    if own is None or uncertainty is None or uncertainty.covariance is None:
        return pd.DataFrame()
    latency, size = own.curves.latency, own.surface.size
    predictors = [Predictor("Intercept", 0), *(latency.layout or [Predictor("", 1, False)])]
    if latency.predictors and own.surface.problem.outcome.rounding.instant:
        predictors.append(Predictor("log(H at 0)", None))
    names = []
    for (name, k, constant), part in zip(predictors, own.surface.slices, strict=True):
        names += [f"{'incidence' if k == 0 else 'latency'} {name}"] * constant
        if k is not None and part.stop - part.start > constant:
            design = encoder.parts[k].design
            lead = design.part if constant or not name else f"latency {name}:"
            names += [f"{lead} {term}" for term in design.names]
    errors = uncertainty.standard_errors(np.eye(size, len(uncertainty.covariance)))
    errors[~np.isfinite(errors) | (errors == 0)] = np.nan
    values = uncertainty.covariance[:size, :size] / np.outer(errors, errors)
    return pd.DataFrame(values, index=names, columns=names)


def _outline(fit: Fit | None) -> dict[str, float]:
    if fit is None or not np.isfinite(fit.log_likelihood):
        return {"cure_fraction": np.nan, "log_likelihood": np.nan, "converged": False}
    found = {"cure_fraction": fit.cure_fraction, "log_likelihood": fit.log_likelihood}
    return found | {"converged": bool(fit.converged)}


def family_deviances(follow_up: FollowUp) -> pd.DataFrame:
    """Each family's best fit, and its deviance if cure is free, cure is 0, or follow-up short."""
    tail, plateau = follow_up.tails[0], follow_up.each[0].plateau
    curves, log_likelihood = tail.fitted.curves, tail.fitted.log_likelihood
    with np.errstate(all="ignore"):
        at_end, ever = curves.cumulative_hazard(np.array([1.0, np.inf])).T
    cures = plateau * np.exp(at_end - ever)
    to_come = (plateau - cures) / (1 - cures)
    deviances = 2 * (log_likelihood.max() - log_likelihood)
    rows = []
    for own in np.split(np.arange(len(cures)), len(TAIL_FAMILIES)):
        cure, left, deviance = cures[own], to_come[own], deviances[own]
        hypotheses = cure == 0, left >= SHORT_FOLLOW_UP_SHARE
        restricted = (deviance[one].min(initial=np.inf) for one in hypotheses)
        rows.append([cure[best := deviance.argmin()], left[best], deviance[best], *restricted])
    columns = ["cure_fraction", "still_to_come", "free", "no_cure", "short"]
    return pd.DataFrame(rows, pd.Index(list(TAIL_FAMILIES), name="family"), columns)


def no_cure_test(rivals: pd.DataFrame) -> LikelihoodRatioTest:
    """The boundary test of no cure, in the family that fits best."""
    family = str(rivals["free"].idxmin())
    statistic = round(float(rivals["no_cure"][family]), 3)
    p, reference = chi_square_test(statistic, 1, boundary=True)
    note = "The null hypothesis is no cure. The fit has no covariates, and weights late events."
    return LikelihoodRatioTest(statistic, 1, p, reference, family, (note,))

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
from curemix.fitting.cure_fraction import fit_with_tail
from curemix.fitting.latency import BASELINES, FAMILIES
from curemix.fitting.newton import maximise
from curemix.fitting.problem import Hold, Problem
from curemix.fitting.regression import NewtonFitter, fit_regression, measure_uncertainty
from curemix.fitting.result import Fit
from curemix.fitting.search import Solution, build_surface, has_thin_levels, random_points, solve
from curemix.likelihood.curves import Curves
from curemix.likelihood.incidence import Z95
from curemix.likelihood.protocols import Tail
from curemix.models.curves import FittedModel
from curemix.parallel import one_thread
from curemix.tail.follow_up import FollowUp
from curemix.tail.posterior import TAIL_FAMILIES
from curemix.validation.likelihood_ratio import (
    LikelihoodRatioTest,
    chi_square_name,
    tail_probability,
)

_FEWEST_FOLLOWED = 5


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


def describe_end(outcome: Outcome, level: float) -> tuple[Plateau, MallerZhou]:
    counts = outcome.subjects.counts
    last, end = float(outcome.end[outcome.event].max()), float(outcome.end.max())
    late = float(counts @ (outcome.event & (outcome.end > 2 * last - end)))
    p = np.nan if outcome.special else (1 - late / counts.sum()) ** counts.sum()
    beyond = int(counts[outcome.time > last].sum())
    return Plateau(level, last, end, beyond), MallerZhou(round(late), float(p))


def effective_end(outcome: Outcome) -> float:
    """The last time to which a handful are followed: one long record does not make follow-up."""
    order = np.argsort(-outcome.end)
    followed = np.cumsum(outcome.weights[order])
    end = outcome.end[order[min(int(np.searchsorted(followed, _FEWEST_FOLLOWED)), len(order) - 1)]]
    return float(end or outcome.end.max())


# Of log-likelihood. A side fit is read to two decimals, and flat ridges make the rest costly.
TOLERANCE = 1e-4
_MOST_ROWS = 20_000
_EVENTS_PER_COEFFICIENT = 10


@dataclass(frozen=True)
class SideModel:
    """``start`` is the model's own fit, if of the same form; ``notes`` say what differs."""

    problem: Problem
    start: Curves | None
    notes: tuple[str, ...]


def side_model(model: FittedModel, problem: Problem) -> SideModel:
    notes, start = [], None
    subjects = problem.outcome.subjects
    if subjects.sampled or subjects.cluster_count:
        effective = subjects.as_frequencies(
            cluster_effect(problem.outcome, kaplan_meier(problem.outcome))
        )
        who = "Clustered subjects" if subjects.cluster_count else "Sampling weights"
        problem = replace(problem, outcome=replace(problem.outcome, subjects=effective))
        notes.append(
            f"{who} are scaled to their effective size of {effective.count:,} "
            "subjects, so the tests and the profile are approximate."
        )
    if (rows := len(problem.outcome)) > _MOST_ROWS:
        problem = problem.take(*case_control(problem.outcome, _MOST_ROWS, 0))
        notes.append(
            f"The refits use a seeded, weighted subsample of {len(problem.outcome):,} of the "
            f"{rows:,} rows, so their intervals are wider than all the rows would give."
        )
    if model.is_learned or model.is_penalised or not problem.baseline.maximises_likelihood:
        if not problem.baseline.maximises_likelihood:
            problem = replace(problem, baseline=BASELINES["cox"])
        columns = sum(matrix.shape[1] for matrix in problem.covariates.matrices)
        crowded = _EVENTS_PER_COEFFICIENT * columns > events(problem.outcome)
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
    if model.tail_ == "auto":  # a profile needs a stated tail, and this one does not force cure
        problem = replace(problem, tail="exponential", hold=None)
    return SideModel(problem, start, tuple(notes))


def events(outcome: Outcome) -> float:
    return float(outcome.weights @ outcome.event)


def side_solution(problem: Problem, start: Curves | None) -> Solution | None:
    """The maximum under the problem's own tail, or None if there is none."""
    try:
        problem.check()
        solution = solve(problem, start)
    except InputError:
        return None
    return solution if np.isfinite(solution.optimum.value) else None


@one_thread()
def side_fit(problem: Problem) -> Fit | None:
    """What `CureModel.fit` would make of this problem, or None if it would refuse it."""
    try:
        problem.check()
        return fit_with_tail(problem, NewtonFitter(quick=True), quick=True)
    except InputError:
        return None


# Distances from the maximum are in standard errors: the root of the deviance.
_STRIDE, _REACH = 0.5, 3.0
_LONGEST_STEP, _MOST_STEPS = 0.06, 24
_EDGE = 1e-3


def profile_cure(best: Solution | None) -> tuple[pd.DataFrame, tuple[float, float]]:
    """The profile log-likelihood of the mean cure fraction, and its 95% interval."""
    fits = [] if best is None else [best, *_walk(best, -1), *_walk(best, 1)]
    table = pd.DataFrame(
        [(one.cure_fraction, one.optimum.value) for one in fits],
        columns=["cure_fraction", "log_likelihood"],
        dtype=float,
    ).sort_values("cure_fraction", ignore_index=True)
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
    step = _STRIDE * np.sqrt((best.cure_fraction * (1 - best.cure_fraction) + 1 / total) / total)
    for _ in range(_MOST_STEPS):
        cure = float(np.clip(here.cure_fraction, 1e-9, 1 - 1e-9))
        room = cure if direction < 0 else 1 - cure
        if distance > _REACH or (direction < 0 and cure < min(_EDGE, 1 / total)):
            return
        target = cure + direction * min(step, 0.8 * room)
        surface = build_surface(replace(best.surface.problem, hold=Hold(target)))
        here = Solution(surface, maximise(surface, here.optimum.point, TOLERANCE))
        if not np.isfinite(here.optimum.value):
            return
        yield here
        before, distance = distance, np.sqrt(2 * max(best.optimum.value - here.optimum.value, 0))
        step = min(step * _STRIDE / max(distance - before, _STRIDE / 3), _LONGEST_STEP)


_SHARES_OF_FOLLOW_UP = (1.0, 0.8, 0.6, 0.4)
_STARTS = 5
_TAILS: tuple[Tail, ...] = ("zero", "exponential")


def sensitivity(problem: Problem) -> pd.DataFrame:
    """The model under each tail and family. Only the families' AICs can be compared.

    Covariates on the shape stay, in every baseline that has one.
    """
    free = replace(problem, tail="auto", hold=None, prior=None)
    forms = {}
    if problem.external is None and all(map(BASELINES["cox"].takes, problem.outcome.special)):
        cox = free if problem.baseline.strata else replace(free, baseline=BASELINES["cox"])
        forms = {f"cox, {tail} tail": replace(cox, tail=tail) for tail in _TAILS}
    if problem.baseline.strata:  # a family's own baseline is its own location and shape
        columns = np.hstack(timing_columns(problem.covariates))
        free = replace(free, covariates=with_columns(problem.covariates, latency=columns))
    forms |= {name: replace(free, baseline=BASELINES[name]).with_tail("auto") for name in FAMILIES}
    shapeless = without_shape(free.covariates)
    rows = {}
    for name, form in forms.items():
        fit = side_fit(form if form.baseline.has_shape else replace(form, covariates=shapeless))
        aic = np.nan
        if fit is not None and fit.converged and form.baseline.has_density:
            aic = 2 * (len(fit.curves.parameters) - fit.log_likelihood)
        rows[name] = {**_outline(fit), "aic": aic}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("latency")
    table.insert(2, "delta_aic", table["aic"] - table.pop("aic").min())
    return table


def shortened(problem: Problem) -> pd.DataFrame:
    """The same model, had follow-up ended earlier. A prior would hide any drift."""
    rows, end, problem = [], effective_end(problem.outcome), replace(problem, prior=None)
    for share in _SHARES_OF_FOLLOW_UP:
        cut, some = float(problem.outcome.end.max()), problem
        if share < 1:
            cut = share * end
            outcome, covariates = cut_short(problem.outcome, problem.covariates, cut)
            some = replace(problem, outcome=outcome, covariates=covariates)
            if some.outcome.entry is not None:
                some = some.take(some.outcome.entry < cut)
        outline = _outline(side_fit(some))
        del outline["log_likelihood"]
        rows.append({"follow_up": cut, "events": round(events(some.outcome)), **outline})
    return pd.DataFrame(rows)


def starts(own: Solution | None) -> pd.DataFrame:
    """Where the search ends from scattered starting values; the first row is the fit itself."""
    fits = [own]
    if own is not None:
        surface = own.surface
        points = islice(random_points(surface, np.random.default_rng(0)), _STARTS)
        fits += [Solution(surface, maximise(surface, point, TOLERANCE)) for point in points]
    found = (fit_regression(one.surface.problem, one, quick=True) if one else None for one in fits)
    return pd.DataFrame(map(_outline, found)).rename_axis("start")


def correlations(own: Solution | None, encoder: Encoder) -> pd.DataFrame:
    """Between the estimates, with covariates centred. NaN for one that is unbounded."""
    uncertainty = None if own is None else measure_uncertainty(own, covariance=True)
    if own is None or uncertainty is None or uncertainty.covariance is None:
        return pd.DataFrame()
    latency, size = own.curves.latency, own.surface.size
    constants = [["incidence Intercept"], []]
    if latency.predictors:
        constants[1:] = [[f"latency {name}"] for name in latency.predictors]
        if own.surface.problem.outcome.rounding.instant:
            constants.append(["latency log(H at 0)"])
    names = []
    for k, (constant, part) in enumerate(zip(constants, own.surface.slices, strict=True)):
        names += constant
        if part.stop - part.start > len(constant):
            design = encoder.parts[k].design
            names += [f"{design.part} {name}" for name in design.names]
    errors = uncertainty.standard_errors(np.eye(size, len(uncertainty.covariance)))
    errors[~np.isfinite(errors) | (errors == 0)] = np.nan
    values = uncertainty.covariance[:size, :size] / np.outer(errors, errors)
    return pd.DataFrame(values, index=names, columns=names)


def _outline(fit: Fit | None) -> dict[str, float]:
    if fit is None or not np.isfinite(fit.log_likelihood):
        return {"cure_fraction": np.nan, "log_likelihood": np.nan, "converged": False}
    return {
        "cure_fraction": fit.cure_fraction,
        "log_likelihood": fit.log_likelihood,
        "converged": bool(fit.converged),
    }


# The share of the uncured who outlast follow-up, in the account that is called short.
_SHORT = 1 / 3


def rival_accounts(follow_up: FollowUp) -> pd.DataFrame:
    """For each family, its best fit, and how far three accounts fall short of the best of all."""
    tail, plateau = follow_up.tails[0], follow_up.each[0].plateau
    curves, log_likelihood = tail.fitted.curves, tail.fitted.log_likelihood
    with np.errstate(all="ignore"):
        at_end, ever = curves.cumulative_hazard(np.array([1.0, np.inf])).T
    cures = plateau * np.exp(at_end - ever)
    to_come, deviances = (
        (plateau - cures) / (1 - cures),
        2 * (log_likelihood.max() - log_likelihood),
    )
    rows = []
    for own in np.split(np.arange(len(cures)), len(TAIL_FAMILIES)):
        cure, left, deviance = cures[own], to_come[own], deviances[own]
        accounts = (deviance[one].min(initial=np.inf) for one in (cure == 0, left >= _SHORT))
        rows.append([cure[best := deviance.argmin()], left[best], deviance[best], *accounts])
    columns = ["cure_fraction", "still_to_come", "free", "no_cure", "short"]
    return pd.DataFrame(rows, pd.Index(list(TAIL_FAMILIES), name="family"), columns)


def no_cure_test(rivals: pd.DataFrame) -> LikelihoodRatioTest:
    """The boundary test of no cure, in the family that fits best."""
    family = str(rivals["free"].idxmin())
    statistic = round(float(rivals["no_cure"][family]), 3)
    return LikelihoodRatioTest(
        statistic,
        1,
        tail_probability(statistic, 1, boundary=True),
        chi_square_name(1, boundary=True),
        family,
        ("The null hypothesis is no cure. The fit has no covariates, and weights late events.",),
    )

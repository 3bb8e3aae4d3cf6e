"""The fit: from a specification and a sample to a `FittedModel`, and the quick refits of one.

A fit is refused if the rounding of its times, or a few far-out values, would decide a coefficient.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats, Ints
from curemix.constants import ROUNDING_EVIDENCE, ROUNDING_ROWS
from curemix.data.encoding import Encoder, learn_encoder, refuse_collinear
from curemix.data.external import ExternalRows
from curemix.data.formulas.design import learn_design
from curemix.data.outliers import far_values
from curemix.data.rounding import LAGS
from curemix.data.sample import Sample
from curemix.data.subjects import require_enough_clusters
from curemix.data.subsamples import by_time
from curemix.display import number
from curemix.errors import InputError, look_up
from curemix.fitting.cure_fraction import fit_with_tail, hold_for_resample
from curemix.fitting.latency import BASELINES, resolve_baseline
from curemix.fitting.latency.cox import check_strata
from curemix.fitting.penalty import PARTS, PenalisedFitter, resolve_penalty
from curemix.fitting.problem import Problem
from curemix.fitting.result import Fit, Fitter, NewtonFitter, measure_uncertainty
from curemix.fitting.search import Solution, search
from curemix.likelihood.notes import Note
from curemix.models.curves import FittedModel
from curemix.models.specification import TAILS, Specification
from curemix.models.training_data import describe, preparation_notes
from curemix.parallel import one_thread

# With more coefficients than this in a part, a far value's column is refitted on its own.
INFLUENCE_REFIT_COLUMNS = 30
# A far value is refused if it moves a coefficient by this many standard errors: the usual cut-off
# for DFBETAS.
INFLUENCE_SHIFT = 1.0
# It is also refused if it changes a standard error by this factor.
INFLUENCE_ERROR_RATIO = 2.0


def fit_model(options: Specification, sample: Sample, *, as_read: bool = False) -> FittedModel:
    """Fit to checked rows, with no warning. ``as_read`` takes their rounding as settled."""
    outcome = sample.outcome if as_read else sample.outcome.rounded(options.rounding)
    require_enough_clusters(outcome.subjects.cluster_count)
    preparation = options.preparation(outcome.subjects.counts)
    encoder, covariates = learn_encoder(
        options.formulas(sample), sample.frame, outcome.weights, preparation, sample.history
    )
    problem = _with_external(options.problem(outcome, covariates), sample, options, encoder)
    check_strata(problem, encoder.shape)
    every_row = covariates.every_row
    if options.effective(encoder).penalty is None:
        if options.is_regression:
            refuse_collinear(encoder.incidence.design, covariates.incidence)
        if not problem.baseline.is_learned:
            refuse_collinear(encoder.latency.design, every_row.latency)
    refuse_collinear(encoder.shape.design, every_row.shape)
    if options.rounding == "auto" and options.penalty is None and not as_read:
        ask_for_rounding(problem)
    fit = solve_problem(options, problem, encoder, None, quick=False)
    prepared = preparation_notes(encoder, sample, options.min_frequency)
    unused = unused_option_notes(options, problem, encoder)
    fit = replace(fit, notes=(*prepared, *fit.notes, *unused))
    training = describe(sample, covariates, fit, encoder, options.tail)
    return FittedModel(options, encoder, fit, training)


def problem_of(model: FittedModel, sample: Sample) -> Problem:
    """These rows as arrays, in this model's own coding, tail, knots and rounding."""
    outcome = sample.outcome
    if not model.baseline.needs_only_order:
        outcome = outcome.read_as(model.rounding)
    problem = model.options.problem(outcome, model.encoder.encode(sample.frame, sample.history))
    problem = _with_external(problem, sample, model.options, model.encoder)
    return replace(problem, baseline=model.baseline, tail=model.fit.tail, hold=model.fit.hold)


def for_fold(model: FittedModel, sample: Sample, rows: Ints, weights: Floats) -> FittedModel:
    """A copy to `refit` to these rows of the sample, which alone say what to fill and pool."""
    options, subjects = model.options, sample.outcome.subjects
    if not options.imputes and options.min_frequency is None:
        return model
    counts = np.bincount(rows, subjects.take(rows, weights).counts, len(sample)).astype(float)
    formulas = options.formulas(replace(sample, frame=sample.frame[model.columns]))
    preparation = options.preparation(counts)
    taught = learn_encoder(formulas, sample.frame, subjects.weights, preparation, sample.history)
    return replace(model, encoder=taught[0])


def refit(
    model: FittedModel, problem: Problem, *, retune: bool = False, quantile: float | None = None
) -> Fit:
    """Fit again, quickly, to a problem whose rows or weights were changed.

    The posterior of the tail and any tuned settings are kept, unless ``retune``. A cure
    fraction that is held is held at this ``quantile`` of its posterior.
    """
    problem.check()
    problem, follow_up = replace(problem, quantile=quantile), model.fit.follow_up
    if retune or problem.hold is not None:
        keeps = follow_up and model.doubts_tail and not retune and problem.outcome.upper is None
        hold = hold_for_resample(follow_up, problem) if follow_up and keeps else None
        problem = replace(problem, hold=hold)
        problem = problem if hold else problem.with_tail(TAILS[model.options.tail])
    earlier = None if retune else model.fit
    return solve_problem(model.options, problem, model.encoder, earlier, quick=True)


@one_thread()
def solve_problem(
    options: Specification, problem: Problem, encoder: Encoder, earlier: Fit | None, quick: bool
) -> Fit:
    """Fit, keeping the settings that an ``earlier`` fit tuned, if there is one.

    ``quick`` leaves out what only a summary needs: the covariance, and what follow-up says.
    """
    fit = fit_with_tail(problem, _fitter(options, problem, encoder, earlier, quick), quick=quick)
    if problem.term < np.inf:
        curves = replace(fit.curves, term=problem.term)
        with np.errstate(all="ignore"):
            cure = float(problem.outcome.subjects.mean(curves.cure(problem.covariates)))
        fit = replace(fit, curves=curves, cure_fraction=cure, cure_fraction_se=np.nan)
    return replace(fit, clusters=problem.outcome.subjects.cluster_count)


def _fitter(
    options: Specification, problem: Problem, encoder: Encoder, earlier: Fit | None, quick: bool
) -> Fitter:
    effective, seed = options.effective(encoder), options.random_state
    if options.latency_learner is not None:
        from curemix.fitting.learned_latency import TimingFitter

        if options.penalty is not None:
            problem.baseline.check_penalty()
        plain = replace(options, latency_learner=None)
        incidence = partial(_fitter, plain, earlier=earlier, quick=True)
        whole = options.latency_learner == "auto" and options.learner == "auto"
        return TimingFitter(problem, options.latency_learner, encoder, incidence, seed, whole)
    imputing = look_up("training", options.training, {"likelihood": False, "imputation": True})
    if effective.penalty is not None and not effective.is_regression:
        raise InputError(
            "penalty= is for a regression, and a learner does its own shrinking. "
            "Use learner='logit', or leave the penalty out."
        )
    if effective.penalty is not None:
        return PenalisedFitter(problem, effective.penalty, encoder, seed, earlier)
    if not options.is_regression:
        from curemix.fitting.learned_incidence import LearnerFitter
        from curemix.learners import resolve_learner

        learner = resolve_learner(options.learner)  # a misspelt one is refused even if idle
        if not effective.is_regression:
            return LearnerFitter(problem, learner, encoder, seed, earlier, imputing)
    return NewtonFitter(earlier, quick)


def _with_external(
    problem: Problem, sample: Sample, options: Specification, encoder: Encoder
) -> Problem:
    if (counts := sample.roles.external) is None:
        return problem
    effective = options.effective(encoder)
    if effective.penalty is not None or effective.latency_learner or not effective.is_regression:
        raise InputError(
            "external= is for a plain regression with a parametric baseline, such as 'spline'. "
            "Leave out the learner or the penalty."
        )
    problem = replace(problem, external=ExternalRows.of(counts, encoder))
    problem.check()
    return problem


def unused_option_notes(options: Specification, problem: Problem, encoder: Encoder) -> list[Note]:
    """An option that has no effect is named in the summary, and not refused, so a grid can run."""
    notes = []
    for name, reason in _idle(options, problem, encoder):
        value = getattr(options, name)
        shown = value if isinstance(value, str) and value.isalnum() else None
        notes.append(Note("unused_option", {"option": name, "value": shown, "reason": reason}))
    if (penalty := options.effective(encoder).penalty) is not None:
        penalty = resolve_penalty(penalty)
        masks = penalty.shrinks(encoder)
        for part, strength, mask in zip(PARTS, penalty.strengths, masks, strict=True):
            if strength is not None and not mask.any():
                notes.append(Note("unused_strength", {"part": part}))
    return notes


def _idle(options: Specification, problem: Problem, encoder: Encoder) -> Iterator[tuple[str, str]]:
    effective = options.effective(encoder)
    if not options.has_cure and options.incidence not in (None, "1", []):
        yield "incidence", "only_omits"
    if not options.has_cure and options.learner != "logit":
        yield "learner", "no_cure"
    elif effective.is_regression and not options.is_regression:
        yield "learner", "no_covariates"
    if effective.is_regression and options.training != "likelihood":
        yield "training", "regression"
    if effective.penalty is None and options.penalty is not None:
        yield "penalty", "no_coefficients"
    if options.tail not in ("auto", "family") and not problem.has_tail:
        yield "tail", "own_tail" if options.has_cure else "no_cure"
    if options.cure_prior is not None and not options.has_cure:
        yield "cure_prior", "no_cure"
    if options.ties != "grouped" and problem.baseline.has_density:
        yield "ties", "no_steps"
    if options.rounding != "auto" and problem.baseline.needs_only_order:
        yield "rounding", "only_order"


def ask_for_rounding(problem: Problem) -> None:
    """Stop if a rounding that the data allow moves a ratio by more than its standard error."""
    baseline, outcome, rounding = problem.baseline, problem.outcome, problem.outcome.rounding
    if baseline.needs_only_order or not rounding.step or not problem.covariates.latency.shape[1]:
        return
    # Times that were rounded up are never 0, so several events at 0 point to another rounding.
    has_zeros = outcome.subjects.counts @ (outcome.event & (outcome.time <= rounding.zero)) > 1
    baseline = baseline if baseline.maximises_likelihood else BASELINES["weibull"]
    problem = replace(problem, baseline=baseline, tail=None, external=None)
    if len(outcome) > ROUNDING_ROWS:
        problem = problem.take(*by_time(outcome, problem.covariates, ROUNDING_ROWS))
    own = search(problem)
    slopes, uncertainty = own.surface.slopes(1), measure_uncertainty(own, covariance=True)
    errors = uncertainty.standard_errors(np.eye(own.surface.size)[slopes])
    for way in ("down", "nearest"):
        other = search(_as_intervals(problem, LAGS[way] * rounding.step), own.curves).optimum
        lead = other.value - own.optimum.value
        moves = (np.abs(other.point[slopes] - own.optimum.point[slopes]) > errors).any()
        # The default gives all the uncured one chance of an event at 0. Data may reject that.
        is_preferred = has_zeros and lead > ROUNDING_EVIDENCE
        is_allowed = has_zeros or lead > -ROUNDING_EVIDENCE
        if is_preferred or (moves and (is_allowed or _wider_family_allows(problem, way, own))):
            raise InputError(
                f"Times are in steps of {rounding.step:.4g}, and the latency's coefficients depend "
                "on how they were rounded. Set the model's rounding= to 'down' if they count whole "
                "steps completed, 'up' if they number the step in which the event came, or "
                "'nearest'."
            )


def _wider_family_allows(problem: Problem, way: str, own: Solution) -> bool:
    """A family that the data reject, whose search found ``own``, rules no rounding out."""
    wider = replace(problem, baseline=BASELINES["gengamma"])
    other = search(_as_intervals(wider, LAGS[way] * problem.outcome.rounding.step)).optimum.value
    is_rejected = other - own.optimum.value > ROUNDING_EVIDENCE
    return is_rejected and other - search(wider).optimum.value > -ROUNDING_EVIDENCE


def _as_intervals(problem: Problem, lag: float) -> Problem:
    """As intervals. A censored row lasts its whole step, so that likelihoods can be compared."""
    outcome, own = problem.outcome, problem.outcome.rounding
    spans = replace(outcome, rounding=replace(own, lag=lag, instant=False)).unrounded()
    end = outcome.time + lag
    spans = replace(spans, time=np.where(outcome.event, spans.time, end), upper=end)
    return replace(problem, outcome=spans)


def refuse_deciding_values(options: Specification, sample: Sample) -> None:
    """Name a cell of high leverage if leaving its row out changes its column's coefficient.

    The model is really fitted twice. A far value pulls the fit to itself, and so hides from any
    one-step measure of influence taken there.
    """
    names = [name for name in sample.frame.columns.tolist() if not sample.roles.trusts(name)]
    frame, owner = sample.every_row, np.arange(len(sample))
    if sample.history is not None:
        owner = np.append(owner, sample.history.spans.subject)
    cells = far_values(frame, names)
    suspects = {name: np.bincount(owner, far) > 0 for name, far in cells.items()}
    for name, far in suspects.items():
        # Another column's far values could mask this one's.
        rows = far | ~np.logical_or.reduce(list(suspects.values()))
        try:
            change = _change(options, sample.take(rows), name, far[rows])
        except InputError:
            continue  # a fault in the model itself is for its own fit to report
        if change:
            column, count = frame[name], int(cells[name].sum())
            first, rest = int(cells[name].argmax()), column[~cells[name]]
            others = f", as {'is' if count == 2 else 'are'} {count - 1:,} more" if count > 1 else ""
            raise InputError(
                f"Column {name!r}, row {column.index[first]}: {column.iloc[first]:.10g} is far "
                f"from the other values ({rest.min():.4g} to {rest.max():.4g}){others}. {change} "
                "Correct the value, or empty the cell if it is a code for missing. If it is real, "
                f"transform the column, or give trust={name!r}."
            )


def _change(options: Specification, sample: Sample, name: str, far: Bools) -> str | None:
    """Say which of a column's coefficients its far rows decide, if any."""
    columns, parts, own = dict[str, Floats](), {}, set()
    frame, weights = sample.every_row, sample.outcome.weights
    weights = weights if sample.history is None else sample.history.shares(weights)
    preparation = options.preparation(sample.outcome.subjects.counts).over(sample.history)
    for part, formula in options.formulas(sample).items():
        design = learn_design(formula, frame, part, weights, preparation)
        matrix = design.matrix(frame)
        places = [k for term in design.terms if name in term.columns for k in term.positions]
        own |= {design.names[k] for k in places}
        if options.penalty is None and len(design.names) <= INFLUENCE_REFIT_COLUMNS:
            places = list(range(len(design.names)))
        parts[part] = [design.names[k] for k in places]
        columns |= {design.names[k]: matrix[:, k] for k in places}
    if not own:
        return None
    table, history = pd.DataFrame(columns), sample.history
    if history is not None:
        history = replace(history, frame=table.iloc[len(sample) :])
    coded = replace(sample, frame=table.iloc[: len(sample)], history=history)
    every, rest = (_regression(options, rows, parts) for rows in (coded, coded.take(~far)))
    # A shape's terms are shown after its name and a colon.
    rest = rest[[bool({term, term.partition(": ")[2]} & own) for _, term in rest.index]]
    every = every.loc[rest.index]
    shift = (every["estimate"] - rest["estimate"]).abs() / rest["se"]
    steady = (every["se"] / rest["se"]).between(1 / INFLUENCE_ERROR_RATIO, INFLUENCE_ERROR_RATIO)
    decided = shift[np.isfinite(rest["se"]) & ((shift > INFLUENCE_SHIFT) | ~steady)]
    if decided.empty:
        return None
    at: Any = decided.idxmax()
    with_, without = (
        f"{number(table['estimate'][at])} (se {number(table['se'][at])})" for table in (every, rest)
    )
    those = "that row" if far.sum() == 1 else "those rows"
    return f"The {at[0]} coefficient of {at[1]!r} is {with_} with {those}, and {without} without."


def _regression(
    options: Specification, sample: Sample, parts: dict[str, list[str]]
) -> pd.DataFrame:
    """The coefficients of the nearest model that has standard errors."""
    varies = sample.every_row.nunique() > 1
    baseline = options.baseline
    if not resolve_baseline(baseline).has_density:
        baseline = "weibull" if sample.outcome.special or parts["shape"] else "cox"
    formulas: Any = {part: [one for one in names if varies[one]] for part, names in parts.items()}
    plain = replace(
        options,
        **formulas,
        learner=options.learner if options.is_regression else "logit",
        baseline=baseline,
        penalty=None,
        latency_learner=None,
        tail="zero" if baseline == "cox" else "family",
        cure_prior=None,
    )
    return fit_model(plain, sample, as_read=True).coefficients_

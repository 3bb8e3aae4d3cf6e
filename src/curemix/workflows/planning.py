"""What is settled before the work: the options, the models to fit, and the rows to hold out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from curemix.arrays import Ints
from curemix.constants import (
    ANALYSIS_FOLDS,
    EVENTS_PER_COEFFICIENT,
    HORIZON_SHARE_FOLLOWED,
    HORIZON_SHARE_OF_EVENTS,
    MOST_ROWS_COMPARED,
    MOST_ROWS_CROSS_VALIDATED,
    OUT_OF_TIME_TRAINING_SHARE,
)
from curemix.data.encoding import learn_encoder
from curemix.data.nonparametric import kaplan_meier
from curemix.data.sample import Sample
from curemix.display import figure
from curemix.errors import InputError, listing, unknown, whole_number
from curemix.estimators.base import Estimator, for_each_cause
from curemix.estimators.competing_events import CompetingEvents, without_cure
from curemix.estimators.cure_model import CureModel
from curemix.fitting.latency import BASELINES, resolve_baseline
from curemix.fitting.penalty import Penalty
from curemix.learners import resolve_learner
from curemix.likelihood.incidence import LINKS
from curemix.models.curves import FittedCurves
from curemix.models.fit import refuse_deciding_values
from curemix.models.prediction import fitted_of
from curemix.models.specification import Specification
from curemix.options import Options, OutcomeOptions
from curemix.validation.folds import MOST_HORIZONS, GivenFolds, cross_validation, folds_by_group
from curemix.validation.scored_rows import read_times, require_follow_up, row_labels
from curemix.workflows.wording import series

# The model with both parts learned.
FULLY_LEARNED = "auto+timing"
# Compared by default: the logit, the paper's six learners, and the ensemble of them.
COMPARED_LEARNERS = ("logit", "spline", "tree", "svm", "neural", "xgboost", "forest", "auto")
NAMED_FAMILIES = [name for name, one in BASELINES.items() if not one.has_open_tail]
# Where a Cox baseline cannot serve, the best of these does. Each has two parameters.
FALLBACK_FAMILIES = ("weibull", "lognormal", "loglogistic")
_NEEDS = {
    "expected_hazard": "a background hazard",
    "shape": "covariates on its shape",
    "family": "tail='family'",
}


def split_options(
    function: Callable[..., Any], options: Mapping[str, Any], refused: Mapping[str, str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's options and the outcome's. ``refused`` maps an option's name to advice."""
    of_model = [one.name for one in fields(Options)]
    known = [*signature(function).parameters, *of_model, *OutcomeOptions.__annotations__]
    known.remove("options")
    for name, value in options.items():
        if name in refused and value is not None:
            raise InputError(f"{function.__name__} takes no {name}=. {refused[name]}")
        if name not in (*known, *refused):
            raise unknown("argument", name, [one for one in known if one not in refused])
    given = {name: value for name, value in options.items() if name not in refused}
    model = {name: given.pop(name) for name in of_model if name in given}
    return model, given


@dataclass(frozen=True)
class Lineup:
    """The regression, fitted to all rows; the models to compare, unfitted; and what was decided."""

    name: str
    model: Estimator[Any]
    rivals: dict[str, Any]
    decisions: tuple[str, ...]


@dataclass(frozen=True)
class HeldOut:
    """The rows that models are fitted to and scored on, and a sentence that says so.

    Without ``test``, they are cross-validated within ``training``: in the ``folds`` if there are
    any, and otherwise in ``cv`` random ones.
    """

    training: Sample
    test: Sample | None
    cv: int
    sentence: str
    folds: GivenFolds | None = None
    groups: "pd.Series[Any] | None" = None


def line_up(
    sample: Sample,
    asked: CureModel,
    baseline: Any,
    learners: Sequence[str] | None,
    treatment: str | None,
) -> Lineup:
    """The models for these rows. ``asked`` is the user's logit regression, but for its baseline.

    Only the first kind of event may be cured, and only its model differs between the rivals.
    """
    for learner in set(learners or ()) - {*LINKS, FULLY_LEARNED}:
        resolve_learner(learner)
    causes = sample.causes
    event, *others = causes
    models = {event: asked} | dict.fromkeys(others, without_cure(asked))
    specifications = {cause: Specification.of(one) for cause, one in models.items()}
    for_each_cause(refuse_deciding_values, specifications, sample)
    first = _line_up_cause(causes[event], asked, baseline, learners, treatment)
    if not others:
        return first
    decisions = [f"No cure fraction is fitted for {series(others)}: everyone stays at risk."]
    decisions += [f"For {event}: {text}" for text in first.decisions]
    for cause in others:
        own = _line_up_cause(causes[cause], models[cause], baseline, None, treatment)
        models[cause] = own.rivals[own.name]
        decisions += [f"For {cause}: {text}" for text in own.decisions]
    rivals = {name: CompetingEvents(models | {event: one}) for name, one in first.rivals.items()}
    return Lineup(first.name, rivals[first.name].fitted_to(sample), rivals, tuple(decisions))


def _line_up_cause(
    sample: Sample,
    model: CureModel,
    baseline: Any,
    learners: Sequence[str] | None,
    treatment: str | None,
) -> Lineup:
    penalty, decisions = _penalty(sample, model, treatment)
    model = _variant(model, penalty=penalty, baseline=baseline or "cox")
    # What a Cox baseline cannot take calls for a parametric one, unless the user named a baseline.
    refused = [role for role in sample.outcome.special if not BASELINES["cox"].takes(role)]
    refused += ["shape"] * (model.shape != "1") + ["family"] * (model.tail == "family")
    if baseline is None and refused:
        model = _variant(model, baseline=_best_family(sample, model))
        decisions.append(
            f"A Cox baseline cannot take {_NEEDS[refused[0]]}, so the latency is "
            f"{model.baseline}: by AIC, the best of {series(FALLBACK_FAMILIES)}. Choose another "
            "with baseline=."
        )
    if not model.latency or model.structure == "none":
        name = resolve_baseline(model.baseline).name
        shaped = [one for one in NAMED_FAMILIES if BASELINES[one].has_shape or model.shape == "1"]
        rivals = {name: model} | {f: _variant(model, baseline=f) for f in shaped if f != name}
    elif penalty is not None:
        name = "ridge"
        rivals = {name: model, "lasso": _variant(model, penalty=replace(penalty, kind="lasso"))}
    else:
        name = "logit"
        names = [name, *([*COMPARED_LEARNERS, FULLY_LEARNED] if learners is None else learners)]
        both = {"learner": "auto", "latency_learner": "auto", "baseline": "cox"}
        changes = {one: both if one == FULLY_LEARNED else {"learner": one} for one in names}
        rivals = {one: _variant(model, **own) for one, own in changes.items()}
    if learners and (skipped := [one for one in learners if one not in (*rivals, "logit")]):
        decisions.append(
            f"Not run: {listing(skipped)}. A learner needs a cure fraction, covariates, and enough "
            "events for them."
        )
    model = model.fitted_to(sample)
    covariates = fitted_of(model).encoder.encode(sample.frame, sample.history)
    # Drop any rival whose specification these rows or options rule out.
    for other in [one for one in rivals if one != name]:
        try:
            Specification.of(rivals[other]).problem(sample.outcome, covariates)
        except InputError as refusal:
            del rivals[other]
            decisions += [f"Not run: {other}. {refusal}"] if other in (learners or ()) else []
    notes = fitted_of(model).fit.notes
    decisions += [str(note) for note in notes if note.topic in ("filled", "pooled")]
    return Lineup(name, model, rivals, tuple(decisions))


def _variant(model: CureModel, **changes: Any) -> CureModel:
    other: CureModel = clone(model).set_params(**changes)
    return other


def _penalty(
    sample: Sample, model: CureModel, treatment: str | None
) -> tuple[Penalty | None, list[str]]:
    """A ridge penalty if there are too few events, with the sentence that says so."""
    outcome, covariates = sample.outcome, list(model.latency or ())
    formulas = {"incidence": "1", "latency": covariates, "shape": "1"}
    preparation = Specification.of(model).preparation(outcome.subjects.counts)
    encoder = learn_encoder(formulas, sample.frame, outcome.weights, preparation, sample.history)[0]
    count = len(encoder.latency.design.names) * (1 if model.structure == "none" else 2)
    events = outcome.subjects.take(outcome.event).count
    free = [treatment] if treatment else []
    if events >= EVENTS_PER_COEFFICIENT * count or covariates in ([], free):
        return None, []
    kept = f", and leaves {treatment!r} unpenalised" if free else ""
    return Penalty("ridge", unpenalised=tuple(free)), [
        f"There are {events:,.0f} events for {count:,} coefficients, fewer than "
        f"{EVENTS_PER_COEFFICIENT} each. So the regression has a ridge penalty, whose strength is "
        f"chosen by cross-validation{kept}. Learners are not run: their latency has no penalty."
    ]


def _best_family(sample: Sample, model: CureModel) -> str:
    """The usual family of least AIC, among those that fit cleanly if any does."""
    if model.penalty is not None:
        model = _variant(model, incidence="1", latency="1", penalty=None)
    rows, _ = _thinned(sample, np.random.default_rng(0))
    fits = {one: _variant(model, baseline=one).fitted_to(rows) for one in FALLBACK_FAMILIES}
    # They have equally many parameters, so the likelihood ranks them as AIC does.
    return max(fits, key=lambda one: (fits[one].converged_, fits[one].log_likelihood_))


def _thinned(sample: Sample, rng: np.random.Generator) -> tuple[Sample, Ints]:
    """At most `MOST_ROWS_COMPARED` of the rows, and their positions."""
    if len(sample) <= MOST_ROWS_COMPARED:
        return sample, np.arange(len(sample))
    rows = np.sort(rng.choice(len(sample), MOST_ROWS_COMPARED, replace=False))
    return sample.take(rows), rows


def hold_out(sample: Sample, curves: FittedCurves, cv: int | None, seed: int | None) -> HeldOut:
    """Cross-validation; or a single split, for many rows with one kind of event and no ``cv``."""
    if cv is not None or len(sample) <= MOST_ROWS_CROSS_VALIDATED or sample.competing:
        subjects = sample.outcome.subjects.count
        folds = ANALYSIS_FOLDS if cv is None else whole_number("cv", cv, 2, subjects)
        return HeldOut(sample, None, folds, f"Scores are from {folds}-fold cross-validation.")
    rng = np.random.default_rng(seed)
    rows, _ = _thinned(sample, rng)
    split = next(cross_validation(rows, 3, 1, rng))
    training = rows.take(split.training, split.training_weights)
    test = rows.take(split.held, split.held_weights)
    # A category that the training rows lack cannot be predicted, so its rows are not scored.
    unpooled = (
        part.design for one in curves.encoders for part in one.parts if not part.design.pools
    )
    for column in {name for design in unpooled for name in design.levels}:
        known = test.frame[column].isin(training.frame[column].unique()) | test.frame[column].isna()
        test = test.take(known.to_numpy())
    sentence = (
        f"Of the {sample.outcome.subjects.count:,} subjects, a random "
        f"{training.outcome.subjects.count:,} were used to fit each model, and "
        f"{test.outcome.subjects.count:,} others to score it."
        + (" The rest were set aside, to save time." if rows is not sample else "")
    )
    return HeldOut(training, test, 0, sentence)


def horizons(sample: Sample, asked: ArrayLike | None, held: HeldOut | None) -> tuple[float, ...]:
    """Those asked for, or a round time with most events past and a fifth still followed."""
    outcome = sample.outcome
    if held and held.folds:  # the latest subjects may not have been followed as long as the rest
        outcome = held.training.outcome.take(np.concatenate([rows for _, rows in held.folds]))
    if asked is not None:
        times = read_times(asked)
        if len(times) > MOST_HORIZONS or not times.all():
            raise InputError(f"times= takes up to {MOST_HORIZONS} horizons, each above 0.")
        if not outcome.special:
            require_follow_up(outcome, times)
        return tuple(times.tolist())
    ends, weights = outcome.end[outcome.event], outcome.weights[outcome.event]
    most = np.quantile(ends, HORIZON_SHARE_OF_EVENTS, weights=weights, method="inverted_cdf")
    censoring = kaplan_meier(replace(outcome, upper=None, entry=None), censoring=True)
    sparse = censoring.times[censoring.survival < HORIZON_SHARE_FOLLOWED]
    latest = min(most, *sparse[:1], outcome.time.max() * 0.99)
    if latest <= 0:
        return ()
    steps = 10 ** np.floor(np.log10(latest)) * np.array([1, 1.5, 2, 3, 4, 5, 6, 8])
    return (float(f"{steps[steps <= latest].max(initial=steps[0]):.2g}"),)


def hold_out_as_asked(
    frame: pd.DataFrame, sample: Sample, by: Any, when: Any, cv: int | None, seed: int | None
) -> HeldOut | None:
    """By the groups in ``by``, or out of the time in ``when``; None if neither is given."""
    if by is None and when is None:
        return None
    if when is not None and not (by is None and cv is None):
        raise InputError("out_of_time= makes one split, so it takes no validate_by= or cv=.")
    source, name = (by, "validate_by") if when is None else (when, "out_of_time")
    rng = np.random.default_rng(seed)
    some, rows = _thinned(sample, rng)
    labels = row_labels(source, name, frame, sample).iloc[rows]
    aside = "" if some is sample else f" A random {len(rows):,} rows were used, to save time."
    if when is not None:
        folds, sentence = _latest(labels, some)
        return HeldOut(some, None, ANALYSIS_FOLDS, sentence + aside, folds)
    values = labels.nunique()
    count = max(2, min(ANALYSIS_FOLDS, values)) if cv is None else whole_number("cv", cv, 2)
    sentence = (
        f"Each row was predicted by fits that had seen no row with its {labels.name!r} "
        f"({values:,} values, in {count} folds).{aside}"
    )
    folds = folds_by_group(labels, count, 1, rng)
    return HeldOut(some, None, ANALYSIS_FOLDS, sentence, folds, labels)


def _latest(when: "pd.Series[Any]", sample: Sample) -> tuple[GivenFolds, str]:
    """About the last third of the subjects. Those of one date stay together."""
    if when.dtype.kind not in "iufM" and not isinstance(when.dtype, pd.PeriodDtype):
        raise InputError(
            f"out_of_time= needs dates or numbers, such as the year, but {when.name!r} has "
            f"{when.iloc[0]!r}."
        )
    order, dates = pd.factorize(when, sort=True)
    if len(dates) < 2:
        raise InputError(f"{when.name!r} has one value in every row, so none comes later.")
    passed = np.cumsum(np.bincount(order, sample.outcome.subjects.counts))
    first = int(np.abs(passed[:-1] - OUT_OF_TIME_TRAINING_SHARE * passed[-1]).argmin()) + 1
    late, cut = order >= first, dates[first]
    shown = figure(cut) if when.dtype.kind == "f" else str(cut).removesuffix(" 00:00:00")
    events = next(iter(sample.causes.values())).outcome.event
    if not (events[late].any() and events[~late].any()):
        raise InputError(
            f"out_of_time= needs events both before {when.name!r} is {shown} and after."
        )
    earlier, later = (sample.outcome.subjects.take(side).count for side in (~late, late))
    return [(np.flatnonzero(~late), np.flatnonzero(late))], (
        f"Each model was fitted to the {earlier:,} subjects with {when.name!r} before {shown}, "
        f"and scored on the {later:,} from then on."
    )

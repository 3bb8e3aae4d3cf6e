"""Refitting a model without some rows, and scoring each of those."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from curemix.arrays import Floats, Ints
from curemix.data.covariates import Covariates
from curemix.data.nonparametric import KaplanMeier, kaplan_meier
from curemix.data.outcome import Outcome
from curemix.data.sample import Sample
from curemix.errors import InputError
from curemix.estimators.cure_model import CureModel
from curemix.likelihood.curves import Curves
from curemix.likelihood.log_score import cell_scores, path_scores
from curemix.models.curves import FittedModel
from curemix.models.fit import for_fold, problem_of, refit
from curemix.models.specification import Specification
from curemix.validation.folds import Scoring, Split, cells_reached
from curemix.validation.rivals import FittedRival, Rival
from curemix.validation.scores import (
    AT_HORIZON,
    ConcordantPairs,
    Status,
    integrated_brier_values,
    integration_times,
)

_NOT_NUMBERS = "Some of its predictions are not numbers."


@dataclass(frozen=True)
class FoldScores:
    """One model's results on one split's held-out rows.

    ``values`` is layer × metric × row; ``predictions`` holds cure, then survival at each time.
    """

    values: Floats
    predictions: Floats
    converged: bool = True
    unseen: bool = False


def try_fit(sample: Sample, task: tuple[str, CureModel | Rival]) -> CureModel | FittedRival | str:
    """The fit to all rows, or why it failed. A mistake in the data or the options is raised."""
    name, model = task
    try:
        if isinstance(model, Rival):
            return model.fit(sample)
        columns = Specification.of(model).columns_needed(sample.frame, whole=True)
        return model.fitted_to(replace(sample, frame=sample.frame[columns]))
    except InputError as error:
        raise InputError(f"Model {name!r}: {error}") from None
    except Exception as error:  # a user's own learner may raise anything
        return f"{type(error).__name__}: {error}"


def try_scores(
    scoring: Scoring, refit: bool, task: tuple[FittedModel | Rival | FittedRival, Split]
) -> FoldScores | str:
    """A model's scores on one split, or why it has none."""
    model, split = task
    try:
        if not isinstance(model, FittedModel):
            return _score_rival(model, split, scoring)
        scores = _score_model(model, split, scoring, refits=refit)
    except Exception as error:
        if not refit and isinstance(model, FittedModel):
            raise
        return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    # Leaving out the rows that one model cannot predict would flatter it.
    lost = np.isnan(scores.values[0, 0])
    if np.isnan(scores.predictions).any() or (lost.any() and not lost.all()):
        return _NOT_NUMBERS
    return scores


def _score_rival(rival: Rival | FittedRival, split: Split, scoring: Scoring) -> FoldScores | str:
    """It is asked once, at every time that any score reads. It has no probability of cure."""
    if isinstance(rival, Rival):
        rival = rival.fit(scoring.sample.take(split.training, split.training_weights))
    along = integration_times(scoring.times.max()) if len(scoring.times) else [0.0]
    grid = np.unique(np.concatenate([along, scoring.times, split.cells]))
    survival = rival.survival(scoring.sample.frame.iloc[split.held], grid)
    if np.isnan(survival).any():
        return _NOT_NUMBERS

    def survival_in(rows: Ints) -> Callable[[Floats], Floats]:
        return lambda times: survival[rows[:, None], np.searchsorted(grid, times)]

    return _score(survival_in, np.full(len(split.held), np.nan), split, scoring)


def _score_model(model: FittedModel, split: Split, scoring: Scoring, *, refits: bool) -> FoldScores:
    """Score a model that was fitted to all rows, after refitting it to the training rows alone.

    Only the coding of the covariates is kept from that fit, and it never sees an outcome. What is
    filled or pooled, the tail, the baseline's knots and a learner's settings are chosen afresh.
    """
    if not refits:
        held = scoring.sample.take(split.held)
        covariates = model.encoder.encode(held.frame, held.history)
        return _score_curves(model.curves, covariates, split, scoring)
    model = for_fold(model, scoring.sample, split.training, split.training_weights)
    problem = replace(problem_of(model, scoring.sample), baseline=model.options.form)
    training = problem.take(split.training, split.training_weights)
    fit = refit(model, training, retune=True)
    covariates = problem.covariates.take(split.held)
    unseen = False
    if not model.is_penalised:
        if covariates.episodes is None and not model.baseline.is_learned:
            unseen = _confine(covariates.latency, training.covariates.latency)
            unseen |= _confine(covariates.shape, training.covariates.shape)
        if not fit.curves.incidence.is_learned:
            unseen |= _confine(covariates.incidence, training.covariates.incidence)
    scores = _score_curves(fit.curves, covariates, split, scoring)
    return replace(scores, converged=bool(fit.converged), unseen=unseen)


def _confine(held: Floats, training: Floats) -> bool:
    """Take out of held-out rows, in place, any direction in which the training rows do not vary.

    Its coefficient is arbitrary. So a category that the training rows lack is predicted as the
    reference category, or as an average of the others if it is the reference.
    """
    centre = training.mean(axis=0)
    spreads, axes = np.linalg.eigh(training.T @ training / len(training) - np.outer(centre, centre))
    level = axes[:, spreads < 1e-12]
    held -= (held - centre) @ level @ level.T
    return bool(level.size)


def score_kaplan_meier(sample: Sample, split: Split, scoring: Scoring) -> FoldScores:
    curve = kaplan_meier(sample.outcome.take(split.training, split.training_weights))

    def survival_in(rows: Ints) -> Callable[[Floats], Floats]:
        return lambda times: np.broadcast_to(curve.at(times), (len(rows), times.shape[1]))

    return _score(survival_in, np.full(len(split.held), curve.plateau), split, scoring)


def _score_curves(
    curves: Curves, covariates: Covariates, split: Split, scoring: Scoring
) -> FoldScores:
    def survival_in(rows: Ints) -> Callable[[Floats], Floats]:
        return curves.of(covariates.take(rows)).recorded_survival

    def own_scores(rows: Ints, outcome: Outcome, censoring: KaplanMeier) -> Floats:
        if outcome.special:
            return curves.log_likelihoods(covariates.take(rows), outcome)
        if not len(cells := cells_reached(split.cells, censoring)):
            return np.full(len(rows), np.nan)
        return path_scores(curves, covariates.take(rows), cells, outcome, censoring)

    is_plain = not scoring.sample.outcome.special and scoring.sample.history is None
    with np.errstate(all="ignore"):
        return _score(
            survival_in, curves.cure(covariates), split, scoring, None if is_plain else own_scores
        )


def _score(
    survival_in: Callable[[Ints], Callable[[Floats], Floats]],
    cure: Floats,
    split: Split,
    scoring: Scoring,
    own_scores: Callable[[Ints, Outcome, KaplanMeier], Floats] | None = None,
) -> FoldScores:
    outcome = scoring.sample.outcome.take(split.held, split.held_weights)
    times, count = scoring.times, len(split.held)
    values = np.empty((len(scoring.layers), len(scoring.metrics), count))
    for layer, groups in zip(values, scoring.layers, strict=True):
        for group in groups:
            rows = np.flatnonzero(np.isin(split.held, group.rows, kind="table"))
            if not len(rows):
                continue
            own = outcome.take(rows)
            censoring = split.censoring(own, group.censoring)
            if own_scores is not None:
                layer[0, rows] = own_scores(rows, own, censoring)
            else:
                layer[:, rows] = _row_values(survival_in(rows), own, censoring, split.cells, times)
    survival = survival_in(np.arange(count))(times[None]).T if len(times) else np.empty((0, count))
    return FoldScores(values, np.vstack([cure, survival]))


def _row_values(
    survival_at: Callable[[Floats], Floats],
    outcome: Outcome,
    censoring: KaplanMeier,
    cells: Floats,
    times: Floats,
) -> list[Floats]:
    """In the order of `Scoring.metrics`. Pairs of rows are never taken across two folds."""
    cells = cells_reached(cells, censoring)
    nothing = np.full(len(outcome), np.nan)
    values = [cell_scores(survival_at, cells, outcome, censoring) if len(cells) else nothing]

    def column(time: float) -> Floats:
        return survival_at(np.full((1, 1), time))[:, 0]

    for time in times:
        survival, status = column(time), Status.at(time, outcome, censoring)
        values += [function(survival, status) for function in AT_HORIZON.values()]
    if len(times):
        last = times.max()
        grid = integration_times(last)
        values.append(integrated_brier_values(lambda k: column(grid[k]), grid, outcome, censoring))
        values.append(ConcordantPairs(column(last), outcome, last, censoring).values())
    return values

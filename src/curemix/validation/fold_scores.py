"""Refitting a model to a fold's training rows, and scoring each of its held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from curemix.arrays import Floats, Ints
from curemix.data.nonparametric import KaplanMeier, aalen_johansen, kaplan_meier
from curemix.data.outcome import Outcome
from curemix.data.sample import Sample
from curemix.errors import InputError
from curemix.estimators.competing_events import fit_causes
from curemix.fitting.problem import Problem
from curemix.likelihood.log_score import cell_scores, path_scores
from curemix.models.competing import CompetingCurves
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.fit import for_fold, problem_of, refit
from curemix.models.request import Request
from curemix.validation.folds import Scoring, Split, cells_reached
from curemix.validation.rivals import Rival
from curemix.validation.scores import ObservedRows, horizon_values, integration_times

# Given some held-out rows, a function of times that gives an array by state, row and time: the
# probability of not having had each event, and last of having had none. For a single event the
# two are the same, so one entry serves.
SurvivalByState: TypeAlias = Callable[[Ints], Callable[[Floats], Floats]]

# A given fold with fewer subjects uses all the scored rows' censoring distribution, since its own
# estimate would be too noisy to weight by.
FEWEST_FOR_OWN_CENSORING = 50
_NOT_NUMBERS = "Some of its predictions are not numbers."


@dataclass(frozen=True)
class FoldScores:
    """One model's results on one split's held-out rows.

    ``values`` is layer × metric × row; ``predictions`` holds cure, then survival at each time.
    Log-likelihoods need no censoring weights, so they are one vector that serves every layer.
    """

    values: Floats
    predictions: Floats
    converged: bool = True
    unseen: bool = False


class Tally:
    """One model's mean scores and predictions for each row, over the folds that held it out.

    Standard errors come from these means, so repeated cross-validation does not shrink them.
    """

    def __init__(self, scoring: Scoring) -> None:
        rows = len(scoring.sample)
        self.values = np.full((len(scoring.layers), len(scoring.metrics), rows), np.nan)
        self.predictions = np.zeros((1 + len(scoring.times), rows))
        self.converged, self.unseen = True, False
        self._weights = np.zeros(rows)

    def add(self, split: Split, scores: FoldScores) -> None:
        self._weights[split.held] += split.held_weights
        share = split.held_weights / self._weights[split.held]
        for means, new in ((self.values, scores.values), (self.predictions, scores.predictions)):
            old = means[..., split.held]
            # A fold without a pair to rank has no AUC, and leaves the mean to the other folds.
            old = np.where(np.isnan(old) | (share == 1), new, old)
            with np.errstate(invalid="ignore"):
                mixed = old * (1 - share) + new * share
            means[..., split.held] = np.where(np.isnan(new) | (new == old), old, mixed)
        self.converged &= bool(scores.converged)
        self.unseen |= scores.unseen


def try_scores(scoring: Scoring, refits: bool, task: tuple[Any, Split]) -> FoldScores | str:
    """A model's scores on one split, or why it has none. A test set needs no ``refits``."""
    model, split = task
    try:
        if isinstance(model, FittedModel):
            scores = _score_model(model, split, scoring, refits)
        elif isinstance(model, CompetingCurves):
            scores = _score_causes(model, split, scoring, refits)
        else:
            scores = _score_rival(model, split, scoring, refits)
    except Exception as error:
        if not refits and isinstance(model, FittedCurves):
            raise
        return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    # Leaving out the rows that one model cannot predict would flatter it.
    lost = np.isnan(scores.values if scoring.why_likelihood else scores.values[0, 0])
    if np.isnan(scores.predictions[1:]).any() or (lost.any() and not lost.all()):
        return _NOT_NUMBERS
    return scores


def refit_in_fold(
    model: FittedModel, sample: Sample, split: Split, *, retune: bool
) -> tuple[FittedModel, Problem]:
    """Refit to a split's training rows. Also gives all the sample's rows, in the refit's coding.

    The coding of the covariates is kept, since it never sees an outcome, but what is imputed or
    pooled is learned afresh. With ``retune``, so are the tail, the knots and a learner's settings.
    """
    coded = for_fold(model, sample, split.training, split.training_weights)
    problem = problem_of(coded, sample)
    if retune:
        problem = replace(problem, baseline=model.options.form)
    # The earlier estimates can be starting values only if the design has the same columns.
    retune = retune or coded.encoder.names != model.encoder.names
    fit = refit(coded, problem.take(split.training, split.training_weights), retune=retune)
    return replace(coded, fit=fit), problem


def _score_model(model: FittedModel, split: Split, scoring: Scoring, refits: bool) -> FoldScores:
    """A single fit is refitted and scored on arrays, so that its covariates are encoded once."""
    unseen = False
    if refits:
        model, problem = refit_in_fold(model, scoring.sample, split, retune=True)
        held, training = map(problem.covariates.take, (split.held, split.training))
        if not model.is_penalised:
            if held.episodes is None and not model.baseline.is_learned:
                unseen = _drop_unseen(held.latency, training.latency)
                unseen |= _drop_unseen(held.shape, training.shape)
            if not model.curves.incidence.is_learned:
                unseen |= _drop_unseen(held.incidence, training.incidence)
    else:
        held = model.encoder.encode(scoring.sample.frame, scoring.sample.history)
    curves = model.curves

    def survival(rows: Ints) -> Callable[[Floats], Floats]:
        some = curves.of(held.take(rows))
        return lambda times: some.recorded_survival(times)[None]

    def on_paths(rows: Ints, cells: Floats, outcome: Outcome, censoring: KaplanMeier) -> Floats:
        return path_scores(curves, held.take(rows), cells, outcome, censoring)

    with np.errstate(all="ignore"):
        if scoring.why_likelihood:
            outcome = scoring.sample.outcome.take(split.held, split.held_weights)
            scores = FoldScores(curves.log_likelihoods(held, outcome), curves.cure(held)[None])
        else:
            changing = on_paths if scoring.sample.history else None
            scores = _score(survival, curves.cure(held), split, scoring, changing)
    return replace(scores, converged=model.converged_, unseen=unseen)


def _score_causes(
    model: CompetingCurves, split: Split, scoring: Scoring, refits: bool
) -> FoldScores:
    sample = scoring.sample
    model = replace(model, fits={event: model.fits[event] for event in sample.causes})
    if refits:
        options = {event: one.options for event, one in model.fits.items()}
        model = fit_causes(options, sample.take(split.training, split.training_weights))
    held = sample.take(split.held, split.held_weights)

    def survival_at(times: Floats) -> Floats:
        return _by_state(model.shares(Request(held.frame), times[None], recorded=True))

    if scoring.why_likelihood:
        scores = FoldScores(model.row_scores(held, on_cells=False), np.full((1, 1), np.nan))
    else:
        scores = _score(_tabulated(survival_at, split, scoring), np.nan, split, scoring)
    return replace(scores, converged=model.converged_)


def _score_rival(rival: Rival, split: Split, scoring: Scoring, refits: bool) -> FoldScores:
    """Score another library's model, which gives survival but no probability of cure."""
    if refits:
        rival = rival.fit(scoring.sample.take(split.training, split.training_weights))
    frame = scoring.sample.frame.iloc[split.held]
    survival = _tabulated(lambda times: rival.survival(frame, times)[None], split, scoring)
    return _score(survival, np.nan, split, scoring)


def score_nonparametric(sample: Sample, split: Split, scoring: Scoring) -> FoldScores:
    """Score the training rows' Aalen–Johansen estimate, which for one event is Kaplan–Meier."""
    causes = sample.causes.values()
    curve = aalen_johansen([c.outcome.take(split.training, split.training_weights) for c in causes])

    def survival(rows: Ints) -> Callable[[Floats], Floats]:
        states = len(curve.shares)
        return lambda at: np.broadcast_to(_by_state(curve.at(at)), (states, len(rows), at.shape[1]))

    return _score(survival, float(curve.at(np.array([np.inf]))[-1, 0]), split, scoring)


def _by_state(shares: Floats) -> Floats:
    return np.concatenate([1 - shares[:-1], shares[-1:]])


def _tabulated(
    survival_at: Callable[[Floats], Floats], split: Split, scoring: Scoring
) -> SurvivalByState:
    """For a model that is slow to ask: it is asked once, at every time that any score reads."""
    along = integration_times(scoring.times.max()) if len(scoring.times) else [0.0]
    grid = np.unique(np.concatenate([along, scoring.times, split.cells]))
    if np.isnan(table := survival_at(grid)).any():
        raise InputError(_NOT_NUMBERS)
    return lambda rows: lambda times: table[:, rows[:, None], np.searchsorted(grid, times)]


def _drop_unseen(held: Floats, training: Floats) -> bool:
    """Take out of held-out rows, in place, any direction in which the training rows do not vary.

    Its coefficient is arbitrary. So a category that the training rows lack is predicted as the
    reference category, or as an average of the others if it is the reference.
    """
    centre = training.mean(axis=0)
    spreads, axes = np.linalg.eigh(training.T @ training / len(training) - np.outer(centre, centre))
    level = axes[:, spreads < 1e-12]
    held -= (held - centre) @ level @ level.T
    return bool(level.size)


def _score(
    survival: SurvivalByState,
    cure: Floats | float,
    split: Split,
    scoring: Scoring,
    on_paths: Callable[[Ints, Floats, Outcome, KaplanMeier], Floats] | None = None,
) -> FoldScores:
    """Score each group of the held-out rows. ``on_paths`` is for covariates that change."""
    outcome = scoring.sample.outcome.take(split.held, split.held_weights)
    times, count, which = scoring.times, len(split.held), scoring.sample.which[split.held]
    values = np.full((len(scoring.layers), len(scoring.metrics), count), np.nan)
    for layer, groups in zip(values, scoring.layers, strict=True):
        for members, censoring in groups.values():
            if not len(rows := np.flatnonzero(np.isin(split.held, members, kind="table"))):
                continue
            own, survival_at = outcome.take(rows), survival(rows)
            # Random folds share a censoring distribution. A centre or a period may have its own.
            if not split.at_random and own.subjects.count >= FEWEST_FOR_OWN_CENSORING:
                censoring = kaplan_meier(own, censoring=True)
            if len(cells := cells_reached(split.cells, censoring)):
                if on_paths is not None:
                    layer[0, rows] = on_paths(rows, cells, own, censoring)
                else:
                    falling = _own_curve(survival_at, own, which[rows], cells[-1])
                    layer[0, rows] = cell_scores(falling, cells, own, censoring)
            if len(times):  # pairs of rows are never taken across two folds
                found = []
                for state in range(len(scoring.sample.causes)):
                    observed = ObservedRows(own, which[rows] != state, censoring)
                    found += horizon_values(partial(_column, survival_at, state), times, observed)
                layer[1:, rows] = found
    free = survival(np.arange(count))(times[None])[-1].T if len(times) else np.empty((0, count))
    return FoldScores(values, np.vstack([np.broadcast_to(cure, count), free]))


def _own_curve(
    survival_at: Callable[[Floats], Floats], outcome: Outcome, which: Ints, horizon: float
) -> Callable[[Floats], Floats]:
    """Each row's curve for the event that it had by the horizon, or else for having none."""
    state = np.where(outcome.event & (outcome.time <= horizon), which, -1)
    return lambda times: survival_at(times)[state, np.arange(len(state))]


def _column(survival_at: Callable[[Floats], Floats], state: int, time: float) -> Floats:
    return np.asarray(survival_at(np.full((1, 1), time))[state, :, 0])

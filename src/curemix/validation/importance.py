"""Permutation importance: what the held-out log score loses when a column is shuffled."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from curemix.arrays import Floats, Ints
from curemix.data.covariates import Covariates, Episodes
from curemix.data.formulas.design import Design, Term
from curemix.data.history import History
from curemix.data.nonparametric import kaplan_meier
from curemix.data.outcome import Outcome
from curemix.data.sample import Sample
from curemix.display import Block, Printable
from curemix.errors import InputError, whole_number
from curemix.estimators.cure_model import CureModel
from curemix.inference.bootstrap import same_sums
from curemix.inference.criteria import UNCONVERGED, warn_unless
from curemix.likelihood.curves import Curves
from curemix.likelihood.incidence import Z95, LinearIncidence
from curemix.likelihood.log_score import score_rows
from curemix.models.curves import FittedModel
from curemix.models.prediction import fitted_of
from curemix.parallel import Progress, run_tasks, seed_sequence
from curemix.validation.fold_scores import refit_in_fold
from curemix.validation.folds import MOST_SPLITS, Split, cross_validation

# Importance is scored on at most this many held-out rows, which make its errors small enough.
IMPORTANCE_ROWS = 10_000
# A learner is slow to predict, so by default its shuffles are cut to about this many predictions.
IMPORTANCE_LEARNER_PREDICTIONS = 200_000
_MOST_SHUFFLES = 100
_IMPORTANCES_SHOWN = 15
_PART_TITLES = {"incidence": "Incidence: who is cured", "latency": "Latency: when the event comes"}
_INCIDENCE, _LATENCY, _SHAPE = range(3)

# Each row's log score; and by part and column, each row's mean loss of it under shuffling.
Score: TypeAlias = Callable[[Curves, Covariates, Outcome], Floats]
Losses: TypeAlias = dict[tuple[str, str], Floats]


@dataclass(frozen=True, repr=False)
class Importance(Printable):
    """How much each part of a model relies on each column.

    Attributes
    ----------
    table : DataFrame
        Indexed by (part, covariate), with the most important first in each part. ``importance`` is
        the fall in the mean log score; ``se``, ``lower`` and ``upper`` (95%) allow for the scored
        rows being a sample, but not for the training rows being one.
    cv : int or None
        The number of refits, or None for a test set.
    converged : bool
        Whether every fit that was scored did.
    """

    table: pd.DataFrame
    cv: int | None
    converged: bool

    def blocks(self) -> Iterator[Block]:
        rows = f"held-out rows ({self.cv} folds)" if self.cv else "the test rows"
        fall = f"the fall in the log score of {rows}"
        yield f"Permutation importance is {fall} when a column is shuffled."
        if not self.converged:
            yield f"Warning: {UNCONVERGED}"
        for part, table in self.table.groupby("part"):
            shown = table.droplevel("part").rename_axis(None).head(_IMPORTANCES_SHOWN)
            cut = f" (the first {len(shown)} of {len(table):,})" if len(shown) < len(table) else ""
            yield f"{_PART_TITLES[str(part)]}{cut}."
            yield shown


def permutation_importance(
    model: CureModel,
    data: Any,
    y: Any = None,
    *,
    cv: int | None = 5,
    repeats: int | None = None,
    n_jobs: int | None = None,
    random_state: int | None = 0,
    progress: Progress | None = None,
    **outcome: Any,
) -> Importance:
    """Shuffle each column for one part at a time, and measure the loss on held-out rows.

    Parameters
    ----------
    model : CureModel
        Fitted, of any kind.
    data, y, **outcome
        As in `CureModel.score`. Of more than 10,000 rows, a sample is scored.
    cv : int or None
        The number of folds. The model is refitted without each, with the tail and the settings
        that it has. None scores the model as it is, for when ``data`` is a test set.
    repeats : int, optional
        The number of shuffles of each column. By default 10, or for a learner on many rows as few
        as 2. The standard errors allow for it.
    n_jobs : int, optional
        The number of processes, or -1 for one a core.
    random_state : int or None
    progress : callable, optional
        Called with the number of folds done, and their total.

    Returns
    -------
    Importance
    """
    fitted = fitted_of(model)
    if repeats is not None:
        whole_number("repeats", repeats, 1, _MOST_SHUFFLES)
    if cv is not None:
        whole_number("cv", cv, 2, MOST_SPLITS)
    if not fitted.columns:
        raise InputError("This model has no covariates, so none can be important.")
    sample = fitted.sample(data, y, **outcome)
    rng = np.random.default_rng(seed_sequence(random_state))
    splits = list(cross_validation(sample, cv, 1, rng)) if cv else [_test_split(fitted, sample)]
    splits = [_thinned(split, IMPORTANCE_ROWS // len(splits), rng) for split in splits]
    if repeats is None:
        cells = len(fitted.columns) * sum(len(split.held) for split in splits)
        affordable = int(np.clip(IMPORTANCE_LEARNER_PREDICTIONS // cells, 2, 10))
        repeats = affordable if fitted.is_learned else 10
    task = partial(_losses, fitted, sample, repeats)
    tasks = zip(splits, rng.spawn(len(splits)), strict=True)
    losses, converged = zip(*run_tasks(task, tasks, n_jobs=n_jobs, progress=progress), strict=True)

    held = np.concatenate([split.held for split in splits])
    scored = sample.outcome.subjects.take(held, np.concatenate([s.held_weights for s in splits]))
    keys = list(losses[0])
    means = [scored.mean_and_error(np.concatenate([one[key] for one in losses])) for key in keys]
    index = pd.MultiIndex.from_tuples(keys, names=["part", "covariate"])
    table = pd.DataFrame(means, index, ["importance", "se"])
    table["lower"] = table["importance"] - Z95 * table["se"]
    table["upper"] = table["importance"] + Z95 * table["se"]
    table = table.sort_values(["part", "importance"], ascending=[True, False])
    return Importance(table, cv, warn_unless(all(converged)))


def _test_split(model: FittedModel, sample: Sample) -> Split:
    found = sample.fingerprint(model.encoder.encode(sample.frame))
    if same_sums(found, model.training.fingerprint, model.training.subjects):
        raise InputError(
            "cv=None is for a test set, and these are the rows that the model was fitted to. "
            "On them it would be credited for noise that it has learned. Leave cv= out."
        )
    rows, weights = np.arange(len(sample)), sample.outcome.weights
    return Split(rows[:0], weights[:0], rows, weights, model.training.cells)


def _thinned(split: Split, most: int, rng: np.random.Generator) -> Split:
    if len(split.held) <= most:
        return split
    kept = rng.choice(len(split.held), most, replace=False)
    return replace(split, held=split.held[kept], held_weights=split.held_weights[kept])


def _losses(
    model: FittedModel, sample: Sample, repeats: int, task: tuple[Split, np.random.Generator]
) -> tuple[Losses, bool]:
    """Each held-out row's loss, by part and column; and whether the fit converged."""
    split, rng = task
    if len(split.training):
        model = refit_in_fold(model, sample, split, retune=False)[0]
    held = sample.take(split.held, split.held_weights)
    censoring = kaplan_meier(sample.outcome, censoring=True)
    cells = None if model.training.special else split.cells
    donors = _donors(held.outcome.weights, repeats, rng)
    score = partial(score_rows, cells=cells, censoring=censoring)
    if held.history is not None:
        return _path_losses(model, held, donors, score), model.converged_
    return Shuffler(model, held, donors, score).losses(), model.converged_


def _donors(weights: Floats, repeats: int, rng: np.random.Generator) -> Ints:
    """For each shuffle and row, the row whose value it takes, by systematic weighted sampling."""
    marks = (np.arange(len(weights)) + rng.random((repeats, 1))) * weights.mean()
    drawn = np.searchsorted(np.cumsum(weights)[:-1], marks, side="right")
    return rng.permuted(drawn, axis=1)


class Shuffler:
    """Scores rows with one column shuffled at a time. ``donors`` has a row for each shuffle.

    Each part is reduced to its linear predictor, so a regression's shuffle costs the same however
    many covariates it has.
    """

    def __init__(self, model: FittedModel, rows: Sample, donors: Ints, score: Score) -> None:
        curves, encoder = model.curves, model.encoder
        self._encoder, self._frame, self._repeats = encoder, rows.frame, len(donors)
        self._own, self._donors = np.tile(np.arange(len(rows)), len(donors)), donors.ravel()
        covariates = encoder.encode(rows.frame)
        self._matrices = covariates.incidence, covariates.latency, covariates.shape
        self._terms = [_terms_by_column(part.design) for part in encoder.parts]
        self._slopes, self._learned = curves.slopes, None
        if curves.incidence.is_learned:
            self._learned = curves.incidence.predictor
            incidence = self._learned(covariates.incidence)
            curves = replace(curves, incidence=LinearIncidence("logit", np.zeros(1)))
        else:
            incidence = covariates.incidence @ self._slopes[_INCIDENCE]
        self._timing_is_learned, latency = curves.latency.baseline.is_learned, covariates.latency
        if not self._timing_is_learned:
            latency = (latency @ self._slopes[_LATENCY])[:, None]
        curves, outcome = curves.with_slopes([np.ones(1), np.ones(1)]), rows.outcome.take(self._own)
        self._scores: Callable[[Covariates], Floats] = lambda some: score(curves, some, outcome)
        self._plain = Covariates(incidence[:, None], latency, covariates.shape).take(self._own)
        self._plain_scores = self._scores(self._plain)

    def losses(self) -> Losses:
        """Each row's mean loss of log score, by part and column. The shape counts as latency."""
        found = {}
        for column in self._terms[_INCIDENCE]:
            found["incidence", column] = self._loss(incidence=self._predictor(_INCIDENCE, column))
        for column in self._terms[_LATENCY] | self._terms[_SHAPE]:
            shape = self._matrix(_SHAPE, column) if column in self._terms[_SHAPE] else None
            latency = self._predictor(_LATENCY, column)
            found["latency", column] = self._loss(latency=latency, shape=shape)
        return found

    def _loss(self, **parts: Any) -> Floats:
        changed = {name: values for name, values in parts.items() if values is not None}
        if not changed:
            return np.zeros(len(self._frame))
        losses = self._plain_scores - self._scores(replace(self._plain, **changed))
        return np.asarray(losses.reshape(self._repeats, -1).mean(axis=0))

    def _predictor(self, part: int, column: str) -> Floats | None:
        """With the column shuffled; None if that changes nothing."""
        if part == _INCIDENCE and self._learned is not None:
            return self._learned(self._matrix(part, column))[:, None]
        if part == _LATENCY and self._timing_is_learned:
            return self._matrix(part, column)
        positions = self._positions(part, column)
        if not (slopes := self._slopes[part][positions]).any():
            return None
        change = self._shuffled(part, column) - self._matrices[part][:, positions][self._own]
        plain = self._plain.incidence if part == _INCIDENCE else self._plain.latency
        return np.asarray(plain + (change @ slopes)[:, None])

    def _matrix(self, part: int, column: str) -> Floats:
        matrix = self._matrices[part][self._own]
        matrix[:, self._positions(part, column)] = self._shuffled(part, column)
        return matrix

    def _positions(self, part: int, column: str) -> list[int]:
        return [at for term in self._terms[part].get(column, ()) for at in term.positions]

    def _shuffled(self, part: int, column: str) -> Floats:
        """The matrix's columns that read this one. Only an interaction must be built afresh."""
        positions, encoding = self._positions(part, column), self._encoder.parts[part]
        if all(len(term.columns) == 1 for term in self._terms[part][column]):
            return self._matrices[part][:, positions][self._donors]
        frame = self._frame.iloc[self._own].reset_index(drop=True)
        frame[column] = self._frame[column].array.take(self._donors)
        return encoding.matrix(frame)[:, positions]


def _terms_by_column(design: Design) -> dict[str, list[Term]]:
    found = defaultdict(list)
    for term in design.terms:
        for column in term.columns:
            found[column].append(term)
    return dict(found)


def _path_losses(model: FittedModel, sample: Sample, donors: Ints, score: Score) -> Losses:
    """As `Shuffler.losses`. A row takes the value that its subject's donor had when it started."""
    assert sample.history is not None
    curves, encoder = model.curves, model.encoder
    table, count, spans = sample.every_row, len(sample), sample.history.spans
    plain = encoder.encode(sample.frame, sample.history)
    sources = [_sources(sample.history, one) for one in donors]

    def scores(part: str, column: str, source: Ints) -> Floats:
        rows = table.assign(**{column: table[column].array.take(source)})
        if part == "incidence":
            changed = replace(plain, incidence=encoder.incidence.matrix(rows.iloc[:count]))
        else:
            latency, shape = (one.matrix(rows) for one in encoder.parts[1:])
            episodes = Episodes(spans, latency[count:], shape[count:])
            changed = replace(
                plain, latency=latency[:count], shape=shape[:count], episodes=episodes
            )
        return score(curves, changed, sample.outcome)

    own = score(curves, plain, sample.outcome)
    parts = zip(("incidence", "latency", "latency"), encoder.parts, strict=True)
    keys = dict.fromkeys((part, name) for part, one in parts for name in one.design.columns)
    return {key: own - np.mean([scores(*key, one) for one in sources], axis=0) for key in keys}


def _sources(history: History, donors: Ints) -> Ints:
    """For each of `History.every_row`, the donor's row then in force, or else the donor's first."""
    spans = history.spans
    owner = np.append(np.arange(len(donors)), spans.subject)
    rank = np.unique(np.append(spans.last_start, spans.start), return_inverse=True)[1]
    keys, floor = owner * len(rank) + rank, donors[owner] * len(rank)
    order = np.argsort(keys)
    latest = np.searchsorted(keys[order], floor + rank, side="right") - 1
    return order[np.maximum(latest, np.searchsorted(keys[order], floor))]

"""Permutation importance: what the held-out log score loses when a column is shuffled."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from curemix.arrays import Floats, Ints
from curemix.data.covariates import Covariates, Episodes
from curemix.data.encoding import Encoder, Encoding
from curemix.data.formulas.design import Design, Term
from curemix.data.history import History
from curemix.data.nonparametric import KaplanMeier, kaplan_meier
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
from curemix.validation.folds import MAX_SPLITS, Split, cross_validation


def path_losses(
    curves: Curves,
    encoder: Encoder,
    sample: Sample,
    donors: Ints,
    cells: Floats | None,
    censoring: KaplanMeier,
) -> dict[tuple[str, str], Floats]:
    """As `Shuffler.losses`. A row takes the value that its subject's donor had when it started."""
    assert sample.history is not None
    table, count, spans = sample.every_row, len(sample), sample.history.spans
    plain = encoder.encode(sample.frame, sample.history)
    sources = [_sources(sample.history, one) for one in donors]

    def scores(part: str, column: str, source: Ints) -> Floats:
        rows = table.assign(**{column: table[column].array.take(source)})
        if part == "incidence":
            changed = replace(plain, incidence=_matrix(encoder.incidence, rows.iloc[:count]))
        else:
            latency, shape = (_matrix(one, rows) for one in encoder.parts[1:])
            episodes = Episodes(spans, latency[count:], shape[count:])
            changed = replace(
                plain, latency=latency[:count], shape=shape[:count], episodes=episodes
            )
        return score_rows(curves, changed, sample.outcome, cells, censoring)

    own = score_rows(curves, plain, sample.outcome, cells, censoring)
    parts = zip(("incidence", "latency", "latency"), encoder.parts, strict=True)
    keys = dict.fromkeys((part, name) for part, one in parts for name in one.design.columns)
    return {key: own - np.mean([scores(*key, one) for one in sources], axis=0) for key in keys}


def _matrix(encoding: Encoding, rows: pd.DataFrame) -> Floats:
    return encoding.matrix(rows)


def _sources(history: History, donors: Ints) -> Ints:
    """For each of `History.every_row`, the donor's row then in force, or else the donor's first."""
    spans = history.spans
    owner = np.append(np.arange(len(donors)), spans.subject)
    rank = np.unique(np.append(spans.last_start, spans.start), return_inverse=True)[1]
    keys, floor = owner * len(rank) + rank, donors[owner] * len(rank)
    order = np.argsort(keys)
    latest = np.searchsorted(keys[order], floor + rank, side="right") - 1
    return order[np.maximum(latest, np.searchsorted(keys[order], floor))]


_INCIDENCE, _LATENCY, _SHAPE = range(3)


class Shuffler:
    """Each part is reduced to its predictor, so a regression's shuffle costs the same at any width.

    ``donors`` has a row for each shuffle. ``cells`` and ``censoring`` are as in `score_rows`.
    """

    def __init__(
        self,
        curves: Curves,
        encoder: Encoder,
        rows: Sample,
        donors: Ints,
        cells: Floats | None,
        censoring: KaplanMeier,
    ) -> None:
        self._encoder, self._frame, self._repeats = encoder, rows.frame, len(donors)
        self._own, self._donors = np.tile(np.arange(len(rows)), len(donors)), donors.ravel()
        self._outcome, self._cells, self._censoring = rows.outcome.take(self._own), cells, censoring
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
        self._curves = curves.with_slopes([np.ones(1), np.ones(1)])
        self._plain = Covariates(incidence[:, None], latency, covariates.shape).take(self._own)
        self._plain_scores = self._scores(self._plain)

    def losses(self) -> dict[tuple[str, str], Floats]:
        """Each row's mean loss of log score, by part and column. The shape counts as latency."""
        found = {}
        for column in self._terms[_INCIDENCE]:
            found["incidence", column] = self._loss(incidence=self._predictor(_INCIDENCE, column))
        for column in self._terms[_LATENCY] | self._terms[_SHAPE]:
            shape = self._matrix(_SHAPE, column) if column in self._terms[_SHAPE] else None
            latency = self._predictor(_LATENCY, column)
            found["latency", column] = self._loss(latency=latency, shape=shape)
        return found

    def _scores(self, covariates: Covariates) -> Floats:
        return score_rows(self._curves, covariates, self._outcome, self._cells, self._censoring)

    def _loss(self, **parts: Floats | None) -> Floats:
        changed: dict[str, Any] = {
            name: values for name, values in parts.items() if values is not None
        }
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


_MOST_SCORED = 10_000
_MOST_REPEATS = 100
_LEARNED_PREDICTIONS = 200_000
_MOST_SHOWN = 15
_TITLES = {"incidence": "Incidence: who is cured", "latency": "Latency: when the event comes"}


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
        yield (
            f"Permutation importance is the fall in the log score of {rows} when a column is "
            "shuffled."
        )
        if not self.converged:
            yield f"Warning: {UNCONVERGED}"
        for part, table in self.table.groupby("part"):
            shown = (
                f" (the first {_MOST_SHOWN} of {len(table):,})" if len(table) > _MOST_SHOWN else ""
            )
            yield f"{_TITLES[str(part)]}{shown}."
            yield table.droplevel("part").rename_axis(None).head(_MOST_SHOWN)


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
        whole_number("repeats", repeats, 1, _MOST_REPEATS)
    if cv is not None:
        whole_number("cv", cv, 2, MAX_SPLITS)
    if not fitted.columns:
        raise InputError("This model has no covariates, so none can be important.")
    sample = fitted.sample(data, y, **outcome)
    rng = np.random.default_rng(seed_sequence(random_state))
    splits = list(cross_validation(sample, cv, 1, rng)) if cv else [_test_split(fitted, sample)]
    splits = [_thinned(split, _MOST_SCORED // len(splits), rng) for split in splits]
    if repeats is None:
        cells = len(fitted.columns) * sum(len(split.held) for split in splits)
        repeats = int(np.clip(_LEARNED_PREDICTIONS // cells, 2, 10)) if fitted.is_learned else 10
    task = partial(_losses, fitted, sample, repeats)
    tasks = zip(splits, rng.spawn(len(splits)), strict=True)
    results = list(run_tasks(task, tasks, n_jobs=n_jobs, progress=progress))

    scored = sample.outcome.subjects.take(
        np.concatenate([split.held for split in splits]),
        np.concatenate([split.held_weights for split in splits]),
    )
    keys = list(results[0][0])
    means = [
        scored.mean_and_error(np.concatenate([one[key] for one, _ in results])) for key in keys
    ]
    index = pd.MultiIndex.from_tuples(keys, names=["part", "covariate"])
    table = pd.DataFrame(means, index, ["importance", "se"])
    table["lower"] = table["importance"] - Z95 * table["se"]
    table["upper"] = table["importance"] + Z95 * table["se"]
    table = table.sort_values(["part", "importance"], ascending=[True, False])
    return Importance(table, cv, warn_unless(all(converged for _, converged in results)))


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
    model: FittedModel,
    sample: Sample,
    repeats: int,
    task: tuple[Split, np.random.Generator],
) -> tuple[dict[tuple[str, str], Floats], bool]:
    """Each held-out row's loss, by part and column; and whether the fit converged."""
    split, rng = task
    if len(split.training):
        model = refit_in_fold(model, sample, split, retune=False)[0]
    fit = model.fit
    held = sample.take(split.held, split.held_weights)
    censoring = kaplan_meier(sample.outcome, censoring=True)
    cells = None if model.training.special else split.cells
    donors = _donors(held.outcome.weights, repeats, rng)
    if held.history is not None:
        return path_losses(fit.curves, model.encoder, held, donors, cells, censoring), fit.converged
    shuffler = Shuffler(fit.curves, model.encoder, held, donors, cells, censoring)
    return shuffler.losses(), fit.converged


def _donors(weights: Floats, repeats: int, rng: np.random.Generator) -> Ints:
    """For each shuffle and row, the row whose value it takes; a heavier row gives more often."""
    marks = (np.arange(len(weights)) + rng.random((repeats, 1))) * weights.mean()
    drawn = np.searchsorted(np.cumsum(weights)[:-1], marks, side="right")
    return rng.permuted(drawn, axis=1)

"""Permutation importance: what the held-out log score loses when a column is shuffled."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import is_
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from curemix.arrays import Floats, Ints
from curemix.data.covariates import Covariates, Episodes, RowSpans
from curemix.data.formulas.design import FormulaDesign, Term
from curemix.data.nonparametric import KaplanMeier, kaplan_meier
from curemix.data.sample import Sample
from curemix.display import Block, Printable
from curemix.errors import InputError, whole_number
from curemix.estimators.cure_model import CureModel
from curemix.inference.bootstrap import same_sums
from curemix.inference.criteria import UNCONVERGED, warn_unless
from curemix.likelihood.incidence import Z95, LinearIncidence
from curemix.likelihood.log_score import score_rows
from curemix.models.curves import FittedModel
from curemix.models.prediction import fitted_of
from curemix.parallel import Progress, run_tasks, seed_sequence
from curemix.validation.fold_scores import refit_in_fold
from curemix.validation.folds import MOST_SPLITS, Split, cross_validation

# Importance is scored on at most this many held-out rows, which make its errors small enough.
IMPORTANCE_ROWS = 10_000
# The default number of shuffles of each column. More would hardly narrow the intervals.
IMPORTANCE_SHUFFLES = 10
# A learner is slow to predict, so by default its shuffles are cut to about this many predictions.
IMPORTANCE_LEARNER_PREDICTIONS = 200_000
_MOST_SHUFFLES = 100
_IMPORTANCES_SHOWN = 15
_PART_TITLES = {"incidence": "Incidence: who is cured", "latency": "Latency: when the event comes"}
_INCIDENCE, _LATENCY, _SHAPE = range(3)

# By part and column, each row's mean loss of log score under shuffling.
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
        affordable = max(IMPORTANCE_LEARNER_PREDICTIONS // cells, 2)
        repeats = min(affordable, IMPORTANCE_SHUFFLES) if fitted.is_learned else IMPORTANCE_SHUFFLES
    task = partial(_losses, fitted, sample, repeats)
    tasks = zip(splits, rng.spawn(len(splits)), strict=True)
    losses, converged = zip(*run_tasks(task, tasks, n_jobs=n_jobs, progress=progress), strict=True)

    held = np.concatenate([split.held for split in splits])
    scored = sample.outcome.subjects.take(held, np.concatenate([s.held_weights for s in splits]))
    pooled = {key: np.concatenate([fold[key] for fold in losses]) for key in losses[0]}
    index = pd.MultiIndex.from_tuples(pooled, names=["part", "covariate"])
    table = pd.DataFrame(map(scored.mean_and_error, pooled.values()), index, ["importance", "se"])
    table["lower"] = table["importance"] - Z95 * table["se"]
    table["upper"] = table["importance"] + Z95 * table["se"]
    table = table.sort_values(["part", "importance"], ascending=[True, False])
    return Importance(table, cv, warn_unless(all(converged)))


def _test_split(model: FittedModel, sample: Sample) -> Split:
    found = sample.fingerprint(model.encoder.encode(sample.frame, sample.history))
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
    return _shuffled_losses(model, held, donors, cells, censoring), model.converged_


def _donors(weights: Floats, repeats: int, rng: np.random.Generator) -> Ints:
    """For each shuffle and row, the row whose value it takes, by systematic weighted sampling."""
    marks = (np.arange(len(weights)) + rng.random((repeats, 1))) * weights.mean()
    drawn = np.searchsorted(np.cumsum(weights)[:-1], marks, side="right")
    return rng.permuted(drawn, axis=1)


def _shuffled_losses(
    model: FittedModel, sample: Sample, donors: Ints, cells: Floats | None, censoring: KaplanMeier
) -> Losses:
    """Each subject's mean loss of log score, by part and column. The shape counts as latency.

    The subjects are repeated once for each shuffle. A regression is reduced to its linear
    predictor, so that a shuffle costs the same however many covariates it has.
    """
    curves, parts, frame = model.curves, model.encoder.parts, sample.every_row
    own, given = np.tile(np.arange(len(sample)), len(donors)), donors.ravel()
    outcome, count, spans = sample.outcome.take(own), len(own), None
    if sample.history is not None:
        spans, earlier = sample.history.spans.take(own)
        own = np.append(own, len(sample) + earlier)
        given = own[_sources(spans, given)]
    # For each part, the repeated rows and those that they take a value from. The incidence never
    # changes with time, so it needs no earlier rows.
    pairs = (own[:count], given[:count]), (own, given), (own, given)
    matrices, slopes = model.encoder.encode(frame).matrices, curves.slopes
    terms = [_terms_by_column(part.design) for part in parts]
    # Cohorts are told apart by the latency's own columns, so those cannot be reduced.
    has_cohorts = curves.continuation is not None and len(curves.continuation.ends) > 1
    needs_columns = has_cohorts or curves.latency.baseline.is_learned
    is_linear = not curves.incidence.is_learned, not needs_columns, False
    if curves.incidence.is_learned:
        curves = replace(curves, incidence=LinearIncidence("logit", np.zeros(1)))
    curves = curves.with_slopes([np.ones(1), slopes[_LATENCY] if needs_columns else np.ones(1)])

    def reduced(part: int, matrix: Floats) -> Floats:
        if is_linear[part]:
            return (matrix @ slopes[part])[:, None]
        return model.curves.incidence.predictor(matrix)[:, None] if part == _INCIDENCE else matrix

    def scores(each: list[Floats]) -> Floats:
        incidence, latency, shape = each
        episodes = None if spans is None else Episodes(spans, latency[count:], shape[count:])
        covariates = Covariates(incidence, latency[:count], shape[:count], episodes)
        return score_rows(curves, covariates, outcome, cells, censoring)

    plain = [reduced(part, matrix)[pairs[part][0]] for part, matrix in enumerate(matrices)]
    plain_scores = scores(plain)

    def shuffled(part: int, column: str) -> Floats:
        (own, given), reading = pairs[part], terms[part].get(column, [])
        positions = [at for term in reading for at in term.positions]
        if not positions or (is_linear[part] and not slopes[part][positions].any()):
            return plain[part]
        old = matrices[part][:, positions]
        new = old[given]
        if any(len(term.columns) > 1 for term in reading):  # an interaction is built afresh
            rows = frame.iloc[own].assign(**{column: frame[column].array.take(given)})
            new = parts[part].matrix(rows.reset_index(drop=True))[:, positions]
        if is_linear[part]:
            return np.asarray(plain[part] + ((new - old[own]) @ slopes[part][positions])[:, None])
        matrix = matrices[part][own]
        matrix[:, positions] = new
        return reduced(part, matrix)

    def loss(column: str, *within: int) -> Floats:
        changed = [shuffled(k, column) if k in within else one for k, one in enumerate(plain)]
        if all(map(is_, changed, plain)):
            return np.zeros(len(sample))
        return np.asarray((plain_scores - scores(changed)).reshape(len(donors), -1).mean(axis=0))

    incidence = {("incidence", name): loss(name, _INCIDENCE) for name in terms[_INCIDENCE]}
    timing = terms[_LATENCY] | terms[_SHAPE]
    return incidence | {("latency", name): loss(name, _LATENCY, _SHAPE) for name in timing}


def _terms_by_column(design: FormulaDesign) -> dict[str, list[Term]]:
    found: dict[str, list[Term]] = {}
    for term in design.terms:
        for column in term.columns:
            found.setdefault(column, []).append(term)
    return found


def _sources(spans: RowSpans, donors: Ints) -> Ints:
    """For every row, the row of its subject's donor that was in force when it started.

    If there was none, it is the donor's first.
    """
    owner = np.append(np.arange(len(donors)), spans.subject)
    rank = np.unique(np.append(spans.last_start, spans.start), return_inverse=True)[1]
    keys, floor = owner * len(rank) + rank, donors[owner] * len(rank)
    order = np.argsort(keys)
    latest = np.searchsorted(keys[order], floor + rank, side="right") - 1
    return order[np.maximum(latest, np.searchsorted(keys[order], floor))]

"""Splitting the rows, refitting without some of them, and scoring each of those."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from curemix.arrays import Floats, Ints
from curemix.assessment.metrics.horizon import (
    AT_HORIZON,
    Status,
    integrated_brier_values,
    integration_times,
)
from curemix.assessment.metrics.pairs import concordance_values
from curemix.data.covariates import Covariates
from curemix.data.folds import deal
from curemix.data.kaplan_meier import KaplanMeier, kaplan_meier
from curemix.data.outcome import Outcome
from curemix.data.sample import Sample
from curemix.errors import InputError
from curemix.latency import resolve_baseline
from curemix.model import CureModel
from curemix.prediction.curves import Curves
from curemix.prediction.log_score import cell_scores, score_cells

_LEAST_UNCENSORED = 0.05


@dataclass(frozen=True)
class Split:
    """Positions and weights of the rows to fit to, and of the rows to score."""

    training: Ints
    training_weights: Floats
    held: Ints
    held_weights: Floats
    cells: Floats


@dataclass(frozen=True)
class Group:
    """Scored rows that share an estimate of the censoring distribution."""

    label: Hashable
    rows: Ints
    censoring: KaplanMeier


@dataclass(frozen=True)
class Examination:
    """The scored rows, and what is measured on them. A layer is all rows, or all subgroups."""

    sample: Sample
    times: Floats
    layers: list[list[Group]]

    @property
    def metrics(self) -> list[str]:
        at_horizons = [metric_name(name, time) for time in self.times for name in AT_HORIZON]
        overall = ["integrated_brier", "concordance"] if len(self.times) else []
        return ["log_score", *at_horizons, *overall]


@dataclass(frozen=True)
class Marks:
    """One model's results on one split's held-out rows.

    ``values`` is layer × metric × row; ``predictions`` holds cure, then survival at each time.
    """

    values: Floats
    predictions: Floats
    converged: bool = True
    unseen: bool = False


def metric_name(metric: str, time: float) -> str:
    return f"{metric}_{time:.12g}"


def cells_reached(cells: Floats, censoring: KaplanMeier) -> Floats:
    """The training rows' cells, as far as the scored rows' own follow-up goes."""
    return cells[censoring.before(cells) >= _LEAST_UNCENSORED]


def cross_validation(
    sample: Sample, folds: int, repeats: int, rng: np.random.Generator
) -> Iterator[Split]:
    outcome, pattern = sample.outcome, _patterns(sample.frame)
    keys = [pattern, outcome.time, outcome.event, *(getattr(outcome, r) for r in outcome.special)]
    # Identical rows are dealt as one. Each of them is held out as far as that one is.
    twins = pd.DataFrame(dict(enumerate(keys))).groupby(list(range(len(keys))), sort=False)
    twin = twins.ngroup().to_numpy()
    totals = np.bincount(twin, outcome.weights)
    for _ in range(repeats):
        pieces = deal(outcome, pattern[:, None].astype(float), folds, rng)
        for fold in range(folds):
            out = pieces.fold == fold
            shares = np.bincount(twin[pieces.rows[out]], pieces.weights[out], len(totals)) / totals
            held, rows, weights = (
                np.flatnonzero(shares[twin]),
                pieces.rows[~out],
                pieces.weights[~out],
            )
            training = replace(outcome.take(rows), weights=weights)
            if not (len(held) and training.event.any()):
                raise InputError(
                    f"There are too few distinct rows or events for cv={folds}. Use fewer folds, "
                    "or cv=None for AIC and BIC alone."
                )
            held_weights = (outcome.weights * shares[twin])[held]
            yield Split(rows, weights, held, held_weights, score_cells(training))


def _patterns(frame: pd.DataFrame) -> Ints:
    """A number for each pattern of covariates, whatever their units and the order of the rows."""
    key = np.zeros(len(frame))
    for k, name in enumerate(sorted(frame.columns), start=1):
        key += pd.factorize(frame[name], sort=True)[0] * (2 + np.sin(k))
    return np.unique(key, return_inverse=True)[1]


def mark_model(model: CureModel, split: Split, examination: Examination, *, refit: bool) -> Marks:
    """Score a model that was fitted to all rows, after refitting it to the training rows alone.

    Only the coding of the covariates is kept from that fit, and it never sees an outcome. The
    tail, the baseline's knots and a learner's settings are chosen afresh.
    """
    if not refit:
        covariates = model.encoder_.encode(examination.sample.frame.iloc[split.held])
        return _mark_curves(model.fit_.curves, covariates, split, examination)
    problem = replace(model.problem(examination.sample), baseline=resolve_baseline(model.baseline))
    training = problem.take(split.training, split.training_weights)
    fit = model.refit(training, retune=True)
    covariates = problem.covariates.take(split.held)
    unseen = False
    if model.penalty is None:
        unseen = _confine(covariates.latency, training.covariates.latency)
        unseen |= _confine(covariates.shape, training.covariates.shape)
        if not model.is_out_of_fold_:
            unseen |= _confine(covariates.incidence, training.covariates.incidence)
    marks = _mark_curves(fit.curves, covariates, split, examination)
    return replace(marks, converged=bool(fit.converged), unseen=unseen)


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


def mark_kaplan_meier(sample: Sample, split: Split, examination: Examination) -> Marks:
    curve = kaplan_meier(
        replace(sample.outcome.take(split.training), weights=split.training_weights)
    )

    def survival_in(rows: Ints) -> Callable[[Floats], Floats]:
        return lambda times: np.broadcast_to(curve.at(times), (len(rows), times.shape[1]))

    return _mark(survival_in, np.full(len(split.held), curve.plateau), split, examination)


def _mark_curves(
    curves: Curves, covariates: Covariates, split: Split, examination: Examination
) -> Marks:
    def survival_in(rows: Ints) -> Callable[[Floats], Floats]:
        subjects = curves.of(covariates.take(rows))
        return lambda times: np.exp(subjects.log_survival(times))

    outcome, log_likelihoods = examination.sample.outcome, None
    if outcome.special:
        log_likelihoods = curves.log_likelihoods(covariates, outcome.take(split.held))
    with np.errstate(all="ignore"):
        return _mark(survival_in, curves.cure(covariates), split, examination, log_likelihoods)


def _mark(
    survival_in: Callable[[Ints], Callable[[Floats], Floats]],
    cure: Floats,
    split: Split,
    examination: Examination,
    log_likelihoods: Floats | None = None,
) -> Marks:
    outcome = replace(examination.sample.outcome.take(split.held), weights=split.held_weights)
    times, count = examination.times, len(split.held)
    values = np.empty((len(examination.layers), len(examination.metrics), count))
    for layer, groups in zip(values, examination.layers, strict=True):
        for group in groups:
            rows = np.flatnonzero(np.isin(split.held, group.rows, kind="table"))
            if log_likelihoods is not None:
                layer[0, rows] = log_likelihoods[rows]
            elif len(rows):
                layer[:, rows] = _row_values(
                    survival_in(rows), outcome.take(rows), group.censoring, split.cells, times
                )
    survival = survival_in(np.arange(count))(times[None]).T if len(times) else np.empty((0, count))
    return Marks(values, np.vstack([cure, survival]))


def _row_values(
    survival_at: Callable[[Floats], Floats],
    outcome: Outcome,
    censoring: KaplanMeier,
    cells: Floats,
    times: Floats,
) -> list[Floats]:
    """In the order of `Examination.metrics`. Pairs of rows are never taken across two folds."""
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
        values.append(concordance_values(column(last), outcome, last, censoring))
    return values

"""Which rows are held out of a fit, and what is measured on them."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.arrays import Floats, Ints
from curemix.comparison.given_folds import MAX_SPLITS, GivenFolds, folds_by_group
from curemix.core.log_score import score_cells
from curemix.data.folds import deal
from curemix.data.outcome import Outcome
from curemix.data.sample import Sample
from curemix.errors import InputError, whole_number
from curemix.metrics.horizon_scores import AT_HORIZON
from curemix.metrics.scored_rows import read_times, require_follow_up, subgroups
from curemix.nonparametric.kaplan_meier import KaplanMeier, kaplan_meier
from curemix.parallel import seed_sequence

MAX_HORIZONS = 20
_LEAST_UNCENSORED = 0.05
_FEWEST_FOR_CENSORING = 50


@dataclass(frozen=True)
class Split:
    """Positions and weights of the rows to fit to, and of the rows to score."""

    training: Ints
    training_weights: Floats
    held: Ints
    held_weights: Floats
    cells: Floats
    at_random: bool = True

    def censoring(self, held: Outcome, pooled: KaplanMeier) -> KaplanMeier:
        """A period or a centre has a follow-up of its own, if it has the subjects to show it."""
        if self.at_random or held.subjects.count < _FEWEST_FOR_CENSORING:
            return pooled
        return kaplan_meier(held, censoring=True)


@dataclass(frozen=True)
class Group:
    """Scored rows that share an estimate of the censoring distribution."""

    label: Hashable
    rows: Ints
    censoring: KaplanMeier


@dataclass(frozen=True)
class Scoring:
    """The scored rows, and what is measured on them. A layer is all rows, or all subgroups.

    Rows with the same number in ``clusters`` are not independent.
    """

    sample: Sample
    times: Floats
    layers: list[list[Group]]
    clusters: Ints | None = None

    @property
    def rows(self) -> Ints:
        """Those of the sample that are ever held out."""
        return self.layers[0][0].rows

    @property
    def metrics(self) -> list[str]:
        at_horizons = [metric_name(name, time) for time in self.times for name in AT_HORIZON]
        overall = ["integrated_brier", "concordance"] if len(self.times) else []
        return ["log_score", *at_horizons, *overall]


def metric_name(metric: str, time: float) -> str:
    return f"{metric}_{time:.12g}"


def cells_reached(cells: Floats, censoring: KaplanMeier) -> Floats:
    """The training rows' cells, as far as the scored rows' own follow-up goes."""
    return cells[censoring.before(cells) >= _LEAST_UNCENSORED]


def plan_scoring(
    scored: Sample,
    times: ArrayLike | None,
    by: "pd.Series[Any] | None",
    held: Ints | None = None,
    groups: "pd.Series[Any] | None" = None,
) -> Scoring:
    """What to measure on these rows, once the horizons are known to lie within follow-up."""
    horizons = np.empty(0) if times is None else read_times(times)
    if len(horizons) > MAX_HORIZONS or (horizons == 0).any():
        raise InputError(f"times must be above 0, and at most {MAX_HORIZONS} in number.")
    if scored.outcome.special or scored.history is not None:
        horizons = horizons[:0]
    held = np.arange(len(scored)) if held is None else held
    if len(horizons):
        require_follow_up(scored.outcome.take(held), horizons)
    layers: list[list[tuple[Hashable, Ints]]] = [[(None, held)]]
    if by is not None:
        layers.append([(label, held[rows]) for label, rows in subgroups(by.iloc[held])])
    censoring = partial(kaplan_meier, censoring=True)
    return Scoring(
        scored,
        horizons,
        [
            [Group(label, rows, censoring(scored.outcome.take(rows))) for label, rows in layer]
            for layer in layers
        ],
        None if groups is None else pd.factorize(groups)[0],
    )


def split_rows(
    sample: Sample,
    test: Sample | None,
    cv: int | GivenFolds | None,
    repeats: int,
    seed: int | None,
    groups: "pd.Series[Any] | None" = None,
) -> list[Split]:
    """One split for a test set, a split a fold for cross-validation, or none."""
    if test is not None:
        if bool(test.outcome.special) != bool(sample.outcome.special):
            role = (test.outcome.special or sample.outcome.special)[0]
            raise InputError(f"{role}= is in effect in only one of the training and test rows.")
        training, held = np.arange(len(sample)), np.arange(len(test))
        cells = score_cells(sample.outcome)
        censoring = kaplan_meier(test.outcome, censoring=True)
        if not (test.outcome.special or len(cells_reached(cells, censoring))):
            raise InputError(
                f"The test rows cannot be scored: next to none is followed to time {cells[0]:g}. "
                "Check that both sets of rows have the same unit of time."
            )
        return [Split(training, sample.outcome.weights, held, test.outcome.weights, cells)]
    if cv is None:
        return []
    if isinstance(cv, GivenFolds):
        if repeats != 1:
            raise InputError("repeats= is for a number of folds. Use a splitter that repeats.")
        return list(_as_given(sample, cv))
    cv, repeats = whole_number("cv", cv, 2), whole_number("repeats", repeats, 1)
    if cv * repeats > MAX_SPLITS:
        raise InputError(f"cv times repeats is {cv * repeats:,}, and the limit is {MAX_SPLITS:,}.")
    rng = np.random.default_rng(seed_sequence(seed))
    if groups is not None:
        return list(_as_given(sample, folds_by_group(groups, cv, repeats, rng)))
    return list(cross_validation(sample, cv, repeats, rng))


def _as_given(sample: Sample, folds: GivenFolds) -> Iterator[Split]:
    weights = sample.outcome.weights
    for number, (listed, held) in enumerate(folds.pairs, start=1):
        (rows, copies), held = np.unique(listed, return_counts=True), np.unique(held)
        training = sample.outcome.take(rows, weights[rows] * copies)
        if not training.event.any():
            raise InputError(f"Fold {number} has no event to fit to. Use fewer or other folds.")
        cells = score_cells(training)
        yield Split(rows, training.weights, held, weights[held], cells, at_random=False)


def cross_validation(
    sample: Sample, folds: int, repeats: int, rng: np.random.Generator
) -> Iterator[Split]:
    outcome, pattern = sample.outcome, _patterns(sample.frame)
    keys = [pattern, outcome.time, outcome.event, *(getattr(outcome, r) for r in outcome.special)]
    if 0 < (clusters := outcome.subjects.cluster_count) < folds:
        raise InputError(f"There are only {clusters} clusters, too few for cv={folds}.")
    if clusters or sample.history is not None:
        keys = [np.arange(len(sample))]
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
            training = outcome.take(rows, weights)
            if not (len(held) and training.event.any()):
                raise InputError(
                    f"There are too few distinct rows or events for cv={folds}. Use fewer folds, "
                    "or cv=None for AIC and BIC alone."
                )
            held_weights = (outcome.weights * shares[twin])[held]
            yield Split(rows, weights, held, held_weights, score_cells(training))


def require_whole_clusters(sample: Sample, splits: list[Split]) -> None:
    if (clusters := sample.outcome.subjects.clusters) is None:
        return
    for number, split in enumerate(splits, start=1):
        if len(parted := split.held[np.isin(clusters[split.held], clusters[split.training])]):
            raise InputError(
                f"Fold {number} scores row {sample.frame.index[parted[0]]}, and fits to others of "
                "the same cluster. Give cv= a number and no groups=, or folds of whole clusters."
            )


def _patterns(frame: pd.DataFrame) -> Ints:
    """A number for each pattern of covariates, whatever their units and the order of the rows."""
    key = np.zeros(len(frame))
    for k, name in enumerate(sorted(frame.columns), start=1):
        key += pd.factorize(frame[name], sort=True)[0] * (2 + np.sin(k))
    return np.unique(key, return_inverse=True)[1]

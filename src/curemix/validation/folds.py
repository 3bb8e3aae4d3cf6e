"""Which rows are held out of a fit: by cross-validation, a splitter, groups or a test set."""

from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass
from numbers import Number
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from curemix.arrays import Floats, Ints
from curemix.data.nonparametric import KaplanMeier, kaplan_meier
from curemix.data.paths import require_one_a_subject
from curemix.data.sample import Sample
from curemix.data.subsamples import deal
from curemix.errors import InputError, whole_number
from curemix.likelihood.log_score import score_cells
from curemix.parallel import seed_sequence
from curemix.validation.scored_rows import kept_rows, read_times, require_follow_up, subgroups
from curemix.validation.scores import AT_HORIZON

Labels: TypeAlias = "pd.Series[Any] | None"
# Each fold's training rows and held-out rows, as positions in a sample.
GivenFolds: TypeAlias = list[tuple[Ints, Ints]]

MOST_SPLITS = 1000
MOST_HORIZONS = 20
# A cell of time is scored only while this share of the held-out rows is uncensored, which keeps
# the inverse probability weights to 20 or less.
LEAST_UNCENSORED_HELD_OUT = 0.05
_SPECIAL = {
    "upper": "interval censoring",
    "entry": "late entry",
    "expected_hazard": "background mortality",
}


def _read_folds(cv: Any, frame: pd.DataFrame, sample: Sample, groups: Labels) -> GivenFolds:
    """The folds of a splitter or a list.

    The user's whole table is split, so that a row left out for a missing value shifts no other.
    """
    kept = kept_rows(frame, sample)
    place = np.full(len(frame), -1)
    place[kept] = np.arange(len(kept))
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise InputError(
            "cv is a whole number of folds, a scikit-learn splitter or a list of (training, "
            f"held-out) positions; not {cv!r:.60}."
        )
    if hasattr(cv, "split"):
        # The splitter sees every row, so one that was left out takes the first's event and group.
        rows = np.maximum(place, 0)
        if (subject := dict(sample.roles.columns).get("subject")) is not None:
            rows = pd.Series(rows).groupby(frame[subject].to_numpy()).transform("max").to_numpy()
        cv = _split(cv, frame, sample.outcome.event[rows], groups, rows)
    pairs = []
    for number, pair in enumerate(cv, start=1):
        if number > MOST_SPLITS:
            raise InputError(f"cv gives more than the limit of {MOST_SPLITS:,} folds.")
        training, held = _positions(pair, number, len(frame))
        if len(both := np.intersect1d(training, held)):
            raise InputError(
                f"Fold {number} of cv both fits to and scores row {frame.index[both[0]]}."
            )
        side = np.zeros(len(frame), dtype=np.intp)
        side[training], side[held] = 1, 2
        require_one_a_subject(side, frame, sample, f"Fold {number} of cv")
        training, held = (place[rows][place[rows] >= 0] for rows in (training, held))
        if len(held):
            pairs.append((training, held))
    if not pairs:
        raise InputError("cv holds out no row that can be scored.")
    return pairs


def _split(
    splitter: Any, frame: pd.DataFrame, event: Any, groups: Labels, rows: Ints
) -> Iterator[Any]:
    # scikit-learn warns of groups that a splitter ignores. They may be for standard errors alone.
    routing = getattr(splitter, "get_metadata_routing", None)
    reads = routing is None or "groups" in routing().consumes("split", ["groups"])
    labels = groups.to_numpy()[rows] if groups is not None and reads else None
    try:
        yield from splitter.split(frame, event.astype(int), labels)
    except ValueError as error:
        advice = " Give groups=, a column's name or one value a row." if groups is None else ""
        raise InputError(
            f"{type(splitter).__name__} cannot split these rows: {error}"
            + (advice if "groups" in str(error) else "")
        ) from None


def _positions(pair: Any, number: int, count: int) -> list[Ints]:
    sides = [np.asarray(side) for side in pair] if isinstance(pair, Iterable) else []
    sides = [np.flatnonzero(s) if s.dtype == bool and s.shape == (count,) else s for s in sides]
    if len(sides) != 2 or any(
        side.ndim != 1
        or (side.size and not (side.dtype.kind in "iu" and 0 <= side.min() <= side.max() < count))
        for side in sides
    ):
        raise InputError(
            f"Fold {number} of cv must be a pair of training and held-out rows, each given as "
            f"positions from 0 to {count - 1:,} or as a mask of that length."
        )
    return [side.astype(np.intp) for side in sides]


def folds_by_group(
    groups: "pd.Series[Any]", count: int, repeats: int, rng: np.random.Generator
) -> GivenFolds:
    """Whole groups dealt at random, into folds of nearly as many groups each."""
    codes, labels = pd.factorize(groups.astype(str), sort=True)
    if len(labels) < count:
        raise InputError(
            f"{groups.name!r} has too few values ({len(labels):,}) for {count} folds. Use a "
            "smaller cv=, of at least 2."
        )
    deals = [(rng.permutation(len(labels)) % count)[codes] for _ in range(repeats)]
    return [(np.flatnonzero(d != k), np.flatnonzero(d == k)) for d in deals for k in range(count)]


@dataclass(frozen=True)
class Split:
    """Positions and weights of the rows to fit to, and of the rows to score."""

    training: Ints
    training_weights: Floats
    held: Ints
    held_weights: Floats
    cells: Floats
    at_random: bool = True


class Scoring:
    """The ``rows`` of a ``sample`` that are ever held out, and what is measured on them.

    Attributes
    ----------
    by, groups
        Each row's subgroup, and the group within which rows are not independent.
    why_likelihood
        What keeps the rows from being scored on cells of time; empty if nothing does.
    metrics
        The log score, and then each event's scores at the ``times`` and up to the last.
    layers
        The rows are scored once as a whole, and again within any subgroups. Each layer has, by
        label, some rows and their censoring distribution.
    """

    def __init__(
        self, sample: Sample, splits: list[Split], times: Any, by: Labels, groups: Labels
    ) -> None:
        held = [split.held for split in splits] or [np.arange(len(sample))]
        rows = np.flatnonzero(np.bincount(np.concatenate(held)))
        self.sample, self.rows, self.by, self.groups = sample, rows, by, groups
        outcome, self.times = sample.outcome, np.empty(0) if times is None else read_times(times)
        if len(self.times) > MOST_HORIZONS or (self.times == 0).any():
            raise InputError(f"times must be above 0, and at most {MOST_HORIZONS} in number.")
        if outcome.special or sample.history is not None:
            self.times = self.times[:0]
        # Changing covariates can be scored on cells only for a single kind of event.
        changing = "covariates that change" if sample.history and sample.competing else ""
        self.why_likelihood = _SPECIAL[outcome.special[0]] if outcome.special else changing

        self.metrics = ["log_score"]
        if len(self.times):
            require_follow_up(outcome.take(rows), self.times)
            for suffix in event_suffixes(sample.causes):
                self.metrics += [metric_name(m + suffix, t) for t in self.times for m in AT_HORIZON]
                self.metrics += [f"integrated_brier{suffix}", f"concordance{suffix}"]

        def with_censoring(some: Ints) -> tuple[Ints, KaplanMeier]:
            return some, kaplan_meier(outcome.take(some), censoring=True)

        self.layers: list[dict[Hashable, tuple[Ints, KaplanMeier]]] = [{None: with_censoring(rows)}]
        if by is not None:
            parts = subgroups(by.iloc[rows])
            self.layers.append({label: with_censoring(rows[some]) for label, some in parts})


def metric_name(metric: str, time: float) -> str:
    return f"{metric}_{time:.12g}"


def event_suffixes(events: Collection[Any]) -> list[str]:
    """What each event adds to a metric's name. A single event adds nothing."""
    return [f"_{event}" for event in events] if len(events) > 1 else [""]


def cells_reached(cells: Floats, censoring: KaplanMeier) -> Floats:
    """The training rows' cells, as far as the scored rows' own follow-up goes."""
    return cells[censoring.before(cells) >= LEAST_UNCENSORED_HELD_OUT]


def split_by_test(sample: Sample, test: Sample, cv: Any) -> Split:
    if not isinstance(cv, Number | None):
        raise InputError("Give the held-out rows by cv= or by test=, not by both.")
    if bool(test.outcome.special) != bool(sample.outcome.special):
        role = (test.outcome.special or sample.outcome.special)[0]
        raise InputError(f"{role}= is in effect in only one of the training and test rows.")
    training, held = np.arange(len(sample)), np.arange(len(test))
    cells, censoring = score_cells(sample.outcome), kaplan_meier(test.outcome, censoring=True)
    if not (test.outcome.special or len(cells_reached(cells, censoring))):
        raise InputError(
            f"The test rows cannot be scored: next to none is followed to time {cells[0]:g}. "
            "Check that both sets of rows have the same unit of time."
        )
    return Split(training, sample.outcome.weights, held, test.outcome.weights, cells)


def split_by_cv(
    sample: Sample, frame: pd.DataFrame, cv: Any, repeats: int, seed: int | None, groups: Labels
) -> Iterator[Split]:
    """A split for each fold. ``frame`` is the table that the sample was gathered from."""
    if not isinstance(cv, Number):
        if repeats != 1:
            raise InputError("repeats= is for a number of folds. Use a splitter that repeats.")
        return _as_given(sample, _read_folds(cv, frame, sample, groups))
    cv, repeats = whole_number("cv", cv, 2), whole_number("repeats", repeats, 1)
    if cv * repeats > MOST_SPLITS:
        raise InputError(f"cv times repeats is {cv * repeats:,}, and the limit is {MOST_SPLITS:,}.")
    rng = np.random.default_rng(seed_sequence(seed))
    if groups is not None:
        return _as_given(sample, folds_by_group(groups, cv, repeats, rng))
    return cross_validation(sample, cv, repeats, rng)


def _as_given(sample: Sample, folds: GivenFolds) -> Iterator[Split]:
    weights, clusters = sample.outcome.weights, sample.outcome.subjects.clusters
    for number, (listed, held) in enumerate(folds, start=1):
        (rows, copies), held = np.unique(listed, return_counts=True), np.unique(held)
        training = sample.outcome.take(rows, weights[rows] * copies)
        if not training.event.any():
            raise InputError(f"Fold {number} has no event to fit to. Use fewer or other folds.")
        if clusters is not None and len(parted := held[np.isin(clusters[held], clusters[rows])]):
            raise InputError(
                f"Fold {number} scores row {sample.frame.index[parted[0]]}, and fits to others of "
                "the same cluster. Give cv= a number and no groups=, or folds of whole clusters."
            )
        cells = score_cells(training)
        yield Split(rows, training.weights, held, weights[held], cells, at_random=False)


def cross_validation(
    sample: Sample, folds: int, repeats: int, rng: np.random.Generator
) -> Iterator[Split]:
    """Stratified k-fold splits, which depend on neither the order of the rows nor their units."""
    outcome, pattern = sample.outcome, _patterns(sample)
    keys = [pattern, outcome.time, outcome.event, *(getattr(outcome, r) for r in outcome.special)]
    if 0 < (clusters := outcome.subjects.cluster_count) < folds:
        raise InputError(f"There are only {clusters} clusters, too few for cv={folds}.")
    if clusters or sample.history is not None:
        keys = [np.arange(len(sample))]
    # Identical rows are dealt as one weighted row, so that listing subjects or counting them gives
    # the same folds. Each copy is held out in the same proportion as that row.
    twin = pd.Series(pattern).groupby(keys, sort=False).ngroup().to_numpy()
    totals = np.bincount(twin, outcome.weights)
    for _ in range(repeats):
        pieces = deal(outcome, pattern[:, None].astype(float), folds, rng)
        for fold in range(folds):
            out = pieces.fold == fold
            shares = np.bincount(twin[pieces.rows[out]], pieces.weights[out], len(totals)) / totals
            held = np.flatnonzero(shares[twin])
            rows, weights = pieces.rows[~out], pieces.weights[~out]
            training = outcome.take(rows, weights)
            if not (len(held) and training.event.any()):
                raise InputError(
                    f"There are too few distinct rows or events for cv={folds}. Use fewer folds, "
                    "or cv=None for AIC and BIC alone."
                )
            held_weights = (outcome.weights * shares[twin])[held]
            yield Split(rows, weights, held, held_weights, score_cells(training))


def _patterns(sample: Sample) -> Ints:
    """A number for each pattern of covariates and kind of event, whatever the units and order."""
    frame = sample.frame.assign(**{"(event)": sample.which}) if sample.competing else sample.frame
    key = np.zeros(len(frame))
    for k, name in enumerate(sorted(frame.columns), start=1):
        key += pd.factorize(frame[name], sort=True)[0] * (2 + np.sin(k))
    return np.unique(key, return_inverse=True)[1]

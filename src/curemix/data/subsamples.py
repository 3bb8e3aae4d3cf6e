"""Fewer rows at a time: subsamples, slices, and the folds of a cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special

from curemix.arrays import Bools, Floats, Ints
from curemix.data.covariates import Covariates
from curemix.data.outcome import Outcome

# Few enough rows that a block's intermediate arrays stay in the processor's cache.
BLOCK_ROWS = 8192
# More identical rows than this are taken for different subjects, and are shared among the folds. A
# bootstrap sample hardly ever holds so many copies of one subject.
MOST_COPIES_OF_A_SUBJECT = 12
# Identical rows also stay in one fold if they are under this share of all rows, since a fold's
# balance then does not suffer.
MOST_COPIES_SHARE = 0.01
# If under this share of rows have covariates of their own, identical rows arise by chance, and are
# always taken for different subjects.
LEAST_UNIQUE_COVARIATES_SHARE = 0.9


class Weighted(Protocol):
    @property
    def event(self) -> Bools: ...

    @property
    def weights(self) -> Floats: ...


def evenly(rows: np.ndarray, most: int) -> np.ndarray:
    """A systematic sample of at most ``most`` rows."""
    return rows[:: len(rows) // most + 1]


def by_time(outcome: Outcome, covariates: Covariates, size: int) -> tuple[Ints, Floats]:
    """A systematic sample in order of time, about half of it events, and its weights.

    Tied times are in order of their covariates, so the order of the rows does not matter.
    """
    ranks = np.cumsum(np.diff(outcome.end[outcome.order], prepend=0) > 0)
    keys = special.expit(np.sum([row_keys(one) for one in covariates.matrices], 0))[outcome.order]
    order, rows, weights = outcome.order[np.argsort(ranks + keys / 2, kind="stable")], [], []
    for kind in (outcome.event, ~outcome.event):
        members = order[kind[order]]
        stride = max(1, 2 * len(members) // size)
        rows.append(members[::-stride])
        weights.append(outcome.weights[rows[-1]] * stride)
    return np.concatenate(rows), np.concatenate(weights)


def at_random(
    outcome: Weighted, size: int, rng: np.random.Generator, shares: Floats
) -> tuple[Ints, Floats]:
    """As `by_time`, but by Poisson sampling in proportion to ``shares``, with inverse weights."""
    totals = np.maximum(np.bincount(outcome.event, shares, 2), 1)
    chances = np.minimum(shares * (0.5 * size / totals)[outcome.event.astype(int)], 1)
    rows = np.flatnonzero(rng.random(len(shares)) < chances)
    return rows, outcome.weights[rows] / chances[rows]


def case_control(outcome: Weighted, size: int, seed: int) -> tuple[Ints, Floats]:
    """As `at_random`, with weights that claim only the information that the sample holds.

    They are divided by the design effect on the estimate of the share who have the event.
    """
    rows, weights = at_random(outcome, size, np.random.default_rng(seed), outcome.weights)
    residuals = outcome.event[rows] - np.average(outcome.event, weights=outcome.weights)
    added = np.average(weights - outcome.weights[rows], weights=weights * residuals**2 + 1e-12)
    return rows, weights / (1 + added)


def slices(count: int, size: int) -> Iterator[slice]:
    """Of ``size`` rows each, to bound the memory of a sum. No rows make one empty slice."""
    return (slice(first, first + size) for first in range(0, count or 1, size))


@dataclass(frozen=True)
class Folds:
    """Pieces of the data: each is a row's position, how much of that row, and its fold."""

    rows: Ints
    weights: Floats
    fold: Ints


def row_keys(covariates: Floats) -> Floats:
    """A number that equal rows share. It is rounded, so that no change of unit reorders them."""
    return np.round(covariates @ np.sin(np.arange(1, covariates.shape[1] + 1)), 9)


def deal(outcome: Outcome, covariates: Floats, count: int, rng: np.random.Generator) -> Folds:
    """Assign the rows to cross-validation folds, stratified by event and time.

    Identical rows are gathered, so their order does not matter. If they are copies of one subject
    they stay in one fold, or held-out rows would leak into training. If they are subjects who
    look alike they are shared among the folds, or all of a category's survivors would be held out
    at once. Subjects known to be `distinct`, as in a resample, are never gathered. Otherwise only
    the number of copies can tell, since a frequency weight and repeated rows must give one result.
    ``covariates`` need only tell rows apart. A cluster always stays in one fold.
    """
    subjects = outcome.subjects
    if subjects.clusters is not None:
        return _deal_clusters(outcome, subjects.clusters, count, rng)
    others = [getattr(outcome, role) for role in outcome.special]
    keys: list[np.ndarray] = [row_keys(covariates), *others, outcome.time, outcome.event]
    order = np.lexsort(keys)
    differs = np.logical_or.reduce([key[order][1:] != key[order][:-1] for key in keys])
    starts = np.flatnonzero(np.append(True, differs | subjects.distinct))
    rows, weights = order[starts], np.add.reduceat(outcome.weights[order], starts)

    sizes = np.add.reduceat(subjects.counts[order], starts)
    recur = len(np.unique(keys[0][rows])) < LEAST_UNIQUE_COVARIATES_SHARE * len(rows)
    most_copies = max(MOST_COPIES_OF_A_SUBJECT, MOST_COPIES_SHARE * sizes.sum())
    heavy = sizes > (1 if recur and not subjects.distinct else most_copies)
    turns = _turns(int((~heavy).sum()), count, rng)
    shares = (sizes[heavy, None] + np.arange(count)) // count
    shares = rng.permuted(shares, axis=1) * (weights / sizes)[heavy, None]
    rows = np.append(rows[~heavy], np.repeat(rows[heavy], count))
    weights = np.append(weights[~heavy], shares)
    fold = np.append(turns, np.tile(np.arange(count), int(heavy.sum())))
    return Folds(rows[weights > 0], weights[weights > 0], fold[weights > 0])


def _deal_clusters(outcome: Outcome, clusters: Ints, count: int, rng: np.random.Generator) -> Folds:
    """In rounds, from the clusters with most events down. Few clusters may leave a fold empty."""
    cluster = np.unique(clusters, return_inverse=True)[1]
    events = np.bincount(cluster, outcome.weights * outcome.event)
    order = np.lexsort((rng.random(len(events)), -events.round(9)))
    turns = _turns(len(events), min(count, len(events)), rng)
    return Folds(np.arange(len(outcome)), outcome.weights, turns[np.argsort(order)][cluster])


def _turns(size: int, count: int, rng: np.random.Generator) -> Ints:
    """A fold for each of ``size`` items, in randomly permuted blocks of the ``count`` folds."""
    return rng.permuted(np.tile(np.arange(count), (-(-size // count), 1)), axis=1).ravel()[:size]

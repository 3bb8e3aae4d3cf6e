"""Concordance on plain arrays, in n log n."""

import numpy as np

from curemix.arrays import Floats, Ints
from curemix.data.outcome import Outcome
from curemix.nonparametric.kaplan_meier import KaplanMeier


def concordance_values(
    survival: Floats, outcome: Outcome, horizon: float, censoring: KaplanMeier | None
) -> Floats:
    """The concordance plus each row's influence on it: Uno's with ``censoring``, else Harrell's.

    A pair counts if one row had the event, by the horizon, while the other was still followed.
    """
    weights, cases = outcome.weights, outcome.event & (outcome.time <= horizon)
    emphasis = np.ones(int(cases.sum()))
    if censoring is not None:
        emphasis = censoring.before(outcome.time[cases]) ** -2.0
    # At a tied time events come before censoring.
    order = 2 * np.unique(outcome.time, return_inverse=True)[1] + ~outcome.event
    rank = np.unique(survival, return_inverse=True)[1]
    turned = rank.max() - rank
    right, pairs = _earlier_and_lower(
        order[cases], rank[cases], emphasis * weights[cases], order, rank
    )
    as_case = _earlier_and_lower(-order, turned, weights, -order[cases], turned[cases])
    right[cases] += emphasis * as_case[0]
    pairs[cases] += emphasis * as_case[1]
    if not weights @ pairs > 0:
        return np.full(len(outcome), np.nan)
    concordance = weights @ right / (weights @ pairs)
    influence = 2 * (right - concordance * pairs) / np.average(pairs, weights=weights)
    return np.asarray(concordance + influence)


def _earlier_and_lower(
    order: Ints, rank: Ints, mass: Floats, own_order: Ints, own_rank: Ints
) -> tuple[Floats, Floats]:
    """For each query, the mass of earlier items with a lower rank (ties half), and of all earlier.

    Items and queries, in order, are split by one bit of their rank at a time, from the highest.
    That keeps together those that share their bits so far, and a query collects the earlier items
    of its run that branch off below it.
    """
    count = len(own_order)
    place = np.argsort(np.concatenate([2 * own_order, 2 * order + 1]))
    ranks = np.concatenate([own_rank, rank]).astype(np.int32)[place]
    masses, lower = np.concatenate([np.zeros(count), mass])[place], np.zeros(len(place))
    result = np.empty((2, len(place)))
    result[1, place] = np.cumsum(masses)
    for bit in reversed(range(int(ranks.max()).bit_length())):
        high = ranks & (1 << bit) != 0
        lower += high * _sums_within_runs(masses * ~high, ranks >> (bit + 1))
        split = np.argsort(high, kind="stable")
        ranks, masses, lower, place = ranks[split], masses[split], lower[split], place[split]
    result[0, place] = lower + _sums_within_runs(masses, ranks) / 2
    return result[0, :count], result[1, :count]


def _sums_within_runs(values: Floats, runs: np.ndarray) -> Floats:
    sums = np.cumsum(values)
    starts = np.flatnonzero(runs[1:] != runs[:-1]) + 1
    sums -= np.repeat(
        np.append(0.0, sums[starts - 1]), np.diff(starts, prepend=0, append=len(runs))
    )
    return sums

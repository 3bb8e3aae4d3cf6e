"""Concordance on plain arrays, in n log n."""

import numpy as np

from curemix.arrays import Floats, Ints
from curemix.data.kaplan_meier import KaplanMeier
from curemix.data.outcome import Outcome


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

    The items are split by one bit of their rank at a time, from the highest. A query follows the
    run of earlier items that share its bits so far, and collects those that branch off below it.
    """
    by_order, queries = np.argsort(order), np.lexsort([own_order, own_rank])
    rank, mass, own_rank = rank[by_order], mass[by_order], own_rank[queries]
    stop = np.searchsorted(order[by_order], own_order[queries])
    start, lower = np.zeros_like(stop), np.zeros(len(stop))
    earlier = np.append(0.0, np.cumsum(mass))[stop]
    for bit in reversed(range(int(max(rank.max(initial=0), own_rank.max(initial=0))).bit_length())):
        low, high = (rank >> bit) & 1 == 0, (own_rank >> bit) & 1 == 1
        lows, low_mass = np.append(0, np.cumsum(low)), np.append(0.0, np.cumsum(mass * low))
        lower += high * (low_mass[stop] - low_mass[start])
        start, stop = (
            np.where(high, lows[-1] + end - before, before)
            for end, before in ((start, lows[start]), (stop, lows[stop]))
        )
        split = np.argsort(~low, kind="stable")
        rank, mass = rank[split], mass[split]
    total = np.append(0.0, np.cumsum(mass))
    result = np.empty((2, len(stop)))
    result[:, queries] = lower + (total[stop] - total[start]) / 2, earlier
    return result[0], result[1]

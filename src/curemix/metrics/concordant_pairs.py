"""Concordance on plain arrays, in n log n."""

import numpy as np

from curemix.arrays import Bools, Floats, Ints
from curemix.data.outcome import Outcome
from curemix.nonparametric.kaplan_meier import KaplanMeier


class ConcordantPairs:
    """The pairs in which one row had the event, by the horizon, while the other was still followed.

    They are weighted as Uno's with ``censoring``, and otherwise as Harrell's. A row that a
    competing event ``diverted`` earlier never has this one, so it makes a pair too (Wolbers).
    """

    def __init__(
        self,
        survival: Floats,
        outcome: Outcome,
        horizon: float,
        censoring: KaplanMeier | None,
        diverted: Bools | np.bool_ = np.False_,
    ) -> None:
        # In order of time, every later sort and look-up is quick.
        self._rows = rows = outcome.order
        time, self._weights = outcome.time[rows], outcome.weights[rows]
        event, others = (outcome.event & ~diverted)[rows], (outcome.event & diverted)[rows]
        self._cases = cases = event & (time <= horizon)
        followed = np.ones(len(time)) if censoring is None else censoring.before(time)
        self._emphasis = followed[cases] ** -2.0
        # At a tied time events come before censoring.
        self._order = order = 2 * np.cumsum(np.diff(time, prepend=0.0) > 0) + ~event
        self._rank = np.unique(survival[rows], return_inverse=True)[1]
        turned = self._rank.max() - self._rank
        later = _earlier_and_lower(-order, turned, self._weights, -order[cases], turned[cases])
        self._as_case = later * self._emphasis
        if others.any():
            masses = self._weights[others] / followed[others]
            gone = _earlier_and_lower(
                order[others], turned[others], masses, order[cases], turned[cases]
            )
            self._as_case += gone / followed[cases]
        self._right, self._total = self._as_case @ self._weights[cases]

    @property
    def concordance(self) -> float:
        return float(self._right / self._total) if self._total > 0 else np.nan

    def values(self) -> Floats:
        """The concordance plus each row's influence on it."""
        order, rank, cases = self._order, self._rank, self._cases
        masses = self._emphasis * self._weights[cases]
        own = _earlier_and_lower(order[cases], rank[cases], masses, order, rank)
        own[:, cases] += self._as_case
        influence = np.empty(len(order))
        influence[self._rows] = own[0] - self.concordance * own[1]
        return np.asarray(self.concordance + influence * self._weights.sum() / self._total)


def _earlier_and_lower(
    order: Ints, rank: Ints, mass: Floats, own_order: Ints, own_rank: Ints
) -> Floats:
    """For each query, the mass of earlier items with a lower rank (ties half), and of all earlier.

    Items and queries, in order, are split by one bit of their rank at a time, from the highest.
    That keeps together those that share their bits so far, and a query collects the earlier items
    of its run that branch off below it.
    """
    count = len(own_order)
    place = np.argsort(np.concatenate([2 * own_order, 2 * order + 1]), kind="stable")
    ranks = np.concatenate([own_rank, rank]).astype(np.int32)[place]
    masses, lower = np.concatenate([np.zeros(count), mass])[place], np.zeros(len(place))
    result = np.empty((2, len(place)))
    result[1, place] = np.cumsum(masses)
    for bit in reversed(range(int(ranks.max()).bit_length())):
        high = ranks & (1 << bit) != 0
        lower += high * _sums_within_runs(masses * ~high, ranks >> (bit + 1))
        split = np.append(np.flatnonzero(~high), np.flatnonzero(high))
        ranks, masses, lower, place = ranks[split], masses[split], lower[split], place[split]
    result[0, place] = lower + _sums_within_runs(masses, ranks) / 2
    return result[:, :count]


def _sums_within_runs(values: Floats, runs: np.ndarray) -> Floats:
    sums = np.cumsum(values)
    starts = np.flatnonzero(runs[1:] != runs[:-1]) + 1
    sums -= np.repeat(
        np.append(0.0, sums[starts - 1]), np.diff(starts, prepend=0, append=len(runs))
    )
    return sums

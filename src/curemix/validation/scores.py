"""Predictions against what was then observed: Brier, log, AUC, concordance, calibration.

The scores use inverse probability of censoring weights (IPCW). Each is a mean of one value a row,
so the spread of those values, or of two models' differences, gives a standard error.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats, Ints
from curemix.constants import LOG_SCORE_FLOOR
from curemix.data.nonparametric import KaplanMeier, kaplan_meier
from curemix.data.outcome import Outcome
from curemix.errors import whole_number
from curemix.validation.scored_rows import ScoredRows, require_right_censored

# Steps of the trapezoid rule for the integrated Brier score, which is smooth enough for so few.
BRIER_INTEGRATION_STEPS = 50
MOST_BINS = 100


class Status(NamedTuple):
    """Who had had the event by a horizon.

    ``known`` is the inverse probability of still being followed, and 0 for a row censored before
    the horizon: its status is unknown, so the rows that were followed stand in for it. It is NaN
    if follow-up ends before the horizon. A row that a competing event ``diverted`` is known not to
    have had this one.
    """

    happened: Bools
    known: Floats
    weights: Floats

    @property
    def controls_and_cases(self) -> tuple[Floats, Floats]:
        """Each row's weight as a control, which is still event-free, and as a case."""
        mass = self.known * self.weights
        return mass * ~self.happened, mass * self.happened


class ObservedRows:
    """What happened to some rows, with their censoring distribution; by default their own."""

    def __init__(
        self, outcome: Outcome, diverted: Bools, censoring: KaplanMeier | None = None
    ) -> None:
        self.outcome, self.diverted = outcome, diverted
        self.censoring = censoring or kaplan_meier(outcome, censoring=True)
        self.uncensored = self.censoring.before_each(outcome)

    def status(self, horizon: float) -> Status:
        outcome, followed = self.outcome, float(self.censoring.before(horizon)) or np.nan
        ended = outcome.event & (outcome.time <= horizon)
        known = (ended | (outcome.time >= horizon)) / np.maximum(self.uncensored, followed)
        return Status(ended & ~self.diverted, known, outcome.weights)

    def mean(self, values: Floats) -> float:
        return float(np.average(values, weights=self.outcome.weights))


class ConcordantPairs:
    """The pairs in which one row had the event, by the horizon, while the other was still followed.

    They are ``weighted`` for censoring as in Uno's C, or else count equally as in Harrell's. A row
    that had a competing event earlier never has this one, so it makes a pair too (Wolbers).
    """

    def __init__(
        self, survival: Floats, observed: ObservedRows, horizon: float, weighted: bool = True
    ) -> None:
        outcome, diverted = observed.outcome, observed.diverted
        # In order of time, every later sort and look-up is quick.
        self._rows = rows = outcome.order
        time, self._weights = outcome.time[rows], outcome.weights[rows]
        event, others = (outcome.event & ~diverted)[rows], (outcome.event & diverted)[rows]
        self._cases = cases = event & (time <= horizon)
        followed = observed.uncensored[rows] if weighted else np.ones(len(time))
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

    This counts inversions in O(n log n), as a radix sort does. Items and queries, in order, are
    split by one bit of their rank at a time, from the highest. That keeps together those that share
    their bits so far, and a query collects the earlier items of its run that branch off below it.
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


def brier_values(survival: Floats, status: Status) -> Floats:
    return np.asarray(status.known * (survival - ~status.happened) ** 2)


def log_values(survival: Floats, status: Status) -> Floats:
    probability = np.where(status.happened, 1 - survival, survival)
    return np.asarray(status.known * np.log(np.maximum(probability, LOG_SCORE_FLOOR)))


def auc_values(survival: Floats, status: Status) -> Floats:
    """Uno's time-dependent AUC plus each row's influence; NaN without cases and controls."""
    controls, cases = status.controls_and_cases
    if not (cases.sum() > 0 and controls.sum() > 0):
        return np.full(len(survival), np.nan)
    rank = np.unique(survival, return_inverse=True)[1]

    def share_below(masses: Floats) -> Floats:
        level = np.bincount(rank, masses)
        return np.asarray((np.cumsum(level) - level / 2) / level.sum())

    # DeLong's placement values: the share of the other kind that each row is rightly ranked with.
    right = np.where(status.happened, 1 - share_below(controls)[rank], share_below(cases)[rank])
    auc = cases @ right / cases.sum()
    side = np.where(status.happened, cases.sum(), controls.sum()) / status.weights.sum()
    return np.asarray(auc + (right - auc) * status.known / side)


def roc_rates(survival: Floats, controls: Floats, cases: Floats) -> list[Floats] | None:
    """The false and the true positive rates, from each row's two masses; None if either is nil."""
    rank = np.unique(survival, return_inverse=True)[1]
    totals = [np.append(0.0, np.cumsum(np.bincount(rank, mass))) for mass in (controls, cases)]
    return [total / total[-1] for total in totals] if all(t[-1] > 0 for t in totals) else None


AT_HORIZON = {"brier": brier_values, "log_score": log_values, "auc": auc_values}


def integration_times(horizon: float) -> Floats:
    return np.linspace(0, horizon, BRIER_INTEGRATION_STEPS + 1)


def integrated_brier_values(
    survival_at: Callable[[float], Floats], times: Floats, observed: ObservedRows
) -> Floats:
    """The mean Brier score between rising times, by the trapezoid rule.

    ``survival_at`` is asked for one time at a time, so that one column is in memory at once.
    """
    steps = np.diff(times, prepend=times[0], append=times[-1])
    shares = (steps[:-1] + steps[1:]) / (2 * steps.sum())
    total = np.zeros(len(observed.outcome))
    for share, time in zip(shares, times.tolist(), strict=True):
        total += share * brier_values(survival_at(time), observed.status(time))
    return total


def horizon_values(
    survival_at: Callable[[float], Floats], times: Floats, observed: ObservedRows
) -> list[Floats]:
    """The `AT_HORIZON` scores at each time; then integrated Brier and Uno's C up to the last."""
    values, last = [], times.max()
    for time in times:
        survival, status = survival_at(time), observed.status(time)
        values += [function(survival, status) for function in AT_HORIZON.values()]
    values.append(integrated_brier_values(survival_at, integration_times(last), observed))
    return [*values, ConcordantPairs(survival_at(last), observed, last).values()]


def calibrate(rows: ScoredRows, times: Floats, bins: int) -> pd.DataFrame:
    """The table of `metrics.calibration_table`."""
    whole_number("bins", bins, 1, MOST_BINS)
    require_right_censored(rows.outcome, "Calibration against Kaplan–Meier", allowed=("entry",))
    risks = {time: 1 - rows.survival(time) for time in times.tolist()}

    def table(some: Ints) -> pd.DataFrame:
        parts = {time: _binned(risk, rows, some, time, bins) for time, risk in risks.items()}
        return pd.DataFrame(pd.concat(parts, names=["time"]))

    tables = {label: table(some) for label, some in rows.parts().items()}
    return tables[None] if rows.groups is None else pd.concat(tables, names=[rows.groups.name])


def _binned(risk: Floats, rows: ScoredRows, some: Ints, time: float, bins: int) -> pd.DataFrame:
    rank, weights = np.unique(risk[some], return_inverse=True)[1], rows.outcome.weights[some]
    shares = np.bincount(rank, weights) / weights.sum()
    places = ((np.cumsum(shares) - shares / 2) * bins).astype(int)[rank]
    members = [some[places == place] for place in np.unique(places)]
    lines = [_bin_summary(risk[own], *rows.take(own), time) for own in members]
    return pd.DataFrame(lines, index=pd.RangeIndex(1, len(lines) + 1, name="bin"))


def _without_event(outcome: Outcome, diverted: Bools) -> KaplanMeier:
    """One minus the cumulative incidence, in Geskus's product-limit form.

    Rows with a competing event stay in the risk set, weighted by their chance of being uncensored.
    """
    own = kaplan_meier(replace(outcome, event=outcome.event & ~diverted))
    if not diverted.any():
        return own
    free = kaplan_meier(outcome).before(own.times)
    rises = free * own.events / own.at_risk
    left = np.maximum(1 - np.cumsum(rises), 0.0)
    return replace(own, at_risk=own.at_risk * (left + rises) / free, survival=left)


def _bin_summary(risk: Floats, outcome: Outcome, diverted: Bools, time: float) -> dict[str, float]:
    weights, curve = outcome.weights, _without_event(outcome, diverted)
    survival = float(curve.at(time))
    if outcome.time.max() < time and kaplan_meier(outcome).plateau > 0:
        survival = np.nan
    outcome = replace(outcome, event=outcome.event & ~diverted)
    limits = np.full(2, np.nan)
    if 0 < survival < 1:
        step = np.searchsorted(curve.times, time, side="right") - 1
        limits = 1 - np.array([limit[step] for limit in curve.limits(outcome)[::-1]])
    counts = outcome.subjects.counts
    return {
        "subjects": int(counts.sum()),
        "events": int(counts @ (outcome.event & (outcome.time <= time))),
        "predicted": float(np.average(risk, weights=weights)),
        "observed": 1 - survival,
        "lower": limits[0],
        "upper": limits[1],
    }

"""Scores of predictions against what was then observed: Brier, log, AUC and concordance.

All allow for censoring by inverse probability of censoring weights (IPCW). Each is a mean of one
value a row, so the spread of those values, or of two models' differences, gives a standard error.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.arrays import Bools, Floats, Ints
from curemix.data.nonparametric import KaplanMeier, kaplan_meier
from curemix.data.outcome import Outcome
from curemix.data.paths import Paths
from curemix.errors import InputError, look_up
from curemix.likelihood.log_score import LOG_SCORE_FLOOR
from curemix.models.prediction import Predictions
from curemix.models.request import ORIGIN, Request
from curemix.validation.scored_rows import (
    ScoredRows,
    is_model,
    one_event,
    read_scored,
    read_times,
    require_follow_up,
    require_right_censored,
)

ByTime: TypeAlias = "pd.Series[float] | pd.DataFrame"
Overall: TypeAlias = "float | pd.Series[float]"

# Steps of the trapezoid rule for the integrated Brier score, which is smooth enough for so few.
_BRIER_INTEGRATION_STEPS = 50


@dataclass(frozen=True)
class Status:
    """Who had had the event by a horizon.

    ``known`` is the inverse probability of still being followed, and 0 for a row censored before
    the horizon: its status is unknown, so the rows that were followed stand in for it. It is NaN
    if follow-up ends before the horizon. A row that a competing event ``diverted`` is known not to
    have had this one.
    """

    happened: Bools
    known: Floats
    weights: Floats

    @classmethod
    def at(
        cls,
        horizon: float,
        outcome: Outcome,
        censoring: KaplanMeier,
        diverted: Bools | np.bool_ = np.False_,
        uncensored: Floats | None = None,
    ) -> Self:
        """``uncensored`` is `KaplanMeier.before_each`, where several horizons share it."""
        uncensored = censoring.before_each(outcome) if uncensored is None else uncensored
        ended = outcome.event & (outcome.time <= horizon)
        followed = float(censoring.before(horizon)) or np.nan
        known = (ended | (outcome.time >= horizon)) / np.maximum(uncensored, followed)
        return cls(ended & ~diverted, known, outcome.weights)


class Observed:
    """What happened to some rows, with their censoring distribution; by default their own."""

    def __init__(
        self, outcome: Outcome, diverted: Bools, censoring: KaplanMeier | None = None
    ) -> None:
        self.outcome, self.diverted = outcome, diverted
        self.censoring = censoring or kaplan_meier(outcome, censoring=True)
        self.uncensored = self.censoring.before_each(outcome)

    def status(self, horizon: float) -> Status:
        return Status.at(horizon, self.outcome, self.censoring, self.diverted, self.uncensored)

    def mean(self, values: Floats) -> float:
        return float(np.average(values, weights=self.outcome.weights))


class ConcordantPairs:
    """The pairs in which one row had the event, by the horizon, while the other was still followed.

    They are ``weighted`` for censoring as in Uno's C, or else count equally as in Harrell's. A row
    that had a competing event earlier never has this one, so it makes a pair too (Wolbers).
    """

    def __init__(
        self, survival: Floats, observed: Observed, horizon: float, weighted: bool = True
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
    """The AUC plus each row's influence on it; NaN without both an event and a survivor."""
    mass = status.known * status.weights
    cases, controls = mass * status.happened, mass * ~status.happened
    if not (cases.sum() > 0 and controls.sum() > 0):
        return np.full(len(survival), np.nan)
    order = np.argsort(survival)
    ranked = survival[order]
    rank = np.cumsum(np.diff(ranked, prepend=ranked[0]) > 0)

    def share_below(masses: Floats) -> Floats:
        level = np.bincount(rank, masses)
        return np.asarray((np.cumsum(level) - level / 2)[rank] / level.sum())

    happened, masses, right = status.happened[order], mass[order], np.empty(len(order))
    below = share_below(masses * ~happened), share_below(masses * happened)
    right[order] = np.where(happened, 1 - below[0], below[1])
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
    return np.linspace(0, horizon, _BRIER_INTEGRATION_STEPS + 1)


def integrated_brier_values(
    survival_at: Callable[[float], Floats], times: Floats, observed: Observed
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


def imputed_roc(model: Any, data: Any, y: Any = None, **outcome: Any) -> pd.DataFrame:
    """How well the probability of being uncured separates the uncured, as the model imputes them.

    A censored row counts as uncured with the probability w that the model gives it, and as cured
    with 1 − w. That is the limit of drawing its status many times. The model grades itself here,
    so a flexible one looks good even on noise: never rank models by it.

    Parameters
    ----------
    model : CureModel
    data, y, **outcome
        As in `brier_score`.

    Returns
    -------
    DataFrame
        ``false_positive_rate`` and ``true_positive_rate`` from (0, 0) to (1, 1), where rows whose
        probability of being uncured is at least ``threshold`` are called uncured.
    """
    model, frame = one_event(model, data)
    sample = model.sample(frame, y, **outcome)
    rows = sample.outcome
    require_right_censored(rows, "The imputed ROC curve", allowed=("entry", "upper"))
    paths = Paths(sample.frame, sample.history)
    cured = Predictions.of(model).predict_cure(paths, given=rows.time).to_numpy() * ~rows.event
    cures = model.evaluate(Request(sample.frame), "cure", ORIGIN)[:, 0]
    if (rates := roc_rates(cures, cured * rows.weights, (1 - cured) * rows.weights)) is None:
        raise InputError("The imputed ROC curve needs both cured and uncured subjects.")
    columns = {"false_positive_rate": rates[0], "true_positive_rate": rates[1]}
    return pd.DataFrame({"threshold": np.append(np.inf, 1 - np.unique(cures)), **columns})


def imputed_auc(model: Any, data: Any, y: Any = None, **outcome: Any) -> float:
    """The area under `imputed_roc`. The model grades itself, so never rank models by it."""
    curve = imputed_roc(model, data, y, **outcome)
    return float(np.trapezoid(curve["true_positive_rate"], curve["false_positive_rate"]))


def brier_score(
    model: Any, data: Any, y: Any = None, *, times: ArrayLike, by: Any = None, **outcome: Any
) -> ByTime:
    """The mean squared error of predicted survival at each time; smaller is better.

    A row censored before the time is never counted event-free. The rows still followed stand in
    for it, each weighted by the inverse probability of being uncensored, which is estimated from
    the rows being scored.

    Parameters
    ----------
    model : CureModel, CompetingEvents or array-like
        A fitted model, also at the end of a pipeline or a search. Or predicted survival itself:
        a row for each subject and a column for each time, or one number for all.
    data : DataFrame or array
        The rows to score.
    y, **outcome
        The outcome, as in `CureModel.fit`. A model fitted to named columns finds them again.
        Competing events need ``cause=``: the one to score, or a list of some to pool. A row that
        had another counts as one without it.
    times : float or array-like
    by : str or array-like, optional
        Subgroups: a column's name, or one value a row. Each is scored on its own, and gets NaN at
        a time that its follow-up does not reach.

    Returns
    -------
    Series or DataFrame
        A value for each time; with ``by``, a row of them for each subgroup.
    """
    return _at_horizons("brier", model, data, y, times, by, outcome)


def log_score(
    model: Any, data: Any, y: Any = None, *, times: ArrayLike, by: Any = None, **outcome: Any
) -> ByTime:
    """The mean log probability given to each row's status at each time; larger is better.

    Arguments and result are as in `brier_score`.
    """
    return _at_horizons("log_score", model, data, y, times, by, outcome)


def auc(
    model: Any, data: Any, y: Any = None, *, times: ArrayLike, by: Any = None, **outcome: Any
) -> ByTime:
    """How often a row with the event by each time had lower predicted survival than one without.

    Arguments and result are as in `brier_score`. It is NaN unless there are rows of both kinds.
    """
    return _at_horizons("auc", model, data, y, times, by, outcome)


def integrated_brier_score(
    model: Any, data: Any, y: Any = None, *, times: ArrayLike, by: Any = None, **outcome: Any
) -> Overall:
    """The mean of `brier_score` between the first and last of ``times``, by the trapezoid rule.

    With a model, a single time stands for 50 equal steps from 0 to it.
    """
    horizons = read_times(times)
    if len(horizons) == 1:
        if not (is_model(model) and horizons[0] > 0):
            raise InputError("Give two or more times to integrate between.")
        horizons = integration_times(horizons[0])
    rows, grid = _right_censored(model, data, y, horizons, by, outcome), np.sort(horizons)

    def score(some: Ints, observed: Observed) -> float:
        values = integrated_brier_values(lambda time: rows.survival(time)[some], grid, observed)
        return observed.mean(values)

    return _in_each_group(rows, score, "integrated_brier")


def concordance(
    model: Any,
    data: Any,
    y: Any = None,
    *,
    horizon: float | None = None,
    method: str = "uno",
    by: Any = None,
    **outcome: Any,
) -> Overall:
    """How often the earlier of two rows to have the event had the lower predicted survival.

    Parameters
    ----------
    model, data, y, by, **outcome
        As in `brier_score`. In place of a model, any numbers that are larger for a better outlook.
    horizon : float, optional
        Later events are not counted, and rows are ranked by their survival at this time. By
        default it is the last event time.
    method : {"uno", "harrell"}
        Uno's weighs each pair for censoring, so it does not depend on the length of follow-up.
    """
    weighted = look_up("method", method, {"uno": True, "harrell": False})
    rows = _right_censored(model, data, y, None, by, outcome)
    last = rows.outcome.time[rows.outcome.event].max(initial=0.0)
    end = float(last if horizon is None else read_times(horizon)[0])
    survival = rows.survival(end)

    def score(some: Ints, observed: Observed) -> float:
        return ConcordantPairs(survival[some], observed, end, weighted).concordance

    return _in_each_group(rows, score, "concordance")


def scorer(metric: str, times: ArrayLike | None = None) -> Callable[[Any, Any, Any], float]:
    """A metric as scikit-learn's ``scoring=``. Larger is better, so Brier scores are negated.

    Censoring is estimated from the rows being scored, so they may run past the training times.

    Parameters
    ----------
    metric : {"brier", "log_score", "auc", "integrated_brier", "concordance"}
    times : float or array-like
        Scores at several horizons are averaged. For concordance it is the optional horizon.
    """
    look_up("metric", metric, _SCORES)
    if times is None and metric == "concordance":
        return partial(_score, metric, {})
    horizons = read_times(times)
    options = {"horizon": horizons.max()} if metric == "concordance" else {"times": horizons}
    return partial(_score, metric, options)


_SCORES: dict[str, Callable[..., Any]] = {
    "brier": brier_score,
    "log_score": log_score,
    "auc": auc,
    "integrated_brier": integrated_brier_score,
    "concordance": concordance,
}


def _score(metric: str, options: dict[str, Any], model: Any, X: Any, y: Any = None) -> float:
    value = float(np.asarray(_SCORES[metric](model, X, y, **options)).mean())
    return -value if "brier" in metric else value


def _in_each_group(
    rows: ScoredRows, score: Callable[[Ints, Observed], float], name: str
) -> Overall:
    scores = {
        label: score(some, Observed(*rows.take(some))) for label, some in rows.parts().items()
    }
    if rows.groups is None:
        return scores[None]
    return pd.Series(scores, name=name).rename_axis(str(rows.groups.name))


def _right_censored(
    model: Any, data: Any, y: Any, times: Floats | None, by: Any, outcome: dict[str, Any]
) -> ScoredRows:
    rows = read_scored(model, data, y, times, by, outcome)
    require_right_censored(rows.outcome, "A score weighted for censoring")
    if times is not None:
        require_follow_up(rows.outcome, times)
    return rows


def _at_horizons(
    metric: str, model: Any, data: Any, y: Any, times: ArrayLike, by: Any, outcome: dict[str, Any]
) -> ByTime:
    horizons = read_times(times)
    rows = _right_censored(model, data, y, horizons, by, outcome)
    parts = rows.parts()
    each = [(some, Observed(*rows.take(some))) for some in parts.values()]
    scores = []
    for time in horizons.tolist():
        survival, values = rows.survival(time), AT_HORIZON[metric]
        scores.append([own.mean(values(survival[some], own.status(time))) for some, own in each])
    table = pd.DataFrame(scores, pd.Index(horizons, name="time"), pd.Index(list(parts))).T
    if rows.groups is None:
        return table.iloc[0].rename(metric)
    return table.rename_axis(str(rows.groups.name))

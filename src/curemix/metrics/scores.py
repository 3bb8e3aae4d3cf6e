"""Scores of predicted survival against what was then observed."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.arrays import Floats, Ints
from curemix.errors import InputError, look_up
from curemix.metrics.concordant_pairs import ConcordantPairs
from curemix.metrics.horizon_scores import (
    AT_HORIZON,
    Status,
    integrated_brier_values,
    integration_times,
)
from curemix.metrics.scored_rows import (
    ScoredRows,
    is_model,
    read_scored,
    read_times,
    require_follow_up,
    require_right_censored,
    subgroups,
)
from curemix.nonparametric.kaplan_meier import KaplanMeier, kaplan_meier

ByTime: TypeAlias = "pd.Series[float] | pd.DataFrame"
Overall: TypeAlias = "float | pd.Series[float]"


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

    def score(some: Ints) -> float:
        part, diverted = rows.take(some)
        censoring = kaplan_meier(part, censoring=True)
        values = integrated_brier_values(
            lambda k: rows.survival(grid[k])[some], grid, part, censoring, diverted
        )
        return float(np.average(values, weights=part.weights))

    return in_each_group(rows, score, "integrated_brier")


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

    def score(some: Ints) -> float:
        part, diverted = rows.take(some)
        censoring = kaplan_meier(part, censoring=True) if weighted else None
        return ConcordantPairs(survival[some], part, end, censoring, diverted).concordance

    return in_each_group(rows, score, "concordance")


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


def in_each_group(rows: ScoredRows, score: Callable[[Ints], float], name: str) -> Overall:
    if rows.groups is None:
        return score(np.arange(len(rows.outcome)))
    scores = {label: score(some) for label, some in subgroups(rows.groups)}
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
    everyone = [(metric, np.arange(len(rows.outcome)))]
    members = dict(everyone if rows.groups is None else subgroups(rows.groups))
    parts, diverted = zip(*map(rows.take, members.values()), strict=True)
    censorings = [kaplan_meier(part, censoring=True) for part in parts]
    uncensored = list(map(KaplanMeier.before_each, censorings, parts))
    scores = np.empty((len(parts), len(horizons)))
    for k, time in enumerate(horizons.tolist()):
        survival = rows.survival(time)
        for g, (some, part) in enumerate(zip(members.values(), parts, strict=True)):
            status = Status.at(time, part, censorings[g], diverted[g], uncensored[g])
            values = AT_HORIZON[metric](survival[some], status)
            scores[g, k] = np.average(values, weights=part.weights)
    table = pd.DataFrame(scores, pd.Index(list(members)), pd.Index(horizons, name="time"))
    return table.iloc[0] if rows.groups is None else table.rename_axis(str(rows.groups.name))

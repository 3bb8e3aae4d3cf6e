"""Scores, residuals and checks of a fitted model, all allowing for censoring."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from curemix.arrays import Floats, Ints
from curemix.data.covariates import timing_columns, with_columns
from curemix.data.paths import Paths
from curemix.errors import InputError, look_up
from curemix.fitting.latency import resolve_baseline
from curemix.fitting.problem import Hold
from curemix.fitting.search import Solution, solve
from curemix.inference.criteria import why_no_likelihood
from curemix.models.fit import problem_of
from curemix.models.prediction import Predictions, fitted_of
from curemix.models.request import ORIGIN, Request
from curemix.parallel import one_thread
from curemix.validation import scored_rows, scores
from curemix.validation.likelihood_ratio import LEAST_LIKELIHOOD_RATIO
from curemix.validation.scored_rows import ScoredRows, one_event, read_times, require_right_censored
from curemix.validation.scores import ObservedRows

_ByTime: TypeAlias = "pd.Series[float] | pd.DataFrame"
_Overall: TypeAlias = "float | pd.Series[float]"


def brier_score(
    model: Any, data: Any, y: Any = None, *, times: ArrayLike, by: Any = None, **outcome: Any
) -> _ByTime:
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
) -> _ByTime:
    """The mean log probability given to each row's status at each time; larger is better.

    Arguments and result are as in `brier_score`.
    """
    return _at_horizons("log_score", model, data, y, times, by, outcome)


def auc(
    model: Any, data: Any, y: Any = None, *, times: ArrayLike, by: Any = None, **outcome: Any
) -> _ByTime:
    """How often a row with the event by each time had lower predicted survival than one without.

    Arguments and result are as in `brier_score`. It is NaN unless there are rows of both kinds.
    """
    return _at_horizons("auc", model, data, y, times, by, outcome)


def integrated_brier_score(
    model: Any, data: Any, y: Any = None, *, times: ArrayLike, by: Any = None, **outcome: Any
) -> _Overall:
    """The mean of `brier_score` between the first and last of ``times``, by the trapezoid rule.

    With a model, a single time stands for 50 equal steps from 0 to it.
    """
    horizons = read_times(times)
    if len(horizons) == 1:
        if not (scored_rows.is_model(model) and horizons[0] > 0):
            raise InputError("Give two or more times to integrate between.")
        horizons = scores.integration_times(horizons[0])
    rows, grid = _right_censored(model, data, y, horizons, by, outcome), np.sort(horizons)

    def score(some: Ints, observed: ObservedRows) -> float:
        values = scores.integrated_brier_values(lambda t: rows.survival(t)[some], grid, observed)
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
) -> _Overall:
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

    def score(some: Ints, observed: ObservedRows) -> float:
        return scores.ConcordantPairs(survival[some], observed, end, weighted).concordance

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
    if metric != "concordance":
        return partial(_score, metric, {"times": read_times(times)})
    return partial(_score, metric, {} if times is None else {"horizon": read_times(times).max()})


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


def _parts(rows: ScoredRows) -> dict[Hashable, tuple[Ints, ObservedRows]]:
    """Each subgroup's rows, and what happened to them. Each has its own censoring distribution."""
    return {label: (some, ObservedRows(*rows.take(some))) for label, some in rows.parts().items()}


def _in_each_group(
    rows: ScoredRows, score: Callable[[Ints, ObservedRows], float], name: str
) -> _Overall:
    found = pd.Series({label: score(*part) for label, part in _parts(rows).items()}, name=name)
    return float(found.iloc[0]) if rows.groups is None else found.rename_axis(str(rows.groups.name))


def _right_censored(
    model: Any, data: Any, y: Any, times: Floats | None, by: Any, outcome: dict[str, Any]
) -> ScoredRows:
    rows = scored_rows.read_scored(model, data, y, times, by, outcome)
    require_right_censored(rows.outcome, "A score weighted for censoring")
    if times is not None:
        scored_rows.require_follow_up(rows.outcome, times)
    return rows


def _at_horizons(
    metric: str, model: Any, data: Any, y: Any, times: ArrayLike, by: Any, outcome: dict[str, Any]
) -> _ByTime:
    horizons = read_times(times)
    rows = _right_censored(model, data, y, horizons, by, outcome)
    parts, means = _parts(rows), []
    for time in horizons.tolist():
        survival, values = rows.survival(time), scores.AT_HORIZON[metric]
        means.append([own.mean(values(survival[k], own.status(time))) for k, own in parts.values()])
    table = pd.DataFrame(means, pd.Index(horizons, name="time"), pd.Index(list(parts))).T
    if rows.groups is None:
        return table.iloc[0].rename(metric)
    return table.rename_axis(str(rows.groups.name))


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
    model, sample = one_event(model, data, y, **outcome)
    rows = sample.outcome
    require_right_censored(rows, "The imputed ROC curve", allowed=("entry", "upper"))
    paths = Paths(sample.frame, sample.history)
    cured = Predictions.of(model).predict_cure(paths, given=rows.time).to_numpy() * ~rows.event
    cures = model.evaluate(Request(sample.frame), "cure", ORIGIN)[:, 0]
    if not (rates := scores.roc_rates(cures, cured * rows.weights, (1 - cured) * rows.weights)):
        raise InputError("The imputed ROC curve needs both cured and uncured subjects.")
    columns = {"false_positive_rate": rates[0], "true_positive_rate": rates[1]}
    return pd.DataFrame({"threshold": np.append(np.inf, 1 - np.unique(cures)), **columns})


def imputed_auc(model: Any, data: Any, y: Any = None, **outcome: Any) -> float:
    """The area under `imputed_roc`. The model grades itself, so never rank models by it."""
    curve = imputed_roc(model, data, y, **outcome)
    return float(np.trapezoid(curve["true_positive_rate"], curve["false_positive_rate"]))


def calibration_table(
    model: Any,
    data: Any,
    y: Any = None,
    *,
    times: ArrayLike,
    bins: int = 5,
    by: Any = None,
    **outcome: Any,
) -> pd.DataFrame:
    """The predicted probability of the event by each time, beside Kaplan–Meier's.

    For one ``cause=`` of competing events, the observed one is Aalen–Johansen's.

    Parameters
    ----------
    model, data, y, times, by, **outcome
        As in `brier_score`.
    bins : int
        Rows are sorted by predicted risk into this many bins of about equal size; into fewer if
        many predictions are equal.

    Returns
    -------
    DataFrame
        Indexed by (time, bin), after any subgroup. ``predicted`` and ``observed`` are
        probabilities of the event, and ``lower`` and ``upper`` are 95% limits for the observed
        one, which is NaN if the bin's follow-up ends before the time.
    """
    horizons = read_times(times)
    rows = scored_rows.read_scored(model, data, y, horizons, by, outcome)
    return scores.calibrate(rows, horizons, bins)


def residuals(model: Any, data: Any, y: Any = None, **outcome: Any) -> pd.DataFrame:
    """Cox–Snell and martingale residuals, from each row's population survival.

    Under the true model the Cox–Snell residuals are a censored sample from the unit exponential,
    and the martingale residuals have mean 0 at every value of a covariate.

    Parameters
    ----------
    model : CureModel
    data, y, **outcome
        As in `brier_score`.

    Returns
    -------
    DataFrame
        ``cox_snell``, the cumulative hazard over the row's follow-up; ``event``; and
        ``martingale``, the second less the first.
    """
    model, sample = one_event(model, data, y, **outcome)
    rows = sample.outcome
    require_right_censored(rows, "Residuals", allowed=("entry",))
    spans = rows.read_as(model.rounding).unrounded()
    exits = 0.5 * (spans.time + spans.end)
    paths = Paths(sample.frame, sample.history)
    survival = Predictions.of(model).predict_survival_at(paths, exits, given=spans.entry)
    with np.errstate(divide="ignore"):
        hazard = 0.0 - np.log(survival.to_numpy())
    columns = {"cox_snell": hazard, "event": rows.event, "martingale": rows.event - hazard}
    return pd.DataFrame(columns, index=sample.frame.index)


@one_thread()
def proportional_hazards_test(model: Any, data: Any, y: Any = None, **outcome: Any) -> pd.DataFrame:
    """Test whether each latency term's hazard ratio among the uncured is constant in time.

    The model is refitted with a spline baseline, and again with the term also changing the
    spline's slope in log time. Their likelihood ratio allows for not knowing who is cured, which
    the usual test on Schoenfeld residuals does not.

    Parameters
    ----------
    model : CureModel
        A fitted regression with a proportional hazards baseline.
    data, y, **outcome
        The rows that it was fitted to.

    Returns
    -------
    DataFrame
        ``statistic``, ``df`` and ``p`` for each term, and for "(all)" if there are several. A
        small p suggests non-proportional hazards. NaN means that a refit did not converge.
    """
    model, sample = one_event(model, data, y, **outcome)
    model = fitted_of(model)
    problem, design = problem_of(model, sample), model.encoder.latency.design
    if problem.baseline.strata is not None:
        raise InputError(
            "Proportional hazards cannot be tested with strata(). Fit each stratum's rows by "
            "themselves, and test those fits."
        )
    if not problem.baseline.is_proportional or problem.covariates.shape.shape[1]:
        raise InputError(
            "This model does not assume proportional hazards: see baseline=, shape= and tvc()."
        )
    if reason := why_no_likelihood(model):
        raise InputError(f"Proportional hazards cannot be tested here: {reason}.")
    if not design.terms:
        raise InputError("The latency has no covariates, so there is no hazard ratio to check.")
    baseline = problem.baseline if problem.baseline.has_knots else resolve_baseline("spline")
    # A spline's tail can imitate cure, so the cure fraction is held at the model's estimate.
    cure = float(np.clip(model.cure_fraction_, 1e-6, 1 - 1e-6))
    problem = replace(problem, baseline=baseline, hold=Hold(cure) if problem.has_cure else None)
    null = solve(problem)
    terms = {term.label: list(term.positions) for term in design.terms}
    if len(terms) > 1:
        terms["(all)"] = list(range(len(design.names)))
    table = pd.DataFrame(index=pd.Index(list(terms), name="term"))
    table["statistic"] = [_tilt_statistic(null, positions) for positions in terms.values()]
    table["df"] = [len(positions) for positions in terms.values()]
    return table.assign(p=special.chdtrc(table["df"], table["statistic"]))


def _tilt_statistic(null: Solution, positions: list[int]) -> float:
    """The likelihood ratio for letting these latency columns change the spline's slope in time.

    The fit starts from the null, since a distant local maximum would say nothing of these columns.
    The statistic is NaN unless both fits converge.
    """
    problem, latency = null.surface.problem, null.curves.latency
    tilted = latency.with_shape_slopes(np.zeros(len(positions)))
    columns = timing_columns(problem.covariates)[0][:, positions]
    covariates = with_columns(problem.covariates, shape=columns)
    if (rows := problem.external) is not None:
        tilting = replace(rows.covariates, shape=rows.covariates.latency[:, positions])
        problem = replace(problem, external=replace(rows, covariates=tilting))
    free = solve(replace(problem, covariates=covariates), replace(null.curves, latency=tilted))
    gain = 2 * (free.optimum.value - null.optimum.value)
    sound = null.optimum.converged and free.optimum.converged and gain > LEAST_LIKELIHOOD_RATIO
    return max(gain, 0.0) if sound else np.nan

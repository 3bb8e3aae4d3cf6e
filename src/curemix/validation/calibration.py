"""Checks of a fit: calibration, residuals and the test of proportional hazards."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from curemix.arrays import Bools, Floats, Ints
from curemix.data.covariates import timing_columns, with_columns
from curemix.data.nonparametric import KaplanMeier, kaplan_meier
from curemix.data.outcome import Outcome
from curemix.data.paths import Paths
from curemix.errors import InputError, whole_number
from curemix.fitting.latency import resolve_baseline
from curemix.fitting.problem import Hold
from curemix.fitting.search import Solution, solve
from curemix.inference.criteria import why_no_likelihood
from curemix.models.fit import problem_of
from curemix.models.prediction import Predictions, fitted_of
from curemix.parallel import one_thread
from curemix.validation.likelihood_ratio import STOPPED_SHORT
from curemix.validation.scored_rows import (
    ScoredRows,
    one_event,
    read_scored,
    read_times,
    require_right_censored,
)

MOST_BINS = 100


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
    return calibrate(read_scored(model, data, y, horizons, by, outcome), horizons, bins)


def calibrate(rows: ScoredRows, times: Floats, bins: int) -> pd.DataFrame:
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
    lines = [_line(risk[own], *rows.take(own), time) for own in members]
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


def _line(risk: Floats, outcome: Outcome, diverted: Bools, time: float) -> dict[str, float]:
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
    model, frame = one_event(model, data)
    sample = model.sample(frame, y, **outcome)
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
    model, frame = one_event(model, data)
    model = fitted_of(model)
    problem = problem_of(model, model.sample(frame, y, **outcome))
    design = model.encoder.latency.design
    if problem.baseline.strata is not None:
        raise InputError(
            "Proportional hazards cannot be tested with strata(). Fit each stratum's rows by "
            "themselves, and test those fits."
        )
    if not problem.baseline.is_proportional or problem.covariates.shape.shape[1]:
        raise InputError(
            "This model does not assume proportional hazards: see baseline= and shape=."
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
    lines = {}
    for label, positions in terms.items():
        statistic = _statistic(null, positions)
        p = special.chdtrc(len(positions), statistic)
        lines[label] = {"statistic": statistic, "df": len(positions), "p": p}
    return pd.DataFrame.from_dict(lines, orient="index").rename_axis("term")


def _statistic(null: Solution, positions: list[int]) -> float:
    """Twice the gain when these latency columns also tilt the spline; NaN without two maxima.

    The fit starts from the null, since a distant local maximum would say nothing of these columns.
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
    sound = null.optimum.converged and free.optimum.converged and gain > STOPPED_SHORT
    return max(gain, 0.0) if sound else np.nan

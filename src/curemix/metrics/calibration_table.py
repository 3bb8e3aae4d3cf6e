"""Predicted against observed risk."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.arrays import Bools, Floats, Ints
from curemix.data.outcome import Outcome
from curemix.errors import whole_number
from curemix.metrics.scored_rows import (
    ScoredRows,
    read_scored,
    read_times,
    require_right_censored,
    subgroups,
)
from curemix.nonparametric.kaplan_meier import KaplanMeier, kaplan_meier

MAX_BINS = 100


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
    whole_number("bins", bins, 1, MAX_BINS)
    require_right_censored(rows.outcome, "Calibration against Kaplan–Meier", allowed=("entry",))
    risks = {time: 1 - rows.survival(time) for time in times.tolist()}

    def table(some: Ints) -> pd.DataFrame:
        parts = {time: _binned(risk, rows, some, time, bins) for time, risk in risks.items()}
        return pd.DataFrame(pd.concat(parts, names=["time"]))

    if rows.groups is None:
        return table(np.arange(len(rows.outcome)))
    tables = {label: table(some) for label, some in subgroups(rows.groups)}
    return pd.concat(tables, names=[rows.groups.name])


def _binned(risk: Floats, rows: ScoredRows, some: Ints, time: float, bins: int) -> pd.DataFrame:
    rank, weights = np.unique(risk[some], return_inverse=True)[1], rows.outcome.weights[some]
    shares = np.bincount(rank, weights) / weights.sum()
    places = ((np.cumsum(shares) - shares / 2) * bins).astype(int)[rank]
    members = [some[places == place] for place in np.unique(places)]
    lines = [_line(risk[own], *rows.take(own), time) for own in members]
    return pd.DataFrame(lines, index=pd.RangeIndex(1, len(lines) + 1, name="bin"))


def _without_event(outcome: Outcome, diverted: Bools) -> KaplanMeier:
    """One minus the cumulative incidence, in Geskus's product-limit form.

    Those whom a competing event diverted stay at risk, as far as they would have been followed.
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

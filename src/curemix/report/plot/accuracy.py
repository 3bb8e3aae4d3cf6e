"""How well a model predicts: ROC curves, calibration and residuals."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from curemix import metrics
from curemix.arrays import Floats
from curemix.data.nonparametric import kaplan_meier
from curemix.data.outcome import Outcome
from curemix.data.sample import Roles
from curemix.errors import InputError, unknown
from curemix.likelihood.incidence import Z95
from curemix.report.plot import style
from curemix.report.plot.style import BLUE, GUIDE, Row, draw_rows, plain
from curemix.validation import scored_rows
from curemix.validation.comparison import Comparison, held_out
from curemix.validation.scores import ObservedRows, calibrate, roc_rates

# Martingale residuals are averaged within this many quantile groups of a numeric column.
MARTINGALE_RESIDUAL_BINS = 10
# A cumulative hazard that rests on fewer subjects than this is mostly noise, and is not drawn.
_FEWEST_RESIDUALS_LEFT = 10


def roc(
    model: Any,
    data: Any = None,
    y: Any = None,
    *,
    times: ArrayLike | None = None,
    ax: Axes | None = None,
    **outcome: Any,
) -> Axes:
    """The ROC curve for having had the event by each time, allowing for censoring.

    Parameters
    ----------
    model : CureModel, CompetingEvents or Comparison
        Of a comparison, the best model's held-out predictions are drawn, and no data are needed.
    data, y, **outcome
        As in `metrics.brier_score`, ``cause=`` included: best, rows that the model has not seen.
    times : float or array-like
        Up to 8 horizons; by default a comparison's own.
    ax : Axes, optional
    """
    rows, horizons = _predictions(model, data, y, times, outcome)
    scored_rows.require_right_censored(rows.outcome, "An ROC curve")
    scored_rows.require_follow_up(rows.outcome, horizons)
    observed, curves = ObservedRows(rows.outcome, rows.diverted), {}
    for time in horizons:
        rates = roc_rates(rows.survival(time), *observed.status(time).controls_and_cases)
        if rates is None:
            raise InputError(f"Time {time:g} needs both an earlier event and a survivor.")
        curves[f"By {plain(rows.roles.when(time))}: AUC"] = rates
    return _draw_roc(ax, curves, rows.converged)


def imputed_roc(
    model: Any, data: Any, y: Any = None, *, ax: Axes | None = None, **outcome: Any
) -> Axes:
    """The curve of `metrics.imputed_roc`. The model grades itself, so never rank models by it."""
    table = metrics.imputed_roc(model, data, y, **outcome)
    rates = [table[f"{kind}_positive_rate"].to_numpy() for kind in ("false", "true")]
    name = "Cure status imputed by the\nmodel itself: imputed AUC"
    return _draw_roc(ax, {name: rates}, scored_rows.unwrap(model, data)[0].converged_)


def _draw_roc(ax: Axes | None, curves: dict[str, list[Floats]], converged: bool) -> Axes:
    ax = _against_diagonal(ax, 1, converged)
    entries: style.Entries = []
    for k, (name, (x, y)) in enumerate(curves.items()):
        kept = style.thinned(x, y)
        line = ax.plot(x[kept], y[kept], clip_on=False, **style.curve(k, len(curves)))[0]
        entries.append((line, f"{name} {np.trapezoid(y, x):.2f}"))
    style.legend(ax, entries, loc="lower right")
    ax.set(xlabel="1 − specificity", ylabel="Sensitivity")
    return ax


def calibration(
    model: Any,
    data: Any = None,
    y: Any = None,
    *,
    times: ArrayLike | None = None,
    bins: int = 5,
    ax: Axes | None = None,
    **outcome: Any,
) -> Axes:
    """Observed against predicted risk, in bins of predicted risk, with 95% limits.

    The arguments are those of `roc`, and ``bins`` is as in `metrics.calibration_table`.
    """
    rows, horizons = _predictions(model, data, y, times, outcome)
    return draw_calibration(calibrate(rows, horizons, bins), rows.converged, rows.roles, ax)


def draw_calibration(table: pd.DataFrame, converged: bool, roles: Roles, ax: Axes | None) -> Axes:
    style.require_few(len(table.index.unique("time")), "horizons")
    top = min(1.0, 1.08 * np.nanmax(table[["predicted", "observed", "upper"]])) or 1.0
    ax = _against_diagonal(ax, top, converged)
    entries: style.Entries = []
    for k, time in enumerate(table.index.unique("time")):
        some = table.loc[[time]]
        ax.vlines(some["predicted"], some["lower"], some["upper"], style.COLOURS[k], linewidth=1)
        line = ax.plot(some["predicted"], some["observed"], linewidth=0, **style.series(k))[0]
        unseen = int(some["observed"].isna().sum())
        lost = f" ({unseen} of {len(some)} bins\nnot followed so long)" if unseen else ""
        entries.append((line, f"By {plain(roles.when(time))}{lost}"))
    style.legend(ax, entries, loc="upper left")
    style.as_percent(ax, "xy")
    ax.set(xlabel="Predicted risk of the event", ylabel="Observed risk")
    return ax


def _predictions(
    model: Any, data: Any, y: Any, times: ArrayLike | None, outcome: dict[str, Any]
) -> tuple[scored_rows.ScoredRows, Floats]:
    """The rows with their predictions, and the horizons."""
    if isinstance(model, Comparison):
        rows = held_out(model)
        horizons = scored_rows.read_times(model.times if times is None else times)
        for time in set(horizons.tolist()) - set(model.times):
            raise unknown("horizon in the comparison at", time, model.times)
    else:
        if data is None or times is None:
            raise InputError("With a model, give the rows to judge it on, and times=.")
        horizons = scored_rows.read_times(times)
        rows = scored_rows.read_scored(model, data, y, horizons, None, outcome)
    style.require_few(len(horizons), "horizons")
    return rows, horizons


def residuals(
    model: Any,
    data: Any,
    y: Any = None,
    *,
    against: str | None = None,
    ax: Axes | None = None,
    **outcome: Any,
) -> Axes:
    """The cumulative hazard of the Cox–Snell residuals, which should follow the diagonal.

    Parameters
    ----------
    model : CureModel
    data, y, **outcome
        As in `CureModel.score`.
    against : str, optional
        A column, in the model or not. The mean martingale residual is then drawn in each tenth or
        category of it, and should be near 0.
    ax : Axes, optional
    """
    model, seen = scored_rows.unwrap(model, data)
    model, sample = scored_rows.one_event(model, seen, y, **outcome)
    table = metrics.residuals(model, sample)
    if against is not None:
        values = scored_rows.row_values(against, "against", data, sample, seen)
        groups = {plain(against, 40, 1): _mean_martingales(table, values, sample.outcome)}
        title = "Mean martingale residual (95% limits)"
        return draw_rows(ax, groups, title, reference=0, converged=model.converged_)
    # The Nelson–Aalen estimate, with the residuals in the place of the times.
    times, weights = table["cox_snell"].to_numpy(), sample.outcome.weights
    curve = kaplan_meier(Outcome(times, sample.outcome.event, sample.outcome.subjects))
    enough = curve.at_risk >= min(_FEWEST_RESIDUALS_LEFT, weights.sum() / 2)
    enough &= np.isfinite(curve.times)
    x = np.append(0.0, curve.times[enough])
    hazard = np.append(0.0, np.cumsum(curve.events / curve.at_risk)[enough])
    kept = style.thinned(x, hazard)
    ax = _against_diagonal(ax, 1.04 * max(x[-1], hazard[-1]) or 1.0, model.converged_)
    ax.plot(x[kept], hazard[kept], drawstyle="steps-post", color=BLUE)
    ax.set(xlabel="Cox–Snell residual", ylabel="Cumulative hazard of the residuals")
    return ax


def _mean_martingales(table: pd.DataFrame, values: "pd.Series[Any]", outcome: Outcome) -> list[Row]:
    if values.dtype.kind in "fiu" and values.nunique() > MARTINGALE_RESIDUAL_BINS:
        values = pd.qcut(values, MARTINGALE_RESIDUAL_BINS, duplicates="drop")
    lines = []
    for name, rows in scored_rows.subgroups(values):
        subjects, some = outcome.subjects.take(rows), table.iloc[rows]
        mean = float(subjects.mean(some["martingale"].to_numpy()))
        # A martingale's variance is the expected number of events.
        reach = Z95 * float(subjects.variance_of_mean(some["cox_snell"].to_numpy())) ** 0.5
        label = f"{name.left:.3g} to {name.right:.3g}" if isinstance(name, pd.Interval) else name
        lines.append(Row(label, mean, mean - reach, mean + reach))
    return lines


def _against_diagonal(ax: Axes | None, top: float, converged: bool) -> Axes:
    ax = style.prepare(ax, 4.8, converged=converged)
    ax.plot([0, top], [0, top], **GUIDE)
    ax.set(xlim=(0, top), ylim=(0, top), aspect="equal")
    return ax

"""Counts of events over calendar time: a forecast, its back-test, and a trial's design."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from curemix.arrays import Floats
from curemix.data.calendar import Calendar, written
from curemix.data.columns import as_frame, as_numbers
from curemix.data.sample import column_of
from curemix.errors import InputError
from curemix.inference.forecast import Forecast, counted_interval
from curemix.report.plot import style
from curemix.report.plot.curves import time_grid
from curemix.report.plot.style import BLUE, GUIDE, INK, SHADE, Entries, Row
from curemix.validation.backtest import Backtest
from curemix.workflows.design import Design

_PAST_POINTS = 150


def forecast(found: Forecast, data: Any = None, *, ax: Axes | None = None) -> Axes:
    """The count of events so far, running into the forecast and its prediction interval.

    Parameters
    ----------
    found : Forecast
        Any groups are drawn together.
    data : DataFrame, optional
        Every subject, open or not, for the past count. The forecast must have had ``start=``.
    ax : Axes, optional
    """
    style.require(found, Forecast, "the result of cm.forecast")
    ax, calendar = style.prepare(ax, converged=found.curves.converged_), found.calendar

    def places(spans: Any) -> list[Any]:
        return [span if calendar is None else calendar.after(found.cutoff, span) for span in spans]

    entries, so_far = Entries(), 0.0
    if data is not None:
        spans, counts = _past(found, data)
        entries.append((ax.plot(places(spans), counts, color=INK)[0], "Observed"))
        ax.axvline(places([0])[0], **GUIDE)
        so_far = counts[-1]
    rows = found.total[["estimate", "lower", "upper"]].to_numpy()
    estimate, lower, upper = so_far + np.vstack([np.zeros(3), rows]).T
    ahead = places([0, *found.total.index])
    entries.append((ax.plot(ahead, estimate, color=BLUE, marker=".")[0], "Forecast"))
    if not np.isnan(lower).any():
        fan = ax.fill_between(ahead, lower, upper, color=BLUE, **SHADE)
        entries.append((fan, f"{100 * found.level:g}% prediction interval"))
    style.legend(ax, entries, loc="lower right" if so_far else "upper left")
    if calendar is None:
        ax.set_xlabel(f"{(found.curves.training.roles.time_unit or 'time').capitalize()} ahead")
    elif calendar.has_dates:
        ax.xaxis.set_major_locator(ticks := AutoDateLocator(minticks=3, maxticks=7))  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ticks))  # type: ignore[no-untyped-call]
    else:
        ax.set_xlabel(f"Calendar time ({style.plain(calendar.start.name, 40, 1)})")
    return _label_counts(ax, "New events" if data is None else "Events")


def _past(found: Forecast, data: Any) -> tuple[Floats, Floats]:
    """Times from the cut-off, back to the first entry, and the events that had come by each."""
    if found.calendar is None:
        raise InputError("The past count needs dates. Give the forecast start=, or leave out data.")
    rows, roles = as_frame(data), dict(found.curves.training.roles.columns)
    starts = column_of(rows, found.calendar.start.name, "start")
    ages = Calendar.of(starts, found.calendar.unit).ages(found.cutoff)
    times = as_numbers(column_of(rows, roles.get("time") or "time", "time"))
    edges = np.linspace(-ages.max(), 0, _PAST_POINTS)
    when = np.nan_to_num(times - ages).clip(edges[0], 0)
    events = np.histogram(when, edges, weights=found.events_in(rows))[0]
    return edges, np.append(0.0, np.cumsum(events))


def backtest(result: Backtest, *, ax: Axes | None = None) -> Axes:
    """How far each model's forecasts, and their intervals, lay from what then happened.

    Parameters
    ----------
    result : Backtest
    ax : Axes, optional
    """
    style.require(result, Backtest, "the result of cm.backtest")
    groups: dict[str, list[Row]] = {}
    for one in result.table.dropna(subset="observed").to_dict("records"):
        values = np.array([one["estimate"], one["lower"], one["upper"]])
        name = f"{written(one['cutoff'])} + {result.roles.when(one['ahead'])}"
        text = f"{counted_interval(values)} for {one['observed']:,.0f}"
        estimate, lower, upper = values - one["observed"]
        row = Row(name, estimate, lower, upper, text)
        groups.setdefault(style.plain(one["model"], lines=1), []).append(row)
    return style.draw_rows(ax, groups, "Forecast less observed", reference=0)


def draw_assumptions(plan: Design, ax: Axes) -> None:
    times = time_grid(plan.trial.end)
    control, treated = (arm.survival(times) for arm in plan.trial.arms)
    _draw_columns(pd.DataFrame({"control": control, "treated": treated}, times), ax)
    style.label_share(ax, "Event-free").set_xlabel("Time on study")


def draw_timeline(plan: Design, ax: Axes) -> None:
    table = plan.timeline(np.linspace(0, plan.trial.end, 41))
    _draw_columns(table[["control", "treated", "events"]].rename(columns={"events": "both"}), ax)
    _label_counts(ax, "Expected events").set_xlabel("Time from the start")


def _draw_columns(table: pd.DataFrame, ax: Axes) -> None:
    for k, (_, values) in enumerate(table.items()):
        ax.plot(values, **style.curve(k, table.shape[1]))
    style.legend_above(style.prepare(ax), style.keys(list(table.columns)))


def _label_counts(ax: Axes, name: str) -> Axes:
    ax.set(ylabel=name, ylim=(0, None))
    ax.yaxis.set_major_formatter("{x:,.10g}")
    return ax

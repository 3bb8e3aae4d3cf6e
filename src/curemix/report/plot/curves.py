"""Survival curves: as observed, as fitted, and as predicted."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from curemix.arrays import Floats, Ints
from curemix.data.columns import as_frame
from curemix.data.nonparametric import aalen_johansen
from curemix.data.outcome import Outcome
from curemix.data.paths import Paths
from curemix.data.sample import Roles, Sample, gather
from curemix.data.subsamples import evenly
from curemix.display import percent
from curemix.errors import InputError
from curemix.inference import intervals as quantities
from curemix.inference.bootstrap import Bootstrap
from curemix.inference.means import representatives
from curemix.models.competing import CompetingCurves, competing_of
from curemix.models.curves import FittedCurves
from curemix.models.prediction import Predictions, curves_of
from curemix.models.request import ORIGIN, Request
from curemix.report.plot import observed_survival, style
from curemix.report.plot.style import BLUE, COLOURS, GUIDE, INK, key, plain
from curemix.validation.scored_rows import groups_in, subgroups

_POINTS = 200
DASHED: dict[str, Any] = {"linestyle": (0, (4, 1.5)), "linewidth": 1.7}


def kaplan_meier(
    model: Predictions[Any] | None,
    data: Any,
    y: Any = None,
    *,
    by: Any = None,
    ax: Axes | None = None,
    **outcome: Any,
) -> Axes:
    """Kaplan–Meier with the numbers at risk, and the model's mean curve over it.

    Where Kaplan–Meier does not apply, another is drawn: Turnbull's estimate for events
    known only to an interval, and an actuarial estimate for relative survival.

    Parameters
    ----------
    model : CureModel or None
        Fitted. With None the data are drawn alone.
    data, y, **outcome
        As in `CureModel.score`.
    by : str or array-like, optional
        A column, or a label for each row, that makes up to 8 groups.
    ax : Axes, optional
    """
    curves, frame = None if model is None else curves_of(model), as_frame(data)
    sample = curves.sample(frame, y, **outcome) if curves else gather(frame, [], y, **outcome)
    return draw_sample(curves, sample, groups_in(sample, by, frame), ax)


def named_groups(sample: Sample, labels: "pd.Series[Any] | None") -> list[tuple[Any, Ints]]:
    groups = [("", np.arange(len(sample)))] if labels is None else list(subgroups(labels))
    style.require_few(len(groups), "groups")
    return groups


def draw_sample(
    model: FittedCurves | None, sample: Sample, labels: "pd.Series[Any] | None", ax: Axes | None
) -> Axes:
    groups = named_groups(sample, labels)
    whole, alone = sample.outcome, labels is None
    if model is None and whole.upper is not None and whole.expected_hazard is not None:
        raise InputError("Relative survival from intervals can be drawn only with a model.")
    ax = style.prepare(ax, 4.1 + 0.3 * len(groups), converged=not model or model.converged_)
    if model:
        whole = observed_survival.on_true_clock(whole, model.rounding)
    entries: list[tuple[Artist, str]] = []
    for k, (name, rows) in enumerate(groups):
        some, colour = whole.take(rows), INK if alone else COLOURS[k]
        look = {"color": BLUE} if alone else style.series(k, style.spaced(k, len(groups)))
        _draw_observed(ax, some, {"color": colour} if model or alone else look, band=alone)
        if model:
            times = time_grid(some.end.max())
            mean = observed_survival.fitted(
                model, Paths(sample.frame, sample.history).take(rows), some, times
            )
            ax.plot(times, mean, **look, **DASHED)
        entries += [(key(**style.series(k)), plain(name))] if not alone else []
    entries += _observed_key(whole, band=alone)
    if model:
        averaged = (
            ", mean of those at risk"
            if observed_survival.follows_risk_set(whole, sample.history)
            else ""
        )
        entries.append((key(color=BLUE if alone else INK, **DASHED), f"Fitted{averaged}"))
        if alone and model.has_cure:
            cure = np.average(
                model.evaluate(Request(sample.frame), "cure", ORIGIN)[:, 0], weights=whole.weights
            )
            entries.append((ax.axhline(cure, **GUIDE), f"Cure fraction, {percent(cure)}"))
    if labels is None:
        style.legend(ax, entries)
    else:
        style.legend_above(ax, entries, plain(labels.name))
    label_axes(ax, sample.roles, whole.expected_hazard is not None, whole.end.max())
    risk_table(ax, [(name, sample.outcome.take(rows)) for name, rows in groups])
    return ax


def _draw_observed(ax: Axes, outcome: Outcome, look: dict[str, Any], *, band: bool) -> None:
    if (seen := observed_survival.observe(outcome)) is None:
        return
    steps = "steps-post" if seen.stepped else "default"
    ax.plot(seen.times, seen.survival, drawstyle=steps, linewidth=1, **look)
    if seen.stepped and band:
        shade: dict[str, Any] = {"color": look["color"], "alpha": 0.14, "linewidth": 0}
        ax.fill_between(seen.times, seen.lower, seen.upper, step="post", **shade)


def _observed_key(outcome: Outcome, *, band: bool) -> list[tuple[Artist, str]]:
    if outcome.expected_hazard is not None:
        return [(key(linewidth=1), "Actuarial estimate")] if outcome.upper is None else []
    if outcome.upper is not None:
        return [(key(linewidth=1), "Turnbull's estimate")]
    return [(key(linewidth=1), "Kaplan–Meier" + (", with 95% limits" if band else ""))]


def risk_table(ax: Axes, groups: Sequence[tuple[object, Outcome]]) -> None:
    end = ax.get_xlim()[1]
    steps = [1, 2, 5, 10]
    ticks = np.asarray(MaxNLocator(style.columns(ax) // 7, steps=steps).tick_values(0, end))
    ax.set_xticks(ticks := ticks[ticks <= end])
    line = 1.25 * float(ax.xaxis.label.get_fontsize())

    def write(text: str, x: float, row: int, shift: float = 0, **look: Any) -> None:
        ax.annotate(
            text, (x, 0), xycoords=("data", "axes fraction"), xytext=(shift, -line * (3 + row)),
            textcoords="offset points", va="top", fontsize="small", annotation_clip=False, **look,
        )  # fmt: skip

    counts = [[f"{n:,.0f}" for n in observed_survival.at_risk(some, ticks)] for _, some in groups]
    margin = -line * (0.5 + 0.22 * max(len(row[0]) for row in counts))
    named = bool(groups[0][0] != "" or len(groups) > 1)
    write("At risk", 0, 0, margin, ha="right", weight="bold")
    for k, ((name, _), row) in enumerate(zip(groups, counts, strict=True)):
        if named:
            label = plain(name, style.columns(ax) // 4 + 2, 1)
            write(label, 0, k + 1, margin, ha="right", weight="bold")  # it may be a number too
        for time, count in zip(ticks, row, strict=True):
            write(count, time, k + named, ha="center")


def survival(
    model: Predictions[Any],
    profiles: Any = None,
    *,
    until: float | None = None,
    uncured: bool = True,
    intervals: bool = False,
    bootstrap: Bootstrap | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Predicted survival for chosen covariate values: of everyone like that, and of the uncured.

    Parameters
    ----------
    model : CureModel
    profiles : DataFrame or dict
        Up to 8 rows, named by an index of text or else by the values in which they differ. A
        model with no covariates needs none.
    until : float, optional
        The last time. Anything past the end of follow-up is marked as such.
    uncured : bool
        Whether to add the curves of the uncured.
    intervals : bool
        Whether to add pointwise 95% limits.
    bootstrap : Bootstrap, optional
        Adds limits from its replicates, as learners and penalties need.
    ax : Axes, optional
    """
    fitted = curves_of(model)
    paths = fitted.paths(pd.DataFrame(index=[0]) if profiles is None else profiles)
    frame = paths.frame
    style.require_few(len(frame), "profiles")
    end = fitted.training.end
    style.require_until(until)
    fitted.warn_of_lifetime(np.array([until or end]))
    times, kinds = (
        time_grid(until or end),
        [False, True][: 1 + (uncured and fitted.has_cure and len(fitted.events) == 1)],
    )
    request = Request(frame, history=paths.history, life_table=fitted.training.background)
    curves = [
        fitted.evaluate(replace(request, uncured=kind), "survival", times[None]) for kind in kinds
    ]
    if (lacking := np.asarray(np.isnan(curves[0]).any(axis=1))).any():
        raise InputError(f"Profile {frame.index[lacking][0]!r} lacks a value of a covariate.")
    bands = [
        quantities.intervals(fitted, paths, "survival", times, uncured=kind, bootstrap=bootstrap)
        for kind in kinds * (intervals or bootstrap is not None)
    ]
    ax = style.prepare(ax, 4.1 + 0.2 * len(frame), converged=fitted.converged_)
    entries: list[tuple[Artist, str]] = []
    for k, name in enumerate(_profile_names(fitted, frame)):
        look = style.series(k, style.spaced(k, len(frame))) if name else {"color": BLUE}
        for values, line in zip(curves, ({"linewidth": 1.7}, DASHED), strict=False):
            ax.plot(times, values[k], **look, **line)
        for band in bands:
            lower, upper = band[["lower", "upper"]].to_numpy().reshape(len(frame), -1, 2)[k].T
            ax.fill_between(times, lower, upper, color=look["color"], alpha=0.14, linewidth=0)
        entries += [(key(**style.series(k)), plain(name, 36))] if name else []
    if len(kinds) > 1:
        entries += [(key(linewidth=1.7), "Everyone"), (key(**DASHED), "The uncured")]
    if times[-1] > end:
        entries.append((ax.axvline(end, **GUIDE), "End of follow-up"))
    if entries:
        style.legend_above(ax, entries)
    known = fitted.training
    label_axes(ax, known.roles, known.is_relative and not known.background, times[-1])
    return ax


def _profile_names(model: FittedCurves, frame: pd.DataFrame) -> list[str]:
    if frame.index.inferred_type == "string":
        return list(frame.index)
    differing = [c for c in frame if c in model.columns and frame[c].nunique() > 1]
    if not differing:
        return [""] * len(frame)
    cells = frame[differing].astype(object).map(lambda v: f"{v:g}" if isinstance(v, float) else v)
    return [", ".join(f"{c} {v}" for c, v in row.items()) for _, row in cells.iterrows()]


def time_grid(end: float, count: int = _POINTS) -> Floats:
    """Closer together at first, where curves fall fastest."""
    return end * np.linspace(0, 1, count) ** 1.5


def label_time(ax: Axes, roles: Roles) -> None:
    """With the unit, or where that is unknown, the column's name."""
    name = roles.time_unit or dict(roles.columns).get("time") or "time"
    ax.set_xlabel("Time" if name.lower() == "time" else f"Time ({plain(name, 40, 1)})")


def label_axes(ax: Axes, roles: Roles, relative: bool, end: float) -> None:
    label_time(ax, roles)
    ax.set(ylabel="Relative survival" if relative else "Event-free", xlim=(0, end), ylim=(0, 1.02))
    style.as_percent(ax, "y")


_MOST_ROWS = 1000


def cumulative_incidence(
    model: Predictions[Any], data: Any, *, by: Any = None, ax: Axes | None = None, **outcome: Any
) -> Axes:
    """Aalen–Johansen for each event with the numbers at risk, and the model's mean over it.

    Parameters
    ----------
    model : CompetingEvents
        Fitted.
    data, **outcome
        As in `CompetingEvents.score`.
    by : str or array-like, optional
        A column, or a label for each row. Groups times events make up to 8 curves.
    ax : Axes, optional
    """
    curves, frame = competing_of(model), as_frame(data)
    samples = curves.sample(frame, **outcome)
    return draw_causes(curves, samples, groups_in(samples, by, frame), ax)


def draw_causes(
    curves: CompetingCurves, samples: Sample, labels: "pd.Series[Any] | None", ax: Axes | None
) -> Axes:
    whole = samples
    groups = [("", np.arange(len(whole)))] if labels is None else list(subgroups(labels))
    style.require_few(count := len(groups) * len(curves.events), "curves")
    ax = style.prepare(ax, 4.3 + 0.3 * len(groups), converged=curves.converged_)
    entries: list[tuple[Artist, str]] = []
    for name, rows in groups:
        some = samples.take(rows)
        frame, outcome = some.frame, some.outcome
        seen, times, weights = (
            aalen_johansen([one.outcome for one in some.causes.values()]),
            time_grid(outcome.end.max()),
            outcome.weights,
        )
        steps = np.concatenate([[0.0], seen.times, times[-1:]])
        if some.history is not None:
            means = _among_those_at_risk(curves, some, times)
        else:
            means = _among_all(curves, frame, weights, times)
        for event, observed, mean in zip(curves.events, seen.at(steps), means, strict=False):
            k, kept = len(entries), style.thinned(steps, observed)
            look = style.series(k, style.spaced(k, count))
            ax.step(steps[kept], observed[kept], where="post", linewidth=1, color=look["color"])
            ax.plot(times, mean, **look, **DASHED)
            entries.append(
                (key(**style.series(k)), plain(f"{event}, {name}" if name != "" else event))
            )
    entries += [(key(linewidth=1), "Aalen–Johansen"), (key(**DASHED), "Fitted")]
    top = ax.get_ylim()[1]
    style.legend_above(ax, entries, None if labels is None else plain(labels.name))
    label_axes(ax, whole.roles, False, whole.outcome.end.max())
    ax.set(ylabel="Cumulative incidence", ylim=(0, min(1.15 * top, 1.02)))
    risk_table(ax, [(name, whole.outcome.take(rows)) for name, rows in groups])
    return ax


def _among_all(
    curves: CompetingCurves, frame: pd.DataFrame, weights: Floats, times: Floats
) -> Floats:
    if len(frame) > _MOST_ROWS:
        risks = curves.shares(Request(frame), times[None, [len(times) // 4]])[0, :, 0]
        frame, weights = (
            frame.iloc[representatives(risks, weights, _MOST_ROWS)],
            np.ones(_MOST_ROWS),
        )
    return np.asarray(
        np.average(curves.shares(Request(frame), times[None]), axis=1, weights=weights)
    )


def _among_those_at_risk(curves: CompetingCurves, sample: Sample, times: Floats) -> Floats:
    """Step by step, since covariates that change are known only for those at risk."""
    sample = sample.take(evenly(sample.outcome.order, _MOST_ROWS))
    outcome, request = sample.outcome, Request(sample.frame, history=sample.history)
    entry = np.zeros(len(outcome)) if outcome.entry is None else outcome.entry
    present = outcome.weights[:, None] * (
        (entry[:, None] < times[1:]) & (outcome.time[:, None] > times[:-1])
    )
    rises = np.diff(curves.cumulative_hazards(request, times[None]))
    hazards = (present * rises).sum(axis=1) / np.maximum(present.sum(axis=0), 1e-300)
    total = hazards.sum(axis=0)
    ending = -np.diff(np.exp(-np.append(0.0, np.cumsum(total))))
    return np.pad(np.cumsum(ending * hazards / np.maximum(total, 1e-300), axis=1), ((0, 0), (1, 0)))

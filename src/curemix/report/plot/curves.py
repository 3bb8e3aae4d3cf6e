"""Curves over time: observed against fitted, for one event or several, and predicted."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from curemix.arrays import Floats, Ints
from curemix.data.columns import as_frame
from curemix.data.nonparametric import risk_table
from curemix.data.outcome import Outcome
from curemix.data.sample import Roles, Sample, gather
from curemix.display import percent
from curemix.errors import InputError
from curemix.inference import intervals as quantities
from curemix.inference.bootstrap import Bootstrap
from curemix.models.curves import FittedCurves
from curemix.models.prediction import Predictions, curves_of
from curemix.models.request import ORIGIN, Request
from curemix.report.plot import observed_survival, style
from curemix.report.plot.observed_survival import Observed
from curemix.report.plot.style import BLUE, DASHED, GUIDE, INK, SHADE, Entries, key, plain
from curemix.validation.scored_rows import groups_in, subgroups

# Each row's group, if there are groups; and each group's name and rows.
Labels: TypeAlias = "pd.Series[Any] | None"
Groups = list[tuple[Any, Ints]]

# A curve has at most this many censoring marks, evenly spaced. More would hide it.
_CENSORING_MARKS = 150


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
    known only to an interval, and Pohar Perme's net survival with a life table. With only
    ``expected_hazard``, it is an actuarial estimate.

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
    curves = None if model is None else curves_of(model)
    return draw_sample(curves, *grouped_sample(curves, data, by, y=y, **outcome), ax)


def cumulative_incidence(
    model: Predictions[Any] | None,
    data: Any,
    *,
    by: Any = None,
    ax: Axes | None = None,
    **outcome: Any,
) -> Axes:
    """The rising share who have had each event, observed and fitted, on a scale that fits it.

    The observed curve is that of `kaplan_meier` turned over, or Aalen–Johansen if events compete.

    Parameters
    ----------
    model : CureModel, CompetingEvents or None
        Fitted. With None the data are drawn alone.
    data, **outcome
        As in the model's ``score``.
    by : str or array-like, optional
        A column, or a label for each row. Groups times events make up to 8 curves.
    ax : Axes, optional
    """
    curves = None if model is None else curves_of(model)
    return draw_sample(curves, *grouped_sample(curves, data, by, **outcome), ax, rising=True)


def grouped_sample(
    curves: FittedCurves | None, data: Any, by: Any, y: Any = None, **outcome: Any
) -> tuple[Sample, Labels]:
    """The rows to draw, read as the model's own were if there is a model, and their groups."""
    frame = as_frame(data)
    sample = curves.sample(frame, y, **outcome) if curves else gather(frame, [], y, **outcome)
    return sample, groups_in(sample, by, frame)


def named_groups(sample: Sample, labels: Labels, curves_each: int = 1) -> Groups:
    groups = [("", np.arange(len(sample)))] if labels is None else list(subgroups(labels))
    style.require_few(len(groups) * curves_each, "groups" if curves_each == 1 else "curves")
    return groups


def draw_sample(
    model: FittedCurves | None,
    sample: Sample,
    labels: Labels,
    ax: Axes | None,
    *,
    rising: bool = False,
) -> Axes:
    """Each group's probability of being event-free, or if ``rising``, of having had each event."""
    events = model.events if model and rising and len(model.events) > 1 else ()
    groups = named_groups(sample, labels, len(events) or 1)
    table, rows = sample.roles.background, sample
    ax = style.prepare(ax, 4.1 + 0.3 * len(groups), converged=not model or model.converged_)
    if model:
        rows = replace(rows, outcome=observed_survival.on_true_clock(rows.outcome, model.rounding))
    if table:  # net survival is the mean over everyone, and not over those at risk
        rows = replace(rows, outcome=replace(rows.outcome, expected_hazard=None))
    names = [f"{event}, {name}".removesuffix(", ") for name, _ in groups for event in events]
    names = names or [name for name, _ in groups]
    # A curve that is alone needs no key, and has room for its confidence band.
    alone, parts = labels is None and not events, [rows.take(own) for _, own in groups]
    curves = [pair for one in parts for pair in _curves(model, one, rising, by_event=bool(events))]
    for k, (seen, mean) in enumerate(curves):
        look = style.curve(k, len(curves), BLUE if alone else None)
        colour = {"color": INK if alone else look["color"]}
        # The markers go on the fitted curve, if there is one.
        draw_observed(ax, seen, linewidth=1, **colour if alone or model else look)
        if alone and seen.limits is not None:
            lower, upper = seen.limits
            ax.fill_between(seen.times, lower, upper, step="post", color=INK, **SHADE)
        if model:
            ax.plot(*mean, **look, **DASHED)
    label_time(ax, sample.roles, rows.outcome.end.max())
    write_numbers_at_risk(ax, sample.outcome, groups)
    estimator = "Pohar Perme" if table else estimator_of(rows.outcome)
    estimator = "Aalen–Johansen" if events else estimator
    entries = [] if alone else style.keys(names)
    entries.append((key(linewidth=1), estimator + ", with 95% limits" * (alone and seen.stepped)))
    if estimator == "Kaplan–Meier" and not rising:
        entries += _mark_censoring(ax, [one.outcome for one in parts], alone=alone)
    if model:
        at_risk = ", mean of those at risk" if observed_survival.follows_risk_set(rows) else ""
        entries.append((key(color=BLUE if alone else INK, **DASHED), f"Fitted{at_risk}"))
    if model and alone and model.has_cure:
        cures = model.evaluate(Request(sample.frame), "cure", ORIGIN)[:, 0]
        cure = np.average(cures, weights=sample.outcome.weights)
        level, name = (1 - cure, "Lifetime risk") if rising else (cure, "Cure fraction")
        entries.append((ax.axhline(level, **GUIDE), f"{name}, {percent(level)}"))
    if alone:
        style.legend(ax, entries)
    else:
        style.legend_above(ax, entries, None if labels is None else plain(labels.name))
    return _label_curves(ax, relative=sample.outcome.expected_hazard is not None, rising=rising)


def _curves(
    model: FittedCurves | None, rows: Sample, rising: bool, *, by_event: bool
) -> list[tuple[Observed, Any]]:
    """One group's observed curves, each with the times and heights of the model's."""
    times, table = time_grid(rows.outcome.end.max()), rows.roles.background
    risks = observed_survival.fitted(model, rows, times) if model else np.zeros((1, len(times)))
    if by_event:
        each = zip(observed_survival.observe_causes(rows), risks, strict=True)
        return [(seen, (times, risk)) for seen, risk in each]
    seen = observed_survival.observe(rows.outcome, table.peers(rows.frame) if table else None)
    risk = risks.sum(axis=0)
    return [(seen.complement(), (times, risk)) if rising else (seen, (times, 1 - risk))]


def _mark_censoring(ax: Axes, groups: Sequence[Outcome], *, alone: bool) -> Entries:
    """A tick on each group's Kaplan–Meier curve at its censored times, as far as they differ."""
    for k, some in enumerate(groups):
        times = np.sort(some.time[~some.event])
        times = times[np.diff(_CENSORING_MARKS * times // ax.get_xlim()[1], prepend=-1) > 0]
        heights, colour = risk_table(some).survival().at(times), INK if alone else style.COLOURS[k]
        ax.scatter(times, heights, 30, colour, marker="|", linewidths=0.6)
    return [(key(marker="|", linestyle=""), "Censored")]


def _label_curves(ax: Axes, *, relative: bool, rising: bool) -> Axes:
    """Rising curves get an axis that ends just above them, so that small risks can be read."""
    if rising:
        name = "Net risk" if relative else "Cumulative incidence"
        return style.label_share(ax, name, min(1.1 * ax.get_ylim()[1], 1.02))
    return style.label_share(ax, "Relative survival" if relative else "Event-free")


def draw_observed(ax: Axes, seen: Observed, **look: Any) -> None:
    steps = "steps-post" if seen.stepped else "default"
    ax.plot(seen.times, seen.survival, drawstyle=steps, **look)


def estimator_of(outcome: Outcome) -> str:
    """The name of the nonparametric estimate of survival."""
    if outcome.expected_hazard is not None:
        return "Actuarial estimate"
    return "Kaplan–Meier" if outcome.upper is None else "Turnbull's estimate"


def write_numbers_at_risk(ax: Axes, outcome: Outcome, groups: Groups) -> None:
    end, room = ax.get_xlim()[1], style.columns(ax)
    ticks = np.asarray(MaxNLocator(room // 7, steps=style.ROUND_STEPS).tick_values(0, end))
    ax.set_xticks(ticks := ticks[ticks <= end])
    line = 1.25 * float(ax.xaxis.label.get_fontsize())

    def write(text: str, x: float, row: int, shift: float = 0, **look: Any) -> None:
        offset, below = (shift, -line * (3 + row)), ("data", "axes fraction")
        style.write(ax, text, (x, 0), offset, below, va="top", fontsize="small", **look)

    counts = [observed_survival.at_risk(outcome.take(rows), ticks) for _, rows in groups]
    margin = -line * (0.5 + 0.22 * max(len(f"{row[0]:,.0f}") for row in counts))
    named = bool(groups[0][0] != "" or len(groups) > 1)
    write("At risk", 0, 0, margin, ha="right", weight="bold")
    for k, ((name, _), row) in enumerate(zip(groups, counts, strict=True)):
        if named:  # in bold, so that a name that is a number is not read as a count
            write(plain(name, room // 4 + 2, 1), 0, k + 1, margin, ha="right", weight="bold")
        for time, count in zip(ticks, row, strict=True):
            write(f"{count:,.0f}", time, k + named, ha="center")


def survival(
    model: Predictions[Any],
    profiles: Any = None,
    *,
    until: float | None = None,
    uncured: bool = True,
    rising: bool = False,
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
    rising : bool
        Whether to draw the risk of the event instead, on its own scale, for everyone alone.
    intervals : bool
        Whether to add pointwise 95% limits.
    bootstrap : Bootstrap, optional
        Adds limits from its replicates, as learners and penalties need.
    ax : Axes, optional
    """
    fitted = curves_of(model)
    paths = fitted.paths(pd.DataFrame(index=[0]) if profiles is None else profiles)
    frame, known = paths.frame, fitted.training
    style.require_few(len(frame), "profiles")
    times = time_grid(last_time(fitted, until))
    # With several kinds of event, being uncured is a matter of each cause's own model.
    has_uncured = fitted.has_cure and len(fitted.states) == 2
    kinds = [False, True] if uncured and has_uncured and not rising else [False]
    predict = Predictions.of(fitted).predict_survival
    curves = [predict(paths, times, uncured=kind).to_numpy() for kind in kinds]
    if (lacking := np.isnan(curves[0]).any(axis=1)).any():
        raise InputError(f"Profile {frame.index[lacking][0]!r} lacks a value of a covariate.")
    bands = [
        quantities.intervals(fitted, paths, "survival", times, uncured=kind, bootstrap=bootstrap)
        for kind in (kinds if intervals or bootstrap is not None else [])
    ]
    ax = style.prepare(ax, 4.1 + 0.2 * len(frame), converged=fitted.converged_)
    names = _profile_names(fitted, frame)
    for k, name in enumerate(names):
        look = style.curve(k, len(frame), None) if name else {"color": BLUE}
        for values, line in zip(curves, ({"linewidth": 1.7}, DASHED), strict=False):
            ax.plot(times, 1 - values[k] if rising else values[k], **look, **line)
        for band in bands:
            limits = band[["lower", "upper"]].to_numpy().reshape(len(frame), -1, 2)[k].T
            lower, upper = 1 - limits if rising else limits
            ax.fill_between(times, lower, upper, color=look["color"], **SHADE)
    entries = [entry for entry in style.keys(names, 36) if entry[1]]
    if len(kinds) > 1:
        entries += [(key(linewidth=1.7), "Everyone"), (key(**DASHED), "The uncured")]
    if times[-1] > known.end:
        entries.append((ax.axvline(known.end, **GUIDE), "End of follow-up"))
    if entries:
        style.legend_above(ax, entries)
    label_time(ax, known.roles, times[-1])
    return _label_curves(ax, relative=known.is_relative and not known.background, rising=rising)


def _profile_names(model: FittedCurves, frame: pd.DataFrame) -> list[str]:
    if frame.index.inferred_type == "string":
        return list(frame.index)
    differing = [c for c in frame if c in model.columns and frame[c].nunique() > 1]
    if not differing:
        return [""] * len(frame)
    cells = frame[differing].astype(object).map(lambda v: f"{v:g}" if isinstance(v, float) else v)
    return [", ".join(f"{c} {v}" for c, v in row.items()) for _, row in cells.iterrows()]


def last_time(curves: FittedCurves, until: float | None) -> float:
    """Where a plot ends: at the user's ``until``, or else at the end of follow-up."""
    if not (until is None or (isinstance(until, Real) and 0 < float(until) < np.inf)):
        raise InputError(f"until must be a time above 0, not {until!r}.")
    return until or curves.training.end


def time_grid(end: float, count: int = 200) -> Floats:
    """Times from 0 to ``end``, closer together at first, where curves fall fastest."""
    return end * np.linspace(0, 1, count) ** 1.5


def label_time(ax: Axes, roles: Roles, end: float | None = None) -> None:
    """Name the time axis by its unit, or failing that by its column, and run it to any ``end``."""
    name = roles.time_unit or dict(roles.columns).get("time") or "time"
    ax.set_xlabel("Time" if name.lower() == "time" else f"Time ({plain(name, 40, 1)})")
    if end is not None:
        ax.set_xlim(0, end)

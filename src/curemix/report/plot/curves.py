"""Curves over time: observed against fitted, for one event or several, and predicted."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from curemix.arrays import Floats, Ints
from curemix.data.columns import as_frame
from curemix.data.nonparametric import aalen_johansen, risk_table
from curemix.data.outcome import Outcome
from curemix.data.paths import Paths
from curemix.data.sample import Roles, Sample, gather
from curemix.data.subsamples import evenly
from curemix.display import percent
from curemix.errors import InputError
from curemix.inference import intervals as quantities
from curemix.inference.bootstrap import Bootstrap
from curemix.inference.means import representatives
from curemix.models.competing import CompetingCurves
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

# A plot's mean cumulative incidence is over at most this many rows, spread evenly through the
# group. Each row costs an integral, and more of them would not visibly move the curve.
PLOTTED_INCIDENCE_ROWS = 1000
# A curve has at most this many censoring marks, evenly spaced. More would hide it.
_CENSORING_MARKS = 150


class _StateCurves(NamedTuple):
    """One group's probability of being in one state: as observed, and as fitted at ``times``."""

    name: object
    observed: Observed | None
    times: Floats
    fitted: Floats | None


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
    sample, labels = grouped_sample(curves, data, by, **outcome)
    if isinstance(curves, CompetingCurves):
        return draw_causes(curves, sample, labels, ax)
    return draw_sample(curves, sample, labels, ax, rising=True)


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
    """Each group's probability of being event-free, or if ``rising``, of having had the event."""
    groups, whole, alone = named_groups(sample, labels), sample.outcome, labels is None
    table = sample.roles.background
    estimator = "Pohar Perme" if table else estimator_of(whole)
    if model is None and not estimator:
        raise InputError("Relative survival from intervals can be drawn only with a model.")
    ax = style.prepare(ax, 4.1 + 0.3 * len(groups), converged=not model or model.converged_)
    if model:
        whole = observed_survival.on_true_clock(whole, model.rounding)
    if table:  # net survival is the mean over everyone, and not over those at risk
        whole = replace(whole, expected_hazard=None)
    states = []
    for name, rows in groups:
        some, paths = whole.take(rows), Paths(sample.frame, sample.history).take(rows)
        times = time_grid(some.end.max())
        mean = observed_survival.fitted(model, paths, some, times) if model else None
        seen = observed_survival.observe(some, table.peers(paths.frame) if table else None)
        if rising:
            seen, mean = seen and seen.complement(), None if mean is None else 1 - mean
        states.append(_StateCurves(name, seen, times, mean))
    entries = _draw_states(ax, sample, groups, states, alone=alone)
    if estimator:
        limits = ", with 95% limits" if alone and seen and seen.stepped else ""
        entries.append((key(linewidth=1), estimator + limits))
    if estimator == "Kaplan–Meier" and not rising:
        entries += _mark_censoring(ax, [whole.take(rows) for _, rows in groups], alone=alone)
    if model:
        at_risk = observed_survival.follows_risk_set(whole, sample.history)
        fitted = "Fitted, mean of those at risk" if at_risk else "Fitted"
        entries.append((key(color=BLUE if alone else INK, **DASHED), fitted))
    if model and alone and model.has_cure:
        cures = model.evaluate(Request(sample.frame), "cure", ORIGIN)[:, 0]
        cure = np.average(cures, weights=whole.weights)
        level, name = (1 - cure, "Lifetime risk") if rising else (cure, "Cure fraction")
        entries.append((ax.axhline(level, **GUIDE), f"{name}, {percent(level)}"))
    if labels is None:
        style.legend(ax, entries)
    else:
        style.legend_above(ax, entries, plain(labels.name))
    return _label_curves(ax, relative=sample.outcome.expected_hazard is not None, rising=rising)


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


def draw_causes(curves: CompetingCurves, sample: Sample, labels: Labels, ax: Axes | None) -> Axes:
    """Each group's probability of having had each event."""
    groups, states = named_groups(sample, labels, len(curves.events)), []
    ax = style.prepare(ax, 4.3 + 0.3 * len(groups), converged=curves.converged_)
    for name, rows in groups:
        some = sample.take(rows)
        seen = aalen_johansen([one.outcome for one in some.causes.values()])
        times = time_grid(some.outcome.end.max())
        steps = np.concatenate([[0.0], seen.times, times[-1:]])
        is_selected = observed_survival.follows_risk_set(some.outcome, some.history)
        means = (_among_those_at_risk if is_selected else _among_all)(curves, some, times)
        for event, shares, mean in zip(curves.events, seen.at(steps), means, strict=False):
            kept, no_limit = style.thinned(steps, shares), np.empty(0)
            observed = Observed(steps[kept], shares[kept], no_limit, no_limit)
            label = event if name == "" else f"{event}, {name}"
            states.append(_StateCurves(label, observed, times, mean))
    entries = _draw_states(ax, sample, groups, states, alone=False)
    entries += [(key(linewidth=1), "Aalen–Johansen"), (key(**DASHED), "Fitted")]
    style.legend_above(ax, entries, None if labels is None else plain(labels.name))
    return _label_curves(ax, relative=False, rising=True)


def _among_all(curves: FittedCurves, sample: Sample, times: Floats) -> Floats:
    """The mean probability of each state, over the rows or over some spread evenly by risk."""
    frame, weights = sample.frame, sample.outcome.weights
    if len(frame) > PLOTTED_INCIDENCE_ROWS:
        risks = curves.shares(Request(frame), times[None, [len(times) // 4]])[0, :, 0]
        frame = frame.iloc[representatives(risks, weights, PLOTTED_INCIDENCE_ROWS)]
        weights = np.ones(len(frame))
    return np.asarray(weights @ curves.shares(Request(frame), times[None]) / weights.sum())


def _among_those_at_risk(curves: CompetingCurves, sample: Sample, times: Floats) -> Floats:
    """The cumulative incidences that follow from the risk set's mean cause-specific hazards."""
    sample = sample.take(evenly(sample.outcome.order, PLOTTED_INCIDENCE_ROWS))
    outcome, request = sample.outcome, Request(sample.frame, history=sample.history)
    at_risk = (np.reshape(outcome.start, (-1, 1)) < times[1:]) & (
        outcome.time[:, None] > times[:-1]
    )
    weights = outcome.weights[:, None] * at_risk
    rises = np.diff(curves.cumulative_hazards(request, times[None]))
    hazards = (weights * rises).sum(axis=1) / np.maximum(weights.sum(axis=0), 1e-300)
    total = hazards.sum(axis=0)
    ending = -np.diff(np.exp(-np.append(0.0, np.cumsum(total))))
    return np.pad(np.cumsum(ending * hazards / np.maximum(total, 1e-300), axis=1), ((0, 0), (1, 0)))


def _draw_states(
    ax: Axes, sample: Sample, groups: Groups, states: Sequence[_StateCurves], *, alone: bool
) -> Entries:
    """Draw the curves over the numbers at risk, and give the legend's key to each.

    A curve that is ``alone`` needs no key, and has room for its confidence band.
    """
    for k, (_, seen, times, mean) in enumerate(states):
        look = style.curve(k, len(states), BLUE if alone else None)
        colour = {"color": INK if alone else look["color"]}
        # The markers go on the fitted curve, if there is one.
        draw_observed(ax, seen, linewidth=1, **colour if alone or mean is not None else look)
        if alone and seen and seen.stepped:
            ax.fill_between(seen.times, seen.lower, seen.upper, step="post", color=INK, **SHADE)
        if mean is not None:
            ax.plot(times, mean, **look, **DASHED)
    label_time(ax, sample.roles, max(one.times[-1] for one in states))
    _write_numbers_at_risk(ax, sample.outcome, groups)
    return [] if alone else style.keys([one.name for one in states])


def draw_observed(ax: Axes, seen: Observed | None, **look: Any) -> None:
    if seen:
        steps = "steps-post" if seen.stepped else "default"
        ax.plot(seen.times, seen.survival, drawstyle=steps, **look)


def estimator_of(outcome: Outcome) -> str:
    """The name of the nonparametric estimate of survival; empty if this outcome has none."""
    if outcome.expected_hazard is None:
        return "Kaplan–Meier" if outcome.upper is None else "Turnbull's estimate"
    return "Actuarial estimate" if outcome.upper is None else ""


def _write_numbers_at_risk(ax: Axes, outcome: Outcome, groups: Groups) -> None:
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

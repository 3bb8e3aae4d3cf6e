"""What an extrapolation is judged by: hazards, and survival carried past follow-up."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import LogLocator, NullFormatter

from curemix.arrays import Floats
from curemix.data.nonparametric import SmoothedHazard, smoothed_hazard
from curemix.data.outcome import Outcome
from curemix.data.sample import Roles, Sample
from curemix.errors import InputError, unknown
from curemix.inference.assumptions import under_assumptions
from curemix.inference.life_years import Projection
from curemix.models.curves import FittedCurves
from curemix.models.partitioned import PartitionedCurves
from curemix.models.prediction import Predictions, curves_of
from curemix.report.plot import curves as over_time
from curemix.report.plot import observed_survival, style
from curemix.report.plot.curves import Groups, Labels, grouped_sample, label_time, named_groups
from curemix.report.plot.style import BLUE, COLOURS, DASHED, GREY, INK, SHADE, Entries, key, plain
from curemix.validation.candidates import average

# Turns survival, by group and time, into what is drawn: itself, a hazard or a hazard ratio.
_Quantity = Callable[[Floats], Floats]

_ASSUMPTIONS = ("waning", "cure_time", "reference")
_BY_CURE = {True: (BLUE, "With cure"), False: (COLOURS[1], "Without cure")}
# The models with most weight are named. These are their places among the colours.
_LEADING = (2, 4, 5, 6)
# A smaller difference between two curves cannot be seen.
_LEAST_CAP_DRAWN = 1e-4


@dataclass(frozen=True, eq=False)
class View:
    """Each group's fitted curves and all-cause outcome, found once for all the plots of them.

    The projection may also have comparators, which come after the ``groups`` and have no rows.
    """

    projection: Projection
    outcome: Outcome
    groups: Groups
    by: str | None
    roles: Roles

    @classmethod
    def of(
        cls, curves: FittedCurves, sample: Sample, labels: Labels, until: float | None, **asked: Any
    ) -> Self:
        """``asked`` has any options of `Projection.of`."""
        until, end = over_time.last_time(curves, until), curves.training.end
        curves.warn_of_lifetime(np.array([until]))
        times = over_time.time_grid(min(until, end), 61)
        times = np.append(times, np.geomspace(end, until, 61)[1:] if until > end else [])
        groups, by = named_groups(sample, labels), None if labels is None else str(labels.name)
        whole = observed_survival.on_true_clock(_all_causes(sample), curves.rounding)
        projection = Projection.of(curves, sample, by, groups, times, **asked)
        style.require_few(len(projection.names), "groups")
        return cls(projection, whole, groups, by, sample.roles)

    @cached_property
    def outcomes(self) -> dict[int, Outcome]:
        return {k: self.outcome.take(rows) for k, (_, rows) in enumerate(self.groups)}

    @cached_property
    def smoothed(self) -> dict[int, SmoothedHazard]:
        return {k: found for k, one in self.outcomes.items() if (found := smoothed_hazard(one))}

    def shown(self, group: int | None = None) -> list[int]:
        """The positions of the groups to draw: this one, or with None all of them."""
        return list(range(len(self.projection.names))) if group is None else [group]


def extrapolation(
    models: Any,
    data: Any,
    *,
    by: str | None = None,
    until: float | None = None,
    ax: Axes | None = None,
    **assumptions: Any,
) -> Axes:
    """Survival under every model and their average, over Kaplan–Meier and on past follow-up.

    With one group, the models with most weight are named, and the colour of the rest says whether
    they have a cure fraction. So give one arm's rows at a time to see many models. Within follow-up
    there are numbers at risk.

    Parameters
    ----------
    models : CureModel, models to average, or the result of `average` or `assume`
    data : DataFrame
        The fitted rows, or some of them.
    by : str, optional
        A column that makes up to 8 groups.
    until : float, optional
        The last time. By default the end of follow-up, or with a life table, 40 years.
    ax : Axes, optional
    **assumptions
        ``waning``, ``cure_time`` and ``reference``, as in `curemix.life_years`.
    """
    curves = _curves(models)
    if until is None and (table := curves.training.background):
        until = max(40 / table.years, curves.training.end)
    return draw_extrapolation(_view(curves, data, by, until, assumptions), None, ax)


def hazard(
    models: Any,
    data: Any,
    *,
    by: str | None = None,
    until: float | None = None,
    ax: Axes | None = None,
    **assumptions: Any,
) -> Axes:
    """Fitted hazards over a smoothed observed one, with the general population's.

    The observed hazard is a penalised Poisson spline, which ends when fewer than ten are at risk.
    Past follow-up the scale is logarithmic. The parameters are those of `extrapolation`.
    """
    view = _view(_curves(models, smooth=True), data, by, until, assumptions)
    return draw_hazard(view, None, ax, view.projection.times[-1])


def hazard_ratio(
    model: Any,
    data: Any,
    treatment: str,
    *,
    relative: bool = False,
    until: float | None = None,
    ax: Axes | None = None,
    **assumptions: Any,
) -> Axes:
    """Each arm's hazard over the control arm's, had everyone been given each, with 95% limits.

    It is the ratio among all survivors, cured or not, so it moves with time even where the latency
    has proportional hazards. With a life table it is of death from any cause, or if ``relative``,
    of the excess hazards. The other parameters are those of `extrapolation`.
    """
    curves = _curves(model, smooth=True)
    view = _view(curves, data, treatment, until, assumptions, standardised=True, relative=relative)
    return draw_hazard_ratio(view, ax)


def log_cumulative_hazard(
    model: Any, data: Any, *, by: str | None = None, ax: Axes | None = None, **outcome: Any
) -> Axes:
    """Minus the log of Kaplan–Meier against time, on log scales, with the model's curve over it.

    Parallel curves mean proportional hazards, and straight ones a Weibull distribution.

    Parameters
    ----------
    model : CureModel, an average, or None
        With None the data are drawn alone, and need ``time=`` and ``event=``.
    data, by, ax, **outcome
        As in `kaplan_meier`.
    """
    curves = None if model is None else _curves(model)
    sample, labels = grouped_sample(curves, data, by, **outcome)
    if curves:
        return draw_cumulative(View.of(curves, sample, labels, None), ax)
    groups = {name: _all_causes(sample).take(rows) for name, rows in named_groups(sample, labels)}
    return _draw_log_log(style.prepare(ax), groups, sample.roles, [])


def _curves(models: Any, *, smooth: bool = False) -> FittedCurves:
    """The curves of a model or of an average. Hazards need them to be ``smooth``."""
    curves = curves_of(models if isinstance(models, Predictions) else average(models))
    curves.require_two_states(
        "For competing events, draw cm.plot.cumulative_incidence. For two endpoints, give one of "
        "the models_."
    )
    if smooth and len(curves.steps):
        raise InputError("A semiparametric baseline has no hazard to draw. Fit baseline='spline'.")
    return curves


def _view(
    curves: FittedCurves, data: Any, by: Any, until: Any, assumed: dict[str, Any], **options: Any
) -> View:
    for name in assumed.keys() - _ASSUMPTIONS:
        raise unknown("argument", name, _ASSUMPTIONS)
    sample, labels = grouped_sample(curves, data, by)
    if assumed.get("waning") and by not in curves.columns:
        raise InputError("Comparing arms needs the name of the model's treatment column.")
    curves = under_assumptions(curves, by if by in curves.columns else None, **assumed)
    return View.of(curves, sample, labels, until, reference=assumed.get("reference"), **options)


def _all_causes(sample: Sample) -> Outcome:
    return replace(sample.outcome, expected_hazard=None)


def draw_extrapolation(view: View, group: int | None, ax: Axes | None, until: float = 0) -> Axes:
    """Within follow-up, the numbers at risk take the place of the lesser models."""
    found, shown = view.projection, view.shown(group)
    ax = style.prepare(ax, 5.0, converged=found.curves.converged_)
    is_long = (until := until or found.times[-1]) > found.curves.training.end
    entries = _draw_fits(ax, found, shown, found.times, np.asarray, every=is_long)
    entries += _draw_population(ax, found, shown, found.times, np.asarray)
    if len(shown) == 1 and found.limits is not None:
        ax.fill_between(found.times, *found.limits.survival[:, shown[0]], color=INK, **SHADE)
    _finish(ax, view, _draw_observed(ax, view, shown) + entries, until)
    if not is_long:
        groups = view.groups if group is None else [("", view.groups[group][1])]
        over_time._write_numbers_at_risk(ax, view.outcome, groups)
    return style.label_share(ax, "Event-free" if found.expected is None else "Survival")


def draw_states(view: View, group: int, ax: Axes | None) -> Axes:
    """One group's two endpoints, and progression-free survival as it would be with no cap."""
    found, curves = view.projection, view.projection.curves
    assert isinstance(curves, PartitionedCurves)
    ax, times = style.prepare(ax, 4.4, converged=curves.converged_), found.times
    uncapped, alive = (replace(found, curves=one).survival[group] for one in curves.endpoints)
    free = found.survival[group]
    entries: Entries = [
        (ax.fill_between(times, free, color=BLUE, **SHADE), "Progression-free"),
        (ax.fill_between(times, free, alive, color=COLOURS[5], alpha=0.5, lw=0), "Progressed"),
        (ax.plot(times, alive, color=INK)[0], "Overall survival"),
    ]
    if (over := np.ma.masked_where(uncapped < free + _LEAST_CAP_DRAWN, uncapped)).count():
        entries.append((ax.plot(times, over, color=style.RED)[0], "Progression-free, uncapped"))
    return style.label_share(_finish(ax, view, entries, times[-1]), "Survival")


def draw_hazard(view: View, group: int | None, ax: Axes | None, until: float) -> Axes:
    """The scale is set by all the groups, so that their separate plots can be compared."""
    found, shown = view.projection, view.shown(group)
    ax, end = style.prepare(ax, 4.8, converged=found.curves.converged_), found.curves.training.end
    entries = _draw_fits(ax, found, shown, found.middles, found.hazard)
    entries += _draw_population(ax, found, shown, found.middles, found.hazard)
    if smoothed := {k: one for k, one in view.smoothed.items() if k in shown}:
        entries.insert(0, (key(linewidth=1.2), "Observed, smoothed"))
    for k, one in smoothed.items():
        ax.plot(one.times, one.hazard, color=_colour(k, shown), linewidth=1.2)
        if len(shown) == 1:
            ax.fill_between(one.times, one.lower, one.upper, color=INK, **SHADE)
    # The first moments are left out of the scale, since a hazard may start from 0 or infinity.
    first = 0.02 * min(until, end)
    fitted = found.hazard(found.survival)[:, (found.middles > first) & (found.middles < until)]
    seen = [one.hazard[one.times > first] for one in view.smoothed.values()]
    top = np.nanmax(np.concatenate([fitted.ravel(), *seen]))
    if until > end:
        entries += _draw_counts(ax, view, shown)
        low = np.nanmin(fitted if found.expected is None else found.hazard(found.expected))
        _log_axis(ax, "y", max(low, top / 1e4) / 1.5, 2 * top)
    else:
        ax.set_ylim(0, 1.4 * top)
    unit = view.roles.time_unit
    ax.set_ylabel(f"Hazard per {unit.removesuffix('s') if unit else 'unit of time'}")
    return _finish(ax, view, entries, until)


def draw_hazard_ratio(view: View, ax: Axes | None) -> Axes:
    found = view.projection
    if not (shown := [k for k in view.shown() if k != found.control]):
        raise InputError(f"A hazard ratio needs two values of {view.by!r}.")
    ax = style.prepare(ax, 4.4, converged=found.curves.converged_)
    entries = _draw_fits(ax, found, shown, found.middles, found.hazard_ratio)
    spread = found.hazard_ratio(found.survival)[None]
    if found.limits is not None:
        spread = found.limits.hazard_ratio
        for k in shown:
            ax.fill_between(found.middles, *spread[:, k], color=_colour(k, shown), **SHADE)
    ax.axhline(1, color=GREY, linewidth=0.8, zorder=1)
    later = spread[:, shown][..., found.middles > 0.05 * found.curves.training.end]
    low, high = np.nanmin(later, initial=0.8), np.nanmax(later, initial=1.25)
    _log_axis(ax, "y", max(low / 1.2, 0.05), min(high * 1.2, 20))
    control, kind = found.names[found.control or 0], "Hazard"
    name = control if isinstance(control, str) else f"{view.by} {control}"
    if found.curves.training.is_relative:
        kind = "Excess hazard" if found.table is None else "All-cause hazard"
    ax.set_ylabel(plain(f"{kind} ratio to {name}", 40))
    return _finish(ax, view, entries, found.times[-1])


def draw_reconstruction(view: View, points: pd.DataFrame, ax: Axes | None) -> Axes:
    """Kaplan–Meier from reconstructed rows, over the ``points`` read off a published curve."""
    ax, shown, names = style.prepare(ax), list(view.outcomes), view.projection.names
    dots: style.Look = {"marker": "o", "linestyle": "none", "markersize": 4, "alpha": 0.3}
    for k in shown:
        own = points[points["arm"] == names[k]] if view.by else points
        ax.plot(own["time"], own["survival"], color=_colour(k, shown), markeredgewidth=0, **dots)
    entries = [*_draw_observed(ax, view, shown), (key(**dots), "Digitised points")]
    style.legend_above(ax, _group_keys(names, shown) + entries)
    label_time(ax, view.roles, 1.02 * points["time"].max())
    return style.label_share(ax, "Event-free")


def draw_cumulative(view: View, ax: Axes | None) -> Axes:
    found, shown = view.projection, list(view.outcomes)
    ax = style.prepare(ax, converged=found.curves.converged_)
    for k, heights in enumerate(-np.log(np.maximum(found.survival[shown], 1e-300))):
        ax.plot(found.times[1:], heights[1:], color=_colour(k, shown), **DASHED)
    outcomes = {found.names[k]: one for k, one in view.outcomes.items()}
    return _draw_log_log(ax, outcomes, view.roles, [(key(**DASHED), _fitted(found))])


def _draw_log_log(ax: Axes, outcomes: dict[Any, Outcome], roles: Roles, fitted: Entries) -> Axes:
    """Each group's observed cumulative hazard, which sets the limits of both axes."""
    points = []
    for k, outcome in enumerate(outcomes.values()):
        seen = observed_survival.observe(outcome)
        assert seen is not None
        kept = (seen.times > 0) & (seen.survival > 1e-9) & (seen.survival < 1 - 1e-9)
        points.append(np.array([seen.times[kept], -np.log(seen.survival[kept])]))
        look = style.curve(k, len(outcomes), INK)
        ax.plot(*points[-1], drawstyle="steps-post", linewidth=1.2, **look)
    if not (every := np.hstack(points)).size:
        raise InputError("There are no events, so there is no cumulative hazard to draw.")
    for which, values in zip("xy", every, strict=True):
        _log_axis(ax, which, values.min() / 1.2, values.max() * 1.2)
    keys = style.keys(list(outcomes)) if len(outcomes) > 1 else []
    style.legend_above(ax, [*keys, (key(linewidth=1.2), over_time.estimator_of(outcome)), *fitted])
    label_time(ax, roles)
    ax.set_ylabel("Cumulative hazard")
    return ax


def _draw_observed(ax: Axes, view: View, shown: list[int]) -> Entries:
    for k in sorted(view.outcomes.keys() & shown):
        seen = observed_survival.observe(view.outcomes[k])
        over_time.draw_observed(ax, seen, color=_colour(k, shown), linewidth=1.2)
    return [(key(linewidth=1.2), over_time.estimator_of(view.outcome))]


def _draw_fits(
    ax: Axes,
    found: Projection,
    shown: list[int],
    times: Floats,
    quantity: _Quantity,
    *,
    every: bool = True,
) -> Entries:
    """A quantity of the curves, and of the leading models in their average, or of ``every`` one."""
    alone, models = len(shown) == 1, found.alternatives
    colour = BLUE if alone and not models else INK
    for k in shown:
        look = {"color": colour} if alone else style.curve(k, len(found.names))
        ax.plot(times, quantity(found.survival)[k], **look, **DASHED, zorder=3)
    entries = [*_group_keys(found.names, shown), (key(color=colour, **DASHED), _fitted(found))]
    if not models:
        return entries
    for place, one in zip(_LEADING if alone else (), models, strict=False):
        look = style.curve(place, len(COLOURS)) | {"linewidth": 1.3, "zorder": 1.8}
        (line,) = ax.plot(times, quantity(one.survival)[shown[0]], **look)
        entries.append((line, plain(f"{one.name} ({one.weight:.0%})", 38)))
    if rest := models[len(_LEADING) * alone :] if every else []:
        # The lines are faint, so as to hide no other, and coarse, so that a page stays small.
        opacity = min(0.6, 2 / np.sqrt(len(rest) * len(shown)))
        for k in shown:
            colours = [_BY_CURE[one.has_cure][0] if alone else COLOURS[k] for one in rest]
            lines = [np.column_stack([times, quantity(one.survival)[k]])[::2] for one in rest]
            ax.add_collection(
                LineCollection(lines, colors=colours, alpha=opacity, lw=0.6, zorder=1)
            )
        kinds = {_BY_CURE[one.has_cure] if alone else (GREY, "Each model") for one in rest}
        entries += [(key(color=colour, linewidth=0.6), name) for colour, name in sorted(kinds)]
    if found.lost:
        entries.append((key(alpha=0), plain(f"{found.lost} more did not converge", 19)))
    return entries


def _draw_population(
    ax: Axes, found: Projection, shown: list[int], times: Floats, quantity: _Quantity
) -> Entries:
    if found.expected is None:
        return []
    values = quantity(found.expected[shown].mean(axis=0))
    (line,) = ax.plot(times, values, color=GREY, linestyle="-.", linewidth=1.4)
    return [(line, "General population")]


def _draw_counts(ax: Axes, view: View, shown: list[int]) -> Entries:
    """The mean hazard over each interval of external counts, in the colour of its group."""
    if (counts := view.projection.curves.training.roles.external) is None:
        return []
    table = counts.table
    look: style.Look = {"marker": "x", "linestyle": "none", "markersize": 5, "zorder": 4}
    with np.errstate(divide="ignore"):
        rates = np.log(table["at_risk"] / table["survivors"]) / (table["stop"] - table["start"])
    for k in shown:
        name = view.projection.names[k]
        own = table[view.by] == name if view.by in table else np.full(len(table), k == shown[0])
        colour = _colour(k, shown) if view.by in table else INK
        ax.plot((table["start"] + table["stop"])[own] / 2, rates[own], color=colour, **look)
    return [(key(**look), "External counts")]


def _finish(ax: Axes, view: View, entries: Entries, until: float) -> Axes:
    """Add the time axis, a mark where follow-up ends, and the legend."""
    label_time(ax, view.roles, until)
    ax.locator_params(axis="x", nbins=6, steps=style.ROUND_STEPS)
    if until > (end := view.projection.curves.training.end):
        entries = [*entries, (ax.axvline(end, **style.GUIDE), "End of follow-up")]
    style.legend_above(ax, entries)
    return ax


def _log_axis(ax: Axes, which: str, low: float, high: float) -> None:
    ax.set(**{f"{which}scale": "log", f"{which}lim": (low, high)})
    axis = getattr(ax, f"{which}axis")
    steps = (1, 1.5, 2, 3, 5, 7) if high < 10 * low else (1, 2, 5) if high < 400 * low else (1,)
    axis.set_major_locator(LogLocator(subs=steps, numticks=99))
    axis.set_major_formatter(lambda value, _: f"{value:,g}")
    axis.set_minor_formatter(NullFormatter())


def _fitted(found: Projection) -> str:
    return "Model average" if found.alternatives else "Fitted"


def _colour(k: int, shown: list[int]) -> str:
    return INK if len(shown) == 1 else COLOURS[k]


def _group_keys(names: list[Any], shown: list[int]) -> Entries:
    return [style.keys(names)[k] for k in shown] if len(shown) > 1 else []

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
from scipy.linalg import block_diag

from curemix.arrays import Floats
from curemix.data.life_table import MatchedTable
from curemix.data.nonparametric import SmoothedHazard, smoothed_hazard
from curemix.data.outcome import Outcome
from curemix.data.sample import Roles, Sample
from curemix.errors import InputError, unknown
from curemix.inference.assumptions import under_assumptions
from curemix.inference.life_years import few_subjects, years_alive
from curemix.inference.means import control_first
from curemix.inference.quantities import life_table_for
from curemix.models.assumed import AssumedCurves, arm_name
from curemix.models.average import AveragedCurves
from curemix.models.curves import FittedCurves
from curemix.models.partitioned import PartitionedCurves
from curemix.models.prediction import Predictions, curves_of
from curemix.models.request import Request
from curemix.models.uncertainty import LOG, Estimand, Function, own_uncertainty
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
# Below this, survival or its fall has too few digits left for a hazard to be read from it.
_LEAST_READABLE = 1e-12


@dataclass(frozen=True, eq=False)
class View:
    """Each group's mean curves and all-cause outcome, found once for all the plots of them.

    ``frame`` has the subjects who stand for the ``names``, and ``shares`` their weight in each. Any
    comparators come after the ``groups``, and have no rows. Arrays run over name and time.
    """

    curves: FittedCurves
    sample: Sample
    by: str | None
    groups: Groups
    names: list[Any]
    control: int
    frame: pd.DataFrame
    shares: Floats
    times: Floats
    table: MatchedTable | None

    @classmethod
    def of(
        cls,
        curves: FittedCurves,
        sample: Sample,
        labels: Labels,
        until: float | None,
        reference: Any = None,
        *,
        standardised: bool = False,
        relative: bool = False,
    ) -> Self:
        """Each group's own subjects; if ``standardised``, everyone, given each label in turn."""
        until, end = over_time.last_time(curves, until), curves.training.end
        curves.warn_of_lifetime(np.array([until]))
        times = over_time.time_grid(min(until, end), 61)
        times = np.append(times, np.geomspace(end, until, 61)[1:] if until > end else [])
        groups, by = named_groups(sample, labels), None if labels is None else str(labels.name)
        names = [name for name, _ in groups]
        table = curves.training.life_table(relative=True) if relative else life_table_for(curves)
        if standardised and by:
            names += curves.added_arms(by)
            frame, shares = few_subjects(sample, curves.columns_read)
            parts = [(frame.assign(**{by: name}), shares) for name in names]
        else:
            parts = [few_subjects(sample.take(rows), curves.columns_read) for _, rows in groups]
        style.require_few(len(names), "groups")
        frames, each = zip(*parts, strict=True)
        frame, shares = pd.concat(frames), block_diag(*each)
        control = names.index(control_first(names, reference, by)[0])
        return cls(curves, sample, by, groups, names, control, frame, shares, times, table)

    @property
    def end(self) -> float:
        return self.curves.training.end

    @cached_property
    def outcome(self) -> Outcome:
        return observed_survival.on_true_clock(_all_causes(self.sample), self.curves.rounding)

    @cached_property
    def outcomes(self) -> dict[int, Outcome]:
        return {k: self.outcome.take(rows) for k, (_, rows) in enumerate(self.groups)}

    @cached_property
    def smoothed(self) -> dict[int, SmoothedHazard]:
        return {k: found for k, one in self.outcomes.items() if (found := smoothed_hazard(one))}

    @cached_property
    def survival_under(self) -> Function:
        asked = years_alive(self.curves, self.times, self.table)
        return asked.mean(Request(self.frame), self.shares)

    @cached_property
    def survival(self) -> Floats:
        return self.survival_under(self.curves)

    @cached_property
    def models(self) -> list[tuple[str, bool, Floats]]:
        """Of any average: each model's label, whether it has cure, and its survival."""
        return [
            (f"{name} ({weight:.0%})", one.has_cure, self.survival_under(one))
            for name, (weight, one) in self.curves.alternatives().items()
        ]

    @cached_property
    def expected(self) -> Floats | None:
        """The survival of people like these in the general population."""
        if (table := self.table) is None:
            return None
        groups = [(self.frame[own > 0], own[own > 0]) for own in self.shares]
        return np.array([table.cohort_survival(*group, self.times) for group in groups])

    @property
    def middles(self) -> Floats:
        """The midpoints between the times, at which the hazards are drawn."""
        return (self.times[:-1] + self.times[1:]) / 2

    def hazard(self, survival: Floats) -> Floats:
        """Among each group's survivors, over each step."""
        logs = np.log(np.where(survival > _LEAST_READABLE, survival, np.nan))
        return np.asarray(-np.diff(logs) / np.diff(self.times))

    def hazard_ratio(self, survival: Floats) -> Floats:
        hazard = self.hazard(survival)
        hazard = np.where(hazard * np.diff(self.times) > _LEAST_READABLE, hazard, np.nan)
        return np.asarray(hazard / hazard[..., [self.control], :])

    @cached_property
    def limits(self) -> list[Floats]:
        """Pointwise 95% limits of the cumulative hazard and its ratio, if they have a formula."""

        def both(curves: FittedCurves) -> Floats:
            survival = self.survival_under(curves)
            return np.concatenate([-np.log(survival), self.hazard_ratio(survival)], axis=-1)

        reach = np.append(self.times, self.times[1:])
        estimand = Estimand(both, LOG, reach, is_hazard=np.arange(len(reach)) >= len(self.times))
        try:
            limits = own_uncertainty(self.curves).limits(estimand, 0.95)
        except InputError:
            return []
        return np.split(limits, [len(self.times)], axis=-1)

    def shown(self, group: int | None = None) -> list[int]:
        """The positions of the groups to draw: this one, or with None all of them."""
        return list(range(len(self.names))) if group is None else [group]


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
    return draw_hazard(view, None, ax, view.times[-1])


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
    if (assumed.get("waning") or "standardised" in options) and by not in curves.columns:
        raise InputError("Comparing arms needs the name of the model's treatment column.")
    curves = under_assumptions(curves, by if by in curves.columns else None, **assumed)
    return View.of(curves, sample, labels, until, assumed.get("reference"), **options)


def _all_causes(sample: Sample) -> Outcome:
    return replace(sample.outcome, expected_hazard=None)


def draw_extrapolation(view: View, group: int | None, ax: Axes | None, until: float = 0) -> Axes:
    """Within follow-up, the numbers at risk take the place of the lesser models."""
    ax, shown = _prepare(view, ax, 5.0), view.shown(group)
    is_long = (until := until or view.times[-1]) > view.end
    entries = _draw_fits(ax, view, shown, view.times, np.asarray, every=is_long)
    entries += _draw_population(ax, view, shown, view.times, np.asarray)
    if len(shown) == 1 and view.limits:
        ax.fill_between(view.times, *np.exp(-view.limits[0][:, shown[0]]), color=INK, **SHADE)
    _finish(ax, view, _draw_observed(ax, view, shown) + entries, until)
    if not is_long:
        groups = view.groups if group is None else [("", view.groups[group][1])]
        over_time.write_numbers_at_risk(ax, view.outcome, groups)
    return style.label_share(ax, "Event-free" if view.table is None else "Survival")


def draw_states(view: View, group: int, ax: Axes | None) -> Axes:
    """One group's two endpoints, and progression-free survival as it would be with no cap."""
    assert isinstance(view.curves, PartitionedCurves)
    ax, times, free = _prepare(view, ax, 4.4), view.times, view.survival[group]
    uncapped, alive = (replace(view, curves=one).survival[group] for one in view.curves.endpoints)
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
    ax, shown, end = _prepare(view, ax, 4.8), view.shown(group), view.end
    entries = _draw_fits(ax, view, shown, view.middles, view.hazard)
    entries += _draw_population(ax, view, shown, view.middles, view.hazard)
    if smoothed := {k: one for k, one in view.smoothed.items() if k in shown}:
        entries.insert(0, (key(linewidth=1.2), "Observed, smoothed"))
    for k, one in smoothed.items():
        ax.plot(one.times, one.hazard, color=_colour(k, shown), linewidth=1.2)
        if len(shown) == 1:
            ax.fill_between(one.times, one.lower, one.upper, color=INK, **SHADE)
    # The first moments are left out of the scale, since a hazard may start from 0 or infinity.
    first = 0.02 * min(until, end)
    fitted = view.hazard(view.survival)[:, (view.middles > first) & (view.middles < until)]
    seen = [one.hazard[one.times > first] for one in view.smoothed.values()]
    top = np.nanmax(np.concatenate([fitted.ravel(), *seen]))
    if until > end:
        entries += _draw_counts(ax, view, shown)
        low = np.nanmin(fitted if view.expected is None else view.hazard(view.expected))
        _log_axis(ax, "y", max(low, top / 1e4) / 1.5, 2 * top)
    else:
        ax.set_ylim(0, 1.4 * top)
    unit = view.sample.roles.time_unit
    ax.set_ylabel(f"Hazard per {unit.removesuffix('s') if unit else 'unit of time'}")
    return _finish(ax, view, entries, until)


def draw_hazard_ratio(view: View, ax: Axes | None) -> Axes:
    if not (shown := [k for k in view.shown() if k != view.control]):
        raise InputError(f"A hazard ratio needs two values of {view.by!r}.")
    ax = _prepare(view, ax, 4.4)
    entries = _draw_fits(ax, view, shown, view.middles, view.hazard_ratio)
    spread = view.hazard_ratio(view.survival)[None]
    if view.limits:
        spread = view.limits[1]
        for k in shown:
            ax.fill_between(view.middles, *spread[:, k], color=_colour(k, shown), **SHADE)
    ax.axhline(1, color=GREY, linewidth=0.8, zorder=1)
    later = spread[:, shown][..., view.middles > 0.05 * view.end]
    low, high = np.nanmin(later, initial=0.8), np.nanmax(later, initial=1.25)
    _log_axis(ax, "y", max(low / 1.2, 0.05), min(high * 1.2, 20))
    name, kind = arm_name(view.by, view.names[view.control]), "Hazard"
    if view.curves.training.is_relative:
        kind = "Excess hazard" if view.table is None else "All-cause hazard"
    ax.set_ylabel(plain(f"{kind} ratio to {name}", 40))
    return _finish(ax, view, entries, view.times[-1])


def draw_reconstruction(view: View, points: pd.DataFrame, ax: Axes | None) -> Axes:
    """Kaplan–Meier from reconstructed rows, over the ``points`` read off a published curve."""
    ax, shown, names = style.prepare(ax), list(view.outcomes), view.names
    dots: style.Look = {"marker": "o", "linestyle": "none", "markersize": 4, "alpha": 0.3}
    for k in shown:
        own = points[points["arm"] == names[k]] if view.by else points
        ax.plot(own["time"], own["survival"], color=_colour(k, shown), markeredgewidth=0, **dots)
    entries = [*_draw_observed(ax, view, shown), (key(**dots), "Digitised points")]
    style.legend_above(ax, _group_keys(names, shown) + entries)
    label_time(ax, view.sample.roles, 1.02 * points["time"].max())
    return style.label_share(ax, "Event-free")


def draw_cumulative(view: View, ax: Axes | None) -> Axes:
    ax, shown = _prepare(view, ax, 4.0), list(view.outcomes)
    for k, heights in enumerate(-np.log(np.maximum(view.survival[shown], 1e-300))):
        ax.plot(view.times[1:], heights[1:], color=_colour(k, shown), **DASHED)
    outcomes = {view.names[k]: one for k, one in view.outcomes.items()}
    return _draw_log_log(ax, outcomes, view.sample.roles, [(key(**DASHED), _fitted(view))])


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
    ax: Axes, view: View, shown: list[int], times: Floats, quantity: _Quantity, every: bool = True
) -> Entries:
    """A quantity of the curves, and of the leading models in their average, or of ``every`` one."""
    alone, models = len(shown) == 1, view.models
    colour = BLUE if alone and not models else INK
    for k in shown:
        look = {"color": colour} if alone else style.curve(k, len(view.names))
        ax.plot(times, quantity(view.survival)[k], **look, **DASHED, zorder=3)
    entries = [*_group_keys(view.names, shown), (key(color=colour, **DASHED), _fitted(view))]
    for place, (label, _, survival) in zip(_LEADING if alone else (), models, strict=False):
        look = style.curve(place, len(COLOURS)) | {"linewidth": 1.3, "zorder": 1.8}
        entries.append((ax.plot(times, quantity(survival)[shown[0]], **look)[0], plain(label, 38)))
    if rest := models[len(_LEADING) * alone :] if every else []:
        # The lines are faint, so as to hide no other, and coarse, so that a page stays small.
        faint: Any = {"alpha": min(0.6, 2 / np.sqrt(len(rest) * len(shown))), "lw": 0.6}
        kinds = [_BY_CURE[has_cure] if alone else (GREY, "Each model") for _, has_cure, _ in rest]
        for k in shown:
            colours = [colour if alone else COLOURS[k] for colour, _ in kinds]
            lines = [np.column_stack([times, quantity(own)[k]])[::2] for *_, own in rest]
            ax.add_collection(LineCollection(lines, colors=colours, zorder=1, **faint))
        entries += [(key(color=colour, linewidth=0.6), name) for colour, name in sorted({*kinds})]
    mean = view.curves.base if isinstance(view.curves, AssumedCurves) else view.curves
    if isinstance(mean, AveragedCurves) and (lost := len(mean.unconverged)):
        entries.append((key(alpha=0), plain(f"{lost} more did not converge", 19)))
    return entries


def _draw_population(
    ax: Axes, view: View, shown: list[int], times: Floats, quantity: _Quantity
) -> Entries:
    if view.expected is None:
        return []
    values = quantity(view.expected[shown].mean(axis=0))
    (line,) = ax.plot(times, values, color=GREY, linestyle="-.", linewidth=1.4)
    return [(line, "General population")]


def _draw_counts(ax: Axes, view: View, shown: list[int]) -> Entries:
    """The mean hazard over each interval of external counts, in the colour of its group."""
    if (counts := view.curves.training.roles.external) is None:
        return []
    table = counts.table
    look: style.Look = {"marker": "x", "linestyle": "none", "markersize": 5, "zorder": 4}
    with np.errstate(divide="ignore"):
        rates = np.log(table["at_risk"] / table["survivors"]) / (table["stop"] - table["start"])
    for k in shown:
        name = view.names[k]
        own = table[view.by] == name if view.by in table else np.full(len(table), k == shown[0])
        colour = _colour(k, shown) if view.by in table else INK
        ax.plot((table["start"] + table["stop"])[own] / 2, rates[own], color=colour, **look)
    return [(key(**look), "External counts")]


def _prepare(view: View, ax: Axes | None, height: float) -> Axes:
    return style.prepare(ax, height, converged=view.curves.converged_)


def _finish(ax: Axes, view: View, entries: Entries, until: float) -> Axes:
    """Add the time axis, a mark where follow-up ends, and the legend."""
    label_time(ax, view.sample.roles, until)
    ax.locator_params(axis="x", nbins=6, steps=style.ROUND_STEPS)
    if until > view.end:
        entries = [*entries, (ax.axvline(view.end, **style.GUIDE), "End of follow-up")]
    style.legend_above(ax, entries)
    return ax


def _log_axis(ax: Axes, which: str, low: float, high: float) -> None:
    ax.set(**{f"{which}scale": "log", f"{which}lim": (low, high)})
    axis = getattr(ax, f"{which}axis")
    steps = (1, 1.5, 2, 3, 5, 7) if high < 10 * low else (1, 2, 5) if high < 400 * low else (1,)
    axis.set_major_locator(LogLocator(subs=steps, numticks=99))
    axis.set_major_formatter(lambda value, _: f"{value:,g}")
    axis.set_minor_formatter(NullFormatter())


def _fitted(view: View) -> str:
    return "Model average" if view.models else "Fitted"


def _colour(k: int, shown: list[int]) -> str:
    return INK if len(shown) == 1 else COLOURS[k]


def _group_keys(names: list[Any], shown: list[int]) -> Entries:
    return [style.keys(names)[k] for k in shown] if len(shown) > 1 else []

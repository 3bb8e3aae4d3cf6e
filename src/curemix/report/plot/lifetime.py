"""What an extrapolation is judged by: hazards, and survival carried past follow-up."""

from typing import Any

from matplotlib.axes import Axes

from curemix.data.frames import as_frame
from curemix.data.sample import gather
from curemix.errors import InputError
from curemix.lifetime.averaging import average
from curemix.metrics.scored_rows import groups_in
from curemix.model.fitted_curves import FittedCurves, curves_of
from curemix.model.prediction import Predictions
from curemix.report.plot import style
from curemix.report.plot.curves import named_groups
from curemix.report.plot.lifetime_drawing import (
    draw_cumulative,
    draw_extrapolation,
    draw_hazard,
    draw_hazard_ratio,
    draw_observed_cumulative,
)
from curemix.report.plot.lifetime_view import View, all_cause_outcome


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

    A model's line is the darker the more weight it has. With one group, its colour says whether
    it has a cure fraction, so give one arm's rows at a time to see many models.

    Parameters
    ----------
    models : CureModel, an average, or models to average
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
    return draw_extrapolation(View.read(curves, data, by, until, assumptions), None, ax)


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
    view = View.read(_smooth(_curves(models)), data, by, until, assumptions)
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
    curves = _smooth(_curves(model))
    view = View.read(
        curves, data, treatment, until, assumptions, standardised=True, relative=relative
    )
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
    frame = as_frame(data)
    if model is not None:
        return draw_cumulative(View.read(_curves(model), frame, by, None, {}, outcome), ax)
    sample = gather(frame, [], None, **outcome)
    groups = named_groups(sample, groups_in(sample, by, frame))
    outcomes = [all_cause_outcome(sample.outcome.take(rows)) for _, rows in groups]
    return draw_observed_cumulative(
        style.prepare(ax), [name for name, _ in groups], outcomes, sample.roles
    )


def _curves(models: Any) -> FittedCurves:
    curves = curves_of(models if isinstance(models, Predictions) else average(models))
    if curves.events:
        raise InputError("For competing events, draw cm.plot.cumulative_incidence.")
    return curves


def _smooth(curves: FittedCurves) -> FittedCurves:
    if len(curves.steps):
        raise InputError("A semiparametric baseline has no hazard to draw. Fit baseline='spline'.")
    return curves

"""One subject's prediction, built up from the baseline a covariate at a time."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from curemix.display import figure, percent
from curemix.errors import InputError, whole_number
from curemix.explanation.contributions import covariates_of, explain
from curemix.model.fitted_curves import curves_of
from curemix.report.plot import style
from curemix.report.plot.style import BLUE, INK, RED, plain


def explanation(
    model: Any,
    row: Any,
    time: float | None = None,
    *,
    cause: Any = None,
    background: Any = None,
    top: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """How a subject's covariates lead from the baseline to their prediction, by `curemix.explain`.

    The ``top`` largest contributions get a bar each, and the rest share one. Red is toward the
    event, and blue away from it.
    """
    curves = curves_of(model)
    if len(subject := covariates_of(curves, row)) != 1:
        raise InputError(f"This plot is of one subject, not {len(subject):,}. Give one row.")
    table = explain(model, row, time, cause=cause, background=background)
    if np.isnan(baseline := float(table.to_numpy()[0, -1])):
        raise InputError("This row lacks a covariate, so it has no prediction to explain.")
    steps = table.iloc[0, :-1].sort_values(key=np.abs, ascending=False, kind="stable")
    count = len(steps) if len(steps) <= whole_number("top", top, 1) + 1 else top
    labels = [f"{name} = {_shown(subject[name].iloc[0])}" for name in steps.index[:count]]
    sizes = steps.iloc[:count].tolist()
    if count < len(steps):
        labels.append(f"{len(steps) - count:,} others")
        sizes.append(steps.iloc[count:].sum())
    levels, last = baseline + np.cumsum([0.0, *sizes]), len(sizes) + 1

    ax = style.prepare(ax, 1.4 + 0.36 * last, converged=curves.converged_)
    room = style.columns(ax)
    is_risk = time is not None or cause is not None
    colours = [RED if (size > 0) == is_risk else BLUE for size in sizes]
    ax.barh(range(1, last), sizes, 0.6, levels[:-1], color=colours)
    ax.vlines(levels, range(last), range(1, last + 1), **style.GUIDE)
    ax.plot(levels[[0, -1]], [0, last], "o", color=INK)
    texts = [percent(baseline), *(f"{100 * size:+z.1f}" for size in sizes), percent(levels[-1])]
    rights = [baseline, *np.maximum(levels[:-1], levels[1:]), levels[-1]]
    for place, (text, right) in enumerate(zip(texts, rights, strict=True)):
        ax.annotate(text, (right, place), (6, 0), textcoords="offset points", va="center")
    start = "Typical subject" if background is None else "Mean of the background"
    ax.set_yticks(
        range(last + 1), [plain(one, room // 3) for one in (start, *labels, "This subject")]
    )
    ax.tick_params(axis="y", length=0)
    span = float(np.ptp(levels)) or 0.1
    ax.set(xlim=(levels.min() - 0.06 * span, levels.max() + 0.2 * span), ylim=(last + 0.6, -0.6))
    ax.set_xlabel(f"{table.attrs['quantity'].capitalize()}\n(steps in percentage points)")
    ax.locator_params(axis="x", nbins=min(room // 14, 5), steps=[1, 2, 5, 10])
    style.as_percent(ax, "x")
    return ax


def _shown(value: Any) -> str:
    if pd.isna(value):
        return "missing"
    return figure(value) if isinstance(value, float) else str(value)

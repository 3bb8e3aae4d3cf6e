"""What the covariates do: coefficients, importance, partial dependence and explanations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from curemix.display import level_name, percent, with_interval
from curemix.errors import InputError, whole_number
from curemix.estimators.base import effects_of
from curemix.estimators.cure_model import CureModel
from curemix.inference.bootstrap import Bootstrap
from curemix.models.prediction import curves_of
from curemix.models.table import NO_EFFECTS, Labels, measure, subject_of, written
from curemix.report.plot import style
from curemix.report.plot.style import BLUE, INK, RED, Row, draw_rows, leading, plain
from curemix.validation import explain
from curemix.validation.importance import Importance
from curemix.workflows.subgroups import Subgroups

# A forest plot's axis stops at these ratios, so that one wild term does not flatten the others.
_WIDEST_LIMIT, _WIDEST_ESTIMATE = 30, 1000
# A numeric covariate with no more values than this is drawn as a category.
_FEW_VALUES = 5
# Of a category with very many levels, this many are shown at each extreme.
_EXTREME_LEVELS = 10
_CURE = "Mean probability of cure"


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
    if len(subject := explain.covariates_of(curves, row)) != 1:
        raise InputError(f"This plot is of one subject, not {len(subject):,}. Give one row.")
    table = explain.explain(model, row, time, cause=cause, background=background)
    if np.isnan(baseline := float(table.to_numpy()[0, -1])):
        raise InputError("This row lacks a covariate, so it has no prediction to explain.")
    steps = table.iloc[0, :-1].sort_values(key=np.abs, ascending=False, kind="stable")
    count = len(steps) if len(steps) <= whole_number("top", top, 1) + 1 else top
    values = subject.astype(object).iloc[0].fillna("missing")
    labels = [f"{name} = {level_name(values[name])}" for name in steps.index[:count]]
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
        style.write(ax, text, (right, place), (6, 0))
    start = "Typical subject" if background is None else "Mean of the background"
    names = [plain(one, room // 3) for one in (start, *labels, "This subject")]
    ax.set_yticks(range(last + 1), names)
    ax.tick_params(axis="y", length=0)
    span = float(np.ptp(levels)) or 0.1
    ax.set(xlim=(levels.min() - 0.06 * span, levels.max() + 0.2 * span), ylim=(last + 0.6, -0.6))
    ax.set_xlabel(f"{table.attrs['quantity'].capitalize()}\n(steps in percentage points)")
    ax.locator_params(axis="x", nbins=min(room // 14, 5), steps=style.ROUND_STEPS)
    style.as_percent(ax, "x")
    return ax


def forest(
    model: Any,
    *,
    labels: Labels = None,
    bootstrap: Bootstrap | None = None,
    top: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """The rows of a model's ``table``, with 95% intervals; as coefficients if a part has no ratio.

    A hollow point has no interval, and an interval that leaves the plot ends in an arrow. Terms
    with no single effect are left out: a curve's basis, and a covariate that acts on the shape.

    Parameters
    ----------
    model : CureModel, or the result of `pool`
    labels, bootstrap : optional
        As in `CureModel.table`.
    top : int
        The most rows of each part. Of more, those with the largest effect per standard deviation
        of their column are shown. A term that a penalty set to 0 is never shown.
    ax : Axes, optional
    """
    table, curves = effects_of(model, labels, bootstrap), curves_of(model)
    fitted, top = curves.leading, whole_number("top", top, 1)
    if not table["size"].any():
        raise InputError(NO_EFFECTS)
    # A reference is drawn only with all the levels that are measured from it.
    is_whole = (table.groupby("part")["size"].transform("size") <= top) & (not fitted.is_penalised)
    ranked = table[~is_whole & (table["size"] > 0)].sort_values("size", ascending=False)
    table = pd.concat([table[is_whole], ranked])
    names = {part: measure(fitted, part) for part in table.index.unique("part")}
    # The axis is of ratios only if every coefficient drawn is the logarithm of one.
    logged = all(name.endswith("ratio") for name in names.values())
    titles = {
        part: f"{subject_of(fitted, part)}: {'log ' * (name.endswith('ratio') > logged)}{name}"
        for part, name in names.items()
    }

    def row(line: Any) -> Row:
        name = f"{line.covariate}: {line.level}".removesuffix(": per unit")
        text = written(line, as_ratio=logged)
        if np.isinf(line.se):
            return Row(name, np.nan, -np.inf, np.inf, text, "unbounded")
        estimate = 0.0 if line.is_reference else line.estimate
        return Row(name, estimate, line.lower, line.upper, text, filled=not np.isnan(line.lower))

    bounded = table.loc[~np.isinf(table["se"]), ["estimate", "lower", "upper"]].to_numpy()
    widest = np.log([_WIDEST_ESTIMATE, _WIDEST_LIMIT, _WIDEST_LIMIT])
    limits = style.limits_around(np.clip(bounded, -widest, widest), 0)
    interval = "95% interval" if table["lower"].notna().any() else "no intervals"
    label = f"{'Ratio' if logged else 'Estimate'} ({interval})"
    groups = leading(table, top, row, titles)
    ax = draw_rows(ax, groups, label, reference=0, converged=curves.converged_, limits=limits)
    if logged:
        _ratio_ticks(ax)
    return ax


def subgroups(result: Subgroups, *, ax: Axes | None = None) -> Axes:
    """The forest plot of `curemix.subgroups`: each difference, and each test of interaction."""
    style.require(result, Subgroups, "the result of cm.subgroups(model, data, treatment, by)")
    groups, table = dict[str, list[Row]](), result.table.reset_index()
    for line in table.to_dict("records"):
        arm = f": {level_name(line['value'])}" if table["value"].nunique() > 1 else ""
        name = f"{line['subgroup']}{arm} (n={line['subjects']:,.0f})"
        values = [100 * line[limit] for limit in ("estimate", "lower", "upper")]
        text, remark = with_interval(values, "{:+z.1f}".format), "not fitted" * bool(line["reason"])
        groups.setdefault(plain(result.heading(line["by"]), 60, 1), []).append(
            Row(name, values[0], values[1], values[2], text, remark)
        )
    label = plain(f"Difference in {result.quantity}, in points", 36, 3)
    converged = all(one.converged_ for one in result.models.values())
    return draw_rows(ax, groups, label, reference=0, converged=converged)


def _ratio_ticks(ax: Axes) -> None:
    """Round ratios, on an axis of their logarithms."""
    low, high = np.exp(ax.get_xlim())
    if high / low > 4:
        steps = [1, 2, 5] if high / low < 25 else [1, 3] if high / low < 300 else [1]
        ticks = np.outer(10.0 ** np.arange(-3, 4), steps).ravel()
    else:
        ticks = np.asarray(ax.xaxis.get_major_locator().tick_values(low, high))
    ticks = ticks[(ticks >= low) & (ticks <= high)]
    ax.set_xticks(np.log(ticks), [f"{tick:.6g}" for tick in ticks])


def importance(result: Importance, *, top: int = 10, ax: Axes | None = None) -> Axes:
    """Each part's ``top`` covariates from `curemix.permutation_importance`, with 95% intervals."""
    style.require(result, Importance, "the result of cm.permutation_importance(model, data)")

    def row(line: Any) -> Row:
        return Row(line.Index, line.importance, line.lower, line.upper, f"{line.importance:z.4f}")

    label = "Fall in held-out log score\nwhen shuffled (95% interval)"
    groups = leading(result.table, top, row)
    return draw_rows(ax, groups, label, reference=0, converged=result.converged)


def partial_dependence(
    model: CureModel,
    data: Any,
    covariate: str | tuple[str, str] | list[str],
    second: str | None = None,
    *,
    values: Mapping[str, ArrayLike] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean probability of cure against a covariate or two; see `curemix.partial_dependence`.

    Two numbers give contours, a number and a category a line for each level, and two categories
    a grid.
    """
    cures = explain.partial_dependence(model, data, covariate, second, values=values)
    return draw_dependence(cures, model.converged_, ax)


def draw_dependence(
    cures: "pd.Series[float] | pd.DataFrame", converged: bool, ax: Axes | None
) -> Axes:
    if isinstance(cures, pd.Series) and not _is_scale(cures.index):
        rows = [Row(name, cure, text=percent(cure)) for name, cure in cures.items()]
        heading = plain(cures.index.name, 30, 1)
        if len(rows) > 2 * _EXTREME_LEVELS:
            rows.sort(key=lambda row: row.estimate)
            heading += f" (the extremes of {len(rows):,})"
            del rows[_EXTREME_LEVELS:-_EXTREME_LEVELS]
        ax = draw_rows(ax, {heading: rows}, _CURE, reference=0, converged=converged, limits=(0, 1))
        style.as_percent(ax, "x")
        return ax
    ax = style.prepare(ax, converged=converged)
    table = cures.to_frame() if isinstance(cures, pd.Series) else cures
    table = table.T if _is_scale(table.columns) and not _is_scale(table.index) else table
    ax.set_xlabel(plain(table.index.name, 40))
    if not _is_scale(table.index) or (len(table.columns) > len(style.COLOURS)):
        return _surface(ax, table)
    table, several = table.sort_index(), isinstance(cures, pd.DataFrame)
    for k in range(table.shape[1]):
        ax.plot(table.iloc[:, k], **style.series(k, 4) if several else {"color": BLUE})
    if several:
        style.legend(ax, style.keys(list(table.columns)), title=plain(table.columns.name))
    return style.label_share(ax, _CURE, top=1)


def _is_scale(values: "pd.Index[Any]") -> bool:
    return values.dtype.kind in "fiu" and len(values) > _FEW_VALUES


def _surface(ax: Axes, table: pd.DataFrame) -> Axes:
    """Contours over two numeric covariates, or else a grid of shaded cells."""
    ax.set_ylabel(plain(table.columns.name, 30))
    shading: Any
    if _is_scale(table.index) and _is_scale(table.columns):
        table = table.sort_index().sort_index(axis="columns")
        shading = ax.contourf(table.index, table.columns, table.T, levels=10, cmap="cividis")
    else:
        shading = ax.pcolormesh(table.T.to_numpy(), cmap="cividis")
        for axis, names, most in ((ax.xaxis, table.index, 7), (ax.yaxis, table.columns, 20)):
            places = np.arange(0, len(names), -(-len(names) // most))
            labels = [f"{v:.4g}" if _is_scale(names) else plain(v, 16) for v in names[places]]
            axis.set_ticks(places + 0.5, labels)
        if not _is_scale(table.index):
            for label in ax.get_xticklabels():
                label.set(rotation=40, ha="right", rotation_mode="anchor")
    style.as_percent(ax.figure.colorbar(shading, ax=ax, label=_CURE).ax, "y")
    return ax

"""Plots with a named estimate on each row, and its interval."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from curemix.arrays import Floats
from curemix.errors import whole_number
from curemix.report.plot.style import BLUE, GREY, GUIDE, columns, plain, prepare

PART_TITLES = {"incidence": "Who is cured", "latency": "When events come"}
# With fewer characters than this across, the column of numbers would squeeze out the plot.
_ROOM_FOR_NUMBERS = 70


@dataclass(frozen=True)
class Row:
    """``text`` is written beside the row if there is room, and ``remark`` on it in any case."""

    name: object
    estimate: float
    lower: float = np.nan
    upper: float = np.nan
    text: str = ""
    remark: str = ""
    filled: bool = True


def leading(
    table: pd.DataFrame, top: int, row: Callable[..., Row], titles: Mapping[str, str] = PART_TITLES
) -> dict[str, list[Row]]:
    """The first rows of each part of a table, under a heading that counts any others."""
    top = whole_number("top", top, 1)
    groups = {}
    for part, some in table.groupby("part"):
        shown = f" ({top} of {len(some):,})" if len(some) > top else ""
        lines = some.droplevel("part").head(top).itertuples()
        groups[titles[str(part)] + shown] = [row(line) for line in lines]
    return groups


def draw_rows(
    ax: Axes | None,
    groups: Mapping[str, Sequence[Row]],
    label: str,
    *,
    reference: float,
    converged: bool = True,
    limits: tuple[float, float] | None = None,
) -> Axes:
    """Draw groups of rows under their headings. An interval that runs off ends in an arrow."""
    own, ax = ax is None, prepare(ax, converged=converged)
    rows = [row for group in groups.values() for row in group]
    room = columns(ax)
    numbered = room >= _ROOM_FOR_NUMBERS
    low, high = limits or _limits(rows, reference)
    y, places, names = 0.0, list[float](), list[str]()
    for heading, group in groups.items():
        if heading:
            y += 0.5 * bool(places)
            ax.annotate(
                heading, (0, y + 0.5), xycoords=("subfigure fraction", "data") if _alone(ax)
                else ("axes fraction", "data"), xytext=(4, 0), textcoords="offset points",
                va="center", weight="bold", bbox={"color": "white", "pad": 1.5},
                annotation_clip=False,
            ).set_in_layout(False)  # fmt: skip
            y += 1.1
        for row in group:
            names.append(plain(row.name, int(room * (0.33 if numbered else 0.43))))
            depth = 1 + 0.7 * names[-1].count("\n")
            places.append(y + depth / 2)
            y += depth
            _draw(ax, row, places[-1], low, high)
            if numbered and row.text:
                ax.annotate(
                    re.sub(r"(?<!e)-", "−", row.text), (1, places[-1]),
                    xycoords=("axes fraction", "data"), xytext=(8, 0), textcoords="offset points",
                    va="center_baseline", annotation_clip=False,
                )  # fmt: skip
    ax.axvline(reference, **GUIDE)
    ax.set(xlim=(low, high), ylim=(y + 0.2, 0), xlabel=label)
    ax.set_yticks(places, names)
    ax.tick_params(axis="y", length=0, pad=6)
    ax.spines["left"].set_visible(False)
    ax.locator_params(axis="x", nbins=4)
    if own:
        fit_height(ax)
    return ax


def fit_height(ax: Axes) -> None:
    """Give the figure the height that its rows need, if `draw_rows` filled these axes."""
    if ax.yaxis_inverted() and isinstance(ax.figure, Figure):
        ax.figure.set_figheight(0.6 + 0.16 * ax.get_xlabel().count("\n") + 0.22 * ax.get_ylim()[0])


def _alone(ax: Axes) -> bool:
    return len(ax.figure.axes) == 1


def _limits(rows: Sequence[Row], reference: float) -> tuple[float, float]:
    values: Floats = np.array([(row.estimate, row.lower, row.upper) for row in rows]).ravel()
    values = np.append(values[np.isfinite(values)], reference)
    margin = 0.06 * np.ptp(values) or 0.5
    return values.min() - margin, values.max() + margin


def _draw(ax: Axes, row: Row, y: float, low: float, high: float) -> None:
    ends = np.clip([row.lower, row.upper], low, high)
    if has_line := not np.isnan(ends).any():
        ax.plot(ends, [y, y], color=BLUE, linewidth=1.4, solid_capstyle="butt")
    for beyond, x, arrow in (
        (np.fmin(row.lower, row.estimate) < low, low, "<"),
        (np.fmax(row.upper, row.estimate) > high, high, ">"),
    ):
        if beyond:
            ax.plot(x, y, arrow, color=BLUE, markersize=5, clip_on=False)
    if low <= row.estimate <= high:
        face = BLUE if row.filled else "white"
        ax.plot(row.estimate, y, "o", color=BLUE, markerfacecolor=face, markersize=5, clip_on=False)
    if row.remark:
        x = float(np.clip(row.estimate, low, high))
        side = 0 if np.isnan(x) else 1 if x < (low + high) / 2 else -1
        ax.annotate(
            row.remark, (x if side else (low + high) / 2, y), xytext=(7 * side, 5 * has_line),
            textcoords="offset points", color=GREY,
            ha=("center", "left", "right")[side], va="center", fontsize="small", style="italic",
        ).set_in_layout(False)  # fmt: skip

"""What the plots share: axes, colours, text, legends, and rows of estimates with intervals."""

import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from curemix.arrays import Floats, Ints
from curemix.display import level_name, printable
from curemix.errors import InputError, whole_number

# Matplotlib's keyword arguments for a line, and a legend's keys with their labels.
Look = dict[str, Any]
Entries = list[tuple[Artist, str]]

# Okabe and Ito's colours, without the yellow. Each has its own marker, for print in grey.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9", "#777777")
MARKERS = "os^Dv<>P"
BLUE, RED, INK, GREY = COLOURS[0], "#B3400A", "#222222", "#777777"
GUIDE: Look = {"color": GREY, "linewidth": 0.8, "linestyle": ":", "zorder": 1}
DASHED: Look = {"linestyle": (0, (4, 1.5)), "linewidth": 1.7}
SHADE: Look = {"alpha": 0.14, "linewidth": 0}
ROUND_STEPS = [1, 2, 5, 10]
NOT_CONVERGED = "The fit did not converge"
PART_TITLES = {"incidence": "Who is cured", "latency": "When events come"}
# A long curve is thinned on a grid with this many cells a side, finer than the eye can follow.
_THINNING_CELLS = 200
# The mean width of a character, as a share of the font's size.
_CHARACTER_WIDTH = 0.56
# With fewer characters than this across, a column of numbers would squeeze out the plot.
_ROOM_FOR_NUMBERS = 70


def prepare(ax: Axes | None, height: float = 4.0, *, converged: bool = True) -> Axes:
    """The axes to draw on. A failed fit is stamped across them, where no crop removes it."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(6.4, height), layout="constrained")[1]
    require(ax, Axes, "Matplotlib axes as ax=")
    ax.spines[["top", "right"]].set_visible(False)
    if not converged:
        box = {"facecolor": "white", "edgecolor": RED, "alpha": 0.85}
        look: Look = {"ha": "center", "color": RED, "weight": "bold", "bbox": box, "zorder": 10}
        write(ax, NOT_CONVERGED, (0.5, 0.5), (0, 0), "axes fraction", **look)
    return ax


def write(ax: Axes, text: str, at: Any, shift: Any, coords: Any = "data", **look: Any) -> Artist:
    """Write text at a ``shift`` in points from the place ``at``, which may be outside the axes."""
    look.setdefault("va", "center")
    return ax.annotate(text, at, shift, coords, "offset points", annotation_clip=False, **look)


def require(value: object, kind: type | tuple[type, ...], expected: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"Expected {expected}, not a {type(value).__name__}.")


def require_few(count: int, what: str) -> None:
    if not 0 < count <= len(COLOURS):
        raise InputError(f"One plot can tell 1 to {len(COLOURS)} {what} apart, not {count:,}.")


def columns(ax: Axes) -> int:
    """About how many characters fit across the part of the figure that the axes may take."""
    figure, place = ax.get_figure(), ax.get_subplotspec()
    assert figure is not None
    share = len(place.colspan) / place.get_gridspec().ncols if place else ax.get_position().width
    points = share * figure.bbox.width * 72 / figure.dpi
    return max(int(points / (_CHARACTER_WIDTH * matplotlib.rcParams["font.size"])), 30)


def plain(name: object, width: int = 30, lines: int = 2) -> str:
    """A user's text, folded to fit, and never read as mathematics.

    What is too long loses its middle, since similar names tend to differ at the end.
    """
    text = f"{name:g}" if isinstance(name, float) else printable(" ".join(level_name(name).split()))
    keep, folded = width * lines // 2, textwrap.wrap(text[: width * lines + 1], width)
    while len(folded) > lines:
        keep -= 1
        folded = textwrap.wrap(f"{text[:keep]}…{text[-keep:]}", width)
    text = "\n".join(folded)
    return text.replace("$", r"\$") if matplotlib.rcParams["text.parse_math"] else text


def readable_term(name: str) -> str:
    """`stage[T.III]` as a reader would write it."""
    return re.sub(r"\[T\.(.*?)\](?=:|$)", r": \1", name)


def series(k: int, every: Any = None) -> Look:
    """The look of the k-th of several lines, with a marker on ``every`` so many points."""
    return {"color": COLOURS[k], "marker": MARKERS[k], "markersize": 4.5, "markevery": every}


def curve(k: int, count: int, alone: str | None = BLUE) -> Look:
    """The look of the k-th of ``count`` curves, whose markers are staggered so as not to collide.

    A single curve has the colour ``alone`` and no marker, unless ``alone`` is None.
    """
    return {"color": alone} if alone and count == 1 else series(k, (0.08 + 0.2 * k / count, 0.2))


def key(**look: Any) -> Line2D:
    """A line for the legend alone."""
    return Line2D([], [], **{"color": INK, **look})


def keys(names: Sequence[object], width: int = 30) -> Entries:
    """The legend's entry for each of several lines, in the order of their colours."""
    return [(key(**series(k)), plain(name, width)) for k, name in enumerate(names)]


def legend(ax: Axes, entries: Entries, **options: Any) -> None:
    # Labels are set afterwards, since Matplotlib can drop one that starts with an underscore.
    handles = [handle for handle, _ in entries]
    options = {"fontsize": "small", "edgecolor": "none", "alignment": "left", **options}
    box = ax.legend(handles, ["-"] * len(handles), title_fontsize="small", **options)
    for text, (_, label) in zip(box.get_texts(), entries, strict=True):
        text.set_text(label)


def legend_above(ax: Axes, entries: Entries, title: str | None = None) -> None:
    """For curves that may run anywhere in the axes, so that no corner is sure to be free."""
    longest = max(len(line) for _, label in entries for line in label.split("\n"))
    across = max(1, (columns(ax) - 4) // (longest + 4))
    place = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0.2}
    legend(ax, entries, title=title, ncols=across, columnspacing=1.2, **place)


def as_percent(ax: Axes, which: Literal["x", "y", "xy"]) -> None:
    for name in which:
        getattr(ax, f"{name}axis").set_major_formatter(lambda share, _: f"{100 * share:z.4g}%")


def label_share(ax: Axes, name: str, top: float = 1.02) -> Axes:
    """Make the vertical axis one of percentages, from 0."""
    ax.set(ylabel=name, ylim=(0, top))
    as_percent(ax, "y")
    return ax


def thinned(x: Floats, y: Floats) -> Ints:
    """The points to keep of a monotone curve, so that it is nowhere off by a visible amount."""
    if len(x) <= 2 * _THINNING_CELLS:
        return np.arange(len(x))
    cells = [np.floor((v - v[0]) / (v[-1] - v[0] or 1) * _THINNING_CELLS) for v in (x, y)]
    moves = np.flatnonzero((np.diff(cells[0]) != 0) | (np.diff(cells[1]) != 0))
    return np.unique(np.concatenate([[0, len(x) - 1], moves, moves + 1]))


@dataclass(frozen=True)
class Row:
    """One estimate and its interval, as in a forest plot.

    ``text`` is written beside the row if there is room, and ``remark`` on it in any case.
    """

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
    rows, room = [row for group in groups.values() for row in group], columns(ax)
    # A heading starts at the figure's left edge, unless other axes share the figure.
    edge = "subfigure fraction" if len(ax.figure.axes) == 1 else "axes fraction"
    numbered = room >= _ROOM_FOR_NUMBERS
    low, high = limits or limits_around([(r.estimate, r.lower, r.upper) for r in rows], reference)
    y, places, names = 0.0, list[float](), list[str]()
    for heading, group in groups.items():
        if heading:
            y += 0.5 * bool(places)
            look: Look = {"weight": "bold", "bbox": {"color": "white", "pad": 1.5}}
            write(ax, heading, (0, y + 0.5), (4, 0), (edge, "data"), in_layout=False, **look)
            y += 1.1
        for row in group:
            names.append(plain(row.name, int(room * (0.33 if numbered else 0.43))))
            depth = 1 + 0.7 * names[-1].count("\n")
            places.append(y + depth / 2)
            y += depth
            _draw_row(ax, row, places[-1], low, high)
            if numbered and row.text:
                text, beside = re.sub(r"(?<!e)-", "−", row.text), ("axes fraction", "data")
                write(ax, text, (1, places[-1]), (8, 0), beside, va="center_baseline")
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


def limits_around(values: ArrayLike, reference: float) -> tuple[float, float]:
    """The ends of an axis that shows the reference and every finite value, with a margin."""
    shown = np.ma.masked_invalid(np.append(values, reference)).compressed()
    margin = 0.06 * np.ptp(shown) or 0.5
    return shown.min() - margin, shown.max() + margin


def _draw_row(ax: Axes, row: Row, y: float, low: float, high: float) -> None:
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
        # The remark goes on whichever side of the point has more room.
        side = 0 if np.isnan(x) else 1 if x < (low + high) / 2 else -1
        at, align = (x if side else (low + high) / 2, y), ("center", "left", "right")[side]
        look: Look = {"color": GREY, "fontsize": "small", "style": "italic", "in_layout": False}
        write(ax, row.remark, at, (7 * side, 5 * has_line), ha=align, **look)

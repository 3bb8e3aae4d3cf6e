"""The points and numbers at risk that are read off a published figure, checked and cleaned."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from curemix.arrays import Floats, Ints
from curemix.data.columns import NUMBER_LIKE, as_numbers, fold, refuse_cells, unit_named
from curemix.errors import InputError, counted, listing

MOST_AT_RISK = 5_000_000
# As digitisers, survHE and Guyot's script name the columns.
_TIME_NAMES = r"time|^(t|x|tk|t.?risk)$"
_VALUE_NAMES = {"survival": r"surv|^(s|sk|y)$", "at_risk": r"risk|^n$"}
# The least error assumed in a digitised point, as a share of the figure's height: about a pixel.
LEAST_CLICK_NOISE = 0.002
# A digitised point is refused if it misses the curve by more than this share of the figure's size.
MOST_CLICK_MISS = 0.05
# A curve and its numbers at risk are refused if their ends differ by more than this ratio, since a
# wrong unit of time is fourfold or more.
MOST_CURVE_LENGTH_RATIO = 3
_CHECK_UNITS = "Check that both tables are of one arm, and have the same unit of time."

# The names of a table's time column and its column of survival or numbers at risk.
Columns = tuple[str, str]


class AtRisk(NamedTuple):
    """The numbers at risk, from time 0 and in order."""

    times: Floats
    counts: Ints


@dataclass(frozen=True)
class TracedCurve:
    """Survival's levels, from 1 down. Between one's last time and the next's first, it falls.

    Attributes
    ----------
    clicks
        How many lie on each level.
    noise
        The standard deviation of a click's height.
    """

    first: Floats
    last: Floats
    survival: Floats
    clicks: Floats
    noise: float

    @property
    def end(self) -> float:
        return float(self.last[-1])

    def at(self, times: Floats) -> Floats:
        corners = np.column_stack([self.first, self.last]).ravel()
        return np.interp(times, corners, self.survival.repeat(2))


def arm_column(points: pd.DataFrame, at_risk: pd.DataFrame) -> str | None:
    """The one column that both tables have whose values are text, or numbers that repeat."""
    both = [n for n in points.columns if n in at_risk and fold(n) not in _VALUE_NAMES]
    both, few = [name for name in both if not _is_time(name)], len(points) / 2
    shared = [n for n in both if points[n].dtype.kind == "O" or points[n].nunique() < few]
    if not shared or points.shape[1] <= 2:
        return None
    if len(shared) > 1:
        raise InputError(f"Both tables have {listing(shared)}. Keep only the one that is the arm.")
    for name, table in (("points", points), ("numbers at risk", at_risk)):
        if (empty := table[shared[0]].isna().to_numpy()).any():
            raise InputError(f"In the {name}, row {table.index[empty][0]} has no {shared[0]}.")
    if odd := set(points[shared[0]]) ^ set(at_risk[shared[0]]):
        raise InputError(
            f"Column {shared[0]!r} has {listing(sorted(odd, key=str))} in only one of the tables. "
            "Give each arm its points and its numbers at risk, under one name."
        )
    return shared[0]


def columns_of(table: pd.DataFrame, value: str, arm: str | None) -> Columns:
    """Find the time and the ``value``: by name, or as the only column left, or else in order."""
    # pandas calls unnamed columns 0, 1, ...
    labels = [name for k, name in enumerate(table.columns) if name != str(k)]
    if labels and all(re.fullmatch(NUMBER_LIKE, name) for name in table.columns):
        raise InputError("a row of numbers names the columns. Read the file with cm.read_table.")
    others = [name for name in table.columns if name != arm]
    names = [name for name in others if table[name].astype(str).str.match(NUMBER_LIKE).any()]
    names = names if len(names) > 1 else others  # so that a column without numbers is named
    may_number_rows = len(names) > 2 and table[names[0]].dtype.kind in "iuf"
    if may_number_rows and not _is_time(names[0]) and (np.diff(table[names[0]]) == 1).all():
        del names[0]
    times = _called(names, "time") or list(filter(_is_time, names))
    rest = [name for name in names if name not in times]
    values = _called(rest, value) or [n for n in rest if re.search(_VALUE_NAMES[value], fold(n))]
    if not times and len(names) == 2:
        times = [name for name in names if name not in values][:1]
        rest = [name for name in names if name not in times]
    values = values or rest
    if len(times) != 1 or len(values) != 1:
        raise InputError(
            f"expected columns 'time' and {value!r}, but there are {listing(table.columns)}. "
            "A column for the arm must have the same name in both tables."
        )
    for name in (name for name in others if name not in (*times, *values) and arm is None):
        is_text = table[name].dtype.kind == "O" and not table[name].hasnans
        if is_text and 1 < table[name].nunique() <= len(table) / 2:
            raise InputError(
                f"column {name!r} has several groups, and the other table lacks it. Give it to "
                "both if it is the arm, and otherwise leave it out."
            )
    return times[0], values[0]


def _numbers_in(table: pd.DataFrame, columns: Columns) -> tuple[Floats, Floats]:
    time, value = (as_numbers(table[name].replace(" *%$", "", regex=True)) for name in columns)
    for name, numbers in zip(columns, (time, value), strict=True):
        refuse_cells(table[name], ~np.isfinite(numbers), "numbers")
    return time, value


def read_points(
    table: pd.DataFrame, columns: Columns
) -> tuple[Floats, Floats, TracedCurve, list[str]]:
    """The clicks' times and survival as a proportion, their curve, and what had to be cleaned."""
    times, values = _numbers_in(table, columns)
    top = 100 if np.median(values) > 1 + MOST_CLICK_MISS else 1
    shares, rows = values / top, table.index
    if (wrong := np.abs(shares - 0.5) > 0.5 + MOST_CLICK_MISS).any():
        raise InputError(
            f"row {rows[wrong][0]} has survival {values[wrong][0]:g}, outside 0 to {top}."
        )
    # Where only their order tells the columns apart, the curve must start near the top left.
    near_corner = (times <= times.max(initial=0) / 5) & (shares >= 0.5)
    if not (_is_time(columns[0]) or near_corner.any()):
        raise InputError(
            f"with column {columns[0]!r} as the time, the curve does not start near time 0 and "
            "100%. Name the columns time and survival."
        )
    curve, notes = _trace(times, shares, rows)
    return times, shares, curve, ["survival was read as per cent", *notes] if top == 100 else notes


def read_at_risk(table: pd.DataFrame, columns: Columns, curve: TracedCurve) -> AtRisk:
    """The numbers at risk, checked against each other and against their curve."""
    table = table.iloc[np.argsort(_numbers_in(table, columns)[0], kind="stable")]
    times, counts = _numbers_in(table, columns)
    if not len(times) or times[0] != 0 or counts[0] < 1:
        raise InputError("the numbers at risk must start at time 0, with everyone in the arm.")
    faults = {
        "a number at risk must be a whole number of people": (counts < 0) | (counts % 1 != 0),
        f"the limit is {MOST_AT_RISK:,} an arm. Divide them all by one number": (
            counts > MOST_AT_RISK
        ),
        "that time comes twice. For several arms, give both tables a column that names them": (
            np.diff(times, prepend=-1) == 0
        ),
        "numbers at risk cannot rise": np.diff(counts, prepend=np.inf) > 0,
    }
    for fault, wrong in faults.items():
        if wrong.any():
            k = int(wrong.argmax())
            raise InputError(
                f"row {table.index[k]} has {counts[k]:g} at risk at {times[k]:g}, but {fault}."
            )
    _check_agreement(curve, times, counts.astype(np.intp))
    return AtRisk(times, counts.astype(np.intp))


def _called(names: list[str], wanted: str) -> list[str]:
    return [name for name in names if fold(name).replace(" ", "_") == wanted]


def _is_time(name: str) -> bool:
    return bool(unit_named(name) or re.search(_TIME_NAMES, fold(name)))


def _trace(times: Floats, shares: Floats, rows: "pd.Index[Any]") -> tuple[TracedCurve, list[str]]:
    """The nearest curve that never rises, by isotonic regression, and what had to be cleaned.

    Clicks miss in both directions, and a curve has both flat and upright parts. So they are put in
    order by their distance along it, and time and survival are each made monotone in that.
    """
    if len(times) < 2 or not (width := times.max()) > 0:
        raise InputError("a curve needs two points or more, and one after time 0.")
    if (early := times < -MOST_CLICK_MISS * width).any():
        raise InputError(f"row {rows[early][0]} has time {times[early][0]:g}, well below 0.")
    if np.cov(times, shares)[0, 1] > 0 and np.ptp(shares) > MOST_CLICK_MISS / 2:
        raise InputError(
            "the curve rises, as a cumulative incidence does. If it is 1 minus Kaplan–Meier, give "
            "1 minus it (or 100 minus it); one with competing events cannot be rebuilt."
        )
    by_time = np.lexsort((-shares, times))
    found = {
        "moved up to time 0": times < 0,
        "moved inside 0 to 100%": (shares > 1) | (shares < 0),
        "higher than the one before, and smoothed": np.diff(shares[by_time]) > 0,
    }
    notes = [f"{counted(one.sum(), 'point')} {what}" for what, one in found.items() if one.any()]
    order = np.lexsort((times, times / width - shares))
    x, y = times[order], shares[order]
    time = np.maximum(isotonic_regression(x).x, 0)
    level = np.clip(isotonic_regression(y, increasing=False).x, 0, 1)
    misses = np.hypot((time - np.maximum(x, 0)) / width, level - np.clip(y, 0, 1))
    if misses.max() > MOST_CLICK_MISS:
        k = int(misses.argmax())
        raise InputError(
            f"row {rows[order[k]]} (time {x[k]:g}, survival {y[k]:.1%}) is far from any curve that "
            "never rises. Remove a stray click, or give each arm's points a name in both tables."
        )
    if time[0] < 0.01 * width and level[0] < 1 - 2 * MOST_CLICK_MISS:
        raise InputError(f"the curve starts at {level[0]:.0%}, not at 100%. Check the axis.")
    pooled = len(y) - len(np.unique(level))
    noise = max(float(np.sqrt(((level - y) ** 2).sum() / max(pooled, 1))), LEAST_CLICK_NOISE)
    # Events are kept away from time 0 itself, where a fit would take them as a sign of rounding.
    time, level = np.append(0.0, np.maximum(time, 1e-3 * width)), np.append(1.0, level)
    starts = np.flatnonzero(np.diff(level, prepend=2) < 0)
    stops = np.append(starts[1:], len(level))
    clicks = (stops - starts).astype(float)
    return TracedCurve(time[starts], time[stops - 1], level[starts], clicks, noise), notes


def _check_agreement(curve: TracedCurve, times: Floats, counts: Ints) -> None:
    """Refuse numbers at risk that cannot belong to this curve."""
    end, last, left = curve.end, times[counts > 0][-1], counts[counts > 0][-1]
    thinned = 2 * left < counts[0] * curve.at(np.array(last))
    outlasts = thinned and end > MOST_CURVE_LENGTH_RATIO * times[-1]
    if outlasts or last > MOST_CURVE_LENGTH_RATIO * end:
        raise InputError(
            f"the curve ends at time {end:g}, and the numbers at risk at {times[-1]:g}. Give both "
            "in one unit of time, and to the end of follow-up."
        )
    # Wherever the curve lies between its clicks, survival at each time is within these.
    slack = 0.4 * MOST_CLICK_MISS
    lowest = np.append(curve.survival, curve.survival[-1])
    lowest = lowest[np.searchsorted(curve.last, times + slack * end)]
    lowest[0] = 1.0
    highest = curve.survival[np.maximum(np.searchsorted(curve.first, times - slack * end) - 1, 0)]
    # Censoring only takes people away, so those at risk fall at least as fast as survival.
    most = counts[:, None] * (highest + slack) / np.maximum(lowest - slack, 1e-9)[:, None]
    for i, j in np.argwhere(np.triu(counts > most + 0.5, 1)):
        raise InputError(
            f"survival falls from {curve.at(times[i]):.0%} to {curve.at(times[j]):.0%} between "
            f"times {times[i]:g} and {times[j]:g}, so of {counts[i]:,} at risk there cannot be "
            f"{counts[j]:,} left. {_CHECK_UNITS}"
        )
    if counts[-1] == 0 and end > (empty := times[counts == 0][0]) + MOST_CLICK_MISS * end:
        raise InputError(
            f"nobody is at risk at time {empty:g}, but the curve goes on to {end:g}. {_CHECK_UNITS}"
        )

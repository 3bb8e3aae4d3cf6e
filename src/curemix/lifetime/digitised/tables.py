"""The two tables that are read off a figure: which column is which, and the numbers at risk."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from curemix.arrays import Floats, Ints
from curemix.data.cells import NUMBER_LIKE, as_numbers, name_cell
from curemix.data.column_names import fold
from curemix.data.time_units import unit_named
from curemix.errors import InputError, listing

MOST_AT_RISK = 5_000_000
# As digitisers, survHE and Guyot's script name the columns.
_TIME = r"time|^(t|x|tk|t.?risk)$"
_VALUES = {"survival": r"surv|^(s|sk|y)$", "at_risk": r"risk|^n$"}


class Columns(NamedTuple):
    time: str
    value: str


class AtRisk(NamedTuple):
    """From time 0, in order."""

    times: Floats
    counts: Ints


def arm_column(points: pd.DataFrame, at_risk: pd.DataFrame) -> str | None:
    """The one column of groups that both tables have. Row numbers and clicks hardly repeat."""
    shared = [n for n in points.columns if n in at_risk and not _is_time(n)]
    shared = [
        name
        for name in shared
        if fold(name) not in _VALUES
        and (points[name].dtype.kind == "O" or 2 * points[name].nunique() < len(points))
        and points.shape[1] > 2
    ]
    if len(shared) > 1:
        raise InputError(f"Both tables have {listing(shared)}. Keep only the one that is the arm.")
    for name, table in (("points", points), ("numbers at risk", at_risk)):
        if shared and (empty := table[shared[0]].isna().to_numpy()).any():
            raise InputError(f"In the {name}, row {table.index[empty][0]} has no {shared[0]}.")
    if shared and (odd := set(points[shared[0]]) ^ set(at_risk[shared[0]])):
        raise InputError(
            f"Column {shared[0]!r} has {listing(sorted(odd, key=str))} in only one of the tables. "
            "Give each arm its points and its numbers at risk, under one name."
        )
    return shared[0] if shared else None


def columns_of(table: pd.DataFrame, value: str, arm: str | None) -> Columns:
    """Each is known by its name, or as the only one left. Of two without names, time is first."""
    # pandas calls unnamed columns 0, 1, ...
    labels = [name for k, name in enumerate(table.columns) if name != str(k)]
    if labels and all(re.fullmatch(NUMBER_LIKE, name) for name in table.columns):
        raise InputError("a row of numbers names the columns. Read the file with cm.read_table.")
    others = [name for name in table.columns if name != arm]
    names = [name for name in others if table[name].astype(str).str.match(NUMBER_LIKE).any()]
    names = names if len(names) > 1 else others  # so that a column without numbers is named
    if len(names) > 2 and not _is_time(names[0]) and _counts_rows(table[names[0]]):
        del names[0]
    times = _called(names, "time") or list(filter(_is_time, names))
    rest = [name for name in names if name not in times]
    values = _called(rest, value) or [n for n in rest if re.search(_VALUES[value], fold(n))]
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
        groups = table[name]
        if (
            groups.dtype.kind == "O"
            and not groups.hasnans
            and 1 < groups.nunique() <= len(table) / 2
        ):
            raise InputError(
                f"column {name!r} has several groups, and the other table lacks it. Give it to "
                "both if it is the arm, and otherwise leave it out."
            )
    return Columns(times[0], values[0])


def check_order(columns: Columns, times: Floats, shares: Floats) -> None:
    """Where only their order tells the columns apart, the curve must start near the top left."""
    near_corner = (times <= times.max(initial=0) / 5) & (shares >= 0.5)
    if not (_is_time(columns.time) or near_corner.any()):
        raise InputError(
            f"with column {columns.time!r} as the time, the curve does not start near time 0 and "
            "100%. Name the columns time and survival."
        )


def numbers_in(table: pd.DataFrame, columns: Columns) -> tuple[Floats, Floats]:
    time, value = (as_numbers(table[name].replace(" *%$", "", regex=True)) for name in columns)
    for name, numbers in zip(columns, (time, value), strict=True):
        if (wrong := ~np.isfinite(numbers)).any():
            raise InputError(f"column {name!r} needs numbers, but {name_cell(table[name], wrong)}.")
    return time, value


def read_at_risk(table: pd.DataFrame, columns: Columns) -> AtRisk:
    table = table.iloc[np.argsort(numbers_in(table, columns)[0], kind="stable")]
    times, counts = numbers_in(table, columns)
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
    return AtRisk(times, counts.astype(np.intp))


def _called(names: list[str], wanted: str) -> list[str]:
    return [name for name in names if fold(name).replace(" ", "_") == wanted]


def _counts_rows(column: "pd.Series[Any]") -> bool:
    return column.dtype.kind in "iuf" and bool((np.diff(column) == 1).all())


def _is_time(name: str) -> bool:
    return bool(unit_named(name) or re.search(_TIME, fold(name)))

"""The columns of an outcome as a user gives them: checked, and turned into numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.arrays import Bools, Floats
from curemix.data.cells import as_numbers
from curemix.data.clusters import number_clusters
from curemix.data.events import read_events
from curemix.data.frames import require_same_index
from curemix.data.outcome import LABELS, ROLES
from curemix.data.round_off import CLOCK, merge_round_off
from curemix.errors import InputError

# An upper end this many times every other time is taken for a code, not an inspection.
_ENDLESS = 10


class OutcomeArray(np.ndarray[Any, Any]):
    """A structured array that remembers the pandas index it was made from, to check against X."""

    labels: "pd.Index[Any] | None" = None


def outcome(
    time: ArrayLike,
    event: ArrayLike | None = None,
    *,
    entry: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    expected_hazard: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    sampling_weights: ArrayLike | None = None,
    subject: ArrayLike | None = None,
    cluster: ArrayLike | None = None,
    event_value: object = None,
    censored: object = None,
) -> OutcomeArray:
    """Bundle an outcome as the ``y`` of ``fit(X, y)``, for scikit-learn's tools.

    Parameters
    ----------
    time, event, entry, upper, expected_hazard, weights, sampling_weights, subject, cluster
        One value a row, with the meanings given in `CureModel.fit`.
    event_value : optional
        The value of ``event`` that marks an event, or its label, if that is not plainly 1.
    censored : optional
        As in `CureModel.fit`.

    Returns
    -------
    numpy.ndarray
        A structured array, which cross-validation can split.
    """
    given = (
        event,
        time,
        upper,
        entry,
        expected_hazard,
        weights,
        sampling_weights,
        subject,
        cluster,
    )
    columns = {
        role: as_column(values, role)
        for role, values in zip(ROLES, given, strict=True)
        if values is not None
    }
    labelled = [values for values in given if isinstance(values, pd.Series)]
    for values in labelled[1:]:
        require_same_index(labelled[0].index, values.index, f"{values.name!r}")
    if len({len(column) for column in columns.values()}) > 1:
        sizes = ", ".join(f"{role} has {len(column):,}" for role, column in columns.items())
        raise InputError(f"The parts of an outcome need one value a row, but {sizes}.")
    numbers = read_roles(columns, event_value, censored)
    if not np.isnan(numbers["event"]).any():
        numbers["event"] = numbers["event"].astype(bool)
    numbers |= {role: columns[role].to_numpy() for role in LABELS if role in columns}
    fields = [(role, values.dtype) for role, values in numbers.items()]
    bundled = np.empty(len(numbers["time"]), fields).view(OutcomeArray)
    for role in numbers:
        bundled[role] = numbers[role]
    bundled.labels = labelled[0].index if labelled else None
    return bundled


def as_column(values: Any, role: str) -> "pd.Series[Any]":
    if np.ndim(values) != 1:
        raise InputError(f"{role} must have one value a row, but is {values!r:.60}.")
    name = getattr(values, "name", None) or None  # a Polars column has one too, or ""
    column = values if isinstance(values, pd.Series) else pd.Series(values, name=name)
    return column.rename(role) if column.name is None else column


def read_roles(
    columns: Mapping[str, "pd.Series[Any]"], event_value: object, censored: object = None
) -> dict[str, Floats]:
    """Check each role's column, and turn it into numbers with NaN where a value is missing."""
    if "time" not in columns or not {"event", "upper"} & set(columns):
        raise InputError(
            "Say which columns hold the outcome: time= and event=, or time= and upper=."
        )
    if "weights" in columns and "sampling_weights" in columns:
        raise InputError("Give weights= (frequencies) or sampling_weights=, not both.")
    if "upper" in columns and "expected_hazard" in columns:
        raise InputError(
            "expected_hazard= is a rate at an exact time, so it cannot go with upper=."
        )
    amounts = (role for role in columns if role not in ("event", *LABELS))
    numbers = {role: _amounts(columns[role], role) for role in amounts}
    if "cluster" in columns:
        numbers["cluster"] = number_clusters(columns["cluster"])
    time = numbers["time"]
    if "event" in columns:
        event = read_events(columns["event"], event_value, censored)
    else:
        event = np.isfinite(numbers["upper"]).astype(float)
        _refuse_endless(columns["upper"], time, numbers["upper"])
    if "upper" in numbers:
        upper, closed = numbers["upper"], np.isfinite(numbers["upper"])
        # As in R's interval2 coding, an event with no lower end came at any time before the upper.
        unopened = np.isnan(time) & closed & (event == 1)
        numbers["time"] = time = np.where(unopened, numbers.get("entry", 0.0), time)
        clock = merge_round_off(numbers)
        width = clock["upper"] - clock["time"]
        _refuse(columns["upper"], width < 0, "is below the row's time, the interval's lower end")
        _refuse(columns["upper"], (event == 1) & ~closed, "leaves an event with no upper end")
        _refuse(columns["upper"], (event == 0) & (width > 0) & closed, "is in a censored row")
        numbers["upper"] = np.where(closed & (event != 0), np.fmax(upper, time), time)
    if "entry" in numbers:
        clock = merge_round_off(numbers)
        entry, time, end = clock["entry"], clock["time"], clock.get("upper", clock["time"])
        _refuse(columns["entry"], entry > time, "is not before the row's time")
        problem = (
            "is not before the row's time, so its event has no time at risk. If rows include their "
            "first day, as in days 31 to 60, subtract 1 from this whole column. Otherwise mark the "
            "event on the subject's row before, or add half a unit to this row's time"
        )
        _refuse(columns["entry"], (entry == end) & (event == 1) & (entry > 0), problem)
    if "weights" in numbers:
        problem = "is not a whole count; for survey or propensity weights use sampling_weights="
        _refuse(columns["weights"], numbers["weights"] % 1 > 0, problem)
    return {"event": event, **numbers}


def _refuse_endless(column: "pd.Series[Any]", time: Floats, upper: Floats) -> None:
    """Catch a large number, such as 10000, that stands for no upper end."""
    last = upper.max(where=np.isfinite(upper), initial=0)
    others = np.append(time, upper[upper < last])
    if 0 < _ENDLESS * others.max(where=~np.isnan(others), initial=0) < last:
        problem = (
            "is far beyond every other time. Leave the cell empty if the row is censored, or give "
            "event= too if the event did come"
        )
        _refuse(column, upper == last, problem)


def _amounts(column: "pd.Series[Any]", role: str) -> Floats:
    if column.dtype.kind in "mMb":
        kind = "true/false values" if column.dtype.kind == "b" else "dates or durations"
        wanted = "numbers" if column.dtype.kind == "b" else "numbers, as from curemix.follow_up"
        raise InputError(f"Column {column.name!r} ({role}) holds {kind}; it must hold {wanted}.")
    values = as_numbers(column)
    if role in CLOCK and (values < 0).any():  # a difference of equal times may fall short of 0
        values = np.where(values < 0, merge_round_off({role: values})[role], values)
    _refuse(column, values < 0, f"is negative, which {role} cannot be")
    if role != "upper":
        _refuse(column, np.isinf(values), f"is infinite, which {role} cannot be")
    return values


def _refuse(column: "pd.Series[Any]", wrong: Bools, problem: str) -> None:
    if wrong.any():
        first, others = int(wrong.argmax()), int(wrong.sum()) - 1
        raise InputError(
            f"Column {column.name!r}, row {column.index[first]}: {column.iloc[first]} {problem}."
            + (f" The same holds for {others:,} more." if others else "")
        )

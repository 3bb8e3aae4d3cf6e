"""The columns of an outcome as a user gives them: checked, and turned into numbers."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.arrays import Bools, Floats
from curemix.data.cells import as_numbers
from curemix.data.frames import require_same_index
from curemix.data.outcome import ROLES, Outcome
from curemix.errors import CuremixWarning, InputError, listing

_FEWEST_DEATHS, _PLAINLY_TOO_FEW = 10, 10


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
    event_value: object = None,
) -> OutcomeArray:
    """Bundle an outcome as the ``y`` of ``fit(X, y)``, for scikit-learn's tools.

    Parameters
    ----------
    time, event, entry, upper, expected_hazard, weights, sampling_weights : array-like
        One value a row, with the meanings given in `CureModel.fit`.
    event_value : optional
        The value of ``event`` that marks an event, if it is not coded 0/1.

    Returns
    -------
    numpy.ndarray
        A structured array, which cross-validation can split.
    """
    given = (event, time, upper, entry, expected_hazard, weights, sampling_weights)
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
    numbers = read_roles(columns, event_value)
    if not np.isnan(numbers["event"]).any():
        numbers["event"] = numbers["event"].astype(bool)
    fields = [(role, values.dtype) for role, values in numbers.items()]
    bundled = np.empty(len(numbers["time"]), fields).view(OutcomeArray)
    for role in numbers:
        bundled[role] = numbers[role]
    bundled.labels = labelled[0].index if labelled else None
    return bundled


def as_column(values: Any, role: str) -> "pd.Series[Any]":
    if np.ndim(values) != 1:
        raise InputError(f"{role} must have one value a row, but is {values!r:.60}.")
    column = values if isinstance(values, pd.Series) else pd.Series(values)
    return column.rename(role) if column.name is None else column


def read_roles(columns: Mapping[str, "pd.Series[Any]"], event_value: object) -> dict[str, Floats]:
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
    numbers = {role: _amounts(column, role) for role, column in columns.items() if role != "event"}
    time = numbers["time"]
    if "event" in columns:
        event = _events(columns["event"], event_value)
    else:
        event = np.isfinite(numbers["upper"]).astype(float)
    if "upper" in numbers:
        upper, closed = numbers["upper"], np.isfinite(numbers["upper"])
        _refuse(columns["upper"], upper < time, "is below the row's time, the interval's lower end")
        _refuse(columns["upper"], (event == 1) & ~closed, "leaves an event with no upper end")
        _refuse(columns["upper"], (event == 0) & (upper > time) & closed, "is in a censored row")
        numbers["upper"] = np.where(closed & (event != 0), upper, time)
    if "entry" in numbers:
        entry, end = numbers["entry"], numbers.get("upper", time)
        late = (entry > time) | ((entry == end) & (event == 1) & (entry > 0))
        _refuse(columns["entry"], late, "is not before the row's time")
    if "weights" in numbers:
        problem = "is not a whole count; for survey or propensity weights use sampling_weights="
        _refuse(columns["weights"], numbers["weights"] % 1 > 0, problem)
    return {"event": event, **numbers}


def check_hazard_unit(outcome: Outcome, name: object) -> None:
    """Catch a background hazard for a longer unit than the time's: a year's, with times in days.

    Whatever its course, the sum of 1 / hazard over its own deaths is, on average, the time at
    risk. Deaths in excess of it can only add to that sum.
    """
    if outcome.expected_hazard is None or outcome.event.sum() < _FEWEST_DEATHS:
        return
    weights = outcome.weights[outcome.event]
    at_risk = outcome.weights @ (outcome.time - (0 if outcome.entry is None else outcome.entry))
    with np.errstate(all="ignore"):
        spans = 1 / outcome.expected_hazard[outcome.event]
        most = weights @ spans + 3 * np.sqrt(weights @ spans**2)
    message = (
        f"The background hazard in column {name!r} would alone give more deaths than were seen. "
        "It must be a rate per unit of the time column: for times in days, divide a yearly rate "
        "by 365.25, and for months by 12."
    )
    if most < at_risk / _PLAINLY_TOO_FEW:
        raise InputError(message)
    if most < at_risk:
        warnings.warn(message, CuremixWarning, stacklevel=4)


def _amounts(column: "pd.Series[Any]", role: str) -> Floats:
    if column.dtype.kind in "mMb":
        kind = "true/false values" if column.dtype.kind == "b" else "dates or durations"
        raise InputError(f"Column {column.name!r} ({role}) holds {kind}; it must hold numbers.")
    values = as_numbers(column)
    _refuse(column, values < 0, f"is negative, which {role} cannot be")
    if role != "upper":
        _refuse(column, np.isinf(values), f"is infinite, which {role} cannot be")
    return values


def _events(column: "pd.Series[Any]", event_value: object) -> Floats:
    if event_value is None and column.dtype.kind in "biuf":
        values = column.to_numpy(dtype=float, na_value=np.nan)
        if ((values == 0) | (values == 1) | np.isnan(values)).all():
            return values
    found = sorted(column.dropna().unique().tolist(), key=str)
    if pd.api.types.is_list_like(event_value):
        raise InputError(f"event_value must be a single value, not {event_value!r:.60}.")
    if event_value is None:
        if not all(value in (0, 1) for value in found):
            raise InputError(
                f"Column {column.name!r} must code events as 0/1 or true/false, but holds "
                f"{listing(found)}. Say which value is the event with event_value=."
            )
        event_value = 1
    elif found and event_value not in found:
        raise InputError(
            f"The event value {event_value!r} is not in column {column.name!r}, "
            f"which holds {listing(found)}."
        )
    elif len(others := [value for value in found if value != event_value]) > 1:
        message = f"In column {column.name!r}, each of {listing(others)} is taken as censored."
        warnings.warn(f"{message} Empty a cell that is unknown.", CuremixWarning, stacklevel=2)
    return np.where(column.isna(), np.nan, column.astype(object).isin([event_value]))


def _refuse(column: "pd.Series[Any]", wrong: Bools, problem: str) -> None:
    if wrong.any():
        first, others = int(wrong.argmax()), int(wrong.sum()) - 1
        raise InputError(
            f"Column {column.name!r}, row {column.index[first]}: {column.iloc[first]} {problem}."
            + (f" The same holds for {others:,} more." if others else "")
        )

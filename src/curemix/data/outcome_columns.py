"""The columns of an outcome as a user gives them: checked, and turned into numbers."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.arrays import Bools, Floats
from curemix.data.columns import as_numbers, fold, require_same_index
from curemix.data.outcome import LABELS, ROLES
from curemix.data.rounding import CLOCK, merge_round_off
from curemix.errors import InputError, listing

# Words for having had no event. In failcens and censrec, two classic trials' names, 1 is an event.
_CENSORED_WORDS = (
    r"cnsr|(?<!un|li)(?<!fail)cens(?!rec|us)|alive|living|surviv(ed|or)|^cured$|^no event|\bfree$"
)
# Whole values that mean no event. A part is not enough: "death, no relapse" is an event.
_NO_EVENT_VALUES = r"^(0|false|no|none|no event|event.free|censor(ed)?|alive|open|active|current)$"
_NEGATIVE_WORDS = r"\b(no|not|none|never|false|without|free)\b"


# An upper end this many times every other time is taken for a code, not for an inspection.
OPEN_END_CODE_RATIO = 10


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
    given = event, time, upper, entry, expected_hazard, weights, sampling_weights, subject, cluster
    pairs = zip(ROLES, given, strict=True)
    columns = {role: as_column(values, role) for role, values in pairs if values is not None}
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
        # They are numbered in sorted order, so that the order of the rows changes no fold.
        clusters = pd.factorize(columns["cluster"], sort=True)[0]
        numbers["cluster"] = np.where(clusters < 0, np.nan, clusters)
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
    if 0 < OPEN_END_CODE_RATIO * others.max(where=~np.isnan(others), initial=0) < last:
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


def read_events(column: "pd.Series[Any]", event_value: object, censored: object = None) -> Floats:
    """1 for an event, 0 for a censored row, and NaN for an empty cell."""
    if pd.api.types.is_list_like(event_value):
        raise InputError(f"event_value must be a single value, not {event_value!r:.60}.")
    codes = _EventCodes(column)
    if event_value is not None:
        events = codes.required(event_value, "event value")
    elif all(value in (0, 1) for value in codes.found):
        if not (none := codes.matching(*as_values(censored))):
            _refuse_censoring_flag(column)
        events = [0] if 1 in none else [1]
    else:
        raise InputError(
            f"Column {column.name!r} must code events as 0/1 or true/false, but holds "
            f"{listing(codes.found)}. Say which value is the event with event_value=."
        )
    codes.others([value for value in codes.found if value in events], censored)
    return codes.marked(events)


def censored_beside(
    column: "pd.Series[Any]", events: Sequence[Any], censored: object
) -> tuple[Any, ...]:
    """The values that mean none of these events: ``censored``, or a word such as "alive"."""
    codes = _EventCodes(column)
    each = [value for event in events for value in codes.required(event, "event")]
    if len(set(each)) < len(each):
        raise InputError(f"Two of the events {listing(events)} are one value of {column.name!r}.")
    rest = codes.others(each, censored)
    if rest and not _says(_NO_EVENT_VALUES, _key(codes.labels.get(rest[0], rest[0]))):
        raise InputError(
            f"Column {column.name!r} holds {rest[0]!r} besides {listing(each)}. If it only ends "
            "follow-up, name it with censored=. If it rules the others out, make it one of the "
            "events of cm.CompetingEvents."
        )
    return as_values(censored) or tuple(rest)


def is_event(column: "pd.Series[Any]", event_value: object) -> Bools:
    """The rows that hold a value already settled as the event, with no check of the others."""
    codes = _EventCodes(column)
    return np.equal(codes.marked(codes.matching(1 if event_value is None else event_value)), 1)


def is_label(text: str, column: "pd.Series[Any]") -> bool:
    return _key(text) in map(_key, _value_labels(column).values())


def as_values(censored: Any) -> tuple[Any, ...]:
    """One value, several or None, as a tuple."""
    if censored is None:
        return ()
    return tuple(censored) if pd.api.types.is_list_like(censored) else (censored,)


class _EventCodes:
    """The distinct values of an event column, which the user may name by code or by label."""

    def __init__(self, column: "pd.Series[Any]") -> None:
        self.name, self.labels = column.name, _value_labels(column)
        self._rows, self._distinct = pd.factorize(column)
        self.found = sorted(self._distinct.tolist(), key=str)

    def marked(self, values: list[Any]) -> Floats:
        """1 in the rows that hold one of these values, NaN in empty ones, and otherwise 0."""
        return np.array([*(one in values for one in self._distinct), np.nan])[self._rows]

    def matching(self, *named: object) -> list[Any]:
        """The column's values that these name, in any letter case."""
        keys = set(map(_key, named))
        pairs = ({_key(code), _key(label)} for code, label in self.labels.items())
        meant = keys.union(*(pair for pair in pairs if keys & pair))
        return [value for value in self.found if value in named or _key(value) in meant]

    def required(self, named: object, what: str) -> list[Any]:
        values = self.matching(named)
        if self.found and not values:
            raise InputError(
                f"The {what} {named!r} is not in column {self.name!r}, which holds "
                f"{listing(self.found)}{f' ({_legend(self.labels)})' if self.labels else ''}."
            )
        return values

    def others(self, events: list[Any], censored: object) -> list[Any]:
        """The values that are named neither as events nor as censored.

        Without ``censored``, one such value is plainly no event. Any more are refused, since each
        may be an event that competes.
        """
        none = self.matching(*as_values(censored))
        if both := [value for value in events if value in none]:
            raise InputError(f"In column {self.name!r}, {both[0]!r} is both an event and censored.")
        others = [value for value in self.found if value not in events and value not in none]
        if len(others) > (0 if as_values(censored) else 1):
            raise InputError(
                f"Column {self.name!r} holds {listing(others)} besides {listing(events + none)}. "
                "Name each value that only ends follow-up with censored=. One that rules the event "
                "out, such as death, competes with it: use cm.CompetingEvents. Censoring that "
                "would count its subjects among those who may be cured. Empty a cell that is "
                "unknown."
            )
        return others


def _value_labels(column: "pd.Series[Any]") -> dict[Any, str]:
    """The labels of a column's codes, if it came from Stata, SPSS or SAS."""
    return dict(column.attrs.get("value_labels", {}).get(column.name, {}))


def _refuse_censoring_flag(column: "pd.Series[Any]") -> None:
    """Take 1 for the event only if neither the column's name nor its labels suggest otherwise."""
    every = _value_labels(column)
    labels = {code: every[code] for code in (0, 1) if code in every}
    denial = f"{_CENSORED_WORDS}|{_NEGATIVE_WORDS}"
    denials = [code for code in labels if _says(denial, labels[code])]
    if labels and denials != [0]:
        doubt = f"is labelled {_legend(labels)}, so 1 may not be the event"
    elif _says(_CENSORED_WORDS, column.name):
        doubt = "is named like a censoring flag, in which 1 or true means no event"
    else:
        return
    raise InputError(
        f"Column {column.name!r} {doubt}. Say which value is the event with event_value=: "
        + ("its code or its label." if labels else "0 if 1 means censored, and otherwise 1.")
    )


def _says(pattern: str, text: object) -> bool:
    """Search the words of a name, which may be joined as in isAlive or is_alive."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", str(text))
    return re.search(pattern, words.casefold()) is not None


def _key(value: object) -> str:
    return fold(str(value)).removesuffix(".0")


def _legend(labels: Mapping[Any, str]) -> str:
    return ", ".join(f"{_key(code)} = {label}" for code, label in labels.items())

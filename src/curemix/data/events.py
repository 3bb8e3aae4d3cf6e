"""Which rows of an event column are events."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats
from curemix.data.column_names import fold
from curemix.errors import InputError, listing

# Words for having had no event. In failcens and censrec, two classic trials' names, 1 is an event.
_CENSORED = (
    r"cnsr|(?<!un|li)(?<!fail)cens(?!rec|us)|alive|living|surviv(ed|or)|^cured$|^no event|\bfree$"
)
# The whole of a value that cannot name an event, as "living donor" or "death, no relapse" can.
_NO_EVENT = r"^(0|false|no|none|no event|event.free|censor(ed)?|alive|open|active|current)$"
_NEGATIVE = r"\b(no|not|none|never|false|without|free)\b"


def read_events(column: "pd.Series[Any]", event_value: object, censored: object = None) -> Floats:
    """1 for an event, 0 for a censored row, and NaN for an empty cell."""
    labels = _value_labels(column)
    if event_value is None and censored is None and column.dtype.kind in "biuf":
        values = column.to_numpy(dtype=float, na_value=np.nan)
        if ((values == 0) | (values == 1) | np.isnan(values)).all():
            _refuse_censoring_flag(column.name, labels)
            return values
    found = _values_in(column)
    none = _all_matching(found, as_values(censored), labels)
    if pd.api.types.is_list_like(event_value):
        raise InputError(f"event_value must be a single value, not {event_value!r:.60}.")
    if event_value is None:
        if not all(value in (0, 1) for value in found):
            raise InputError(
                f"Column {column.name!r} must code events as 0/1 or true/false, but holds "
                f"{listing(found)}. Say which value is the event with event_value=."
            )
        if not none:
            _refuse_censoring_flag(column.name, labels)
        events = [0] if 1 in none else [1]
    else:
        events = _matching(found, event_value, labels)
        if found and not events:
            raise InputError(
                f"The event value {event_value!r} is not in column {column.name!r}, "
                f"which holds {listing(found)}{f' ({_legend(labels)})' if labels else ''}."
            )
    _refuse_unaccounted(column, [value for value in found if value in events], censored)
    return np.where(column.isna(), np.nan, column.astype(object).isin(events))


def as_values(censored: Any) -> tuple[Any, ...]:
    """One value, several or None, as a tuple."""
    if censored is None:
        return ()
    return tuple(censored) if pd.api.types.is_list_like(censored) else (censored,)


def censored_beside(
    column: "pd.Series[Any]", events: Sequence[Any], censored: object
) -> tuple[Any, ...]:
    """The values that mean none of these competing events: as given, or one that says so."""
    found, labels = _values_in(column), _value_labels(column)
    each = [value for event in events for value in _matching(found, event, labels)]
    if len(set(each)) < len(each):
        raise InputError(f"Two of the events {listing(events)} are one value of {column.name!r}.")
    if lacking := [event for event in events if not _matching(found, event, labels)]:
        raise InputError(
            f"The event {lacking[0]!r} is not in column {column.name!r}, which holds "
            f"{listing(found)}{f' ({_legend(labels)})' if labels else ''}."
        )
    _refuse_unaccounted(column, each, censored)
    if given := as_values(censored):
        return given
    rest = tuple(value for value in found if value not in each)
    if rest and not _says(_NO_EVENT, _key(labels.get(rest[0], rest[0]))):
        raise InputError(
            f"Column {column.name!r} holds {rest[0]!r} besides {listing(each)}. If it only ends "
            "follow-up, name it with censored=. If it rules the others out, make it one of the "
            "events of cm.CompetingEvents."
        )
    return rest


def is_event(column: "pd.Series[Any]", event_value: object) -> Bools:
    """The rows that hold a value already settled as the event, with no check of the others."""
    value = 1 if event_value is None else event_value
    events = _matching(column.dropna().unique().tolist(), value, _value_labels(column))
    return column.astype(object).isin(events).to_numpy(dtype=bool)


def is_label(text: str, column: "pd.Series[Any]") -> bool:
    return _key(text) in map(_key, _value_labels(column).values())


def _values_in(column: "pd.Series[Any]") -> list[Any]:
    return sorted(column.dropna().unique().tolist(), key=str)


def _all_matching(found: list[Any], values: Sequence[Any], labels: Mapping[Any, str]) -> list[Any]:
    return [match for value in values for match in _matching(found, value, labels)]


def _refuse_unaccounted(column: "pd.Series[Any]", events: list[Any], censored: object) -> None:
    """One other value is plainly no event. Of several, any may be an event that competes."""
    found = _values_in(column)
    none = _all_matching(found, as_values(censored), _value_labels(column))
    if both := [value for value in events if value in none]:
        raise InputError(f"In column {column.name!r}, {both[0]!r} is both an event and censored.")
    others = [value for value in found if value not in events and value not in none]
    if len(others) > (0 if as_values(censored) else 1):
        raise InputError(
            f"Column {column.name!r} holds {listing(others)} besides {listing([*events, *none])}. "
            "Name each value that only ends follow-up with censored=. One that rules the event "
            "out, such as death, competes with it: use cm.CompetingEvents. Censoring that would "
            "count its subjects among those who may be cured. Empty a cell that is unknown."
        )


def _value_labels(column: "pd.Series[Any]") -> Mapping[Any, str]:
    """The labels of a column's codes, if it came from Stata, SPSS or SAS."""
    labels: Mapping[Any, str] = column.attrs.get("value_labels", {}).get(column.name, {})
    return labels


def _refuse_censoring_flag(name: object, labels: Mapping[Any, str]) -> None:
    """Take 1 for the event only if the name does not deny it, and any labels bear it out."""
    labels = {code: labels[code] for code in (0, 1) if code in labels}
    denials = [code for code in labels if _says(f"{_CENSORED}|{_NEGATIVE}", labels[code])]
    if labels and denials != [0]:
        doubt = f"is labelled {_legend(labels)}, so 1 may not be the event"
    elif _says(_CENSORED, name):
        doubt = "is named like a censoring flag, in which 1 or true means no event"
    else:
        return
    raise InputError(
        f"Column {name!r} {doubt}. Say which value is the event with event_value=: "
        + ("its code or its label." if labels else "0 if 1 means censored, and otherwise 1.")
    )


def _says(pattern: str, text: object) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", str(text))
    return re.search(pattern, words.casefold()) is not None


def _matching(found: list[Any], event_value: object, labels: Mapping[Any, str]) -> list[Any]:
    """The values meant, in any letter case. A column may hold either codes or their labels."""
    key = _key(event_value)
    pairs = ({_key(code), _key(label)} for code, label in labels.items())
    meant = {key}.union(*(pair for pair in pairs if key in pair))
    return [value for value in found if value == event_value or _key(value) in meant]


def _key(value: object) -> str:
    return fold(str(value)).removesuffix(".0")


def _legend(labels: Mapping[Any, str]) -> str:
    return ", ".join(f"{_key(code)} = {label}" for code, label in labels.items())

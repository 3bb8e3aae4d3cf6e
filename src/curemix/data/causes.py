"""The same rows, read once for each of several competing events."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats, Ints
from curemix.data.events import as_values, censored_beside
from curemix.data.outcome import Outcome, read_alike
from curemix.data.sample import Sample, column_of, gather
from curemix.errors import CuremixWarning, InputError, listing, unknown

_REFUSED = {
    "upper": (
        "Competing events need exact times: within an interval, the causes' likelihoods do not "
        "factorise. Leave out upper=, or fit one CureModel to the time of any event."
    ),
    "expected_hazard": "expected_hazard= stands for the other causes where they are not recorded. "
    "Here they are: leave it out, or fit one CureModel to death from any cause.",
    "background": "A life table stands for the other causes where they are not recorded. "
    "Here they are: leave it out, or fit one CureModel to death from any cause.",
    "external": "External counts do not say which event came, so competing events cannot take "
    "them. Leave out external=, or fit one CureModel to the time of any event.",
    "event_value": "The events are those that the models are named by, so leave out event_value=.",
}


@dataclass(frozen=True)
class CauseSamples:
    """A sample for each event, in which the other events are censored."""

    causes: dict[Any, Sample]

    @property
    def first(self) -> Sample:
        return next(iter(self.causes.values()))

    @property
    def outcomes(self) -> list[Outcome]:
        return [sample.outcome for sample in self.causes.values()]

    @property
    def censored(self) -> tuple[Any, ...]:
        """The values of the event column that mean no event."""
        return self.first.roles.censored[len(self.causes) - 1 :]

    @property
    def which(self) -> Ints:
        """The position of each row's event; 0 for a censored row too."""
        return np.asarray(np.argmax([outcome.event for outcome in self.outcomes], axis=0))

    @property
    def any_event(self) -> Sample:
        event = np.logical_or.reduce([outcome.event for outcome in self.outcomes])
        return replace(self.first, outcome=replace(self.first.outcome, event=event))

    def take(self, rows: Ints, weights: Floats | None = None) -> Self:
        return type(self)({event: one.take(rows, weights) for event, one in self.causes.items()})


def events_meant(events: Sequence[Any], cause: Any) -> Bools:
    """Which of a model's competing events ``cause=`` names. Only a list pools them."""
    named = as_values(cause)
    if named and not events:
        raise InputError("cause= is for a fitted CompetingEvents. Here there is one event.")
    if events and not named:
        raise InputError(
            f"These events compete, so say which is meant with cause=: {listing(events)}. A list "
            "of them counts as one event."
        )
    for one in named:
        if one not in events:
            raise unknown("event", one, events)
    return np.array([event in named for event in events], dtype=bool)


def gather_causes(
    frame: pd.DataFrame,
    covariates: Iterable[str],
    events: Sequence[Any],
    y: Any = None,
    *,
    censored: Any = None,
    **outcome: Any,
) -> CauseSamples:
    """`gather`, for an event column that holds these values."""
    for name, why in _REFUSED.items():
        if outcome.pop(name, None) is not None:
            raise InputError(why)
    if y is not None or outcome.get("event") is None:
        raise InputError(
            "Give competing events as time= and event=, which says which event it was."
        )
    column = column_of(frame, outcome["event"], "event")
    rest = censored_beside(column, events, censored)
    covariates = list(covariates)

    def read(event: Any) -> Sample:
        others = (*(other for other in events if other != event), *rest)
        return gather(frame, covariates, event_value=event, censored=others, **outcome)

    first = {events[0]: read(events[0])}
    with warnings.catch_warnings(action="ignore", category=CuremixWarning):  # said once is enough
        causes = first | {event: read(event) for event in events[1:]}
    pairs = zip(causes.items(), read_alike([one.outcome for one in causes.values()]), strict=True)
    return CauseSamples({event: replace(one, outcome=alike) for (event, one), alike in pairs})

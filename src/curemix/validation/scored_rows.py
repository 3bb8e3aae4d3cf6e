"""The rows that a metric judges: their outcome, their subgroups, and their predictions."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline

from curemix.arrays import Bools, Floats, Ints
from curemix.data.columns import as_frame, refuse_gaps, require_same_index
from curemix.data.nonparametric import kaplan_meier
from curemix.data.outcome import Outcome
from curemix.data.paths import groups_of, require_one_a_subject
from curemix.data.sample import EVENT, Roles, Sample, column_of, events_meant, gather
from curemix.errors import InputError
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.prediction import Predictions, curves_of
from curemix.models.request import Request, as_times

MOST_SCORED_TIMES = 1000


@dataclass(frozen=True)
class ScoredRows:
    """``survival`` gives every row's predicted survival at a time, and ``groups`` its subgroup.

    Where events compete, the outcome is of any, and ``survival`` is of not having had the one that
    is judged. ``diverted`` marks the rows that had another.
    """

    outcome: Outcome
    roles: Roles
    survival: Callable[[float], Floats]
    diverted: Bools
    converged: bool
    groups: "pd.Series[Any] | None" = None

    def take(self, rows: Ints) -> tuple[Outcome, Bools]:
        """Some rows' outcome, and which of them had an event that competes."""
        return self.outcome.take(rows), self.diverted[rows]

    def parts(self) -> dict[Hashable, Ints]:
        """Each subgroup's rows; without subgroups, all the rows under the label None."""
        everyone = np.arange(len(self.outcome))
        return {None: everyone} if self.groups is None else dict(subgroups(self.groups))


def read_scored(
    model: Any, data: Any, y: Any, times: Floats | None, by: Any, outcome: dict[str, Any]
) -> ScoredRows:
    """Read the arguments that the metrics share. ``model`` may be predicted survival itself."""
    frame, outcome = as_frame(data), dict(outcome)
    curves, seen = unwrap(model, data) if is_model(model) else (None, None)
    meant = events_meant(curves.events if curves else [EVENT], outcome.pop("cause", None))
    sample = curves.sample(seen, y, **outcome) if curves else gather(frame, [], y, **outcome)
    if curves is None:
        survival = _from_numbers(model, frame, sample, times)
    elif sample.history is None:
        survival = _survival_of(curves, sample.frame, meant, times)
    else:
        raise InputError(
            "This score needs each subject's survival at a horizon, and these covariates change "
            "and are known only up to the event. Use model.score or cm.compare, or give one row a "
            "subject, with the first values."
        )
    groups = groups_in(sample, by, frame, seen)
    diverted = sample.outcome.event & ~meant[sample.which]
    converged = curves is None or curves.converged_
    return ScoredRows(sample.outcome, sample.roles, survival, diverted, converged, groups)


def _survival_of(
    curves: FittedCurves, frame: pd.DataFrame, meant: Bools, times: Floats | None
) -> Callable[[float], Floats]:
    """Each row's probability of having had none of the events ``meant``, at one time."""
    if isinstance(curves, FittedModel):  # it predicts quickly, so one time is held at once
        survival = curves.survival_of(frame)
        return lambda time: survival(curves.rounding.passed(np.full((1, 1), time)), None)[:, 0]

    def columns(at: Floats) -> Floats:
        shares = curves.shares(Request(frame), at[None], recorded=True)
        return np.transpose(shares[-1] if meant.all() else 1 - shares[:-1][meant].sum(axis=0))

    if times is None:
        return lambda time: columns(np.array([time]))[0]
    # A cumulative incidence is an integral from 0, so all the times cost no more than the last.
    return dict(zip(times.tolist(), columns(times), strict=True)).__getitem__


def is_model(model: Any) -> bool:
    """Whether it predicts, where predictions themselves could have been given."""
    return isinstance(model, Predictions | FittedCurves) or hasattr(model, "fit")


def unwrap(model: Any, data: Any) -> tuple[FittedCurves, Any]:
    """The curves at the end of any searches and pipelines, and the table as they see it."""
    if hasattr(model, "best_estimator_"):
        return unwrap(model.best_estimator_, data)
    if isinstance(model, Pipeline):
        return unwrap(model[-1], model[:-1].transform(data) if len(model) > 1 else data)
    return curves_of(model), data


def one_event(model: Any, data: Any, y: Any, **outcome: Any) -> tuple[FittedCurves, Sample]:
    """The curves and the rows for a check that cannot tell competing events apart."""
    curves, seen = unwrap(model, data)
    own = f".models_[{curves.events[0]!r}]"
    curves.require_two_states(f"This check is of one event. Give its model, such as {own}.")
    return curves, curves.sample(seen, y, **outcome)


def read_times(times: ArrayLike | None) -> Floats:
    values = np.empty(0) if times is None else as_times(times, "times")
    if not (len(values) and np.isfinite(values).all()):
        raise InputError(f"times must be one or more finite times, not {times!r:.60}.")
    if len(values) > MOST_SCORED_TIMES:
        raise InputError(
            f"There are {len(values):,} times, and the limit is {MOST_SCORED_TIMES:,}."
        )
    if len(np.unique(values)) < len(values):
        raise InputError(f"times holds the same time twice: {times!r:.60}.")
    return values


def require_right_censored(outcome: Outcome, what: str, allowed: tuple[str, ...] = ()) -> None:
    if roles := [role for role in outcome.special if role not in allowed]:
        raise InputError(
            f"{what} cannot allow for {roles[0]}=. Judge such a model by its held-out "
            "log-likelihood, with model.score or cm.compare."
        )


def require_follow_up(outcome: Outcome, times: Floats) -> None:
    if not kaplan_meier(outcome, censoring=True).before(times.max()) > 0:
        raise InputError(
            f"Nobody was followed to time {times.max():g}: follow-up ends at "
            f"{outcome.time.max():g}. Choose an earlier horizon."
        )


def row_values(
    source: Any, name: str, data: Any, sample: Sample, seen: Any = None
) -> "pd.Series[Any]":
    """A column, or one value for each row of ``data``, on the rows that the sample kept.

    ``name`` is the argument that gave it. ``seen`` is what a pipeline made of the table, if any.
    """
    values = column_of(frame := as_frame(data), source, name)
    require_one_a_subject(values, frame, sample, f"{name}=")
    return values.iloc[kept_rows(frame if seen is None else as_frame(seen), sample)]


def row_labels(source: Any, name: str, data: Any, sample: Sample) -> "pd.Series[Any]":
    """As `row_values`, where none may be missing."""
    labels = row_values(source, name, data, sample)
    refuse_gaps(labels, f"a value for {name}= in every row")
    return labels


def groups_in(sample: Sample, by: Any, data: Any, seen: Any = None) -> "pd.Series[Any] | None":
    """The subgroup of each of a sample's rows, if ``by`` is given."""
    return None if by is None else row_values(by, "by", data, sample, seen)


def subgroups(groups: "pd.Series[Any]") -> Iterator[tuple[Hashable, Ints]]:
    """Each subgroup's label and rows. Rows that lack a label are a subgroup too."""
    yield from groups_of(groups).items()
    if groups.hasnans:
        yield "(missing)", np.flatnonzero(groups.isna())


def kept_rows(frame: pd.DataFrame, sample: Sample) -> Ints:
    """Where the sample's rows are in the table that it was gathered from."""
    if len(sample) == len(frame):
        return np.arange(len(frame))
    if not frame.index.is_unique:
        raise InputError(
            "Some rows were left out, and the table's index has repeated labels, so the others "
            "cannot be matched up. Call reset_index(drop=True) on it first."
        )
    return np.asarray(frame.index.get_indexer(sample.frame.index))


def _from_numbers(
    predicted: Any, frame: pd.DataFrame, sample: Sample, times: Floats | None
) -> Callable[[float], Floats]:
    """Without ``times`` the numbers only rank the rows, so they need not be probabilities."""
    count = 1 if times is None else len(times)
    if isinstance(predicted, pd.Series | pd.DataFrame):
        require_same_index(frame.index, predicted.index, "the predictions")
    try:
        values = np.asarray(predicted, dtype=float)
    except (TypeError, ValueError):
        raise InputError(
            f"Expected a fitted CureModel or predicted survival, not {predicted!r:.60}."
        ) from None
    values = values[:, None] if values.ndim == 1 else values
    if values.shape not in ((), (len(frame), count)):
        raise InputError(
            f"The predictions have shape {values.shape}, but need a row for each of the "
            f"{len(frame):,} rows and a column for each of the {count} times."
        )
    labelled = isinstance(predicted, pd.DataFrame) and predicted.columns.name == "time"
    if labelled and times is not None and not np.array_equal(predicted.columns, times):
        raise InputError(f"The predictions are for times {predicted.columns.tolist()}.")
    values = np.broadcast_to(values, (len(frame), count))[kept_rows(frame, sample)]
    if np.isnan(values).any():
        raise InputError(f"Row {sample.frame.index[np.isnan(values).any(1)][0]} has no prediction.")
    if times is None:
        return lambda time: values[:, 0]
    if (wrong := (values < 0) | (values > 1)).any():
        raise InputError(f"Predicted survival must lie between 0 and 1, not {values[wrong][0]:g}.")
    return dict(zip(times.tolist(), values.T, strict=True)).__getitem__

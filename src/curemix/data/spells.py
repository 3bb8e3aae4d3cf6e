"""Every stretch of time over which a subject's hazard accrues, as one flat table.

Its rows are each subject's last row, in the subjects' order, and then the earlier rows.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from curemix.arrays import Floats, Ints
from curemix.data.covariates import Covariates
from curemix.data.episodes import Episodes, Spans
from curemix.data.outcome import Outcome


@dataclass(frozen=True)
class Spells:
    """A subject's ``first`` row is carried back to 0, to stand for the time before entry."""

    subject: Ints
    start: Floats
    stop: Floats
    first: Ints

    @classmethod
    def of(cls, outcome: Outcome, covariates: Covariates) -> Self:
        count = len(outcome)
        if covariates.episodes is None:
            return cls(np.arange(count), np.zeros(count), outcome.time, np.arange(count))
        spans = covariates.episodes.spans
        first = np.where(spans.counts > 0, count + spans.firsts, np.arange(count))
        start = np.append(spans.last_start, spans.start)
        start[first] = 0.0
        return cls(owners(covariates), start, np.append(outcome.time, spans.stop), first)

    def between(self, lower: Floats, upper: Floats) -> tuple[Ints, Floats, Floats]:
        """The rows that reach between each subject's two times, cut to them.

        The last row's covariates hold for as long as need be.
        """
        stop = np.append(np.full(len(upper), np.inf), self.stop[len(upper) :])
        start = np.maximum(self.start, lower[self.subject])
        stop = np.minimum(stop, upper[self.subject])
        rows = np.flatnonzero(stop > start)
        return rows, start[rows], stop[rows]

    def shares(self, weights: Floats) -> Floats:
        """Each subject's weight, shared among its rows by their lengths."""
        lengths = np.maximum(self.stop - self.start, np.finfo(float).tiny)
        return weights[self.subject] * (lengths / np.bincount(self.subject, lengths)[self.subject])


def first_rows(outcome: Outcome, covariates: Covariates) -> Covariates:
    """What was known of each subject at the start. Later rows depend on how long it lasted."""
    if covariates.episodes is None:
        return covariates
    first = Spells.of(outcome, covariates).first
    latency, shape = timing_columns(covariates)
    return Covariates(covariates.incidence, latency[first], shape[first])


def cut_short(outcome: Outcome, covariates: Covariates, end: float) -> tuple[Outcome, Covariates]:
    """The rows as they were known at an earlier time."""
    covariates, stop = _rows_before(outcome, covariates, end)
    event, time = outcome.event & (outcome.end <= end), np.minimum(stop, end)
    upper = None if outcome.upper is None else np.where(event, outcome.upper, time)
    entry = None if outcome.entry is None else np.minimum(outcome.entry, end)
    return replace(outcome, time=time, event=event, upper=upper, entry=entry), covariates


def _rows_before(outcome: Outcome, covariates: Covariates, end: float) -> tuple[Covariates, Floats]:
    """Without the rows that start at ``end`` or later, and when each subject's last then stops."""
    if covariates.episodes is None:
        return covariates, outcome.time
    spells, spans = Spells.of(outcome, covariates), covariates.episodes.spans
    count, start = len(outcome), np.append(spans.last_start, spans.start)
    begun = np.bincount(spans.subject[spans.start < end], minlength=count)
    is_own = (spans.last_start < end) | (begun == 0)
    last = np.where(is_own, np.arange(count), count + spans.firsts + begun - 1)
    earlier = count + np.flatnonzero(spans.start < start[last][spans.subject])
    kept = Spans(spells.subject[earlier], start[earlier], spells.stop[earlier], start[last])
    latency, shape = timing_columns(covariates)
    episodes = Episodes(kept, latency[earlier], shape[earlier]) if len(earlier) else None
    return Covariates(covariates.incidence, latency[last], shape[last], episodes), spells.stop[last]


def owners(covariates: Covariates) -> Ints:
    """Each row's subject."""
    own, episodes = np.arange(len(covariates)), covariates.episodes
    return own if episodes is None else np.append(own, episodes.spans.subject)


def rows_of(covariates: Covariates, subjects: Ints) -> Ints:
    """Where the rows of these subjects are, in the order that `take` gives them."""
    if covariates.episodes is None:
        return subjects
    return np.append(subjects, len(covariates) + covariates.episodes.spans.take(subjects)[1])


def timing_columns(covariates: Covariates) -> tuple[Floats, Floats]:
    """The latency's and the shape's columns, in every row."""
    latency, shape, episodes = covariates.latency, covariates.shape, covariates.episodes
    if episodes is None:
        return latency, shape
    return np.vstack([latency, episodes.latency]), np.vstack([shape, episodes.shape])


def without_shape(covariates: Covariates) -> Covariates:
    return with_columns(covariates, shape=timing_columns(covariates)[1][:, :0])


def with_columns(covariates: Covariates, **parts: Floats) -> Covariates:
    """With other columns in some parts; in the latency and the shape, for every row."""
    count, episodes = len(covariates), covariates.episodes
    if episodes is not None:
        earlier = {name: one[count:] for name, one in parts.items() if name != "incidence"}
        episodes = replace(episodes, **earlier)  # type: ignore[arg-type]
    own = {name: one[:count] for name, one in parts.items()}
    return replace(covariates, **own, episodes=episodes)

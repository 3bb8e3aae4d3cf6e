"""The covariates of each part as plain arrays, and the spells of time over which they hold.

Where a function speaks of every row, the order is each subject's last row, and then the earlier
rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from curemix.arrays import Bools, Floats, Ints
from curemix.data.outcome import Outcome


@dataclass(frozen=True)
class RowSpans:
    """When each subject's rows began and ended, apart from the last, which is the subject's own.

    Attributes
    ----------
    subject, start, stop
        For each earlier row, in order of subject and then of time: its subject's position, and the
        stretch (start, stop] that it covers.
    last_start
        For each subject, where the last row starts. With no earlier row, that is the entry.
    """

    subject: Ints
    start: Floats
    stop: Floats
    last_start: Floats

    def __len__(self) -> int:
        return len(self.subject)

    @cached_property
    def counts(self) -> Ints:
        """How many earlier rows each subject has."""
        return np.bincount(self.subject, minlength=len(self.last_start))

    @cached_property
    def firsts(self) -> Ints:
        """Where each subject's earlier rows begin, if there are any."""
        return np.cumsum(self.counts) - self.counts

    def take(self, rows: Ints | Bools | slice) -> tuple["RowSpans", Ints]:
        """Those of some subjects, who may repeat, and where their earlier rows were."""
        counts = self.counts[rows]
        subject = np.repeat(np.arange(len(counts)), counts)
        kept = np.arange(len(subject)) + (self.firsts[rows] - np.cumsum(counts) + counts)[subject]
        return RowSpans(subject, self.start[kept], self.stop[kept], self.last_start[rows]), kept


@dataclass(frozen=True)
class Episodes:
    """The earlier rows as arrays: their spans, and their covariates in the subjects' coding."""

    spans: RowSpans
    latency: Floats
    shape: Floats

    def take(self, rows: Ints | Bools | slice) -> Self:
        spans, kept = self.spans.take(rows)
        return replace(self, spans=spans, latency=self.latency[kept], shape=self.shape[kept])


@dataclass(frozen=True)
class Covariates:
    """One standardised matrix a part, a row a subject, without the constant.

    Where a subject has several rows, these are the last one's, and ``episodes`` has the others.
    """

    incidence: Floats
    latency: Floats
    shape: Floats
    episodes: Episodes | None = None

    def __len__(self) -> int:
        return len(self.incidence)

    @property
    def matrices(self) -> tuple[Floats, Floats, Floats]:
        return self.incidence, self.latency, self.shape

    @property
    def last_rows(self) -> Self:
        """As if each subject's last values had always held."""
        return replace(self, episodes=None)

    @property
    def earlier_rows(self) -> Self:
        """The episodes, each as if it were a subject."""
        if (episodes := self.episodes) is None:
            return self.take(slice(0))
        return type(self)(self.incidence[episodes.spans.subject], episodes.latency, episodes.shape)

    @property
    def every_row(self) -> Self:
        """The last rows and then the earlier ones, centred, to see which columns vary together."""
        if self.episodes is None:
            return self
        pairs = zip(self.matrices, self.earlier_rows.matrices, strict=True)
        incidence, latency, shape = (both - both.mean(axis=0) for both in map(np.vstack, pairs))
        return type(self)(incidence, latency, shape)

    @property
    def row_keys(self) -> Floats:
        """A few columns that tell rows apart, for dealing them into folds."""
        return np.column_stack([one @ np.cos(np.arange(one.shape[1])) for one in self.matrices])

    def take(self, rows: Ints | Bools | slice) -> Self:
        episodes = None if self.episodes is None else self.episodes.take(rows)
        return type(self)(self.incidence[rows], self.latency[rows], self.shape[rows], episodes)


@dataclass(frozen=True)
class Spells:
    """Every row's subject and its stretch (start, stop], as in counting-process data.

    A subject's ``first`` row is carried back to 0, to stand for the time before entry.
    """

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
    """The data as they were known at an earlier time, with everyone censored at ``end``."""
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
    kept = RowSpans(spells.subject[earlier], start[earlier], spells.stop[earlier], start[last])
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

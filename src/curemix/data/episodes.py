"""The earlier rows of subjects whose covariates change, or whose follow-up has gaps."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from curemix.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Spans:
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
        """Of each subject's earlier rows."""
        return np.bincount(self.subject, minlength=len(self.last_start))

    @cached_property
    def firsts(self) -> Ints:
        """Where each subject's earlier rows begin, if there are any."""
        return np.cumsum(self.counts) - self.counts

    def take(self, rows: Ints | Bools | slice) -> tuple["Spans", Ints]:
        """Those of some subjects, who may repeat, and where their earlier rows were."""
        counts = self.counts[rows]
        subject = np.repeat(np.arange(len(counts)), counts)
        kept = np.arange(len(subject)) + (self.firsts[rows] - np.cumsum(counts) + counts)[subject]
        return Spans(subject, self.start[kept], self.stop[kept], self.last_start[rows]), kept


@dataclass(frozen=True)
class Episodes:
    """The earlier rows as arrays: their spans, and their covariates in the subjects' coding."""

    spans: Spans
    latency: Floats
    shape: Floats

    def take(self, rows: Ints | Bools | slice) -> Self:
        spans, kept = self.spans.take(rows)
        return replace(self, spans=spans, latency=self.latency[kept], shape=self.shape[kept])

"""The covariates of each part, as plain arrays."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from curemix.arrays import Bools, Floats, Ints
from curemix.data.episodes import Episodes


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

"""The covariates of each part, as plain arrays."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from curemix.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Covariates:
    """One standardised matrix a part, a row a subject, without the constant."""

    incidence: Floats
    latency: Floats
    shape: Floats

    def __len__(self) -> int:
        return len(self.incidence)

    @property
    def row_keys(self) -> Floats:
        """A few columns that tell rows apart, for dealing them into folds."""
        matrices = self.incidence, self.latency, self.shape
        return np.column_stack([one @ np.cos(np.arange(one.shape[1])) for one in matrices])

    def take(self, rows: Ints | Bools | slice) -> Self:
        return type(self)(self.incidence[rows], self.latency[rows], self.shape[rows])

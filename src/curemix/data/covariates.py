"""The covariates of each part, as plain arrays."""

from dataclasses import dataclass
from typing import Self

from curemix.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Covariates:
    """One standardised matrix a part, a row a subject, without the constant."""

    incidence: Floats
    latency: Floats
    shape: Floats

    def __len__(self) -> int:
        return len(self.incidence)

    def take(self, rows: Ints | Bools | slice) -> Self:
        return type(self)(self.incidence[rows], self.latency[rows], self.shape[rows])

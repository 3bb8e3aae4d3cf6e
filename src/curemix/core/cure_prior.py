"""What a user knows of the mean cure fraction."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np

from curemix.arrays import Floats
from curemix.errors import InputError

_EDGE = 1e-9


@dataclass(frozen=True)
class CurePrior:
    """A frozen distribution of `scipy.stats`, or a number that fixes the cure fraction."""

    given: Any

    @classmethod
    def of(cls, given: Any) -> Self | None:
        if given is None:
            return None
        prior = cls(given)
        if prior.is_fixed:
            is_share = 0 < given < 1
        else:
            is_share = hasattr(given, "kwds") and hasattr(given, "logpdf")
            is_share = is_share and given.cdf(1) - given.cdf(0) > 0.5
        if not is_share:
            raise InputError(
                "cure_prior takes a number between 0 and 1, such as 0.4, or a distribution of one, "
                f"such as scipy.stats.beta(8, 12); not {prior}. For no cure, use structure='none'."
            )
        return prior

    @property
    def is_fixed(self) -> bool:
        return isinstance(self.given, Real)

    def quantiles(self, shares: Floats) -> Floats:
        """Of the part that lies between 0 and 1."""
        if self.is_fixed:
            return np.full(len(shares), float(self.given))
        below, within = self.given.cdf([0, 1])
        return np.asarray(self.given.ppf(below + shares * (within - below)).clip(_EDGE, 1 - _EDGE))

    def __str__(self) -> str:
        if not hasattr(self.given, "kwds"):
            return f"{self.given!r:.60}"
        named = (f"{name}={value}" for name, value in self.given.kwds.items())
        return f"{self.given.dist.name}({', '.join([*map(str, self.given.args), *named])})"

"""The user's prior on the mean cure fraction."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import special

from curemix.arrays import Floats
from curemix.errors import InputError

# A prior is tabulated at this many cure fractions, between its quantiles at this probability.
_PRIOR_POINTS, _PRIOR_TAIL = 1000, 1e-20
# How near to 0 or 1 they may come.
_PRIOR_EDGE = 1e-5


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

    @property
    def points(self) -> tuple[Floats, Floats]:
        """Cure fractions that are even in their log odds, and the log of the mass at each."""
        if self.is_fixed:
            return np.array([float(self.given)]), np.zeros(1)
        ends = self.given.ppf(_PRIOR_TAIL), self.given.isf(_PRIOR_TAIL)
        low, high = special.logit(np.clip(ends, _PRIOR_EDGE, 1 - _PRIOR_EDGE))
        cures = special.expit(np.linspace(low, high, _PRIOR_POINTS))
        return cures, self.log_density(cures)

    def log_density(self, cures: Floats | float) -> Floats:
        """Of the log odds of cure."""
        return np.asarray(self.given.logpdf(cures) + np.log(cures * (1 - cures)))

    def __str__(self) -> str:
        if not hasattr(self.given, "kwds"):
            return f"{self.given!r:.60}"
        named = (f"{name}={value}" for name, value in self.given.kwds.items())
        return f"{self.given.dist.name}({', '.join([*map(str, self.given.args), *named])})"

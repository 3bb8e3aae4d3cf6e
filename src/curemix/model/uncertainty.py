"""What intervals, contrasts and draws ask of any kind of uncertainty."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np
from scipy import special

from curemix.arrays import Bools, Floats

if TYPE_CHECKING:
    from curemix.model.fitted_curves import FittedCurves

Function: TypeAlias = Callable[["FittedCurves"], Floats]


@dataclass(frozen=True)
class Scale:
    """A rising map from a quantity's range to the whole line, and its inverse."""

    to: Callable[[Floats], Floats]
    back: Callable[[Floats], Floats]


LOG = Scale(np.log, np.exp)
LOGIT = Scale(special.logit, special.expit)
LOG_LOG = Scale(lambda share: -np.log(-np.log(share)), lambda value: np.exp(-np.exp(-value)))


def bounded(low: Floats | float, high: Floats | float) -> Scale:
    """The logit scale, stretched to this range."""
    return Scale(
        lambda value: special.logit(np.clip((value - low) / (high - low), 0, 1)),
        lambda value: low + (high - low) * special.expit(value),
    )


@dataclass(frozen=True)
class Estimand:
    """A function of the curves whose limits are wanted, and what is known of it.

    Attributes
    ----------
    scale
        On which its estimate is nearest to normal.
    times
        If given, the only ones at which it looks at the latency.
    observed
        Which of its values the data show directly, as they do survival during follow-up.
    variance, resampled
        For an average over rows that are a sample: the variance that this adds on the ``scale``,
        and the function over a new resample of them at each call.
    """

    function: Function
    scale: Scale
    times: Floats | None = None
    observed: Bools | bool = False
    variance: Floats | float = 0.0
    resampled: Function | None = None


class Uncertainty(Protocol):
    """Of some fitted curves."""

    @property
    def needs_slopes(self) -> bool:
        """Whether a function must be smooth in the parameters, as a quantile is not."""

    @property
    def copies(self) -> int:
        """About how many arrays of a function's values `limits` holds at once."""

    def draws(self, n: int, rng: np.random.Generator) -> Sequence["FittedCurves"]:
        """The curves as they might have come out, each with its own cure fraction."""

    def limits(self, estimand: Estimand, level: float) -> tuple[Floats, Floats]:
        """The lower and upper limit of each of a function's values."""

    def cure_limits(self, level: float) -> tuple[float, float]:
        """Of the training rows' cure fraction, taking the tail as true; NaN if there are none."""

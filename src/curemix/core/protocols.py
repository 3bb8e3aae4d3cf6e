"""What the likelihood asks of a parametric family, and what predictions ask of any latency."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol, Self, TypeAlias

from curemix.arrays import Floats
from curemix.core.jet import Jet
from curemix.data.covariates import Covariates
from curemix.data.rounding import Rounding

Ratio: TypeAlias = Literal["hazard", "time"]

# Stands for an infinite cumulative hazard: survival is exactly 0, and derivatives stay finite.
ENDED = 1e100


class Natural(NamedTuple):
    """A family's parameter under flexsurv's name, on the log scale if it must be positive."""

    name: str
    estimate: Jet
    logged: bool = True


class Family(Protocol):
    """A distribution of event times, in terms of a few unconstrained linear predictors.

    Latency covariates act on the first predictor, and shape covariates on the second.
    """

    @property
    def ratio(self) -> Ratio:
        """What exp(coefficient) is a ratio of."""

    @property
    def predictors(self) -> tuple[str, ...]:
        """The name of each linear predictor."""

    def placed(self, log_times: Floats, weights: Floats) -> Self:
        """The family, with anything that depends on the event times (knots) settled."""

    def start(self, centre: float, spread: float) -> tuple[float, ...]:
        """Predictors that roughly give log time this mean and standard deviation."""

    def cumulative(self, log_time: Floats, predictors: Sequence[Jet]) -> Jet:
        """The cumulative hazard H."""

    def log_slope(self, log_time: Floats, predictors: Sequence[Jet], cumulative: Jet) -> Jet:
        """log(dH / d log t), which is the log hazard plus log t."""

    def natural(self, predictors: Sequence[Jet]) -> list[Natural]: ...


class Latency(Protocol):
    """A fitted latency. ``times`` broadcast against a column of subjects."""

    @property
    def rounding(self) -> Rounding:
        """How the fit read the recorded times. Its own are the true ones."""

    @property
    def parameters(self) -> Floats:
        """The estimates, in the order of the fit's covariance matrix."""

    def moved(self, shift: Floats) -> Self:
        """The same latency at ``parameters + shift``."""

    def cumulative_hazard(self, covariates: Covariates, times: Floats) -> Floats: ...

    def log_hazard(self, covariates: Covariates, times: Floats) -> Floats: ...

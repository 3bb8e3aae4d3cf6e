"""The Gompertz family."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log
from typing import ClassVar, Self

from curemix.arrays import Floats
from curemix.latency.protocols import Natural, Ratio
from curemix.numerics import jet
from curemix.numerics.jet import Jet


@dataclass(frozen=True)
class Gompertz:
    """Hazard rate × exp(shape t).

    The shape is kept positive: below zero survival levels off, which is a second cure fraction.
    """

    ratio: ClassVar[Ratio] = "hazard"
    predictors: ClassVar[tuple[str, ...]] = ("log(rate)", "log(shape)")

    def placed(self, log_times: Floats, weights: Floats) -> Self:
        return self

    def start(self, centre: float, spread: float) -> tuple[float, ...]:
        return -centre - 0.8 * max(spread, 1.0), -centre - 2 * spread - log(spread)

    def cumulative(self, log_time: Floats, predictors: Sequence[Jet]) -> Jet:
        log_rate, log_shape = predictors
        log_growth = log_shape + log_time
        return jet.exp(log_rate - log_shape + jet.exp(log_growth) + jet.log1mexp_exp(log_growth))

    def log_slope(self, log_time: Floats, predictors: Sequence[Jet], cumulative: Jet) -> Jet:
        log_rate, log_shape = predictors
        return log_rate + jet.exp(log_shape + log_time) + log_time

    def natural(self, predictors: Sequence[Jet]) -> list[Natural]:
        return [Natural("shape", predictors[1]), Natural("rate", predictors[0])]

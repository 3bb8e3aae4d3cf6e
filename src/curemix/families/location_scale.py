"""Accelerated failure time families: log T = μ + σ W, for a standard distribution W."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import log, pi, sqrt
from typing import ClassVar, Self

import numpy as np

from curemix.arrays import Floats
from curemix.likelihood import jet
from curemix.likelihood.incidence import log_normal_hazard, log_normal_survival
from curemix.likelihood.jet import Jet
from curemix.likelihood.protocols import Formulas, Natural, Ratio

_SHAPE_AND_SCALE = {"shape": "EXP({1})", "scale": "EXP({0})"}
# (t/scale)^shape, short of overflow.
_POWER = "EXP(MIN({shape}*LN({t}/{scale}),600))"


@dataclass(frozen=True)
class LocationScale(ABC):
    """The predictors are μ and, unless a family says otherwise, log shape = −log σ."""

    ratio: ClassVar[Ratio] = "time"
    predictors: ClassVar[tuple[str, ...]] = ("log(scale)", "log(shape)")
    # Of W, for starting values.
    mean: ClassVar[float] = 0.0
    deviation: ClassVar[float] = 1.0

    @abstractmethod
    def standard_cumulative(self, w: Jet, predictors: Sequence[Jet]) -> Jet: ...

    @abstractmethod
    def standard_log_hazard(self, w: Jet, predictors: Sequence[Jet], cumulative: Jet) -> Jet: ...

    def log_precision(self, predictors: Sequence[Jet]) -> Jet:
        """−log σ."""
        return predictors[1]

    def placed(self, log_times: Floats, weights: Floats) -> Self:
        return self

    def start(self, centre: float, spread: float) -> tuple[float, ...]:
        sigma = spread / self.deviation
        return centre - self.mean * sigma, -log(sigma)

    def cumulative(self, log_time: Floats, predictors: Sequence[Jet]) -> Jet:
        return self.standard_cumulative(self._standardised(log_time, predictors), predictors)

    def log_slope(self, log_time: Floats, predictors: Sequence[Jet], cumulative: Jet) -> Jet:
        w = self._standardised(log_time, predictors)
        return self.standard_log_hazard(w, predictors, cumulative) + self.log_precision(predictors)

    def natural(self, predictors: Sequence[Jet]) -> list[Natural]:
        return [Natural("shape", predictors[1]), Natural("scale", predictors[0])]

    def _standardised(self, log_time: Floats, predictors: Sequence[Jet]) -> Jet:
        return (log_time - predictors[0]) * jet.exp(self.log_precision(predictors))


class Weibull(LocationScale):
    """S = exp(−(t/scale)^shape)."""

    formulas = Formulas(_SHAPE_AND_SCALE, f"EXP(-{_POWER})")
    is_proportional = True
    mean = -np.euler_gamma
    deviation = pi / sqrt(6)

    def standard_cumulative(self, w: Jet, predictors: Sequence[Jet]) -> Jet:
        return jet.exp(w)

    def standard_log_hazard(self, w: Jet, predictors: Sequence[Jet], cumulative: Jet) -> Jet:
        return w


class Exponential(Weibull):
    """S = exp(−rate t)."""

    predictors = ("log(scale)",)
    formulas = Formulas({"rate": "EXP(-{0})"}, "EXP(-{rate}*{t})")

    def log_precision(self, predictors: Sequence[Jet]) -> Jet:
        return Jet(0.0)

    def start(self, centre: float, spread: float) -> tuple[float, ...]:
        return (centre - self.mean * max(1.0, spread / self.deviation),)

    def natural(self, predictors: Sequence[Jet]) -> list[Natural]:
        return [Natural("rate", -predictors[0])]


class LogLogistic(LocationScale):
    """S = 1 / (1 + (t/scale)^shape)."""

    formulas = Formulas(_SHAPE_AND_SCALE, f"1/(1+{_POWER})")
    deviation = pi / sqrt(3)

    def standard_cumulative(self, w: Jet, predictors: Sequence[Jet]) -> Jet:
        return jet.softplus(w)

    def standard_log_hazard(self, w: Jet, predictors: Sequence[Jet], cumulative: Jet) -> Jet:
        return w - cumulative


class LogNormal(LocationScale):
    """log T is normal, with mean meanlog and standard deviation sdlog."""

    predictors = ("meanlog", "log(sdlog)")
    formulas = Formulas(
        {"meanlog": "{0}", "sdlog": "EXP({1})"}, "NORMSDIST(({meanlog}-LN({t}))/{sdlog})"
    )

    def standard_cumulative(self, w: Jet, predictors: Sequence[Jet]) -> Jet:
        return -log_normal_survival(w)

    def standard_log_hazard(self, w: Jet, predictors: Sequence[Jet], cumulative: Jet) -> Jet:
        return log_normal_hazard(w)

    def log_precision(self, predictors: Sequence[Jet]) -> Jet:
        return -predictors[1]

    def start(self, centre: float, spread: float) -> tuple[float, ...]:
        return centre, log(spread)

    def natural(self, predictors: Sequence[Jet]) -> list[Natural]:
        return [Natural("meanlog", predictors[0], logged=False), Natural("sdlog", predictors[1])]

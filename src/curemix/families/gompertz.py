"""The Gompertz family."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import log
from typing import ClassVar, Self

import numpy as np

from curemix.arrays import Floats, Values
from curemix.likelihood import jet
from curemix.likelihood.jet import Jet
from curemix.likelihood.protocols import Formulas, Natural, Ratio

# Far enough for any curve to have settled, and near enough not to overflow.
_LATEST_LOG_TIME = 150.0


@dataclass(frozen=True)
class Gompertz:
    """Hazard rate × exp(shape t).

    Below a shape of zero survival levels off, which in a cure model would be a second cure
    fraction. So only a model without cure has a ``signed`` shape. Its predictor is the shape times
    ``unit``, a power of ten near the event times, which keeps it of order 1.
    """

    signed: bool = False
    unit: float | None = None

    ratio: ClassVar[Ratio] = "hazard"

    @property
    def predictors(self) -> tuple[str, ...]:
        signed = "shape" if self.unit in (None, 1) else f"{self.unit:g} × shape"
        return "log(rate)", signed if self.signed else "log(shape)"

    @property
    def formulas(self) -> Formulas:
        shape = f"{{1}}/{self.unit or 1:G}" if self.signed else "EXP({1})"
        return Formulas(
            {"shape": shape, "rate": "EXP({0})"},
            "EXP(-{rate}*IF(ABS({shape}*{t})<1E-8,{t},(EXP(MIN({shape}*{t},600))-1)/{shape}))",
        )

    def without_cure(self) -> Self:
        return replace(self, signed=True)

    def placed(self, log_times: Floats, weights: Floats) -> Self:
        if not self.signed or self.unit is not None:
            return self
        typical = np.quantile(log_times, 0.5, weights=weights, method="inverted_cdf")
        return replace(self, unit=10.0 ** round(typical / log(10)))

    def start(self, centre: float, spread: float) -> tuple[float, ...]:
        shape = 0.0 if self.signed else -centre - 2 * spread - log(spread)
        return -centre - 0.8 * max(spread, 1.0), shape

    def cumulative(self, log_time: Floats, predictors: Sequence[Jet]) -> Jet:
        log_time = np.minimum(log_time, _LATEST_LOG_TIME)
        return jet.exp(predictors[0] + log_time + _log_exprel(self._growth(log_time, predictors)))

    def log_slope(self, log_time: Floats, predictors: Sequence[Jet], cumulative: Jet) -> Jet:
        growth = self._growth(np.minimum(log_time, _LATEST_LOG_TIME), predictors)
        return predictors[0] + growth + log_time

    def natural(self, predictors: Sequence[Jet]) -> list[Natural]:
        shape = predictors[1] * (1 / (self.unit or 1.0))
        return [Natural("shape", shape, logged=not self.signed), Natural("rate", predictors[0])]

    def _growth(self, log_time: Floats, predictors: Sequence[Jet]) -> Jet:
        """shape × t."""
        if self.signed:
            return predictors[1] * (np.exp(log_time) / (self.unit or 1.0))
        return jet.exp(predictors[1] + log_time)


def _log_exprel(x: Jet) -> Jet:
    """log((exp(x) − 1) / x), which is smooth through 0, where a series stands in."""
    z = x.value
    near = np.abs(z) < 1e-2
    size = np.where(near, 1.0, np.abs(z))
    rest = -np.expm1(-size)

    def derivatives() -> tuple[Values, Values]:
        slope = np.where(near, z / 12 - z**3 / 720, np.sign(z) * (1 / rest - 1 / size - 0.5))
        bend = np.where(near, 1 / 12 - z**2 / 240, size**-2 - np.exp(-size) / rest**2)
        return 0.5 + slope, bend

    series = z / 2 + z**2 / 24 - np.where(near, z, 0.0) ** 4 / 2880
    return x.chain(np.where(near, series, np.maximum(z, 0) + np.log(rest / size)), derivatives)

"""A family with its estimates."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from curemix.arrays import Floats
from curemix.core.jet import Jet
from curemix.core.protocols import Family
from curemix.data.covariates import Covariates
from curemix.data.rounding import Rounding

TINY_TIME = 1e-300


def predictor_columns(family: Family, covariates: Covariates) -> list[Floats]:
    """The covariates of each linear predictor, every one of which also has a constant."""
    none = covariates.shape[:, :0]
    columns = [covariates.latency, covariates.shape, *[none] * len(family.predictors)]
    return columns[: len(family.predictors)]


@dataclass(frozen=True)
class ParametricLatency:
    """``coefficients`` has one array for each linear predictor, with the constant first.

    If events come at time 0 itself, one more holds the log of the jump that H takes then.
    """

    family: Family
    coefficients: tuple[Floats, ...]
    rounding: Rounding = field(default_factory=Rounding)

    @property
    def jump(self) -> float:
        """H at time 0."""
        return float(np.exp(self.coefficients[-1][0])) if self.rounding.instant else 0.0

    @property
    def parameters(self) -> Floats:
        return np.concatenate(self.coefficients)

    def moved(self, shift: Floats) -> Self:
        ends = np.cumsum([len(part) for part in self.coefficients])
        return replace(self, coefficients=tuple(np.split(self.parameters + shift, ends[:-1])))

    def cumulative_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        log_time = np.log(np.clip(times, TINY_TIME, 1 / TINY_TIME))
        hazard = self.family.cumulative(log_time, self._predictors(covariates)).value
        return np.where(times > 0, hazard, 0.0) + self.jump

    def log_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        predictors = self._predictors(covariates)

        def at(times: Floats) -> Floats:
            log_time = np.log(np.clip(times, TINY_TIME, 1 / TINY_TIME))
            cumulative = self.family.cumulative(log_time, predictors)
            log_slope = self.family.log_slope(log_time, predictors, cumulative)
            return np.asarray(log_slope.value - log_time)

        result = at(times)
        if times.all():
            return result
        # A hazard that still changes so close to 0 is on its way to 0 or to infinity.
        trend = at(np.array([[TINY_TIME]])) - at(np.array([[TINY_TIME**0.5]]))
        limit = np.where(np.abs(trend) > 1e-6, np.copysign(np.inf, trend), result)
        return np.where(times == 0, np.inf if self.rounding.instant else limit, result)

    def _predictors(self, covariates: Covariates) -> list[Jet]:
        pairs = zip(predictor_columns(self.family, covariates), self.coefficients, strict=False)
        return [Jet((part[0] + columns @ part[1:])[:, None]) for columns, part in pairs]

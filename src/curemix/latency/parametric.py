"""A family with its estimates."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from curemix.arrays import Floats
from curemix.data.covariates import Covariates
from curemix.latency.protocols import Family
from curemix.numerics.jet import Jet

TINY_TIME = 1e-300


def predictor_columns(family: Family, covariates: Covariates) -> list[Floats]:
    """The covariates of each linear predictor, every one of which also has a constant."""
    none = covariates.shape[:, :0]
    columns = [covariates.latency, covariates.shape, *[none] * len(family.predictors)]
    return columns[: len(family.predictors)]


@dataclass(frozen=True)
class ParametricLatency:
    """``coefficients`` has one array for each linear predictor, with the constant first."""

    family: Family
    coefficients: tuple[Floats, ...]

    @property
    def parameters(self) -> Floats:
        return np.concatenate(self.coefficients)

    def moved(self, shift: Floats) -> Self:
        ends = np.cumsum([len(part) for part in self.coefficients])
        return replace(self, coefficients=tuple(np.split(self.parameters + shift, ends[:-1])))

    def cumulative_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        log_time = np.log(np.clip(times, TINY_TIME, 1 / TINY_TIME))
        hazard = self.family.cumulative(log_time, self._predictors(covariates)).value
        return np.where(times > 0, hazard, 0.0)

    def log_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        log_time = np.log(np.clip(times, TINY_TIME, 1 / TINY_TIME))
        predictors = self._predictors(covariates)
        cumulative = self.family.cumulative(log_time, predictors)
        return np.asarray(self.family.log_slope(log_time, predictors, cumulative).value - log_time)

    def _predictors(self, covariates: Covariates) -> list[Jet]:
        pairs = zip(predictor_columns(self.family, covariates), self.coefficients, strict=True)
        return [Jet((part[0] + columns @ part[1:])[:, None]) for columns, part in pairs]

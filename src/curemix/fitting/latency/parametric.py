"""A parametric family as a baseline, and with its estimates."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from curemix.arrays import Floats, Values
from curemix.data.covariates import Covariates
from curemix.data.rounding import Rounding
from curemix.families import FAMILIES
from curemix.fitting.latency.parametric_surface import (
    ExternalSurface,
    ParametricEpisodes,
    ParametricSurface,
    predictor_columns,
)
from curemix.fitting.problem import Problem
from curemix.fitting.search import RegressionBaseline
from curemix.likelihood.jet import Jet
from curemix.likelihood.protocols import Baseline, Family, Formulas, Latency, Natural, Ratio
from curemix.likelihood.structure import Structure

TINY_TIME = 1e-300


@dataclass(frozen=True)
class Parametric(RegressionBaseline):
    """A family need only have what `Family` lists, so whatever else it may say has a default."""

    family: Family

    takes_episodes = True
    takes_external = True

    @property
    def name(self) -> str:
        names = {type(known): name for name, known in FAMILIES.items()}
        listed = names.get(type(self.family), type(self.family).__name__)
        return getattr(self.family, "name", listed)

    @property
    def ratio(self) -> Ratio:
        return self.family.ratio

    @property
    def is_proportional(self) -> bool:
        return getattr(self.family, "is_proportional", super().is_proportional)

    @property
    def has_shape(self) -> bool:
        return len(self.family.predictors) > 1

    @property
    def has_open_tail(self) -> bool:
        return getattr(self.family, "has_open_tail", False)

    @property
    def has_knots(self) -> bool:
        return getattr(self.family, "has_knots", False)

    @property
    def knots(self) -> tuple[float, ...]:
        return getattr(self.family, "log_times", ())

    @property
    def formulas(self) -> Formulas | None:
        # A subclass may be another distribution, so it does not inherit them.
        is_own = "formulas" in vars(type(self.family))
        return getattr(self.family, "formulas", None) if is_own else None

    @property
    def may_level_off(self) -> bool:
        return getattr(self.family, "signed", False)

    def surface(self, problem: Problem) -> ParametricSurface:
        if problem.external is not None:
            return ExternalSurface(problem, self.family, ParametricLatency)
        kind = ParametricSurface if problem.covariates.episodes is None else ParametricEpisodes
        return kind(problem, self.family, ParametricLatency)

    def under(self, structure: Structure) -> Baseline:
        if structure.has_cure or not hasattr(self.family, "without_cure"):
            return self
        return Parametric(self.family.without_cure())

    def log_precision(self, predictors: Sequence[Jet]) -> Jet:
        precision: Jet = getattr(self.family, "log_precision", super().log_precision)(predictors)
        return precision


@dataclass(frozen=True)
class ParametricLatency(Latency):
    """``coefficients`` has one array for each linear predictor, with the constant first.

    If events come at time 0 itself, one more holds the log of the jump that H takes then.
    """

    family: Family
    coefficients: tuple[Floats, ...]
    rounding: Rounding = field(default_factory=Rounding)

    takes_stacks = True

    @property
    def baseline(self) -> Parametric:
        return Parametric(self.family)

    @property
    def predictors(self) -> tuple[str, ...]:
        return self.family.predictors

    def natural(self, predictors: Sequence[Jet]) -> list[Natural]:
        return self.family.natural(predictors)

    @property
    def slopes(self) -> Floats:
        return self.coefficients[0][1:]

    def with_slopes(self, slopes: Floats) -> Self:
        return self._with_slopes(0, slopes)

    @property
    def shape_slopes(self) -> Floats:
        return self.coefficients[1][1:] if self.baseline.has_shape else np.empty(0)

    def with_shape_slopes(self, slopes: Floats) -> Self:
        return self._with_slopes(1, slopes)

    @property
    def jump(self) -> Values:
        """H at time 0."""
        return np.exp(self.coefficients[-1])[..., None] if self.rounding.instant else 0.0

    @property
    def parameters(self) -> Floats:
        return np.concatenate(self.coefficients)

    def moved(self, shift: Floats) -> Self:
        ends = np.cumsum([len(part) for part in self.coefficients])
        return replace(
            self, coefficients=tuple(np.split(self.parameters + shift, ends[:-1], axis=-1))
        )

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

    def _with_slopes(self, predictor: int, slopes: Floats) -> Self:
        parts = list(self.coefficients)
        parts[predictor] = np.append(parts[predictor][0], slopes)
        return replace(self, coefficients=tuple(parts))

    def _predictors(self, covariates: Covariates) -> list[Jet]:
        pairs = zip(predictor_columns(self.family, covariates), self.coefficients, strict=False)
        return [
            Jet((part[..., :1] + part[..., 1:] @ columns.T)[..., None]) for columns, part in pairs
        ]

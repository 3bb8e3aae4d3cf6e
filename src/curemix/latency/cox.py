"""The Cox latency: proportional hazards, over a baseline that steps at each event time."""

from dataclasses import dataclass

import numpy as np

from curemix.arrays import Bools, Floats
from curemix.data.covariates import Covariates
from curemix.fitting.problem import Problem
from curemix.latency.cox_surface import StepSurface
from curemix.latency.step import StepBaseline, StepLatency


@dataclass(frozen=True)
class Cox(StepBaseline):
    name = "cox"
    needs_only_order = True

    def surface(self, problem: Problem) -> StepSurface:
        return StepSurface(problem, CoxLatency)


class CoxLatency(StepLatency):
    baseline = Cox()

    def scales(self, covariates: Covariates) -> tuple[Floats, Floats]:
        return np.ones((1, 1)), self.effect(covariates)

    def parameters_used(self, times: Floats) -> Bools:
        """The slopes, and the knots on either side of each time."""
        knots = self.times[self.knots]
        after = np.unique(np.searchsorted(knots, times, side="right"))
        near = np.isin(np.arange(len(knots)), [after - 1, after])
        return np.append(np.ones(len(self.slopes), dtype=bool), near)

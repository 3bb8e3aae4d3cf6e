"""The semiparametric AFT latency: time ratios, over a baseline that steps at each residual."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from curemix.arrays import Floats
from curemix.core.protocols import Ratio, Solver
from curemix.data.covariates import Covariates
from curemix.fitting.problem import Problem
from curemix.fitting.surface import Surface
from curemix.latency.aft.solver import solve_aft
from curemix.latency.cox import Cox
from curemix.latency.step import StepBaseline, StepLatency


@dataclass(frozen=True)
class RankAft(StepBaseline):
    name = "aft"
    needs_mixture = True

    @property
    def ratio(self) -> Ratio:
        return "time"

    @property
    def solver(self) -> Solver:
        return partial(solve_aft, fitted=AftLatency)

    def surface(self, problem: Problem) -> Surface:
        """Its slopes come from ranks, so the nearest likelihood is Cox's."""
        return Cox().surface(problem)


class AftLatency(StepLatency):
    baseline = RankAft()

    def scales(self, covariates: Covariates) -> tuple[Floats, Floats]:
        return self.effect(covariates), np.ones((1, 1))

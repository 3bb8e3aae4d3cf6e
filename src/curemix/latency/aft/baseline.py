"""The semiparametric AFT latency: time ratios, over a baseline that steps at each residual."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from curemix.arrays import Floats
from curemix.core.protocols import Ratio, Solver
from curemix.core.structure import Structure
from curemix.data.covariates import Covariates
from curemix.data.outcome import Outcome
from curemix.errors import InputError
from curemix.fitting.problem import Problem
from curemix.fitting.surface import Surface
from curemix.latency.aft.solver import solve_aft
from curemix.latency.cox import Cox
from curemix.latency.step import StepBaseline, StepLatency


@dataclass(frozen=True)
class RankAft(StepBaseline):
    name = "aft"

    @property
    def ratio(self) -> Ratio:
        return "time"

    @property
    def solver(self) -> Solver:
        return partial(solve_aft, fitted=AftLatency)

    def surface(self, problem: Problem) -> Surface:
        """Its slopes come from ranks, so the nearest likelihood is Cox's."""
        return Cox().surface(problem)

    def check(self, outcome: Outcome, covariates: Covariates, structure: Structure) -> None:
        super().check(outcome, covariates, structure)
        if not structure.is_mixture:
            raise InputError(
                f"baseline='aft' does not take the {structure.name} structure. Use "
                "'cox', or a parametric baseline such as 'gengamma' for time ratios."
            )


class AftLatency(StepLatency):
    baseline = RankAft()

    def scales(self, covariates: Covariates) -> tuple[Floats, Floats]:
        return self.effect(covariates), np.ones((1, 1))

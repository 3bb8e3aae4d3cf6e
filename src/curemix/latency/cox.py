"""The Cox latency: proportional hazards, over a baseline that steps at each event time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from curemix.arrays import Bools, Floats, Ints
from curemix.core.protocols import Baseline, Latency
from curemix.data.covariates import Covariates
from curemix.fitting.problem import Problem
from curemix.fitting.surface import Surface
from curemix.latency.coupled_cox_surface import CoupledCoxSurface
from curemix.latency.cox_surface import StepSurface
from curemix.latency.step import StepBaseline, StepLatency, spread_ranks


@dataclass(frozen=True)
class Cox(StepBaseline):
    name = "cox"
    needs_only_order = True
    takes_episodes = True

    def takes(self, role: str) -> bool:
        return role != "expected_hazard"

    def stratified(self, column: str) -> Baseline:
        from curemix.latency.stratified import StratifiedCox

        return StratifiedCox(column)

    def surface(self, problem: Problem) -> Surface:
        if problem.outcome.special or problem.covariates.episodes is not None:
            return CoupledCoxSurface(problem, _OneStratum(problem))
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


@dataclass(frozen=True)
class _OneStratum:
    problem: Problem

    count = 1

    def knots(self, free: int) -> Ints:
        return spread_ranks(free)

    @property
    def of_subjects(self) -> Ints:
        return np.zeros(len(self.problem.outcome), dtype=np.intp)

    def join(self, slopes: Floats, steps: Sequence[tuple[Floats, Floats]]) -> CoxLatency:
        return CoxLatency(slopes, *steps[0], self.problem.imposed_tail)

    def split(self, latency: Latency) -> list[StepLatency]:
        assert isinstance(latency, StepLatency)
        return [latency]

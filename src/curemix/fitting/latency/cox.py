"""The Cox latency: proportional hazards over a step baseline, which may differ by stratum.

The levels' indicators take the place of the shape's covariates, which a Cox latency has no other
use for. So they follow the subjects into every fold, resample and prediction.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

import numpy as np

from curemix.arrays import Bools, Floats, Ints
from curemix.data.covariates import Covariates
from curemix.data.encoding import Encoding
from curemix.data.rounding import Rounding
from curemix.errors import InputError, listing
from curemix.fitting.latency.coupled_cox_surface import CoupledCoxSurface, strata_of
from curemix.fitting.latency.cox_surface import StepSurface
from curemix.fitting.latency.step import StepBaseline, StepLatency, spread_ranks
from curemix.fitting.problem import Problem
from curemix.fitting.surface import Surface
from curemix.likelihood.protocols import ENDED, Baseline, Latency, Smooth, Steps
from curemix.likelihood.structure import Structure

_Curve: TypeAlias = Callable[[Covariates, Floats], Floats]


@dataclass(frozen=True)
class Cox(StepBaseline):
    name = "cox"
    needs_only_order = True
    takes_episodes = True

    def takes(self, role: str) -> bool:
        return role != "expected_hazard"

    def stratified(self, column: str) -> Baseline:
        return StratifiedCox(column)

    def surface(self, problem: Problem) -> Surface:
        if self.has_shape or problem.outcome.special or problem.covariates.episodes is not None:
            return CoupledCox(problem)
        return StepSurface(problem, CoxLatency)


@dataclass(frozen=True)
class StratifiedCox(Cox):
    strata: str

    has_shape = True

    def likelihood_kind(self, structure: Structure, ties: str) -> str:
        return f"{super().likelihood_kind(structure, ties)}, in strata of {self.strata!r}"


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


def check_strata(problem: Problem, encoding: Encoding) -> None:
    """Refuse a subject that changes stratum, and with cure a stratum that has no event."""
    if (column := problem.baseline.strata) is None:
        return
    levels, covariates = encoding.design.factors[0].levels, problem.covariates
    own = strata_of(covariates.shape)
    if (episodes := covariates.episodes) is not None:
        before, after = strata_of(episodes.shape), own[episodes.spans.subject]
        if len(moves := np.flatnonzero(before != after)):
            raise InputError(
                f"Column {column!r} changes within a subject, from {levels[before[moves[0]]]!r} to "
                f"{levels[after[moves[0]]]!r}, but a subject has one stratum. Make it a covariate."
            )
    events = np.bincount(own, problem.outcome.event, len(levels))
    if problem.has_cure and not events.all():
        empty = listing(str(levels[k]) for k in np.flatnonzero(events == 0))
        raise InputError(
            f"strata({column}) has no event in {empty}, so nothing there tells the cured from the "
            "uncured. Merge it with another level."
        )


class CoupledCox(CoupledCoxSurface):
    """The coupled surface, whose fit is a Cox latency with strata or without."""

    def latency(self, point: Floats) -> Latency:
        slopes, steps, tail = point[self.slices[1]], self.steps(point), self.problem.imposed_tail
        if (column := self.problem.baseline.strata) is None:
            return CoxLatency(slopes, *steps[0], tail)
        parts = []
        for times, cumulative in steps:
            knots = spread_ranks(int((cumulative < ENDED).sum()), self.most_kept)
            part = CoxLatency(slopes, times, cumulative, tail, fixed_knots=knots)
            if not len(times):  # with no event, H stays at 0
                last = max(own[-1] for own, _ in steps if len(own))
                part = replace(part, times=np.array([last]), cumulative=np.zeros(1), tail=None)
            parts.append(part)
        return StratifiedLatency(column, tuple(parts))

    def latency_point(self, latency: Latency) -> Floats:
        assert isinstance(latency, StepLatency | StratifiedLatency)
        return self.point_from([latency] if isinstance(latency, StepLatency) else latency.parts)


class _ByStratum:
    """Curves that ask each subject's own among the ``parts``."""

    def __init__(self, parts: Sequence[Smooth]) -> None:
        self.parts, self.rounding = parts, Rounding()

    def cumulative_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        return _gather([one.cumulative_hazard for one in self.parts], covariates, times)

    def log_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        return _gather([one.log_hazard for one in self.parts], covariates, times)


@dataclass(frozen=True)
class StratifiedLatency(Latency):
    """``parts`` has each level's latency, all with the same slopes."""

    column: str
    parts: tuple[CoxLatency, ...]
    rounding: Rounding = field(default_factory=Rounding)

    area_cost = StepLatency.area_cost

    @property
    def baseline(self) -> StratifiedCox:
        return StratifiedCox(self.column)

    @property
    def slopes(self) -> Floats:
        return self.parts[0].slopes

    def with_slopes(self, slopes: Floats) -> Self:
        return replace(self, parts=tuple(one.with_slopes(slopes) for one in self.parts))

    @property
    def n_parameters(self) -> int:
        return len(self.slopes)

    @property
    def breakpoints(self) -> Floats:
        return np.unique(np.concatenate([one.times for one in self.parts]))

    @property
    def parameters(self) -> Floats:
        own = slice(self.n_parameters, None)
        return np.concatenate([self.slopes, *(one.parameters[own] for one in self.parts)])

    def parameters_used(self, times: Floats) -> Bools:
        own = slice(self.n_parameters, None)
        knots = (one.parameters_used(times)[own] for one in self.parts)
        return np.concatenate([np.ones(self.n_parameters, dtype=bool), *knots])

    def moved(self, shift: Floats) -> Self:
        sizes = [self.n_parameters, *(len(one.knots) for one in self.parts[:-1])]
        shared, *own = np.split(shift, np.cumsum(sizes))
        pairs = zip(self.parts, own, strict=True)
        return replace(self, parts=tuple(one.moved(np.append(shared, by)) for one, by in pairs))

    def restarted(self) -> Self:
        return replace(self, parts=tuple(one.restarted() for one in self.parts))

    def smoothed(self) -> Smooth:
        return _ByStratum([one.smoothed() for one in self.parts])

    def cumulative_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        return _ByStratum(self.parts).cumulative_hazard(covariates, times)

    def log_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        return self.parts[0].log_hazard(covariates, times)

    def inverse(self, covariates: Covariates, cumulative: Floats) -> Floats:
        return _gather([one.inverse for one in self.parts], covariates, cumulative)

    def steps(self, covariates: Covariates, start: Floats, end: Floats) -> Steps:
        """A stratum with fewer steps than another ends with some of no width."""
        found = []
        for stratum, rows in _members(covariates):
            own = covariates.take(rows), _rows_of(start, rows), _rows_of(end, rows)
            found.append((rows, self.parts[stratum].steps(*own)))
        count = len(covariates)
        width = max((one.edges.shape[1] for _, one in found), default=1)
        edges, until = np.full((count, width), np.nan), np.full((count, 1), np.nan)
        levels = np.zeros((2, count, width - 1))
        for rows, one in found:
            spare = (0, 0), (0, width - one.edges.shape[1])
            edges[rows], until[rows] = np.pad(one.edges, spare, mode="edge"), one.until
            for level, own_level in zip(levels, (one.levels[0], one.levels[-1]), strict=True):
                level[rows] = np.pad(own_level, spare)
        return Steps(edges, list(levels), until)


def _members(covariates: Covariates) -> list[tuple[int, Ints]]:
    strata = strata_of(covariates.shape)
    return [(int(one), np.flatnonzero(strata == one)) for one in np.unique(strata[strata >= 0])]


def _rows_of(values: Floats, rows: Ints) -> Floats:
    return values[rows] if values.ndim > 1 and len(values) > 1 else values


def _gather(functions: Sequence[_Curve], covariates: Covariates, values: Floats) -> Floats:
    """Apply each stratum's function to its own subjects."""
    result = np.full((len(covariates), values.shape[-1]), np.nan)
    for stratum, rows in _members(covariates):
        result[rows] = functions[stratum](covariates.take(rows), _rows_of(values, rows))
    return result

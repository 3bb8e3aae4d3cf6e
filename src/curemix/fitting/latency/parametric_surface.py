"""The likelihood surface of a parametric family, also with start-stop rows or external counts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from curemix.arrays import Floats, Values
from curemix.data.covariates import Covariates, Spells, timing_columns
from curemix.data.outcome import Outcome
from curemix.data.rounding import Rounding
from curemix.fitting.problem import Problem
from curemix.fitting.summed_surface import AT_ENTRY, AT_EVENT, CUMULATIVE, SummedSurface, Terms
from curemix.fitting.surface import Block, HeldCure, Surface
from curemix.likelihood import jet
from curemix.likelihood.jet import Jet
from curemix.likelihood.protocols import Baseline, Family, Latency
from curemix.likelihood.rows import Hazards, IncidenceLikelihood, split_by_kind

# Makes a latency of the placed family, its coefficients and the rounding.
LatencyMaker: TypeAlias = Callable[[Family, tuple[Floats, ...], Rounding], Latency]


def predictor_columns(family: Family, covariates: Covariates) -> list[Floats]:
    """The covariates of each linear predictor, every one of which also has a constant."""
    none = covariates.shape[:, :0]
    columns = [covariates.latency, covariates.shape, *[none] * len(family.predictors)]
    return columns[: len(family.predictors)]


def log_event_times(outcome: Outcome) -> tuple[Floats, Floats]:
    """Of those after time 0, with their weights. An interval's is that of its middle."""
    timed = outcome.event & (outcome.end > 0)
    return np.log(0.5 * (outcome.time + outcome.end)[timed]), outcome.weights[timed]


class _Clock(NamedTuple):
    """Log times, with a stand-in for zero, where ``started`` is 0 and so is the hazard."""

    log_time: Floats
    started: Floats | None


class ParametricSurface(Surface):
    def __init__(self, problem: Problem, family: Family, fitted: LatencyMaker) -> None:
        self._fitted = fitted
        outcome = problem.outcome.unrounded()
        self._log_events, self._event_weights = log_event_times(outcome)
        self._instant = outcome.rounding.instant
        self.family = family.placed(self._log_events, self._event_weights)
        columns = self._columns(problem.covariates)
        super().__init__(problem, split_by_kind(outcome), columns, constant=True)
        self._outcomes = [outcome.take(block.rows) for block in self.blocks]

    def _columns(self, covariates: Covariates) -> list[Floats]:
        """Those of the family's predictors, and then none for any jump at time 0."""
        jump = [covariates.latency[:, :0]] if self._instant else []
        return predictor_columns(self.family, covariates) + jump

    @cached_property
    def _clocks(self) -> list[dict[str, _Clock]]:
        return [
            {
                name: self._clock(times)
                for name in ("time", "end", "entry")
                if (times := getattr(part, name)) is not None
            }
            for part in self._outcomes
        ]

    @property
    def baseline(self) -> Baseline:
        return self.latency(np.zeros(self.size)).baseline

    def hazards(self, point: Floats, *, derivatives: bool) -> Iterator[Hazards]:
        for block in self.blocks:
            numbers = range(1, len(self.slices))
            yield self._hazards(
                block, [self.predictor(block, point, k, derivatives) for k in numbers]
            )

    def latency(self, point: Floats) -> Latency:
        coefficients = tuple(point[part] for part in self.slices[1:])
        return self._fitted(self.family, coefficients, self.problem.outcome.rounding)

    def latency_point(self, latency: Latency) -> Floats:
        # The other fit may have had events at time 0 where these rows have none, or the reverse.
        guess = self.guess(1.0)
        return np.append(latency.parameters, guess[len(latency.parameters) :])[: len(guess)]

    def guess(self, cured: float) -> Floats:
        centre = float(np.average(self._log_events, weights=self._event_weights))
        variance = np.average((self._log_events - centre) ** 2, weights=self._event_weights)
        spread = max(float(np.sqrt(variance)), 0.1)
        # The fewer are cured, the more events are still to come, and the later they are.
        constants = self.family.start(
            centre + 1.5 * (1 - cured) * spread, spread * (1.3 - 0.3 * cured)
        )
        if self._instant:
            outcome = self.problem.outcome
            at_zero = outcome.weights @ (outcome.event & (outcome.end == 0)) + 0.5
            constants = (*constants, np.log(np.log1p(at_zero / self._event_weights.sum())))
        point = np.zeros(self.size)
        point[[part.start for part in self.slices[1:]]] = constants
        return point[self.slices[1].start :]

    def _clock(self, times: Floats) -> _Clock:
        if times.all():
            return _Clock(np.log(times), None)
        stand_in = np.exp(self._log_events[0])
        return _Clock(np.log(np.where(times > 0, times, stand_in)), np.sign(times))

    def _hazards(self, block: Block, predictors: list[Jet]) -> Hazards:
        clocks = self._clocks[block.number]
        jump = jet.exp(predictors.pop()) if self._instant else None

        def cumulative(name: str) -> Jet:
            log_time, started = clocks[name]
            hazard = self.family.cumulative(log_time, predictors)
            return hazard if started is None else hazard * started

        def log_hazard(lower: Jet) -> Jet:
            log_time = clocks["time"].log_time
            return self.family.log_slope(log_time, predictors, lower) - log_time

        return Hazards.of(block.kind, self._outcomes[block.number], cumulative, log_hazard, jump)


class ParametricEpisodes(SummedSurface, ParametricSurface):
    """A row adds its own H at its stop, less that at its start.

    The terms are those values of H, then the log hazard at each exact event, then any jump at 0.
    """

    def __init__(self, problem: Problem, family: Family, fitted: LatencyMaker) -> None:
        super().__init__(problem, family, fitted)
        outcome = problem.outcome.unrounded()
        count, spells = len(outcome), Spells.of(outcome, problem.covariates)
        latency, shape = timing_columns(problem.covariates)
        # The blocks hold subjects, to whom the structure applies. The designs hold their rows.
        columns = self._columns(Covariates(latency[:, :0], latency, shape))
        self.designs = [np.column_stack([np.ones(len(one)), one]) for one in columns]

        origin = np.zeros(count)
        stretches = {CUMULATIVE: (origin, outcome.time), AT_EVENT: (outcome.time, outcome.end)}
        if outcome.entry is not None:
            stretches[AT_ENTRY] = origin, outcome.entry
        ends = []
        for variable, stretch in stretches.items():
            rows, start, stop = spells.between(*stretch)
            for own, times, sign in ((rows, stop, 1.0), (rows[start > 0], start[start > 0], -1.0)):
                slots = variable * count + spells.subject[own]
                ends.append((slots, own, np.log(times), np.full(len(own), sign)))
        slot, self._rows, self._log_times, self._signs = map(
            np.concatenate, zip(*ends, strict=True)
        )

        kinds = split_by_kind(outcome)
        self._exact = kinds.get("exact", np.arange(0))
        self._log_exact = np.log(outcome.time[self._exact])
        # An interval or an entry at 0 starts before the jump then.
        passed = np.zeros(self.slots, dtype=bool).reshape(-1, count)
        if self._instant:
            wide = kinds.get("interval", np.arange(0))
            passed[AT_EVENT, wide] = outcome.time[wide] == 0
            passed[CUMULATIVE] = ~passed[AT_EVENT]
            if outcome.entry is not None:
                passed[AT_ENTRY] = outcome.entry > 0
        jumped = np.flatnonzero(passed)
        self._jumped = jumped % count
        self.summands = Terms(
            np.concatenate([slot, AT_EVENT * count + self._exact, jumped]),
            np.concatenate([self._rows, self._exact, self._jumped]),
        )

    def term_values(self, point: Floats, *, derivatives: bool) -> Jet:
        by_row, family = self.row_predictors(point), self.family
        ends, events, jumps = (
            [
                Jet.variable(values[rows], k) if derivatives else Jet(values[rows])
                for k, values in enumerate(by_row, start=1)
            ]
            for rows in (self._rows, self._exact, self._jumped)
        )
        own, at = slice(len(family.predictors)), self._log_exact
        parts = [
            family.cumulative(self._log_times, ends[own]) * self._signs,
            family.log_slope(at, events[own], family.cumulative(at, events[own])) - at,
        ]
        return _joined([*parts, jet.exp(jumps[-1])] if self._instant else parts)

    def assemble(
        self, block: Block, cumulative: Jet, at_event: Jet, at_entry: Jet | None
    ) -> Hazards:
        rows = self._outcomes[block.number]
        if block.kind == "exact":
            return Hazards(cumulative, at_event, None, at_entry, rows.expected_hazard)
        background = rows.expected_hazard
        background = None if background is None else background * (rows.end - rows.time)
        rise = at_event if block.kind == "interval" else None
        return Hazards(cumulative, None, rise, at_entry, background)


def _joined(parts: Sequence[Jet]) -> Jet:
    def join(entries: Sequence[Values]) -> Floats:
        pairs = zip(entries, parts, strict=True)
        return np.concatenate([np.broadcast_to(entry, one.value.shape) for entry, one in pairs])

    first = {k for one in parts for k in one.first}
    second = {pair for one in parts for pair in one.second}
    return Jet(
        join([one.value for one in parts]),
        {k: join([one.first.get(k, 0.0) for one in parts]) for k in first},
        {pair: join([one.second.get(pair, 0.0) for one in parts]) for pair in second},
    )


class ExternalSurface(ParametricSurface):
    """Its blocks hold the counts too. Its `problem`, and so the mean cure fraction, does not."""

    def __init__(self, problem: Problem, family: Family, fitted: LatencyMaker) -> None:
        assert problem.external is not None
        own = problem.outcome.unrounded()
        # The last knot goes where the counts end. A large registry must not draw the others away.
        times, weights = log_event_times(own)
        last = np.log(max(problem.external.counts.stop))
        family = family.placed(np.append(times, last), np.append(weights, 1e-6 * weights.min()))
        outcome, covariates = problem.external.after(own, problem.covariates, entering=False)
        joined = replace(problem, outcome=outcome, covariates=covariates, hold=None, external=None)
        super().__init__(joined, family, fitted)
        self.problem = problem
        self.held = None if problem.hold is None else HeldCure(problem, problem.hold)

    def incidence_likelihood(self, point: Floats) -> IncidenceLikelihood:
        return ParametricSurface(self.problem, self.family, self._fitted).incidence_likelihood(
            point
        )

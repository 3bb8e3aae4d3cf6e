"""A parametric family as a baseline: its estimates, and the likelihood that gives them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Self, cast

import numpy as np

from curemix.arrays import Floats, Values
from curemix.constants import TVC_FLOOR_STIFFNESS, TVC_LEAST_EXCESS_SLOPE
from curemix.data.covariates import Covariates, Spells, timing_columns
from curemix.data.outcome import Outcome
from curemix.data.rounding import Rounding
from curemix.families import FAMILIES
from curemix.families.royston_parmar import SPLINE_LEAST_SLOPE, RoystonParmar, TimeVarying
from curemix.fitting.newton import Optimum, Quadratic
from curemix.fitting.problem import Problem
from curemix.fitting.search import RegressionBaseline
from curemix.fitting.summed_surface import AT_ENTRY, AT_EVENT, CUMULATIVE, SummedSurface
from curemix.fitting.surface import Block, HeldCure, Surface, symmetric
from curemix.likelihood import jet
from curemix.likelihood.jet import Jet
from curemix.likelihood.protocols import Baseline, Family, Formulas, Latency, Natural, lay_out
from curemix.likelihood.rows import Hazards, IncidenceLikelihood, split_by_kind
from curemix.likelihood.structure import Structure

# Stands for time 0, and its inverse for infinity, so that a log time is finite.
_TINY_TIME = 1e-300
# The corners of the covariates in tvc() are sought along the axes, and in so many other directions.
_CORNER_DIRECTIONS = 40


@dataclass(unsafe_hash=True)
class Parametric(RegressionBaseline):
    """A family as a baseline. Attributes that `Family` does not require have defaults here."""

    family: Family

    takes_episodes = True
    takes_external = True

    def __post_init__(self) -> None:
        self.ratio, self.has_shape = self.family.ratio, len(self.family.predictors) > 1
        self.has_open_tail = getattr(self.family, "has_open_tail", False)
        self.has_knots = getattr(self.family, "has_knots", False)
        self.knots = getattr(self.family, "log_times", ())
        self.effect_knots = getattr(self.family, "effect_knots", ())
        self.may_level_off = getattr(self.family, "signed", False)

    @property
    def name(self) -> str:
        names = {type(known): name for name, known in FAMILIES.items()}
        listed = names.get(type(self.family), type(self.family).__name__)
        return getattr(self.family, "name", listed)

    @property
    def is_proportional(self) -> bool:
        return getattr(self.family, "is_proportional", super().is_proportional)

    @property
    def formulas(self) -> Formulas | None:
        # A subclass may be another distribution, so it does not inherit them.
        is_own = "formulas" in vars(type(self.family))
        return getattr(self.family, "formulas", None) if is_own else None

    def surface(self, problem: Problem) -> Surface:
        if problem.external is not None:
            return ExternalSurface(problem, self.family)
        kind = ParametricSurface if problem.covariates.episodes is None else ParametricEpisodes
        return kind(problem, self.family)

    def time_varying(self, df: int) -> Baseline:
        if type(own := self.family) is not RoystonParmar:
            return super().time_varying(df)
        return Parametric(TimeVarying(own.knots, own.log_times, own.scale, df))

    def under(self, structure: Structure) -> Baseline:
        if structure.has_cure or not hasattr(self.family, "without_cure"):
            return self
        return Parametric(self.family.without_cure())

    def log_precision(self, predictors: Sequence[Jet]) -> Jet:
        precision: Jet = getattr(self.family, "log_precision", super().log_precision)(predictors)
        return precision


@dataclass(frozen=True)
class ParametricLatency(Latency):
    """``coefficients`` has one array for each linear predictor, with any constant first.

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
        parts = np.split(self.parameters + shift, ends[:-1], axis=-1)
        return replace(self, coefficients=tuple(parts))

    def cumulative_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        log_time = np.log(np.clip(times, _TINY_TIME, 1 / _TINY_TIME))
        hazard = self.family.cumulative(log_time, self._predictors(covariates)).value
        return np.where(times > 0, hazard, 0.0) + self.jump

    def log_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        predictors = self._predictors(covariates)

        def at(times: Floats) -> Floats:
            log_time = np.log(np.clip(times, _TINY_TIME, 1 / _TINY_TIME))
            cumulative = self.family.cumulative(log_time, predictors)
            log_slope = self.family.log_slope(log_time, predictors, cumulative)
            return np.asarray(log_slope.value - log_time)

        result = at(times)
        if times.all():
            return result
        # A hazard that still changes so close to 0 is on its way to 0 or to infinity.
        trend = at(np.array([[_TINY_TIME]])) - at(np.array([[_TINY_TIME**0.5]]))
        limit = np.where(np.abs(trend) > 1e-6, np.copysign(np.inf, trend), result)
        return np.where(times == 0, np.inf if self.rounding.instant else limit, result)

    def raised_from(self, covariates: Covariates) -> Floats:
        if not isinstance(self.family, TimeVarying):
            return super().raised_from(covariates)
        return self.family.raised_from(self._predictors(covariates))

    def _with_slopes(self, predictor: int, slopes: Floats) -> Self:
        parts = list(self.coefficients)
        parts[predictor] = np.append(parts[predictor][0], slopes)
        return replace(self, coefficients=tuple(parts))

    def _predictors(self, covariates: Covariates) -> list[Jet]:
        pairs = zip(_columns_of(self.family, covariates), self.coefficients, strict=False)
        values = (
            own[..., :1] + own[..., 1:] @ columns.T if constant else own @ columns.T
            for (columns, constant), own in pairs
        )
        return [Jet(one[..., None]) for one in values]


def _columns_of(family: Family, covariates: Covariates) -> list[tuple[Floats, bool]]:
    """The covariates of each linear predictor, and whether it also has a constant."""
    none, own = covariates.shape[:, :0], covariates.matrices
    layout = lay_out(family.predictors, getattr(family, "effect_knots", ()))
    return [(own[one.part] if one.part else none, one.constant) for one in layout]


def _log_event_times(outcome: Outcome) -> tuple[Floats, Floats]:
    """Of those after time 0, with their weights. An interval's is that of its middle."""
    timed = outcome.event & (outcome.end > 0)
    return np.log(0.5 * (outcome.time + outcome.end)[timed]), outcome.weights[timed]


class ParametricSurface(Surface):
    """Under tvc() the spline is as it adds up, and a quadratic penalty keeps its slope up.

    That is the method of Liu, Pawitan and Clements (2018). As in their rstpm2, an excess hazard
    without cure may be negative: patients can outlive their peers, and a floor here would bend the
    earlier curve.
    """

    def __init__(self, problem: Problem, family: Family) -> None:
        outcome = problem.outcome.unrounded()
        self._log_events, self._event_weights = _log_event_times(outcome)
        self._instant = outcome.rounding.instant
        self.family = family.placed(self._log_events, self._event_weights)
        columns, constants = zip(*self._columns(problem.covariates), strict=True)
        super().__init__(problem, split_by_kind(outcome), columns, constant=constants)
        self.baseline = Parametric(self.family)
        self._placed, self._is_signed = self.family, False
        if isinstance(self.family, TimeVarying):
            is_excess = outcome.expected_hazard is not None and problem.covariates.episodes is None
            self._is_signed = is_excess and not problem.has_cure
            least = TVC_LEAST_EXCESS_SLOPE if self._is_signed else SPLINE_LEAST_SLOPE
            self._placed, self.family = (replace(self.family, least=one) for one in (least, None))
        self._outcomes = [outcome.take(block.rows) for block in self.blocks]
        self._clocks: dict[tuple[int, str], tuple[Floats, Floats | None]] = {}

    def _columns(self, covariates: Covariates) -> list[tuple[Floats, bool]]:
        """Those of the family's predictors, and then none for any jump at time 0."""
        jump = [(covariates.latency[:, :0], True)] if self._instant else []
        return _columns_of(self.family, covariates) + jump

    def expand(self, point: Floats) -> Quadratic:
        return self._floored(point, stiff=True)

    def information(self, optimum: Optimum) -> Floats:
        """A slope that is held up is no better known for that."""
        if not self.baseline.effect_knots:
            return super().information(optimum)
        return self._floored(optimum.point, stiff=False).information

    def _floored(self, point: Floats, *, stiff: bool) -> Quadratic:
        plain, family = super().expand(point), self.family
        if not isinstance(family, TimeVarying) or self._is_signed:
            return plain
        block, numbers = self._corners, range(1, 1 + len(family.predictors))
        pieces = np.arange(len(block.rows)) % (len(family.pieces) - 1)
        short = family.shortfalls([self.predictor(block, point, k, True) for k in numbers], pieces)
        bend = TVC_FLOOR_STIFFNESS * self.problem.outcome.weights.sum() * (short.value > 0)
        gain = -short.chain(bend * short.value**2 / 2, lambda: (bend * short.value, bend * stiff))
        gradient, upper = plain.gradient.copy(), plain.information.copy()
        value = plain.value + self.add_regression(block, gain, gradient, upper)
        return replace(plain, value=value, gradient=gradient, information=symmetric(upper))

    @cached_property
    def _corners(self) -> Block:
        """The rows where the slope may be least, as it is linear in them: each once a piece."""
        assert isinstance(self.family, TimeVarying)
        latency, shape = timing_columns(self.problem.covariates)
        scattered = np.random.default_rng(0).normal(size=(_CORNER_DIRECTIONS, shape.shape[1]))
        directions = np.vstack([np.eye(shape.shape[1]), np.ones(shape.shape[1]), scattered])
        ends = [(one.argmin(), one.argmax()) for one in map(shape.dot, directions)]
        rows = np.unique(ends).repeat(len(self.family.pieces) - 1)
        parts = _columns_of(self.family, Covariates(latency, latency, shape))
        return Block(0, "censored", rows, None, [(shape[:, :0], False), *parts], None)

    def hazards(self, point: Floats, *, derivatives: bool) -> Iterator[Hazards]:
        numbers = range(1, len(self.slices))
        for block in self.blocks:
            predictors = [self.predictor(block, point, k, derivatives) for k in numbers]
            yield self._hazards(block, predictors)

    def latency(self, point: Floats) -> Latency:
        coefficients = tuple(point[part] for part in self.slices[1:])
        return ParametricLatency(self._placed, coefficients, self.problem.outcome.rounding)

    def latency_point(self, latency: Latency) -> Floats:
        # The other fit may have had events at time 0 where these rows have none, or the reverse.
        guess = self.guess(1.0)
        return np.append(latency.parameters, guess[len(latency.parameters) :])[: len(guess)]

    def guess(self, cured: float) -> Floats:
        centre = float(np.average(self._log_events, weights=self._event_weights))
        variance = np.average((self._log_events - centre) ** 2, weights=self._event_weights)
        spread = max(float(np.sqrt(variance)), 0.1)
        # The fewer are cured, the more events are still to come, and the later they are.
        later, wider = centre + 1.5 * (1 - cured) * spread, spread * (1.3 - 0.3 * cured)
        constants = self.family.start(later, wider)
        if self._instant:
            outcome = self.problem.outcome
            at_zero = outcome.weights @ (outcome.event & (outcome.end == 0)) + 0.5
            constants = (*constants, np.log(np.log1p(at_zero / self._event_weights.sum())))
        point = np.zeros(self.size)
        point[[part.start for part in compress(self.slices[1:], self._constants[1:])]] = constants
        return point[self.slices[1].start :]

    def _clock(self, block: Block, name: str) -> tuple[Floats, Floats | None]:
        """The log of a column of times. Any zeros get a stand-in, and a factor of 0 on their H."""
        if (block.number, name) not in self._clocks:
            times, started = getattr(self._outcomes[block.number], name), None
            if not times.all():
                stand_in, started = np.exp(self._log_events[0]), np.sign(times)
                times = np.where(times > 0, times, stand_in)
            self._clocks[block.number, name] = np.log(times), started
        return self._clocks[block.number, name]

    def _hazards(self, block: Block, predictors: list[Jet]) -> Hazards:
        jump = jet.exp(predictors.pop()) if self._instant else None
        rows = self._outcomes[block.number]

        def cumulative(name: str) -> Jet:
            log_time, started = self._clock(block, name)
            hazard = self.family.cumulative(log_time, predictors)
            return hazard if started is None else hazard * started

        def log_hazard(lower: Jet) -> Jet:
            log_time = self._clock(block, "time")[0]
            if self._is_signed and isinstance(self.family, TimeVarying):
                excess = self.family.signed_slope(log_time, predictors, lower) * np.exp(-log_time)
                return jet.log(excess + cast(Floats, rows.expected_hazard))
            return self.family.log_slope(log_time, predictors, lower) - log_time

        own = Hazards.of(block.kind, rows, cumulative, log_hazard, jump)
        if not self._is_signed or own.background is None:
            return own
        # Without cure the two hazards just add, and only their sum has to be positive.
        return replace(own, rise=own.rise and own.rise + own.background, background=None)


class ParametricEpisodes(SummedSurface, ParametricSurface):
    """With start-stop rows. Each adds its own H at its stop, less that at its start.

    The terms are those values of H, then the log hazard at each exact event, then any jump at 0.
    """

    def __init__(self, problem: Problem, family: Family) -> None:
        super().__init__(problem, family)
        outcome = problem.outcome.unrounded()
        count, spells = len(outcome), Spells.of(outcome, problem.covariates)
        latency, shape = timing_columns(problem.covariates)
        # The blocks hold subjects, to whom the structure applies. The designs hold their rows.
        columns = self._columns(Covariates(latency[:, :0], latency, shape))
        self.designs = [np.hstack([np.ones((len(one), int(k))), one]) for one, k in columns]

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
        joined = map(np.concatenate, zip(*ends, strict=True))
        slot, self._rows, self._log_times, self._signs = joined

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
        slots = np.concatenate([slot, AT_EVENT * count + self._exact, jumped])
        self.summands = slots, np.concatenate([self._rows, self._exact, self._jumped])

    def term_values(self, point: Floats, *, derivatives: bool) -> Jet:
        by_row, family = self.row_predictors(point), self.family
        ends, events, jumps = (
            [Jet.variable(values[rows], k, derivatives) for k, values in enumerate(by_row, start=1)]
            for rows in (self._rows, self._exact, self._jumped)
        )
        own, at = slice(len(family.predictors)), self._log_exact
        parts = [
            family.cumulative(self._log_times, ends[own]) * self._signs,
            family.log_slope(at, events[own], family.cumulative(at, events[own])) - at,
        ]
        return _joined([*parts, jet.exp(jumps[-1])] if self._instant else parts)

    def assemble(self, block: Block, total: Jet, event: Jet, entry: Jet | None = None) -> Hazards:
        rows = self._outcomes[block.number]
        if block.kind == "exact":
            return Hazards(total, event, None, entry, rows.expected_hazard)
        background = rows.expected_hazard
        background = None if background is None else background * (rows.end - rows.time)
        rise = event if block.kind == "interval" else None
        return Hazards(total, None, rise, entry, background)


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
    """With external counts. They are in its blocks, but not in its mean cure fraction."""

    def __init__(self, problem: Problem, family: Family) -> None:
        assert problem.external is not None
        own = problem.outcome.unrounded()
        # The last knot goes where the counts end. A large registry must not draw the others away.
        times, weights = _log_event_times(own)
        last = np.log(max(problem.external.counts.stop))
        family = family.placed(np.append(times, last), np.append(weights, 1e-6 * weights.min()))
        outcome, covariates = problem.external.after(own, problem.covariates, entering=False)
        joined = replace(problem, outcome=outcome, covariates=covariates, hold=None, external=None)
        super().__init__(joined, family)
        self.problem = problem
        self.held = None if problem.hold is None else HeldCure(problem, problem.hold)

    def incidence_likelihood(self, point: Floats) -> IncidenceLikelihood:
        return ParametricSurface(self.problem, self._placed).incidence_likelihood(point)

"""The likelihood surface of a Cox latency.

The unknowns are the regression coefficients and the baseline H at the K event times. A row
touches one H or two neighbours, so the information is tridiagonal in them, with a dense border.
A tridiagonal solve and a Schur complement then give a full Newton step in linear time.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from curemix.arrays import Floats, Ints
from curemix.fitting.latency.step import StepLatency, linearised, spread_ranks, tail_stretch
from curemix.fitting.newton import Optimum, Quadratic
from curemix.fitting.problem import Problem
from curemix.fitting.surface import Block, Influence, SparseDesign, Surface, symmetric
from curemix.likelihood import jet
from curemix.likelihood.jet import Jet
from curemix.likelihood.protocols import ENDED, Latency
from curemix.likelihood.rows import Hazards, Kind

# A row's variables, after the two predictors: the baseline H that it has passed, and for an event
# the jump that comes next. Differences of H's would lose the precision of a small jump.
_H_SUM, _H_JUMP = 2, 3


@dataclass(frozen=True)
class _BaselineSums:
    """Sums over the rows, with a column for each H.

    The rows of ``sums`` are the information's diagonal, its entry beside that, how far the
    likelihood is from concave, the gradient, and then the information shared with each coefficient.
    Sparse designs have that last, the ``border``, apart: a piece for each predictor.
    """

    sums: Floats
    border: tuple[SparseDesign, ...] = ()

    @property
    def sides(self) -> Floats:
        """The gradient and the border, as columns."""
        if self.border:
            return np.vstack([self.sums[3:], *(piece.dense() for piece in self.border)]).T
        return self.sums[3:].T

    def across(self, values: Floats) -> Floats:
        """The sparse border times these values for each H."""
        return np.concatenate([piece @ values for piece in self.border])

    def solve(self, right: Floats) -> Floats:
        """Apply the band's inverse."""
        return _solve_band(*self._factors, right)

    def inverse_at(self, knots: Ints) -> Floats:
        """The band's inverse at these H's alone: those in between are summed out of its factors."""
        pivots, factors = self._factors
        own, shared = np.empty((2, len(knots)))
        ends, carried = np.append(knots[1:], len(pivots)), np.append(-factors, 0.0)
        for k, between in enumerate(map(slice, knots, ends)):
            reach = carried[between].cumprod()
            own[k] = 1 / pivots[between][0] + reach[:-1] ** 2 @ (1 / pivots[between][1:])
            shared[k] = -reach[-1]
        return _solve_band(1 / own, shared[:-1], np.eye(len(knots)))

    @cached_property
    def _factors(self) -> tuple[Floats, Floats]:
        """D and L of the band's L D Lᵀ, made positive definite if the maximum is far off."""
        diagonal, beside, convex = self.sums[:3]
        if len(diagonal) < 2:
            return np.abs(diagonal), beside[:-1]
        for multiple in (0, 1, 4, None):
            if multiple is None:
                extra = 2 * np.abs(diagonal) + 2 * np.abs(beside) + convex
            else:
                extra = multiple * convex
            pivots, factors, failed = lapack.dpttrf(diagonal + extra, beside[:-1])
            if not failed:
                return pivots, factors
        return diagonal * np.nan, beside[:-1]


def _solve_band(pivots: Floats, factors: Floats, right: Floats) -> Floats:
    if len(pivots) < 2:  # which LAPACK's wrapper refuses
        return right / pivots[:, None]
    return np.asarray(lapack.dpttrs(pivots, factors, right)[0])


def _add_at(totals: Floats, values: Floats, ranks: Ints, *, dense: bool) -> None:
    """Add each column of values to its rank's. Ranks are sorted; ``dense`` ones skip none."""
    window = totals[:, ranks[0] : ranks[-1] + 1]
    if dense and window.shape == values.shape:
        window += values
    elif dense:
        window += np.add.reduceat(values, np.flatnonzero(np.diff(ranks, prepend=-1)), axis=1)
    else:
        ranks = ranks - ranks[0]
        for total, row in zip(window, values, strict=True):
            total += np.bincount(ranks, row)


def eliminate_h(free: Quadratic, sides: Floats, solved: Floats, jumps: Floats) -> Quadratic:
    """Eliminate H by a Schur complement.

    ``free`` is the expansion with H fixed. The columns of ``sides`` are the gradient in H and then
    the border, and ``solved`` is the inverse of the information in H times those.
    """
    taken = sides.T @ solved
    alone, coupling = solved[:, 0], solved[:, 1:]

    def complete(step: Floats) -> Floats:
        change = alone - coupling @ step
        change[1:] -= change[:-1].copy()
        return np.concatenate([step, change / jumps])

    gradient, information = free.gradient - taken[1:, 0], free.information - taken[1:, 1:]
    return Quadratic(free.value, gradient, information, complete, 0.5 * float(taken[0, 0]))


def _eliminate_h_at_knots(free: Quadratic, baseline: _BaselineSums, jumps: Floats) -> Quadratic:
    """As `eliminate_h`, but in the information H follows the coefficients only at some knots.

    That information is a little more than the true one, and far cheaper. The gradient is exact.
    """
    knots, pull = spread_ranks(len(jumps)), baseline.sums[3]
    sides = np.zeros((len(jumps), 1 + len(knots)), order="F")
    sides[:, 0], sides[knots, 1 + np.arange(len(knots))] = pull, 1.0
    solved = baseline.solve(sides)
    alone, reach = solved[:, 0], solved[:, 1:]
    root, failed = lapack.dpotrf(reach[knots], lower=True)
    taken = lapack.dtrtrs(root, baseline.across(reach).T, lower=True)[0]

    def complete(step: Floats) -> Floats:
        steps = np.split(step, [len(baseline.border[0].usual)])
        push = sum(one.combine(own) for one, own in zip(baseline.border, steps, strict=True))
        change = alone - baseline.solve(np.reshape(push, (-1, 1)))[:, 0]
        return np.concatenate([step, np.diff(change, prepend=0.0) / jumps])

    information = free.information if failed else free.information - taken.T @ taken
    gradient = free.gradient - baseline.across(alone)
    return Quadratic(free.value, gradient, information, complete, 0.5 * float(pull @ alone))


def damp_jumps(step: Floats, size: int, *, shared: bool = True) -> Floats:
    """Damp a step in the log jumps: arcsinh leaves a small change as it is, and cuts a large one.

    What all jumps share is kept whole, since it makes up for a move of the coefficients.
    """
    changes = step[size:]
    whole = min(max(changes[len(changes) // 2], -2.0), 2.0) if shared and len(changes) else 0.0
    return np.concatenate([step[:size], whole + np.arcsinh(changes - whole)])


def first_jumps(crude: Floats, cured: float) -> Floats:
    """Starting jumps from the Nelson–Aalen ones, if this share of the last survivors is cured."""
    survival = np.exp(-np.cumsum(crude))
    left = np.log(np.append(1.0, survival) - min(cured, 0.999) * survival[-1])
    return np.asarray(np.maximum(-np.diff(left), 1e-12))


def jumps_like(latency: StepLatency, at: Floats, crude: Floats, free: int) -> Floats:
    """The first ``free`` jumps ``at`` some times, from a fit to these or similar rows."""
    finite = latency.cumulative < ENDED
    times, cumulative = latency.times[finite], latency.cumulative[finite]
    if np.array_equal(times, at[:free]):
        return np.maximum(np.diff(cumulative, prepend=0.0), 1e-12)
    # Take the broad shape from the other fit, and the size of each jump from these rows.
    levels, knots = np.cumsum(crude), spread_ranks(len(times), 24)
    edges = np.append(0.0, np.interp(times[knots], at, levels))
    rises, runs = np.diff(cumulative[knots], prepend=0.0), np.diff(edges)
    ratios = np.append(1.0, rises[runs > 0] / runs[runs > 0])
    piece = np.searchsorted(edges[1:][runs > 0], levels) + 1
    jumps = np.diff(levels, prepend=0.0) * ratios[np.minimum(piece, len(ratios) - 1)]
    return np.asarray(np.maximum(jumps[:free], 1e-12))


class StepSurface(Surface):
    """A point ends with the log of each free jump, so that no step breaks the order of H."""

    def __init__(self, problem: Problem, fitted: type[StepLatency]) -> None:
        self._fitted = fitted
        outcome = problem.outcome
        order = outcome.order
        events = outcome.event[order]
        kinds: dict[Kind, Ints] = {"exact": order[events], "censored": order[~events]}
        kinds = {kind: rows for kind, rows in kinds.items() if len(rows)}
        super().__init__(problem, kinds, [problem.covariates.latency], constant=False)
        self.times = self.estimate.times
        # Under the zero tail "cured" means event-free at the last event time, where H is infinite.
        self._free = len(self.times) - (problem.grouped and problem.tail == "zero")
        self._height = 4 if self.is_sparse else 4 + self.size
        self._passed: list[Ints] = []
        self._stretch: list[Floats | None] = []
        for block in self.blocks:
            times = outcome.time[block.rows]
            side: Literal["left", "right"] = "right" if block.kind == "censored" else "left"
            self._passed.append(np.searchsorted(self.times, times, side))
            in_tail = times[-1] > self.times[-1]
            stretch = tail_stretch(times, self.times[-1], problem.imposed_tail) if in_tail else None
            self._stretch.append(stretch)

    def hazards(self, point: Floats, *, derivatives: bool) -> Iterator[Hazards]:
        jumps = self._jumps(point)
        levels = np.append(0.0, np.cumsum(jumps))
        for block, passed, stretch in zip(self.blocks, self._passed, self._stretch, strict=True):
            log_risk = self.predictor(block, point, 1, derivatives)
            risk, level = jet.exp(log_risk), Jet.variable(levels[passed], _H_SUM, derivatives)
            if block.kind == "censored":
                yield Hazards((level if stretch is None else level * stretch) * risk)
                continue
            jump = Jet.variable(jumps[passed], _H_JUMP, derivatives)
            if self.problem.grouped:
                yield Hazards(level * risk, rise=jump * risk)
            else:
                yield Hazards((level + jump) * risk, log_hazard=jet.log(jump) + log_risk)

    def expand_freely(self, point: Floats) -> Quadratic:
        (free, baseline), jumps = self._sum_rows(point), np.exp(point[self.size :])
        if baseline.border:
            return _eliminate_h_at_knots(free, baseline, jumps)
        return eliminate_h(free, baseline.sides, baseline.solve(baseline.sides), jumps)

    def information(self, optimum: Optimum) -> Floats:
        if not (self.is_sparse and self._free):
            return super().information(optimum)
        with np.errstate(all="ignore"):
            free, baseline = self._sum_rows(optimum.point)
            taken = baseline.across(baseline.solve(baseline.sides))
            gradient, information = free.gradient - taken[:, 0], free.information - taken[:, 1:]
            free = Quadratic(free.value, gradient, information)
            return (self.held.constrain(free, optimum.point) if self.held else free).information

    def move(self, point: Floats, step: Floats) -> Floats:
        return super().move(point, damp_jumps(step, self.size))

    def linearise(self, point: Floats, root: Floats) -> tuple[Floats, Influence]:
        baseline, knots = self._sum_rows(point)[1], spread_ranks(self._free)
        levels = np.cumsum(self._jumps(point))[knots]
        coupling = baseline.solve(baseline.sides[:, 1:])

        @cache
        def both() -> Floats:
            picks = np.zeros((self._free, len(knots)), order="F")
            picks[knots, np.arange(len(knots))] = 1 / levels
            return np.pad(np.hstack([coupling, baseline.solve(picks)]), ((1, 2), (0, 0)))

        def pulls(block: Block, terms: Jet) -> tuple[Floats, Floats]:
            passed = self._passed[block.number]
            in_level, in_jump = (block.weigh(terms.first.get(k, 0.0)) for k in (_H_SUM, _H_JUMP))
            pull = (in_level - in_jump)[:, None] * both()[passed]
            pull += in_jump[:, None] * both()[passed + 1]
            return self.scores(block, terms), pull

        among_knots = baseline.inverse_at(knots) / np.outer(levels, levels)
        return linearised(root, coupling[knots] / levels[:, None], among_knots, pulls)

    def latency(self, point: Floats) -> StepLatency:
        cumulative = np.minimum(np.cumsum(self._jumps(point)), ENDED)
        slopes, tail = point[self.slices[1]], self.problem.imposed_tail
        return self._fitted(slopes, self.times, cumulative, tail)

    def latency_point(self, latency: Latency) -> Floats:
        assert isinstance(latency, StepLatency)
        crude = self.estimate.events / self.estimate.at_risk
        jumps = jumps_like(latency, self.times, crude, self._free)
        return np.concatenate([latency.coefficients, np.log(jumps)])

    def guess(self, cured: float) -> Floats:
        jumps = first_jumps(self.estimate.events / self.estimate.at_risk, cured)[: self._free]
        return np.concatenate([np.zeros(self.size - self.slices[1].start), np.log(jumps)])

    def _jumps(self, point: Floats) -> Floats:
        jumps = np.full(len(self.times), ENDED)
        jumps[: self._free] = np.exp(point[self.size :])
        return jumps

    def _sum_rows(self, point: Floats) -> tuple[Quadratic, _BaselineSums]:
        """The expansion in the coefficients with H fixed, and all that involves H."""
        value, gradient, upper = 0.0, np.zeros(self.size), np.zeros((self.size, self.size))
        # A column for H(0) = 0, then one for each event time.
        sums = np.zeros((self._height, len(self.times) + 1))
        border: list[SparseDesign] = []
        for block, terms in self.terms(point):
            value += self.add_regression(block, terms, gradient, upper)
            passed, is_event = self._passed[block.number], block.kind != "censored"
            on_level = self._parts(block, terms, _H_SUM)
            on_level[2] = np.maximum(-on_level[0], 0)
            if is_event:
                # A jump is H[k + 1] − H[k], so what falls on it falls on both, with opposite signs.
                on_jump = self._parts(block, terms, _H_JUMP)
                across = -block.weigh(terms.second.get((_H_SUM, _H_JUMP), 0.0))
                on_level[0] += on_jump[0] - 2 * across
                on_level[1] = across - on_jump[0]
                on_level[3:] -= on_jump[3:]
                _add_at(sums[:, 1:], on_jump, passed, dense=True)
            _add_at(sums, on_level, passed, dense=is_event)
            if self.is_sparse and self._free:
                pieces = self._border(block, terms)
                border = [a + b for a, b in zip(border, pieces, strict=True)] if border else pieces
        if self._free:  # the last H may run to infinity, where its information underflows
            sums[0, self._free] += 1e-12 / np.exp(point[self.size :]).sum() ** 2
        baseline = _BaselineSums(sums[:, 1 : self._free + 1], tuple(border))
        return Quadratic(value, gradient, symmetric(upper)), baseline

    def _border(self, block: Block, terms: Jet) -> list[SparseDesign]:
        passed, count, pieces = self._passed[block.number], len(block.rows), []
        columns = np.column_stack([passed - 1, passed])
        is_free = (columns >= 0) & (columns < self._free)
        for k, design in enumerate(block.sparse):
            level, jump = (-block.weigh(terms.second.get((k, v), 0.0)) for v in (_H_SUM, _H_JUMP))
            values = np.where(is_free, np.column_stack([level - jump, jump]), 0.0).ravel()
            cells = values, (columns * is_free).ravel(), 2 * np.arange(count + 1)
            pieces.append(design.through(sparse.csr_array(cells, shape=(count, self._free))))
        return pieces

    def _parts(self, block: Block, terms: Jet, variable: int) -> Floats:
        """Each row's part in the `_BaselineSums`, for one of its two baseline variables."""
        parts = np.empty((self._height, len(block.rows)))
        parts[0] = -block.weigh(terms.second.get((variable, variable), 0.0))
        parts[1:3] = 0.0
        parts[3] = block.weigh(terms.first[variable])
        for k, design in enumerate(() if block.sparse else block.designs):
            shared = -block.weigh(terms.second.get((k, variable), 0.0))
            np.multiply(design, shared, out=parts[4:][self.slices[k]])
        return parts

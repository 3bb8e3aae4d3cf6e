"""A Cox latency whose subjects couple distant event times, or that has several baselines.

It is not tridiagonal, but its product with a vector costs one pass over the rows. So conjugate
gradients give H's own Newton step in about ten passes. How H follows the coefficients is smooth in
time, and is solved for directly, with the jumps between two knots moving in proportion.

Late entry, intervals and start-stop rows each make a subject's likelihood depend on H at times far
apart, so the information in H is not tridiagonal.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Protocol, Self

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import SuperLU, splu

from curemix.arrays import Floats, Ints
from curemix.data.covariates import Spells, timing_columns
from curemix.fitting.latency.cox_surface import (
    Support,
    first_jumps,
    jumps_like,
    reduced,
    spans_of,
    tamed,
)
from curemix.fitting.latency.step import StepLatency, linearised_with_knots, spread_ranks
from curemix.fitting.newton import Quadratic
from curemix.fitting.problem import Problem
from curemix.fitting.summed_surface import (
    AT_ENTRY,
    AT_EVENT,
    CUMULATIVE,
    Expansion,
    SummedSurface,
    Terms,
)
from curemix.fitting.surface import Block, Influence
from curemix.likelihood import jet
from curemix.likelihood.jet import Jet
from curemix.likelihood.protocols import ENDED, Latency
from curemix.likelihood.rows import Hazards, Kind

# Of the squared residual, relative to the right-hand side's.
_TOLERANCE = 1e-11
_MOST_ROUNDS = 300


@dataclass(frozen=True)
class Information:
    """In H at each free jump: that of the sums, through ``reach``, and of the jumps themselves.

    The preconditioner is tridiagonal, with ``in_jumps`` and ``in_levels``.
    """

    reach: sparse.csr_array
    curvature: sparse.csr_array
    stiffness: Floats
    in_jumps: Floats
    in_levels: Floats

    def solve(self, right: Floats) -> Floats | None:
        """For one vector. None if a direction has negative curvature."""
        precondition, back = self._preconditioner(), self.reach.T
        solution, residual = np.zeros(len(right)), right.copy()
        direction = precondition(residual)
        size = residual @ direction
        enough = _TOLERANCE * size
        for _ in range(_MOST_ROUNDS):
            if not size > enough:
                break
            image = back @ (self.curvature @ (self.reach @ direction))
            image -= np.diff(self.stiffness * np.diff(direction, prepend=0.0), append=0.0)
            if not (bend := direction @ image) > 0:
                return None
            solution += size / bend * direction
            residual -= size / bend * image
            eased = precondition(residual)
            last, size = size, residual @ eased
            direction = eased + size / last * direction
        return solution

    def _preconditioner(self) -> Callable[[Floats], Floats]:
        in_jumps = self.in_jumps + self.stiffness
        diagonal = (in_jumps + np.append(in_jumps[1:], 0.0) + self.in_levels) * (1 + 1e-15)
        pivots, factors, failed = lapack.dpttrf(diagonal, -in_jumps[1:])
        if failed:
            return lambda right: right / diagonal
        return lambda right: lapack.dpttrs(pivots, factors, right)[0]


@dataclass(frozen=True)
class AtKnots:
    """The same information in H at some knots. ``basis`` spreads a change there to every H.

    It has no ``factors``, and solves to NaN, unless it is positive definite.
    """

    basis: sparse.csr_array
    reach: sparse.csr_array
    factors: SuperLU | None

    @classmethod
    def of(cls, whole: Information, jumps: Floats, knots: Ints) -> Self:
        """``knots`` end with the last jump."""
        count, size = len(jumps), len(knots)
        piece = np.repeat(np.arange(size), np.diff(knots, prepend=-1))
        shares = jumps / np.bincount(piece, jumps)[piece]
        passed = np.cumsum(shares)
        passed -= np.append(0.0, passed[knots])[piece]
        passed[knots] = 1.0
        columns = np.column_stack([np.maximum(piece - 1, 0), piece]).ravel()

        def spread(before: Floats, after: Floats) -> sparse.csr_array:
            entries = np.column_stack([before * (piece > 0), after]).ravel()
            return sparse.csr_array((entries, columns, 2 * np.arange(count + 1)), (count, size))

        basis, rises = spread(1 - passed, passed), spread(-shares, shares)
        reach = whole.reach @ basis
        if not size:
            return cls(basis, reach, None)
        matrix = reach.T @ (whole.curvature @ reach)
        matrix += rises.T @ spread(-shares * whole.stiffness, shares * whole.stiffness)
        # With no pivoting this is Cholesky's method, and U's diagonal has its pivots.
        options = {"SymmetricMode": True, "Equil": False}
        try:
            factors = splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, options=options)
        except RuntimeError:
            return cls(basis, reach, None)
        return cls(basis, reach, factors if (factors.U.diagonal() > 0).all() else None)

    def solve(self, right: Floats) -> Floats:
        """From and to columns at the knots."""
        return right * np.nan if self.factors is None else self.factors.solve(right)


# A jump that intervals would put at 0 is kept just above it, as if it had this many events
# among as many at risk.
_BARRIER = 1e-7
# In all, and the fewest for a stratum. They move a standard error by less than 0.1%.
_KNOTS, _FEWEST_KNOTS = 400, 80
# In the log of a stratum's last H: how closely it keeps to `Hold.reached`, and that guess's error.
_REACHED_SD, _REACHED_ERROR = 0.15, 0.5


class Strata(Protocol):
    """Which baseline each subject has, and how the fitted baselines make one latency."""

    @property
    def of_subjects(self) -> Ints: ...

    @property
    def count(self) -> int: ...

    def knots(self, free: int) -> Ints:
        """At which of a stratum's free jumps the uncertainty of its H is kept."""

    def join(self, slopes: Floats, steps: Sequence[tuple[Floats, Floats]]) -> Latency: ...

    def split(self, latency: Latency) -> Sequence[StepLatency]: ...


class CoupledCoxSurface(SummedSurface):
    """A point ends with the log of each free jump, of one stratum after another."""

    def __init__(self, problem: Problem, strata: Strata) -> None:
        outcome, self._strata = problem.outcome, strata
        wide = outcome.end > outcome.time
        masks: dict[Kind, np.ndarray] = {
            "exact": outcome.event & ~wide,
            "interval": wide,
            "censored": ~outcome.event,
        }
        kinds = {kind: np.flatnonzero(mask) for kind, mask in masks.items() if mask.any()}
        super().__init__(problem, kinds, [problem.covariates.latency], constant=False)
        spells, groups = Spells.of(outcome, problem.covariates), strata.of_subjects
        ends = problem.grouped and problem.tail == "zero"
        self._supports = [
            Support.of(outcome.take(groups == k), ends=ends) for k in range(strata.count)
        ]
        self._starts = np.cumsum([0, *(one.free for one in self._supports)])
        most = max(_KNOTS // strata.count, _FEWEST_KNOTS)
        self._knots = np.concatenate([
            start + np.union1d(spread_ranks(one.free, most), strata.knots(one.free))
            for start, one in zip(self._starts, self._supports, strict=False)
        ])  # fmt: skip
        self._spans, ended = spans_of(problem, spells, groups, self._supports)
        self._ended = ended.reshape(-1, len(outcome))
        self.summands = Terms(self._spans.slot, self._spans.row)
        self.designs = timing_columns(problem.covariates)[:1]
        loose = np.concatenate([one.loose[: one.free] for one in self._supports])
        self._barrier = _BARRIER * loose
        self._adjacent = np.flatnonzero(self._spans.upper - self._spans.lower == 1)
        self._events = np.flatnonzero(self._spans.slot // len(outcome) == AT_EVENT)
        # Each term bears on two H's. Where one of a subject's rows follows another, they share one.
        spans, width = self._spans, len(loose) + 1
        keys = np.append(spans.slot * width + spans.upper, spans.slot * width + spans.lower)
        cells, self._cell = np.unique(keys, return_inverse=True)
        self._real = cells % width > 0
        slots, levels = np.divmod(cells[self._real], width)
        self._pattern = levels - 1, np.searchsorted(slots, np.arange(self.slots + 1))
        self._reached = np.array(problem.hold.reached if problem.hold else ())
        # What the strata have in common is set by the cure fraction that is held.
        self._centring = np.eye(len(self._reached)) - 1 / strata.count

    def term_values(self, point: Floats, *, derivatives: bool) -> Jet:
        jumps, spans = np.exp(point[self.size :]), self._spans
        levels = np.append(0.0, np.cumsum(jumps))
        rises = levels[spans.upper] - levels[spans.lower]
        # A difference of H's would lose the precision of a small jump.
        rises[self._adjacent] = jumps[spans.lower[self._adjacent]]
        values = rises * self._risks(point)
        return Jet(values, {1: values}, {(1, 1): values}) if derivatives else Jet(values)

    def assemble(
        self, block: Block, cumulative: Jet, at_event: Jet, at_entry: Jet | None
    ) -> Hazards:
        def ending(variable: int, total: Jet) -> Jet:
            return total + np.where(self._ended[variable, block.rows], ENDED, 0.0)

        cumulative = ending(CUMULATIVE, cumulative)
        at_entry = None if at_entry is None else ending(AT_ENTRY, at_entry)
        if block.kind == "censored":
            return Hazards(cumulative, at_entry=at_entry)
        if block.kind == "exact" and not self.problem.grouped:
            return Hazards(cumulative, log_hazard=jet.log(at_event), at_entry=at_entry)
        return Hazards(cumulative, rise=ending(AT_EVENT, at_event), at_entry=at_entry)

    def expand_freely(self, point: Floats) -> Quadratic:
        expansion, information, sides = self._expand(point)
        own, log_jumps = expansion.quadratic, point[self.size :]
        value = own.value + float(self._barrier @ (log_jumps - np.exp(log_jumps)))
        if len(self._reached):
            value -= float(np.sum(self._departures(point)[1] ** 2)) / 2
        if not (own.finite and np.isfinite(sides.sum())):
            return Quadratic(np.nan, own.gradient, own.information)
        knots, alone = self._solve(information, sides[:, 0], point)
        solved = knots.basis @ knots.solve(knots.basis.T @ sides)
        if alone is not None:
            solved[:, 0] = alone
        return reduced(value, own.gradient, own.information, sides, solved, np.exp(log_jumps))

    def move(self, point: Floats, step: Floats) -> Floats:
        # Loose jumps on their way to 0 share nothing with the rest.
        return super().move(point, tamed(step, self.size, shared=not self._barrier.any()))

    def spread(self, point: Floats, root: Floats) -> Floats:
        spread = super().spread(point, root)
        if not len(self._reached):
            return spread
        counts = [len(self._strata.knots(one.free)) for one in self._supports]
        follows = self.linearise(point, root)[0][:, self.size - 1 + np.cumsum(counts)]
        follows = follows @ self._centring * _REACHED_ERROR / _REACHED_SD**2
        return np.asarray(spread + follows @ follows.T)

    def linearise(self, point: Floats, root: Floats) -> tuple[Floats, Influence]:
        expansion, information, sides = self._expand(point)
        knots = self._solve(information, sides[:, 0], point)[0]
        picks, coupling = self._picks(point), knots.solve(knots.basis.T @ sides[:, 1:])
        reach = knots.solve(picks)
        both = cache(lambda: np.hstack([coupling, reach]))

        def pulls(block: Block, terms: Jet) -> tuple[Floats, Floats]:
            pull = self.subject_scores(block, terms, knots.reach, both())
            return self.subject_scores(block, terms, expansion.slopes), pull

        among = picks.T @ reach
        return linearised_with_knots(root, picks.T @ coupling, 0.5 * (among + among.T), pulls)

    def latency(self, point: Floats) -> Latency:
        steps = []
        for support, jumps in zip(self._supports, self._jumps(point), strict=True):
            cumulative = np.full(len(support.times), ENDED)
            cumulative[: support.free] = np.minimum(np.cumsum(jumps), ENDED)
            steps.append((support.times, cumulative))
        return self._strata.join(point[self.slices[1]], steps)

    def latency_point(self, latency: Latency) -> Floats:
        parts = [latency.slopes]
        for support, own in zip(self._supports, self._strata.split(latency), strict=True):
            jumps = support.crude[: support.free]
            if support.free and own.cumulative.any():
                jumps = jumps_like(own, support.times, support.crude, support.free)
            # From next to 0 a jump would pull too weakly to be seen.
            least = 1e-3 * (support.crude * support.loose)[: support.free]
            parts.append(np.log(np.maximum(jumps, least)))
        return np.concatenate(parts)

    def guess(self, cured: float) -> Floats:
        jumps = [first_jumps(one.crude, cured)[: one.free] for one in self._supports if one.free]
        slopes = np.zeros(self.size - self.slices[1].start)
        return np.concatenate([slopes, *map(np.log, jumps)])

    def _solve(
        self, information: Information, pull: Floats, point: Floats
    ) -> tuple[AtKnots, Floats | None]:
        """The information at the knots, and H's own step unless every jump has a knot.

        Far from the maximum, where it is not positive definite, only its concave terms are used.
        """
        jumps, is_whole = np.exp(point[self.size :]), len(self._knots) == len(pull)
        for concave_only in (False, True):
            if concave_only:
                bends = np.maximum(information.curvature.diagonal(), 0)
                information = replace(information, curvature=sparse.diags_array(bends).tocsr())
            knots, alone = AtKnots.of(information, jumps, self._knots), None
            if knots.factors and (is_whole or (alone := information.solve(pull)) is not None):
                break
        return knots, alone

    def _jumps(self, point: Floats) -> list[Floats]:
        return np.split(np.exp(point[self.size :]), self._starts[1:-1])

    def _departures(self, point: Floats) -> tuple[sparse.csr_array, Floats]:
        """The gradient in H of each stratum's last log H, and its departure from the prior.

        Both are in units of the prior's SD, and the departures are from their own mean.
        """
        count, starts = self._starts[-1], self._starts
        levels = sparse.eye_array(count + 1, count, k=-1, format="csr")
        last = np.array([one.sum() for one in self._jumps(point)])
        slopes = (levels[starts[1:]] - levels[starts[:-1]]) / (_REACHED_SD * last[:, None])
        departures = self._centring @ np.log(last / self._reached) / _REACHED_SD
        return sparse.csr_array(slopes), departures

    def _risks(self, point: Floats) -> Floats:
        ratios = jet.exp(Jet(self.row_predictors(point)[0])).value
        return ratios[self._spans.row] * self._spans.multiple

    def _picks(self, point: Floats) -> Floats:
        """A column for each log H that is kept: its gradient in H at the knots."""
        kept = [self._strata.knots(one.free) for one in self._supports]
        picks, column = np.zeros((len(self._knots), sum(map(len, kept)))), 0
        for start, jumps, ranks in zip(self._starts, self._jumps(point), kept, strict=False):
            columns, slopes = column + np.arange(len(ranks)), 1 / np.cumsum(jumps)[ranks]
            picks[np.searchsorted(self._knots, start + ranks), columns] = slopes
            if start:
                picks[np.searchsorted(self._knots, start - 1), columns] = -slopes
            column += len(ranks)
        return picks

    def _expand(self, point: Floats) -> tuple[Expansion, Information, Floats]:
        """With the information in H, and as columns its gradient and the border."""
        expansion = self.expansion(point, self.term_values(point, derivatives=True))
        spans, risks, jumps = self._spans, self._risks(point), np.exp(point[self.size :])
        count = len(jumps)
        entries = np.bincount(self._cell, np.append(risks, -risks), len(self._real))[self._real]
        reach = sparse.csr_array((entries, *self._pattern), (self.slots, count))
        sides = np.column_stack([reach.T @ expansion.pull, reach.T @ expansion.shared])
        pulled, design = expansion.pull[spans.slot] * risks, self.designs[0]
        for ends, sign in ((spans.upper, 1.0), (spans.lower, -1.0)):
            by_row = sparse.coo_array((pulled, (ends, spans.row)), (count + 1, len(design)))
            sides[:, 1:][:, self.slices[1]] -= sign * np.asarray(by_row @ design)[1:]

        pushed = self._barrier / jumps
        sides[:, 0] -= np.diff(pushed - self._barrier, append=0.0)
        # Scaled as by Coleman and Li, a step takes a loose jump towards 0 and never across it.
        slopes = np.abs(np.cumsum(sides[::-1, 0])[::-1]) * (self._barrier > 0)
        # A jump may also run to infinity, where its information underflows.
        stiffness = (pushed + slopes) / jumps + 1e-12 / jumps.sum() ** 2

        own = self._events
        bends = np.maximum(expansion.curvature.diagonal()[spans.slot[own]], 0) * risks[own] ** 2
        lower, upper = spans.lower[own], spans.upper[own]
        narrow = upper - lower == 1
        in_jumps = np.bincount(lower[narrow], bends[narrow], count).astype(float)
        in_levels = sum(
            np.bincount(at[~narrow], bends[~narrow], count + 1) for at in (lower, upper)
        )
        curvature = expansion.curvature
        if len(self._reached):
            gradient, departures = self._departures(point)
            sides[:, 0] -= gradient.T @ departures
            reach = sparse.vstack([reach, gradient], format="csr")
            # The second term is the logarithm's own curvature. Where the data pull against the
            # prior, the information at the maximum is not positive definite without it.
            prior = sparse.csr_array(self._centring - _REACHED_SD * np.diag(departures))
            curvature = sparse.block_diag([curvature, prior], "csr")
        information = Information(reach, curvature, stiffness, in_jumps, np.asarray(in_levels)[1:])
        return expansion, information, sides

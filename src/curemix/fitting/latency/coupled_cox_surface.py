"""The likelihood surface of a Cox latency with strata, late entry, intervals or start-stop rows.

The last three make a subject's likelihood depend on H at times far apart, so the information in H
is not tridiagonal. But its product with a vector costs one pass over the rows, and preconditioned
conjugate gradients give H's own Newton step in about ten passes. How H follows the coefficients is
smooth in time, so that is solved for directly, with the jumps between two knots in proportion.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import SuperLU, splu

from curemix.arrays import Bools, Floats, Ints
from curemix.constants import STRATUM_TAIL_ERROR_SD, STRATUM_TAIL_PRIOR_SD
from curemix.data.covariates import Spells, timing_columns
from curemix.data.nonparametric import kaplan_meier
from curemix.data.outcome import Outcome
from curemix.fitting.latency.cox_surface import damp_jumps, eliminate_h, first_jumps, jumps_like
from curemix.fitting.latency.step import COVARIANCE_KNOTS, StepLatency, linearised, spread_ranks
from curemix.fitting.newton import Quadratic
from curemix.fitting.problem import Problem
from curemix.fitting.summed_surface import AT_ENTRY, AT_EVENT, CUMULATIVE, SummedSurface
from curemix.fitting.surface import Block, Influence
from curemix.likelihood import jet
from curemix.likelihood.jet import Jet
from curemix.likelihood.protocols import ENDED
from curemix.likelihood.rows import Hazards, split_by_kind

# Conjugate gradients stop at this relative squared residual, or after so many rounds.
_CG_TOLERANCE, _CG_ROUNDS = 1e-11, 300
# A log barrier keeps a jump that intervals would put at 0 just above it, as if it had this many
# events among as many at risk.
_BARRIER = 1e-7
# H is solved for at so many knots in all, and at least so many a stratum. They move a standard
# error by less than 0.1%.
_SOLVED_KNOTS, _FEWEST_SOLVED_KNOTS = 400, 80
# However many strata there are, the covariance of each one's H is kept at this many knots.
_FEWEST_STRATUM_KNOTS = 6


def strata_of(indicators: Floats) -> Ints:
    """Each row's level, from centred indicators. A row that is in none has −1."""
    level = np.where(indicators.max(axis=1) > 0, indicators.argmax(axis=1) + 1, 0)
    return np.where(np.abs(indicators).max(axis=1) > 1e-9, level, -1)


@dataclass(frozen=True)
class Support:
    """The times of one baseline's jumps.

    Attributes
    ----------
    crude
        A rough size for each, with no covariates and no cure.
    loose
        Which may be 0, since no event is known to have come just then.
    free
        How many are estimated. The last is infinite under the zero tail with grouped ties.
    """

    times: Floats
    crude: Floats
    loose: Bools
    free: int

    @classmethod
    def of(cls, outcome: Outcome, *, ends: bool) -> "Support":
        """Exact event times, and the upper ends of Turnbull's innermost intervals."""
        if not outcome.event.any():
            return cls(np.empty(0), np.empty(0), np.empty(0, dtype=bool), 0)
        wide = outcome.end > outcome.time
        exact = np.unique(outcome.time[outcome.event & ~wide])
        uppers = np.unique(outcome.end[outcome.event])
        after = np.searchsorted(uppers, outcome.time[wide | ~outcome.event], side="right")
        inner = uppers[after[after < len(uppers)]] if wide.any() else exact
        times = np.union1d(exact, inner)
        estimate = kaplan_meier(outcome)
        hazard = np.append(0.0, np.cumsum(estimate.events / estimate.at_risk))
        crude = np.diff(hazard[np.searchsorted(estimate.times, times, side="right")], prepend=0.0)
        loose = ~np.isin(times, exact)
        crude = np.where(loose | (crude <= 0), crude + 0.2 * hazard[-1] / len(times), crude)
        return cls(times, crude, loose, len(times) - ends)


class HazardSpans(NamedTuple):
    """Terms of the form multiple × (H[upper] − H[lower]) × the row's hazard ratio.

    H runs through the free jumps of every stratum in turn, from H[0] = 0.
    """

    slot: Ints
    row: Ints
    lower: Ints
    upper: Ints
    multiple: Floats


def spans_of(
    problem: Problem, spells: Spells, strata: Ints, supports: list[Support]
) -> tuple[HazardSpans, Bools]:
    """The terms, and the slots whose sum is infinite. ``strata`` has an entry a subject."""
    outcome, tail = problem.outcome, problem.imposed_tail
    count, found, before = len(outcome), [], 0
    ended = np.zeros((AT_ENTRY + 1) * count, dtype=bool)
    # Breslow's form counts an event's own jump as passed.
    unpassed = outcome.event & (outcome.end == outcome.time)
    passes_own = unpassed & (not problem.grouped)

    for stratum, support in enumerate(supports):
        if not len(support.times):
            continue
        times, last = support.times, support.times[-1]

        def passed(at: Floats, times: Floats = times) -> Ints:
            """An entry, a start or an interval at 0 comes before any jump then."""
            return np.searchsorted(times, at, side="right") * (at > 0)

        rows = np.flatnonzero(strata[spells.subject] == stratum)
        subject, start, stop = spells.subject[rows], spells.start[rows], spells.stop[rows]
        reached = np.searchsorted(times, stop, side="right")
        events = np.flatnonzero((rows < count) & outcome.event[subject])
        who = subject[events]
        by = np.searchsorted(times, outcome.end[who], side="right")
        after = np.where(unpassed[who], by - 1, passed(outcome.time[who]))
        reached[events] = np.where(passes_own[who], by, after)
        exposures = [(CUMULATIVE * count + subject, rows, start, stop, reached)]
        if outcome.entry is not None:
            late = np.flatnonzero((strata == stratum) & (outcome.entry > 0))
            entry = outcome.entry[late]
            slots = AT_ENTRY * count + late
            exposures.append((slots, spells.first[late], 0 * entry, entry, passed(entry)))
        parts = [(AT_EVENT * count + who, who, after, by, np.ones(len(who)))]
        for slot, row, begin, end, upper in exposures:
            parts.append((slot, row, passed(begin), upper, np.ones(len(row))))
            beyond = end > last
            if tail == "zero":
                ended[slot[beyond]] = True
            elif tail == "exponential" and last > 0:
                share = (end - np.maximum(begin, last))[beyond] / last
                whole = np.full(len(share), len(times))
                parts.append((slot[beyond], row[beyond], 0 * whole, whole, share))
        for slot, row, lower, upper, multiple in parts:
            ended[slot[upper > support.free]] = True
            found.append((slot, row, lower + before, upper + before, multiple))
        before += support.free

    spans = HazardSpans(*map(np.concatenate, zip(*found, strict=True)))
    kept = (spans.upper > spans.lower) & ~ended[spans.slot]
    return HazardSpans._make(one[kept] for one in spans), ended


@dataclass(frozen=True)
class Information:
    """The information in H at each free jump, as an operator.

    It is ``reach.T @ curvature @ reach`` from the subjects' sums, plus ``stiffness`` in each jump.
    The preconditioner is tridiagonal, with ``in_jumps`` and ``in_levels``.
    """

    reach: sparse.csr_array
    curvature: sparse.csr_array
    stiffness: Floats
    in_jumps: Floats
    in_levels: Floats

    def solve(self, right: Floats) -> Floats | None:
        """By conjugate gradients. None if a direction has negative curvature."""
        precondition, back = self._preconditioner(), self.reach.T
        solution, residual = np.zeros(len(right)), right.copy()
        direction = precondition(residual)
        size = residual @ direction
        enough = _CG_TOLERANCE * size
        for _ in range(_CG_ROUNDS):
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


class CoupledCoxSurface(SummedSurface):
    """A point ends with the log of each free jump, of one stratum after another.

    The uncertainty of each stratum's H is kept at ``most_kept`` of its jumps.
    """

    def __init__(self, problem: Problem) -> None:
        outcome, indicators = problem.outcome, problem.covariates.shape
        kinds = split_by_kind(outcome, smooth=False)
        super().__init__(problem, kinds, [problem.covariates.latency], constant=False)
        spells, count = Spells.of(outcome, problem.covariates), indicators.shape[1] + 1
        groups = strata_of(indicators) if count > 1 else np.zeros(len(outcome), dtype=np.intp)
        ends = problem.grouped and problem.tail == "zero"
        self._supports = [Support.of(outcome.take(groups == k), ends=ends) for k in range(count)]
        self._starts = np.cumsum([0, *(one.free for one in self._supports)])
        # Strata share twice the knots of a single baseline.
        share = 2 * COVARIANCE_KNOTS // count
        self.most_kept = int(np.clip(share, _FEWEST_STRATUM_KNOTS, COVARIANCE_KNOTS))
        self._kept = [spread_ranks(one.free, self.most_kept) for one in self._supports]
        most = max(_SOLVED_KNOTS // count, _FEWEST_SOLVED_KNOTS)
        each = zip(self._starts, self._supports, self._kept, strict=False)
        knots = [at + np.union1d(spread_ranks(one.free, most), kept) for at, one, kept in each]
        self._knots = np.concatenate(knots)
        self._spans, ended = spans_of(problem, spells, groups, self._supports)
        self._ended = ended.reshape(-1, len(outcome))
        self.summands = self._spans.slot, self._spans.row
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
        self._centring = np.eye(len(self._reached)) - 1 / count

    def term_values(self, point: Floats, *, derivatives: bool) -> Jet:
        jumps, spans = np.exp(point[self.size :]), self._spans
        levels = np.append(0.0, np.cumsum(jumps))
        rises = levels[spans.upper] - levels[spans.lower]
        # A difference of H's would lose the precision of a small jump.
        rises[self._adjacent] = jumps[spans.lower[self._adjacent]]
        values = rises * self._risks(point)
        return Jet(values, {1: values}, {(1, 1): values}) if derivatives else Jet(values)

    def assemble(self, block: Block, total: Jet, event: Jet, entry: Jet | None = None) -> Hazards:
        def ending(variable: int, value: Jet) -> Jet:
            return value + np.where(self._ended[variable, block.rows], ENDED, 0.0)

        total = ending(CUMULATIVE, total)
        at_entry = None if entry is None else ending(AT_ENTRY, entry)
        if block.kind == "censored":
            return Hazards(total, at_entry=at_entry)
        if block.kind == "exact" and not self.problem.grouped:
            return Hazards(total, log_hazard=jet.log(event), at_entry=at_entry)
        return Hazards(total, rise=ending(AT_EVENT, event), at_entry=at_entry)

    def expand_freely(self, point: Floats) -> Quadratic:
        own, _, information, sides = self._expand(point)
        if not (own.finite and np.isfinite(sides.sum())):
            return replace(own, value=np.nan)
        knots, alone = self._solve(information, sides[:, 0], point)
        solved = knots.basis @ knots.solve(knots.basis.T @ sides)
        if alone is not None:
            solved[:, 0] = alone
        return eliminate_h(own, sides, solved, np.exp(point[self.size :]))

    def move(self, point: Floats, step: Floats) -> Floats:
        # With intervals some jumps shrink towards 0, so no common shift is kept undamped.
        return super().move(point, damp_jumps(step, self.size, shared=not self._barrier.any()))

    def spread(self, point: Floats, root: Floats) -> Floats:
        spread = super().spread(point, root)
        if not len(self._reached):
            return spread
        # The prior's mean is itself in doubt, and the estimates follow it.
        lasts = self.size - 1 + np.cumsum([len(kept) for kept in self._kept])
        follows = self.linearise(point, root)[0][:, lasts]
        follows = follows @ self._centring * STRATUM_TAIL_ERROR_SD / STRATUM_TAIL_PRIOR_SD**2
        return np.asarray(spread + follows @ follows.T)

    def linearise(self, point: Floats, root: Floats) -> tuple[Floats, Influence]:
        _, slopes, information, sides = self._expand(point)
        knots = self._solve(information, sides[:, 0], point)[0]
        picks, coupling = self._picks(point), knots.solve(knots.basis.T @ sides[:, 1:])
        reach = knots.solve(picks)
        both = cache(lambda: np.hstack([coupling, reach]))

        def pulls(block: Block, terms: Jet) -> tuple[Floats, Floats]:
            pull = self.subject_scores(block, terms, knots.reach, both())
            return self.subject_scores(block, terms, slopes), pull

        among = picks.T @ reach
        return linearised(root, picks.T @ coupling, 0.5 * (among + among.T), pulls)

    def steps(self, point: Floats) -> list[tuple[Floats, Floats]]:
        """Each stratum's event times, and its H at them."""
        steps = []
        for support, jumps in zip(self._supports, self._jumps(point), strict=True):
            cumulative = np.full(len(support.times), ENDED)
            cumulative[: support.free] = np.minimum(np.cumsum(jumps), ENDED)
            steps.append((support.times, cumulative))
        return steps

    def point_from(self, strata: Sequence[StepLatency]) -> Floats:
        """As `latency_point`, from each stratum's latency."""
        parts = [strata[0].slopes]
        for support, own in zip(self._supports, strata, strict=True):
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

    def _risks(self, point: Floats) -> Floats:
        ratios = jet.exp(Jet(self.row_predictors(point)[0])).value
        return ratios[self._spans.row] * self._spans.multiple

    def _picks(self, point: Floats) -> Floats:
        """A column for each log H that is kept: its gradient in H at the knots."""
        picks, column = np.zeros((len(self._knots), sum(map(len, self._kept)))), 0
        for start, jumps, ranks in zip(self._starts, self._jumps(point), self._kept, strict=False):
            columns, slopes = column + np.arange(len(ranks)), 1 / np.cumsum(jumps)[ranks]
            picks[np.searchsorted(self._knots, start + ranks), columns] = slopes
            if start:
                picks[np.searchsorted(self._knots, start - 1), columns] = -slopes
            column += len(ranks)
        return picks

    def _expand(self, point: Floats) -> tuple[Quadratic, Floats, Information, Floats]:
        """The log posterior's expansion with H fixed, the sums' slopes, and all that involves H.

        That is its information, and as columns its gradient and the border.
        """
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
        value = expansion.quadratic.value + float(self._barrier @ (point[self.size :] - jumps))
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
        in_levels = [np.bincount(at[~narrow], bends[~narrow], count + 1) for at in (lower, upper)]
        curvature = expansion.curvature
        if len(self._reached):
            # The prior, in SDs: each last log H's gradient in H, and its departure from the mean.
            last, sd = np.array([one.sum() for one in self._jumps(point)]), STRATUM_TAIL_PRIOR_SD
            levels = sparse.eye_array(count + 1, count, k=-1, format="csr")
            gradient = (levels[self._starts[1:]] - levels[self._starts[:-1]]) / (sd * last[:, None])
            departures = self._centring @ np.log(last / self._reached) / sd
            value -= float(departures @ departures) / 2
            sides[:, 0] -= gradient.T @ departures
            reach = sparse.vstack([reach, gradient], format="csr")
            # The second term is the logarithm's own curvature. Where the data pull against the
            # prior, the information at the maximum is not positive definite without it.
            prior = sparse.csr_array(self._centring - sd * np.diag(departures))
            curvature = sparse.block_diag([curvature, prior], "csr")
        information = Information(reach, curvature, stiffness, in_jumps, np.add(*in_levels)[1:])
        return replace(expansion.quadratic, value=value), expansion.slopes, information, sides

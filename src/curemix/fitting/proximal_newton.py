"""A penalised problem, solved at given strengths by proximal Newton steps on a working set.

With many columns, log time ratios of bounded size can pass through every event while the spread
shrinks to nothing, so the likelihood outruns any penalty on them. The penalty is therefore on each
slope times the precision 1/σ (Städler, Bühlmann and van de Geer, 2010). For the Weibull family
that product is the log hazard ratio, up to its sign.

Newton's method sees only a working set of columns. One pass over the rest then shows whether any
of them should have been in it, so no matrix is ever as large as the number of columns squared.

A ridge keeps every column, so a working set does not help. But turning the axes changes no sum of
squares: the problem is the same along any orthonormal directions that span its solution.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
from scipy.linalg import LinAlgError, lapack

from curemix.arrays import Bools, Floats, Ints
from curemix.data.covariates import owners, rows_of, timing_columns
from curemix.fitting import newton
from curemix.fitting.newton import Objective, Optimum, Penalised, Quadratic
from curemix.fitting.problem import Problem
from curemix.fitting.search import build_surface, search
from curemix.fitting.surface import Surface
from curemix.likelihood.curves import Curves
from curemix.likelihood.incidence import LINKS, LinearIncidence
from curemix.likelihood.jet import Jet

# Gains in log-likelihood too small to pursue: on the way along a path, and for a final estimate.
PATH_GAIN, FINAL_GAIN = 1e-2, 1e-9
# The most proximal Newton steps, the furthest that one moves a slope, and its least damping.
_PROXIMAL_STEPS, _LONGEST_SLOPE_STEP, _LEAST_DAMPING = 200, 2.0, 1e-8
# A working set may double at once, or take in this many columns if that is more.
_FEWEST_NEWCOMERS = 30
# A ridge on more columns than this is solved in subspaces, in at most so many rounds.
_WIDE_RIDGE_COLUMNS, _SUBSPACE_ROUNDS = 100, 2000
# A row's usual information in its linear predictor, for the subspaces' preconditioner.
_TYPICAL_CURVATURE = 0.1


def maximise_sparse(
    objective: Objective, start: Floats, thresholds: Floats, tolerance: float
) -> Optimum:
    """Maximise the objective less ``thresholds @ abs(coefficients)``, with exact zeros."""
    size, damping = len(thresholds), _LEAST_DAMPING

    def cost(point: Floats) -> float:
        return float(thresholds @ np.abs(point[:size]))

    with np.errstate(all="ignore"):  # a step into overflow is refused like any other bad step
        point = objective.move(start, np.zeros(len(start)))  # onto any constraint
        here = objective.expand(point)
        for _ in range(_PROXIMAL_STEPS if here.finite else 0):
            move, damping = _damped_move(here, point[:size], thresholds, damping)
            gain = here.inner_gain + move @ (here.gradient - 0.5 * here.information @ move)
            gain += cost(point) - cost(point[:size] + move)
            step = here.complete(move)
            if gain < tolerance:
                # A long move that gains nothing is along a flat direction, and is not made.
                last = np.where(np.abs(step) < 0.1, step, 0.0)
                return Optimum(objective.move(point, last), here, converged=True)
            if (found := newton.backtrack(objective, point, here, step, cost)) is None:
                return Optimum(point, here, converged=bool(gain < 1e-5))
            point, here, halvings = found
            damping = damping * 2**halvings if halvings else max(damping / 8, _LEAST_DAMPING)
    return Optimum(point, here, converged=False)


def _damped_move(
    here: Quadratic, coefficients: Floats, thresholds: Floats, damping: float
) -> tuple[Floats, float]:
    """The move to the quadratic's maximum, damped until there is one and it is near."""
    information = here.information.copy()
    while True:
        np.fill_diagonal(information, here.information.diagonal() + damping)
        with suppress(LinAlgError):
            target = sparse_maximum(information, here.gradient, coefficients, thresholds)
            if np.abs(target - coefficients).max(initial=0.0) <= _LONGEST_SLOPE_STEP:
                return target - coefficients, damping
        damping = max(4 * damping, 1e-3 * float(np.median(np.abs(information.diagonal()))))


def sparse_maximum(
    information: Floats, gradient: Floats, start: Floats, thresholds: Floats
) -> Floats:
    """The exact maximum of a quadratic about ``start``, less ``thresholds @ abs(point)``.

    With the signs fixed this is a linear system. A coefficient leaves when it would change sign,
    and enters when the pull on it exceeds its threshold; every change gains, so this ends.
    """
    point, signs, shrunk = start.copy(), np.sign(start), thresholds > 0
    active, right = (point != 0) | ~shrunk, gradient + information @ start
    for _ in range(20 * len(point)):
        target = np.zeros(len(point))
        if active.any():
            block = information if active.all() else information[active][:, active]
            *_, target[active], failed = lapack.dposv(block.T, (right - thresholds * signs)[active])
            if failed:
                raise LinAlgError
        if len(crossing := np.flatnonzero(shrunk & (target * signs < 0))):
            shares = point[crossing] / (point - target)[crossing]
            point += shares.min() * (target - point)
            leaving = crossing[shares == shares.min()]
            point[leaving], active[leaving] = 0.0, False
            continue
        point, pull = target, right - information @ target
        entering = ~active & (np.abs(pull) > thresholds * (1 + 1e-9))
        if not entering.any():
            break
        signs[entering], active[entering] = np.sign(pull[entering]), True
    return point


class InPrecisionUnits:
    """A surface whose last ``count`` latency slopes are times the precision, if it has one."""

    def __init__(self, surface: Surface, count: int) -> None:
        self.surface = surface
        # The shape's constant comes straight after the slopes; log precision is a multiple of it.
        self._shape = surface.slices[1].stop
        self._slopes = slice(self._shape - count, self._shape)
        self._power = float(surface.problem.baseline.log_precision([Jet(0.0), Jet(1.0)]).value)

    def precision(self, point: Floats) -> float:
        return float(np.exp(self._power * point[self._shape])) if self._power else 1.0

    def scaled(self, point: Floats, exponent: int = 1) -> Floats:
        """From the surface's own point to this one's; back again with an exponent of −1."""
        result = point.copy()
        result[self._slopes] *= np.float64(self.precision(point)) ** exponent
        return result

    def expand(self, point: Floats) -> Quadratic:
        if not self._power:
            return self.surface.expand(point)
        own, shape, slopes = self.scaled(point, -1), self._shape, self._slopes
        plain, precision = self.surface.expand(own), self.precision(point)
        drift = -self._power * own[slopes]  # of each slope, as the shape moves

        def chain(values: Floats) -> Floats:
            result = values.copy()
            result[shape] += drift @ values[slopes]
            result[slopes] /= precision
            return result

        gradient, information = chain(plain.gradient), chain(chain(plain.information).T)
        information[shape, slopes] += self._power * gradient[slopes]
        information[slopes, shape] += self._power * gradient[slopes]
        information[shape, shape] += self._power * drift @ plain.gradient[slopes]
        return replace(plain, gradient=gradient, information=information)

    def move(self, point: Floats, step: Floats) -> Floats:
        return self.surface.move(point, step)


Strengths: TypeAlias = tuple[float, ...]


@dataclass(frozen=True)
class Estimate:
    """A solution, with a slope for every column.

    Attributes
    ----------
    scores, pulls
        For each part, the gradient of the mean log-likelihood: in each row's predictor, and in
        each slope.
    flat
        As in `ParameterUncertainty`, for an exact solution.
    cost
        What the penalty takes from the log-likelihood.
    """

    strengths: Strengths
    curves: Curves
    log_likelihood: float
    scores: tuple[Floats, ...]
    pulls: tuple[Floats, ...]
    flat: Floats
    converged: bool = True
    cost: float = 0.0


@dataclass(frozen=True)
class Shrinkage:
    """Some ``rows`` of a problem, with their ``weights``; no wide matrix is copied for them.

    ``near`` is the `unpenalised` fit to similar rows, which saves a search.
    """

    problem: Problem
    shrunk: tuple[Bools, ...]
    mix: float
    rows: Ints
    weights: Floats
    near: Curves | None = None

    def take(self, positions: Ints | Bools, weights: Floats) -> Self:
        return replace(self, rows=self.rows[positions], weights=weights)

    def under(self, **changes: object) -> Self:
        """The same, for a problem with another tail, say."""
        return replace(self, problem=replace(self.problem, **changes))  # type: ignore[arg-type]

    @cached_property
    def matrices(self) -> tuple[Floats, Floats]:
        """The incidence has a row a subject, and the latency all of each subject's rows."""
        return self.problem.covariates.incidence, timing_columns(self.problem.covariates)[0]

    @cached_property
    def _places(self) -> tuple[Ints, Ints]:
        """Of these subjects' rows in each of the `matrices`."""
        return self.rows, rows_of(self.problem.covariates, self.rows)

    @cached_property
    def total(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def bare(self) -> Problem:
        """These rows, without the columns of either part."""
        incidence, latency = (matrix[:, :0] for matrix in self.matrices)
        empty = self.problem.with_columns(incidence=incidence, latency=latency)
        return empty.take(self.rows, self.weights)

    @property
    def _spared(self) -> list[Ints]:
        return [np.flatnonzero(~mask) for mask in self.shrunk]

    @cached_property
    def unpenalised(self) -> Curves:
        """The fit to the columns that the penalty spares."""
        problem = self._narrowed(self._spared)
        if self.near is None:
            return _off_boundary(search(problem).curves)
        surface = build_surface(problem)
        optimum = newton.maximise(surface, surface.point_of(self.near), PATH_GAIN)
        return _off_boundary(surface.curves(optimum.point))

    @cached_property
    def null(self) -> Estimate:
        """The fit with every penalised slope at 0, and the strengths at which a path begins."""
        curves = self._widened(self.unpenalised, self._spared)
        columns = self._in_use(curves)
        surface = build_surface(self._narrowed(columns))
        null = self._estimate(surface, _point(surface, curves, columns), columns, ())
        tops = []
        for matrix, pull, mask in zip(self.matrices, null.pulls, self.shrunk, strict=True):
            # A ridge never reaches 0. It begins where it lets the predictor vary by about 0.03.
            top = 30 * float(np.std(matrix @ (pull * mask)))
            if self.mix:
                top = min(1.1 * float(np.abs(pull * mask).max(initial=0.0)) / self.mix, 100 * top)
            tops.append(max(top, 1e-12))
        return replace(null, strengths=tuple(tops))

    def follow(
        self, strengths: Strengths, start: Estimate | None = None, tolerance: float = PATH_GAIN
    ) -> Estimate:
        """Solve by way of the strengths in between, since the likelihood is not concave."""
        here = start or self.null
        stride = 0.5 if self.mix else 0.1
        while True:
            lowered = np.minimum(here.strengths, self.null.strengths) * stride
            is_short = lowered > np.maximum(strengths, 1 / self.total)
            ahead = tuple(np.where(is_short, lowered, strengths).tolist())
            if ahead == strengths:
                return self.solve(strengths, here, tolerance)
            here = self.solve(ahead, here)

    def best_route(self, strengths: Strengths) -> Estimate:
        """Weaken both parts together, and the incidence first; keep the higher maximum.

        A column that acts on the parts in opposite ways has a local maximum with signs swapped.
        """
        cure_first = self.follow((strengths[0], max(strengths[1], self.null.strengths[1])))
        maxima = self.follow(strengths), self.follow(strengths, cure_first)
        return max(maxima, key=lambda one: (one.converged, one.log_likelihood - one.cost))

    def solve(
        self, strengths: Strengths, start: Estimate, tolerance: float = PATH_GAIN
    ) -> Estimate:
        """Solve from a nearby estimate, which may be of other rows or under another tail."""
        here = replace(start, curves=_off_boundary(start.curves))
        columns = self._in_use(here.curves)
        newcomers = self._newcomers(here, strengths, columns, 0.9)
        while True:
            columns = [np.union1d(*both) for both in zip(columns, newcomers, strict=True)]
            here = self._solve_within(columns, strengths, here.curves, tolerance)
            newcomers = self._newcomers(here, strengths, columns, 1.0)
            if not any(map(len, newcomers)):
                return here

    def pulls_of(self, scores: Sequence[Floats]) -> tuple[Floats, ...]:
        parts = zip(self._places, scores, self.matrices, strict=True)
        return tuple(np.bincount(rows, score, len(one)) @ one for rows, score, one in parts)

    def by_subject(self, scores: Sequence[Floats]) -> Floats:
        """A row for each part."""
        return np.array([scores[0], np.bincount(owners(self.bare.covariates), scores[1])])

    def _in_use(self, curves: Curves) -> list[Ints]:
        """The first column is always among them: a surface gives no pull on an empty predictor."""
        pairs = zip(curves.slopes, self.shrunk, strict=True)
        used = ((slopes != 0) | ~mask | (np.arange(len(mask)) == 0) for slopes, mask in pairs)
        return [np.flatnonzero(one) for one in used]

    def _widened(self, curves: Curves, columns: Sequence[Ints]) -> Curves:
        slopes = [np.zeros(len(mask)) for mask in self.shrunk]
        for whole, some, values in zip(slopes, columns, curves.slopes, strict=True):
            whole[some] = values
        return curves.with_slopes(slopes)

    def _newcomers(
        self, here: Estimate, strengths: Strengths, columns: Sequence[Ints], margin: float
    ) -> list[Ints]:
        """The columns outside the working set that most nearly break the KKT conditions."""
        found = []
        for pull, strength, inside in zip(here.pulls, strengths, columns, strict=True):
            threshold, sizes = margin * self.mix * strength, np.abs(pull)
            sizes[inside] = -1
            over = np.flatnonzero(sizes >= threshold)
            most = max(_FEWEST_NEWCOMERS, len(inside)) if threshold else None
            found.append(over[np.argsort(-sizes[over])[:most]])
        return found

    def _narrowed(self, columns: Sequence[Ints]) -> Problem:
        incidence, latency = (
            matrix.T[some][:, rows].T
            for matrix, some, rows in zip(self.matrices, columns, self._places, strict=True)
        )
        return self.bare.with_columns(incidence=incidence, latency=latency)

    def _solve_within(
        self, columns: Sequence[Ints], strengths: Strengths, start: Curves, tolerance: float
    ) -> Estimate:
        surface = build_surface(self._narrowed(columns))
        force = np.zeros(surface.size)
        for k, some in enumerate(columns):
            own = slice(surface.slices[k].stop - len(some), surface.slices[k].stop)
            force[own] = self.total * strengths[k] * self.shrunk[k][some]
        units = InPrecisionUnits(surface, len(columns[1]))
        first = units.scaled(_point(surface, start, columns))
        ridged = Penalised(units, np.diag((1 - self.mix) * force))
        optimum = maximise_sparse(ridged, first, self.mix * force, tolerance)
        found = self._estimate(surface, units.scaled(optimum.point, -1), columns, strengths)
        sizes = np.abs(optimum.point[: surface.size])
        cost = float(force @ (self.mix * sizes + 0.5 * (1 - self.mix) * sizes**2))
        found = replace(found, converged=optimum.converged, cost=cost)
        if tolerance > FINAL_GAIN or not optimum.converged:
            return found
        free = force == 0
        curvatures, axes = np.linalg.eigh(optimum.quadratic.information[free][:, free])
        level = axes[:, curvatures < newton.FLAT_INFORMATION]
        # Each parameter's place in the whole model's, where every column has a slope.
        places = np.arange(surface.size)
        for k, some in reversed(list(enumerate(columns))):
            stop = surface.slices[k].stop
            places[stop:] += len(self.shrunk[k]) - len(some)
            places[stop - len(some) : stop] += some - np.arange(len(some))
        flat = np.zeros((len(found.curves.parameters), level.shape[1]))
        flat[places[free]] = level
        return replace(found, flat=flat)

    def _estimate(
        self, surface: Surface, point: Floats, columns: Sequence[Ints], strengths: Strengths
    ) -> Estimate:
        with np.errstate(all="ignore"):
            value, incidence, latency = surface.predictor_scores(point)
            if surface.held is not None:
                incidence = surface.held.constrain_rows(incidence, point)
            latency = latency / InPrecisionUnits(surface, 0).precision(point)
            curves = self._widened(surface.curves(point), columns)
        means = incidence / self.total, latency / self.total
        scores = tuple(np.nan_to_num(one, posinf=0.0, neginf=0.0) for one in means)
        flat = np.empty((len(curves.parameters), 0))
        return Estimate(strengths, curves, value, scores, self.pulls_of(scores), flat)


def _point(surface: Surface, curves: Curves, columns: Sequence[Ints]) -> Floats:
    slopes = [whole[some] for whole, some in zip(curves.slopes, columns, strict=True)]
    return surface.point_of(curves.with_slopes(slopes))


def _off_boundary(curves: Curves) -> Curves:
    """Step back from a boundary, where the gradient is 0 and a path would stay for good.

    An estimate gets there when nobody seems cured, or by the last jump of a step baseline.
    """
    incidence = curves.incidence
    if incidence.is_linear:
        parameters, score = incidence.parameters, LINKS[incidence.link].score
        if parameters[0] - np.abs(parameters[1:]).sum() > score(0.99):
            incidence = LinearIncidence(incidence.link, np.append(score(0.9), incidence.slopes))
    return Curves(incidence, curves.latency.restarted(), curves.structure)


@dataclass(frozen=True)
class _RotatedPart:
    """One part along other axes, with the way from slopes on those to slopes on its own columns."""

    matrix: Floats
    shrunk: Bools
    back: Callable[[Floats], Floats] = lambda slopes: slopes


Restore: TypeAlias = Callable[[Estimate], Estimate]


def narrow_ridge(wide: Shrinkage) -> tuple[Shrinkage, Restore]:
    """An equivalent, quicker problem, and the way from its estimates to the columns given."""
    if wide.mix or max(mask.sum() for mask in wide.shrunk) <= _WIDE_RIDGE_COLUMNS:
        return wide, lambda estimate: estimate
    return _rotate(wide, list(map(_row_space, wide.matrices, wide.shrunk)), _SubspaceRidge)


class _SubspaceRidge(Shrinkage):
    """Solves exactly along the last few moves and the present pull, as conjugate gradients do."""

    @cached_property
    def _variances(self) -> list[Floats]:
        return [np.einsum("ij,ij->j", matrix, matrix) / len(matrix) for matrix in self.matrices]

    def solve(
        self, strengths: Strengths, start: Estimate, tolerance: float = PATH_GAIN
    ) -> Estimate:
        pairs = zip(strengths, self._variances, strict=True)
        eases = [1 / (strength + _TYPICAL_CURVATURE * variance) for strength, variance in pairs]
        here, earlier = start, [start.curves.slopes] * 2
        for _ in range(_SUBSPACE_ROUNDS):
            slopes, axes, parts = here.curves.slopes, [], []
            for k, (mask, pull) in enumerate(zip(self.shrunk, here.pulls, strict=True)):
                moves = [slopes[k] - before[k] for before in earlier]
                along = np.array([slopes[k], *moves, eases[k] * pull, eases[k] * slopes[k]])
                axes.append(_axes(mask, along))
                shrunk = np.arange(axes[k].shape[1]) >= (~mask).sum()
                parts.append(_RotatedPart(self.matrices[k] @ axes[k], shrunk, axes[k].dot))
            small, restore = _rotate(self, parts, Shrinkage)
            first = [own @ some for own, some in zip(slopes, axes, strict=True)]
            pulls = tuple(np.zeros(len(some)) for some in first)
            begin = replace(here, curves=here.curves.with_slopes(first), pulls=pulls)
            here, earlier = restore(small.solve(strengths, begin, tolerance)), [slopes, earlier[0]]
            here = replace(here, pulls=self.pulls_of(here.scores))
            each = zip(here.pulls, axes, eases, strict=True)
            gain = sum((pull - some @ (pull @ some)) ** 2 @ ease for pull, some, ease in each)
            if self.total * gain < tolerance or not here.converged:
                return here
        return replace(here, converged=False)


def _rotate(
    wide: Shrinkage, parts: Sequence[_RotatedPart], kind: type[Shrinkage]
) -> tuple[Shrinkage, Restore]:
    def back(curves: Curves) -> Curves:
        pairs = zip(parts, curves.slopes, strict=True)
        return curves.with_slopes([part.back(slopes) for part, slopes in pairs])

    def restore(estimate: Estimate) -> Estimate:
        curves, flat = estimate.curves.mapped(back, estimate.flat)
        return replace(estimate, curves=curves, flat=flat)

    problem = wide.problem.with_columns(incidence=parts[0].matrix, latency=parts[1].matrix)
    return kind(problem, tuple(part.shrunk for part in parts), 0, wide.rows, wide.weights), restore


def _axes(shrunk: Bools, directions: Floats) -> Floats:
    """Each spared column as it is, then orthonormal axes for the directions among the rest."""
    spared, spanning = np.flatnonzero(~shrunk), np.linalg.qr(directions[:, shrunk].T)[0]
    axes = np.zeros((len(shrunk), len(spared) + spanning.shape[1]))
    axes[spared, np.arange(len(spared))] = 1
    axes[shrunk, len(spared) :] = spanning
    return axes


def _row_space(matrix: Floats, shrunk: Bools) -> _RotatedPart:
    """The slopes lie in the space that the rows span, which is smaller if there are fewer rows."""
    if shrunk.sum() <= len(matrix):
        return _RotatedPart(matrix, shrunk)
    spared, wide = matrix[:, ~shrunk], matrix if shrunk.all() else matrix[:, shrunk]
    squares, axes = np.linalg.eigh(wide @ wide.T)
    spanned = squares > 1e-10 * squares[-1]
    lengths, axes, count = np.sqrt(squares[spanned]), axes[:, spanned], spared.shape[1]

    def back(turned: Floats) -> Floats:
        slopes: Floats = axes @ (turned[count:] / lengths) @ matrix
        slopes[~shrunk] = turned[:count]
        return slopes

    turned = np.hstack([spared, axes * lengths])
    return _RotatedPart(turned, np.arange(turned.shape[1]) >= count, back)

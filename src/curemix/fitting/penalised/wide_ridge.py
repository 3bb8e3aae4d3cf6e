"""A ridge on many columns, solved in few dimensions.

A ridge keeps every column, so a working set does not help. But turning the axes changes no sum of
squares: the problem is the same along any orthonormal directions that span its solution.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from curemix.arrays import Bools, Floats
from curemix.core.curves import Curves
from curemix.data.spells import with_columns
from curemix.fitting.penalised.working_set import ROUGH, Estimate, Shrinkage, Strengths

_FEW_COLUMNS = 100
_MOST_ROUNDS = 2000
_TYPICAL_CURVATURE = 0.1


@dataclass(frozen=True)
class _Turned:
    """One part along other axes, with the way from slopes on those to slopes on its own columns."""

    matrix: Floats
    shrunk: Bools
    back: Callable[[Floats], Floats] = lambda slopes: slopes


Restore: TypeAlias = Callable[[Estimate], Estimate]


def narrow_ridge(wide: Shrinkage) -> tuple[Shrinkage, Restore]:
    """An equivalent, quicker problem, and the way from its estimates to the columns given."""
    if wide.mix or max(mask.sum() for mask in wide.shrunk) <= _FEW_COLUMNS:
        return wide, lambda estimate: estimate
    return _turn(wide, list(map(_row_space, wide.matrices, wide.shrunk)), _SubspaceRidge)


class _SubspaceRidge(Shrinkage):
    """Solves exactly along the last few moves and the present pull, as conjugate gradients do."""

    @cached_property
    def _variances(self) -> list[Floats]:
        return [np.einsum("ij,ij->j", matrix, matrix) / len(matrix) for matrix in self.matrices]

    def solve(self, strengths: Strengths, start: Estimate, tolerance: float = ROUGH) -> Estimate:
        pairs = zip(strengths, self._variances, strict=True)
        eases = [1 / (strength + _TYPICAL_CURVATURE * variance) for strength, variance in pairs]
        here, earlier = start, [start.curves.slopes] * 2
        for _ in range(_MOST_ROUNDS):
            slopes, axes = here.curves.slopes, []
            for k, (mask, pull) in enumerate(zip(self.shrunk, here.pulls, strict=True)):
                moves = [slopes[k] - before[k] for before in earlier]
                along = np.array([slopes[k], *moves, eases[k] * pull, eases[k] * slopes[k]])
                axes.append(_axes(mask, along))
            parts = list(map(_subspace, self.matrices, self.shrunk, axes))
            small, restore = _turn(self, parts, Shrinkage)
            first = [own @ some for own, some in zip(slopes, axes, strict=True)]
            pulls = tuple(np.zeros(len(some)) for some in first)
            begin = replace(here, curves=here.curves.with_slopes(first), pulls=pulls)
            here, earlier = restore(small.solve(strengths, begin, tolerance)), [slopes, earlier[0]]
            here = replace(here, pulls=self.pulls_of(here.scores))
            left = [
                pull - some @ (pull @ some) for pull, some in zip(here.pulls, axes, strict=True)
            ]
            gain = sum(rest**2 @ ease for rest, ease in zip(left, eases, strict=True))
            if self.total * gain < tolerance or not here.converged:
                return here
        return replace(here, converged=False)


def _turn(
    wide: Shrinkage, parts: Sequence[_Turned], kind: type[Shrinkage]
) -> tuple[Shrinkage, Restore]:
    def back(curves: Curves) -> Curves:
        pairs = zip(parts, curves.slopes, strict=True)
        return curves.with_slopes([part.back(slopes) for part, slopes in pairs])

    def restore(estimate: Estimate) -> Estimate:
        curves, flat = estimate.curves.mapped(back, estimate.flat)
        return replace(estimate, curves=curves, flat=flat)

    problem, masks = wide.problem, tuple(part.shrunk for part in parts)
    covariates = with_columns(
        problem.covariates, incidence=parts[0].matrix, latency=parts[1].matrix
    )
    return kind(replace(problem, covariates=covariates), masks, 0, wide.rows, wide.weights), restore


def _axes(shrunk: Bools, directions: Floats) -> Floats:
    """Each spared column as it is, then orthonormal axes for the directions among the rest."""
    spared, spanning = np.flatnonzero(~shrunk), np.linalg.qr(directions[:, shrunk].T)[0]
    axes = np.zeros((len(shrunk), len(spared) + spanning.shape[1]))
    axes[spared, np.arange(len(spared))] = 1
    axes[shrunk, len(spared) :] = spanning
    return axes


def _subspace(matrix: Floats, shrunk: Bools, axes: Floats) -> _Turned:
    return _Turned(matrix @ axes, np.arange(axes.shape[1]) >= (~shrunk).sum(), axes.dot)


def _row_space(matrix: Floats, shrunk: Bools) -> _Turned:
    """The slopes lie in the space that the rows span, which is smaller if there are fewer rows."""
    if shrunk.sum() <= len(matrix):
        return _Turned(matrix, shrunk)
    spared, wide = matrix[:, ~shrunk], matrix if shrunk.all() else matrix[:, shrunk]
    squares, axes = np.linalg.eigh(wide @ wide.T)
    spanned = squares > 1e-10 * squares[-1]
    lengths, axes, count = np.sqrt(squares[spanned]), axes[:, spanned], spared.shape[1]

    def back(turned: Floats) -> Floats:
        slopes: Floats = axes @ (turned[count:] / lengths) @ matrix
        slopes[~shrunk] = turned[:count]
        return slopes

    turned = np.hstack([spared, axes * lengths])
    return _Turned(turned, np.arange(turned.shape[1]) >= count, back)

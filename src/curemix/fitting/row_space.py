"""A ridge on more columns than rows, solved in as many dimensions as there are rows.

Its slopes lie in the space that the rows span, and turning the axes changes no sum of squares.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from curemix.arrays import Bools, Floats
from curemix.fitting.shrinkage import Estimate, Shrinkage
from curemix.fitting.slopes import slopes_of, with_slopes
from curemix.prediction.curves import Curves


def in_row_space(wide: Shrinkage) -> tuple[Shrinkage, Callable[[Estimate], Estimate]]:
    """An equivalent problem, and the way from its estimates back to the columns given."""
    if wide.mix:
        return wide, lambda estimate: estimate
    matrices, masks, ways = zip(*map(_turn, wide.matrices, wide.shrunk), strict=True)
    covariates = replace(wide.problem.covariates, incidence=matrices[0], latency=matrices[1])

    def back(curves: Curves) -> Curves:
        return with_slopes(curves, [way(s) for way, s in zip(ways, slopes_of(curves), strict=True)])

    def restore(estimate: Estimate) -> Estimate:
        curves = back(estimate.curves)
        moved = [back(estimate.curves.moved(shift)).parameters for shift in estimate.flat.T]
        flat = np.reshape(moved, (-1, len(curves.parameters))) - curves.parameters
        return replace(estimate, curves=curves, flat=flat.T)

    return replace(wide.under(covariates=covariates), shrunk=masks), restore


def _turn(matrix: Floats, shrunk: Bools) -> tuple[Floats, Bools, Callable[[Floats], Floats]]:
    if shrunk.sum() <= len(matrix):
        return matrix, shrunk, lambda slopes: slopes
    spared, wide = matrix[:, ~shrunk], matrix if shrunk.all() else matrix[:, shrunk]
    squares, axes = np.linalg.eigh(wide @ wide.T)
    spanned = squares > 1e-10 * squares[-1]
    lengths, axes, count = np.sqrt(squares[spanned]), axes[:, spanned], spared.shape[1]

    def back(turned: Floats) -> Floats:
        slopes: Floats = axes @ (turned[count:] / lengths) @ matrix
        slopes[~shrunk] = turned[:count]
        return slopes

    return np.hstack([spared, axes * lengths]), np.arange(count + len(lengths)) >= count, back

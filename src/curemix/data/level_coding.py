"""A part's matrix in columns that do not depend on what a category's levels are called.

A likelihood is the same under any reference level. A penalty or a learner is not, and a seeded
one also depends on the order of the columns. So each level gets a column, in an order set by the
data.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from curemix.arrays import Bools, Floats, Ints
from curemix.data.encoding import Encoding
from curemix.data.formulas.all_levels import Column, SymmetricColumns
from curemix.data.outcome import Outcome

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Recoding:
    """A sparse linear map from a part's standardised columns to other standardised columns.

    Attributes
    ----------
    zeros
        For each new column, its value outside its own level; NaN for a plain number.
    """

    sources: Ints
    targets: Ints
    weights: Floats
    zeros: Floats

    def columns(self, matrix: Floats) -> Floats:
        recoded = self._map(matrix.shape[1]).T @ matrix.T
        # Rounding must not tell apart the rows that are outside a level.
        for column, zero in zip(recoded, self.zeros, strict=True):
            column[np.abs(column - zero) < _ROUNDING] = zero
        return np.asarray(recoded.T)

    def slopes(self, recoded: Floats, width: int) -> Floats:
        """Slopes on the ``width`` columns of the design that give the same predictor."""
        return np.asarray(self._map(width) @ recoded)

    def _map(self, width: int) -> sparse.csc_array:
        places = self.sources, self.targets
        return sparse.csc_array((self.weights, places), shape=(width, len(self.zeros)))


@dataclass(frozen=True)
class Recoded:
    """One part's new columns. With no category, they are the old ones and need no ``recoding``."""

    matrix: Floats
    names: tuple[str, ...]
    shrunk: Bools
    width: int
    recoding: Recoding | None = None

    def slopes(self, recoded: Floats) -> Floats:
        return self.recoding.slopes(recoded, self.width) if self.recoding else recoded


@dataclass(frozen=True)
class _Group:
    """Columns that have no order of their own, unless they are ``plain`` ones of the design."""

    columns: list[Column]
    shrunk: bool
    plain: bool = False


def recode(encoding: Encoding, matrix: Floats, shrunk: Bools, outcome: Outcome) -> Recoded:
    """Recode these rows. ``shrunk`` says which columns a penalty or a learner restrains.

    A restrained term gets a column for each combination of levels that the rows have. Any other
    keeps its number of columns, since a redundant one would have no estimate.
    """
    design = encoding.design
    if not any(factor.levels or factor.pair for factor in design.factors):
        return Recoded(matrix, design.names, shrunk, len(shrunk))
    groups = _groups(encoding, shrunk)
    columns = [column for group in groups for column in group.columns]
    member = np.repeat(np.arange(len(groups)), [len(group.columns) for group in groups])
    plain, restrained = np.array([(group.plain, group.shrunk) for group in groups])[member].T
    sizes = np.array(
        [np.abs([*one.weights.values()]) @ encoding.scale[[*one.weights]] for one in columns]
    )
    values = _recoding(columns, encoding, sizes, plain).columns(matrix)
    shares = outcome.weights / outcome.weights.sum()
    values -= shares @ values
    spreads = np.sqrt(np.einsum("i,ij,ij->j", shares, values, values))
    varies = spreads > _ROUNDING
    spreads[plain | ~varies] = 1.0
    values /= spreads
    order = _order(values, member, plain, outcome)
    order = order[(varies | plain | ~restrained)[order]]
    kept: list[int] = []
    starts = np.searchsorted(member[order], np.arange(1, len(groups)))
    for group, some in zip(groups, np.split(order, starts), strict=True):
        if group.plain or (group.shrunk and len(group.columns) > 2):
            kept += some.tolist()
        else:  # of two levels, either one's column says it all
            kept += some[_independent([columns[k] for k in some])].tolist()
    chosen = [columns[k] for k in kept]
    recoding = _recoding(chosen, encoding, (sizes * spreads)[kept], plain[kept])
    names = tuple(column.name for column in chosen)
    return Recoded(recoding.columns(matrix), names, restrained[kept], len(shrunk), recoding)


def _groups(encoding: Encoding, shrunk: Bools) -> list[_Group]:
    design, groups = encoding.design, []
    symmetric = SymmetricColumns(design)
    for term in design.terms:
        own = [
            _Group([Column(design.names[at], {at: 1.0})], bool(shrunk[at]), plain=True)
            for at in term.positions
        ]
        if not symmetric.categories(term):
            groups += own
        elif any(one.shrunk for one in own):
            # A coefficient that is spared by its name stays the contrast that it names.
            groups += [one for one in own if not one.shrunk]
            groups.append(_Group(symmetric.cells(term), shrunk=True))
        else:
            groups.append(_Group(symmetric.contrasts(term), shrunk=False))
    return groups


def _recoding(
    columns: Sequence[Column], encoding: Encoding, scales: Floats, plain: Bools
) -> Recoding:
    sources = np.array([at for column in columns for at in column.weights], dtype=np.intp)
    targets = np.repeat(np.arange(len(columns)), [len(column.weights) for column in columns])
    weights = np.array([weight for column in columns for weight in column.weights.values()])
    centres = np.bincount(targets, weights * encoding.centre[sources], len(columns))
    zeros = -(centres + [column.constant for column in columns]) / scales
    weights = weights * encoding.scale[sources] / scales[targets]
    return Recoding(sources, targets, weights, np.where(plain, np.nan, zeros))


def _order(values: Floats, member: Ints, plain: Bools, outcome: Outcome) -> Ints:
    """Sort each group's columns by their rows' outcomes, then other covariates, then positions."""
    shares = outcome.weights / outcome.weights.sum()
    ranks = 2 * np.unique(outcome.time, return_inverse=True)[1] + outcome.event
    by_outcome = shares * np.sin(ranks) @ values
    by_company = shares * np.sin(ranks + values @ np.sin(1 + member + by_outcome * ~plain)) @ values
    by_position = shares * np.sin(np.arange(len(values))) @ values
    return np.lexsort([*np.round([by_position, by_company, by_outcome], 9), member])


def _independent(columns: Sequence[Column]) -> Bools:
    """Whether each column adds to those before it, in any rows, by Gram and Schmidt."""
    positions = sorted({at for column in columns for at in column.weights})
    axes, adds = np.zeros((len(columns), len(positions))), np.zeros(len(columns), dtype=bool)
    for k, column in enumerate(columns):
        whole = np.array([column.weights.get(at, 0.0) for at in positions])
        rest = whole - axes[:k] @ whole @ axes[:k]
        if rest @ rest > 1e-14 * (whole @ whole):
            axes[k], adds[k] = rest / np.sqrt(rest @ rest), True
    return adds

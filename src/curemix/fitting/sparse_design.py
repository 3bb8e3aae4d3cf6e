"""The design of a category with many levels, whose products cost a pass over the rows.

Standardising fills in a dummy's zeros, but with one value. So that value is kept apart.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from curemix.arrays import Floats, Ints

# Dense products are quicker with fewer columns than this, or a larger share of unusual cells.
_FEWEST_COLUMNS, _MOST_UNUSUAL = 60, 0.15
_GLANCE = 101


@dataclass(frozen=True)
class SparseDesign:
    """The matrix ``entries + outer(usual, base)``, with a row for each coefficient."""

    entries: sparse.csr_array
    usual: Floats
    base: Floats

    @classmethod
    def of(cls, columns: Floats, *, constant: bool) -> Self:
        usual = np.median(_glance(columns), axis=0)
        which, rows = np.nonzero((columns != usual).T)
        shape = columns.shape[1] + constant, len(columns)
        values = columns[rows, which] - usual[which]
        entries = sparse.csr_array((values, (which + constant, rows)), shape=shape)
        return cls(entries, np.append(np.ones(int(constant)), usual), np.ones(len(columns)))

    def take(self, rows: Ints) -> Self:
        return type(self)(self.entries[:, rows], self.usual, self.base[rows])

    def dense(self) -> Floats:
        return np.asarray(self.entries.toarray() + np.outer(self.usual, self.base))

    def combine(self, coefficients: Floats) -> Floats:
        return np.asarray(coefficients @ self._by_row.T + (coefficients @ self.usual) * self.base)

    def __matmul__(self, values: Floats) -> Floats:
        return np.asarray(self.entries @ values + np.multiply.outer(self.usual, self.base @ values))

    def __add__(self, other: Self) -> Self:
        """For two with the same ``usual``."""
        return type(self)(self.entries + other.entries, self.usual, self.base + other.base)

    def through(self, mapping: sparse.csr_array) -> Self:
        return type(self)(self.entries @ mapping, self.usual, self.base @ mapping)

    def gram(self, weights: Floats, other: Self) -> Floats:
        """The weighted sums of products of these rows and the other's."""
        left = np.column_stack([self @ (weights * other.base), self.usual])
        total = left @ np.vstack([other.usual, other.entries @ (weights * self.base)])
        own = self.entries
        weighted = sparse.csr_array(
            (own.data * weights[own.indices], own.indices, own.indptr), own.shape
        )
        cells = (weighted @ other._by_row).tocoo()
        total[cells.row, cells.col] += cells.data
        return np.asarray(total)

    @cached_property
    def _by_row(self) -> sparse.csr_array:
        return self.entries.T.tocsr()


def is_sparse(*matrices: Floats) -> bool:
    """Whether there are many columns in all, and most rows have one value in each."""
    if max(matrix.shape[1] for matrix in matrices) < _FEWEST_COLUMNS:
        return False
    some = np.hstack([_glance(matrix) for matrix in matrices])
    return bool((some != np.median(some, axis=0)).mean() < _MOST_UNUSUAL)


def _glance(columns: Floats) -> Floats:
    return np.asarray(columns[np.linspace(0, len(columns) - 1, _GLANCE).astype(int)])

"""What training rows teach about missing values and rare levels. It never sees an outcome."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats
from curemix.data.formulas.expressions import Values
from curemix.data.formulas.levels import MISSING, Coded, Level, encode, find_levels, frequent_levels
from curemix.data.history import History
from curemix.errors import InputError

# Fewer subjects would give an indicator a wild coefficient, and every later gap its prediction.
FEWEST_GAPS = 10


@dataclass(frozen=True)
class Preparation:
    """``counts`` are the subjects that each row stands for. A held-out row has 0.

    The ``unshrunk`` parts have no penalty or learner, so the rows must determine each coefficient.
    """

    counts: Floats
    impute: bool = False
    min_frequency: int | None = None
    unshrunk: frozenset[str] = frozenset()
    stratified: bool = False
    marks_gaps: bool = True

    def for_part(self, part: str) -> Self:
        """Strata stand in the shape's place. A row is in just one, so none is a blend or a mark."""
        if self.stratified and part == "shape":
            return replace(self, min_frequency=None, marks_gaps=False)
        return self

    def over(self, history: History | None) -> Self:
        """For every start-stop row, each of which is a share of its subject."""
        return self if history is None else replace(self, counts=history.shares(self.counts))

    def category(self, name: str, values: pd.Series | Floats, rows: pd.Index) -> Coded:
        """Find the levels, and code these rows by them."""
        if self.min_frequency is None:
            levels, declared = find_levels(name, values), getattr(values.dtype, "categories", ())
            return encode(name, values, levels, rows, pool=len(declared) > len(levels))
        levels = frequent_levels(name, values, self.counts, self.min_frequency)
        return encode(name, values, levels, rows, pool=True)

    def shares(self, category: Coded) -> tuple[float, ...]:
        return category.pooled_shares(self.counts) if category.is_open else ()

    def fill(self, name: str, column: Values, *, is_code: bool) -> Level:
        """The median of a number, and the commonest level of a category or a code."""
        seen = ~gaps_in(column) & (self.counts > 0)
        if not seen.any():
            raise InputError(f"Column {name!r} is empty in every row used. Leave it out.")
        counts = self.counts[seen]
        if isinstance(column, Coded):
            codes = column.codes[seen]
            return column.levels[int(np.bincount(codes[codes >= 0], counts[codes >= 0]).argmax())]
        if is_code:
            distinct, which = np.unique(column[seen], return_inverse=True)
            return float(distinct[np.bincount(which, counts).argmax()])
        return float(np.quantile(column[seen], 0.5, weights=counts, method="inverted_cdf"))

    def gap_groups(self, columns: Mapping[str, Values]) -> list[tuple[str, ...]]:
        """The columns that get an indicator. Those missing in the same rows share one."""
        groups: dict[bytes, list[str]] = {}
        for name, column in columns.items():
            gaps = gaps_in(column) & (self.counts > 0)
            if self.marks_gaps and self.counts @ gaps >= FEWEST_GAPS:
                groups.setdefault(gaps.tobytes(), []).append(name)
        return [tuple(names) for names in groups.values()]

    def informative(self, matrix: Floats, count: int) -> list[bool]:
        """Whether each of the last ``count`` columns adds to those before it.

        One does not if, say, a dose is missing for just the untreated.
        """
        if matrix.shape[1] >= np.count_nonzero(self.counts):
            return [True] * count
        matrix = matrix[self.counts > 0]
        matrix -= matrix.mean(axis=0)
        sizes = np.linalg.norm(matrix, axis=0)
        matrix /= np.where(sizes > 0, sizes, 1.0)
        gram, first, adds = matrix.T @ matrix, matrix.shape[1] - count, []
        known, across = gram[:first, :first], gram[:first, first:]
        rest = gram[first:, first:] - across.T @ np.linalg.lstsq(known, across)[0]
        for k in range(count):
            adds.append(bool(rest[k, k] > 1e-9))
            if adds[-1]:
                rest = rest - np.outer(rest[k], rest[k]) / rest[k, k]
        return adds


def gaps_in(column: Values) -> Bools:
    return column.codes == MISSING if isinstance(column, Coded) else np.isnan(column)


def indicator_name(columns: tuple[str, ...]) -> str:
    return f"missing({', '.join(columns)})"


def filled(
    columns: Mapping[str, Values],
    fills: Mapping[str, Level],
    indicators: tuple[tuple[str, ...], ...],
) -> dict[str, Values]:
    """The columns without gaps, and each indicator: the share of its columns that are missing."""
    whole = dict(columns)
    for name, fill in fills.items():
        if (gaps := gaps_in(column := columns[name])).any():
            whole[name] = (
                replace(column, codes=np.where(gaps, column.position(fill), column.codes))
                if isinstance(column, Coded)
                else np.where(gaps, float(fill), column)
            )
    for names in indicators:
        whole[indicator_name(names)] = np.mean([gaps_in(columns[name]) for name in names], axis=0)
    return whole

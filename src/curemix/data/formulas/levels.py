"""The levels of a category, the pooling of rare ones, and the imputation of missing values."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats, Ints
from curemix.data.columns import MOST_LEVELS
from curemix.data.history import History
from curemix.errors import InputError, listing

Level: TypeAlias = str | bool | int | float

OTHER = "(other)"
# The codes of a row that has no level of its own.
_ABSENT, POOLED = -1, -2
# An imputed column gets a missing indicator if this many subjects lack it. With fewer, its
# coefficient would be erratic, and would decide the prediction for every later missing value.
FEWEST_MISSING_FOR_INDICATOR = 10


@dataclass(frozen=True)
class Coded:
    """A category as positions among its levels, or `_ABSENT`, or `POOLED`.

    ``is_open`` says that other rows may bring other levels, which are then pooled.
    """

    name: str
    codes: Ints
    levels: tuple[Level, ...]
    is_open: bool = False

    def position(self, level: object) -> int:
        """Find a level that a formula names."""
        (position,) = _positions([level], self.levels)
        if position < 0:
            raise InputError(
                f"{self.name!r} has no level {level!r}. Its levels are {listing(self.levels)}."
            )
        return position

    def pooled_shares(self, counts: Floats) -> tuple[float, ...]:
        """What a pooled row counts as: `OTHER`, or without that level the average of the rest."""
        if not self.is_open:
            return ()
        if OTHER in self.levels:
            return tuple(float(level == OTHER) for level in self.levels)
        own = self.codes >= 0
        totals = np.bincount(self.codes[own], counts[own], len(self.levels))
        return tuple((totals / totals.sum()).tolist())


Values: TypeAlias = Floats | Coded


def _find_levels(name: str, values: pd.Series | Floats) -> tuple[Level, ...]:
    """List the levels in use: in a pandas Categorical's own order, and otherwise sorted."""
    distinct = pd.Series(pd.unique(values)).dropna()
    if len(distinct) > MOST_LEVELS:
        raise InputError(
            f"{name!r} has {len(distinct):,} different values, and a category may have at most "
            f"{MOST_LEVELS:,}. Leave it out if it is an identifier, or pool its rare levels with "
            "min_frequency=."
        )
    if isinstance(distinct.dtype, pd.CategoricalDtype):
        levels = [_level(value) for value in distinct.sort_values()]
    else:
        levels = sorted(map(_level, distinct), key=lambda level: (isinstance(level, str), level))
    return tuple({str(level): level for level in levels}.values())


def _frequent_levels(
    name: str, values: pd.Series | Floats, counts: Floats, least: int
) -> tuple[Level, ...]:
    """Those with at least so many subjects, and `OTHER` if the rest have as many between them."""
    codes, distinct = pd.factorize(values)
    # As elsewhere, 2 and "2" are one level.
    merged = pd.factorize(pd.Series([str(_level(one)) for one in distinct.tolist()]))[0]
    seen = np.flatnonzero(codes >= 0)
    codes, counts = merged[codes[seen]], counts[seen]
    common = np.bincount(codes, counts)[codes] >= least
    if len(seen) and not common.any():
        raise InputError(
            f"No level of {name!r} has {least:,} subjects. Lower min_frequency=, or leave it out."
        )
    levels = _find_levels(name, pd.Series(values).iloc[seen[common]])
    has_pool = counts[~common].sum() >= least or (len(levels) == 1 and not common.all())
    return (*levels, OTHER) if has_pool and OTHER not in levels else levels


def encode(
    name: str,
    values: pd.Series | Floats,
    levels: tuple[Level, ...],
    rows: pd.Index,
    *,
    pool: bool = False,
) -> Coded:
    """Match values to known levels, and refuse or ``pool`` any other."""
    codes, distinct = pd.factorize(values)
    found = distinct.tolist()
    positions = _positions(found, levels)
    coded = np.array([*positions, _ABSENT], dtype=np.intp)[codes]
    if POOLED in positions and not pool:
        unseen = [_level(v) for v, at in zip(found, positions, strict=True) if at == POOLED]
        raise InputError(
            f"{name!r} has {listing(unseen)}, which the training data did not have (first in row "
            f"{rows[int((coded == POOLED).argmax())]}). The known levels are "
            f"{listing(levels, 15)}. Recode it as one of those. Except in strata(), a fit with "
            "min_frequency= pools rare and new levels."
        )
    return Coded(name, coded, levels, pool)


def _positions(values: Iterable[object], levels: tuple[Level, ...]) -> list[int]:
    # By value, then by spelling: one file may give 2 where another gave "2".
    known: dict[Level, int] = {str(_level(level)): i for i, level in enumerate(levels)}
    known |= {level: i for i, level in enumerate(levels)}
    return [known.get(level, known.get(str(level), POOLED)) for level in map(_level, values)]


def _level(value: object) -> Level:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    return value if isinstance(value, int) else str(value).removesuffix(" 00:00:00")


@dataclass(frozen=True)
class Preparation:
    """How to treat missing values and rare levels, and the training rows to learn that from.

    ``counts`` are the subjects that each row stands for. A held-out row has 0.
    The ``unshrunk`` parts have no penalty or learner, so the rows must determine each coefficient.
    """

    counts: Floats
    impute: bool = False
    min_frequency: int | None = None
    unshrunk: frozenset[str] = frozenset()
    stratified: bool = False

    def over(self, history: History | None) -> Self:
        """For every start-stop row, each of which is a share of its subject."""
        return self if history is None else replace(self, counts=history.shares(self.counts))

    def category(self, name: str, values: pd.Series | Floats, rows: pd.Index) -> Coded:
        """Find the levels, and code these rows by them."""
        if self.min_frequency is None:
            levels, declared = _find_levels(name, values), getattr(values.dtype, "categories", ())
            return encode(name, values, levels, rows, pool=len(declared) > len(levels))
        levels = _frequent_levels(name, values, self.counts, self.min_frequency)
        return encode(name, values, levels, rows, pool=True)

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
            if self.counts @ gaps >= FEWEST_MISSING_FOR_INDICATOR:
                groups.setdefault(gaps.tobytes(), []).append(name)
        return [tuple(names) for names in groups.values()]


def gaps_in(column: Values) -> Bools:
    return column.codes == _ABSENT if isinstance(column, Coded) else np.isnan(column)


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

"""Levels of a category: found in the training rows, and matched in new ones."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from curemix.arrays import Floats, Ints
from curemix.data.size_limits import MAX_LEVELS
from curemix.errors import InputError, listing

Level: TypeAlias = str | bool | int | float

OTHER = "(other)"
# The codes of a row that has no level of its own.
MISSING, POOLED = -1, -2


@dataclass(frozen=True)
class Coded:
    """A category as positions among its levels, or `MISSING`, or `POOLED`.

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
        if OTHER in self.levels:
            return tuple(float(level == OTHER) for level in self.levels)
        own = self.codes >= 0
        totals = np.bincount(self.codes[own], counts[own], len(self.levels))
        return tuple((totals / totals.sum()).tolist())


def find_levels(name: str, values: pd.Series | Floats) -> tuple[Level, ...]:
    """List the levels in use: in a pandas Categorical's own order, and otherwise sorted."""
    distinct = pd.Series(values.unique() if isinstance(values, pd.Series) else pd.unique(values))
    distinct = distinct.dropna()
    if len(distinct) > MAX_LEVELS:
        raise InputError(
            f"{name!r} has {len(distinct):,} different values, and a category may have at most "
            f"{MAX_LEVELS:,}. Leave it out if it is an identifier, or pool its rare levels with "
            "min_frequency=."
        )
    if isinstance(distinct.dtype, pd.CategoricalDtype):
        levels = [_level(value) for value in distinct.sort_values()]
    else:
        levels = sorted(map(_level, distinct), key=lambda level: (isinstance(level, str), level))
    return tuple({str(level): level for level in levels}.values())


def frequent_levels(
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
    levels = find_levels(name, pd.Series(values).iloc[seen[common]])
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
    coded = np.array([*positions, MISSING], dtype=np.intp)[codes]
    if POOLED in positions and not pool:
        unseen = [_level(v) for v, at in zip(found, positions, strict=True) if at == POOLED]
        raise InputError(
            f"{name!r} has {listing(unseen)}, which the training data did not have (first in row "
            f"{rows[int((coded == POOLED).argmax())]}). The known levels are "
            f"{listing(levels, 15)}. To pool rare and new levels, fit with min_frequency=."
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

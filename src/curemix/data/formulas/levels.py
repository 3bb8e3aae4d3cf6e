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


@dataclass(frozen=True)
class Coded:
    """A category as positions among its levels, with -1 for missing."""

    name: str
    codes: Ints
    levels: tuple[Level, ...]

    def position(self, level: object) -> int:
        """Find a level that a formula names."""
        (position,) = _positions([level], self.levels)
        if position < 0:
            raise InputError(
                f"{self.name!r} has no level {level!r}. Its levels are {listing(self.levels)}."
            )
        return position


def find_levels(name: str, values: pd.Series | Floats) -> tuple[Level, ...]:
    """List the levels in use: in a pandas Categorical's own order, and otherwise sorted."""
    distinct = pd.Series(values.unique() if isinstance(values, pd.Series) else pd.unique(values))
    distinct = distinct.dropna()
    if len(distinct) > MAX_LEVELS:
        raise InputError(
            f"{name!r} has {len(distinct):,} different values, and a category may have at most "
            f"{MAX_LEVELS:,}. Leave it out if it is an identifier, or merge its rare levels."
        )
    if isinstance(distinct.dtype, pd.CategoricalDtype):
        levels = [_level(value) for value in distinct.sort_values()]
    else:
        levels = sorted(map(_level, distinct), key=lambda level: (isinstance(level, str), level))
    return tuple({str(level): level for level in levels}.values())


def encode(name: str, values: pd.Series | Floats, levels: tuple[Level, ...]) -> Coded:
    """Match values to known levels, and refuse any other."""
    codes, distinct = pd.factorize(values)
    found = distinct.tolist()
    positions = _positions(found, levels)
    if unseen := [_level(v) for v, position in zip(found, positions, strict=True) if position < 0]:
        raise InputError(
            f"{name!r} has {listing(unseen)}, which the training data did not have. "
            f"The known levels are {listing(levels, 15)}."
        )
    return Coded(name, np.array([*positions, -1], dtype=np.intp)[codes], levels)


def _positions(values: Iterable[object], levels: tuple[Level, ...]) -> list[int]:
    # By value, then by spelling: one file may give 2 where another gave "2".
    known: dict[Level, int] = {str(level): i for i, level in enumerate(levels)}
    known |= {level: i for i, level in enumerate(levels)}
    return [known.get(level, known.get(str(level), -1)) for level in map(_level, values)]


def _level(value: object) -> Level:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    return value if isinstance(value, int) else str(value)

"""Fewer rows at a time: a part that is enough for a purpose, or all of them in slices."""

from collections.abc import Iterator
from typing import Any, TypeVar

from numpy.typing import NDArray

A = TypeVar("A", bound=NDArray[Any])


def evenly(rows: A, most: int) -> A:
    """Every so many of the rows, so that no more than ``most`` are left."""
    return rows[:: len(rows) // most + 1]  # type: ignore[return-value]


def slices(count: int, size: int) -> Iterator[slice]:
    """Of ``size`` rows each, to bound the memory of a sum. No rows make one empty slice."""
    return (slice(first, first + size) for first in range(0, count or 1, size))

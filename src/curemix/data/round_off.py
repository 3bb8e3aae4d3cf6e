"""Times that differ only by floating-point error are one time."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from curemix.arrays import Floats

CLOCK = ("time", "upper", "entry")
# Two times this close, as a share of either, are the same: one may have been stored in 32 bits.
SAME_TIME = float(np.finfo(np.float32).eps)
# A difference of ages or dates has the error of those larger numbers, however small it is. So this
# share of the median time is allowed too, for 64-bit and for 32-bit columns.
_LOST_IN_DOUBLE, _LOST_IN_SINGLE = 1e-11, 1e-4


def merge_round_off(numbers: Mapping[str, Floats]) -> dict[str, Floats]:
    """The columns that hold times, with each set of near-equal values made its commonest.

    A set must be narrower than the tolerance, so that dense times cannot chain into each other.
    Missing and infinite values stay as they are, and an entry that was before its time still is.
    """
    given = {role: numbers[role] for role in CLOCK if role in numbers}
    pooled = np.concatenate([*given.values(), [0.0]])
    values, counts = np.unique(pooled[np.isfinite(pooled)], return_counts=True)
    if len(values) < 2:
        return given
    passed = np.cumsum(counts * (values != 0))
    scale = values[np.searchsorted(passed, passed[-1] / 2)]
    lost = _LOST_IN_SINGLE if any(map(_is_single, given.values())) else _LOST_IN_DOUBLE
    tolerance = SAME_TIME * values + lost * scale
    # An event at 0 is of another kind than a very early one.
    tolerance[values == 0] = _LOST_IN_DOUBLE * scale
    close = np.diff(values) <= np.minimum(tolerance[1:], tolerance[:-1])
    if not close.any():
        return given
    members = np.flatnonzero(np.append(close, False) | np.append(False, close))
    is_first = ~np.append(False, close)[members]
    values, counts, tolerance = values[members], counts[members], tolerance[members]
    sets, firsts = np.cumsum(is_first) - 1, np.flatnonzero(is_first)
    narrow = np.maximum.reduceat(values, firsts) - values[firsts] <= tolerance[firsts]
    commonest = values[np.lexsort((-counts, values != 0, sets))[firsts]]
    sources, targets = pd.Index(values[narrow[sets]]), commonest[sets][narrow[sets]]
    result = {role: column.copy() for role, column in given.items()}
    for column in result.values():
        at = sources.get_indexer(pd.Index(column))
        column[at >= 0] = targets[at[at >= 0]]
    if "entry" in given:
        # An instant is often added to a time so that an event on the day of entry counts.
        closed = (result["entry"] == result["time"]) & (given["entry"] < given["time"])
        result["entry"][closed] = np.nextafter(result["time"][closed], 0)
    return result


def _is_single(column: Floats) -> bool:
    """Whether these were 32-bit floats: they fit in one, and not by being whole or halves."""
    with np.errstate(all="ignore"):
        fits = np.array_equal(column.astype(np.float32), column, equal_nan=True)
        return fits and bool((column * 1024 % 1 > 0).any())

"""Values that lie apart from the rest of their column, beyond what its own tail would give."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats

_MOST_SHARE = 0.10
_TAIL_ROWS, _SHALLOWEST = 20, 5
_LEAST_GAP = np.log(3)
# A normal column's tail index. One with a few distinct values would otherwise have 0.
_LEAST_INDEX = 0.2
# Minus the log of the chance of such a gap in a Pareto tail. Lighter tails give it less often.
_SURPRISE = 4.0
_TABLE_LEVEL = 0.05  # that chance over all the columns of a wide table


def far_values(frame: pd.DataFrame, names: Sequence[str], counts: Floats) -> dict[str, Bools]:
    """The rows that lie apart, for each of these columns of numbers that has any."""
    frame = frame.infer_objects()
    kinds = dict(zip(frame.columns.tolist(), frame.dtypes, strict=True))
    names = [name for name in names if kinds[name].kind in "iuf"]
    found = {}
    for name, values in zip(
        names, frame[names].to_numpy(dtype=float, na_value=np.nan).T, strict=True
    ):
        ordered = np.sort(values[~np.isnan(values)])
        if not len(ordered):
            continue
        centre = ordered[len(ordered) // 2]
        reach = _reach(ordered, centre, max(_SURPRISE, np.log(len(names) / _TABLE_LEVEL)))
        if reach is not None:
            far = np.abs(values - centre) > reach
            if counts @ far <= max(1, _MOST_SHARE * counts.sum()):
                found[name] = far
    return found


def _reach(ordered: Floats, centre: float, surprise: float) -> float | None:
    """The distance from the centre at which the column ends, if a few values lie far beyond it.

    In a Pareto tail, the gap in log distance below the farthest value is exponential. Its mean is
    the tail index, which Hill's estimator takes from the values below the gap. Gaps further in
    shrink as 1 / k. To give a skewed column the benefit of the doubt, they are taken to shrink as
    its root, and the index is the largest estimate at any depth.
    """
    most = max(1, int(_MOST_SHARE * len(ordered)))
    depth = max(most, _TAIL_ROWS)
    count = most + depth + 1
    ends = ordered if 2 * count >= len(ordered) else np.append(ordered[:count], ordered[-count:])
    distances = np.sort(np.abs(ends - centre))[::-1][:count]
    distances = distances[distances > 0]
    if len(distances) <= _TAIL_ROWS // 2 or not np.isfinite(distances[0]):
        return None
    logs = np.log(distances)
    gaps = -np.diff(logs[: min(most, len(logs) - _TAIL_ROWS // 2) + 1])
    for k in np.flatnonzero(gaps > _LEAST_GAP)[::-1] + 1:
        tail = logs[k : k + depth + 1]
        hill = np.cumsum(tail[:-1]) / np.arange(1, len(tail)) - tail[1:]
        if np.sqrt(k) * gaps[k - 1] > surprise * hill[_SHALLOWEST - 1 :].max(initial=_LEAST_INDEX):
            return float(distances[k])
    return None

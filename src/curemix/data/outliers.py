"""Values that lie apart from the rest of their column, beyond what its own tail would give."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats
from curemix.data.encoding import Encoder
from curemix.data.formulas.factors import CovariateSpline
from curemix.data.sample import Roles
from curemix.display import figure
from curemix.errors import notify

# At most this share of a column's values can be outliers. More are a part of its distribution.
MOST_OUTLIER_SHARE = 0.10
# An outlier lies at least this many times as far from the median as the next value does, so that
# a skewed column's own tail is not named.
LEAST_OUTLIER_DISTANCE_RATIO = 3
# Minus the log of the chance of an outlier's gap in a Pareto tail, which is about 2%. Lighter tails
# give such a gap less often.
OUTLIER_SURPRISE = 4.0
# In a wide table that chance is lowered, by Bonferroni's correction, to this over all the columns.
OUTLIER_FAMILYWISE_LEVEL = 0.05
# A new row's value brings a warning this many standard deviations from the training mean. Skewed
# columns seldom reach so far, but codes such as 999 and wrong units do.
MOST_NEW_VALUE_DEVIATIONS = 10
# Hill's estimator of the tail index is too noisy on fewer values than this.
FEWEST_HILL_VALUES = 5
# It is tried on up to this many values, or more in a long column. Half as many must exist.
HILL_VALUES = 20
# A normal column's tail index. One with a few distinct values would otherwise have 0.
LEAST_TAIL_INDEX = 0.2


def far_values(frame: pd.DataFrame, names: Sequence[str]) -> dict[str, Bools]:
    """The rows that lie apart, for each of these columns of numbers that has any."""
    frame = frame.infer_objects()
    kinds = dict(zip(frame.columns.tolist(), frame.dtypes, strict=True))
    names = [name for name in names if kinds[name].kind in "iuf"]
    surprise = max(OUTLIER_SURPRISE, np.log(max(len(names), 1) / OUTLIER_FAMILYWISE_LEVEL))
    found, columns = {}, frame[names].to_numpy(dtype=float, na_value=np.nan).T
    for name, values in zip(names, columns, strict=True):
        ordered = np.sort(values[~np.isnan(values)])
        # A code such as 999 may fill many rows, but among the distinct values it stands alone.
        if end := _fence(ordered, surprise) or _fence(np.unique(ordered), surprise):
            found[name] = np.abs(values - end[0]) > end[1]
    return found


def warn_of_far_values(frame: pd.DataFrame, encoders: Iterable[Encoder], roles: Roles) -> None:
    """Name a new row's value that is so far out that it suggests a code, a slip or a new unit."""
    usual: dict[str | None, tuple[Any, Any]] = {}
    for part in (part for encoder in encoders for part in encoder.parts):
        for factor in part.design.factors:
            if isinstance(factor.curve, CovariateSpline):  # its knots spread more than its values
                usual[factor.column] = np.mean(factor.curve.knots), np.std(factor.curve.knots)
        usual |= zip(part.design.names, zip(part.centre, part.scale, strict=True), strict=True)
    numbers = (str(name) for name, dtype in frame.dtypes.items() if dtype.kind in "iuf")
    names = [name for name in numbers if name in usual and not roles.trusts(name)]
    values = frame[names].to_numpy(dtype=float, na_value=np.nan)
    centres, scales = np.reshape([usual[name] for name in names], (-1, 2)).T
    # In a rare 0/1 column, a 1 is many standard deviations out without being a mistake.
    far = (np.abs(values - centres) > MOST_NEW_VALUE_DEVIATIONS * scales) & ~np.isin(values, (0, 1))
    for k in np.flatnonzero(far.any(axis=0)):
        row = far[:, k].argmax()
        notify(
            f"Column {names[k]!r}, row {frame.index[row]}: {figure(values[row, k])} is over "
            f"{MOST_NEW_VALUE_DEVIATIONS} standard deviations from the training values, which are "
            f"around {figure(centres[k])}. Check the value and its unit."
        )


def _fence(ordered: Floats, surprise: float) -> tuple[float, float] | None:
    """The column's centre, and the distance at which it ends, if a few values lie far beyond.

    In a Pareto tail, the gap in log distance below the farthest value is exponential. Its mean is
    the tail index, which Hill's estimator takes from the values below the gap. Gaps further in
    shrink as 1 / k. To give a skewed column the benefit of the doubt, they are taken to shrink as
    its root, and the index is the largest estimate at any depth.
    """
    if not len(ordered):
        return None
    centre, most = ordered[len(ordered) // 2], max(1, int(MOST_OUTLIER_SHARE * len(ordered)))
    depth = max(most, HILL_VALUES)
    count = most + depth + 1
    ends = ordered if 2 * count >= len(ordered) else np.append(ordered[:count], ordered[-count:])
    distances = np.sort(np.abs(ends - centre))[::-1][:count]
    distances = distances[distances > 0]
    if len(distances) <= HILL_VALUES // 2 or not np.isfinite(distances[0]):
        return None
    logs = np.log(distances)
    gaps = -np.diff(logs[: min(most, len(logs) - HILL_VALUES // 2) + 1])
    for k in np.flatnonzero(gaps > np.log(LEAST_OUTLIER_DISTANCE_RATIO))[::-1] + 1:
        tail = logs[k : k + depth + 1]
        hill = np.cumsum(tail[:-1]) / np.arange(1, len(tail)) - tail[1:]
        index = hill[FEWEST_HILL_VALUES - 1 :].max(initial=LEAST_TAIL_INDEX)
        if np.sqrt(k) * gaps[k - 1] > surprise * index:
            return float(centre), float(distances[k])
    return None

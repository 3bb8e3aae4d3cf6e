"""Groups of subjects that are not independent, such as a trial's centres."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from curemix.arrays import Floats, Ints
from curemix.errors import InputError

FEWEST = 5
# With fewer, a sandwich is too small even on Student's t, most of all for a cluster's own trait.
AMPLE = 30


def number_clusters(labels: "pd.Series[Any]") -> Floats:
    """In the labels' order, so that the rows' order changes no fold. NaN where one is missing."""
    codes = pd.factorize(labels, sort=True)[0]
    return np.where(codes < 0, np.nan, codes)


def require_enough(count: int) -> None:
    if 0 < count < FEWEST:
        raise InputError(
            f"cluster= has only {count} different values, and robust standard errors need at "
            f"least {FEWEST}. Make the column a covariate instead."
        )


def totals(arrays: Sequence[Floats], groups: Ints, weights: Floats) -> list[Floats]:
    """Each array's weighted sum within each group that has a row, along its first axis."""
    from scipy.sparse import csc_array

    codes, rows = np.cumsum(np.bincount(groups) > 0) - 1, np.arange(len(groups) + 1)
    members = csc_array((weights, codes[groups], rows), (codes[-1] + 1, len(groups)))
    flat = (one.reshape(len(groups), one.size // len(groups)) for one in arrays)
    sums = (np.asarray(members @ one) for one in flat)
    return [own.reshape(len(own), *one.shape[1:]) for own, one in zip(sums, arrays, strict=True)]


def critical_value(level: float, clusters: int) -> float:
    """How many standard errors an interval reaches: by Student's t if there are any clusters."""
    share = 0.5 + level / 2
    return float(special.stdtrit(clusters - 1, share) if clusters else special.ndtri(share))


def percentile_level(level: float, clusters: int) -> float:
    """The share of bootstrap replicates that reaches as far: an expanded percentile interval."""
    if not clusters:
        return level
    reach = critical_value(level, clusters) * np.sqrt(clusters / (clusters - 1))
    return float(2 * special.ndtr(reach) - 1)

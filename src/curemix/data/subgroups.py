"""Labels that group subjects. One placed by its last row would be placed by how long it lasted."""

from typing import Any

import numpy as np
import pandas as pd

from curemix.arrays import Ints
from curemix.data.sample import Sample
from curemix.errors import InputError

MOST_GROUPS = 100


def require_one_a_subject(labels: Any, frame: pd.DataFrame, sample: Sample, what: str) -> None:
    """``labels`` has an entry for each row of the table that the sample was gathered from."""
    roles = dict(sample.roles.columns)
    if "subject" not in roles or len(frame) == len(sample):
        return
    if roles["subject"] not in frame.columns:
        raise InputError(f"With {what}, give subject= as a column's name.")
    kinds = pd.Series(pd.factorize(labels)[0]).groupby(frame[roles["subject"]].to_numpy()).nunique()
    if (kinds > 1).any():
        raise InputError(
            f"{what} parts the rows of subject {kinds.idxmax()}, which must stay together. "
            "Go by what was known at the start, such as each subject's first value."
        )


def groups_of(column: "pd.Series[Any]") -> dict[Any, Ints]:
    """The rows at each level of a column that was given as ``by=``, in order."""
    codes, levels = pd.factorize(column, sort=True)
    if len(levels) > MOST_GROUPS:
        raise InputError(
            f"Column {column.name!r} has {len(levels):,} values, and by= takes at most "
            f"{MOST_GROUPS}. Group them first, as with pandas.cut."
        )
    return {level: np.flatnonzero(codes == code) for code, level in enumerate(levels)}

"""Labels that group subjects. One placed by its last row would be placed by how long it lasted."""

from typing import Any

import pandas as pd

from curemix.data.sample import Sample
from curemix.errors import InputError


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

"""Telling a column that names subjects from one that measures them."""

import re
from typing import Any

import numpy as np
import pandas as pd

_FEWEST_ROWS = 20
_NAMES = re.compile(
    r"(.* )?(id|ids|identifier|mrn|uuid|zip|zipcode|postcode)|id .*|(usubj|subj|pat|pt|p)id"
    r"|(case|subject|patient|pat|record|row|obs|index|serial|study|sample) ?(id|no|nr|num|number)?"
)


def words(name: str) -> str:
    """A column's name as lower-case words, however they were joined."""
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def named_as_identifier(name: str) -> bool:
    return _NAMES.fullmatch(words(name)) is not None


def labels_each_row(column: "pd.Series[Any]") -> bool:
    """Whether it holds text or whole numbers, with none twice."""
    values = column.dropna()
    whole = values.dtype.kind in "iuO" or (values.dtype.kind == "f" and (values % 1 == 0).all())
    return bool(whole and values.is_unique and 2 * len(values) > len(column))


def is_identifier(column: "pd.Series[Any]") -> bool:
    values = column.dropna()
    if named_as_identifier(str(column.name)) and values.nunique() > min(20, len(values) / 2):
        return True
    if len(values) < _FEWEST_ROWS or not labels_each_row(column):
        return False
    if values.dtype.kind == "O" or values.is_monotonic_increasing:
        return True
    # A measurement whose values lay this close together would repeat some: the birthday problem.
    gaps = np.diff(np.sort(values.to_numpy(dtype=float)))
    return bool(len(values) / np.median(gaps) > 15)

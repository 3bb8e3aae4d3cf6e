"""Start-stop rows that were given as if each were a subject who entered late."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from curemix.arrays import Floats, Ints
from curemix.data.round_off import merge_round_off
from curemix.errors import InputError

# So many rows that continue another are no accident, however many others enter late.
_PLENTY = 20
_FEWEST = 4


def refuse_continued_rows(
    frame: pd.DataFrame, columns: Mapping[str, "pd.Series[Any]"], numbers: Mapping[str, Floats]
) -> None:
    """Stop if most rows start just where the row before was censored, beyond what chance gives.

    On a coarse clock many entries equal some row's exit, so the row before must be a particular
    one: that of the same value in some column, or the one above in the table.
    """
    clock = merge_round_off(numbers)
    start, stop = clock["entry"], np.where(numbers["event"] == 0, clock["time"], np.nan)
    late = start > 0
    chances = pd.Series(stop).value_counts().reindex(start).fillna(0).to_numpy() / len(stop) * late
    needed = np.clip(late.sum() / 2, _FEWEST, _PLENTY)
    if np.count_nonzero(chances) < needed:
        return
    others = frame.drop(columns=[column.name for column in columns.values()], errors="ignore")
    if "cluster" in columns:
        others = pd.concat([columns["cluster"], others], axis=1)
    # In a table of counts, the row above is no individual's.
    for name, before, after in _neighbours(others, start, in_order="weights" not in numbers):
        continues = (stop[before] == start[after]) & late[after]
        if continues.sum() >= needed and np.mean(continues - chances[after]) > 0.5:
            at = int(continues.argmax())
            same = "" if name is None else f" with the same {name!r}"
            raise InputError(
                f"{continues.sum():,} rows start just where another{same} was censored (row "
                f"{frame.index[after[at]]} continues row {frame.index[before[at]]}), so they look "
                "like parts of one subject's follow-up. Name the column that identifies the "
                "subject with subject=. If every row is a different subject, give "
                f"trust={columns['entry'].name!r}."
            )


def _neighbours(
    frame: pd.DataFrame, start: Floats, *, in_order: bool
) -> Iterator[tuple[Any, Ints, Ints]]:
    """Pairs of rows that would follow one another, if each column in turn named the subject."""
    by_start = np.argsort(start)
    for name, column in frame.items():
        with suppress(TypeError):  # cells such as lists name nobody
            codes, values = pd.factorize(column)
            if len(values) < len(codes):
                order = by_start[np.argsort(codes[by_start], kind="stable")]
                same = (np.diff(codes[order]) == 0) & (codes[order[1:]] >= 0)
                yield name, order[:-1][same], order[1:][same]
    if in_order:
        late = np.flatnonzero(start[1:] > 0)
        yield None, late, late + 1

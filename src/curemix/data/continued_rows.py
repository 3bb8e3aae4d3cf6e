"""Entry times that may mean something else: parts of one subject, or another clock."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from curemix.arrays import Floats, Ints
from curemix.data.round_off import merge_round_off
from curemix.errors import InputError, notify

# So many rows that continue another are no accident, however many others enter late.
_PLENTY = 20
_FEWEST = 4
_NEARLY_ALL = 0.9


def check_entries(
    frame: pd.DataFrame, columns: Mapping[str, "pd.Series[Any]"], numbers: Mapping[str, Floats]
) -> None:
    """Of a table's rows, before they are tied to their subjects."""
    name, rows = columns["entry"].name, pd.DataFrame(numbers)
    if "subject" not in columns:
        _refuse_continued_rows(frame, columns, numbers)
    else:
        rows = rows.assign(subject=pd.factorize(columns["subject"])[0])
        rows = rows.sort_values(["subject", "entry"])
        follows = rows["subject"].duplicated()
        gaps = (rows["entry"] - rows["time"].shift())[follows]
        if len(gaps) >= _FEWEST and np.isclose(gaps, 1).mean() > _NEARLY_ALL:
            raise InputError(
                "Rows start 1 after the subject's row before stops, as in days 1 to 30 and 31 to "
                f"60, so each would lose a unit of time at risk. Subtract 1 from column {name!r}. "
                f"If the gaps are real, give trust={name!r}."
            )
        rows = rows[~follows]
    counts = pd.Series(rows.get("weights", 1), rows.index)
    if (late := counts[rows["entry"] > 0].sum()) > max(_NEARLY_ALL * counts.sum(), _PLENTY):
        notify(
            f"{late:,.0f} of {counts.sum():,.0f} subjects enter late (column {name!r}), so early "
            "survival rests on few or none. If the times are on the study's clock, subtract each "
            f"subject's first entry from them. If entry is really late, give trust={name!r}."
        )


def _refuse_continued_rows(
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

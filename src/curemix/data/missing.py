"""Missing values that go with the outcome, whose rows cannot be left out without bias."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtr

from curemix.arrays import Bools, Floats
from curemix.errors import InputError

MOST_MISSING = 0.10
IMPUTE = "To keep the rows that lack a covariate, fit with missing='impute'."
_LEVEL = 0.01
_SIDES = ("events", "censored rows")


def uneven_loss(
    gap: Bools, side: Bools, counts: Floats, allowed: float, names: tuple[str, str] = _SIDES
) -> str | None:
    """Say how a gap falls on the rows of one ``side`` and on the rest, if not by chance.

    That is judged by an exact binomial test, once either has lost over the ``allowed`` share.
    """
    sizes = np.array([counts @ side, counts @ ~side])
    lost = np.array([counts @ (gap & side), counts @ (gap & ~side)])
    if not (lost > allowed * sizes).any():
        return None
    if 2 * bdtr(lost, int(lost.sum()), sizes / sizes.sum()).min() >= _LEVEL:
        return None
    return " and ".join(
        f"{some:,.0f} of {size:,.0f} {name}"
        for some, size, name in zip(lost, sizes, names, strict=True)
    )


def refuse_outcome_gaps(
    columns: Mapping[str, "pd.Series[Any]"], numbers: Mapping[str, Floats], counts: Floats
) -> None:
    """Refuse empty cells of the outcome that go with it. Rows with a count of 0 are passed over."""
    time, event = numbers["time"], numbers["event"]
    for role, column in columns.items():
        # Each of the time and the event is judged by the other, where that is known.
        known = counts * ~np.isnan(time if role == "event" else event)
        gap = np.isnan(numbers[role]) & (known > 0)
        if not gap.any():
            continue
        advice = "Fill the values in"
        if role == "expected_hazard":
            how: str | None = f"{known @ gap:,.0f} of the events, and only events need it"
        elif role != "event":
            how = uneven_loss(gap, event == 1, known, 0)
            if role == "time":
                advice += ": a censored row's time is when it was last seen"
        elif (event == 0).any() and (event == 1).any():
            late = time > np.nanmax(time, where=event == 1, initial=0)
            how = uneven_loss(gap, late, known, 0, ("rows past the last event", "earlier ones"))
        else:
            how = f"{known @ gap:,.0f} of the rows, while the rest all have the same outcome"
        if how:
            raise InputError(
                f"Column {column.name!r} is empty for {how} (first in row "
                f"{column.index[int(gap.argmax())]}). Leaving those rows out would bias the cure "
                f"fraction. {advice}. If you mean to lose the rows, take them out of the data."
            )


def refuse_covariate_gaps(
    gaps: Mapping[str, Bools], event: Floats, counts: Floats, rows: pd.Index
) -> None:
    """Hold the events and the censored rows each to the limit on what may be left out."""
    for name, gap in gaps.items():
        if how := uneven_loss(gap, event == 1, counts * ~np.isnan(event), MOST_MISSING):
            raise InputError(
                f"Column {name!r} is empty for {how} (first in row {rows[int(gap.argmax())]}). "
                "Leaving those rows out would bias the cure fraction: do without the column, or "
                f"ask for it with drop_missing=True. {IMPUTE}"
            )

"""Subjects to predict for: a row each, or start-stop rows that trace their covariates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from curemix.arrays import Ints
from curemix.data.cells import as_numbers
from curemix.data.history import History, TiedRows
from curemix.data.round_off import merge_round_off
from curemix.data.sample import Roles
from curemix.errors import InputError


@dataclass(frozen=True)
class Paths:
    """Each subject's last row, whose values are held from then on, and any earlier ones."""

    frame: pd.DataFrame
    history: History | None = None

    def __len__(self) -> int:
        return len(self.frame)

    def take(self, rows: Ints | slice) -> Self:
        history = None if self.history is None else self.history.take(rows)
        return type(self)(self.frame.iloc[rows], history)


def read_paths(frame: pd.DataFrame, roles: Roles, *, relabel: bool = True) -> Paths:
    """Rows are tied, and labelled by subject, if they have the fit's subject and entry columns.

    Without ``relabel``, a subject keeps the label of the last row.
    """
    if (tied := _tied(frame, roles)) is None:
        return Paths(frame)
    last, labels = frame.iloc[tied.last_rows], tied.names.rename(dict(roles.columns)["subject"])
    return Paths(last.set_axis(labels) if relabel else last, tied.history(frame))


def first_rows(frame: pd.DataFrame, roles: Roles, covariates: Sequence[str]) -> pd.DataFrame:
    """A row a subject, for averages. What any of a subject's rows lacks, this one lacks too."""
    if (tied := _tied(frame, roles, gaps=True)) is None:
        return frame
    first = frame.iloc[tied.order[tied.firsts]].copy()
    for name in first.columns.intersection([*covariates, *roles.names]):
        if (
            name != dict(roles.columns).get("upper")
            and (gap := tied.any(frame[name].isna().to_numpy())).any()
        ):
            first[name] = first[name].mask(gap)
    return first


def _tied(frame: pd.DataFrame, roles: Roles, *, gaps: bool = False) -> TiedRows | None:
    named = {role: name for role, name in roles.columns if name in frame.columns}
    if "subject" not in named or "entry" not in dict(roles.columns) or frame.empty:
        return None
    labels = frame[named["subject"]]
    if "entry" not in named:
        if (again := labels.dropna().duplicated()).any():
            raise InputError(
                f"Subject {labels.dropna()[again].iloc[0]} has several rows, so they need column "
                f"{dict(roles.columns)['entry']!r}: the time at which each starts. To predict for "
                f"each row alone, leave column {labels.name!r} out."
            )
        return None
    clock = merge_round_off(
        {r: as_numbers(frame[named[r]]) for r in ("entry", "time") if r in named}
    )
    start, stop = clock["entry"], clock.get("time")
    if stop is not None and not gaps:
        stop = np.where(np.isnan(stop), np.inf, stop)  # a last row may be left open
    if (wrong := ~((start >= 0) & (stop is None or stop >= start))).any() and not gaps:
        at = int(wrong.argmax())
        raise InputError(
            f"Subject {labels.iloc[at]}, row {frame.index[at]}: a row must "
            "start at 0 or later, and stop no earlier than it starts."
        )
    return TiedRows.of(labels, start, stop)

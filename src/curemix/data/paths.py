"""Subjects to predict for, a row each or as paths of covariates, and their subgroups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from curemix.arrays import Ints
from curemix.data.columns import as_numbers
from curemix.data.history import History, TiedRows
from curemix.data.rounding import merge_round_off
from curemix.data.sample import Roles, Sample
from curemix.errors import InputError

# More groups than this are no table that anyone reads, and suggest a continuous column.
MOST_GROUPS = 100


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
    """Read the subjects to predict for, each from one row or from start-stop rows.

    Rows are tied, and labelled by subject, if they have the fit's subject and entry columns.
    Without ``relabel``, a subject keeps the label of the last row.
    """
    if (tied := _tied(frame, roles)) is None:
        return Paths(frame)
    last, labels = frame.iloc[tied.last_rows], tied.names.rename(dict(roles.columns)["subject"])
    return Paths(last.set_axis(labels) if relabel else last, tied.history(frame))


def first_rows(frame: pd.DataFrame, roles: Roles, covariates: Sequence[str]) -> pd.DataFrame:
    """Each subject's first row, for averages. A value missing in any of the rows is missing."""
    if (tied := _tied(frame, roles, gaps=True)) is None:
        return frame
    first = frame.iloc[tied.order[tied.firsts]].copy()
    # An empty upper end means a censored row, and is not missing.
    names = {*covariates, *roles.names} - {dict(roles.columns).get("upper")}
    for name in names.intersection(first.columns):
        if (gap := tied.any(frame[name].isna().to_numpy())).any():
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
    given = named.keys() & {"entry", "time"}
    clock = merge_round_off({role: as_numbers(frame[named[role]]) for role in given})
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


def require_one_a_subject(labels: Any, frame: pd.DataFrame, sample: Sample, what: str) -> None:
    """Refuse ``labels``, one for each row of the sample's table, that change within a subject."""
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

"""Holding out whole groups, or the latest subjects, in place of rows dealt at random."""

from typing import Any

import numpy as np
import pandas as pd

from curemix.analysis.planning import HeldOut, thinned_rows
from curemix.comparison.given_folds import GivenFolds, folds_by_group, row_labels
from curemix.data.sample import Sample
from curemix.display import figure
from curemix.errors import InputError, whole_number

_FOLDS = 5
_EARLIER = 2 / 3


def hold_out_as_asked(
    frame: pd.DataFrame, sample: Sample, by: Any, when: Any, cv: int | None, seed: int | None
) -> HeldOut | None:
    """By the groups in ``by``, or out of the time in ``when``; None if neither is given."""
    if by is None and when is None:
        return None
    if when is not None and not (by is None and cv is None):
        raise InputError("out_of_time= makes one split, so it takes no validate_by= or cv=.")
    source, name = (by, "validate_by") if when is None else (when, "out_of_time")
    rng = np.random.default_rng(seed)
    rows = thinned_rows(sample, rng)
    labels = row_labels(source, name, frame, sample).iloc[rows]
    some, aside = sample, ""
    if len(rows) < len(sample):
        some, aside = sample.take(rows), f" A random {len(rows):,} rows were used, to save time."
    if when is not None:
        folds, sentence = _latest(labels, some)
        return HeldOut(some, None, _FOLDS, sentence + aside, folds, rows=rows)
    values = labels.nunique()
    count = max(2, min(_FOLDS, values)) if cv is None else whole_number("cv", cv, 2)
    sentence = (
        f"Each row was predicted by fits that had seen no row with its {labels.name!r} "
        f"({values:,} values, in {count} folds).{aside}"
    )
    folds = folds_by_group(labels, count, 1, rng)
    return HeldOut(some, None, _FOLDS, sentence, folds, labels, rows)


def _latest(when: "pd.Series[Any]", sample: Sample) -> tuple[GivenFolds, str]:
    """About the last third of the subjects. Those of one date stay together."""
    if when.dtype.kind not in "iufM" and not isinstance(when.dtype, pd.PeriodDtype):
        raise InputError(
            f"out_of_time= needs dates or numbers, such as the year, but {when.name!r} has "
            f"{when.iloc[0]!r}."
        )
    order, dates = pd.factorize(when, sort=True)
    if len(dates) < 2:
        raise InputError(f"{when.name!r} has one value in every row, so none comes later.")
    passed = np.cumsum(np.bincount(order, sample.outcome.subjects.counts))
    first = int(np.abs(passed[:-1] - _EARLIER * passed[-1]).argmin()) + 1
    late, cut = order >= first, dates[first]
    shown = figure(cut) if when.dtype.kind == "f" else str(cut).removesuffix(" 00:00:00")
    if not (sample.outcome.event[late].any() and sample.outcome.event[~late].any()):
        raise InputError(
            f"out_of_time= needs events both before {when.name!r} is {shown} and after."
        )
    earlier, later = (sample.outcome.subjects.take(side).count for side in (~late, late))
    return GivenFolds([(np.flatnonzero(~late), np.flatnonzero(late))]), (
        f"Each model was fitted to the {earlier:,} subjects with {when.name!r} before {shown}, "
        f"and scored on the {later:,} from then on."
    )

"""Which of a table's columns can serve as covariates, and why the others cannot."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from curemix.analysis.identifiers import is_identifier
from curemix.analysis.leaks import find_leaks
from curemix.data.cells import refuse_stray_words
from curemix.data.encoding import learn_encoder
from curemix.data.formulas.preparation import Preparation
from curemix.data.missing import MOST_MISSING, uneven_loss
from curemix.data.outcome import Outcome
from curemix.errors import InputError
from curemix.io.tables.dates import read_dates

_MOST_LEVELS = 50
_TO_KEEP = "To keep it, give drop_missing=True or missing='impute'"
_CONSTANT = "it has one value in every row used"


def screen(
    frame: pd.DataFrame,
    outcome: Outcome,
    drop_missing: bool,
    preparation: Preparation | None = None,
) -> dict[str, str]:
    """The columns to leave out, in the table's order, each with its reason."""
    preparation = preparation or Preparation(outcome.subjects.counts)
    reasons = {name: why for name in frame.columns if (why := _why_unfit(frame[name], preparation))}
    reasons |= find_leaks(frame.drop(columns=list(reasons)), outcome)
    if not (drop_missing or preparation.impute):
        reasons |= _unevenly_missing(frame.drop(columns=list(reasons)), outcome)
        reasons |= _too_often_missing(frame.drop(columns=list(reasons)), outcome)
    rest = frame.drop(columns=list(reasons))
    used = rest.notna().all(axis="columns").to_numpy() | preparation.impute
    reasons |= _redundant(rest[used], replace(preparation, counts=preparation.counts[used]))
    return {name: reasons[name] for name in frame.columns if name in reasons}


def _why_unfit(column: "pd.Series[Any]", preparation: Preparation) -> str | None:
    values = column.dropna()
    if (distinct := values.nunique()) < 2:
        return _CONSTANT if distinct else "it is empty"
    is_text = column.dtype.kind == "O"
    if column.dtype.kind in "mM" or (is_text and _holds_dates(values)):
        return "it holds dates"
    try:
        refuse_stray_words(column)
    except InputError as error:
        return f"it needs repair. {str(error).rstrip('.')}"
    if is_identifier(column):
        return "it is an identifier"
    if is_text and (least := preparation.min_frequency) is not None:
        sizes = pd.Series(preparation.counts).groupby(column.to_numpy()).sum()
        return None if sizes.max() >= least else f"none of its categories has {least:,} subjects"
    if is_text and distinct > min(_MOST_LEVELS, max(len(values) / 4, 5)):
        return (
            f"it is free text, or has too many categories ({distinct:,}). To pool the rare ones, "
            "give min_frequency="
        )
    return None


def _holds_dates(values: "pd.Series[Any]") -> bool:
    first = values.head(50).astype(str)
    return any(read_dates(first, dayfirst)[1].mean() < 0.2 for dayfirst in (True, False))


def _unevenly_missing(frame: pd.DataFrame, outcome: Outcome) -> dict[str, str]:
    absent = frame.isna().to_numpy(dtype=bool)
    return {
        name: f"it is missing for {how}. {_TO_KEEP}"
        for name, gap in zip(frame.columns, absent.T, strict=True)
        if gap.any()
        and (how := uneven_loss(gap, outcome.event, outcome.subjects.counts, MOST_MISSING))
    }


def _too_often_missing(frame: pd.DataFrame, outcome: Outcome) -> dict[str, str]:
    """The emptiest columns, until the rest cost no more rows than a fit may lose unasked."""
    shares, absent = outcome.weights / outcome.weights.sum(), frame.isna().to_numpy(dtype=bool)
    missing, gaps, reasons = shares @ absent, absent.sum(axis=1), {}
    for place in np.argsort(-missing, kind="stable"):
        if shares @ (gaps > 0) <= MOST_MISSING:
            break
        gaps -= absent[:, place]
        reasons[frame.columns[place]] = (
            f"it is missing in {missing[place]:.0%} of the rows, and over {MOST_MISSING:.0%} would "
            f"be lost in all. {_TO_KEEP}"
        )
    return reasons


def _redundant(frame: pd.DataFrame, preparation: Preparation) -> dict[str, str]:
    """Columns that are constant in the complete rows, or that earlier columns determine."""
    if frame.empty:
        return {}
    reasons = dict.fromkeys(frame.columns[frame.nunique() < 2], _CONSTANT)
    names = [name for name in frame.columns if name not in reasons]
    if not 1 < len(names) < min(len(frame) / 2, 500):
        return reasons
    formulas = {"incidence": names, "latency": "1", "shape": "1"}
    encoder, covariates = learn_encoder(formulas, frame, np.ones(len(frame)), preparation)
    matrix, kept = covariates.incidence, list[int]()
    gram = matrix.T @ matrix / len(frame)
    for term in encoder.incidence.design.terms if len(gram) < len(frame) / 2 else ():
        trial = [*kept, *term.positions]
        if np.linalg.eigvalsh(gram[np.ix_(trial, trial)])[0] < 1e-9:
            reasons[term.columns[0]] = "it repeats what earlier columns hold"
        else:
            kept = trial
    return reasons

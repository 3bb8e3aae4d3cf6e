"""Which of a table's columns can serve as covariates: no identifier, and no copy of the outcome.

A copy is what machine learning calls target leakage. It differs from a strong predictor in that it
determines the time or the event, for some group of rows, almost without exception.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats, Ints
from curemix.constants import LEAK_EXPECTED_EVENTS, LEAK_RANK_CORRELATION
from curemix.data.columns import refuse_stray_words
from curemix.data.encoding import learn_encoder
from curemix.data.files.column_types import read_dates
from curemix.data.formulas.levels import Preparation
from curemix.data.outcome import Outcome
from curemix.data.sample import MOST_MISSING, uneven_loss
from curemix.errors import InputError

# Leaks are sought in a random subsample of this size at most, since a copy shows in any part.
LEAK_ROWS_SEARCHED = 20_000
# A text column with more categories is left out as free text, unless rare ones are to be pooled.
MOST_CATEGORIES_SCREENED = 50
# In fewer rows, distinct values do not show that a column is an identifier.
FEWEST_ROWS_TO_TELL_AN_IDENTIFIER = 20
# A column with no more values than this is searched for groups that give the event away.
LEAK_MOST_GROUPS = 12
_OF_OUTCOME = re.compile(
    r"\b(time|event|status|cens\w*|dea(d|th)|died|alive|relapsed?|recur\w*|progress\w*|surv\w*"
    r"|outcome|follow\w*|fu\w*|os|[a-z]{1,2}fs|ttp|days|months|years)\b"
)
_OF_EXIT = re.compile(r"b?haz(ard)?|(expected|background|pop\w*) (haz\w*|rate|mort\w*|surv\w*)")
_EVENT_TIMES = "it holds the times of the events, so is another version of the outcome"
_OFTEN_EQUAL = "it equals the time in many rows, so is another version of the outcome"
_SIMULATED = ("true_pi", "true_uncured", "true_survival_uncured", "true_survival")
_TO_KEEP = "To keep it, give drop_missing=True or missing='impute'"
_CONSTANT = "it has one value in every row used"
_OF_IDENTIFIER = re.compile(
    r"(.* )?(id|ids|identifier|mrn|uuid|zip|zipcode|postcode)|id .*|(usubj|subj|pat|pt|p)id"
    r"|(case|subject|patient|pat|record|row|obs|index|serial|study|sample) ?(id|no|nr|num|number)?"
)


def words(name: str) -> str:
    """A column's name as lower-case words, however they were joined."""
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def named_as_identifier(name: str) -> bool:
    return _OF_IDENTIFIER.fullmatch(words(name)) is not None


def labels_each_row(column: "pd.Series[Any]") -> bool:
    """Whether it holds text or whole numbers, with none twice."""
    values = column.dropna()
    whole = values.dtype.kind in "iuO" or (values.dtype.kind == "f" and (values % 1 == 0).all())
    return bool(whole and values.is_unique and 2 * len(values) > len(column))


def is_identifier(column: "pd.Series[Any]") -> bool:
    values = column.dropna()
    if named_as_identifier(str(column.name)) and values.nunique() > min(20, len(values) / 2):
        return True
    if len(values) < FEWEST_ROWS_TO_TELL_AN_IDENTIFIER or not labels_each_row(column):
        return False
    if values.dtype.kind == "O" or values.is_monotonic_increasing:
        return True
    # A measurement whose values lay this close together would repeat some: the birthday problem.
    gaps = np.diff(np.sort(values.to_numpy(dtype=float)))
    return bool(len(values) / np.median(gaps) > 15)


def find_leaks(frame: pd.DataFrame, outcome: Outcome) -> dict[str, str]:
    """How each column that gives the outcome away does so. The rows are those of ``outcome``."""
    rows = np.random.default_rng(0).permutation(len(frame))[:LEAK_ROWS_SEARCHED]
    frame, outcome = frame.iloc[rows], outcome.take(rows)
    found = {name: why for name in frame.columns if (why := _why_a_leak(frame[name], outcome))}
    # Another endpoint's time column has an event column too, so look for that less strictly.
    if {_EVENT_TIMES, _OFTEN_EQUAL} & set(found.values()):
        for name in frame.columns:
            if name not in found and _tells_events(_groups(frame[name]), outcome.event, slips=0.1):
                found[name] = "it follows the event closely, and goes with another outcome's time"
    numbers = frame.drop(columns=list(found)).select_dtypes("number")
    for name in _completing_the_time(numbers, outcome.time):
        found[name] = "with other columns it determines the time, as age at exit would"
    return found


def _groups(column: "pd.Series[Any]") -> Ints:
    """A column's few values, or else whether it is missing."""
    codes = pd.factorize(column)[0]
    return codes + 1 if codes.max() < LEAK_MOST_GROUPS else (codes < 0).astype(int)


def _why_a_leak(column: "pd.Series[Any]", outcome: Outcome) -> str | None:
    name, event, groups = str(column.name), outcome.event, _groups(column)
    if _tells_events(groups, event):
        return "it tells who had the event, so is a copy or another version of the outcome"
    closeness = np.sqrt(_explained(groups, event))
    if column.dtype.kind in "iuf":
        values = column.to_numpy(dtype=float, na_value=np.nan)
        if reason := _follows_time(values, outcome):
            return reason
        closeness = max(closeness, *(abs(_agreement(values, y)) for y in (outcome.time, event)))
    if name in _SIMULATED:
        return "it is the truth behind simulated data"
    if _OF_EXIT.fullmatch(words(name)):
        return "by its name it is a background hazard, which depends on the time of exit"
    if closeness > 0.5 and _OF_OUTCOME.search(words(name)):
        return "it is named like an outcome, and follows this one closely"
    return None


def _completing_the_time(numbers: pd.DataFrame, time: Floats) -> list[str]:
    """Columns such as age at exit, which give the time exactly once another is taken from them."""
    rows = np.isfinite(matrix := numbers.to_numpy(dtype=float, na_value=np.nan)).all(axis=1)
    if not 1 < matrix.shape[1] < min(rows.sum() / 3, 200) or not np.ptp(time[rows]):
        return []
    matrix, time = matrix[rows] - matrix[rows].mean(axis=0), time[rows] - time[rows].mean()
    matrix /= np.maximum(matrix.std(axis=0), 1e-300)
    slopes = np.linalg.lstsq(matrix, time / time.std())[0]
    exact = np.var(time / time.std() - matrix @ slopes) < 1 - LEAK_RANK_CORRELATION**2
    return list(numbers.columns[slopes > 0.3]) if exact else []


def _tells_events(groups: Ints, event: Bools, slips: float = 0.04) -> bool:
    """Whether most censored rows lie in groups with no event, or the other way round."""
    sizes = np.bincount(groups)
    if len(event) >= 5 * len(sizes) and _explained(groups, event) > 0.9:
        return True
    for kind in (event, ~event):
        found, expected = np.bincount(groups, kind), sizes * kind.mean()
        # A few errors in the records must not hide a leak.
        pure = found <= slips * expected
        if expected[pure].sum() >= LEAK_EXPECTED_EVENTS and sizes[pure].sum() > 0.5 * (~kind).sum():
            return True
    return False


def _explained(groups: Ints, event: Bools) -> float:
    """The share of the events' variance that lies between the groups."""
    means = np.bincount(groups, event) / np.maximum(np.bincount(groups), 1)
    return float(means[groups].var() / event.var()) if event.var() else 0.0


def _follows_time(values: Floats, outcome: Outcome) -> str | None:
    time, event = outcome.time, outcome.event
    if max(abs(_agreement(values, one)) for one in (time, outcome.end)) > LEAK_RANK_CORRELATION:
        return "it orders the rows as the time does, so is a copy of it"
    if abs(_agreement(values[event], outcome.end[event])) > LEAK_RANK_CORRELATION:
        return _EVENT_TIMES
    # The date of entry runs against the censoring time, and is a fair covariate.
    if _agreement(values[~event], time[~event]) > LEAK_RANK_CORRELATION:
        return "it holds the times at which rows were censored"
    if _often_equal(values, time):
        return _OFTEN_EQUAL
    return None


def _agreement(first: Floats, second: Floats | Bools) -> float:
    """The rank correlation; 0 where there are too few rows for it to tell."""
    pair = pd.DataFrame({0: first, 1: second})
    return float(np.nan_to_num(pair.corr("spearman", min_periods=10).to_numpy()[0, 1]))


def _often_equal(values: Floats, time: Floats) -> bool:
    """Whether a fifth of the rows, at many times, hold the time itself in some unit."""
    usable = (values > 0) & np.isfinite(values) & (time > 0)
    if usable.sum() < 20:
        return False
    ratios, time = np.log(values[usable]) - np.log(time[usable]), time[usable]
    ordered = np.sort(ratios)
    start = ordered[(np.searchsorted(ordered, ordered + 2e-3) - np.arange(len(ordered))).argmax()]
    equal = (ratios >= start) & (ratios < start + 2e-3)
    return bool(equal.mean() > 0.2 and len(np.unique(time[equal])) >= 10)


def screen(
    frame: pd.DataFrame, outcome: Outcome, drop_missing: bool, preparation: Preparation
) -> dict[str, str]:
    """The columns to leave out, in the table's order, each with its reason."""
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
    if is_text and distinct > min(MOST_CATEGORIES_SCREENED, max(len(values) / 4, 5)):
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

"""`net_survival`: the Pohar Perme estimate by group, age-standardised, for a cohort or a period."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.arrays import Floats, Ints
from curemix.data.columns import as_frame, as_numbers
from curemix.data.formulas.design import columns_used
from curemix.data.life_table import LATEST_YEAR, MatchedTable, decimal_years
from curemix.data.nonparametric import pohar_perme
from curemix.data.outcome import Outcome
from curemix.data.paths import groups_of
from curemix.data.sample import Sample, gather
from curemix.errors import InputError, counted, look_up, notify, whole_number
from curemix.models.request import points_to_predict
from curemix.options import OutcomeOptions

# The International Cancer Survival Standards (Corazziari, Quinn and Capocaccia 2004): the weight of
# each age group, by its first age.
ICSS = {
    "ICSS1": {15: 0.07, 45: 0.12, 55: 0.23, 65: 0.29, 75: 0.29},
    "ICSS2": {15: 0.28, 45: 0.17, 55: 0.21, 65: 0.20, 75: 0.14},
    "ICSS3": {15: 0.60, 45: 0.10, 55: 0.10, 65: 0.10, 75: 0.10},
}


def net_survival(
    data: Any,
    *,
    times: ArrayLike,
    by: str | None = None,
    standard: str | Mapping[Any, float] | None = None,
    period: tuple[int, int] | None = None,
    **outcome: Unpack[OutcomeOptions],
) -> pd.DataFrame:
    """Estimate survival as it would be with no other cause of death, by Pohar Perme's method.

    Parameters
    ----------
    data : DataFrame
    times : float or array-like
    by : str, optional
        A column, for an estimate within each of its levels.
    standard : {"ICSS1", "ICSS2", "ICSS3"} or dict, optional
        Gives a weighted mean of age groups. ICSS1 suits most cancers, ICSS2 those as common at any
        age, and ICSS3 those of the young. A dict has the weight of each group by its first age, as
        ``{15: 0.4, 65: 0.6}``.
    period : tuple of int, optional
        The first and last calendar year of a period analysis, which uses only the time lived in
        them. The life table's ``year`` must be the column of dates of diagnosis.
    **outcome
        ``time``, ``event`` (death from any cause) and ``background``, and any other keywords of
        `CureModel.fit`, such as ``entry`` and ``weights``.

    Returns
    -------
    DataFrame
        ``estimate``, its 95% limits ``lower`` and ``upper``, and ``n``, the subjects who count
        towards it; by any group, and time. Net survival can rise, and pass 1. Where a group or one
        of its age groups is not followed up to a time, it is NaN, with a warning.

    Examples
    --------
    >>> import curemix as cm
    >>> peers = cm.LifeTable(cm.datasets.load_us_rates()).match(age="age", sex="sex", year=1985)
    >>> deaths = cm.datasets.load_colon_deaths()
    >>> net = cm.net_survival(deaths, time="years", event="died", background=peers, times=5)
    >>> round(net.loc[5, "estimate"].item(), 2)
    0.63
    """
    sample, table = registry_sample(as_frame(data), by, outcome)
    at, frame = np.unique(points_to_predict(times)), sample.frame
    whole, counts = _in_period(sample, table, period)
    names, weights, band = _age_groups(frame, table, standard)
    peers, parts = table.peers(frame), {}
    for level, members in (groups_of(frame[by]) if by else {None: np.arange(len(frame))}).items():
        rows, found = members[counts[members] > 0], np.full((3, len(names), len(at)), np.nan)
        for k, name in enumerate(names):
            if len(own := rows[band[rows] == k]):
                found[:, k] = pohar_perme(whole.take(own), peers.take(own), at)
            if (gaps := np.isnan(found[0, k])).any():
                where = f" where {by} is {level}" if by else ""
                why = f"are followed throughout to {sample.roles.when(at[gaps][0])}"
                notify(f"Net survival is missing{where}: no patients{name} {why}.")
        # The age groups' limits are combined by the MOVER method of Zou and Donner (2008).
        below, above = np.sqrt(weights**2 @ (found[1:] - found[0]) ** 2)
        estimate = pd.Series(weights @ found[0], pd.Index(at, name="time"))
        limits = {"estimate": estimate, "lower": estimate - below, "upper": estimate + above}
        parts[level] = pd.DataFrame(limits).assign(n=round(counts[rows].sum()))
    return pd.concat(parts, names=[by]) if by else parts[None]


def registry_sample(frame: pd.DataFrame, by: Any, outcome: Any) -> tuple[Sample, MatchedTable]:
    """The rows that have an outcome, a group and a place in the life table; and that table."""
    if outcome.get("external") is not None:
        raise InputError("Net survival is from the subjects alone, so leave out external=.")
    sample = gather(frame, [] if by is None else columns_used([by], frame), **outcome)
    if sample.roles.background is None:
        raise InputError("Net survival needs background=cm.LifeTable(rates).match(...).")
    return sample, sample.roles.background


def _in_period(sample: Sample, table: MatchedTable, period: Any) -> tuple[Outcome, Floats]:
    """Subjects enter at the period's start, and are censored at its end. Any others count as 0."""
    outcome, counts = sample.outcome, sample.outcome.subjects.counts
    if period is None:
        return outcome, counts
    if np.shape(period) != (2,) or not isinstance(table.year, str):
        raise InputError(
            "period= takes a first and a last year, such as (1990, 1994). It needs a life table by "
            "calendar year, matched with year= as the column of dates of diagnosis."
        )
    first = whole_number("The period's first year", period[0], 0)
    last = whole_number("The period's last year", period[1], first, LATEST_YEAR)
    diagnosed = decimal_years(sample.frame[table.year])
    opens, closes = (first - diagnosed) / table.years, (last + 1 - diagnosed) / table.years
    entry, time = np.maximum(outcome.start, opens), np.minimum(outcome.time, closes)
    inside = (closes > 0) & ((time > entry) | (entry == 0))
    event = outcome.event & (outcome.time < closes)
    return replace(outcome, entry=entry, time=time, event=event), counts * inside


def _age_groups(
    frame: pd.DataFrame, table: MatchedTable, standard: Any
) -> tuple[list[str], Floats, Ints]:
    """Each age group's name and share, and each row's group."""
    if standard is None:
        return [""], np.ones(1), np.zeros(len(frame), dtype=np.intp)
    if not isinstance(table.age, str):
        raise InputError("standard= needs each subject's age: match the life table by a column.")
    own = standard if hasattr(standard, "keys") else look_up("standard", standard, ICSS)
    pairs = pd.DataFrame(dict(own).items(), columns=["age", "weight"])
    starts, weights = pairs.apply(pd.to_numeric, errors="coerce").sort_values("age").to_numpy().T
    if pairs.empty or not (np.isfinite(starts + weights) & (weights > 0)).all():
        raise InputError("standard= needs a weight above 0 for each age group, by its first age.")
    band = np.searchsorted(starts, as_numbers(frame[table.age]), side="right") - 1
    if young := int((band < 0).sum()):
        notify(f"The youngest age group also has {counted(young, 'row')} under {starts[0]:g}.")
    ends = [*(f"to under {age:g}" for age in starts[1:]), "or over"]
    names = [f" aged {age:g} {end}" for age, end in zip(starts, ends, strict=True)]
    return names, weights / weights.sum(), band.clip(min=0)

"""Discounted life-years and QALYs by arm."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.arrays import Floats
from curemix.data.columns import years_in
from curemix.data.life_table import MatchedTable, in_unit
from curemix.data.sample import Sample
from curemix.errors import InputError, listing, notify
from curemix.inference.assumptions import under_assumptions
from curemix.inference.bootstrap import Bootstrap, uncertainty_of
from curemix.inference.means import Means, representatives, subjects_and_arms
from curemix.inference.quantities import (
    LifeYears,
    life_table_for,
    refuse_far_horizon,
    unit_of_times,
    warn_of_unit,
)
from curemix.inference.standardise import Standardised, opening_notes
from curemix.models.assumed import AssumedCurves
from curemix.models.curves import FittedCurves
from curemix.models.partitioned import PartitionedCurves
from curemix.models.prediction import Predictions, curves_of
from curemix.models.request import as_times, one_number

# A larger yearly discount rate is taken for a percentage, and refused.
MOST_DISCOUNT_RATE = 0.25
# Waning or a cap is remarked on only if it moves an arm's years by this share.
LEAST_REMARKED_CHANGE = 0.001
# Projected curves, and the default horizon, are means over at most this many subjects.
MOST_SUBJECTS_PROJECTED = 300


def life_years(
    model: Predictions[Any] | FittedCurves,
    data: Any,
    treatment: str | None = None,
    *,
    horizon: ArrayLike,
    discount: float = 0.0,
    waning: tuple[float, float] | None = None,
    cure_time: float | Mapping[Any, float] | None = None,
    utilities: Mapping[str, float] | None = None,
    values: Sequence[Any] | None = None,
    reference: Any = None,
    background: MatchedTable | None = None,
    unit: str | None = None,
    trust: str | Sequence[str] = (),
    fixed: bool | None = None,
    level: float = 0.95,
    bootstrap: Bootstrap | None = None,
    **weights: Any,
) -> Standardised:
    """The mean years alive up to a horizon, had everyone been given each treatment.

    Times are in the unit of the model's time column, and the result is in years.

    Parameters
    ----------
    model : CureModel, an average, or the result of `assume` or `partition`
        Past follow-up it needs a life table, or nobody dies of other causes; it warns of that.
    data : DataFrame
        The population. It needs the covariates, and the columns that the life table matches.
    treatment : str, optional
    horizon : float or array-like
        At most 1,000 years; without a life table, 1,000 times the follow-up.
    discount : float
        A year, such as 0.035. A moment t years on counts 1 / (1 + discount)^t.
    waning, cure_time, trust : optional
        A short way to write `assume`.
    utilities : dict, optional
        From 0 to 1, for the time ``"progression_free"`` and ``"progressed"``; or for one endpoint,
        ``"alive"``.
    background : optional
        A life table, for a model fitted with ``expected_hazard``.
    unit : {"years", "months", "weeks", "days"}, optional
        Of the times, if neither a life table nor the time column's name gives it.
    values, reference, fixed, level, bootstrap, **weights
        As in `standardise`.

    Returns
    -------
    Standardised
        Its quantities are any two states of a `partition`, ``life_years``, and with utilities
        ``qalys``. Its ``time`` is the horizon.
    """
    curves = curves_of(model)
    measures = measures_of(curves, utilities)
    if background is not None:
        background = in_unit(background, unit or curves.training.roles.time_unit)
    table, horizons = life_table_for(curves, background), as_times(horizon, "horizon")
    if not (len(horizons) and ((horizons > 0) & np.isfinite(horizons)).all()):
        raise InputError(f"horizon must be finite and above 0, such as 50 years; not {horizon!r}.")
    rate = discount_rate(discount)
    unit = unit_of_times(curves, table, unit)
    refuse_far_horizon(table, horizons.max(), curves.training.end)
    warn_of_unit(table, horizons.max())
    sample, arms, fixed = subjects_and_arms(
        curves, data, treatment, values, reference, fixed, weights, table.columns if table else []
    )
    stated = {"waning": waning, "cure_time": cure_time, "reference": reference, "trust": trust}
    curves, rates = under_assumptions(curves, treatment, arms, **stated), (rate,) * len(horizons)
    asked = years_alive(curves, horizons, table, rates, years_in(unit), measures)
    cautions = list(_cautions(curves, sample, asked, treatment, arms))
    uncertainty = uncertainty_of(curves, bootstrap)
    whole = Means(curves, sample, asked, treatment, arms).table(uncertainty, level, fixed=fixed)
    how, end = f"discounted at {100 * rate:g}% a year", curves.training.end
    notes = opening_notes(curves, bootstrap, fixed)
    notes.append(f"Life-years are {how if rate else 'not discounted'}. Times are in {unit}.")
    if table is not None:
        notes.append(f"Other deaths come from {table}.")
    if horizons.max() > end:
        notes.append(
            f"Follow-up ends at {curves.training.roles.when(end)}; the years after it rest on the "
            f"tail, which the intervals take as {'uncertain' if curves.doubts_tail else 'stated'}."
        )
    if not curves.doubts_tail:
        cautions.append(curves.tail_caution(horizons.max()))
    if table is None and horizons.max() > end:
        cautions.append(
            f"This model has no life table, so up to {horizons.max():g} its survivors never age, "
            "and life-years are overstated. Fit it with background=cm.LifeTable(rates).match(...)."
        )
    cautions = list(filter(None, cautions))
    notify(*cautions)
    return Standardised.of(whole, treatment, arms[0], level, *notes, *cautions)


def discount_rate(discount: Any) -> float:
    if (rate := one_number(discount, "discount")) > MOST_DISCOUNT_RATE:
        raise InputError(f"discount is a proportion a year: 3.5% is 0.035. It cannot be {rate:g}.")
    return rate


def measures_of(curves: FittedCurves, utilities: Mapping[str, float] | None) -> dict[str, Floats]:
    """What is counted, as in `LifeYears`: the time in any states, all of it, and any QALYs."""
    states = curves.living_states
    each = dict(zip(states, np.eye(len(states)), strict=True)) if len(states) > 1 else {}
    measures = dict(reversed(each.items())) | {"life_years": np.ones(len(states))}
    if utilities is None:
        return measures
    if not isinstance(utilities, Mapping) or set(utilities) != set(states):
        raise InputError(f"utilities= needs a value for each of {listing(states)}, and no other.")
    weights = np.array([one_number(utilities[one], f"The utility of {one!r}") for one in states])
    if weights.max() > 1:
        raise InputError(f"A utility is from 0 to 1, not {weights.max():g}.")
    return measures | {"qalys": weights}


def years_alive(
    curves: FittedCurves,
    at: Floats,
    table: MatchedTable | None,
    discounts: tuple[float, ...] = (),
    unit: float = 1.0,
    measures: Mapping[str, Floats] | None = None,
) -> LifeYears:
    """Years up to the first times, one for each of the ``discounts``; the shares at the rest.

    By default they are of those who are event-free.
    """
    measures = measures or {"life_years": np.eye(len(curves.living_states))[-1]}
    asked = LifeYears("life_years", at, life_table=table, fitted=curves, utilities=measures)
    return replace(asked, discounts=discounts, unit=unit)


def _cautions(
    curves: FittedCurves, sample: Sample, asked: LifeYears, treatment: str | None, arms: list[Any]
) -> Iterator[str]:
    """Say where waning raises a gain, and where one endpoint's cap on the other binds."""
    horizon, when = asked.at[: len(asked.discounts)].max(), curves.training.roles.when
    times = horizon * np.linspace(0, 1, 101)[1:] ** 2
    places = [f" where {treatment} is {arm}" if treatment else "" for arm in arms]

    def means(one: FittedCurves, *later: float) -> Floats:
        """By arm: the years that are lived event-free, and then that share at some times."""
        at = np.array([horizon, *later])
        own = years_alive(one, at, asked.life_table, asked.discounts[:1], asked.unit)
        return Means(one, sample, own, treatment, arms).means

    if isinstance(curves, PartitionedCurves):
        own = means(curves.progression_free, *times)
        for place, lost, years in zip(places, own - means(curves, *times), own[:, 0], strict=True):
            if lost[0] > LEAST_REMARKED_CHANGE * years:
                first, last = times[lost[1:] > LEAST_REMARKED_CHANGE * lost[1:].max()][[0, -1]]
                yield (
                    f"Progression-free survival{place} would exceed overall survival from about "
                    f"{when(float(f'{first:.2g}'))} to {when(float(f'{last:.2g}'))}, so it is "
                    f"capped. That takes {lost[0]:.2f} from its {years:.2f} years."
                )
        curves = curves.overall
    if isinstance(curves, AssumedCurves) and curves.assumed.waning:
        waned, plain = means(curves)[:, 0], means(curves.without("waning"))[:, 0]
        for k in np.flatnonzero(waned > np.maximum(plain, plain[0]) * (1 + LEAST_REMARKED_CHANGE)):
            yield (
                f"Waning raises the life-years gained{places[k]}, from {plain[k] - plain[0]:z.2f} "
                f"to {waned[k] - waned[0]:.2f}: the hazards cross, and the control arm's ends up "
                "the lower. So here it is not the cautious scenario."
            )


def few_subjects(sample: Sample, columns: list[str]) -> tuple[pd.DataFrame, Floats]:
    """The distinct subjects, or some spread evenly through them, and the share of each."""
    frame = sample.first_rows[columns].assign(_=0)
    kinds = frame.groupby(list(frame.columns), dropna=False, observed=True).ngroup().to_numpy()
    firsts = np.unique(kinds, return_index=True)[1]
    weights = np.bincount(kinds, sample.outcome.weights).astype(float)
    if len(firsts) > (most := MOST_SUBJECTS_PROJECTED):
        chosen = representatives(np.arange(len(firsts), dtype=float), weights, most)
        firsts, weights = firsts[chosen], np.ones(most)
    return frame.iloc[firsts], weights / weights.sum()

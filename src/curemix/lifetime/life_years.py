"""Discounted life-years by arm, under treatment waning or a cure time."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from curemix.data.background import in_unit
from curemix.data.life_table import MatchedTable
from curemix.data.time_units import years_in
from curemix.errors import CuremixWarning, InputError
from curemix.inference.bootstrap import Bootstrap
from curemix.inference.lifetime_quantities import (
    LifeYears,
    life_table_for,
    refuse_far_horizon,
    warn_of_unit,
)
from curemix.inference.population import subjects_and_arms
from curemix.inference.standardisation import Standardised, mean_table, opening_notes
from curemix.lifetime.assumptions import assumed, check_assumptions
from curemix.model.arguments import as_times, one_number
from curemix.model.fitted_curves import curves_of
from curemix.model.prediction import Predictions

_MOST_DISCOUNT = 0.25


def life_years(
    model: Predictions,
    data: Any,
    treatment: str | None = None,
    *,
    horizon: ArrayLike,
    discount: float = 0.0,
    waning: tuple[float, float] | None = None,
    cure_time: float | None = None,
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
    model : CureModel, or an average of them
        Past follow-up it needs a life table, or nobody dies of other causes; it warns of that.
    data : DataFrame
        The population. It needs the covariates, and the columns that the life table matches.
    treatment : str, optional
    horizon : float or array-like
        At most 1,000 years; without a life table, 1,000 times the follow-up.
    discount : float
        A year, such as 0.035. A moment t years on counts 1 / (1 + discount)^t.
    waning : pair of floats, optional
        Between these times, each arm's hazard moves in a straight line to the control arm's. That
        is the ``reference``, which is needed unless an arm is plainly named as a control.
    cure_time : float, optional
        After it, survivors die at the life table's rates alone.
    background : optional
        A life table, for a model fitted with ``expected_hazard``.
    unit : {"years", "months", "weeks", "days"}, optional
        Of the times, if neither a life table nor the time column's name gives it.
    trust : str or list of str, optional
        ``"waning"`` or ``"cure_time"``, to let it move survival during follow-up by over 5 points.
    values, reference, fixed, level, bootstrap, **weights
        As in `standardise`.

    Returns
    -------
    Standardised
        Its quantity is ``life_years``, and its ``time`` the horizon.
    """
    curves = curves_of(model)
    if curves.events:
        raise InputError(
            "Life-years need a model of death from any cause, not of competing events."
        )
    if background is not None:
        background = in_unit(background, unit or curves.training.roles.time_unit)
    table, horizons = life_table_for(curves, background), as_times(horizon, "horizon")
    if not (len(horizons) and ((horizons > 0) & np.isfinite(horizons)).all()):
        raise InputError(f"horizon must be finite and above 0, such as 50 years; not {horizon!r}.")
    rate = discount_rate(discount)
    unit = _unit(table, unit, curves.training.roles.time_unit)
    refuse_far_horizon(table, horizons.max(), curves.training.end)
    warn_of_unit(table, horizons.max())
    sample, arms, fixed = subjects_and_arms(
        curves, data, treatment, values, reference, fixed, weights, table.columns if table else []
    )
    span, control, cure = assumed(treatment, arms, reference, waning, cure_time)
    end, cured_from = curves.training.end, np.inf if cure is None else cure
    quantity = LifeYears(
        "life_years",
        horizons,
        life_table=table,
        columns=curves.columns,
        steps=curves.steps,
        discounts=(rate,) * len(horizons),
        unit=years_in(unit),
        waning=span,
        control=control,
        cure_time=cure,
    )
    trusted = np.atleast_1d(trust).tolist()
    cautions = check_assumptions(curves, sample, quantity, treatment, arms, trusted)
    whole = mean_table(
        curves, sample, [quantity], treatment, arms, None, level, bootstrap, fixed=fixed
    )
    notes = [*opening_notes(curves, bootstrap, fixed), *_assumptions(quantity, unit)]
    if horizons.max() > end:
        notes.append(
            f"Follow-up ends at {curves.training.roles.when(end)}; the years after it rest on the "
            f"tail, which the intervals take as {'uncertain' if curves.doubts_tail else 'stated'}."
        )
    if not curves.doubts_tail:
        cautions.append(curves.tail_caution(min(horizons.max(), cured_from)))
    if table is None and horizons.max() > min(end, cured_from):
        cautions.append(
            f"This model has no life table, so up to {horizons.max():g} its survivors never age, "
            "and life-years are overstated. Fit it with background=cm.LifeTable(rates).match(...)."
        )
    for sentence in filter(None, cautions):
        notes.append(sentence)
        warnings.warn(sentence, CuremixWarning, stacklevel=2)
    return Standardised.of(whole, treatment, arms[0], level, tuple(notes))


def discount_rate(discount: Any) -> float:
    if (rate := one_number(discount, "discount")) > _MOST_DISCOUNT:
        raise InputError(f"discount is a proportion a year: 3.5% is 0.035. It cannot be {rate:g}.")
    return rate


def _unit(table: MatchedTable | None, given: str | None, fitted: str | None) -> str:
    if table is not None and given not in (None, table.unit):
        raise InputError(f"The life table takes times to be in {table.unit}, not {given!r}.")
    if (unit := table.unit if table else given or fitted) is None:
        raise InputError(
            "The result is in years, so give the times' unit, as in unit='years' or unit='months'."
        )
    return unit


def _assumptions(quantity: LifeYears, unit: str) -> list[str]:
    discount = quantity.discounts[0]
    rate = f"discounted at {100 * discount:g}% a year"
    notes = [f"Life-years are {rate if discount else 'not discounted'}. Times are in {unit}."]
    if quantity.life_table is not None:
        notes.append(f"Other deaths come from {quantity.life_table}.")
    if quantity.waning is not None:
        (start, stop), (control,) = quantity.waning, quantity.control.values()
        notes.append(f"From {start:g} to {stop:g}, each arm's hazard moves to that of {control}.")
    if quantity.cure_time is not None:
        notes.append(f"After {quantity.cure_time:g}, nobody dies of the disease.")
    return notes

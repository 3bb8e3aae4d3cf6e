"""Discounted life-years by arm, under treatment waning or a cure time, and the curves behind them.

`life_years`, `extrapolate` and the lifetime plots all check these assumptions here.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.arrays import Floats, Ints
from curemix.data.columns import years_in
from curemix.data.life_table import MatchedTable, in_unit
from curemix.data.sample import Sample
from curemix.display import percent
from curemix.errors import InputError, listing, notify
from curemix.inference.bootstrap import Bootstrap, uncertainty_of
from curemix.inference.means import (
    Means,
    control_first,
    named_control,
    representatives,
    subjects_and_arms,
)
from curemix.inference.quantities import (
    LifeYears,
    life_table_for,
    refuse_far_horizon,
    unit_of_times,
    warn_of_unit,
)
from curemix.inference.standardise import Standardised, opening_notes
from curemix.models.average import AveragedCurves
from curemix.models.curves import FittedCurves
from curemix.models.prediction import Predictions, curves_of
from curemix.models.request import Request, as_times, one_number
from curemix.models.uncertainty import LOG, Estimand, Function, own_uncertainty

# Waning or a cure time that moves survival during follow-up by more than this contradicts the
# trial, and is more often a time in the wrong unit than meant.
MOST_SURVIVAL_MOVED_BY_ASSUMPTION = 0.05
# A larger yearly discount rate is taken for a percentage, and refused.
MOST_DISCOUNT_RATE = 0.25
# Waning is said to raise a gain only if it adds this share to an arm's life-years.
LEAST_RISE_FROM_WANING = 0.001
# Projected curves, and the default horizon, are means over at most this many subjects.
MOST_SUBJECTS_PROJECTED = 300
_SHARES_OF_FOLLOW_UP = np.arange(1, 11) / 10
# Below this, survival or its fall has too few digits left for a hazard to be read from it.
_LEAST_READABLE = 1e-12


def life_years(
    model: Predictions[Any] | FittedCurves,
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
    curves.require_two_states(
        "Life-years need a model of death from any cause, not of competing events."
    )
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
    assumptions = assumed(treatment, arms, reference, waning, cure_time)
    rates = (rate,) * len(horizons)
    asked = years_alive(curves, horizons, table, assumptions, rates, years_in(unit))
    cautions = check_assumptions(curves, sample, asked, arms, np.atleast_1d(trust).tolist())
    uncertainty = uncertainty_of(curves, bootstrap)
    whole = Means(curves, sample, asked, treatment, arms).table(uncertainty, level, fixed=fixed)
    notes = [*opening_notes(curves, bootstrap, fixed), *_assumption_notes(asked, unit)]
    end, cured_from = curves.training.end, np.inf if asked.cure_time is None else asked.cure_time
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
    cautions = list(filter(None, cautions))
    notify(*cautions)
    return Standardised.of(whole, treatment, arms[0], level, *notes, *cautions)


def discount_rate(discount: Any) -> float:
    if (rate := one_number(discount, "discount")) > MOST_DISCOUNT_RATE:
        raise InputError(f"discount is a proportion a year: 3.5% is 0.035. It cannot be {rate:g}.")
    return rate


def _assumption_notes(quantity: LifeYears, unit: str) -> list[str]:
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


def assumed(
    treatment: str | None, arms: list[Any], reference: Any, waning: Any, cure_time: Any
) -> dict[str, Any]:
    """The ``waning``, ``control`` and ``cure_time`` of a `LifeYears`, checked. Arm 0 is control."""
    if waning is not None:
        times = as_times(waning, "waning")
        if len(times) != 2 or not times[0] <= times[1] < np.inf:
            raise InputError(
                f"waning is when the effect starts to fade and when it is gone, such as (5, 10); "
                f"not {waning!r:.60}."
            )
        if len(arms) < 2:
            raise InputError("waning= needs a treatment with a control arm to move towards.")
        if reference is None and named_control(arms) != arms[:1]:
            raise InputError(
                f"Waning moves every arm towards the control arm. Say which of {listing(arms)} "
                "that is, with reference=."
            )
        waning = tuple(times.tolist())
    cure_time = None if cure_time is None else one_number(cure_time, "cure_time")
    control = {treatment: arms[0]} if treatment else {}
    return {"waning": waning, "control": control, "cure_time": cure_time}


def years_alive(
    curves: FittedCurves,
    at: Floats,
    table: MatchedTable | None,
    assumptions: dict[str, Any],
    discounts: tuple[float, ...] = (),
    unit: float = 1.0,
) -> LifeYears:
    """Life-years up to the first times, one for each of the ``discounts``; survival at the rest."""
    asked = LifeYears("life_years", at, life_table=table, fitted=curves, **assumptions)
    return replace(asked, discounts=discounts, unit=unit)


def check_assumptions(
    curves: FittedCurves, sample: Sample, asked: LifeYears, arms: list[Any], trusted: Sequence[str]
) -> list[str]:
    """Refuse an assumption that contradicts the trial, unless it is ``trusted``.

    Returns a caution for each arm whose gain is raised by waning.
    """
    if asked.waning is None and asked.cure_time is None:
        return []
    treatment = next(iter(asked.control), None)
    horizon, when = asked.at[: len(asked.discounts)].max(), curves.training.roles.when
    seen = min(horizon, curves.training.end) * _SHARES_OF_FOLLOW_UP

    def means(at: Floats, **changes: Any) -> Floats:
        return Means(curves, sample, replace(asked, at=at, **changes), treatment, arms).means

    fitted = means(seen, discounts=(), waning=None, cure_time=None)
    for name, other in (("cure_time", "waning"), ("waning", "cure_time")):
        if getattr(asked, name) is None or name in trusted or "all" in trusted:
            continue
        moved = means(seen, discounts=(), **{other: None})
        arm, at = np.unravel_index(np.abs(moved - fitted).argmax(), moved.shape)
        if abs(moved - fitted)[arm, at] > MOST_SURVIVAL_MOVED_BY_ASSUMPTION:
            where = f" where {treatment} is {arms[arm]}" if treatment else ""
            raise InputError(
                f"With {name}= from {when(np.min(getattr(asked, name)))}, survival at "
                f"{when(seen[at])}{where} is {percent(moved[arm, at])}, but the fit to the data "
                f"has {percent(fitted[arm, at])}. Give it in the unit of the time column, or to "
                f"overrule the data, give trust={name!r}."
            )
    if asked.waning is None:
        return []
    waned, plain = (
        means(np.array([horizon]), discounts=asked.discounts[:1], waning=span)[:, 0]
        for span in (asked.waning, None)
    )
    raised = waned > np.maximum(plain, plain[0]) * (1 + LEAST_RISE_FROM_WANING)
    return [
        f"Waning raises the life-years gained where {treatment} is {arms[arm]}, from "
        f"{plain[arm] - plain[0]:z.2f} to {waned[arm] - waned[0]:.2f}: the hazards cross, and "
        "the control arm's ends up the lower. So here it is not the cautious scenario."
        for arm in np.flatnonzero(raised)
    ]


class Alternative(NamedTuple):
    """One of the models in an average, with each group's survival under it."""

    name: str
    weight: float
    has_cure: bool
    survival: Floats


class Limits(NamedTuple):
    """Each has the lower limits, and then the upper."""

    survival: Floats
    hazard_ratio: Floats


@dataclass(frozen=True, eq=False)
class Projection:
    """Mean survival and hazard by group, for plots. Arrays run over group and time.

    ``frame`` has the subjects who stand for the groups, and ``shares`` their weight in each.
    """

    curves: FittedCurves
    names: list[Any]
    frame: pd.DataFrame
    shares: Floats
    alive: LifeYears

    @classmethod
    def of(
        cls,
        curves: FittedCurves,
        sample: Sample,
        by: str | None,
        groups: Sequence[tuple[Any, Ints]],
        times: Floats,
        *,
        standardised: bool = False,
        relative: bool = False,
        reference: Any = None,
        waning: Any = None,
        cure_time: Any = None,
    ) -> Self:
        """Each group's own subjects; if ``standardised``, everyone, given its value of ``by``."""
        names = [name for name, _ in groups]
        if (waning is not None or standardised) and by not in curves.columns:
            raise InputError("Comparing arms needs the name of the model's treatment column.")
        table = curves.training.life_table(relative=True) if relative else life_table_for(curves)
        arms = control_first(names, reference, by)
        if standardised:
            frame, shares = few_subjects(sample, curves.columns_read)
            parts = [(frame.assign(**{str(by): name}), shares) for name in names]
        else:
            parts = [few_subjects(sample.take(rows), curves.columns_read) for _, rows in groups]
        group = np.repeat(np.arange(len(parts)), [len(shares) for _, shares in parts])
        shares = np.concatenate([one for _, one in parts]) * np.eye(len(parts))[:, group]
        assumptions = assumed(by, arms, reference, waning, cure_time)
        alive = years_alive(curves, times, table, assumptions)
        return cls(curves, names, pd.concat([frame for frame, _ in parts]), shares, alive)

    @cached_property
    def survival_under(self) -> Function:
        return self.alive.mean(Request(self.frame), self.shares)

    @cached_property
    def survival(self) -> Floats:
        return self.survival_under(self.curves)

    @property
    def times(self) -> Floats:
        return self.alive.at

    @property
    def middles(self) -> Floats:
        """The midpoints between the times, at which the hazards are drawn."""
        return (self.times[:-1] + self.times[1:]) / 2

    @property
    def control(self) -> int:
        return self.names.index(*self.alive.control.values())

    @cached_property
    def alternatives(self) -> list[Alternative]:
        """Any models that the curves are an average of, the greatest weight first."""
        if not isinstance(mean := self.curves, AveragedCurves):
            return []
        return [
            Alternative(name, weight, (one := mean.models[name]).has_cure, self.survival_under(one))
            for name, weight in mean.weighted.items()
        ]

    @property
    def lost(self) -> int:
        """How many models were left out of an average because they did not converge."""
        return len(self.curves.unconverged) if isinstance(self.curves, AveragedCurves) else 0

    @cached_property
    def expected(self) -> Floats | None:
        """The survival of people like these in the general population."""
        if (table := self.alive.life_table) is None:
            return None
        groups = [(self.frame[own > 0], own[own > 0]) for own in self.shares]
        return np.array([table.cohort_survival(*group, self.times) for group in groups])

    def hazard(self, survival: Floats) -> Floats:
        """Among each group's survivors, over each step."""
        logs = np.log(np.where(survival > _LEAST_READABLE, survival, np.nan))
        return np.asarray(-np.diff(logs) / np.diff(self.times))

    def hazard_ratio(self, survival: Floats) -> Floats:
        hazard = self.hazard(survival)
        hazard = np.where(hazard * np.diff(self.times) > _LEAST_READABLE, hazard, np.nan)
        return np.asarray(hazard / hazard[..., [self.control], :])

    @cached_property
    def limits(self) -> Limits | None:
        """Pointwise and 95%; None for a fit that has no formula for them."""

        def positive(curves: FittedCurves) -> Floats:
            survival = self.survival_under(curves)
            ratios = [self.hazard_ratio(survival)] if self.alive.control else []
            return np.concatenate([-np.log(survival), *ratios], axis=-1)

        reach = np.append(self.times, self.times[1:]) if self.alive.control else self.times
        try:
            both = own_uncertainty(self.curves).limits(Estimand(positive, LOG, reach), 0.95)
        except InputError:
            return None
        cumulative, ratios = np.split(both, [len(self.times)], axis=-1)
        return Limits(np.exp(-cumulative[::-1]), ratios)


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

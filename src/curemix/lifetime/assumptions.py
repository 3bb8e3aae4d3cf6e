"""Waning and a cure time: how they are given, and what they do to the trial's own result."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from curemix.arrays import Floats
from curemix.data.sample import Sample
from curemix.display import percent
from curemix.errors import InputError, listing
from curemix.inference.lifetime_quantities import LifeYears
from curemix.inference.means import Means
from curemix.inference.population import named_control
from curemix.model.arguments import as_times, one_number
from curemix.model.fitted_curves import FittedCurves

# An assumption that moves survival during follow-up by more than this overrules the trial.
_MOST_MOVED = 0.05
_SHARES_OF_FOLLOW_UP = np.arange(1, 11) / 10
# A smaller share of an arm's life-years is no rise to speak of.
_LEAST_RISE = 0.001


def assumed(
    treatment: str | None, arms: list[Any], reference: Any, waning: Any, cure_time: Any
) -> tuple[tuple[float, float] | None, dict[str, Any], float | None]:
    """The times of waning, the first arm, to which it leads, and the cure time, checked."""
    span = None if waning is None else _span(waning, arms)
    if span and reference is None and named_control(arms) != arms[:1]:
        raise InputError(
            f"Waning moves every arm towards the control arm. Say which of {listing(arms)} that "
            "is, with reference=."
        )
    return (
        span,
        {treatment: arms[0]} if treatment else {},
        None if cure_time is None else one_number(cure_time, "cure_time"),
    )


def _span(waning: Any, arms: list[Any]) -> tuple[float, float]:
    times = as_times(waning, "waning")
    if len(times) != 2 or not times[0] <= times[1] < np.inf:
        raise InputError(
            f"waning is when the effect starts to fade and when it is gone, such as (5, 10); "
            f"not {waning!r:.60}."
        )
    if len(arms) < 2:
        raise InputError("waning= needs a treatment with a control arm to move towards.")
    return float(times[0]), float(times[1])


def check_assumptions(
    curves: FittedCurves,
    sample: Sample,
    asked: LifeYears,
    treatment: str | None,
    arms: list[Any],
    trusted: Collection[str],
) -> list[str]:
    """Refuse one that overrules the trial unasked. Returns a caution if waning raises a gain."""
    if asked.waning is None and asked.cure_time is None:
        return []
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
        if abs(moved - fitted)[arm, at] > _MOST_MOVED:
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
    return [
        f"Waning raises the life-years gained where {treatment} is {arms[arm]}, from "
        f"{plain[arm] - plain[0]:z.2f} to {waned[arm] - waned[0]:.2f}: the hazards cross, and "
        "the control arm's ends up the lower. So here it is not the cautious scenario."
        for arm in np.flatnonzero(waned > np.maximum(plain, plain[0]) * (1 + _LEAST_RISE))
    ]

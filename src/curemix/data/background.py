"""Whether a life table or a background hazard is in the unit of the times."""

import warnings
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaincinv, ndtri

from curemix.arrays import Floats
from curemix.data.life_table import MatchedTable
from curemix.data.outcome import Outcome
from curemix.errors import CuremixWarning, InputError

# Closing stretches of follow-up, as shares of all the time at risk. They are short, so that a
# row's rate at exit can stand for its rate throughout.
_STRETCHES = (0.1, 0.2)
# The cured may be healthier or frailer than the population, but a slip of unit is 7-fold or more.
_LEAST_RATIO, _MOST_RATIO = 0.4, 6.0
# Until the excess ends, young patients may die at 100 times their peers' rate. A daily rate with
# times in years gives 365 or more.
_MOST_WITH_EXCESS = 150.0
_LEVEL = 0.025
# Below any population's rate, even by the day: such a column stands for no background at all.
_NOMINAL = 1e-8


def in_unit(table: MatchedTable, unit: str | None, column: str | None = None) -> MatchedTable:
    """The table with the times' unit, unless it was matched with one. Years are never assumed."""
    if (unit := MatchedTable.checked(table).unit or unit) is None:
        raise InputError(
            f"Give the unit of {f'column {column!r}' if column else 'the times'} where the life "
            "table is matched, as in unit='years' or unit='months'."
        )
    return replace(table, unit=unit)


def check_hazard_unit(outcome: Outcome, rates: Floats, name: object) -> None:
    """Refuse rates far from the deaths seen late in follow-up.

    The measure is the standardised mortality ratio, with exact Poisson limits. Excess deaths only
    add to it, so the lowest stretch speaks for the background. Censored rows may lack ``rates``.
    """
    at_death = rates[outcome.event]
    if not ((at_death > _NOMINAL).any() and _exposure(outcome, 0).any()):
        return
    # Where rates are lacking, the deaths' harmonic and plain means give a low and a high guess.
    known = at_death[at_death > 0]
    low, high = (np.where(rates > 0, rates, one) for one in (1 / np.mean(1 / known), known.mean()))
    starts = [_start(outcome, share) for share in _STRETCHES]
    seen = np.array([_deaths(outcome, start) for start in starts])
    exposures = np.array([_exposure(outcome, start) for start in starts])
    least, most = exposures @ low, exposures @ high
    lower = np.nan_to_num(gammaincinv(seen, _LEVEL)) / most
    upper = gammaincinv(seen + 1, 1 - _LEVEL) / least
    if lower.min() > _MOST_RATIO:
        at, size, expected = lower.argmin(), "small", most
        advice = "for times in years, multiply a daily rate by 365.25, or a monthly one by 12"
        is_clear = (seen / most).min() > _MOST_WITH_EXCESS or _levels_off(outcome)
    elif upper.min() < _LEAST_RATIO:
        at, size, expected, is_clear = upper.argmin(), "large", least, True
        advice = (
            "divide a yearly rate by 365.25 for times in days or by 12 for months, and a rate "
            "per 100,000 by that number"
        )
    else:
        return
    figure = f"{expected[at]:,.0f}" if expected[at] >= 10 else f"{expected[at]:.2g}"
    finding = (
        f"after time {starts[at]:.4g} it would give {figure} deaths, and there are "
        f"{seen[at]:,.0f}. It must be a rate per person and per unit of the time column: {advice}. "
        f"If it is right as it stands, give trust={name!r}."
    )
    column = f"background hazard in column {name!r}"
    if is_clear:
        raise InputError(f"The {column} looks too {size}: {finding}")
    message = f"Either the excess deaths have not ended, or the {column} is too small: {finding}"
    warnings.warn(message, CuremixWarning, stacklevel=4)


def _levels_off(outcome: Outcome) -> bool:
    """Whether the death rate comes to rest on a floor, as it does once the excess has ended.

    Against log time, the log of a passing excess falls ever faster. So the last of three stretches
    must lie clearly above the line through the two before it.
    """
    shares = np.array([0.8, 0.5, 0.2, 0.0])
    seen = -np.diff([_deaths(outcome, _start(outcome, share)) for share in shares]) + 0.5
    early, middle, late = np.log([_start(outcome, one) for one in (shares[:-1] + shares[1:]) / 2])
    contrast = np.array([late - middle, early - late, middle - early])
    bend = contrast @ np.log(seen / -np.diff(shares))
    return bool(bend > ndtri(1 - _LEVEL) * np.sqrt(contrast**2 @ (1 / seen)))


def _start(outcome: Outcome, share: float) -> float:
    """The time after which this share of all the time at risk lies."""
    wanted = share * _exposure(outcome, 0).sum()
    return float(brentq(lambda at: _exposure(outcome, at).sum() - wanted, 0, outcome.time.max()))


def _exposure(outcome: Outcome, start: float) -> Floats:
    entry = 0.0 if outcome.entry is None else outcome.entry
    return outcome.subjects.counts * np.maximum(outcome.time - np.maximum(entry, start), 0)


def _deaths(outcome: Outcome, start: float) -> float:
    return float(outcome.subjects.counts @ (outcome.event & (outcome.time > start)))

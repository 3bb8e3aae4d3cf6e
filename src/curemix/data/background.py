"""Whether a background hazard is in the unit of the times."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaincinv

from curemix.arrays import Floats
from curemix.data.outcome import Outcome
from curemix.errors import InputError

# Closing stretches of follow-up, as shares of all the time at risk. They are short, so that a
# row's rate at exit can stand for its rate throughout.
_STRETCHES = (0.1, 0.2)
# The cured may be healthier or frailer than the population, but a slip of unit is 7-fold or more.
_LEAST_RATIO, _MOST_RATIO = 0.4, 6.0
_LEVEL = 0.025
# Below any population's rate, even by the day: such a column stands for no background at all.
_NOMINAL = 1e-8


def check_hazard_unit(outcome: Outcome, rates: Floats, name: object) -> None:
    """Refuse rates far from the deaths seen late in follow-up, when the excess has died away.

    The measure is the standardised mortality ratio, with exact Poisson limits. Excess deaths only
    add to it, so the lowest stretch speaks for the background. Censored rows may lack ``rates``.
    """
    at_death = rates[outcome.event]
    if not (at_death > _NOMINAL).any():
        return
    # Where rates are lacking, the deaths' harmonic and plain means give a low and a high guess.
    known = at_death[at_death > 0]
    low, high = (np.where(rates > 0, rates, one) for one in (1 / np.mean(1 / known), known.mean()))
    entry = 0.0 if outcome.entry is None else outcome.entry

    def exposure(start: float) -> Floats:
        return outcome.counts * np.maximum(outcome.time - np.maximum(entry, start), 0)

    def beyond(start: float, wanted: float) -> float:
        return float(exposure(start).sum() - wanted)

    if not (total := beyond(0, 0)):
        return
    starts = [brentq(beyond, 0, outcome.time.max(), (share * total,)) for share in _STRETCHES]
    seen = np.array([outcome.counts @ (outcome.event & (outcome.time > one)) for one in starts])
    least, most = np.array([[low @ time, high @ time] for time in map(exposure, starts)]).T
    lower = np.nan_to_num(gammaincinv(seen, _LEVEL)) / most
    upper = gammaincinv(seen + 1, 1 - _LEVEL) / least
    if lower.min() > _MOST_RATIO:
        at, size, expected = lower.argmin(), "small", most
        advice = "for times in years, multiply a daily rate by 365.25, or a monthly one by 12"
    elif upper.min() < _LEAST_RATIO:
        at, size, expected = upper.argmin(), "large", least
        advice = (
            "divide a yearly rate by 365.25 for times in days or by 12 for months, and a rate "
            "per 100,000 by that number"
        )
    else:
        return
    figure = f"{expected[at]:,.0f}" if expected[at] >= 10 else f"{expected[at]:.2g}"
    raise InputError(
        f"The background hazard in column {name!r} looks too {size}: after time {starts[at]:.4g} "
        f"it would give {figure} deaths, and there are {seen[at]:,.0f}. It must be a rate per "
        f"person and per unit of the time column: {advice}. If it is right as it stands, give "
        f"trust={name!r}."
    )

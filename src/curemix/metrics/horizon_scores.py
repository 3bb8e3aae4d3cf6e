"""Scores at a horizon, on plain arrays: a value for each row, whose weighted mean is the score.

The spread of those values, or of their differences between two models, gives a standard error.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from curemix.arrays import Bools, Floats
from curemix.core.log_score import FLOOR
from curemix.data.outcome import Outcome
from curemix.nonparametric.kaplan_meier import KaplanMeier

_INTEGRATION_STEPS = 50


@dataclass(frozen=True)
class Status:
    """Who had had the event by a horizon.

    ``known`` is the inverse probability of still being followed, and 0 for a row censored before
    the horizon: its status is unknown, so the rows that were followed stand in for it. It is NaN
    if follow-up ends before the horizon. A row that a competing event ``diverted`` is known not to
    have had this one.
    """

    happened: Bools
    known: Floats
    weights: Floats

    @classmethod
    def at(
        cls,
        horizon: float,
        outcome: Outcome,
        censoring: KaplanMeier,
        diverted: Bools | np.bool_ = np.False_,
        uncensored: Floats | None = None,
    ) -> Self:
        """``uncensored`` is `KaplanMeier.before_each`, where several horizons share it."""
        uncensored = censoring.before_each(outcome) if uncensored is None else uncensored
        ended = outcome.event & (outcome.time <= horizon)
        followed = float(censoring.before(horizon)) or np.nan
        known = (ended | (outcome.time >= horizon)) / np.maximum(uncensored, followed)
        return cls(ended & ~diverted, known, outcome.weights)


def brier_values(survival: Floats, status: Status) -> Floats:
    return np.asarray(status.known * (survival - ~status.happened) ** 2)


def log_values(survival: Floats, status: Status) -> Floats:
    probability = np.where(status.happened, 1 - survival, survival)
    return np.asarray(status.known * np.log(np.maximum(probability, FLOOR)))


def auc_values(survival: Floats, status: Status) -> Floats:
    """The AUC plus each row's influence on it; NaN without both an event and a survivor."""
    mass = status.known * status.weights
    cases, controls = mass * status.happened, mass * ~status.happened
    if not (cases.sum() > 0 and controls.sum() > 0):
        return np.full(len(survival), np.nan)
    order = np.argsort(survival)
    ranked = survival[order]
    rank = np.cumsum(np.diff(ranked, prepend=ranked[0]) > 0)

    def share_below(masses: Floats) -> Floats:
        level = np.bincount(rank, masses)
        return np.asarray((np.cumsum(level) - level / 2)[rank] / level.sum())

    happened, masses, right = status.happened[order], mass[order], np.empty(len(order))
    below = share_below(masses * ~happened), share_below(masses * happened)
    right[order] = np.where(happened, 1 - below[0], below[1])
    auc = cases @ right / cases.sum()
    side = np.where(status.happened, cases.sum(), controls.sum()) / status.weights.sum()
    return np.asarray(auc + (right - auc) * status.known / side)


def roc_rates(survival: Floats, controls: Floats, cases: Floats) -> list[Floats] | None:
    """The false and the true positive rates, from each row's two masses; None if either is nil."""
    rank = np.unique(survival, return_inverse=True)[1]
    totals = [np.append(0.0, np.cumsum(np.bincount(rank, mass))) for mass in (controls, cases)]
    return [total / total[-1] for total in totals] if all(t[-1] > 0 for t in totals) else None


AT_HORIZON = {"brier": brier_values, "log_score": log_values, "auc": auc_values}


def integration_times(horizon: float) -> Floats:
    return np.linspace(0, horizon, _INTEGRATION_STEPS + 1)


def integrated_brier_values(
    survival_at: Callable[[int], Floats],
    times: Floats,
    outcome: Outcome,
    censoring: KaplanMeier,
    diverted: Bools | np.bool_ = np.False_,
) -> Floats:
    """The mean Brier score between rising times, by the trapezoid rule.

    ``survival_at`` takes a position in ``times``, so that one column is in memory at once.
    """
    steps = np.diff(times, prepend=times[0], append=times[-1])
    shares = (steps[:-1] + steps[1:]) / (2 * steps.sum())
    total, uncensored = np.zeros(len(outcome)), censoring.before_each(outcome)
    for k, time in enumerate(times):
        status = Status.at(time, outcome, censoring, diverted, uncensored)
        total += shares[k] * brier_values(survival_at(k), status)
    return total

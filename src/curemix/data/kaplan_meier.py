"""The product-limit estimate, of survival and of the censoring distribution."""

from dataclasses import dataclass

import numpy as np

from curemix.arrays import Floats, Values
from curemix.data.outcome import Outcome


@dataclass(frozen=True)
class KaplanMeier:
    """A right-continuous step curve, with the numbers behind each step."""

    times: Floats
    at_risk: Floats
    events: Floats
    survival: Floats

    def at(self, times: Values) -> Floats:
        return np.append(1.0, self.survival)[np.searchsorted(self.times, times, side="right")]

    def before(self, times: Values) -> Floats:
        return np.append(1.0, self.survival)[np.searchsorted(self.times, times, side="left")]

    @property
    def plateau(self) -> float:
        """Survival after the last step."""
        return float(self.survival[-1]) if len(self.survival) else 1.0


def kaplan_meier(outcome: Outcome, *, censoring: bool = False) -> KaplanMeier:
    """Estimate survival, or with ``censoring`` the probability of remaining uncensored.

    At a tied time events come before censoring. Late entry is allowed for. An interval counts at
    its midpoint, which is good enough for a starting value but no estimate to report.
    """
    exits = 0.5 * (outcome.time + outcome.end)
    times, position = np.unique(exits, return_inverse=True)
    leaving = np.bincount(position, outcome.weights)
    events = np.bincount(position, outcome.weights * outcome.event)
    at_risk = np.cumsum(leaving[::-1])[::-1]
    if outcome.entry is not None:
        # A row is not at risk at the times up to its entry.
        waited = np.searchsorted(times, outcome.entry, side="right") * (outcome.entry > 0)
        waiting = np.bincount(waited, outcome.weights, len(times) + 1)
        at_risk = at_risk - np.cumsum(waiting[::-1])[::-1][1:]
    if censoring:
        at_risk, events = at_risk - events, np.bincount(position, outcome.weights * ~outcome.event)
    steps = (events > 0) & (at_risk > 0)
    at_risk, events = at_risk[steps], events[steps]
    survival = np.cumprod(np.maximum(1 - events / at_risk, 0.0))
    return KaplanMeier(times[steps], at_risk, events, survival)

"""The Aalen–Johansen estimate of each event's cumulative incidence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from curemix.arrays import Floats, Values
from curemix.data.outcome import Outcome
from curemix.nonparametric.kaplan_meier import life_table


@dataclass(frozen=True)
class AalenJohansen:
    """``shares`` has a row for each event, then one for being free of all, and a column a time."""

    times: Floats
    shares: Floats

    def at(self, times: Values) -> Floats:
        start = np.eye(len(self.shares))[:, -1:]
        return np.hstack([start, self.shares])[:, np.searchsorted(self.times, times, side="right")]


def aalen_johansen(causes: Sequence[Outcome]) -> AalenJohansen:
    """From the same rows' outcome for each cause, with the others censored."""
    tables = [life_table(outcome) for outcome in causes]
    events = np.array([table.events for table in tables])
    steps = events.any(axis=0) & (tables[0].at_risk > 0)
    hazards = events[:, steps] / tables[0].at_risk[steps]
    free = np.cumprod(np.maximum(1 - hazards.sum(axis=0), 0.0))
    incidence = np.cumsum(np.append(1.0, free[:-1]) * hazards, axis=1)
    return AalenJohansen(tables[0].times[steps], np.vstack([incidence, free]))

"""The share who have each event, with the least and the most that a lifetime could make it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats
from curemix.data.paths import Paths
from curemix.inference.unseen_tail import Widening, widening
from curemix.model.batches import Request
from curemix.model.competing_curves import NO_EVENT, CompetingCurves
from curemix.model.uncertainty import LOGIT, Estimand

# Which of the shares each is, and what tells its rows apart.
QUANTITIES = {
    "cumulative_incidence": (slice(-1), ("event", "time")),
    "lifetime": (slice(None), ("event",)),
    "cure": (slice(-1, None), ()),
}


@dataclass(frozen=True)
class Shares:
    """Of some subjects at some times, of which infinity is the lifetime.

    After follow-up, the data say neither just how many more each cause would take, nor which cause
    would come first. So an event's lifetime share is least if its own cure is highest and all the
    other events come before it, and most if its cure is lowest and it comes before them.
    """

    curves: CompetingCurves
    uncertainty: Any  # with one for each of its ``causes``
    request: Request
    times: Floats
    level: float

    @property
    def observed(self) -> Bools:
        return self.times <= self.curves.training.end

    def estimates(self) -> Floats:
        """By event (and last none), subject and time."""
        return self.curves.shares(self.request, self.times[None])

    def bounds(self, curves: Any) -> Floats:
        """The least and the most of each of the `estimates`, under these curves."""
        ever, request = np.isinf(self.times), self.request
        if not ever.any():
            return np.array([curves.shares(request, self.times[None])] * 2)
        seen = np.full((1, 1), curves.seen_until)
        shares = curves.shares(request, np.where(ever, seen, self.times))
        reached = np.exp(-curves.cumulative_hazards(request, seen))
        ends = []
        for one, widen in zip(curves.members, self._tails, strict=True):
            cure = one.evaluate(request, "cure", np.zeros((1, 1)))[:, 0]
            ends.append(widen(cure, cure))
        # Of those event-free so far, the share whom each cause alone would never take.
        low, high = np.minimum(np.swapaxes(ends, 0, 1)[..., None] / np.maximum(reached, 1e-300), 1)
        others = np.array([np.delete(low, k, axis=0).prod(axis=0) for k in range(len(low))])
        had, free = shares[:-1], shares[-1:]
        least = np.concatenate([had + free * (1 - high) * others, free * low.prod(axis=0)])
        most = np.concatenate([had + free * (1 - low), free * high.prod(axis=0)])
        return np.where(ever, np.minimum([least, most], 1.0), shares)

    def limits(self) -> Floats:
        estimand = Estimand(self.bounds, LOGIT, observed=self.observed)
        lower, upper = self.uncertainty.limits(estimand, self.level)
        return np.array([lower[0], upper[1]])

    @cached_property
    def _tails(self) -> list[Widening]:
        frame, given = Paths(self.request.frame, self.request.history), self.request.given
        since: Any = None if given is None else np.broadcast_to(given[:, 0], len(frame))
        causes = zip(self.curves.members, self.uncertainty.causes, strict=True)
        return [widening(one, own, frame, self.level, since) for one, own in causes]


def share_table(shares: Shares, quantity: str) -> pd.DataFrame:
    """`curemix.intervals` of one of the `QUANTITIES`: a row for each subject, event and time."""
    estimates, (lower, upper) = shares.estimates(), shares.limits()
    columns = {
        "estimate": estimates,
        "lower": np.minimum(lower, estimates),
        "upper": np.maximum(upper, estimates),
    }
    kept, names = QUANTITIES[quantity]
    events, index = [*shares.curves.events, NO_EVENT][kept], shares.request.frame.index
    inner = pd.MultiIndex.from_product([events, shares.times], names=["event", "time"])
    levels = [index.get_level_values(k).repeat(len(inner)) for k in range(index.nlevels)]
    inner = inner[np.tile(np.arange(len(inner)), len(index))]
    levels += [inner.get_level_values(name) for name in names]
    flat = {name: one[kept].swapaxes(0, 1).ravel() for name, one in columns.items()}
    return pd.DataFrame(flat, index=pd.MultiIndex.from_arrays(levels) if names else index)

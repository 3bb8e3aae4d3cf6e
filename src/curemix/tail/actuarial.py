"""An outcome grouped into a few dozen cells of time, and its life-table estimate of survival."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from curemix.arrays import Bools, Floats, Ints
from curemix.constants import EVEN_TIME_EDGES, LATE_EVENT_EDGES, QUANTILE_EDGES
from curemix.data.external import External
from curemix.data.nonparametric import cluster_effect, kaplan_meier
from curemix.data.outcome import Outcome
from curemix.data.subsamples import evenly

# External counts add no more edges than this, since the posterior's cost grows with the cells.
_MOST_EXTERNAL_EDGES = 60
# Turnbull's self-consistency algorithm stops after this many rounds.
_SELF_CONSISTENCY_ROUNDS = 200


class Actuarial(NamedTuple):
    """At each edge: survival, the variance of its log, and the cell that ends there."""

    survival: Floats
    variance: Floats
    events: Floats
    at_risk: Floats


@dataclass(frozen=True)
class Grouped:
    """Counts alone, which a model can keep. Edge 0 comes just before time 0.

    Attributes
    ----------
    end
        The end of follow-up.
    edges
        As shares of ``end``.
    event_free
        At each edge, those last seen event-free then, less those who entered then. A row between
        two edges is shared between them, as in an actuarial table.
    after, by, events, background
        For each group of events: the edges that it lies between, its count, and the general
        population's cumulative hazard from one to the other.
    is_rounded
        Whether the last cell is one step of a grid, which may have been followed only in part.
    design_effect
        How many times survival's variance exceeds what the counts give, for sampling weights
        or clusters.
    """

    end: float
    edges: Floats
    event_free: Floats
    after: Ints
    by: Ints
    events: Floats
    background: Floats
    is_rounded: bool = False
    design_effect: float = 1.0

    @property
    def inside(self) -> Bools:
        """Which cells each group of events may lie in."""
        cells = np.arange(len(self.edges))
        return np.asarray((self.after[:, None] < cells) & (cells <= self.by[:, None]))

    @property
    def has_intervals(self) -> bool:
        return bool((self.by - self.after > 1).any())

    @cached_property
    def actuarial(self) -> Actuarial:
        """By Turnbull's self-consistency, in one round unless there are intervals or other deaths.

        With a background hazard it is of relative survival, and counts the deaths in excess.
        """
        cells, inside = np.arange(len(self.edges)), self.inside
        spared, survival = np.exp(-self.background), 1 - 0.5 * cells / len(cells)
        is_plain = not (self.background.any() or self.has_intervals)
        for _ in range(1 if is_plain else _SELF_CONSISTENCY_ROUNDS):
            chances = survival[self.after] - survival[self.by] * spared
            shares = self.events / np.maximum(chances, 1e-300)
            events = (shares @ inside) * -np.diff(survival, prepend=1.0)
            others = np.bincount(self.by, shares * survival[self.by] * (1 - spared), len(cells))
            at_risk = np.cumsum((events + others + self.event_free)[::-1])[::-1]
            # A cell in which all have the event would end the curve, however few they are.
            at_risk = np.maximum(at_risk, events + 0.5)
            if (mostly_background := np.flatnonzero(others > events)).size:
                events = self._falling(events, at_risk, int(mostly_background[0]))
            last, survival = survival, np.cumprod(1 - events / at_risk)
            if np.abs(survival - last).max() < 1e-5:
                break
        variance = np.cumsum((events + others) / (at_risk * (at_risk - events)))
        return Actuarial(survival, self.design_effect * variance, events, at_risk)

    def in_whole_steps(self) -> Self:
        """The table censored before the last step of rounded times.

        That step may have been followed only in part, and its few events would suggest a plateau.
        """
        last, event_free = self.by == len(self.edges) - 1, self.event_free.copy()
        if not self.is_rounded or last.all():
            return self
        event_free[-2:] = event_free[-2:].sum() + self.events[last].sum(), 0.0
        return replace(self, event_free=event_free, events=np.where(last, 0.0, self.events))

    def _falling(self, events: Floats, at_risk: Floats, first: int) -> Floats:
        """The excess deaths from a cell on, pooled so that their hazard never rises.

        Among many other deaths, chance excesses would otherwise add up while chance deficits stop
        at zero, and a plateau would slope.
        """
        from scipy.optimize import isotonic_regression

        exposure = at_risk[first:] * np.maximum(np.diff(self.edges, prepend=0.0)[first:], 1e-12)
        rates = isotonic_regression(events[first:] / exposure, weights=exposure, increasing=False).x
        return np.append(events[:first], np.minimum(rates * exposure, 0.99 * at_risk[first:]))

    @cached_property
    def events_left(self) -> Floats:
        events = self.actuarial.events
        return np.asarray(events.sum() - np.cumsum(events))


def group(outcome: Outcome, external: External | None = None) -> Grouped:
    """The life table of an outcome, with any external counts.

    Sampling weights are scaled to the effective number of events, since the events shape the tail.
    """
    outcome = outcome.take(outcome.order)
    subjects, event, design_effect = outcome.subjects, outcome.event, 1.0
    weights = subjects.weights / subjects.take(event).design_effect
    if subjects.sampled and not event.all():
        # A proportion's design effect averages those of the events and of the censored rows, each
        # weighted by the other's share.
        ratio = subjects.take(~event).design_effect / subjects.take(event).design_effect
        design_effect = 1 + (ratio - 1) * float(subjects.mean(event.astype(float)))
    if subjects.clusters is not None:
        design_effect *= cluster_effect(outcome, kaplan_meier(outcome))
    edges = _edges(outcome.end[event], weights[event], outcome.end)
    if outcome.upper is not None and 0 < (onset := outcome.time[event].min()) < edges[1]:
        # Without this edge, the first intervals would be rounded to no width.
        edges = np.insert(edges, 1, onset)
    is_rounded = bool(edges[-1] - edges[-2] < 1.5 * outcome.rounding.step)
    if external is not None:
        cuts = evenly(np.unique([external.start, external.stop])[::-1], _MOST_EXTERNAL_EDGES)
        is_rounded &= bool(cuts[0] <= edges[-1])
        edges = np.append(0.0, np.union1d(edges[1:], cuts[cuts > 0]))
        outcome = external.after(outcome, entering=True)[0]
        event, weights = outcome.event, outcome.weights
    counts, ends = weights[event], outcome.end[event]
    event_free = _shared(edges, outcome.time[~event], weights[~event])
    if outcome.entry is not None:
        late = outcome.entry > 0
        event_free -= _shared(edges, outcome.entry[late], weights[late])

    by = np.searchsorted(edges[1:], ends) + 1
    after = by - 1
    if outcome.upper is not None:
        nearest = np.rint([_place(edges, outcome.time[event]), _place(edges, ends)]).astype(np.intp)
        after, by = np.where(nearest[0] < nearest[1], nearest, [after, by])
    keys, cells = after * len(edges) + by, len(edges) ** 2
    hazards = None
    if outcome.expected_hazard is not None:
        # Deaths are grouped by their expected hazard too, at its harmonic mean. That is exact
        # where it matters most: when none of them is in excess.
        hazards = np.maximum(outcome.expected_hazard[event] * (edges[by] - edges[after]), 1e-200)
        keys += np.rint(2 * np.log2(np.clip(hazards * 2**12, 1, 2**16))).astype(np.intp) * cells
    totals = np.bincount(keys, counts).astype(float)
    kept = np.flatnonzero(totals)
    after, by = np.divmod(kept % cells, len(edges))
    events, rates, end = totals[kept], np.zeros(len(kept)), float(edges[-1])
    if hazards is not None:
        rates = events / np.maximum(np.bincount(keys, counts / hazards)[kept], 1e-200)
    shares = edges / end
    return Grouped(end, shares, event_free, after, by, events, rates, is_rounded, design_effect)


def _edges(event_times: Floats, counts: Floats, recorded: Floats) -> Floats:
    """Each is a recorded time, so that tied times are cut as they were rounded."""
    passed = np.cumsum(counts)
    by_share = np.linspace(0, passed[-1], QUANTILE_EDGES, endpoint=False)
    late = np.geomspace(1, max(passed[-1] / QUANTILE_EDGES, 1), LATE_EVENT_EDGES)
    left = np.append(by_share, late)
    by_events = event_times[np.searchsorted(passed, (passed[-1] - np.rint(left)) * (1 - 1e-9))]
    even = recorded[-1] * np.arange(1, EVEN_TIME_EDGES + 1) / EVEN_TIME_EDGES * (1 - 1e-9)
    # The last event gets a cell of its own, to show how few were at risk of it.
    before_last = max(np.searchsorted(recorded, event_times[-1]) - 1, 0)
    by_time = recorded[np.append(np.searchsorted(recorded, even), before_last)]
    at_once = event_times[:1][event_times[:1] == 0]
    return np.append(0.0, np.unique(np.concatenate([by_events, by_time, at_once])))


def _place(edges: Floats, times: Floats) -> Floats:
    return np.interp(times, edges, np.arange(len(edges)))


def _shared(edges: Floats, times: Floats, weights: Floats) -> Floats:
    """Split each weight between the edges on either side of its time."""
    place = _place(edges, times)
    before = place.astype(np.intp)
    onward = np.bincount(before, weights * (place - before), len(edges))
    staying = np.bincount(before, weights, len(edges)) - onward
    return np.asarray(staying + np.append(0.0, onward[:-1]))

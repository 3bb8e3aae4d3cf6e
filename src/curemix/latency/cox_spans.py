"""Where a Cox baseline may jump, and which of its jumps each row is exposed to."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from curemix.arrays import Bools, Floats, Ints
from curemix.data.outcome import Outcome
from curemix.data.spells import Spells
from curemix.fitting.problem import Problem
from curemix.fitting.summed_surface import AT_ENTRY, AT_EVENT, CUMULATIVE
from curemix.nonparametric.kaplan_meier import kaplan_meier


@dataclass(frozen=True)
class Support:
    """The times of one baseline's jumps.

    Attributes
    ----------
    crude
        A rough size for each, with no covariates and no cure.
    loose
        Which may be 0, since no event is known to have come just then.
    free
        How many are estimated. The last is infinite under the zero tail with grouped ties.
    """

    times: Floats
    crude: Floats
    loose: Bools
    free: int

    @classmethod
    def of(cls, outcome: Outcome, *, ends: bool) -> "Support":
        """Exact event times, and the upper ends of Turnbull's innermost intervals."""
        if not outcome.event.any():
            return cls(np.empty(0), np.empty(0), np.empty(0, dtype=bool), 0)
        wide = outcome.end > outcome.time
        exact = np.unique(outcome.time[outcome.event & ~wide])
        uppers = np.unique(outcome.end[outcome.event])
        after = np.searchsorted(uppers, outcome.time[wide | ~outcome.event], side="right")
        inner = uppers[after[after < len(uppers)]] if wide.any() else exact
        times = np.union1d(exact, inner)
        estimate = kaplan_meier(outcome)
        hazard = np.append(0.0, np.cumsum(estimate.events / estimate.at_risk))
        crude = np.diff(hazard[np.searchsorted(estimate.times, times, side="right")], prepend=0.0)
        loose = ~np.isin(times, exact)
        crude = np.where(loose | (crude <= 0), crude + 0.2 * hazard[-1] / len(times), crude)
        return cls(times, crude, loose, len(times) - ends)


class Spans(NamedTuple):
    """Terms of the form multiple × (H[upper] − H[lower]) × the row's hazard ratio.

    H runs through the free jumps of every stratum in turn, from H[0] = 0.
    """

    slot: Ints
    row: Ints
    lower: Ints
    upper: Ints
    multiple: Floats


def spans_of(
    problem: Problem, spells: Spells, strata: Ints, supports: list[Support]
) -> tuple[Spans, Bools]:
    """The terms, and the slots whose sum is infinite. ``strata`` has an entry a subject."""
    outcome, tail = problem.outcome, problem.imposed_tail
    count, found, before = len(outcome), [], 0
    ended = np.zeros((AT_ENTRY + 1) * count, dtype=bool)
    # Breslow's form counts an event's own jump as passed.
    unpassed = outcome.event & (outcome.end == outcome.time)
    passes_own = unpassed & (not problem.grouped)

    for stratum, support in enumerate(supports):
        if not len(support.times):
            continue
        times, last = support.times, support.times[-1]

        def passed(at: Floats, times: Floats = times) -> Ints:
            """An entry, a start or an interval at 0 comes before any jump then."""
            return np.searchsorted(times, at, side="right") * (at > 0)

        rows = np.flatnonzero(strata[spells.subject] == stratum)
        subject, start, stop = spells.subject[rows], spells.start[rows], spells.stop[rows]
        reached = np.searchsorted(times, stop, side="right")
        events = np.flatnonzero((rows < count) & outcome.event[subject])
        who = subject[events]
        by = np.searchsorted(times, outcome.end[who], side="right")
        after = np.where(unpassed[who], by - 1, passed(outcome.time[who]))
        reached[events] = np.where(passes_own[who], by, after)
        exposures = [(CUMULATIVE * count + subject, rows, start, stop, reached)]
        if outcome.entry is not None:
            late = np.flatnonzero((strata == stratum) & (outcome.entry > 0))
            entry = outcome.entry[late]
            exposures += [
                (AT_ENTRY * count + late, spells.first[late], 0 * entry, entry, passed(entry))
            ]
        parts = [(AT_EVENT * count + who, who, after, by, np.ones(len(who)))]
        for slot, row, begin, end, upper in exposures:
            parts.append((slot, row, passed(begin), upper, np.ones(len(row))))
            beyond = end > last
            if tail == "zero":
                ended[slot[beyond]] = True
            elif tail == "exponential" and last > 0:
                share = (end - np.maximum(begin, last))[beyond] / last
                whole = np.full(len(share), len(times))
                parts.append((slot[beyond], row[beyond], 0 * whole, whole, share))
        for slot, row, lower, upper, multiple in parts:
            ended[slot[upper > support.free]] = True
            found.append((slot, row, lower + before, upper + before, multiple))
        before += support.free

    spans = Spans(*map(np.concatenate, zip(*found, strict=True)))
    kept = (spans.upper > spans.lower) & ~ended[spans.slot]
    return Spans._make(one[kept] for one in spans), ended

"""The observed survival curve of a plot, and the model's mean curve to set against it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from curemix.arrays import Floats
from curemix.data.life_table import Peers
from curemix.data.nonparametric import aalen_johansen, kaplan_meier, pohar_perme, turnbull
from curemix.data.outcome import Outcome
from curemix.data.rounding import Rounding
from curemix.data.sample import Sample
from curemix.inference.means import representatives
from curemix.models.curves import FittedCurves
from curemix.models.request import Request
from curemix.report.plot.style import thinned
from curemix.tail.actuarial import group

# A mean over this many rows, spread evenly by risk, is as exact as a plot can show. Where events
# compete, each row costs an integral.
_MOST_AVERAGED_ROWS, _MOST_INTEGRATED_ROWS = 10_000, 1000


class Observed(NamedTuple):
    """An estimate, and any rows of its lower and upper 95% limits."""

    times: Floats
    survival: Floats
    limits: Floats | None = None
    stepped: bool = True

    def complement(self) -> "Observed":
        limits = None if self.limits is None else 1 - self.limits
        return self._replace(survival=1 - self.survival, limits=limits)


def on_true_clock(outcome: Outcome, rounding: Rounding) -> Outcome:
    """Rounded times, moved to the ends of their steps, where a fitted curve should meet them."""
    if not rounding.step or outcome.upper is not None:
        return outcome
    if (entry := outcome.entry) is not None:
        entry = np.where(entry > 0, rounding.passed(entry), 0.0)
    return replace(outcome, time=rounding.passed(outcome.time), entry=entry)


def observe(outcome: Outcome, peers: Peers | None = None) -> Observed:
    """Kaplan–Meier; Turnbull's estimate for intervals; Pohar Perme's with a life table."""
    if peers is not None:
        # Among the last few at risk, the weights of the oldest throw the curve about.
        times = np.linspace(0, np.sort(outcome.time)[-min(10, len(outcome) // 2 + 1)], 500)
        found = pohar_perme(outcome, peers, times)
        return Observed(times, found[0], found[1:])
    # Rates at exit do not give Pohar Perme's weights. With no events, any estimate stays at 1.
    if outcome.expected_hazard is not None and outcome.event.any():
        table = group(outcome)
        return Observed(table.end * table.edges, table.actuarial.survival, stepped=False)
    if outcome.upper is not None:
        return Observed(*turnbull(outcome), stepped=False)
    curve = kaplan_meier(outcome)
    times = np.concatenate([[0], curve.times, [outcome.time.max()]])
    levels = np.insert([curve.survival, *curve.limits(outcome)], 0, 1.0, axis=1)
    levels = np.hstack([levels, levels[:, -1:]])
    kept = thinned(times, levels[0])
    return Observed(times[kept], levels[0, kept], levels[1:, kept])


def observe_causes(sample: Sample) -> list[Observed]:
    """The Aalen–Johansen estimate of each event's cumulative incidence."""
    seen = aalen_johansen([one.outcome for one in sample.causes.values()])
    times = np.concatenate([[0.0], seen.times, [sample.outcome.end.max()]])
    each = ((shares, thinned(times, shares)) for shares in seen.at(times)[:-1])
    return [Observed(times[kept], shares[kept]) for shares, kept in each]


def follows_risk_set(sample: Sample) -> bool:
    """Whether the model's curve must be averaged over those at risk at each time, and not all rows.

    That is so with late entry or background mortality, where who is at risk depends on the
    covariates, and with time-varying covariates, which are known only for those at risk.
    """
    outcome = sample.outcome
    return sample.history is not None or (outcome.upper is None and bool(outcome.special))


def fitted(curves: FittedCurves, sample: Sample, times: Floats) -> Floats:
    """Each event's mean risk by each time: over all rows, or step by step over those at risk."""

    def shares(rows: Sample, at: Floats) -> Floats:
        return curves.shares(Request(rows.frame, history=rows.history), at[None])

    most = _MOST_INTEGRATED_ROWS if len(curves.events) > 1 else _MOST_AVERAGED_ROWS
    if len(sample) > most:
        risks = shares(sample, np.median(sample.outcome.end, keepdims=True))[0, :, 0]
        sample = sample.take(representatives(risks, sample.outcome.weights, most), np.ones(most))
    outcome, own = sample.outcome, shares(sample, times)
    if not follows_risk_set(sample):
        return np.asarray(outcome.weights @ own[:-1] / outcome.weights.sum())
    has_entered = np.reshape(outcome.start, (-1, 1)) < (times[:-1] + times[1:]) / 2
    weights = outcome.weights[:, None] * has_entered * (outcome.time[:, None] > times[:-1])
    chances = np.diff(own[:-1]) / np.maximum(own[-1, :, :-1], 1e-300)
    steps = (weights * chances).sum(axis=1) / np.maximum(weights.sum(axis=0), 1e-300)
    free = np.cumprod(np.append(1.0, 1 - steps.sum(axis=0)))[:-1]
    return np.pad(np.cumsum(free * steps, axis=1), ((0, 0), (1, 0)))


def at_risk(outcome: Outcome, times: Floats) -> list[float]:
    """How many are under observation and not yet known to have had the event."""
    counts = outcome.subjects.counts
    return [float(counts @ ((outcome.start <= time) & (outcome.end >= time))) for time in times]

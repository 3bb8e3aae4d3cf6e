"""The observed survival curve of a plot, and the model's mean curve to set against it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from curemix.arrays import Floats, Ints
from curemix.data.history import History
from curemix.data.life_table import Peers
from curemix.data.nonparametric import kaplan_meier, pohar_perme, turnbull
from curemix.data.outcome import Outcome
from curemix.data.paths import Paths
from curemix.data.rounding import Rounding
from curemix.inference.means import representatives
from curemix.models.curves import FittedCurves
from curemix.report.plot.style import thinned

# A mean over this many rows, spread evenly by risk, is as exact as a plot can show.
_MOST_AVERAGED_ROWS = 2000
# A column of rates at exit gives nobody's expected survival, which Pohar Perme needs. Relative
# survival is then piecewise exponential, with enough events in a piece to steady it.
_MOST_EXCESS_PIECES, _EVENTS_A_PIECE = 30, 20


@dataclass(frozen=True)
class Observed:
    """An estimate and its 95% limits, which are NaN if it has none."""

    times: Floats
    survival: Floats
    lower: Floats
    upper: Floats
    stepped: bool = True

    def complement(self) -> "Observed":
        return replace(self, survival=1 - self.survival, lower=1 - self.upper, upper=1 - self.lower)


def on_true_clock(outcome: Outcome, rounding: Rounding) -> Outcome:
    """Rounded times, moved to where a fitted curve can be set against them.

    Kaplan–Meier falls at the end of each step, and a life table counts time to its middle.
    """
    if not rounding.step or outcome.upper is not None:
        return outcome
    move = rounding.passed if outcome.expected_hazard is None else rounding.middle
    if (entry := outcome.entry) is not None:
        entry = np.where(entry > 0, rounding.passed(entry), 0.0)
    return replace(outcome, time=move(outcome.time), entry=entry)


def observe(outcome: Outcome, peers: Peers | None = None) -> Observed | None:
    """Kaplan–Meier; Turnbull's estimate for intervals; Pohar Perme's with a life table."""
    if peers is not None:
        # Among the last few at risk, the weights of the oldest throw the curve about.
        times = np.linspace(0, np.sort(outcome.time)[-min(10, len(outcome) // 2 + 1)], 500)
        survival, lower, upper = pohar_perme(outcome, peers, times)
        return Observed(times, survival, lower, upper)
    if outcome.expected_hazard is None:
        return _kaplan_meier(outcome) if outcome.upper is None else _line(*turnbull(outcome))
    return _line(*_relative(outcome, outcome.expected_hazard)) if outcome.upper is None else None


def _line(times: Floats, survival: Floats) -> Observed:
    no_limit = np.full(len(times), np.nan)
    return Observed(times, survival, no_limit, no_limit, stepped=False)


def _kaplan_meier(outcome: Outcome) -> Observed:
    curve = kaplan_meier(outcome)
    levels = curve.limits(outcome)
    times = np.concatenate([[0], curve.times, [outcome.time.max()]])
    padded = [np.append(1.0, values) for values in (curve.survival, *levels)]
    padded = [np.append(values, values[-1]) for values in padded]
    kept = thinned(times, padded[0])
    survival, lower, upper = (values[kept] for values in padded)
    return Observed(times[kept], survival, lower, upper)


def _relative(outcome: Outcome, expected: Floats) -> tuple[Floats, Floats]:
    """Relative survival under a piecewise constant excess hazard, at the ends of the pieces."""
    times, weights = outcome.time[outcome.event], outcome.weights[outcome.event]
    count = int(np.clip(weights.sum() / _EVENTS_A_PIECE, 1, _MOST_EXCESS_PIECES))
    cuts = np.linspace(0, 1, count + 1)[1:-1]
    inner = np.quantile(times, cuts, weights=weights, method="inverted_cdf") if count > 1 else cuts
    edges = np.union1d(inner, np.linspace(0, outcome.time.max(), count // 3 + 2))
    piece = np.maximum(np.searchsorted(edges, times) - 1, 0)
    rates = np.zeros(len(edges) - 1)
    for k in np.unique(piece):
        here, exposure = piece == k, outcome.weights @ outcome.time_at_risk(*edges[k : k + 2])
        rates[k] = _excess(weights[here], expected[outcome.event][here], float(exposure))
    return edges, np.exp(-np.append(0.0, np.cumsum(rates * np.diff(edges))))


def _excess(weights: Floats, expected: Floats, exposure: float) -> float:
    """The constant excess hazard, not below 0, that makes these events most likely."""

    def score(rate: float) -> float:
        return float(weights @ (1 / (expected + rate)) - exposure)

    most = 2 * weights.sum() / exposure
    return optimize.brentq(score, most * 1e-9, most) if score(most * 1e-9) > 0 else 0.0


def follows_risk_set(outcome: Outcome, history: History | None) -> bool:
    """Whether the model's curve must be averaged over those at risk at each time, and not all rows.

    That is so with late entry or background mortality, where who is at risk depends on the
    covariates, and with time-varying covariates, which are known only for those at risk.
    """
    return history is not None or (outcome.upper is None and bool(outcome.special))


def fitted(curves: FittedCurves, paths: Paths, outcome: Outcome, times: Floats) -> Floats:
    """Mean survival: over all the rows, or step by step over those at risk."""
    survival = curves.survival_of(paths.frame, paths.history)
    middle = np.median(outcome.end, keepdims=True)
    order = np.argsort(survival(middle[None], None)[:, 0])
    outcome = outcome.take(order)
    if not follows_risk_set(outcome, paths.history):
        rows, shares = _representatives(order, outcome.weights)
        return np.asarray(shares @ survival(times[None], rows))
    steps = np.ones(len(times))
    for k in range(1, len(times)):
        present = (outcome.start < (times[k - 1] + times[k]) / 2) & (outcome.time > times[k - 1])
        if present.any():
            rows, shares = _representatives(order[present], outcome.weights[present])
            before, after = survival(times[None, k - 1 : k + 1], rows).T
            with np.errstate(invalid="ignore"):
                steps[k] = shares @ np.nan_to_num(after / before)
    return np.cumprod(steps, dtype=np.float64)


def _representatives(rows: Ints, weights: Floats) -> tuple[Ints, Floats]:
    """Rows that stand for all of these, which are in order of risk; and the share of each."""
    if len(rows) <= _MOST_AVERAGED_ROWS:
        return rows, weights / weights.sum()
    chosen = representatives(np.arange(len(rows), dtype=float), weights, _MOST_AVERAGED_ROWS)
    return rows[chosen], np.full(_MOST_AVERAGED_ROWS, 1 / _MOST_AVERAGED_ROWS)


def at_risk(outcome: Outcome, times: Floats) -> list[float]:
    """How many are under observation and not yet known to have had the event."""
    counts = outcome.subjects.counts
    return [float(counts @ ((outcome.start <= time) & (outcome.end >= time))) for time in times]

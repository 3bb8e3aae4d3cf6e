"""Survival as the data show it with no model, and the model's curve that can be set against it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from curemix.arrays import Floats, Ints
from curemix.data.history import History
from curemix.data.nonparametric import kaplan_meier
from curemix.data.outcome import Outcome
from curemix.data.paths import Paths
from curemix.data.rounding import Rounding
from curemix.inference.means import representatives
from curemix.models.curves import FittedCurves
from curemix.report.plot.style import thinned

_MOST_ROWS = 2000
_MOST_CELLS, _MOST_ROUNDS = 500, 5000
_MOST_PIECES, _EVENTS_A_PIECE = 30, 20


@dataclass(frozen=True)
class Observed:
    """An estimate and its 95% limits, which are NaN if it has none."""

    times: Floats
    survival: Floats
    lower: Floats
    upper: Floats
    stepped: bool = True


def on_true_clock(outcome: Outcome, rounding: Rounding) -> Outcome:
    """Rounded times, moved to where a fitted curve can be set against them.

    Kaplan–Meier falls at the end of each step, and a life table counts time to its middle.
    """
    if not rounding.step or outcome.upper is not None:
        return outcome
    move, entry = (
        rounding.passed if outcome.expected_hazard is None else rounding.middle,
        outcome.entry,
    )
    entry = None if entry is None else np.where(entry > 0, rounding.passed(entry), 0.0)
    return replace(outcome, time=move(outcome.time), entry=entry)


def observe(outcome: Outcome) -> Observed | None:
    if outcome.expected_hazard is not None:
        return _relative(outcome, outcome.expected_hazard) if outcome.upper is None else None
    return _product_limit(outcome) if outcome.upper is None else _turnbull(outcome)


def _product_limit(outcome: Outcome) -> Observed:
    curve = kaplan_meier(outcome)
    levels = curve.limits(outcome)
    times = np.concatenate([[0], curve.times, [outcome.time.max()]])
    padded = [np.append(1.0, values) for values in (curve.survival, *levels)]
    padded = [np.append(values, values[-1]) for values in padded]
    kept = thinned(times, padded[0])
    survival, lower, upper = (values[kept] for values in padded)
    return Observed(times[kept], survival, lower, upper)


def _turnbull(outcome: Outcome) -> Observed:
    """Turnbull's (1976) estimate by self-consistency, with many distinct times rounded outwards."""
    entry = np.zeros(len(outcome)) if outcome.entry is None else outcome.entry
    grid = np.unique(np.concatenate([[0.0], entry, outcome.time, outcome.end]))
    grid = grid[np.unique(np.linspace(0, len(grid) - 1, _MOST_CELLS).round().astype(int))]
    # Cell k ends at grid[k], and the last lies past follow-up. A row spans cells [first, stop).
    size = len(grid) + 1
    stop = np.where(outcome.event, np.searchsorted(grid, outcome.end) + 1, size)
    first = np.minimum(np.searchsorted(grid, outcome.time, side="right"), stop - 1)
    entered = np.minimum(np.searchsorted(grid, entry, side="right") * (entry > 0), first)
    arrivals = np.bincount(entered, outcome.weights, size)
    spans, kind = np.unique(first * (size + 1) + stop, return_inverse=True)
    (first, stop), weights = np.divmod(spans, size + 1), np.bincount(kind, outcome.weights)
    mass = np.full(size, 1 / size)
    for _ in range(_MOST_ROUNDS):
        beyond = np.append(np.cumsum(mass[::-1])[::-1], 0.0)
        rates = weights / np.maximum(beyond[first] - beyond[stop], 1e-300)
        seen = np.cumsum(np.bincount(first, rates, size + 1) - np.bincount(stop, rates, size + 1))
        # Each late entrant stands for others like it, whose event came too early to be seen.
        unseen = np.cumsum((arrivals / np.maximum(beyond[:-1], 1e-300))[::-1])[::-1]
        counts = mass * np.maximum(seen[:-1] + np.append(unseen[1:], 0.0), 0)
        counts[: entered.min()] = 0
        mass, before = counts / counts.sum(), mass
        if np.abs(mass - before).sum() < 1e-6:
            break
    nothing = np.full(len(grid), np.nan)
    return Observed(grid, 1 - np.cumsum(mass[:-1]), nothing, nothing, stepped=False)


def _relative(outcome: Outcome, expected: Floats) -> Observed:
    """Relative survival under an excess hazard that is free in each of many stretches of time."""
    times, weights = outcome.time[outcome.event], outcome.weights[outcome.event]
    count = int(np.clip(weights.sum() / _EVENTS_A_PIECE, 1, _MOST_PIECES))
    cuts = np.linspace(0, 1, count + 1)[1:-1]
    inner = np.quantile(times, cuts, weights=weights, method="inverted_cdf") if count > 1 else cuts
    edges = np.union1d(inner, np.linspace(0, outcome.time.max(), count // 3 + 2))
    piece = np.maximum(np.searchsorted(edges, times) - 1, 0)
    entry, rates = 0.0 if outcome.entry is None else outcome.entry, np.zeros(len(edges) - 1)
    for k in np.unique(piece):
        spans = np.clip(outcome.time, *edges[k : k + 2]) - np.clip(entry, *edges[k : k + 2])
        here = piece == k
        rates[k] = _excess(weights[here], expected[outcome.event][here], outcome.weights @ spans)
    survival = np.exp(-np.append(0.0, np.cumsum(rates * np.diff(edges))))
    nothing = np.full(len(edges), np.nan)
    return Observed(edges, survival, nothing, nothing, stepped=False)


def _excess(weights: Floats, expected: Floats, exposure: float) -> float:
    """The constant excess hazard, not below 0, that makes these events most likely."""

    def score(rate: float) -> float:
        return float(weights @ (1 / (expected + rate)) - exposure)

    most = 2 * weights.sum() / exposure
    return optimize.brentq(score, most * 1e-9, most) if score(most * 1e-9) > 0 else 0.0


def follows_risk_set(outcome: Outcome, history: History | None) -> bool:
    """Whether rows come or go for reasons that their covariates foretell, as entry and age do.

    Covariates that change are known only for those at risk.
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
    entry, steps = 0.0 if outcome.entry is None else outcome.entry, np.ones(len(times))
    for k in range(1, len(times)):
        present = (entry < (times[k - 1] + times[k]) / 2) & (outcome.time > times[k - 1])
        if present.any():
            rows, shares = _representatives(order[present], outcome.weights[present])
            before, after = survival(times[None, k - 1 : k + 1], rows).T
            with np.errstate(invalid="ignore"):
                steps[k] = shares @ np.nan_to_num(after / before)
    return np.cumprod(steps, dtype=np.float64)


def _representatives(rows: Ints, weights: Floats) -> tuple[Ints, Floats]:
    """Rows that stand for all of these, which are in order of risk; and the share of each."""
    if len(rows) <= _MOST_ROWS:
        return rows, weights / weights.sum()
    chosen = representatives(np.arange(len(rows), dtype=float), weights, _MOST_ROWS)
    return rows[chosen], np.full(_MOST_ROWS, 1 / _MOST_ROWS)


def at_risk(outcome: Outcome, times: Floats) -> list[float]:
    """How many are under observation and not yet known to have had the event."""
    entry = 0.0 if outcome.entry is None else outcome.entry
    return [
        float(outcome.subjects.counts @ ((entry <= time) & (outcome.end >= time))) for time in times
    ]

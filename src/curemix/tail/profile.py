"""The profile likelihood of the share who are cured, under curves fitted to the later events.

Every tail is fitted at every share of a grid, all in one array, so that the whole profile costs a
few evaluations of the likelihood.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from curemix.arrays import Floats
from curemix.core import jet
from curemix.core.jet import Jet
from curemix.core.structure import Mixture, Share
from curemix.families.location_scale import LocationScale, LogLogistic, LogNormal, Weibull
from curemix.nonparametric.actuarial import Grouped

# From a light tail to a power law, each with the inverse of its standard survival function.
TAILS: dict[str, tuple[LocationScale, Callable[[Floats], Floats]]] = {
    "weibull": (Weibull(), lambda survival: np.log(-np.log(survival))),
    "lognormal": (LogNormal(), lambda survival: -special.ndtri(survival)),
    "loglogistic": (LogLogistic(), lambda survival: -special.logit(survival)),
}
_GRID = 20
_MOST_STEPS, _LEAST_GAIN = 40, 0.005
_PAIRS = (0, 0), (0, 1), (1, 1)


@dataclass(frozen=True)
class Profile:
    """Of those who are event-free at the edge ``start``. Arrays run over tail, share and edge.

    Attributes
    ----------
    cured
        The grid of shares, from 0.
    survival
        From ``start`` on.
    """

    start: int
    cured: Floats
    log_likelihood: Floats
    survival: Floats

    @property
    def best_curve(self) -> Floats:
        return np.asarray(
            self.survival.reshape(-1, self.survival.shape[-1])[self.log_likelihood.argmax()]
        )


def profile(table: Grouped, start: int) -> Profile:
    later = _LaterEvents(table, start)
    with np.errstate(all="ignore"):
        values, log_survival = _maximise_each(later.expand, later.first_points())
    shape = len(TAILS), _GRID
    return Profile(
        start, later.cured, values.reshape(shape), np.exp(log_survival).reshape(*shape, -1)
    )


class _LaterEvents:
    """The likelihood given survival to ``start``. A point is a line in log time for each fit."""

    def __init__(self, table: Grouped, start: int) -> None:
        life, rows = table.actuarial, table.by > start
        after, by = table.after[rows], table.by[rows]
        self._after, self._by = np.maximum(after - start, 0), by - start
        # An interval that holds the start counts for the part of it that comes later.
        left = life.survival[by]
        later, whole = life.survival[np.maximum(after, start)] - left, life.survival[after] - left
        shares = np.divide(later, whole, out=np.ones(len(by)), where=whole > later)
        self._events, self._background = table.events[rows] * shares, table.background[rows]
        self._event_free = table.event_free[start:]

        events, at_risk = life.events[start + 1 :], life.at_risk[start + 1 :]
        log_time = np.log(np.maximum(table.edges[start:], 1e-300))
        weights = (events + 1e-9) * (table.edges[start + 1 :] > 0)
        self._weights = weights / weights.sum()
        self._log_time = log_time - self._weights @ log_time[1:]
        # Only to place the grid and to start from, so that a few at risk should not move it far.
        self._rough = life.survival[start], np.cumprod(1 - events / (at_risk + 5 * (at_risk < 30)))
        self._one_event = (1 - self._rough[1][-1]) / max(events.sum(), 1)
        self.cured = self._grid()
        logs = np.log1p(-self.cured), np.log(np.maximum(self.cured, 1e-300))
        self._share = Share(*(Jet(np.tile(one, len(TAILS))[:, None]) for one in logs))

    def _grid(self) -> Floats:
        """Close together around the level at which survival ends, and ever wider down to 0."""
        level = self._rough[1][-1]
        error = np.sqrt(level * (1 - level) * self._one_event) + 1e-9
        top = min(level + 5 * error + self._one_event, 0.5 * (1 + level), 1 - 1e-9)
        ends = np.arcsinh((np.array([0, top]) - level) / (3 * error))
        return np.append(0.0, level + 3 * error * np.sinh(np.linspace(ends[0], ends[1], _GRID)[1:]))

    def first_points(self) -> Floats:
        """By least squares, on the scale where each tail is a straight line."""
        reached, survival = self._rough
        cured = reached * np.minimum(self.cured[:, None], survival[-1] - 0.5 * self._one_event)
        uncured = np.clip((reached * survival - cured) / (1 - cured), 1e-9, 1 - 1e-9)
        lines = np.concatenate([inverse(uncured) for _, inverse in TAILS.values()])
        x = self._log_time[1:]
        slopes = (lines @ (self._weights * x) + 1e-4) / (self._weights @ x**2 + 1e-4)
        return np.array([lines @ self._weights, np.log(np.clip(slopes, 0.05, 50))])

    def expand(self, points: Floats) -> tuple[Floats, Floats]:
        """Each fit's log-likelihood with its five derivatives, and its log survival."""
        line = jet.exp(Jet.variable(points[1, :, None], 1)) * self._log_time
        w = line + Jet.variable(points[0, :, None], 0)
        parts = [
            family.standard_cumulative(Jet.variable(some, 0), ())
            for (family, _), some in zip(TAILS.values(), np.split(w.value, len(TAILS)), strict=True)
        ]
        stacks = [np.array([one.value, one.first[0], one.second[0, 0]]) for one in parts]
        value, slope, bend = np.hstack(stacks)
        hazard = _stacked(w.chain(value, lambda: (slope, bend)))
        log_survival = _stacked(Mixture().log_survival(self._share, _jet(hazard - hazard[..., :1])))
        reached = log_survival[..., self._after]
        rise = reached - log_survival[..., self._by]
        rise[0] = np.maximum(rise[0] + self._background, 1e-12)
        events = reached + _stacked(jet.log1mexp(_jet(rise)))
        return log_survival @ self._event_free + events @ self._events, log_survival[0]


def _stacked(one: Jet) -> Floats:
    return np.array([one.value, one.first[0], one.first[1], *(one.second[pair] for pair in _PAIRS)])


def _jet(stacked: Floats) -> Jet:
    return Jet(
        stacked[0], {0: stacked[1], 1: stacked[2]}, dict(zip(_PAIRS, stacked[3:], strict=True))
    )


def _maximise_each(
    expand: Callable[[Floats], tuple[Floats, Floats]], points: Floats
) -> tuple[Floats, Floats]:
    """Levenberg–Marquardt on many problems of two unknowns. Only the nearly best must finish."""
    here, curves = expand(points)
    here[0] = np.nan_to_num(here[0], nan=-np.inf)
    damping = np.zeros(points.shape[1])
    for _ in range(_MOST_STEPS):
        # The information is [[a, b], [b, d]], with a ridge that makes it positive definite.
        values, gradient, (a, b, d) = here[0], here[1:3], -here[3:]
        lowest = 0.5 * (a + d) - np.hypot(0.5 * (a - d), b)
        a, d = np.array([a, d]) + damping + np.maximum(-2 * lowest, 0) + 1e-6
        step = (np.array([d, a]) * gradient - b * gradient[::-1]) / (a * d - b * b)
        gain = 0.5 * (step * gradient).sum(axis=0)
        if not ((gain > _LEAST_GAIN) & (values + 10 * gain > values.max() - 6)).any():
            break
        step /= np.maximum(1, np.maximum(np.abs(step[0]) / 3, np.abs(step[1])))
        there, others = expand(points + step)
        better = there[0] >= values
        points, here = np.where(better, points + step, points), np.where(better, there, here)
        curves = np.where(better[:, None], others, curves)
        firmer = np.maximum(4 * damping, np.abs(lowest) + 2 * gain / (step**2).sum(axis=0))
        damping = np.where(better, damping / 5, firmer)
    return here[0], curves

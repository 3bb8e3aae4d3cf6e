"""Conditional survival, quantiles and restricted means of subjects who are event-free so far."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from curemix.arrays import Bools, Floats
from curemix.likelihood.curves import SubjectCurves, stretches
from curemix.models.drawn_curves import DrawnSubjects

Background: TypeAlias = Callable[[Floats], Floats]

_gauss = cache(np.polynomial.legendre.leggauss)
_NODES, _NODE_WEIGHTS = _gauss(10)
# The integral is split where the latency's H has risen by these, so that each piece is gentle.
_HAZARD_RISES = np.array([1e-6, 1e-4, 0.003, 0.03, 0.15, 0.5, 1.2, 2.5, 5.0, 10.0, 20.0])
# The general population's survival may bend anywhere, so it also gets evenly spaced pieces.
_EVEN_CUTS = np.arange(1, 32) / 32
# Shares of the horizon at which the gap between a draw's survival and the fit's is integrated.
_DRAW_CUTS = np.linspace(0, 1, 17) ** 3


def log_overall(
    subjects: SubjectCurves | DrawnSubjects, times: Floats, background: Background | None
) -> Floats:
    """Log survival, times the general population's if that is given."""
    result = subjects.log_survival(times)
    return result if background is None else result + np.log(background(times))


def quadrature(edges: Floats, order: int = 5) -> tuple[Floats, Floats]:
    """Gauss–Legendre nodes and weights, a row for each row of edges."""
    places, weights = _gauss(order)
    half = np.diff(edges)[..., None] / 2
    nodes = edges[..., :-1, None] + half * (places + 1)
    return nodes.reshape(len(edges), -1), (half * weights).reshape(len(edges), -1)


def first_time(
    reached: Callable[[Floats], Bools], shape: tuple[int, ...], bits: int = 63
) -> Floats:
    """The earliest time at which something that never reverses has happened, or infinity.

    Floats are ordered like their bit patterns, so bisecting those finds a step exactly.
    """
    never = np.array(np.inf).view(np.int64)
    low, high = np.full(shape, -1), np.full(shape, never)
    for _ in range(bits):
        middle = low + (high - low + 1) // 2
        happened = reached(np.minimum(middle, never - 1).view(np.float64))
        low, high = np.where(happened, low, middle), np.where(happened, middle, high)
    return high.view(np.float64)


def quantiles(
    subjects: SubjectCurves, log_survival: Floats, background: Background | None = None
) -> Floats:
    """When survival first falls to each level. Below the plateau it never does."""
    shape = (len(subjects.covariates), log_survival.shape[1])
    # So that rounding cannot carry a quantile past a step that meets its level exactly.
    levels = log_survival * (1 - 1e-13)
    is_plain = background is None and subjects.covariates.episodes is None
    if is_plain and (inverse := subjects.curves.latency.inverse):
        # This searches the event times once, and not at every halving.
        needed = first_time(lambda hazard: subjects.log_survival_under(hazard) <= levels, shape)
        times = inverse(subjects.covariates, needed)
        is_later = times > subjects.curves.timing.own_until(subjects.covariates)
        if not (is_later & np.isfinite(needed)).any():
            return np.where(is_later, np.inf, times)
    return first_time(lambda times: log_overall(subjects, times, background) <= levels, shape)


def area(
    subjects: SubjectCurves,
    start: Floats,
    end: Floats,
    log_scale: Floats,
    background: Background | None = None,
) -> Floats:
    """Integrate survival / exp(log_scale), times any background survival; all are columns."""
    if subjects.covariates.episodes is not None:
        return _area_along_paths(subjects, start, end, log_scale, background)
    total = np.zeros((len(subjects.covariates), 1))
    stepping = np.clip(subjects.curves.timing.own_until(subjects.covariates), start, end)
    if steps := subjects.curves.latency.steps(subjects.covariates, start, stepping):
        edges, levels, start = steps
        widths = np.diff(edges)
        if background is not None:
            nodes = edges[:, :-1, None] + widths[..., None] * (_NODES + 1) / 2
            widths = widths * (background(nodes) @ _NODE_WEIGHTS) / 2
        for level in levels:
            # A step of no width may lie before ``start``, where the ratio could overflow.
            heights = np.exp(subjects.log_survival_under(level) - log_scale)
            areas = np.where(widths > 0, widths * heights, 0.0)
            total += areas.sum(axis=1, keepdims=True) / len(levels)
    for left, right in _pieces(subjects, start, end, even=background is not None):
        # A piece may span decades, so the nodes crowd to its left, evenly in the fourth root of t.
        low, half = left**0.25, (right**0.25 - left**0.25) / 2
        roots = low + half * (_NODES + 1)
        times = (roots * roots) ** 2
        heights = np.exp(log_overall(subjects, times, background) - log_scale)
        total += np.where(half > 0, half * (4 * times**0.75 * heights) @ _NODE_WEIGHTS[:, None], 0)
    return total


@dataclass(frozen=True)
class _Resumed(SubjectCurves):
    """Curves that take up a path: H is a row's own times ``rate``, plus ``offset``."""

    offset: Floats
    rate: float

    def log_survival_under(self, cumulative: Floats) -> Floats:
        return super().log_survival_under(np.maximum(self.rate * cumulative + self.offset, 0.0))


def _area_along_paths(
    subjects: SubjectCurves,
    start: Floats,
    end: Floats,
    log_scale: Floats,
    background: Background | None,
) -> Floats:
    """Row by row, and then gap by gap, since within each the covariates stand still."""
    curves, covariates = subjects.curves, subjects.covariates
    count = len(covariates)
    total = np.zeros(count)
    for owner, rows, since, until, offset, rate in stretches(curves.timing, covariates):
        left, right, scale = (
            np.broadcast_to(one, (count, 1))[owner] for one in (start, end, log_scale)
        )
        left = np.maximum(left, since)
        right = np.maximum(np.minimum(right, until), left)
        share = curves.incidence.share(rows.incidence)
        resumed = _Resumed(curves, rows, share, subjects.uncured, offset, rate)
        total += np.bincount(owner, area(resumed, left, right, scale, background)[:, 0], count)
    return total[:, None]


def _pieces(
    subjects: SubjectCurves, start: Floats, end: Floats, *, even: bool
) -> Iterator[tuple[Floats, Floats]]:
    """Split each subject's span into pieces on which the curve is smooth."""
    if not (start < end).any():
        return
    latency, covariates = subjects.curves.timing, subjects.covariates
    passed = latency.cumulative_hazard(covariates, start) + _HAZARD_RISES
    waits = first_time(
        lambda wait: latency.cumulative_hazard(covariates, start + wait) >= passed,
        (len(covariates), len(_HAZARD_RISES)),
        bits=15,
    )
    shares = np.concatenate([[0.0, 1.0], _EVEN_CUTS if even else []])
    span = np.broadcast_to(end - start, (len(covariates), 1))
    turn = np.clip(latency.own_until(covariates) - start, 0, span)
    cuts = start + np.sort(np.hstack([np.minimum(waits, span), span * shares, turn]))
    for left, right in pairwise(cuts.T[:, :, None]):
        if (left < right).any():
            yield left, right


@dataclass(frozen=True)
class ConditionalCurves:
    """Times broadcast against a column of subjects. Call the methods with NumPy's warnings off.

    Attributes
    ----------
    given
        A column of times up to which the subjects are known to be event-free.
    background
        The general population's survival, which turns relative survival into all-cause.
    """

    subjects: SubjectCurves | DrawnSubjects
    given: Floats | None = None
    background: Background | None = None

    def cure(self) -> Floats:
        log_cured = self.subjects.log_cured
        return np.where(np.isneginf(log_cured), 0.0, np.exp(np.minimum(log_cured - self._base, 0)))

    def log_survival(self, times: Floats) -> Floats:
        result = log_overall(self.subjects, times, self.background)
        if self.given is None:
            return result
        later = np.where(np.isneginf(result), result, np.minimum(result - self._base, 0))
        return np.where(times <= self.given, 0.0, later)

    def survival(self, times: Floats) -> Floats:
        return np.exp(self.log_survival(times))

    def cumulative_hazard(self, times: Floats) -> Floats:
        return 0.0 - self.log_survival(times)

    def hazard(self, times: Floats) -> Floats:
        result = self.subjects.hazard(times)
        return result if self.given is None else np.where(times < self.given, 0.0, result)

    def quantile(self, shares: Floats) -> Floats:
        if isinstance(self.subjects, DrawnSubjects):
            levels, count = np.log1p(-shares), len(self.subjects.fitted.covariates)
            return first_time(lambda at: self.log_survival(at) <= levels, (count, shares.shape[1]))
        times = quantiles(self.subjects, np.log1p(-shares) + self._base, self.background)
        return times if self.given is None else np.maximum(times, self.given)

    def restricted_mean(self, horizons: Floats) -> Floats:
        since = np.zeros((1, 1)) if self.given is None else self.given
        if isinstance(self.subjects, DrawnSubjects):
            fitted, gaps = replace(self, subjects=self.subjects.fitted), []
            for end in horizons.T[:, :, None]:
                nodes, widths = quadrature(since + np.maximum(end - since, 0) * _DRAW_CUTS, 3)
                gaps.append((widths * (self.survival(nodes) - fitted.survival(nodes))).sum(axis=-1))
            means: Floats = fitted.restricted_mean(horizons) + np.stack(gaps, axis=-1)
            return means.clip(0, horizons)
        # Where nobody could be event-free at ``given``, survival is 0 after it on any scale.
        log_scale = np.where(np.isneginf(self._base), 0.0, self._base)
        spans = [(np.minimum(since, end), end) for end in horizons.T[:, :, None]]
        return np.hstack(
            [a + area(self.subjects, a, b, log_scale, self.background) for a, b in spans]
        )

    @cached_property
    def _base(self) -> Floats:
        """Log survival at ``given``."""
        if self.given is None:
            return np.zeros((1, 1))
        return log_overall(self.subjects, self.given, self.background)

"""Quantiles and restricted means, from the survival function alone."""

from collections.abc import Callable

import numpy as np

from curemix.arrays import Floats
from curemix.latency.protocols import ENDED
from curemix.latency.step import StepLatency, spread_ranks
from curemix.prediction.curves import Subjects

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(8)
# The integral is split where the latency's H passes these, so each piece is smooth and gentle.
_LEVELS = np.array([1e-6, 1e-4, 0.003, 0.03, 0.15, 0.5, 1.2, 2.5, 5.0, 10.0, 20.0])
_MOST_STEPS = 400


def first_time(
    reached: Callable[[Floats], np.ndarray], shape: tuple[int, ...], bits: int = 63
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


def quantiles(subjects: Subjects, log_survival: Floats) -> Floats:
    """When survival first falls to each level. Below the plateau it never does."""
    shape = (len(subjects.covariates), log_survival.shape[1])
    return first_time(lambda times: subjects.log_survival(times) <= log_survival + 1e-13, shape)


def area(
    subjects: Subjects,
    start: Floats,
    end: Floats,
    log_scale: Floats,
    background: Callable[[Floats], Floats] | None = None,
) -> Floats:
    """Integrate survival / exp(log_scale), times any background survival; all are columns."""
    latency, covariates = subjects.curves.latency, subjects.covariates
    total = np.zeros((len(covariates), 1))
    if isinstance(latency, StepLatency):
        pace, risk = latency.scales(covariates)
        widths, levels = _steps(latency, start / pace, end / pace)
        heights = np.exp(subjects.log_survival_under(levels * risk) - log_scale)
        total += pace * (widths * heights).sum(axis=1, keepdims=True)
        start = np.clip(latency.times[-1] * pace, start, end)
    with np.errstate(all="ignore"):
        passed = latency.cumulative_hazard(covariates, start) + _LEVELS
        shape = (len(covariates), len(_LEVELS))
        cuts = first_time(lambda t: latency.cumulative_hazard(covariates, t) >= passed, shape, 19)
    cuts = np.hstack(
        [
            np.broadcast_to(start, total.shape),
            np.clip(cuts, start, end),
            np.broadcast_to(end, total.shape),
        ]
    )
    for left, right in zip(cuts.T[:-1, :, None], cuts.T[1:, :, None], strict=True):
        # A piece may span decades, so the nodes crowd to its left, evenly in the fourth root of t.
        low, half = left**0.25, (right**0.25 - left**0.25) / 2
        roots = low + half * (_NODES + 1)
        heights = np.exp(subjects.log_survival(roots**4) - log_scale)
        if background is not None:
            heights = heights * background(roots**4)
        total += half * (4 * roots**3 * heights) @ _NODE_WEIGHTS[:, None]
    return total


def _steps(latency: StepLatency, start: Floats, end: Floats) -> tuple[Floats, Floats]:
    """The width of each step between two times, and its H. Many steps are pooled, at their mean."""
    times = np.append(0.0, latency.times)
    levels = np.minimum(np.append(0.0, latency.cumulative[:-1]), ENDED)
    integral = np.append(0.0, np.cumsum(np.diff(times) * levels))
    kept = spread_ranks(len(times), _MOST_STEPS)
    widths = np.diff(np.clip(times[kept], start, end))
    limits = np.interp(start, times, integral), np.interp(end, times, integral)
    sums = np.diff(np.clip(integral[kept], *limits))
    return widths, sums / np.where(widths > 0, widths, 1.0)

"""A latency's hazards along each subject's path of covariates.

The first row's values reach back to time 0, the last row's are held for ever, and nobody is at
risk in a gap.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from curemix.arrays import Floats, Ints
from curemix.core.protocols import ENDED, Smooth
from curemix.data.covariates import Covariates


def cumulative_hazard(latency: Smooth, covariates: Covariates, times: Floats) -> Floats:
    if covariates.episodes is None:
        return latency.cumulative_hazard(covariates, times)
    spans, (earlier, start, own_start) = covariates.episodes.spans, _rows(covariates)
    times = np.broadcast_to(times, (len(covariates), np.shape(times)[-1]))
    total = accrued_over(latency, covariates.last_rows, own_start, times)
    until = np.minimum(times[spans.subject], spans.stop[:, None])
    some = spans.counts > 0
    total[some] += np.add.reduceat(accrued_over(latency, earlier, start, until), spans.firsts[some])
    return total


def log_hazard(latency: Smooth, covariates: Covariates, times: Floats) -> Floats:
    if covariates.episodes is None:
        return latency.log_hazard(covariates, times)
    spans, (earlier, start, own_start) = covariates.episodes.spans, _rows(covariates)
    times = np.broadcast_to(times, (len(covariates), np.shape(times)[-1]))
    result = np.where(times > own_start, latency.log_hazard(covariates.last_rows, times), -np.inf)
    at = times[spans.subject]
    row, column = np.nonzero((at > start) & (at <= spans.stop[:, None]))
    values = latency.log_hazard(earlier.take(row), at[row, column, None])
    result[spans.subject[row], column] = values[:, 0]
    return result


class Stretches(NamedTuple):
    """Parts of paths, within which H is ``offset`` plus ``rate`` times that of these ``rows``."""

    subject: Ints
    rows: Covariates
    start: Floats
    stop: Floats
    offset: Floats
    rate: float


def stretches(latency: Smooth, covariates: Covariates) -> Iterator[Stretches]:
    """The last rows, the earlier rows, and any gaps."""
    assert covariates.episodes is not None
    spans, (earlier, start, own_start) = covariates.episodes.spans, _rows(covariates)
    stop = spans.stop[:, None]
    accrued = accrued_over(latency, earlier, start, stop)
    before, reached = np.zeros_like(accrued), np.zeros_like(own_start)
    for step in range(spans.counts.max()):
        some = np.flatnonzero(spans.counts > step)
        before[spans.firsts[some] + step] = reached[some]
        reached[some] += accrued[spans.firsts[some] + step]
    for subject, rows, since, until, level in (
        (
            np.arange(len(covariates)),
            covariates.last_rows,
            own_start,
            np.full_like(own_start, np.inf),
            reached,
        ),
        (spans.subject, earlier, start, stop, before),
    ):
        own = accrued_over(latency, rows, np.full_like(since, -np.inf), np.maximum(since, 0.0))
        offset = level - np.where((since < 0) | (own > ENDED**0.5), 0.0, own)
        yield Stretches(subject, rows, since, until, offset, 1.0)
    is_latest = np.append(np.diff(spans.subject) > 0, True)[:, None]
    resumes = np.where(is_latest, own_start[spans.subject], np.roll(start, -1))
    if len(gaps := np.flatnonzero(resumes > stop)):
        level = (before + accrued)[gaps]
        yield Stretches(
            spans.subject[gaps], earlier.take(gaps), stop[gaps], resumes[gaps], level, 0.0
        )


def _rows(covariates: Covariates) -> tuple[Covariates, Floats, Floats]:
    """The earlier rows, and where they and the last rows start. A first row starts at −∞."""
    assert covariates.episodes is not None
    spans = covariates.episodes.spans
    start, some = spans.start.copy(), spans.counts > 0
    start[spans.firsts[some]] = -np.inf
    own_start = np.where(some, spans.last_start, -np.inf)
    return covariates.earlier_rows, start[:, None], own_start[:, None]


def accrued_over(latency: Smooth, rows: Covariates, start: Floats, until: Floats) -> Floats:
    with np.errstate(all="ignore"):
        before = np.where(start < 0, 0.0, latency.cumulative_hazard(rows, np.maximum(start, 0.0)))
        after = latency.cumulative_hazard(rows, until)
        return np.where(until <= start, 0.0, np.where(after > ENDED**0.5, after, after - before))

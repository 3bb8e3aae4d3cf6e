"""A fitted model on plain arrays. Every prediction derives from its one survival function.

After follow-up ends, a latency with no formula of its own follows a `Continuation`: a cumulative
hazard that is tabulated for each cohort of subjects who were followed equally long.

With time-varying covariates, a subject's cumulative hazard adds up along its start-stop rows. The
first row's values reach back to time 0, the last row's are held for ever, and nobody is at risk in
a gap between rows.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from curemix.arrays import Floats, Ints
from curemix.data.covariates import Covariates
from curemix.data.outcome import Outcome
from curemix.data.rounding import Rounding
from curemix.likelihood.incidence import Incidence
from curemix.likelihood.jet import Jet
from curemix.likelihood.protocols import ENDED, Latency, Smooth
from curemix.likelihood.rows import Hazards, Kind, row_log_likelihood, split_by_kind
from curemix.likelihood.structure import Share, Structure

# Times are placed by 1 − end / t, so that 1 is infinity. They crowd towards the end of follow-up,
# and are part of the saved format.
PLACES = np.append(-np.expm1(-7 * np.linspace(0, 1, 48) ** 2), 1.0)

# Beyond this H, survival of the uncured is far below anything that a float can hold.
_UNDERFLOWING_HAZARD = 1e3


@dataclass(frozen=True)
class Cohorts:
    """Cohort 0 is followed longest. A row is in a later one for each cut above its score.

    The score is linear in the latency's columns and then the shape's.
    """

    slopes: Floats
    cuts: Floats

    def of(self, covariates: Covariates) -> Ints:
        if not len(self.cuts):
            return np.zeros(len(covariates), dtype=np.intp)
        score = np.hstack([covariates.latency, covariates.shape]) @ self.slopes
        return np.asarray((score[:, None] < self.cuts).sum(axis=1))


ONE_COHORT = Cohorts(np.empty(0), np.empty(0))


def times_after(end: float, term: float) -> Floats:
    """The time of each of the `PLACES`, from the ``end`` to the last possible event time."""
    with np.errstate(divide="ignore"):
        return np.asarray(end / (1 - PLACES * (1 - end / max(term, end))))


@dataclass(frozen=True)
class Continuation:
    """A cumulative hazard from each cohort's end on.

    ``hazards`` has a row a cohort and a column for each of the `PLACES`, after any axis of draws.
    """

    cohorts: Cohorts
    ends: Floats
    hazards: Floats

    def cohort_of(self, covariates: Covariates) -> Ints:
        """A column, with one row for all if they are alike."""
        return self.cohorts.of(covariates)[: None if len(self.ends) > 1 else 1, None]

    def at(self, cohort: Ints, times: Floats, term: float) -> tuple[Floats, Floats]:
        """The cumulative hazard, and the hazard."""
        end = self.ends[cohort]
        reach = np.maximum(1 - end / term, 1e-300)
        with np.errstate(all="ignore"):
            place = np.clip(np.nan_to_num((1 - end / times) / reach), 0, 1)
            pace = np.where((times > end) & (times <= term), end / times**2 / reach, 0.0)
        cell = np.minimum(np.searchsorted(PLACES, place, side="right"), len(PLACES) - 1) - 1
        slopes = (np.diff(self.hazards) / np.diff(PLACES))[..., cohort, cell]
        return self.hazards[..., cohort, cell] + slopes * (place - PLACES[cell]), slopes * pace


@dataclass(frozen=True)
class Continued:
    """A latency whose hazard is a ``continuation``'s after follow-up, and 0 after the ``term``."""

    latency: Smooth
    continuation: Continuation | None
    term: float

    @property
    def rounding(self) -> Rounding:
        return self.latency.rounding

    def own_until(self, covariates: Covariates) -> Floats:
        if (later := self.continuation) is None:
            return np.full((1, 1), self.term)
        return np.minimum(later.ends[later.cohort_of(covariates)], self.term)

    def cumulative_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        if not (times > (until := self.own_until(covariates))).any():
            return self.latency.cumulative_hazard(covariates, times)
        own = self.latency.cumulative_hazard(covariates, np.minimum(times, until))
        if (later := self.continuation) is None:
            return own
        return np.minimum(own + later.at(later.cohort_of(covariates), times, self.term)[0], ENDED)

    def log_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        own, later = self.latency.log_hazard(covariates, times), self.continuation
        hazard = later.at(later.cohort_of(covariates), times, self.term)[1] if later else 0.0
        with np.errstate(divide="ignore"):
            return np.where(times > self.own_until(covariates), np.log(hazard), own)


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
    everyone, for_ever = np.arange(len(covariates)), np.full_like(own_start, np.inf)
    for subject, rows, since, until, level in (
        (everyone, covariates.last_rows, own_start, for_ever, reached),
        (spans.subject, earlier, start, stop, before),
    ):
        own = accrued_over(latency, rows, np.full_like(since, -np.inf), np.maximum(since, 0.0))
        offset = level - np.where((since < 0) | (own > ENDED**0.5), 0.0, own)
        yield Stretches(subject, rows, since, until, offset, 1.0)
    is_latest = np.append(np.diff(spans.subject) > 0, True)[:, None]
    resumes = np.where(is_latest, own_start[spans.subject], np.roll(start, -1))
    if len(gaps := np.flatnonzero(resumes > stop)):
        subject, level = spans.subject[gaps], (before + accrued)[gaps]
        yield Stretches(subject, earlier.take(gaps), stop[gaps], resumes[gaps], level, 0.0)


def _rows(covariates: Covariates) -> tuple[Covariates, Floats, Floats]:
    """The earlier rows, and where they and the last rows start. A first row starts at −∞."""
    assert covariates.episodes is not None
    spans = covariates.episodes.spans
    start, some = spans.start.copy(), spans.counts > 0
    start[spans.firsts[some]] = -np.inf
    own_start = np.where(some, spans.last_start, -np.inf)
    return covariates.earlier_rows, start[:, None], own_start[:, None]


def accrued_over(latency: Smooth, rows: Covariates, start: Floats, until: Floats) -> Floats:
    """How much each row's H rises between two times."""
    with np.errstate(all="ignore"):
        before = np.where(start < 0, 0.0, latency.cumulative_hazard(rows, np.maximum(start, 0.0)))
        after = latency.cumulative_hazard(rows, until)
        return np.where(until <= start, 0.0, np.where(after > ENDED**0.5, after, after - before))


@dataclass(frozen=True)
class Curves:
    """The three parts together. Times broadcast against a column of subjects.

    Attributes
    ----------
    continuation
        The latency after follow-up, where it has no form of its own.
    term
        No event comes after it, so whoever reaches it is cured.
    """

    incidence: Incidence
    latency: Latency
    structure: Structure
    continuation: Continuation | None = None
    term: float = np.inf

    @property
    def timing(self) -> Continued:
        return Continued(self.latency, self.continuation, self.term)

    @property
    def parameters(self) -> Floats:
        return np.concatenate([self.incidence.parameters, self.latency.parameters])

    def moved(self, shift: Floats) -> Self:
        """The same model at ``parameters + shift``; at each row's if the latency `takes_stacks`."""
        first, rest = np.split(shift, [len(self.incidence.parameters)], axis=-1)
        incidence, latency = self.incidence.moved(first), self.latency.moved(rest)
        return replace(self, incidence=incidence, latency=latency)

    @property
    def slopes(self) -> tuple[Floats, Floats]:
        """The covariates' own coefficients, in the incidence (if linear) and in the latency."""
        return self.incidence.slopes, self.latency.slopes

    def with_slopes(self, slopes: Sequence[Floats]) -> Self:
        """The same constants and baseline with other slopes, which may be for other columns."""
        incidence = self.incidence.with_slopes(slopes[0])
        return replace(self, incidence=incidence, latency=self.latency.with_slopes(slopes[1]))

    def mapped(self, linear: Callable[[Self], Self], directions: Floats) -> tuple[Self, Floats]:
        """The model after a linear map of its parameters, and the image of each direction."""
        curves = linear(self)
        moved = [linear(self.moved(shift)).parameters for shift in directions.T]
        return curves, (np.reshape(moved, (-1, len(curves.parameters))) - curves.parameters).T

    def of(self, covariates: Covariates, *, uncured: bool = False) -> "SubjectCurves":
        return SubjectCurves(self, covariates, self.incidence.share(covariates.incidence), uncured)

    def cure(self, covariates: Covariates) -> Floats:
        return np.exp(self.of(covariates).log_cured[:, 0])

    def log_likelihoods(self, covariates: Covariates, outcome: Outcome) -> Floats:
        """Each row's unweighted log-likelihood. A step baseline is smoothed, to have a density."""
        result, latency = np.empty(len(outcome)), self.latency.smoothed()
        outcome = outcome.read_as(latency.rounding).unrounded()
        for kind, rows in split_by_kind(outcome).items():
            with np.errstate(all="ignore"):
                own = covariates.take(rows), outcome.take(rows[:, None])
                terms = self._terms(latency, kind, *own)
            result[rows] = terms.value[:, 0]
        return result

    def _terms(self, latency: Smooth, kind: Kind, covariates: Covariates, rows: Outcome) -> Jet:
        def cumulative(times: Floats) -> Jet:
            return Jet(cumulative_hazard(latency, covariates, times))

        jump = cumulative(np.zeros((1, 1)))
        hazards = Hazards.of(
            kind,
            rows,
            lambda name: cumulative(getattr(rows, name)) - jump,
            lambda _: Jet(log_hazard(latency, covariates, rows.time)),
            jump,
        )
        share = self.incidence.share(covariates.incidence)
        return row_log_likelihood(self.structure, share, hazards)


@dataclass(frozen=True)
class SubjectCurves:
    """The curves of some subjects: of everyone like them, or of the ``uncured`` among those."""

    curves: Curves
    covariates: Covariates
    share: Share
    uncured: bool

    @cached_property
    def log_cured(self) -> Floats:
        if self.curves.term == np.inf:
            return np.asarray(self.share.log_cured.value)
        return np.asarray(self.curves.structure.log_survival(self.share, Jet(self._last)).value)

    def log_survival(self, times: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.log_survival_under(self._cumulative(times))

    def recorded_survival(self, times: Floats) -> Floats:
        """The probability that no event is recorded by these times: what rows can be judged on."""
        return np.exp(self.log_survival(self.curves.latency.rounding.passed(times)))

    def log_survival_under(self, cumulative: Floats) -> Floats:
        """Log survival at the time when the latency's cumulative hazard has this value."""
        structure, hazard = self.curves.structure, Jet(cumulative)
        with np.errstate(all="ignore"):
            if self.uncured:
                has_term = self.curves.term < np.inf
                rest = np.maximum(self._last - cumulative, 0) if has_term else ENDED
                result = structure.log_drop(self.share, hazard, Jet(rest)) - self._log_uncured
            else:
                result = structure.log_survival(self.share, hazard)
        exact = np.where(cumulative == 0, 0.0, np.minimum(result.value, 0.0))
        return np.where(exact < -(ENDED**0.5), -np.inf, exact)

    def hazard(self, times: Floats) -> Floats:
        structure = self.curves.structure
        with np.errstate(all="ignore"):
            cumulative = np.minimum(self._cumulative(times), _UNDERFLOWING_HAZARD)
            logged = log_hazard(self.curves.timing, self.covariates, times)
            density = structure.log_density(self.share, Jet(cumulative))
            if self.uncured:
                density = density - self._log_uncured
            share = np.exp(density.value - self.log_survival_under(cumulative))
            return np.where(share == 0, 0.0, share * np.exp(logged))

    def _cumulative(self, times: Floats) -> Floats:
        return cumulative_hazard(self.curves.timing, self.covariates, times)

    @cached_property
    def _last(self) -> Floats:
        return self._cumulative(np.full((1, 1), self.curves.term))

    @property
    def _log_uncured(self) -> Jet:
        if self.curves.term == np.inf:
            return self.share.log_uncured
        return Jet(np.log(-np.expm1(self.log_cured)))

"""What follow-up says of the cure fraction: each cohort's plateau and tail, and all together.

A cohort is a group, told apart by the covariates, that is followed for much less time than the
rest. Where the formulas let it have its own timing and its own cure fraction, the others say
nothing of its tail. So it gets a life table, and a posterior, of its own.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from curemix.arrays import Floats, Ints
from curemix.data.covariates import Covariates
from curemix.data.outcome import Outcome
from curemix.data.subsamples import evenly
from curemix.likelihood.continuation import ONE_COHORT, Cohorts, times_after
from curemix.likelihood.incidence import Z95
from curemix.tail.actuarial import Grouped
from curemix.tail.posterior import POSTERIOR_DRAWS, TailPosterior, lattice, systematic
from curemix.tail.prior import CurePrior

# Each cohort is followed this many times as long as the next.
COHORT_FOLLOW_UP_RATIO = 1.5
# A cohort has at least this many subjects, so that its life table says something.
COHORT_FEWEST_SUBJECTS = 30
# Cohorts are found on at most this many rows, evenly spread by their times.
COHORT_SEARCH_ROWS = 4000
# With fewer rows than this for each column, the regression that finds cohorts would overfit.
COHORT_ROWS_PER_COLUMN = 5
# So many span a 17-fold range in the length of follow-up.
_MOST_COHORTS = 8
# A difference in the cure fraction that is too small to change a conclusion.
NEGLIGIBLE_CURE_DIFFERENCE = 0.05
# This share of the events, the last ones, count as late. The plateau is sought after they begin.
LATE_EVENT_SHARE = 0.3


def find_cohorts(outcome: Outcome, covariates: Covariates) -> Cohorts:
    """By a regression of log censoring time on the columns that act on the timing."""
    rows = evenly(outcome.order[outcome.end[outcome.order] > 0], COHORT_SEARCH_ROWS)
    columns = np.hstack([covariates.latency[rows], covariates.shape[rows]])
    if not 0 < COHORT_ROWS_PER_COLUMN * columns.shape[1] < len(rows):
        return ONE_COHORT
    counts = outcome.subjects.counts
    weights = outcome.weights[rows] * counts.sum() / outcome.weights[rows].sum()
    event, log_time = outcome.event[rows], np.log(outcome.end[rows])

    # An event hides its row's censoring time, so that takes its mean (Buckley and James 1979).
    followed = np.cumprod(1 - weights * ~event / np.cumsum(weights[::-1])[::-1])
    mass = -np.diff(followed[:-1], prepend=1.0, append=0.0) + 1e-300
    later, sums = (np.cumsum(one[::-1])[::-1] for one in (mass, mass * log_time))
    response = np.where(event, sums / later, log_time)

    shares = weights / weights.sum()
    centred, response = columns - shares @ columns, response - shares @ response
    slopes = np.linalg.lstsq(centred.T * shares @ centred, shares * response @ centred)[0]
    # James and Stein's shrinking keeps chance differences from making cohorts.
    explained, size = shares @ (centred @ slopes) ** 2, min(counts.sum(), COHORT_SEARCH_ROWS)
    noise = len(slopes) * (shares @ response**2 - explained) / size
    slopes *= max(1 - noise / max(explained, 1e-300), 0.0)

    score, few = columns @ slopes, min(COHORT_FEWEST_SUBJECTS / size, 1.0)
    if np.ptp(score) < np.log(COHORT_FOLLOW_UP_RATIO):
        return ONE_COHORT
    features, root = covariates.incidence[rows], np.sqrt(shares)
    features, own = root[:, None] * (features - shares @ features), root * (score - shares @ score)
    if np.sum((features @ np.linalg.lstsq(features, own)[0]) ** 2) < own @ own / 2:
        return ONE_COHORT  # the incidence cannot tell them apart
    above, cuts = np.inf, []
    longest = np.quantile(score, 1 - few, weights=shares, method="inverted_cdf")
    for cut in longest - np.log(COHORT_FOLLOW_UP_RATIO) * np.arange(1, _MOST_COHORTS):
        sides = (score >= cut) & (score < above), score < cut
        if all(shares @ side >= few and event[side].any() for side in sides):
            cuts.append(above := cut)
    return Cohorts(slopes, np.array(cuts)) if cuts else ONE_COHORT


@dataclass(frozen=True)
class Cohort:
    """Subjects who are followed alike.

    Attributes
    ----------
    share
        Of all the subjects.
    adjustment, late_ratio
        For censoring that depends on the covariates: multiples of the table's survival at the
        plateau, and of its hazard from then on.
    """

    table: Grouped
    share: float = 1.0
    adjustment: float = 1.0
    late_ratio: float = 1.0

    @cached_property
    def landmark(self) -> float:
        """The time after which events count as late; below 0 if all of them do."""
        edge = self._landmark_edge
        return float(self.table.edges[edge] * self.table.end) if edge else -1.0

    @property
    def end(self) -> float:
        """Of follow-up, without the last stretch if it rests on a few subjects."""
        return float(self.table.edges[self.plateau_edge] * self.table.end)

    @property
    def plateau(self) -> float:
        """Survival at the `end`."""
        return min(float(self._reached.mean()) * self.adjustment, 1 - 1e-12)

    @property
    def error(self) -> float:
        """The plateau's standard error, by Greenwood's formula."""
        variance = self.table.actuarial.variance[self.plateau_edge] + np.log(self._reached).var()
        return self.plateau * float(np.sqrt(variance))

    @cached_property
    def _reached(self) -> Floats:
        """With intervals a life table ends too low, so the posterior's curves say where it ends."""
        if self.table.has_intervals:
            return TailPosterior(self.table, self.plateau_edge).reached
        return self.table.actuarial.survival[[self.plateau_edge]]

    def survival_at(self, time: float) -> float:
        """In the table as it stands, and no further than the `end`."""
        table, share = self.table, min(time, self.end) / self.table.end
        return float(np.interp(share, table.edges, table.actuarial.survival))

    @property
    def last_event_is_isolated(self) -> bool:
        """Whether so few were at risk of it that it alone moves survival markedly."""
        life, last = self.table.actuarial, self.table.by.max()
        step = life.survival[last - 1] - life.survival[last]
        marked = max(NEGLIGIBLE_CURE_DIFFERENCE, Z95 * self.error)
        return bool(life.events[last] < 1.5 and step > marked)

    @cached_property
    def _landmark_edge(self) -> int:
        """The last edge that has the late events after it, to the nearest event."""
        left, late = self.table.events_left, LATE_EVENT_SHARE * self.table.events_left[0]
        return int(np.flatnonzero(left >= max(late - 1, 0.5 * late)).max(initial=0))

    @cached_property
    def plateau_edge(self) -> int:
        """Where the plateau is read off, before too few are left at risk.

        It is the last edge at which the standard error of survival, allowing for one more event,
        is within twice that at the `landmark`.
        """
        table, life = self.table, self.table.actuarial
        first = max(self._landmark_edge + 1, int((table.edges == 0).sum()))
        survival = life.survival[first:]
        one_event = life.survival[first - 1 : -1] / np.maximum(life.at_risk[first:], 1)
        errors = np.hypot(survival * np.sqrt(life.variance[first:]), one_event)
        if table.has_intervals:  # then survival rests on those who were seen later, as Peto has it
            seen = np.cumsum(table.event_free[::-1])[::-1][first:].clip(1)
            errors = np.hypot(errors, survival * np.sqrt((1 - survival) / seen))
        return first - 1 + int(np.append(errors > 2 * errors[0], True).argmax())


class CureDraws(NamedTuple):
    """For each draw: which tail it has, survival at the end of follow-up, and the cure fraction."""

    tail: Ints
    level: Floats
    cure: Floats


@dataclass(frozen=True)
class FollowUp:
    """The posterior of the mean cure fraction. The cohorts' tails are paired by rank.

    Attributes
    ----------
    evidence
        What the covariates add: a row of cure fractions over the plateau, and one of weights.
    """

    each: tuple[Cohort, ...]
    cohorts: Cohorts = ONE_COHORT
    term: float = np.inf
    prior: CurePrior | None = None
    evidence: Floats | None = None
    _tails: list[TailPosterior] = field(default_factory=list, repr=False, compare=False)

    @property
    def tails(self) -> list[TailPosterior]:
        """They are found when first needed, and copies with other evidence share them."""
        if not self._tails:
            self._tails.extend(
                TailPosterior(one.table, one.plateau_edge, one.late_ratio, self.term)
                for one in self.each
            )
        return self._tails

    @property
    def plateau(self) -> float:
        return sum(one.share * one.plateau for one in self.each)

    @property
    def error(self) -> float:
        return float(np.linalg.norm([one.share * one.error for one in self.each]))

    @property
    def last_event_is_isolated(self) -> bool:
        return self.each[0].last_event_is_isolated

    @property
    def without_prior(self) -> "FollowUp":
        return self if self.prior is None else replace(self, prior=None)

    @cached_property
    def ratios(self) -> Floats:
        """Each tail's cure fraction over the plateau, rising."""
        weights = np.array([one.share * one.plateau for one in self.each]) / self.plateau
        return np.asarray(weights @ [one.ratios for one in self.tails])

    @cached_property
    def draws(self) -> CureDraws:
        """In order of their cure fraction."""
        ratios, plateau = self.ratios, self.plateau
        weights = (
            np.ones(POSTERIOR_DRAWS) if self.evidence is None else np.interp(ratios, *self.evidence)
        )
        centre, spread = special.logit(plateau), self.error / (plateau * (1 - plateau)) + 1e-12
        if self.prior is None:
            tail = systematic(weights)
            level = special.expit(centre + spread * special.ndtri(lattice(3)))
            order = np.argsort(level * ratios[tail], kind="stable")
            return CureDraws(tail[order], level[order], (level * ratios[tail])[order])
        # Each point of the prior is paired with each tail, which leaves the level no choice.
        cures, log_prior = self.prior.points
        levels = np.clip(cures[:, None] / np.maximum(ratios, 1e-300), 1e-12, 1 - 1e-12)
        logs = np.log(weights / (1 - levels)) - ((special.logit(levels) - centre) / spread) ** 2 / 2
        logs += (log_prior - np.log(cures))[:, None]
        cure, tail = np.divmod(systematic(special.softmax(logs).ravel()), POSTERIOR_DRAWS)
        return CureDraws(tail, levels[cure, tail], cures[cure])

    @property
    def no_cure(self) -> float:
        """The probability that nobody is cured."""
        return float(np.mean(self.draws.cure == 0))

    def limits(self, level: float = 0.95) -> tuple[float, float]:
        lower, upper = np.quantile(self.draws.cure, [0.5 - level / 2, 0.5 + level / 2])
        return float(lower), float(upper)

    def estimate(self, quantile: float | None = None) -> float:
        """The mean, or a quantile, given that some are cured, with the plateau as it was seen."""
        draws = self.draws
        cures = draws.cure if self.prior else self.plateau * self.ratios[draws.tail]
        some = np.maximum(cures[cures > 0] if cures.any() else cures, 1e-3 * self.plateau)
        return float(some.mean() if quantile is None else np.quantile(some, quantile))

    def still_to_come(self, cohort: int, since: float, tails: Ints) -> Floats:
        """The share of the events after a time that are later than each of the `times_after` it.

        It is that under the mean of each row of ``tails``.
        """
        times = times_after(since, self.term)
        survival = self.tails[cohort].survival(times[None])[tails].mean(axis=1)
        left = survival - survival[:, -1:]
        with np.errstate(all="ignore"):
            return np.asarray(np.where(left[:, :1] > 1e-12, left / left[:, :1], times == since))

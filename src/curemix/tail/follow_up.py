"""What follow-up says of the cure fraction: its posterior, and the verdict on whether it is known.

A cohort is a group, told apart by the covariates, that is followed for much less time than the
rest. Where the formulas let it have its own timing and its own cure fraction, the others say
nothing of its tail. So it gets a life table, and a posterior, of its own. `FollowUp` joins the
cohorts with any prior of the user's, and `Verdict` sets a model's estimate against that.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from curemix.arrays import Floats, Ints
from curemix.constants import (
    COHORT_FEWEST_SUBJECTS,
    COHORT_FOLLOW_UP_RATIO,
    COHORT_ROWS_PER_COLUMN,
    COHORT_SEARCH_ROWS,
    LATE_EVENT_SHARE,
    MOST_COHORTS,
    NEGLIGIBLE_CURE_DIFFERENCE,
    NEGLIGIBLE_UNSEEN_EVENT_SHARE,
    POSTERIOR_DRAWS,
)
from curemix.data.covariates import Covariates
from curemix.data.outcome import Outcome
from curemix.data.subsamples import evenly
from curemix.display import percent
from curemix.errors import InputError
from curemix.likelihood.curves import ONE_COHORT, Cohorts, times_after
from curemix.likelihood.incidence import Z95
from curemix.tail.actuarial import Grouped
from curemix.tail.posterior import TailPosterior, lattice, systematic

# A prior is tabulated at this many cure fractions, between its quantiles at this probability.
_PRIOR_POINTS, _PRIOR_TAIL = 1000, 1e-20
# How near to 0 or 1 they may come.
_PRIOR_EDGE = 1e-5


@dataclass(frozen=True)
class CurePrior:
    """A frozen distribution of `scipy.stats`, or a number that fixes the cure fraction."""

    given: Any

    @classmethod
    def of(cls, given: Any) -> Self | None:
        if given is None:
            return None
        prior = cls(given)
        if prior.is_fixed:
            is_share = 0 < given < 1
        else:
            is_share = hasattr(given, "kwds") and hasattr(given, "logpdf")
            is_share = is_share and given.cdf(1) - given.cdf(0) > 0.5
        if not is_share:
            raise InputError(
                "cure_prior takes a number between 0 and 1, such as 0.4, or a distribution of one, "
                f"such as scipy.stats.beta(8, 12); not {prior}. For no cure, use structure='none'."
            )
        return prior

    @property
    def is_fixed(self) -> bool:
        return isinstance(self.given, Real)

    @property
    def points(self) -> tuple[Floats, Floats]:
        """Cure fractions that are even in their log odds, and the log of the mass at each."""
        if self.is_fixed:
            return np.array([float(self.given)]), np.zeros(1)
        ends = self.given.ppf(_PRIOR_TAIL), self.given.isf(_PRIOR_TAIL)
        low, high = special.logit(np.clip(ends, _PRIOR_EDGE, 1 - _PRIOR_EDGE))
        cures = special.expit(np.linspace(low, high, _PRIOR_POINTS))
        return cures, self.log_density(cures)

    def log_density(self, cures: Floats | float) -> Floats:
        """Of the log odds of cure."""
        return np.asarray(self.given.logpdf(cures) + np.log(cures * (1 - cures)))

    def __str__(self) -> str:
        if not hasattr(self.given, "kwds"):
            return f"{self.given!r:.60}"
        named = (f"{name}={value}" for name, value in self.given.kwds.items())
        return f"{self.given.dist.name}({', '.join([*map(str, self.given.args), *named])})"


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
    for cut in longest - np.log(COHORT_FOLLOW_UP_RATIO) * np.arange(1, MOST_COHORTS):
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
        if table.has_intervals:  # add Peto's standard error, from those who were seen later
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
        # A cure fraction from the prior and a tail together fix survival at the end of follow-up.
        # Each such pair is weighted by the likelihood of that survival.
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


class Check(NamedTuple):
    check: str
    passed: bool
    reason: str


@dataclass(frozen=True)
class Verdict:
    """On a model's mean probability of cure, and its interval. A user's prior has no say in it.

    ``is_stated`` says that the interval takes the model's tail as true.
    """

    cure: float
    interval: tuple[float, float]
    follow_up: FollowUp
    converged: bool
    is_stated: bool = False

    @property
    def identified(self) -> bool:
        return all(check.passed for check in self.checks)

    @cached_property
    def checks(self) -> tuple[Check, Check, Check]:
        follow_up = self.follow_up.without_prior
        lower, upper = follow_up.limits()
        # Survival at the end is always a possible cure fraction: events may stop at any time.
        inside = lower <= self.cure <= max(upper, follow_up.plateau + Z95 * follow_up.error)
        agreement = (
            f"The model's estimate of {percent(self.cure)} is {'inside' if inside else 'outside'} "
            f"the range that follow-up supports, {percent(lower)} to {percent(upper)}."
        )
        if not self.converged:
            agreement = "The fit did not converge."
        none = percent(follow_up.no_cure) if follow_up.no_cure else "under 0.1%"
        return (
            Check("some are cured", lower > 0, f"The probability that nobody is cured is {none}."),
            _long_enough(follow_up),
            Check("the model agrees", inside and self.converged, agreement),
        )

    @property
    def sentences(self) -> tuple[str, ...]:
        """The answer, which is a range where the data cannot tell, and how far to trust it."""
        cure, (lower, upper) = percent(self.cure), map(percent, self.interval)
        some_cured, long_enough, agrees = self.checks
        under = ", under the stated tail" if self.is_stated else ""
        answer = f"Cure fraction: {cure} (95% interval {lower} to {upper}){under}."
        if self.identified:
            return answer, "Follow-up appears long enough, and the estimate agrees with it."
        between = f"The cure fraction is between {lower} and {upper} (95% interval)"
        if not self.converged:
            return f"{between}.", f"The fit did not converge, so do not rely on its {cure}."
        doubts = [] if some_cured.passed else [some_cured.reason]
        if not long_enough.passed and len(self.follow_up.each) > 1:
            doubts.append(long_enough.reason)
        if self.is_stated or self.follow_up.prior is not None:
            lower, upper = map(percent, self.follow_up.without_prior.limits())
            short = "" if long_enough.passed else " Follow-up is too short to say more."
            finding = f"The data alone put it between {lower} and {upper}.{short}"
            return answer, finding if agrees.passed else agrees.reason + short, *doubts
        between += "." if long_enough.passed else "; follow-up is too short to say more."
        if not agrees.passed:
            return f"{agrees.reason} Try another baseline or formula.", between, *doubts
        return between, f"The estimate of {cure} depends on what comes after follow-up.", *doubts


def _long_enough(follow_up: FollowUp) -> Check:
    """Whether, in each cohort, doubt about the tail adds little to the sampling error."""
    found = []
    for cohort, tail in zip(follow_up.each, follow_up.tails, strict=True):
        levels = np.maximum(cohort.plateau + cohort.error * special.ndtri(lattice(3)), 0)
        cures = levels * tail.ratios[np.sort(follow_up.draws.tail)]
        unseen = np.quantile(levels, 0.025) - np.quantile(cures, 0.025)
        if_rare = NEGLIGIBLE_UNSEEN_EVENT_SHARE * (1 - cohort.plateau)
        found.append((unseen, min(NEGLIGIBLE_CURE_DIFFERENCE, if_rare)))
    worst = int(np.argmax([unseen / allowed for unseen, allowed in found]))
    (unseen, allowed), cohort, lead = found[worst], follow_up.each[worst], "Events"
    if len(found) > 1:
        end = cohort.table.end
        lead = f"For the {cohort.share:.0%} who are followed to about {end:.3g}, events"
    reason = (
        f"{lead} after follow-up could lower the cure fraction by {100 * unseen:.1f} percentage "
        f"points beyond sampling error, {'within' if unseen <= allowed else 'above'} the threshold "
        f"of {100 * allowed:.1f}."
    )
    return Check("follow-up is long enough", bool(unseen <= allowed), reason)

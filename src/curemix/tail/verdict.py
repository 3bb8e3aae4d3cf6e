"""Whether the data identify a cure fraction, read off the posterior."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from curemix.display import percent
from curemix.likelihood.incidence import Z95
from curemix.tail.follow_up import NEGLIGIBLE_CURE_DIFFERENCE, FollowUp
from curemix.tail.posterior import lattice

# Follow-up is too short if it may have missed this share as many events again. Where events are
# rare that matters, even though it moves the cure fraction by little.
NEGLIGIBLE_UNSEEN_EVENT_SHARE = 0.25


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

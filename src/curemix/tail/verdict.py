"""How far a cure fraction can be trusted, judged against the follow-up range."""

from dataclasses import dataclass
from typing import NamedTuple

from curemix.display import percent
from curemix.tail.follow_up_range import FollowUp


class Check(NamedTuple):
    check: str
    passed: bool
    reason: str


@dataclass(frozen=True)
class Verdict:
    """On a model's mean probability of cure, and its interval."""

    cure: float
    interval: tuple[float, float]
    follow_up: FollowUp
    converged: bool

    @property
    def identified(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def checks(self) -> tuple[Check, Check, Check]:
        lower, upper = self.follow_up.limits()
        span, unseen = f"{percent(lower)} to {percent(upper)}", self.follow_up.unseen
        allowed = self.follow_up.most_unseen
        if lower > 0:
            cured = "No curve with nobody cured fits the later events."
        else:
            cured = "The later events fit a curve with nobody cured."
        length = (
            f"Events after follow-up could lower the cure fraction by {100 * unseen:.1f} points "
            f"beyond sampling error, and {100 * allowed:.1f} are allowed."
        )
        inside = self.follow_up.allows(self.cure)
        agreement = (
            f"The model's {percent(self.cure)} is {'inside' if inside else 'outside'} the {span} "
            "that follow-up allows."
        )
        return (
            Check("some are cured", lower > 0, cured),
            Check("follow-up is long enough", unseen <= allowed, length),
            Check(
                "the model agrees",
                inside and self.converged,
                agreement if self.converged else "The fit did not converge.",
            ),
        )

    @property
    def sentences(self) -> tuple[str, str]:
        """The answer, which is a range where the data cannot tell, and how far to trust it."""
        cure, (lower, upper) = percent(self.cure), map(percent, self.interval)
        between = f"The cure fraction is between {lower} and {upper} (95% interval)"
        some_cured, long_enough, agrees = self.checks
        if self.identified:
            return (
                f"Cure fraction: {cure} (95% interval {lower} to {upper}).",
                "Follow-up is long enough to tell, and the model agrees with it.",
            )
        if not self.converged:
            return f"{between}.", f"The fit did not converge, so do not rely on its {cure}."
        if not agrees.passed:
            short = "" if long_enough.passed else "; follow-up is too short to say more"
            return (
                f"{agrees.reason} Try another baseline or formula.",
                f"{between}{short}.",
            )
        if long_enough.passed and not some_cured.passed:
            return f"{between}; nobody need be cured.", f"This model's own figure is {cure}."
        return (
            f"{between}; follow-up is too short to say more.",
            f"This model's {cure} rests on the tail that it assumes.",
        )

"""What is to be fitted."""

from dataclasses import dataclass, replace
from typing import Self

from curemix.arrays import Bools, Floats, Ints
from curemix.core.protocols import Family
from curemix.core.structure import Mixture, NoCure, Structure
from curemix.data.covariates import Covariates
from curemix.data.outcome import Outcome
from curemix.errors import InputError
from curemix.families.royston_parmar import RoystonParmar
from curemix.latency.step import StepBaseline, Tail

NO_EVENTS = (
    "There are no events: every row is censored. Check the column that marks them: the event, or "
    "the intervals' upper end."
)


@dataclass(frozen=True)
class Hold:
    """A mean cure fraction that is taken from follow-up, and its standard error."""

    cure: float
    error: float = 0.0


@dataclass(frozen=True)
class Problem:
    """Data and a model's form, on plain arrays.

    Attributes
    ----------
    grouped
        Whether a step baseline takes an event as the interval since the event time before. If
        not, it takes Breslow's form.
    tail
        Where the model `has_tail`, None leaves it to the data.
    hold
        Fixes the mean cure fraction over the rows.
    offset
        Added to each row's incidence score.
    """

    outcome: Outcome
    covariates: Covariates
    baseline: Family | StepBaseline
    structure: Structure
    link: str = "logit"
    grouped: bool = True
    tail: Tail = None
    offset: Floats | None = None
    hold: Hold | None = None

    @property
    def has_cure(self) -> bool:
        return not isinstance(self.structure, NoCure)

    @property
    def has_tail(self) -> bool:
        """Whether the tail is ours to choose. A spline without a bend is the Weibull family."""
        baseline = self.baseline
        bends = isinstance(baseline, RoystonParmar) and len(baseline.predictors) > 2
        return self.has_cure and (bends or isinstance(baseline, StepBaseline))

    @property
    def tail_is_settled(self) -> bool:
        """Whether it can be fitted as it stands, with no look at follow-up."""
        is_step = isinstance(self.baseline, StepBaseline)
        return not self.has_tail or self.tail == "exponential" or (is_step and self.tail == "zero")

    @property
    def is_rank_based(self) -> bool:
        return self.baseline == StepBaseline("time")

    @property
    def is_plain(self) -> bool:
        """Whether a censored row's only unknown is its cure status, so that labels make sense."""
        unusual = set(self.outcome.special) - {"upper"}
        return isinstance(self.structure, Mixture) and not unusual

    def take(self, rows: Ints | Bools, weights: Floats | None = None) -> Self:
        """Some of the rows, with new weights if given."""
        return replace(
            self,
            outcome=self.outcome.take(rows, weights),
            covariates=self.covariates.take(rows),
            offset=None if self.offset is None else self.offset[rows],
        )

    def with_incidence(self, features: Floats, offset: Floats | None = None) -> Self:
        return replace(self, covariates=replace(self.covariates, incidence=features), offset=offset)

    def check(self) -> None:
        """Refuse, by name, data that cannot be fitted and combinations that do not work."""
        outcome = self.outcome
        if not outcome.event.any():
            raise InputError(NO_EVENTS)
        if outcome.event.all() and self.has_cure and outcome.expected_hazard is None:
            advice = "Check the event column"
            if outcome.upper is not None:
                advice = (
                    "Every row has an upper end, and so is an event. Leave it empty for a censored "
                    f"row, in place of a number such as {outcome.upper.max():.10g}"
                )
            raise InputError(
                f"There are no censored rows, so nobody can be cured. {advice}, or fit "
                "structure='none'."
            )
        if not outcome.end[outcome.event].any():
            raise InputError("Every event is at time 0, so there is no timing to model.")
        if isinstance(self.baseline, StepBaseline):
            name = "aft" if self.is_rank_based else "cox"
            if outcome.special:
                raise InputError(
                    f"baseline={name!r} does not take {outcome.special[0]}=. Use "
                    "baseline='spline', which is as flexible, or another parametric baseline."
                )
            if self.is_rank_based and not isinstance(self.structure, Mixture | NoCure):
                raise InputError(
                    f"baseline='aft' does not take the {self.structure.name} structure. Use "
                    "'cox', or a parametric baseline such as 'gengamma' for time ratios."
                )
        if self.covariates.shape.shape[1] and (
            isinstance(self.baseline, StepBaseline) or len(self.baseline.predictors) < 2
        ):
            raise InputError(
                "This baseline has no shape for shape= to act on. Use 'weibull' or 'spline'."
            )

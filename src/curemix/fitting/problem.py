"""What is to be fitted: the rows, the model's form, and anything that is held fixed."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self, TypeAlias

import numpy as np

from curemix.arrays import Bools, Floats, Ints
from curemix.data.covariates import Covariates, with_columns
from curemix.data.external import ExternalRows
from curemix.data.outcome import Outcome
from curemix.errors import InputError
from curemix.likelihood.protocols import USE_A_SPLINE, Baseline, Tail
from curemix.likelihood.structure import Structure
from curemix.tail.follow_up import CurePrior

# A learner starts from a plain regression only if it has at most this many columns, and two events
# for each. A wider one would be slow, and would overfit.
MOST_UNSHRUNK_COLUMNS = 300

TailChoice: TypeAlias = Tail | Literal["auto"]

NO_EVENTS = (
    "There are no events: every row is censored. Check the column that marks them: the event, or "
    "the intervals' upper end."
)


@dataclass(frozen=True)
class Hold:
    """A mean cure fraction that is taken from follow-up, and its standard error.

    With short follow-up, the likelihood cannot say how strata share that mean. So ``reached`` has,
    for each stratum, a prior guess at the cumulative hazard of the uncured by the end.
    """

    cure: float
    error: float = 0.0
    reached: tuple[float, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Problem:
    """Data and a model's form, on plain arrays.

    Attributes
    ----------
    grouped
        Whether a step baseline takes an event as the interval since the event time before. If
        not, it takes Breslow's form.
    tail
        "auto" leaves it to the posterior. Another can be imposed only on an open tail.
    hold
        Fixes the mean cure fraction over the rows.
    offset
        Added to each row's incidence score.
    external
        Outside counts. They add to the likelihood, but not to any mean over the rows.
    prior, term
        What the user knows: of the mean cure fraction, and when events must end.
    quantile
        Of the posterior, at which a bootstrap holds the cure fraction in place of its mean.
    """

    outcome: Outcome
    covariates: Covariates
    baseline: Baseline
    structure: Structure
    link: str = "logit"
    grouped: bool = True
    tail: TailChoice = None
    offset: Floats | None = None
    hold: Hold | None = None
    external: ExternalRows | None = None
    prior: CurePrior | None = None
    term: float = np.inf
    quantile: float | None = None

    @property
    def has_cure(self) -> bool:
        return self.structure.has_cure

    @property
    def has_tail(self) -> bool:
        """Whether a tail has to be chosen for it."""
        return self.has_cure and self.baseline.has_open_tail

    @property
    def imposed_tail(self) -> Tail:
        """None is imposed until the data have been asked."""
        return None if self.tail == "auto" else self.tail

    def take(self, rows: Ints | Bools, weights: Floats | None = None) -> Self:
        """Some of the rows, with new weights if given."""
        outcome, covariates = self.outcome.take(rows, weights), self.covariates.take(rows)
        offset = None if self.offset is None else self.offset[rows]
        return replace(self, outcome=outcome, covariates=covariates, offset=offset)

    def of_group(self, members: Ints, column: str, level: object) -> Self:
        """A group's rows, with only those external counts that are known to be of it."""
        external = self.external and self.external.of_group(column, level)
        return replace(self.take(members), external=external)

    def with_tail(self, tail: TailChoice) -> Self:
        """Under this tail. A named family that is given any keeps its own."""
        return replace(self, tail=tail if self.has_tail or tail == "auto" else None)

    def without_covariates(self) -> Self:
        none = np.empty((len(self.outcome), 0))
        return replace(self, covariates=Covariates(none, none, none))

    def with_columns(self, **matrices: Floats) -> Self:
        """With other matrices for some parts, as `with_columns` takes them."""
        return replace(self, covariates=with_columns(self.covariates, **matrices))

    def bears(self, columns: int) -> bool:
        """Whether there are events enough for a plain regression on so many columns."""
        return bool(columns <= min(self.outcome.event.sum() / 2, MOST_UNSHRUNK_COLUMNS))

    def with_incidence(self, features: Floats, offset: Floats | None = None) -> Self:
        return replace(self, covariates=replace(self.covariates, incidence=features), offset=offset)

    def scores(self, point: Floats) -> Floats:
        """Each row's incidence score, with the offset. A point begins with its coefficients."""
        features = self.covariates.incidence
        scores: Floats = point[0] + features @ point[1 : 1 + features.shape[1]]
        return scores if self.offset is None else scores + self.offset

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
        self.baseline.check(outcome, self.covariates, self.structure)
        if self.external is not None:
            self._check_external()

    def _check_external(self) -> None:
        subjects = self.outcome.subjects
        if not self.baseline.takes_external:
            self.baseline.refuse("external=", USE_A_SPLINE)
        if subjects.sampled or subjects.clusters is not None:
            raise InputError(
                "external= adds to a true likelihood, which sampling_weights= and cluster= do not "
                "give. Leave one of them out."
            )
        if self.covariates.episodes is not None:
            raise InputError(
                "external= does not go with covariates that change, or gaps in follow-up. Use one "
                "row a subject."
            )

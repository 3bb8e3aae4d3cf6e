"""What scores, plots, intervals and contrasts ask of anything that predicts cure and survival."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from curemix.arrays import Floats, Ints
from curemix.data.encoding import Encoder
from curemix.data.formulas.design import columns_used
from curemix.data.history import History
from curemix.data.paths import Paths
from curemix.data.rounding import Rounding
from curemix.data.sample import Sample, gather
from curemix.display import percent
from curemix.errors import InputError
from curemix.models.prediction import Predictions
from curemix.models.request import Request
from curemix.models.training_data import TrainingData
from curemix.models.uncertainty import Uncertainty
from curemix.tail.follow_up import FollowUp
from curemix.tail.verdict import Verdict

if TYPE_CHECKING:
    from curemix.models.fitted import FittedModel

# Up to this multiple of follow-up, models that fit the data hardly differ.
_NEAR = 1.25


class FittedCurves(Predictions, ABC):
    """Curves that are made of one fit, or of several to the same rows.

    A kind of curves writes the abstract members, and gets every ``predict_`` method.
    """

    @property
    @abstractmethod
    def members(self) -> "tuple[FittedModel, ...]":
        """The fits that these curves are made of."""

    @abstractmethod
    def evaluate(self, request: Request, quantity: str, times: Floats) -> Floats:
        """A row for each subject, NaN if it lacks a covariate, and a column for each time.

        ``quantity`` is "cure", "survival", "hazard", "cumulative_hazard", "restricted_mean" or
        "quantile", whose ``times`` are shares. They have one row for all subjects, or one each.
        The curves of a relative model are all-cause only if the request has a life table.
        A stack of draws has one more axis, in front.
        """

    @abstractmethod
    def uncertainty(self) -> Uncertainty:
        """Their own, with no bootstrap. If they have none, an `InputError` says what to do."""

    @property
    @abstractmethod
    def cure_fraction_(self) -> float:
        """The mean probability of cure over the training rows."""

    @property
    def _fitted(self) -> "FittedCurves":
        return self

    @property
    def events(self) -> tuple[Any, ...]:
        """The events that compete, if there is one for each of the `members`."""
        return ()

    @property
    def training(self) -> TrainingData:
        return self.members[0].data

    @property
    def encoders(self) -> list[Encoder]:
        """What reads the covariates."""
        return [one.encoder for one in self.members]

    @property
    def columns(self) -> list[str]:
        """The covariates that are read."""
        return list(dict.fromkeys(name for one in self.encoders for name in one.columns))

    @property
    def columns_read(self) -> list[str]:
        """The covariates, and the columns that any life table is matched by."""
        table = self.training.background
        return list(dict.fromkeys([*self.columns, *(table.columns if table else [])]))

    @property
    def has_cure(self) -> bool:
        return any(one.options.has_cure for one in self.members)

    @property
    def doubts_tail(self) -> bool:
        return any(one.doubts_tail for one in self.members)

    @property
    def converged_(self) -> bool:
        return all(one.fit.converged for one in self.members)

    @property
    def rounding(self) -> Rounding:
        """How the recorded times were read. The curves' own are the true ones."""
        return self.members[0].fit.curves.latency.rounding

    @property
    def follow_up(self) -> FollowUp | None:
        """What follow-up alone says of the cure fraction."""
        return self.members[0].fit.follow_up

    @property
    def steps(self) -> Floats:
        """The times at which the curves jump; none if they are smooth."""
        return np.unique(np.concatenate([one.curves.latency.breakpoints for one in self.members]))

    def cautions(self) -> list[str]:
        """What must be said wherever these curves are shown."""
        from curemix.models.summary import warning_sentences

        return [sentence for one in self.members for sentence in warning_sentences(one)]

    def tail_caution(self, reach: float) -> str:
        """What must be said of results up to this time, that take a doubtful tail as true."""
        follow_up, end = self.follow_up, self.training.end
        if follow_up is None or reach <= _NEAR * end:
            return ""
        lower, upper = follow_up.without_prior.limits()
        if Verdict(self.cure_fraction_, (lower, upper), follow_up, self.converged_).identified:
            return ""
        tails = "these models' tails" if len(self.members) > 1 else "this model's tail"
        return (
            f"The cure fraction is not identified: follow-up allows {percent(lower)} to "
            f"{percent(upper)}. Results after {self.training.roles.when(end)} take {tails} as "
            "true, so their intervals may be far too narrow. Take them from a fit with "
            "tail='auto', compare other models, or add long-term counts with external=."
        )

    def uncertainty_from(self, each: Sequence[Uncertainty]) -> Uncertainty:
        """Theirs, if that of each of the `members` is this."""
        (only,) = each
        return only

    def parameters_of(self, draws: Sequence["FittedCurves"]) -> pd.DataFrame:
        """A row for each draw, and a column for each parameter that they all have."""
        return pd.DataFrame(index=range(len(draws)))

    def survival_of(
        self, frame: pd.DataFrame, history: History | None = None
    ) -> Callable[[Floats, Ints | None], Floats]:
        """Survival as a function of a row of times, and of which of these rows; None is all."""

        def survival(times: Floats, rows: Ints | None) -> Floats:
            some = Paths(frame, history).take(slice(None) if rows is None else rows)
            return self.evaluate(Request(some.frame, history=some.history), "survival", times)

        return survival

    @property
    def imputes(self) -> bool:
        """Whether a row that lacks a covariate has a prediction."""
        return all(one.options.imputes for one in self.members)

    def sample(self, X: Any, y: Any = None, **outcome: Any) -> Sample:
        """The rows of a table that these curves can use, with their outcome."""
        if isinstance(X, Sample):
            return X
        frame, roles = self._new_rows(X), self.training.roles
        outcome = {role: source for role, source in outcome.items() if source is not None}
        if y is None and "time" not in outcome:
            if len(roles.names) < len(roles.columns):
                raise InputError(
                    "This model was fitted to arrays, not named columns, so give the outcome "
                    "again: as y, or with time= and event=."
                )
            outcome = {**dict(roles.columns), **outcome}
        if isinstance(event := outcome.get("event"), str) and ("event", event) in roles.columns:
            outcome.setdefault("event_value", roles.event_value)
            if outcome["event_value"] == roles.event_value:
                outcome.setdefault("censored", roles.censored or None)
        outcome.setdefault("drop_missing", roles.drop_missing)
        outcome.setdefault("trust", roles.trusted)
        outcome.setdefault("external", roles.external)
        if "expected_hazard" not in outcome:
            outcome.setdefault("background", roles.background)
        columns = columns_used(self.columns, frame)
        for options in (one.options for one in self.members):
            if not options.has_cure and options.incidence is not None:
                columns += columns_used(options.incidence, frame)
        sample = gather(frame, columns, y, imputed=columns if self.imputes else (), **outcome)
        if self.training.is_relative and sample.outcome.expected_hazard is None:
            raise InputError(
                "This model is of relative survival, so these rows need expected_hazard= too."
            )
        return sample


def curves_of(model: object) -> FittedCurves:
    """The curves behind whatever a user gave as a fitted model."""
    if not isinstance(model, Predictions):
        raise InputError(f"Expected a fitted CureModel, not a {type(model).__name__}.")
    return model._fitted

"""What scores, plots, intervals and contrasts ask of anything that predicts cure and survival."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from curemix.arrays import Floats
from curemix.data.formulas.design import columns_used
from curemix.data.rounding import Rounding
from curemix.data.sample import Sample, gather
from curemix.errors import InputError
from curemix.model.batches import Request
from curemix.model.prediction import Predictions
from curemix.model.training_data import TrainingData

if TYPE_CHECKING:
    from curemix.model.fitted import FittedModel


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
        """

    @property
    def _model(self) -> "FittedCurves":
        return self

    @property
    def training(self) -> TrainingData:
        return self.members[0].data

    @property
    def columns(self) -> list[str]:
        """The covariates that are read."""
        return list(dict.fromkeys(name for one in self.members for name in one.encoder.columns))

    @property
    def has_cure(self) -> bool:
        return any(one.options.has_cure for one in self.members)

    @property
    def converged_(self) -> bool:
        return all(one.fit.converged for one in self.members)

    @property
    def rounding(self) -> Rounding:
        """How the recorded times were read. The curves' own are the true ones."""
        return self.members[0].fit.curves.latency.rounding

    def survival_of(self, sample: Sample) -> Callable[[Floats], Floats]:
        """These rows' survival, as a function of a row of times."""
        return lambda times: self.evaluate(Request(sample.frame), "survival", times)

    def sample(self, X: Any, y: Any = None, **outcome: Any) -> Sample:
        """The rows of a table that these curves can use, with their outcome."""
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
        outcome.setdefault("drop_missing", roles.drop_missing)
        outcome.setdefault("trust", roles.trusted)
        columns = columns_used(self.columns, frame)
        for options in (one.options for one in self.members):
            if not options.has_cure and options.incidence is not None:
                columns += columns_used(options.incidence, frame)
        sample = gather(frame, columns, y, **outcome)
        if self.training.is_relative and sample.outcome.expected_hazard is None:
            raise InputError(
                "This model is of relative survival, so these rows need expected_hazard= too."
            )
        return sample


def curves_of(model: object) -> FittedCurves:
    """The curves behind whatever a user gave as a fitted model."""
    if not isinstance(model, Predictions):
        raise InputError(f"Expected a fitted CureModel, not a {type(model).__name__}.")
    return model._model

"""What every model that a user holds can do: summarise and save itself, and perhaps be fitted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from os import PathLike
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from curemix.data.columns import as_frame
from curemix.data.sample import Sample, gather
from curemix.errors import notify, prefixed
from curemix.models.competing import CompetingCurves
from curemix.models.curves import FittedModel
from curemix.models.fit import refuse_deciding_values
from curemix.models.prediction import AnyCurves, Predictions
from curemix.models.specification import Specification
from curemix.models.summary import Summary


class SavedModel(Predictions[AnyCurves]):
    """Curves that have a summary, and that can be saved."""

    @property
    def converged_(self) -> bool:
        return self._fitted.converged_

    def summary(self) -> Summary:
        """The fit in words and tables; print it, or show it in a notebook."""
        return Summary(self._fitted)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model to a file that `curemix.load` opens. It holds no rows."""
        from curemix.estimators.saved.archive import write_model

        write_model(self._fitted, path)


Scored = TypeVar("Scored", FittedModel, CompetingCurves)


class Estimator(SavedModel[Scored], BaseEstimator, ABC):  # type: ignore[misc]
    """A scikit-learn estimator, with a specification for each kind of event."""

    @abstractmethod
    def specifications(self) -> dict[Any, Specification]:
        """By event, as the options are now."""

    @abstractmethod
    def fit_curves(self, sample: Sample) -> Scored:
        """Fit to rows that are already checked, with no warning, and leave this model as it is."""

    def fitted_to(self, sample: Sample) -> Self:
        """A copy, fitted by `fit_curves`."""
        return self.of(self.fit_curves(sample))

    def _fit(self, X: Any, y: Any, outcome: Mapping[str, Any]) -> Self:
        each = self.specifications()
        frame, whole = as_frame(X), y is not None
        read = [(one.imputes, one.columns_needed(frame, whole=whole)) for one in each.values()]
        columns = [name for _, names in read for name in names]
        # A column keeps its gaps only if every model that reads it fills them.
        imputed = set(columns).difference(*(names for imputes, names in read if not imputes))
        sample = gather(frame, columns, y, events=list(each), imputed=imputed, **outcome)
        for_each_cause(refuse_deciding_values, each, sample)
        self._state = self.fit_curves(sample)
        notify(*self._state.cautions())
        return self

    def score(self, X: Any, y: Any = None, **outcome: Any) -> float:
        """The mean log score of these rows; larger is better.

        The outcome is ``y``, or is named as in `fit`, or is in the columns that `fit` was given.
        Right-censored rows are scored on cells of time that depend on the training outcome alone,
        so any two models can be compared. Late entry, intervals and background hazards are scored
        by their log-likelihood. With competing events, the score is of which came and when.
        """
        sample = self._fitted.sample(X, y, **outcome)
        return float(np.average(self._fitted.row_scores(sample), weights=sample.outcome.weights))

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    @property
    def _fitted(self) -> Scored:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._state


Result = TypeVar("Result")


def for_each_cause(
    function: Callable[[Specification, Sample], Result],
    specifications: Mapping[Any, Specification],
    sample: Sample,
) -> dict[Any, Result]:
    """Call it for each kind of event. If there are several, an error names the one at fault."""
    results, causes = {}, sample.causes
    for event, own in specifications.items():
        with prefixed(f"For {event!r}:") if len(causes) > 1 else nullcontext():
            results[event] = function(own, causes[event])
    return results

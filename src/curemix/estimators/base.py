"""What every model that a user holds can do: summarise and save itself, and perhaps be fitted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from os import PathLike
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from curemix.data.columns import as_frame
from curemix.data.sample import Sample, gather
from curemix.errors import notify, prefixed
from curemix.inference.bootstrap import uncertainty_of
from curemix.models.competing import CompetingCurves
from curemix.models.curves import FittedModel
from curemix.models.fit import refuse_deciding_values
from curemix.models.methods import methods_of
from curemix.models.pooled import PooledCurves
from curemix.models.prediction import AnyCurves, Predictions, curves_of, fitted_of
from curemix.models.specification import Specification
from curemix.models.summary import Summary
from curemix.models.table import Labels, Table, effects, journal_table


class SavedModel(Predictions[AnyCurves]):
    """Curves that have a summary, and that can be saved."""

    @property
    def converged_(self) -> bool:
        return self._fitted.converged_

    def summary(self) -> Summary:
        """The fit in words and tables; print it, or show it in a notebook."""
        return Summary(self._fitted)

    def table(self, labels: Labels = None, *, bootstrap: Any = None) -> Table:
        """The ratios as a journal prints them, with reference levels, counts and notes.

        Parameters
        ----------
        labels : dict, optional
            Text for columns and for levels, as ``{"sex": "Sex", ("sex", 0): "Female"}``.
        bootstrap : Bootstrap, optional
            Takes the intervals from its replicates.

        Returns
        -------
        DataFrame
            Of text. ``to_html`` and ``to_latex`` escape it, and add its ``notes``.
        """
        return journal_table(self._fitted, effects_of(self, labels, bootstrap))

    def methods(self, *, bootstrap: Any = None) -> str:
        """A paragraph for a paper on what was fitted and assumed, and then its references.

        Give the ``bootstrap`` if the intervals that you report are from one.
        """
        return methods_of(_reported(self, bootstrap), bootstrap and bootstrap.n)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model to a file that `curemix.load` opens. It holds no rows."""
        from curemix.estimators.saved.archive import write_model

        write_model(self._fitted, path)


def effects_of(model: object, labels: Labels, bootstrap: Any) -> pd.DataFrame:
    """The model's `effects`, with the intervals of any bootstrap."""
    own = _reported(model, bootstrap)
    return effects(own.leading, bootstrap.coefficients if bootstrap else own.coefficients_, labels)


def _reported(model: object, bootstrap: Any) -> FittedModel | PooledCurves:
    """Only one fit, or pooled ones, can be told as one regression. A bootstrap must be its own."""
    own = curves if isinstance(curves := curves_of(model), PooledCurves) else fitted_of(model)
    if bootstrap is not None:
        uncertainty_of(own, bootstrap)
    return own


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

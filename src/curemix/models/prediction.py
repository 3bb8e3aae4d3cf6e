"""A fitted model's predictions, labelled like the rows that they are for."""

from dataclasses import replace
from typing import Any, Generic, Self, TypeAlias, TypeVar, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.arrays import Floats
from curemix.errors import InputError
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.request import (
    Background,
    Request,
    as_shares,
    as_times,
    expected_function,
    expected_values,
    one_a_row,
    points_to_predict,
    terms_of,
)

AnyCurves = TypeVar("AnyCurves", bound=FittedCurves, covariant=True)
Expected: TypeAlias = ArrayLike | Background | None


class Predictions(Generic[AnyCurves]):
    """The prediction methods of `CureModel`, and of every other kind of curves.

    Each keeps the order and the labels of its rows, and gives NaN for a row that lacks a covariate.
    ``given`` says that a subject has been event-free until then: one time for all, one a row, or
    the name of a column. Times still count from the origin. ``uncured=True`` gives the curve among
    the uncured in place of the whole population's. A model with a life table gives survival from
    all causes, or with ``relative=True``, survival over the general population's.

    For a model fitted with ``subject=``, rows that have its subject and entry columns are paths of
    covariates. The result then has a row a subject, and each one's last values are held for ever.
    """

    _state: AnyCurves

    @classmethod
    def of(cls, curves: Any) -> Self:
        """The model that predicts by these curves."""
        model = cls.__new__(cls)
        model._state = curves
        return model

    @property
    def _fitted(self) -> AnyCurves:
        return self._state

    def predict(
        self, X: Any, *, given: ArrayLike | None = None, until: ArrayLike | None = None
    ) -> "pd.Series[float]":
        """The risk of ever having the event, which is 1 minus `predict_cure`.

        ``until`` ends the risk at an age, such as a loan's term: one for all, one a row, or the
        name of a column. Higher is worse, as scikit-survival's scorers expect.
        """
        if until is None:
            return (1 - self.predict_cure(X, given)).rename("risk")
        request = self._request(X, given)
        return 1 - self._series(request, "survival", terms_of(request, until), "risk")

    def predict_cure(self, X: Any, given: ArrayLike | None = None) -> "pd.Series[float]":
        """The probability that each subject is cured.

        Parameters
        ----------
        X : DataFrame or array
            A row for each subject.
        given : float, array-like or str, optional
            The time up to which the subject has been event-free.

        Returns
        -------
        Series
        """
        request = replace(self._request(X, given), life_table=None)
        return self._series(request, "cure", np.zeros((1, 1)), "cure")

    def predict_survival(
        self,
        X: Any,
        times: ArrayLike,
        *,
        given: ArrayLike | None = None,
        uncured: bool = False,
        relative: bool = False,
        expected_survival: Expected = None,
    ) -> pd.DataFrame:
        """The probability of being event-free at each time.

        Parameters
        ----------
        X : DataFrame or array
        times : float or array-like
        given : float, array-like or str, optional
            Survival is 1 up to this time.
        uncured : bool
            For the uncured alone, in place of everyone like the subject.
        relative : bool
            For a model fitted with ``background``: leaves out deaths from other causes.
        expected_survival : array-like or callable, optional
            For a model fitted with ``expected_hazard``, whose curves are relative: the general
            population's survival, which makes them all-cause. A function of time, or values that
            broadcast to the result (counted from ``given``, if there is one).

        Returns
        -------
        DataFrame
            A row for each subject, and a column for each time.
        """
        if expected_survival is None or callable(expected_survival):
            request = self._request(X, given, uncured, expected_survival, relative)
            return self._table(request, "survival", times)
        # The values are applied afterwards, so here the general population survives for ever.
        request = self._request(X, given, uncured, np.ones_like, relative)
        table = self._table(request, "survival", times)
        expected = expected_values(expected_survival, request.frame, table.shape[1])
        later = True if request.given is None else as_times(times, "times") > request.given
        table *= np.where(later, expected, 1.0)
        return table

    def predict_survival_at(
        self,
        X: Any,
        times: ArrayLike,
        *,
        given: ArrayLike | None = None,
        uncured: bool = False,
        relative: bool = False,
        expected_survival: Background | None = None,
    ) -> "pd.Series[float]":
        """Survival at each subject's own time: one a row, or the name of a column."""
        request = self._request(X, given, uncured, expected_survival, relative)
        name = "relative survival" if self._is_relative(request) else "survival"
        own = one_a_row(request.frame, times, "times")
        self._fitted.warn_of_lifetime(own)
        return self._series(request, "survival", own, name)

    def predict_cumulative_hazard(
        self,
        X: Any,
        times: ArrayLike,
        *,
        given: ArrayLike | None = None,
        uncured: bool = False,
        relative: bool = False,
        expected_survival: Background | None = None,
    ) -> pd.DataFrame:
        """Minus the log of `predict_survival`, laid out in the same way."""
        request = self._request(X, given, uncured, expected_survival, relative)
        return self._table(request, "cumulative_hazard", times)

    def predict_hazard(
        self,
        X: Any,
        times: ArrayLike,
        *,
        given: ArrayLike | None = None,
        uncured: bool = False,
        relative: bool = False,
    ) -> pd.DataFrame:
        """The rate of events among those still event-free, laid out like `predict_survival`.

        It needs a parametric baseline. With ``expected_hazard`` it is the excess hazard: add the
        general population's for all causes.
        """
        return self._table(self._request(X, given, uncured, None, relative), "hazard", times)

    def predict_quantile(
        self,
        X: Any,
        q: ArrayLike = 0.5,
        *,
        given: ArrayLike | None = None,
        uncured: bool = False,
        relative: bool = False,
        expected_survival: Background | None = None,
    ) -> pd.DataFrame:
        """The time by which a proportion ``q`` of such subjects have had the event.

        Without a life table, it is infinite where ``q`` exceeds the probability of being uncured.

        Returns
        -------
        DataFrame
            A row for each subject, and a column for each ``q``.
        """
        request = self._request(X, given, uncured, expected_survival, relative)
        return self._table(request, "quantile", q)

    def predict_restricted_mean(
        self,
        X: Any,
        times: ArrayLike,
        *,
        given: ArrayLike | None = None,
        uncured: bool = False,
        relative: bool = False,
        expected_survival: Background | None = None,
    ) -> pd.DataFrame:
        """The mean event-free time up to each horizon: the area under `predict_survival`.

        The time up to ``given`` is part of it. ``expected_survival`` is a function of time.
        """
        request = self._request(X, given, uncured, expected_survival, relative)
        if np.isinf(as_times(times, "times")).any():
            raise InputError(
                "A restricted mean needs a finite horizon: the cured never have the event."
            )
        return self._table(request, "restricted_mean", times)

    def _request(
        self,
        X: Any,
        given: ArrayLike | None,
        uncured: bool = False,
        expected: Background | None = None,
        relative: bool = False,
    ) -> Request:
        paths, training = self._fitted.paths(X), self._fitted.training
        if expected is not None:
            if relative:
                raise InputError("Give relative=True or expected_survival=, not both.")
            if not training.is_relative or training.background:
                raise InputError(
                    "expected_survival is for a model fitted with expected_hazard=. "
                    "This model's curves are all-cause already."
                )
            expected = expected_function(expected)
        table = training.life_table(relative=relative)
        since = None if given is None else one_a_row(paths.frame, given, "given")
        return Request(paths.frame, since, uncured, expected, paths.history, table)

    def _is_relative(self, request: Request) -> bool:
        return self._fitted.training.is_relative and not (request.background or request.life_table)

    def _series(self, request: Request, quantity: str, at: Floats, name: str) -> "pd.Series[float]":
        values = self._fitted.evaluate(request, quantity, at)
        return pd.Series(values[:, 0], index=request.frame.index, name=name, copy=False)

    def _table(self, request: Request, quantity: str, times: ArrayLike) -> pd.DataFrame:
        """The ``times`` of a quantile are its shares."""
        if quantity == "quantile":
            at = as_shares(times)
        else:
            self._fitted.warn_of_lifetime(at := points_to_predict(times))
        values = self._fitted.evaluate(request, quantity, at[None])
        axis, name = labelled(quantity, relative=self._is_relative(request))
        columns = pd.Index(np.atleast_1d(times), name=axis)
        table = pd.DataFrame(values, index=request.frame.index, columns=columns, copy=False)
        table.attrs["quantity"] = name
        return table


def labelled(quantity: str, *, relative: bool) -> tuple[str, str]:
    """What a result's times or shares are called, and its values."""
    name = quantity.replace("_", " ")
    axis = "q" if quantity in ("quantile", "time_to_cure") else "time"
    if not relative:
        return axis, name
    name = f"{'excess' if 'hazard' in name else 'relative'} {name}"
    return f"{axis} ({name})", name


def curves_of(model: object) -> FittedCurves:
    """The curves behind whatever a user gave as a fitted model."""
    if isinstance(model, FittedCurves):
        return model
    if not isinstance(model, Predictions):
        raise InputError(f"Expected a fitted CureModel, not a {type(model).__name__}.")
    return cast(FittedCurves, model._fitted)


def fitted_of(model: object) -> FittedModel:
    """The one fit behind a user's model, for what refits it or reads its coefficients."""
    if not isinstance(curves := curves_of(model), FittedModel):
        lead = f"Expected a fitted CureModel, not a {type(model).__name__}."
        example = f".models_[{curves.events[0]!r}]"
        curves.require_two_states(f"{lead} Give one event's model, such as {example}.")
        raise InputError(f"{lead} This needs a single fit: give one of its models_.")
    return curves

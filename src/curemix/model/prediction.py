"""A fitted model's predictions, labelled like the rows that they are for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from curemix.arrays import Floats
from curemix.data.encoding import Encoder
from curemix.data.outcome import require_same_index
from curemix.data.sample import as_frame
from curemix.errors import InputError, unknown
from curemix.fitting.result import Fit
from curemix.model.training_data import TrainingData
from curemix.prediction.curves import Subjects
from curemix.prediction.functionals import area, quantiles

Expected: TypeAlias = ArrayLike | Callable[[Floats], Floats] | None

# Rows are predicted a slice at a time, so that memory goes to the result and little else.
_SLICE_CELLS = 2**16
_SLICE_ROWS = 2**16


@dataclass(frozen=True)
class _Slice:
    """Some subjects, their times, and the time up to which they are known to be event-free."""

    subjects: Subjects
    times: Floats
    given: Floats | None

    @property
    def log_given(self) -> Floats:
        return np.zeros((1, 1)) if self.given is None else self.subjects.log_survival(self.given)

    def log_survival(self) -> Floats:
        result = self.subjects.log_survival(self.times)
        if self.given is None:
            return result
        later = np.where(np.isneginf(result), result, np.minimum(result - self.log_given, 0))
        return np.where(self.times <= self.given, 0.0, later)


class Predictions:
    """The prediction methods of `CureModel`.

    Each keeps the order and the labels of its rows, and gives NaN for a row that lacks a covariate.
    ``given`` says that a subject has been event-free until then: one time for all, one a row, or
    the name of a column. Times still count from the origin. ``uncured=True`` gives the curve among
    the uncured in place of the whole population's.
    """

    fit_: Fit
    encoder_: Encoder
    data_: TrainingData

    def predict(self, X: Any) -> "pd.Series[float]":
        """The probability of cure: `predict_cure`, under scikit-learn's name."""
        return self.predict_cure(X)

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

        def cure(part: _Slice) -> Floats:
            log_cured = part.subjects.share.log_cured.value
            return np.exp(np.where(np.isneginf(log_cured), -np.inf, log_cured - part.log_given))

        return (
            self._table(X, cure, 0.0, given, False, "cure").iloc[:, 0].clip(upper=1).rename("cure")
        )

    def predict_survival(
        self,
        X: Any,
        times: ArrayLike,
        *,
        given: ArrayLike | None = None,
        uncured: bool = False,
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
        expected_survival : array-like or callable, optional
            For a model fitted with ``expected_hazard``, whose curves are relative: the general
            population's survival, which makes them all-cause. A function of time, or values that
            broadcast to the result (counted from ``given``, if there is one).

        Returns
        -------
        DataFrame
            A row for each subject, and a column for each time.
        """
        background = self._background(expected_survival)

        def survival(part: _Slice) -> Floats:
            result = np.exp(part.log_survival())
            if callable(background):
                since = np.zeros((1, 1)) if part.given is None else part.given
                result = result * background(np.maximum(part.times, since)) / background(since)
            return result

        table = self._table(X, survival, times, given, uncured, "survival", background is not None)
        if background is None or callable(background):
            return table
        try:
            return table * np.broadcast_to(background, table.shape)
        except ValueError:
            raise InputError(
                f"expected_survival has shape {background.shape}, but the result {table.shape}."
            ) from None

    def predict_survival_at(
        self, X: Any, times: ArrayLike, *, given: ArrayLike | None = None, uncured: bool = False
    ) -> "pd.Series[float]":
        """Survival at each subject's own time: one a row, or the name of a column."""
        frame = as_frame(X)
        own = _one_a_row(frame, times, "times")
        values = self._evaluate(
            frame, lambda part: np.exp(part.log_survival()), own, given, uncured
        )
        return pd.Series(values[:, 0], index=frame.index, name="survival")

    def predict_cumulative_hazard(
        self, X: Any, times: ArrayLike, *, given: ArrayLike | None = None, uncured: bool = False
    ) -> pd.DataFrame:
        """Minus the log of `predict_survival`, laid out in the same way."""
        return self._table(
            X, lambda part: 0.0 - part.log_survival(), times, given, uncured, "cumulative hazard"
        )

    def predict_hazard(
        self, X: Any, times: ArrayLike, *, given: ArrayLike | None = None, uncured: bool = False
    ) -> pd.DataFrame:
        """The rate of events among those still event-free, laid out like `predict_survival`.

        It needs a parametric baseline. With ``expected_hazard`` it is the excess hazard.
        """

        def hazard(part: _Slice) -> Floats:
            result = part.subjects.hazard(part.times)
            return result if part.given is None else np.where(part.times < part.given, 0.0, result)

        return self._table(X, hazard, times, given, uncured, "hazard")

    def predict_quantile(
        self, X: Any, q: ArrayLike = 0.5, *, given: ArrayLike | None = None, uncured: bool = False
    ) -> pd.DataFrame:
        """The time by which a share ``q`` of such subjects have had the event.

        It is infinite where ``q`` exceeds the probability of being uncured: that many never do.

        Returns
        -------
        DataFrame
            A row for each subject, and a column for each ``q``.
        """
        shares = _times(q, "q")
        if ((shares <= 0) | (shares >= 1)).any():
            raise InputError(f"q must lie between 0 and 1, not {q!r}.")

        def quantile(part: _Slice) -> Floats:
            times = quantiles(part.subjects, np.log1p(-part.times) + part.log_given)
            return times if part.given is None else np.maximum(times, part.given)

        return self._table(X, quantile, q, given, uncured, "quantile").rename_axis(columns="q")

    def predict_restricted_mean(
        self,
        X: Any,
        times: ArrayLike,
        *,
        given: ArrayLike | None = None,
        uncured: bool = False,
        expected_survival: Callable[[Floats], Floats] | None = None,
    ) -> pd.DataFrame:
        """The mean event-free time up to each horizon: the area under `predict_survival`.

        The time up to ``given`` is part of it. ``expected_survival`` is a function of time.
        """
        background = self._background(expected_survival)
        if not (background is None or callable(background)):
            raise InputError("For a restricted mean, expected_survival must be a function of time.")
        if np.isinf(_times(times, "times")).any():
            raise InputError(
                "A restricted mean needs a finite horizon: the cured never have the event."
            )

        def mean(part: _Slice) -> Floats:
            since = np.zeros((1, 1)) if part.given is None else part.given
            log_scale = part.log_given + (0 if background is None else np.log(background(since)))
            log_scale = np.where(np.isneginf(log_scale), 0.0, log_scale)
            horizons = [(np.minimum(since, end), end) for end in part.times.T[:, :, None]]
            return np.hstack(
                [
                    start + area(part.subjects, start, end, log_scale, background)
                    for start, end in horizons
                ]
            )

        all_cause = background is not None
        return self._table(X, mean, times, given, uncured, "restricted mean", all_cause, cost=100)

    def _require_fitted(self) -> None:
        if "fit_" not in vars(self):
            raise NotFittedError("This CureModel is not fitted yet. Call fit first.")

    def _background(self, expected: Expected) -> Floats | Callable[[Floats], Floats] | None:
        self._require_fitted()
        if expected is not None and "expected_hazard" not in self.data_.special:
            raise InputError(
                "expected_survival is for a model fitted with expected_hazard=. "
                "This model's curves are all-cause already."
            )
        if expected is None or callable(expected):
            return expected
        values = np.asarray(expected, dtype=float)
        if ((values < 0) | (values > 1)).any():
            raise InputError("expected_survival must lie between 0 and 1.")
        return values

    def _table(
        self,
        X: Any,
        function: Callable[[_Slice], Floats],
        times: ArrayLike,
        given: ArrayLike | None,
        uncured: bool,
        quantity: str,
        all_cause: bool = False,
        cost: int = 1,
    ) -> pd.DataFrame:
        frame = as_frame(X)
        values = self._evaluate(frame, function, _times(times, "times")[None], given, uncured, cost)
        relative = "expected_hazard" in self.data_.special and not all_cause
        if relative:
            quantity = f"{'excess' if 'hazard' in quantity else 'relative'} {quantity}"
        columns = pd.Index(np.atleast_1d(times), name=f"time ({quantity})" if relative else "time")
        table = pd.DataFrame(values, index=frame.index, columns=columns, copy=False)
        table.attrs["quantity"] = quantity
        return table

    def _evaluate(
        self,
        frame: pd.DataFrame,
        function: Callable[[_Slice], Floats],
        times: Floats,
        given: ArrayLike | None,
        uncured: bool,
        cost: int = 1,
    ) -> Floats:
        """Fill a result slice by slice. ``times`` has one row for all subjects, or one each."""
        self._require_fitted()
        since = None if given is None else _one_a_row(frame, given, "given")
        result = np.empty((len(frame), times.shape[1]))
        size = max(1, _SLICE_CELLS // max(1, times.shape[1], cost))
        for first in range(0, len(frame) or 1, _SLICE_ROWS):
            covariates = self.encoder_.encode(frame.iloc[first : first + _SLICE_ROWS])
            matrices = covariates.incidence, covariates.latency, covariates.shape
            missing = np.isnan(np.hstack([matrix[:, :1] for matrix in matrices])).any(axis=1)
            for matrix in matrices:
                matrix[missing] = 0.0
            for start in range(0, len(covariates), size):
                some = covariates.take(slice(start, start + size))
                rows = slice(first + start, first + start + len(some))
                own_times = times if len(times) == 1 else times[rows]
                own_given = since if since is None or len(since) == 1 else since[rows]
                with np.errstate(all="ignore"):
                    subjects = self.fit_.curves.of(some, uncured=uncured)
                    values = function(_Slice(subjects, own_times, own_given))
                unknown_times = np.isnan(own_times + (0 if own_given is None else own_given))
                result[rows] = np.where(unknown_times, np.nan, values)
            result[first : first + len(missing)][missing] = np.nan
        return result


def _times(values: ArrayLike, name: str, *, gaps: bool = False) -> Floats:
    try:
        times = np.atleast_1d(np.asarray(values, dtype=float))
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers, not {values!r:.60}.") from None
    if times.ndim > 1:
        raise InputError(f"{name} must be one number or a flat list, not of shape {times.shape}.")
    if (wrong := (times < 0) | (np.isnan(times) & (not gaps))).any():
        raise InputError(f"{name} must be 0 or more, but holds {times[wrong][0]}.")
    return times


def _one_a_row(frame: pd.DataFrame, values: ArrayLike, name: str) -> Floats:
    """A column of times, or a single cell if one time serves all rows."""
    if isinstance(values, str):
        if values not in frame.columns:
            raise unknown("column", values, frame.columns)
        values = frame[values]
    if isinstance(values, pd.Series):
        require_same_index(frame.index, values.index, name)
    times = _times(values, name, gaps=np.ndim(values) > 0)
    if np.ndim(values) and len(times) != len(frame):
        raise InputError(f"{name} has {len(times):,} values, but there are {len(frame):,} rows.")
    return times[:, None]

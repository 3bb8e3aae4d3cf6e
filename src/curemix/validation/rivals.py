"""Other libraries' survival models, fitted and asked for their curves in their own ways."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from inspect import signature
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from curemix.arrays import Floats
from curemix.data.formulas.design import columns_used
from curemix.data.formulas.levels import Preparation, indicator_name
from curemix.data.sample import Sample
from curemix.data.subsamples import slices
from curemix.errors import InputError

_PREDICTORS = ("predict_survival", "predict_survival_function", "survival_function_at_times")
_NUMBERS_ONLY = {"sksurv", "lifelines"}
_WEIGHT_ARGUMENTS = {"sample_weight", "weights_col", "weights"}
_TIME, _EVENT, _WEIGHT = "_time", "_event", "_weight"
_CURVES_AT_ONCE = 1000
# How far a curve may rise, or leave 0 to 1, by the rounding of single precision.
_CURVE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Rival:
    """A model that is no `CureModel`, and the columns that it is given.

    One that takes only numbers learns in `fit` each category's ``levels``, the ``fills`` for
    missing values, and the groups of columns whose ``gaps`` share an indicator.
    """

    estimator: Any
    columns: list[str]
    levels: dict[str, list[Any]] = field(default_factory=dict)
    fills: dict[str, Any] = field(default_factory=dict)
    gaps: Sequence[tuple[str, ...]] = ()

    def fit(self, sample: Sample) -> Self:
        """A fitted copy."""
        estimator, outcome = clone(self.estimator, safe=False), sample.outcome
        arguments = signature(estimator.fit).parameters
        weights = None if (outcome.weights == 1).all() else outcome.weights
        rows = np.arange(len(sample))
        if weights is not None and not arguments.keys() & _WEIGHT_ARGUMENTS:
            if outcome.subjects.sampled or not np.allclose(weights, np.round(weights)):
                raise InputError("Its fit takes no weights, and these are not whole frequencies.")
            rows, weights = np.repeat(rows, np.round(weights).astype(np.intp)), None
        frame, time, event = sample.frame.iloc[rows], outcome.time[rows], outcome.event[rows]
        fitted = self._coded(sample) if self._takes_only_numbers else self
        table = fitted._table(frame)
        if "duration_col" in arguments:
            weighting = {} if weights is None else {_WEIGHT: weights}
            table = table.assign(**{_TIME: time, _EVENT: event}, **weighting)
            estimator.fit(table, _TIME, _EVENT, weights_col=_WEIGHT if weighting else None)
        elif "durations" in arguments:
            estimator.fit(time, event, weights=weights)
        else:
            y = np.empty(len(rows), dtype=[("event", bool), ("time", float)])
            y["event"], y["time"] = event, time
            estimator.fit(table, y, **({} if weights is None else {"sample_weight": weights}))
        # lifelines' Cox model and a grid search have no method of prediction until they are fitted.
        estimator = getattr(estimator, "best_estimator_", estimator)
        if not any(hasattr(estimator, method) for method in _PREDICTORS):
            raise InputError("It has neither predict_survival nor predict_survival_function.")
        return replace(fitted, estimator=estimator)

    @property
    def _takes_only_numbers(self) -> bool:
        """A pipeline, or a user's class, codes its own categories and fills its own gaps."""
        searched = getattr(self.estimator, "estimator", self.estimator)
        libraries = {kind.__module__.partition(".")[0] for kind in type(searched).__mro__}
        return not libraries.isdisjoint(_NUMBERS_ONLY)

    def _coded(self, sample: Sample) -> Self:
        """A copy with the levels and imputed values of these training rows, as a cure model has."""
        preparation, levels, numbers, fills = Preparation(sample.outcome.weights), {}, {}, {}
        for name in self.columns:
            if pd.api.types.is_numeric_dtype(column := sample.frame[name]):
                numbers[name] = column.to_numpy(dtype=float, na_value=np.nan)
                fills[name] = preparation.fill(name, numbers[name], is_code=False)
            else:
                codes, distinct = pd.factorize(column, sort=True)
                levels[name], numbers[name] = distinct.tolist(), np.where(codes < 0, np.nan, codes)
                fills[name] = distinct[int(preparation.fill(name, numbers[name], is_code=True))]
        return replace(self, levels=levels, fills=fills, gaps=preparation.gap_groups(numbers))

    def _table(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A level that training lacked is taken as the first, as a regression's would be."""
        made = {
            indicator_name(names): frame[list(names)].isna().to_numpy().mean(axis=1)
            for names in self.gaps
        }
        for name, fill in self.fills.items():
            gaps = frame[name].isna().to_numpy()
            if name not in self.levels and gaps.any():
                made[name] = frame[name].to_numpy(dtype=float, na_value=fill)
            for level in self.levels.get(name, [])[1:]:
                own = (frame[name] == level).to_numpy(dtype=float, na_value=0.0)
                made[f"{name}[{level}]"] = np.where(gaps, level == fill, own)
        table = frame[[name for name in self.columns if name not in self.levels]]
        return (table.assign(**made) if made else table).reset_index(drop=True)

    def survival(self, frame: pd.DataFrame, times: Floats) -> Floats:
        """A row for each subject, and a column for each of these rising times."""
        table = self._table(frame)
        batches = slices(len(table), _CURVES_AT_ONCE)
        survival = np.vstack([self._curves(table[some], times) for some in batches])
        outside = np.abs(survival - survival.clip(0, 1))
        if (outside > _CURVE_TOLERANCE).any() or (np.diff(survival) > _CURVE_TOLERANCE).any():
            raise InputError("Its predictions are not survival curves, which fall from 1 toward 0.")
        return survival

    def _curves(self, table: pd.DataFrame, times: Floats) -> Floats:
        model, shape = self.estimator, (len(table), len(times))
        if hasattr(model, "predict_survival"):
            curves = model.predict_survival(table, times)
        elif not hasattr(model, "predict_survival_function"):
            curves = np.broadcast_to(model.survival_function_at_times(times), shape)
        elif "times" in signature(model.predict_survival_function).parameters:
            curves = model.predict_survival_function(table, times=times)
            if isinstance(curves, pd.DataFrame):  # lifelines': a row a time, subjects by stratum
                curves = curves[table.index].T
        else:
            curves = [_at(curve, times) for curve in model.predict_survival_function(table)]
        if np.shape(curves) != shape:
            raise InputError(
                f"Its survival for {shape[0]:,} subjects at {shape[1]} times has the shape "
                f"{np.shape(curves)}, not a row a subject and a column a time."
            )
        return np.asarray(curves, dtype=float)


def _at(curve: Any, times: Floats) -> Any:
    """scikit-survival's steps refuse a time past the last, and start below 1 before the first."""
    if not hasattr(curve, "x"):
        return curve(times)
    return np.append(1.0, curve.a * curve.y + curve.b)[np.searchsorted(curve.x, times, "right")]


def read_rival(name: str, given: Any, frame: pd.DataFrame, usual: Sequence[str]) -> Rival:
    """``given`` is a model, which gets the ``usual`` columns, or a model and its own columns."""
    estimator, columns = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
    if isinstance(estimator, type) or not hasattr(estimator, "fit"):
        raise InputError(
            f"Model {name!r} must be a CureModel, or another object with a fit method; "
            f"not {estimator!r:.60}."
        )
    columns = [columns] if isinstance(columns, str) else columns
    return Rival(estimator, list(usual) if columns is None else columns_used(columns, frame))

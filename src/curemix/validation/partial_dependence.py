"""Partial dependence: the mean probability of cure, with a covariate or two set for everyone."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.arrays import Floats
from curemix.data.columns import as_frame, as_numbers
from curemix.data.formulas.design import columns_used
from curemix.data.paths import first_rows
from curemix.data.subsamples import slices
from curemix.errors import InputError, listing, notify, unknown
from curemix.estimators.cure_model import CureModel
from curemix.inference.means import representatives
from curemix.models.curves import FittedModel
from curemix.models.prediction import fitted_of

# Past this many rows times points of the grid, representative rows stand for the rest, for speed.
DEPENDENCE_PREDICTIONS = 100_000
# But never fewer rows than this, so that a fine grid does not make the mean noisy.
DEPENDENCE_FEWEST_ROWS = 400
_DEFAULT_GRID_POINTS = 21
_MOST_GRID_POINTS = 10_000
_DEPENDENCE_BATCH_CELLS = 2**20


def partial_dependence(
    model: CureModel,
    data: Any,
    covariate: str | tuple[str, str] | list[str],
    second: str | None = None,
    *,
    values: Mapping[str, ArrayLike] | None = None,
) -> "pd.Series[float] | pd.DataFrame":
    """The mean probability of cure, had every subject the same value of a covariate, or of two.

    Parameters
    ----------
    model : CureModel
        Fitted, with any incidence.
    data : DataFrame or array
        The subjects to average over. Where rows times points of the grid exceed 100,000, a fixed
        sample serves. No outcome is needed, but the column that weighted the fit is used if it is
        there.
    covariate, second : str
        Columns that the model reads. A pair may also be given as one list.
    values : dict, optional
        The values to set, by column. By default they are a category's levels, the values of a
        number that takes 21 or fewer, or else 21 points from its 5th to its 95th percentile.

    Returns
    -------
    Series or DataFrame
        Indexed by the first covariate's values. A second one's are the columns.
    """
    fitted = fitted_of(model)
    if not fitted.has_cure:
        raise InputError("This model has no cure fraction, so none depends on a covariate.")
    names = [covariate] if isinstance(covariate, str) else list(covariate)
    names += [] if second is None else [second]
    if len(names) not in (1, 2) or len(set(names)) < len(names):
        raise InputError(f"Give one covariate or two different ones, not {listing(names)}.")
    values = values or {}
    for name in names:
        if name not in fitted.columns:
            raise unknown("covariate in the model called", name, fitted.columns)
    for name in values.keys() - set(names):
        raise InputError(f"values= has {name!r}, which is not among {listing(names)}.")
    frame, weights = _complete_rows(fitted, data, names)
    axes = [
        pd.Index(np.ravel(values[name]) if name in values else _grid(fitted, frame[name], weights))
        for name in names
    ]
    if not 0 < np.prod([len(axis) for axis in axes]) <= _MOST_GRID_POINTS:
        raise InputError(
            f"The grid must have from 1 to {_MOST_GRID_POINTS:,} points. Give values=."
        )
    grid = pd.MultiIndex.from_product(axes, names=names).to_frame(index=False)
    if len(frame) > (most := max(DEPENDENCE_FEWEST_ROWS, DEPENDENCE_PREDICTIONS // len(grid))):
        frame = frame.iloc[representatives(_cure(fitted, frame), weights, most)]
        weights = np.ones(most)
    means = []
    for batch in slices(len(grid), max(1, _DEPENDENCE_BATCH_CELLS // frame.size)):
        points = grid.iloc[batch]
        rows = frame.iloc[np.tile(np.arange(len(frame)), len(points))].reset_index(drop=True)
        for name in names:
            rows[name] = points[name].to_numpy().repeat(len(frame))
        means.append(_cure(fitted, rows).reshape(len(points), -1) @ weights / weights.sum())
    cure, index = np.concatenate(means), axes[0].rename(names[0])
    if len(names) == 1:
        return pd.Series(cure, index, name="cure")
    return pd.DataFrame(cure.reshape(len(index), -1), index, axes[1].rename(names[1]))


def _complete_rows(model: FittedModel, data: Any, names: list[str]) -> tuple[pd.DataFrame, Floats]:
    """The rows that have every covariate, with their weights."""
    frame = first_rows(as_frame(data), model.training.roles, ())
    read = model.columns if model.curves.term < np.inf else model.encoder.incidence.design.columns
    columns = columns_used([*read, *names], frame)
    weights = model.training.roles.weights_in(frame)
    missing = frame[[] if model.options.imputes else columns].isna()
    lacking = missing.any(axis="columns").to_numpy()
    complete = ~lacking & (weights > 0)
    if not complete.any():
        raise InputError(f"No row has a value in each of {listing(columns)}.")
    if lacking.any():
        gaps = listing(missing.columns[missing.any()])
        message = f"{lacking.sum():,} of {len(frame):,} rows left out for missing values in {gaps}."
        notify(message)
    return frame.loc[complete, columns], weights[complete]


def _grid(model: FittedModel, column: "pd.Series[Any]", weights: Floats) -> Any:
    for part in model.encoder.parts:
        if levels := part.design.levels.get(str(column.name)):
            return list(levels)
    numbers = as_numbers(column)
    numbers, weights = numbers[seen := ~np.isnan(numbers)], weights[seen]
    if len(distinct := np.unique(numbers)) <= _DEFAULT_GRID_POINTS:
        return distinct
    low, high = np.quantile(numbers, [0.05, 0.95], weights=weights, method="inverted_cdf")
    if low == high:
        low, high = distinct[0], distinct[-1]
    return np.linspace(low, high, _DEFAULT_GRID_POINTS)


def _cure(model: FittedModel, frame: pd.DataFrame) -> Floats:
    with np.errstate(all="ignore"):
        # Whoever reaches no_events_after= is cured, so cure then depends on the latency too.
        if model.curves.term < np.inf:
            return np.ravel(model.curves.cure(model.encoder.encode(frame)))
        features = model.encoder.incidence.matrix(frame)
        return np.exp(model.curves.incidence.share(features).log_cured.value[:, 0])

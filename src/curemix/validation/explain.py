"""What predictions owe to each covariate: Shapley values for a subject, and partial dependence."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from curemix.arrays import Bools, Floats, Ints
from curemix.data.columns import as_frame, as_numbers
from curemix.data.formulas.design import columns_used
from curemix.data.history import History
from curemix.data.outcome_columns import as_values
from curemix.data.paths import first_rows
from curemix.data.sample import events_meant
from curemix.data.subsamples import slices
from curemix.errors import InputError, listing, notify, prefixed, unknown
from curemix.estimators.cure_model import CureModel
from curemix.inference.means import representatives, typical_subject
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.prediction import curves_of, fitted_of
from curemix.models.request import Request, as_times

# Shapley values are exact for up to this many columns. Each further one doubles the cost.
MOST_EXACT_SHAPLEY_COLUMNS = 10
# And only while the subsets of columns, times the background's rows, are at most this many.
MOST_EXACT_SHAPLEY_PREDICTIONS = 2**15
# Otherwise they are estimated from random orders of the columns, at about this many predictions
# for each subject.
SAMPLED_SHAPLEY_PREDICTIONS = 2**10
# A larger background is represented by this many of its rows, since the cost grows with each.
SHAPLEY_BACKGROUND_ROWS = 128
# However many the columns, this many random orders are used, so that no one order decides.
FEWEST_SHAPLEY_ORDERS = 4
# Past this many rows times points of the grid, representative rows stand for the rest, for speed.
DEPENDENCE_PREDICTIONS = 100_000
# But never fewer rows than this, so that a fine grid does not make the mean noisy.
DEPENDENCE_FEWEST_ROWS = 400
# The default grid of a numeric covariate, fine enough to draw as a smooth curve.
DEPENDENCE_GRID_POINTS = 21
_MOST_GRID_POINTS = 10_000
# The most cells in a table of made-up rows that is predicted at once.
_CELLS_AT_ONCE = 2**20

Predict = Callable[..., Floats]


@dataclass(frozen=True)
class Coalitions:
    """The coalitions of columns on which Shapley values are computed, for every subject alike.

    Each has the subject's own values in its columns, and a background row's in the rest.

    Attributes
    ----------
    ranks, order, size
        A coalition takes from the subject the columns whose rank in its order is below its size.
    background
        Each coalition's row of the background.
    before, after, weights
        For each column, the pairs of coalitions that differ in it alone, and each pair's weight.
    """

    ranks: Ints
    order: Ints
    size: Ints
    background: Ints
    before: Ints
    after: Ints
    weights: Floats

    def own(self, coalitions: slice) -> Bools:
        """Column by coalition: whether the value is the subject's."""
        return np.asarray(self.size[coalitions] > self.ranks[self.order[coalitions]].T)

    def contributions(self, predictions: Floats) -> Floats:
        """From predictions by subject and coalition, contributions by subject and column."""
        rows = np.ascontiguousarray(predictions.T)  # contiguous rows are quick to index
        weights = np.broadcast_to(self.weights, self.before.shape)
        pairs = zip(weights, self.before, self.after, strict=True)
        return np.column_stack([own @ (rows[after] - rows[before]) for own, before, after in pairs])


def _every_subset(columns: int, shares: Floats) -> Coalitions:
    """For exact Shapley values. ``shares`` weigh the background's rows."""
    background, subset = np.divmod(np.arange(len(shares) << columns), 1 << columns)
    bits = 1 << np.arange(columns)
    lacks = np.arange(1 << columns)[:, None] & bits == 0
    before = np.array([np.flatnonzero(subset & bit == 0) for bit in bits])
    sizes = (~lacks).sum(axis=1)[subset[before]]
    weights = shares[background[before]] / (columns * special.comb(columns - 1, sizes))
    ranks, size = lacks.astype(np.intp), np.ones_like(subset)
    return Coalitions(ranks, subset, size, background, before, before + bits[:, None], weights)


def _some_orders(columns: int, shares: Floats) -> Coalitions:
    """Antithetic permutation sampling: reversing each order makes two-way effects exact.

    Along any order the steps add up to the subject's prediction less the background row's.
    """
    wanted = max(FEWEST_SHAPLEY_ORDERS, SAMPLED_SHAPLEY_PREDICTIONS // (2 * columns))
    turns = -(-wanted // len(shares))
    forward = np.tile(np.arange(columns), (turns * len(shares), 1))
    forward = np.random.default_rng(0).permuted(forward, axis=1)
    ranks = np.vstack([forward, columns - 1 - forward])
    row = np.arange(len(ranks)) % len(shares)
    order, size = np.divmod(np.arange(len(ranks) * (columns + 1)), columns + 1)
    before = ranks.T + (columns + 1) * np.arange(len(ranks))
    weights = shares[row] / (2 * turns)
    return Coalitions(ranks, order, size, row[order], before, before + 1, weights)


def explain(
    model: Any, rows: Any, time: float | None = None, *, cause: Any = None, background: Any = None
) -> pd.DataFrame:
    """Each covariate's contribution to each subject's probability of cure, or risk by a time.

    The contributions are Shapley values, in points of probability, of the columns as you gave
    them. They are exact for up to 10 columns, or 8 with the largest background. Past that they
    are averaged over a fixed sample of orders, and still add up exactly.

    Parameters
    ----------
    model : CureModel or CompetingEvents
        Fitted or loaded, of any kind.
    rows : DataFrame or array
        The subjects to explain. One's result does not depend on the others.
    time : float, optional
        Explains the risk of the event by then, 1 minus survival, in place of cure.
    cause : optional
        Of competing events, the one whose risk is explained: by ``time``, or else ever. A list
        pools several.
    background : DataFrame or array, optional
        The subjects to compare with; of more than 128, that many stand for the rest. By default
        it is one typical training subject, with each number at its mean, and each category or
        two-valued number at its commonest.

    Returns
    -------
    DataFrame
        A row a subject, a column a covariate, and last ``baseline``, the background's mean
        prediction. So each row sums to that subject's prediction, or is NaN if there is none.
        ``attrs`` has the ``quantity``, whether it is ``exact``, and any ``typical`` subject.

    Examples
    --------
    >>> import curemix as cm
    >>> trial = cm.datasets.load_colon()
    >>> model = cm.CureModel("treatment + age", "age").fit(trial, time="years", event="relapse")
    >>> cm.explain(model, trial[:1], time=5).columns.tolist()
    ['treatment', 'age', 'baseline']
    """
    curves = curves_of(model)
    predict, quantity = _predictor(curves, time, cause)
    frame = covariates_of(curves, paths := curves.paths(rows))
    own = predict(frame)
    if paths.history is not None:
        along = predict(paths.frame, paths.history)
        if (differs := ~np.isclose(along, own, rtol=0, atol=1e-9, equal_nan=True)).any():
            raise InputError(
                f"The prediction for subject {frame.index[differs][0]} follows a path of "
                "covariates, which has no one value to explain. To explain each row as if it held "
                "from time 0, leave the subject's column out."
            )
    known, typical = ~np.isnan(own), None
    if background is None:
        typical = typical_subject(curves)
        others, shares = pd.DataFrame(typical, index=["typical subject"]), np.ones(1)
    else:
        with prefixed("In the background:"):
            others, shares = _background(curves, background, predict)
    values, exact = np.full((len(frame), frame.shape[1] + 1), np.nan), True
    values[known, -1] = predict(others) @ shares
    if (count := frame.shape[1]) and known.any():
        few = len(shares) << count <= MOST_EXACT_SHAPLEY_PREDICTIONS
        exact = few and count <= MOST_EXACT_SHAPLEY_COLUMNS
        coalitions = (_every_subset if exact else _some_orders)(count, shares)
        with prefixed("With a subject's values in some columns and the background's in others:"):
            values[known, :-1] = _contributions(predict, frame[known], others, coalitions)
    baseline = "(baseline)" if "baseline" in frame.columns else "baseline"
    table = pd.DataFrame(values, frame.index, [*frame.columns, baseline])
    table.attrs = {"quantity": quantity, "exact": exact, "typical": typical}
    return table


def covariates_of(curves: FittedCurves, rows: Any) -> pd.DataFrame:
    frame = curves.paths(rows).frame
    return frame[columns_used(curves.columns, frame)]


def _predictor(curves: FittedCurves, time: float | None, cause: Any) -> tuple[Predict, str]:
    meant = events_meant(curves.events, cause)
    is_cure = time is None and not as_values(cause)
    if is_cure and not curves.has_cure:
        raise InputError("This model has no cure. Explain the risk by some time, with time=.")
    at = as_times(np.inf if time is None else time, "time")[None]
    if at.size != 1 or np.isnan(at).any():
        raise InputError(f"time must be one number, not {time!r:.60}.")

    def predict(rows: pd.DataFrame, history: History | None = None) -> Floats:
        request = Request(rows, history=history)
        if is_cure:
            return curves.evaluate(request, "cure", np.zeros((1, 1)))[:, 0]
        return np.asarray(meant @ curves.shares(request, at)[:-1, :, 0])

    risk = "net risk" if curves.training.is_relative else "risk"
    if named := as_values(cause):
        risk += f" of {' or '.join(map(str, named))}"
    if time is None:
        return predict, "probability of cure" if is_cure else f"lifetime {risk}"
    return predict, f"{risk} by {curves.training.roles.when(at.item())}"


def _background(curves: FittedCurves, given: Any, predict: Predict) -> tuple[pd.DataFrame, Floats]:
    """The background's rows and weights. The column that weighted the fit is used if present."""
    whole = first_rows(curves.new_rows(given), curves.training.roles, curves.columns)
    frame, weights = _complete_rows(curves, whole, curves.columns)
    if len(frame) <= SHAPLEY_BACKGROUND_ROWS:
        return frame, weights / weights.sum()
    rows = representatives(predict(frame), weights, SHAPLEY_BACKGROUND_ROWS)
    return frame.iloc[rows], np.full(len(rows), 1 / len(rows))


def _contributions(
    predict: Predict, frame: pd.DataFrame, background: pd.DataFrame, coalitions: Coalitions
) -> Floats:
    pools = {name: _pool(frame[name], background[name]) for name in frame.columns}
    most = max(1, _CELLS_AT_ONCE // len(pools))
    count, results = len(coalitions.order), []
    for batch in slices(len(frame), max(1, most // count)):
        subjects = np.arange(len(frame))[batch, None]
        predictions = np.empty((len(subjects), count))
        for some in slices(count, most):
            others = len(frame) + coalitions.background[some]
            columns = {
                name: pool[np.where(own, subjects, others).ravel()]
                for (name, pool), own in zip(pools.items(), coalitions.own(some), strict=True)
            }
            labels = frame.index.take(subjects.repeat(len(others)))
            mixed = pd.DataFrame(columns, labels, copy=False)
            predictions[:, some] = predict(mixed).reshape(len(subjects), -1)
        results.append(coalitions.contributions(predictions))
    return np.vstack(results)


def _pool(own: "pd.Series[Any]", background: "pd.Series[Any]") -> Any:
    """The subjects' values and then the background's, in a form that is quick to pick from."""
    both = own, background
    if all(one.dtype.kind in "biuf" for one in both):
        return np.concatenate([one.to_numpy(dtype=float, na_value=np.nan) for one in both])
    codes, levels = pd.factorize(np.concatenate([one.to_numpy(dtype=object) for one in both]))
    return pd.Categorical.from_codes(codes, pd.Index(levels, dtype=object))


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
    whole = first_rows(as_frame(data), fitted.training.roles, ())
    read = fitted.encoder if fitted.curves.term < np.inf else fitted.encoder.incidence.design
    frame, weights = _complete_rows(fitted, whole, [*read.columns, *names])
    axes = [
        pd.Index(np.ravel(values[name]) if name in values else _grid(fitted, frame[name], weights))
        for name in names
    ]
    if not 0 < np.prod([len(axis) for axis in axes]) <= _MOST_GRID_POINTS:
        raise InputError(f"The grid must have 1 to {_MOST_GRID_POINTS:,} points. Give values=.")
    grid = pd.MultiIndex.from_product(axes, names=names).to_frame(index=False)
    if len(frame) > (most := max(DEPENDENCE_FEWEST_ROWS, DEPENDENCE_PREDICTIONS // len(grid))):
        frame = frame.iloc[representatives(_cure(fitted, frame), weights, most)]
        weights = np.ones(most)
    means = []
    for batch in slices(len(grid), max(1, _CELLS_AT_ONCE // frame.size)):
        rows = grid[batch].merge(frame.drop(columns=names), how="cross")
        means.append(_cure(fitted, rows).reshape(-1, len(frame)) @ weights / weights.sum())
    cure, index = np.concatenate(means), axes[0].rename(names[0])
    if len(names) == 1:
        return pd.Series(cure, index, name="cure")
    return pd.DataFrame(cure.reshape(len(index), -1), index, axes[1].rename(names[1]))


def _complete_rows(
    curves: FittedCurves, frame: pd.DataFrame, names: list[str]
) -> tuple[pd.DataFrame, Floats]:
    """The rows that have each of these columns, unless it is imputed, and their weights."""
    columns, weights = columns_used(names, frame), curves.training.roles.weights_in(frame)
    missing = frame[columns].drop(columns=list(curves.imputed(columns))).isna()
    missing["the weights"] = np.isnan(weights)
    lacking = missing.any(axis="columns").to_numpy()
    complete = ~lacking & (weights > 0)
    if not complete.any():
        raise InputError(f"No row has a value in each of {listing(columns)}.")
    if lacking.any():
        gaps = listing(missing.columns[missing.any()])
        notify(f"{lacking.sum():,} of {len(frame):,} rows left out for missing values in {gaps}.")
    return frame.loc[complete, columns], weights[complete]


def _grid(model: FittedModel, column: "pd.Series[Any]", weights: Floats) -> Any:
    for part in model.encoder.parts:
        if levels := part.design.levels.get(str(column.name)):
            return list(levels)
    numbers = as_numbers(column)
    numbers, weights = numbers[seen := ~np.isnan(numbers)], weights[seen]
    if len(distinct := np.unique(numbers)) <= DEPENDENCE_GRID_POINTS:
        return distinct
    low, high = np.quantile(numbers, [0.05, 0.95], weights=weights, method="inverted_cdf")
    if low == high:
        low, high = distinct[0], distinct[-1]
    return np.linspace(low, high, DEPENDENCE_GRID_POINTS)


def _cure(model: FittedModel, frame: pd.DataFrame) -> Floats:
    with np.errstate(all="ignore"):
        # Whoever reaches no_events_after= is cured, so cure then depends on the latency too.
        if model.curves.term < np.inf:
            return np.ravel(model.curves.cure(model.encoder.encode(frame)))
        features = model.encoder.incidence.matrix(frame)
        return np.exp(model.curves.incidence.share(features).log_cured.value[:, 0])

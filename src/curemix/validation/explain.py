"""`explain`: each covariate's Shapley value for one subject's prediction."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from curemix.arrays import Bools, Floats, Ints
from curemix.data.encoding import Encoding
from curemix.data.formulas.design import columns_used
from curemix.data.history import History
from curemix.data.outcome_columns import as_values
from curemix.data.paths import first_rows
from curemix.data.sample import events_meant
from curemix.data.subsamples import slices
from curemix.errors import InputError, counted, listing, notify, prefixed
from curemix.inference.means import representatives
from curemix.models.curves import FittedCurves
from curemix.models.prediction import curves_of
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
_FEWEST_SHAPLEY_ORDERS = 4
_SHAPLEY_BATCH_CELLS = 2**21

Predict = Callable[..., Floats]


@dataclass(frozen=True)
class Coalitions:
    """The coalitions of columns on which Shapley values are computed.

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
    exact: bool

    def own(self, coalitions: slice) -> Bools:
        """Column by coalition: whether the value is the subject's."""
        return np.asarray(self.size[coalitions] > self.ranks[self.order[coalitions]].T)

    def contributions(self, predictions: Floats) -> Floats:
        """From predictions by subject and coalition, contributions by subject and column."""
        rows = np.ascontiguousarray(predictions.T)  # whole rows are quick to pick
        weights = np.broadcast_to(self.weights, self.before.shape)
        pairs = zip(weights, self.before, self.after, strict=True)
        return np.column_stack([own @ (rows[after] - rows[before]) for own, before, after in pairs])


def _coalitions_for(columns: int, shares: Floats) -> Coalitions:
    """The same coalitions serve every subject. ``shares`` weigh the background's rows."""
    few = len(shares) << columns <= MOST_EXACT_SHAPLEY_PREDICTIONS
    exact = few and columns <= MOST_EXACT_SHAPLEY_COLUMNS
    return (_every_subset if exact else _some_orders)(columns, shares)


def _every_subset(columns: int, shares: Floats) -> Coalitions:
    background, subset = np.divmod(np.arange(len(shares) << columns), 1 << columns)
    bits = 1 << np.arange(columns)
    lacks = np.arange(1 << columns)[:, None] & bits == 0
    before = np.array([np.flatnonzero(subset & bit == 0) for bit in bits])
    sizes = (~lacks).sum(axis=1)[subset[before]]
    weights = shares[background[before]] / (columns * special.comb(columns - 1, sizes))
    ranks, size = lacks.astype(np.intp), np.ones_like(subset)
    return Coalitions(
        ranks, subset, size, background, before, before + bits[:, None], weights, True
    )


def _some_orders(columns: int, shares: Floats) -> Coalitions:
    """Antithetic permutation sampling: reversing each order makes two-way effects exact.

    Along any order the steps add up to the subject's prediction less the background row's.
    """
    wanted = max(_FEWEST_SHAPLEY_ORDERS, SAMPLED_SHAPLEY_PREDICTIONS // (2 * columns))
    turns = -(-wanted // len(shares))
    forward = np.tile(np.arange(columns), (turns * len(shares), 1))
    forward = np.random.default_rng(0).permuted(forward, axis=1)
    ranks = np.vstack([forward, columns - 1 - forward])
    row = np.arange(len(ranks)) % len(shares)
    order, size = np.divmod(np.arange(len(ranks) * (columns + 1)), columns + 1)
    before = ranks.T + (columns + 1) * np.arange(len(ranks))
    weights = shares[row] / (2 * turns)
    return Coalitions(ranks, order, size, row[order], before, before + 1, weights, False)


def typical_subject(curves: FittedCurves) -> dict[str, Any]:
    """A number is at its mean. A category, or a number with two values, is at its commonest."""
    parts = [part for encoder in curves.encoders for part in encoder.parts]
    values: dict[str, Any] = dict(curves.training.means)
    # A category with no term of its own has no shares on record.
    values |= {name: levels[0] for part in parts for name, levels in part.design.levels.items()}
    terms = [found for part in parts for found in _own_terms(part)]
    values = {name: value for name, value, discrete in terms if not discrete} | values
    values |= {name: value for name, value, discrete in terms if discrete}
    if lacking := [name for name in curves.columns if name not in values]:
        raise InputError(
            f"This model has no record of a typical {listing(lacking)}. Give rows to compare "
            "with, such as the training data, as background=."
        )
    return {name: values[name] for name in curves.columns}


def _own_terms(part: Encoding) -> list[tuple[str, Any, bool]]:
    """Each column that is a term by itself, its typical value, and whether that is a mode."""
    found: list[tuple[str, Any, bool]] = []
    for term in part.design.terms:
        if len(term.blocks) != 1 or len(term.blocks[0]) != 1:
            continue
        factor = part.design.factors[term.blocks[0][0][0]]
        if (name := factor.column) is None or factor.curve:
            continue
        means = part.centre[list(term.positions)]
        if factor.levels:
            shares = np.insert(means, factor.reference, 1 - means.sum())
            known = [level in part.design.levels[name] for level in factor.levels]
            found.append((name, factor.levels[np.argmax(shares.round(9) * known)], True))
        elif factor.pair:
            found.append((name, factor.pair[int(means[0] > np.mean(factor.pair))], True))
        else:
            found.append((name, float(means[0]), False))
    return found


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
    known = ~np.isnan(own)
    typical = typical_subject(curves) if background is None else None
    with prefixed("In the background:"):
        others, shares = _background(curves, background, typical, predict)
    values, exact = np.full((len(frame), frame.shape[1] + 1), np.nan), True
    values[known, -1] = predict(others) @ shares
    if frame.shape[1] and known.any():
        coalitions = _coalitions_for(frame.shape[1], shares)
        with prefixed("With a subject's values in some columns and the background's in others:"):
            values[known, :-1] = _contributions(predict, frame[known], others, coalitions)
        exact = coalitions.exact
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


def _background(
    curves: FittedCurves, given: Any, typical: dict[str, Any] | None, predict: Predict
) -> tuple[pd.DataFrame, Floats]:
    """The background's rows and weights. The column that weighted the fit is used if present."""
    if typical is not None:
        return pd.DataFrame(typical, index=["typical subject"]), np.ones(1)
    whole = first_rows(curves.new_rows(given), curves.training.roles, curves.columns)
    frame = whole[columns_used(curves.columns, whole)]
    weights = curves.training.roles.weights_in(whole)
    predictions = predict(frame)
    lacking = np.isnan(predictions + weights)
    if not len(rows := np.flatnonzero(~lacking & (weights > 0))):
        raise InputError("No row has every covariate.")
    if lacking.any():
        lost = counted(int(lacking.sum()), "row")
        message = f"{lost} of the background left out for missing values."
        notify(message)
    if len(rows) <= SHAPLEY_BACKGROUND_ROWS:
        return frame.iloc[rows], weights[rows] / weights[rows].sum()
    rows = rows[representatives(predictions[rows], weights[rows], SHAPLEY_BACKGROUND_ROWS)]
    return frame.iloc[rows], np.full(len(rows), 1 / len(rows))


def _contributions(
    predict: Predict, frame: pd.DataFrame, background: pd.DataFrame, coalitions: Coalitions
) -> Floats:
    pools = {name: _pool(frame[name], background[name]) for name in frame.columns}
    most = max(1, _SHAPLEY_BATCH_CELLS // len(pools))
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

"""What a prediction is asked for, checked, and evaluated a few rows at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeVar, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.arrays import Bools, Floats, Ints
from curemix.data.columns import require_same_rows
from curemix.data.covariates import Covariates
from curemix.data.encoding import Encoder
from curemix.data.history import History
from curemix.data.life_table import MatchedTable
from curemix.data.subsamples import slices
from curemix.errors import InputError, unknown
from curemix.likelihood.curves import Curves
from curemix.models.conditional import Background, ConditionalCurves
from curemix.models.drawn_curves import DrawnCurves

T = TypeVar("T")
# The times for a quantity that needs none, such as cure.
ORIGIN = np.zeros((1, 1))
_ENCODED_ROWS = 2**14
# Numbers in a batch of predictions, and in a batch of a stack of draws.
_PREDICTED_CELLS, _STACKED_CELLS = 2**15, 2**21
_KEPT_ENCODINGS = 4


def as_times(values: ArrayLike, name: str, *, gaps: bool = False) -> Floats:
    """A flat array of numbers that are 0 or more. ``gaps`` lets some be missing."""
    times = np.atleast_1d(_numbers(values, name))
    if times.ndim > 1:
        raise InputError(f"{name} must be one number or a flat list, not of shape {times.shape}.")
    if (wrong := (times < 0) | (np.isnan(times) & (not gaps))).any():
        raise InputError(f"{name} must be 0 or more, but holds {times[wrong][0]}.")
    return times


def one_number(value: Any, name: str, *, positive: bool = False) -> float:
    """A finite number that is 0 or more, or if ``positive`` above 0."""
    if np.ndim(value) or np.isinf(number := as_times(value, name)[0]) or (positive and not number):
        above = " above 0" if positive else ""
        raise InputError(f"{name} must be one finite number{above}, not {value!r:.60}.")
    return float(number)


def points_to_predict(values: ArrayLike, axis: str = "time") -> Floats:
    """What the columns of a table of predictions stand for. There must be one at least."""
    if not len(points := as_times(values, "times")):
        raise InputError(f"Give at least one {axis} to predict at.")
    return points


def one_a_row(frame: pd.DataFrame, values: ArrayLike, name: str) -> Floats:
    """A column of times, or a single cell if one time serves all rows."""
    if isinstance(values, str):
        if values not in frame.columns:
            raise unknown("column", values, frame.columns)
        name, values = f"Column {values!r} ({name})", frame[values]
    if isinstance(values, pd.Series):
        require_same_rows(frame, values.index, name)
    times = as_times(values, name, gaps=not np.isscalar(values))
    if np.ndim(values) and len(times) != len(frame):
        raise InputError(f"{name} has {len(times):,} values, but there are {len(frame):,} rows.")
    return times[:, None]


def expected_function(expected: Background) -> Background:
    """The user's function of time, called on flat arrays, with what it returns checked."""
    if not callable(expected):
        raise InputError("Here expected_survival must be a function of time, not its values.")
    return partial(_call_expected, expected)


def expected_values(expected: Any, frame: pd.DataFrame, count: int) -> Floats:
    """The general population's survival, spread to a row for each subject and ``count`` times."""
    if isinstance(expected, pd.DataFrame):
        require_same_rows(frame, expected.index, "expected_survival")
    values = _probabilities(expected)
    try:
        return np.broadcast_to(values, (len(frame), count))
    except ValueError:
        raise InputError(
            f"expected_survival has shape {values.shape}, but the result {(len(frame), count)}."
        ) from None


def _call_expected(expected: Background, times: Floats) -> Floats:
    # A missing ``given`` is NaN in the result whatever stands in for it here.
    values = _probabilities(expected(np.where(np.isnan(times), 0.0, times).ravel()))
    if values.shape != (times.size,):
        raise InputError(
            "As a function, expected_survival must return one value for each time in an array."
        )
    return values.reshape(times.shape)


def _probabilities(expected: Any) -> Floats:
    values = _numbers(expected, "expected_survival")
    if not (fine := (values >= 0) & (values <= 1)).all():
        raise InputError(f"expected_survival must lie between 0 and 1, not {values[~fine][0]}.")
    return values


def _numbers(values: Any, name: str) -> Floats:
    try:
        is_pandas = isinstance(values, pd.Series | pd.Index)
        # NumPy would read dates and durations as so many nanoseconds.
        if (values if is_pandas else np.asarray(values)).dtype.kind not in "mMb":
            if is_pandas:
                return np.asarray(values.to_numpy(dtype=float, na_value=np.nan))
            return np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        pass
    shown = values.astype(str).tolist()[:3] if isinstance(values, pd.Series) else values
    raise InputError(f"{name} must be numbers, not {shown!r:.60}.")


@dataclass(frozen=True)
class Request:
    """Whom a prediction is for. ``given`` has one row for all subjects, or one each.

    ``frame`` has a row a subject: the last, where ``history`` has earlier ones.
    ``life_table`` adds each subject's own background to the curves.
    """

    frame: pd.DataFrame
    given: Floats | None = None
    uncured: bool = False
    background: Background | None = None
    history: History | None = None
    life_table: MatchedTable | None = None
    _kept: list[tuple[object, Any]] = field(default_factory=list, init=False)

    def take(self, rows: Ints | slice) -> Self:
        """The same request, for some of the subjects."""
        given = self.given if self.given is None or len(self.given) == 1 else self.given[rows]
        history = None if self.history is None else self.history.take(rows)
        return replace(self, frame=self.frame.iloc[rows], given=given, history=history)

    def kept(self, reader: object, read: Callable[[], T]) -> T:
        """What a ``reader`` makes of the rows. An interval asks for the same ones many times."""
        if not (found := [result for known, result in self._kept if known is reader]):
            found = [read()]
            self._kept[:] = *self._kept[-_KEPT_ENCODINGS:], (reader, found[0])
        return cast(T, found[0])

    def encoded(self, encoder: Encoder, rows: slice) -> tuple[Covariates, Bools]:
        """Some rows' covariates, and which lack one."""
        if len(self.frame) > _ENCODED_ROWS:
            return self._encoded(encoder, rows)
        return self.kept(encoder, lambda: self._encoded(encoder, rows))

    def _encoded(self, encoder: Encoder, rows: slice) -> tuple[Covariates, Bools]:
        earlier = None if self.history is None else self.history.take(rows)
        covariates = encoder.encode(self.frame.iloc[rows], earlier)
        missing = _blank_out(covariates.matrices)
        if (episodes := covariates.episodes) is not None:
            missing[episodes.spans.subject[_blank_out((episodes.latency, episodes.shape))]] = True
        return covariates, missing


def terms_of(request: Request, until: Any) -> Floats:
    """A column of the ages at which the subjects' risk ends. An empty one is never."""
    if until is None:
        return np.full((1, 1), np.inf)
    terms = np.nan_to_num(one_a_row(request.frame, until, "until"), nan=np.inf, posinf=np.inf)
    if request.given is not None and (over := np.ravel(terms < request.given)).any():
        raise InputError(
            f"The term is before the age in row {request.frame.index[int(over.argmax())]}. It "
            "counts from entry, not from now. Leave out the subjects whose term has ended."
        )
    return terms


def evaluate(
    curves: Curves | DrawnCurves,
    encoder: Encoder,
    request: Request,
    quantity: str,
    times: Floats,
    cost: int = 1,
) -> Floats:
    """A row for each subject, with NaN where a covariate, a time or ``given`` is missing.

    ``times`` has one row for all subjects, or one each. ``cost`` is about how many numbers the
    ``quantity`` works on for one subject. A stack of draws adds an axis in front.
    """
    draws = curves.axis if isinstance(curves, DrawnCurves) else ()
    result = np.empty((*draws, len(request.frame), times.shape[1]))
    depth = 1 if request.history is None else 1 + len(request.history.spans) // len(request.frame)
    size = max(1, _PREDICTED_CELLS // (depth * max(times.shape[1], cost)))
    if draws:  # its directions are evaluated once a batch, so that is larger
        size = max(1, _STACKED_CELLS // (draws[0] * max(times.shape[1], min(cost, 48), 4)))
    for rows, covariates, missing in _batches(encoder, request, size):
        own, given = _rows_of(times, rows), request.given
        unknown = missing | np.isnan(own)
        if given is not None:
            given = _rows_of(given, rows)
            unknown = unknown | np.isnan(given)
        peers = request.life_table.peers(request.frame.iloc[rows]) if request.life_table else None
        if peers is not None:
            unknown = unknown | np.isnan(peers.age)
        with np.errstate(all="ignore"):
            subjects = curves.of(covariates, uncured=request.uncured)
            conditional = ConditionalCurves(
                subjects, given, peers.survival if peers else request.background
            )
            values = (
                conditional.cure() if quantity == "cure" else getattr(conditional, quantity)(own)
            )
            if peers is not None and quantity == "hazard":
                values = values + peers.hazard(own) * (1 if given is None else own >= given)
        result[..., rows, :] = np.where(unknown, np.nan, values)
    return result


def _rows_of(values: Floats, rows: slice) -> Floats:
    return values if len(values) == 1 else values[rows]


def _batches(
    encoder: Encoder, request: Request, size: int
) -> Iterator[tuple[slice, Covariates, Bools]]:
    """Positions, covariates, and a column that says which of these rows lack one."""
    # An empty table is encoded too, so that a column that it lacks is named.
    for rows in slices(len(request.frame), _ENCODED_ROWS):
        (covariates, missing), first = request.encoded(encoder, rows), rows.start
        for start in range(0, len(covariates), size):
            stop = min(start + size, len(covariates))
            some = slice(start, stop)
            yield slice(first + start, first + stop), covariates.take(some), missing[some, None]


def _blank_out(matrices: tuple[Floats, ...]) -> Bools:
    """Find the rows that lack a covariate, and set them to 0."""
    missing = np.asarray(np.isnan(np.hstack([matrix[:, :1] for matrix in matrices])).any(axis=1))
    for matrix in matrices:
        matrix[missing] = 0.0
    return missing

"""What a prediction is asked for, and its evaluation: conditional survival, quantiles and areas."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import Any, Self, TypeAlias, TypeVar, cast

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
from curemix.likelihood.curves import Curves, SubjectCurves, stretches
from curemix.models.drawn_curves import DrawnCurves, DrawnSubjects

T = TypeVar("T")
# The times for a quantity that needs none, such as cure.
ORIGIN = np.zeros((1, 1))
_ENCODED_ROWS = 2**14
# Numbers in a batch of predictions, and in a batch of a stack of draws.
_PREDICTED_CELLS, _STACKED_CELLS = 2**15, 2**21
_KEPT_ENCODINGS = 4
Background: TypeAlias = Callable[[Floats], Floats]

_gauss = cache(np.polynomial.legendre.leggauss)
_NODES, _NODE_WEIGHTS = _gauss(10)
# The integral is split where the latency's H has risen by these, so that each piece is gentle.
_HAZARD_RISES = np.array([1e-6, 1e-4, 0.003, 0.03, 0.15, 0.5, 1.2, 2.5, 5.0, 10.0, 20.0])
# The general population's survival may bend anywhere, so it also gets evenly spaced pieces.
_EVEN_CUTS = np.arange(1, 32) / 32
# Shares of the horizon at which the gap between a draw's survival and the fit's is integrated.
_DRAW_CUTS = np.linspace(0, 1, 17) ** 3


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
    if not len(points := as_times(values, "times" if axis == "time" else axis)):
        raise InputError(f"Give at least one {axis} to predict at.")
    return points


def as_shares(q: ArrayLike) -> Floats:
    """The proportions that quantiles are asked for at."""
    shares = points_to_predict(q, "q")
    if ((shares <= 0) | (shares >= 1)).any():
        raise InputError(f"q must lie between 0 and 1, not {q!r:.60}.")
    return shares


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

        def encode() -> tuple[Covariates, Bools]:
            some = self.take(rows)
            covariates = encoder.encode(some.frame, some.history)
            missing = _blank_out(covariates.matrices)
            if (earlier := covariates.episodes) is not None:
                missing[earlier.spans.subject[_blank_out((earlier.latency, earlier.shape))]] = True
            return covariates, missing

        return encode() if len(self.frame) > _ENCODED_ROWS else self.kept(encoder, encode)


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
    curves: Curves | DrawnCurves, encoder: Encoder, request: Request, quantity: str, times: Floats
) -> Floats:
    """A row for each subject, with NaN where a covariate, a time or ``given`` is missing.

    ``times`` has one row for all subjects, or one each. A stack of draws adds an axis in front.
    """
    draws = curves.axis if isinstance(curves, DrawnCurves) else ()
    # About how many numbers the quantity works on for one subject.
    cost = curves.latency.area_cost if quantity == "restricted_mean" else 1
    result = np.empty((*draws, len(request.frame), times.shape[1]))
    depth = 1 if request.history is None else 1 + len(request.history.spans) // len(request.frame)
    size = max(1, _PREDICTED_CELLS // (depth * max(times.shape[1], cost)))
    if draws:  # its directions are evaluated once a batch, so that is larger
        size = max(1, _STACKED_CELLS // (draws[0] * max(times.shape[1], min(cost, 48), 4)))
    for rows, covariates, missing in _batches(encoder, request, size):
        own = _rows_of(times, rows)
        given = None if request.given is None else _rows_of(request.given, rows)
        unknown = missing | np.isnan(own) | (given is not None and np.isnan(given))
        peers = request.life_table.peers(request.frame.iloc[rows]) if request.life_table else None
        if peers is not None:
            unknown = unknown | np.isnan(peers.age)
        background = peers.survival if peers else request.background
        with np.errstate(all="ignore"):
            subjects = curves.of(covariates, uncured=request.uncured)
            values = getattr(ConditionalCurves(subjects, given, background), quantity)(own)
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


def log_overall(
    subjects: SubjectCurves | DrawnSubjects, times: Floats, background: Background | None
) -> Floats:
    """Log survival, times the general population's if that is given."""
    result = subjects.log_survival(times)
    return result if background is None else result + np.log(background(times))


def quadrature(edges: Floats, order: int = 5) -> tuple[Floats, Floats]:
    """Gauss–Legendre nodes and weights, a row for each row of edges."""
    places, weights = _gauss(order)
    half = np.diff(edges)[..., None] / 2
    nodes = edges[..., :-1, None] + half * (places + 1)
    return nodes.reshape(len(edges), -1), (half * weights).reshape(len(edges), -1)


def first_time(
    reached: Callable[[Floats], Bools], shape: tuple[int, ...], bits: int = 63
) -> Floats:
    """The earliest time at which something that never reverses has happened, or infinity.

    Floats are ordered like their bit patterns, so bisecting those finds a step exactly.
    """
    never = np.array(np.inf).view(np.int64)
    low, high = np.full(shape, -1), np.full(shape, never)
    for _ in range(bits):
        middle = low + (high - low + 1) // 2
        happened = reached(np.minimum(middle, never - 1).view(np.float64))
        low, high = np.where(happened, low, middle), np.where(happened, middle, high)
    return high.view(np.float64)


def quantiles(
    subjects: SubjectCurves, log_survival: Floats, background: Background | None = None
) -> Floats:
    """When survival first falls to each level. Below the plateau it never does."""
    shape = (len(subjects.covariates), log_survival.shape[1])
    # So that rounding cannot carry a quantile past a step that meets its level exactly.
    levels = log_survival * (1 - 1e-13)
    is_plain = background is None and subjects.covariates.episodes is None
    if is_plain and (inverse := subjects.curves.latency.inverse):
        # This searches the event times once, and not at every halving.
        needed = first_time(lambda hazard: subjects.log_survival_under(hazard) <= levels, shape)
        times = inverse(subjects.covariates, needed)
        is_later = times > subjects.curves.timing.own_until(subjects.covariates)
        if not (is_later & np.isfinite(needed)).any():
            return np.where(is_later, np.inf, times)
    return first_time(lambda times: log_overall(subjects, times, background) <= levels, shape)


def area(
    subjects: SubjectCurves, start: Floats, end: Floats, base: Floats, background: Background | None
) -> Floats:
    """Integrate survival / exp(base), times any background survival; all are columns."""
    if subjects.covariates.episodes is not None:
        return _area_along_paths(subjects, start, end, base, background)
    total = np.zeros((len(subjects.covariates), 1))
    stepping = np.clip(subjects.curves.timing.own_until(subjects.covariates), start, end)
    if steps := subjects.curves.latency.steps(subjects.covariates, start, stepping):
        edges, levels, start = steps
        widths = np.diff(edges)
        if background is not None:
            nodes = edges[:, :-1, None] + widths[..., None] * (_NODES + 1) / 2
            widths = widths * (background(nodes) @ _NODE_WEIGHTS) / 2
        for level in levels:
            # A step of no width may lie before ``start``, where the ratio could overflow.
            heights = np.exp(subjects.log_survival_under(level) - base)
            areas = np.where(widths > 0, widths * heights, 0.0)
            total += areas.sum(axis=1, keepdims=True) / len(levels)
    for left, right in _pieces(subjects, start, end, even=background is not None):
        # A piece may span decades, so the nodes crowd to its left, evenly in the fourth root of t.
        low, half = left**0.25, (right**0.25 - left**0.25) / 2
        roots = low + half * (_NODES + 1)
        times = (roots * roots) ** 2
        heights = np.exp(log_overall(subjects, times, background) - base)
        total += np.where(half > 0, half * (4 * times**0.75 * heights) @ _NODE_WEIGHTS[:, None], 0)
    return total


@dataclass(frozen=True)
class _Resumed(SubjectCurves):
    """Curves that take up a path: H is a row's own times ``rate``, plus ``offset``."""

    offset: Floats
    rate: float

    def log_survival_under(self, cumulative: Floats) -> Floats:
        return super().log_survival_under(np.maximum(self.rate * cumulative + self.offset, 0.0))


def _area_along_paths(
    subjects: SubjectCurves, start: Floats, end: Floats, base: Floats, background: Background | None
) -> Floats:
    """Row by row, and then gap by gap, since within each the covariates stand still."""
    curves, covariates = subjects.curves, subjects.covariates
    count = len(covariates)
    total = np.zeros(count)
    for owner, rows, since, until, offset, rate in stretches(curves.timing, covariates):
        left, right, scale = (np.broadcast_to(one, (count, 1))[owner] for one in (start, end, base))
        left = np.maximum(left, since)
        right = np.maximum(np.minimum(right, until), left)
        share = curves.incidence.share(rows.incidence)
        resumed = _Resumed(curves, rows, share, subjects.uncured, offset, rate)
        total += np.bincount(owner, area(resumed, left, right, scale, background)[:, 0], count)
    return total[:, None]


def _pieces(
    subjects: SubjectCurves, start: Floats, end: Floats, *, even: bool
) -> Iterator[tuple[Floats, Floats]]:
    """Split each subject's span into pieces on which the curve is smooth."""
    if not (start < end).any():
        return
    latency, covariates = subjects.curves.timing, subjects.covariates
    passed = latency.cumulative_hazard(covariates, start) + _HAZARD_RISES
    waits = first_time(
        lambda wait: latency.cumulative_hazard(covariates, start + wait) >= passed,
        (len(covariates), len(_HAZARD_RISES)),
        bits=15,
    )
    shares = np.concatenate([[0.0, 1.0], _EVEN_CUTS if even else []])
    span = np.broadcast_to(end - start, (len(covariates), 1))
    turn = np.clip(latency.own_until(covariates) - start, 0, span)
    cuts = start + np.sort(np.hstack([np.minimum(waits, span), span * shares, turn]))
    for left, right in pairwise(cuts.T[:, :, None]):
        if (left < right).any():
            yield left, right


@dataclass(frozen=True)
class ConditionalCurves:
    """Times broadcast against a column of subjects. Call the methods with NumPy's warnings off.

    Attributes
    ----------
    given
        A column of times up to which the subjects are known to be event-free.
    background
        The general population's survival, which turns relative survival into all-cause.
    """

    subjects: SubjectCurves | DrawnSubjects
    given: Floats | None = None
    background: Background | None = None

    def cure(self, times: Floats = ORIGIN) -> Floats:
        """It is the same at all ``times``."""
        log_cured = self.subjects.log_cured
        return np.where(np.isneginf(log_cured), 0.0, np.exp(np.minimum(log_cured - self._base, 0)))

    def log_survival(self, times: Floats) -> Floats:
        result = log_overall(self.subjects, times, self.background)
        if self.given is None:
            return result
        later = np.where(np.isneginf(result), result, np.minimum(result - self._base, 0))
        return np.where(times <= self.given, 0.0, later)

    def survival(self, times: Floats) -> Floats:
        return np.exp(self.log_survival(times))

    def cumulative_hazard(self, times: Floats) -> Floats:
        return 0.0 - self.log_survival(times)

    def hazard(self, times: Floats) -> Floats:
        result = self.subjects.hazard(times)
        return result if self.given is None else np.where(times < self.given, 0.0, result)

    def quantile(self, shares: Floats) -> Floats:
        if isinstance(self.subjects, DrawnSubjects):
            levels, count = np.log1p(-shares), len(self.subjects.fitted.covariates)
            return first_time(lambda at: self.log_survival(at) <= levels, (count, shares.shape[1]))
        times = quantiles(self.subjects, np.log1p(-shares) + self._base, self.background)
        return times if self.given is None else np.maximum(times, self.given)

    def restricted_mean(self, horizons: Floats) -> Floats:
        since = np.zeros((1, 1)) if self.given is None else self.given
        if isinstance(self.subjects, DrawnSubjects):
            fitted, gaps = replace(self, subjects=self.subjects.fitted), []
            for end in horizons.T[:, :, None]:
                nodes, widths = quadrature(since + np.maximum(end - since, 0) * _DRAW_CUTS, 3)
                gaps.append((widths * (self.survival(nodes) - fitted.survival(nodes))).sum(axis=-1))
            means: Floats = fitted.restricted_mean(horizons) + np.stack(gaps, axis=-1)
            return means.clip(0, horizons)
        # Where nobody could be event-free at ``given``, survival is 0 after it on any scale.
        base = np.where(np.isneginf(self._base), 0.0, self._base)
        spans = [(np.minimum(since, end), end) for end in horizons.T[:, :, None]]
        return np.hstack([a + area(self.subjects, a, b, base, self.background) for a, b in spans])

    @cached_property
    def _base(self) -> Floats:
        """Log survival at ``given``."""
        if self.given is None:
            return np.zeros((1, 1))
        return log_overall(self.subjects, self.given, self.background)

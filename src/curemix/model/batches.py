"""Predicting a few rows at a time, so that memory goes to the result and little else."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar, cast

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats, Ints
from curemix.core.conditional_curves import Outlook
from curemix.core.curves import Curves
from curemix.core.drawn_curves import DrawnCurves
from curemix.core.quantiles_and_areas import Background
from curemix.data.covariates import Covariates
from curemix.data.encoding import Encoder
from curemix.data.history import History
from curemix.data.life_table import MatchedTable
from curemix.data.thinning import slices

T = TypeVar("T")
_ENCODED_ROWS = 2**14
_CELLS, _STACKED_CELLS = 2**15, 2**21
_KEPT_ENCODINGS = 4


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
    size = max(1, _CELLS // (depth * max(times.shape[1], cost)))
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
            outlook = Outlook(subjects, given, peers.survival if peers else request.background)
            values = outlook.cure() if quantity == "cure" else getattr(outlook, quantity)(own)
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

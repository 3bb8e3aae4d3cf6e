"""From a table to each part's standardised matrix, in the same way for training and new rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import TypeAlias

import numpy as np
import pandas as pd

from curemix.arrays import Floats
from curemix.data.covariates import Covariates, Episodes
from curemix.data.formulas.design import FormulaDesign, adds_to_rank, learn_design
from curemix.data.formulas.levels import Preparation
from curemix.data.history import History
from curemix.errors import InputError, listing

Formula: TypeAlias = str | Sequence[str]
_INCIDENCE_IS_FIXED = (
    "who is cured is settled at time 0. Keep it in the latency alone, and give the incidence its "
    "first value as another column"
)


@dataclass(frozen=True)
class Encoding:
    """One part's design, with the training mean and standard deviation of each of its columns."""

    design: FormulaDesign
    centre: Floats
    scale: Floats

    def matrix(self, frame: pd.DataFrame) -> Floats:
        """Standardised in place, since it may be large."""
        matrix = self.design.matrix(frame)
        matrix -= self.centre
        matrix /= self.scale
        return matrix


@dataclass(frozen=True)
class Encoder:
    incidence: Encoding
    latency: Encoding
    shape: Encoding

    @property
    def parts(self) -> tuple[Encoding, Encoding, Encoding]:
        return self.incidence, self.latency, self.shape

    @property
    def columns(self) -> list[str]:
        """The table's columns that are read."""
        return list(dict.fromkeys(name for part in self.parts for name in part.design.columns))

    @property
    def names(self) -> list[tuple[str, ...]]:
        return [part.design.names for part in self.parts]

    def encode(self, frame: pd.DataFrame, history: History | None = None) -> Covariates:
        """A row with a missing value is NaN in each part that reads that column."""
        incidence = self.incidence.matrix(frame)
        latency = incidence if self._has_one_design else self.latency.matrix(frame)
        episodes = self._episodes(frame, history)
        return Covariates(incidence, latency, self.shape.matrix(frame), episodes)

    @cached_property
    def _has_one_design(self) -> bool:
        """Whether both parts learned the same from one formula, so that one matrix serves."""
        first, second = self.incidence, self.latency
        scalings = [first.centre, first.scale], [second.centre, second.scale]
        return replace(first.design, part="latency") == second.design and np.array_equal(*scalings)

    def _episodes(self, last: pd.DataFrame, history: History | None) -> Episodes | None:
        if history is None or (history := history.merged(last[self.columns])) is None:
            return None
        history.require_fixed(last, self.incidence.design.columns, _INCIDENCE_IS_FIXED)
        timing = (one.matrix(history.frame) for one in self.parts[1:])
        return Episodes(history.spans, *timing)


def learn_encoder(
    formulas: Mapping[str, Formula],
    frame: pd.DataFrame,
    weights: Floats,
    preparation: Preparation | None = None,
    history: History | None = None,
) -> tuple[Encoder, Covariates]:
    """Learn each part's design and scaling, and refuse a constant column."""

    def learn(part: str, rows: pd.DataFrame, earlier: History | None) -> tuple[Encoding, Floats]:
        shares = weights if earlier is None else earlier.shares(weights)
        own = (preparation or Preparation(weights)).over(earlier)
        return _learn_scaling(learn_design(formulas[part], rows, part, shares, own), rows, shares)

    incidence, features = learn("incidence", frame, None)
    if history is not None and (history := history.merged(frame)) is not None:
        rows = history.every_row(frame)
        timing = (learn(part, rows, history)[0] for part in ("latency", "shape"))
        encoder = Encoder(incidence, *timing)
        return encoder, encoder.encode(frame, history)
    if formulas["latency"] == formulas["incidence"]:
        latency = replace(incidence, design=replace(incidence.design, part="latency"))
        columns = features
    else:
        latency, columns = learn("latency", frame, None)
    shape, shapes = learn("shape", frame, None)
    return Encoder(incidence, latency, shape), Covariates(features, columns, shapes)


def _learn_scaling(
    design: FormulaDesign, frame: pd.DataFrame, weights: Floats
) -> tuple[Encoding, Floats]:
    matrix, shares = design.matrix(frame), weights / weights.sum()
    centre = shares @ matrix
    matrix -= centre
    scale = np.sqrt(np.einsum("i,ij,ij->j", shares, matrix, matrix))
    # An interaction's column may be all 0 under one reference level and not under another. It is
    # allowed here, so that a penalised fit does not depend on the levels' names.
    crossed = [len(term.columns) > 1 for term in design.terms for _ in term.positions]
    vacant = (scale == 0) & (centre == 0) & np.array(crossed, dtype=bool)
    scale[vacant] = 1.0
    is_constant = (np.ptp(matrix, axis=0) <= 1e-14 * np.abs(centre)) & ~vacant
    faults = {
        "is constant: it has one value in every row used. Take it out of the formula": is_constant,
        "is too large or too small to square. Change its unit": np.isinf(scale) | (scale == 0),
    }
    for fault, columns in faults.items():
        if names := listing(compress(design.names, columns)):
            raise InputError(f"In the {design.part} part, {names} {fault}.")
    matrix /= scale
    return Encoding(design, centre, scale), matrix


def refuse_collinear(design: FormulaDesign, matrix: Floats) -> None:
    """Name the first column of a standardised matrix that the earlier ones determine."""
    rows, count = matrix.shape
    if count >= rows:
        raise InputError(
            f"The {design.part} part has {count:,} coefficients but only {rows:,} rows. "
            "Use fewer covariates, or penalty='lasso'."
        )
    gram = matrix.T @ matrix
    if vacant := list(compress(design.names, gram.diagonal() == 0)):
        raise InputError(
            f"In the {design.part} part, {listing(vacant)} is constant: it is 0 in every row used. "
            "Merge levels, take the interaction out of the formula, or use a penalty."
        )
    for at in np.flatnonzero(~adds_to_rank(gram, np.full(count, 1e-11 * rows))):
        sizes = np.abs(np.linalg.lstsq(gram[:at, :at], gram[:at, at])[0])
        others = [name for name, size in zip(design.names, sizes, strict=False) if size > 1e-5]
        raise InputError(
            f"In the {design.part} part, {design.names[at]!r} is collinear with "
            f"{listing(others)}. Take one of them out of the formula."
        )

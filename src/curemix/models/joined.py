"""Curves made of several fits, such as one to each arm, and their uncertainty."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial, reduce, singledispatch
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from curemix.arrays import Bools, Floats, Ints
from curemix.data.encoding import Encoder
from curemix.display import Block
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.prediction import fitted_of
from curemix.models.request import Request
from curemix.models.summary import summary_blocks
from curemix.models.uncertainty import Estimand, Uncertainty, own_uncertainty, uncertainty_by_kind


@dataclass(frozen=True, eq=False, repr=False)
class JoinedCurves(FittedCurves):
    """Curves made of labelled ``fits``, which can be swapped for others of the same form."""

    fits: dict[Any, FittedModel]

    @property
    def members(self) -> tuple[FittedModel, ...]:
        return tuple(self.fits.values())

    def with_members(self, members: Sequence[FittedCurves]) -> Self:
        return replace(self, fits=dict(zip(self.fits, map(fitted_of, members), strict=True)))

    @property
    def axis(self) -> tuple[int, ...]:
        """The shape that a stack of draws adds in front of each result."""
        return np.shape(self.members[0].cure_fraction_)

    def uncertainty(self, each: Sequence[Uncertainty], is_paired: bool) -> Uncertainty:
        """Of the whole, from that of ``each`` member."""
        return JoinedFits(self, each, is_paired)

    def heading(self, label: Any) -> str:
        """Introduces what is said of one member."""
        return f"For {label}:"

    def cautions(self) -> list[str]:
        each = self.fits.items()
        return [f"{self.heading(label)} {text}" for label, one in each for text in one.cautions()]

    def with_member(self, k: int, member: FittedCurves) -> Self:
        return self.with_members((*self.members[:k], member, *self.members[k + 1 :]))

    def parameters_of(self, draws: Sequence[FittedCurves]) -> pd.DataFrame:
        by_member = zip(*(draw.members for draw in draws), strict=True)
        tables = map(FittedModel.parameters_of, self.members, by_member)
        return pd.concat(tables, axis="columns", keys=tuple(self.fits))


@dataclass
class JoinedFits(Uncertainty):
    """The likelihood is a product over the members, so their errors add in squares.

    With ``is_paired`` they are refits to the same resamples, and are drawn alike instead.
    """

    curves: JoinedCurves
    each: Sequence[Uncertainty]
    is_paired: bool = False

    def draws(self, n: int, rng: np.random.Generator) -> list[JoinedCurves]:
        drawn = [one.draws(n, deepcopy(rng) if self.is_paired else rng) for one in self.each]
        return [self.curves.with_members(members) for members in zip(*drawn, strict=True)]

    def stacks(self, n: int, rng: np.random.Generator) -> list[JoinedCurves]:
        drawn = [one.stacks(n, deepcopy(rng) if self.is_paired else rng)[0] for one in self.each]
        return [self.curves.quick.with_members(drawn)]

    def is_normal(self, reach: Floats | float) -> Bools | bool:
        return reduce(np.logical_and, [one.is_normal(reach) for one in self.each])

    @property
    def is_unbounded(self) -> bool:
        return any(one.is_unbounded for one in self.each)

    def central(self, values: Floats, level: float) -> Floats:
        return self.each[0].central(values, level)

    def delta_limits(self, estimand: Estimand, level: float) -> Floats:
        near, scale, own = self.curves.quick, estimand.scale, replace(estimand, variance=0.0)

        def function(k: int, moved: FittedCurves) -> Floats:
            return estimand.function(near.with_member(k, moved))

        limits = np.array([
            one.delta_limits(replace(own, function=partial(function, k)), level)
            for k, one in enumerate(self.each)
        ])  # fmt: skip
        centre = scale.to(estimand.function(self.curves))
        middle = centre if near is self.curves else scale.to(estimand.function(near))
        reaches = np.nan_to_num(scale.to(limits) - middle)
        sampling = special.ndtri(0.5 + level / 2) ** 2 * estimand.variance
        down, up = np.sqrt((reaches**2).sum(axis=0) + sampling)
        # At the edge of its range a value has no scale to move on.
        edges = [limits[:, 0].min(axis=0), limits[:, 1].max(axis=0)]
        inside = scale.back(np.array([centre - down, centre + up]))
        return np.where(np.isfinite(centre), inside, edges)


@dataclass(frozen=True, eq=False, repr=False)
class ArmCurves(JoinedCurves):
    """A fit for each value of ``column``, each in a form of its own.

    ``pooled`` is one of those forms fitted to all the arms together, with the column as its first
    term. It predicts nothing here: it reads the columns, and describes the rows as a whole.
    """

    column: str
    pooled: FittedModel

    @property
    def encoders(self) -> list[Encoder]:
        return [self.pooled.encoder]

    @property
    def leading(self) -> FittedModel:
        return self.pooled

    @property
    def cure_fraction_(self) -> float:
        total = sum(one.training.subjects for one in self.members)
        return sum(one.training.subjects / total * one.cure_fraction_ for one in self.members)

    def heading(self, label: Any) -> str:
        return f"Where {self.column} is {label}:"

    def arm_numbers(self, frame: pd.DataFrame) -> Floats:
        """Each row's place among the `members`; NaN if it has no arm."""
        # The levels are coded by indicators, of which the first level has none.
        indicators = self.pooled.encoder.latency.design.matrix(frame)[:, : len(self.fits) - 1]
        return indicators @ np.arange(1, len(self.fits))

    def evaluate(self, request: Request, quantity: str, times: Floats) -> Floats:
        result = np.full((*self.axis, len(request.frame), times.shape[1]), np.nan)
        reader = self.pooled.encoder.latency  # which the other models of an average may share
        for number, rows, own in request.kept(reader, lambda: list(self._split(request))):
            at = times if len(times) == 1 else times[rows]
            result[..., rows, :] = self.members[number].evaluate(own, quantity, at)
        return result

    def _split(self, request: Request) -> Iterator[tuple[int, Ints, Request]]:
        """Each arm that is asked for, its rows, and the request for those."""
        numbers = self.arm_numbers(request.frame)
        for number in range(len(self.fits)):
            if len(rows := np.flatnonzero(numbers == number)):
                yield number, rows, replace(request, history=None).take(rows)


@singledispatch
def joined_uncertainty(
    curves: FittedCurves, each: Sequence[Uncertainty], *, is_paired: bool = False
) -> Uncertainty:
    """The uncertainty of one fit or of several, from that of ``each`` member."""
    return curves.uncertainty(each, is_paired) if isinstance(curves, JoinedCurves) else each[0]


@uncertainty_by_kind.register
def _of_joined_fits(curves: JoinedCurves) -> Uncertainty:
    return joined_uncertainty(curves, [own_uncertainty(one) for one in curves.members])


@summary_blocks.register
def _summary(curves: ArmCurves) -> Iterator[Block]:
    for arm, one in curves.fits.items():
        yield curves.heading(arm)
        yield from summary_blocks(one)

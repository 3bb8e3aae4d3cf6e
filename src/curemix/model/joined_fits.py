"""The uncertainty of curves made of several fits."""

from abc import abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Generic, Self, TypeVar

import numpy as np
import pandas as pd
from scipy import special

from curemix.arrays import Bools, Floats
from curemix.model.fitted_curves import FittedCurves
from curemix.model.uncertainty import Estimand, Uncertainty


class JoinedCurves(FittedCurves):
    """Curves whose `members` can be swapped for others of the same form."""

    @property
    @abstractmethod
    def labels(self) -> tuple[Any, ...]:
        """One for each member."""

    @abstractmethod
    def with_members(self, members: Sequence[FittedCurves]) -> Self: ...

    @property
    def axis(self) -> tuple[int, ...]:
        """That which a stack of draws adds."""
        return np.shape(self.members[0].cure_fraction_)

    def with_member(self, k: int, member: FittedCurves) -> Self:
        return self.with_members((*self.members[:k], member, *self.members[k + 1 :]))

    def parameters_of(self, draws: Sequence[FittedCurves]) -> pd.DataFrame:
        tables = [
            one.parameters_of([draw.members[k] for draw in draws])
            for k, one in enumerate(self.members)
        ]
        return pd.concat(tables, axis="columns", keys=self.labels)


Joined = TypeVar("Joined", bound=JoinedCurves)


@dataclass
class JoinedFits(Uncertainty, Generic[Joined]):
    """The likelihood is a product over the members, so their errors add in squares.

    With ``is_paired`` they are refits to the same resamples, and are drawn alike instead.
    """

    curves: Joined
    each: Sequence[Uncertainty]
    is_paired: bool = False

    def draws(self, n: int, rng: np.random.Generator) -> list[Joined]:
        drawn = [one.draws(n, deepcopy(rng) if self.is_paired else rng) for one in self.each]
        return [self.curves.with_members(members) for members in zip(*drawn, strict=True)]

    def stacks(self, n: int, rng: np.random.Generator) -> list[Joined]:
        drawn = [one.stacks(n, deepcopy(rng) if self.is_paired else rng)[0] for one in self.each]
        return [self.curves.with_members(drawn)]

    def is_normal(self, reach: Floats | float) -> Bools | bool:
        return reduce(np.logical_and, [one.is_normal(reach) for one in self.each])

    @property
    def is_unbounded(self) -> bool:
        return any(one.is_unbounded for one in self.each)

    def central(self, values: Floats, level: float) -> Floats:
        return self.each[0].central(values, level)

    def delta_limits(self, estimand: Estimand, level: float) -> Floats:
        return self._limits_near(self.curves, estimand, level)

    def _limits_near(self, near: Joined, estimand: Estimand, level: float) -> Floats:
        """How far a value reaches is read from ``near``, which may be a quicker likeness."""
        scale, own = estimand.scale, replace(estimand, variance=0.0)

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
        return np.where(
            np.isfinite(centre), scale.back(np.array([centre - down, centre + up])), edges
        )

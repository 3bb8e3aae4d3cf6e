"""The curves of one form of model, fitted to each arm of a trial on its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from curemix.arrays import Floats, Ints
from curemix.data.encoding import Encoder
from curemix.model.batches import Request
from curemix.model.fitted import FittedModel, fitted_of
from curemix.model.fitted_curves import FittedCurves
from curemix.model.joined_fits import JoinedCurves, JoinedFits
from curemix.model.sentences import warning_sentences
from curemix.model.training_data import TrainingData
from curemix.model.uncertainty import Uncertainty
from curemix.tail.follow_up import FollowUp


@dataclass(frozen=True, eq=False, repr=False)
class ArmCurves(JoinedCurves):
    """A fit with no covariates for each value of ``column``.

    ``pooled`` is the same form fitted to all the arms together. It predicts nothing here: it reads
    the column, and describes the rows as a whole.
    """

    column: str
    arms: dict[Any, FittedModel]
    pooled: FittedModel

    @property
    def members(self) -> tuple[FittedModel, ...]:
        return tuple(self.arms.values())

    @property
    def labels(self) -> tuple[Any, ...]:
        return tuple(self.arms)

    @property
    def encoders(self) -> list[Encoder]:
        return [self.pooled.encoder]

    @property
    def training(self) -> TrainingData:
        return self.pooled.data

    @property
    def follow_up(self) -> FollowUp | None:
        return self.pooled.follow_up

    @property
    def sizes(self) -> Floats:
        """Each arm's share of the subjects."""
        counts = np.array([one.data.subjects for one in self.members])
        return np.asarray(counts / counts.sum())

    @property
    def cure_fraction_(self) -> float:
        return sum(
            size * one.cure_fraction_
            for size, one in zip(self.sizes.tolist(), self.members, strict=True)
        )

    def cautions(self) -> list[str]:
        return [
            f"Where {self.column} is {arm}: {sentence}"
            for arm, one in self.arms.items()
            for sentence in warning_sentences(one)
        ]

    def with_members(self, members: Sequence[FittedCurves]) -> Self:
        return replace(self, arms=dict(zip(self.arms, map(fitted_of, members), strict=True)))

    def uncertainty(self) -> Uncertainty:
        return self.uncertainty_from([one.uncertainty() for one in self.members])

    def uncertainty_from(self, each: Sequence[Uncertainty]) -> Uncertainty:
        return JoinedFits(self, each)

    def arm_numbers(self, frame: pd.DataFrame) -> Floats:
        """Each row's place among the `members`; NaN if it has no arm."""
        # The levels are coded by indicators, of which the first level has none.
        return self.pooled.encoder.latency.design.matrix(frame) @ np.arange(1, len(self.arms))

    def evaluate(self, request: Request, quantity: str, times: Floats) -> Floats:
        result = np.full((*self.axis, len(request.frame), times.shape[1]), np.nan)
        for number, rows, own in request.kept(self.pooled, lambda: list(self._split(request))):
            at = times if len(times) == 1 else times[rows]
            result[..., rows, :] = self.members[number].evaluate(own, quantity, at)
        return result

    def _split(self, request: Request) -> Iterator[tuple[int, Ints, Request]]:
        """Each arm that is asked for, its rows, and the request for those."""
        numbers = self.arm_numbers(request.frame)
        for number in range(len(self.arms)):
            if len(rows := np.flatnonzero(numbers == number)):
                yield number, rows, replace(request, history=None).take(rows)

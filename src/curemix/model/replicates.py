"""The uncertainty that refits to resamples show."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from curemix.arrays import Floats
from curemix.core.curves import Curves
from curemix.core.drawn_curves import Refits
from curemix.data.clusters import percentile_level
from curemix.model.drawn_tails import with_tails
from curemix.model.uncertainty import Uncertainty, central

if TYPE_CHECKING:
    from curemix.model.fitted import FittedModel


@dataclass
class Replicates(Uncertainty):
    """Each of the ``refits`` is drawn once before any comes again, with another tail."""

    curves: "FittedModel"
    refits: Sequence[Curves]

    def draws(self, n: int, rng: np.random.Generator) -> "list[FittedModel]":
        model, stack = self.curves, self._stack(n)
        drawn, cures = with_tails(model, stack, rng)
        return [
            model.as_draw(self.refits[own], cures[k], drawn.one(k) if model.doubts_tail else None)
            for k, own in enumerate(stack.chosen)
        ]

    def stacks(self, n: int, rng: np.random.Generator) -> "list[FittedModel]":
        """In whole rounds, so that no replicate counts for more than another."""
        model, count = self.curves, len(self.refits)
        drawn, cures = with_tails(model, self._stack(count * -(-n // count)), rng)
        return [model.as_draw(model.curves, cures, drawn)]

    def central(self, values: Floats, level: float) -> Floats:
        """As far out as the order statistics of the replicates themselves."""
        count, level = len(self.refits), percentile_level(level, self.curves.fit.clusters)
        outside = max(int((count + 1) * (1 - level) / 2 + 1e-9), 1)
        return central(values, 1 - 2 * (outside - 0.5) / count - 1 / (len(values) + 1))

    def _stack(self, n: int) -> Refits:
        """In their own order, so that the draws of two endpoints of the same rows are paired."""
        return Refits(self.curves.curves, self.refits, np.arange(n) % len(self.refits))

"""The uncertainty that a set of replicates shows: percentile limits, and draws among them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from curemix.arrays import Floats
from curemix.data.clusters import percentile_level
from curemix.model.fitted_curves import FittedCurves
from curemix.model.uncertainty import Estimand


@dataclass(frozen=True)
class Replicates:
    curves: Sequence[FittedCurves]

    needs_slopes = False

    @property
    def copies(self) -> int:
        return len(self.curves)

    def draws(self, n: int, rng: np.random.Generator) -> list[FittedCurves]:
        """Each comes once before any comes again."""
        return [self.curves[int(k)] for k in np.resize(rng.permutation(len(self.curves)), n)]

    def limits(self, estimand: Estimand, level: float) -> tuple[Floats, Floats]:
        function = estimand.resampled or estimand.function
        return self._central(np.array([function(one) for one in self.curves]), level)

    def cure_limits(self, level: float) -> tuple[float, float]:
        lower, upper = self._central(np.array([one.cure_fraction_ for one in self.curves]), level)
        return float(lower), float(upper)

    def _central(self, values: Floats, level: float) -> tuple[Floats, Floats]:
        return central(values, percentile_level(level, self.curves[0].members[0].fit.clusters))


def central(values: Floats, level: float) -> tuple[Floats, Floats]:
    """Percentile limits along the first axis. They are order statistics, so may be infinite."""
    outside = max(int((len(values) + 1) * (1 - level) / 2 + 1e-9), 1)
    ordered = np.sort(values, axis=0)
    return ordered[outside - 1], ordered[-outside]

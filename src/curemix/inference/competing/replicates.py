"""The uncertainty of competing events, from resamples that all the causes share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from curemix.arrays import Floats
from curemix.display import Block, Printable
from curemix.inference.replicates import Replicates
from curemix.model.competing_curves import CompetingCurves
from curemix.model.uncertainty import Estimand, Uncertainty

if TYPE_CHECKING:
    from curemix.inference.bootstrap import Bootstrap


@dataclass(frozen=True, repr=False)
class CompetingBootstrap(Printable):
    """What `curemix.bootstrap` returns for competing events. Pass it as ``bootstrap=``.

    Attributes
    ----------
    causes
        Each event's `Bootstrap`, from the same resamples.
    """

    causes: "Mapping[Any, Bootstrap]"

    @property
    def warnings(self) -> tuple[str, ...]:
        each = self.causes.items()
        return tuple(f"For {event}: {text}" for event, one in each for text in one.warnings)

    def blocks(self) -> Iterator[Block]:
        for event, one in self.causes.items():
            yield f"The model of {event}, whose cure fraction is net of the other events."
            yield from one.blocks()


@dataclass(frozen=True)
class JointReplicates:
    """The k-th replicates of all the ``causes`` are of one resample."""

    curves: CompetingCurves
    causes: Sequence[Replicates]

    needs_slopes = False

    @property
    def copies(self) -> int:
        return self.causes[0].copies

    def draws(self, n: int, rng: np.random.Generator) -> Sequence[Any]:
        return self._joined(self.curves).draws(n, rng)

    def limits(self, estimand: Estimand, level: float) -> tuple[Floats, Floats]:
        coarse, scale = replace(self.curves, is_coarse=True), estimand.scale
        limits = np.array(self._joined(coarse).limits(estimand, level))
        with np.errstate(all="ignore"):
            shift = scale.to(estimand.function(self.curves)) - scale.to(estimand.function(coarse))
            lower, upper = scale.back(scale.to(limits) + np.where(np.isfinite(shift), shift, 0.0))
        return lower, upper

    def cure_limits(self, level: float) -> tuple[float, float]:
        return np.nan, np.nan

    def _joined(self, curves: CompetingCurves) -> Uncertainty:
        each = zip(*(one.curves for one in self.causes), strict=True)
        return Replicates([curves.with_members(members) for members in each])

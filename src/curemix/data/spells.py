"""Every stretch of time over which a subject's hazard accrues, as one flat table."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from curemix.arrays import Floats, Ints
from curemix.data.covariates import Covariates
from curemix.data.outcome import Outcome


@dataclass(frozen=True)
class Spells:
    """Each subject's last row, in the subjects' order, and then the earlier rows.

    A subject's ``first`` row is carried back to 0: its covariates stand for those before entry.
    """

    subject: Ints
    start: Floats
    stop: Floats
    latency: Floats
    shape: Floats
    first: Ints

    @classmethod
    def of(cls, outcome: Outcome, covariates: Covariates) -> Self:
        everyone = np.arange(len(outcome))
        start = np.zeros(len(outcome))
        return cls(everyone, start, outcome.time, covariates.latency, covariates.shape, everyone)

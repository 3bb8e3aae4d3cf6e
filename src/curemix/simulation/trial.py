"""A user's own trial, from a few numbers: the cure in each arm, and a Weibull latency."""

import numpy as np
import pandas as pd

from curemix.errors import InputError
from curemix.simulation.population import Censoring, Scenario


def own_trial(
    censoring: Censoring,
    cure: float,
    treated_cure: float | None = None,
    median: float = 1.0,
    weibull_shape: float = 1.0,
) -> Scenario:
    if not (0 < median < np.inf and 0 < weibull_shape <= 20):
        raise InputError("--median must be above 0, and --weibull-shape above 0 and at most 20.")

    def covariates(_: np.random.Generator, n: int) -> pd.DataFrame:
        arms = {} if treated_cure is None else {"treatment": np.arange(n) % 2}
        return pd.DataFrame(arms, index=range(n))

    return Scenario(
        covariates=covariates,
        uncured=lambda z: 1 - np.where(z.get("treatment", 0), treated_cure or 0, cure),
        rate=lambda _: np.log(2) / median**weibull_shape,
        shape=weibull_shape,
        censoring=censoring,
    )

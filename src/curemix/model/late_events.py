"""A model's events after the landmark, in three sums over the training rows."""

from dataclasses import dataclass

import numpy as np

from curemix.arrays import Floats


@dataclass(frozen=True)
class LateEvents:
    """
    Attributes
    ----------
    share
        Of the subjects, who have one.
    hazard, hazard_variance
        The mean and the variance of `late_hazard`, among the cured.
    """

    share: float
    hazard: float
    hazard_variance: float


def late_hazard(reached: Floats, cure: Floats) -> Floats:
    """The cumulative hazard from the landmark on, given the probability of reaching it."""
    return np.maximum(np.log(np.maximum(reached, 1e-300) / np.maximum(cure, 1e-300)), 0.0)


def late_events(reached: Floats, cure: Floats, weights: Floats) -> LateEvents:
    hazards, cured = late_hazard(reached, cure), weights * np.maximum(cure, 1e-300)
    mean = float(cured @ hazards / cured.sum())
    variance = float(cured @ (hazards - mean) ** 2 / cured.sum())
    return LateEvents(float(weights @ (reached - cure) / weights.sum()), mean, variance)

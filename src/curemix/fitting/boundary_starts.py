"""Optima in which a corner of the covariates that holds no event is cured, and nobody else is.

With short follow-up these can top every finite optimum, and ordinary starts seldom lead to them.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from curemix.arrays import Floats
from curemix.fitting.surface import Surface

_DIRECTIONS = 200
_TRIED = 3
# Stands for π = 1, which promotion time cannot reach.
NEARLY_ALL = 0.995


def corner_points(surface: Surface, nobody_cured: Floats, needed: float) -> Iterator[Floats]:
    """Starts at the best corners, of those that gain ``needed`` on a fit with nobody cured."""
    features, outcome = surface.problem.covariates.incidence, surface.problem.outcome
    logits = np.outer(special.logit([1e-9, NEARLY_ALL]), np.ones(len(outcome)))
    if_cured, as_fitted = surface.incidence_likelihood(nobody_cured).values(logits)
    worth = outcome.weights * (if_cured - as_fitted)
    axes = np.eye(features.shape[1])
    scattered = np.random.default_rng(0).normal(size=(_DIRECTIONS * (len(axes) > 1), len(axes)))
    directions = np.vstack([axes, -axes, scattered])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    edges = (features[outcome.event] @ directions.T).min(axis=0)
    gains = worth[~outcome.event] @ (features[~outcome.event] @ directions.T < edges)
    for best in np.argsort(-gains)[:_TRIED]:
        if gains[best] > needed:
            point = nobody_cured.copy()
            point[surface.slices[0]] = 15 * np.append(-edges[best], directions[best])
            yield point

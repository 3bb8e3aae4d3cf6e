"""The mean probability of cure over some rows, as a function of their incidence scores."""

import numpy as np
from scipy import special

from curemix.arrays import Floats
from curemix.core.jet import Jet, exp
from curemix.core.links import LINKS


def cure_of(link: str, scores: Floats) -> Jet:
    """Each row's probability of cure, with its derivatives in the score."""
    with np.errstate(all="ignore"):
        return exp(LINKS[link].share(Jet.variable(scores, 0)).log_cured)


def cure_derivatives(
    link: str, scores: Floats, features: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """The mean's gradient and Hessian in a constant and the features' coefficients."""
    cure, shares = cure_of(link, scores), weights / weights.sum()
    slopes, bends = shares * cure.first[0], shares * cure.second[0, 0]
    edge = np.append(bends.sum(), bends @ features)
    hessian = np.vstack([edge, np.column_stack([edge[1:], features.T * bends @ features])])
    return np.append(slopes.sum(), slopes @ features), hessian


def level_to(target: float, link: str, scores: Floats, weights: Floats) -> float:
    """The constant to add to the scores for this mean. Newton's method, kept within a bracket."""
    shares, centre = weights / weights.sum(), float(LINKS[link].score(1 - target))
    low, high = centre - scores.max(), centre - scores.min()
    shift = float(np.clip(0.0, low, high))
    for _ in range(100):
        cure = cure_of(link, scores + shift)
        mean = shares @ cure.value
        with np.errstate(all="ignore"):
            gap = special.logit(mean) - special.logit(target)
            step = -gap * mean * (1 - mean) / (shares @ cure.first[0])
        if not abs(gap) > 1e-7:
            return shift + float(np.nan_to_num(step))
        low, high = (shift, high) if gap > 0 else (low, shift)
        shift = float(shift + step if low <= shift + step <= high else (low + high) / 2)
    return shift

"""The curves behind the posterior, one family at a time."""

import numpy as np
import pandas as pd

from curemix.inference.likelihood_ratio import (
    LikelihoodRatioTest,
    chi_square_name,
    tail_probability,
)
from curemix.tail.follow_up import FollowUp
from curemix.tail.posterior import FAMILIES

# The share of the uncured who outlast follow-up, in the account that is called short.
_SHORT = 1 / 3


def rival_accounts(follow_up: FollowUp) -> pd.DataFrame:
    """For each family, its best fit, and how far three accounts fall short of the best of all."""
    tail, plateau = follow_up.tails[0], follow_up.each[0].plateau
    curves, log_likelihood = tail.fitted.curves, tail.fitted.log_likelihood
    with np.errstate(all="ignore"):
        at_end, ever = curves.cumulative_hazard(np.array([1.0, np.inf])).T
    cures = plateau * np.exp(at_end - ever)
    to_come, deviances = (
        (plateau - cures) / (1 - cures),
        2 * (log_likelihood.max() - log_likelihood),
    )
    rows = []
    for own in np.split(np.arange(len(cures)), len(FAMILIES)):
        cure, left, deviance = cures[own], to_come[own], deviances[own]
        accounts = (deviance[one].min(initial=np.inf) for one in (cure == 0, left >= _SHORT))
        rows.append([cure[best := deviance.argmin()], left[best], deviance[best], *accounts])
    columns = ["cure_fraction", "still_to_come", "free", "no_cure", "short"]
    return pd.DataFrame(rows, pd.Index(list(FAMILIES), name="family"), columns)


def no_cure_test(rivals: pd.DataFrame) -> LikelihoodRatioTest:
    """The boundary test of no cure, in the family that fits best."""
    family = str(rivals["free"].idxmin())
    statistic = round(float(rivals["no_cure"][family]), 3)
    return LikelihoodRatioTest(
        statistic,
        1,
        tail_probability(statistic, 1, boundary=True),
        chi_square_name(1, boundary=True),
        family,
        ("The null hypothesis is no cure. The fit has no covariates, and weights late events.",),
    )

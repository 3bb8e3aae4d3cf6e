"""Can the data tell a plateau from a slow tail? Rival accounts of the overall survival curve.

Covariates are left out on purpose. They can pin a cure fraction down only through the model's
own assumptions, and the question here is what follow-up shows.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from curemix.arrays import Floats
from curemix.assessment.diagnosis.profile import hold
from curemix.assessment.diagnosis.stand_in import events, side_fit, without_covariates
from curemix.fitting.problem import Problem
from curemix.latency import FAMILIES
from curemix.latency.protocols import Family
from curemix.numerics import jet
from curemix.numerics.jet import Jet
from curemix.structure import Mixture, NoCure

# From a light tail to a power law, and one family that bends between and beyond them.
RIVAL_FAMILIES = ("weibull", "lognormal", "loglogistic", "gengamma")
# Follow-up is short if this share of the uncured is still event-free when it ends.
SHORT = 1 / 3
# A further parameter must earn its place at the 5% level, in twice the log-likelihood.
_PARAMETER_COST = 3.84
_COLUMNS = ["cure_fraction", "still_to_come", "free", "no_cure", "short"]


def rival_accounts(problem: Problem, end: float) -> pd.DataFrame:
    """For each family, its fit, and how far three accounts fall short of the best of all.

    The accounts are the ``free`` fit, that with ``no_cure``, and that with ``short`` follow-up.
    Shortfalls are in twice the log-likelihood.
    """
    plain = replace(without_covariates(problem), structure=Mixture(), link="logit", tail=None)
    rows = {name: _accounts(plain, FAMILIES[name], end) for name in RIVAL_FAMILIES}
    table = pd.DataFrame.from_dict(rows, orient="index", columns=_COLUMNS).rename_axis("family")
    table[_COLUMNS[2:]] -= table["free"].min()
    return table


def _accounts(problem: Problem, family: Family, end: float) -> list[float]:
    problem = replace(problem, baseline=family)
    free, no_cure = side_fit(problem), side_fit(replace(problem, structure=NoCure()))
    if free is None or no_cure is None:
        return [np.nan] * len(_COLUMNS)

    def gap(point: Floats) -> tuple[float, Floats]:
        """The latency's log H at the end of follow-up, less its value if follow-up is short."""
        predictors = [Jet.variable(value, k) for k, value in enumerate(point[1:])]
        log_hazard = jet.log(family.cumulative(np.log([end]), predictors))
        slope = [np.sum(log_hazard.first[k]) for k in range(len(predictors))]
        return np.sum(log_hazard.value) - np.log(-np.log(SHORT)), np.append(0.0, slope)

    with np.errstate(all="ignore"):
        to_come = SHORT ** np.exp(gap(free.optimum.point)[0])
    short = free
    if to_come < SHORT:
        for stiffness in (0.3, 30):
            short = hold(short, gap, stiffness * events(problem.outcome))
    values = [one.optimum.value for one in (free, no_cure, short)]
    values[0] = max(values)
    costs = _PARAMETER_COST * free.surface.size - 2 * np.array(values)
    return [free.cure_fraction, float(to_come), *np.where(np.isfinite(costs), costs, np.nan)]

"""The training rows' cure fraction at other coefficients, from sums over those rows.

A model keeps no rows, so it keeps the first two derivatives of their mean probability of cure.
"""

import numpy as np
from scipy import special

from curemix.arrays import Floats
from curemix.core.protocols import Incidence
from curemix.fitting.result import Fit
from curemix.incidence.mean_cure import cure_derivatives


def derivatives_of(fit: Fit, features: Floats, weights: Floats) -> tuple[Floats, Floats] | None:
    """The gradient and the Hessian in the incidence's coefficients, for a fit that has draws."""
    incidence = fit.curves.incidence
    if fit.uncertainty.covariance is None or not incidence.is_linear:
        return None
    return cure_derivatives(incidence.link, incidence.predictor(features), features, weights)


def cure_under(drawn: Incidence, fit: Fit, derivatives: tuple[Floats, Floats] | None) -> float:
    """Exact with no covariates, and otherwise to second order in the log odds.

    NaN for a model that was saved without the derivatives.
    """
    if len(drawn.parameters) <= 1:
        return float(np.exp(drawn.share(np.empty((1, 0))).log_cured.value[0, 0]))
    if derivatives is None:
        return np.nan
    (gradient, hessian), cure = derivatives, fit.cure_fraction
    shift, spread = drawn.parameters - fit.curves.incidence.parameters, cure * (1 - cure)
    first = gradient @ shift / spread
    second = shift @ hessian @ shift / spread - (1 - 2 * cure) * first**2
    return float(special.expit(special.logit(cure) + first + second / 2))

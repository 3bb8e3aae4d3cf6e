"""The attributes of a fitted model, all derived from what it stores."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from curemix.arrays import Floats
from curemix.data.subjects import critical_value
from curemix.errors import InputError
from curemix.fitting.result import Fit
from curemix.models.coefficients import (
    boundary_terms,
    coefficient_table,
    covariance_table,
    family_table,
    parameter_map,
)
from curemix.models.uncertainty import Uncertainty

if TYPE_CHECKING:
    from curemix.models.curves import FittedCurves
    from curemix.models.fitted import FittedModel


class Estimates:
    """The fitted attributes of the manual, which `CureModel` and its `FittedModel` share."""

    @property
    def _fitted(self) -> "FittedModel":
        raise NotImplementedError

    @property
    def coefficients_(self) -> pd.DataFrame:
        """Estimate, se, 95% limits and p, indexed by (part, term), on the user's scale."""
        return coefficient_table(self._fitted.fit, self._fitted.encoder)

    @property
    def family_parameters_(self) -> pd.DataFrame | None:
        """A parametric baseline's parameters as flexsurv names them, with every covariate at 0."""
        return family_table(self._fitted.fit, self._fitted.encoder)

    @property
    def parameters_(self) -> "pd.Series[float]":
        """The estimates that `covariance_` is of, indexed by (part, term).

        They are those of `coefficients_`, for covariates in their own units and not centred, and a
        family's other parameters on the unbounded scale that each names, such as ``log(shape)``.
        """
        curves = self._fitted.curves
        index, gradients = parameter_map(curves, self._fitted.encoder)
        return pd.Series(gradients @ curves.parameters, index, name="estimate")

    @property
    def covariance_(self) -> pd.DataFrame | None:
        """Of `parameters_`, on their scale. None for a learner, a penalty or ``"aft"``.

        It has full rank, but that a term in `boundary_` has infinite variance and NaN covariances.
        """
        return covariance_table(self._fitted.fit, self._fitted.encoder)

    @property
    def knots_(self) -> tuple[float, ...]:
        """A spline baseline's knots in log time, the two boundary knots included; else empty."""
        return self._fitted.baseline.knots

    @property
    def boundary_(self) -> tuple[str, ...]:
        """The terms whose estimate is infinite, or that the data do not determine."""
        return boundary_terms(self._fitted.fit, self._fitted.encoder)

    @property
    def converged_(self) -> bool:
        return bool(self._fitted.fit.converged)

    @property
    def log_likelihood_(self) -> float:
        """Out-of-fold for a learner."""
        return float(self._fitted.fit.log_likelihood)

    @property
    def n_parameters_(self) -> float:
        """The k of AIC and BIC, without a step baseline's jumps.

        NaN where the fit is no maximum of a likelihood: a learner, a penalty, the rank-based AFT,
        sampling weights or clusters.
        """
        count = self._fitted.fit.n_parameters
        return np.nan if self._fitted.data.sampled or self._fitted.fit.clusters else count

    @property
    def aic_(self) -> float:
        return aic(self.log_likelihood_, self.n_parameters_)

    @property
    def bic_(self) -> float:
        return bic(self.log_likelihood_, self.n_parameters_, self._fitted.data.subjects)

    @property
    def tail_(self) -> str | None:
        """The stated tail, or ``"auto"``. None for a named family, or with no cure fraction."""
        model = self._fitted
        if not (model.has_cure and model.baseline.has_open_tail):
            return None
        return model.options.tail if model.fit.hold or not model.fit.tail else model.fit.tail

    @property
    def cure_fraction_(self) -> float:
        """The mean probability of cure over the training rows."""
        return self._fitted.fit.cure_fraction

    @property
    def cure_interval_(self) -> tuple[float, float]:
        """A 95% interval for `cure_fraction_`. It allows for the tail, unless that was stated."""
        return cure_interval(self._fitted)

    @property
    def settings_(self) -> dict[str, object]:
        """What a learner or a penalty chose when it tuned itself."""
        return dict(self._fitted.fit.settings)


def cure_interval(
    curves: "FittedCurves", uncertainty: Uncertainty | None = None
) -> tuple[float, float]:
    """The posterior's own, for a fit that has no draws and no Wald limits."""
    cure, limits, follow_up = curves.cure_fraction_, np.full(2, np.nan), curves.follow_up
    if not curves.has_cure:
        return np.nan, np.nan
    if follow_up and follow_up.prior and follow_up.prior.is_fixed:
        return cure, cure
    with suppress(InputError):
        uncertainty = uncertainty or curves.uncertainty()
        limits = limits if uncertainty.is_unbounded else uncertainty.cure_limits(0.95)
    if np.isnan(limits).any() and follow_up is not None:
        limits = np.array(follow_up.limits())
    return float(np.minimum(limits[0], cure)), float(np.maximum(limits[1], cure))


def wald_cure_interval(fit: Fit, level: float) -> Floats:
    """On the logit scale, taking the model and its tail as true; NaN where there is none."""
    cure, error = fit.cure_fraction, fit.cure_fraction_se
    if not (np.isfinite(error) and 0 < cure < 1):
        return np.full(2, np.nan)
    reach = critical_value(level, fit.clusters) * error / (cure * (1 - cure))
    return np.asarray(special.expit(special.logit(cure) + np.array([-reach, reach])))


def aic(log_likelihood: float, k: float) -> float:
    return 2 * k - 2 * log_likelihood


def bic(log_likelihood: float, k: float, n: float) -> float:
    return k * float(np.log(n)) - 2 * log_likelihood

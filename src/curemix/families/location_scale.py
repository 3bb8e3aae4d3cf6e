"""Accelerated failure time families: log T = μ + σ W, for a standard distribution W.

They are the Weibull, exponential, log-logistic and log-normal, the generalised gamma (Prentice
1974), and the gamma as its special case Q = σ.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import log, pi, sqrt
from typing import ClassVar, Self

import numpy as np
from scipy import special

from curemix.arrays import Floats, Values
from curemix.likelihood import jet
from curemix.likelihood.incidence import LOG_ROOT_TWO_PI, log_normal_hazard, log_normal_survival
from curemix.likelihood.jet import Jet
from curemix.likelihood.protocols import Formulas, Natural, Ratio

_SHAPE_AND_SCALE = {"shape": "EXP({1})", "scale": "EXP({0})"}
# (t/scale)^shape, short of overflow.
_POWER = "EXP(MIN({shape}*LN({t}/{scale}),600))"

# Near 0 the closed forms of `_excess` and `_stirling_error` cancel, so power series stand in.
# Each comes with its first two derivatives, and has its highest power first.
_EXCESS_SERIES = [np.polyder(1 / special.factorial(np.arange(13, 1, -1)), k) for k in range(3)]
_STIRLING_TERMS = np.array([1 / 1260, 0, 0, 0, -1 / 360, 0, 0, 0, 1 / 12, 0, 0])
_STIRLING_SERIES = [np.polyder(_STIRLING_TERMS, k) for k in range(3)]
# Below this, SciPy's incomplete gamma ratios give way to asymptotic forms of their logarithms.
_UNDERFLOW = 1e-250


@dataclass(frozen=True)
class LocationScale(ABC):
    """The predictors are μ and, unless a family says otherwise, log shape = −log σ."""

    ratio: ClassVar[Ratio] = "time"
    predictors: ClassVar[tuple[str, ...]] = ("log(scale)", "log(shape)")
    # Of W, for starting values.
    mean: ClassVar[float] = 0.0
    deviation: ClassVar[float] = 1.0

    @abstractmethod
    def standard_cumulative(self, w: Jet, predictors: Sequence[Jet]) -> Jet: ...

    @abstractmethod
    def standard_log_hazard(self, w: Jet, predictors: Sequence[Jet], cumulative: Jet) -> Jet: ...

    def log_precision(self, predictors: Sequence[Jet]) -> Jet:
        """−log σ."""
        return predictors[1]

    def placed(self, log_times: Floats, weights: Floats) -> Self:
        return self

    def start(self, centre: float, spread: float) -> tuple[float, ...]:
        sigma = spread / self.deviation
        return centre - self.mean * sigma, -log(sigma)

    def cumulative(self, log_time: Floats, predictors: Sequence[Jet]) -> Jet:
        return self.standard_cumulative(self._standardised(log_time, predictors), predictors)

    def log_slope(self, log_time: Floats, predictors: Sequence[Jet], cumulative: Jet) -> Jet:
        w = self._standardised(log_time, predictors)
        return self.standard_log_hazard(w, predictors, cumulative) + self.log_precision(predictors)

    def natural(self, predictors: Sequence[Jet]) -> list[Natural]:
        return [Natural("shape", predictors[1]), Natural("scale", predictors[0])]

    def _standardised(self, log_time: Floats, predictors: Sequence[Jet]) -> Jet:
        return (log_time - predictors[0]) * jet.exp(self.log_precision(predictors))


class Weibull(LocationScale):
    """S = exp(−(t/scale)^shape)."""

    formulas = Formulas(_SHAPE_AND_SCALE, f"EXP(-{_POWER})")
    is_proportional = True
    mean = -np.euler_gamma
    deviation = pi / sqrt(6)

    def standard_cumulative(self, w: Jet, predictors: Sequence[Jet]) -> Jet:
        return jet.exp(w)

    def standard_log_hazard(self, w: Jet, predictors: Sequence[Jet], cumulative: Jet) -> Jet:
        return w


class Exponential(Weibull):
    """S = exp(−rate t)."""

    predictors = ("log(scale)",)
    formulas = Formulas({"rate": "EXP(-{0})"}, "EXP(-{rate}*{t})")

    def log_precision(self, predictors: Sequence[Jet]) -> Jet:
        return Jet(0.0)

    def start(self, centre: float, spread: float) -> tuple[float, ...]:
        return (centre - self.mean * max(1.0, spread / self.deviation),)

    def natural(self, predictors: Sequence[Jet]) -> list[Natural]:
        return [Natural("rate", -predictors[0])]


class LogLogistic(LocationScale):
    """S = 1 / (1 + (t/scale)^shape)."""

    formulas = Formulas(_SHAPE_AND_SCALE, f"1/(1+{_POWER})")
    deviation = pi / sqrt(3)

    def standard_cumulative(self, w: Jet, predictors: Sequence[Jet]) -> Jet:
        return jet.softplus(w)

    def standard_log_hazard(self, w: Jet, predictors: Sequence[Jet], cumulative: Jet) -> Jet:
        return w - cumulative


class LogNormal(LocationScale):
    """log T is normal, with mean meanlog and standard deviation sdlog."""

    predictors = ("meanlog", "log(sdlog)")
    formulas = Formulas(
        {"meanlog": "{0}", "sdlog": "EXP({1})"}, "NORMSDIST(({meanlog}-LN({t}))/{sdlog})"
    )

    def standard_cumulative(self, w: Jet, predictors: Sequence[Jet]) -> Jet:
        return -log_normal_survival(w)

    def standard_log_hazard(self, w: Jet, predictors: Sequence[Jet], cumulative: Jet) -> Jet:
        return log_normal_hazard(w)

    def log_precision(self, predictors: Sequence[Jet]) -> Jet:
        return -predictors[1]

    def start(self, centre: float, spread: float) -> tuple[float, ...]:
        return centre, log(spread)

    def natural(self, predictors: Sequence[Jet]) -> list[Natural]:
        return [Natural("meanlog", predictors[0], logged=False), Natural("sdlog", predictors[1])]


def _survival_formula() -> str:
    """Near Q = 0 it is Wilson and Hilferty's cube root, which is good to 2e-7 there.

    Where the gamma variate would underflow, its distribution function goes on as a power.
    """
    w, q = "(LN({t})-{mu})/{sigma}", "IF(ABS({Q})<1E-7,1E-7,{Q})"
    nearly_normal = f"NORMSDIST(3*(1-EXP(MIN({q}*{w}/3,50)))/{q}-{{Q}}/3)"
    variate = f"EXP(MEDIAN(-500,{{Q}}*{w},50))/{{Q}}^2"
    below = f"GAMMADIST({variate},1/{{Q}}^2,1,TRUE)*EXP(MIN({{Q}}*{w}+500,0)/{{Q}}^2)"
    return f"IF(ABS({{Q}})<0.005,{nearly_normal},IF({{Q}}>0,1,0)-SIGN({{Q}})*{below})"


class GeneralizedGamma(LocationScale):
    """exp(Q W)/Q² is gamma with shape 1/Q². Q = 1 is the Weibull, and Q = 0 the log-normal."""

    predictors: ClassVar[tuple[str, ...]] = ("mu", "log(sigma)", "Q")
    formulas = Formulas({"mu": "{0}", "sigma": "EXP({1})", "Q": "{2}"}, _survival_formula())

    def skew(self, predictors: Sequence[Jet]) -> Jet:
        return predictors[2]

    def log_precision(self, predictors: Sequence[Jet]) -> Jet:
        return -predictors[1]

    def start(self, centre: float, spread: float) -> tuple[float, ...]:
        return centre + 0.25 * spread, log(spread), 0.5

    def standard_cumulative(self, w: Jet, predictors: Sequence[Jet]) -> Jet:
        q = self.skew(predictors)
        log_survival = _log_survival(w.value, q.value)
        if not (w.first or q.first):
            return Jet(-log_survival)
        # The incomplete gamma function has no closed derivative in its shape. That one slope and
        # bend come from a five-point stencil, and all the rest is exact.
        step = 3e-3 * np.hypot(1, q.value) / np.hypot(1, w.value / 3)
        stencil = q.value + np.multiply.outer([-2, -1, 1, 2], step)
        far_left, left, right, far_right = _log_survival(w.value, stencil)
        in_q = (8 * (right - left) - (far_right - far_left)) / (12 * step)
        in_qq = (16 * (right + left) - far_right - far_left - 30 * log_survival) / (12 * step**2)
        density = _log_density(Jet.variable(w.value, 0), Jet.variable(q.value, 1))
        hazard = jet.exp(Jet(density.value - log_survival)).value
        dw, dq = w - w.value, q - q.value
        along_w = dw * (0.5 * hazard * (density.first[0] + hazard))
        across = dq * (hazard * (density.first[1] - in_q))
        along_q: Jet = dq * (dq * (0.5 * in_qq) + in_q)
        change: Jet = dw * (along_w + across + hazard) - along_q
        return change - log_survival

    def standard_log_hazard(self, w: Jet, predictors: Sequence[Jet], cumulative: Jet) -> Jet:
        return _log_density(w, self.skew(predictors)) + cumulative

    def natural(self, predictors: Sequence[Jet]) -> list[Natural]:
        mu, log_sigma, q = predictors
        return [Natural("mu", mu, False), Natural("sigma", log_sigma), Natural("Q", q, False)]


class Gamma(GeneralizedGamma):
    """T is gamma, with this shape and rate."""

    predictors = ("log(mean)", "log(shape)")
    formulas = Formulas(
        {"shape": "EXP({1})", "rate": "EXP({1}-{0})"}, "1-GAMMADIST({rate}*{t},{shape},1,TRUE)"
    )

    def skew(self, predictors: Sequence[Jet]) -> Jet:
        return jet.exp(predictors[1] * -0.5)

    def log_precision(self, predictors: Sequence[Jet]) -> Jet:
        return predictors[1] * 0.5

    def start(self, centre: float, spread: float) -> tuple[float, ...]:
        shape = (1 + np.sqrt(1 + 4 * spread**2)) / (2 * spread**2)
        return centre + log(shape) - float(special.digamma(shape)), log(shape)

    def natural(self, predictors: Sequence[Jet]) -> list[Natural]:
        return [Natural("shape", predictors[1]), Natural("rate", predictors[1] - predictors[0])]


def _log_density(w: Jet, q: Jet) -> Jet:
    """Of W, in a form that is smooth through Q = 0."""
    return -(w * w * _excess(q * w)) - _stirling_error(q) - LOG_ROOT_TWO_PI


def _excess(u: Jet) -> Jet:
    """(exp(u) − 1 − u)/u²."""
    small = np.abs(u.value) < 0.2
    near, far = np.where(small, u.value, 0), np.where(small, 1, u.value)
    grown = jet.exp(Jet(far)).value
    value = (grown - 1 - far) / far**2

    def derivatives() -> tuple[Values, Values]:
        slope = (grown - 1) / far**2 - 2 * value / far
        bend = (grown - 2 * value) / far**2 - 4 * slope / far
        near_slope, near_bend = (np.polyval(series, near) for series in _EXCESS_SERIES[1:])
        return np.where(small, near_slope, slope), np.where(small, near_bend, bend)

    return u.chain(np.where(small, np.polyval(_EXCESS_SERIES[0], near), value), derivatives)


def _stirling_error(q: Jet) -> Jet:
    """log Γ(a) less Stirling's approximation, at a = 1/Q²."""
    small = np.abs(q.value) < 0.15
    far = np.where(small, 1, q.value)
    a = far**-2.0
    value = special.gammaln(a) - (a - 0.5) * np.log(a) + a - LOG_ROOT_TWO_PI

    def derivatives() -> tuple[Values, Values]:
        in_a = special.digamma(a) - np.log(a) + 0.5 / a
        in_aa = special.zeta(2, a) - 1 / a - 0.5 / a**2
        slope, bend = -2 * a / far * in_a, a**2 * (4 * a * in_aa + 6 * in_a)
        near_slope, near_bend = (np.polyval(series, q.value) for series in _STIRLING_SERIES[1:])
        return np.where(small, near_slope, slope), np.where(small, near_bend, bend)

    return q.chain(np.where(small, np.polyval(_STIRLING_SERIES[0], q.value), value), derivatives)


def _log_survival(w: Floats, q: Floats) -> Floats:
    """Of W: the upper incomplete gamma ratio where Q > 0, and the lower where Q < 0."""
    w, q = np.broadcast_arrays(w, q)
    result = np.full(w.shape, np.nan)
    # SciPy's series is cut short where the shape 1/Q² is huge, which is slow and inexact.
    normal = (np.abs(q) < 0.02) & (np.abs(q * w) < 1)
    if normal.any():
        result[normal] = _log_nearly_normal(w[normal], q[normal])
    for rows, ratio in (((q > 0) & ~normal, _log_upper), ((q < 0) & ~normal, _log_lower)):
        if rows.any():
            a = q[rows] ** -2.0
            growth = np.minimum(q[rows] * w[rows], 200.0)
            result[rows] = ratio(a, a * np.exp(growth), np.log(a) + growth)
    return result


def _log_nearly_normal(w: Floats, q: Floats) -> Floats:
    """Two terms of Temme's uniform expansion of the incomplete gamma ratio (DLMF 8.12)."""
    z = w * np.sqrt(2 * _excess(Jet(q * w)).value)
    small = np.abs(eta := q * z) < 0.02
    of_eta, of_growth = 1 / np.where(small, 1, eta), 1 / np.where(small, 1, np.expm1(q * w))
    first_near = np.polyval([1 / 2835, 1 / 864, -2 / 135, 1 / 12, -1 / 3], eta)
    second_near = np.polyval([1 / 378, -1 / 288, -1 / 540], eta)
    first = np.where(small, first_near, of_growth - of_eta)
    second = np.where(small, second_near, of_eta**3 - of_growth**3 - of_growth**2 - of_growth / 12)
    hazard = np.exp(log_normal_hazard(Jet(z)).value)
    return np.asarray(special.log_ndtr(-z) + np.log1p(hazard * q * (first + q * q * second)))


def _log_lower(a: Floats, x: Floats, log_x: Floats) -> Floats:
    ratio = np.where(x < _UNDERFLOW, 0.0, special.gammainc(a, x))
    result: Floats = np.log(np.maximum(ratio, _UNDERFLOW))
    if (early := ratio > 1 - 1e-6).any():  # a tiny H would round to 0
        result[early] = np.log1p(-special.gammaincc(a[early], x[early]))
    if (far := ratio < _UNDERFLOW).any():
        a, x = a[far], x[far]
        # The series' terms fall by x/(a + 1) or faster, so its geometric bound is close out here.
        result[far] = a * log_x[far] - x - special.gammaln(a + 1) - np.log1p(-x / (a + 1))
    return result


def _log_upper(a: Floats, x: Floats, log_x: Floats) -> Floats:
    ratio = special.gammaincc(a, x)
    result: Floats = np.log(np.maximum(ratio, _UNDERFLOW))
    if (tiny := (x < _UNDERFLOW) | (ratio > 1 - 1e-6)).any():
        result[tiny] = np.log1p(-np.exp(_log_lower(a[tiny], x[tiny], log_x[tiny])))
    if (far := ratio < _UNDERFLOW).any():
        a, x = a[far], x[far]
        fraction = x - a + 13  # Legendre's continued fraction, from its sixth term back
        for k in range(6, 0, -1):
            fraction = x - a + 2 * k - 1 - k * (k - a) / fraction
        result[far] = a * log_x[far] - x - special.gammaln(a) - np.log(fraction)
    return result

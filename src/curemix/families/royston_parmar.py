"""A natural cubic spline in log time for a transform of survival (Royston and Parmar 2002)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from math import log
from statistics import median
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy.interpolate import BSpline

from curemix.arrays import Floats
from curemix.errors import InputError, look_up, whole_number
from curemix.families.location_scale import LocationScale, LogLogistic, LogNormal, Weibull
from curemix.likelihood import jet
from curemix.likelihood.jet import Jet
from curemix.likelihood.protocols import Formulas, Natural, Ratio

# The least slope of a spline in log time. A tail that could go flat would be a second cure
# fraction.
SPLINE_LEAST_SLOPE = 0.05


class _Scale(NamedTuple):
    """What the spline gives.

    ``line`` is the family that it is without a bend, ``ratio`` what a covariate multiplies,
    ``level`` the name of its constant, and ``survival`` its inverse link in a spreadsheet.
    """

    line: LocationScale
    ratio: Ratio
    level: str
    survival: str


SCALES = {
    "hazard": _Scale(Weibull(), "hazard", "log(H)", "EXP(-EXP(MIN({},600)))"),
    "odds": _Scale(LogLogistic(), "odds", "log(odds)", "1/(1+EXP(MIN({},600)))"),
    "normal": _Scale(LogNormal(), "probit", "probit", "NORMSDIST(-({}))"),
}


@dataclass(frozen=True)
class RoystonParmar:
    """A flexible latency: ``baseline="spline"`` with other knots, or on another scale.

    The spline's slope is a positive sum of B-splines, so the hazard is never negative.
    Beyond its first and last knots it is a straight line in log time.

    Parameters
    ----------
    knots : int
        Interior knots, at equally spaced quantiles of the log event times.
    log_times : tuple of float, optional
        Every knot in log time, the two boundary knots included, in place of the quantiles.
    scale : {"hazard", "odds", "normal"}
        What the spline and the covariates add up to: the log cumulative hazard, the log odds of
        having had the event, or its probit. With no knots these are the Weibull, the log-logistic
        and the log-normal.
    """

    knots: int = 2
    log_times: tuple[float, ...] = ()
    scale: str = "hazard"

    has_knots: ClassVar[bool] = True

    def __post_init__(self) -> None:
        whole_number("knots", self.knots, 0, 10)
        look_up("scale", self.scale, SCALES)
        object.__setattr__(self, "log_times", tuple(map(float, self.log_times)))
        if len(self.log_times) == 1 or (np.diff(self.log_times) <= 0).any():
            raise InputError(f"log_times must be two or more rising values, not {self.log_times}.")

    @property
    def name(self) -> str:
        return "spline" if self.scale == "hazard" else f"spline-{self.scale}"

    @property
    def ratio(self) -> Ratio:
        return SCALES[self.scale].ratio

    @property
    def predictors(self) -> tuple[str, ...]:
        interior = len(self.log_times) - 2 if self.log_times else self.knots
        bends = (f"log(bend {k + 1})" for k in range(interior))
        return SCALES[self.scale].level, "log(slope)", *bends

    @property
    def has_open_tail(self) -> bool:
        """Without a bend it is a named family."""
        return len(self.predictors) > 2

    def placed(self, log_times: Floats, weights: Floats) -> Self:
        if self.log_times:
            return self
        shares = np.linspace(0, 1, self.knots + 2)
        knots = np.unique(np.quantile(log_times, shares, weights=weights, method="inverted_cdf"))
        if len(knots) < 2:
            raise InputError("baseline='spline' needs at least two distinct event times.")
        return replace(self, log_times=tuple(knots.tolist()))

    def start(self, centre: float, spread: float) -> tuple[float, ...]:
        slope = self._standard.deviation / spread
        level = slope * (median(self.log_times) - centre) + self._standard.mean
        return level, log(slope), *[0.0] * (len(self.predictors) - 2)

    def cumulative(self, log_time: Floats, predictors: Sequence[Jet]) -> Jet:
        return self._standard.standard_cumulative(self._spline(log_time, predictors), ())

    def log_slope(self, log_time: Floats, predictors: Sequence[Jet], cumulative: Jet) -> Jet:
        slope = _combine(self._bumps(log_time, integrated=False), predictors)
        spline = self._spline(log_time, predictors)
        return self._standard.standard_log_hazard(spline, (), cumulative) + jet.log(slope)

    def natural(self, predictors: Sequence[Jet]) -> list[Natural]:
        """The same curve in flexsurv's truncated-power basis, which the knots determine."""
        values = [self._spline(np.asarray(knot), predictors) for knot in self.log_times]
        return [
            Natural(f"gamma{k}", sum(map(Jet.__mul__, values, row), Jet(0.0)), logged=False)
            for k, row in enumerate(self._to_gammas)
        ]

    @property
    def formulas(self) -> Formulas:
        bumps = self._to_gammas @ self._bumps(np.array(self.log_times), integrated=True).T
        shift = -SPLINE_LEAST_SLOPE * median(self.log_times)
        floors = [f"{{0}}{shift:+.16G}+", f"{SPLINE_LEAST_SLOPE}+"]
        natural = {}
        for k, (own, *others) in enumerate(bumps.round(15)):
            bends = "".join(f"{c:+.16G}*EXP({{{j}}})" for j, c in enumerate(others, 2) if c)
            natural[f"gamma{k}"] = f"{floors[k] if k < 2 else ''}EXP({{1}})*({own:.16G}{bends})"
        cubes = [f"MAX(LN({{t}})-{{{k}}},0)^3" for k in range(len(self.log_times))]
        last, spline, basis = f"{{{len(cubes) - 1}}}", "{gamma0}+{gamma1}*LN({t})", []
        for k in range(1, len(cubes) - 1):
            ends = f"(({last}-{{{k}}})*{cubes[0]}+({{{k}}}-{{0}})*{cubes[-1]})/({last}-{{0}})"
            basis.append((f"{cubes[k]}-{ends}", partial(self._cubic, k)))
            spline += f"+{{gamma{k + 1}}}*{{{k - 1}}}"
        return Formulas(natural, SCALES[self.scale].survival.format(spline), basis)

    def _cubic(self, k: int, log_time: Floats) -> Floats:
        """flexsurv's term for an interior knot."""
        first, knot, last = knots = np.take(self.log_times, [0, k, -1])
        shares = np.array([knot - last, last - first, first - knot]) / (last - first)
        return np.asarray(np.maximum(log_time[:, None] - knots, 0) ** 3 @ shares)

    @property
    def _to_gammas(self) -> Floats:
        """From the spline's values at its knots."""
        at = np.array(self.log_times)
        cubics = [self._cubic(k, at) for k in range(1, len(at) - 1)]
        return np.linalg.inv(np.column_stack([np.ones_like(at), at, *cubics]))

    @property
    def _standard(self) -> LocationScale:
        return SCALES[self.scale].line

    def _spline(self, log_time: Floats, predictors: Sequence[Jet]) -> Jet:
        return predictors[0] + _combine(self._bumps(log_time, integrated=True), predictors)

    def _bumps(self, log_time: Floats, *, integrated: bool) -> Floats:
        times = np.asarray(log_time, dtype=float)
        bumps = _bumps_at(self.log_times, times.tobytes(), integrated)
        return bumps.reshape(len(bumps), *times.shape)


# Those of the standard set, by the names that ``baseline=`` knows them by.
SPLINES = {
    f"spline-{scale}-{knots}": RoystonParmar(knots, scale=scale)
    for scale in SCALES
    for knots in (1, 2, 3)
}


@lru_cache(maxsize=6)  # a fit asks for the same few sets of times at every step
def _bumps_at(knots: tuple[float, ...], log_times: bytes, integrated: bool) -> Floats:
    """Quadratic B-splines that sum to 1 and are level past the ends, or their integrals."""
    (spline, integral), log_time = _basis(knots), np.frombuffer(log_times)
    inside = np.clip(log_time, knots[0], knots[-1])
    values = spline(inside)
    if integrated:
        values = integral(inside) - integral(median(knots)) + values * (log_time - inside)[:, None]
    return np.ascontiguousarray(values.T)


@lru_cache(maxsize=128)
def _basis(log_times: tuple[float, ...]) -> tuple[BSpline, BSpline]:
    first, last, bumps = log_times[0], log_times[-1], np.eye(len(log_times) - 1)
    knots = [first, first, *log_times, last, last]
    spline = BSpline(knots, np.vstack([bumps[:1], bumps, bumps[-1:]]), 2)
    return spline, spline.antiderivative()


def _combine(bumps: Floats, predictors: Sequence[Jet]) -> Jet:
    """Weigh each bump by its slope; the later slopes are relative to the first."""
    relative = Jet(bumps[0])
    for bump, bend in zip(bumps[1:], predictors[2:], strict=True):
        relative = relative + jet.exp(bend) * bump
    floor: Floats = SPLINE_LEAST_SLOPE * bumps.sum(axis=0)
    return jet.exp(predictors[1]) * relative + floor

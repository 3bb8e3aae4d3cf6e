"""A natural cubic spline in log time for a transform of survival (Royston and Parmar 2002)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from math import log
from statistics import median
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy.interpolate import BSpline

from curemix.arrays import Floats, Ints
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
        knots = self.log_times or _at_quantiles(log_times, weights, self.knots + 1)
        return replace(self, log_times=knots)

    def start(self, centre: float, spread: float) -> tuple[float, ...]:
        slope = self._standard.deviation / spread
        level = slope * (median(self.log_times) - centre) + self._standard.mean
        return level, log(slope), *[0.0] * (len(self.log_times) - 2)

    def cumulative(self, log_time: Floats, predictors: Sequence[Jet]) -> Jet:
        return self._standard.standard_cumulative(self._spline(log_time, predictors), ())

    def log_slope(self, log_time: Floats, predictors: Sequence[Jet], cumulative: Jet) -> Jet:
        slope = self._curve(log_time, predictors, integrated=False)
        return self._log_rate(log_time, predictors, cumulative) + jet.log(slope)

    def natural(self, predictors: Sequence[Jet]) -> list[Natural]:
        """The same curve in flexsurv's truncated-power basis, which the knots determine."""
        values = [self._spline(np.asarray(knot), predictors) for knot in self.log_times]
        return [
            Natural(f"gamma{k}", sum(map(Jet.__mul__, values, row), Jet(0.0)), logged=False)
            for k, row in enumerate(self._to_gammas)
        ]

    @property
    def formulas(self) -> Formulas:
        bumps = self._to_gammas @ _bumps(self.log_times, np.array(self.log_times), True).T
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
            basis.append(f"{cubes[k]}-{ends}")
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
        return predictors[0] + self._curve(log_time, predictors, integrated=True)

    def _log_rate(self, log_time: Floats, predictors: Sequence[Jet], cumulative: Jet) -> Jet:
        """The log of the rate at which H rises with the spline."""
        spline = self._spline(log_time, predictors)
        return self._standard.standard_log_hazard(spline, (), cumulative)

    def _curve(self, log_time: Floats, predictors: Sequence[Jet], *, integrated: bool) -> Jet:
        """The spline's slope, or its rise from the middle knot."""
        return _combine(_bumps(self.log_times, log_time, integrated), predictors)


@dataclass(frozen=True)
class TimeVarying(RoystonParmar):
    """With ``tvc()``: each such covariate multiplies a second spline, of ``df`` slopes.

    Those slopes are the last predictors, and have no constant. Their covariates are centred, so no
    prediction depends on a reference level. The sum of the two splines may fall, so wherever a
    subject's slope is under the ``least`` it is raised to that. With None it is left as it is.
    """

    df: int = 3
    effect_knots: tuple[float, ...] = ()
    least: float | None = SPLINE_LEAST_SLOPE

    is_proportional: ClassVar[bool] = False

    @property
    def predictors(self) -> tuple[str, ...]:
        return *super().predictors, *(f"tvc {k + 1}" for k in range(self.df))

    def placed(self, log_times: Floats, weights: Floats) -> Self:
        knots = self.effect_knots or _at_quantiles(log_times, weights, self.df)
        return replace(super().placed(log_times, weights), df=len(knots) - 1, effect_knots=knots)

    def natural(self, predictors: Sequence[Jet]) -> list[Natural]:
        """None, since on two sets of knots the curve has no form in flexsurv."""
        return []

    def signed_slope(self, log_time: Floats, predictors: Sequence[Jet], cumulative: Jet) -> Jet:
        """dH / d log t."""
        slope = self._curve(log_time, predictors, integrated=False)
        return jet.exp(self._log_rate(log_time, predictors, cumulative)) * slope

    def shortfalls(self, predictors: Sequence[Jet], which: Ints | slice = slice(None)) -> Jet:
        """How far each piece of the slope is under the least, along the last axis.

        The pieces are its coefficients in finer B-splines, so the slope is a mean of them.
        """
        own, effects = (one[:, which] for one in self._in_pieces)
        return (self.least or SPLINE_LEAST_SLOPE) - self._sum(own, effects, predictors)

    def raised_from(self, predictors: Sequence[Jet]) -> Floats:
        """The time from which each subject's curve is raised: a column, infinite if it never is."""
        # The curve is pinned at the middle knot, so an earlier piece moves all that comes before.
        starts = np.array(self.pieces[:-1])
        starts = np.where(starts > median(self.pieces), np.exp(starts), 0.0)
        is_short = self.shortfalls(predictors).value > 1e-9
        return np.asarray(np.where(is_short, starts, np.inf).min(axis=-1, keepdims=True))

    @cached_property
    def pieces(self) -> tuple[float, ...]:
        """The knots of both splines, with four more between each pair."""
        both = np.union1d(self.log_times, self.effect_knots)
        return tuple(np.unique(np.linspace(both[:-1], both[1:], 6)).tolist())

    @cached_property
    def _in_pieces(self) -> tuple[Floats, Floats]:
        """The bumps of each spline, as sums of those of the pieces."""
        at = np.convolve(self.pieces, [0.5, 0.5], "valid")
        inverse = np.linalg.inv(_bumps(self.pieces, at, False))
        own, effects = (_bumps(one, at, False) for one in (self.log_times, self.effect_knots))
        return own @ inverse, effects @ inverse

    def _sum(self, own: Floats, effects: Floats, predictors: Sequence[Jet]) -> Jet:
        added = map(Jet.__mul__, predictors[-self.df :], effects)
        return sum(added, _combine(own, predictors[: -self.df]))

    def _curve(self, log_time: Floats, predictors: Sequence[Jet], *, integrated: bool) -> Jet:
        bumps = partial(_bumps, log_time=log_time, integrated=integrated)
        curve = self._sum(bumps(self.log_times), bumps(self.effect_knots), predictors)
        if self.least is None or not (short := self.shortfalls(predictors).value.clip(0)).any():
            return curve
        return curve + Jet(np.einsum("...m,m...->...", short[..., None, :], bumps(self.pieces)))


# Those of the standard set, by the names that ``baseline=`` knows them by.
SPLINES = {
    f"spline-{scale}-{knots}": RoystonParmar(knots, scale=scale)
    for scale in SCALES
    for knots in (1, 2, 3)
}


def _at_quantiles(log_times: Floats, weights: Floats, df: int) -> tuple[float, ...]:
    shares = np.linspace(0, 1, df + 1)
    knots = np.unique(np.quantile(log_times, shares, weights=weights, method="inverted_cdf"))
    if len(knots) < 2:
        raise InputError("baseline='spline' needs at least two distinct event times.")
    return tuple(knots.tolist())


def _bumps(knots: tuple[float, ...], log_time: Floats, integrated: bool) -> Floats:
    times = np.asarray(log_time, dtype=float)
    bumps = _bumps_at(knots, times.tobytes(), integrated)
    return bumps.reshape(len(bumps), *times.shape)


@lru_cache(maxsize=12)  # a fit asks for the same few sets of times at every step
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

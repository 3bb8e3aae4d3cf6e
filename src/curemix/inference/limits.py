"""Confidence limits for any function of a model: by the delta method, or from a bootstrap."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import TypeAlias

import numpy as np
from scipy import special

from curemix.arrays import Bools, Floats
from curemix.errors import InputError
from curemix.inference.bootstrap import Bootstrap, central
from curemix.inference.training_rows import require_fitted
from curemix.latency.step import StepLatency
from curemix.model import CureModel

Function: TypeAlias = Callable[[CureModel], Floats]

_STEP = 1e-4
# Along a flat direction, in standardised parameters. The far ones lead back from infinity.
_NEAR, _FAR = 0.01, (-40.0, -10.0, 10.0, 40.0)
_LEAST_SLOPE = 1e-3


@dataclass(frozen=True)
class Scale:
    """A rising map from a quantity's range to the whole line, and its inverse."""

    to: Callable[[Floats], Floats]
    back: Callable[[Floats], Floats]


IDENTITY = Scale(np.asarray, np.asarray)
LOG = Scale(np.log, np.exp)
LOGIT = Scale(special.logit, special.expit)
LOG_LOG = Scale(lambda share: -np.log(-np.log(share)), lambda value: np.exp(-np.exp(-value)))


def bounded(low: Floats | float, high: Floats | float) -> Scale:
    """The logit scale, stretched to this range."""
    return Scale(
        lambda value: special.logit(np.clip((value - low) / (high - low), 0, 1)),
        lambda value: low + (high - low) * special.expit(value),
    )


@dataclass(frozen=True)
class Delta:
    """The delta method. ``root`` has a column for each independent error of the parameters."""

    model: CureModel
    root: Floats
    z: float

    def limits(
        self,
        function: Function,
        scale: Scale,
        *,
        observed: Bools | bool = False,
        variance: Floats | float = 0.0,
    ) -> tuple[Floats, Floats]:
        """The lower and upper limit of each of a function's values.

        ``variance``, on the ``scale``, is added to the parameters' own.

        A flat direction has no standard error, so the limits take in whatever the value can
        become along it. That is waived for a value that the data have ``observed`` (survival
        during follow-up), unless it moves with the first step.
        """
        with np.errstate(all="ignore"):
            estimate = function(self.model)
            centre = scale.to(estimate)

            def slope(direction: Floats, step: float) -> Floats:
                there = function(moved(self.model, step * direction))
                change = scale.to(there) - centre
                # Next to the edge of its range, the scale would magnify mere rounding.
                real = np.isfinite(change) & (np.abs(there - estimate) > 1e-14 * np.abs(estimate))
                return np.where(real, change / step, 0.0)

            for direction in self.root.T:
                variance = variance + slope(direction, _STEP) ** 2
            low = high = estimate
            for direction in self.model.fit_.uncertainty.flat.T:
                pinned = observed & (np.abs(slope(direction, _NEAR)) < _LEAST_SLOPE)
                for step in _FAR:
                    far = np.where(pinned, estimate, function(moved(self.model, step * direction)))
                    low, high = np.fmin(low, far), np.fmax(high, far)
            reach = self.z * np.sqrt(variance)
            lower, upper = scale.back(scale.to(low) - reach), scale.back(scale.to(high) + reach)
        return np.fmin(lower, low), np.fmax(upper, high)


@dataclass(frozen=True)
class Percentiles:
    """The central range of a function over a bootstrap's replicates. It needs no scale."""

    model: CureModel
    replicates: list[CureModel]
    level: float

    def limits(self, function: Function, scale: Scale, **_: object) -> tuple[Floats, Floats]:
        lower, upper = central(np.array([function(one) for one in self.replicates]), self.level)
        # A learner's replicates can all lie to one side of its estimate.
        estimate = function(self.model)
        return np.minimum(lower, estimate), np.maximum(upper, estimate)


def choose_method(
    model: CureModel, level: float, bootstrap: Bootstrap | None, times: Floats | None = None
) -> Delta | Percentiles:
    """``times``, if given, are the only ones at which the function looks at the latency."""
    require_fitted(model)
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"level must lie between 0 and 1, such as 0.95; not {level!r}.")
    if bootstrap is None:
        root = covariance_root(model, _parameters_used(model, times))
        return Delta(model, root, float(special.ndtri(0.5 + level / 2)))
    return Percentiles(model, replicate_models(model, bootstrap), level)


def replicate_models(model: CureModel, bootstrap: Bootstrap) -> list[CureModel]:
    if not isinstance(bootstrap, Bootstrap):
        raise InputError(
            f"bootstrap= takes the result of cm.bootstrap(model, data), not {bootstrap!r:.60}."
        )
    return bootstrap.models(model)


def covariance_root(model: CureModel, used: Bools | None = None) -> Floats:
    """A square root of the covariance of the ``used`` parameters, with zeros for the others."""
    covariance = model.fit_.uncertainty.covariance
    if not model.converged_:
        raise InputError("The fit did not converge, so it has no intervals. Simplify the model.")
    if covariance is None:
        kind = "A penalised fit" if model.options_.penalty is not None else "baseline='aft'"
        raise InputError(
            f"{'A learner' if model.is_out_of_fold_ else kind} has no formula for its uncertainty. "
            "Run b = cm.bootstrap(model, data), and pass bootstrap=b."
        )
    used = np.ones(len(covariance), dtype=bool) if used is None else used
    variances, axes = np.linalg.eigh(covariance[np.ix_(used, used)])
    # The symmetric root is unique, so that seeded draws are the same on every machine.
    root = np.zeros((len(used), int(used.sum())))
    root[used] = axes * np.sqrt(np.maximum(variances, 0)) @ axes.T
    return root


def moved(model: CureModel, shift: Floats) -> CureModel:
    with np.errstate(all="ignore"):
        return model.with_curves(model.fit_.curves.moved(shift))


def _parameters_used(model: CureModel, times: Floats | None) -> Bools:
    """Each costs one evaluation, and a step baseline needs only its knots around these times."""
    curves = model.fit_.curves
    used, latency = np.ones(len(curves.parameters), dtype=bool), curves.latency
    if times is not None and not times.size:
        used[len(curves.incidence.parameters) :] = False
    elif times is not None and isinstance(latency, StepLatency) and latency.ratio == "hazard":
        knots = latency.times[latency.knots]
        after = np.unique(np.searchsorted(knots, times, side="right"))
        used[len(used) - len(knots) :] = np.isin(np.arange(len(knots)), [after - 1, after])
    return used

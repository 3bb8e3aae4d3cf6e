"""From a function of the curves to its interval: a percentile of the draws, or the delta method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import TypeAlias, cast

import numpy as np
from scipy import special

from curemix.arrays import Bools, Floats
from curemix.constants import POSTERIOR_DRAWS
from curemix.models.curves import FittedCurves
from curemix.parallel import seed_sequence

# Under a stack of draws, its values have one more axis, in front.
Function: TypeAlias = Callable[[FittedCurves], Floats]


@dataclass(frozen=True)
class Scale:
    """A rising map from a quantity's range to the whole line, and its inverse."""

    to: Callable[[Floats], Floats]
    back: Callable[[Floats], Floats]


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
class Estimand:
    """A function of the curves whose limits are wanted, and what is known of it.

    Attributes
    ----------
    scale
        On which its estimate is nearest to normal.
    reach
        The latest time on which each of its values rests.
    times
        If given, the only ones at which it looks at the latency.
    variance
        For a mean over rows that are a sample: what this adds, on the ``scale``.
    draws
        How many its percentiles are taken from.
    is_smooth
        If not, it has no slope for the delta method.
    is_hazard
        Which of its values are hazards, or contrasts of them.
    """

    function: Function
    scale: Scale
    reach: Floats | float = np.inf
    times: Floats | None = None
    variance: Floats | float = 0.0
    draws: int = POSTERIOR_DRAWS
    is_smooth: bool = True
    is_hazard: Bools | bool = False


class Uncertainty(ABC):
    """How far some fitted ``curves`` may be from the truth. A subclass need only write `draws`."""

    curves: FittedCurves

    @abstractmethod
    def draws(self, n: int, rng: np.random.Generator) -> Sequence[FittedCurves]:
        """The curves as they might truly be, each with its own cure fraction."""

    def stacks(self, n: int, rng: np.random.Generator) -> Sequence[FittedCurves]:
        """The same draws, many at once if that is quicker. ``cure_fraction_`` is then an array."""
        return self.draws(n, rng)

    def alternatives(self) -> "list[tuple[float, Uncertainty]]":
        """The models that draws may come from: each one's weight, and its own uncertainty."""
        return [(1.0, self)]

    def is_normal(self, reach: Floats | float) -> Bools | bool:
        """Whether the `delta_limits` of such a value equal its percentiles."""
        return False

    @property
    def is_unbounded(self) -> bool:
        """Whether the likelihood is level along some direction, which no draw can follow."""
        return False

    def delta_limits(self, estimand: Estimand, level: float) -> Floats:
        raise NotImplementedError

    def limits(self, estimand: Estimand, level: float) -> Floats:
        """The lower limit of each of a function's values, and then the upper."""
        with np.errstate(all="ignore"):
            if np.all(is_normal := self.is_normal(estimand.reach) & estimand.is_smooth):
                return self.delta_limits(estimand, level)
            drawn = self.percentiles(estimand, level)
            if not (np.any(is_normal) or self.is_unbounded):
                return drawn
            closed = self.delta_limits(estimand, level)
        return np.where(is_normal, closed, hull(drawn, closed) if self.is_unbounded else drawn)

    def percentiles(self, estimand: Estimand, level: float) -> Floats:
        values = self.over_draws(estimand.function, estimand.draws)
        if np.any(estimand.variance):
            noise = normal_scores(len(values), 1, np.random.default_rng(1))[:, 0]
            scale, error = estimand.scale, np.sqrt(estimand.variance + 0 * values[0])
            shifts = np.multiply.outer(noise, np.nan_to_num(error))
            # The variance was found at the estimate, so no draw moves further than that would.
            own, drawn = (
                np.nan_to_num(scale.back(scale.to(one) + shifts) - one)
                for one in (estimand.function(self.curves), values)
            )
            values = values + np.where(np.abs(own) < np.abs(drawn), own, drawn)
        return self.central(values, level)

    def over_draws(self, function: Function, n: int) -> Floats:
        """A function's values under about ``n`` draws, along the first axis.

        The draws are the same every time, so that no limit changes between calls.
        """
        known = vars(self).setdefault("_stacks", {})
        if n not in known:
            known[n] = self.stacks(n, np.random.default_rng(0))
        join = np.concatenate if np.ndim(known[n][0].members[0].cure_fraction_) else np.stack
        return np.asarray(join([function(one) for one in known[n]]))

    def central(self, values: Floats, level: float) -> Floats:
        """Percentile limits along the first axis, of those that exist. They may be infinite."""
        ordered = np.sort(np.moveaxis(values, 0, -1).copy(), axis=-1)
        count = len(values) - np.isnan(ordered).sum(axis=-1, keepdims=True)
        outside = np.maximum(((count + 1) * (1 - level) / 2 + 1e-9).astype(int), 1)
        ranks = np.concatenate([outside - 1, count - outside], axis=-1)
        return np.moveaxis(np.take_along_axis(ordered, ranks, -1), -1, 0)

    def cure_limits(self, level: float) -> Floats:
        """The limits of the mean cure fraction, taking the training rows as a sample."""
        curves = self.curves
        relative = np.mean([one.relative_sampling_error for one in curves.members])
        variance = (relative / (1 - curves.cure_fraction_)) ** 2
        cure = Estimand(lambda one: np.asarray(one.cure_fraction_), LOGIT, variance=variance)
        with np.errstate(all="ignore"):
            return self.percentiles(cure, level)


@dataclass
class Certainty(Uncertainty):
    """No uncertainty, as for curves that are themselves a draw."""

    curves: FittedCurves

    def draws(self, n: int, rng: np.random.Generator) -> Sequence[FittedCurves]:
        return [self.curves] * n

    def stacks(self, n: int, rng: np.random.Generator) -> Sequence[FittedCurves]:
        return [self.curves]


def hull(limits: Floats, other: Floats) -> Floats:
    """The least intervals that hold both."""
    return np.array([np.fmin(limits[0], other[0]), np.fmax(limits[-1], other[-1])])


def normal_scores(n: int, count: int, rng: np.random.Generator) -> Floats:
    """A Latin hypercube of normal deviates. If there are enough, their covariance is made exact."""
    ranks = rng.permuted(np.tile(np.arange(n), (count, 1)), axis=1).T
    if n < 10 * count or n < 100:
        return np.asarray(special.ndtri((ranks + rng.random(ranks.shape)) / n))
    scores = special.ndtri((ranks + 0.5) / n)
    return np.linalg.solve(np.linalg.cholesky(scores.T @ scores / n), scores.T).T


def generator_for(curves: FittedCurves, random_state: int | None) -> np.random.Generator:
    """The stream of these curves' draws, which no other fit has under the same seed."""
    marks = [*curves.training.fingerprint]
    for one in curves.members:
        marks += [one.log_likelihood_, len(one.curves.parameters)]
    return np.random.default_rng(seed_sequence(random_state, marks))


@singledispatch
def uncertainty_by_kind(curves: FittedCurves) -> Uncertainty:
    """Each kind of curves registers its own. If they have none, an `InputError` says what to do."""
    raise NotImplementedError(f"{type(curves).__name__} has registered no uncertainty.")


def own_uncertainty(curves: FittedCurves) -> Uncertainty:
    """The uncertainty that the curves have without a bootstrap."""
    if "uncertainty" not in curves.memo:
        curves.memo["uncertainty"] = uncertainty_by_kind(curves)
    return cast(Uncertainty, curves.memo["uncertainty"])

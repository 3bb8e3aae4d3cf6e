"""Newton's method, safe where the likelihood is not concave or has its maximum at infinity."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from curemix.arrays import Floats

# Information below this, for standardised parameters, means a standard error above 100. Such a
# direction counts as flat: the estimate is on a boundary, or not identified.
FLAT_INFORMATION = 1e-4
# A gain in log-likelihood that is too small to pursue.
NEWTON_TOLERANCE = 1e-9
# A fit that takes more evaluations than this has not converged.
_MOST_EVALUATIONS = 400


@dataclass(frozen=True)
class Quadratic:
    """A function's value, gradient and information (minus the Hessian) at a point.

    A step baseline's jumps are solved for already: ``complete`` extends a step in the regression
    parameters to them, and ``inner_gain`` is what moving them alone would add to the value.
    ``is_sparse`` says that most parameters are levels of a category, each with a few rows.
    """

    value: float
    gradient: Floats
    information: Floats
    complete: Callable[[Floats], Floats] = field(default=lambda step: step)
    inner_gain: float = 0.0
    is_sparse: bool = False

    @property
    def finite(self) -> bool:
        total = self.value + self.inner_gain + self.gradient.sum() + self.information.sum()
        return bool(np.isfinite(total))

    def without_arrays(self) -> "Quadratic":
        """Without what completes a step, which is as large as the data."""
        return Quadratic(self.value, self.gradient, self.information, inner_gain=self.inner_gain)


class Objective(Protocol):
    def expand(self, point: Floats) -> Quadratic: ...

    def move(self, point: Floats, step: Floats) -> Floats: ...


@dataclass(frozen=True)
class Penalised:
    """An objective plus the log of a normal prior on its regression parameters: a ridge."""

    objective: Objective
    precision: Floats
    centre: Floats | float = 0.0

    def penalty(self, point: Floats) -> tuple[float, Floats]:
        """Its value and its gradient."""
        gap = point[: len(self.precision)] - self.centre
        pull = gap @ self.precision
        return 0.5 * float(pull @ gap), pull

    def expand(self, point: Floats) -> Quadratic:
        plain, (cost, pull) = self.objective.expand(point), self.penalty(point)
        gradient, information = plain.gradient - pull, plain.information + self.precision
        return replace(plain, value=plain.value - cost, gradient=gradient, information=information)

    def move(self, point: Floats, step: Floats) -> Floats:
        return self.objective.move(point, step)


@dataclass(frozen=True)
class Optimum:
    point: Floats
    quadratic: Quadratic
    converged: bool

    @property
    def value(self) -> float:
        return self.quadratic.value if self.quadratic.finite else -np.inf


def maximise(
    objective: Objective,
    start: Floats,
    tolerance: float = NEWTON_TOLERANCE,
    evaluations: int = _MOST_EVALUATIONS,
) -> Optimum:
    """Maximise from ``start`` until a full step would gain less than ``tolerance``."""
    with np.errstate(all="ignore"):  # a step into overflow is refused like any other bad step
        point = objective.move(start, np.zeros(len(start)))  # onto any constraint
        here, radius = objective.expand(point), 2.0
        if here.is_sparse:
            return _maximise_damped(objective, point, here, tolerance, evaluations)
        values = [here.value]
        while here.finite and evaluations > 0:
            curvatures, axes = np.linalg.eigh(here.information)
            slopes = axes.T @ here.gradient
            # Taking the size of each curvature turns a saddle's pull into a push uphill.
            moves = slopes / np.maximum(np.abs(curvatures), 1e-10)
            gain = 0.5 * float(slopes @ moves) + here.inner_gain
            lowest = curvatures.min(initial=np.inf)
            is_maximum = bool(lowest > -FLAT_INFORMATION)
            if gain < tolerance and (is_maximum or gain < NEWTON_TOLERANCE):
                last = here.complete(axes @ moves)
                if np.abs(last).max(initial=0.0) < 1e-3:
                    point = objective.move(point, last)
                return Optimum(point, here.without_arrays(), is_maximum)
            # A curved ridge to infinity is followed in ever smaller steps, and never ends.
            if (
                len(values) > 10
                and values[-1] - values[-11] < 1e-5
                and abs(lowest) < FLAT_INFORMATION
            ):
                return Optimum(point, here, converged=gain < 1e-3)
            # Only the long moves are cut, so a flat direction does not hold the others back.
            longest = float(np.abs(moves).max(initial=0.0))
            step = here.complete(axes @ np.clip(moves, -radius, radius))
            here, found = here.without_arrays(), None  # frees the last step's arrays
            if (found := backtrack(objective, point, here, step)) is None:
                return Optimum(point, here, is_maximum and gain < 1e-5)
            point, here, halvings = found
            if here.value <= values[-1] and gain < 1e-5:
                return Optimum(point, here, is_maximum)
            if halvings:
                radius = max(0.25, min(radius, longest) * 0.5**halvings)
            elif longest > radius:
                radius *= 2
            evaluations -= 1 + halvings
            values.append(here.value)
    return Optimum(point, here, converged=False)


def _maximise_damped(
    objective: Objective, point: Floats, here: Quadratic, tolerance: float, evaluations: int
) -> Optimum:
    """Levenberg and Marquardt's method: a Cholesky factor costs a tenth of the eigenvectors."""
    damping = 10.0
    while here.finite and evaluations > 0:
        while (root := _factor(here.information, damping)) is None:
            damping *= 4
        moves = lapack.dpotrs(root, here.gradient, lower=True)[0]
        gain = 0.5 * float(moves @ (here.gradient + damping * moves)) + here.inner_gain
        if gain < tolerance and damping < max(FLAT_INFORMATION, tolerance):
            return Optimum(point, here, converged=True)
        if (found := backtrack(objective, point, here, here.complete(moves))) is None:
            return Optimum(point, here, gain < 1e-5)
        point, there, halvings = found
        poor = halvings or (gain > 10 * NEWTON_TOLERANCE and there.value - here.value < 0.25 * gain)
        damping = max(damping * (4 if poor else 0.2), 1e-9)
        here, evaluations = there, evaluations - 1 - halvings
    return Optimum(point, here, converged=False)


def _factor(information: Floats, damping: float) -> Floats | None:
    damped = information.copy().T
    np.fill_diagonal(damped, information.diagonal() + damping)
    root, failed = lapack.dpotrf(damped, lower=True, clean=False, overwrite_a=True)
    return None if failed else root


def backtrack(
    objective: Objective,
    point: Floats,
    here: Quadratic,
    step: Floats,
    cost: Callable[[Floats], float] = lambda _: 0.0,
) -> tuple[Floats, Quadratic, int] | None:
    """Halve a step until the value less the ``cost`` does not fall: where, and after how many."""
    least = here.value - cost(point) - 1e-14 * abs(here.value)
    for halvings in range(30):
        trial = objective.move(point, step * 0.5**halvings)
        there = objective.expand(trial)
        if there.finite and there.value - cost(trial) >= least:
            return trial, there, halvings
    return None

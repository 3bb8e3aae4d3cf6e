"""The uncertainty of a fit that has a covariance matrix: its draws, and the delta method."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from curemix.arrays import Bools, Floats
from curemix.core.drawn_curves import Linearised, Shifted
from curemix.core.normal import Z95
from curemix.data.clusters import critical_value
from curemix.errors import InputError, listing
from curemix.model.drawn_tails import with_tails
from curemix.model.estimates import wald_cure_interval
from curemix.model.probes import Probes
from curemix.model.uncertainty import Estimand, Uncertainty, normal_scores

if TYPE_CHECKING:
    from curemix.model.fitted import FittedModel

_STEP = 1e-4
# Along a flat direction, in standardised parameters. The far ones lead back from infinity.
_NEAR, _FAR = 0.01, (-40.0, -10.0, 10.0, 40.0)
_LEAST_SLOPE = 1e-3
# The `Probes.gap` at which the delta method begins to differ from the draws, and at which normal
# draws are of no use.
_CURVED, _STRAYED = 0.25, 1.0
# Multiples of follow-up at which a family's own tail is probed.
_LATER = np.array([1.5, 3.0, 10.0])
NOT_NORMAL = (
    "Normal draws of this fit would give curves far from the data, as they do near a boundary. "
    "Its draws follow the likelihood instead."
)


@dataclass
class Normal(Uncertainty):
    """With ``holds``, as in an average, a parameter that lies on a boundary is held there."""

    curves: "FittedModel"
    covariance: Floats
    holds: bool = False

    @property
    def is_unbounded(self) -> bool:
        model = self.curves
        may_hold = (self.holds or model.doubts_tail) and can_be_held(model)
        return bool(model.fit.uncertainty.flat.size) and not may_hold

    def is_normal(self, reach: Floats | float) -> Bools | bool:
        model = self.curves
        reach = np.minimum(reach, model.curves.term)
        seen = reach <= model.seen_until
        if model.doubts_tail or np.all(seen):
            return np.asarray(seen & (self._way_back is None))
        # A stated tail has Wald's limits, unless the draws show that they would mislead.
        gap = self._later_gap if model.curves.latency.takes_stacks else 0.0
        is_linear = np.isinf(reach) | (gap < _CURVED)
        return np.asarray(seen | (self.is_unbounded or (is_linear & (not self.strays))))

    def cure_limits(self, level: float) -> Floats:
        if self.is_normal(np.inf) and self.curves.curves.term == np.inf:
            return wald_cure_interval(self.curves.fit, level)
        return super().cure_limits(level)

    def draws(self, n: int, rng: np.random.Generator) -> "list[FittedModel]":
        model = self.curves
        if self.is_unbounded:
            raise InputError(
                f"The fit lies on a boundary ({listing(model.boundary_)}), where its estimates "
                "have no normal distribution. Simplify the model, or pass "
                "bootstrap=cm.bootstrap(model, data)."
            )
        stack = self.stack(n, rng)
        drawn, cures = with_tails(model, stack, rng)
        is_whole = not (model.doubts_tail or (isinstance(stack, Linearised) and self.strays))
        with np.errstate(all="ignore"):
            return [
                model.as_draw(model.curves.moved(shift), cure, None if is_whole else drawn.one(k))
                for k, (shift, cure) in enumerate(zip(stack.shifts, cures, strict=True))
            ]

    def stacks(self, n: int, rng: np.random.Generator) -> "list[FittedModel]":
        drawn, cures = with_tails(self.curves, self.stack(n, rng), rng)
        return [self.curves.as_draw(self.curves.curves, cures, drawn)]

    def stack(self, n: int, rng: np.random.Generator) -> Shifted:
        """A family is drawn in its parameters, which a user can take elsewhere."""
        model, normals = self.curves, normal_scores(n, len(self.covariance), rng)
        normals *= critical_value(0.95, model.fit.clusters) / Z95
        returns = self._returns(n, rng)
        if not model.curves.latency.takes_stacks:
            # With the second, eighth and 32nd steps from the end, where the doubt grows fastest.
            steps = (
                model.steps[::-1].take([1, 7, 31], mode="clip") if len(model.steps) else model.steps
            )
            edges = np.union1d(np.append(self._times, steps), np.inf)
            return Linearised(model.curves, normals @ self._whole_root.T, edges, returns)
        with np.errstate(all="ignore"):
            shifts = (
                self._during.refitted(normals) if self.strays else normals
            ) @ self._whole_root.T
        if returns is not None:
            shifts[:, : returns.shape[1]] += returns
        return Shifted(model.curves, shifts)

    @property
    def _way_back(self) -> Floats | None:
        return self.curves.fit.uncertainty.way_back if self.curves.doubts_tail else None

    def _returns(self, n: int, rng: np.random.Generator) -> Floats | None:
        """Half the draws stay on the incidence's boundary. The rest lose half a chi-square."""
        if (way_back := self._way_back) is None:
            return None
        deviates = normal_scores(n, 1, rng)
        shifts = way_back[0] + np.log(deviates**2 / 2) * (way_back[1] - way_back[0])
        return np.where((deviates > 0) & (shifts @ way_back[0] > 0)[:, None], shifts, 0.0)

    @cached_property
    def strays(self) -> bool:
        """Whether plain normal draws would put survival during follow-up far from the data."""
        limit = _CURVED if self.curves.doubts_tail else _STRAYED
        return not self._during.gap() < limit

    @cached_property
    def _during(self) -> "Probes":
        return Probes(self.curves, self._whole_root, self._times[1:])

    @cached_property
    def _later_gap(self) -> float:
        return Probes(self.curves, self._whole_root, self.curves.training.end * _LATER).gap()

    @property
    def _times(self) -> Floats:
        """About the deciles of the events, with two early times and the end of follow-up."""
        known = self.curves.training
        cells = self.curves.rounding.passed(np.append(known.cells, known.end))
        first = cells[cells > 0][0]
        return np.unique(np.append([first / 16, first / 4], cells[cells > 0]))

    def delta_limits(self, estimand: Estimand, level: float) -> Floats:
        """They take in whatever the value can become along a flat direction.

        This is waived for a value that the data have observed, unless it moves with the first step.
        """
        model, scale, variance = self.curves, estimand.scale, estimand.variance

        def moved(shift: Floats) -> Floats:
            return estimand.function(model.with_curves(model.fit.curves.moved(shift)))

        def slope(direction: Floats, step: float) -> Floats:
            there = moved(step * direction)
            change = scale.to(there) - centre
            # Next to the edge of its range, the scale would magnify mere rounding.
            real = np.isfinite(change) & (np.abs(there - estimate) > 1e-14 * np.abs(estimate))
            return np.where(real, change / step, 0.0)

        low = high = estimate = estimand.function(model)
        centre, observed = scale.to(estimate), estimand.reach <= model.training.end
        for direction in self._root(estimand.times).T:
            variance = variance + slope(direction, _STEP) ** 2
        for direction in model.fit.uncertainty.flat.T if self.is_unbounded else ():
            pinned = observed & (np.abs(slope(direction, _NEAR)) < _LEAST_SLOPE)
            for step in _FAR:
                far = np.where(pinned, estimate, moved(step * direction))
                low, high = np.fmin(low, far), np.fmax(high, far)
        reach = critical_value(level, model.fit.clusters) * np.sqrt(variance)
        lower, upper = scale.back(scale.to(low) - reach), scale.back(scale.to(high) + reach)
        return np.array([np.fmin(lower, low), np.fmax(upper, high)])

    @cached_property
    def _whole_root(self) -> Floats:
        return self._root(None)

    def _root(self, times: Floats | None) -> Floats:
        """A column for each independent error of the parameters that act at these times."""
        # Each costs one evaluation, and a step baseline needs only its knots around the times.
        curves, used = self.curves.curves, np.ones(len(self.covariance), dtype=bool)
        if times is not None and curves.term == np.inf:
            first = len(curves.incidence.parameters)
            used[first:] = curves.latency.parameters_used(times) if times.size else False
        variances, axes = np.linalg.eigh(self.covariance[np.ix_(used, used)])
        # The symmetric root is unique, so that seeded draws are the same on every machine.
        root = np.zeros((len(used), int(used.sum())))
        root[used] = axes * np.sqrt(np.maximum(variances, 0)) @ axes.T
        return root


def can_be_held(model: "FittedModel") -> bool:
    """Whether any boundary leaves the events' timing determined for everyone.

    That of a group with no events is not: held there, its survival would look certain.
    """
    terms = {term for term in model.boundary_ if term.startswith("latency")}
    shapes = {f"latency {name}" for name in model.curves.latency.predictors}
    return not terms or bool(terms & shapes)

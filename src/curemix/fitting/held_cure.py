"""Maximising with the mean cure fraction held at a value, by Lagrange's method."""

from dataclasses import dataclass, replace

import numpy as np

from curemix.arrays import Floats
from curemix.fitting.newton import Quadratic
from curemix.fitting.problem import Hold, Problem
from curemix.fitting.sparse_design import SparseDesign
from curemix.incidence.mean_cure import cure_derivatives, cure_of, level_to

# Information a subject, across the constraint: so much that a step keeps to it.
_STIFFNESS = 1e3


@dataclass(frozen=True)
class HeldCure:
    """A point begins with the incidence's constant, which is set by the coefficients after it."""

    problem: Problem
    hold: Hold
    sparse: SparseDesign | None = None

    def level(self, point: Floats) -> Floats:
        """The point with the constant that meets the constraint."""
        problem, levelled = self.problem, point.copy()
        scores, weights = problem.scores(point), problem.outcome.weights
        levelled[0] += level_to(self.hold.cure, problem.link, scores, weights)
        return levelled

    def constrain(self, free: Quadratic, point: Floats) -> Quadratic:
        """The Lagrangian's expansion, with the multiplier that leaves no pull on the constant."""
        slope, bend = self._derivatives(point)
        own, multiplier = slice(len(slope)), free.gradient[0] / slope[0]
        gradient, information = free.gradient.copy(), free.information.copy()
        gradient[own] -= multiplier * slope
        stiffness = _STIFFNESS * self.problem.outcome.weights.sum() / (slope @ slope)
        information[own, own] += multiplier * bend + stiffness * np.outer(slope, slope)
        return replace(free, gradient=gradient, information=information)

    def constrain_rows(self, scores: Floats, point: Floats) -> Floats:
        """The same for each row's gradient in its own incidence score."""
        problem = self.problem
        slopes = problem.outcome.weights * cure_of(problem.link, problem.scores(point)).first[0]
        return np.asarray(scores - scores.sum() / slopes.sum() * slopes)

    def error(self, root: Floats, point: Floats) -> Floats:
        """How the estimates move with one standard error of the value that is held.

        ``root`` is of their covariance given that value.
        """
        slope = self._derivatives(point)[0]
        across = slope @ root[: len(slope)]
        return np.asarray(self.hold.error * (root @ across) / max(float(across @ across), 1e-300))

    def _derivatives(self, point: Floats) -> tuple[Floats, Floats]:
        problem = self.problem
        features, weights = problem.covariates.incidence, problem.outcome.weights
        if (design := self.sparse) is not None:
            cure, shares = cure_of(problem.link, problem.scores(point)), weights / weights.sum()
            return design @ (shares * cure.first[0]), design.gram(
                shares * cure.second[0, 0], design
            )
        return cure_derivatives(problem.link, problem.scores(point), features, weights)

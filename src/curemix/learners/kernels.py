"""A Gaussian process and a support vector machine, of linear cost by Nyström's approximation."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from curemix.arrays import Floats, Ints
from curemix.data.subsamples import evenly
from curemix.learners.bases import MOST_PAIRED, Kernel, Products
from curemix.learners.bayesian_logit import Group, Ridge, fit_ridge, lines
from curemix.learners.learner import Setting, Tuned, best, only
from curemix.learners.regressions import RidgeLearner
from curemix.learners.task import Task
from curemix.likelihood.incidence import Score

# Kernel learners train on a sample of this many rows. Past it, the kernel's rank limits accuracy.
KERNEL_TRAINING_ROWS = 100_000
# Up to so many features may get length scales of their own, in so many rounds.
_MOST_FOCUSED, _FOCUS_ROUNDS = 50, 4
# The gain in log marginal likelihood that each feature's own length scale must bring.
_PRICE_A_LENGTH = 0.7


@dataclass(frozen=True)
class GaussianProcess(RidgeLearner):
    """A sum of linear, quadratic and radial (RBF) kernels, weighted by marginal likelihood.

    Each covariate gets a length scale of its own where that clearly improves the fit. Of more
    than 100,000 rows it is trained on a sample, and calibrated on them all.

    Parameters
    ----------
    length : float or list
        The radial kernel's length scale, as a share of the typical distance from the mean.
    centres : int or list
        The rank of the radial kernel.
    """

    length: Setting[float] = (0.35, 0.6, 1.0)
    centres: Setting[int] = 150

    label = "Gaussian process"
    enough_rows = KERNEL_TRAINING_ROWS

    def ridge(self, task: Task) -> Ridge:
        return self._focused(task, self._fit(task, np.ones(task.features.shape[1])))

    def tune(self, task: Task) -> Tuned[Self]:
        fits = ((one, one._fit(task, np.ones(task.features.shape[1]))) for one in self.grid())
        chosen, fit = max(fits, key=lambda pair: pair[1].log_marginal)
        fit = chosen._focused(task, fit)
        return Tuned(chosen, fit.held_out, fit.score)

    def _fit(self, task: Task, relevance: Floats) -> Ridge:
        inverse_lengths = np.sqrt(relevance / relevance.sum()) / only(self.length)
        radial = _radial(task, inverse_lengths, only(self.centres))
        quadratic = Group(Products.of(task.features, MOST_PAIRED))
        return fit_ridge(task, [*lines(task.features), quadratic, radial])

    def _focused(self, task: Task, even: Ridge) -> Ridge:
        """Automatic relevance determination: shorten the kernel where the fit bends, if it pays."""
        count, kept = task.features.shape[1], even
        for _ in range(_FOCUS_ROUNDS if 1 < count <= _MOST_FOCUSED else 0):
            relevance = _bending(kept.score, evenly(task.features, 300))
            trial = self._fit(task, relevance + 1e-3 * relevance.max() + 1e-12)
            if trial.log_marginal < kept.log_marginal + 0.3:
                break
            kept = trial
        return kept if kept.log_marginal > even.log_marginal + _PRICE_A_LENGTH * count else even


def _radial(task: Task, inverse_lengths: Floats, centres: int) -> Group:
    kernel = Kernel.of(task.features, inverse_lengths, centres, task.seed)
    return Group(kernel, whitening=kernel.whitening())


def _bending(score: Score, features: Floats) -> Floats:
    """How much the logit's slope along each feature varies from row to row."""
    here = score.logit(features)
    steps = 0.1 * np.eye(features.shape[1])
    return np.array([np.var(score.logit(features + step) - here) for step in steps])


@dataclass(frozen=True)
class _SquaredHinge:
    """Minus the loss, with the margin at a logit of ±2 so that scores are nearly logits."""

    signs: Floats

    def values(self, logits: Floats) -> Floats:
        return self.derivatives(logits)[0]

    def derivatives(self, logits: Floats) -> tuple[Floats, Floats, Floats]:
        shortfall = np.maximum(1 - self.signs * logits / 2, 0)
        return -(shortfall**2), self.signs * shortfall, np.where(shortfall > 0, 0.5, 0.0)

    def take(self, rows: Ints) -> Self:
        return type(self)(self.signs[rows])


@dataclass(frozen=True)
class SVM(RidgeLearner):
    """A support vector machine (squared hinge loss, RBF kernel).

    Of more than 100,000 rows it is trained on a sample, and calibrated on them all.

    Parameters
    ----------
    cost : float or list
        The usual C: larger values follow the data more closely.
    length : float or list
        The kernel's length scale, as a share of the typical distance from the mean.
    centres : int or list
        The kernel's rank.
    """

    cost: Setting[float] = (0.05, 0.3, 2.0, 15.0)
    length: Setting[float] = (0.5, 1.0, 2.0)
    centres: Setting[int] = 150

    label = "support vector machine"
    needs_platt = True
    enough_rows = KERNEL_TRAINING_ROWS

    def ridge(self, task: Task) -> Ridge:
        return self._fit(task, self._kernel(task))

    def tune(self, task: Task) -> Tuned[Self]:
        """Each kernel serves every cost."""
        kernels = ((shape, shape._kernel(task)) for shape in self.grid(but=["cost"]))
        fits = ((one, one._fit(task, kernel)) for shape, kernel in kernels for one in shape.grid())
        return best(task, (Tuned(one, fit.held_out, fit.score) for one, fit in fits))

    def _kernel(self, task: Task) -> Group:
        count = task.features.shape[1]
        inverse_lengths = np.full(count, 1 / (only(self.length) * np.sqrt(count)))
        return _radial(task, inverse_lengths, only(self.centres))

    def _fit(self, task: Task, kernel: Group) -> Ridge:
        labels, weights = task.labels()
        # A hinge's score is linear in the probability, so small risks would all look alike. With
        # the classes balanced it follows the odds relative to the average.
        share = np.clip(np.average(labels, weights=weights), task.floor, 1 - task.floor)
        offset, balanced = float(special.logit(share)), 2 * weights * np.abs(labels - share)
        hinge = _SquaredHinge(2 * labels - 1)
        hinged = replace(task, weights=balanced, likelihood=hinge, logits=task.logits - offset)
        group = replace(kernel, variance=4 * only(self.cost))
        return fit_ridge(hinged, [group]).shifted(offset)

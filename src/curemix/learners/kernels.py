"""A Gaussian process and a support vector machine, in a low-rank form of linear cost."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from curemix.arrays import Floats, Ints
from curemix.data.subsamples import evenly
from curemix.learners.bases import MOST_PAIRED, Kernel, Products
from curemix.learners.bayesian_logit import Group, Ridge, fit_ridge, lines
from curemix.learners.learner import Setting, Tuned, only
from curemix.learners.regressions import RidgeLearner
from curemix.learners.task import Task
from curemix.likelihood.incidence import Score

_MOST_FOCUSED = 50
_FOCUS_ROUNDS = 4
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
    enough_rows = Kernel.enough_rows

    def ridge(self, task: Task) -> Ridge:
        return self._focused(task, self._fit(task, np.ones(task.features.shape[1])))

    def tune(self, task: Task) -> Tuned[Self]:
        fits = ((one, one._fit(task, np.ones(task.features.shape[1]))) for one in self.grid())
        chosen, fit = max(fits, key=lambda pair: pair[1].log_marginal)
        fit = chosen._focused(task, fit)
        return Tuned(chosen, fit.held_out, fit.score)

    def _fit(self, task: Task, relevance: Floats) -> Ridge:
        inverse_lengths = np.sqrt(relevance / relevance.sum()) / only(self.length)
        kernel = Kernel.of(task.features, inverse_lengths, only(self.centres), task.seed)
        groups = [
            *lines(task.features),
            Group(Products.of(task.features, MOST_PAIRED)),
            Group(kernel, whitening=kernel.whitening()),
        ]
        return fit_ridge(task, groups)

    def _focused(self, task: Task, even: Ridge) -> Ridge:
        """Shorten the kernel along the features in which the fit bends, if that pays."""
        count, best = task.features.shape[1], even
        if not 1 < count <= _MOST_FOCUSED:
            return even
        for _ in range(_FOCUS_ROUNDS):
            relevance = _bending(best.score, evenly(task.features, 300))
            trial = self._fit(task, relevance + 1e-3 * relevance.max() + 1e-12)
            if trial.log_marginal < best.log_marginal + 0.3:
                break
            best = trial
        return best if best.log_marginal > even.log_marginal + _PRICE_A_LENGTH * count else even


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
    enough_rows = Kernel.enough_rows

    def ridge(self, task: Task) -> Ridge:
        return self._fit(task, self._kernel(task))

    def ridges(self, task: Task) -> Iterator[tuple[Self, Ridge]]:
        for shape in self.grid(but=["cost"]):
            kernel = shape._kernel(task)
            yield from ((one, one._fit(task, kernel)) for one in shape.grid())

    def _kernel(self, task: Task) -> Group:
        count = task.features.shape[1]
        inverse_lengths = np.full(count, 1 / (only(self.length) * np.sqrt(count)))
        kernel = Kernel.of(task.features, inverse_lengths, only(self.centres), task.seed)
        return Group(kernel, whitening=kernel.whitening())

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

"""A Gaussian process, in a low-rank form whose cost is linear in the rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from curemix.incidence.bases import Columns, Kernel, Products, kernel_centres
from curemix.incidence.learner import Setting, Tuned, only
from curemix.incidence.learners.linear import RidgeLearner
from curemix.incidence.ridge import Group, Ridge, fit_ridge
from curemix.incidence.task import Task

_MOST_PAIRED = 15


@dataclass(frozen=True)
class GaussianProcess(RidgeLearner):
    """A sum of linear, quadratic and radial (RBF) kernels, each weighted by the evidence.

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

    def ridge(self, task: Task) -> Ridge:
        features = task.features
        count = features.shape[1]
        centres = kernel_centres(features, only(self.centres), task.seed)
        inverse_lengths = np.full(count, 1 / (only(self.length) * np.sqrt(count)))
        kernel = Kernel(centres * inverse_lengths, inverse_lengths)
        groups = [
            Group(Columns()),
            Group(Products.of(features, _MOST_PAIRED)),
            Group(kernel, whitening=kernel.whitening()),
        ]
        return fit_ridge(task, groups)

    def tune(self, task: Task) -> Tuned[Self]:
        fits = ((one, one.ridge(task)) for one in self.grid())
        chosen, fit = max(fits, key=lambda pair: pair[1].evidence)
        return Tuned(chosen, fit.held_out, fit.score)

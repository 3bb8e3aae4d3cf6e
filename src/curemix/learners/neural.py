"""A network with two hidden layers, trained on the observed likelihood."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from curemix.arrays import Floats
from curemix.learners.fitted_scores import NetworkScore, by_slices, calibrate
from curemix.learners.learner import Setting, StepwiseLearner, only
from curemix.learners.task import Task
from curemix.likelihood.incidence import Score

# Adam takes at least so many steps an epoch, on batches of at least so many rows, at this rate.
_STEPS_AN_EPOCH, _BATCH_ROWS, _ADAM_RATE = 8, 256, 0.015
# Averaging this many networks evens out their random starts. Many rows need only two.
_NETWORKS = 8


@dataclass(frozen=True)
class Neural(StepwiseLearner):
    """The mean of a few small networks with two hidden layers of rectified units.

    Parameters
    ----------
    first, second : int or list
        Units in each hidden layer.
    decay : float or list
        The precision of a normal prior on each weight.
    epochs : int or list, optional
        By default training stops when the out-of-fold likelihood stops rising.
    """

    first: Setting[int] = 32
    second: Setting[int] = 16
    decay: Setting[float] = (0.4, 2.0)
    epochs: Setting[int | None] = None

    label = "neural network"
    stopped_early = "epochs"
    most_steps, patience = 60, 6

    def train(self, task: Task) -> Score:
        count = _NETWORKS if len(task.weights) < 5e4 else 2
        return self.train_on(task, np.tile(task.weights, (count, 1)))

    def path(self, task: Task, weights: Floats) -> Iterator[tuple[Floats, Callable[[], Score]]]:
        """Train a network for each row of ``weights`` by Adam (Kingma and Ba 2015), by epochs."""
        rng, features = np.random.default_rng(task.seed), task.features.astype(np.float32)
        count, rows = weights.shape
        sizes = features.shape[1], only(self.first), only(self.second), 1
        arrays = [rng.normal(0, m**-0.5, (count, m, n)) for m, n in pairwise(sizes)]
        arrays[-1] *= 0.1
        arrays += [np.zeros((count, 1, n)) for n in sizes[1:]]
        arrays[-1] += calibrate(task, np.zeros(rows)).constant
        live: list[NDArray[Any]] = [array.astype(np.float32) for array in arrays]
        networks = NetworkScore(tuple(live[:3]), tuple(live[3:]))
        means, squares = [0 * a for a in live], [0 * a for a in live]
        batch = min(rows, max(_BATCH_ROWS, rows // 200))
        logits, steps = np.zeros((count, rows)) + live[-1][:, 0], 0
        while True:
            # Labels that match the likelihood's gradient let a batch be used without the rest.
            labels, pulls = replace(task, weights=weights).labels(logits)
            for _ in range(max(_STEPS_AN_EPOCH, min(rows // batch, 50))):
                some = rng.choice(rows, batch, replace=False)
                layers = networks.layers(features[some])
                error = pulls[:, some] * (special.expit(layers[-1][..., 0]) - labels[:, some])
                error = (error * rows / batch).astype(np.float32)
                gradients, steps = backpropagate(networks, layers, error), steps + 1
                corrected = _ADAM_RATE * np.sqrt(1 - 0.99**steps) / (1 - 0.9**steps)
                rate = np.float32(corrected / np.sqrt(1 + steps / 100))
                for k, (array, gradient) in enumerate(zip(live, gradients, strict=True)):
                    gradient = gradient + only(self.decay) * (k < 3) * array
                    means[k] += 0.1 * (gradient - means[k])
                    squares[k] += 0.01 * (gradient * gradient - squares[k])
                    array -= rate * means[k] / (np.sqrt(squares[k]) + 1e-6)
                    # Weights that have decayed to nothing would turn subnormal, and slow.
                    array[np.abs(array) < 1e-8] = 0
            logits = by_slices(networks.each_logit, task.features, 32 * count).T.astype(float)
            yield logits, lambda: networks


def backpropagate(
    networks: NetworkScore, layers: list[NDArray[Any]], error: NDArray[Any]
) -> list[NDArray[Any]]:
    """The gradient of each weight, then of each bias."""
    of_weights, of_biases, flow = [], [], error[..., None]
    for k in (2, 1, 0):
        of_weights.append(layers[k].swapaxes(-1, -2) @ flow)
        of_biases.append(flow.sum(axis=1, keepdims=True))
        if k:
            flow = flow @ networks.weights[k].swapaxes(-1, -2) * (layers[k] > 0)
    return of_weights[::-1] + of_biases[::-1]

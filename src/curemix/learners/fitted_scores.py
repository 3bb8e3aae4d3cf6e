"""What learners have learned, as plain arrays, so that no library's version can break a model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy import special

from curemix.arrays import Floats
from curemix.data.level_coding import Recoding
from curemix.data.subsamples import slices
from curemix.learners.bases import Basis, Products
from curemix.learners.task import HIGHEST_FLOOR, Task
from curemix.likelihood.incidence import Score

M = TypeVar("M")
_CELLS_AT_ONCE = 2**17


def by_slices(function: Callable[[Floats], Floats], features: Floats, width: int) -> Floats:
    """Apply a function that needs ``width`` numbers a row to a few rows at a time."""
    size = max(16, _CELLS_AT_ONCE // max(width, 1))
    return np.concatenate([function(features[rows]) for rows in slices(len(features), size)])


def remembering(method: Callable[[M, Floats], Floats]) -> Callable[[M, Floats], Floats]:
    """Keep a model's last two answers: a fit or a quantile asks about the same rows again."""
    # Apart from the models, so that a pickled one holds nothing of its rows.
    latest: WeakKeyDictionary[M, list[tuple[object, Floats]]] = WeakKeyDictionary()

    def remembered(model: M, features: Floats) -> Floats:
        key, known = (features.shape, hash(features.tobytes())), dict(latest.get(model, ()))
        answer = known.pop(key) if key in known else method(model, features)
        latest[model] = [*known.items(), (key, answer)][-2:]
        return answer.copy()

    return remembered


def to_logit(probability: Floats, floor: float) -> Floats:
    return np.asarray(special.logit(np.clip(probability, floor, 1 - floor)))


@dataclass(frozen=True)
class BasisScore:
    """A constant, plus a weighted sum over each basis."""

    constant: float
    bases: tuple[Basis, ...]
    coefficients: tuple[Floats, ...]

    def logit(self, features: Floats) -> Floats:
        def some(rows: Floats) -> Floats:
            pairs = zip(self.bases, self.coefficients, strict=True)
            return sum((b.expand(rows) @ c for b, c in pairs), np.full(len(rows), self.constant))

        return by_slices(some, features, max(map(len, self.coefficients), default=1))


@dataclass(frozen=True, eq=False)
class TreeScore:
    """Trees, with all their nodes in one set of arrays.

    Attributes
    ----------
    children
        For each node, where to go at or below its threshold, and above. A leaf points to itself.
    values
        Summed over the trees: to a logit if ``on_logit``, and else to a probability.
    products
        Further features, numbered after the plain ones.
    floor
        How near a probability may come to 0 or 1.
    """

    roots: NDArray[np.int32]
    columns: NDArray[np.int32]
    thresholds: NDArray[np.float32]
    children: NDArray[np.int32]
    values: NDArray[np.float32]
    products: Products
    on_logit: bool
    floor: float = HIGHEST_FLOOR

    @remembering
    def logit(self, features: Floats) -> Floats:
        columns, children = self.columns.astype(np.intp), self.children.astype(np.intp).ravel()

        def some(rows: Floats) -> Floats:
            table = with_products(rows, self.products)
            starts = np.arange(len(table)) * table.shape[1]
            nodes = np.repeat(self.roots.astype(np.intp)[:, None], len(table), axis=1)
            for _ in range(self._depth):
                above = table.take(columns.take(nodes) + starts) > self.thresholds.take(nodes)
                nodes = children.take(2 * nodes + above)
            return np.asarray(self.values.take(nodes).sum(axis=0, dtype=float))

        total = by_slices(some, features, 4 * len(self.roots))
        return total if self.on_logit else to_logit(total, self.floor)

    @cached_property
    def _depth(self) -> int:
        nodes, depth = self.roots, 0
        while len(nodes := nodes[self.children[nodes, 0] != nodes]):
            nodes, depth = np.unique(self.children[nodes]), depth + 1
        return depth


def with_products(features: Floats, products: Products) -> NDArray[np.float32]:
    """What a tree splits on, in the single precision that the tree libraries use."""
    count = features.shape[1]
    table = np.empty((len(features), count + len(products.left)), dtype=np.float32)
    table[:, :count] = np.clip(features, -1e30, 1e30)
    for rows in slices(len(features), 2**14):
        table[rows, count:] = products.expand(features[rows])
    return table


@dataclass(frozen=True)
class NetworkScore:
    """The mean logit of a few networks. Each array has one leading entry a network."""

    weights: tuple[NDArray[np.float32], ...]
    biases: tuple[NDArray[np.float32], ...]

    def layers(self, features: NDArray[Any]) -> list[NDArray[Any]]:
        """The features, then each layer's output."""
        outputs = [features]
        for weight, bias in zip(self.weights, self.biases, strict=True):
            total = outputs[-1] @ weight + bias
            outputs.append(total if len(outputs) == len(self.weights) else np.maximum(total, 0))
        return outputs

    def each_logit(self, features: Floats) -> Floats:
        """A column a network."""
        return self.layers(features)[-1][..., 0].T

    def logit(self, features: Floats) -> Floats:
        return by_slices(lambda rows: self.each_logit(rows).mean(1), features, self.biases[0].size)


@dataclass(frozen=True)
class EstimatorScore:
    """The mean of fitted scikit-learn classifiers: their logits, or else their decision values."""

    estimators: tuple[Any, ...]
    floor: float

    def logit(self, features: Floats) -> Floats:
        if not len(features):
            return np.empty(0)
        first = self.estimators[0]
        if hasattr(first, "predict_proba"):
            shares = [one.predict_proba(features)[:, 1] for one in self.estimators]
            return to_logit(np.mean(shares, axis=0, dtype=float), self.floor)
        method = "decision_function" if hasattr(first, "decision_function") else "predict"
        values = [getattr(one, method)(features) for one in self.estimators]
        return np.asarray(np.mean(values, axis=0, dtype=float))


@dataclass(frozen=True)
class Calibrated:
    score: Score
    constant: float
    slope: float

    def logit(self, features: Floats) -> Floats:
        return self.constant + self.slope * self.score.logit(features)


@dataclass(frozen=True)
class RecodedScore:
    """A score that was learned with a column for each level of a category."""

    score: Score
    recoding: Recoding

    def logit(self, features: Floats) -> Floats:
        return self.score.logit(self.recoding.columns(features))


@dataclass(frozen=True)
class Blend:
    """A weighted mean of probabilities."""

    scores: tuple[Score, ...]
    weights: Floats

    def logit(self, features: Floats) -> Floats:
        return blend(np.array([score.logit(features) for score in self.scores]), self.weights)


def blend(logits: Floats, weights: Floats) -> Floats:
    """The logit of the weighted mean probability, from a row of logits for each member."""
    bounded = np.clip(logits, -300, 300)
    uncured, cured = weights @ special.expit(bounded), weights @ special.expit(-bounded)
    return np.asarray(np.log(uncured) - np.log(cured))


@dataclass(frozen=True)
class Calibration:
    """A line, and the penalised log-likelihood that it reaches."""

    constant: float
    slope: float
    value: float

    def __call__(self, logits: Floats) -> Floats:
        return self.constant + self.slope * logits

    def of(self, score: Score) -> Calibrated:
        return Calibrated(score, self.constant, self.slope)


def calibrate(task: Task, logits: Floats, doubt: float = 0.5) -> Calibration:
    """Logistic recalibration (Platt scaling) of out-of-fold logits.

    The slope has a normal prior with mean 1 and SD ``doubt``, and may not fall below 0.
    """
    centre = float(np.average(logits, weights=task.weights))
    design = np.array([np.ones(len(logits)), logits - centre])
    prior, precision = np.array([centre, 1.0]), np.array([0.01, doubt**-2])
    line, last, height = prior, prior, -np.inf
    for _ in range(25):
        values, slopes, curvatures = task.likelihood.derivatives(line @ design)
        here = values @ task.weights - 0.5 * precision @ (line - prior) ** 2
        if not here >= height:
            line = (line + last) / 2
            continue
        gradient = design @ (task.weights * slopes) - precision * (line - prior)
        gram = design * (task.weights * np.maximum(curvatures, 0)) @ design.T + np.diag(precision)
        step = np.linalg.solve(gram, gradient)
        if line[1] + step[1] < 0:
            step = np.array([(gradient[0] + gram[0, 1] * line[1]) / gram[0, 0], -line[1]])
        last, height, line = line, here, line + step / max(1.0, np.abs(step).max() / 2)
        if gradient @ step < 1e-3:
            break
    return Calibration(float(last[0] - last[1] * centre), float(last[1]), float(height))

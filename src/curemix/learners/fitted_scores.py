"""What learners have learned, as plain arrays, so that no library's version can break a model.

First come the bases: expansions of the features, which learners weigh or split on. Then come the
scores, each of which gives a row's log odds of being uncured.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy import special

from curemix.arrays import Floats, Ints
from curemix.data.level_coding import Recoding
from curemix.data.subsamples import slices
from curemix.likelihood.incidence import Score

# Features are standardised. Beyond so many SDs a product or a curve stops growing with an outlier.
FEATURE_REACH = 4.0
# With more features than this, trees and kernels do without their products.
MOST_PAIRED = 15
# Fewer rare levels than this say too little about a variance of their own.
_MANY_LEVELS = 30

M = TypeVar("M")
# A learner's probabilities are clipped away from 0 and 1 by no more than this.
HIGHEST_FLOOR = 1e-3

# Predictions are made on blocks of rows that hold about this many numbers.
_CELLS_AT_ONCE = 2**17


class Basis(Protocol):
    def expand(self, features: Floats) -> Floats: ...


@dataclass(frozen=True)
class Columns:
    """The features themselves."""

    def expand(self, features: Floats) -> Floats:
        return features


@dataclass(frozen=True)
class Products:
    """Products of pairs of features; a feature paired with itself is its square."""

    left: Ints
    right: Ints

    @classmethod
    def of(cls, features: Floats, most: int) -> Self:
        """Every pair, or none if there are more than ``most`` features."""
        count = features.shape[1] if features.shape[1] <= most else 0
        left, right = np.triu_indices(count)
        kept = (left != right) | is_graded(features)[left]
        return cls(left[kept], right[kept])

    def expand(self, features: Floats) -> Floats:
        bounded = np.clip(features, -FEATURE_REACH, FEATURE_REACH)
        return bounded[:, self.left] * bounded[:, self.right]


@dataclass(frozen=True)
class Steps:
    """Whether a feature is above a cut, as −1 or 1."""

    columns: Ints
    cuts: Floats

    def expand(self, features: Floats) -> Floats:
        return np.where(features[:, self.columns] > self.cuts, 1.0, -1.0)


@dataclass(frozen=True)
class Curve:
    """The cubic radial basis of a smoothing spline in one feature."""

    column: int
    knots: Floats

    def expand(self, features: Floats) -> Floats:
        inside = np.clip(features[:, self.column], -FEATURE_REACH, FEATURE_REACH)
        return np.asarray(np.abs(inside[:, None] - self.knots) ** 3)


@dataclass(frozen=True)
class Kernel:
    """Radial basis functions; ``centres`` are in features divided by their lengths."""

    centres: Floats
    inverse_lengths: Floats

    @classmethod
    def of(cls, features: Floats, inverse_lengths: Floats, count: int, seed: int) -> Self:
        """Centred on small groups of neighbouring rows, so that it holds no one's own row."""
        from sklearn.metrics import pairwise_distances_argmin

        some = np.random.default_rng(seed).permutation(len(features))[: 20 * count]
        # Rounded, so that noise in the last digit does not choose between equally near centres.
        rows = np.round(features[some] * inverse_lengths, 7)
        centres = rows[: max(1, min(count, len(rows) // 2))]
        for _ in range(2):
            nearest = pairwise_distances_argmin(rows, centres)
            sums, sizes = np.zeros_like(centres), np.bincount(nearest, minlength=len(centres))
            np.add.at(sums, nearest, rows)
            centres = sums[sizes > 1] / sizes[sizes > 1, None]
        return cls(centres, inverse_lengths)

    def expand(self, features: Floats) -> Floats:
        return self.between(features * self.inverse_lengths)

    def between(self, points: Floats) -> Floats:
        exponent = points @ self.centres.T
        exponent -= 0.5 * (points**2).sum(axis=1)[:, None]
        exponent -= 0.5 * (self.centres**2).sum(axis=1)
        return np.asarray(np.exp(np.clip(exponent, -50, 0, out=exponent), out=exponent))

    def whitening(self) -> Floats:
        """Nyström's map, after which a plain ridge is the kernel's own penalty."""
        values, vectors = np.linalg.eigh(self.between(self.centres))
        kept = values > 1e-6 * values[-1]
        return np.asarray(vectors[:, kept] / np.sqrt(values[kept]))


def is_graded(features: Floats) -> np.ndarray:
    """Whether each feature takes more than two values."""
    inner = (features > features.min(axis=0)) & (features < features.max(axis=0))
    return np.asarray(inner.any(axis=0))


def is_one_of_many_levels(features: Floats) -> np.ndarray:
    """Whether each feature marks a rare level, of under about 6% of the rows, and many do."""
    rare = ~is_graded(features) & (np.ptp(features, axis=0) > FEATURE_REACH)
    return np.asarray(rare & (rare.sum() >= _MANY_LEVELS))


def by_slices(function: Callable[[Floats], Floats], features: Floats, width: int) -> Floats:
    """Apply a function that needs ``width`` numbers a row to a few rows at a time."""
    size = max(16, _CELLS_AT_ONCE // max(width, 1))
    return np.concatenate([function(features[rows]) for rows in slices(len(features), size)])


def remembering(method: Callable[[M, Floats], Floats]) -> Callable[[M, Floats], Floats]:
    """Keep a model's latest answer: a fit, a score or a quantile asks about the same rows again."""
    # Apart from the models, so that a pickled one holds nothing of its rows.
    latest: WeakKeyDictionary[M, tuple[object, Floats]] = WeakKeyDictionary()

    def remembered(model: M, features: Floats) -> Floats:
        key = features.shape, hash(features.tobytes())
        if (known := latest.get(model)) is None or known[0] != key:
            known = latest[model] = key, method(model, features)
        return known[1].copy()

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
        total = by_slices(self._total, features, len(self.roots))
        return total if self.on_logit else to_logit(total, self.floor)

    def _total(self, features: Floats) -> Floats:
        table = with_products(features, self.products)
        nodes = np.tile(self.roots.astype(np.intp), len(table))
        starts = np.repeat(np.arange(len(table)) * table.shape[1], len(self.roots))
        cells, children = table.ravel(), self.children.ravel()
        moving, here = np.arange(len(nodes)), nodes
        while len(moving):
            for _ in range(3):
                last = here
                above = cells.take(starts + self.columns.take(here)) > self.thresholds.take(here)
                here = children.take(2 * here + above)
            nodes[moving] = here
            going = np.flatnonzero(here != last)
            moving, here, starts = moving.take(going), here.take(going), starts.take(going)
        leaves = self.values.take(nodes).reshape(len(table), len(self.roots))
        return np.asarray(leaves.sum(axis=1, dtype=float))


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

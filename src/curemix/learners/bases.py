"""Expansions of the features, which the learners weigh or split on."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from curemix.arrays import Floats, Ints

# Features are standardised. Beyond so many SDs a product or a curve stops growing with an outlier.
FEATURE_REACH = 4.0
# With more features than this, trees and kernels do without their products.
MOST_PAIRED = 15
# Rare levels get a variance of their own, as a random effect, if there are at least this many.
RANDOM_EFFECT_LEVELS = 30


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
class Thresholds:
    """Whether a feature is above a cut, as −1 or 1."""

    columns: Ints
    cuts: Floats

    def expand(self, features: Floats) -> Floats:
        return np.where(features[:, self.columns] > self.cuts, 1.0, -1.0)


@dataclass(frozen=True)
class CubicBasis:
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
    return np.asarray(rare & (rare.sum() >= RANDOM_EFFECT_LEVELS))

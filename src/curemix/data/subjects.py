"""Whom the rows stand for: weights and clusters. Counts, means and resamples come from here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from curemix.arrays import Bools, Floats, Ints
from curemix.errors import InputError

# With fewer clusters, a sandwich variance has too few degrees of freedom to be of any use.
FEWEST_CLUSTERS = 5
# With fewer clusters, a sandwich variance is too small even with Student's t, above all for a
# covariate that is constant within clusters. The summary then warns.
AMPLE_CLUSTERS = 30


def require_enough_clusters(count: int) -> None:
    if 0 < count < FEWEST_CLUSTERS:
        raise InputError(
            f"cluster= has only {count} different values, and robust standard errors need at "
            f"least {FEWEST_CLUSTERS}. Make the column a covariate instead."
        )


def totals(arrays: Sequence[Floats], groups: Ints, weights: Floats) -> list[Floats]:
    """Each array's weighted sum within each group that has a row, along its first axis."""
    from scipy.sparse import csc_array

    codes, rows = np.cumsum(np.bincount(groups) > 0) - 1, np.arange(len(groups) + 1)
    members = csc_array((weights, codes[groups], rows), (codes[-1] + 1, len(groups)))
    flat = (one.reshape(len(groups), one.size // len(groups)) for one in arrays)
    sums = (np.asarray(members @ one) for one in flat)
    return [own.reshape(len(own), *one.shape[1:]) for own, one in zip(sums, arrays, strict=True)]


def critical_value(level: float, clusters: int) -> float:
    """How many standard errors an interval reaches: by Student's t if there are any clusters."""
    share = 0.5 + level / 2
    return float(special.stdtrit(clusters - 1, share) if clusters else special.ndtri(share))


def percentile_level(level: float, clusters: int) -> float:
    """The share of bootstrap replicates that reaches as far: an expanded percentile interval."""
    if not clusters:
        return level
    reach = critical_value(level, clusters) * np.sqrt(clusters / (clusters - 1))
    return float(2 * special.ndtr(reach) - 1)


@dataclass(frozen=True)
class Subjects:
    """The subjects behind some rows.

    Attributes
    ----------
    weights
        Each row's: a frequency, or a sampling weight on a scale whose mean is 1.
    sampled
        Whether they are sampling weights. The likelihood is then a pseudo-likelihood, whose
        errors are a sandwich and which gives no AIC or likelihood ratio.
    distinct
        Whether each row is known to be a different subject, as in a resample, where its weight
        counts the copies that were drawn.
    clusters
        A number for each row's cluster, if subjects are independent only between clusters. That
        too makes a pseudo-likelihood.
    """

    weights: Floats
    sampled: bool = False
    distinct: bool = False
    clusters: Ints | None = None

    @property
    def role(self) -> str:
        """The argument that gives such weights."""
        return "sampling_weights" if self.sampled else "weights"

    @property
    def counts(self) -> Floats:
        """The subjects observed in each row: several for a frequency, one for a sampling weight."""
        return np.ones(len(self.weights)) if self.sampled else self.weights

    @property
    def count(self) -> int:
        return round(float(self.counts.sum()))

    @property
    def cluster_count(self) -> int:
        return 0 if self.clusters is None else len(np.unique(self.clusters))

    @property
    def squares(self) -> Floats:
        """The sum of each row's squared weights, by which its variance enters that of a total."""
        return self.weights**2 if self.sampled else self.weights

    @property
    def design_effect(self) -> float:
        """Kish's: how many times a variance exceeds what the weights would give as frequencies."""
        return float(self.squares.sum() / self.weights.sum())

    def as_frequencies(self, cluster_effect: float = 1.0) -> Self:
        """The same shares, with weights that add up to the effective number of subjects."""
        weights = self.weights / (self.design_effect * cluster_effect)
        return replace(self, weights=weights, sampled=False, clusters=None)

    def take(self, rows: Ints | Bools | slice, weights: Floats | None = None) -> Self:
        """Those of some rows, with new weights if given."""
        clusters = None if self.clusters is None else self.clusters[rows]
        weights = self.weights[rows] if weights is None else weights
        return replace(self, weights=weights, clusters=clusters)

    def mean(self, values: Floats) -> Floats:
        """Along the first axis, which has an entry a row."""
        return np.asarray(np.tensordot(self.weights, values, 1) / self.weights.sum())

    def variance_of_mean(self, variances: Floats) -> Floats:
        """Given each row's variance, or its squared deviation, along the first axis."""
        return np.asarray(np.tensordot(self.squares, variances, 1) / self.weights.sum() ** 2)

    def variance_from(self, deviations: Floats) -> Floats:
        """That of a mean, given each row's deviation from it, which a cluster's rows may share."""
        if self.clusters is None:
            return self.variance_of_mean(deviations**2)
        (sums,) = totals([deviations], self.clusters, self.weights / self.weights.sum())
        return np.asarray((sums**2).sum(axis=0) * len(sums) / max(len(sums) - 1, 1))

    def mean_and_error(self, values: Floats) -> tuple[float, float]:
        """The mean of the values that exist, and its standard error."""
        present = ~np.isnan(values)
        some, values = self.take(present), values[present]
        if (count := some.counts.sum()) < 2:
            return np.nan, np.nan
        mean = some.mean(values)
        variance = some.variance_from(values - mean)
        if self.clusters is None:
            variance = variance * count / (count - 1)
        elif some.cluster_count < 2:
            return float(mean), np.nan
        return float(mean), float(np.sqrt(variance))

    def resample(self, rng: np.random.Generator) -> Self:
        """As many again, or as many clusters, with replacement. A row not drawn has weight 0."""
        if self.clusters is not None:
            names, cluster = np.unique(self.clusters, return_inverse=True)
            copies = np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))
            drawn = self.weights * copies[cluster]
        else:
            counts = self.counts
            drawn = rng.multinomial(self.count, counts / counts.sum()).astype(float)
            drawn *= self.weights if self.sampled else 1.0
        return replace(self, weights=drawn / drawn.mean() if self.sampled else drawn, distinct=True)

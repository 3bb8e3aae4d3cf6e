"""What a learner is given, with any monotone constraints on its features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from curemix.arrays import Bools, Floats, Ints
from curemix.data.encoding import Encoding
from curemix.data.subjects import Subjects
from curemix.data.subsamples import row_keys
from curemix.errors import InputError, unknown

# A learner's probabilities are clipped away from 0 and 1 by no more than this.
HIGHEST_FLOOR = 1e-3
# Beyond this logit, a probability near 1 has too few digits left to divide by its complement.
FARTHEST_LOGIT = 18.0

# Each column with 1 if the risk may only rise with it, or −1 if it may only fall.
Directions: TypeAlias = tuple[tuple[str, int], ...]


def read_directions(given: Any) -> Directions | None:
    pairs = tuple(given.items()) if isinstance(given, Mapping) else () if given is None else given
    if not isinstance(pairs, tuple) or not all(
        isinstance(pair, tuple) and len(pair) == 2 and pair[1] in (-1, 0, 1) for pair in pairs
    ):
        raise InputError(
            "A monotone constraint gives a column 1 if the risk rises with it, or -1 if it falls, "
            f"as in {{'income': -1}}; not {given!r:.60}."
        )
    return tuple((str(name), int(sign)) for name, sign in pairs if sign) or None


def kept_as_numbers(encoding: Encoding, directions: Directions) -> Encoding:
    """Check that each column is a number and a term by itself, and keep it from being recoded.

    A number with two values would be taken for a category, either of whose levels may become 1.
    """
    design, names = encoding.design, dict(directions)
    for name in names:
        if name not in design.columns:
            raise unknown(
                f"column of the {design.part} to hold monotone, called", name, design.columns
            )
        if name in design.levels:
            raise InputError(
                f"{name!r} is a category, so monotone= has no order to keep. Give its levels as "
                "numbers, such as 1 to 5 for a grade."
            )
        for term in design.terms:
            factors = [design.factors[k] for block in term.blocks for k, _ in block]
            if name in term.columns and (len(factors) > 1 or factors[0].call):
                raise InputError(
                    f"monotone= cannot hold for {name!r} through the {design.part} term "
                    f"{term.label}. Give the column by itself: trees find curves and interactions."
                )
    plain = (replace(one, pair=()) if one.label in names else one for one in design.factors)
    return replace(encoding, design=replace(design, factors=tuple(plain)))


def signs_of(features: Sequence[str], directions: Directions | None) -> Ints:
    signs = dict(directions or ())
    return np.array([signs.get(name, 0) for name in features], dtype=np.intp)


class RowLikelihood(Protocol):
    """Each row's log-likelihood as a function of its logit; rows are the last axis."""

    def values(self, logits: Floats) -> Floats: ...

    def derivatives(self, logits: Floats) -> tuple[Floats, Floats, Floats]:
        """The values, their slopes, and their curvatures (minus the second derivative)."""

    def take(self, rows: Ints) -> Self: ...


@dataclass(frozen=True)
class Labels:
    """The likelihood of known labels: the share of each row's subjects who are uncured."""

    uncured: Floats

    def values(self, logits: Floats) -> Floats:
        return self.uncured * logits - np.logaddexp(0, logits)

    def derivatives(self, logits: Floats) -> tuple[Floats, Floats, Floats]:
        share = special.expit(logits)
        return self.values(logits), self.uncured - share, share * (1 - share)

    def take(self, rows: Ints) -> Self:
        return type(self)(self.uncured[rows])


@dataclass(frozen=True)
class Task:
    """Standardised features, and the outcome as a likelihood with the latency held fixed.

    Attributes
    ----------
    features, names
        A row a subject, and the name of each column.
    weights
        Of each row. One that is held out has 0.
    likelihood
        Its ``derivatives(logits)`` are each row's log-likelihood, slope and curvature.
    seed
        For anything random.
    fold
        Each row's fold. Copies of a row are one row with a larger weight.
    logits
        The best out-of-fold logits so far.
    """

    features: Floats
    weights: Floats
    fold: Ints
    likelihood: RowLikelihood
    logits: Floats
    seed: int
    names: Sequence[str]

    @property
    def training_weights(self) -> Floats:
        """A row of weights for each fold, with that fold's own rows at zero."""
        return np.where(self.fold == np.arange(self.fold.max() + 1)[:, None], 0.0, self.weights)

    @cached_property
    def event(self) -> Bools:
        """Whether each row's likelihood rises with its probability of being uncured."""
        return self.labels()[0] > 0

    @cached_property
    def cells(self) -> Ints:
        """A number that rows share if they are in one fold and have the same features.

        They are held out together. In a table of counts, a cell's survivors would otherwise leave
        without its events, and tilt the fit against themselves. The number is the first such row.
        """
        cell = pd.factorize(row_keys(self.features) + 1j * self.fold)[0]
        return np.asarray(np.flatnonzero(~pd.Index(cell).duplicated())[cell])

    @property
    def lightest(self) -> float:
        """The weight of one subject: 1, unless weights have been scaled down."""
        return float(self.weights.min(where=self.weights > 0, initial=1.0))

    @property
    def floor(self) -> float:
        """How near to 0 or 1 a probability may come: half a subject out of them all."""
        half = 0.5 * self.lightest / self.weights.sum()
        return float(np.clip(half, special.expit(-FARTHEST_LOGIT), HIGHEST_FLOOR))

    def take(self, rows: Ints, weights: Floats) -> Self:
        features, likelihood = self.features[rows], self.likelihood.take(rows)
        fold, logits = self.fold[rows], self.logits[rows]
        return type(self)(features, weights, fold, likelihood, logits, self.seed, self.names)

    def rounded(self, weights: Floats) -> Floats:
        """Weights with exact sums, so that noise cannot choose between equally good splits."""
        grain = 2.0 ** (np.round(np.log2(self.lightest)) - 12)
        return np.asarray((np.round(weights / grain) + 2**-8) * grain)

    def total(self, logits: Floats) -> float:
        return float(self.likelihood.values(logits) @ self.weights)

    def labels(self, logits: Floats | None = None) -> tuple[Floats, Floats]:
        """0/1 labels and weights whose log loss has the likelihood's gradient at these logits.

        An event is a 1 of full weight. A censored row is a 0, weighted by the chance that it
        would have had the event by then if uncured, given that it has not. Unlike a soft label,
        an uninformative row then has no weight, and cannot reinforce the previous estimate.
        """
        logits = np.clip(self.logits if logits is None else logits, -FARTHEST_LOGIT, FARTHEST_LOGIT)
        slope = self.likelihood.derivatives(logits)[1]
        labels = (slope > 0).astype(float)
        return labels, self.weights * slope / (labels - special.expit(logits))


def paired_gain(values: Floats, rival: Floats, subjects: Subjects) -> tuple[float, float]:
    """How much more log-likelihood the rows have than under a rival, and its standard error."""
    mean, error = subjects.mean_and_error(values - rival)
    total = float(subjects.weights.sum())
    return total * mean, total * error

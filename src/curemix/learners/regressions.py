"""Learners that are ridge regressions on some expansion of the features.

The expansion is the features themselves, smoothing splines, selected products and thresholds, or a
kernel. The Gaussian process and the support vector machine use Nyström's approximation to theirs,
so their cost is linear in the rows.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
from scipy import special

from curemix.arrays import Bools, Floats, Ints
from curemix.constants import (
    KERNEL_TRAINING_ROWS,
    LENGTH_SCALE_PRICE,
    MAIN_EFFECT_VARIANCE,
    THRESHOLD_VARIANCE,
)
from curemix.data.subsamples import case_control, evenly, slices
from curemix.learners import bases
from curemix.learners.bases import Columns, Products, is_graded, is_one_of_many_levels
from curemix.learners.bayesian_logit import BasisGroup, Ridge, fit_ridge, lines
from curemix.learners.learner import Learner, Setting, Tuned, best, only
from curemix.learners.task import Labels, Task
from curemix.likelihood.incidence import Score
from curemix.likelihood.notes import Note

# A spline has fewer knots where its curves would have more coefficients than this in all.
MOST_GAM_COEFFICIENTS = 400
# Products and thresholds are sought among no more features than this, at so many cuts each.
_MOST_SEARCHED, _CUTS_A_FEATURE = 40, 19
# Score tests are summed over this many rows at a time.
_SCORE_TEST_BLOCK_ROWS = 2048

# Up to so many features may get length scales of their own, in so many rounds.
_MOST_FOCUSED, _FOCUS_ROUNDS = 50, 4
# Length scales are chosen on about this many rows.
_LENGTH_ROWS = 8000


class RidgeLearner(Learner):
    """A learner that is a ridge fit, whose leave-one-out logits come almost free."""

    @abstractmethod
    def ridge(self, task: Task) -> Ridge: ...

    def train(self, task: Task) -> Score:
        return self.ridge(task).score

    def tune(self, task: Task) -> Tuned[Self]:
        fits = ((one, one.ridge(task)) for one in self.grid())
        return best(task, (Tuned(one, fit.held_out, fit.score) for one, fit in fits))


@dataclass(frozen=True)
class Linear(RidgeLearner):
    """The logit, with its slopes shrunk.

    Parameters
    ----------
    variance : float or list, optional
        Of each standardised slope's prior. By default chosen by marginal likelihood.
    """

    variance: Setting[float | None] = None

    label = "shrunken logit"

    def ridge(self, task: Task) -> Ridge:
        return fit_ridge(task, lines(task.features, only(self.variance)))


@dataclass(frozen=True)
class Spline(RidgeLearner):
    """A straight line plus a smoothing spline in each covariate, with no interactions.

    Parameters
    ----------
    knots : int or list
        For each covariate, at its quantiles; fewer if there are very many covariates.
    variance : float or list, optional
        Of each curve's departure from its line. By default chosen by marginal likelihood.
    """

    knots: Setting[int] = 10
    variance: Setting[float | None] = None

    label = "additive model (GAM)"

    def ridge(self, task: Task) -> Ridge:
        features = evenly(task.features, 20_000)
        graded = np.flatnonzero(is_graded(features))
        count = min(only(self.knots), 2 + MOST_GAM_COEFFICIENTS // max(len(graded), 1))
        groups = lines(task.features)
        for column in graded:
            values = np.clip(features[:, column], -4, 4)
            knots = np.unique(np.quantile(values, np.linspace(0.01, 0.99, count)))
            if len(knots) > 2:
                curve = bases.CubicBasis(int(column), knots)
                groups.append(BasisGroup(curve, only(self.variance), _bending(knots)))
        return fit_ridge(task, groups)


def _bending(knots: Floats) -> Floats:
    """Map to natural splines whose squared coefficients sum to their bending energy."""
    line = np.column_stack([np.ones_like(knots), knots])
    natural = np.linalg.qr(line, mode="complete")[0][:, 2:]
    energies, axes = np.linalg.eigh(natural.T @ np.abs(knots[:, None] - knots) ** 3 @ natural)
    kept = energies > 1e-10 * energies[-1]
    return np.asarray(natural @ axes[:, kept] / np.sqrt(energies[kept]))


@dataclass(frozen=True)
class _Dictionary:
    """The terms to choose from, numbered: products first, then steps."""

    products: Products
    steps: bases.Thresholds
    levels: Bools

    def expand(self, features: Floats) -> Floats:
        return np.hstack([self.products.expand(features), self.steps.expand(features)])

    @property
    def prices(self) -> Floats:
        """Minus the log prior of each term: the more of its kind, the likelier a fluke."""
        pairs, steps = len(self.products.left), len(self.steps.columns)
        return np.asarray(np.log(2.0 * np.repeat([pairs, steps], [pairs, steps]) + 2))

    def names(self, term: int, names: Sequence[str]) -> tuple[str, ...]:
        """Of the two features in a product, or of the one with a threshold."""
        pairs = len(self.products.left)
        if term >= pairs:
            return (names[self.steps.columns[term - pairs]],)
        return names[self.products.left[term]], names[self.products.right[term]]

    def groups(self, terms: Sequence[int], *, levels: bool = False) -> list[BasisGroup]:
        """The model with these terms. Many rare ``levels`` are costly, so selection omits them."""
        pairs, chosen = len(self.products.left), np.array(terms, dtype=np.intp)
        paired, cut = chosen[chosen < pairs], chosen[chosen >= pairs] - pairs
        products = Products(self.products.left[paired], self.products.right[paired])
        steps = bases.Thresholds(self.steps.columns[cut], self.steps.cuts[cut])
        # The main effects of a selected product are hardly shrunk, so that centring is immaterial.
        involved = np.isin(np.arange(len(self.levels)), [products.left, products.right])
        picks, rest = np.eye(len(self.levels)), self.levels & ~involved
        return [
            BasisGroup(Columns(), MAIN_EFFECT_VARIANCE, picks[:, involved]),
            BasisGroup(Columns(), whitening=picks[:, ~(involved | self.levels)]),
            BasisGroup(products),
            BasisGroup(steps, THRESHOLD_VARIANCE),
            *([BasisGroup(Columns(), whitening=picks[:, rest])] if levels and rest.any() else []),
        ]


@dataclass(frozen=True)
class Terms(RidgeLearner):
    """Forward selection of products and thresholds, by marginal likelihood.

    Parameters
    ----------
    most : int or list
        The most terms to add to the linear ones.
    """

    most: Setting[int] = 6

    label = "logit with selected terms"
    is_formula = True

    def ridge(self, task: Task) -> Ridge:
        dictionary = _dictionary(task.features)
        return fit_ridge(task, dictionary.groups(self._select(task, dictionary), levels=True))

    def tune(self, task: Task) -> Tuned[Self]:
        return best(task, (one._held_out(task) for one in self.grid()))

    def _held_out(self, task: Task) -> Tuned[Self]:
        """Select without each fold, so that the choice of terms is validated too."""
        dictionary, held_out = _dictionary(task.features), np.empty(len(task.weights))

        @cache
        def fitted(chosen: tuple[int, ...]) -> tuple[Floats, Score]:
            fit = fit_ridge(task, dictionary.groups(chosen, levels=True))
            return fit.held_out, fit.score

        for fold, weights in enumerate(task.training_weights):
            chosen = self._select(replace(task, weights=weights), dictionary)
            held_out[task.fold == fold] = fitted(chosen)[0][task.fold == fold]
        chosen = self._select(task, dictionary)
        terms = tuple(dictionary.names(term, task.names) for term in chosen)
        notes = (Note("terms", {"terms": terms}),) if terms else ()
        return Tuned(self, held_out, fitted(chosen)[1], notes)

    def _select(self, task: Task, dictionary: _Dictionary) -> tuple[int, ...]:
        # On the likelihood itself, a model that lacks its term can find that nobody is cured,
        # and then no term shows any gain. The labels' log loss has no such trap.
        labels, weights = task.labels()
        task = replace(task, weights=weights, likelihood=Labels(labels))
        chosen: list[int] = []
        fit = fit_ridge(task, dictionary.groups(chosen))
        while len(chosen) < min(only(self.most), len(dictionary.prices)):
            gains = _score_test_gains(task.features, dictionary, fit) - dictionary.prices
            gains[chosen] = -np.inf
            term = int(gains.argmax())
            if gains[term] < 0:
                break
            trial = fit_ridge(task, dictionary.groups([*chosen, term]))
            if trial.log_marginal - dictionary.prices[term] < fit.log_marginal:
                break
            chosen, fit = [*chosen, term], trial
        return tuple(sorted(chosen))


def _dictionary(features: Floats) -> _Dictionary:
    some = evenly(features, 20_000)
    shares = np.arange(1, _CUTS_A_FEATURE + 1) / (_CUTS_A_FEATURE + 1)
    columns, cuts = [], []
    for column in np.flatnonzero(is_graded(some))[:_MOST_SEARCHED]:
        values = np.unique(some[:, column])
        below = np.quantile(some[:, column], shares, method="lower")
        ranks = np.unique(np.searchsorted(values, below).clip(max=len(values) - 2))
        cuts += ((values[ranks] + values[ranks + 1]) / 2).tolist()
        columns += [column] * len(ranks)
    steps = bases.Thresholds(np.array(columns, dtype=np.intp), np.array(cuts))
    return _Dictionary(Products.of(some, _MOST_SEARCHED), steps, is_one_of_many_levels(features))


def _score_test_gains(features: Floats, dictionary: _Dictionary, fit: Ridge) -> Floats:
    """What each term would add to the log-likelihood, by its score test."""
    count = len(dictionary.prices)
    slope, own, shared = np.zeros(count), np.zeros(count), np.zeros((len(fit.member), count))
    for rows in slices(len(features), _SCORE_TEST_BLOCK_ROWS):
        terms = dictionary.expand(features[rows])
        slope += fit.slopes[rows] @ terms
        own += fit.curvatures[rows] @ terms**2
        shared += (fit.design[rows].T * fit.curvatures[rows]) @ terms
    return np.asarray(0.5 * slope**2 / (own - (fit.covariance @ shared * shared).sum(axis=0) + 0.5))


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
        return self._chosen(task)[1]

    def tune(self, task: Task) -> Tuned[Self]:
        chosen, fit = self._chosen(task)
        return Tuned(chosen, fit.held_out, fit.score)

    def _chosen(self, task: Task) -> tuple[Self, Ridge]:
        """At the lengths of greatest marginal likelihood, which a sample of many rows tells."""
        some, even = task, np.ones(task.features.shape[1])
        if len(task.weights) > 2 * _LENGTH_ROWS:
            some = task.take(*case_control(task, _LENGTH_ROWS, task.seed))
        fits = ((one, one._fit(some, even)) for one in self.grid())
        chosen, fit = max(fits, key=lambda pair: pair[1].log_marginal)
        relevance, fit = chosen._own_lengths(some, even, fit)
        return chosen, fit if some is task else chosen._fit(task, relevance)

    def _fit(self, task: Task, relevance: Floats) -> Ridge:
        inverse_lengths = np.sqrt(relevance / relevance.sum()) / only(self.length)
        radial = _radial(task, inverse_lengths, only(self.centres))
        quadratic = BasisGroup(Products.of(task.features, bases.MOST_PAIRED))
        return fit_ridge(task, [*lines(task.features), quadratic, radial])

    def _own_lengths(self, task: Task, even: Floats, plain: Ridge) -> tuple[Floats, Ridge]:
        """Automatic relevance determination: shorten the kernel where the fit bends, if it pays."""
        relevance, kept = even, plain
        for _ in range(_FOCUS_ROUNDS if 1 < len(even) <= _MOST_FOCUSED else 0):
            bends = _slope_variances(kept.score, evenly(task.features, 300))
            bends += 1e-3 * bends.max() + 1e-12
            if (trial := self._fit(task, bends)).log_marginal < kept.log_marginal + 0.3:
                break
            relevance, kept = bends, trial
        pays = kept.log_marginal > plain.log_marginal + LENGTH_SCALE_PRICE * len(even)
        return (relevance, kept) if pays else (even, plain)


def _radial(task: Task, inverse_lengths: Floats, centres: int) -> BasisGroup:
    kernel = bases.Kernel.of(task.features, inverse_lengths, centres, task.seed)
    return BasisGroup(kernel, whitening=kernel.whitening())


def _slope_variances(score: Score, features: Floats) -> Floats:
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

    def _kernel(self, task: Task) -> BasisGroup:
        count = task.features.shape[1]
        inverse_lengths = np.full(count, 1 / (only(self.length) * np.sqrt(count)))
        return _radial(task, inverse_lengths, only(self.centres))

    def _fit(self, task: Task, kernel: BasisGroup) -> Ridge:
        labels, weights = task.labels()
        # A hinge's score is linear in the probability, so small risks would all look alike. With
        # the classes balanced it follows the odds relative to the average.
        share = np.clip(np.average(labels, weights=weights), task.floor, 1 - task.floor)
        offset, balanced = float(special.logit(share)), 2 * weights * np.abs(labels - share)
        hinge = _SquaredHinge(2 * labels - 1)
        hinged = replace(task, weights=balanced, likelihood=hinge, logits=task.logits - offset)
        group = replace(kernel, variance=4 * only(self.cost))
        return fit_ridge(hinged, [group]).shifted(offset)

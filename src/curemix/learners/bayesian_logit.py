"""A logit that is linear in some bases, under a normal prior on each group of coefficients.

The spline, the Gaussian process and the support vector machine are all of this form.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lapack

from curemix.arrays import Floats, Ints
from curemix.data.subsamples import evenly, slices
from curemix.learners.bases import Basis, Columns, is_one_of_many_levels
from curemix.learners.fitted_scores import BasisScore
from curemix.learners.task import Task

# The prior variance of the constant, which is wide enough to leave it free.
_CONSTANT_VARIANCE = 100.0
# The range in which a variance is sought, and the most steps in which to find it.
_VARIANCE_RANGE, _MACKAY_STEPS = (1e-5, 1e3), 60
# The information is summed again once some logit has moved by this much.
_STALE_LOGIT = 0.3
# A group with more columns is cut down to this many principal components.
_WIDEST_GROUP = 300
_DESIGN_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class BasisGroup:
    """A basis, a map that makes its prior spherical, and that prior's variance.

    A variance of None is chosen by the marginal likelihood.
    """

    basis: Basis
    variance: float | None = None
    whitening: Floats | None = None

    def columns(self, features: Floats) -> Floats:
        expanded = self.basis.expand(features)
        return expanded if self.whitening is None else expanded @ self.whitening


@dataclass(frozen=True)
class Ridge:
    """The posterior mode, with Laplace's approximation around it."""

    groups: Sequence[BasisGroup]
    member: Ints
    design: Floats
    coefficients: Floats
    covariance: Floats
    logits: Floats
    slopes: Floats
    curvatures: Floats
    variances: Floats
    log_marginal: float
    task: Task

    @cached_property
    def held_out(self) -> Floats:
        """Each row's logit with its cell left out, by one Newton step back from the mode."""
        parts = (part for _, part in _slices(self.design))
        spread = np.concatenate([(part @ self.covariance * part).sum(axis=1) for part in parts])
        cell = self.task.cells
        slopes, curvatures = (np.bincount(cell, of)[cell] for of in (self.slopes, self.curvatures))
        return np.asarray(self.logits - slopes * spread / np.maximum(1 - curvatures * spread, 0.02))

    def shifted(self, offset: float) -> Self:
        coefficients = self.coefficients + offset * (self.member == 0)
        return replace(self, coefficients=coefficients, logits=self.logits + offset)

    @property
    def score(self) -> BasisScore:
        parts = []
        for number, group in enumerate(self.groups, start=1):
            part = self.coefficients[self.member == number]
            parts.append(part if group.whitening is None else group.whitening @ part)
        bases = tuple(group.basis for group in self.groups)
        return BasisScore(float(self.coefficients[0]), bases, tuple(parts))


def lines(features: Floats, variance: float | None = None) -> list[BasisGroup]:
    """The features themselves. Many rare levels are a random effect, with its own variance.

    Under one variance they would shrink the other slopes as much as they need themselves.
    """
    levels = is_one_of_many_levels(features)
    if variance is not None or not levels.any():
        return [BasisGroup(Columns(), variance)]
    picks = np.eye(len(levels))
    return [BasisGroup(Columns(), whitening=picks[:, some]) for some in (~levels, levels)]


def fit_ridge(task: Task, groups: Sequence[BasisGroup]) -> Ridge:
    """Alternate Newton steps with MacKay's update of the variances that were left open."""
    groups = [_narrowed(group, task.features, task.seed) for group in groups]
    member, design = _design(task.features, groups)

    def by_group(values: Floats) -> Floats:
        return np.asarray(np.bincount(member, values, len(groups) + 1), dtype=float)

    def penalty(coefficients: Floats) -> float:
        return 0.5 * float(coefficients**2 @ (1 / variances[member]))

    is_open = np.array([False, *(group.variance is None for group in groups)])
    given = np.array([_CONSTANT_VARIANCE, *(group.variance or 0.0 for group in groups)])
    power = by_group((evenly(design, _DESIGN_BLOCK_ROWS) ** 2).mean(axis=0))
    variances = np.where(is_open, 1 / np.maximum(power, 1e-6), given)
    # The first step starts from the best logits so far, even if this design cannot express them.
    coefficients, logits = np.zeros(len(member)), np.clip(task.logits, -3, 3)
    value = task.total(np.zeros(len(logits)))
    summed_at = np.full(len(logits), np.inf)
    for turn in range(_MACKAY_STEPS):
        _, slopes, curvatures = task.likelihood.derivatives(logits)
        # A censored row's curvature can be negative; without it each step is sure to go uphill.
        slopes, curvatures = task.weights * slopes, task.weights * np.maximum(curvatures, 0)
        if is_stale(summed_at, logits):
            summed_at, information = logits, _information(design, curvatures)
        pulls = slopes if turn else slopes + curvatures * logits
        pull = sum(pulls[rows] @ part for rows, part in _slices(design))
        pull += information @ coefficients
        gram = information + np.diag(1 / variances[member])
        root = lapack.dpotrf(gram, lower=True)[0]
        inverse = lapack.dtrtri(root, lower=True)[0]
        step = inverse @ pull @ inverse - coefficients
        used = np.maximum(by_group(1 - (inverse**2).sum(axis=0) / variances[member]), 1e-9)
        wanted = np.clip(by_group((coefficients + step) ** 2) / used, *_VARIANCE_RANGE)
        drift = np.abs(np.log(wanted / variances)) * np.sqrt(used) * is_open
        unsettled = turn < _MACKAY_STEPS // 2 and drift.max() > 0.06
        if turn == _MACKAY_STEPS - 1 or (turn and not unsettled and step @ gram @ step < 4e-3):
            break
        before = value - penalty(coefficients)
        for length in 0.5 ** np.arange(12):
            trial = coefficients + length * step
            logits = np.concatenate([part @ trial for _, part in _slices(design)])
            if (value := task.total(logits)) - penalty(trial) >= before:
                break
        coefficients = trial
        if unsettled:
            variances = np.where(is_open, wanted, variances)
    occam = np.log(np.diag(root)).sum() + 0.5 * np.log(variances[member]).sum()
    log_marginal = value - penalty(coefficients) - occam
    posterior = coefficients, inverse.T @ inverse, logits, slopes, curvatures
    return Ridge(groups, member, design, *posterior, variances[1:], log_marginal, task)


def _design(features: Floats, groups: Sequence[BasisGroup]) -> tuple[Ints, Floats]:
    """The group of each column, the constant being group 0, and the columns themselves."""
    sizes = [1, *(group.columns(features[:1]).shape[1] for group in groups)]
    # Single precision halves the memory of a long design; sums are taken in double.
    design = np.ones((len(features), sum(sizes)), np.float32 if len(features) > 5e4 else float)
    for rows, part in _slices(features):
        design[rows, 1:] = np.hstack([group.columns(part) for group in groups])
    return np.repeat(np.arange(len(sizes)), sizes), design


def is_stale(summed_at: Floats, logits: Floats) -> bool:
    """Whether to sum the information again. It is the costly part of a step, so it is reused."""
    return bool(np.abs(logits - summed_at).max() > _STALE_LOGIT)


def _information(design: Floats, curvatures: Floats) -> Floats:
    gram = np.zeros((design.shape[1],) * 2)
    for rows, part in _slices(design):
        rooted = part * np.sqrt(curvatures[rows])[:, None]
        gram += rooted.T @ rooted
    return gram


def _slices(matrix: Floats) -> Iterator[tuple[slice, Floats]]:
    for rows in slices(len(matrix), _DESIGN_BLOCK_ROWS):
        yield rows, matrix[rows].astype(float, copy=False)


def _narrowed(group: BasisGroup, features: Floats, seed: int) -> BasisGroup:
    """Keep the leading principal components of a very wide group, whose cost would be cubic."""
    if group.columns(features[:1]).shape[1] <= _WIDEST_GROUP:
        return group
    from sklearn.utils.extmath import randomized_svd

    columns = group.columns(evenly(features, _DESIGN_BLOCK_ROWS))
    axes = randomized_svd(columns.T @ columns, _WIDEST_GROUP, n_iter=1, random_state=seed)[2].T
    return replace(group, whitening=axes if group.whitening is None else group.whitening @ axes)

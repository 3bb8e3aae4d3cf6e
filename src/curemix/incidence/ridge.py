"""A logit that is linear in some bases, under a normal prior on each group of coefficients.

The spline, the Gaussian process and the support vector machine are all of this form.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from curemix.arrays import Floats, Ints
from curemix.incidence.bases import Basis
from curemix.incidence.scores import BasisScore
from curemix.incidence.task import Task

_SLICE = 4096
_WIDEST_GROUP = 300
_CONSTANT_VARIANCE = 100.0
_VARIANCES = (1e-5, 1e3)


@dataclass(frozen=True)
class Group:
    """A basis, a map that makes its prior spherical, and that prior's variance.

    A variance of None is chosen by the evidence.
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

    groups: Sequence[Group]
    member: Ints
    design: Floats
    coefficients: Floats
    covariance: Floats
    logits: Floats
    slopes: Floats
    curvatures: Floats
    variances: Floats
    evidence: float

    @cached_property
    def held_out(self) -> Floats:
        """Each row's logit with that row left out, by one Newton step back from the mode."""
        spread = np.concatenate(
            [(part @ self.covariance * part).sum(axis=1) for _, part in _slices(self.design)]
        )
        return self.logits - self.slopes * spread / np.maximum(1 - self.curvatures * spread, 0.02)

    @property
    def score(self) -> BasisScore:
        parts = []
        for number, group in enumerate(self.groups, start=1):
            part = self.coefficients[self.member == number]
            parts.append(part if group.whitening is None else group.whitening @ part)
        bases = tuple(group.basis for group in self.groups)
        return BasisScore(float(self.coefficients[0]), bases, tuple(parts))


def fit_ridge(task: Task, groups: Sequence[Group]) -> Ridge:
    """Alternate Newton steps with MacKay's update of the variances that were left open."""
    features = task.features
    groups = [_narrowed(group, features, task.seed) for group in groups]
    sizes = [1, *(group.columns(features[:1]).shape[1] for group in groups)]
    member = np.repeat(np.arange(len(sizes)), sizes)
    # Single precision halves the memory of a long design; sums are taken in double.
    design = np.ones((len(features), len(member)), np.float32 if len(features) > 5e4 else float)
    for rows, _ in _slices(features):
        design[rows, 1:] = np.hstack(
            [features[rows, :0], *(g.columns(features[rows]) for g in groups)]
        )
    power = np.bincount(
        member, (design[:: len(design) // _SLICE + 1] ** 2).mean(axis=0), len(sizes)
    )
    is_open = np.array([False, *(group.variance is None for group in groups)])
    given = np.array([_CONSTANT_VARIANCE, *(group.variance or 0.0 for group in groups)])
    variances = np.where(is_open, 1 / np.maximum(power, 1e-6), given)

    def height(coefficients: Floats) -> tuple[float, Floats]:
        logits = np.concatenate([part @ coefficients for _, part in _slices(design)])
        return task.total(logits) - 0.5 * coefficients**2 @ (1 / variances[member]), logits

    coefficients, logits = np.zeros(len(member)), np.clip(task.logits, -3, 3)
    for turn in range(60):
        values, slopes, curvatures = task.likelihood.derivatives(logits)
        # A censored row's curvature can be negative; without it each step is sure to go uphill.
        slopes, curvatures = task.weights * slopes, task.weights * np.maximum(curvatures, 0)
        gram, pull = np.diag(1 / variances[member]), np.zeros(len(member))
        for rows, part in _slices(design):
            rooted = part * np.sqrt(curvatures[rows])[:, None]
            gram += rooted.T @ rooted
            pull += (slopes[rows] + curvatures[rows] * logits[rows]) @ part
        covariance, log_determinant = _invert(gram)
        step = covariance @ pull - coefficients
        here = values @ task.weights - 0.5 * coefficients**2 @ (1 / variances[member])
        if turn == 0:
            here = height(coefficients)[0]
        evidence = here - 0.5 * (log_determinant + np.log(variances[member]).sum())
        gain = 0.5 * step @ gram @ step
        used = np.bincount(member, 1 - np.diag(covariance) / variances[member], len(sizes))
        size = np.bincount(member, (coefficients + step) ** 2, len(sizes))
        wanted = np.where(is_open, np.clip(size / np.maximum(used, 1e-9), *_VARIANCES), variances)
        unsettled = (
            turn < 30 and (np.abs(np.log(wanted / variances)) * np.sqrt(used + 1e-9)).max() > 0.06
        )
        if turn and ((gain < 2e-3 and not unsettled) or turn == 59):
            break
        for _ in range(12):
            there, trial = height(coefficients + step)
            if there >= here:
                break
            step = step / 2
        coefficients, logits = coefficients + step, trial
        if unsettled:
            variances = wanted
    return Ridge(
        groups,
        member,
        design,
        coefficients,
        covariance,
        logits,
        slopes,
        curvatures,
        variances[1:],
        evidence,
    )


def _slices(matrix: Floats) -> Iterator[tuple[slice, Floats]]:
    for first in range(0, len(matrix), _SLICE):
        rows = slice(first, first + _SLICE)
        yield rows, matrix[rows].astype(float, copy=False)


def _invert(gram: Floats) -> tuple[Floats, float]:
    factor = lapack.dpotrf(gram, lower=True)[0]
    inverse = lapack.dtrtri(factor, lower=True)[0]
    return inverse.T @ inverse, 2 * float(np.log(np.diag(factor)).sum())


def _narrowed(group: Group, features: Floats, seed: int) -> Group:
    """Keep the leading principal components of a very wide group, whose cost would be cubic."""
    if group.columns(features[:1]).shape[1] <= _WIDEST_GROUP:
        return group
    from sklearn.utils.extmath import randomized_svd

    columns = group.columns(features[:: len(features) // _SLICE + 1])
    axes = randomized_svd(columns, _WIDEST_GROUP, random_state=seed)[2].T
    return replace(group, whitening=axes if group.whitening is None else group.whitening @ axes)

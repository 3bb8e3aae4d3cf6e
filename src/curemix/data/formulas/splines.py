"""Spline and polynomial bases for one covariate, each without the constant."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from curemix.arrays import Floats
from curemix.errors import InputError


@dataclass(frozen=True)
class CovariateSpline:
    """B-splines or natural cubic splines, which go on as straight lines past the outer knots."""

    knots: tuple[float, ...]  # the outer two included
    degree: int
    natural: bool

    @property
    def width(self) -> int:
        return len(self.knots) - 1 + (0 if self.natural else self.degree - 1)

    def basis(self, x: Floats) -> Floats:
        from scipy.interpolate import BSpline, make_interp_spline

        # On the unit interval, so that the covariate's scale and origin cost no accuracy.
        low, span = self.knots[0], self.knots[-1] - self.knots[0]
        knots, x = (np.array(self.knots) - low) / span, (x - low) / span
        all_but_first = np.eye(self.width + 1)[:, 1:]
        if self.natural:
            curves = make_interp_spline(knots, all_but_first, bc_type="natural")
        else:
            curves = BSpline(np.pad(knots, self.degree, mode="edge"), all_but_first, self.degree)
        edge = np.clip(x, 0, 1)
        values: Floats = curves(edge)
        outside = np.flatnonzero(x != edge)
        values[outside] += curves(edge[outside], nu=1) * (x - edge)[outside, None]
        return values


@dataclass(frozen=True)
class Polynomial:
    """Polynomials that are orthonormal on the training rows, kept as their recurrence."""

    centres: tuple[float, ...]
    norms: tuple[float, ...]  # the first is that of the constant

    @property
    def width(self) -> int:
        return len(self.centres)

    def basis(self, x: Floats) -> Floats:
        columns = [np.zeros_like(x), np.full_like(x, 1 / self.norms[0])]
        for centre, last, norm in zip(self.centres, self.norms, self.norms[1:], strict=False):
            columns.append(((x - centre) * columns[-1] - last * columns[-2]) / norm)
        return np.array(columns[2:]).T


def learn_polynomial(x: Floats, weights: Floats, degree: int) -> Polynomial:
    """Find the three-term recurrence of the orthonormal polynomials on x."""
    _distinct(x, degree)
    centres, norms = [], [float(np.sqrt(weights.sum()))]
    before, current = np.zeros_like(x), np.full_like(x, 1 / norms[0])
    for _ in range(degree):
        centres.append(float((weights * x) @ current**2))
        following = (x - centres[-1]) * current - norms[-1] * before
        norms.append(float(np.linalg.norm(np.sqrt(weights) * following)))
        before, current = current, following / norms[-1]
    return Polynomial(tuple(centres), tuple(norms))


def quantile_knots(
    x: Floats, weights: Floats, inner: int, width: int, ignore_ties: bool
) -> tuple[float, ...]:
    """Space knots by quantiles: of the distinct values if asked, or if ties would merge knots."""
    distinct = _distinct(x, width)
    shares = np.linspace(0, 1, inner + 2)
    knots = np.r_[distinct[0], _quantiles(x, weights, shares)[1:-1], distinct[-1]]
    if ignore_ties or not np.diff(knots).all():
        knots = np.quantile(distinct, shares)
    return tuple(knots.tolist())


def chosen_knots(x: Floats, inner: Sequence[float]) -> tuple[float, ...]:
    """Put the user's knots between the ends of the data."""
    knots = (float(x.min()), *sorted(map(float, inner)), float(x.max()))
    if not (np.diff(knots) > 0).all():
        raise InputError(f"Knots must differ, and lie between {knots[0]:g} and {knots[-1]:g}.")
    return knots


def _quantiles(x: Floats, weights: Floats, shares: Floats) -> Floats:
    """The usual, interpolated quantiles of repeated rows. NumPy weights only the stepwise kind."""
    total = weights.sum()
    ranks, fractions = np.divmod(shares * (total - 1), 1)
    middles = np.clip(np.array([ranks + 0.5, ranks + 1.5]) / total, 0, 1)
    below, above = np.quantile(x, middles, weights=weights, method="inverted_cdf")
    return np.asarray(below + fractions * (above - below))


def _distinct(x: Floats, width: int) -> Floats:
    distinct = np.unique(x)
    if len(distinct) <= width:
        raise InputError(
            f"A curve with {width} columns needs {width + 1} different values, and there are "
            f"{len(distinct)}. Ask for a simpler curve, or use C() for a category."
        )
    return distinct

"""The mean of a quantity over a population, under each arm, with its contrasts and their limits."""

from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from curemix.arrays import Floats, Ints
from curemix.data.columns import distinct_rows
from curemix.data.paths import Paths
from curemix.data.sample import Sample
from curemix.data.subjects import critical_value
from curemix.data.subsamples import slices
from curemix.inference.quantities import Crossing, Quantity
from curemix.models.curves import FittedCurves
from curemix.models.request import Request
from curemix.models.uncertainty import Estimand, Scale, Uncertainty, hull

KINDS = ARM, DIFFERENCE, RATIO = 0, 1, 2
# A mean is exact over all rows, but its draws are taken over representative ones: as many as this
# many numbers a draw allow, and from 50 to 1,000.
_NUMBERS_A_DRAW, _REPRESENTATIVE_ROWS = 10_000, (50, 1000)
_SLICE_ROWS = 25_000
# The step of the finite difference that gives each subject's influence on a contrast.
_INFLUENCE_STEP = 1e-6


def representatives(predictions: Floats, weights: Floats, count: int) -> Ints:
    """Rows of equal weight, evenly through the ranking of the predictions, so no kind is missed."""
    order = np.argsort(predictions)
    marks = (np.arange(count) + 0.5) / count * weights.sum()
    return np.asarray(order[np.searchsorted(np.cumsum(weights[order]), marks)])


class Means:
    """Arrays run over (draw or subject,) arm and the quantity's values."""

    def __init__(
        self,
        curves: FittedCurves,
        sample: Sample,
        quantity: Quantity,
        treatment: str | None = None,
        arms: list[Any] | None = None,
    ) -> None:
        self.curves, self.subjects, self.quantity = curves, sample.outcome.subjects, quantity
        self.treatment, self.arms = treatment, arms or [None]
        frame = sample.first_rows.assign(**{treatment: self.arms[0]} if treatment else {})
        firsts, kinds = distinct_rows(frame)
        distinct = frame.iloc[firsts]
        parts = [self._request(distinct.iloc[rows]) for rows in slices(len(firsts), _SLICE_ROWS)]
        own = np.concatenate([self._by_arm(quantity.exact(one)(curves)) for one in parts])
        self.rows = own[kinds]
        self.means = self.subjects.mean(self.rows)

        shares = np.bincount(kinds, self.subjects.weights) / self.subjects.weights.sum()
        if len(shares) > (
            most := int(np.clip(_NUMBERS_A_DRAW // quantity.cost, *_REPRESENTATIVE_ROWS))
        ):
            # Competing events' shares add up to 1, so the first value alone ranks the rows.
            picks = representatives(own[..., 0].mean(axis=1), shares, most)
            shares = np.bincount(picks, minlength=len(shares)) / most
        few = np.flatnonzero(shares)
        self._few = self._request(distinct.iloc[few])
        self._rough = quantity.mean(self._few, np.kron(np.eye(len(self.arms)), shares[few]))
        with np.errstate(all="ignore"):
            self._multiple = np.nan_to_num(self.means / self._rough(curves), nan=1.0, posinf=1.0)

    def of(self, curves: FittedCurves) -> Floats:
        """Under like curves, such as draws. Only the few rows are read again."""
        return np.minimum(self._rough(curves) * self._multiple, self.quantity.most)

    def under(self, curves: FittedCurves) -> Self:
        """Under another model of the same columns."""
        other = copy(self)
        other.curves, other.means = curves, self.of(curves)
        other.rows = self.rows - self.means + other.means
        return other

    def table(self, uncertainty: Uncertainty, level: float, *, fixed: bool) -> pd.DataFrame:
        """A row for each value and each arm or contrast. ``kind`` says which of the `KINDS` it is.

        Unless the subjects are ``fixed``, the limits allow for their being a sample.
        """
        quantity, count, scale = self.quantity, len(self.arms), self._scale
        with np.errstate(all="ignore"):
            estimate = _contrasts(self.means)
            estimand = Estimand(
                lambda curves: _contrasts(self.of(curves)),
                scale,
                quantity.reach,
                quantity.times(self._few),
                0.0 if fixed else self._sampling_variance(),
                is_smooth=not isinstance(quantity, Crossing),
            )
            limits = hull(uncertainty.limits(estimand, level), estimate[None])
            columns = {"estimate": estimate, "lower": limits[0], "upper": limits[1]}
            is_wald = uncertainty.is_normal(quantity.reach) & estimand.is_smooth
            if count > 1 and not (self.curves.doubts_tail or uncertainty.is_unbounded):
                columns["p"] = np.where(is_wald, self._p_values(estimate, limits, level), np.nan)
        labels, arms = quantity.labels, self.arms + 2 * self.arms[1:]
        table = labels.loc[labels.index.repeat(len(arms))].assign(value=arms * len(labels))
        table = table.assign(**{name: one.T.ravel() for name, one in columns.items()})
        return table.assign(kind=np.tile(self._kinds[:, 0], len(labels))).reset_index(drop=True)

    def _request(self, frame: pd.DataFrame) -> Request:
        """The rows once for each arm, with the treatment set to it."""
        if self.treatment is not None:
            frame = pd.concat([frame.assign(**{self.treatment: arm}) for arm in self.arms])
        return self.quantity.request(Paths(frame))

    def _by_arm(self, values: Floats) -> Floats:
        return np.stack(np.split(values, len(self.arms)), axis=1)

    @property
    def _kinds(self) -> Floats:
        return np.repeat(KINDS, [len(self.arms), len(self.arms) - 1, len(self.arms) - 1])[:, None]

    @property
    def _scale(self) -> Scale:
        """The log odds of a mean, the log of what has no top, and a difference as it is."""
        most, is_plain = np.maximum(self.quantity.most, 1e-300), self._kinds == DIFFERENCE
        inverse = np.where(self._kinds == ARM, 1 / most, 0.0)
        return Scale(
            lambda x: np.where(is_plain, x, -np.log(np.maximum(1 / x - inverse, 0))),
            lambda y: np.where(is_plain, np.clip(y, -most, most), 1 / (np.exp(-y) + inverse)),
        )

    def _sampling_variance(self) -> Floats:
        """What the subjects' being a sample adds on the scale, from their influence functions."""
        scale, moved = self._scale, self.means + _INFLUENCE_STEP * (self.rows - self.means)
        pulls = (scale.to(_contrasts(moved)) - scale.to(_contrasts(self.means))) / _INFLUENCE_STEP
        return self.subjects.variance_from(np.where(np.isfinite(pulls), pulls, 0))

    def _p_values(self, estimate: Floats, limits: Floats, level: float) -> Floats:
        """The p-values of Wald tests, read back from Wald limits."""
        centre, (lower, upper) = self._scale.to(estimate), self._scale.to(limits)
        clusters = self.curves.members[0].fit.clusters
        z = critical_value(level, clusters) * centre / (centre - np.where(centre > 0, lower, upper))
        tail = special.stdtr(clusters - 1, -np.abs(z)) if clusters else special.ndtr(-np.abs(z))
        return np.where(self._kinds == ARM, np.nan, 2 * tail)


def _contrasts(means: Floats) -> Floats:
    """The arms, then the others' differences from the first, then their ratios to it."""
    first, others = means[..., :1, :], means[..., 1:, :]
    return np.concatenate([means, others - first, others / first], axis=-2)

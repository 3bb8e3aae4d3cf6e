"""Subjects who are still event-free, and the distribution of how many of them will have the event.

Under one draw of the curves the subjects are independent, so their count is Poisson-binomial. It is
taken as the binomial with the same mean and variance, and a sum of amounts as a multiple of one.
The predictive distribution is the mixture of those over the draws.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Self, cast

import numpy as np
from scipy import special
from scipy.interpolate import make_interp_spline

from curemix.arrays import Bools, Floats, Ints
from curemix.constants import FORECAST_DRAWS, FORECAST_MODEL_ERROR
from curemix.data.subsamples import slices
from curemix.inference.means import representatives
from curemix.models.curves import FittedCurves
from curemix.models.request import Request
from curemix.models.uncertainty import Uncertainty, normal_scores

_COUNTS_A_DRAW = 25
# Dropout is integrated over cells in which its hazard adds up to this, which is exact to under 1%.
_DROPOUT_A_CELL, _MOST_DROPOUT_CELLS = 0.02, 200
# The ratio of risk to net risk is read on this many rows, which moves a count by under 0.1%.
_INTEGRATED_ROWS = 50_000
_RISKS_A_SLICE = 2**21


@dataclass(frozen=True)
class OpenSubjects:
    """Each row stands for some subjects, who are known to be event-free up to the age `given`.

    Attributes
    ----------
    age, term
        Columns: the age now, negative before entry, and the age at which the risk ends.
    meant
        Which of the curves' events are counted.
    sizes
        By measure (the count, and perhaps an amount), power and row: the sums over the row's
        subjects of what each would add, and of its square.
    dropout
        A rate of leaving without the event.
    """

    request: Request
    age: Floats
    term: Floats
    meant: Bools
    sizes: Floats
    dropout: float

    def __len__(self) -> int:
        return len(self.age)

    def take(self, rows: Ints | slice) -> Self:
        age, term, sizes = self.age[rows], self.term[rows], self.sizes[..., rows]
        return replace(self, request=self.request.take(rows), age=age, term=term, sizes=sizes)

    @property
    def given(self) -> Floats:
        """A column of the ages at which the subjects were last seen to be event-free."""
        return cast(Floats, self.request.given)

    def risks(self, curves: FittedCurves, ahead: Floats) -> Floats:
        """Each subject's probability of the event by each of some rising times ahead."""
        given, grid = self.given, ahead
        if self.dropout:
            span = min(ahead[-1], 8 / self.dropout - min(self.age.min(), 0))
            cells = min(int(span * self.dropout / _DROPOUT_A_CELL), _MOST_DROPOUT_CELLS)
            grid = np.union1d(ahead, np.linspace(0, span, cells + 2)[1:])
        ages = np.clip(self.age + grid, given, self.term)
        risks = np.tensordot(self.meant, curves.shares(self.request, ages)[:-1], 1)
        if self.dropout:
            middles = ages - np.diff(ages, prepend=given) / 2 - given
            risks = np.cumsum(np.diff(risks, prepend=0) * np.exp(-self.dropout * middles), axis=-1)
        return np.asarray(risks[..., np.searchsorted(grid, ahead)].clip(0, 1))

    def net_risks(self, curves: FittedCurves, ahead: Floats) -> Floats:
        """A quick stand-in for `risks`, with no dropout or competing event, so no integral."""
        ages = np.clip(self.age + ahead, self.given, self.term)
        causes = compress(curves.members, self.meant)
        each = [one.evaluate(self.request, "survival", ages) for one in causes]
        return np.asarray(1 - np.prod(each, axis=0))

    def expected(self, curves: FittedCurves, ahead: Floats) -> Floats:
        """`moments`, which in a very large book are a ratio estimate from the `net_risks`."""
        if len(self) <= _INTEGRATED_ROWS:
            return self.moments(curves, ahead)
        some = self.take(np.sort(np.random.default_rng(0).choice(len(self), _INTEGRATED_ROWS)))
        whole, part = (one.moments(curves, ahead, net=True) for one in (self, some))
        return whole * np.where(part > 0, some.moments(curves, ahead) / part, 1.0)

    def moments(self, curves: FittedCurves, ahead: Floats, *, net: bool = False) -> Floats:
        """The sums Σ a p, Σ a² p and Σ a² p², for amounts a and risks p: by sum, measure and span.

        The spans run from now to each time ahead, and then from each time to the next. A stack of
        draws adds an axis in front.
        """
        total = np.zeros(())
        for rows in slices(len(self), _RISKS_A_SLICE // len(ahead) + 1):
            some = self if len(self) <= rows.stop - rows.start else self.take(rows)
            risks = (some.net_risks if net else some.risks)(curves, ahead)
            risks = np.concatenate([risks, np.diff(risks, prepend=0).clip(0)], axis=-1)
            plain, squared = some.sizes[:, 0], some.sizes[:, 1]
            total = total + np.stack([plain @ risks, squared @ risks, squared @ risks**2], axis=-3)
        return total

    def thinned(self, curves: FittedCurves, horizon: float, count: int) -> Self:
        """About so many rows that stand for all, by importance sampling on their risk."""
        if len(self) <= count:
            return self
        parts = (self.take(rows) for rows in slices(len(self), _RISKS_A_SLICE // 8))
        risks = np.concatenate([one.net_risks(curves, np.array([horizon]))[:, 0] for one in parts])
        subjects = self.sizes[0, 0]
        importance = subjects * (risks + np.average(risks, weights=subjects) + 1e-12)
        rows, picks = np.unique(representatives(risks, importance, count), return_counts=True)
        some = self.take(rows)
        return replace(some, sizes=some.sizes * picks / count * importance.sum() / importance[rows])


@dataclass(frozen=True)
class Predictive:
    """The predictive distribution for ``everyone``, whose draws are read on a ``few`` of them."""

    everyone: OpenSubjects
    few: OpenSubjects
    uncertainty: Uncertainty

    def moments(self, ahead: Floats, exact: Floats) -> Floats:
        """Under each draw. They are the few's, scaled so that at the fit they are ``exact``."""
        with np.errstate(all="ignore"):
            drawn = self.uncertainty.over_draws(
                lambda curves: self.few.moments(curves, ahead), FORECAST_DRAWS
            )
            own = self.few.moments(self.uncertainty.curves, ahead)
            drawn *= np.where((own > 0) & (exact > 0), exact / own, 1.0)
        error = FORECAST_MODEL_ERROR * self.uncertainty.curves.doubts_tail * (len(drawn) > 1)
        logs = error * normal_scores(len(drawn), 1, np.random.default_rng(0))
        return np.asarray(drawn * np.exp(logs * [1, 1, 2])[..., None, None])

    def simulated(self, ahead: Floats, exact: Floats, rng: np.random.Generator) -> Floats:
        """What might happen: by replicate, measure and span."""
        trials, chance, unit = _binomial(self.moments(ahead, exact))
        counts = rng.binomial(trials, chance, (_COUNTS_A_DRAW, *trials.shape)) * unit
        most = self.everyone.sizes[:, 0].sum(axis=-1, keepdims=True)
        return np.asarray(np.minimum(np.concatenate(counts), most))

    def chance_of(self, count: int, grid: Floats) -> Callable[[Floats], Floats]:
        """The probability of at least so many events, as a function of the time ahead.

        A draw's ratio to the fit changes slowly, so it is read on the ``grid`` and interpolated.
        """
        exact = partial(self.everyone.moments, self.uncertainty.curves)
        on_grid = exact(grid)
        ratios = np.where(on_grid > 0, self.moments(grid, on_grid) / on_grid.clip(1e-100), 1.0)
        ratio_at = make_interp_spline(grid, ratios[:, :, :1, : len(grid)], k=1, axis=-1)

        def chance_by(ahead: Floats) -> Floats:
            moments = ratio_at(ahead.clip(grid[0])) * exact(ahead)[:, :1, : len(ahead)]
            trials, chance, _ = _binomial(moments)
            enough = special.bdtrc(count - 1, np.maximum(trials, count), chance) * (trials >= count)
            return np.asarray(enough.mean(axis=0)[0])

        return chance_by


def _binomial(moments: Floats) -> tuple[Ints, Floats, Floats]:
    """The trials, chance and amount of each event, of a binomial with these `moments`."""
    mean, linear, quadratic = np.moveaxis(np.maximum(moments, 1e-100), -3, 0)
    unit = linear / mean
    trials = np.ceil(np.minimum(mean**2 / quadratic, 1e15) - 1e-6).clip(1)
    return trials.astype(np.int64), np.minimum(mean / unit / trials, 1.0), unit

"""A few average subjects that stand in for the training rows, which a model does not keep."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from curemix.arrays import Bools, Floats
from curemix.core.curves import Curves, SubjectCurves
from curemix.core.drawn_curves import Measure, Stack, late_events
from curemix.data.clusters import totals
from curemix.data.covariates import Covariates
from curemix.data.outcome import Outcome
from curemix.data.thinning import evenly
from curemix.fitting.result import Fit

_MOST, _FEWEST_ROWS, _MOST_NUMBERS = 32, 10, 50_000
# A departure that shows in the late events is taken to grow this many times in the tail.
_GROWTH = 3.0


@dataclass(frozen=True)
class StandIns:
    """Each is the mean of some rows whose survival at the end of follow-up is alike.

    Attributes
    ----------
    values
        The mean over those rows of the three `late_events`, and of the probability of cure.
    sampling_error
        Of mean survival at the end, because the rows' covariates are a sample.
    """

    covariates: Covariates
    shares: Floats
    values: Floats
    sampling_error: float = 0.0

    @classmethod
    def of(cls, fit: Fit, covariates: Covariates, outcome: Outcome) -> Self:
        with np.errstate(all="ignore"):
            values = _measure(fit, float(outcome.end.max()))[0](fit.curves.of(covariates))
        survival = values[:, 0] = np.exp(-values[:, 0])
        columns = sum(matrix.shape[1] for matrix in covariates.matrices)
        count = (
            min(_MOST, outcome.subjects.count // _FEWEST_ROWS, _MOST_NUMBERS // (columns + 1)) or 1
        )
        key = survival + 2 * (fit.follow_up.cohorts.of(covariates) if fit.follow_up else 0)
        if fit.curves.latency.baseline.strata is not None:  # a mean of strata is in none
            key = key + 20 * (covariates.shape > 0) @ np.arange(1, covariates.shape.shape[1] + 1)
        some, marks = evenly(np.arange(len(key)), 10_000), np.arange(1, count) / count
        cuts = np.quantile(key[some], marks, weights=outcome.weights[some], method="inverted_cdf")
        bins = np.searchsorted(cuts + 1e-9, key)
        ones = np.ones((len(key), 1))
        sums = totals((ones, values, *covariates.matrices), bins, outcome.weights)
        means, incidence, latency, shape = (one / sums[0] for one in sums[1:])
        means[:, 0] = -np.log(np.maximum(means[:, 0], 1e-300))
        subjects = outcome.subjects
        error = np.sqrt(subjects.variance_from(survival - subjects.mean(survival)))
        shares = sums[0][:, 0] / sums[0].sum()
        return cls(Covariates(incidence, latency, shape), shares, means, float(error))

    @classmethod
    def around_the_mean(cls, fit: Fit, names: list[tuple[str, ...]], end: float) -> Self:
        """For a model that was saved without any: a standard deviation to each side."""
        every = list(dict.fromkeys(name for part in names for name in part))
        steps = np.eye(min(len(every), _MOST // 2) or 1, len(every))
        rows = np.vstack([steps, -steps])
        incidence, latency, shape = (rows[:, list(map(every.index, part))] for part in names)
        # The exact mean of a stratum's indicators is in no stratum; just below it is the first.
        covariates = Covariates(incidence, latency, shape - 1e-6)
        with np.errstate(all="ignore"):
            values = _measure(fit, end)[0](fit.curves.of(covariates))
        if fit.follow_up is not None:
            values[:, 0] += np.log(np.exp(-values[:, 0]).mean() / fit.follow_up.plateau)
        values[:, 3] += fit.cure_fraction - values[:, 3].mean()
        return cls(covariates, np.full(len(rows), 1 / len(rows)), values)

    def under(self, stack: Stack, fit: Fit, end: float) -> Floats:
        """The `values` under each draw: they move in proportion to the stand-in's own."""
        measure, times = _measure(fit, end)
        with np.errstate(all="ignore"):
            drawn = stack.under(measure, self.covariates, times)
            own = measure(fit.curves.of(self.covariates))
            moved = drawn * np.where(own > 1e-12, self.values / own, 1.0)
        moved[..., 3] = np.clip(drawn[..., 3] + self.values[:, 3] - own[:, 3], 0, 1)
        return moved


def late_spans(fit: Fit, end: float) -> Floats:
    """For each cohort: when its late events begin and its follow-up ends, on the model's clock."""
    spans = [(one.landmark, one.end) for one in fit.follow_up.each] if fit.follow_up else [(0, end)]
    return fit.curves.latency.rounding.passed(np.maximum(spans, 0.0))


def late_tilt(
    curves: Curves, spans: Floats, covariates: Covariates, outcome: Outcome, lacking: Bools
) -> Floats:
    """How the tail departs from the model's, by the incidence's columns, if the late events do.

    A wrong latency formula can miss a delay, and would take it for a cure. This is one scoring step
    of a Poisson regression with a ridge. The first row is its estimate, and the rest a root of its
    covariance, in the columns that are ``lacking`` from the latency and so have no error there.
    """
    with np.errstate(all="ignore"):
        reached = np.minimum(spans[:1], outcome.time[:, None])
        expected = outcome.weights * late_events(curves.of(covariates), reached)[:, 1]
    seen = outcome.event & (spans[0, 0] < outcome.time) & (outcome.time <= spans[0, 1])
    features = covariates.incidence - expected @ covariates.incidence / max(expected.sum(), 1e-300)
    covariance = np.linalg.inv(
        features.T * expected @ features + len(lacking) * np.eye(len(lacking))
    )
    estimate = covariance @ ((outcome.weights * seen - expected) @ features)
    return np.asarray(_GROWTH * np.vstack([estimate, np.linalg.cholesky(covariance).T * lacking]))


def _measure(fit: Fit, end: float) -> tuple[Measure, Floats]:
    """The `StandIns.values` of each subject, and the times that it reads."""
    spans, follow_up = late_spans(fit, end), fit.follow_up

    def measure(subjects: SubjectCurves) -> Floats:
        own = (
            spans[follow_up.cohorts.of(subjects.covariates)]
            if follow_up and len(spans) > 1
            else spans
        )
        late = late_events(subjects, own)
        return np.concatenate([late, np.exp(subjects.log_cured) + 0 * late[..., :1]], axis=-1)

    return measure, spans

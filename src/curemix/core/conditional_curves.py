"""What lies ahead of subjects who have been event-free so far."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from curemix.arrays import Floats
from curemix.core.curves import SubjectCurves
from curemix.core.drawn_curves import DrawnSubjects
from curemix.core.quantiles_and_areas import (
    Background,
    area,
    first_time,
    log_overall,
    quadrature,
    quantiles,
)

# Where the gap between a draw and the fit is cut, to be integrated.
_CUTS = np.linspace(0, 1, 17) ** 3


@dataclass(frozen=True)
class Outlook:
    """Times broadcast against a column of subjects. Call the methods with NumPy's warnings off.

    Attributes
    ----------
    given
        A column of times up to which the subjects are known to be event-free.
    background
        The general population's survival, which turns relative survival into all-cause.
    """

    subjects: SubjectCurves | DrawnSubjects
    given: Floats | None = None
    background: Background | None = None

    def cure(self) -> Floats:
        log_cured = self.subjects.log_cured
        return np.where(np.isneginf(log_cured), 0.0, np.exp(np.minimum(log_cured - self._base, 0)))

    def log_survival(self, times: Floats) -> Floats:
        result = log_overall(self.subjects, times, self.background)
        if self.given is None:
            return result
        later = np.where(np.isneginf(result), result, np.minimum(result - self._base, 0))
        return np.where(times <= self.given, 0.0, later)

    def survival(self, times: Floats) -> Floats:
        return np.exp(self.log_survival(times))

    def cumulative_hazard(self, times: Floats) -> Floats:
        return 0.0 - self.log_survival(times)

    def hazard(self, times: Floats) -> Floats:
        result = self.subjects.hazard(times)
        return result if self.given is None else np.where(times < self.given, 0.0, result)

    def quantile(self, shares: Floats) -> Floats:
        if isinstance(self.subjects, DrawnSubjects):
            levels, count = np.log1p(-shares), len(self.subjects.fitted.covariates)
            return first_time(lambda at: self.log_survival(at) <= levels, (count, shares.shape[1]))
        times = quantiles(self.subjects, np.log1p(-shares) + self._base, self.background)
        return times if self.given is None else np.maximum(times, self.given)

    def restricted_mean(self, horizons: Floats) -> Floats:
        since = np.zeros((1, 1)) if self.given is None else self.given
        if isinstance(self.subjects, DrawnSubjects):
            fitted, gaps = replace(self, subjects=self.subjects.fitted), []
            for end in horizons.T[:, :, None]:
                nodes, widths = quadrature(since + np.maximum(end - since, 0) * _CUTS, 3)
                gaps.append((widths * (self.survival(nodes) - fitted.survival(nodes))).sum(axis=-1))
            means: Floats = fitted.restricted_mean(horizons) + np.stack(gaps, axis=-1)
            return means.clip(0, horizons)
        # Where nobody could be event-free at ``given``, survival is 0 after it on any scale.
        log_scale = np.where(np.isneginf(self._base), 0.0, self._base)
        spans = [(np.minimum(since, end), end) for end in horizons.T[:, :, None]]
        return np.hstack(
            [a + area(self.subjects, a, b, log_scale, self.background) for a, b in spans]
        )

    @cached_property
    def _base(self) -> Floats:
        """Log survival at ``given``."""
        if self.given is None:
            return np.zeros((1, 1))
        return log_overall(self.subjects, self.given, self.background)

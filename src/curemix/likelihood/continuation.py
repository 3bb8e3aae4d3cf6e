"""The latency after the end of follow-up, tabulated for each cohort that is followed alike."""

from dataclasses import dataclass

import numpy as np

from curemix.arrays import Floats, Ints
from curemix.data.covariates import Covariates
from curemix.data.rounding import Rounding
from curemix.likelihood.protocols import ENDED, Smooth

# Times are placed by 1 − end / t, so that 1 is infinity. They crowd towards the end of follow-up,
# and are part of the saved format.
PLACES = np.append(-np.expm1(-7 * np.linspace(0, 1, 48) ** 2), 1.0)


@dataclass(frozen=True)
class Cohorts:
    """Cohort 0 is followed longest. A row is in a later one for each cut above its score.

    The score is linear in the latency's columns and then the shape's.
    """

    slopes: Floats
    cuts: Floats

    def of(self, covariates: Covariates) -> Ints:
        if not len(self.cuts):
            return np.zeros(len(covariates), dtype=np.intp)
        score = np.hstack([covariates.latency, covariates.shape]) @ self.slopes
        return np.asarray((score[:, None] < self.cuts).sum(axis=1))


ONE_COHORT = Cohorts(np.empty(0), np.empty(0))


def times_after(end: float, term: float) -> Floats:
    """The time of each of the `PLACES`, from the ``end`` to the last possible event time."""
    with np.errstate(divide="ignore"):
        return np.asarray(end / (1 - PLACES * (1 - end / max(term, end))))


@dataclass(frozen=True)
class Continuation:
    """A cumulative hazard from each cohort's end on.

    ``hazards`` has a row a cohort and a column for each of the `PLACES`, after any axis of draws.
    """

    cohorts: Cohorts
    ends: Floats
    hazards: Floats

    def cohort_of(self, covariates: Covariates) -> Ints:
        """A column, with one row for all if they are alike."""
        return self.cohorts.of(covariates)[: None if len(self.ends) > 1 else 1, None]

    def at(self, cohort: Ints, times: Floats, term: float) -> tuple[Floats, Floats]:
        """The cumulative hazard, and the hazard."""
        end = self.ends[cohort]
        reach = np.maximum(1 - end / term, 1e-300)
        with np.errstate(all="ignore"):
            place = np.clip(np.nan_to_num((1 - end / times) / reach), 0, 1)
            pace = np.where((times > end) & (times <= term), end / times**2 / reach, 0.0)
        cell = np.minimum(np.searchsorted(PLACES, place, side="right"), len(PLACES) - 1) - 1
        slopes = (np.diff(self.hazards) / np.diff(PLACES))[..., cohort, cell]
        return self.hazards[..., cohort, cell] + slopes * (place - PLACES[cell]), slopes * pace


@dataclass(frozen=True)
class Continued:
    """A latency whose hazard is a ``continuation``'s after follow-up, and 0 after the ``term``."""

    latency: Smooth
    continuation: Continuation | None
    term: float

    @property
    def rounding(self) -> Rounding:
        return self.latency.rounding

    def own_until(self, covariates: Covariates) -> Floats:
        if (later := self.continuation) is None:
            return np.full((1, 1), self.term)
        return np.minimum(later.ends[later.cohort_of(covariates)], self.term)

    def cumulative_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        if not (times > (until := self.own_until(covariates))).any():
            return self.latency.cumulative_hazard(covariates, times)
        own = self.latency.cumulative_hazard(covariates, np.minimum(times, until))
        if (later := self.continuation) is None:
            return own
        return np.minimum(own + later.at(later.cohort_of(covariates), times, self.term)[0], ENDED)

    def log_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        own, later = self.latency.log_hazard(covariates, times), self.continuation
        hazard = later.at(later.cohort_of(covariates), times, self.term)[1] if later else 0.0
        with np.errstate(divide="ignore"):
            return np.where(times > self.own_until(covariates), np.log(hazard), own)

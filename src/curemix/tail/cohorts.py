"""Finding the subjects who are followed for much less time than the others.

Where the formulas let such a group have its own timing and its own cure fraction, the others say
nothing of its tail. So it gets a life table, and a posterior, of its own.
"""

import numpy as np

from curemix.core.continuation import ONE_COHORT, Cohorts
from curemix.data.covariates import Covariates
from curemix.data.outcome import Outcome
from curemix.data.thinning import evenly

# Each cohort is followed this many times as long as the next.
RATIO, _MOST_COHORTS = 1.5, 8
_FEWEST_SUBJECTS, _ROWS_A_COLUMN, _MOST_ROWS = 30, 5, 4000


def find_cohorts(outcome: Outcome, covariates: Covariates) -> Cohorts:
    """By a regression of log censoring time on the columns that act on the timing."""
    rows = evenly(outcome.order[outcome.end[outcome.order] > 0], _MOST_ROWS)
    columns = np.hstack([covariates.latency[rows], covariates.shape[rows]])
    if not 0 < _ROWS_A_COLUMN * columns.shape[1] < len(rows):
        return ONE_COHORT
    counts = outcome.subjects.counts
    weights = outcome.weights[rows] * counts.sum() / outcome.weights[rows].sum()
    event, log_time = outcome.event[rows], np.log(outcome.end[rows])

    # An event hides its row's censoring time, so that takes its mean (Buckley and James 1979).
    followed = np.cumprod(1 - weights * ~event / np.cumsum(weights[::-1])[::-1])
    mass = -np.diff(followed[:-1], prepend=1.0, append=0.0) + 1e-300
    later, sums = (np.cumsum(one[::-1])[::-1] for one in (mass, mass * log_time))
    response = np.where(event, sums / later, log_time)

    shares = weights / weights.sum()
    centred, response = columns - shares @ columns, response - shares @ response
    slopes = np.linalg.lstsq(centred.T * shares @ centred, shares * response @ centred)[0]
    # James and Stein's shrinking keeps chance differences from making cohorts.
    explained, size = shares @ (centred @ slopes) ** 2, min(counts.sum(), _MOST_ROWS)
    noise = len(slopes) * (shares @ response**2 - explained) / size
    slopes *= max(1 - noise / max(explained, 1e-300), 0.0)

    score, few = columns @ slopes, min(_FEWEST_SUBJECTS / size, 1.0)
    if np.ptp(score) < np.log(RATIO):
        return ONE_COHORT
    features, root = covariates.incidence[rows], np.sqrt(shares)
    features, own = root[:, None] * (features - shares @ features), root * (score - shares @ score)
    if np.sum((features @ np.linalg.lstsq(features, own)[0]) ** 2) < own @ own / 2:
        return ONE_COHORT  # the incidence cannot tell them apart
    above, cuts = np.inf, []
    longest = np.quantile(score, 1 - few, weights=shares, method="inverted_cdf")
    for cut in longest - np.log(RATIO) * np.arange(1, _MOST_COHORTS):
        sides = (score >= cut) & (score < above), score < cut
        if all(shares @ side >= few and event[side].any() for side in sides):
            cuts.append(above := cut)
    return Cohorts(slopes, np.array(cuts)) if cuts else ONE_COHORT

"""The log score: how much probability a model gave to what then happened to held-out rows.

A step baseline has no density, so every model is scored on the same few cells of time.
"""

from collections.abc import Callable

import numpy as np

from curemix.arrays import Floats
from curemix.core.curves import Curves
from curemix.data.covariates import Covariates
from curemix.data.outcome import Outcome
from curemix.nonparametric.kaplan_meier import KaplanMeier, LifeTable, kaplan_meier, life_table

FLOOR = 1e-6
_LEAST_UNCENSORED = 0.1
# A share that is met exactly counts as met, however its sum was rounded.
_ROUNDING = 1 - 1e-12


def score_cells(training: Outcome | LifeTable) -> Floats:
    """The right end of each cell: deciles of the event times, up to a horizon.

    The horizon is the last event time at which a tenth are still uncensored.
    """
    table = training if isinstance(training, LifeTable) else life_table(training)
    steps = np.flatnonzero(table.events)
    times, passed = table.times[steps], np.cumsum(table.events[steps])
    censoring = table.censoring()
    too_late = censoring.times[censoring.survival < _LEAST_UNCENSORED * _ROUNDING]
    horizon = times[times < too_late.min(initial=np.inf)].max(initial=times[0])
    deciles = times[np.searchsorted(passed, np.arange(1, 10) / 10 * passed[-1] * _ROUNDING)]
    return np.unique(np.append(deciles[deciles < horizon], horizon))


def score_rows(
    curves: Curves,
    covariates: Covariates,
    outcome: Outcome,
    cells: Floats | None,
    censoring: KaplanMeier | None,
) -> Floats:
    """Each row's log score: on cells of time, or by its log-likelihood where they do not serve."""
    if cells is None or outcome.special:
        scores = curves.log_likelihoods(covariates, outcome)
        return np.nan_to_num(scores, nan=np.log(FLOOR), neginf=np.log(FLOOR))
    return cell_scores(curves.of(covariates).recorded_survival, cells, outcome, censoring)


def cell_scores(
    survival_at: Callable[[Floats], Floats],
    cells: Floats,
    outcome: Outcome,
    censoring: KaplanMeier | None = None,
) -> Floats:
    """Each row's log score, weighted by the inverse probability that it was still uncensored.

    Parameters
    ----------
    survival_at
        Gives each row's survival at the times in its own row of a matrix.
    cells
        From `score_cells`. The first cell includes time 0.
    censoring
        The censoring distribution; by default that of these rows.
    """
    censoring = censoring or kaplan_meier(outcome, censoring=True)
    time, horizon = outcome.time, cells[-1]
    happened = outcome.event & (time <= horizon)
    # Censoring at the horizon comes after any event then, so such a row was followed through it.
    survived = ~happened & (time >= horizon)
    cell = np.where(happened, np.searchsorted(cells, time), len(cells))
    edges = np.concatenate([[0.0], cells, [horizon]])
    survival = survival_at(np.column_stack([edges[cell], edges[cell + 1]]))
    probability = np.where(cell == 0, 1.0, survival[:, 0]) - happened * survival[:, 1]
    uncensored = censoring.before(np.minimum(time, horizon))
    counted = happened | survived
    scores = np.log(np.maximum(probability, FLOOR)) / np.where(counted, uncensored, 1.0)
    return np.where(counted, scores, 0.0)

"""The log score: how much probability a model gave to what then happened to held-out rows.

A step baseline has no density, so every model is scored on the same few cells of time.
"""

from collections.abc import Callable

import numpy as np

from curemix.arrays import Floats
from curemix.constants import LOG_SCORE_FLOOR, LOG_SCORE_LEAST_UNCENSORED
from curemix.data.covariates import Covariates, Spells, timing_columns
from curemix.data.nonparametric import KaplanMeier, RiskTable, kaplan_meier, risk_table
from curemix.data.outcome import Outcome
from curemix.likelihood.curves import Curves, accrued_over, cumulative_hazard

# A share that is met exactly counts as met, however its sum was rounded.
_SHARE_ROUND_OFF = 1 - 1e-12


def score_cells(training: Outcome | RiskTable) -> Floats:
    """The right end of each cell: deciles of the event times, up to a horizon.

    The horizon is the last event time at which a tenth are still uncensored.
    """
    table = training if isinstance(training, RiskTable) else risk_table(training)
    steps = np.flatnonzero(table.events)
    times, passed = table.times[steps], np.cumsum(table.events[steps])
    censoring = table.censoring()
    too_late = censoring.times[censoring.survival < LOG_SCORE_LEAST_UNCENSORED * _SHARE_ROUND_OFF]
    horizon = times[times < too_late.min(initial=np.inf)].max(initial=times[0])
    deciles = times[np.searchsorted(passed, np.arange(1, 10) / 10 * passed[-1] * _SHARE_ROUND_OFF)]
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
        return np.nan_to_num(scores, nan=np.log(LOG_SCORE_FLOOR), neginf=np.log(LOG_SCORE_FLOOR))
    if covariates.episodes is not None:
        return path_scores(curves, covariates, cells, outcome, censoring)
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
    time, horizon = outcome.time, cells[-1]
    happened = outcome.event & (time <= horizon)
    cell = np.where(happened, np.searchsorted(cells, time), len(cells))
    edges = np.concatenate([[0.0], cells, [horizon]])
    survival = survival_at(np.column_stack([edges[cell], edges[cell + 1]]))
    probability = np.where(cell == 0, 1.0, survival[:, 0]) - happened * survival[:, 1]
    return _weighted(probability, horizon, outcome, censoring)


def path_scores(
    curves: Curves,
    covariates: Covariates,
    cells: Floats,
    outcome: Outcome,
    censoring: KaplanMeier | None,
) -> Floats:
    """As `cell_scores`, for covariates that change, and equal to it where they do not.

    A path is known only up to the event, so a whole cell's probability would give the event away.
    Each row instead spreads evenly over the cell the risk that its own values imply, as in a life
    table. The score is the likelihood of those hazards, which use nothing from the future.
    """
    spells, latency = Spells.of(outcome, covariates), curves.latency
    rows = Covariates(covariates.incidence[spells.subject], *timing_columns(covariates))
    event_cell = np.full(len(rows), -1)
    event_cell[: len(outcome)] = np.where(outcome.event, np.searchsorted(cells, outcome.time), -1)
    factors = np.ones(len(rows))
    for cell, (lower, upper) in enumerate(zip([0.0, *cells], cells, strict=False)):
        # The first cell includes time 0, and may be that instant alone.
        begun = (spells.start < upper) | (spells.start == 0)
        some = np.flatnonzero(begun & ((spells.stop > lower) | (cell == 0)))
        own, ends = rows.take(some), latency.rounding.passed(np.array([[lower, upper]]))
        with np.errstate(all="ignore"):
            before, since = np.zeros((len(some), 1)), np.full((1, 1), -np.inf)
            if cell:
                since = ends[:, :1]
                before = cumulative_hazard(latency, covariates, since)[spells.subject[some]]
            after = before + accrued_over(latency, own, since, ends[:, 1:])
            log_survival = curves.of(own).log_survival_under(np.hstack([before, after]))
            risk = -np.expm1(log_survival[:, 1] - log_survival[:, 0])
            entered = np.fmax((spells.start[some] - lower) / (upper - lower), 0.0)
            left = np.fmin((spells.stop[some] - lower) / (upper - lower), 1.0)
            seen = np.where(event_cell[some] == cell, risk, 1 - risk * left)
            factors[some] *= seen / (1 - risk * entered)
    probability = np.ones(len(outcome))
    np.multiply.at(probability, spells.subject, np.nan_to_num(factors, nan=0.0))
    return _weighted(probability, cells[-1], outcome, censoring)


def _weighted(
    probability: Floats, horizon: float, outcome: Outcome, censoring: KaplanMeier | None
) -> Floats:
    censoring = censoring or kaplan_meier(outcome, censoring=True)
    uncensored = censoring.before(np.minimum(outcome.time, horizon))
    # Censoring at the horizon comes after any event then, so such a row was followed through it.
    counted = outcome.event | (outcome.time >= horizon)
    scores = np.log(np.maximum(probability, LOG_SCORE_FLOOR)) / np.where(counted, uncensored, 1.0)
    return np.where(counted, scores, 0.0)

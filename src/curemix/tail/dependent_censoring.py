"""Censoring that depends on the covariates, as when newer loans are riskier and followed less.

Those at risk are then no fair sample, and their life table is not the sample's survival.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from curemix.arrays import Floats, Ints
from curemix.data.covariates import Covariates
from curemix.data.outcome import Outcome
from curemix.data.subsamples import evenly
from curemix.likelihood.curves import Curves
from curemix.likelihood.incidence import Z95
from curemix.tail.actuarial import group
from curemix.tail.follow_up import Cohort

# A model's mean survival is taken over at most this many rows, evenly spread by their times.
CENSORING_ADJUSTMENT_ROWS = 30_000
# Weights for dependent censoring are truncated at this ratio and its inverse. Beyond it, those at
# risk say next to nothing of the others.
CENSORING_WEIGHT_LIMIT = 10

# A model's survival for some rows, given by their positions, at a row of times.
_Survival: TypeAlias = Callable[[Ints, Floats], Floats]


def adjust_for_censoring(
    cohort: Cohort, curves: Curves, outcome: Outcome, covariates: Covariates, subjects: int
) -> Cohort:
    """The cohort, adjusted if its censoring depends on the covariates.

    These are its rows. Those after the first ``subjects`` are external counts.
    """

    def survival(rows: Ints, times: Floats) -> Floats:
        return curves.of(covariates.take(rows)).recorded_survival(times)

    # Nearly all events may fall in the first cell, and at time 0 no row differs from another.
    table, has_external = cohort.table, subjects < len(outcome)
    late = max(cohort.landmark, table.end * table.edges[table.edges > 0][0])
    with np.errstate(all="ignore"):
        score = curves.of(covariates).recorded_survival(np.array([[late]]))[:, 0]
        if not (np.ptp(score) > 0 and subjects):
            return cohort
        if outcome.upper is not None and not has_external:
            return _reweighted(cohort, outcome, score, survival)
        # External counts are of chosen groups, so they need no test.
        if has_external or _censoring_has_trend(cohort, outcome, score):
            return _standardised(cohort, outcome, survival, subjects)
    return cohort


def _censoring_has_trend(cohort: Cohort, outcome: Outcome, score: Floats) -> bool:
    """Whether censoring, net of late entry, has a trend in this score: a log-rank test at 5%."""
    table, score, weights = cohort.table, score - score.mean(), outcome.weights
    edges = table.edges[1 : cohort.plateau_edge] * table.end

    def totals(cells: Ints, counts: Floats) -> Floats:
        """Of 1, the score and its square, in each cell and then after the last."""
        moments = counts, counts * score, counts * score**2
        return np.array([np.bincount(cells, one, len(edges) + 1) for one in moments])

    leaving = weights * ~outcome.event
    if outcome.expected_hazard is not None:
        # Deaths from other causes censor the excess ones, and go by the background hazard.
        others = (weights @ outcome.event) * (1 - table.events_left[0] / table.events.sum())
        rates = weights * outcome.event * outcome.expected_hazard
        leaving = leaving + others * rates / (rates.sum() or 1)
    cells = edges.searchsorted(outcome.end)
    exits, left = totals(cells, weights), totals(cells, leaving)
    entered = np.zeros_like(left)
    if outcome.entry is not None:
        entered = totals(edges.searchsorted(outcome.entry), weights * (outcome.entry > 0))
    at_risk = np.cumsum((exits - entered)[:, ::-1], axis=1)[:, ::-1] - (exits - entered) / 2
    mean, square = at_risk[1:, :-1] / np.maximum(at_risk[0, :-1], 1e-9)
    net, moved = (left - entered)[:, :-1], (left + entered)[0, :-1]
    return bool((net[1] - net[0] * mean).sum() ** 2 > Z95**2 * moved @ np.abs(square - mean**2))


def _standardised(cohort: Cohort, outcome: Outcome, survival: _Survival, subjects: int) -> Cohort:
    """Scale each cell's hazard by a model's: among all the event-free, over among those at risk.

    This is indirect standardisation, so the model's baseline cancels. Rows after the first
    ``subjects`` are external: at risk, but no part of the sample.
    """
    table, cells = cohort.table, slice(1, cohort.plateau_edge + 1)
    own = evenly(outcome.order[outcome.order < subjects], CENSORING_ADJUSTMENT_ROWS)
    rows = np.append(own, np.arange(subjects, len(outcome)))
    weights = outcome.weights[rows] * np.where(rows < subjects, subjects / len(own), 1.0)
    some, edges = outcome.take(rows, weights), table.edges[: cells.stop] * table.end
    after = survival(rows, edges[None, 1:])
    before = np.column_stack([np.ones(len(rows)), after[:, :-1]])
    risks = 1 - after / np.maximum(before, 1e-300)

    def passed(times: Floats) -> Floats:
        """The share of each cell that lies before each time."""
        return np.clip((times[:, None] - edges[:-1]) / np.maximum(np.diff(edges), 1e-300), 0, 1)

    followed = passed(some.end)
    followed = np.where(some.event[:, None], np.ceil(followed), followed)
    if some.entry is not None:
        followed = followed - passed(some.entry)
    everyone, at_risk = (
        some.weights @ (counts * risks) / (some.weights @ counts)
        for counts in (before * (rows < subjects)[:, None], followed)
    )
    ratios = np.where(at_risk > 1e-12, _truncated(everyone / at_risk), 1.0)
    hazards = -np.diff(np.log(table.actuarial.survival[: cells.stop]))
    late = hazards * (edges[1:] > cohort.landmark)
    # Scaling a cell's hazard scales its standard error too.
    variances = np.diff(table.actuarial.variance[: cells.stop])
    inflation = max(float(variances @ ratios**2 / (variances.sum() or 1)), 1.0)
    table = replace(table, design_effect=table.design_effect * inflation)
    late_ratio = max(float(late @ ratios / (late.sum() or 1)), 1.0)
    return Cohort(table, cohort.share, float(np.exp(hazards @ (1 - ratios))), late_ratio)


def _reweighted(cohort: Cohort, outcome: Outcome, score: Floats, survival: _Survival) -> Cohort:
    """For interval censoring, where it is the visits that may depend on the covariates.

    A row's weight is the probability of its outcome for the average subject, over that for its own
    covariates. The weighted rows then have the sample's survival, whenever they were seen. They
    serve if their score is correlated with their last visit, at the 5% level.
    """
    edges, counts = cohort.table.edges * cohort.table.end, outcome.weights
    entry = np.zeros(len(outcome)) if outcome.entry is None else outcome.entry
    by = np.searchsorted(edges[1:-1], outcome.end) + 1
    entered, after = np.searchsorted(edges[1:], [entry, outcome.time], side="right")
    places = np.column_stack([entered, np.minimum(after, by - outcome.event), by])

    def chances(curve: Floats) -> Floats:
        at_entry, before, beyond = np.where(places > 0, curve, 1.0).T
        return np.asarray((before - outcome.event * beyond) / at_entry)

    some = evenly(outcome.order, CENSORING_ADJUSTMENT_ROWS)
    average = chances(np.average(survival(some, edges[None]), 0, counts[some])[places])
    own = chances(survival(np.arange(len(outcome)), edges[places]))
    ratios = np.where(own > 0, _truncated(average / own), 1.0)
    weights = counts * ratios
    products = ratios * np.prod([x - np.average(x, weights=weights) for x in (score, by)], axis=0)
    if (counts @ products) ** 2 <= Z95**2 * counts @ products**2:
        return cohort
    effective = weights * weights.sum() / (weights @ ratios)  # Kish's sample size
    return Cohort(group(outcome.take(slice(None), effective)), cohort.share)


def _truncated(ratios: Floats) -> Floats:
    return np.clip(ratios, 1 / CENSORING_WEIGHT_LIMIT, CENSORING_WEIGHT_LIMIT)

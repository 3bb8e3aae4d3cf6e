"""Giving each draw of the parameters a draw of the tail, and sharing that among the subjects."""

from typing import TYPE_CHECKING

import numpy as np

from curemix.arrays import Floats
from curemix.core.continuation import Continuation
from curemix.core.drawn_curves import DrawnCurves, Stack, Tails, tail_shares
from curemix.model.stand_ins import late_spans
from curemix.tail.posterior import DRAWS

if TYPE_CHECKING:
    from curemix.model.fitted import FittedModel


def with_tails(
    model: "FittedModel", stack: Stack, rng: np.random.Generator
) -> tuple[DrawnCurves, Floats]:
    """The whole draws, and each one's cure fraction over the training rows."""
    stand_ins, follow_up, end = model.stand_ins, model.follow_up, model.training.end
    values = stand_ins.under(stack, model.fit, end)
    if follow_up is None or not model.doubts_tail:
        return DrawnCurves(stack), values[..., 3] @ stand_ins.shares
    survivors, count = np.exp(-values[..., 0]) * stand_ins.shares, len(values)
    reached = survivors.sum(axis=1)

    # The life table and the parameters both say how many reach the end, so they are paired by rank.
    posterior, ranks = follow_up.draws, reached.argsort().argsort()
    picks = ((rng.permutation(count) + rng.random()) / count * DRAWS).astype(int)
    by_level = np.argsort(posterior.level, kind="stable")[np.sort(picks)][ranks]
    tail, level = posterior.tail[by_level], posterior.level[by_level]
    if follow_up.prior is None:  # then nothing ties the tail to that level
        tail = np.sort(posterior.tail)[picks]
        # These rows are fixed, and the table's error takes them for a sample.
        kept = np.sqrt(max(1 - (stand_ins.sampling_error / follow_up.error) ** 2, 0.0))
        level = follow_up.plateau + kept * (level - follow_up.plateau)

    tilt = model.data.late_tilt
    tilts = np.empty((count, 0))
    shares = tail_shares(values)[..., 0]
    if tilt is not None:
        tilts = tilt[0] + rng.normal(size=(count, len(tilt) - 1)) @ tilt[1:]
        shares = shares * np.exp(tilts @ stand_ins.covariates.incidence.T)
    members, hazards, cures = follow_up.cohorts.of(stand_ins.covariates), [], np.zeros(count)
    for number, cohort in enumerate(follow_up.each):
        # Where the model leaves more than the life table does, the tail makes up the difference.
        ratio = np.minimum(follow_up.tails[number].ratios[tail] * level / reached, 1.0)[:, None]
        survival = ratio + (1 - ratio) * follow_up.still_to_come(number, cohort.end, tail[:, None])
        own = members == number
        weights = survivors * (own if own.any() else 1.0)
        hazards.append(_shared_hazard(survival, shares, weights))
        cures += survivors @ own * ratio[:, 0]
    spans = late_spans(model.fit, end)
    later = Continuation(follow_up.cohorts, spans[:, 1], np.stack(hazards, axis=1))
    return DrawnCurves(stack, Tails(later, spans, tilts)), cures


def _shared_hazard(survival: Floats, shares: Floats, weights: Floats) -> Floats:
    """The cumulative hazard that gives this mean survival, when each subject has a share of it.

    The shares are taken to vary as a gamma frailty does, for which that has a closed form.
    """
    weights = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    mean = np.maximum((weights * shares).sum(axis=1, keepdims=True), 1e-100)
    variance = np.maximum((weights * (shares / mean - 1) ** 2).sum(axis=1, keepdims=True), 1e-9)
    with np.errstate(all="ignore"):
        hazard: Floats = np.expm1(-variance * np.log(survival)) / (variance * mean)
    return np.minimum(hazard, 1e100)

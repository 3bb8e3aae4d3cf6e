"""A blend of learners, weighted by how well they predict held-out rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from curemix.arrays import Floats
from curemix.core.notes import Note
from curemix.errors import InputError
from curemix.incidence.fitted import Score
from curemix.learners.boosting import XGBoost
from curemix.learners.fitted_scores import Blend, blend
from curemix.learners.gaussian_process import GaussianProcess
from curemix.learners.learner import Learner, Tuned
from curemix.learners.linear import Linear
from curemix.learners.platt import calibrate
from curemix.learners.spline import Spline
from curemix.learners.svm import SVM
from curemix.learners.task import FARTHEST_LOGIT, Task, paired_gain
from curemix.learners.terms import Terms
from curemix.learners.trees import Forest

FOREST = Forest(products=True)
# Held-out rows rank close rivals poorly, and of those the forest is the least often far wrong. So
# it keeps this share unless it trails the best member by this many standard errors.
_FOREST_SHARE, _FOREST_LAG = 0.4, 2.5
_PRIOR_ROWS = 0.3
_LEAST_WEIGHT = 0.05


@dataclass(frozen=True)
class Auto(Learner):
    """Blends learners by their out-of-fold likelihood.

    The model falls back to the plain logit unless the blend clearly beats it.

    Parameters
    ----------
    members : tuple of learners
        Those to choose from.
    weights : tuple of float, optional
        Of each member's probability in the blend. By default they are chosen.
    """

    members: tuple[Learner, ...] = (
        Linear(),
        Terms(),
        Spline(),
        GaussianProcess(),
        SVM(),
        FOREST,
        XGBoost(),
    )
    weights: tuple[float, ...] | None = None

    label = "auto"

    def __post_init__(self) -> None:
        if not (self.members and all(isinstance(member, Learner) for member in self.members)):
            raise InputError(f"Auto's members must be from cm.learners, not {self.members!r:.80}.")
        object.__setattr__(self, "members", tuple(self.members))
        if self.weights is not None:
            weights = tuple(map(float, self.weights))
            if len(weights) != len(self.members) or min(weights) < 0 or not sum(weights) > 0:
                raise InputError("Auto takes a weight of 0 or more for each member, not all 0.")
            object.__setattr__(self, "weights", weights)

    def train(self, task: Task) -> Score:
        return self.tune(task).trained(task)

    def tune(self, task: Task) -> Tuned[Self]:
        tuned = [member.tune(task) for member in self.members]
        lines = [calibrate(task, one.held_out) for one in tuned]
        logits = np.array([line(one.held_out) for line, one in zip(lines, tuned, strict=True)])
        weights = np.array(self.weights) if self.weights else self._weigh(task, logits)
        kept = [k for k in np.argsort(-weights, kind="stable") if weights[k]]
        members, shares = tuple(tuned[k].learner for k in kept), weights[kept] / weights.sum()
        scores = tuple(lines[k].of(tuned[k].trained(task)) for k in kept)
        blended = Note("blend", {"members": members, "shares": tuple(shares.tolist())})
        notes = (blended, *(note for k in kept for note in tuned[k].notes))
        chosen = replace(self, members=members, weights=tuple(shares.tolist()))
        return Tuned(chosen, blend(logits[kept], shares), Blend(scores, shares), notes)

    def rungs(self) -> list[Self]:
        """The blends to try in turn: of the members that are like a formula, then of them all."""
        simple = tuple(member for member in self.members if isinstance(member, Linear | Terms))
        if 0 < len(simple) < len(self.members):
            return [replace(self, members=simple), self]
        return [self]

    def for_more_rows(self, untuned: Self) -> Self:
        """Keep the members that earned a place, and boosting, which gains most from more rows."""
        growing = [member for member in untuned.members if member.stopped_early]
        if untuned.weights:
            return self
        kept = [member for member in self.members if not member.stopped_early]
        return replace(self, members=(*kept, *growing), weights=None)

    def _weigh(self, task: Task, logits: Floats) -> Floats:
        weights = _stack(task, logits)
        values = task.likelihood.values(logits)
        leader = values[np.argmax(values @ task.weights)]
        for k, member in enumerate(self.members):
            lag, error = paired_gain(leader, values[k], task.weights)
            if isinstance(member, Forest) and lag <= _FOREST_LAG * error:
                weights *= 1 - _FOREST_SHARE
                weights[k] += _FOREST_SHARE
        return weights


def _stack(task: Task, logits: Floats) -> Floats:
    """The weights of the members' probabilities that maximise the out-of-fold likelihood, by EM."""
    shares = special.expit(np.clip(logits, -FARTHEST_LOGIT, FARTHEST_LOGIT))
    weights = np.full(len(logits), 1 / len(logits))
    for _ in range(100):
        mixed = weights @ shares
        labels, pulls = task.labels(special.logit(mixed))
        # Each row hands its weight to the members, by how well they foresaw its label.
        foreseen = shares @ (pulls * labels / mixed) + (1 - shares) @ (
            pulls * (1 - labels) / (1 - mixed)
        )
        last, weights = weights, weights * foreseen + _PRIOR_ROWS
        weights /= weights.sum()
        if np.abs(weights - last).max() < 1e-4:
            break
    weights = np.where(weights < min(_LEAST_WEIGHT, weights.max()), 0, weights)
    return np.asarray(weights / weights.sum())

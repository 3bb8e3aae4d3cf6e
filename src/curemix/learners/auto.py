"""A blend of learners, weighted by how well they predict held-out rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from curemix.arrays import Floats
from curemix.constants import STACKING_LEAST_WEIGHT, STACKING_PRIOR_ROWS
from curemix.errors import InputError
from curemix.learners.fitted_scores import Blend, blend, calibrate
from curemix.learners.learner import Learner, Tuned, tuned_on_enough
from curemix.learners.regressions import SVM, GaussianProcess, Linear, Spline, Terms
from curemix.learners.task import FARTHEST_LOGIT, Task
from curemix.learners.trees import Forest, XGBoost
from curemix.likelihood.incidence import Score
from curemix.likelihood.notes import Note


@dataclass(frozen=True)
class Auto(Learner):
    """Stacks learners by their out-of-fold likelihood, and shrinks the stack to a ridge logit.

    The latency's slopes are shrunk too.

    Parameters
    ----------
    members : tuple of learners
        Those to choose from.
    weights : tuple of float, optional
        Of each member's probability in the ensemble. By default they are chosen.
    """

    members: tuple[Learner, ...] = (
        Linear(),
        Terms(),
        Spline(),
        GaussianProcess(),
        SVM(),
        Forest(trees=None, products=True),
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
        tuned = [tuned_on_enough(member, task) for member in self.members]
        lines = [calibrate(task, one.held_out) for one in tuned]
        logits = np.array([line(one.held_out) for line, one in zip(lines, tuned, strict=True)])
        weights = np.array(self.weights) if self.weights else stack(task, logits)
        kept = [k for k in np.argsort(-weights, kind="stable") if weights[k]]
        members, shares = tuple(tuned[k].learner for k in kept), weights[kept] / weights.sum()
        scores = tuple(lines[k].of(tuned[k].trained(task)) for k in kept)
        chosen = replace(self, members=members, weights=tuple(shares.tolist()))
        notes = (chosen.note(), *(note for k in kept for note in tuned[k].notes))
        return Tuned(chosen, blend(logits[kept], shares), Blend(scores, shares), notes)

    def parts(self) -> list[tuple[Learner, float]]:
        return list(zip(self.members, self.weights or (), strict=True))

    def note(self) -> Note:
        """What it chose."""
        return Note("blend", {"members": self.members, "shares": self.weights})

    def for_more_rows(self, untuned: Self) -> Self:
        """Keep the members that earned a place, and boosting, which gains most from more rows."""
        if untuned.weights:
            return self
        kept = [member for member in self.members if not member.stopped_early]
        tuned = {type(member): member for member in self.members}
        growing = [
            tuned.get(type(member), next(member.grid())).for_more_rows(member)
            for member in untuned.members
            if member.stopped_early
        ]
        return replace(self, members=(*kept, *growing), weights=None)


def stack(task: Task, logits: Floats) -> Floats:
    """The weights of the members' probabilities that maximise the out-of-fold likelihood, by EM."""
    shares = special.expit(np.clip(logits, -FARTHEST_LOGIT, FARTHEST_LOGIT))
    weights = np.full(len(logits), 1 / len(logits))
    for _ in range(100):
        mixed = weights @ shares
        labels, pulls = task.labels(special.logit(mixed))
        # E-step: share each row's weight among the members, by the probability each gave its label.
        if_uncured, if_cured = pulls * labels / mixed, pulls * (1 - labels) / (1 - mixed)
        foreseen = shares @ if_uncured + (1 - shares) @ if_cured
        last, weights = weights, weights * foreseen + STACKING_PRIOR_ROWS
        weights /= weights.sum()
        if np.abs(weights - last).max() < 1e-4:
            break
    return pruned(weights)


def pruned(weights: Floats) -> Floats:
    """The same weights, without the slightest."""
    weights = np.where(weights < min(STACKING_LEAST_WEIGHT, weights.max()), 0, weights)
    return np.asarray(weights / weights.sum())

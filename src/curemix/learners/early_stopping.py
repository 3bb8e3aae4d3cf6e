"""Learners that improve step by step, and stop when held-out rows no longer gain."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from curemix.arrays import Floats
from curemix.learners.learner import Learner, Tuned, best, choices, only
from curemix.learners.task import Task


@dataclass(frozen=True)
class StepwiseLearner(Learner):
    """A number of steps of None allows up to ``most_steps``, until ``patience`` gain little."""

    stopped_early: ClassVar[str]
    most_steps: ClassVar[int]
    patience: ClassVar[int]

    @abstractmethod
    def path(self, task: Task, weights: Floats) -> Iterator[Floats]:
        """After each step, the logits of a fit to each row of ``weights``."""

    def steps(self, task: Task) -> int | None:
        """As set, or else as early stopping chooses."""
        count: int | None = only(getattr(self, self.stopped_early))
        return count or getattr(self.search(task).learner, self.stopped_early)

    def search(self, task: Task) -> Tuned[Self]:
        return best(task, (one._stopped(task) for one in self.grid(but=[self.stopped_early])))

    def _stopped(self, task: Task) -> Tuned[Self]:
        counts = choices(getattr(self, self.stopped_early))
        free, most = None in counts, max(count or self.most_steps for count in counts)
        top, value, last_gain = (0, task.logits), -np.inf, (0, -np.inf)
        path = map(task.own_fold, self.path(task, task.training_weights))
        for count, logits in enumerate(path, start=1):
            if (free or count in counts) and (total := task.total(logits)) > value:
                top, value = (count, logits), total
            if value > last_gain[1] + 2e-4 * task.weights.sum():
                last_gain = count, value
            if count >= most or (free and count - last_gain[0] >= self.patience):
                break
        return Tuned(replace(self, **{self.stopped_early: top[0]}), top[1])

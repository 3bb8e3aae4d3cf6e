"""What every way of fitting answers: Newton's method, a penalty, or a learner's alternation."""

from abc import ABC, abstractmethod
from dataclasses import replace

from curemix.arrays import Floats, Ints
from curemix.core.curves import Curves
from curemix.fitting.problem import Problem
from curemix.fitting.result import Fit


class Fitter(ABC):
    """Serves one set of rows, which it may be asked to fit under several tails and holds."""

    def fit(self, problem: Problem, start: Curves | None = None) -> Fit:
        """``start`` is a plain regression under the same tail, for a fitter that can use one."""
        return replace(self._fit(problem, start), tail=problem.imposed_tail, hold=problem.hold)

    def fit_in_folds(self, problem: Problem, fold: Ints) -> tuple[Fit, Floats]:
        """A fit, and each row's chance of being uncured: out of these folds, if it is learned."""
        fit = self.fit(problem)
        return fit, 1 - fit.curves.cure(problem.covariates)

    def regression(self, problem: Problem) -> Problem | None:
        """The rows with covariates that a plain regression can bear, to judge the tail by."""
        return problem

    @abstractmethod
    def _fit(self, problem: Problem, start: Curves | None) -> Fit: ...

"""Which way of fitting a model's options call for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from curemix.data.encoding import Encoder
from curemix.errors import InputError, look_up
from curemix.fitting.problem import Problem
from curemix.fitting.regression import fit_regression, solve
from curemix.fitting.result import Fit
from curemix.tail.choice import Fitter, LongerTail, fit_with_tail, follow_up_of
from curemix.threads import one_thread


@dataclass(frozen=True)
class Plan:
    """``learner`` is None for a regression. ``encoder`` names the columns."""

    learner: Any
    training: str
    penalty: Any
    seed: int | None
    encoder: Encoder

    @one_thread()
    def fit(self, problem: Problem, earlier: Fit | None = None, *, quick: bool = False) -> Fit:
        """Fit, keeping the settings that an ``earlier`` fit tuned, if there is one.

        ``quick`` leaves out what only a summary needs: the covariance, and the follow-up range.
        """
        fitter, regression = self._fitter(problem, earlier, quick)

        def labelled(problem: Problem, longer: LongerTail | None) -> Fit:
            return replace(fitter(problem, longer), tail=problem.imposed_tail, hold=problem.hold)

        if not problem.tail_is_settled:
            return fit_with_tail(problem, labelled, regression)
        fit = labelled(problem, None)
        if quick or not problem.has_cure:
            return fit
        return replace(fit, follow_up=follow_up_of(problem, fit.curves))

    def _fitter(
        self, problem: Problem, earlier: Fit | None, quick: bool
    ) -> tuple[Fitter, Callable[[], Problem | None]]:
        """The way to fit, and the plain regression that judges the tail for it."""
        imputing = look_up("training", self.training, {"likelihood": False, "imputation": True})
        if self.learner is not None and self.penalty is not None:
            raise InputError(
                "penalty= is for a regression, and a learner does its own shrinking. "
                "Use learner='logit', or leave the penalty out."
            )
        if self.penalty is not None:
            from curemix.fitting.penalised.fitter import PenalisedFitter

            penalised = PenalisedFitter(problem, self.penalty, self.encoder, self.seed, earlier)
            return lambda one, _: penalised.fit(one), penalised.regression
        if self.learner is not None:
            from curemix.fitting.learned.training import fit_learner, logit_problem
            from curemix.fitting.level_coding import RecodedProblem

            learned = np.ones(problem.covariates.incidence.shape[1], dtype=bool)
            recoded = RecodedProblem.of(problem, self.encoder, [learned])

            def learn(one: Problem, _: LongerTail | None) -> Fit:
                one = replace(one, covariates=recoded.problem.covariates)
                names = recoded.incidence.names
                fit = fit_learner(one, self.learner, imputing, names, self.seed, earlier)
                return recoded.restore(fit)

            return learn, lambda: logit_problem(recoded.problem)

        def regress(one: Problem, longer: LongerTail | None) -> Fit:
            start = earlier.curves if earlier is not None and earlier.tail == one.tail else None
            if longer is not None and one.baseline == longer.curves.latency.baseline:
                start = longer.curves
            return fit_regression(one, solve(one, start), quick=quick)

        return regress, lambda: problem

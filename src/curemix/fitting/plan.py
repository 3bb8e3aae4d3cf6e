"""Which way of fitting a model's options call for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from curemix.data.encoding import Encoder
from curemix.errors import InputError, look_up
from curemix.fitting.problem import Problem
from curemix.fitting.regression import fit_regression
from curemix.fitting.result import Fit
from curemix.numerics.threads import one_thread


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

        ``quick`` leaves out what only a summary needs: the covariance, and the other tail.
        """
        imputing = look_up("training", self.training, {"likelihood": False, "imputation": True})
        if self.learner is not None:
            if self.penalty is not None:
                raise InputError(
                    "penalty= is for a regression, and a learner does its own shrinking. "
                    "Use learner='logit', or leave the penalty out."
                )
            from curemix.fitting.learning import fit_learner
            from curemix.fitting.recoded import RecodedProblem

            learned = np.ones(problem.covariates.incidence.shape[1], dtype=bool)
            recoded = RecodedProblem.of(problem, self.encoder, [learned])
            problem, names = recoded.problem, recoded.incidence.names
            fit = fit_learner(problem, self.learner, imputing, names, self.seed, earlier)
            return recoded.restore(fit)
        if self.penalty is not None:
            from curemix.fitting.penalised import fit_penalised

            return fit_penalised(problem, self.penalty, self.encoder, self.seed, earlier)
        return fit_regression(problem, earlier.curves if earlier else None, quick=quick)

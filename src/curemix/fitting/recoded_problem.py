"""A problem in columns that favour no level of a category, and the way back to the design's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from curemix.arrays import Bools, Floats
from curemix.core.curves import Curves
from curemix.data.encoding import Encoder
from curemix.data.level_coding import Recoded, recode
from curemix.data.spells import Spells, timing_columns, with_columns
from curemix.fitting.problem import Problem
from curemix.fitting.result import Fit
from curemix.incidence.fitted import LearnedIncidence
from curemix.learners.fitted_scores import RecodedScore


@dataclass(frozen=True)
class RecodedProblem:
    """What a penalty or a learner is fitted to."""

    problem: Problem
    incidence: Recoded
    latency: Recoded
    shape: Recoded

    @classmethod
    def of(cls, problem: Problem, encoder: Encoder, shrunk: Sequence[Bools]) -> Self:
        """``shrunk`` marks the restrained columns of the first parts; the others have none."""
        given = problem.covariates
        matrices, outcome = (given.incidence, *timing_columns(given)), problem.outcome
        by_row = outcome
        if given.episodes is not None:
            spells = Spells.of(outcome, given)
            by_row = outcome.take(spells.subject, spells.shares(outcome.weights))
        masks = [*shrunk, *(np.zeros(one.shape[1], dtype=bool) for one in matrices[len(shrunk) :])]
        incidence, latency, shape = map(
            recode, encoder.parts, matrices, masks, (outcome, by_row, by_row)
        )
        if problem.baseline.strata is not None:  # its columns only tell the strata apart
            shape = Recoded(matrices[2], encoder.shape.design.names, masks[2], len(masks[2]))
        covariates = with_columns(
            given, incidence=incidence.matrix, latency=latency.matrix, shape=shape.matrix
        )
        return cls(replace(problem, covariates=covariates), incidence, latency, shape)

    def slopes(self, curves: Curves) -> tuple[Floats, Floats]:
        """A regression's slopes, for the design's columns."""
        incidence, latency = curves.slopes
        return self.incidence.slopes(incidence), self.latency.slopes(latency)

    def restore(self, fit: Fit) -> Fit:
        """The same fit, for the design's columns. It must have no covariance."""
        curves, flat = fit.curves.mapped(self._curves, fit.uncertainty.flat)
        uncertainty = replace(fit.uncertainty, flat=flat / np.linalg.norm(flat, axis=0))
        return replace(fit, curves=curves, uncertainty=uncertainty)

    def _curves(self, curves: Curves) -> Curves:
        incidence, latency = curves.incidence, curves.latency
        if self.shape.recoding:
            latency = latency.with_shape_slopes(self.shape.slopes(latency.shape_slopes))
        latency = latency.with_slopes(self.latency.slopes(latency.slopes))
        if not incidence.is_learned:
            incidence = incidence.with_slopes(self.incidence.slopes(incidence.slopes))
        elif recoding := self.incidence.recoding:
            incidence = LearnedIncidence(
                RecodedScore(cast(LearnedIncidence, incidence).score, recoding)
            )
        return Curves(incidence, latency, curves.structure)

"""A fitted model put to other rows: what scores, bootstraps and diagnostics are built on."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from curemix.arrays import Floats
from curemix.core.curves import Curves
from curemix.core.log_score import score_rows
from curemix.data.formulas.design import columns_used
from curemix.data.sample import Sample, gather
from curemix.errors import InputError
from curemix.fitting.problem import Problem
from curemix.fitting.result import Fit
from curemix.latency.parametric import ParametricLatency
from curemix.latency.step import StepLatency
from curemix.model.options import TAILS
from curemix.model.state import State
from curemix.nonparametric.kaplan_meier import KaplanMeier


class OtherRows(State):
    """The methods of `CureModel` that take rows with an outcome."""

    def score(self, X: Any, y: Any = None, **outcome: Any) -> float:
        """The mean log score of these rows; larger is better.

        The outcome is ``y``, or is named as in `fit`, or is in the columns that `fit` was given.
        Right-censored rows are scored on cells of time that depend on the training outcome alone,
        so any two models can be compared. Late entry, intervals and background hazards are scored
        by their log-likelihood.
        """
        sample = self.sample(X, y, **outcome)
        return float(np.average(self.row_scores(sample), weights=sample.outcome.weights))

    def sample(self, X: Any, y: Any = None, **outcome: Any) -> Sample:
        """The rows of a table that this fitted model can use, with their outcome."""
        frame = self._new_rows(X)
        roles, options = self.data_.roles, self.options_
        outcome = {role: source for role, source in outcome.items() if source is not None}
        if y is None and "time" not in outcome:
            if len(roles.names) < len(roles.columns):
                raise InputError(
                    "This model was fitted to arrays, not named columns, so give the outcome "
                    "again: as y, or with time= and event=."
                )
            outcome = {**dict(roles.columns), **outcome}
        if isinstance(event := outcome.get("event"), str) and ("event", event) in roles.columns:
            outcome.setdefault("event_value", roles.event_value)
        outcome.setdefault("drop_missing", roles.drop_missing)
        outcome.setdefault("trust", roles.trusted)
        columns = columns_used(self.encoder_.columns, frame)
        if not options.has_cure and options.incidence is not None:
            columns += columns_used(options.incidence, frame)
        sample = gather(frame, columns, y, **outcome)
        if "expected_hazard" in self.data_.special and sample.outcome.expected_hazard is None:
            raise InputError(
                "This model is of relative survival, so these rows need expected_hazard= too."
            )
        return sample

    def row_scores(self, sample: Sample, censoring: KaplanMeier | None = None) -> Floats:
        """Each row's log score; `score` is their weighted mean."""
        curves, outcome = self.fit_.curves, sample.outcome
        covariates = self.encoder_.encode(sample.frame)
        if outcome.special and isinstance(curves.latency, StepLatency):
            raise InputError(
                f"A step baseline cannot score rows with {outcome.special[0]}=. "
                "Fit baseline='spline', or another parametric baseline."
            )
        cells = None if self.data_.special else self.data_.cells
        return score_rows(curves, covariates, outcome, cells, censoring)

    def problem(self, sample: Sample) -> Problem:
        """These rows as arrays, in this fitted model's own coding, tail, knots and rounding."""
        outcome, latency = sample.outcome, self.fit_.curves.latency
        if self.options_.baseline != "cox":
            outcome = outcome.read_as(latency.rounding)
        problem = self.options_.problem(outcome, self.encoder_.encode(sample.frame))
        if isinstance(latency, ParametricLatency):
            problem = replace(problem, baseline=latency.family)
        return replace(problem, tail=self.fit_.tail, hold=self.fit_.hold)

    def refit(self, problem: Problem, *, retune: bool = False) -> Fit:
        """Fit again, quickly, to a `problem` whose rows or weights were changed.

        The tail and any tuned settings are kept, unless ``retune``. A cure fraction that was
        held at what follow-up showed is held at what it shows in these rows.
        """
        problem.check()
        if retune or problem.hold is not None:
            tail = TAILS[self.options_.tail] if problem.has_tail else None
            problem = replace(problem, tail=tail, hold=None)
        plan = self.options_.plan(self.encoder_)
        return plan.fit(problem, None if retune else self.fit_, quick=True)

    def with_curves(self, curves: Curves, cure_fraction: float = np.nan) -> Self:
        """A copy that predicts from other estimates: a draw, a replicate, or a small shift.

        It keeps none of the averages that were taken at the fit's own estimates.
        """
        other = copy.copy(self)
        other.fit_ = replace(
            self.fit_,
            curves=curves,
            cure_fraction=cure_fraction,
            cure_fraction_se=np.nan,
            follow_up=None,
        )
        other.data_ = replace(self.data_, survival_at_end=np.nan, cure_derivatives=None)
        return other

"""A fitted model, apart from the scikit-learn estimator that is its face."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from curemix.arrays import Floats, Ints
from curemix.data.encoding import Encoder, learn_encoder, refuse_collinear
from curemix.data.external import ExternalRows
from curemix.data.history import History
from curemix.data.sample import Sample
from curemix.data.subjects import require_enough
from curemix.errors import InputError
from curemix.fitting.cure_fraction import hold_for_resample
from curemix.fitting.latency.cox import check_strata
from curemix.fitting.problem import Problem
from curemix.fitting.result import Fit
from curemix.likelihood.curves import Curves
from curemix.likelihood.log_score import score_rows
from curemix.likelihood.protocols import Baseline
from curemix.models.coefficients import draws_table
from curemix.models.curves import FittedCurves, curves_of
from curemix.models.drawn_curves import DrawnCurves
from curemix.models.draws import Normal
from curemix.models.estimates import Estimates
from curemix.models.request import Request, evaluate
from curemix.models.rounding import ask_for_rounding
from curemix.models.specification import TAILS, Options, unused_option_notes
from curemix.models.training_data import (
    StandIns,
    TrainingData,
    describe,
    late_spans,
    preparation_notes,
)
from curemix.models.uncertainty import Certainty, Uncertainty
from curemix.tail.verdict import Verdict


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel(Estimates, FittedCurves):
    """All that a fit leaves, and all that is saved. It holds no rows.

    A copy that `is_draw` has no uncertainty of its own. It predicts by ``drawn``, if it has that.
    """

    options: Options
    encoder: Encoder
    fit: Fit
    data: TrainingData
    drawn: DrawnCurves | None = None
    is_draw: bool = False

    @classmethod
    def of(cls, options: Options, sample: Sample, *, as_read: bool = False) -> Self:
        """Fit to checked rows, with no warning. ``as_read`` takes their rounding as settled."""
        outcome = sample.outcome if as_read else sample.outcome.rounded(options.rounding)
        require_enough(outcome.subjects.cluster_count)
        preparation = options.preparation(outcome.subjects.counts)
        encoder, covariates = learn_encoder(
            options.formulas(sample), sample.frame, outcome.weights, preparation, sample.history
        )
        problem = options.problem(outcome, covariates)
        problem = _with_external(problem, sample, options, encoder)
        check_strata(problem, encoder.shape)
        every_row = covariates.every_row
        if options.acting(encoder).penalty is None:
            if options.is_regression:
                refuse_collinear(encoder.incidence.design, covariates.incidence)
            if not problem.baseline.is_learned:
                refuse_collinear(encoder.latency.design, every_row.latency)
        refuse_collinear(encoder.shape.design, every_row.shape)
        if options.rounding == "auto" and options.penalty is None and not as_read:
            ask_for_rounding(problem)
        fit = options.fit(problem, encoder)
        prepared = preparation_notes(encoder, sample, options.min_frequency)
        fit = replace(
            fit, notes=(*prepared, *fit.notes, *unused_option_notes(options, problem, encoder))
        )
        return cls(options, encoder, fit, describe(sample, covariates, fit, encoder, options.tail))

    @property
    def _fitted(self) -> Self:
        return self

    @property
    def members(self) -> tuple[Self]:
        return (self,)

    @property
    def curves(self) -> Curves:
        """On plain arrays."""
        return self.fit.curves

    @property
    def baseline(self) -> Baseline:
        return self.curves.latency.baseline

    @property
    def is_penalised(self) -> bool:
        return self.options.penalty is not None

    @property
    def is_learned(self) -> bool:
        """In either part."""
        return self.curves.incidence.is_learned or self.baseline.is_learned

    @property
    def description(self) -> str:
        return self.options.acting(self.encoder).description

    @property
    def doubts_tail(self) -> bool:
        """Whether what follows follow-up is drawn from the posterior."""
        return self.options.tail == "auto" and self.fit.follow_up is not None

    def under_tail(self, tail: str) -> Self:
        """The same estimates, with the uncertainty of another ``tail=``."""
        return replace(self, options=replace(self.options, tail=tail))

    @property
    def seen_until(self) -> float:
        """Up to this time, every subject's curve rests on the data."""
        return float(late_spans(self.fit, 0)[:, 1].min()) if self.doubts_tail else self.data.end

    @cached_property
    def stand_ins(self) -> StandIns:
        own = self.data.stand_ins
        return own or StandIns.around_the_mean(self.fit, self.encoder.names, self.data.end)

    @property
    def relative_sampling_error(self) -> float:
        """Of the cure fraction, because the covariates are a sample. A prior is on these rows'."""
        follow_up = self.fit.follow_up
        if follow_up is None or follow_up.prior is not None:
            return 0.0
        return self.stand_ins.sampling_error / follow_up.plateau

    @property
    def verdict(self) -> Verdict | None:
        if self.follow_up is None:
            return None
        found = self.cure_fraction_, self.cure_interval_, self.follow_up, self.converged_
        return Verdict(*found, is_stated=not self.doubts_tail)

    def uncertainty(self) -> Uncertainty:
        if self.is_draw:
            return Certainty(self)
        # On a boundary a stated tail has no Wald limits, so the posterior's take their place.
        is_open = self.normal.is_unbounded and self.options.tail != "auto"
        return self.under_tail("auto").normal if is_open else self.normal

    @cached_property
    def normal(self) -> Normal:
        if not self.converged_:
            raise InputError(
                "The fit did not converge, so it has no intervals. Simplify the model."
            )
        if (covariance := self.fit.uncertainty.covariance) is None:
            kind = "A penalised fit" if self.is_penalised else f"baseline={self.baseline.name!r}"
            raise InputError(
                f"{'A learner' if self.is_learned else kind} has no formula for its "
                "uncertainty. Run b = cm.bootstrap(model, data), and pass bootstrap=b."
            )
        return Normal(self, covariance)

    def parameters_of(self, draws: Sequence[FittedCurves]) -> pd.DataFrame:
        return draws_table(self.fit, self.encoder, [fitted_of(one).curves for one in draws])

    def evaluate(self, request: Request, quantity: str, times: Floats) -> Floats:
        cost = self.curves.latency.area_cost if quantity == "restricted_mean" else 1
        return evaluate(self.drawn or self.curves, self.encoder, request, quantity, times, cost)

    def survival_of(
        self, frame: pd.DataFrame, history: History | None = None
    ) -> Callable[[Floats, Ints | None], Floats]:
        # Encoded once, since a score may ask for a thousand times in turn.
        covariates, subjects = (
            self.encoder.encode(frame, history),
            np.errstate(all="ignore")((self.drawn or self.curves).of),
        )
        everyone = subjects(covariates)
        return lambda times, rows: np.exp(
            (everyone if rows is None else subjects(covariates.take(rows))).log_survival(times)
        )

    def row_scores(self, sample: Sample, *, on_cells: bool = True) -> Floats:
        """Each row's log score; without ``on_cells``, always its log-likelihood."""
        curves, outcome = self.fit.curves, sample.outcome
        covariates = self.encoder.encode(sample.frame, sample.history)
        if refused := [role for role in outcome.special if not self.baseline.takes(role)]:
            raise InputError(
                f"baseline={self.baseline.name!r} cannot score rows with {refused[0]}=. "
                "Fit baseline='spline', or another parametric baseline."
            )
        cells = self.data.cells if on_cells and not self.data.special else None
        return score_rows(curves, covariates, outcome, cells, None)

    def problem(self, sample: Sample) -> Problem:
        """These rows as arrays, in this model's own coding, tail, knots and rounding."""
        outcome = sample.outcome
        if not self.baseline.needs_only_order:
            outcome = outcome.read_as(self.rounding)
        problem = self.options.problem(outcome, self.encoder.encode(sample.frame, sample.history))
        problem = _with_external(problem, sample, self.options, self.encoder)
        return replace(problem, baseline=self.baseline, tail=self.fit.tail, hold=self.fit.hold)

    def for_fold(self, sample: Sample, rows: Ints, weights: Floats) -> Self:
        """A copy to `refit` to these rows of the sample, which alone say what to fill and pool."""
        options, subjects = self.options, sample.outcome.subjects
        if not options.imputes and options.min_frequency is None:
            return self
        counts = np.bincount(rows, subjects.take(rows, weights).counts, len(sample)).astype(float)
        formulas = options.formulas(replace(sample, frame=sample.frame[self.columns]))
        taught = learn_encoder(
            formulas, sample.frame, subjects.weights, options.preparation(counts), sample.history
        )
        return replace(self, encoder=taught[0])

    def refit(
        self, problem: Problem, *, retune: bool = False, quantile: float | None = None
    ) -> Fit:
        """Fit again, quickly, to a `problem` whose rows or weights were changed.

        The posterior of the tail and any tuned settings are kept, unless ``retune``. A cure
        fraction that is held is held at this ``quantile`` of its posterior.
        """
        problem.check()
        problem, follow_up = replace(problem, quantile=quantile), self.fit.follow_up
        if retune or problem.hold is not None:
            keeps = follow_up and self.doubts_tail and not retune and problem.outcome.upper is None
            hold = hold_for_resample(follow_up, problem) if follow_up and keeps else None
            problem = replace(problem, hold=hold)
            problem = problem if hold else problem.with_tail(TAILS[self.options.tail])
        return self.options.fit(problem, self.encoder, None if retune else self.fit, quick=True)

    def with_curves(self, curves: Curves) -> Self:
        """A copy that predicts from other estimates."""
        return replace(self, fit=replace(self.fit, curves=curves))

    def as_draw(self, curves: Curves, cure: float | Floats, drawn: DrawnCurves | None) -> Self:
        """One draw, or a stack of them. It keeps no mean that was taken at the fit's estimates."""
        found = {"cure_fraction": cure, "cure_fraction_se": np.nan, "follow_up": None}
        fit = replace(self.fit, curves=curves, **found)  # type: ignore[arg-type]
        data = replace(self.data, survival_at_end=np.nan)
        return replace(self, fit=fit, data=data, drawn=drawn, is_draw=True)


def _with_external(problem: Problem, sample: Sample, options: Options, encoder: Encoder) -> Problem:
    if (counts := sample.roles.external) is None:
        return problem
    acting = options.acting(encoder)
    if acting.penalty is not None or acting.latency_learner or not acting.is_regression:
        raise InputError(
            "external= is for a plain regression with a parametric baseline, such as 'spline'. "
            "Leave out the learner or the penalty."
        )
    problem = replace(problem, external=ExternalRows.of(counts, encoder))
    problem.check()
    return problem


def fitted_of(model: object) -> FittedModel:
    """The one fit behind a user's model, for what refits it or reads its coefficients."""
    if not isinstance(curves := curves_of(model), FittedModel):
        advice = " This needs a single fit: give one of its models_."
        if curves.events:
            advice = f" Give one event's model, such as .models_[{curves.events[0]!r}]."
        raise InputError(f"Expected a fitted CureModel, not a {type(model).__name__}.{advice}")
    return curves

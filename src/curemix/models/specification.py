"""A model's options, frozen when it is fitted, and what they call for.

They are named in the summary and not refused, so that a search over a grid of options can run.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from curemix.arrays import Floats
from curemix.data.covariates import Covariates, cut_short
from curemix.data.encoding import Encoder, Formula
from curemix.data.formulas.design import columns_used, split_strata
from curemix.data.formulas.levels import Preparation
from curemix.data.formulas.parsing import quote
from curemix.data.outcome import Outcome
from curemix.data.sample import Sample, other_columns
from curemix.errors import InputError, counted, look_up, whole_number
from curemix.fitting.cure_fraction import fit_with_tail
from curemix.fitting.latency import baseline_title, resolve_baseline
from curemix.fitting.penalty import PARTS, resolve_penalty
from curemix.fitting.problem import Problem, TailChoice
from curemix.fitting.regression import NewtonFitter
from curemix.fitting.result import Fit, Fitter
from curemix.likelihood.incidence import LINKS
from curemix.likelihood.notes import Note
from curemix.likelihood.protocols import Baseline, Family
from curemix.likelihood.structure import Transformation, resolve_structure
from curemix.models.request import one_number
from curemix.parallel import one_thread
from curemix.tail.prior import CurePrior

TAILS: dict[str, TailChoice] = {
    "auto": "auto",
    "zero": "zero",
    "exponential": "exponential",
    "family": None,
}
_FORMULAS = ("incidence", "latency", "shape")


@dataclass(frozen=True)
class Options:
    """The parameters of `CureModel`. A fit keeps its own, so `set_params` cannot alter it."""

    incidence: Formula | None
    latency: Formula | None
    learner: Any
    baseline: str | Family | Baseline
    shape: Formula
    structure: str | Transformation
    tail: str
    ties: str
    training: str
    penalty: Any
    random_state: int | None
    rounding: str
    latency_learner: Any
    missing: str
    min_frequency: int | None
    cure_prior: Any
    no_events_after: float | None

    @classmethod
    def of(cls, model: object) -> Self:
        """Copy a model's parameters as they are now."""
        values = {field.name: getattr(model, field.name) for field in fields(cls)}
        for name, value in values.items():
            if name in _FORMULAS and isinstance(value, Iterable) and not isinstance(value, str):
                values[name] = [str(column) for column in value]
            elif not isinstance(value, str | int | None):
                # A clone of a classifier also leaves behind whatever it was fitted to before.
                values[name] = clone(value, safe=False)
        return cls(**values)

    @property
    def has_cure(self) -> bool:
        return resolve_structure(self.structure).has_cure

    @property
    def is_regression(self) -> bool:
        return not self.has_cure or (isinstance(self.learner, str) and self.learner in LINKS)

    @property
    def form(self) -> Baseline:
        """The baseline, in any strata that the latency's formula names."""
        baseline, column = self._timing, split_strata(self.latency or ())[1]
        return baseline if column is None else baseline.stratified(column)

    @property
    def imputes(self) -> bool:
        return look_up("missing", self.missing, {"drop": False, "impute": True})

    def preparation(self, counts: Floats) -> Preparation:
        least = self.min_frequency
        least = None if least is None else whole_number("min_frequency", least, 1)
        unshrunk = {
            "incidence": self.penalty is None and self.is_regression,
            "latency": self.penalty is None,
            "shape": True,
        }
        parts = frozenset(filter(unshrunk.get, unshrunk))
        return Preparation(counts, self.imputes, least, parts, self.form.strata is not None)

    @property
    def _timing(self) -> Baseline:
        """The latency that was asked for: a baseline with a regression, or a learned one."""
        baseline = resolve_baseline(self.baseline)
        if self.latency_learner is None:
            return baseline
        from curemix.fitting.latency.learned import LearnedBaseline
        from curemix.fitting.learned_latency import read_latency_learner

        name = read_latency_learner(self.latency_learner)[0]
        if self.baseline != "cox":
            raise InputError(
                "latency_learner= learns its own baseline, so it does not take "
                f"baseline={baseline.name!r}. Leave one of them out."
            )
        return LearnedBaseline(name)

    def acting(self, encoder: Encoder) -> Self:
        """These options, less a learner or a penalty that has no column to work on."""
        if self.penalty is None:
            idle = not (self.is_regression or encoder.incidence.design.names)
            return replace(self, learner="logit") if idle else self
        masks = resolve_penalty(self.penalty).shrinks(encoder)
        idle = self.is_regression and not any(mask.any() for mask in masks)
        return replace(self, penalty=None) if idle else self

    @property
    def description(self) -> str:
        latency = f"{baseline_title(self._timing.name)} latency"
        if self.penalty is not None:
            latency += (
                f", {self.penalty} penalty" if isinstance(self.penalty, str) else ", penalised"
            )
        if not self.has_cure:
            return f"Survival model without cure: {latency}"
        structure = resolve_structure(self.structure).name
        learner = self.learner if isinstance(self.learner, str) else type(self.learner).__name__
        return f"Cure model: {structure} structure, {learner} incidence, {latency}"

    def columns_needed(self, frame: pd.DataFrame, *, whole: bool) -> list[str]:
        unstated = self.latency is None or (self.incidence is None and self.has_cure)
        if unstated and not whole:
            raise InputError(
                "Give a formula for each part, such as CureModel(incidence='age + sex', "
                "latency='age'), or '1' for no covariates. No column becomes a covariate unasked."
            )
        formulas = (self.incidence, self.latency, self.shape)
        named = [name for one in formulas if one is not None for name in columns_used(one, frame)]
        return list(frame.columns) if unstated else list(dict.fromkeys(named))

    def formulas(self, sample: Sample) -> dict[str, Formula]:
        """Each part's formula, with all of the sample's columns for one that was left out."""
        incidence = self.incidence if self.has_cure else "1"
        rest = other_columns(sample) if incidence is None or self.latency is None else []
        latency, column = split_strata(rest if self.latency is None else self.latency)
        if self.form.strata is not None and self.shape not in ("1", []):
            raise InputError("A Cox baseline has no shape for shape= to act on. Leave it out.")
        return {
            "incidence": rest if incidence is None else incidence,
            "latency": latency,
            "shape": self.shape if column is None else f"C({quote(column)})",
        }

    def problem(self, outcome: Outcome, covariates: Covariates) -> Problem:
        baseline, structure = self.form, resolve_structure(self.structure)
        prior, term = CurePrior.of(self.cure_prior), self._term(outcome)
        if term < outcome.end.max():  # time after it says nothing
            outcome, covariates = cut_short(outcome, covariates, term)
        problem = Problem(
            outcome,
            covariates,
            baseline.under(structure),
            structure,
            link=self.learner if self.is_regression and self.has_cure else "logit",
            grouped=look_up("ties", self.ties, {"grouped": True, "breslow": False}),
            prior=prior if self.has_cure else None,
            term=term,
        )
        tail = look_up("tail", self.tail, TAILS)
        if tail is None and self.has_cure and not baseline.has_form:
            raise InputError(
                f"baseline={baseline.name!r} has no tail of its own for tail='family'. Give "
                "'zero' or 'exponential', or a parametric baseline."
            )
        if problem.prior and term < np.inf and (baseline.has_form or tail != "auto"):
            raise InputError(
                "cure_prior= and no_events_after= go together only with a 'cox' or 'aft' baseline "
                "or learned timing, under tail='auto'. Leave one of them out."
            )
        problem.check()
        return problem.with_tail(tail)

    def _term(self, outcome: Outcome) -> float:
        if self.no_events_after is None:
            return np.inf
        term = one_number(self.no_events_after, "no_events_after", positive=True)
        if not self.has_cure:
            raise InputError(
                "Those who reach no_events_after= are cured, so it needs a model with a cure "
                "fraction, not structure='none'."
            )
        if (late := outcome.event & (outcome.end > term)).any():
            raise InputError(
                f"no_events_after is {term:g}, but the data have "
                f"{counted(outcome.subjects.take(late).count, 'event')} after it, the last at "
                f"{outcome.end[late].max():g}. Check its unit, or count those rows as censored."
            )
        return term

    @one_thread()
    def fit(
        self, problem: Problem, encoder: Encoder, earlier: Fit | None = None, *, quick: bool = False
    ) -> Fit:
        """Fit, keeping the settings that an ``earlier`` fit tuned, if there is one.

        ``quick`` leaves out what only a summary needs: the covariance, and what follow-up says.
        """
        fit = fit_with_tail(problem, self._fitter(problem, encoder, earlier, quick), quick=quick)
        if problem.term < np.inf:
            curves = replace(fit.curves, term=problem.term)
            with np.errstate(all="ignore"):
                cure = float(problem.outcome.subjects.mean(curves.cure(problem.covariates)))
            fit = replace(fit, curves=curves, cure_fraction=cure, cure_fraction_se=np.nan)
        return replace(fit, clusters=problem.outcome.subjects.cluster_count)

    def _fitter(
        self, problem: Problem, encoder: Encoder, earlier: Fit | None, quick: bool
    ) -> Fitter:
        acting, seed = self.acting(encoder), self.random_state
        if self.latency_learner is not None:
            from curemix.fitting.learned_latency import TimingFitter

            if self.penalty is not None:
                problem.baseline.check_penalty()
            plain = replace(self, latency_learner=None)
            incidence = partial(plain._fitter, earlier=earlier, quick=True)
            whole = self.latency_learner == "auto" and self.learner == "auto"
            return TimingFitter(problem, self.latency_learner, encoder, incidence, seed, whole)
        imputing = look_up("training", self.training, {"likelihood": False, "imputation": True})
        if acting.penalty is not None and not acting.is_regression:
            raise InputError(
                "penalty= is for a regression, and a learner does its own shrinking. "
                "Use learner='logit', or leave the penalty out."
            )
        if acting.penalty is not None:
            from curemix.fitting.penalised import PenalisedFitter

            return PenalisedFitter(problem, acting.penalty, encoder, seed, earlier)
        if not self.is_regression:
            from curemix.fitting.learned_incidence import LearnerFitter
            from curemix.learners import resolve_learner

            learner = resolve_learner(self.learner)  # a misspelt one is refused even if idle
            if not acting.is_regression:
                return LearnerFitter(problem, learner, encoder, seed, earlier, imputing)
        return NewtonFitter(earlier, quick)


def unused_option_notes(options: Options, problem: Problem, encoder: Encoder) -> Iterator[Note]:
    for name, reason in _idle(options, problem, encoder):
        value = getattr(options, name)
        shown = value if isinstance(value, str) and value.isalnum() else None
        yield Note("unused_option", {"option": name, "value": shown, "reason": reason})
    if (penalty := options.acting(encoder).penalty) is not None:
        penalty = resolve_penalty(penalty)
        for part, strength, mask in zip(
            PARTS, penalty.strengths, penalty.shrinks(encoder), strict=True
        ):
            if strength is not None and not mask.any():
                yield Note("unused_strength", {"part": part})


def _idle(options: Options, problem: Problem, encoder: Encoder) -> Iterator[tuple[str, str]]:
    acting = options.acting(encoder)
    if not options.has_cure and options.incidence not in (None, "1", []):
        yield "incidence", "only_omits"
    if not options.has_cure and options.learner != "logit":
        yield "learner", "no_cure"
    elif acting.is_regression and not options.is_regression:
        yield "learner", "no_covariates"
    if acting.is_regression and options.training != "likelihood":
        yield "training", "regression"
    if acting.penalty is None and options.penalty is not None:
        yield "penalty", "no_coefficients"
    if options.tail not in ("auto", "family") and not problem.has_tail:
        yield "tail", "own_tail" if options.has_cure else "no_cure"
    if options.cure_prior is not None and not options.has_cure:
        yield "cure_prior", "no_cure"
    if options.ties != "grouped" and problem.baseline.has_density:
        yield "ties", "no_steps"
    if options.rounding != "auto" and problem.baseline.needs_only_order:
        yield "rounding", "only_order"

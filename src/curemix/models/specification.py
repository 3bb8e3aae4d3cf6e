"""A specification: a model's options as they were when it was fitted, and the problem they pose."""

from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from curemix.arrays import Floats
from curemix.data.covariates import Covariates, cut_short
from curemix.data.encoding import Encoder, Formula
from curemix.data.formulas.design import columns_used, split_strata, split_tvc
from curemix.data.formulas.levels import Preparation
from curemix.data.formulas.parsing import quote
from curemix.data.outcome import Outcome
from curemix.data.sample import Sample, other_columns
from curemix.errors import InputError, counted, look_up, whole_number
from curemix.fitting.latency import baseline_title, resolve_baseline
from curemix.fitting.penalty import resolve_penalty
from curemix.fitting.problem import Problem, TailChoice
from curemix.likelihood.incidence import LINKS
from curemix.likelihood.protocols import Baseline
from curemix.likelihood.structure import resolve_structure
from curemix.models.request import one_number
from curemix.options import Options
from curemix.tail.follow_up import CurePrior

TAILS: dict[str, TailChoice] = {
    "auto": "auto",
    "zero": "zero",
    "exponential": "exponential",
    "family": None,
}
_FORMULAS = ("incidence", "latency", "shape")


class Specification(Options):
    """A model's options, and what they call for. `set_params` cannot alter a fit's own."""

    @classmethod
    def of(cls, model: object) -> Self:
        """Copy a model's parameters as they are now."""
        values = {field.name: getattr(model, field.name) for field in fields(Options)}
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
        """The baseline, with any strata() or tvc() that the latency's formula has."""
        baseline, column = self._timing, split_strata(self.latency or ())[1]
        if df := split_tvc(self.latency or ())[2]:
            is_plain = self.is_regression and self.penalty is None and self.latency_learner is None
            if not is_plain or self.shape not in ("1", []):
                raise InputError("tvc() does not go with shape=, a penalty or a learner.")
            baseline = baseline.time_varying(df)
        return baseline if column is None else baseline.stratified(column)

    @property
    def imputes(self) -> bool:
        return look_up("missing", self.missing, {"drop": False, "impute": True})

    def preparation(self, counts: Floats) -> Preparation:
        least = self.min_frequency
        least = None if least is None else whole_number("min_frequency", least, 1)
        unshrunk = {"shape"}
        if self.penalty is None:
            unshrunk |= {"latency", "incidence"} if self.is_regression else {"latency"}
        parts = frozenset(unshrunk)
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

    def effective(self, encoder: Encoder) -> Self:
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
            is_named = isinstance(self.penalty, str)
            latency += f", {self.penalty} penalty" if is_named else ", penalised"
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
        latency, varying, df = split_tvc(latency)
        shape = varying if df else self.shape
        return {
            "incidence": rest if incidence is None else incidence,
            "latency": latency,
            "shape": shape if column is None else f"C({quote(column)})",
        }

    def problem(self, outcome: Outcome, covariates: Covariates) -> Problem:
        baseline, structure = self.form, resolve_structure(self.structure)
        prior, term = CurePrior.of(self.cure_prior), self._term(outcome)
        if term < outcome.end.max():  # follow-up after the term carries no information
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

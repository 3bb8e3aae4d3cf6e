"""Fitting a model whose incidence is learned, from the first fold to the result."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from curemix.data.folds import deal
from curemix.errors import InputError
from curemix.fitting import fallback, imputation
from curemix.fitting.alternation import Round, Rows, alternate, one_round
from curemix.fitting.learned_tail import (
    ByTail,
    fair_value,
    rescaled,
    tail_of,
    train_and_choose_tail,
)
from curemix.fitting.problem import Problem
from curemix.fitting.regression import TAILS, measure_uncertainty, solve, solve_both_tails
from curemix.fitting.result import Fit, TailOption
from curemix.incidence.fitted import LearnedIncidence
from curemix.incidence.learner import Learner
from curemix.incidence.learners import Auto, resolve_learner
from curemix.incidence.learners.auto import FOREST
from curemix.prediction.curves import Curves

MOST_FEATURES = 5000
_FOLDS = 5
_TUNING_ROWS = 3000
# With this many rows and events, half of them are plenty to validate on.
_TWO_FOLD_ROWS, _TWO_FOLD_EVENTS = 40_000, 1000


def fit_learner(
    problem: Problem,
    choice: Any,
    imputing: bool,
    names: tuple[str, ...],
    seed: int | None,
    earlier: Fit | None = None,
) -> Fit:
    """Fit with a learner; with ``earlier``, at the settings and the tail which that fit chose."""
    learner = resolve_learner(choice)
    if len(names) > MOST_FEATURES:
        raise InputError(
            f"A learner takes at most {MOST_FEATURES:,} incidence columns, not {len(names):,}. "
            "Use learner='logit' with penalty='lasso'."
        )
    if imputing and isinstance(learner, Auto):
        raise InputError("learner='auto' chooses by the likelihood: use training='likelihood'.")
    if earlier is not None and names:
        learner = replace(learner, **dict(earlier.settings))
    rng = np.random.default_rng(seed)
    event = problem.outcome.event
    plenty = len(event) > _TWO_FOLD_ROWS and min(event.sum(), (~event).sum()) > _TWO_FOLD_EVENTS
    folds = imputation.FOLDS if imputing else 2 if plenty else _FOLDS
    both_tails = problem.has_tail and earlier is None
    with np.errstate(all="ignore"):
        rows = _dealt(problem, names, folds, rng)
        return _finish(rows, *_Training(rows, both_tails, rng).run(learner, imputing))


@dataclass
class _Training:
    """Some rows and their logit fits. Training also gives the fits under the other tails."""

    rows: Rows
    both_tails: bool
    rng: np.random.Generator

    def __post_init__(self) -> None:
        problem = self.rows.problem
        features = problem.covariates.incidence
        self.has_logit = features.shape[1] <= min(problem.outcome.event.sum() / 2, 300)
        columns = fallback.logit_columns(features) if self.has_logit else slice(0)
        problem = problem.with_incidence(features[:, columns])
        self.logits = (
            solve_both_tails(problem) if self.both_tails else {problem.tail: solve(problem)}
        )
        self.logit = self.logits[tail_of(self.rows, self.logits)]
        self.witness = "the logit" if self.logit.surface.problem.tail == "exponential" else None

    def run(self, learner: Learner, imputing: bool) -> tuple[Round, ByTail]:
        rows = self.rows
        if self.has_logit and (learner == fallback.FALLBACK or not rows.names):
            return fallback.as_round(rows, self.logit), self.logits
        if imputing:
            tail = self.logit.surface.problem.tail
            return self._with_other_tails(imputation.impute(rows, learner, tail, self.rng))
        if not isinstance(learner, Auto) or learner.weights:
            return self._train(learner)
        champion: tuple[Round, ByTail] | None = None
        if self.has_logit:
            champion = fallback.as_round(rows, self.logit), self.logits
        for rung in learner.rungs():
            challenger = self._train(rung)
            if champion is not None:
                winner = fallback.judge(rows, champion[0], challenger[0])
                kept = winner.solution is champion[0].solution
                challenger = winner, (champion if kept else challenger)[1]
            champion = challenger
        assert champion is not None
        if self.has_logit:
            return champion
        note = "There are too few events for a plain logit in these columns, so none was tried."
        return replace(champion[0], notes=(*champion[0].notes, note)), champion[1]

    def _train(self, learner: Learner) -> tuple[Round, ByTail]:
        many = len(self.rows.fold) > 2 * _TUNING_ROWS
        return self._after_pilot(learner) if many else self._directly(learner)

    def _directly(self, learner: Learner) -> tuple[Round, ByTail]:
        rows = self.rows
        if rows.problem.tail or not self.both_tails:
            return self._with_other_tails(alternate(rows, learner, self.logit))
        if not self.witness and isinstance(learner, Auto) and FOREST in learner.members:
            # Of all the members, a forest is the least able to mimic a long tail.
            self._directly(FOREST)
        last, others = train_and_choose_tail(rows, learner, self.logits, self.witness)
        if last.tail == "exponential" and not self.witness:
            self.witness = f"a {learner.label}" if learner == FOREST else "the simpler learners"
        return last, others

    def _after_pilot(self, learner: Learner) -> tuple[Round, ByTail]:
        """Tune and alternate on a few thousand rows; one round on them all then does the rest."""
        rows = self.rows
        pilot = _Training(_some(rows, self.rng), self.both_tails, self.rng)._directly(learner)[0]
        guess = pilot.train().logit(rows.problem.covariates.incidence)
        starts = {t: rescaled(rows, guess, pilot.solution, fit) for t, fit in self.logits.items()}
        tail = pilot.tail if pilot.tail == "exponential" else tail_of(rows, starts)
        last = one_round(rows, pilot.learner.for_more_rows(learner), starts[tail])
        return self._with_other_tails(last)

    def _with_other_tails(self, last: Round) -> tuple[Round, ByTail]:
        others = {tail: fit for tail, fit in self.logits.items() if tail != last.tail}
        return last, {
            t: rescaled(self.rows, last.held_out, last.solution, others[t]) for t in others
        }


def _dealt(problem: Problem, names: tuple[str, ...], count: int, rng: np.random.Generator) -> Rows:
    folds = deal(problem.outcome, problem.covariates.row_keys, count, rng)
    fold = np.unique(folds.fold, return_inverse=True)[1]
    if len(fold) < 2 * count or problem.outcome.event[folds.rows].sum() < 2:
        raise InputError(
            "There are too few distinct rows or events to validate a learner on. "
            "Use learner='logit'."
        )
    return Rows(problem.take(folds.rows, folds.weights), fold, int(rng.integers(2**31)), names)


def _some(rows: Rows, rng: np.random.Generator) -> Rows:
    """A weighted subsample that is half events, if there are that many."""
    outcome = rows.problem.outcome
    size = max(_TUNING_ROWS, len(outcome) // 80)
    kin = np.where(outcome.event, outcome.event.sum(), (~outcome.event).sum())
    chance = np.minimum(0.5 * size / kin, 1.0)
    some = np.flatnonzero(rng.random(len(outcome)) < chance)
    weights = outcome.weights[some] / chance[some]
    problem = rows.problem.take(some, weights / weights.mean())
    return replace(rows, problem=problem, fold=rng.permutation(len(some)) % _FOLDS)


def _finish(rows: Rows, last: Round, others: ByTail) -> Fit:
    problem, solution = rows.problem, last.solution
    curves = Curves(LearnedIncidence(last.train()), solution.curves.latency, problem.structure)
    cure = float(np.average(curves.cure(problem.covariates), weights=problem.outcome.weights))
    options = {
        t: TailOption(str(t), fair_value(fit), fit.cure_fraction) for t, fit in others.items()
    }
    own = options[last.tail].log_likelihood if last.tail in options else last.value
    options[last.tail] = TailOption(str(last.tail), own, cure)
    uncertainty = measure_uncertainty(solution, covariance=False)
    flat = uncertainty.flat[len(solution.curves.incidence.parameters) :]
    return Fit(
        curves,
        last.value,
        solution.optimum.converged and last.settled,
        replace(uncertainty, flat=flat[:, np.linalg.norm(flat, axis=0) > 1e-3]),
        cure,
        tails=tuple(options[tail] for tail in TAILS) if len(options) > 1 else (),
        settings=tuple(last.learner.settings().items()) if rows.names else (),
        notes=last.notes or ((last.learner.describe(),) if rows.names else ()),
    )

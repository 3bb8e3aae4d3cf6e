"""The paper's way to train a learner: EM, with the missing cure labels drawn at random."""

from dataclasses import replace

import numpy as np
from scipy import special

from curemix.arrays import Floats
from curemix.core.likelihood import IncidenceLikelihood
from curemix.core.structure import NoCure
from curemix.data.subjects import Subjects
from curemix.errors import InputError
from curemix.fitting.learned.alternation import Round, Rows
from curemix.fitting.problem import Problem
from curemix.fitting.search import Solution, solve
from curemix.incidence.fitted import Score
from curemix.incidence.mean_cure import level_to
from curemix.learners.fitted_scores import Blend, Calibrated, blend
from curemix.learners.learner import Learner
from curemix.learners.platt import calibrate
from curemix.learners.task import Labels, RowLikelihood, Task

FOLDS = 10
_DRAWS = 5
_MOST_ROUNDS = 30
_TOLERANCE = 1e-3


def impute(rows: Rows, learner: Learner, rng: np.random.Generator) -> Round:
    """From w = δ: draw labels, average the classifiers, refit the latency, update w, and repeat."""
    problem = rows.problem
    if not problem.is_plain:
        raise InputError(
            "training='imputation' needs the mixture structure, without entry= or "
            "expected_hazard=. Use training='likelihood', which takes them all."
        )
    features, weights = problem.covariates.incidence, problem.outcome.weights
    uncured = problem.outcome.event.astype(float)

    def task(labels: RowLikelihood, seed: int) -> Task:
        return Task(features, weights, rows.fold, labels, np.zeros(len(weights)), seed, rows.names)

    if len(list(learner.grid())) > 1 or learner.stopped_early:
        learner = learner.search(task(Labels(uncured), rows.seed)).learner
    counts = problem.outcome.subjects.counts.round().astype(int)
    even, last = np.full(_DRAWS, 1 / _DRAWS), np.array(np.inf)
    latency = _weighted_latency(problem, uncured, None)
    for _ in range(_MOST_ROUNDS):
        draws = [
            task(Labels(rng.binomial(counts, uncured) / counts), int(rng.integers(2**31)))
            for _ in range(_DRAWS)
        ]
        score: Score = Blend(tuple(_classifier(learner, draw) for draw in draws), even)
        logits, shift = score.logit(features), 0.0
        if problem.hold is not None:
            shift = level_to(problem.hold.cure, "logit", logits, weights)
            score, logits = Calibrated(score, shift, 1.0), logits + shift
        latency = _weighted_latency(problem, uncured, latency)
        likelihood = _likelihood(problem, latency)
        uncured = likelihood.uncured(logits)
        # Each row's π jitters with the draws for ever, so it is the means that must settle.
        slopes = latency.curves.latency.parameters[: problem.covariates.latency.shape[1]]
        means = np.average([special.expit(logits), uncured], axis=1, weights=weights)
        now = np.concatenate([means, slopes])
        if settled := bool(((now - last) ** 2).sum() < _TOLERANCE):
            break
        last = now
    held_out = blend(np.array([_held_out(learner, draw) for draw in draws]), even) + shift
    value = float(likelihood.values(held_out) @ weights)
    return Round(learner, held_out, latency, value, lambda: score, settled=settled)


def _classifier(learner: Learner, task: Task) -> Score:
    if not learner.needs_platt:
        return learner.train(task)
    tuned = learner.tune(task)
    return calibrate(task, tuned.held_out, doubt=10.0).of(tuned.trained(task))


def _held_out(learner: Learner, task: Task) -> Floats:
    logits = learner.tune(task).held_out
    return calibrate(task, logits, doubt=10.0)(logits) if learner.needs_platt else logits


def _weighted_latency(problem: Problem, uncured: Floats, last: Solution | None) -> Solution:
    """The M-step: a fit with no cure and weights w, which is Cox's with log w as an offset."""
    outcome = replace(problem.outcome, subjects=Subjects(problem.outcome.weights * uncured))
    return solve(
        replace(problem, outcome=outcome, structure=NoCure(), hold=None),
        last.curves if last else None,
    )


def _likelihood(problem: Problem, latency: Solution) -> IncidenceLikelihood:
    without_cure = latency.surface.incidence_likelihood(latency.optimum.point)
    return replace(without_cure, structure=problem.structure)

"""Training a learner of the incidence, with the latency refitted in turn.

That is done on the observed likelihood, or by EM with multiple imputation of who is uncured.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from curemix.arrays import Floats, Ints
from curemix.data.subjects import Subjects
from curemix.data.subsamples import deal, evenly
from curemix.errors import InputError
from curemix.fitting.newton import FLAT_INFORMATION, Penalised, maximise
from curemix.fitting.problem import Problem
from curemix.fitting.search import Solution, solve
from curemix.fitting.surface import Surface
from curemix.learners.fitted_scores import Blend, Calibrated, blend, calibrate
from curemix.learners.learner import Learner, tuned_on_enough
from curemix.learners.task import Labels, RowLikelihood, Task
from curemix.likelihood.incidence import LinearIncidence, Score, level_to
from curemix.likelihood.notes import Note
from curemix.likelihood.structure import NoCure

# The range in which a ridge's prior variance is sought, and the most updates in which to find it.
_RIDGE_VARIANCES, _RIDGE_UPDATES = (1e-4, 100.0), 25
# The most alternations between a learner and the latency. Only the first few tune the learner.
_MOST_ALTERNATIONS, _TUNED_ALTERNATIONS = 12, 2
# A learner whose rows' weights would move by less than this share would learn the same again.
_UNMOVED = 0.02
# Training by imputation averages over this many draws of who is uncured, in each round of EM.
IMPUTATION_DRAWS = 5
# EM stops when its squared change falls below this, or after so many rounds.
_EM_TOLERANCE, _MOST_EM_ROUNDS = 1e-3, 30


def shrink(surface: Surface, point: Floats) -> tuple[Solution, float]:
    """The posterior mode, valued by its plain likelihood, and the incidence's prior variance.

    The incidence has a ridge. The latency has Zellner's g-prior, which no choice of reference
    level changes. MacKay's updates maximise the marginal likelihood in each variance.
    """
    problem = surface.problem
    columns, subjects = problem.covariates.latency, problem.outcome.subjects
    centred = columns - subjects.mean(columns)
    shapes = np.zeros((2, surface.size, surface.size))
    incidence, latency = surface.slopes(0), surface.slopes(1)
    shapes[0, incidence, incidence] = np.eye(problem.covariates.incidence.shape[1])
    shapes[1, latency, latency] = centred.T * subjects.weights @ centred / subjects.weights.sum()
    # Sampling weights hold less information than as many subjects would.
    shapes *= subjects.design_effect
    counts = np.array([part.stop - part.start for part in (incidence, latency)])
    variances = np.ones(2)
    for _ in range(_RIDGE_UPDATES):
        posterior, used = Penalised(surface, np.tensordot(1 / variances, shapes, 1)), variances
        mode = maximise(posterior, point, 1e-6)
        point, slopes = mode.point, mode.point[: surface.size]
        if not mode.quadratic.finite:
            break
        information = mode.quadratic.information + FLAT_INFORMATION * np.eye(surface.size)
        covariance = np.linalg.inv(information)
        freedom = np.maximum(counts - (shapes * covariance).sum(axis=(1, 2)) / variances, 1e-9)
        variances = np.clip(shapes @ slopes @ slopes / freedom, *_RIDGE_VARIANCES)
        if (np.abs(np.log(variances / used)) * np.sqrt(freedom)).max() < 0.03:
            break
    plain = replace(mode.quadratic, value=mode.quadratic.value + posterior.penalty(point)[0])
    variance = float(used[0] / subjects.design_effect)
    return Solution(surface, replace(mode, quadratic=plain)), variance


@dataclass(frozen=True)
class Rows:
    """A problem whose rows have been dealt into folds."""

    problem: Problem
    fold: Ints
    seed: int
    names: tuple[str, ...] = ()
    shrinks_latency: bool = False

    @classmethod
    def dealt(cls, problem: Problem, count: int, rng: np.random.Generator) -> Self:
        """In so many folds, with copies of a row merged."""
        folds = deal(problem.outcome, problem.covariates.row_keys, count, rng)
        fold = np.unique(folds.fold, return_inverse=True)[1]
        return cls(problem.take(folds.rows, folds.weights), fold, int(rng.integers(2**31)))

    def task(self, solution: Solution) -> Task:
        """What a learner sees, at this solution's latency and logits."""
        return self.task_of(solution.likelihood(), solution.logits, self.seed)

    def task_of(self, likelihood: RowLikelihood, logits: Floats, seed: int) -> Task:
        features, weights = self.problem.covariates.incidence, self.problem.outcome.weights
        return Task(features, weights, self.fold, likelihood, logits, seed, self.names)


@dataclass(frozen=True)
class Round:
    """Where training stands: a tuned learner, and the latency that suits its held-out logits.

    Attributes
    ----------
    value
        The out-of-fold log-likelihood.
    train
        Fits the learner to all rows. Only the last round needs that.
    moved
        How far its solution is from the one that the learner was given, by `movement`.
    """

    learner: Learner
    held_out: Floats
    solution: Solution
    value: float
    train: Callable[[], Score]
    notes: tuple[Note, ...] = ()
    settled: bool = True
    moved: float = 0.0


def refit_latency(rows: Rows, logits: Floats, last: Solution) -> Solution:
    """Maximise over the latency, and over a constant added to these logits."""
    features = rows.problem.covariates.incidence
    problem = rows.problem.with_incidence(features[:, :0], logits)
    plain = solve(problem, replace(last.curves, incidence=LinearIncidence("logit", np.zeros(1))))
    return shrink(plain.surface, plain.optimum.point)[0] if rows.shrinks_latency else plain


def alternate(rows: Rows, learner: Learner, *starts: Solution) -> Round:
    """Take turns until the weights settle or the out-of-fold likelihood stops rising."""
    top = max((one_round(rows, learner, start) for start in starts), key=lambda one: one.value)
    for number in range(1, _MOST_ALTERNATIONS):
        if top.moved < _UNMOVED:
            return top
        tried = learner if number < _TUNED_ALTERNATIONS else top.learner
        again = one_round(rows, tried, top.solution)
        gain = again.value - top.value
        if gain > 0:
            top = again
        if gain < 0.5 + 1e-3 * len(rows.fold):
            return top
    return replace(top, settled=False)


def one_round(rows: Rows, learner: Learner, last: Solution) -> Round:
    task = rows.task(last)
    tuned = tuned_on_enough(learner, task)
    line = calibrate(task, tuned.held_out)
    solution = refit_latency(rows, line(tuned.held_out), last)

    def train() -> Score:
        return _levelled(line.of(tuned.trained(task)), task, solution)

    value, moved = solution.optimum.value, movement(task, rows.task(solution))
    return Round(tuned.learner, solution.logits, solution, value, train, tuned.notes, moved=moved)


def movement(before: Task, after: Task) -> float:
    """The change in EM's weights, as a share of them all. It is all that a learner would notice."""
    old, new = before.labels()[1], after.labels()[1]
    return float(np.abs(new - old).sum() / old.sum())


def held_anew(rows: Rows, trained: Round) -> Round | None:
    """The same learner with its cure fraction held elsewhere, unless it should be trained again."""
    solution = refit_latency(rows, trained.held_out, trained.solution)
    task = rows.task(solution)
    if not movement(rows.task(trained.solution), task) < _UNMOVED:
        return None

    def train() -> Score:
        return _levelled(Calibrated(trained.train(), 0.0, 1.0), task, solution)

    value = solution.optimum.value
    return replace(trained, held_out=solution.logits, solution=solution, value=value, train=train)


def _levelled(score: Calibrated, task: Task, solution: Solution) -> Calibrated:
    """Shift the fit to all rows until its mean is the held-out one, which the likelihood set."""
    some = evenly(np.arange(len(task.weights)), 50_000)
    logits, weights = score.logit(task.features[some]), task.weights[some]
    target = np.average(special.expit(-solution.logits[some]), weights=weights)
    shift = level_to(float(np.clip(target, 1e-12, 1 - 1e-12)), "logit", logits, weights)
    return replace(score, constant=score.constant + shift)


def impute(rows: Rows, learner: Learner, rng: np.random.Generator) -> Round:
    """EM with multiple imputation.

    Each row's probability w of being uncured starts as its event indicator. Draw labels from w,
    average the classifiers that they train, refit the latency, update w, and repeat.
    """
    problem = rows.problem
    if not problem.is_plain:
        raise InputError(
            "training='imputation' needs the mixture structure, without entry= or "
            "expected_hazard=. Use training='likelihood', which takes them all."
        )
    features, weights = problem.covariates.incidence, problem.outcome.weights
    uncured, zeros = problem.outcome.event.astype(float), np.zeros(len(weights))
    if len(list(learner.grid())) > 1 or learner.stopped_early:
        learner = learner.search(rows.task_of(Labels(uncured), zeros, rows.seed)).learner
    counts = problem.outcome.subjects.counts.round().astype(int)
    even, last = np.full(IMPUTATION_DRAWS, 1 / IMPUTATION_DRAWS), np.array(np.inf)
    latency = _weighted_latency(problem, uncured, None)
    for _ in range(_MOST_EM_ROUNDS):
        labels = (Labels(rng.binomial(counts, uncured) / counts) for _ in even)
        draws = [rows.task_of(one, zeros, int(rng.integers(2**31))) for one in labels]
        score: Score = Blend(tuple(_classifier(learner, draw) for draw in draws), even)
        logits, shift = score.logit(features), 0.0
        if problem.hold is not None:
            shift = level_to(problem.hold.cure, "logit", logits, weights)
            score, logits = Calibrated(score, shift, 1.0), logits + shift
        latency = _weighted_latency(problem, uncured, latency)
        likelihood = replace(latency.likelihood(), structure=problem.structure)
        uncured = likelihood.uncured(logits)
        # Each row's π jitters with the draws for ever, so it is the means that must settle.
        slopes = latency.curves.latency.parameters[: problem.covariates.latency.shape[1]]
        means = np.average([special.expit(logits), uncured], axis=1, weights=weights)
        now = np.concatenate([means, slopes])
        if settled := bool(((now - last) ** 2).sum() < _EM_TOLERANCE):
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
    without_cure = replace(problem, outcome=outcome, structure=NoCure(), hold=None)
    return solve(without_cure, last.curves if last else None)

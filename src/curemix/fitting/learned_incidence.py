"""Fitting a model whose incidence is learned, with the latency refitted in turn.

The learner is trained on the observed likelihood (`alternate`), or by EM with multiple imputation
of who is uncured (`impute`). `LearnerFitter` runs either, from the first fold to the result.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np
from scipy import special
from scipy.linalg import lapack

from curemix.arrays import Floats, Ints
from curemix.constants import (
    CALIBRATION_OPTIMISM,
    IMPUTATION_DRAWS,
    IMPUTATION_FOLDS,
    LEARNER_FOLDS,
    LEARNER_TUNING_ROWS,
)
from curemix.data.encoding import Encoder
from curemix.data.subjects import Subjects
from curemix.data.subsamples import at_random, deal, evenly
from curemix.errors import InputError
from curemix.fitting.newton import FLAT_INFORMATION, Penalised, maximise
from curemix.fitting.problem import Problem
from curemix.fitting.result import Fit, Fitter, RecodedProblem, learned_fit, measure_uncertainty
from curemix.fitting.search import Solution, build_surface, solve
from curemix.fitting.surface import Surface
from curemix.learners import Auto, Linear
from curemix.learners.auto import pruned
from curemix.learners.bases import Columns
from curemix.learners.fitted_scores import BasisScore, Blend, Calibrated, blend, calibrate
from curemix.learners.learner import Learner, tuned_on_enough
from curemix.learners.task import Labels, RowLikelihood, Task, kept_as_numbers, paired_gain
from curemix.likelihood.curves import Curves
from curemix.likelihood.incidence import LearnedIncidence, LinearIncidence, Score, level_to
from curemix.likelihood.notes import Note, subsample_notes
from curemix.likelihood.protocols import Tail
from curemix.likelihood.structure import NoCure

# The range in which a ridge's prior variance is sought, and the most updates in which to find it.
_RIDGE_VARIANCES, _RIDGE_UPDATES = (1e-4, 100.0), 25
# The most alternations between a learner and the latency. Only the first tunes the learner.
_MOST_ALTERNATIONS = 12
# A learner is not trained again if EM's row weights would change by less than this share.
_UNMOVED = 0.02
# EM stops when its squared change falls below this, or after so many rounds.
_EM_TOLERANCE, _MOST_EM_ROUNDS = 1e-3, 30

# The simplest learner, towards which the others are shrunk.
_RIDGE = Auto((Linear(),), (1.0,))
# A learner refuses more columns than this, which would take it too long.
MOST_LEARNER_FEATURES = 5000
# With this many rows and events, half of them are plenty to validate on.
_TWO_FOLD_ROWS, _TWO_FOLD_EVENTS = 40_000, 1000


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
    for _ in range(1, _MOST_ALTERNATIONS):
        if top.moved < _UNMOVED:
            return top
        again = one_round(rows, top.learner, top.solution)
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


def with_new_hold(rows: Rows, trained: Round) -> Round | None:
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
    # Labels make sense only if a censored row's one unknown is whether it is cured.
    if not problem.structure.is_mixture or set(problem.outcome.special) - {"upper"}:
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


def _logit_columns(features: Floats) -> Ints | slice:
    """A linearly independent set of features. A redundant one would set off a search for modes."""
    count = features.shape[1]
    # The earlier ones are favoured, so that rounding does not choose among equals.
    favour = np.linspace(1, 0.5, count)
    gram = features.T @ features * np.outer(favour, favour) / len(features)
    _, pivots, rank, _ = lapack.dpstrf(gram, tol=1e-11)
    return np.sort(pivots[:rank] - 1) if rank < count else slice(None)


def _ridge_logit(rows: Rows, logit: Solution) -> Round:
    """The logit with both parts shrunk, in one joint fit."""
    features, curves = rows.problem.covariates.incidence, logit.curves
    slopes = np.zeros(features.shape[1])
    slopes[_logit_columns(features)] = curves.incidence.slopes
    surface = build_surface(rows.problem)
    start = surface.point_of(replace(curves, incidence=curves.incidence.with_slopes(slopes)))
    return _as_round(rows, *shrink(surface, start))


def _as_round(rows: Rows, logit: Solution, variance: float = 1.0) -> Round:
    """A logit in a learner's form. Its slopes have this prior variance, if it has any."""
    task = rows.task(logit)
    ridge = Linear(variance).ridge(task)
    held_out = logit.logits + ridge.held_out - ridge.logits
    constant, *slopes = logit.curves.incidence.parameters
    score = BasisScore(float(constant), (Columns(),), (np.array(slopes),))
    return Round(_RIDGE, held_out, logit, task.total(held_out), lambda: score)


def stein_share(gain: float, error: float) -> float:
    """The positive-part James–Stein factor: 0 up to one standard error, and 3/4 at two."""
    return 1 - (error / gain) ** 2 if gain > error else 0.0


class SteinAverage:
    """The models so far, each with a latency of its own, and their shares of the prediction."""

    def __init__(self, rows: Rows, simplest: Round) -> None:
        self._rows, self._rounds, self._shares = rows, [simplest], np.ones(1)
        self._values = self._held_out_values(simplest)
        self._gains: list[Note] = []

    @property
    def leader(self) -> Round:
        """The model with the best out-of-fold likelihood."""
        return max(self._rounds, key=lambda one: one.value)

    def add(self, flexible: Round, member: Learner | None) -> None:
        """Move towards a more flexible model, as far as its out-of-fold gain is beyond doubt."""
        subjects = self._rows.problem.outcome.subjects
        optimism = CALIBRATION_OPTIMISM * subjects.design_effect
        values = self._held_out_values(flexible) - optimism / subjects.weights.sum()
        gain, error = paired_gain(values, self._values, subjects)
        share = stein_share(gain, error)
        self._rounds.append(flexible)
        self._shares = np.append((1 - share) * self._shares, share)
        self._values = np.logaddexp(np.log(1 - share) + self._values, np.log(share) + values)
        facts = {"model": member, "gain": gain, "error": error, "share": share}
        self._gains.append(Note("gain", facts))

    def result(self) -> Round:
        """The mean of their probabilities, with a latency fitted to it."""
        shares = pruned(self._shares)
        rounds = [one for one, share in zip(self._rounds, shares, strict=True) if share]
        shares = shares[shares > 0]
        mean, learner = rounds[shares.argmax()], _flattened(rounds, shares)
        if len(rounds) > 1:
            logits = blend(np.array([one.held_out for one in rounds]), shares)
            solution = refit_latency(self._rows, logits, mean.solution)
            value, settled = solution.optimum.value, mean.settled

            def train() -> Blend:
                return Blend(tuple(one.train() for one in rounds), shares)

            mean = Round(learner, solution.logits, solution, value, train, settled=settled)
        details = [note for one in rounds for note in one.notes if note.topic != "blend"]
        once = [note for k, note in enumerate(details) if note not in details[:k]]
        return replace(mean, learner=learner, notes=(learner.note(), *once, *self._gains))

    def _held_out_values(self, one: Round) -> Floats:
        return self._rows.task(one.solution).likelihood.values(one.held_out)


def _flattened(rounds: list[Round], shares: Floats) -> Auto:
    """One blend that names each learner once, the heaviest first."""
    parts = [
        (member, share * weight)
        for one, share in zip(rounds, shares, strict=True)
        for member, weight in one.learner.parts()
    ]
    members, weights = zip(*parts, strict=True)
    totals = np.bincount([members.index(one) for one in members], weights)
    kept = [k for k in np.argsort(-totals, kind="stable") if totals[k]]
    return Auto(tuple(members[k] for k in kept), tuple(totals[kept]))


class LearnerFitter(Fitter):
    """Tunes and trains a learner, or trains it at the settings of an ``earlier`` fit."""

    def __init__(
        self,
        problem: Problem,
        learner: Learner,
        encoder: Encoder,
        seed: int | None,
        earlier: Fit | None,
        imputing: bool,
    ) -> None:
        encoder = replace(encoder, incidence=kept_as_numbers(encoder.incidence, learner.directions))
        learned = np.ones(problem.covariates.incidence.shape[1], dtype=bool)
        self._recoded = RecodedProblem.of(problem, encoder, [learned])
        names = self._recoded.incidence.names
        if len(names) > MOST_LEARNER_FEATURES:
            raise InputError(
                f"A learner takes at most {MOST_LEARNER_FEATURES:,} incidence columns, not "
                f"{len(names):,}. Use learner='logit' with penalty='lasso'."
            )
        if imputing and isinstance(learner, Auto):
            raise InputError("learner='auto' chooses by the likelihood: use training='likelihood'.")
        if isinstance(learner, Auto) and any(one.directions for one in learner.members):
            raise InputError("An ensemble cannot keep monotone=. Give that learner by itself.")
        self._learner = replace(learner, **dict(earlier.settings)) if earlier and names else learner
        self._seed, self._imputing = seed, imputing
        self._trained: dict[Tail, tuple[Rows, Round]] = {}

    def regression(self, problem: Problem) -> Problem | None:
        return _logit_problem(self._recoded.problem)

    def _fit(self, problem: Problem, start: Curves | None) -> Fit:
        problem = replace(problem, covariates=self._recoded.problem.covariates)
        if problem.imposed_tail in self._trained and not self._imputing:
            rows, trained = self._trained[problem.imposed_tail]
            rows = replace(rows, problem=replace(rows.problem, hold=problem.hold))
            with np.errstate(all="ignore"):
                if self._learner != _RIDGE and (held := with_new_hold(rows, trained)):
                    return self._recoded.restore(_finish(problem, rows, held))
        event, rng = problem.outcome.event, np.random.default_rng(self._seed)
        rarer = min(event.sum(), (~event).sum())
        plenty = len(event) > _TWO_FOLD_ROWS and rarer > _TWO_FOLD_EVENTS
        folds = IMPUTATION_FOLDS if self._imputing else 2 if plenty else LEARNER_FOLDS
        rows = Rows.dealt(problem, folds, rng)
        if len(rows.fold) < 2 * folds or rows.problem.outcome.event.sum() < 2:
            raise InputError(
                "There are too few distinct rows or events to validate a learner on. "
                "Use learner='logit'."
            )
        return self._train(problem, rows, rng)[0]

    def fit_in_folds(self, problem: Problem, fold: Ints) -> tuple[Fit, Floats]:
        problem = replace(problem, covariates=self._recoded.problem.covariates)
        rng = np.random.default_rng(self._seed)
        return self._train(problem, Rows(problem, fold, int(rng.integers(2**31))), rng)

    def _train(self, problem: Problem, rows: Rows, rng: np.random.Generator) -> tuple[Fit, Floats]:
        shrinks = isinstance(self._learner, Auto) and rows.problem.baseline.maximises_likelihood
        names = self._recoded.incidence.names
        rows = replace(rows, names=names, shrinks_latency=shrinks and bool(names))
        with np.errstate(all="ignore"):
            last = _Training(rows, rng).run(self._learner, self._imputing)
            last = replace(last, train=cache(last.train))
            fit = _finish(problem, rows, last)
        self._trained[problem.imposed_tail] = rows, last
        return self._recoded.restore(fit), special.expit(last.held_out)


def _logit_problem(problem: Problem) -> Problem | None:
    """The plain logit in these columns, if there are events enough for one."""
    features = problem.covariates.incidence
    if not problem.bears(features.shape[1]):
        return None
    return problem.with_incidence(features[:, _logit_columns(features)])


class _Training:
    """Some rows, and the logit fit that training starts from."""

    def __init__(self, rows: Rows, rng: np.random.Generator) -> None:
        self.rows, self.rng, problem = rows, rng, rows.problem
        plain = _logit_problem(problem)
        self.has_logit = plain is not None
        plain = plain or problem.with_incidence(problem.covariates.incidence[:, :0])
        self.logit = self.start = solve(plain)
        self.has_long_tail = problem.tail == "exponential" and problem.hold is None
        if self.has_long_tail:
            # A logit of the wrong form finds few cured under this tail, and would mislead.
            self.start = solve(replace(plain, tail="zero"))

    def run(self, learner: Learner, imputing: bool) -> Round:
        rows = self.rows
        if not rows.names:
            return _as_round(rows, self.logit)
        if imputing:
            return impute(rows, learner, self.rng)
        if learner == _RIDGE:
            return self._ridge()
        if not isinstance(learner, Auto) or learner.weights:
            return self._train(learner)
        average = SteinAverage(rows, self._ridge())
        for member in learner.members:
            if member.is_formula:
                average.add(self._train(member), member)
        average.add(self._train(learner, average.leader.solution), None)
        return average.result()

    def _ridge(self) -> Round:
        if self.has_logit and self.rows.shrinks_latency:
            return _ridge_logit(self.rows, self.logit)
        return self._train(_RIDGE)

    def _train(self, learner: Learner, leader: Solution | None = None) -> Round:
        """Of many rows, tune and alternate on a few thousand, then do one round on them all."""
        rows = self.rows
        if len(rows.fold) <= 2 * LEARNER_TUNING_ROWS:
            starts = [leader or self.start]
            if leader and self.has_long_tail:
                # Under a long tail either start can stall, so both are tried.
                starts.append(self.start)
            return alternate(rows, learner, *starts)
        some = self._pilot
        pilot = alternate(some.rows, learner, some.start)
        if not some.has_long_tail:  # the next learner goes on from here
            some.start = pilot.solution
        start, logit = self.start, some.logit.optimum.value - len(rows.names)
        if self.has_long_tail or not some.has_logit or pilot.value > logit:
            guess = pilot.train().logit(rows.problem.covariates.incidence)
            start = self._from(guess, pilot.solution)
        return one_round(rows, pilot.learner.for_more_rows(learner), start)

    @cached_property
    def _pilot(self) -> "_Training":
        """On a weighted subsample that is half events, if there are that many."""
        outcome, rng = self.rows.problem.outcome, self.rng
        size = max(LEARNER_TUNING_ROWS, len(outcome) // 80)
        some, weights = at_random(outcome, size, rng, np.ones(len(outcome)))
        problem = self.rows.problem.take(some, weights / weights.mean())
        fold = rng.permutation(len(some)) % LEARNER_FOLDS
        return _Training(replace(self.rows, problem=problem, fold=fold), rng)

    def _from(self, logits: Floats, near: Solution) -> Solution:
        """A fit of a line in these logits, or the logit if that is better by AIC."""
        centre, spread = logits.mean(), max(logits.std(), 1e-3)
        start = replace(near.curves, incidence=LinearIncidence("logit", np.array([centre, spread])))
        line = solve(self.rows.problem.with_incidence((logits[:, None] - centre) / spread), start)
        return max(line, self.start, key=lambda one: one.optimum.value - one.surface.size)


def _finish(problem: Problem, rows: Rows, last: Round) -> Fit:
    """``problem`` has the rows in the user's order."""
    solution = last.solution
    curves = Curves(LearnedIncidence(last.train()), solution.curves.latency, problem.structure)
    flat = measure_uncertainty(solution, covariance=False).flat
    flat = flat[len(solution.curves.incidence.parameters) :]
    settled = solution.optimum.converged and last.settled
    fit = learned_fit(problem, curves, last.value, settled, flat)
    if not rows.names:  # there was nothing to learn from
        return fit
    caps = {one.label: one.enough_rows for one, _ in last.learner.parts()}
    notes = last.notes or (Note("learner", {"learner": last.learner}),)
    notes += subsample_notes(caps, len(rows.fold))
    if rows.shrinks_latency and problem.covariates.latency.shape[1]:
        notes += (Note("shrunk_latency"),)
    return replace(fit, settings=tuple(last.learner.settings().items()), notes=notes)

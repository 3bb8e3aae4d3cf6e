"""Fitting a model whose latency is learned: smooth and boosted hazards, and their average.

Given the latency, the uncured have their events at rate 1 on the clock of their own cumulative
hazard. So the incidence is fitted on that clock, by whatever would fit it otherwise.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
from scipy import optimize, special

from curemix.arrays import Floats, Ints
from curemix.constants import FEWEST_TIMING_EVENTS, HAZARD_STACKING_PRIOR_ROWS, TIMING_FOLDS
from curemix.data.encoding import Encoder, Encoding
from curemix.data.level_coding import Recoded, recode
from curemix.data.rounding import Rounding
from curemix.data.subsamples import case_control, slices
from curemix.errors import InputError, look_up
from curemix.fitting.latency import BASELINES, learned
from curemix.fitting.latency.learned import MEMBERS, CellSurvival, HazardTask, Learned, WholeModel
from curemix.fitting.latency.smooth_hazard import learn_smooth, smooth_baseline
from curemix.fitting.learned_incidence import Rows
from curemix.fitting.problem import Hold, Problem
from curemix.fitting.result import Fit, Fitter, learned_fit
from curemix.fitting.search import solve
from curemix.learners.bases import Products
from curemix.learners.task import Directions, kept_as_numbers, signs_of
from curemix.learners.trees import XGBoost, grown_trees, start_booster, tree_score
from curemix.likelihood.curves import Curves
from curemix.likelihood.incidence import LearnedIncidence, NobodyCured
from curemix.likelihood.notes import Note, subsample_notes
from curemix.likelihood.protocols import Tail

# Each kind of hazard is learned from a case-control sample of at most this many rows.
HAZARD_TRAINING_ROWS = {"spline": 100_000, "xgboost": 250_000}
# The two parts take at most so many turns, until the mean change in who is uncured is this small.
_TIMING_TURNS, _TIMING_TOLERANCE = 6, 0.005
# A shift in log odds or log hazard is sought within this distance of 0.
_ROOT_BRACKET = 30.0
# Boosting grows at most so many trees, and stops after so many that gain nothing.
_MOST_HAZARD_TREES, _HAZARD_PATIENCE = 300, 10
# The learning rate's multiple for a constant effect, and for the noisier time-varying ones.
_PACES = np.array([1.0, 0.5, 0.5])
# Rows are taken this many at a time, so that their hazards stay in the processor's cache.
_HAZARD_BLOCK_ROWS = 2048


def read_latency_learner(given: Any) -> tuple[str, Directions]:
    """A key of `MEMBERS`, and the columns that the hazard is monotone in."""
    if not isinstance(given, XGBoost):
        look_up("latency_learner", given, MEMBERS)
        return given, ()
    if given != XGBoost(monotone=given.monotone):
        raise InputError("As latency_learner=, XGBoost tunes itself: give it monotone alone.")
    return "xgboost", given.directions


class _Stack:
    """Stacking: a weighted mean of the members' survival, by their out-of-fold likelihood."""

    def __init__(self, task: HazardTask, members: Mapping[str, Learned]) -> None:
        self.task, self.names, each = task, tuple(members), members.values()
        seen = np.column_stack([task.probabilities(one.held_out) for one in each])

        def loss(point: Floats) -> tuple[float, Floats]:
            shares, weights = special.softmax(point), task.outcome.weights
            mean = seen @ shares
            counts = weights / mean @ seen * shares + HAZARD_STACKING_PRIOR_ROWS
            value = weights @ np.log(mean) + HAZARD_STACKING_PRIOR_ROWS * np.log(shares).sum()
            return -value, shares * counts.sum() - counts

        found = optimize.minimize(loss, np.zeros(len(members)), jac=True, method="L-BFGS-B")
        shares = special.softmax(found.x)
        self.held_out = np.tensordot(shares, [one.held_out for one in each], 1)
        self.model = learned.MeanSurvival(tuple(one.model for one in each), shares)

    @property
    def log_likelihood(self) -> float:
        """Out of fold, with each event's probability spread over its cell."""
        task = self.task
        widths = np.diff(task.edges, prepend=0.0)[task.place[0]]
        spread = np.where(task.outcome.event & (widths > 0), widths, 1.0)
        return float(np.log(task.probabilities(self.held_out) / spread) @ task.outcome.weights)


def _held_at(whole: WholeModel, cure: float, problem: Problem, task: HazardTask) -> WholeModel:
    """The nearest model with this mean cure fraction.

    Under a tail, only the split of those who are event-free at the end moves. Otherwise each cell's
    hazard gives way in inverse proportion to the number at risk, as in a constrained life table.
    """
    features = problem.covariates.latency
    everyone = whole.everyone(features)

    def mean(values: Floats) -> float:
        return float(problem.outcome.subjects.mean(values))

    if whole.splitter is not None and mean(everyone[:, -1]) > cure:
        late = whole.late_cure(features)
        shift = _root(lambda by: mean(everyone[:, -1] * special.expit(late + by)) - cure)
        return replace(whole, shift=shift)
    cell, share = task.place
    leaving = np.bincount(cell, task.outcome.weights)
    seen = np.bincount(cell, task.outcome.weights * np.where(task.outcome.event, 1.0, share))
    at_risk = leaving.sum() - np.cumsum(leaving) + seen
    give = at_risk.min() / at_risk
    hazards = np.diff(-np.log(everyone), prepend=0.0, axis=1)
    by = _root(lambda by: mean(np.exp(-hazards @ np.exp(-by * give))) - cure)
    return replace(whole, multiples=np.exp(-by * give), splitter=None)


def _root(rising: Callable[[float], float]) -> float:
    """Where it crosses 0, or the nearest that it comes."""
    low, high = -_ROOT_BRACKET, _ROOT_BRACKET
    if rising(low) > 0:
        return low
    return high if rising(high) < 0 else float(optimize.brentq(rising, low, high))


def _learn_boosted(task: HazardTask, signs: Ints | None = None) -> Learned:
    """Grow trees without each fold until the held-out likelihood stops rising, and average them.

    The trees split subjects, not subjects by cells, so a round costs a row each. Where a feature
    has one of ``signs``, every cell's hazard moves that way with it.
    """
    rows, folds = len(task.fold), int(task.fold.max()) + 1
    baseline, courses = smooth_baseline(task), task.courses[:2]
    events = float(task.outcome.weights @ task.outcome.event)
    options: dict[str, Any] = {
        "max_depth": int(np.clip(round(np.log10(events) + 0.3), 2, 5)),
        "eta": float(np.clip(0.1 * (events / 500) ** (1 / 3), 0.1, 0.35)),
        "subsample": 0.6,
        "colsample_bynode": 0.5,
        "min_child_weight": max(2.0, np.sqrt(events) / 5),
        "lambda": 5.0,
    }
    if signs is not None and signs.any():
        options["monotone_constraints"], courses = tuple(signs.tolist()), _never_negative(courses)
    outputs = np.zeros((rows, folds, len(courses)))
    table = np.clip(task.features, -1e30, 1e30).astype(np.float32)
    matrix, booster = start_booster(table, folds * len(courses), options, task.seed)
    paced = courses * _PACES[: len(courses), None]
    training = task.fold[:, None, None] != np.arange(folds)[:, None]
    pieces = [(some, task.take(some)) for some in slices(rows, _HAZARD_BLOCK_ROWS)]
    best, rounds, held_out = -np.inf, 0, outputs[:, 0]
    for number in range(_MOST_HAZARD_TREES):
        value, slopes, bends = 0.0, np.empty_like(outputs), np.empty_like(outputs)
        for (some, piece), fold in product(pieces, range(folds)):
            values, slope, curvature = piece.derivatives(baseline + outputs[some, fold] @ paced)
            value += values @ (piece.fold == fold)
            slopes[some, fold], bends[some, fold] = slope @ courses.T, curvature @ (courses**2).T
        if number and value > best:
            best, rounds, held_out = value, number, outputs[np.arange(rows), task.fold]
        if number >= rounds + _HAZARD_PATIENCE:
            break
        grad, hess = ((one * training).reshape(rows, -1) for one in (-slopes, bends))
        booster.boost(matrix, number, grad=grad, hess=hess)
        margins = booster.predict(matrix, output_margin=True, validate_features=False)
        outputs = margins.reshape(outputs.shape).astype(float)
    trees, none = grown_trees(booster[:rounds]), Products.of(task.features, 0)
    sums = tuple(tree_score(trees[k :: len(courses)], none) for k in range(len(courses)))
    model = learned.BoostedHazard(baseline, sums, paced / folds)
    return Learned.from_logits(model, baseline + held_out @ paced)


def _never_negative(courses: Floats) -> Floats:
    """The courses as a level, an early and a late part, since a negative one reverses a sign."""
    if len(courses) < 2 or not np.ptp(courses[1]):
        return np.abs(courses[:1])
    late = (courses[1] - courses[1].min()) / np.ptp(courses[1])
    return np.array([np.abs(courses[0]), late, 1 - late])


class TimingFitter(Fitter):
    """``incidence`` makes the fitter of who is uncured. ``whole`` may average whole models."""

    def __init__(
        self,
        problem: Problem,
        learner: Any,
        encoder: Encoder,
        incidence: Callable[[Problem, Encoder], Fitter],
        seed: int | None,
        whole: bool,
    ) -> None:
        outcome = problem.outcome
        count = next(count for rows, count in TIMING_FOLDS if len(outcome) > rows)
        dealt = Rows.dealt(problem, count, np.random.default_rng(seed))
        events = outcome.subjects.take(outcome.event).count
        if events < FEWEST_TIMING_EVENTS or len(dealt.fold) < 2 * count:
            raise InputError(
                f"latency_learner= needs {FEWEST_TIMING_EVENTS} events or more, in distinct rows, "
                "to validate on. Leave it out."
            )
        self._learner, directions = read_latency_learner(learner)
        self._encoder, self._incidence, self._rows = encoder, incidence, dealt.problem
        encoding = kept_as_numbers(encoder.latency, directions)
        recoded = _levels_apart(encoding, self._rows, "latency")
        features, self._recoding = recoded.matrix, recoded.recoding
        self._boosted = partial(_learn_boosted, signs=signs_of(recoded.names, directions))
        edges = learned.time_cells(outcome)
        self._task = HazardTask(features, self._rows.outcome, dealt.fold, edges, dealt.seed)
        self._order = _order_of(encoder) if whole and problem.has_cure else None
        self._stacked: tuple[_Stack, learned.MixtureSurvival, Fit] | None = None

    def regression(self, problem: Problem) -> Problem | None:
        rows = self._incidence(problem, self._encoder).regression(problem)
        return rows if problem.bears(problem.covariates.latency.shape[1]) else None

    def _fit(self, problem: Problem, start: Curves | None) -> Fit:
        with np.errstate(all="ignore"):
            if not problem.has_cure:
                latency = self._latency(self._task)
                curves = Curves(NobodyCured(), self._fitted(latency.model, None), problem.structure)
                return self._finish(problem, curves, latency)
            rows = replace(self._rows, tail=problem.tail, hold=problem.hold)
            if rows.tail == "exponential" and rows.hold is None:
                # Free hazards say nothing of the tail, so a regression says how many are cured.
                rows = replace(rows, hold=Hold(self._cox_uncured(rows)[1]))
            if self._order is not None:
                return self._whole(problem, rows, self._order)
            incidence, latency = self._mixture(rows)
            timing = self._fitted(latency.model, rows.imposed_tail)
            curves = replace(incidence.curves, latency=timing)
            return self._finish(problem, curves, latency, incidence)

    def _mixture(self, rows: Problem, *, smooth: bool = False) -> tuple[Fit, _Stack]:
        """Alternate between the two parts. A learned incidence is costly, so it has one turn."""
        last = (
            1 - self._everyone.held_out[:, -1]
            if rows.tail == "zero"
            else self._cox_uncured(rows)[0]
        )
        task = replace(self._task, uncured=last, tail=rows.imposed_tail)
        for _ in range(_TIMING_TURNS):
            fit, uncured = self._fit_incidence(rows, task, _smooth(task).held_out)
            moved, last = np.abs(uncured - last).mean(), uncured
            task = replace(task, uncured=uncured)
            if fit.curves.incidence.is_learned or moved < _TIMING_TOLERANCE:
                break
        return fit, self._latency(task, ("spline",) if smooth else None)

    @cached_property
    def _everyone(self) -> Learned:
        """The smooth hazard of the cured and uncured together, in the incidence's columns."""
        if self._order is not None:
            return _smooth(self._task)
        features = _levels_apart(self._encoder.incidence, self._rows, "incidence").matrix
        return _smooth(replace(self._task, features=features))

    def _cox_uncured(self, rows: Problem) -> tuple[Floats, float]:
        """Who is uncured by a Cox regression, and its cure fraction."""
        none = rows.covariates.shape
        bare = rows.with_columns(incidence=none, latency=none)
        plain = replace(self.regression(rows) or bare, baseline=BASELINES["cox"], grouped=True)
        solution = solve(plain)
        return 1 - solution.curves.cure(plain.covariates), solution.cure_fraction

    def _fit_incidence(
        self, rows: Problem, task: HazardTask, survival: Floats
    ) -> tuple[Fit, Floats]:
        """The incidence under this latency, and each row's out-of-fold chance of being uncured."""
        share = np.where(task.outcome.event, 0.5, task.place[1])
        clock = np.clip(-np.log(task.event_free(survival, share)), 1e-9, learned.CERTAIN)
        outcome = replace(rows.outcome, time=clock, rounding=Rounding())
        bare = rows.with_columns(latency=rows.covariates.shape)
        clocked = replace(bare, outcome=outcome, baseline=BASELINES["exponential"], tail=None)
        fitter = self._incidence(clocked, replace(self._encoder, latency=self._encoder.shape))
        return fitter.fit_in_folds(clocked, task.fold)

    def _latency(self, task: HazardTask, names: tuple[str, ...] | None = None) -> _Stack:
        names = names or (MEMBERS[self._learner] if task.features.shape[1] else ("spline",))
        return _Stack(task, {name: self._member(name, task) for name in names})

    def _member(self, name: str, task: HazardTask) -> Learned:
        learn = learn_smooth if name == "spline" else self._boosted
        return self._in_design_columns(_on_enough(learn, HAZARD_TRAINING_ROWS[name], task))

    def _in_design_columns(self, member: Learned) -> Learned:
        """For the design's own columns."""
        if self._recoding is None:
            return member
        return replace(member, model=learned.RecodedSurvival(member.model, self._recoding))

    def _whole(self, problem: Problem, rows: Problem, order: Ints) -> Fit:
        """Average the mixture with hazards of everyone, and then split that into the two parts."""
        # Everyone's survival during follow-up hardly depends on the tail, so one stack serves all.
        if self._stacked is None:
            free = replace(rows, hold=None) if rows.tail == "zero" else rows
            incidence, latency = self._mixture(free, smooth=True)
            mixture = learned.MixtureSurvival(incidence.curves.incidence, order, latency.model)
            uncured = np.asarray(latency.task.uncured)[:, None]
            members = {
                "mixture": Learned(mixture, 1 - uncured + uncured * latency.held_out),
                "spline": self._in_design_columns(self._everyone),
                "xgboost": self._member("xgboost", self._task),
            }
            self._stacked = _Stack(self._task, members), mixture, incidence
        mean, mixture, incidence = self._stacked
        splitter = mixture if rows.tail == "exponential" else None
        whole = WholeModel(mean.model, np.argsort(order), np.ones(len(self._task.edges)), splitter)
        if rows.hold is not None:
            whole = _held_at(whole, rows.hold.cure, problem, self._task)
        latency_part = self._fitted(whole, rows.imposed_tail)
        curves = Curves(LearnedIncidence(whole), latency_part, problem.structure)
        return self._finish(problem, curves, mean, incidence)

    def _fitted(self, model: CellSurvival, tail: Tail) -> learned.LearnedLatency:
        return learned.LearnedLatency(self._learner, self._task.edges, model, tail)

    def _finish(
        self, problem: Problem, curves: Curves, mean: _Stack, incidence: Fit | None = None
    ) -> Fit:
        shares, cells = tuple(mean.model.weights.tolist()), len(self._task.edges)
        timing = Note("timing", {"members": mean.names, "shares": shares, "cells": cells})
        caps = {name: cap for name, cap in HAZARD_TRAINING_ROWS.items() if name in mean.names}
        notes, value = (timing, *subsample_notes(caps, len(self._task.fold))), mean.log_likelihood
        if incidence is None:
            return replace(learned_fit(problem, curves, value, True, np.empty((0, 0))), notes=notes)
        flat = incidence.uncertainty.flat[: len(curves.parameters)]
        fit = learned_fit(problem, curves, value, incidence.converged, flat)
        return replace(fit, settings=incidence.settings, notes=(*incidence.notes, *notes))


def _on_enough(learn: Callable[[HazardTask], Learned], size: int, task: HazardTask) -> Learned:
    """Of more rows than this, learn from a sample. The others are held out from the start."""
    if len(task.fold) <= size:
        return learn(task)
    rows, weights = case_control(task.outcome, size, task.seed)
    member = learn(task.take(rows, weights))
    held_out = member.model.survival(task.features)
    held_out[rows] = member.held_out
    return replace(member, held_out=held_out)


_smooth = partial(_on_enough, learn_smooth, HAZARD_TRAINING_ROWS["spline"])


def _levels_apart(encoding: Encoding, rows: Problem, part: str) -> Recoded:
    """A part's columns with one for each level of a category, so that none is favoured."""
    matrix = getattr(rows.covariates, part)
    return recode(encoding, matrix, np.ones(matrix.shape[1], dtype=bool), rows.outcome)


def _order_of(encoder: Encoder) -> Ints | None:
    """Where the incidence's columns are among the latency's, if they are the same columns."""
    incidence, latency = encoder.incidence.design.names, encoder.latency.design.names
    if not incidence or sorted(incidence) != sorted(latency):
        return None
    return np.array([latency.index(name) for name in incidence])

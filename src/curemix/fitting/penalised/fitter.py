"""Fitting a regression with a penalty on both parts: its strengths, and the estimate."""

from collections.abc import Sequence

import numpy as np

from curemix.arrays import Bools, Floats
from curemix.core.curves import Curves
from curemix.core.notes import Note
from curemix.core.protocols import Tail
from curemix.data.encoding import Encoder
from curemix.fitting.fitter import Fitter
from curemix.fitting.penalised.cross_validation import CrossValidation, pilot_of
from curemix.fitting.penalised.penalty import PARTS, Penalty, resolve_penalty
from curemix.fitting.penalised.wide_ridge import narrow_ridge
from curemix.fitting.penalised.working_set import EXACT, Estimate, Shrinkage, Strengths
from curemix.fitting.problem import Hold, Problem
from curemix.fitting.recoded_problem import RecodedProblem
from curemix.fitting.result import Fit, ParameterUncertainty
from curemix.fitting.starts import build_surface


def pose(problem: Problem, penalty: Penalty, encoder: Encoder) -> tuple[Shrinkage, RecodedProblem]:
    """The penalised problem on all the rows, and the coding that it is in."""
    problem.baseline.check_penalty()
    rows, weights = np.arange(len(problem.outcome)), problem.outcome.weights
    recoded = RecodedProblem.of(problem, encoder, penalty.shrinks(encoder))
    shrunk = recoded.incidence.shrunk, recoded.latency.shrunk
    whole = Shrinkage(recoded.problem, shrunk, penalty.mix, rows, weights)
    # Every fold must have the same spline knots.
    return whole.under(baseline=build_surface(whole.bare).baseline), recoded


def strengths_of(fit: Fit) -> Strengths:
    """What a penalised fit used for each part; 0 for one with nothing to shrink."""
    settings = dict(fit.settings)
    return tuple(float(settings.get(f"{part} strength", 0.0)) for part in PARTS)  # type: ignore[arg-type]


class PenalisedFitter(Fitter):
    """Tunes and fits, or fits with the strengths of an ``earlier`` fit."""

    def __init__(
        self,
        problem: Problem,
        choice: str | Penalty,
        encoder: Encoder,
        seed: int | None,
        earlier: Fit | None = None,
    ) -> None:
        self._penalty, self._seed, self._earlier = resolve_penalty(choice), seed, earlier
        given, self._recoded = pose(problem, self._penalty, encoder)
        self._whole, self._restore = narrow_ridge(given)
        self._shrunk = self._penalty.shrinks(encoder)
        self._validations: dict[tuple[Tail, Hold | None], CrossValidation] = {}

    def regression(self, problem: Problem) -> Problem:
        """Many columns can overfit a tail, so it is judged on the out-of-fold predictors."""
        return self._validation("zero", None).out_of_fold(self._strengths("zero", None))

    def _fit(self, problem: Problem, start: Curves | None) -> Fit:
        whole = self._whole.under(tail=problem.tail, hold=problem.hold)
        strengths = self._strengths(problem.imposed_tail, problem.hold)
        estimate = _solve(whole, strengths, self._seed)
        with np.errstate(all="ignore"):
            cure = problem.outcome.subjects.mean(estimate.curves.cure(whole.problem.covariates))
        estimate = self._restore(estimate)
        used = zip(PARTS, strengths, self._shrunk, strict=True)
        slopes = self._recoded.slopes(estimate.curves)
        fit = Fit(
            estimate.curves,
            estimate.log_likelihood,
            estimate.converged,
            ParameterUncertainty(None, estimate.flat),
            float(cure),
            settings=tuple((f"{part} strength", one) for part, one, mask in used if mask.any()),
            notes=_notes(self._penalty, self._shrunk, slopes, strengths),
        )
        return self._recoded.restore(fit)

    def _strengths(self, tail: Tail, hold: Hold | None) -> Strengths:
        if self._earlier is not None:
            return strengths_of(self._earlier)
        if None in (fixed := self._penalty.strengths):
            return self._validation(tail, hold).tune(fixed)
        return tuple(float(one or 0) for one in fixed)

    def _validation(self, tail: Tail, hold: Hold | None) -> CrossValidation:
        if (tail, hold) not in self._validations:
            whole = self._whole.under(tail=tail, hold=hold)
            self._validations[tail, hold] = CrossValidation(whole, self._penalty.folds, self._seed)
        return self._validations[tail, hold]


def _solve(whole: Shrinkage, strengths: Strengths, seed: int | None) -> Estimate:
    """The path is followed on the pilot, so that many rows need only the last few steps."""
    pilot = pilot_of(whole, seed)
    estimate = whole.solve(strengths, pilot.best_route(strengths), EXACT)
    if estimate.converged or pilot is whole:
        return estimate
    return whole.solve(strengths, whole.best_route(strengths), EXACT)


def _notes(
    penalty: Penalty,
    shrunk: Sequence[Bools],
    slopes: Sequence[Floats],
    strengths: Strengths,
) -> tuple[Note, Note]:
    parts = tuple(
        (PARTS[k], strengths[k], given is None, np.count_nonzero(slopes[k][mask]), mask.sum())
        for k, (given, mask) in enumerate(zip(penalty.strengths, shrunk, strict=True))
        if mask.any()
    )
    facts = {"mix": penalty.mix, "parts": parts, "spared": penalty.unpenalised}
    return Note("penalty", facts), Note("shrunk")

"""Fitting with a ridge, lasso or elastic net penalty, whose strengths are cross-validated."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from numbers import Real

import numpy as np

from curemix.arrays import Bools, Floats, Ints
from curemix.constants import (
    PENALTY_TUNING_EVENTS,
    PENALTY_TUNING_ROWS,
    PENALTY_TUNING_ROWS_PER_COLUMN,
)
from curemix.data.covariates import owners, timing_columns
from curemix.data.encoding import Encoder
from curemix.data.nonparametric import kaplan_meier
from curemix.data.subsamples import deal
from curemix.errors import InputError, look_up, unknown, whole_number
from curemix.fitting.problem import Hold, Problem
from curemix.fitting.proximal_newton import FINAL_GAIN, Estimate, Shrinkage, Strengths, narrow_ridge
from curemix.fitting.result import Fit, Fitter, ParameterUncertainty, RecodedProblem
from curemix.fitting.search import build_surface
from curemix.likelihood.curves import Curves
from curemix.likelihood.log_score import score_cells, score_rows
from curemix.likelihood.notes import Note
from curemix.likelihood.protocols import Tail

PARTS = ("incidence", "latency")
# The lasso's share of each named penalty.
_MIXES = {"ridge": 0.0, "lasso": 1.0, "elasticnet": 0.5}

# On the scale of the summed log-likelihood: the weakest penalty that tuning tries, and the least
# cross-validated gain for which it moves.
_WEAKEST, _WORTHWHILE = 0.1, 0.02
# A path that has lost this much is overfitting, and its further steps would be the costliest.
_CLEARLY_WORSE = 8.0
# The two strengths are tuned in turn at most this often.
_TUNING_SWEEPS = 3


@dataclass(frozen=True)
class Penalty:
    """How to shrink the coefficients of both parts.

    Each part takes strength × (mix Σ|b| + (1 − mix) Σb²/2) from the mean log-likelihood, where the
    b are the coefficients of its standardised columns. Log time ratios are first divided by
    the family's σ, which puts them on a scale like that of log hazard ratios.

    Parameters
    ----------
    kind : {"lasso", "ridge", "elasticnet"} or float
        A name, or the mix itself, from 0 (ridge) to 1 (lasso). The elastic net's is 0.5.
    incidence, latency : float, optional
        That part's strength. By default cross-validation chooses it.
    unpenalised : str or sequence of str
        Columns, terms or coefficients that are not shrunk, in either part. A column's name covers
        the terms that read no penalised column: ``"treatment"`` spares ``C(treatment)``, but not
        ``treatment:gene``.
    folds : int
        For the cross-validation.
    """

    kind: str | float = "lasso"
    incidence: float | None = None
    latency: float | None = None
    unpenalised: str | Sequence[str] = ()
    folds: int = 5

    def __post_init__(self) -> None:
        if not (_is_number(self.kind) and 0 <= float(self.kind) <= 1):
            look_up("penalty", self.kind, _MIXES)
        for part, strength in zip(PARTS, self.strengths, strict=True):
            if not (strength is None or (_is_number(strength) and strength >= 0)):
                raise InputError(
                    f"The penalty's {part} strength must be a number of 0 or more, or None to "
                    f"tune it; not {strength!r}."
                )
        whole_number("folds", self.folds, 2, 100)
        names = self.unpenalised
        if isinstance(names, str) or not isinstance(names, Iterable):
            names = [names]
        object.__setattr__(self, "unpenalised", tuple(map(str, names)))

    @property
    def mix(self) -> float:
        """The lasso's share of the penalty."""
        return _MIXES[self.kind] if isinstance(self.kind, str) else float(self.kind)

    @property
    def strengths(self) -> tuple[float | None, float | None]:
        return self.incidence, self.latency

    def shrinks(self, encoder: Encoder) -> tuple[Bools, ...]:
        """For each part, whether each column of its matrix is penalised."""
        spared, known, masks = set(self.unpenalised), set(encoder.columns), []
        for design in (encoder.incidence.design, encoder.latency.design):
            mask = np.array([name not in spared for name in design.names], dtype=bool)
            for term in design.terms:
                if term.label in spared or spared.issuperset(term.columns):
                    mask[list(term.positions)] = False
            known.update(design.names, (term.label for term in design.terms))
            masks.append(mask)
        for name in sorted(spared - known):
            raise unknown("covariate to leave unpenalised called", name, sorted(known))
        return tuple(masks)


def resolve_penalty(choice: str | Penalty) -> Penalty:
    if isinstance(choice, Penalty):
        return choice
    return Penalty(look_up("penalty", choice, _MIXES))


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and isfinite(value)


def pilot_of(whole: Shrinkage, seed: int | None) -> Shrinkage:
    """Of many rows, a share that is enough to tune on. It has its share of the events."""
    outcome, columns = whole.bare.outcome, sum(map(len, whole.shrunk))
    enough = max(PENALTY_TUNING_ROWS, PENALTY_TUNING_ROWS_PER_COLUMN * columns)
    rarer = min(outcome.event.sum(), (~outcome.event).sum())
    count = min(len(outcome) // enough, rarer // PENALTY_TUNING_EVENTS)
    if count < 2:
        return whole
    pieces = deal(outcome, whole.problem.covariates.row_keys, count, np.random.default_rng(seed))
    rows, weights = pieces.rows[pieces.fold == 0], pieces.weights[pieces.fold == 0]
    problem = whole.problem.take(rows, weights)
    return replace(whole, problem=problem, rows=np.arange(len(rows)), weights=weights)


class CrossValidation:
    """Scores of held-out rows at any strengths, which are always stated for the whole data."""

    def __init__(self, whole: Shrinkage, folds: int, seed: int | None) -> None:
        self.pilot = pilot = pilot_of(whole, seed)
        # On a subsample, a lasso's strength must scale as 1/√n, like the noise in the gradient.
        # A ridge is a fixed prior, so its strength scales as 1/n.
        self._inflation = float((whole.total / pilot.total) ** (0.5 if whole.mix else 1.0))
        outcome, keys = pilot.bare.outcome, pilot.problem.covariates.row_keys
        pieces = deal(outcome, keys, folds, np.random.default_rng(seed))
        if len(np.unique(pieces.fold[(outcome.event & (outcome.end > 0))[pieces.rows]])) < 2:
            raise InputError(
                "There are too few events to cross-validate a penalty. Fix its strengths and the "
                "tail, as in CureModel(penalty=Penalty(incidence=0.1, latency=0.1), tail='zero')."
            )
        masks = [pieces.fold == fold for fold in np.unique(pieces.fold)]
        started = replace(pilot, near=pilot.unpenalised)
        self._training = [started.take(pieces.rows[~m], pieces.weights[~m]) for m in masks]
        self._held_out = [pilot.problem.take(pieces.rows[m], pieces.weights[m]) for m in masks]
        rows = np.concatenate([pieces.rows[m] for m in masks])
        self.bare = pilot.bare.take(rows, np.concatenate([pieces.weights[m] for m in masks]))
        self._scoring = score_cells(outcome), kaplan_meier(outcome, censoring=True)
        self._estimates: dict[Strengths, list[Estimate]] = {}
        self._scores: dict[Strengths, Floats] = {}

    def row_scores(self, strengths: Strengths) -> Floats:
        """Each fold starts from the nearest strengths that it has been solved at."""
        if strengths not in self._scores:
            starts: Sequence[Estimate | None] = [None] * len(self._training)
            if solved := list(self._estimates):
                gaps = np.log(np.add(solved, 1e-300) / np.add(strengths, 1e-300))
                starts = self._estimates[solved[np.square(gaps).sum(axis=1).argmin()]]
            own = tuple(one * self._inflation for one in strengths)
            found = [one.follow(own, s) for one, s in zip(self._training, starts, strict=True)]
            scores = [
                score_rows(one.curves, rows.covariates, rows.outcome, *self._scoring)
                for one, rows in zip(found, self._held_out, strict=True)
            ]
            self._estimates[strengths], self._scores[strengths] = found, np.concatenate(scores)
        return self._scores[strengths]

    def tune(self, fixed: Sequence[float | None]) -> Strengths:
        """Weaken both parts together, then move each alone for as long as that gains."""
        grids = [self._grid(k) if one is None else [float(one)] for k, one in enumerate(fixed)]
        ends, patience = np.array([len(grid) - 1 for grid in grids]), 4 if self.pilot.mix else 2

        def strengths(at: Ints) -> Strengths:
            return tuple(grid[step] for grid, step in zip(grids, at, strict=True))

        def total(at: Ints) -> float:
            return float(self.bare.outcome.weights @ self.row_scores(strengths(at)))

        def walk(best: Ints, direction: tuple[int, int]) -> Ints:
            at, misses = best, 0
            while misses < patience and (at != (ahead := np.clip(at + direction, 0, ends))).any():
                at, misses = ahead, misses + 1
                if total(best) + _WORTHWHILE < total(at):
                    best, misses = at, 0
                elif total(at) < total(best) - _CLEARLY_WORSE:
                    break
            return best

        best = walk(np.zeros(2, dtype=np.intp), (1, 1))
        for _ in range(_TUNING_SWEEPS):
            before = best
            for direction in ((0, -1), (-1, 0), (0, 1), (1, 0)):
                best = walk(best, direction)
            if (best == before).all():
                break
        return strengths(best)

    def out_of_fold(self, strengths: Strengths) -> Problem:
        """The rows with two covariates: each part's predictor, from a fit that did not see them."""
        self.row_scores(strengths)
        cure, last, earlier = [], [], []
        for estimate, rows in zip(self._estimates[strengths], self._held_out, strict=True):
            incidence, latency = estimate.curves.slopes
            cure.append(rows.covariates.incidence @ incidence)
            timing = timing_columns(rows.covariates)[0] @ latency
            last.append(timing[: len(rows.outcome)])
            earlier.append(timing[len(rows.outcome) :])
        bare = self.bare.covariates
        scores = _standardised(np.concatenate(cure))
        both = np.hstack([scores[owners(bare)], _standardised(np.concatenate(last + earlier))])
        # A predictor that changes over time cannot say who is cured.
        incidence = both if bare.episodes is None else scores
        return self.bare.with_columns(incidence=incidence, latency=both)

    def _grid(self, part: int) -> list[float]:
        pilot = self.pilot
        if not pilot.shrunk[part].any():
            return [0.0]
        weakest = _WEAKEST / pilot.total
        top = max(pilot.null.strengths[part], weakest)
        steps = np.arange(0, np.log10(top / weakest) + 1e-9, 0.1 if pilot.mix else 0.4)
        return [float(top / self._inflation * 10**-step) for step in steps]


def _standardised(values: Floats) -> Floats:
    """As a matrix of one column, or of none if they are constant."""
    if not np.ptp(values):
        return np.empty((len(values), 0))
    return np.asarray((values - values.mean()) / values.std())[:, None]


def pose(
    problem: Problem, choice: str | Penalty, encoder: Encoder
) -> tuple[Penalty, Shrinkage, RecodedProblem]:
    """The penalty, the penalised problem on all the rows, and the coding that it is in."""
    penalty = resolve_penalty(choice)
    problem.baseline.check_penalty()
    rows, weights = np.arange(len(problem.outcome)), problem.outcome.weights
    recoded = RecodedProblem.of(problem, encoder, penalty.shrinks(encoder))
    shrunk = recoded.incidence.shrunk, recoded.latency.shrunk
    whole = Shrinkage(recoded.problem, shrunk, penalty.mix, rows, weights)
    # Every fold must have the same spline knots.
    return penalty, whole.under(baseline=build_surface(whole.bare).baseline), recoded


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
        self._seed, self._earlier = seed, earlier
        self._penalty, given, self._recoded = pose(problem, choice, encoder)
        self._whole, self._restore = narrow_ridge(given)
        self._shrunk = self._penalty.shrinks(encoder)
        self._validations: dict[tuple[Tail, Hold | None], CrossValidation] = {}

    def regression(self, problem: Problem) -> Problem:
        """Many columns can overfit a tail, so it is judged on the out-of-fold predictors."""
        return self._validation("zero", None).out_of_fold(self._strengths("zero", None))

    def _fit(self, problem: Problem, start: Curves | None) -> Fit:
        whole = self._whole.under(tail=problem.tail, hold=problem.hold)
        strengths = self._strengths(problem.imposed_tail, problem.hold)
        # The path is followed on the pilot, so that many rows need only the last few steps.
        pilot = pilot_of(whole, self._seed)
        estimate = whole.solve(strengths, pilot.best_route(strengths), FINAL_GAIN)
        if not estimate.converged and pilot is not whole:
            estimate = whole.solve(strengths, whole.best_route(strengths), FINAL_GAIN)
        with np.errstate(all="ignore"):
            cures = estimate.curves.cure(whole.problem.covariates)
        estimate, cure = self._restore(estimate), float(problem.outcome.subjects.mean(cures))
        uncertainty = ParameterUncertainty(None, estimate.flat)
        fit = Fit(estimate.curves, estimate.log_likelihood, estimate.converged, uncertainty, cure)
        slopes, penalty = self._recoded.slopes(estimate.curves), self._penalty
        each = zip(PARTS, strengths, penalty.strengths, slopes, self._shrunk, strict=True)
        parts = tuple(
            (part, strength, given is None, np.count_nonzero(own[mask]), mask.sum())
            for part, strength, given, own, mask in each
            if mask.any()
        )
        facts = {"mix": penalty.mix, "parts": parts, "spared": penalty.unpenalised}
        settings = tuple((f"{part} strength", strength) for part, strength, *_ in parts)
        fit = replace(fit, settings=settings, notes=(Note("penalty", facts), Note("shrunk")))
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

"""Fitting a regression with a penalty on both parts: its strengths, its tail, and the estimate."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from curemix.arrays import Bools, Floats
from curemix.data.encoding import Encoder
from curemix.errors import InputError
from curemix.fitting.parametric_surface import ParametricSurface
from curemix.fitting.path import CrossValidation, pilot_of
from curemix.fitting.penalty import PARTS, Penalty, resolve_penalty
from curemix.fitting.problem import Problem
from curemix.fitting.recoded import RecodedProblem
from curemix.fitting.regression import settle_tail
from curemix.fitting.result import Fit, TailOption, Uncertainty
from curemix.fitting.ridge import narrow_ridge
from curemix.fitting.search import build_surface
from curemix.fitting.shrinkage import EXACT, ROUGH, Estimate, Shrinkage, Strengths
from curemix.latency.step import StepLatency


def pose(problem: Problem, penalty: Penalty, encoder: Encoder) -> tuple[Shrinkage, RecodedProblem]:
    """The penalised problem on all the rows, and the coding that it is in."""
    if problem.is_rank_based:
        raise InputError(
            "baseline='aft' does not take a penalty. Use 'cox', or a parametric baseline such as "
            "'weibull' or 'lognormal' for time ratios."
        )
    rows, weights = np.arange(len(problem.outcome)), problem.outcome.weights
    recoded = RecodedProblem.of(problem, encoder, penalty.shrinks(encoder))
    shrunk = recoded.incidence.shrunk, recoded.latency.shrunk
    whole = Shrinkage(recoded.problem, shrunk, penalty.mix, rows, weights)
    surface = build_surface(whole.bare)
    # Every fold must have the same spline knots.
    if isinstance(surface, ParametricSurface):
        whole = whole.under(baseline=surface.family)
    return whole, recoded


def strengths_of(fit: Fit) -> Strengths:
    """What a penalised fit used for each part; 0 for one with nothing to shrink."""
    settings = dict(fit.settings)
    return tuple(float(settings.get(f"{part} strength", 0.0)) for part in PARTS)  # type: ignore[arg-type]


def fit_penalised(
    problem: Problem,
    choice: str | Penalty,
    encoder: Encoder,
    seed: int | None,
    earlier: Fit | None = None,
) -> Fit:
    """Tune and fit, or fit with the strengths and the tail of an ``earlier`` fit."""
    penalty = resolve_penalty(choice)
    if earlier and isinstance(earlier.curves.latency, StepLatency):
        problem = replace(problem, tail=problem.tail or earlier.curves.latency.tail)
    given, recoded = pose(problem, penalty, encoder)
    whole, restore = narrow_ridge(given)
    tails: tuple[TailOption, ...] = ()
    if earlier:
        strengths = strengths_of(earlier)
    elif None in penalty.strengths or (problem.has_tail and not problem.tail):
        whole, strengths, tails = _tune(whole, penalty, seed)
    else:
        strengths = tuple(float(one or 0) for one in penalty.strengths)
    estimate = _solve(whole, strengths, seed, EXACT)
    cure = _mean_cure(whole, estimate)

    def with_cure(option: TailOption) -> TailOption:
        if option.tail == whole.problem.tail:
            return replace(option, cure_fraction=cure)
        other = whole.under(tail=option.tail)
        found = _solve(other, strengths, seed, ROUGH)
        return replace(
            option, cure_fraction=_mean_cure(other, found) if found.converged else np.nan
        )

    estimate = restore(estimate)
    shrunk, slopes = penalty.shrinks(encoder), recoded.slopes(estimate.curves)
    used = zip(PARTS, strengths, shrunk, strict=True)
    fit = Fit(
        estimate.curves,
        estimate.log_likelihood,
        estimate.converged,
        Uncertainty(None, estimate.flat),
        cure,
        tails=tuple(map(with_cure, tails)),
        settings=tuple((f"{part} strength", one) for part, one, mask in used if mask.any()),
        notes=tuple(_notes(penalty, shrunk, slopes, strengths, judged=bool(tails))),
    )
    return recoded.restore(fit)


def _tune(
    whole: Shrinkage, penalty: Penalty, seed: int | None
) -> tuple[Shrinkage, Strengths, tuple[TailOption, ...]]:
    """Choose the strengths and the tail.

    Many columns can overfit either tail, so the usual yardstick is applied to a small regression
    on the out-of-fold predictors instead.
    """
    problem = whole.problem
    if problem.has_tail:
        whole = whole.under(tail=problem.tail or "zero")
    validation = CrossValidation(whole, penalty.folds, seed)
    strengths = validation.tune(penalty.strengths)
    if not problem.has_tail:
        return whole, strengths, ()
    judge, tails = settle_tail(replace(validation.out_of_fold(strengths), tail=problem.tail))
    if (tail := judge.surface.problem.tail) != whole.problem.tail:
        whole = whole.under(tail=tail)
        strengths = CrossValidation(whole, penalty.folds, seed).tune(penalty.strengths)
    return whole, strengths, tails


def _solve(whole: Shrinkage, strengths: Strengths, seed: int | None, tolerance: float) -> Estimate:
    """The path is followed on the pilot, so that many rows need only the last few steps."""
    pilot = pilot_of(whole, seed)
    estimate = whole.solve(strengths, pilot.best_route(strengths), tolerance)
    if estimate.converged or pilot is whole:
        return estimate
    return whole.solve(strengths, whole.best_route(strengths), tolerance)


def _mean_cure(whole: Shrinkage, estimate: Estimate) -> float:
    with np.errstate(all="ignore"):
        cure = estimate.curves.cure(whole.problem.covariates)
    return float(np.average(cure, weights=whole.weights))


def _notes(
    penalty: Penalty,
    shrunk: Sequence[Bools],
    slopes: Sequence[Floats],
    strengths: Strengths,
    *,
    judged: bool,
) -> Iterator[str]:
    phrases = []
    for k, mask in enumerate(shrunk):
        if mask.any():
            source = "cross-validated" if penalty.strengths[k] is None else "as given"
            kept = f", which keeps {np.count_nonzero(slopes[k][mask]):,} of {mask.sum():,}"
            strength = f"{strengths[k]:.3g} ({source})"
            phrases.append(f"{PARTS[k]} strength {strength}{kept * bool(penalty.mix)}")
    spared = f" Not penalised: {', '.join(penalty.unpenalised)}." * bool(penalty.unpenalised)
    yield f"Penalty: {penalty.name}; {'; '.join(phrases) or 'nothing to shrink'}.{spared}"
    yield (
        "The estimates are shrunk towards 0, so they have no standard errors or p-values."
        + " The tails are compared on out-of-fold predictions." * judged
    )

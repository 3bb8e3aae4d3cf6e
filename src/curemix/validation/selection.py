"""What a penalty selects: along its path, and over many halves of the data."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from curemix.arrays import Bools
from curemix.data.subsamples import deal
from curemix.display import Block, Printable, percent
from curemix.errors import InputError, whole_number
from curemix.estimators.cure_model import CureModel
from curemix.fitting.penalty import PARTS, CrossValidation, Penalty, pilot_of, pose, strengths_of
from curemix.fitting.proximal_newton import Estimate, Shrinkage, Strengths, narrow_ridge
from curemix.fitting.result import RecodedProblem
from curemix.inference.bootstrap import MOST_REPLICATES, training_rows
from curemix.inference.criteria import UNCONVERGED, warn_unless
from curemix.models.curves import FittedModel
from curemix.models.prediction import fitted_of
from curemix.parallel import Progress, one_thread, run_tasks, seed_sequence

# Stability selection sets each part's penalty so that this many covariates of no effect are
# expected to be kept in most of the halves.
STABLE_BY_CHANCE = 0.25
# A path has fewer strengths where the rows are so many that it is tuned on a subsample.
_PATH_POINTS, _TALL_PATH_POINTS = 24, 10
# How often the noise of the scores is estimated again, as real effects enter the fit.
STABILITY_NOISE_UPDATES = 4


@dataclass(frozen=True, repr=False)
class PenaltyPath(Printable):
    """Each part's path, with the other part held at the model's own strength.

    Every attribute is a dict by part, ``"incidence"`` or ``"latency"``. A part with nothing to
    shrink is left out.

    Attributes
    ----------
    coefficients : dict of DataFrame
        On the user's scale: a row for each strength, strongest first, and a column for each term.
    scores : dict of DataFrame
        The same rows. ``score`` is the cross-validated log score, ``se`` the standard error of its
        difference from that at the model's strength, and ``nonzero`` counts the coefficients.
    chosen : dict of float
        The model's strength, which is one of the rows.
    converged : bool
        Whether the fit to all rows did, at every strength.
    """

    coefficients: dict[str, pd.DataFrame]
    scores: dict[str, pd.DataFrame]
    chosen: dict[str, float]
    converged: bool

    def blocks(self) -> Iterator[Block]:
        if not self.converged:
            yield f"Warning: {UNCONVERGED}"
        for part, table in self.scores.items():
            yield f"The {part} path. The model's strength is {self.chosen[part]:.3g}."
            yield table.rename(index="{:.3g}".format)


@dataclass(frozen=True, repr=False)
class Stability(Printable):
    """How often each penalised term was selected in random halves of the data.

    Attributes
    ----------
    frequencies : Series
        Indexed by (part, term), with the most frequent first in each part.
    threshold : float
    n : int
        The number of halves.
    converged : bool
        Whether the fit did in every half.
    """

    frequencies: "pd.Series[float]"
    threshold: float
    n: int
    converged: bool

    @property
    def selected(self) -> dict[str, list[str]]:
        """For each part, the terms that reach the threshold."""
        stable = self.frequencies.index[self.frequencies >= self.threshold]
        return {name: [term for part, term in stable if part == name] for name in PARTS}

    def blocks(self) -> Iterator[Block]:
        stable = self.frequencies[self.frequencies >= self.threshold]
        yield (
            f"Stability selection: {len(stable):,} of {len(self.frequencies):,} penalised terms "
            f"were kept in at least {percent(self.threshold)} of {self.n:,} random halves."
        )
        if not self.converged:
            yield f"Warning: {UNCONVERGED}"
        if len(stable):
            yield stable.to_frame()


@one_thread()
def penalty_path(model: CureModel, data: Any, y: Any = None, **outcome: Any) -> PenaltyPath:
    """Coefficients and the cross-validated log score, as each part's penalty weakens.

    Parameters
    ----------
    model : CureModel
        Fitted with a penalty.
    data, y, **outcome
        The training rows, as in `CureModel.score`.

    Returns
    -------
    PenaltyPath
    """
    fitted = fitted_of(model)
    penalty, given, recoded = _pose(fitted, data, y, outcome)
    whole, restore = narrow_ridge(given)
    validation = CrossValidation(whole, penalty.folds, fitted.options.random_state)
    chosen, converged = strengths_of(fitted.fit), fitted.converged_
    coefficients, tables = {}, {}
    count = _PATH_POINTS if validation.pilot is whole else _TALL_PATH_POINTS
    for k, (part, encoding) in enumerate(zip(PARTS, fitted.encoder.parts, strict=False)):
        if not given.shrunk[k].any():
            continue
        top = max(whole.null.strengths[k], chosen[k])
        bottom = chosen[k] / (2.5 if penalty.mix else 30) or top / 1e4
        grid = np.union1d(np.geomspace(top, bottom, count), chosen[k])[::-1]
        estimate, slopes, scores = whole.null, [], []
        for strength in grid:
            strengths = (*chosen[:k], float(strength), *chosen[k + 1 :])
            estimate = whole.follow(strengths, estimate, tolerance=1e-5)
            converged &= bool(estimate.converged)
            slopes.append(recoded.slopes(restore(estimate).curves)[k] / encoding.scale)
            scores.append(validation.row_scores(strengths))
        index, own = pd.Index(grid, name="strength"), validation.row_scores(chosen)
        mean = validation.bare.outcome.subjects.mean_and_error
        terms = pd.Index(encoding.design.names, name="term")
        coefficients[part] = pd.DataFrame(np.array(slopes), index, terms)
        table = tables[part] = pd.DataFrame({"score": [mean(rows)[0] for rows in scores]}, index)
        table["se"] = [mean(rows - own)[1] for rows in scores]
        table["nonzero"] = np.count_nonzero(slopes, axis=1)
    own_strengths = {part: chosen[PARTS.index(part)] for part in tables}
    return PenaltyPath(coefficients, tables, own_strengths, warn_unless(converged))


def stability_selection(
    model: CureModel,
    data: Any,
    y: Any = None,
    *,
    n: int = 100,
    threshold: float = 0.6,
    n_jobs: int | None = None,
    random_state: int | None = 0,
    progress: Progress | None = None,
    **outcome: Any,
) -> Stability:
    """Select covariates in random halves of the data, and count how often each is kept.

    This is Meinshausen and Bühlmann's stability selection, with complementary pairs of halves.

    The strength that predicts best lets in many covariates of no effect. So unless the penalty
    fixes a part's strength, each half uses one just above its own noise.

    Parameters
    ----------
    model : CureModel
        Fitted with a lasso or an elastic net.
    data, y, **outcome
        The training rows, as in `CureModel.score`.
    n : int
        The number of halves.
    threshold : float
        The proportion of them in which a term must be kept, to be ``selected``.
    n_jobs : int, optional
        The number of processes, or -1 for one a core.
    random_state : int or None
    progress : callable, optional
        Called with the number of halves done, and their total.

    Returns
    -------
    Stability
    """
    whole_number("n", n, 2, MOST_REPLICATES)
    if not (isinstance(threshold, int | float) and 0 < threshold <= 1):
        raise InputError(f"threshold must be a proportion above 0 and up to 1, not {threshold!r}.")
    fitted = fitted_of(model)
    penalty, whole, recoded = _pose(fitted, data, y, outcome)
    if not penalty.mix:
        raise InputError("A ridge selects nothing. Fit with penalty='lasso' or 'elasticnet'.")
    rng = np.random.default_rng(seed_sequence(random_state))
    seeds = rng.integers(2**32, size=(n + 1) // 2).tolist()
    # With many rows the halves are nearly alike, so the first one's strengths and estimates serve
    # as the strengths and the starting values of all.
    many = pilot_of(whole, 0) is not whole
    lead = _above_noise(_halves(whole, seeds[0])[0], penalty) if many else None
    task = partial(_select_in_halves, whole, recoded, penalty, lead)
    report = progress and (lambda done, _: progress(min(2 * done, n), n))
    pairs = run_tasks(task, seeds, n_jobs=n_jobs, progress=report)
    kept, converged = zip(*[half for pair in pairs for half in pair][:n], strict=True)
    encodings = zip(PARTS, fitted.encoder.parts, strict=False)
    names = [(part, name) for part, one in encodings for name in one.design.names]
    index = pd.MultiIndex.from_tuples(names, names=["part", "term"])
    shrunk = np.concatenate(penalty.shrinks(fitted.encoder))
    table = pd.DataFrame({"frequency": np.mean(kept, axis=0)}, index)[shrunk]
    table = table.sort_values(["part", "frequency"], ascending=[True, False])
    return Stability(table["frequency"], float(threshold), n, warn_unless(all(converged)))


def _pose(
    model: FittedModel, data: Any, y: Any, outcome: dict[str, Any]
) -> tuple[Penalty, Shrinkage, RecodedProblem]:
    problem = training_rows(model, data, y, **outcome)[1]
    if not model.is_penalised:
        raise InputError("This model has no penalty. Fit it with penalty='lasso', say.")
    return pose(problem, model.options.penalty, model.encoder)


def _halves(whole: Shrinkage, seed: int) -> list[Shrinkage]:
    keys = whole.problem.covariates.row_keys
    pieces = deal(whole.problem.outcome, keys, 2, np.random.default_rng(seed))
    masks = pieces.fold == 0, pieces.fold == 1
    halves = [whole.take(pieces.rows[inside], pieces.weights[inside]) for inside in masks]
    if not all(half.bare.outcome.event.any() for half in halves):
        raise InputError("There are too few events to split the data in halves.")
    return halves


def _select_in_halves(
    whole: Shrinkage, recoded: RecodedProblem, penalty: Penalty, lead: Estimate | None, seed: int
) -> list[tuple[Bools, bool]]:
    """For each half of a complementary pair: the terms that it keeps, and whether it converged."""
    found = (
        half.solve(lead.strengths, lead) if lead else _above_noise(half, penalty)
        for half in _halves(whole, seed)
    )
    return [(np.concatenate(recoded.slopes(one.curves)) != 0, one.converged) for one in found]


def _above_noise(half: Shrinkage, penalty: Penalty) -> Estimate:
    """Fit at the strengths that just exclude a covariate of no effect."""
    # A covariate is kept in most halves if its z-score on all the rows passes √2 times the bar.
    counts = np.array([max(mask.sum(), 1) for mask in half.shrunk])
    bars = -special.ndtri(np.minimum(STABLE_BY_CHANCE / counts, 0.05) / 2) / np.sqrt(2)
    estimate, copies = half.null, half.bare.outcome.subjects.counts
    for _ in range(STABILITY_NOISE_UPDATES):  # the noise falls as the real effects are fitted
        noise = np.sqrt((half.by_subject(estimate.scores) ** 2 / copies).sum(axis=1))
        pairs = zip(penalty.strengths, bars * noise / penalty.mix, strict=True)
        strengths: Strengths = tuple(float(own if fixed is None else fixed) for fixed, own in pairs)
        estimate = half.follow(strengths, estimate)
    return estimate

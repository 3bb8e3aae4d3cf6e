"""The bootstrap, and `draws` of any model for a probabilistic sensitivity analysis."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import SeedSequence as Seed
from numpy.typing import ArrayLike

from curemix.arrays import Floats
from curemix.data.sample import EVENT, Sample
from curemix.display import Block, Printable, percent
from curemix.errors import InputError, notify, whole_number
from curemix.fitting.penalty import resolve_penalty
from curemix.fitting.problem import Problem
from curemix.fitting.result import Fit
from curemix.likelihood.curves import Curves
from curemix.likelihood.notes import Note
from curemix.models.coefficients import coefficient_table, to_user_scale, wald_table
from curemix.models.curves import FittedCurves, FittedModel, boundary_remedy
from curemix.models.draws import Replicates, cure_interval
from curemix.models.fit import problem_of, refit
from curemix.models.joined import joined_uncertainty
from curemix.models.prediction import Predictions, curves_of
from curemix.models.uncertainty import Uncertainty, generator_for, own_uncertainty
from curemix.parallel import Progress, run_tasks, seed_sequence

# The most replicates or draws that can be asked for. More would be a slip of the keyboard.
MOST_REPLICATES = 1_000_000
# Starting workers takes seconds, so a job shorter than this is quicker without them.
_WORTH_WORKERS = 4.0
_TIMED_REPLICATES, _TIMED_SECONDS = 5, 0.5
# If more than this share of the replicates fail, that is warned of, and if more put a coefficient
# at infinity, it has no finite interval. It is what a 95% interval leaves out on each side.
MOST_LOST_REPLICATES = 0.025
# Rows count as sorted by outcome below this von Neumann ratio, which is 2 in random order.
SORTED_VON_NEUMANN_RATIO = 0.5


def same_sums(first: Floats, second: Floats, subjects: float) -> bool:
    """Whether two fingerprints agree, but for the rounding of sums over that many subjects."""
    return bool(np.allclose(first, second, rtol=0, atol=1e-7 + 1e-10 * subjects))


def training_rows(model: FittedModel, data: Any, y: Any, **outcome: Any) -> tuple[Sample, Problem]:
    """The rows as a table and as arrays, once they are known to be those of the fit."""
    sample = model.sample(data, y, **outcome)
    problem, known = problem_of(model, sample), model.training
    found = sample.fingerprint(problem.covariates)
    if not same_sums(found, known.fingerprint, known.subjects):
        count = sample.outcome.subjects.counts.sum()
        if count != known.subjects:
            fault = f"they hold {count:,.0f} subjects, and the fit had {known.subjects:,.0f}"
        elif sample.roles.external != known.roles.external:
            fault = "the external counts differ"
        elif same_sums(found[:1], known.fingerprint[:1], known.subjects):
            fault = "the covariates differ"
        else:
            fault = "the times, events or weights differ"
        raise InputError(
            f"These are not the data that the model was fitted to: {fault}. "
            "Pass the same rows, or fit the model to these first."
        )
    return sample, problem


@dataclass(frozen=True, repr=False)
class Bootstrap(Printable):
    """What `curemix.bootstrap` returns. Pass it as ``bootstrap=`` for intervals of predictions.

    Attributes
    ----------
    coefficients
        Laid out like ``coefficients_``: the fit's estimate, the replicates' standard deviation
        as ``se``, and the 95% limits and p that follow from those. A penalised term has no p.
    cure_fraction, cure_interval
        The fit's mean probability of cure, and the central 95% of the replicates' draws.
    replicates, cure_fractions
        The coefficients and the cure fraction of each replicate that succeeded.
    n, failed, boundary
        How many replicates were tried, could not be fitted, and had an estimate at infinity.
    kept_fixed
        A sentence on which choices the replicates took over from the fit.
    warnings
        What must be said wherever the result is shown.
    """

    coefficients: pd.DataFrame
    cure_fraction: float
    cure_interval: tuple[float, float]
    replicates: pd.DataFrame
    cure_fractions: Floats
    n: int
    failed: int
    boundary: int
    kept_fixed: str
    warnings: tuple[str, ...]
    curves: tuple[Curves, ...] = field(compare=False)
    fit: Fit = field(compare=False)

    @property
    def causes(self) -> "Mapping[Any, Bootstrap]":
        """By kind of event, of which this model has one."""
        return {EVENT: self}

    def blocks(self) -> Iterator[Block]:
        yield (
            f"Bootstrap: {self.n:,} replicates, of which {self.failed:,} failed and "
            f"{self.boundary:,} lay on a boundary. {self.kept_fixed}"
        )
        yield from (f"Warning: {sentence}" for sentence in self.warnings)
        lower, upper = map(percent, self.cure_interval)
        if self.cure_fraction:
            yield f"Cure fraction: {percent(self.cure_fraction)} (95% interval {lower} to {upper})."
        if len(self.coefficients):
            yield self.coefficients


@dataclass(frozen=True, repr=False)
class CompetingBootstrap(Printable):
    """What `curemix.bootstrap` returns for competing events. Pass it as ``bootstrap=``.

    Attributes
    ----------
    causes
        Each event's `Bootstrap`, from the same resamples.
    """

    causes: Mapping[Any, Bootstrap]

    @property
    def warnings(self) -> tuple[str, ...]:
        each = self.causes.items()
        return tuple(f"For {event}: {text}" for event, one in each for text in one.warnings)

    def blocks(self) -> Iterator[Block]:
        for event, one in self.causes.items():
            yield f"The model of {event}, whose cure fraction is net of the other events."
            yield from one.blocks()


def bootstrap(
    model: Predictions[Any] | FittedCurves,
    data: Any,
    y: Any = None,
    n: int = 200,
    *,
    n_jobs: int | None = None,
    retune: bool = False,
    random_state: int | None = 0,
    progress: Progress | None = None,
    **outcome: Any,
) -> Any:
    """Refit a model to resamples of its subjects.

    Parameters
    ----------
    model : CureModel or CompetingEvents
        Fitted.
    data, y
        What it was fitted to. An outcome that was given as arrays is given again in the same way.
    n : int
        The number of replicates.
    n_jobs : int, optional
        The most processes to use, or -1 for one a core. The numbers do not depend on it.
    retune : bool
        Whether each replicate finds the tail's posterior, and any tuned settings, afresh.
    random_state : int or None
        Under one seed, rows with the same labels and order get the same resamples, whatever the
        model or the endpoint. Other rows are resampled independently, as is another endpoint of
        rows that are sorted by outcome.
    progress : callable, optional
        Called with the number of replicates done, and their total.

    Returns
    -------
    Bootstrap
        For competing events, one in ``.causes`` for each.
    """
    whole_number("n", n, 2, MOST_REPLICATES)
    fitted = curves_of(model)
    models, sample = fitted.cause_fits(), fitted.sample(data, y, **outcome)
    problems = [(one, training_rows(one, sample.causes[k], None)[1]) for k, one in models.items()]
    seeds = seed_sequence(random_state, _marks_of_rows(sample.causes[fitted.events[0]])).spawn(n)
    fits = []
    for done, own in enumerate(_run(partial(_replicate, problems, retune), seeds, n_jobs), 1):
        fits += [own] if own else []
        if progress:
            progress(done, n)
    if len(fits) < 2:
        raise InputError(
            f"Only {len(fits)} of {n:,} resamples could be fitted. The data are too few for this "
            "model: simplify it."
        )
    each = {
        event: _summarise(one, [replicate[k] for replicate in fits], n, retune)
        for k, (event, one) in enumerate(models.items())
    }
    result = each[EVENT] if isinstance(fitted, FittedModel) else CompetingBootstrap(each)
    notify(*result.warnings)
    return result


def _marks_of_rows(sample: Sample) -> list[float]:
    """Numbers that say which rows these are, and not what happened to them."""
    labels = sample.frame.index if sample.history is None else sample.history.names
    hashes = pd.util.hash_pandas_object(labels).to_numpy() / 2.0**64
    marks = [float(sample.outcome.subjects.counts @ hashes)]
    # Resampling goes by position, so two arms that are both sorted by outcome would go together.
    outcome = np.array([sample.outcome.time, sample.outcome.event])
    is_sorted = np.diff(outcome).var(axis=1) < SORTED_VON_NEUMANN_RATIO * outcome.var(axis=1)
    return [*marks, sample.marks.sum()] if is_sorted.any() else marks


def uncertainty_of(
    curves: FittedCurves, bootstrap: Bootstrap | CompetingBootstrap | None
) -> Uncertainty:
    """The uncertainty by the user's bootstrap if there is one, and otherwise the curves' own."""
    if bootstrap is None:
        return own_uncertainty(curves)
    if not isinstance(bootstrap, Bootstrap | CompetingBootstrap):
        raise InputError(
            f"bootstrap= takes the result of cm.bootstrap(model, data), not {bootstrap!r:.60}."
        )
    each = []
    for event, model in curves.cause_fits().items():
        own = bootstrap.causes.get(event)
        if own is None or not (
            np.array_equal(own.fit.curves.parameters, model.curves.parameters)
            and np.array_equal(own.fit.log_likelihood, model.log_likelihood_, equal_nan=True)
        ):
            raise InputError("This bootstrap is of another model. Run cm.bootstrap on this one.")
        each.append(Replicates(model, own.curves))
    return joined_uncertainty(curves, each, is_paired=True)


def _replicate(problems: list[tuple[FittedModel, Problem]], retune: bool, seed: Seed) -> list[Fit]:
    """Each model's fit to the resample that this seed gives, or no fits if any fails."""
    fits = []
    for model, whole in problems:
        drawn = whole.outcome.subjects.resample(rng := np.random.default_rng(seed))
        external = whole.external and whole.external.redrawn(rng)
        problem = replace(whole, outcome=replace(whole.outcome, subjects=drawn), external=external)
        try:
            rows = np.flatnonzero(drawn.weights)
            fits.append(refit(model, problem.take(rows), retune=retune, quantile=rng.random()))
        except (InputError, np.linalg.LinAlgError):
            return []
    return fits if all(fit.converged for fit in fits) else []


def _run(replicate: partial[list[Fit]], seeds: list[Seed], n_jobs: Any) -> Iterator[list[Fit]]:
    """Run the first few here, and from their time decide whether workers would pay."""
    seconds: list[float] = []
    while len(seconds) < min(_TIMED_REPLICATES, len(seeds)) and sum(seconds) < _TIMED_SECONDS:
        start = time.process_time()
        yield from run_tasks(replicate, [seeds[len(seconds)]], n_jobs=1)
        seconds.append(time.process_time() - start)
    rest = seeds[len(seconds) :]
    if isinstance(n_jobs, Integral) and n_jobs and min(seconds) * len(rest) < _WORTH_WORKERS:
        n_jobs = 1
    yield from run_tasks(replicate, rest, n_jobs=n_jobs)


def _summarise(model: FittedModel, fits: list[Fit], n: int, retune: bool) -> Bootstrap:
    own, encoder = model.coefficients_, model.encoder
    values = np.array([to_user_scale(one.curves, encoder, one.curves.parameters) for one in fits])
    unbounded = np.zeros(values.shape, dtype=bool)
    on_boundary = [k for k, one in enumerate(fits) if one.uncertainty.flat.size]
    for k in on_boundary:
        unbounded[k] = np.isinf(coefficient_table(fits[k], encoder)["se"])
    replicates = pd.DataFrame(values, columns=own.index).rename_axis("replicate")
    # Where the search stopped on its way to infinity says nothing, so it stays out of the spread.
    errors = replicates.mask(unbounded).std().to_numpy()
    if clusters := model.fit.clusters:
        errors = errors * np.sqrt(clusters / (clusters - 1))
    endless = (unbounded.mean(axis=0) > MOST_LOST_REPLICATES) | np.isinf(own["se"].to_numpy())
    errors = np.where(endless, np.inf, errors)
    table = wald_table(own["estimate"].to_numpy(), errors, own.index, clusters)
    table.loc[table.index.isin(_shrunk_terms(model)), "p"] = np.nan
    refits = Replicates(model, tuple(one.curves for one in fits))

    sentences, failed = model.cautions(), n - len(fits)
    if failed > MOST_LOST_REPLICATES * n:
        sentences.append(
            f"{failed:,} of {n:,} replicates could not be fitted and are left out, so the "
            "intervals may be too narrow. Simplify the model."
        )
    if endless.any() and not model.boundary_:
        sentences.append(
            f"{len(on_boundary):,} of {n:,} replicates had an estimate at infinity, so "
            f"{endless.sum():,} of the coefficients have no finite interval. "
            + boundary_remedy(model)
        )
    return Bootstrap(
        coefficients=table,
        cure_fraction=model.cure_fraction_,
        cure_interval=cure_interval(model, refits),
        replicates=replicates,
        cure_fractions=np.array([one.cure_fraction for one in fits]),
        n=n,
        failed=failed,
        boundary=len(on_boundary),
        kept_fixed=_kept_fixed(model, retune),
        warnings=tuple(sentences),
        curves=tuple(refits.refits),
        fit=model.fit,
    )


def _shrunk_terms(model: FittedModel) -> list[tuple[str, str]]:
    """A penalty pulls these towards 0, so their spread gives no valid test."""
    if Note("shrunk_latency") in model.fit.notes:
        return [("latency", name) for name in model.encoder.latency.design.names]
    if not model.is_penalised:
        return []
    masks = resolve_penalty(model.options.penalty).shrinks(model.encoder)
    return [
        (part.design.part, name)
        for part, mask in zip(model.encoder.parts, masks, strict=False)
        for name in compress(part.design.names, mask)
    ]


def _kept_fixed(model: FittedModel, retune: bool) -> str:
    kept, repeated = ["the coding of the covariates"], list[str]()
    if model.baseline.has_knots:
        kept.append("the baseline's knots")
    if model.tail_ == "auto":
        (repeated if retune else kept).append("the posterior of the tail")
    elif model.tail_:
        kept.append(f"the {model.tail_} tail")
    if model.is_learned or model.options.effective(model.encoder).penalty is not None:
        tuned = "the learner's settings" if model.is_learned else "the penalty's strength"
        (repeated if retune else kept).append(tuned)
    again = f", and chose {' and '.join(repeated)} again" if repeated else ""
    drew = " Each drew its own tail." if model.doubts_tail else ""
    return f"Each refitted the model, kept {' and '.join(kept)} fixed{again}.{drew}"


@dataclass(frozen=True, repr=False)
class Draws(Printable):
    """What `curemix.draws` returns.

    Attributes
    ----------
    parameters
        A row a draw. The columns are the rows of ``coefficients_``, then under ``"family"``
        those of ``family_parameters_``. For an average, the ``model`` and its ``cure_fraction``.
    models
        The model under each draw, for any of its ``predict_`` methods. Each has its own
        ``cure_fraction_``.
    """

    parameters: pd.DataFrame
    models: tuple[Predictions[Any], ...]

    def __len__(self) -> int:
        return len(self.models)

    def predict_cure(self, new: Any, **options: Any) -> pd.DataFrame:
        """The probability of cure: a row a draw, and a column a subject."""
        cures = [model.predict_cure(new, **options) for model in self.models]
        return pd.DataFrame(np.array(cures), self.parameters.index, cures[0].index)

    def predict_survival(self, new: Any, times: ArrayLike, **options: Any) -> pd.DataFrame:
        """A curve for each draw and subject, with the options of `CureModel.predict_survival`."""
        curves = [model.predict_survival(new, times, **options) for model in self.models]
        return pd.concat(curves, keys=self.parameters.index)

    def blocks(self) -> Iterator[Block]:
        yield f"{len(self):,} joint draws of the parameters."
        if len(self.parameters.columns):
            yield self.parameters.select_dtypes("number").agg(["mean", "std", "min", "max"]).T


def draws(
    model: Predictions[Any],
    n: int = 1000,
    random_state: int | None = 0,
    *,
    bootstrap: Bootstrap | None = None,
) -> Draws:
    """Draw a model's parameters and its tail together. Every interval is a percentile of these.

    With ``tail="auto"`` the parameters give survival to the end of follow-up, and a draw of the
    tail gives it from there, so take predictions from ``models``. Near a boundary the draws follow
    the likelihood, where normal ones would give curves far from the data.

    Parameters
    ----------
    model : CureModel
    n : int
    random_state : int or None
        One seed repeats a fit's draws, and gives different fits independent ones.
    bootstrap : Bootstrap, optional
        Draws its replicates instead, each once before any comes again. Learners, penalties,
        ``"aft"`` and some fits on a boundary need it.

    Returns
    -------
    Draws
    """
    curves = curves_of(model)
    whole_number("n", n, 1, MOST_REPLICATES)
    drawn = uncertainty_of(curves, bootstrap).draws(n, generator_for(curves, random_state))
    return Draws(curves.parameters_of(drawn).rename_axis("draw"), tuple(map(model.of, drawn)))

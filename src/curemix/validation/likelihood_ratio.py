"""The likelihood-ratio test, with the reference distribution that its null calls for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import SeedSequence
from scipy import special

from curemix.arrays import Floats
from curemix.data.nonparametric import kaplan_meier
from curemix.data.sample import Sample
from curemix.display import Block, Printable, p_value
from curemix.errors import InputError, listing, whole_number
from curemix.estimators.cure_model import CureModel
from curemix.fitting.problem import Problem
from curemix.inference.bootstrap import MOST_REPLICATES, training_rows
from curemix.inference.criteria import why_no_likelihood
from curemix.likelihood.structure import NoCure
from curemix.models.curves import FittedModel
from curemix.models.fit import problem_of, refit
from curemix.models.prediction import fitted_of
from curemix.models.request import quantiles
from curemix.models.summary import external_chances
from curemix.parallel import Progress, run_tasks, seed_sequence
from curemix.validation.nesting import NotNested, data_difference, nesting

MOST_SIMULATED_SUBJECTS = 10**7
# A fit only approaches an optimum on a boundary, so a statistic below this is taken as 0.
_ZERO_STATISTIC = 1e-4
# A statistic below this is more than rounding: the larger model's fit missed its maximum.
STOPPED_SHORT = -0.01
_PASS_DATA = (
    "For a parametric bootstrap, pass the data too: likelihood_ratio_test(small, large, data)."
)
_USE_COMPARE = "cm.compare judges any models on held-out rows."


@dataclass(frozen=True, repr=False)
class LikelihoodRatioTest(Printable):
    """What `likelihood_ratio_test` returns.

    Attributes
    ----------
    statistic
        Twice the gain in log-likelihood.
    df
        How many more parameters the larger model has.
    reference
        The distribution that ``p`` is from.
    latency
        The larger model's baseline. The test assumes that it is right.
    """

    statistic: float
    df: int
    p: float
    reference: str
    latency: str
    notes: tuple[str, ...] = ()

    def blocks(self) -> Iterator[Block]:
        p = p_value(self.p)
        p = f"p < {p[1:]}" if p[0] == "<" else f"p = {p}"
        lines = [
            f"Likelihood-ratio test: statistic {self.statistic:.2f}, df {self.df}, {p}.",
            f"Reference: {self.reference}. Latency: {self.latency}.",
        ]
        yield "\n".join([*lines, *self.notes])


def likelihood_ratio_test(
    small: CureModel,
    large: CureModel,
    data: Any = None,
    y: Any = None,
    *,
    n: int = 199,
    n_jobs: int | None = None,
    random_state: int | None = 0,
    progress: Progress | None = None,
    **outcome: Any,
) -> LikelihoodRatioTest:
    """Test a model against a larger one that holds it as a special case.

    The same data and true nesting are verified; anything else is refused with the reason. The
    reference for an interior null is the chi-square. For one on a boundary (no cure fraction) it is
    a parametric bootstrap if the data are given, and else a half-and-half mixture of two
    chi-squares where that applies. The mixture is quicker, but rough even at thousands of rows.

    Parameters
    ----------
    small, large : CureModel
        Fitted to the same rows.
    data, y, **outcome : optional
        Those rows. Only a bootstrap needs them.
    n : int
        The number of bootstrap replicates, if there is a bootstrap.
    n_jobs, random_state, progress
        Of the bootstrap, as in `compare`.

    Returns
    -------
    LikelihoodRatioTest
    """
    for which, model in (("smaller", small), ("larger", large)):
        if not (isinstance(model, CureModel) and hasattr(model, "converged_")):
            raise InputError(f"The {which} model must be a fitted CureModel, not {model!r:.60}.")
        if reason := why_no_likelihood(fitted_of(model)):
            fault = f"There is no likelihood-ratio test for the {which} model: {reason}."
            raise InputError(f"{fault} {_USE_COMPARE}")
    few, many = fitted_of(small), fitted_of(large)
    if fault := data_difference(few.training, many.training):
        raise InputError(f"The models were not fitted to the same data: {fault}.")
    sample = None if data is None else training_rows(many, data, y, **outcome)[0]
    frame = None if sample is None else sample.frame
    df = int(many.n_parameters_ - few.n_parameters_)
    try:
        null = nesting(few, many, frame)
    except NotNested as error:
        swapped = " The first has more parameters: are the arguments swapped?" if df < 0 else ""
        fault = f"The first model is not nested in the second.{swapped} {error}"
        raise InputError(f"{fault} {_USE_COMPARE}") from None
    if df <= 0:
        raise InputError("These are two ways to write the same model, so there is nothing to test.")
    statistic = 2 * (many.log_likelihood_ - few.log_likelihood_)
    if statistic < STOPPED_SHORT:
        raise InputError(
            "The larger model fits worse than its own special case, so its fit stopped short of "
            "the maximum. The data barely determine it: simplify it."
        )
    statistic = statistic if statistic > _ZERO_STATISTIC else 0.0
    edges = " and ".join(null.boundaries)
    notes = [f"The null is on a boundary: {edges}."] if edges else []
    obstacle = _why_no_bootstrap(few, sample)
    if null.irregular and (obstacle or sample is None):
        raise InputError(
            f"No chi-square distribution applies, since {null.irregular}. {obstacle or _PASS_DATA} "
            "You can also test for a cure fraction in a mixture with incidence='1' and a "
            "parametric baseline."
        )
    if sample is not None and not obstacle and (null.irregular or null.boundaries):
        seeds = seed_sequence(random_state).spawn(whole_number("n", n, 19, MOST_REPLICATES))
        draws = null_statistics(few, many, sample, seeds, n_jobs, progress)
        # A failed replicate counts against the larger model, so failures never lower p.
        p = (1 + int(np.sum(~(draws < statistic)))) / (n + 1)
        reference = f"parametric bootstrap of {n:,} replicates"
        reference += f", since {null.irregular}" if null.irregular else ""
        if failed := int(np.isnan(draws).sum()):
            notes.append(f"{failed:,} replicates could not be fitted, and count as extreme.")
        if (draws < statistic).all():
            notes.append("No replicate reached the statistic, so a larger n may give a smaller p.")
    else:
        p, reference = chi_square_test(statistic, df, boundary=bool(edges))
        if edges:
            advice = "" if obstacle else f" {_PASS_DATA}"
            notes.append(f"There the chi-squares are a rough guide.{advice}")
        if terms := few.boundary_ or (() if null.boundaries else many.boundary_):
            notes.append(f"There is no finite estimate of {listing(terms)}, so p is approximate.")
    return LikelihoodRatioTest(statistic, df, p, reference, many.baseline.name, tuple(notes))


def chi_square_test(statistic: float, df: int, *, boundary: bool) -> tuple[float, str]:
    """The p-value, and the name of its reference distribution.

    With one parameter on a ``boundary`` that is Self and Liang's (1987) mixture of chi-squares.
    """
    degrees = (df - 1, df) if boundary else (df,)
    tails = [float(special.chdtrc(k, statistic)) if k else 0.0 for k in degrees]
    p = float(np.mean(tails)) if statistic > 0 else 1.0
    if boundary:
        return p, f"half-and-half mixture of chi-squares with {df - 1} and {df} df"
    return p, f"chi-square with {df} df"


def _why_no_bootstrap(small: FittedModel, sample: Sample | None) -> str:
    """Why outcomes cannot be simulated from this model; empty if they can."""
    if small.training.special or not small.baseline.has_density:
        return "A bootstrap needs a parametric baseline and plain right-censored rows."
    if sample is not None and sample.history is not None:
        return "A bootstrap needs covariates that are known after the event, and these change."
    if small.training.subjects > MOST_SIMULATED_SUBJECTS:
        return f"A bootstrap takes at most {MOST_SIMULATED_SUBJECTS:,} subjects."
    return ""


def null_statistics(
    small: FittedModel,
    large: FittedModel,
    sample: Sample,
    seeds: list[SeedSequence],
    n_jobs: int | None = None,
    progress: Progress | None = None,
) -> Floats:
    """One statistic for each seed, or NaN where a replicate could not be fitted."""
    rows = np.repeat(np.arange(len(sample)), sample.outcome.weights.astype(int))
    subjects = sample.take(rows, np.ones(len(rows)))
    null, free = problem_of(small, subjects), problem_of(large, subjects)
    if null.baseline.may_level_off and null.baseline.name == free.baseline.name:
        # Under the null everyone has the event, so the shape stays positive as in the cure model.
        null = replace(null, baseline=free.baseline)
    replicate = partial(_replicate, (small, large), null, free)
    return np.array(list(run_tasks(replicate, seeds, n_jobs=n_jobs, progress=progress)))


def _replicate(
    models: tuple[FittedModel, FittedModel], null: Problem, free: Problem, seed: SeedSequence
) -> float:
    """The statistic on outcomes drawn from the small model, censored as the real ones were."""
    small, large = models
    rng, count = np.random.default_rng(seed), len(null.outcome)
    with np.errstate(all="ignore"):
        subjects = small.curves.of(null.covariates)
        times = quantiles(subjects, -rng.exponential(size=(count, 1)))[:, 0]
    ends = _censoring_times(null, rng.random(count))
    rounding = null.outcome.rounding
    event = times <= (rounding.censoring(ends) if rounding.step else ends)
    recorded = rounding.recorded(np.minimum(times, ends + rounding.step))
    outcome = replace(null.outcome, time=np.where(event, recorded, ends), event=event)
    if null.external is not None and free.external is not None:
        drawn = null.external.redrawn(rng, external_chances(small.curves, null.external))
        null = replace(null, external=drawn)
        free = replace(free, external=replace(free.external, counts=drawn.counts))
    # A mixture needs a censored row. Without one its best fit is that of no cure.
    if outcome.event.all():
        free = replace(free.with_incidence(null.covariates.incidence), structure=null.structure)
    # A fit whose shape could be negative gives no starting values for one that must be positive.
    afresh = null.baseline != null.baseline.under(NoCure())
    try:
        first = refit(small, replace(null, outcome=outcome), retune=afresh)
        second = refit(large, replace(free, outcome=outcome), retune=True)
    except InputError:
        return np.nan
    return max(2 * (second.log_likelihood - first.log_likelihood), 0.0)


def _censoring_times(problem: Problem, uniforms: Floats) -> Floats:
    """Censoring times for the conditional bootstrap of Davison and Hinkley (1997).

    A censored row keeps its own. A row with an event draws one from those after it.
    """
    outcome = problem.outcome
    censoring = kaplan_meier(outcome, censoring=True)
    step = np.searchsorted(-censoring.survival, -uniforms * censoring.before(outcome.time))
    drawn = np.append(censoring.times, outcome.time.max())[step]
    return np.where(outcome.event, drawn, outcome.time)

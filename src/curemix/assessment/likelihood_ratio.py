"""The likelihood-ratio test, with the reference distribution that its null calls for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from scipy import special

from curemix.arrays import Floats
from curemix.assessment.criteria import why_no_likelihood
from curemix.assessment.nesting import NotNested, nesting, require_same_outcome, same_sums
from curemix.data.kaplan_meier import kaplan_meier
from curemix.data.sample import Sample
from curemix.display import Block, Printable, p_value
from curemix.errors import InputError, listing
from curemix.fitting.problem import Problem
from curemix.latency import baseline_name, resolve_baseline
from curemix.latency.step import StepLatency
from curemix.model import CureModel
from curemix.model.training_data import fingerprint
from curemix.parallel import Progress, run_tasks
from curemix.prediction.functionals import quantiles

MAX_REPLICATES = 100_000
MAX_SIMULATED_SUBJECTS = 10**7
# A fit whose optimum is on a boundary only approaches it, so a statistic of 0 comes out near 0.
_ZERO = 1e-4
_STOPPED_SHORT = -0.01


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
    n_jobs: int | None = 1,
    random_state: int | None = 0,
    progress: Progress | None = None,
    **outcome: Any,
) -> LikelihoodRatioTest:
    """Test a model against a larger one that holds it as a special case.

    The same data and true nesting are verified; anything else is refused with the reason. The
    reference is the chi-square for an interior null, a half-and-half mixture of two chi-squares for
    one parameter on a boundary (no cure fraction), and otherwise a parametric bootstrap.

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
        if not (isinstance(model, CureModel) and hasattr(model, "fit_")):
            raise InputError(f"The {which} model must be a fitted CureModel, not {model!r:.60}.")
        if reason := why_no_likelihood(model):
            raise InputError(
                f"There is no likelihood-ratio test for the {which} model: {reason}. "
                "cm.compare judges any models on held-out rows."
            )
    require_same_outcome(small, large)
    sample = None if data is None else _training_rows(large, data, y, outcome)
    frame = None if sample is None else sample.frame
    df = int(large.n_parameters_ - small.n_parameters_)
    try:
        null = nesting(small, large, frame)
    except NotNested as error:
        swapped = " The first has more parameters: are the arguments swapped?" * (df < 0)
        raise InputError(
            f"The first model is not nested in the second.{swapped} {error} "
            "cm.compare judges any models on held-out rows."
        ) from None
    if df <= 0:
        raise InputError("These are two ways to write the same model, so there is nothing to test.")
    statistic = 2 * (large.log_likelihood_ - small.log_likelihood_)
    if statistic < _STOPPED_SHORT:
        raise InputError(
            "The larger model fits worse than its own special case, so its fit stopped short of "
            "the maximum. The data barely determine it: simplify it."
        )
    statistic = statistic if statistic > _ZERO else 0.0
    notes = [f"The null is on a boundary: {' and '.join(null.boundaries)}."] * bool(null.boundaries)
    if null.irregular:
        sample = _for_bootstrap(small, sample, null.irregular, n)
        replicate = partial(_replicate, small, large, small.problem(sample), large.problem(sample))
        seeds = np.random.SeedSequence(random_state).spawn(n)
        draws = np.array(list(run_tasks(replicate, seeds, n_jobs=n_jobs, progress=progress)))
        # A failed replicate counts against the larger model, so failures never lower p.
        p = (1 + int(np.sum(~(draws < statistic)))) / (n + 1)
        reference = f"parametric bootstrap of {n:,} replicates, since {null.irregular}"
        if failed := int(np.isnan(draws).sum()):
            notes.append(f"{failed:,} replicates could not be fitted, and count as extreme.")
    else:
        p = tail_probability(statistic, df, boundary=bool(null.boundaries))
        mixture = f"half-and-half mixture of chi-squares with {df - 1} and {df} df"
        reference = mixture if null.boundaries else f"chi-square with {df} df"
        if terms := small.boundary_ or large.boundary_ * (not null.boundaries):
            notes.append(f"There is no finite estimate of {listing(terms)}, so p is approximate.")
    latency = baseline_name(resolve_baseline(large.baseline))
    return LikelihoodRatioTest(statistic, df, p, reference, latency, tuple(notes))


def tail_probability(statistic: float, df: int, *, boundary: bool = False) -> float:
    """The chance of a statistic at least this large; with ``boundary``, one parameter is on one."""
    if statistic <= 0:
        return 1.0
    p = float(special.chdtrc(df, statistic))
    if not boundary:
        return p
    return (p + (float(special.chdtrc(df - 1, statistic)) if df > 1 else 0.0)) / 2


def _training_rows(model: CureModel, data: Any, y: Any, outcome: dict[str, Any]) -> Sample:
    sample = model.sample(data, y, **outcome)
    sums = fingerprint(sample.outcome, model.encoder_.encode(sample.frame))
    if not same_sums(sums, model.data_.fingerprint, model.data_.subjects):
        raise InputError("These are not the data that the models were fitted to.")
    return sample


def _for_bootstrap(small: CureModel, sample: Sample | None, reason: str, n: int) -> Sample:
    """The rows to simulate from, one for each subject."""
    problem = f"No chi-square distribution applies, since {reason}."
    instead = "test for a cure fraction in a mixture with incidence='1' and a parametric baseline"
    if isinstance(small.fit_.curves.latency, StepLatency) or small.data_.special:
        raise InputError(
            f"{problem} A bootstrap needs a parametric baseline and plain right-censored rows, "
            f"so {instead}."
        )
    if sample is None:
        raise InputError(
            f"{problem} For a parametric bootstrap, pass the data too: "
            f"likelihood_ratio_test(small, large, data). Or {instead}."
        )
    if not isinstance(n, Integral) or not 19 <= n <= MAX_REPLICATES:
        raise InputError(f"n must be a whole number from 19 to {MAX_REPLICATES:,}, not {n!r}.")
    if small.data_.subjects > MAX_SIMULATED_SUBJECTS:
        raise InputError(f"A bootstrap takes at most {MAX_SIMULATED_SUBJECTS:,} subjects.")
    rows = np.repeat(np.arange(len(sample)), sample.outcome.weights.astype(int))
    return sample.take(rows, np.ones(len(rows)))


def _replicate(
    small: CureModel, large: CureModel, null: Problem, free: Problem, seed: np.random.SeedSequence
) -> float:
    """The statistic on outcomes drawn from the small model, censored as the real ones were."""
    rng, count = np.random.default_rng(seed), len(null.outcome)
    with np.errstate(all="ignore"):
        subjects = small.fit_.curves.of(null.covariates)
        times = quantiles(subjects, -rng.exponential(size=(count, 1)))[:, 0]
    ends = _censoring_times(null, rng.random(count))
    outcome = replace(null.outcome, time=np.minimum(times, ends), event=times <= ends)
    # A mixture needs a censored row. Without one its best fit is that of no cure.
    if outcome.event.all():
        free = replace(free.with_incidence(null.covariates.incidence), structure=null.structure)
    try:
        first = small.refit(replace(null, outcome=outcome))
        second = large.refit(replace(free, outcome=outcome), retune=True)
    except InputError:
        return np.nan
    return max(2 * (second.log_likelihood - first.log_likelihood), 0.0)


def _censoring_times(problem: Problem, uniforms: Floats) -> Floats:
    """A censored row keeps its own time; a row with an event draws one from those after it."""
    outcome = problem.outcome
    censoring = kaplan_meier(outcome, censoring=True)
    step = np.searchsorted(-censoring.survival, -uniforms * censoring.before(outcome.time))
    drawn = np.append(censoring.times, outcome.time.max())[step]
    return np.where(outcome.event, drawn, outcome.time)

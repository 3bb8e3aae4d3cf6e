"""The likelihood-ratio test: whether two fits are nested, and the null's reference distribution."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import SeedSequence
from scipy import special

from curemix.arrays import Floats
from curemix.data.encoding import Encoding
from curemix.data.formulas.factors import CovariateSpline
from curemix.data.nonparametric import kaplan_meier
from curemix.data.sample import Sample
from curemix.display import Block, Printable, p_value
from curemix.errors import InputError, listing, whole_number
from curemix.estimators.cure_model import CureModel
from curemix.fitting.problem import Problem
from curemix.inference.bootstrap import MOST_REPLICATES, same_sums, training_rows
from curemix.inference.criteria import why_no_likelihood
from curemix.likelihood.structure import NoCure
from curemix.models.curves import NEGLIGIBLE_CURE, FittedModel
from curemix.models.fit import problem_of, refit
from curemix.models.prediction import fitted_of
from curemix.models.request import quantiles
from curemix.models.summary import external_chances
from curemix.models.training_data import TrainingData
from curemix.parallel import Progress, run_tasks, seed_sequence

MOST_SIMULATED_SUBJECTS = 10**7
# A fit only approaches an optimum on a boundary, so a statistic below this is taken as 0.
ZERO_LIKELIHOOD_RATIO = 1e-4
# A statistic below this is more than rounding: the larger model's fit missed its maximum.
LEAST_LIKELIHOOD_RATIO = -0.01
_PASS_DATA = (
    "For a parametric bootstrap, pass the data too: likelihood_ratio_test(small, large, data)."
)
_USE_COMPARE = "cm.compare judges any models on held-out rows."

# For each family, those of which it is a special case at an interior value of their parameters.
_WIDER = {
    "exponential": ("weibull", "gamma", "gengamma", "spline"),
    "weibull": ("gengamma", "spline"),
    "lognormal": ("gengamma", "spline-normal"),
    "loglogistic": ("spline-odds",),
    "gamma": ("gengamma",),
}
# Made-up rows for each column, on which one formula is checked to span another.
_PROBES_A_COLUMN = 40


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
        p = f"p = {p_value(self.p)}".replace("= <", "< ")
        test = f"Likelihood-ratio test: statistic {self.statistic:.2f}, df {self.df}, {p}."
        reference = f"Reference: {self.reference}. Latency: {self.latency}."
        yield "\n".join([test, reference, *self.notes])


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
        null = _nesting(few, many, frame)
    except NotNested as error:
        swapped = " The first has more parameters: are the arguments swapped?" if df < 0 else ""
        fault = f"The first model is not nested in the second.{swapped} {error}"
        raise InputError(f"{fault} {_USE_COMPARE}") from None
    if df <= 0:
        raise InputError("These are two ways to write the same model, so there is nothing to test.")
    statistic = 2 * (many.log_likelihood_ - few.log_likelihood_)
    if statistic < LEAST_LIKELIHOOD_RATIO:
        raise InputError(
            "The larger model fits worse than its own special case, so its fit stopped short of "
            "the maximum. The data barely determine it: simplify it."
        )
    statistic = statistic if statistic > ZERO_LIKELIHOOD_RATIO else 0.0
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
        replicate = null_replicate(few, many, sample)
        draws = np.array(list(run_tasks(replicate, seeds, n_jobs=n_jobs, progress=progress)))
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


def null_replicate(
    small: FittedModel, large: FittedModel, sample: Sample
) -> Callable[[SeedSequence], float]:
    """From a seed to one statistic of the parametric bootstrap, or NaN if it cannot be fitted."""
    rows = np.repeat(np.arange(len(sample)), sample.outcome.weights.astype(int))
    subjects = sample.take(rows, np.ones(len(rows)))
    null, free = problem_of(small, subjects), problem_of(large, subjects)
    if null.baseline.may_level_off and null.baseline.name == free.baseline.name:
        # Under the null everyone has the event, so the shape stays positive as in the cure model.
        null = replace(null, baseline=free.baseline)
    return partial(_replicate, small, large, null, free)


def _replicate(
    small: FittedModel, large: FittedModel, null: Problem, free: Problem, seed: SeedSequence
) -> float:
    """The statistic on outcomes drawn from the small model, censored as the real ones were."""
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


class NotNested(InputError):
    """The first model is not a special case of the second."""


class Nesting(NamedTuple):
    """Where the smaller model lies within the larger.

    Attributes
    ----------
    boundaries
        The restrictions that hold one parameter at the edge of its range.
    irregular
        Why no mixture of chi-squares is the reference distribution; empty if one is.
    """

    boundaries: tuple[str, ...] = ()
    irregular: str = ""


def data_difference(first: TrainingData, second: TrainingData) -> str:
    """How the outcomes that two models were fitted to differ; empty if they do not."""
    if first.roles.external != second.roles.external:
        return "their external counts differ"
    if first.subjects != second.subjects:
        return (
            f"they have {first.subjects:,.0f} and {second.subjects:,.0f} subjects. If a covariate "
            "has gaps, fit every model to the complete rows"
        )
    same = same_sums(first.fingerprint[:1], second.fingerprint[:1], first.subjects)
    return "" if same and first.special == second.special else "their rows or outcomes differ"


def _nesting(small: FittedModel, large: FittedModel, frame: pd.DataFrame | None) -> Nesting:
    """Raise `NotNested` with the reason, or say where in ``large`` the small model lies."""
    baseline = _baselines(small, large)
    structure = _structures(small, large)
    parts = small.encoder.parts, large.encoder.parts, _column_sums(small), _column_sums(large)
    for few, many, few_sums, many_sums in zip(*parts, strict=True):
        # A relation that holds on made-up rows must also hold for the sums over the real ones.
        expected = many_sums @ _in_terms_of(few, many, frame)
        if not same_sums(few_sums, expected, small.training.subjects):
            raise NotNested(
                f"In the {few.design.part}, the smaller model's columns are not the larger's "
                "on the data fitted: a covariate's values differ, or its terms are not nested."
            )
    boundaries = baseline.boundaries + structure.boundaries
    several = "two parameters are on a boundary" if len(boundaries) > 1 else ""
    return Nesting(boundaries, baseline.irregular or structure.irregular or several)


def _baselines(small: FittedModel, large: FittedModel) -> Nesting:
    few, many = small.baseline, large.baseline
    if few.has_density != many.has_density:
        raise NotNested("A semiparametric likelihood cannot be compared with a parametric one.")
    if not few.has_density:
        if few.strata != many.strata:
            raise NotNested("The models have different strata, so their likelihoods differ.")
        if small.options.ties != large.options.ties:
            raise NotNested("The models treat tied times differently, so their likelihoods differ.")
        if (small.tail_ is None) != (large.tail_ is None):
            raise InputError(
                "No cure against cure cannot be tested with a semiparametric baseline: under the "
                "zero tail, anyone followed past the last event is cured by definition, and the "
                "exponential tail is not nested. Fit both with a named family, such as 'weibull' "
                "or 'gengamma'."
            )
        if small.tail_ != large.tail_:
            raise NotNested(
                f"One model has the {small.tail_} tail and the other the {large.tail_} tail. "
                "Fit both with the same tail=."
            )
        return Nesting()
    if (small.fit.hold is None) != (large.fit.hold is None):
        raise NotNested(
            "One model's cure fraction is held at its posterior mean, so it is not a free "
            "maximum of the likelihood. Fit with tail='family'."
        )
    if small.rounding != large.rounding:
        raise NotNested("They read the rounded times differently. Fit both with one rounding=.")
    if few == many:
        return Nesting()
    inner, outer = few.name, many.name
    if inner == outer and few.may_level_off and large.has_cure:
        _require_rising_gompertz(small)
        return Nesting()
    if (inner, outer) == ("exponential", "gompertz"):
        if many.may_level_off:  # its shape may be negative, so 0 is not a boundary
            return Nesting()
        lost = "the shape's covariates mean nothing when it is 0"
        return Nesting(("a Gompertz shape of 0",), lost if large.encoder.shape.scale.size else "")
    within = outer in _WIDER.get(inner, ())
    if few.has_knots and inner == outer:
        within = set(few.knots) <= set(many.knots)
        within &= set(few.effect_knots) <= set(many.effect_knots)
        outer += " with other knots"
    if not within:
        raise NotNested(f"The {inner} baseline is not a special case of the {outer}.")
    # The gamma's shape is not the parameter that the generalised gamma calls its shape.
    is_shaped = small.encoder.shape.scale.size and not few.effect_knots
    if is_shaped and (inner == "gamma" or many.has_knots):
        raise NotNested(f"Covariates on the shape act differently in the {inner} and the {outer}.")
    return Nesting()


def _require_rising_gompertz(small: FittedModel) -> None:
    """Without cure a Gompertz shape may be negative, but a cure model allows only positive."""
    if small.encoder.shape.scale.size:
        raise NotNested("Covariates act on the Gompertz shape without cure, and on its log with.")
    latency = small.curves.latency
    if latency.parameters[1 + len(latency.slopes)] < 0:  # the shape, after the rate's terms
        raise NotNested(
            "Its Gompertz shape is negative, so its survival levels off although it has no cure "
            "fraction. The best Gompertz in which everyone has the event is then "
            "baseline='exponential': use that as the smaller model."
        )


def _structures(small: FittedModel, large: FittedModel) -> Nesting:
    few, many = small.curves.structure, large.curves.structure
    extra = large.encoder.incidence.scale.size > small.encoder.incidence.scale.size
    lost = "incidence coefficients mean nothing when nobody is cured" if extra else ""
    if few == many:
        inner, outer = small.options.learner, large.options.learner
        if small.encoder.incidence.scale.size and inner != outer:
            raise NotNested(f"The links differ: {inner} and {outer}.")
        return Nesting(irregular=lost if small.cure_fraction_ < NEGLIGIBLE_CURE else "")
    if few.has_cure:
        raise NotNested(f"The structure {few.name!r} is not a special case of {many.name!r}.")
    if many.is_mixture:
        return Nesting(("no cure fraction",), lost)
    # With nobody cured these structures multiply the latency's hazard by a constant.
    if small.baseline.has_density and small.baseline.is_proportional:
        limit = f"no cure is only a limit of the {many.name} structure"
        return Nesting(("no cure fraction",), limit)
    raise NotNested(f"With this baseline, no cure is not a special case of {many.name!r}.")


def _column_sums(model: FittedModel) -> list[Floats]:
    ends = np.cumsum([part.scale.size for part in model.encoder.parts])
    return np.split(model.training.fingerprint[1:], ends[:-1])


def _in_terms_of(few: Encoding, many: Encoding, frame: pd.DataFrame | None) -> Floats:
    """The weights that make each standardised column of one design from those of the other."""
    names, part = few.design.names, few.design.part
    if set(names) <= set(many.design.names):
        return np.eye(len(many.scale))[:, [many.design.names.index(name) for name in names]]
    if lacking := [name for name in few.design.columns if name not in many.design.columns]:
        raise NotNested(f"The larger model's {part} lacks {listing(lacking)}.")
    rows = _probe_rows(few, many) if frame is None else frame
    advice = " If they are on your data, pass the data too." if frame is None else ""
    try:
        wanted, offered = (one.matrix(rows) for one in (few, many))
    except InputError:
        raise NotNested(f"The {part} terms could not be shown to be nested.{advice}") from None
    offered = np.column_stack([offered, np.ones(len(rows))])
    weights = np.linalg.lstsq(offered, wanted)[0]
    if (apart := np.abs(wanted - offered @ weights).max(axis=0) > 1e-7).any():
        raise NotNested(
            f"In the {part}, {listing(np.array(names)[apart].tolist())} cannot be made from the "
            f"larger model's terms, so they are not nested.{advice}"
        )
    return np.asarray(weights[:-1])


def _probe_rows(few: Encoding, many: Encoding) -> pd.DataFrame:
    """Made-up rows, with every level and as near the training range as the designs reveal."""
    rng, count = np.random.default_rng(0), _PROBES_A_COLUMN * (len(many.scale) + 5)
    values: dict[str, object] = {name: rng.lognormal(1, 1.5, count) for name in many.design.columns}
    for one in (few, many):
        for name, centre, scale in zip(one.design.names, one.centre, one.scale, strict=True):
            if name in values:
                sizes = np.abs(centre + scale * rng.uniform(-2, 2, count))
                values[name] = sizes * np.sign(centre or 1)
    for factor in (*few.design.factors, *many.design.factors):
        if isinstance(factor.curve, CovariateSpline) and factor.column:
            ranks = np.linspace(0, 1, len(factor.curve.knots))
            values[factor.column] = np.interp(rng.random(count), ranks, factor.curve.knots)
    for name, levels in (few.design.levels | many.design.levels).items():
        values[name] = [levels[k] for k in rng.integers(len(levels), size=count)]
    return pd.DataFrame(values)

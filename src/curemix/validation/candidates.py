"""Candidate models, for a comparison or an appraisal (NICE TSD 14, 21), and their average."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress, product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from curemix.arrays import Floats
from curemix.data.columns import as_frame
from curemix.data.encoding import Encoder
from curemix.data.formulas.design import columns_used
from curemix.data.formulas.parsing import parse, quote
from curemix.data.sample import Sample, gather
from curemix.data.subjects import Subjects
from curemix.errors import InputError, counted, listing, look_up, notify, unknown
from curemix.estimators.combined import ModelAverage, model_of
from curemix.estimators.cure_model import CureModel
from curemix.families.royston_parmar import SPLINES
from curemix.fitting.latency import resolve_baseline
from curemix.inference.criteria import information_criteria, is_nearly_singular
from curemix.inference.means import MOST_ARMS
from curemix.likelihood.structure import Transformation, resolve_structure
from curemix.models.average import AveragedCurves, is_on_boundary
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.fit import fit_model
from curemix.models.joined import ArmCurves
from curemix.models.prediction import curves_of
from curemix.models.request import Request
from curemix.models.specification import Specification
from curemix.parallel import Progress, run_tasks
from curemix.validation.comparison import Comparison, criteria_table
from curemix.validation.likelihood_ratio import data_difference

MOST_CANDIDATES = 500
STANDARD_FAMILIES = (
    "exponential",
    "weibull",
    "gompertz",
    "lognormal",
    "loglogistic",
    "gengamma",
    *SPLINES,
)
_STRUCTURE_NAMES = {"none": "", "mixture": ", cure", "promotion": ", non-mixture"}
_ARMS = "together", "apart"
# An arm whose fitted hazard would give fewer events than this in all the subjects is refused, since
# it has no hazard to extrapolate.
FEWEST_EXPECTED_EVENTS = 0.01
# With fewer rows than this, all the fits take less time than starting workers would.
_ROWS_FOR_WORKERS = 5000
_NO_AIC_ADVICE = "Leave it out, or give your own weights=."
# Whether a covariate is in the incidence, and in the latency.
_PLACES = {
    "both": (True, True),
    "incidence": (True, False),
    "latency": (False, True),
    "neither": (False, False),
}


def candidates(
    covariates: str | Sequence[str] = (),
    *,
    baselines: str | Sequence[str] = ("weibull", "lognormal", "loglogistic"),
    structures: str | Sequence[str | Transformation] = ("mixture", "none"),
    parts: str | Sequence[str] = "both",
    **options: Any,
) -> dict[str, CureModel]:
    """Build every combination of baseline, structure and placing of the covariates, for `compare`.

    Parameters
    ----------
    covariates : str or list of str
        Names of columns, or a formula, each of whose terms is placed as one.
    baselines, structures : list
        As in `CureModel`. ``"aft"`` is combined with the mixture and with ``"none"`` only.
    parts : list of {"both", "incidence", "latency", "neither"}
        Where each covariate may go, independently of the others. All four choices for three
        covariates make 64 placings. The limit is 500 models.
    **options
        Given to every `CureModel`, such as ``learner="probit"``.

    Returns
    -------
    dict
        Unfitted models, named like ``"weibull mixture: age + sex | age"``, where the incidence is
        before the bar and the latency after it. With one placing, just ``"weibull mixture"``.
    """
    if isinstance(covariates, str):
        terms = [":".join(v.call or quote(v.label) for v in term) for term in parse(covariates)]
        labels = [":".join(v.label for v in term) for term in parse(covariates)]
    else:
        labels = list(dict.fromkeys(map(str, covariates)))
        terms = [quote(label) for label in labels]
    places = [look_up("part", part, _PLACES) for part in _listed(parts, "parts")]
    forms = list(product(_listed(baselines, "baselines"), _listed(structures, "structures")))
    if len(places) ** len(terms) * len(forms) > MOST_CANDIDATES:
        raise InputError(
            f"{len(forms)} forms, with {len(places)} choices of part for each of {len(terms):,} "
            f"covariates, are more than the limit of {MOST_CANDIDATES} models. Keep to those that "
            "you could defend, or let penalty='lasso' choose the covariates."
        )
    models = {}
    for baseline, structure in forms:
        latency_form, form = resolve_baseline(baseline), resolve_structure(structure)
        if latency_form.needs_mixture and not form.is_mixture:
            continue
        for placing in product(places, repeat=len(terms)):
            chosen = [[place[part] for place in placing] for part in (0, 1)]
            name = f"{baseline} {form.name if form.has_cure else 'no cure'}"
            if not form.has_cure:
                # There is only one part to put a covariate in.
                chosen = [[], [any(place) for place in placing]]
            if len(places) > 1 and terms:
                shown = chosen if form.has_cure else chosen[1:]
                name += ": " + " | ".join(_sum(compress(labels, part)) for part in shown)
            incidence, latency = (_sum(compress(terms, part)) for part in chosen)
            models[name] = CureModel(
                incidence, latency, baseline=baseline, structure=structure, **options
            )
    return models


def _listed(choices: Any, name: str) -> list[Any]:
    is_one = isinstance(choices, str | Transformation)
    listed = [choices] if is_one else list(dict.fromkeys(choices))
    if not listed:
        raise InputError(f"{name} is empty, so there is no model to build.")
    return listed


def _sum(terms: Iterable[str]) -> str:
    return " + ".join(terms) or "1"


def standard_models(
    data: Any,
    treatment: str | None = None,
    *,
    covariates: str | Sequence[str] = (),
    choose: Any = None,
    non_mixture: bool = False,
    cure_prior: Any = None,
    rounding: str = "auto",
    n_jobs: int | None = None,
    progress: Progress | None = None,
    **outcome: Any,
) -> Comparison:
    """Fit six families and nine splines, each with and without cure, arms together and apart.

    The families are the exponential, Weibull, Gompertz, log-normal, log-logistic and generalised
    gamma. The splines have 1 to 3 knots, on the hazard, odds and normal scales. Together, the
    treatment acts on the cure fraction and on the location; apart, each arm has a fit of its own.
    Each states its own tail (``tail="family"``), and it is their `average` that carries the doubt.

    Parameters
    ----------
    data : DataFrame
    treatment : str, optional
        The column of arms. Without it there are 30 models, and with it 60.
    covariates : str or list of str
        Names of columns, or a formula. They act on the cure fraction and on the location.
    choose : str, dict or a list of them, optional
        The only models to fit, such as ``"weibull"``, ``"lognormal, cure"`` or
        ``"gompertz, non-mixture, apart"``. A dict gives each arm its own.
    non_mixture : bool
        Adds the non-mixture (promotion time) cure model of each family.
    cure_prior : optional
        As in `CureModel`, and with a treatment, a dict by arm. Only cure models are then fitted,
        with the arms apart.
    rounding : str
        As in `CureModel`.
    n_jobs, progress
        As in `bootstrap`. Fewer than 5,000 rows are fitted in this process.
    **outcome
        ``time=``, ``event=``, ``background=``, ``external=`` and the rest, as in `CureModel.fit`.
        For AIC and BIC, ``sampling_weights=`` are scaled to Kish's effective sample size; give
        `average` the table's weights.

    Returns
    -------
    Comparison
        A mapping from names such as ``"weibull, cure, apart"`` to fitted models, for `average`.
        ``table`` has their forms, AIC, BIC, weights and flags. ``failed`` says why any is absent.
    """
    is_read = isinstance(data, Sample)
    sample = data if is_read else gather_arms(as_frame(data), treatment, covariates, outcome)
    if treatment is not None and sample.roles.unit == "subject":
        raise InputError("standard_models takes one row a subject, so leave subject= out.")
    arms = [] if treatment is None else sample.frame[treatment].drop_duplicates().tolist()
    if treatment is not None and not 1 < len(arms) <= MOST_ARMS:
        raise InputError(
            f"Column {treatment!r} has {counted(len(arms), 'value')}, and a treatment needs 2 to "
            f"{MOST_ARMS}. For a single arm, leave it out."
        )
    sample = replace(sample, outcome=sample.outcome.rounded(rounding))
    priors = _priors(cure_prior, arms)
    plans = {_name(plan): plan for plan in _plans(choose, arms, priors, non_mixture)}
    tasks = list(dict.fromkeys(task for plan in plans.values() for task in plan.items()))
    if n_jobs and len(sample) < _ROWS_FOR_WORKERS:
        n_jobs = 1
    samples = {None: sample} | {arm: _arm(sample, str(treatment), arm) for arm in arms}
    fit, fits = partial(_fit, samples, treatment, covariates, priors, rounding), {}
    encoders: dict[Any, Encoder] = {}
    results = run_tasks(fit, tasks, n_jobs=n_jobs, progress=progress)
    for (arm, form), one in zip(tasks, results, strict=True):
        if not isinstance(one, str):
            # Fits with the same terms share an encoder, so an average reads its rows only once.
            one = replace(one, encoder=encoders.setdefault((arm, form.cure), one.encoder))
        fits[arm, form] = one
    tried = {name: _joined(plan, fits, str(treatment)) for name, plan in plans.items()}
    curves = {name: one for name, one in tried.items() if not isinstance(one, str)}
    failed = {name: why for name, why in tried.items() if isinstance(why, str)}
    if not curves:
        raise InputError(next(iter(failed.values()), "choose= is empty, so there are no models."))
    table = _standard_table(plans, curves, sample.outcome.subjects)
    curves = {name: curves[name] for name in table.index if name in curves}
    _require_hazard(next(iter(curves.values())), sample, treatment)
    notes = tuple(_notes(curves, failed))
    notify(*notes)
    models = {name: model_of(one) for name, one in curves.items()}
    description = f"{counted(len(table), 'model')}, the least AIC first."
    return Comparison(table, models, failed, notes, description, sample.outcome, sample.roles)


def gather_arms(
    frame: pd.DataFrame, treatment: str | None, covariates: Any, outcome: dict[str, Any]
) -> Sample:
    """The rows of a trial."""
    others = columns_used(covariates or [], frame)
    if treatment in others:
        raise InputError(f"{treatment!r} is the treatment, so leave it out of covariates=.")
    own = columns_used([] if treatment is None else [treatment], frame)
    return gather(frame, [*own, *others], **outcome)


class Form(NamedTuple):
    """A standard model of one set of rows."""

    family: str
    structure: str

    @property
    def name(self) -> str:
        return self.family + _STRUCTURE_NAMES[self.structure]

    @property
    def cure(self) -> bool:
        return self.structure != "none"


# The form that is fitted to all the rows, under None; and if the arms are apart, that of each.
_Plan = dict[Any, Form]


def _name(plan: _Plan) -> str:
    if len(set(plan.values())) == 1:
        return plan[None].name + (", apart" if len(plan) > 1 else "")
    return "; ".join(f"{arm}: {form.name}" for arm, form in plan.items() if arm is not None)


def _priors(cure_prior: Any, arms: list[Any]) -> dict[Any, Any]:
    """By arm, as in a `_Plan`."""
    if cure_prior is None:
        return {}
    if isinstance(cure_prior, Mapping) != bool(arms):
        raise InputError("cure_prior= is given for each arm if there is a treatment, or else once.")
    for arm in cure_prior.keys() - set(arms) if arms else ():
        raise unknown("arm", arm, arms)
    return dict(cure_prior) if arms else {None: cure_prior}


def _plans(
    choose: Any, arms: list[Any], priors: dict[Any, Any], non_mixture: bool
) -> Iterator[_Plan]:
    """Those that are chosen, or else all that can take the priors."""
    forms = [Form(*pair) for pair in product(STANDARD_FAMILIES, _STRUCTURE_NAMES)]
    whom = [None, *arms]
    # A prior on an arm's cure fraction needs the arms apart.
    ways = [whom] if priors else [[None], whom]
    known = {_name(plan := dict.fromkeys(way, form)): plan for form in forms for way in ways}
    if choose is None:
        choose = [
            name
            for name, plan in known.items()
            if (non_mixture or plan[None].structure != "promotion")
            and (plan[None].cure or not priors)
        ]
    known = {form.name: dict.fromkeys(whom, form) for form in forms} | known
    for one in [choose] if isinstance(choose, str | Mapping) else choose:
        if not isinstance(one, Mapping):
            plan = look_up("model", one, known)
        elif arms and set(one) == set(arms):
            plan = {arm: look_up("model", name, known)[None] for arm, name in one.items()}
            plan[None] = max(plan.values(), key=lambda form: form.cure)
        else:
            raise InputError(f"choose= needs a model for each arm ({listing(arms)}), and no other.")
        if not all(plan[arm].cure for arm in priors):
            raise InputError(f"{_name(plan)!r} has no cure fraction for cure_prior= to act on.")
        yield plan


def standard_criteria(fits: Mapping[str, Sequence[FittedModel]], whom: Subjects) -> pd.DataFrame:
    """AIC and BIC, with any sampling weights scaled to Kish's effective sample size."""
    k, likelihood = pd.Series(0.0, list(fits)), pd.Series(np.nan, list(fits))
    for name, own in fits.items():
        # A cure fraction that is fixed is no parameter.
        k[name] = sum(f.fit.n_parameters - isinstance(f.options.cure_prior, Real) for f in own)
        if all(one.converged_ for one in own) and not whom.cluster_count:
            likelihood[name] = sum(one.log_likelihood_ for one in own) / whom.design_effect
    return information_criteria(k, likelihood, whom.as_frequencies().weights.sum())


def _standard_table(
    plans: dict[str, _Plan], curves: dict[str, FittedCurves], subjects: Subjects
) -> pd.DataFrame:
    """A row for each model, the least AIC first, and last those that gave no fit."""
    criteria = standard_criteria({name: one.members for name, one in curves.items()}, subjects)
    rows = [(p[None].family, p[None].cure, _ARMS[len(p) > 1]) for p in plans.values()]
    table = pd.DataFrame(rows, pd.Index(list(plans), name="model"), ["family", "cure", "arms"])
    order = [*criteria.sort_values("aic", kind="stable").index, *table.index.drop(list(curves))]
    table = table.loc[order].join(criteria)
    support = np.exp(-table["aic_difference"] / 2)
    table["weight"] = (support / support.sum()).fillna(0.0)
    table["cure_fraction"] = pd.Series({name: one.cure_fraction_ for name, one in curves.items()})
    return table.assign(flags=[_flag(curves[n]) if n in curves else "failed" for n in order])


def _notes(curves: dict[str, FittedCurves], failed: dict[str, str]) -> Iterator[str]:
    """Which models failed and why, which did not converge, and any doubt about the times."""
    for why in sorted(set(failed.values())):
        yield f"No fit for {listing([name for name in failed if failed[name] == why])}: {why}"
    if lost := [name for name, one in curves.items() if not one.converged_]:
        yield f"The fit of {listing(lost)} did not converge, and has no AIC."
    best = next(iter(curves.values())).members[0]
    if best.options.rounding == "auto" and best.rounding.step and best.training.zero_times:
        yield (
            f"Times are in steps of {best.rounding.step:.4g}, and some are 0. If they were "
            "rounded down or to the nearest, set rounding=, or events are up to a step early."
        )


def _require_hazard(best: FittedCurves, sample: Sample, treatment: str | None) -> None:
    """Refuse an arm whose estimated hazard is 0, since its intervals would have no width."""
    arms = sample.frame.drop_duplicates(treatment) if treatment else sample.frame.iloc[:1]
    hazards = best.evaluate(Request(arms), "cumulative_hazard", np.full((1, 1), best.training.end))
    if not is_on_boundary(best) or hazards.min() * best.training.subjects > FEWEST_EXPECTED_EVENTS:
        return
    arm = treatment and arms[treatment].iloc[hazards.argmin()]
    whom = f"Where {treatment} is {arm}, there" if treatment else "There"
    is_relative = best.training.is_relative
    fault = "no more deaths than the life table expects" if is_relative else "no events"
    advice = " Check the table's match and smr=." if is_relative else ""
    advice += " The other arms can be fitted without it." if treatment else ""
    raise InputError(f"{whom} are {fault}, so there is no hazard to extrapolate.{advice}")


def _fit(
    samples: dict[Any, Sample],
    treatment: str | None,
    covariates: str | Sequence[str],
    priors: dict[Any, Any],
    rounding: str,
    task: tuple[Any, Form],
) -> FittedModel | str:
    """One form's fit to an arm or to all the rows, or the reason that it failed."""
    (arm, form), rows = task, samples[task[0]]
    terms = [covariates] if isinstance(covariates, str) else list(map(quote, covariates or ()))
    if arm is None and treatment is not None:
        terms.insert(0, f"C({quote(treatment)})")
    model = CureModel(_sum(terms if form.cure else ()), _sum(terms), baseline=form.family)
    model.set_params(structure=form.structure, tail="family", cure_prior=priors.get(arm))
    try:
        fit = fit_model(replace(Specification.of(model), rounding=rounding), rows, as_read=True)
        fit.encoder.encode(samples[None].frame)  # an arm's fit must predict for all the patients
    except InputError as error:
        return str(error) if arm is None else f"Where {treatment} is {arm}: {error}"
    return fit


def _joined(plan: _Plan, fits: dict[tuple[Any, Form], Any], treatment: str) -> FittedCurves | str:
    """The fits of a plan as one model, or the reason that one of them failed."""
    own = {arm: fits[arm, form] for arm, form in plan.items()}
    if failures := [why for why in own.values() if isinstance(why, str)]:
        return failures[0]
    pooled: FittedModel = own.pop(None)
    if not own:
        return pooled
    levels = pooled.encoder.latency.design.factors[0].levels
    return ArmCurves({arm: own[arm] for arm in levels}, treatment, pooled)


def _arm(sample: Sample, treatment: str, arm: Any) -> Sample:
    """One arm's rows. Times are read as in the whole trial, so that likelihoods can be compared."""
    rows = sample.take((sample.frame[treatment] == arm).to_numpy(dtype=bool))
    rounding = rows.outcome.rounding
    own = replace(rounding, instant=rounding.instant and rounding.lag > 0)
    counts = sample.roles.external
    roles = replace(sample.roles, external=counts and counts.of_group(treatment, arm))
    return replace(rows, outcome=rows.outcome.read_as(own), roles=roles)


def _flag(model: FittedCurves) -> str:
    """The most serious flag. Any parameter on a boundary counts, as an average holds it fixed."""
    if not model.converged_:
        return "not converged"
    if is_on_boundary(model):
        return "boundary"
    return "nearly singular" if any(map(is_nearly_singular, model.members)) else ""


def average(models: Any, weights: Mapping[str, float] | ArrayLike | None = None) -> ModelAverage:
    """Average the survival curves of models that were fitted to the same rows.

    The result serves wherever a model predicts: `intervals`, `draws`, `standardise`, `life_years`,
    scores and plots. Each draw comes from one model, so its limits hold the models' disagreement.
    A model that did not converge gets no weight, with a warning.

    Parameters
    ----------
    models : list, dict, or the result of `standard_models` or `compare`
    weights : list or dict, optional
        One for each model, in any unit. By default Akaike's, in proportion to exp(−AIC / 2).

    Returns
    -------
    ModelAverage
        With ``weights``, ``models_`` and ``notes``, the ``predict_`` methods and ``save``.
    """
    named, failed = _named(models), tuple(getattr(models, "failed", ()))
    curves = {name: _curves_to_average(name, one) for name, one in named.items()}
    _require_same_data(curves)
    shares = _akaike_weights(curves) if weights is None else _own_weights(curves, weights)
    mean = AveragedCurves(curves, shares, failed)
    notify(*mean.left_out())
    return ModelAverage.of(mean)


def _akaike_weights(models: Mapping[str, FittedCurves]) -> Floats:
    """Akaike weights, with 0 for a fit that did not converge. The likelihoods must be alike."""
    if not (converged := {name: one for name, one in models.items() if one.converged_}):
        raise InputError("No model converged, so there is nothing to average.")
    table = criteria_table(converged)
    for name, reason in table["why_no_criteria"].items():
        if reason:
            raise InputError(f"Model {name!r} has no AIC, since {reason}. {_NO_AIC_ADVICE}")
    return np.asarray(special.softmax(-table["aic"].reindex(list(models), fill_value=np.inf) / 2))


def _named(models: Any) -> dict[str, Any]:
    if isinstance(models, Mapping):
        named = {str(name): one for name, one in models.items()}
    elif isinstance(models, Iterable) and not isinstance(models, str):
        named = {f"model {k}": one for k, one in enumerate(models, start=1)}
    else:
        raise InputError(
            "Give a list or a dict of fitted models, or the result of cm.standard_models or "
            f"cm.compare; not a {type(models).__name__}."
        )
    if not named:
        raise InputError("There are no models to average.")
    return named


def _curves_to_average(name: str, model: object) -> FittedCurves:
    try:
        curves = curves_of(model)
    except ValueError as error:  # an unfitted model raises this too
        raise InputError(f"Cannot average {name!r}. {error}") from None
    refusal = f"Cannot average {name!r}, a {type(model).__name__}. Give its models_."
    curves.require_two_states(refusal)
    if isinstance(curves, AveragedCurves):
        raise InputError(refusal)
    return curves


def _require_same_data(models: Mapping[str, FittedCurves]) -> None:
    (first, own), *others = ((name, one.training) for name, one in models.items())
    for name, other in others:
        fault = data_difference(own, other)
        if (own.background, own.is_relative) != (other.background, other.is_relative):
            fault = "they have different background mortality"
        if fault:
            raise InputError(f"Cannot average {first!r} with {name!r}: {fault}.")


def _own_weights(models: Mapping[str, FittedCurves], weights: Any) -> Floats:
    if isinstance(weights, Mapping | pd.Series):
        given = {str(name): weight for name, weight in weights.items()}
        if odd := sorted(given.keys() ^ models.keys()):
            raise InputError(
                f"weights must name each model ({listing(models)}), and no other. "
                f"Check {listing(odd)}."
            )
        weights = [given[name] for name in models]
    shares = np.asarray(pd.to_numeric(np.ravel(weights), errors="coerce"), dtype=float)
    if len(shares) != len(models) or not ((shares >= 0).all() and 0 < shares.sum() < np.inf):
        raise InputError(
            f"weights must be {len(models)} numbers, one for each model, none below 0 and not all "
            f"0; not {weights!r:.60}."
        )
    failing = np.array([not one.converged_ for one in models.values()])
    if lost := list(compress(models, failing & (shares > 0))):
        raise InputError(f"The fit of {listing(lost)} did not converge, so its weight must be 0.")
    return np.asarray(shares / shares.sum())

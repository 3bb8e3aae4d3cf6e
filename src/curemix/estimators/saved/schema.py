"""Format 3: every field of a saved model, in the `notation`. Saving and loading both follow it.

The names here are the format. A class may change as it likes: `From`, ``_take`` and ``_make`` then
join it to the same fields. A new kind may be added. Any other change needs a new version.
"""

from dataclasses import fields, replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from curemix import learners
from curemix.arrays import Floats
from curemix.data.columns import DAYS_IN
from curemix.data.covariates import Covariates
from curemix.data.encoding import Encoder, Encoding
from curemix.data.external import External
from curemix.data.formulas.design import FormulaDesign, Term
from curemix.data.formulas.factors import CovariateSpline, Factor, Polynomial
from curemix.data.formulas.levels import OTHER
from curemix.data.level_coding import Recoding
from curemix.data.life_table import MatchedTable, Rates
from curemix.data.outcome import ROLES
from curemix.data.rounding import Rounding
from curemix.data.sample import Omitted, Roles
from curemix.estimators.saved.notation import Array, Either, From, Kinds, Number, Record, form_of
from curemix.families import gompertz, location_scale, royston_parmar
from curemix.fitting.latency import learned
from curemix.fitting.latency.aft import AftLatency
from curemix.fitting.latency.cox import CoxLatency, StratifiedLatency
from curemix.fitting.latency.parametric import ParametricLatency
from curemix.fitting.latency.step import StepLatency
from curemix.fitting.penalty import Penalty
from curemix.fitting.problem import Hold
from curemix.fitting.result import Fit, ParameterUncertainty
from curemix.learners import bases
from curemix.learners import fitted_scores as scores
from curemix.likelihood import incidence, structure
from curemix.likelihood.curves import PLACES, Cohorts, Continuation, Curves
from curemix.likelihood.incidence import LINKS
from curemix.likelihood.notes import Note
from curemix.likelihood.protocols import ENDED
from curemix.models.assumed import AssumedCurves, Assumptions, Comparator
from curemix.models.average import AveragedCurves
from curemix.models.competing import CompetingCurves
from curemix.models.curves import FittedModel
from curemix.models.joined import ArmCurves
from curemix.models.partitioned import PartitionedCurves
from curemix.models.pooled import PooledCurves
from curemix.models.prediction import fitted_of
from curemix.models.specification import Specification
from curemix.models.summary import summary_blocks
from curemix.models.training_data import StandIns, TrainingData
from curemix.options import Options
from curemix.tail.actuarial import Grouped
from curemix.tail.follow_up import Cohort, CurePrior, FollowUp


def agree(fit_together: object, what: str) -> None:
    if not fit_together:
        raise ValueError(f"{what} do not fit together")


def positive(values: Floats) -> Any:
    return np.isfinite(values) & (values > 0)


def not_negative(values: Floats) -> Any:
    return np.isfinite(values) & (values >= 0)


def rising(values: Floats) -> Any:
    return len(values) and values[0] >= 0 and (values[1:] >= values[:-1]).all()


def leads_on(children: Floats) -> Any:
    """A prediction walks a tree until it stops moving, which in a loop it never would."""
    return children >= np.arange(len(children))[:, None]


SCALAR = Either(None, bool, Number(), str)
TAIL = Either(None, {"zero", "exponential"})


LEVEL = Either(str, bool, Number())
LEVELS = [LEVEL]
CURVE = Kinds(
    spline=Record(CovariateSpline, knots=[float], degree=int, natural=bool),
    polynomial=Record(Polynomial, centres=[float], norms=[float]),
)
FACTOR = Record(
    Factor,
    label=str,
    call=str,
    moments=[(float, float)],
    levels=LEVELS,
    reference=int,
    curve=Either(None, CURVE),
    two_values=From("pair", Either((), (float, float))),
    pooled=[float],
)
TERM = Record(
    Term, label=str, inputs=From("columns", [str]), positions=[int], blocks=[[(int, bool)]]
)


def _encoding(part: str, centre: Floats, scale: Floats, **fields: Any) -> Encoding:
    design = FormulaDesign(part=part, **fields)
    positions = [at for term in design.terms for at in term.positions]
    agree(positions == [*range(len(scale))] and len(design.names) == len(scale), "the columns")
    inputs = {name for term in design.terms for name in term.columns}
    agree(sorted(inputs) == sorted(design.columns), "the inputs")
    agree(all(all(term.blocks) for term in design.terms), "the terms")
    categories = dict(design.categories)
    for factor in design.factors:
        agree(factor.reference < max(len(factor.levels), 1), "the levels")
        pools = design.pools or factor.pooled
        agree(len(factor.pooled) == (len(factor.levels) if pools else 0), "the levels")
        if (column := factor.column) in categories:
            agree(factor.levels == categories[column], "the levels")
        elif column is not None and factor.levels:  # then it is a number, in C()
            agree(factor.call and str not in map(type, {*factor.levels} - {OTHER}), "the levels")
    return Encoding(design, centre, scale)


def part_record(name: str, predictor: Any) -> Record:
    covariates = Record(
        Encoding,
        lambda encoding: vars(encoding.design),
        partial(_encoding, name),
        formula=str,
        inputs=From("columns", [str]),
        categories=[(str, LEVELS)],
        fills=[(str, LEVEL)],
        indicators=[[str]],
        pools=bool,
        factors=[FACTOR],
        terms=[TERM],
        names=[str],
        centre=Array("columns"),
        scale=Array("columns", rule=positive),
    )
    return Record(name={name}, covariates=covariates, predictor=predictor)


SETTING: Any = Either(SCALAR, [SCALAR])
SIGNS = Either(None, [(str, Number())])


def _learner(of: type, *settings: str, **others: Any) -> Record:
    return Record(of, **dict.fromkeys(settings, SETTING) | others)


def _as_items(whole: Any) -> dict[str, Any]:
    return {"items": whole}


LEARNERS: dict[str, Record] = {
    "auto": Record(learners.Auto, members=[lambda: LEARNER], weights=Either(None, [float])),
    "classifier": Record(learners.Classifier, estimator=BaseEstimator, values=lambda: VALUE),
    "forest": _learner(learners.Forest, "trees", "features", "leaf", "shrinkage", "products"),
    "gp": _learner(learners.GaussianProcess, "length", "centres"),
    "linear": _learner(learners.Linear, "variance"),
    "neural": _learner(learners.Neural, "first", "second", "decay", "epochs"),
    "spline": _learner(learners.Spline, "knots", "variance"),
    "svm": _learner(learners.SVM, "cost", "length", "centres"),
    "terms": _learner(learners.Terms, "most"),
    "tree": _learner(learners.Tree, "leaf", "shrinkage", "products"),
    "xgboost": _learner(learners.XGBoost, "trees", "depth", "rate", "products", monotone=SIGNS),
}
LEARNER: Kinds = Kinds(**LEARNERS)
# Whatever a classifier's parameter or a tuned setting may be. A bare list is a Python tuple.
VALUE: Either = Either(
    SCALAR,
    np.ndarray,
    BaseEstimator,
    Kinds(
        list=Record(list, _as_items, lambda items: [*items], items=[lambda: VALUE]),
        dict=Record(dict, _as_items, lambda items: items, items={SCALAR: lambda: VALUE}),
        **LEARNERS,
    ),
    [lambda: VALUE],
)
_SPLINE: dict[str, Any] = {"knots": int, "log_times": [float], "scale": str}
FAMILY = Kinds(
    exponential=Record(location_scale.Exponential),
    weibull=Record(location_scale.Weibull),
    lognormal=Record(location_scale.LogNormal),
    loglogistic=Record(location_scale.LogLogistic),
    gamma=Record(location_scale.Gamma),
    gengamma=Record(location_scale.GeneralizedGamma),
    gompertz=Record(gompertz.Gompertz, signed=bool, unit=Either(None, float)),
    spline=Record(royston_parmar.RoystonParmar, **_SPLINE),
    tvc=Record(royston_parmar.TimeVarying, **_SPLINE, df=int, effect_knots=[float], least=float),
)
STRUCTURE = Kinds(
    mixture=Record(structure.Mixture),
    promotion=Record(structure.Promotion),
    transformation=Record(structure.Transformation, phi=float),
    none=Record(structure.NoCure),
)


def _distribution(name: str, arguments: Any, keywords: Any) -> Any:
    from scipy import stats

    family: Any = vars(stats).get(name)
    agree(isinstance(family, stats.rv_continuous), "the prior and scipy.stats")
    return family(*arguments, **keywords)


PRIOR = Either(
    None,
    float,
    Record(
        None,
        lambda one: {"name": one.dist.name, "arguments": one.args, "keywords": one.kwds},
        _distribution,
        name=str,
        arguments=[float],
        keywords={str: float},
    ),
)
PENALTY = Record(
    Penalty,
    mix=From("kind", Either(str, float)),
    incidence=Either(None, float),
    latency=Either(None, float),
    unpenalised=[str],
    folds=int,
)
# The other options are saved as their declared types say.
_OWN_FORMS: dict[str, Any] = {
    "learner": Either(str, BaseEstimator, LEARNER),
    "latency_learner": Either(None, set(learned.MEMBERS), LEARNER),
    "baseline": Either(str, FAMILY),
    "structure": Either(str, STRUCTURE),
    "cure_prior": PRIOR,
    "penalty": Either(None, str, PENALTY),
    "min_frequency": SCALAR,
    "random_state": SCALAR,
}
_FORMS = {one.name: _OWN_FORMS.get(one.name) or form_of(one.type) for one in fields(Options)}
OPTIONS = Record(Specification, _make=lambda **own: Specification.of(Options(**own)), **_FORMS)


PRODUCTS = Record(
    bases.Products,
    left=Array("pairs", below=("columns",)),
    right=Array("pairs", below=("columns",)),
)
BASIS = Kinds(
    columns=Record(bases.Columns),
    products=PRODUCTS,
    steps=Record(bases.Thresholds, columns=Array("cuts", below=("columns",)), cuts=Array("cuts")),
    curve=Record(bases.CubicBasis, column=int, knots=Array("knots")),
    kernel=Record(
        bases.Kernel, centres=Array("centres", "columns"), inverse_lengths=Array("columns")
    ),
)
RECODING = Record(
    Recoding,
    sources=Array("entries", below=("columns",)),
    zeros=Array("=columns", rule=None),
    targets=Array("entries", below=("columns",)),
    weights=Array("entries"),
)
ORDER = Array("columns", below=("columns",))
WHOLE = Record(
    learned.WholeModel,
    order=ORDER,
    multiples=Array("cells", rule=positive),
    mean=lambda: SURVIVAL,
    splitter=Either(None, lambda: SURVIVAL),
    shift=float,
)
SCORE: Kinds = Kinds(
    whole=WHOLE,
    bases=Record(scores.BasisScore, constant=float, bases=[BASIS], coefficients=[Array("terms")]),
    trees=Record(
        scores.TreeScore,
        products=PRODUCTS,
        thresholds=Array("nodes", rule=None),
        values=Array("nodes"),
        columns=Array("nodes", below=("columns", "pairs")),
        children=Array("nodes", 2, below=("nodes",), rule=leads_on),
        roots=Array("trees", below=("nodes",), rule=len),
        on_logit=bool,
        floor=float,
    ),
    network=Record(
        scores.NetworkScore,
        weights=[Array("networks", "inputs", "outputs")],
        biases=[Array("networks", 1, "outputs")],
    ),
    estimators=Record(scores.EstimatorScore, estimators=[BaseEstimator], floor=float),
    calibrated=Record(scores.Calibrated, score=lambda: SCORE, constant=float, slope=float),
    recoded=Record(scores.RecodedScore, recoding=RECODING, score=lambda: SCORE),
    blend=Record(scores.Blend, scores=[lambda: SCORE], weights=Array("members", rule=positive)),
)
INCIDENCE = Kinds(
    linear=Record(
        incidence.LinearIncidence, link=set(LINKS), coefficients=From("parameters", Array("terms"))
    ),
    learned=Record(incidence.LearnedIncidence, score=SCORE),
    none=Record(incidence.NobodyCured),
)

# The latency.

ROUNDING = Record(Rounding, step=float, lag=float, last=float, instant=bool, first=float)


def _steps(of: type[StepLatency]) -> Record:
    def take(latency: StepLatency) -> dict[str, Any]:
        cumulative = np.where(latency.cumulative < ENDED, latency.cumulative, np.inf)
        return {"cumulative": cumulative, "fixed_knots": latency.knots}

    def make(cumulative: Floats, **fields: Any) -> StepLatency:
        latency = of(cumulative=np.minimum(cumulative, ENDED), **fields)
        agree(np.isfinite(cumulative[latency.knots]).all(), "the knots and the steps")
        return latency

    return Record(
        of,
        take,
        make,
        coefficients=Array("columns"),
        times=Array("steps", rule=rising),
        cumulative_hazard=From("cumulative", Array("steps", rule=rising)),
        knots=From("fixed_knots", Array("knots", below=("steps",), rule=lambda k: np.diff(k) > 0)),
        tail=TAIL,
        rounding=ROUNDING,
    )


def _parametric(**fields: Any) -> ParametricLatency:
    latency = ParametricLatency(**fields)
    count = len(latency.predictors) + latency.rounding.instant
    agree(len(latency.coefficients) == count, "the family and its coefficients")
    return latency


SURVIVAL: Kinds = Kinds(
    smooth=Record(
        learned.SmoothHazard,
        baseline=Array("cells"),
        expansion=Record(
            learned.Expansion,
            graded=Array("graded", below=("columns",)),
            quantiles=Array("graded", "shares"),
            left=Array("products", below=("columns",)),
            right=Array("products", below=("columns",)),
        ),
        coefficients=Array("expanded", "cells"),
    ),
    boosted=Record(
        learned.BoostedHazard,
        baseline=Array("cells"),
        trees=[SCORE],
        courses=Array("courses", "cells"),
    ),
    recoded=Record(learned.RecodedSurvival, recoding=RECODING, model=lambda: SURVIVAL),
    mixture=Record(
        learned.MixtureSurvival, order=ORDER, incidence=INCIDENCE, latency=lambda: SURVIVAL
    ),
    mean=Record(
        learned.MeanSurvival, members=[lambda: SURVIVAL], weights=Array("averaged", rule=positive)
    ),
    whole=WHOLE,
)
LATENCY = Kinds(
    learned=Record(
        learned.LearnedLatency,
        learner=set(learned.MEMBERS),
        edges=Array("cells", rule=rising),
        model=SURVIVAL,
        tail=TAIL,
    ),
    cox=_steps(CoxLatency),
    aft=_steps(AftLatency),
    stratified=Record(StratifiedLatency, column=str, strata=From("parts", [_steps(CoxLatency)])),
    parametric=Record(
        ParametricLatency,
        _make=_parametric,
        family=FAMILY,
        coefficients=[Array("terms")],
        rounding=ROUNDING,
    ),
)


_PARTS = ("incidence", "latency", "shape")

COHORTS = Record(Cohorts, slopes=Array("=timing"), cuts=Array("=cuts"))
CONTINUATION = Record(
    Continuation, cohorts=COHORTS, ends=Array("ends"), hazards=Array("ends", len(PLACES))
)
TABLE = Record(
    Grouped,
    end=float,
    edges=Array("edges"),
    event_free=Array("edges"),
    after=Array("groups", below=("edges",)),
    by=Array("groups", below=("edges",)),
    events=Array("groups"),
    background=Array("groups"),
    is_rounded=bool,
    design_effect=float,
)


def _follow_up(each: tuple[Cohort, ...], cohorts: Cohorts, prior: Any, **rest: Any) -> FollowUp:
    agree(len(each) == len(cohorts.cuts) + 1, "the cohorts and their life tables")
    return FollowUp(each, cohorts, prior=CurePrior.of(prior), **rest)


# The posterior of the tail is found from these again.
FOLLOW_UP = Record(
    FollowUp,
    lambda one: {"prior": one.prior and one.prior.given},
    _follow_up,
    life_tables=From(
        "each", [Record(Cohort, table=TABLE, share=float, adjustment=float, late_ratio=float)]
    ),
    cohorts=COHORTS,
    term=Number(),
    prior=PRIOR,
    evidence=Either(None, Array(2, "ratios")),
)


def _labels(encoder: Encoder, curves: Curves) -> list[tuple[str, str, str]]:
    """The part, the linear predictor and the term of each of `Curves.parameters`."""
    odds, latency, _ = names = encoder.names
    terms = ("Intercept", *odds) if curves.incidence.is_linear else ()
    labels = [("incidence", curves.incidence.link, term) for term in terms]
    for name, k, constant in curves.latency.layout:
        terms = ("Intercept",) * constant + (names[k] if k else ())
        labels += [("latency", name, term) for term in terms]
    if not (curves.latency.predictors or curves.latency.baseline.is_learned):
        labels += [("latency", f"log({curves.latency.baseline.ratio})", term) for term in latency]
    rest = range(len(curves.parameters) - len(labels))
    return labels + [("latency", "log(H)", str(k)) for k in rest]


def _model_fields(model: tuple[Encoder, Fit]) -> dict[str, Any]:
    encoder, fit = model
    predictors = fit.curves.incidence, fit.curves.latency, None
    parts = [
        {"name": name, "covariates": covariates, "predictor": predictor}
        for name, covariates, predictor in zip(_PARTS, encoder.parts, predictors, strict=True)
    ]
    found = {"parts": parts, "parameters": _labels(encoder, fit.curves)}
    return vars(fit) | vars(fit.curves) | vars(fit.uncertainty) | found


def _model(
    structure: Any, parts: Any, parameters: Any, covariance: Any, flat: Floats, **fields: Any
) -> tuple[Encoder, Fit]:
    odds, latency, _ = map(itemgetter("predictor"), parts)
    curves = Curves(odds, latency, structure, fields.pop("continuation"), fields.pop("term"))
    counts = {len(one) for one in (curves.parameters, flat, parameters) if one is not None}
    agree(len(counts) == 1, "the parameters and their uncertainty")
    encoder = Encoder(*map(itemgetter("covariates"), parts))
    uncertainty = ParameterUncertainty(covariance, flat, fields.pop("way_back"))
    return encoder, Fit(curves, uncertainty=uncertainty, **fields)


MODEL = Record(
    tuple,
    _model_fields,
    _model,
    structure=STRUCTURE,
    parts=tuple(map(part_record, _PARTS, (INCIDENCE, LATENCY, None))),
    # Null only on the way from format 1, which had no labels.
    parameters=Either(None, [(set(_PARTS), str, str)]),
    covariance=Either(None, Array("parameters", "parameters")),
    flat_directions=From("flat", Array("parameters", "directions")),
    way_back=Either(None, Array(2, "incidence parameters")),
    log_likelihood=Number(),
    converged=bool,
    cure_fraction=Number(),
    cure_fraction_se=Number(),
    tail=TAIL,
    continuation=Either(None, CONTINUATION),
    no_events_after=From("term", Number()),
    held_cure=From("hold", Either(None, Record(Hold, cure=float, error=float))),
    follow_up=Either(None, FOLLOW_UP),
    clusters=int,
    settings=[(str, VALUE)],
    notes=[Record(Note, topic=str, facts={str: VALUE})],
)


RATES: dict[str, Any] = {
    "hazards": Array("sexes", "years", "ages", rule=not_negative),
    "sexes": [str],
    "first_year": Either(None, int),
    "first_age": int,
}
LIFE_TABLE = Record(
    MatchedTable,
    # Format 2 has no populations.
    rates=Either(Record(Rates, **RATES, on=[str], populations=[str]), Record(Rates, **RATES)),
    age=Either(str, float),
    sex=Either(str, [(str, float)]),
    year=Either(str, float),
    unit=set(DAYS_IN),
    smr=Either(str, float),
)

EXTERNAL = Record(
    External,
    start=[float],
    stop=[float],
    at_risk=[float],
    survivors=[float],
    background=[float],
    groups=[(str, [SCALAR])],
)

OUTCOME = Record(
    Roles,
    columns=[(set(ROLES), Either(None, str))],
    event_value=VALUE,
    censored=[VALUE],
    drop_missing=bool,
    array_width=int,
    trusted=[str],
    background=Either(None, LIFE_TABLE),
    external=Either(None, EXTERNAL),
    time_unit=Either(None, set(DAYS_IN)),
)
SAVED_STAND_INS = Record(
    StandIns,
    covariates=Record(
        Covariates,
        incidence=Array("stand-ins", "incidence"),
        latency=Array("stand-ins", "latency"),
        shape=Array("stand-ins", "shape"),
    ),
    shares=Array("stand-ins"),
    values=Array("stand-ins", 4, rule=None),
    sampling_error=Number(),
)
TRAINING = Record(
    TrainingData,
    outcome=From("roles", OUTCOME),
    omitted=Record(Omitted, rows=int, events=int, columns=[str]),
    subjects=float,
    events=float,
    zero_times=int,
    sampling_weights=From("sampled", bool),
    outcome_has=From("special", [{"upper", "entry", "expected_hazard"}]),
    end=float,
    survival_at_end=Number(),
    kaplan_meier_at_end=From("plateau", Number()),
    score_cells=From("cells", Array("cells", rule=rising)),
    fingerprint=Array("sums"),
    means=[(str, Number())],
    tallies=[Array(2, "tallied", rule=None)],
    stand_ins=Either(None, SAVED_STAND_INS),
    late_tilt=Either(None, Array("tilts", "incidence")),
)


def _fitted(options: Specification, models: Any, training: TrainingData) -> FittedModel:
    """Each part is used once, so that parts which do not fit together fail now and not later."""
    ((encoder, fit),) = models
    model = FittedModel(options, encoder, fit, training)
    columns = sum(len(part.scale) for part in encoder.parts)
    agree(len(training.fingerprint) == 1 + columns, "the fingerprint and the columns")
    unknown = encoder.encode(pd.DataFrame(np.nan, [0], encoder.columns))
    incidence, latency, shape = map(np.zeros_like, unknown.matrices)
    with np.errstate(all="ignore"):
        fit.curves.of(Covariates(incidence, latency, shape)).log_survival(training.cells[None])
    list(summary_blocks(model))
    return model


ONE_FIT = Record(
    FittedModel,
    lambda one: {"models": [(one.encoder, one.fit)]},
    _fitted,
    options=OPTIONS,
    models=(MODEL,),
    training=TRAINING,
)


def _competing(causes: Any, **rest: Any) -> CompetingCurves:
    agree(2 <= len(dict(causes)) == len(rest["lifetime"]) - 1, "the events and their shares")
    return CompetingCurves(dict(causes), **rest)


# A fit for each event, and what is known of the events together.
COMPETING = Record(
    CompetingCurves,
    lambda one: {"causes": [*one.fits.items()]},
    _competing,
    causes=[(SCALAR, ONE_FIT)],
    censored=[VALUE],
    seen_until=float,
    score_cells=From("cells", Array("shared cells", rule=rising)),
    lifetime=Array("shares", 3, rule=None),
    so_far=Array("shares"),
)


def _arms(column: str, pooled: tuple[FittedModel], arms: Any) -> ArmCurves:
    factor, *_ = pooled[0].encoder.latency.design.factors
    agree((factor.column, factor.levels) == (column, tuple(dict(arms))), "the arms and the levels")
    return ArmCurves(dict(arms), column, *pooled)


# A fit for each level of a column, in the order that the fit to all the arms has them.
ARMS = Record(
    ArmCurves,
    lambda one: {"pooled": [one.pooled], "arms": [*one.fits.items()]},
    _arms,
    column=str,
    pooled=(ONE_FIT,),
    arms=[(LEVEL, ONE_FIT)],
)


def _with_table(curves: Any, table: MatchedTable | None) -> Any:
    if isinstance(curves, ArmCurves):
        arms = curves.with_members([_with_table(one, table) for one in curves.members])
        return replace(arms, pooled=_with_table(curves.pooled, table))
    roles = replace(curves.training.roles, background=table)
    return replace(fitted_of(curves), data=replace(curves.training, roles=roles))


def _average_fields(mean: AveragedCurves) -> dict[str, Any]:
    models = [_with_table(one, None) for one in mean.models.values()]
    averaged = [*zip(mean.models, mean.weights, models, strict=True)]
    return {"averaged": averaged, "background": mean.training.background}


def _average(averaged: Any, failed: Any, background: MatchedTable | None) -> AveragedCurves:
    models = {name: _with_table(one, background) for name, _, one in averaged}
    weights = np.array([weight for _, weight, _ in averaged], dtype=float)
    add_up = (weights >= 0).all() and np.isclose(weights.sum(), 1)
    agree(len(models) == len(weights) and add_up, "the models and their weights")
    return AveragedCurves(models, weights, failed)


# Several of either, each with a name and a weight. They share one life table, which is saved once.
AVERAGE = Record(
    AveragedCurves,
    _average_fields,
    _average,
    averaged=[(str, float, Either(ONE_FIT, ARMS))],
    failed=[str],
    background=Either(None, LIFE_TABLE),
)

POOLED = Record(PooledCurves, _make=PooledCurves.of, imputations=From("members", [ONE_FIT]))


ASSUMPTIONS = Record(
    Assumptions,
    treatment=Either(None, str),
    control=Either(None, LEVEL),
    waning=Either(None, (float, float)),
    cure_time=Number(),
    cure_times={LEVEL: float},
    comparators={LEVEL: Record(Comparator, versus=LEVEL, log_ratio=float, error=float)},
)
ASSUMED = Record(AssumedCurves, base=lambda: ENDPOINT, assumed=ASSUMPTIONS)
ENDPOINT: Either = Either(ONE_FIT, ARMS, AVERAGE, POOLED, ASSUMED)
PARTITIONED = Record(
    PartitionedCurves,
    progression_free=ENDPOINT,
    overall=ENDPOINT,
    loadings=[Array("noise", "deviates")],
    correlation=Either(None, float),
)

CONTENT = Either(ENDPOINT, COMPETING, PARTITIONED)

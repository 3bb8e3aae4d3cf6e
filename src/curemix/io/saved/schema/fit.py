"""One fit: its parts, the uncertainty of their parameters, and what follow-up says."""

from operator import itemgetter
from typing import Any

from curemix.arrays import Floats
from curemix.core.continuation import PLACES, Cohorts, Continuation
from curemix.core.cure_prior import CurePrior
from curemix.core.curves import Curves
from curemix.core.notes import Note
from curemix.data.encoding import Encoder
from curemix.fitting.problem import Hold
from curemix.fitting.result import Fit, ParameterUncertainty
from curemix.io.saved.notation import Array, Either, From, Number, Record
from curemix.io.saved.schema.columns import part_record
from curemix.io.saved.schema.options import PRIOR, STRUCTURE, VALUE
from curemix.io.saved.schema.predictors import INCIDENCE, LATENCY
from curemix.io.saved.schema.rules import TAIL, agree
from curemix.nonparametric.actuarial import Grouped
from curemix.tail.follow_up import Cohort, FollowUp

_PARTS = ("incidence", "latency", "shape")

COHORTS = Record(Cohorts, slopes=Array("=timing"), cuts=Array("=cuts"))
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
    incidence, latency, shape = (part.design.names for part in encoder.parts)
    terms = ("Intercept", *incidence) if curves.incidence.is_linear else ()
    labels = [("incidence", curves.incidence.link, term) for term in terms]
    for k, name in enumerate(curves.latency.predictors):
        terms = ("Intercept", *{0: latency, 1: shape}.get(k, ()))
        labels += [("latency", name, term) for term in terms]
    if not (curves.latency.predictors or curves.latency.baseline.is_learned):
        labels += [("latency", f"log({curves.latency.ratio})", term) for term in latency]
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
    curves = Curves(
        parts[0]["predictor"],
        parts[1]["predictor"],
        structure,
        fields.pop("continuation"),
        fields.pop("term"),
    )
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
    continuation=Either(
        None,
        Record(
            Continuation, cohorts=COHORTS, ends=Array("ends"), hazards=Array("ends", len(PLACES))
        ),
    ),
    no_events_after=From("term", Number()),
    held_cure=From("hold", Either(None, Record(Hold, cure=float, error=float))),
    follow_up=Either(None, FOLLOW_UP),
    clusters=int,
    settings=[(str, VALUE)],
    notes=[Record(Note, topic=str, facts={str: VALUE})],
)

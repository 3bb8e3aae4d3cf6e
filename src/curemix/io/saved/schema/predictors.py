"""The incidence and the latency, and what a learner has learned of each."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from curemix.arrays import Floats
from curemix.core.links import LINKS
from curemix.core.protocols import ENDED
from curemix.data.level_coding import Recoding
from curemix.data.rounding import Rounding
from curemix.incidence import fitted
from curemix.io.saved.notation import Array, Either, From, Kinds, Record
from curemix.io.saved.schema.options import FAMILY
from curemix.io.saved.schema.rules import TAIL, agree, leads_on, positive, rising
from curemix.latency.aft.baseline import AftLatency
from curemix.latency.cox import CoxLatency
from curemix.latency.learned import fitted as learned
from curemix.latency.learned import hazards
from curemix.latency.parametric import ParametricLatency
from curemix.latency.step import StepLatency
from curemix.latency.stratified import StratifiedLatency
from curemix.learners import bases
from curemix.learners import fitted_scores as scores

PRODUCTS = Record(
    bases.Products,
    left=Array("pairs", below=("columns",)),
    right=Array("pairs", below=("columns",)),
)
BASIS = Kinds(
    columns=Record(bases.Columns),
    products=PRODUCTS,
    steps=Record(bases.Steps, columns=Array("cuts", below=("columns",)), cuts=Array("cuts")),
    curve=Record(bases.Curve, column=int, knots=Array("knots")),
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
    recoded=Record(
        scores.RecodedScore,
        recoding=RECODING,
        score=lambda: SCORE,
    ),
    blend=Record(scores.Blend, scores=[lambda: SCORE], weights=Array("members", rule=positive)),
)
INCIDENCE = Kinds(
    linear=Record(
        fitted.LinearIncidence, link=set(LINKS), coefficients=From("parameters", Array("terms"))
    ),
    learned=Record(fitted.LearnedIncidence, score=SCORE),
    none=Record(fitted.NobodyCured),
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
        hazards.SmoothHazard,
        baseline=Array("cells"),
        expansion=Record(
            hazards.Expansion,
            graded=Array("graded", below=("columns",)),
            quantiles=Array("graded", "shares"),
            left=Array("products", below=("columns",)),
            right=Array("products", below=("columns",)),
        ),
        coefficients=Array("expanded", "cells"),
    ),
    boosted=Record(
        hazards.BoostedHazard,
        baseline=Array("cells"),
        trees=[SCORE],
        courses=Array("courses", "cells"),
    ),
    recoded=Record(hazards.RecodedSurvival, recoding=RECODING, model=lambda: SURVIVAL),
    mixture=Record(
        hazards.MixtureSurvival, order=ORDER, incidence=INCIDENCE, latency=lambda: SURVIVAL
    ),
    mean=Record(
        hazards.MeanSurvival, members=[lambda: SURVIVAL], weights=Array("averaged", rule=positive)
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

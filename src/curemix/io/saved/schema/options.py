"""What the user chose."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from curemix import learners
from curemix.core import structure
from curemix.families import gamma, gompertz, location_scale, royston_parmar
from curemix.fitting.penalised.penalty import Penalty
from curemix.io.saved.notation import Either, From, Kinds, Number, Record
from curemix.io.saved.schema.rules import SCALAR, agree
from curemix.latency.learned import fitted as learned

SETTING = Either(SCALAR, [SCALAR])
DIRECTIONS = Either(None, [(str, Number())])


def _learner(of: type, *settings: str) -> Record:
    return Record(of, **dict.fromkeys(settings, SETTING))  # type: ignore[arg-type]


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
    "xgboost": Record(
        learners.XGBoost,
        trees=SETTING,
        depth=SETTING,
        rate=SETTING,
        products=SETTING,
        monotone=DIRECTIONS,
    ),
}
LEARNER: Kinds = Kinds(**LEARNERS)
# Whatever a classifier's parameter or a tuned setting may be. A bare list is a Python tuple.
VALUE: Either = Either(
    SCALAR,
    np.ndarray,
    BaseEstimator,
    Kinds(
        list=Record(
            list, lambda one: {"items": one}, lambda items: [*items], items=[lambda: VALUE]
        ),
        dict=Record(
            dict,
            lambda one: {"items": [*one.items()]},
            lambda items: dict(items),
            items=[(SCALAR, lambda: VALUE)],
        ),
        **LEARNERS,
    ),
    [lambda: VALUE],
)
FAMILY = Kinds(
    exponential=Record(location_scale.Exponential),
    weibull=Record(location_scale.Weibull),
    lognormal=Record(location_scale.LogNormal),
    loglogistic=Record(location_scale.LogLogistic),
    gamma=Record(gamma.Gamma),
    gengamma=Record(gamma.GeneralizedGamma),
    gompertz=Record(gompertz.Gompertz, signed=bool, unit=Either(None, float)),
    spline=Record(royston_parmar.RoystonParmar, knots=int, log_times=[float], scale=str),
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
OPTIONS = Record(
    incidence=Either(None, str, [str]),
    latency=Either(None, str, [str]),
    shape=Either(str, [str]),
    learner=Either(str, BaseEstimator, LEARNER),
    latency_learner=Either(None, set(learned.MEMBERS), LEARNER),
    baseline=Either(str, FAMILY),
    structure=Either(str, STRUCTURE),
    tail={"auto", "zero", "exponential", "family"},
    cure_prior=PRIOR,
    no_events_after=Either(None, float),
    ties={"grouped", "breslow"},
    rounding={"auto", "down", "nearest", "up", "none"},
    training={"likelihood", "imputation"},
    penalty=Either(
        None,
        str,
        Record(
            Penalty,
            mix=From("kind", Either(str, float)),
            incidence=Either(None, float),
            latency=Either(None, float),
            unpenalised=[str],
            folds=int,
        ),
    ),
    missing={"drop", "impute"},
    min_frequency=SCALAR,
    random_state=SCALAR,
)

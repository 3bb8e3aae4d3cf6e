"""`CureModel`: its options, and the way from a table to a fit."""

from collections import defaultdict
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Self, Unpack

from sklearn.base import clone

from curemix.data.sample import EVENT, Sample
from curemix.errors import InputError, unknown
from curemix.estimators.base import Estimator
from curemix.families import FAMILIES
from curemix.families.royston_parmar import SPLINES
from curemix.fitting.latency import resolve_baseline
from curemix.fitting.penalty import Penalty
from curemix.likelihood.incidence import LINKS
from curemix.models.curves import Estimates, FittedModel
from curemix.models.draws import cure_interval
from curemix.models.fit import fit_model
from curemix.models.specification import Specification
from curemix.options import Options, OutcomeOptions

_ROUTED = [name for name in OutcomeOptions.__annotations__ if name not in ("external", "trust")]


@dataclass(eq=False, repr=False)
class CureModel(Options, Estimator[FittedModel], Estimates):
    """A survival model in which some subjects never have the event.

    An option that does not apply to the model has no effect, and `summary` says so.

    Parameters
    ----------
    incidence : str or list of str, optional
        Formula for who is uncured, such as ``"age + C(stage)"``; ``"1"`` for no covariates. A list
        names columns literally. With ``fit(X, y)`` it may be left out, for all of X.
    latency : str or list of str, optional
        Formula for when the uncured have the event. With a spline baseline, ``tvc(x, df=3)`` lets
        the effect of x change with time.
    learner : str or object
        A link (``"logit"``, ``"probit"``, ``"cloglog"``), a learner (``"spline"``, ``"tree"``,
        ``"svm"``, ``"neural"``, ``"xgboost"``, ``"forest"``, ``"gp"``, ``"auto"``), an object from
        `curemix.learners`, or any scikit-learn classifier.
    latency_learner : {"spline", "xgboost", "auto"}, optional
        Learns the timing, with curves, interactions and hazards that cross, in place of a
        regression on ``baseline``. ``learners.XGBoost(monotone=...)`` constrains the hazard.
    baseline : str or object
        ``"cox"``, ``"aft"``, ``"exponential"``, ``"weibull"``, ``"lognormal"``, ``"loglogistic"``,
        ``"gamma"``, ``"gengamma"``, ``"gompertz"``, ``"spline"``, or a `RoystonParmar`.
    shape : str or list of str
        Formula for a parametric baseline's shape.
    structure : {"mixture", "promotion", "none"} or Transformation
        ``"none"`` has no cure fraction, and ignores ``incidence`` and ``learner``.
    tail : {"auto", "zero", "exponential", "family"}
        With ``"auto"``, what follows follow-up is uncertain, in every result. The others state it,
        and give the conventional analysis: nobody has an event after the last one, the uncured go
        on at their mean rate, or a parametric baseline keeps its own form.
    cure_prior : float or a frozen distribution of scipy.stats, optional
        What is known of the mean cure fraction, such as ``stats.beta(8, 12)``. A number fixes it.
    no_events_after : float, optional
        A time after which the event cannot happen, such as a contract's term.
    ties : {"grouped", "breslow"}
        How a semiparametric baseline treats tied times. ``"breslow"`` reproduces R's smcure.
    rounding : {"auto", "down", "nearest", "up", "none"}
        How times on a grid, such as whole years, were rounded; ``"none"`` takes them as exact.
        By default they are a discrete outcome, and predictions are on the recorded scale.
    training : {"likelihood", "imputation"}
        How a learner is trained: on the observed likelihood, or on imputed cure labels.
    penalty : {"ridge", "lasso", "elasticnet"} or Penalty, optional
        Shrinks the coefficients of both parts, by strengths chosen by cross-validation.
    missing : {"drop", "impute"}
        Whether a row that lacks a covariate is left out, or filled and marked by an indicator.
    min_frequency : int, optional
        A category's levels with fewer subjects than this, and any new ones, are pooled.
    random_state : int or None
        Seeds a learner's or a penalty's folds and draws.

    Examples
    --------
    >>> import curemix as cm
    >>> model = cm.CureModel(incidence="treatment + age", latency="treatment")
    >>> model = model.fit(cm.datasets.load_colon(), time="years", event="relapse")
    >>> round(model.cure_fraction_, 2)
    0.45
    """

    # Under metadata routing, the parts of the outcome reach a model without being asked for.
    __metadata_request__fit = dict.fromkeys(_ROUTED, True)
    # A pipeline passes sample_weight=None to its last step's score, and fails unless that is known.
    __metadata_request__score = dict.fromkeys(_ROUTED, True) | {"sample_weight": None}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters; if ``deep``, also the settings of those given as objects."""
        own = super().get_params(deep=False)
        return _with_nested(own) if deep else own

    def set_params(self, **params: Any) -> Self:
        """Change the next fit. ``learner__depth=2`` also serves a part that was given by name."""
        for name, value in _changes(self.get_params(deep=False), params).items():
            setattr(self, name, value)
        return self

    def fit(self, X: Any, y: Any = None, **outcome: Unpack[OutcomeOptions]) -> Self:
        """Fit to a table and the names of its outcome columns, or to ``X`` and ``y``.

        Each part of the outcome is a column's name, or one value a row.

        Parameters
        ----------
        X : DataFrame or array
            A row for each subject. An array's columns are called x0, x1, ...
        y : structured array, optional
            From `curemix.outcome`, or scikit-survival's.

        Other Parameters
        ----------------
        time
            Of the event or of censoring. With ``upper``, the interval's lower end.
        event
            1 or True for an event, 0 or False for a censored row.
        entry
            When the subject came under observation, if later than the origin.
        upper
            The upper end of the interval in which the event came; empty if right-censored.
        expected_hazard
            The general population's hazard at the row's time, per unit of time.
        background : optional
            In its place, a life table, from `LifeTable.match`. The model keeps it, and predicts
            survival from all causes. It needs a parametric baseline.
        external : DataFrame, optional
            Counts from a registry or an expert: of ``at_risk`` alive at ``start``, ``survivors``
            were alive at ``stop``. Further columns give the covariates of the group described.
            With ``background`` they are of deaths from any cause. It needs a parametric baseline.
        weights
            How many subjects the row stands for.
        sampling_weights
            Survey or propensity weights; their scale is ignored.
        subject
            Ties start-stop rows, each from ``entry`` to ``time``, to one subject. Latency and shape
            covariates may change from row to row.
        cluster
            Groups, such as centres, whose subjects are not independent. Errors are then of the
            sandwich kind, and folds and resamples keep a cluster together.
        event_value : optional
            The value of ``event`` that marks an event, or its label, if that is not plainly 1.
        censored : optional
            The value of ``event`` that means no event, or a list of such. Needed if there are
            several, since one may be an event that competes: see `CompetingEvents`.
        drop_missing : bool
            Allows more than 10% of the rows to be left out for missing values.
        trust : str or list of str, optional
            Columns that are right as they stand, or ``"all"``: a covariate with a far-out value,
            or a background hazard that looks to be in another unit.

        Returns
        -------
        CureModel
            This model, fitted.
        """
        return self._fit(X, y, outcome)

    @classmethod
    def of(cls, curves: FittedModel) -> Self:
        # The parameters are copies, so that `set_params` cannot reach into the fit's own.
        model = cls(**vars(Specification.of(curves.options)))
        model._state = curves
        return model

    def specifications(self) -> dict[Any, Specification]:
        return {EVENT: Specification.of(self)}

    def fit_curves(self, sample: Sample) -> FittedModel:
        return fit_model(Specification.of(self), sample)

    @property
    def cure_interval_(self) -> tuple[float, float]:
        """A 95% interval for `cure_fraction_`. It allows for the tail, unless that was stated."""
        return cure_interval(self._fitted)

    @property
    def description_(self) -> str:
        """The kind of model, in one line: the one that was fitted, if any was."""
        return (self._state if self.__sklearn_is_fitted__() else Specification.of(self)).description


# A part's settings are set on a copy of it, so that models never change one that they share.
def _settings(part: Any) -> dict[str, Any]:
    if isinstance(part, type):
        return {}
    if hasattr(part, "get_params"):
        return dict(part.get_params())
    own = fields(part) if is_dataclass(part) else ()
    return _with_nested({field.name: getattr(part, field.name) for field in own if field.init})


def _with_nested(own: dict[str, Any]) -> dict[str, Any]:
    return own | {
        f"{name}__{inner}": value
        for name, part in own.items()
        for inner, value in _settings(part).items()
    }


def _changes(own: dict[str, Any], params: dict[str, Any]) -> dict[str, Any]:
    """New values for some of ``own``. A part is replaced before its settings are changed."""
    changes: dict[str, Any] = {}
    nested: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in params.items():
        name, _, inner = key.partition("__")
        if name not in own:
            raise unknown("parameter", name, own)
        if inner:
            nested[name][inner] = value
        else:
            changes[name] = value
    for name, settings in nested.items():
        given = (own | changes)[name]
        part = _named(name, given) if isinstance(given, str) else given
        if not (known := _settings(part)):
            raise InputError(f"{name}={given!r} has no setting {next(iter(settings))!r}.")
        if hasattr(part, "set_params"):
            changes[name] = clone(part).set_params(**settings)
        else:
            changes[name] = replace(part, **_changes(known, settings))
    return changes


def _named(parameter: str, name: str) -> Any:
    """The object that a name stands for, if any."""
    if parameter == "learner" and name not in LINKS:
        from curemix.learners import resolve_learner

        return resolve_learner(name)
    if parameter == "penalty":
        return Penalty(name)
    if parameter == "baseline":
        return (FAMILIES | SPLINES).get(name) or resolve_baseline(name)
    return None

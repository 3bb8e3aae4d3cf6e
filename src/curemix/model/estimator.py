"""`CureModel`: its options, and the way from a table to a fit."""

import copy
import warnings
from dataclasses import replace
from importlib import import_module
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from curemix.arrays import Floats
from curemix.data.covariates import Covariates
from curemix.data.design import columns_used
from curemix.data.encoding import Encoder, Formula, learn_encoder, refuse_collinear
from curemix.data.kaplan_meier import KaplanMeier
from curemix.data.sample import Sample, as_frame, gather
from curemix.errors import CuremixWarning, InputError, look_up
from curemix.fitting.plan import Plan
from curemix.fitting.problem import Problem
from curemix.fitting.result import Fit
from curemix.incidence.links import LINKS
from curemix.latency import baseline_name, resolve_baseline
from curemix.latency.parametric import ParametricLatency
from curemix.latency.protocols import Family
from curemix.latency.step import Tail
from curemix.model.estimates import Estimates
from curemix.model.summary import Summary, warning_sentences
from curemix.model.training_data import describe
from curemix.prediction.curves import Curves
from curemix.prediction.log_score import cell_scores
from curemix.structure import Transformation, resolve_structure

_TAILS: dict[str, Tail] = {"auto": None, "zero": "zero", "exponential": "exponential"}


class CureModel(Estimates, BaseEstimator):  # type: ignore[misc]
    """A survival model in which some subjects never have the event.

    Parameters
    ----------
    incidence : str or list of str, optional
        Formula for who is uncured, such as ``"age + C(stage)"``; ``"1"`` for no covariates. A list
        names columns literally. With ``fit(X, y)`` it may be left out, for all of X.
    latency : str or list of str, optional
        Formula for when the uncured have the event.
    learner : str or object
        A link (``"logit"``, ``"probit"``, ``"cloglog"``), a learner (``"spline"``, ``"tree"``,
        ``"svm"``, ``"neural"``, ``"xgboost"``, ``"forest"``, ``"gp"``, ``"auto"``), an object from
        `curemix.learners`, or any scikit-learn classifier.
    baseline : str or object
        ``"cox"``, ``"aft"``, ``"exponential"``, ``"weibull"``, ``"lognormal"``, ``"loglogistic"``,
        ``"gamma"``, ``"gengamma"``, ``"gompertz"``, ``"spline"``, or a `RoystonParmar`.
    shape : str or list of str
        Formula for a parametric baseline's shape.
    structure : {"mixture", "promotion", "none"} or Transformation
        ``"none"`` has no cure fraction, and ignores ``incidence`` and ``learner``.
    tail : {"auto", "zero", "exponential"}
        What a step baseline does after the last event time.
    ties : {"grouped", "breslow"}
        How a step baseline takes tied times. ``"breslow"`` reproduces R's smcure.
    training : {"likelihood", "imputation"}
        How a learner is trained: on the observed likelihood, or on imputed cure labels.
    penalty : {"ridge", "lasso", "elasticnet"} or Penalty, optional
        Shrinks the coefficients of both parts, by strengths chosen by cross-validation.
    random_state : int or None
        Seeds a learner's or a penalty's folds and draws.

    Examples
    --------
    >>> import curemix as cm
    >>> model = cm.CureModel(incidence="treatment + age", latency="treatment")
    >>> model = model.fit(cm.datasets.load_colon(), time="years", event="relapse")
    >>> round(model.cure_fraction_, 2)
    0.48
    """

    def __init__(
        self,
        incidence: Formula | None = None,
        latency: Formula | None = None,
        *,
        learner: Any = "logit",
        baseline: str | Family = "cox",
        shape: Formula = "1",
        structure: str | Transformation = "mixture",
        tail: str = "auto",
        ties: str = "grouped",
        training: str = "likelihood",
        penalty: Any = None,
        random_state: int | None = 0,
    ) -> None:
        self.incidence = incidence
        self.latency = latency
        self.learner = learner
        self.baseline = baseline
        self.shape = shape
        self.structure = structure
        self.tail = tail
        self.ties = ties
        self.training = training
        self.penalty = penalty
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        time: Any = None,
        event: Any = None,
        entry: Any = None,
        upper: Any = None,
        expected_hazard: Any = None,
        weights: Any = None,
        sampling_weights: Any = None,
        event_value: object = None,
        drop_missing: bool = False,
    ) -> Self:
        """Fit to a table and the names of its outcome columns, or to ``X`` and ``y``.

        Each part of the outcome is a column's name, or one value a row.

        Parameters
        ----------
        X : DataFrame or array
            A row for each subject. An array's columns are called x0, x1, ...
        y : structured array, optional
            From `curemix.outcome`, or scikit-survival's.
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
        weights
            How many subjects the row stands for.
        sampling_weights
            Survey or propensity weights; their scale is ignored.
        event_value : optional
            The value of ``event`` that marks an event, if it is not coded 0/1.
        drop_missing : bool
            Allows more than 10% of the rows to be left out for missing values.

        Returns
        -------
        CureModel
            This model, fitted.
        """
        frame = as_frame(X)
        sample = gather(
            frame,
            self.columns_needed(frame, whole=y is not None),
            y,
            time=time,
            event=event,
            entry=entry,
            upper=upper,
            expected_hazard=expected_hazard,
            weights=weights,
            sampling_weights=sampling_weights,
            event_value=event_value,
            drop_missing=drop_missing,
        )
        self.fit_sample(sample)
        for sentence in warning_sentences(self):
            warnings.warn(sentence, CuremixWarning, stacklevel=2)
        return self

    def summary(self) -> Summary:
        """The fit in words and tables; print it, or show it in a notebook."""
        self._require_fitted()
        return Summary(copy.copy(self))

    def score(self, X: Any, y: Any = None, **outcome: Any) -> float:
        """The mean log score of these rows; larger is better.

        The outcome is ``y``, or is named as in `fit`, or is in the columns that `fit` was given.
        Right-censored rows are scored on cells of time that depend on the training outcome alone,
        so any two models can be compared. Late entry, intervals and background hazards are scored
        by their log-likelihood.
        """
        sample = self.sample(X, y, **outcome)
        return float(np.average(self.row_scores(sample), weights=sample.outcome.weights))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model to a file that `curemix.load` opens. It holds no rows."""
        self._require_fitted()
        # Storage is built on this class, so it is looked up only when it is called for.
        import_module("curemix.storage").save(self, path)

    @property
    def description_(self) -> str:
        """The kind of model, in one line."""
        structure = resolve_structure(self.structure).name
        latency = f"{baseline_name(resolve_baseline(self.baseline))} latency"
        if structure == "none":
            return f"Survival model without cure: {latency}"
        learner = self.learner if isinstance(self.learner, str) else type(self.learner).__name__
        return f"Cure model: {structure} structure, {learner} incidence, {latency}"

    # What follows serves the layers above: comparisons, bootstraps and diagnostics.

    def columns_needed(self, frame: pd.DataFrame, *, whole: bool) -> list[str]:
        """The covariate columns that a fit would read. ``whole`` lets a formula mean all of X."""
        unstated = self.latency is None or (self.incidence is None and self.structure != "none")
        if unstated and not whole:
            raise InputError(
                "Give a formula for each part, such as CureModel(incidence='age + sex', "
                "latency='age'), or '1' for no covariates. No column becomes a covariate unasked."
            )
        formulas = (self.incidence, self.latency, self.shape)
        named = [name for one in formulas if one is not None for name in columns_used(one, frame)]
        return list(frame.columns) if unstated else list(dict.fromkeys(named))

    def sample(self, X: Any, y: Any = None, **outcome: Any) -> Sample:
        """The rows of a table that this fitted model can use, with their outcome."""
        self._require_fitted()
        frame, roles = as_frame(X), self.data_.roles
        if y is None and "time" not in outcome:
            if len(roles.names) < len(roles.columns):
                raise InputError(
                    "This model was fitted to arrays, not named columns, so give the outcome "
                    "again: as y, or with time= and event=."
                )
            outcome = {"event_value": roles.event_value, **dict(roles.columns), **outcome}
        columns = columns_used(self.encoder_.columns, frame)
        if self.structure == "none" and self.incidence is not None:
            columns += columns_used(self.incidence, frame)
        return gather(frame, columns, y, **{"drop_missing": roles.drop_missing, **outcome})

    def fit_sample(self, sample: Sample) -> Self:
        """Fit to rows that are already checked. This gives no warning."""
        columns = list(sample.frame.columns)
        formulas = {
            "incidence": columns if self.incidence is None else self.incidence,
            "latency": columns if self.latency is None else self.latency,
            "shape": self.shape,
        }
        if self.structure == "none":
            formulas["incidence"] = "1"
        encoder, covariates = learn_encoder(formulas, sample.frame, sample.outcome.weights)
        problem = self._problem(sample, covariates)
        if self.penalty is None:
            if self._is_regression:
                refuse_collinear(encoder.incidence.design, covariates.incidence)
            refuse_collinear(encoder.latency.design, covariates.latency)
        refuse_collinear(encoder.shape.design, covariates.shape)
        fit = self._plan(encoder).fit(problem)
        with np.errstate(all="ignore"):
            end = sample.outcome.end.max(keepdims=True)[None]
            survival = np.exp(fit.curves.of(covariates).log_survival(end))[:, 0]
        at_end = float(np.average(survival, weights=sample.outcome.weights))
        self.encoder_, self.fit_, self.data_ = encoder, fit, describe(sample, covariates, at_end)
        return self

    def problem(self, sample: Sample) -> Problem:
        """These rows as arrays, in this fitted model's own coding, tail and spline knots."""
        problem = self._problem(sample, self.encoder_.encode(sample.frame))
        if isinstance(latency := self.fit_.curves.latency, ParametricLatency):
            return replace(problem, baseline=latency.family)
        return replace(problem, tail=_TAILS[self.tail_ or "auto"])

    def refit(self, problem: Problem, *, retune: bool = False) -> Fit:
        """Fit again, quickly, to a `problem` whose rows or weights were changed.

        The tail and any tuned settings are kept, unless ``retune``.
        """
        problem.check()
        if retune:
            tail = _TAILS[self.tail] if problem.has_tail else None
            problem = replace(problem, tail=tail)
        return self._plan(self.encoder_).fit(problem, None if retune else self.fit_, quick=True)

    def with_curves(self, curves: Curves) -> Self:
        """A copy that predicts from other estimates: a draw, a replicate, or a small shift."""
        other = copy.copy(self)
        other.fit_ = replace(self.fit_, curves=curves)
        return other

    def row_scores(self, sample: Sample, censoring: KaplanMeier | None = None) -> Floats:
        """Each row's log score; `score` is their weighted mean."""
        curves, outcome = self.fit_.curves, sample.outcome
        covariates = self.encoder_.encode(sample.frame)
        if outcome.special or self.data_.special:
            return curves.log_likelihoods(covariates, outcome)
        subjects = curves.of(covariates)
        return cell_scores(
            lambda times: np.exp(subjects.log_survival(times)), self.data_.cells, outcome, censoring
        )

    @property
    def _is_regression(self) -> bool:
        return self.structure == "none" or (isinstance(self.learner, str) and self.learner in LINKS)

    def _problem(self, sample: Sample, covariates: Covariates) -> Problem:
        problem = Problem(
            sample.outcome,
            covariates,
            resolve_baseline(self.baseline),
            resolve_structure(self.structure),
            link=self.learner if self._is_regression and self.structure != "none" else "logit",
            grouped=look_up("ties", self.ties, {"grouped": True, "breslow": False}),
        )
        tail = look_up("tail", self.tail, _TAILS)
        problem.check()
        return replace(problem, tail=tail) if problem.has_tail else problem

    def _plan(self, encoder: Encoder) -> Plan:
        learner = None if self._is_regression else self.learner
        return Plan(learner, self.training, self.penalty, self.random_state, encoder)

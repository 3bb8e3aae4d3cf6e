"""Every class that a saved model may hold, under the tag that the file gives it.

A tag, and the names of its class's fields, are part of the file format. A class may move or be
renamed, and may gain a field that has a default. Any other change needs a new format version.
"""

from typing import Any

from curemix import learners
from curemix.core import curves, structure
from curemix.data import encoding, rounding, sample
from curemix.data import level_coding as recoding
from curemix.data.formulas import design, factors
from curemix.data.formulas import splines as covariate_bases
from curemix.families import gamma, gompertz, location_scale, royston_parmar
from curemix.fitting import problem, result
from curemix.fitting.penalised import penalty
from curemix.incidence import fitted
from curemix.latency import cox, parametric
from curemix.latency.aft import baseline as aft
from curemix.learners import bases
from curemix.learners import fitted_scores as scores
from curemix.model import late_events, options, training_data
from curemix.nonparametric import actuarial as grouping
from curemix.tail import follow_up_range as follow_up

CLASSES: dict[str, type[Any]] = {
    "options": options.Options,
    "penalty": penalty.Penalty,
    "data": training_data.TrainingData,
    "data.late": late_events.LateEvents,
    "data.roles": sample.Roles,
    "data.omitted": sample.Omitted,
    "data.rounding": rounding.Rounding,
    "encoder": encoding.Encoder,
    "encoder.part": encoding.Encoding,
    "encoder.recoding": recoding.Recoding,
    "formula": design.Design,
    "formula.term": design.Term,
    "formula.factor": factors.Factor,
    "formula.spline": covariate_bases.CovariateSpline,
    "formula.polynomial": covariate_bases.Polynomial,
    "fit": result.Fit,
    "fit.curves": curves.Curves,
    "fit.uncertainty": result.Uncertainty,
    "fit.hold": problem.Hold,
    "follow_up": follow_up.FollowUp,
    "follow_up.table": grouping.Grouped,
    "structure.mixture": structure.Mixture,
    "structure.promotion": structure.Promotion,
    "structure.transformation": structure.Transformation,
    "structure.none": structure.NoCure,
    "latency.cox": cox.CoxLatency,
    "latency.aft": aft.AftLatency,
    "latency.parametric": parametric.ParametricLatency,
    "family.exponential": location_scale.Exponential,
    "family.weibull": location_scale.Weibull,
    "family.lognormal": location_scale.LogNormal,
    "family.loglogistic": location_scale.LogLogistic,
    "family.gamma": gamma.Gamma,
    "family.gengamma": gamma.GeneralizedGamma,
    "family.gompertz": gompertz.Gompertz,
    "family.spline": royston_parmar.RoystonParmar,
    "incidence.linear": fitted.LinearIncidence,
    "incidence.learned": fitted.LearnedIncidence,
    "incidence.none": fitted.NobodyCured,
    "score.bases": scores.BasisScore,
    "score.trees": scores.TreeScore,
    "score.network": scores.NetworkScore,
    "score.estimators": scores.EstimatorScore,
    "score.calibrated": scores.Calibrated,
    "score.recoded": scores.RecodedScore,
    "score.blend": scores.Blend,
    "basis.columns": bases.Columns,
    "basis.products": bases.Products,
    "basis.steps": bases.Steps,
    "basis.curve": bases.Curve,
    "basis.kernel": bases.Kernel,
    "learner.auto": learners.Auto,
    "learner.classifier": learners.Classifier,
    "learner.forest": learners.Forest,
    "learner.gp": learners.GaussianProcess,
    "learner.linear": learners.Linear,
    "learner.neural": learners.Neural,
    "learner.spline": learners.Spline,
    "learner.svm": learners.SVM,
    "learner.terms": learners.Terms,
    "learner.tree": learners.Tree,
    "learner.xgboost": learners.XGBoost,
}

"""The methods section of a paper: what was fitted and assumed, with references."""

from collections.abc import Iterator

import numpy as np

from curemix import __version__
from curemix.data.formulas.design import FormulaDesign
from curemix.errors import counted
from curemix.fitting.latency import baseline_title
from curemix.fitting.penalty import resolve_penalty
from curemix.likelihood.incidence import LINKS
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.pooled import PooledCurves
from curemix.models.summary import data_sentences
from curemix.models.table import shape_sentences, term_name

_TERMS_NAMED = 30
# Each is listed if the paragraph cites it.
_REFERENCES = {
    "Barnard and Rubin 1999": "Small-sample degrees of freedom with multiple imputation. "
    "Biometrika 86:948–955.",
    "Chen et al. 1999": "A new Bayesian model for survival data with a surviving fraction. "
    "Journal of the American Statistical Association 94:909–919.",
    "Farewell 1982": "The use of mixture models for the analysis of survival data with long-term "
    "survivors. Biometrics 38:1041–1046.",
    "Lambert et al. 2007": "Estimating and modeling the cure fraction in population-based cancer "
    "survival analysis. Biostatistics 8:576–594.",
    "Royston and Parmar 2002": "Flexible parametric proportional-hazards and proportional-odds "
    "models for censored survival data, with application to prognostic modelling and estimation "
    "of treatment effects. Statistics in Medicine 21:2175–2197.",
    "Rubin 1987": "Multiple Imputation for Nonresponse in Surveys. Wiley.",
    "Sy and Taylor 2000": "Estimation in a Cox proportional hazards cure model. "
    "Biometrics 56:227–236.",
    "Zhang and Peng 2007": "A new estimation method for the semiparametric accelerated failure "
    "time mixture cure model. Statistics in Medicine 26:3157–3171.",
    "Zou and Hastie 2005": "Regularization and variable selection via the elastic net. "
    "Journal of the Royal Statistical Society B 67:301–320.",
}
_STRUCTURES = {
    "mixture": "a mixture cure model (Farewell 1982)",
    "promotion": "a promotion time (non-mixture) cure model (Chen et al. 1999)",
    "none": "a survival model with no cure fraction",
}
_EFFECTS = {
    "hazard": "proportional hazards",
    "odds": "proportional odds",
    "probit": "shifts on the probit scale",
    "time": "accelerated failure times",
}
_TAILS = {
    "zero": "Subjects still event-free after the last event were taken to be cured.",
    "exponential": "After the last event, the uncured were taken to have a constant hazard.",
    "family": "The latency's distribution was taken to hold beyond follow-up.",
    "auto": "Events after follow-up were not ruled out: they had a weakly informative prior, and "
    "intervals for cure and for later survival allow for them.",
}


def methods_of(curves: FittedCurves, replicates: int | None) -> str:
    sentences = [*_sentences(curves.leading), *curves.statements()]
    kind = "Student's (Barnard and Rubin 1999)" if isinstance(curves, PooledCurves) else "Wald's"
    if replicates:
        sentences.append(f"Intervals are from {replicates:,} bootstrap replicates.")
    elif curves.leading.fit.uncertainty.covariance is not None:
        sentences.append(
            f"Intervals for coefficients are {kind}. Those for predictions come from draws of "
            "the estimates, or from the delta method where the two agree."
        )
    sentences += [*curves.cautions(), f"We used curemix {__version__}."]
    text = " ".join(sentences)
    return "\n\n".join([text, *(f"{k}. {rest}" for k, rest in _REFERENCES.items() if k in text)])


def _sentences(model: FittedModel) -> Iterator[str]:
    options, structure = model.options.effective(model.encoder), model.curves.structure.name
    incidence, latency = (_terms(part.design) for part in model.encoder.parts[:2])
    yield f"We fitted {_STRUCTURES.get(structure, f'a cure model of the {structure} structure')}."
    if model.has_cure:
        name = options.learner
        name = name if isinstance(name, str) else type(name).__name__
        kind = f"a regression with a {name} link" if name in LINKS else f"a learner ({name})"
        yield f"The probability of being uncured followed {kind}, on {incidence}."
    times = "The time to the event" if structure in ("mixture", "none") else "Each latent time"
    among = " among the uncured" if structure == "mixture" else ""
    yield f"{times}{among} followed a regression on {latency}: {_latency(model)}."
    yield from shape_sentences(model)
    if options.penalty is not None:
        penalty = resolve_penalty(options.penalty)
        how = "chosen by cross-validation" if None in penalty.strengths else "fixed in advance"
        kind = {0.0: "a ridge", 1.0: "a lasso"}.get(penalty.mix, "an elastic net")
        yield f"Coefficients were shrunk by {kind} penalty (see Zou and Hastie 2005), {how}."
    elif model.baseline.maximises_likelihood and not model.is_learned:
        held = ", given the mean cure fraction" if model.fit.hold else ""
        yield f"Estimates maximised the likelihood{held}."
    yield "Censoring was assumed to be non-informative, given the covariates."
    if model.has_cure:
        yield _TAILS["auto" if model.doubts_tail else model.tail_ or "family"]
    if model.tail_ == "auto":
        yield "The mean cure fraction was held at its posterior mean, given that some are cured."
    if model.follow_up and (prior := model.follow_up.prior):
        yield f"The cure fraction {'was fixed at' if prior.is_fixed else 'had the prior'} {prior}."
    if model.curves.term < np.inf:
        yield f"No event could come after {model.training.roles.when(model.curves.term)}."
    if model.training.is_relative:
        yield "The model was of the excess over the expected hazard (see Lambert et al. 2007)."
    if model.training.roles.unit == "subject":
        yield "Covariates of the timing could change during follow-up."
    if "weights" in dict(model.training.roles.columns):
        yield "Rows had frequency weights."
    first, *rest = data_sentences(model)
    yield f"There were {first.replace(', ', ' and ')}"
    yield from (one for one in rest if "rounding=" not in one)  # that one is advice
    yield from (str(note) for note in model.fit.notes if note.topic in ("filled", "pooled"))


def _terms(design: FormulaDesign) -> str:
    names = [term_name(design, term) for term in design.terms] or ["no covariates"]
    return ", ".join(names) if len(names) <= _TERMS_NAMED else counted(len(names), "term")


def _latency(model: FittedModel) -> str:
    baseline = model.baseline
    if baseline.is_learned:
        return "a learned hazard"
    if not baseline.maximises_likelihood:
        return "a rank-based accelerated failure time model (Zhang and Peng 2007)"
    if not baseline.has_density:
        ties = "Breslow's" if model.options.ties == "breslow" else "the grouped"
        source = " (Sy and Taylor 2000)" if model.curves.structure.name == "mixture" else ""
        return f"a Cox proportional hazards model{source}, with {ties} likelihood for ties"
    name = baseline_title(baseline.name).replace("weib", "Weib").replace("gomp", "Gomp")
    name = f"a model of the {name} family"
    if baseline.has_knots:
        knots = counted(len(baseline.knots) - 2, "interior knot")
        name += f" (Royston and Parmar 2002) with {knots}"
    unless = " except as follows" if model.encoder.shape.design.columns else ""
    return f"{name}, assuming {_EFFECTS[baseline.ratio]}{unless}"

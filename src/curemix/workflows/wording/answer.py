"""The answer of an analysis, the data behind it, and which model predicts best."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from curemix.data.sample import Roles
from curemix.display import Block, percent, with_interval
from curemix.models.prediction import fitted_of
from curemix.models.summary import cure_sentences, data_sentences
from curemix.validation.comparison import KAPLAN_MEIER, PLATEAU_NOTE, Comparison, fixed
from curemix.validation.folds import metric_name
from curemix.workflows.findings import Findings
from curemix.workflows.wording.checks import bullets, series
from curemix.workflows.wording.effects import treatment_sentences

# Notes of the comparison that `ranking_sentences` and the table have already covered.
_COVERED = ("By log score", "No model predicts clearly", "No AIC or BIC")
_LEARNERS = {
    "logit": "logistic regression",
    "spline": "an additive model (GAM)",
    "tree": "a decision tree",
    "svm": "a support vector machine",
    "neural": "a neural network",
    "xgboost": "boosted trees",
    "forest": "a random forest",
    "gp": "a Gaussian process",
    "auto": "an ensemble of learners",
    "auto+timing": "an ensemble that learns the latency too",
}


def ranking_sentences(found: Findings) -> list[str]:
    result = found.comparison
    if result is None or (best := result.best) is None:
        return []
    table = result.table.dropna(subset="log_score")
    others = table.drop([best, KAPLAN_MEIER], errors="ignore")
    if table["difference"][best] < -1e-8:
        return [
            "By held-out log score, no model predicts better than Kaplan–Meier with no "
            f"covariates. The closest is {_described(found, best)}."
        ]
    tied = others.index[-others["difference"] <= result.clear * others["se"] + 1e-8]
    sentences = []
    if len(others):
        lead = f"by more than {result.clear:g} standard errors"
        if len(tied):
            rest = series((_described(found, one) for one in tied), last="or")
            rest = "any of the others" if len(tied) == len(others) > 1 else rest
            lead = f"but not clearly better than {rest}"
        sentences.append(
            f"Of {len(others) + 1} models, {_described(found, best)} predicts held-out data best, "
            f"{lead}."
        )
    row = table.loc[best]
    if "gain" in table and found.covariates:
        clear = row["gain"] > result.clear * row["gain_se"] + 1e-8
        sentences.append(
            f"{'It' if sentences else f'On held-out data the {best} model'} "
            f"{'predicts' if clear else 'does not predict'} clearly better than Kaplan–Meier with "
            "no covariates."
        )
    if not found.covariates and fitted_of(result.models[best]).baseline.needs_only_order:
        sentences.append("With no covariates, it is essentially Kaplan–Meier within follow-up.")
    if "not converged" in row["flags"]:
        sentences.append("But a fit of it did not converge, so its rank cannot be relied on.")
    if found.chosen_name == found.model_name != best:
        sentences.append(f"The estimates here are from {_described(found, found.model_name)}.")
    if found.chosen_name != found.model_name:
        sentences.append(
            f"The figures above are from {_described(found, found.model_name)}, which predicts "
            "worse."
        )
        if found.fitted.has_cure:
            cure = percent(found.chosen.cure_fraction_)
            sentences.append(f"The best model's cure fraction is {cure}.")
    return sentences


def _described(found: Findings, name: str) -> str:
    """The answer is read without the table that explains the learners' names."""
    learners = _LEARNERS if found.model_name == "logit" else {}
    return learners.get(name, f"the {name} model")


def ranking(found: Findings) -> Iterator[Block]:
    if (result := found.comparison) is None or len(result.table) < 2:
        return
    score = "log-likelihood" if result.outcome.special else "log score"
    yield (
        f"{found.held_out} The {score} is an average per subject, and larger is better. Each "
        f"difference is from the first row. One of more than {result.clear:g} standard errors "
        "(se) is called clear."
    )
    table = result.table
    columns = {
        score: table["log_score"].map(partial(fixed, digits=4)),
        "difference": table["difference"].map(partial(fixed, digits=4)),
        "se": table["se"].map(partial(fixed, digits=4)),
        "cured": table["cure_fraction"].map(percent),
    }
    if not found.fitted.has_cure:
        del columns["cured"]
    if table["aic"].count() > 2:
        columns["ΔAIC"] = table["aic_difference"].map(partial(fixed, digits=1))
    if table["flags"].any():
        columns["flags"] = table["flags"]
    yield pd.DataFrame(columns).rename_axis(None)
    if "cured" in columns and KAPLAN_MEIER in table.index:
        yield PLATEAU_NOTE


def comparison(found: Findings) -> Iterator[Block]:
    if (result := found.comparison) is None or len(result.table) < 2:
        return
    yield from ranking(found)
    if found.model_name == "logit" and len(result.models) > 1:
        known = [f"{one}, {_LEARNERS[one]}" for one in result.table.index if one in _LEARNERS]
        yield f"The models of who is cured: {'; '.join(known)}."
    elif "spline" in result.table.index:
        yield "The spline model has the Royston–Parmar baseline."
    if found.covariates:
        yield from _at_horizons(result, found.fitted.training.roles)
    yield from (note for note in result.notes if not note.startswith(_COVERED))
    if (auto := result.models.get("auto")) is not None:
        yield from (str(note) for note in fitted_of(auto).fit.notes if note.topic == "blend")


def _at_horizons(result: Comparison, roles: Roles) -> Iterator[Block]:
    for time in result.times:
        yield (
            f"At {roles.when(time)}, allowing for censoring: a smaller Brier score is better, and "
            "an AUC of 0.5 is no better than chance."
        )
        titles = {metric_name("brier", time): "Brier score", metric_name("auc", time): "AUC"}
        shown = result.table[list(titles)].rename(columns=titles).rename_axis(None)
        yield shown.map(partial(fixed, digits=3))


_MOST_REASONS, _FEW_CODES = 30, 6


def suspect_sentences(suspects: dict[str, str]) -> list[str]:
    return [
        f"The covariate {name!r} seems to leak the outcome: {reason}. Leave it out, unless "
        "it was known at time 0."
        for name, reason in suspects.items()
    ]


def answer(found: Findings) -> Iterator[Block]:
    if (diagnosis := found.diagnosis) is not None:
        reasons = () if diagnosis.identified else diagnosis.reasons
        yield bullets(diagnosis.verdict, reasons)
    elif found.fitted.has_cure:
        yield " ".join(cure_sentences(found.fitted))
    cautions = found.bootstrap.warnings if found.bootstrap else found.fitted.cautions()
    yield from (f"Warning: {one}" for one in [*cautions, *suspect_sentences(found.suspects)])
    yield " ".join(_cure_sentences(found))
    for sentences in (treatment_sentences(found), ranking_sentences(found)):
        if sentences:
            yield " ".join(sentences)


def _cure_sentences(found: Findings) -> Iterator[str]:
    cure, model = found.cure, found.fitted
    relative = model.training.is_relative
    fitted = "fitted relative survival" if relative else "fitted survival"
    if not model.has_cure:
        yield "This model has no cure fraction."
    elif found.covariates:
        yield "The cure fraction is the mean of the subjects' probabilities of cure."
    if model.has_cure and found.bootstrap:
        limits = f"{percent(cure.lower)} to {percent(cure.upper)}"
        yield f"With the bootstrap, its 95% interval is {limits}."
    if model.has_cure and relative:
        yield "Here cured means dying no faster than the general population."
    ends = (
        [f"Kaplan–Meier survival is {percent(cure.kaplan_meier)}"] if cure.kaplan_meier >= 0 else []
    )
    if not ends or percent(cure.survival_at_end) != percent(cure.fraction):
        ends.append(f"{fitted} is {percent(cure.survival_at_end)}")
    yield f"At the end of follow-up ({model.training.roles.when(cure.end)}), {series(ends)}."
    if found.survival is not None:
        for time, *row in found.survival[["time", "estimate", "lower", "upper"]].to_numpy():
            when = model.training.roles.when(time)
            yield f"At {when}, {fitted} is {with_interval(row, percent)}."


def data(found: Findings) -> Iterator[Block]:
    roles = found.sample.roles.columns
    named = series(f"{name!r} ({role.replace('_', ' ')})" for role, name in roles if name)
    sources = [f"Outcome columns: {named}."] if named else []
    yield " ".join([*data_sentences(found.fitted), *sources])
    if found.covariates:
        yield f"Covariates: {series(found.covariates, 20)}."
        yield from _codes(found)
    if found.candidates:
        yield (
            f"No {'other ' if found.covariates else ''}covariates were asked for. "
            "Available columns: "
            f"{series(found.candidates, 30)}. Name those that were known at time 0 with "
            "covariates=, or give covariates='all'."
        )
    elif not found.covariates:
        yield "No covariates are used."
    if lines := [f"{name}: {reason}." for name, reason in found.left_out.items()]:
        if rest := list(found.left_out)[_MOST_REASONS:]:
            lines[_MOST_REASONS:] = [f"Also left out: {series(rest, 100)}."]
        yield bullets("Columns left out as covariates:", lines)
    yield from found.decisions


def _codes(found: Findings) -> Iterator[str]:
    """A stage coded 1 to 4 is taken as numeric, which the reader may not expect."""
    numbers = found.sample.frame[list(found.covariates)].select_dtypes("number")
    few = numbers.loc[:, numbers.nunique().between(3, _FEW_CODES)]
    if names := list(few.columns[(few % 1 == 0).all()]):
        yield (
            f"Treated as numeric, with a linear effect: {series(names)}. If the numbers are "
            "codes, read the column as categories with text=."
        )

"""The answer of an analysis, the data behind it, and which model predicts best."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd

from curemix.display import Block, percent, with_interval
from curemix.models.competing import competing_of, lifetime_blocks
from curemix.models.prediction import curves_of
from curemix.models.summary import cure_sentences, data_sentences
from curemix.validation.comparison import (
    KAPLAN_MEIER,
    PLATEAU_NOTE,
    Comparison,
    fixed,
    in_prose,
    reference_name,
)
from curemix.validation.folds import event_suffixes, metric_name
from curemix.workflows.findings import LIMITS, Cure, Findings
from curemix.workflows.wording import bullets, series
from curemix.workflows.wording.effects import treatment_sentences

# Notes of the comparison that `ranking_sentences` and the table have already covered.
_COVERED = ("By log score", "No model predicts clearly", "No AIC or BIC")
_REASONS_SHOWN = 30
# Whole numbers with at most this many values may be codes for categories.
_MOST_CODES = 6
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


def suspect_sentences(suspects: dict[str, str]) -> list[str]:
    return [
        f"The covariate {name!r} seems to leak the outcome: {reason}. Leave it out, unless "
        "it was known at time 0."
        for name, reason in suspects.items()
    ]


def answer(found: Findings) -> Iterator[Block]:
    """The verdict comes before the estimates, but after the lifetime risks if it is of net cure."""
    own, *_ = found.causes.values()
    cautions = found.bootstrap.warnings if found.bootstrap else found.curves.cautions()
    if found.lifetime is not None:
        yield from lifetime_blocks(competing_of(found.model))
        cautions = [one for one in cautions if one not in found.curves.cautions()]
    if found.diagnosis is not None:
        yield bullets(found.diagnosis.verdict, () if found.identified else own.diagnosis.reasons)
    elif found.curves.has_cure:
        yield " ".join(cure_sentences(found.fitted))
    yield from (f"Warning: {one}" for one in [*cautions, *suspect_sentences(found.suspects)])
    if (cure := found.cure) is not None:
        yield " ".join(_cure_sentences(found, cure))
    if found.incidence is not None:
        yield from _incidence(found, found.incidence)
    for sentences in (treatment_sentences(found), ranking_sentences(found)):
        if paragraph := " ".join(sentences):
            yield paragraph


def _incidence(found: Findings, table: pd.DataFrame) -> Iterator[Block]:
    kept = ", with covariates held at their first values" if found.sample.history else ""
    yield f"Fitted cumulative incidence{kept}, with 95% intervals:"
    cells: dict[str, dict[str, str]] = {}
    for event, time, *row in table.itertuples(index=False):
        when = f"by {found.sample.roles.when(time)}"
        cells.setdefault(str(event), {})[when] = with_interval(row, percent)
    yield pd.DataFrame(cells)


def _cure_sentences(found: Findings, cure: Cure) -> Iterator[str]:
    model = found.fitted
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
    ends = []
    if not np.isnan(cure.kaplan_meier):
        ends.append(f"Kaplan–Meier survival is {percent(cure.kaplan_meier)}")
    if not ends or percent(cure.survival_at_end) != percent(cure.fraction):
        ends.append(f"{fitted} is {percent(cure.survival_at_end)}")
    yield f"At the end of follow-up ({model.training.roles.when(cure.end)}), {series(ends)}."
    if found.survival is not None:
        for time, *row in found.survival[["time", *LIMITS]].to_numpy():
            when = model.training.roles.when(time)
            yield f"At {when}, {fitted} is {with_interval(row, percent)}."


def data(found: Findings) -> Iterator[Block]:
    roles = found.sample.roles.columns
    named = series(f"{name!r} ({role.replace('_', ' ')})" for role, name in roles if name)
    sources = [f"Outcome columns: {named}."] if named else []
    whose = "" if found.lifetime is None else f"For {found.curves.events[0]}: "
    yield whose + " ".join([*data_sentences(found.fitted), *sources])
    if found.covariates:
        yield f"Covariates: {series(found.covariates, 20)}."
        yield from _codes(found)
    if found.candidates:
        yield (
            f"No {'other ' if found.covariates else ''}covariates were asked for. Available "
            f"columns: {series(found.candidates, 30)}. Name those that were known at time 0 with "
            "covariates=, or give covariates='all'."
        )
    elif not found.covariates:
        yield "No covariates are used."
    if lines := [f"{name}: {reason}." for name, reason in found.left_out.items()]:
        if rest := list(found.left_out)[_REASONS_SHOWN:]:
            lines[_REASONS_SHOWN:] = [f"Also left out: {series(rest, 100)}."]
        yield bullets("Columns left out as covariates:", lines)
    yield from found.decisions


def _codes(found: Findings) -> Iterator[str]:
    """A stage coded 1 to 4 is taken as numeric, which the reader may not expect."""
    numbers = found.sample.frame[list(found.covariates)].select_dtypes("number")
    few = numbers.loc[:, numbers.nunique().between(3, _MOST_CODES)]
    if names := list(few.columns[(few % 1 == 0).all()]):
        yield (
            f"Treated as numeric, with a linear effect: {series(names)}. If the numbers are "
            "codes, read the column as categories with text=."
        )


def ranking_sentences(found: Findings) -> list[str]:
    result = found.comparison
    if result is None or (best := result.best) is None:
        return []
    table, reference = result.table.dropna(subset="log_score"), reference_name(result.events)
    row, others = table.loc[best], table.drop([best, reference], errors="ignore")
    winner, plain = _described(found, best), in_prose(reference)
    if row["difference"] < -1e-8:
        return [
            f"By held-out log score, no model predicts better than {plain} with no covariates. "
            f"The closest is {winner}."
        ]
    tied = others.index[-others["difference"] <= result.clear * others["se"] + 1e-8]
    sentences = []
    if len(others):
        lead = f"by more than {result.clear:g} standard errors"
        if len(tied):
            rest = series((_described(found, one) for one in tied), last="or")
            rest = "any of the others" if len(tied) == len(others) > 1 else rest
            lead = f"but not clearly better than {rest}"
        sentences = [f"Of {len(others) + 1} models, {winner} predicts held-out data best, {lead}."]
    if "gain" in table and found.covariates:
        clear = row["gain"] > result.clear * row["gain_se"] + 1e-8
        subject = "It" if sentences else f"On held-out data the {best} model"
        verb = "predicts" if clear else "does not predict"
        sentences.append(f"{subject} {verb} clearly better than {plain} with no covariates.")
    if not found.covariates and curves_of(result[best]).members[0].baseline.needs_only_order:
        sentences.append(f"With no covariates, it is essentially {plain} within follow-up.")
    if "not converged" in row["flags"]:
        sentences.append("But a fit of it did not converge, so its rank cannot be relied on.")
    regression = _described(found, found.model_name)
    if found.chosen_name != found.model_name:
        sentences.append(f"The figures above are from {regression}, which predicts worse.")
        if found.curves.has_cure:
            cure = percent(found.chosen.cure_fraction_)
            sentences.append(f"The best model's cure fraction is {cure}.")
    elif best != found.model_name:
        sentences.append(f"The estimates here are from {regression}.")
    return sentences


def _described(found: Findings, name: str) -> str:
    """The answer is read without the table that explains the learners' names."""
    learners = _LEARNERS if found.model_name == "logit" else {}
    return learners.get(name, f"the {name} model")


def ranking(found: Findings) -> Iterator[Block]:
    if (result := found.comparison) is None or len(result.table) < 2:
        return
    table = result.table
    score = "log score" if "gain" in table else "log-likelihood"
    yield (
        f"{found.held_out} The {score} is an average per subject, and larger is better. Each "
        f"difference is from the first row. One of more than {result.clear:g} standard errors "
        "(se) is called clear."
    )
    shown = table[["log_score", "difference", "se"]].map(fixed, digits=4)
    if found.curves.has_cure:
        shown["cured"] = table["cure_fraction"].map(percent)
    if table["aic"].count() > 2:
        shown["ΔAIC"] = table["aic_difference"].apply(fixed, digits=1)
    if table["flags"].any():
        shown["flags"] = table["flags"]
    yield shown.rename(columns={"log_score": score}).rename_axis(None)
    if "cured" in shown and KAPLAN_MEIER in table.index:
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
    if not (risks := result.table.filter(regex="^lifetime_").dropna(how="all")).empty:
        yield f"The models differ only for {result.events[0]}. Their lifetime risks, from all rows:"
        yield risks.map(percent).set_axis(found.curves.states, axis="columns").rename_axis(None)
    if found.covariates or found.lifetime is not None:
        yield from _at_horizons(result)
    yield from (note for note in result.notes if not note.startswith(_COVERED))
    if (auto := result.models.get("auto")) is not None:
        notes = curves_of(auto).members[0].fit.notes
        yield from (str(note) for note in notes if note.topic == "blend")


def _at_horizons(result: Comparison) -> Iterator[Block]:
    for suffix, time in product(event_suffixes(result.events), result.times):
        yield (
            f"At {result.roles.when(time)}{suffix.replace('_', ', for ', 1)}, allowing for "
            "censoring: a smaller Brier score is better, and an AUC of 0.5 is no better than "
            "chance."
        )
        shown = result.table[[metric_name(score + suffix, time) for score in ("brier", "auc")]]
        shown = shown.set_axis(["Brier score", "AUC"], axis="columns").rename_axis(None)
        yield shown.map(fixed, digits=3)

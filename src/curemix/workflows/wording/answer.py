"""The answer of an analysis, the data behind it, which model predicts best, and the checks."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from curemix.display import Block, percent, with_interval
from curemix.models.competing import cause_remark, competing_of, lifetime_blocks
from curemix.models.prediction import curves_of
from curemix.models.summary import cure_sentences, data_sentences, end_sentence, tail_sentences
from curemix.validation.comparison import in_prose, reference_name
from curemix.workflows.findings import LIMITS, Cure, Findings
from curemix.workflows.wording import bullets, series
from curemix.workflows.wording.effects import hazards_sentence, treatment_sentences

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
    for sentences in (treatment_sentences(found), _ranking_sentences(found)):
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
    yield end_sentence(model)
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
    if (median := found.median_follow_up) is not None:
        length = found.sample.roles.when(median) if median < np.inf else "not reached"
        yield f"Median follow-up, by reverse Kaplan–Meier: {length}."
    if found.covariates:
        yield f"Covariates: {series(found.covariates, 20)}."
    # A stage coded 1 to 4 is taken as numeric, which the reader may not expect.
    numbers = found.sample.frame[list(found.covariates)].select_dtypes("number")
    few = numbers.loc[:, numbers.nunique().between(3, _MOST_CODES)]
    if codes := list(few.columns[(few % 1 == 0).all()]):
        yield (
            f"Treated as numeric, with a linear effect: {series(codes)}. If the numbers are "
            "codes, read the column as categories with text=."
        )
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


def _ranking_sentences(found: Findings) -> Iterator[str]:
    result = found.comparison
    if result is None or (best := result.best) is None:
        return
    table, reference = result.table.dropna(subset="log_score"), reference_name(result.events)
    row, others = table.loc[best], table.drop([best, reference], errors="ignore")
    winner, plain = _described(found, best), in_prose(reference)
    if row["difference"] < -1e-8:
        yield f"By held-out log score, no model predicts better than {plain} with no covariates."
        yield f"The closest is {winner}."
        return
    if len(others):
        tied = others.index[-others["difference"] <= result.clear * others["se"] + 1e-8]
        rest = series((_described(found, one) for one in tied), last="or")
        rest = "any of the others" if len(tied) == len(others) > 1 else rest
        clear = f"by more than {result.clear:g} standard errors"
        lead = f"but not clearly better than {rest}" if rest else clear
        yield f"Of {len(others) + 1} models, {winner} predicts held-out data best, {lead}."
    if "gain" in table and found.covariates:
        is_clear = row["gain"] > result.clear * row["gain_se"] + 1e-8
        subject = "It" if len(others) else f"On held-out data the {best} model"
        verb = "predicts" if is_clear else "does not predict"
        yield f"{subject} {verb} clearly better than {plain} with no covariates."
    if not found.covariates and curves_of(result[best]).members[0].baseline.needs_only_order:
        yield f"With no covariates, it is essentially {plain} within follow-up."
    if "not converged" in row["flags"]:
        yield "But a fit of it did not converge, so its rank cannot be relied on."
    regression = _described(found, found.model_name)
    if found.chosen_name != found.model_name:
        yield f"The figures above are from {regression}, which predicts worse."
        if found.curves.has_cure:
            yield f"The best model's cure fraction is {percent(found.chosen.cure_fraction_)}."
    elif best != found.model_name:
        yield f"The estimates here are from {regression}."


def _described(found: Findings, name: str) -> str:
    """The answer is read without the table that explains the learners' names."""
    learners = _LEARNERS if found.model_name == "logit" else {}
    return learners.get(name, f"the {name} model")


def comparison(found: Findings) -> Iterator[Block]:
    if (result := found.comparison) is None or len(result.table) < 2:
        return
    yield from replace(result, description=found.held_out).blocks()
    if found.model_name == "logit" and len(result.models) > 1:
        known = [f"{one}, {_LEARNERS[one]}" for one in result.table.index if one in _LEARNERS]
        yield f"The models of who is cured: {'; '.join(known)}."
    elif "spline" in result.table.index:
        yield "The spline model has the Royston–Parmar baseline."
    if (auto := result.models.get("auto")) is not None:
        notes = curves_of(auto).members[0].fit.notes
        yield from (str(note) for note in notes if note.topic == "blend")


def each_cause(found: Findings, tell: Callable[[Findings], Iterator[Block]]) -> Iterator[Block]:
    """A section for each kind of event, under a heading if there are several."""
    for event, own in found.causes.items():
        blocks = list(tell(own))
        if blocks and own is not found:
            yield f"The cause-specific model of {event}{cause_remark(own.fitted)}"
        yield from blocks


def checks(found: Findings) -> Iterator[Block]:
    """Follow-up, other tails, calibration and proportional hazards."""
    roles = found.fitted.training.roles
    tails = tail_sentences(found.fitted)
    if (diagnosis := found.diagnosis) is not None:
        said = [diagnosis.verdict, *found.fitted.cautions(), *tails]
        yield from (b for b in diagnosis.blocks() if not (isinstance(b, str) and b in said))
    if tails:
        yield " ".join(tails)
    if found.calibration is not None:
        for time, table in found.calibration.groupby("time"):
            when = roles.when(float(str(time)))
            yield from _calibration(found.chosen_name, when, table.droplevel("time"))
    if found.proportional_hazards is not None:
        yield hazards_sentence(found.proportional_hazards)


def _calibration(name: str, when: str, table: pd.DataFrame) -> Iterator[Block]:
    off = (table["predicted"] < table["lower"]) | (table["predicted"] > table["upper"])
    judged = table["lower"].count()
    if not judged:
        return
    inside = f"{judged - off.sum()} of" if off.any() else "all"
    # With five groups, one falls outside by chance about a quarter of the time.
    verdicts = {0: "", 1: ", as is common by chance"}
    verdict = verdicts.get(off.sum(), ", which suggests miscalibration")
    yield (
        f"Calibration: the {name} model's held-out predicted risk by {when}, in groups from low "
        f"risk to high. It lies within the 95% interval of the observed risk in {inside} {judged} "
        f"groups{verdict}."
    )
    observed = table[["observed", "lower", "upper"]].to_numpy()
    shown = {
        "subjects": table["subjects"].map("{:,}".format),
        "predicted": table["predicted"].map(percent),
        "observed (95% CI)": [with_interval(row, percent) for row in observed],
    }
    yield pd.DataFrame(shown).rename_axis("group")

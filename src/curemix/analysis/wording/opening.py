"""The answer, and the data behind it."""

from collections.abc import Iterator

from curemix.analysis.findings import Findings
from curemix.analysis.wording.effects import treatment_sentences
from curemix.analysis.wording.models import ranking_sentences
from curemix.analysis.wording.phrases import bullets, series
from curemix.display import Block, percent, with_interval
from curemix.model.sentences import cure_sentences, data_sentences, warning_sentences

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
    cautions = found.bootstrap.warnings if found.bootstrap else warning_sentences(found.fitted)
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

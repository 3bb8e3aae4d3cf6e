"""The answer, and the data behind it."""

from collections.abc import Iterator

from curemix.analysis.findings import Findings
from curemix.analysis.wording.effects import treatment_sentences
from curemix.analysis.wording.models import ranking_sentences
from curemix.analysis.wording.phrases import bullets, figure, series
from curemix.display import Block, percent
from curemix.model.sentences import data_sentences, warning_sentences

_MOST_REASONS = 30


def answer(found: Findings) -> Iterator[Block]:
    if (diagnosis := found.diagnosis) is not None:
        reasons = () if diagnosis.identified else diagnosis.reasons
        yield bullets(diagnosis.verdict, reasons)
    elif found.model.options_.has_cure:
        yield "Warning: The cure fraction could not be checked, so it may rest on the assumed tail."
    cautions = found.bootstrap.warnings if found.bootstrap else warning_sentences(found.model)
    yield from (f"Warning: {sentence}" for sentence in cautions)
    yield " ".join(_cure_sentences(found))
    for sentences in (treatment_sentences(found), ranking_sentences(found)):
        if sentences:
            yield " ".join(sentences)


def _cure_sentences(found: Findings) -> Iterator[str]:
    cure, model = found.cure, found.model
    relative = "expected_hazard" in model.data_.special
    if model.options_.has_cure:
        interval = f" (95% interval {percent(cure.lower)} to {percent(cure.upper)})"
        yield (
            f"Cure fraction: {percent(cure.fraction)}{interval * bool(cure.lower < cure.upper)}"
            f"{', averaged over the subjects' * bool(found.covariates)}."
        )
        if relative:
            yield "Here cured means dying no faster than the general population."
        if found.identified is False and cure.lower < cure.upper:
            yield "The interval takes the model and its tail as true, so it understates the doubt."
        for other in model.fit_.tails:
            if other.tail != model.tail_ and abs(other.cure_fraction - cure.fraction) > 0.05:
                yield (
                    f"With the {other.tail} tail in place of the {model.tail_}, it would be "
                    f"{percent(other.cure_fraction)}."
                )
    else:
        yield "This model has no cure fraction."
    beside = f", and Kaplan–Meier {percent(cure.kaplan_meier)}" * bool(cure.kaplan_meier >= 0)
    yield (
        f"At the end of follow-up, time {figure(cure.end)}, the model gives "
        f"{'relative ' * relative}survival of {percent(cure.survival_at_end)}{beside}."
    )


def data(found: Findings) -> Iterator[Block]:
    roles = found.sample.roles.columns
    named = series(f"{name} ({role.replace('_', ' ')})" for role, name in roles if name)
    yield " ".join([*data_sentences(found.model), *[f"The outcome is in {named}."] * bool(named)])
    if found.covariates:
        yield f"Covariates: {series(found.covariates, 20)}."
    else:
        yield "No covariates are used."
    if found.candidates:
        yield (
            f"No column becomes a covariate unasked. These could: {series(found.candidates, 30)}. "
            "Name those that were known at the start with covariates= (--covariates), or give all."
        )
    if lines := [f"{name}: {reason}." for name, reason in found.left_out.items()]:
        if rest := list(found.left_out)[_MOST_REASONS:]:
            lines[_MOST_REASONS:] = [f"For such reasons too: {series(rest, 100)}."]
        yield bullets("Columns left out (name one to use it all the same):", lines)
    yield from found.decisions

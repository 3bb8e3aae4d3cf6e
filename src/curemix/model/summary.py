"""A fitted model in words and tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from curemix.display import Block, Printable, percent
from curemix.errors import listing
from curemix.fitting.regression import TAIL_YARDSTICK
from curemix.incidence.fitted import LinearIncidence
from curemix.incidence.links import LINKS
from curemix.latency.parametric import ParametricLatency
from curemix.latency.step import StepLatency
from curemix.model.coefficients import weibull_hazard_ratios
from curemix.structure import Mixture, NoCure

if TYPE_CHECKING:
    from curemix.model.estimator import CureModel

_MOST_ROWS = 40
_TAIL_MEANINGS = {
    "zero": "everyone event-free at the last event time counts as cured",
    "exponential": "the uncured go on having events after the last one seen, at their mean rate",
}
_OUTCOMES = {
    "upper": "Some events are known only to lie in an interval.",
    "entry": "Late entry is allowed for.",
    "expected_hazard": "Survival is relative to the general population's.",
}


@dataclass(frozen=True, repr=False)
class Summary(Printable):
    """What `CureModel.summary` returns. It prints as text, or as HTML in a notebook."""

    model: "CureModel"

    def blocks(self) -> Iterator[Block]:
        model = self.model
        yield "\n".join([model.description_, *data_sentences(model)])
        if cautions := warning_sentences(model):
            yield "\n".join(f"Warning: {sentence}" for sentence in cautions)
        yield "\n".join(cure_sentences(model))
        yield from self._incidence()
        yield from self._latency()
        yield "\n".join([*model.fit_.notes, _fit_sentence(model)])

    def _incidence(self) -> Iterator[Block]:
        incidence = self.model.fit_.curves.incidence
        if isinstance(incidence, LinearIncidence):
            yield (
                f"Incidence: who is uncured. Estimates are {LINKS[incidence.link].meaning}; "
                "a positive one means more likely uncured."
            )
            yield from _table(self._part("incidence"), "odds ratio" * (incidence.link == "logit"))

    def _latency(self) -> Iterator[Block]:
        model, table = self.model, self._part("latency")
        ratio = latency_ratio(model)
        if len(table):
            yield f"Latency: {latency_meaning(model)}"
            ratios = weibull_hazard_ratios(model.fit_, model.encoder_)
            if ratios is not None and len(ratios):
                table = table.assign(**{"hazard ratio": np.exp(ratios["estimate"].clip(upper=700))})
            yield from _table(table, f"{ratio} ratio")
        if (family := model.family_parameters_) is not None:
            yield "The family's parameters, as flexsurv names them, with every covariate at 0:"
            yield family.rename_axis(None)

    def _part(self, part: str) -> pd.DataFrame:
        table = self.model.coefficients_
        return table[table.index.get_level_values("part") == part].droplevel("part")


def latency_ratio(model: "CureModel") -> str:
    """'hazard' or 'time': what the exponential of a latency coefficient is a ratio of."""
    latency = model.fit_.curves.latency
    assert isinstance(latency, ParametricLatency | StepLatency)
    return latency.family.ratio if isinstance(latency, ParametricLatency) else latency.ratio


def latency_meaning(model: "CureModel") -> str:
    ratio, structure = latency_ratio(model), model.fit_.curves.structure
    sign = f"a positive one means {'later' if ratio == 'time' else 'earlier'} events."
    if isinstance(structure, Mixture):
        return (
            f"when the uncured have the event. Estimates are log {ratio} ratios among them; {sign}"
        )
    if isinstance(structure, NoCure):
        return f"when subjects have the event. Estimates are log {ratio} ratios; {sign}"
    return (
        f"when events come. Estimates are log {ratio} ratios of the latency distribution F, which "
        f"in this structure is not that of the uncured; {sign}"
    )


def data_sentences(model: "CureModel") -> list[str]:
    data = model.data_
    sentences = [f"{data.subjects:,.0f} subjects, {data.events:,.0f} events."]
    sentences += [str(data.omitted)] * bool(data.omitted.rows)
    sentences += [_OUTCOMES[role] for role in data.special]
    if data.sampled:
        sentences.append("Rows have sampling weights, so standard errors are of the sandwich kind.")
    if data.zero_times:
        placed = "" if model.baseline == "cox" else ", at half the smallest positive time"
        sentences.append(f"{data.zero_times:,} have time 0. They are kept as the earliest{placed}.")
    return sentences


def warning_sentences(model: "CureModel") -> list[str]:
    """What must be said wherever this fit is shown."""
    sentences = []
    if not model.converged_:
        sentences.append("The fit did not converge, so its estimates cannot be relied on.")
    if terms := model.boundary_:
        sentences.append(
            f"The fit lies on a boundary, with no finite interval for {listing(terms)}. The best "
            "value is at infinity (as when nobody in a group is cured, or a column separates the "
            "cured from the uncured), or the data do not determine it. Merge sparse categories, "
            "simplify the model, or use penalty='ridge'."
        )
    return sentences


def cure_sentences(model: "CureModel") -> list[str]:
    data, (lower, upper) = model.data_, model.cure_interval_
    if isinstance(model.fit_.curves.structure, NoCure):
        first = "No cure fraction: everyone has the event in the end."
    else:
        interval = f" (95% interval {percent(lower)} to {percent(upper)})" * bool(lower < upper)
        first = f"Cure fraction: {percent(model.cure_fraction_)}{interval}."
    kind = "Relative survival" if "expected_hazard" in data.special else "Survival"
    plateau = f" (Kaplan–Meier: {percent(data.plateau)})" * bool(data.plateau >= 0)
    end = f"{kind} at the end of follow-up, time {data.end:.4g}: {percent(data.survival_at_end)}"
    return [first, f"{end}{plateau}.", *tail_sentences(model)]


def tail_sentences(model: "CureModel") -> list[str]:
    if model.tail_ is None:
        return []
    sentences = [f"Tail: {model.tail_}, so {_TAIL_MEANINGS[model.tail_]}. Intervals assume this."]
    if model.fit_.tails:
        zero, exponential = model.fit_.tails
        gain = 2 * (exponential.log_likelihood - zero.log_likelihood)
        sentences.append(
            f"The cure fraction is {percent(zero.cure_fraction)} under the zero tail and "
            f"{percent(exponential.cure_fraction)} under the exponential, which gains {gain:.1f} in "
            f"twice the log-likelihood; tail='auto' takes it above {TAIL_YARDSTICK}."
        )
    return sentences


def _fit_sentence(model: "CureModel") -> str:
    kind = "Out-of-fold log-likelihood" if model.is_out_of_fold_ else "Log-likelihood"
    sentence = f"{kind} {model.log_likelihood_:,.2f}"
    if np.isfinite(model.aic_):
        sentence += f", AIC {model.aic_:,.1f}, BIC {model.bic_:,.1f}"
    if model.fit_.uncertainty.covariance is None and model.penalty is None:
        sentence += ". For standard errors and intervals use cm.bootstrap (--bootstrap)"
    return sentence + "."


def _table(table: pd.DataFrame, ratio: str) -> Iterator[Block]:
    """A part's coefficients with their ratios; of a long table, only the rows that are not 0."""
    if ratio:
        # A shape coefficient's label has a colon and a space; neither it nor the constant is a ratio.
        plain = (table.index != "Intercept") & ~table.index.str.contains(r"^log\(\w+\): ")
        ratios = np.exp(table["estimate"].clip(upper=700)).where(plain & ~np.isinf(table["se"]))
        table = table.assign(**{ratio: ratios})
    count = len(table)
    if count > _MOST_ROWS:
        table = table[table["estimate"] != 0].head(_MOST_ROWS)
    yield table.dropna(axis="columns", how="all").rename_axis(None)
    if len(table) < count:
        yield f"{count - len(table):,} more rows are in coefficients_."

"""What the covariates and the treatment do."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from curemix.data.sample import NO_EVENT
from curemix.display import Block, level_name, p_value, percent, with_interval
from curemix.inference.standardise import Standardised
from curemix.models.coefficients import written_ratios
from curemix.models.curves import FittedModel
from curemix.models.summary import coefficient_blocks, reference_sentences, single_effects
from curemix.workflows.findings import LIMITS, Findings
from curemix.workflows.wording import SIGNIFICANCE_LEVEL, bullets, series

# A covariate is not called important for a smaller loss of log score, however many rows make that
# loss significant.
LEAST_CLEAR_IMPORTANCE = 0.002
_TERMS_SHOWN_BRIEFLY = 15
_QUANTITIES = {
    "cure": "cure fraction",
    "survival": "survival at {when}",
    "restricted_mean": "restricted mean to {when}",
    "relative_survival": "relative survival at {when}",
    "relative_restricted_mean": "restricted mean relative survival to {when}",
    "cumulative_incidence": "risk of {event} by {when}",
    "lifetime": "lifetime risk of {event}",
}
_NO_SPLIT = (
    "Since the cure fraction is not identified, neither is the split of a covariate's effect "
    "between cure and timing. Read the two parts together."
)
_PARTS = {"incidence": "who is cured", "latency": "when the event comes"}


def _by_quantity(found: Findings, table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The rows of each quantity, event and time, under their title."""
    titles = []
    for row in table.to_dict("records"):
        when = found.sample.roles.when(row["time"])
        event, title = row.get("event"), _QUANTITIES[row["quantity"]]
        if event == NO_EVENT and row["quantity"] == "survival":
            title = f"event-free {title}"
        titles.append(title.format(event=event, when=when))
    return {str(title): rows for title, rows in table.groupby(np.array(titles), sort=False)}


def _main_differences(found: Findings) -> dict[str, pd.DataFrame]:
    """In the cure fraction if that is identified, or else in the curves at the last horizon."""
    if found.contrast is None or (table := found.contrast.differences).empty:
        return {}
    if found.identified is False and found.times:
        table = table[table["quantity"] != "cure"]
    table = table[table["quantity"] == table["quantity"].iloc[0]]
    return _by_quantity(found, table[table["time"] == table["time"].max()])


def treatment_sentences(found: Findings) -> Iterator[str]:
    if (contrast := found.contrast) is None:
        return
    for what, rows in _main_differences(found).items():
        changes = [
            f"{with_interval(row[LIMITS], _points)} for {_arm(contrast, row['value'])}"
            for _, row in rows.iterrows()
        ]
        yield (
            f"Compared with {_arm(contrast, contrast.reference)}, the difference in {what}, in "
            f"percentage points (95% interval), is {series(changes)}."
        )


def treatment(found: Findings) -> Iterator[Block]:
    if (contrast := found.contrast) is None:
        return
    mean = "the mean event-free time up to its horizon"
    if found.fitted.training.is_relative:
        mean = "the area under the relative survival curve"
    has_mean = contrast.estimates["quantity"].str.endswith("restricted_mean").any()
    yield _standardised(contrast) + (f" The restricted mean is {mean}." if has_mean else "")
    yield from _arm_tables(found, contrast).values()
    if contrast.notes:
        yield " ".join(contrast.notes)


def main_contrast(found: Findings) -> Iterator[Block]:
    """The tables of `treatment` that the answer quotes."""
    if (contrast := found.contrast) is not None and (titles := _main_differences(found)):
        yield _standardised(contrast)
        yield from (one for what, one in _arm_tables(found, contrast).items() if what in titles)


def _standardised(contrast: Standardised) -> str:
    return (
        "Standardised to all subjects, with 95% intervals. A difference is causal only if "
        f"{contrast.treatment} was randomised, or if the covariates include every confounder."
    )


def _arm_tables(found: Findings, contrast: Standardised) -> dict[str, pd.DataFrame]:
    """A table for each quantity, with a row for each arm. The reference comes first."""
    differences, tables = _by_quantity(found, contrast.differences), {}
    for what, rows in _by_quantity(found, contrast.estimates).items():
        show: Callable[[float], str] = percent
        change: Callable[[float], str] = _points
        heading = "difference, points"
        if rows["quantity"].iloc[0].endswith("restricted_mean"):
            # Times share the decimals that give the longest of them three figures.
            decimals = max(0, 2 - int(np.floor(np.log10(rows["estimate"].max()))))
            show, change = (f"{{:{sign}z,.{decimals}f}}".format for sign in ("", "+"))
            heading = "difference"
        changes = differences.get(what, rows[:0])[LIMITS].to_numpy()
        columns = {
            what: [with_interval(row, show) for row in rows[LIMITS].to_numpy()],
            heading: ["reference", *(with_interval(row, change) for row in changes)],
        }
        arms = pd.Index(map(level_name, rows["value"]), name=contrast.treatment)
        tables[what] = pd.DataFrame(columns, arms)
    return tables


def _ratio_title(model: FittedModel, part: str) -> str:
    ratio = model.baseline.ratio
    if ratio == "odds":  # both parts then have odds ratios
        return f"{part} odds ratio"
    excess = "excess " if model.training.is_relative and ratio == "hazard" else ""
    return "odds ratio" if part == "incidence" else f"{excess}{ratio} ratio"


def ratio_meaning(model: FittedModel, part: str) -> str:
    if part == "latency" and model.baseline.ratio == "probit":
        return "Latency coefficients above 0 mean earlier events."
    timing = "later events" if model.baseline.ratio == "time" else "earlier events"
    meaning = "less cure" if part == "incidence" else timing
    return f"{_ratio_title(model, part).capitalize()}s above 1 mean {meaning}."


def main_ratios(found: Findings) -> Iterator[Block]:
    """Both parts' ratios, side by side."""
    model = found.fitted
    table = single_effects(model, found.coefficients, _TERMS_SHOWN_BRIEFLY)
    if model.baseline.ratio == "probit":  # its coefficients are no ratios
        table = table.drop("latency", level="part", errors="ignore")
    if table.empty:
        return
    if (table.groupby("part").size() > _TERMS_SHOWN_BRIEFLY).any():
        leading = table.groupby("part").head(_TERMS_SHOWN_BRIEFLY // 2).index.unique("term")
        table = table[table.index.isin(leading, level="term")]
    ratios = pd.Series(written_ratios(table), table.index)
    shown = {str(part): rows.droplevel("part") for part, rows in ratios.groupby("part")}
    sentences = [f"{model.description}.", *(ratio_meaning(model, part) for part in shown)]
    if model.is_penalised:
        sentences.append("The estimates are shrunk by the penalty, and have no intervals.")
    yield " ".join([*sentences, *_reading_notes(found)])
    limits = " (95% CI)" if table["se"].notna().any() else ""
    columns = {_ratio_title(model, part) + limits: one for part, one in shown.items()}
    both = pd.concat(columns, axis="columns", sort=False).fillna("–").rename_axis(None)
    yield both
    if len(both) < (count := len(model.encoder.latency.design.names)):
        yield f"Shown: {len(both)} of {count:,} terms, those with the largest effects."
    hazards = found.proportional_hazards
    if hazards is not None and hazards["p"].iloc[-1] < SIGNIFICANCE_LEVEL:
        yield hazards_sentence(hazards)


def coefficients(found: Findings) -> Iterator[Block]:
    model = found.fitted
    if not model.columns and model.family_parameters_ is None:
        return
    yield f"{model.description}."
    if model.is_penalised:
        yield (
            "The penalty shrinks the estimates toward 0, so they have no standard errors. "
            "Correlated covariates share an effect, so interpret no single estimate on its own."
        )
    elif found.bootstrap is not None:
        yield f"Standard errors are from {found.bootstrap.n:,} bootstrap replicates."
    yield from _reading_notes(found)
    # The notes have named the reference levels already, with their sizes.
    said = [text for part in model.encoder.parts for text in reference_sentences(part.design)]
    for block in coefficient_blocks(model, found.coefficients):
        if not (isinstance(block, str) and block in said):
            yield block


def _reading_notes(found: Findings) -> Iterator[str]:
    """Reference levels have their sizes, since a small one makes every comparison imprecise."""
    if found.covariates and found.identified is False:
        yield _NO_SPLIT
    sample, phrases = found.sample, []
    for column, (first, *_) in found.fitted.encoder.latency.design.levels.items():
        if column in found.covariates:
            rows = sample.frame[column].astype(object).isin([first]).to_numpy()
            count = sample.outcome.subjects.take(rows).count
            phrases.append(f"{first} for {column} (n = {count:,})")
    if phrases:
        yield f"Reference levels: {series(phrases, 20)}."


def hazards_sentence(table: pd.DataFrame) -> str:
    overall, terms = table["p"].iloc[-1], table["p"].drop("(all)", errors="ignore")
    if pd.isna(overall):
        return "Proportional hazards could not be checked, since a refit did not converge."
    p = "(p < 0.001)" if overall < 0.001 else f"(p = {p_value(overall)})"
    if overall >= SIGNIFICANCE_LEVEL:
        return f"The test of proportional hazards in the latency finds no clear departure {p}."
    worst = terms.index[terms < SIGNIFICANCE_LEVEL]
    where = f", most clearly for {series(worst)}" if len(worst) else ""
    return (
        f"The latency's hazards are not proportional {p}{where}. Read its hazard ratios as "
        "averages over time, or try baseline='lognormal', or a parametric baseline with "
        "covariates in shape=."
    )


def drivers(found: Findings) -> Iterator[Block]:
    if (importance := found.importance) is None:
        return
    sentences = []
    for part, table in importance.table.groupby("part"):
        table = table.droplevel("part")
        # Among many columns, some would pass a fixed threshold by chance (Bonferroni).
        mark = max(2.0, -special.ndtri(SIGNIFICANCE_LEVEL / len(table)))
        clear = table.index[table["importance"] > (mark * table["se"]).clip(LEAST_CLEAR_IMPORTANCE)]
        sentences.append(f"{_PARTS[str(part)]}: {series(clear) or 'none'}.")
    yield bullets(f"In the {found.chosen_name} model, clearly important for predicting:", sentences)
    yield (
        "The test of importance allows for multiple comparisons, so it is stricter than a "
        "coefficient's p-value. Correlated covariates share their importance."
    )
    yield from importance.blocks()
    if found.dependence:
        lead = "Partial dependence: the cure fraction if everyone had one value of a covariate."
        if found.identified is False:
            lead = f"{lead} These figures are not identified either."
        yield bullets(lead, (_course(name, curve) for name, curve in found.dependence.items()))


def _course(name: str, curve: "pd.Series[Any]") -> str:
    """The two ends of a curve and any turning point beyond them; or the extremes of categories."""
    places = {int(curve.argmin()), int(curve.argmax())}
    if is_amount := curve.index.dtype.kind in "iuf":
        ends = curve.iloc[[0, -1]]
        beyond = {k for k in places if not ends.min() - 0.02 < curve.iloc[k] < ends.max() + 0.02}
        places = {0, len(curve) - 1} | beyond
    elif len(curve) <= 6:
        places = set(range(len(curve)))
    at = "at" if is_amount else "for"
    points = (f"{percent(curve.iloc[k])} {at} {level_name(curve.index[k])}" for k in sorted(places))
    return f"{name}: {', '.join(points)}."


def _points(difference: float) -> str:
    return f"{100 * difference:+z.1f}"


def _arm(contrast: Standardised, value: object) -> str:
    return f"{contrast.treatment} = {level_name(value)}"

"""What the covariates and the treatment do."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from curemix.data.encoding import Encoding
from curemix.data.formulas.levels import indicator_name
from curemix.display import Block, figure, level_name, percent, with_interval
from curemix.inference.criteria import UNCONVERGED
from curemix.inference.standardise import Standardised
from curemix.models.coefficients import written_ratios
from curemix.models.summary import (
    family_heading,
    incidence_meaning,
    latency_meaning,
    single_effects,
)
from curemix.workflows.findings import Findings
from curemix.workflows.wording.checks import bullets, hazards_sentence, series

_MOST_ROWS, _MOST_SENTENCES, _MOST_IMPORTANT, _MOST_BRIEF = 30, 8, 8, 15
# A smaller loss of score is of no consequence, however sure many rows make it.
_LEAST_IMPORTANCE = 0.002
_LIMITS = ["estimate", "lower", "upper"]
_QUANTITIES = {
    "survival": "survival at",
    "restricted_mean": "restricted mean to",
    "relative_survival": "relative survival at",
    "relative_restricted_mean": "restricted mean relative survival to",
}
_NO_SPLIT = (
    "Since the cure fraction is not identified, neither is the split of a covariate's effect "
    "between cure and timing. Read the two parts together."
)
_PARTS = {"incidence": "who is cured", "latency": "when the event comes"}


def _main_differences(found: Findings, contrast: Standardised) -> pd.DataFrame:
    """In the cure fraction if that is identified, or else in survival at the last horizon."""
    table = contrast.differences
    rows = table[table["quantity"] == table["quantity"].iloc[0]]
    survival = table["quantity"].str.endswith("survival")
    if found.identified is False and survival.any():
        rows = table[survival]
    return pd.DataFrame(rows[rows["time"] == rows["time"].max()])


def treatment_sentences(found: Findings) -> list[str]:
    if (contrast := found.contrast) is None or contrast.differences.empty:
        return []
    rows = _main_differences(found, contrast)
    what = _quantity(found, *rows.iloc[0][["quantity", "time"]])
    changes = [
        f"{with_interval(row[_LIMITS], _points)} for {_arm(contrast, row['value'])}"
        for _, row in rows.iterrows()
    ]
    return [
        f"Compared with {_arm(contrast, contrast.reference)}, the difference in {what}, in "
        f"percentage points (95% interval), is {series(changes)}."
    ]


def treatment(found: Findings) -> Iterator[Block]:
    if (contrast := found.contrast) is None:
        return
    mean = "the mean event-free time up to its horizon"
    if found.fitted.training.is_relative:
        mean = "the area under the relative survival curve"
    yield f"{_standardised(contrast)} The restricted mean is {mean}."
    yield from _arm_tables(found, contrast).values()
    if contrast.notes:
        yield " ".join(contrast.notes)


def main_contrast(found: Findings) -> Iterator[Block]:
    """The one table of `treatment` that the answer quotes."""
    if (contrast := found.contrast) is not None and len(contrast.differences):
        first = _main_differences(found, contrast).iloc[0]
        yield _standardised(contrast)
        yield _arm_tables(found, contrast)[first["quantity"], first["time"]]


def _standardised(contrast: Standardised) -> str:
    return (
        "Standardised to all subjects, with 95% intervals. A difference is causal only if "
        f"{contrast.treatment} was randomised, or if the covariates include every confounder."
    )


def _arm_tables(found: Findings, contrast: Standardised) -> dict[tuple[Any, Any], pd.DataFrame]:
    """A table for each quantity and time."""
    differences = {
        (row["quantity"], row["time"], row["value"]): row[_LIMITS]
        for _, row in contrast.differences.iterrows()
    }
    tables = {}
    for (quantity, time), rows in contrast.estimates.groupby(["quantity", "time"], sort=False):
        is_time = str(quantity).endswith("restricted_mean")
        # Times share the decimals that give the longest of them three figures.
        decimals = max(0, 2 - int(np.floor(np.log10(rows["estimate"].max())))) if is_time else 0
        span = partial(_time, decimals)
        lines = {
            level_name(row["value"]): [
                with_interval(row[_LIMITS], partial(span, "") if is_time else percent),
                with_interval(differences[key], partial(span, "+") if is_time else _points)
                if (key := (quantity, time, row["value"])) in differences
                else "reference",
            ]
            for _, row in rows.iterrows()
        }
        titles = [_quantity(found, quantity, time), "difference" + ("" if is_time else ", points")]
        table = pd.DataFrame.from_dict(lines, "index", columns=titles)
        tables[quantity, time] = table.rename_axis(contrast.treatment)
    return tables


def main_ratios(found: Findings) -> Iterator[Block]:
    """Both parts' ratios, side by side."""
    model = found.fitted
    table = single_effects(model, found.coefficients, _MOST_BRIEF)
    if model.baseline.ratio == "probit":  # its coefficients are no ratios
        table = table.drop("latency", level="part", errors="ignore")
    if table.empty:
        return
    excess = "excess " if model.training.is_relative and model.baseline.ratio == "hazard" else ""
    titles = {"incidence": "odds ratio", "latency": f"{excess}{model.baseline.ratio} ratio"}
    if titles["latency"] == titles["incidence"]:
        titles = {part: f"{part} {title}" for part, title in titles.items()}
    timing = "later" if model.baseline.ratio == "time" else "earlier"
    meanings = {"incidence": "less cure", "latency": f"{timing} events"}
    if (table.groupby("part").size() > _MOST_BRIEF).any():
        leading = table.groupby("part").head(_MOST_BRIEF // 2).index.unique("term")
        table = table[table.index.isin(leading, level="term")]
    ratios = pd.Series(written_ratios(table), table.index)
    shown = {str(part): rows.droplevel("part") for part, rows in ratios.groupby("part")}
    sentences = [f"{model.description}."]
    sentences += [f"{titles[one].capitalize()}s above 1 mean {meanings[one]}." for one in shown]
    if model.is_penalised:
        sentences.append("The estimates are shrunk by the penalty, and have no intervals.")
    if found.identified is False:
        sentences.append(_NO_SPLIT)
    if references := _references(found):
        sentences.append(f"Reference levels: {series(references, 20)}.")
    yield " ".join(sentences)
    limits = " (95% CI)" if table["se"].notna().any() else ""
    columns = {titles[part] + limits: one for part, one in shown.items()}
    both = pd.concat(columns, axis="columns", sort=False).fillna("–").rename_axis(None)
    yield both
    if len(both) < (count := len(model.encoder.latency.design.names)):
        yield f"Shown: {len(both)} of {count:,} terms, those with the largest effects."
    if (hazards := found.proportional_hazards) is not None and hazards["p"].iloc[-1] < 0.05:
        yield hazards_sentence(hazards)


def coefficients(found: Findings) -> Iterator[Block]:
    model, table = found.fitted, found.coefficients
    family = model.family_parameters_
    if not model.columns and family is None:
        return
    yield f"{model.description}."
    if found.bootstrap is not None and not model.is_penalised:
        yield f"Standard errors are from {found.bootstrap.n:,} bootstrap replicates."
    if model.is_penalised:
        yield (
            "The penalty shrinks the estimates toward 0, so they have no standard errors. "
            "Correlated covariates share an effect, so interpret no single estimate on its own."
        )
    if found.covariates and found.identified is False:
        yield _NO_SPLIT
    if references := _references(found):
        yield f"Reference levels: {series(references, 20)}."
    parts = table.index.get_level_values("part")
    if found.covariates and model.has_cure:
        yield f"Incidence: {incidence_meaning(model)}"
        rows = table[parts == "incidence"].droplevel("part")
        yield from _part(found, rows, model.encoder.incidence, "odds", "the odds of being uncured")
    if model.columns:
        ratio, rows = model.baseline.ratio, table[parts == "latency"].droplevel("part")
        among = " among the uncured" if model.options.structure == "mixture" else ""
        excess = "excess " if model.training.is_relative else ""
        subjects = {"hazard": f"the {excess}hazard", "time": "the time to the event"}
        what = subjects.get(ratio, "the odds of having had the event")
        yield f"Latency: {latency_meaning(model)}"
        yield from _part(found, rows, model.encoder.latency, ratio, what + among)
    if family is not None:
        yield family_heading(model)
        yield family.dropna(axis="columns", how="all").rename_axis(None)


def _references(found: Findings) -> list[str]:
    """With their sizes, since a small reference leaves every comparison with it vague."""
    sample, phrases = found.sample, []
    for column, (first, *_) in found.fitted.encoder.latency.design.levels.items():
        if column in found.covariates:
            rows = sample.frame[column].astype(object).isin([first]).to_numpy()
            phrases.append(
                f"{first} for {column} (n = {sample.outcome.subjects.take(rows).count:,})"
            )
    return phrases


def _part(
    found: Findings, rows: pd.DataFrame, encoding: Encoding, ratio: str, what: str
) -> Iterator[Block]:
    names = encoding.design.names
    if len(names) > _MOST_ROWS:
        sizes = rows["estimate"].abs() * pd.Series(encoding.scale, names)
        rows = rows.loc[sizes.nlargest(_MOST_ROWS // 2).index]
        yield f"The {len(rows)} largest of {len(names):,} effects, per standard deviation:"
    if rows.empty:
        return
    plain = rows.index.isin(names) & ~np.isinf(rows["se"])
    encoder = found.fitted.encoder
    plain &= ratio != "probit" and (
        not encoder.shape.design.columns or encoding is encoder.incidence
    )
    ratios = np.where(plain, written_ratios(rows), "–")
    shown = rows[["estimate", "se", "p"]].dropna(axis="columns", how="all").rename_axis(None)
    heading = f"{ratio} ratio" + (" (95% CI)" if "se" in shown else "")
    yield shown if ratio == "probit" else shown.assign(**{heading: ratios})
    if "se" in shown and plain.any():
        clear = rows[plain & (rows["p"] < 0.05)].nsmallest(_MOST_SENTENCES, "p")
        lines = [_meaning(found, encoding, str(term), row) for term, row in clear.iterrows()]
        lead = f"With the other covariates held fixed, {what} {'are' if ratio == 'odds' else 'is'}"
        none = f"No covariate is clearly associated with {what}: each 95% interval includes 1."
        yield bullets(f"{lead} multiplied by:", lines) if lines else none


def _meaning(found: Findings, encoding: Encoding, name: str, row: "pd.Series[Any]") -> str:
    position = encoding.design.names.index(name)
    term = next(one for one in encoding.design.terms if position in one.positions)
    column = term.columns[0]
    if name in map(indicator_name, encoding.design.indicators):
        return f"{_ratio(row)} where {' and '.join(term.columns)} had to be imputed."
    if levels := encoding.design.levels.get(column):
        level = levels[1 + term.positions.index(position)]
        return f"{_ratio(row)} where {column} is {level}, against {levels[0]}."
    if (
        (values := found.sample.frame[column].dropna().infer_objects())
        .astype(float)
        .isin([0, 1])
        .all()
    ):
        yes, no = ("yes", "no") if values.dtype.kind == "b" else (1, 0)
        return f"{_ratio(row)} where {column} is {yes}, against {no}."
    # A round step near the column's spread, so that the ratio is not lost in the decimals.
    step = 10 ** np.floor(np.log10(encoding.scale[position]) + 0.3)
    units = "unit" if step == 1 else f"{figure(step)} units"
    return f"{_ratio(row * step)} per {units} of {column}."


def drivers(found: Findings) -> Iterator[Block]:
    if (importance := found.importance) is None:
        return
    yield (
        f"Permutation importance is the fall in the {found.chosen_name} model's held-out log "
        "score when a covariate is shuffled in the incidence or in the latency. Correlated "
        "covariates share their importance. The test of it allows for multiple comparisons, so it "
        "is stricter than a coefficient's p-value."
    )
    if not importance.converged:
        yield f"Warning: {UNCONVERGED}"
    for part, table in importance.table.groupby("part"):
        table = table.droplevel("part").rename_axis(None)
        # Among many columns, some would pass a fixed mark by chance.
        mark = max(2.0, -special.ndtri(0.05 / len(table)))
        clear = table.index[table["importance"] > (mark * table["se"]).clip(_LEAST_IMPORTANCE)]
        yield f"Clearly important for predicting {_PARTS[str(part)]}: {series(clear) or 'none'}."
        if len(table) > _MOST_IMPORTANT:
            table = table.rename_axis(f"first {_MOST_IMPORTANT} of {len(table):,}")
        yield table[["importance", "se"]].head(_MOST_IMPORTANT).map("{:z.4f}".format)
    if found.dependence:
        lead = (
            "Partial dependence: the cure fraction with one covariate set to the same value for "
            "all."
        )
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


def _ratio(row: "pd.Series[Any]") -> str:
    with np.errstate(over="ignore"):
        return with_interval(np.exp(row[_LIMITS].to_numpy(dtype=float)), _three_figures)


def _three_figures(value: float) -> str:
    return f"{value:#.3g}" if value < 99.95 else figure(float(f"{value:.3g}"))


def _quantity(found: Findings, quantity: Any, time: Any) -> str:
    if quantity == "cure":
        return "cure fraction"
    return f"{_QUANTITIES[quantity]} {found.fitted.training.roles.when(time)}"


def _time(decimals: int, sign: str, time: float) -> str:
    return f"{time:{sign}z,.{decimals}f}"


def _points(difference: float) -> str:
    return f"{100 * difference:+z.1f}"


def _arm(contrast: Standardised, value: object) -> str:
    return f"{contrast.treatment} = {level_name(value)}"

"""What the covariates and the treatment do."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy import special

from curemix.data.sample import NO_EVENT
from curemix.display import Block, level_name, p_value, percent, with_interval
from curemix.inference.standardise import Standardised
from curemix.models.summary import coefficient_blocks
from curemix.models.table import effects, journal_table
from curemix.workflows.findings import LIMITS, Findings
from curemix.workflows.wording import SIGNIFICANCE_LEVEL, bullets, series

# A covariate is not called important for a smaller loss of log score, however many rows make that
# loss significant.
LEAST_CLEAR_IMPORTANCE = 0.002
_ROWS_SHOWN_BRIEFLY = 20
_QUANTITIES = {
    "cure": "cure fraction",
    "survival": "survival at {when}",
    "restricted_mean": "restricted mean to {when}",
    "relative_survival": "relative survival at {when}",
    "relative_restricted_mean": "restricted mean relative survival to {when}",
    "cumulative_incidence": "risk of {event} by {when}",
    "lifetime": "lifetime risk of {event}",
}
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


def _log_rank(found: Findings) -> Iterator[Block]:
    if (test := found.log_rank) is None:
        return
    what = "" if found.lifetime is None else ", of the first event of any kind"
    what = ", of death from any cause" if found.fitted.training.is_relative else what
    lacking = ", including those who lack a covariate" if found.sample.omitted.rows else ""
    p = f"p = {p_value(test.p)}".replace("= <", "< ")
    yield (
        f"Log-rank test{what}: chi-square {test.statistic:.2f} on {test.df} df, {p}. It is "
        f"unadjusted, and of everyone with an arm and an outcome{lacking}."
    )
    yield test.arms.round(1).map("{:,.10g}".format).rename(index=level_name)


def treatment(found: Findings) -> Iterator[Block]:
    yield from _log_rank(found)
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


def main_ratios(found: Findings, top: int = _ROWS_SHOWN_BRIEFLY) -> Iterator[Block]:
    """The model's table, without its p-values. Of a long one, the largest effects."""
    if (rows := effects(found.fitted, found.coefficients)).empty:
        return
    sizes = rows["size"].groupby("key").max()
    if len(sizes) > top:
        rows = rows[rows.index.isin(sizes.nlargest(top // 2).index, level="key")]
    table = journal_table(found.fitted, rows)
    yield f"{found.fitted.description}. {table.notes}"
    shown = pd.DataFrame(table).drop(columns="p", level=1, errors="ignore")
    short, full = shown.columns.get_level_values(1), shown.columns.map(" ".join).str.strip()
    yield shown.set_axis(short if short.is_unique else full, axis="columns")
    if len(shown) < len(sizes):
        yield f"Shown: {len(shown)} of {len(sizes):,} rows, those with the largest effects."
    hazards = found.proportional_hazards
    if hazards is not None and hazards["p"].iloc[-1] < SIGNIFICANCE_LEVEL:
        yield hazards_sentence(hazards)


def coefficients(found: Findings) -> Iterator[Block]:
    model = found.fitted
    if not model.columns and model.family_parameters_ is None:
        return
    yield from list(main_ratios(found, 2 * _ROWS_SHOWN_BRIEFLY)) or [f"{model.description}."]
    if found.bootstrap is not None and not model.is_penalised:
        yield f"Standard errors are from {found.bootstrap.n:,} bootstrap replicates."
    blocks = coefficient_blocks(model, found.coefficients)  # the table has named the references
    yield from (one for one in blocks if not (isinstance(one, str) and "Reference level" in one))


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
        "averages over time, or try baseline='lognormal', or fit a spline latency with tvc()."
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


def _points(difference: float) -> str:
    return f"{100 * difference:+z.1f}"


def _arm(contrast: Standardised, value: object) -> str:
    return f"{contrast.treatment} = {level_name(value)}"

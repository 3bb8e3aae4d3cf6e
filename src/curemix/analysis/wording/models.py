"""Which model predicts best, and whether its lead is clear."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from curemix.analysis.findings import Findings
from curemix.analysis.wording.phrases import series
from curemix.comparison.ranking import KAPLAN_MEIER
from curemix.comparison.result import Comparison, fixed
from curemix.comparison.splits import metric_name
from curemix.display import Block, figure, percent
from curemix.model.fitted import fitted_of

# Notes of the comparison that `ranking_sentences` and the table have already covered.
_COVERED = ("By log score", "No model predicts clearly", "No AIC or BIC")


def ranking_sentences(found: Findings) -> list[str]:
    result = found.comparison
    if result is None or (best := result.best) is None:
        return []
    table = result.table.dropna(subset="log_score")
    others = table.drop([best, KAPLAN_MEIER], errors="ignore")
    if table["difference"][best] < -1e-8:
        return [
            "No model predicts held-out subjects better than Kaplan–Meier, which uses no "
            f"covariate. The closest is {best}."
        ]
    tied = others.index[-others["difference"] <= result.clear * others["se"] + 1e-8]
    sentences = []
    if len(others):
        lead = "and its lead is clear"
        if len(tied):
            rest = "any of the others" if len(tied) == len(others) > 1 else series(tied, last="or")
            lead = f"but its lead over {rest} could be chance"
        sentences.append(
            f"Of {len(others) + 1} models, {best} predicts held-out subjects best, {lead}."
        )
    if found.chosen_name == found.model_name != best:
        sentences.append(f"So there is no strong reason to prefer it to {found.model_name}.")
    row = table.loc[best]
    if "gain" in table and found.covariates:
        clear = row["gain"] > result.clear * row["gain_se"] + 1e-8
        sentences.append(
            f"{'The' if sentences else 'On held-out subjects the'} {best} model "
            f"{'clearly beats' if clear else 'does not clearly beat'} Kaplan–Meier, "
            "which uses no covariate."
        )
    if not found.covariates and fitted_of(result.models[best]).baseline.needs_only_order:
        sentences.append("With no covariates, that model follows Kaplan–Meier itself.")
    if "not converged" in row["flags"]:
        sentences.append("But a fit of it did not converge, so its place cannot be relied on.")
    if found.chosen_name != found.model_name:
        sentences.append(
            f"The figures above are from the {found.model_name} model, which predicts worse."
        )
        if found.fitted.has_cure:
            sentences.append(f"By {best}, {percent(found.chosen.cure_fraction_)} are cured.")
    return sentences


def comparison(found: Findings) -> Iterator[Block]:
    if (result := found.comparison) is None or len(result.table) < 2:
        return
    score = "log-likelihood" if result.outcome.special else "log score"
    yield (
        f"{found.held_out} The {score} is an average per subject, and larger is better. Each "
        f"difference is from the first row, and is clear past {result.clear:g} standard errors "
        "(se)."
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
    tails = {name: model.tail_ for name, model in result.models.items() if model.tail_}
    if len(set(tails.values())) > 1:
        columns["tail"] = pd.Series(tails).reindex(table.index, fill_value="–")
    if table["aic"].count() > 2:
        columns["ΔAIC"] = table["aic_difference"].map(partial(fixed, digits=1))
    if table["flags"].any():
        columns["flags"] = table["flags"]
    yield pd.DataFrame(columns).rename_axis(None)
    if found.covariates:
        yield from _at_horizons(result)
    yield from (note for note in result.notes if not note.startswith(_COVERED))
    if (auto := result.models.get("auto")) is not None and (notes := fitted_of(auto).fit.notes):
        yield " ".join(map(str, notes)).replace("auto chose", "The auto learner chose")


def _at_horizons(result: Comparison) -> Iterator[Block]:
    for time in result.times:
        yield (
            f"At time {figure(time)}, allowing for censoring: a smaller Brier score is better, and "
            "an AUC of 0.5 is no better than chance."
        )
        titles = {metric_name("brier", time): "Brier score", metric_name("auc", time): "AUC"}
        shown = result.table[list(titles)].rename(columns=titles).rename_axis(None)
        yield shown.map(partial(fixed, digits=3))

"""What a comparison found: held-out scores, their differences, and its tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from curemix.arrays import Floats, Ints
from curemix.data.outcome import Outcome
from curemix.data.sample import Roles
from curemix.data.subjects import Subjects
from curemix.display import Block, Printable, percent
from curemix.errors import InputError, listing, look_up
from curemix.inference.criteria import criteria_notes, criteria_table, is_nearly_singular
from curemix.models.curves import FittedModel
from curemix.validation.calibration import calibrate
from curemix.validation.fold_scores import FoldScores
from curemix.validation.folds import Scoring, Split, metric_name
from curemix.validation.scored_rows import ScoredRows

KAPLAN_MEIER = "Kaplan-Meier"


class Tally:
    """One model's mean for each row over the times that it was held out.

    Standard errors come from these means, so repeats add no rows.
    """

    def __init__(self, scoring: Scoring) -> None:
        rows = len(scoring.sample)
        self.values = np.full((len(scoring.layers), len(scoring.metrics), rows), np.nan)
        self.predictions = np.zeros((1 + len(scoring.times), rows))
        self.unconverged = 0
        self.unseen = False
        self._weights = np.zeros(rows)

    def add(self, split: Split, scores: FoldScores) -> None:
        self._weights[split.held] += split.held_weights
        share = split.held_weights / self._weights[split.held]
        for means, new in ((self.values, scores.values), (self.predictions, scores.predictions)):
            old = means[..., split.held]
            # A fold without a pair to rank has no AUC, and leaves the mean to the other folds.
            old = np.where(np.isnan(old) | (share == 1), new, old)
            with np.errstate(invalid="ignore"):
                means[..., split.held] = np.where(
                    np.isnan(new) | (new == old), old, old * (1 - share) + new * share
                )
        self.unconverged += not scores.converged
        self.unseen |= scores.unseen


def full_table(
    names: list[str],
    fitted: dict[str, FittedModel],
    tallies: dict[str, Tally],
    scoring: Scoring,
    rivals: list[str],
) -> pd.DataFrame:
    cure = {name: model.cure_fraction_ for name, model in fitted.items()}
    cure[KAPLAN_MEIER] = next(iter(fitted.values())).training.plateau
    table = criteria_table(fitted).reindex(names)
    table.insert(0, "cure_fraction", pd.Series(cure))
    table["why_no_criteria"] = table["why_no_criteria"].fillna("the fit failed")
    table.loc[rivals, "why_no_criteria"] = "it is another library's model"
    if KAPLAN_MEIER in names:
        table.loc[KAPLAN_MEIER, "why_no_criteria"] = "it is the nonparametric reference"
    table["flags"] = [_flags(fitted[n], tallies.get(n)) if n in fitted else "" for n in names]
    if not tallies:
        return table.sort_values("aic", kind="stable").rename_axis("model")
    scores = _ranking(tallies, scoring, 0, scoring.rows)
    order = [*scores.index, *(name for name in names if name not in tallies)]
    return pd.concat([scores, table], axis="columns").loc[order].rename_axis("model")


def _flags(model: FittedModel, tally: Tally | None) -> str:
    flags = {
        "not converged": not model.converged_ or (tally is not None and tally.unconverged),
        "boundary": model.boundary_,
        "nearly singular": is_nearly_singular(model),
    }
    return ", ".join(flag for flag, raised in flags.items() if raised)


def subgroup_table(
    tallies: dict[str, Tally], scoring: Scoring, groups: "pd.Series[Any] | None"
) -> pd.DataFrame | None:
    if groups is None or not tallies:
        return None
    tables = {g.label: _ranking(tallies, scoring, 1, g.rows) for g in scoring.layers[1]}
    return pd.concat(tables, names=[groups.name])


def _ranking(
    tallies: Mapping[str, Tally], scoring: Scoring, layer: int, rows: Ints
) -> pd.DataFrame:
    subjects = scoring.sample.outcome.subjects.take(rows)
    clusters = None if scoring.clusters is None else scoring.clusters[rows]
    values = {name: tally.values[layer][:, rows] for name, tally in tallies.items()}
    return ranked_scores(values, scoring.metrics, subjects, clusters)


def ranked_scores(
    values: Mapping[str, Floats], metrics: Sequence[str], subjects: Subjects, clusters: Ints | None
) -> pd.DataFrame:
    """Each model's scores, best log score first, with differences from that model.

    Its ``values`` are by metric and row. Any ``clusters`` take the place of the subjects' own.
    """
    if clusters is not None:
        subjects = replace(subjects, clusters=clusters)

    def column(metric: int, against: str | None = None) -> pd.DataFrame:
        base = 0.0 if against is None else values[against][metric]
        with np.errstate(invalid="ignore"):
            lines = {
                name: subjects.mean_and_error(one[metric] - base) for name, one in values.items()
            }
        return pd.DataFrame(lines, index=["mean", "se"]).T

    # Rounded, so that a model that equals Kaplan–Meier keeps its place ahead of it.
    order = column(0)["mean"].round(8).sort_values(ascending=False, kind="stable").index
    columns = {}
    for k, metric in enumerate(metrics):
        prefix, paired = (f"{metric}_" if k > 0 else ""), column(k, order[0])
        columns[metric] = column(k)["mean"]
        columns[f"{prefix}difference"], columns[f"{prefix}se"] = paired["mean"], paired["se"]
        if k == 0 and KAPLAN_MEIER in values:
            paired = column(0, KAPLAN_MEIER)
            columns["gain"], columns["gain_se"] = paired["mean"], paired["se"]
    return pd.DataFrame(columns).loc[order].rename_axis("model")


CLEAR = 2  # standard errors
PLATEAU_NOTE = "For Kaplan–Meier, the figure under cured is only where its curve ends."
_LONGEST_NAME = 34
_TITLES = {"brier": "Brier score", "log_score": "log score", "auc": "AUC"}


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Printable):
    """What `compare` returns. ``comparison["log_score"]`` and ``comparison.loc`` reach the table.

    Attributes
    ----------
    table : DataFrame
        A row for each model and one for Kaplan–Meier, best first.

        - ``log_score``, the mean over held-out rows; its ``difference`` from the first row, with
          the paired ``se``; its ``gain`` over Kaplan–Meier, with ``gain_se``.
        - With ``times``: ``brier_5``, ``log_score_5`` and ``auc_5`` for time 5, and
          ``integrated_brier`` and Uno's ``concordance`` up to the last time. Each has a
          ``_difference`` from the first row, and that difference's ``_se``.
        - ``cure_fraction``; for Kaplan–Meier, where its curve ends.
        - ``k``, ``log_likelihood``, ``aic``, ``bic``, ``aic_difference``, ``bic_difference``, and
          ``why_no_criteria`` where they are not valid.
        - ``flags``: "not converged", "boundary", "nearly singular" or "failed".
    models : dict
        Each model fitted to all the rows, unless that fit failed. Another library's is its own
        estimator.
    notes : tuple of str
        Ties, disagreements, and the reason for every flag and blank.
    subgroups : DataFrame or None
        With ``by``, the scores within each subgroup, indexed by (subgroup, model).
    predictions : dict of DataFrame
        Each model's held-out probability of ``cure``, and survival at each of ``times``, for the
        rows that were held out.
    outcome : Outcome
        Of the rows in ``predictions``.
    description : str
        The rows, and how they were held out.
    clear : float
        The standard errors past which a difference is no tie: 2, or more with few ``groups``.
    """

    table: pd.DataFrame
    models: dict[str, Any]
    notes: tuple[str, ...]
    subgroups: pd.DataFrame | None
    predictions: dict[str, pd.DataFrame]
    outcome: Outcome
    times: tuple[float, ...]
    description: str
    roles: Roles
    clear: float = CLEAR

    @property
    def best(self) -> str | None:
        """The name of the first of `models` in the table; None if nothing could be ranked."""
        ranked = self.table["log_score" if "log_score" in self.table else "aic"].dropna()
        return next((name for name in ranked.index if name in self.models), None)

    @property
    def loc(self) -> Any:
        return self.table.loc

    def __getitem__(self, columns: Any) -> Any:
        return self.table[columns]

    def calibration(self, model: str | None = None, bins: int = 5) -> pd.DataFrame:
        """A model's `metrics.calibration_table` on held-out predictions; by default the best's."""
        if not self.times:
            raise InputError("Calibration needs horizons: call compare with times=.")
        return calibrate(held_out(self, model), np.array(self.times), bins)

    def blocks(self) -> Iterator[Block]:
        long = [name for name in self.table.index if len(name) > _LONGEST_NAME]
        labels = {
            name: f"[{k}] {name}"[: _LONGEST_NAME - 1] + "…" for k, name in enumerate(long, start=1)
        }
        yield self.description
        for block in self._tables():
            yield block if isinstance(block, str) else block.rename(index=labels).rename_axis(None)
        if KAPLAN_MEIER in self.table.index:
            yield PLATEAU_NOTE
        if long:
            yield "\n".join(f"[{k}] {name}" for k, name in enumerate(long, start=1))
        if self.notes:
            yield "\n".join(self.notes)

    def _tables(self) -> Iterator[Block]:
        table = self.table
        closing = {"cured": table["cure_fraction"].map(percent)}
        if (flags := table["flags"]).any():
            closing["flags"] = flags.str.replace(r", .*", ", …", regex=True)
        if "log_score" in table:
            kind = "log-likelihood" if self.outcome.special else "log score"
            yield (
                f"Mean held-out {kind}: larger is better. Each se is that of the paired "
                "difference from the first row."
            )
            yield _scores(table, {"log_score": "log score"}).assign(**closing)
        heading = "Information criteria of the fits to all rows: smaller is better."
        if "log_score" not in table:
            yield heading + (" A ! points to the notes." if flags.any() else "")
            marks = np.where(flags == "", "", "!")
            yield _criteria(table).assign(cured=closing["cured"], **{"": marks})
        elif len(valid := table.dropna(subset="aic")) > 1:
            yield heading
            yield _criteria(valid)
        when = self.roles.when
        for time in self.times:
            yield f"At {when(time)}: a smaller Brier score and a larger AUC are better."
            yield _scores(table, {metric_name(m, time): _TITLES[m] for m in ("brier", "auc")})
        if self.times:
            yield f"Up to {when(max(self.times))}: integrated Brier score and Uno's concordance."
            yield _scores(table, {"integrated_brier": "Brier score", "concordance": "C"})
        if self.subgroups is not None:
            for label, part in self.subgroups.groupby(level=0, sort=False):
                yield f"Where {self.subgroups.index.names[0]} is {label}:"
                yield _scores(part.droplevel(0), {"log_score": "log score"})


def held_out(result: Comparison, model: str | None = None) -> ScoredRows:
    """The scored rows with one model's held-out predictions; by default the best's."""
    name = model or result.best
    predicted = look_up("model", name, result.predictions)
    converged = "not converged" not in result.loc[name, "flags"]
    return ScoredRows(
        result.outcome, result.roles, lambda time: predicted[time].to_numpy(), None, converged
    )


def _scores(table: pd.DataFrame, titles: dict[str, str]) -> pd.DataFrame:
    columns, headings = [], []
    for metric, title in titles.items():
        prefix = f"{metric}_" if metric != "log_score" else ""
        columns += [metric, f"{prefix}difference", f"{prefix}se"]
        headings += [title, "difference", "se"]
    return table[columns].map(fixed, digits=4).set_axis(headings, axis="columns")


def _criteria(table: pd.DataFrame) -> pd.DataFrame:
    headings = {
        "log_likelihood": "log-lik.",
        "aic": "AIC",
        "aic_difference": "ΔAIC",
        "bic": "BIC",
        "bic_difference": "ΔBIC",
    }
    shown = table[list(headings)].map(fixed, digits=1).rename(columns=headings)
    shown.insert(0, "k", table["k"].map(lambda k: fixed(k, 0)))
    return shown


def fixed(value: float, digits: int) -> str:
    return "–" if np.isnan(value) else f"{value:z.{digits}f}"


def clear_with(groups: int) -> float:
    """Student's counterpart of `CLEAR`, for errors that come from so many groups."""
    return round(float(special.stdtrit(max(groups - 1, 1), special.ndtr(CLEAR))), 1)


def table_notes(table: pd.DataFrame, clear: float = CLEAR) -> list[str]:
    """Ties, and the reasons for flags and for missing criteria."""
    notes = _score_notes(table, clear) if "log_score" in table else []
    notes += criteria_notes(table)
    meanings = {
        "not converged": "a fit did not converge, so its numbers cannot be relied on",
        "boundary": "the fit lies on a boundary, where a term has no finite estimate",
        "nearly singular": "the fit is nearly singular, so the data barely determine it",
    }
    for flag, meaning in meanings.items():
        if names := table.index[table["flags"].str.contains(flag)].tolist():
            notes.append(f"For {listing(names)}, {meaning}.")
    reasons = table["why_no_criteria"].drop(KAPLAN_MEIER, errors="ignore")
    for reason in reasons[reasons != ""].unique():
        notes.append(f"No AIC or BIC for {listing(reasons.index[reasons == reason])}: {reason}.")
    return notes


def tie_notes(table: pd.DataFrame, clear: float = CLEAR) -> list[str]:
    first, rest = table.index[0], table.iloc[1:]
    if tied := rest.index[-rest["difference"] <= clear * rest["se"] + 1e-8].tolist():
        return [
            f"By log score, {first!r} ties with {listing(tied)}: within {clear:g} standard errors."
        ]
    return []


def _score_notes(table: pd.DataFrame, clear: float) -> list[str]:
    notes = tie_notes(table, clear)
    if "gain" in table and not (table["gain"] > clear * table["gain_se"] + 1e-8).any():
        notes.append("No model predicts clearly better than Kaplan–Meier with no covariates.")
    return notes

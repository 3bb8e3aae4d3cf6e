"""What a comparison found: held-out scores and their differences, AIC and BIC, and notes."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from curemix.arrays import Ints
from curemix.data.outcome import Outcome
from curemix.data.sample import EVENT, Roles
from curemix.display import Block, Printable, percent
from curemix.errors import InputError, listing, look_up
from curemix.inference.criteria import (
    criteria_notes,
    information_criteria,
    is_nearly_singular,
    why_no_likelihood,
)
from curemix.likelihood.protocols import DENSITY
from curemix.models.competing import CompetingCurves, lifetime_table
from curemix.models.curves import FittedCurves
from curemix.validation.fold_scores import FoldScores
from curemix.validation.folds import Scoring, Split, event_suffixes, metric_name
from curemix.validation.scored_rows import ScoredRows
from curemix.validation.scores import calibrate

# The names of the nonparametric reference in a table, for one event and for several.
KAPLAN_MEIER, AALEN_JOHANSEN = "Kaplan-Meier", "Aalen-Johansen"
REFERENCES = [KAPLAN_MEIER, AALEN_JOHANSEN]
# Held-out scores that differ by at most this many standard errors tie: about a 5% two-sided test.
TIE_STANDARD_ERRORS = 2
PLATEAU_NOTE = "For Kaplan–Meier, the figure under cured is only where its curve ends."
_LONGEST_MODEL_NAME = 34


class Tally:
    """One model's mean scores and predictions for each row, over the folds that held it out.

    Standard errors come from these means, so repeated cross-validation does not shrink them.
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


def reference_name(events: Collection[Any]) -> str:
    return AALEN_JOHANSEN if len(events) > 1 else KAPLAN_MEIER


def criteria_table(models: Mapping[str, FittedCurves]) -> pd.DataFrame:
    """For fits to the same rows. One column holds one kind of likelihood: the commonest."""
    reasons = {name: _why_no_aic(model) for name, model in models.items()}
    kinds = {name: _likelihood_kind(one) for name, one in models.items() if not reasons[name]}
    counts = Counter(kinds.values())
    ranked = sorted(counts, key=lambda kind: (-counts[kind], not kind.startswith(DENSITY)))
    for name, kind in kinds.items():
        if len(ranked) > 1 and (kind != ranked[0] or counts[kind] == 1):
            other = ranked[kind == ranked[0]]
            reasons[name] = f"the likelihood of {kind} cannot be compared with that of {other}"
    # The fits of several arms or causes have separate likelihoods, which multiply.
    k, log_likelihood = (
        pd.Series({name: sum(map(value, model.members)) for name, model in models.items()})
        for value in (attrgetter("n_parameters_"), attrgetter("log_likelihood_"))
    )
    why, subjects = pd.Series(reasons), next(iter(models.values())).training.subjects
    table = information_criteria(k, log_likelihood.where(why == ""), subjects)
    return table.assign(why_no_criteria=why)


def _why_no_aic(model: FittedCurves) -> str:
    return next(filter(None, map(why_no_likelihood, model.members)), "")


def _likelihood_kind(model: FittedCurves) -> str:
    kinds = [one.likelihood_kind for one in model.members]
    if len(set(kinds)) == 1:
        return kinds[0]
    each = zip(kinds, model.events, strict=False)
    return " and ".join(sorted(f"{kind} for {event!r}" for kind, event in each))


def full_table(
    names: list[str],
    fitted: Mapping[str, FittedCurves],
    tallies: dict[str, Tally],
    scoring: Scoring,
    rivals: list[str],
) -> pd.DataFrame:
    """A row for each of the ``names``, which may hold models that failed and the reference."""
    cure = {name: model.cure_fraction_ for name, model in fitted.items()}
    table = criteria_table(fitted).reindex(names)
    table["why_no_criteria"] = table["why_no_criteria"].fillna("the fit failed")
    table.loc[rivals, "why_no_criteria"] = "it is another library's model"
    if KAPLAN_MEIER in names:
        cure[KAPLAN_MEIER] = next(iter(fitted.values())).training.plateau
    table.loc[table.index.isin(REFERENCES), "why_no_criteria"] = "it is the nonparametric reference"
    table.insert(0, "cure_fraction", pd.Series(cure))
    table["flags"] = [_flags(fitted[n], tallies.get(n)) if n in fitted else "" for n in names]
    for name, model in fitted.items():
        if isinstance(model, CompetingCurves):
            for state, risk in lifetime_table(model)["estimate"].items():
                table.loc[name, f"lifetime_{state}"] = risk
    if not tallies:
        return table.sort_values("aic", kind="stable").rename_axis("model")
    scores = _ranking(tallies, scoring, 0, scoring.rows)
    order = [*scores.index, *(name for name in names if name not in tallies)]
    return pd.concat([scores, table], axis="columns").loc[order].rename_axis("model")


def _flags(model: FittedCurves, tally: Tally | None) -> str:
    flags = {
        "not converged": not model.converged_ or (tally is not None and tally.unconverged),
        "boundary": any(one.boundary_ for one in model.members),
        "nearly singular": any(map(is_nearly_singular, model.members)),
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
    """Each model's scores on these rows, best log score first, with differences from that model."""
    subjects = scoring.sample.outcome.subjects.take(rows)
    if scoring.clusters is not None:
        subjects = replace(subjects, clusters=scoring.clusters[rows])
    values = {name: tally.values[layer][:, rows] for name, tally in tallies.items()}
    reference = reference_name(scoring.sample.causes)

    @np.errstate(invalid="ignore")
    def column(metric: int, against: str | None = None) -> pd.DataFrame:
        base = 0.0 if against is None else values[against][metric]
        means = [subjects.mean_and_error(one[metric] - base) for one in values.values()]
        return pd.DataFrame(means, list(values), ["mean", "se"])

    # Rounded, so that a model that equals the reference keeps its place ahead of it.
    order = column(0)["mean"].round(8).sort_values(ascending=False, kind="stable").index
    columns = {}
    for k, metric in enumerate(scoring.metrics):
        prefix, paired = (f"{metric}_" if k > 0 else ""), column(k, order[0])
        columns[metric] = column(k)["mean"]
        columns[f"{prefix}difference"], columns[f"{prefix}se"] = paired["mean"], paired["se"]
        if k == 0 and reference in values:
            paired = column(0, reference)
            columns["gain"], columns["gain_se"] = paired["mean"], paired["se"]
    return pd.DataFrame(columns).loc[order].rename_axis("model")


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Printable, Mapping[str, Any]):
    """What `compare` and `standard_models` return: a mapping of the fitted models by name.

    Any other key is a column of the table, as in ``comparison["log_score"]``, and
    ``comparison.loc`` reaches its rows.

    Attributes
    ----------
    table : DataFrame
        A row for each model, best first. `compare` adds one for Kaplan–Meier, or with competing
        events for Aalen–Johansen.

        - ``log_score``, the mean over held-out rows; its ``difference`` from the first row, with
          the paired ``se``; its ``gain`` over Kaplan–Meier, with ``gain_se``.
        - With ``times``: ``brier_5``, ``log_score_5`` and ``auc_5`` for time 5, and
          ``integrated_brier`` and Uno's ``concordance`` up to the last time. Each has a
          ``_difference`` from the first row, and that difference's ``_se``.
        - ``cure_fraction``; for Kaplan–Meier, where its curve ends.
        - ``k``, ``log_likelihood``, ``aic``, ``bic``, ``aic_difference``, ``bic_difference``, and
          ``why_no_criteria`` where they are not valid.
        - ``flags``: "not converged", "boundary", "nearly singular" or "failed".
        - With competing events, the log score is of which came and when. Each has its own scores at
          ``times``, such as ``brier_relapse_5``, and its ``lifetime_relapse`` risk.
        - From `standard_models`: each one's ``family``, whether it has ``cure``, whether its
          ``arms`` are "together" or "apart", and its Akaike ``weight``.
    models : dict
        Each model fitted to all the rows, unless that fit failed. Another library's is its own
        estimator.
    failed : dict
        Why each model that gave no fit did not.
    notes : tuple of str
        Ties, disagreements, and the reason for every flag and blank.
    subgroups : DataFrame or None
        With ``by``, the scores within each subgroup, indexed by (subgroup, model).
    predictions : dict of DataFrame
        Each model's held-out probability of ``cure``, and survival at each of ``times``, for the
        rows that were held out. With competing events, survival is freedom from all of them.
    outcome : Outcome
        Of the rows in ``predictions``.
    description : str
        The rows, and how they were held out.
    clear : float
        The standard errors past which a difference is no tie: 2, or more with few ``groups``.
    """

    table: pd.DataFrame
    models: dict[str, Any]
    failed: dict[str, str]
    notes: tuple[str, ...]
    description: str
    outcome: Outcome
    roles: Roles
    events: tuple[Any, ...] = (EVENT,)
    times: tuple[float, ...] = ()
    predictions: dict[str, pd.DataFrame] = field(default_factory=dict)
    subgroups: pd.DataFrame | None = None
    clear: float = TIE_STANDARD_ERRORS

    @property
    def best(self) -> str | None:
        """The name of the first of `models` in the table; None if nothing could be ranked."""
        ranked = self.table["log_score" if "log_score" in self.table else "aic"].dropna()
        return next((name for name in ranked.index if name in self.models), None)

    @property
    def loc(self) -> Any:
        return self.table.loc

    def __getitem__(self, key: Any) -> Any:
        return self.models[key] if key in self else self.table[key]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.models

    def __iter__(self) -> Iterator[str]:
        return iter(self.models)

    def __len__(self) -> int:
        return len(self.models)

    def calibration(self, model: str | None = None, bins: int = 5) -> pd.DataFrame:
        """A model's `metrics.calibration_table` on held-out predictions; by default the best's."""
        return calibrate(held_out(self, model), np.array(self.times), bins)

    def blocks(self) -> Iterator[Block]:
        long = [name for name in self.table.index if len(name) > _LONGEST_MODEL_NAME]
        legend = {name: f"[{k}] {name}" for k, name in enumerate(long, start=1)}
        labels = {name: text[: _LONGEST_MODEL_NAME - 1] + "…" for name, text in legend.items()}
        yield self.description
        for block in self._tables():
            yield block if isinstance(block, str) else block.rename(index=labels).rename_axis(None)
        if KAPLAN_MEIER in self.table.index:
            yield PLATEAU_NOTE
        yield from ("\n".join(lines) for lines in (legend.values(), self.notes) if lines)

    def _tables(self) -> Iterator[Block]:
        table = self.table
        if "weight" in table:  # the standard models, which are for averaging
            shown = _criteria(table)[["k", "AIC", "BIC"]]
            shown["weight"] = table["weight"].map(percent)
            shown["cured"] = table["cure_fraction"].where(table["cure"]).map(percent)
            yield shown.join(table["flags"])
            return
        risks, flags = table.filter(regex="^lifetime_").dropna(how="all"), table["flags"]
        cured = {"cured": table["cure_fraction"].map(percent)} if risks.empty else {}
        heading = "Information criteria of the fits to all rows: smaller is better."
        if "log_score" in table:
            kind = "log score" if "gain" in table else "log-likelihood"
            yield (
                f"Mean held-out {kind}: larger is better. Each se is that of the paired "
                "difference from the first row."
            )
            first = {"flags": flags.str.replace(r", .*", ", …", regex=True)} if flags.any() else {}
            yield _scores(table, {"log_score": "log score"}).assign(**cured, **first)
            if len(valid := table.dropna(subset="aic")) > 1:
                yield heading
                yield _criteria(valid)
        else:
            yield heading + (" A ! points to the notes." if flags.any() else "")
            yield _criteria(table).assign(**cured, **{"": np.where(flags == "", "", "!")})
        if not risks.empty:
            yield "Lifetime risks, from the fits to all rows:"
            yield risks.map(percent).rename(columns=lambda name: name.removeprefix("lifetime_"))
        for suffix in event_suffixes(self.events) if self.times else ():
            of = suffix.replace("_", ", for ", 1)
            for time in self.times:
                when = self.roles.when(time)
                yield f"At {when}{of}: a smaller Brier score and a larger AUC are better."
                titles = {"brier": "Brier score", "auc": "AUC"}
                yield _scores(table, {metric_name(m + suffix, time): titles[m] for m in titles})
            last = self.roles.when(max(self.times))
            yield f"Up to {last}{of}: integrated Brier score and Uno's concordance."
            titles = {f"integrated_brier{suffix}": "Brier score", f"concordance{suffix}": "C"}
            yield _scores(table, titles)
        if self.subgroups is not None:
            for label, part in self.subgroups.groupby(level=0, sort=False):
                yield f"Where {self.subgroups.index.names[0]} is {label}:"
                yield _scores(part.droplevel(0), {"log_score": "log score"})


def held_out(result: Comparison, model: str | None = None) -> ScoredRows:
    """The scored rows with one model's held-out predictions; by default the best's."""
    if not result.times:
        raise InputError("This needs horizons: call compare with times=.")
    if len(result.events) > 1:
        raise InputError(
            "A comparison keeps no held-out predictions of each competing event. Give one of its "
            "models, with the rows to judge it on and cause=."
        )
    name = model or result.best
    predicted = look_up("model", name, result.predictions)
    converged = "not converged" not in result.loc[name, "flags"]
    columns = {time: predicted[time].to_numpy() for time in result.times}
    diverted = np.zeros_like(result.outcome.event)
    return ScoredRows(result.outcome, result.roles, columns.__getitem__, diverted, converged)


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
    """The quantile of Student's t that bounds a tie, for errors clustered on so many groups."""
    return round(float(special.stdtrit(max(groups - 1, 1), special.ndtr(TIE_STANDARD_ERRORS))), 1)


def table_notes(table: pd.DataFrame, clear: float, reference: str) -> list[str]:
    """Ties, and the reasons for flags and for missing criteria."""
    notes = list(_score_notes(table, clear, reference)) if "log_score" in table else []
    notes += criteria_notes(table)
    meanings = {
        "not converged": "a fit did not converge, so its numbers cannot be relied on",
        "boundary": "the fit lies on a boundary, where a term has no finite estimate",
        "nearly singular": "the fit is nearly singular, so the data barely determine it",
    }
    for flag, meaning in meanings.items():
        if names := table.index[table["flags"].str.contains(flag)].tolist():
            notes.append(f"For {listing(names)}, {meaning}.")
    reasons = table["why_no_criteria"].drop(REFERENCES, errors="ignore")
    for reason in reasons[reasons != ""].unique():
        notes.append(f"No AIC or BIC for {listing(reasons.index[reasons == reason])}: {reason}.")
    return notes


def _score_notes(table: pd.DataFrame, clear: float, reference: str) -> Iterator[str]:
    first, rest = table.index[0], table.iloc[1:]
    if tied := rest.index[-rest["difference"] <= clear * rest["se"] + 1e-8].tolist():
        within = f"within {clear:g} standard errors"
        yield f"By log score, {first!r} ties with {listing(tied)}: {within}."
    if "gain" in table and not (table["gain"] > clear * table["gain_se"] + 1e-8).any():
        yield f"No model predicts clearly better than {in_prose(reference)} with no covariates."


def in_prose(reference: str) -> str:
    """A row's label has a hyphen, which is easy to type. A sentence has a dash."""
    return reference.replace("-", "–")

"""What a comparison found: held-out scores and their differences, AIC and BIC, and notes."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from curemix.arrays import Floats, Ints
from curemix.constants import TIE_STANDARD_ERRORS
from curemix.data.outcome import Outcome
from curemix.data.sample import EVENT, Roles
from curemix.display import Block, Printable, percent
from curemix.errors import InputError, counted, listing, look_up
from curemix.estimators.base import Estimator
from curemix.inference.criteria import (
    criteria_notes,
    information_criteria,
    is_nearly_singular,
    why_no_likelihood,
)
from curemix.likelihood.protocols import DENSITY
from curemix.models.competing import CompetingCurves, lifetime_table
from curemix.models.curves import FittedCurves
from curemix.models.prediction import curves_of
from curemix.validation.fold_scores import Tally
from curemix.validation.folds import Scoring, event_suffixes, metric_name
from curemix.validation.rivals import Rival
from curemix.validation.scored_rows import ScoredRows
from curemix.validation.scores import calibrate

# The names of the nonparametric reference in a table, for one event and for several.
KAPLAN_MEIER, AALEN_JOHANSEN = "Kaplan-Meier", "Aalen-Johansen"
REFERENCES = [KAPLAN_MEIER, AALEN_JOHANSEN]
PLATEAU_NOTE = "For Kaplan–Meier, the figure under cured is only where its curve ends."
_LONGEST_MODEL_NAME = 34


def reference_name(events: Collection[Any]) -> str:
    return AALEN_JOHANSEN if len(events) > 1 else KAPLAN_MEIER


def criteria_table(models: Mapping[str, FittedCurves]) -> pd.DataFrame:
    """AIC and BIC of fits to the same rows, given only for the commonest kind of likelihood."""
    reasons = {name: _why_no_aic(model) for name, model in models.items()}
    kinds = {name: _likelihood_kind(one) for name, one in models.items() if not reasons[name]}
    counts = Counter(kinds.values())
    ranked = sorted(counts, key=lambda kind: (-counts[kind], not kind.startswith(DENSITY)))
    for name, kind in kinds.items():
        if len(ranked) > 1 and (kind != ranked[0] or counts[kind] == 1):
            other = ranked[kind == ranked[0]]
            reasons[name] = f"the likelihood of {kind} cannot be compared with that of {other}"
    # The fits of several arms or causes have separate likelihoods, which multiply.
    why, subjects = pd.Series(reasons), next(iter(models.values())).training.subjects
    fits = pd.Series({name: model.members for name, model in models.items()})
    k = fits.map(lambda members: sum(one.n_parameters_ for one in members))
    log_likelihood = fits.map(lambda members: sum(one.log_likelihood_ for one in members))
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


def summarise(
    fits: dict[str, Any],
    failures: dict[str, str],
    tallies: dict[str, Tally],
    scoring: Scoring,
    description: str,
) -> "Comparison":
    """Put together what `compare` found.

    ``fits`` has each model's fit to all rows, or the reason that it has none. ``failures`` has
    those reasons too, and those of the models that failed in a fold.
    """
    estimators = {name: one for name, one in fits.items() if isinstance(one, Estimator)}
    rivals = {name: one for name, one in fits.items() if isinstance(one, Rival)}
    scored, reference = scoring.sample, reference_name(scoring.sample.causes)
    names = [*fits] if scoring.why_likelihood else [*fits, reference]
    table = _fits_table(names, {name: curves_of(one) for name, one in estimators.items()}, tallies)
    table.loc[list(rivals), "why_no_criteria"] = "it is another library's model"
    table.loc[list(failures), "flags"] = "failed"
    subgroups = None
    if tallies:
        scores = _ranking(tallies, scoring, 0, scoring.rows)
        order = [*scores.index, *(name for name in names if name not in tallies)]
        table = pd.concat([scores, table], axis="columns").loc[order]
        if scoring.by is not None:
            parts = scoring.layers[1].items()
            each = {label: _ranking(tallies, scoring, 1, rows) for label, (rows, _) in parts}
            subgroups = pd.concat(each, names=[scoring.by.name])
    else:
        table = table.sort_values("aic", kind="stable")

    clear, caveats = _caveats(scoring, tallies.get(reference))
    notes = [*_table_notes(table, clear, reference), *caveats]
    notes += [f"{name!r} failed. {why}" for name, why in failures.items()]
    for name, one in rivals.items():
        coded = f", with indicators for {listing(one.levels)}" if one.levels else ""
        notes.append(f"{name!r} was given {listing(one.columns) or 'no column'}{coded}.")
    if any(tally.unseen for tally in tallies.values()):
        notes.append(
            "A rare category or value was absent from some training folds. Its rows are scored "
            "all the same, as if it had no effect of its own."
        )
    if scoring.why_likelihood:
        notes.append(
            f"With {scoring.why_likelihood}, models are judged by their likelihood. "
            f"{in_prose(reference)} has no comparable likelihood, so it is left out, and there are "
            "no scores at horizons."
        )
    horizons = tuple(scoring.times.tolist()) if tallies else ()
    index, columns = scored.frame.index[scoring.rows], ["cure", *horizons]
    return Comparison(
        table=table.rename_axis("model"),
        models=estimators | {name: one.estimator for name, one in rivals.items()},
        failed={name: one for name, one in fits.items() if isinstance(one, str)},
        notes=tuple(notes),
        description=description,
        outcome=scored.outcome.take(scoring.rows),
        roles=scored.roles,
        events=tuple(scored.causes),
        times=horizons,
        predictions={
            name: pd.DataFrame(tally.predictions.T[scoring.rows], index, columns)
            for name, tally in tallies.items()
        },
        subgroups=subgroups,
        clear=clear,
    )


def _fits_table(
    names: list[str], fitted: Mapping[str, FittedCurves], tallies: dict[str, Tally]
) -> pd.DataFrame:
    """A row for each of the ``names``, which may hold models that failed and the reference."""
    cure = {name: model.cure_fraction_ for name, model in fitted.items()}
    cure[KAPLAN_MEIER] = next(iter(fitted.values())).training.plateau
    table = criteria_table(fitted).reindex(names).fillna({"why_no_criteria": "the fit failed"})
    table.loc[table.index.isin(REFERENCES), "why_no_criteria"] = "it is the nonparametric reference"
    table.insert(0, "cure_fraction", pd.Series(cure))
    table["flags"] = [_flags(fitted[n], tallies.get(n)) if n in fitted else "" for n in names]
    for name, model in fitted.items():
        if isinstance(model, CompetingCurves):
            for state, risk in lifetime_table(model)["estimate"].items():
                table.loc[name, f"lifetime_{state}"] = risk
    return table


def _flags(model: FittedCurves, tally: Tally | None) -> str:
    flags = {
        "not converged": not (model.converged_ and (tally is None or tally.converged)),
        "boundary": any(one.boundary_ for one in model.members),
        "nearly singular": any(map(is_nearly_singular, model.members)),
    }
    return ", ".join(flag for flag, raised in flags.items() if raised)


def _ranking(
    tallies: Mapping[str, Tally], scoring: Scoring, layer: int, rows: Ints
) -> pd.DataFrame:
    """Each model's scores on these rows, best log score first, with differences from that model."""
    subjects = scoring.sample.outcome.subjects.take(rows)
    if scoring.groups is not None:
        subjects = replace(subjects, clusters=pd.factorize(scoring.groups)[0][rows])
    values = {name: tally.values[layer][:, rows] for name, tally in tallies.items()}
    reference = reference_name(scoring.sample.causes)

    @np.errstate(invalid="ignore")
    def means_and_errors(metric: int, against: str | None = None) -> Floats:
        base = 0.0 if against is None else values[against][metric]
        return np.array([subjects.mean_and_error(one[metric] - base) for one in values.values()]).T

    # Rounded, so that a model that equals the reference keeps its place ahead of it.
    table = pd.DataFrame({"log_score": means_and_errors(0)[0]}, list(values))
    order = table["log_score"].round(8).sort_values(ascending=False, kind="stable").index
    columns = dict(zip(("difference", "se"), means_and_errors(0, order[0]), strict=True))
    if reference in values:
        columns["gain"], columns["gain_se"] = means_and_errors(0, reference)
    for k, metric in enumerate(scoring.metrics[1:], start=1):
        columns[metric] = means_and_errors(k)[0]
        columns[f"{metric}_difference"], columns[f"{metric}_se"] = means_and_errors(k, order[0])
    return table.join(pd.DataFrame(columns, table.index)).loc[order].rename_axis("model")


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


def _table_notes(table: pd.DataFrame, clear: float, reference: str) -> Iterator[str]:
    """Ties, and the reasons for flags and for missing criteria."""
    if "log_score" in table:
        first, rest = table.index[0], table.iloc[1:]
        if tied := rest.index[-rest["difference"] <= clear * rest["se"] + 1e-8].tolist():
            within = f"within {clear:g} standard errors"
            yield f"By log score, {first!r} ties with {listing(tied)}: {within}."
    if "gain" in table and not (table["gain"] > clear * table["gain_se"] + 1e-8).any():
        yield f"No model predicts clearly better than {in_prose(reference)} with no covariates."
    yield from criteria_notes(table)
    meanings = {
        "not converged": "a fit did not converge, so its numbers cannot be relied on",
        "boundary": "the fit lies on a boundary, where a term has no finite estimate",
        "nearly singular": "the fit is nearly singular, so the data barely determine it",
    }
    for flag, meaning in meanings.items():
        if names := table.index[table["flags"].str.contains(flag)].tolist():
            yield f"For {listing(names)}, {meaning}."
    reasons = table["why_no_criteria"].drop(REFERENCES, errors="ignore")
    for reason in reasons[reasons != ""].unique():
        yield f"No AIC or BIC for {listing(reasons.index[reasons == reason])}: {reason}."


def _caveats(scoring: Scoring, reference: Tally | None) -> tuple[float, list[str]]:
    """What counts as a clear difference, and notes on the groups and on rows that have no score."""
    notes, clear = [], float(TIE_STANDARD_ERRORS)
    if (groups := scoring.groups) is not None:
        # With few groups, the same chance of a false difference needs Student's t.
        count = groups.iloc[scoring.rows].nunique()
        clear = round(float(special.stdtrit(max(count - 1, 1), special.ndtr(clear))), 1)
        clustered = f"Standard errors are clustered on the {count:,} held-out values of"
        wider = f", so a difference is clear only past {clear:g} of them"
        notes.append(
            f"{clustered} {groups.name!r}{wider if clear > TIE_STANDARD_ERRORS else ''}."
            if count > 1
            else f"Only one value of {groups.name!r} is held out, so there is no standard error."
        )
    if reference is not None:
        lacking = np.isnan(reference.values[0][:, scoring.rows]).sum(axis=1)
        brier = f"brier{event_suffixes(scoring.sample.causes)[0]}"
        titles = {metric_name(brier, time): f"scores at time {time:.12g}" for time in scoring.times}
        for metric, title in {"log_score": "log score", **titles}.items():
            if rows := int(lacking[scoring.metrics.index(metric)]):
                notes.append(
                    f"Left out of the {title}: {counted(rows, 'row')}, in folds that were not "
                    "followed so long."
                )
    return clear, notes


def in_prose(reference: str) -> str:
    """A row's label has a hyphen, which is easy to type. A sentence has a dash."""
    return reference.replace("-", "–")

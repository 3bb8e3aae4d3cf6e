"""`export`: which models, subjects and times go in a workbook, and what it says of them."""

import os
from collections.abc import Mapping
from dataclasses import replace
from math import ceil, floor, log10
from pathlib import Path
from textwrap import wrap
from typing import Any

import numpy as np
import pandas as pd

import curemix
from curemix.arrays import Floats
from curemix.data.columns import as_frame, years_in
from curemix.data.life_table import MatchedTable
from curemix.errors import InputError, listing, notify, prefixed, unknown, whole_number
from curemix.inference.bootstrap import MOST_REPLICATES
from curemix.inference.means import levels_of, subjects_and_arms, typical_subject
from curemix.inference.quantities import life_table_for
from curemix.likelihood.incidence import LINKS
from curemix.models.average import AveragedCurves
from curemix.models.curves import FittedCurves
from curemix.models.prediction import Predictions, curves_of
from curemix.models.request import one_number
from curemix.validation.comparison import Comparison
from curemix.workflows.workbook.estimates import AverageSheets, EstimateSheets, Placed
from curemix.workflows.workbook.sheets import Chart, Hyperlink, Sheet, write_workbook
from curemix.workflows.workbook.survival import Profile, SurvivalSheets, in_words
from curemix.writing import require_writable

# The default horizon: in years with a life table, and otherwise as a multiple of follow-up.
_HORIZON_YEARS, _HORIZON_FOLLOW_UPS = 50, 3
# Limits that keep a workbook quick to open, and its chart legible.
_MOST_CYCLES, _MOST_CURVES, _MOST_CHARTED = 50_000, 50, 8
_LINKED = ("survival", "parameters", "covariance", "Cholesky", "draws")
# The most characters in a cell of prose. Excel's highest row shows little more.
_LONGEST_TEXT = 1500
_RATIOS = {
    "time": "log time ratios, so a positive one means later events",
    "hazard": "log hazard ratios, so a positive one means earlier events",
    "odds": "log odds ratios, so a positive one means earlier events",
    "probit": "shifts in the probit, so a positive one means earlier events",
}


def export(
    models: Any,
    path: str | os.PathLike[str],
    data: Any = None,
    treatment: str | None = None,
    *,
    rows: Any = None,
    horizon: float | None = None,
    cycle: float | None = None,
    draws: int = 1000,
    random_state: int | None = 0,
    background: MatchedTable | None = None,
    unit: str | None = None,
) -> None:
    """Write an Excel workbook of fitted models, with their survival by cycle in live formulas.

    It has each model's parameters, knots, covariance, Cholesky factor and draws. A model with no
    formula, such as Cox's or a learner, has its survival as values, which are marked so.

    Parameters
    ----------
    models : CureModel, or a list, dict, comparison or average of them
    path : str or Path
    data : DataFrame, optional
        The population, over which a life table's expected survival is averaged.
    treatment : str, optional
        There is a curve for each of its values, with other covariates at their training means or
        commonest levels. By default it is the first covariate that is a category.
    rows : DataFrame, optional
        In place of ``data`` and ``treatment``: a curve for each of these rows.
    horizon, cycle : float, optional
        In the unit of the time column. By default, months up to 50 years with a life table, and
        otherwise up to three times the follow-up.
    draws : int
        For each model, the same as `draws` gives with this ``random_state``.
    background, unit : optional
        As in `life_years`.
    """
    if Path(require_writable(path)).suffix.lower() != ".xlsx":
        raise InputError(f"A workbook's name must end in .xlsx, unlike {str(path)!r}.")
    if rows is not None and not (data is None and treatment is None):
        raise InputError("Give rows= for a curve a row, or data= and treatment=; not both.")
    named = _named(models)
    columns = [name for curves in named.values() for name in curves.columns]
    if treatment is not None and treatment not in columns:
        raise unknown("covariate", treatment, columns)
    tables = {name: one.training.background for name, one in named.items()}
    if background is not None:
        tables = {name: life_table_for(one, background) for name, one in named.items()}
    unit, end = _unit(named, tables, unit), max(one.training.end for one in named.values())
    times = _times(horizon, cycle, unit, end, lifetime=all(tables.values()))

    estimates = EstimateSheets(whole_number("draws", draws, 0, MOST_REPLICATES), random_state)
    survival = SurvivalSheets(times, f"time ({unit})" if unit else "time")
    averages, whom, undrawn, applied = AverageSheets(estimates), [], [], {}
    for name, curves in named.items():
        table, weights = tables[name], None
        table = table and replace(table, unit=unit)
        with prefixed(f"For {name!r}:"):
            if rows is None:
                profiles = _arm_profiles(curves, data, treatment, table)
            else:
                profiles = _given_profiles(curves, rows, table)
        if isinstance(curves, AveragedCurves):
            entries, weights = averages.add(name, curves, f"{name}: " if len(named) > 1 else "")
        else:
            entries = [estimates.place(name, curves)]
            undrawn += [one.name for one in entries[0].fits if draws and "draws" not in one.links]
        if caution := curves.tail_caution(times[-1]):
            for notes in [averages.notes] if weights else [one.notes for one in entries[0].fits]:
                notes.append(caution)
        if table and table.columns and data is None and rows is None:
            notify(
                f"The life table is matched by {listing(table.columns)}, so the workbook has only "
                "relative survival. For survival from all causes, give data= or rows=."
            )
        elif table:
            applied[name] = tables[name]
        for profile in profiles:
            own = {one.name: one.serving(profile.row) for one in entries}
            survival.add(own, profile, table if name in applied else None, weights)
            whom.append(_whom(profile, curves))
        curves.warn_of_lifetime(times)

    fits = estimates.placed
    if undrawn:
        notify(f"The workbook has no draws for {listing(undrawn)}. Its sheet 'Models' says why.")
    sheets = [_models_sheet(fits), averages.weights, *survival.sheets(), *estimates.sheets()]
    sheets = [one for one in (*sheets, averages.draws) if one.rows]
    roles = [one.training.roles for one in named.values()]
    evidence = [one.external.sentence(one.when) for one in roles if one.external]
    facts = {
        "Time": f"Times are in {unit or 'the unit of the time column'}, and a cycle lasts "
        f"{times[1]:.6g}. Follow-up ends at {end:.4g}; after that the curves are extrapolated.",
        "Subjects": _subjects(list(dict.fromkeys(filter(None, whom))), typical=rows is None),
        "Other deaths": _other_deaths(named, applied, pooled=data is not None),
        "Evidence": " ".join(dict.fromkeys(evidence)),
        "Average": " ".join(averages.notes),
    }
    shown = survival.overall if survival.overall.columns else survival.relative
    beside = estimates.parameters if estimates.parameters.rows else shown.sheet
    chart = Chart(shown.sheet, shown.leading[:_MOST_CHARTED], beside)
    write_workbook(path, [_read_me(sheets, fits, facts), *sheets], chart)


def _named(models: Any) -> dict[str, FittedCurves]:
    """The models' curves by name. A name that is taken gets a number."""
    if isinstance(models, Comparison):
        if others := [name for name, one in models.items() if not isinstance(one, Predictions)]:
            notify(f"The workbook leaves out {listing(others)}, which curemix did not fit.")
        models = {name: one for name, one in models.items() if name not in others}
    if isinstance(models, Mapping):
        pairs = [(str(name), curves_of(one)) for name, one in models.items()]
    else:
        listed = map(curves_of, models if isinstance(models, list | tuple) else [models])
        pairs = [(_name(one), one) for one in listed]
    named: dict[str, FittedCurves] = {}
    for name, curves in pairs:
        curves.require_two_states(
            "Competing events have no workbook. Export their .models_ instead."
        )
        names = (name, *(f"{name} ({k})" for k in range(2, len(pairs) + 2)))
        named[next(one for one in names if one not in named)] = curves
    if not named:
        raise InputError("There is no model to export.")
    return named


def _name(curves: FittedCurves) -> str:
    if isinstance(curves, AveragedCurves):
        return "average"
    parts = curves.members[0].curves
    return f"{parts.latency.baseline.name} {parts.structure.name if curves.has_cure else 'no cure'}"


def _unit(
    named: dict[str, FittedCurves], tables: dict[str, MatchedTable | None], given: str | None
) -> str | None:
    units = {*filter(None, [given, *(table.unit for table in tables.values() if table)])}
    if given is None:
        units |= {unit for one in named.values() if (unit := one.training.roles.time_unit)}
    if len(units) > 1:
        raise InputError(f"A workbook has one unit of time, not {listing(sorted(units))}.")
    return next(iter(units), None)


def _times(horizon: Any, cycle: Any, unit: str | None, end: float, *, lifetime: bool) -> Floats:
    year = 1 / years_in(unit or "years")
    if horizon is None:
        horizon = _HORIZON_YEARS * year if lifetime else _HORIZON_FOLLOW_UPS * end
    horizon = one_number(horizon, "horizon", positive=True)
    if cycle is None:
        cycle = year / 12 if unit and horizon >= 2 * year else 10.0 ** floor(log10(horizon / 50))
    cycle = one_number(cycle, "cycle", positive=True)
    if (count := ceil(horizon / cycle - 1e-6)) > _MOST_CYCLES or cycle > horizon:
        raise InputError(
            f"A horizon of {horizon:g} must hold from 1 to {_MOST_CYCLES:,} cycles of {cycle:g}. "
            "Both are in the unit of the time column."
        )
    return np.arange(count + 1) * float(cycle)


def _given_profiles(curves: FittedCurves, rows: Any, table: MatchedTable | None) -> list[Profile]:
    frame = as_frame(rows)
    if not 0 < len(frame) <= _MOST_CURVES:
        raise InputError(
            f"rows= gives a curve for each row, from 1 to {_MOST_CURVES}, not {len(frame):,}. For "
            "a curve an arm, give the table as data=, with treatment=."
        )
    if frame.index.has_duplicates:
        frame = frame.reset_index(drop=True)
    lacking = Predictions.of(curves).predict_cure(frame).isna().to_numpy()
    if table is not None:
        lacking = lacking | table.expected_survival(frame, 0).isna().to_numpy()[:, 0]
    if lacking.any():
        raise InputError(f"In rows=, row {listing(frame.index[lacking])} has a missing value.")
    labels = [label if isinstance(label, str) else f"row {label}" for label in frame.index]
    each = [frame[k : k + 1] for k in range(len(frame))]
    return [Profile(label, row, row, np.ones(1)) for label, row in zip(labels, each, strict=True)]


def _arm_profiles(
    curves: FittedCurves, data: Any, treatment: str | None, table: MatchedTable | None
) -> list[Profile]:
    """The typical subject under each treatment; by default, each level of the first category."""
    levels = levels_of(curves)
    if treatment is None:
        treatment = next((name for name in levels if len(levels[name]) <= _MOST_CURVES), None)
    treatment = treatment if treatment in curves.columns else None
    arms, weights = [None] if treatment is None else levels.get(treatment), np.ones(1)
    cohort = pd.DataFrame(index=[0])
    if data is not None:
        asked = arms if treatment else None
        matched = table.columns if table else []
        sample, arms, _ = subjects_and_arms(curves, data, treatment, asked, None, True, {}, matched)
        cohort, weights = sample.frame, sample.outcome.weights
    if arms is None:
        raise InputError(f"Give data= or rows=, to say which values of {treatment!r} to take.")
    try:
        typical = typical_subject(curves)
    except InputError:
        raise InputError("The model has no record of a typical subject. Give rows=.") from None
    profiles = []
    for arm in arms:
        values = typical | ({treatment: arm} if treatment else {})
        row = pd.DataFrame({name: [value] for name, value in values.items()}, index=[0])
        label = f"{treatment} = {arm}" if treatment else ""
        profiles.append(Profile(label, row, cohort.assign(**values), weights))
    return profiles


def _whom(profile: Profile, curves: FittedCurves) -> str:
    """A profile's covariates, in words."""
    given = {name: profile.row[name].iloc[0] for name in curves.columns_read if name in profile.row}
    said = ", ".join(
        f"{name} = {value:.6g}" if isinstance(value, float) else f"{name} = {value}"
        for name, value in given.items()
    )
    return said if profile.label in said or not said else f"{profile.label} ({said})"


def _models_sheet(fits: list[Placed]) -> Sheet:
    sheet = Sheet(
        "Models",
        "A row for each fit: how well it fits, links to its numbers, its formula, and any warning. "
        "Arms that were fitted apart have a row each, and their AICs add up.",
        [
            *("model", "k", "log-likelihood", "AIC", "BIC", "cure fraction", *_LINKED),
            *("description", "latency slopes", "formula", "notes"),
        ],
    )
    for one in fits:
        model, formula = one.model, in_words(one.model)
        why = "A parameter is beyond a spreadsheet's range" if formula else "It has no formula"
        values = [] if one.is_live else [f"{why}, so its survival is given as values."]
        sheet.add(
            one.name,
            *(model.n_parameters_, model.log_likelihood_, model.aic_, model.bic_),
            model.cure_fraction_ if model.has_cure else None,
            *map(one.links.get, _LINKED),
            model.description,
            _RATIOS[model.baseline.ratio] if model.curves.latency.slopes.size else None,
            formula if one.is_live else None,
            " ".join([*values, *one.notes]),
        )
    return sheet


def _read_me(sheets: list[Sheet], fits: list[Placed], facts: dict[str, str]) -> Sheet:
    page, models = Sheet("Read me", "", ["topic", "what to know"], 0), [one.model for one in fits]
    for sheet in sheets:
        page.add(Hyperlink(sheet.name, sheet.address(1, 0)), sheet.about)
    topics = dict(facts)
    topics["Tail"] = (
        "The formulas, covariances and parameter draws take each family's tail as true. They "
        "leave out the doubt about events after follow-up that curemix's own intervals have under "
        "tail='auto', and may be far too narrow there. Compare several models, or use an average."
    )
    topics["Sorting"] = "Formulas find their numbers by position, so sort only a copy of a sheet."
    topics["Scale"] = (
        "Each linear predictor is its constant plus slopes times covariates, in their own units "
        "and not centred. The latency's Intercept and slopes make the family's first predictor. "
        "Its other terms are on the scale that they name, such as log(shape). Logs are natural."
    )
    incidences = (one.curves.incidence for one in models)
    if links := dict.fromkeys(one.link for one in incidences if one.is_linear):
        cures = " or ".join(f"{LINKS[one].cure.format('predictor')} ({one})" for one in links)
        topics["Signs"] = (
            "A positive incidence coefficient means more likely uncured, the reverse of R's "
            f"flexsurvcure: cure = {cures}. Models gives the sign of each latency's slopes."
        )
    if any(one.knots_ for one in models):
        topics["Splines"] = (
            "The parameters are the spline's level at the median knot, and the logs of its slopes, "
            "so that no draw lets survival rise. Workings turns them into flexsurv's gamma0, "
            "gamma1, ... by constants that the knots fix."
        )
    if not all(one.is_live for one in fits):
        topics["Values"] = "A column marked (values) does not move with the parameters."
    if count := sum(bool(one.notes) for one in fits):
        topics["Warnings"] = f"See the notes in Models, for {count} of the {len(fits)} fits."
    topics["Source"] = f"curemix {curemix.__version__}"
    page.rows += [(topic, text) for topic in topics for text in wrap(topics[topic], _LONGEST_TEXT)]
    return page


def _subjects(whom: list[str], *, typical: bool) -> str:
    if not whom:
        return "The models have no covariates."
    text = f"The curves are for: {'; '.join(whom)}."
    if typical and any(one.count(" = ") > 1 for one in whom):
        text += (
            " Covariates other than the arm are at their means or commonest levels, so these are "
            "curves of a typical subject, and not averages over the subjects."
        )
    return text


def _other_deaths(named: dict[str, FittedCurves], applied: dict[str, Any], *, pooled: bool) -> str:
    """``applied`` has the life table of each model whose curves are of survival from all causes."""
    sentences, others = [], [name for name in named if name not in applied]
    if applied:
        used = "; and ".join(dict.fromkeys(map(str, applied.values())))
        mean = (
            " Expected survival is the mean over the subjects in the data, except that a column "
            "which is also a covariate has the curve's own value."
        )
        sentences.append(f"They come from {used}.{mean if pooled else ''}")
    if relative := [name for name in others if named[name].training.is_relative]:
        sentences.append(
            f"For {listing(relative)} there is only relative survival, which is not the proportion "
            "alive. Multiply it by the general population's survival before you use it."
        )
    if plain := [name for name in others if name not in relative]:
        sentences.append(f"No life table is applied for {listing(plain)}, so survivors never age.")
    return " ".join(sentences)

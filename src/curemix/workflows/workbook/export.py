"""`export`: which models, subjects and times go in a workbook, and what it says of them."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from math import ceil, floor, log10
from pathlib import Path
from textwrap import wrap
from typing import Any

import numpy as np

import curemix
from curemix.arrays import Floats
from curemix.data.columns import years_in
from curemix.data.life_table import MatchedTable
from curemix.errors import InputError, listing, notify, prefixed, unknown, whole_number
from curemix.inference.bootstrap import MOST_REPLICATES
from curemix.inference.life_years import discount_rate
from curemix.inference.means import levels_of
from curemix.inference.quantities import life_table_for, unit_of_times
from curemix.likelihood.incidence import LINKS
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.partitioned import PartitionedCurves
from curemix.models.prediction import Predictions, curves_of
from curemix.models.request import one_number
from curemix.validation.comparison import Comparison
from curemix.workflows.workbook.estimates import EstimateSheets, endpoints_of
from curemix.workflows.workbook.population import MOST_CURVES, by_arm, named_rows
from curemix.workflows.workbook.results import Results
from curemix.workflows.workbook.sheets import Inputs, Sheet, write_workbook
from curemix.workflows.workbook.survival import Exported, LiveSheets
from curemix.writing import require_writable

# The default horizon: in years with a life table, and otherwise as a multiple of follow-up.
_HORIZON_YEARS, _HORIZON_FOLLOW_UPS = 50, 3
# With more cycles, a workbook is slow to open and to recalculate.
_MOST_CYCLES = 50_000
# The most characters in a cell of prose. Excel's highest row shows little more.
_LONGEST_TEXT = 1500
_TAIL = (
    "The formulas, covariances and parameter draws take each family's tail as true. They leave "
    "out the doubt about events after follow-up that curemix's own intervals have under "
    "tail='auto', and may be far too narrow there. Compare several models, or use an average. "
)


def export(
    models: Any,
    path: str | os.PathLike[str],
    data: Any = None,
    treatment: str | None = None,
    *,
    rows: Any = None,
    horizon: float | None = None,
    cycle: float | None = None,
    discount: float = 0.0,
    utilities: Mapping[str, float] | None = None,
    draws: int = 1000,
    random_state: int | None = 0,
    reference: Any = None,
    background: MatchedTable | None = None,
    unit: str | None = None,
) -> None:
    """Write an Excel workbook with survival by cycle, life-years and QALYs in live formulas.

    The reader can change the model, the draw, the waning, the cure time and the mortality ratio.
    It has each fit's parameters, knots, covariance and Cholesky factor. A model with no formula,
    such as Cox's or a learner, has its survival as fixed values, which are marked so.

    Parameters
    ----------
    models : CureModel, an average, the result of `assume` or `partition`, or several
        Several are a list, a dict or a comparison, and their curves stand side by side.
    path : str or Path
    data : DataFrame, optional
        The population, whose mean each curve is. Without it, they are a typical subject's.
    treatment : str, optional
        There is a curve for each of its values. By default it is that of `assume`, or else the
        first covariate that is a category.
    rows : DataFrame, optional
        In place of ``data`` and ``treatment``: a curve for each of these rows.
    horizon, cycle : float, optional
        In the unit of the time column. By default, months up to 50 years with a life table, and
        otherwise up to three times the follow-up.
    draws : int
        For each of the ``models``, the same as `draws` gives with this ``random_state``.
    discount, utilities, reference, background, unit : optional
        As in `life_years`.
    """
    if Path(require_writable(path)).suffix.lower() != ".xlsx":
        raise InputError(f"A workbook's name must end in .xlsx, unlike {str(path)!r}.")
    if rows is not None and not (data is None and treatment is None):
        raise InputError("Give rows= for a curve a row, or data= and treatment=; not both.")
    named = _named(models)
    tables = {name: one.training.background for name, one in named.items()}
    if background is not None:
        tables = {name: life_table_for(one, background) for name, one in named.items()}
    units = {unit or one.training.roles.time_unit for one in named.values()}
    if len(units := {*units, *(one.unit for one in tables.values() if one)} - {None}) > 1:
        raise InputError(f"A workbook has one unit of time, not {listing(sorted(units, key=str))}.")
    unit, end = next(iter(units), None), max(one.training.end for one in named.values())
    if (rate := discount_rate(discount)) or utilities is not None:
        unit = unit_of_times(next(iter(named.values())), None, unit)
    times = _times(horizon, cycle, unit, end, lifetime=all(tables.values()))
    tables = {name: table and replace(table, unit=unit) for name, table in tables.items()}
    each = _exported(named, tables, data, rows, treatment, reference)

    estimates = EstimateSheets(whole_number("draws", draws, 0, MOST_REPLICATES), random_state)
    for one in each:
        for endpoint in one.endpoints:
            estimates.place(endpoint)
        one.curves.warn_of_lifetime(times)
    if undrawn := _said(each, lambda one: [estimates.draw(one.curves, one.endpoints)]):
        notify(f"The workbook lacks draws. {undrawn}")
    inputs = Inputs()
    results = Results(times, unit, rate, utilities, inputs)
    # Models that are alike in their assumptions and life table share the cells of those.
    are_alike = all(one.setting == each[0].setting for one in each)
    live = LiveSheets(results.time, times, inputs, estimates)
    for one in each:
        results.add(one, [] if one.obstacle else live.formulas(one, "" if are_alike else one.name))

    facts = {
        "Time": f"Times are in {unit or 'the unit of the time column'}, and a cycle lasts "
        f"{times[1]:.6g}. Follow-up ends at {end:.4g}; after that the curves are extrapolated.",
        "Subjects": _said(each, lambda one: [_whom(one, data)] * (rows is None)),
        "Other deaths": _said(each, lambda one: [_other_deaths(one)]),
        "Assumptions as exported": _said(each, lambda one: list(one.curves.statements())),
        "Fixed values": _said(each, lambda one: [one.obstacle]),
        "No draws": undrawn,
        "Warnings": _said(each, lambda one: one.curves.cautions()),
        "Tail": _TAIL + _said(each, lambda one: [one.curves.tail_caution(times[-1])]),
    }
    sheets = [inputs, results.sums, results.survival, results.cycles]
    sheets = [one for one in (*sheets, *estimates.sheets(), *live.sheets()) if one.rows]
    fits = [fit for one in each for fit in one.curves.members]
    write_workbook(path, [_read_me(sheets, fits, facts), *sheets])


def _named(models: Any) -> dict[str, FittedCurves]:
    """The models' curves by name. A name that is taken gets a number."""
    if isinstance(models, Comparison):
        if others := [name for name, one in models.items() if not isinstance(one, Predictions)]:
            notify(f"The workbook leaves out {listing(others)}, which curemix did not fit.")
        models = {name: one for name, one in models.items() if name not in others}
    if isinstance(models, Mapping):
        pairs = [(str(name), curves_of(one)) for name, one in models.items()]
    else:
        listed = list(map(curves_of, models if isinstance(models, list | tuple) else [models]))
        pairs = [(_name(one, "model" * (len(listed) > 1)), one) for one in listed]
    named: dict[str, FittedCurves] = {}
    for name, curves in pairs:
        if not isinstance(curves, PartitionedCurves):
            curves.require_two_states("Competing events have no workbook. Export their .models_.")
        names = (name, *(f"{name} ({k})" for k in range(2, len(pairs) + 2)))
        named[next(one for one in names if one not in named)] = curves
    if not named:
        raise InputError("There is no model to export.")
    return named


def _name(curves: FittedCurves, otherwise: str) -> str:
    """Not "average", since the reader may choose one of its models."""
    if curves.alternatives() or isinstance(curves, PartitionedCurves):
        return otherwise
    parts = curves.members[0].curves
    has_cure = curves.members[0].has_cure
    return f"{parts.latency.baseline.name} {parts.structure.name if has_cure else 'no cure'}"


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
    return np.append(np.arange(count) * cycle, horizon)


def _exported(
    named: dict[str, FittedCurves],
    tables: dict[str, MatchedTable | None],
    data: Any,
    rows: Any,
    treatment: str | None,
    reference: Any,
) -> list[Exported]:
    """Each model, with those whom its curves are for."""
    endpoints = {name: endpoints_of(name, one) for name, one in named.items()}
    stated = [own for ends in endpoints.values() for one in ends for own in one.stated]
    columns = list({name: 0 for curves in named.values() for name in curves.columns})
    if treatment is None:
        levels = (pair for one in named.values() for pair in levels_of(one).items())
        categories = (name for name, own in levels if len(own) <= MOST_CURVES)
        treatment = next(filter(None, [*(one.treatment for one in stated), *categories]), None)
    elif treatment not in columns:
        raise unknown("covariate", treatment, columns)
    if reference is None:
        reference = next((one.control for one in stated if one.treatment == treatment), None)
    found = []
    for name, curves in named.items():
        table = tables[name]
        if table and table.columns and data is None and rows is None:
            notify(
                f"The life table is matched by {listing(table.columns)}, so the workbook has only "
                "relative survival. For survival from all causes, give data= or rows=."
            )
            table = None
        with prefixed(f"For {name!r}:" if len(named) > 1 else ""):
            if rows is not None:
                groups, treatment = named_rows(curves, rows, table), None
            else:
                groups = by_arm(curves, data, treatment, reference, table.columns if table else [])
        found.append(Exported(name, curves, endpoints[name], table, groups, treatment))
    return found


def _said(each: list[Exported], sentences: Callable[[Exported], list[str]]) -> str:
    """What holds for all the models is said once."""
    texts = {one.name: " ".join(sentences(one)) for one in each}
    if len(distinct := set(texts.values())) == 1:
        return distinct.pop()
    return " ".join(f"For {name!r}: {text}" for name, text in texts.items() if text)


def _whom(model: Exported, data: Any) -> str:
    if data is not None:
        return "Each curve is the mean over the subjects in the data, all given its arm."
    values = model.groups[0].frame.items()
    said = ", ".join(f"{name} = {one.iloc[0]}" for name, one in values if name != model.treatment)
    return said and f"The curves are of a typical subject, and not a mean: {said}."


def _other_deaths(model: Exported) -> str:
    if model.is_relative:
        return (
            "There is only relative survival, which is not the proportion alive. Multiply it by "
            "the general population's survival before you use it."
        )
    return f"They come from {model.table}." if model.table else "None: survivors never age."


def _read_me(sheets: list[Sheet], models: list[FittedModel], facts: dict[str, str]) -> Sheet:
    topics = {one.name: one.about for one in sheets} | facts
    roles = [one.training.roles for one in models]
    evidence = (one.external.sentence(one.when) for one in roles if one.external)
    topics["Evidence"] = " ".join(dict.fromkeys(evidence))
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
    topics["Source"] = f"curemix {curemix.__version__}"
    rows: Any = [[topic, text] for topic in topics for text in wrap(topics[topic], _LONGEST_TEXT)]
    return Sheet("Read me", "", ["topic", "what to know"], 0, rows=rows)

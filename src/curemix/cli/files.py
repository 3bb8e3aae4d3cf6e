"""From the user's file and typed names to a table and its outcome; and where results may go."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd

from curemix import reconstruct
from curemix.cli.options import FileOptions, LifeTableOptions, OutcomeFlags, names_in, pairs_in
from curemix.cli.terminal import warn
from curemix.data.columns import MISSING, fold, match_column, spelled_as, unit_named, years_in
from curemix.data.files.column_types import read_words
from curemix.data.files.digitised import arm_column
from curemix.data.files.follow_up_time import follow_up
from curemix.data.files.reading import EXTENSIONS, read_table
from curemix.data.formulas.parsing import columns_of, parse
from curemix.data.outcome import ROLES
from curemix.data.outcome_columns import as_values, censored_beside, is_label
from curemix.data.outliers import warn_of_far_values
from curemix.data.sample import IMPUTE, TIME_UNIT
from curemix.errors import CuremixWarning, InputError, listing
from curemix.models.curves import FittedCurves
from curemix.models.training_data import filled_and_pooled
from curemix.workflows.screening import labels_each_row, named_as_identifier
from curemix.writing import require_writable

# An output is refused under another format's extension: it would not open, and might replace data.
_KNOWN_EXTENSIONS = {*EXTENSIONS, ".html", ".curemix", ".png", ".doc"}
# What --trust takes besides columns.
_TRUSTABLE = ("all", "background", "external", "waning", "cure_time")


def check_outputs(outputs: Mapping[str, Path | None], *inputs: Path | None) -> None:
    """Refuse, before any work is done, what could not or must not be written.

    ``outputs`` are by their format's extension.
    """
    targets = set()
    for suffix, output in outputs.items():
        if output is None:
            continue
        target = require_writable(output).resolve()
        for source in (one.expanduser() for one in inputs if one and target.exists()):
            if source.exists() and target.samefile(source):
                raise InputError(
                    f"Writing {str(output)!r} would overwrite the input {str(source)!r}. "
                    "Choose another name."
                )
        if output.suffix.lower() in _KNOWN_EXTENSIONS - {suffix}:
            raise InputError(
                f"This output is a {suffix} file, so it cannot be named {str(output)!r}. "
                f"Name it {str(output.with_suffix(suffix))!r}, say."
            )
        if target in targets:
            raise InputError(f"Two outputs are both named {str(output)!r}. Give each its own name.")
        targets.add(target)


def read(path: Path, options: FileOptions, as_typed: Iterable[str] = ()) -> pd.DataFrame:
    """The table, with its rows numbered from 1 for messages."""
    frame = read_table(path, **asdict(replace(options, text=[*(options.text or ()), *as_typed])))
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def formula_columns(*formulas: str) -> list[str]:
    return list(columns_of(term for formula in formulas for term in parse(formula)))


def listed_columns(text: str, frame: pd.DataFrame) -> list[str]:
    """The columns in a list with commas, where a column's own name may hold commas too."""
    whole = {tuple(map(fold, names_in(name))): name for name in frame.columns if "," in name}
    pieces, columns = names_in(text), []
    while pieces:
        starts = (key for key in whole if tuple(map(fold, pieces[: len(key)])) == key)
        key = max(starts, key=len, default=())
        if not key and "+" in pieces[0] and fold(pieces[0]) not in map(fold, frame.columns):
            raise InputError(
                "--covariates takes names with commas between. For a formula, use fit."
            )
        columns.append(whole[key] if key else match_column(pieces[0], frame.columns))
        del pieces[: len(key) or 1]
    return columns


def respell(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Rename columns to these names, from which they may differ in case and spaces."""
    spellings: dict[str, str] = {}
    for name in names:
        column = name if name in frame.columns else match_column(name, frame.columns)
        if spellings.setdefault(column, name) != name:
            raise InputError(
                f"Column {column!r} is spelled both {spellings[column]!r} and {name!r}. Choose one."
            )
    return frame.rename(columns=spellings)


def read_external(path: Path | None, frame: pd.DataFrame, options: FileOptions) -> dict[str, Any]:
    """The argument for a fit, with its columns spelled and read as the subjects' are."""
    if path is None:
        return {}
    shared = FileOptions(decimal=options.decimal, encoding=options.encoding)
    text = {fold(name) for name in options.text or ()}
    counts = read(path, shared)
    if typed := [name for name in counts.columns if fold(name) in text]:
        counts = read(path, shared, typed)
    return {"external": counts.rename(columns=spelled_as(frame.columns))}


def rebuilt(
    curve: pd.DataFrame, at_risk: Path, events: str | None, options: FileOptions
) -> pd.DataFrame:
    """Rows from a digitised curve. ``at_risk`` names a file, or is the number at time 0."""
    if str(at_risk).isdecimal():
        counts: Any = int(str(at_risk))
    else:
        counts = read(at_risk, replace(options, sheet=None))
        counts = counts.rename(columns=spelled_as(curve.columns))
    if events is None:
        return reconstruct(curve, counts)
    if not isinstance(counts, int) and (arm := arm_column(curve, counts)):
        typed = pairs_in(events, int, "--events takes a total for each arm, as in a=120,b=95")
        return reconstruct(curve, counts, {as_held(k, curve[arm]): n for k, n in typed.items()})
    if not events.strip().isdecimal():
        raise InputError(f"--events takes one whole number; not {events!r}.")
    return reconstruct(curve, counts, int(events))


def with_outcome(
    frame: pd.DataFrame, options: OutcomeFlags, table: LifeTableOptions, dayfirst: bool | None
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The table, with any dates turned into a time, and the outcome's arguments for a fit."""
    typed = {role: getattr(options, role) for role in ROLES}
    roles = {role: match_column(n, frame.columns) for role, n in typed.items() if n is not None}
    values: dict[str, Any] = {}
    for name in ("event_value", "censored", "competing"):
        if given := as_values(getattr(options, name)):
            if "event" not in roles:
                raise InputError(f"--{name.replace('_', '-')} needs --event.")
            held = [as_held(one, frame[roles["event"]]) for one in given]
            values[name] = held[0] if name == "event_value" else held
    trust = [n if n in _TRUSTABLE else match_column(n, frame.columns) for n in options.trust or ()]
    unit, rows = options.unit or "years", frame
    if options.start is not None and options.end is not None and options.time is None:
        dates = [match_column(name, frame.columns) for name in (options.start, options.end)]
        event, value, none = roles.get("event"), values.get("event_value"), values.get("censored")
        if "competing" in values:
            events = [values.get("event_value", 1), *values["competing"]]
            none = censored_beside(frame[roles["event"]], events, none)
        ends: dict[str, Any] = {"event": event, "event_value": value, "censored": none}
        time = follow_up(frame, *dates, unit=unit, dayfirst=dayfirst, cutoff=options.cutoff, **ends)
        roles["time"] = f"{unit} from {dates[0]} to {dates[1]}"
        rows = frame.drop(columns=dates).assign(**{roles["time"]: time})
    elif options.start is not None or options.end is not None:
        raise InputError("Give both --start and --end, in place of --time.")
    elif options.cutoff is not None:
        raise InputError("--cutoff is for --start and --end.")
    elif "time" in roles and (options.unit is not None or frame[roles["time"]].dtype.kind == "m"):
        rows = _in_unit(frame, roles, unit, trust)
    if "time" not in roles or not roles.keys() & {"event", "upper"}:
        raise InputError(
            "Say which columns hold the outcome: --time (or --start and --end), and --event (or "
            f"--upper). The file has {listing(rows.columns, 20)}."
        )
    if rows[roles["time"]].dtype.kind == "M":
        raise InputError(
            f"Column {roles['time']!r} holds dates. Give two such columns as --start and --end, "
            "in place of --time."
        )
    if (background := table.matched(frame.columns, options.unit)) is not None:
        values["background"] = background
        # The date of time 0 may also be --start, whose column has just been dropped.
        rows = rows.assign(**{name: frame[name] for name in background.columns})
    return rows, {**roles, **values, "drop_missing": options.drop_missing, "trust": trust}


def _in_unit(
    frame: pd.DataFrame, roles: dict[str, str], unit: str, trust: list[str]
) -> pd.DataFrame:
    """Durations are converted to the unit, and plain numbers are said to be in it."""
    years_in(unit)
    time, converted = roles["time"], {}
    if frame[time].dtype.kind not in "iuf":
        times = [roles[role] for role in ("time", "entry", "upper") if role in roles]
        converted = {name: follow_up(frame, name, unit=unit) for name in times}
    elif unit_named(time) not in (None, unit) and {time, "background", "all"}.isdisjoint(trust):
        raise InputError(
            f"By its name column {time!r} is in {unit_named(time)}, not {unit}, and numbers are "
            f"not converted. If the name is wrong, give trust={time!r}."
        )
    frame = frame.assign(**converted)
    frame.attrs[TIME_UNIT] = unit
    return frame


def arms(frame: pd.DataFrame, treatment: str | None, reference: str | None) -> dict[str, Any]:
    """The arguments for the column of arms and for its control arm, as the table has them."""
    name = treatment and match_column(treatment, frame.columns)
    control = as_held(reference, frame[name]) if name and reference else reference
    return {"treatment": name, "reference": control}


def as_held(typed: str, column: "pd.Series[Any]") -> object:
    """What was typed, as the column holds it once read: text, a number or a truth."""
    if column.dtype.kind == "O" or is_label(typed, column):
        return typed
    try:
        number = float(typed)
    except ValueError:
        # A column of yes and no is held as truths. The added "no" makes this word such a column.
        with warnings.catch_warnings(action="ignore", category=CuremixWarning):
            truths = read_words(pd.Series([typed.strip(), "no"]), na_is_missing=True)
        return bool(truths[0]) if truths.dtype == bool else typed
    return int(number) if number.is_integer() else number


def read_new_rows(
    path: Path, options: FileOptions, model: FittedCurves, ids: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows as the model spells them, and their identifiers exactly as the file does."""
    levels = {name: known for one in _parts(model) for name, known in one.design.categories}
    # A category such as NA would be taken for a missing value.
    frame = read(path, options, [n for n in levels if not set(levels[n]).isdisjoint(MISSING)])
    try:
        rows = respell(frame, [*model.columns_read, *_path_columns(frame, model)])
    except InputError as error:
        raise InputError(f"The model needs {listing(model.columns_read, 20)}. {error}") from None
    own = dict(zip(rows.columns, frame.columns, strict=True))
    ids = [match_column(name, frame.columns) for name in ids]
    ids = list(dict.fromkeys(ids or [own[name] for name in _identifiers(rows, model)]))
    # In a small file, categories such as 01 or yes look like numbers or truths: read them as text.
    retyped = [
        name
        for name, known in levels.items()
        if rows[name].dtype.kind not in "OM" and all(isinstance(level, str) for level in known)
    ]
    if ids or retyped:
        with warnings.catch_warnings(action="ignore", category=CuremixWarning):
            frame = read(path, options, [*ids, *(own[name] for name in retyped)])
    for name, known in levels.items():
        cells = frame[own[name]].mask(rows[name].isna()) if name in retyped else rows[name]
        rows[name] = _as_known(cells, known)
    return rows, frame[ids] if ids else frame.index.to_frame(name="row")


def cautions(rows: pd.DataFrame, model: FittedCurves) -> list[str]:
    warn_of_far_values(rows, model.encoders, model.training.roles)
    notes = (one for part in _parts(model) for one in filled_and_pooled(part.design, rows))
    return list(dict.fromkeys(notes))


def labelled(results: pd.DataFrame, labels: pd.DataFrame) -> pd.DataFrame:
    """The results after their rows' identifiers, with a warning if any are empty."""
    gaps = results.index[results.isna().any(axis="columns")]
    if len(gaps):
        warn(
            f"{len(gaps):,} of {len(results):,} rows lack a value that a prediction needs, and "
            f"have empty cells. The first is row {gaps[0]}. {IMPUTE}"
        )
    return labels.loc[results.index].join(results, rsuffix="_predicted")


def _path_columns(frame: pd.DataFrame, model: FittedCurves) -> list[str]:
    """Those of the fit's subject, start and stop that the file has, in any spelling."""
    roles, present = dict(model.training.roles.columns), {fold(name) for name in frame.columns}
    names = [roles.get(role) for role in ("subject", "entry", "time") if "subject" in roles]
    return [name for name in names if name is not None and fold(name) in present]


def _parts(model: FittedCurves) -> list[Any]:
    return [part for one in model.encoders for part in one.parts]


def _identifiers(rows: pd.DataFrame, model: FittedCurves) -> list[str]:
    """Unused columns that are named as identifiers, or whose values tell the rows apart."""
    used = {*model.columns_read, *model.training.roles.names}
    if (subject := dict(model.training.roles.columns).get("subject")) in rows.columns:
        return [str(subject)]
    unused = [name for name in rows.columns if name not in used]
    return [name for name in unused if named_as_identifier(name) or labels_each_row(rows[name])]


def _as_known(cells: "pd.Series[Any]", levels: tuple[object, ...]) -> "pd.Series[Any]":
    """Respell a category that differs from just one of the model's in case and spaces alone."""
    by_key: dict[str, list[object]] = {}
    for level in levels:
        by_key.setdefault(fold(str(level)), []).append(level)
    alike = {cell: by_key.get(fold(str(cell)), []) for cell in cells.dropna().unique()}
    spellings = {cell: known[0] if len(known) == 1 else cell for cell, known in alike.items()}
    absent = [cell for cell in alike if str(cell).strip() in MISSING and not alike[cell]]
    return cells.astype(object).mask(cells.isin(absent)).map(spellings)

"""From the user's file and typed names to a table and its outcome; and where results may go."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd

from curemix.cli.options import FileOptions, OutcomeOptions, names_in
from curemix.data.column_names import fold, match_column
from curemix.data.events import as_values, censored_beside, is_label
from curemix.data.formulas.parsing import columns_of, parse
from curemix.data.outcome import ROLES
from curemix.data.sample import TIME_UNIT
from curemix.data.time_units import unit_named, years_in
from curemix.errors import CuremixWarning, InputError, listing
from curemix.io.tables.follow_up_time import follow_up
from curemix.io.tables.reading import EXTENSIONS, read_table
from curemix.io.tables.typed_files import ValueLabels
from curemix.io.tables.words import read_words
from curemix.io.writing import refuse_overwriting, require_writable

# A file under one of these names would not open, and could be the user's data.
_FORMATS = {*EXTENSIONS, ".html", ".curemix", ".png", ".doc"}
# What --trust takes besides columns.
_CHECKS = ("all", "background", "external", "waning", "cure_time")


def check_outputs(outputs: Mapping[str, Path | None], *inputs: Path) -> None:
    """Refuse, before any work is done, what could not or must not be written.

    ``outputs`` are by their format's extension.
    """
    targets = set()
    for suffix, output in outputs.items():
        if output is None:
            continue
        refuse_overwriting(output, *inputs)
        target = require_writable(output).resolve()
        if output.suffix.lower() in _FORMATS - {suffix}:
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
    renamed = frame.rename(columns=spellings)
    if labels := frame.attrs.get("value_labels"):
        renamed.attrs["value_labels"] = ValueLabels(
            {spellings.get(name, name): codes for name, codes in labels.items()}
        )
    return renamed


def with_outcome(
    frame: pd.DataFrame, options: OutcomeOptions, dayfirst: bool | None
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The table, with any dates turned into a time, and the outcome's arguments for a fit."""
    typed = {role: getattr(options, role) for role in ROLES}
    roles = {role: match_column(n, frame.columns) for role, n in typed.items() if n is not None}
    values: dict[str, Any] = {}
    for name in ("event_value", "censored", "competing"):
        if given := as_values(getattr(options, name)):
            if "event" not in roles:
                raise InputError(f"--{name.replace('_', '-')} needs --event.")
            read = [as_held(one, frame[roles["event"]]) for one in given]
            values[name] = read[0] if name == "event_value" else read
    trust = [n if n in _CHECKS else match_column(n, frame.columns) for n in options.trust or ()]
    unit = options.unit or "years"
    if options.start is not None and options.end is not None and options.time is None:
        dates = [match_column(name, frame.columns) for name in (options.start, options.end)]
        none = values.get("censored")
        if "competing" in values:
            events = [values.get("event_value", 1), *values["competing"]]
            none = censored_beside(frame[roles["event"]], events, none)
        closing: dict[str, Any] = {
            "censored": none,
            "cutoff": options.cutoff,
            "event": roles.get("event"),
            "event_value": values.get("event_value"),
        }
        time = follow_up(frame, *dates, unit=unit, dayfirst=dayfirst, **closing)
        roles["time"] = f"{unit} from {dates[0]} to {dates[1]}"
        frame = frame.drop(columns=dates).assign(**{roles["time"]: time})
    elif options.start is not None or options.end is not None:
        raise InputError("Give both --start and --end, in place of --time.")
    elif options.cutoff is not None:
        raise InputError("--cutoff is for --start and --end.")
    elif "time" in roles and (options.unit is not None or frame[roles["time"]].dtype.kind == "m"):
        frame = _in_unit(frame, roles, unit, trust)
    if "time" not in roles or not roles.keys() & {"event", "upper"}:
        raise InputError(
            "Say which columns hold the outcome: --time (or --start and --end), and --event (or "
            f"--upper). The file has {listing(frame.columns, 20)}."
        )
    if frame[roles["time"]].dtype.kind == "M":
        raise InputError(
            f"Column {roles['time']!r} holds dates. Give two such columns as --start and --end, "
            "in place of --time."
        )
    settings = {**values, "drop_missing": options.drop_missing, "trust": trust}
    return frame, roles | settings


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


def as_held(typed: str, column: "pd.Series[Any]") -> object:
    """What was typed, as the column holds it once read: text, a number or a truth."""
    if column.dtype.kind == "O" or is_label(typed, column):
        return typed
    try:
        number = float(typed)
    except ValueError:
        # Beside a plain "no", a word is read as the file's own was.
        with warnings.catch_warnings(action="ignore", category=CuremixWarning):
            truths = read_words(pd.Series([typed.strip(), "no"]), na_is_missing=True)
        return bool(truths[0]) if truths.dtype == bool else typed
    return int(number) if number.is_integer() else number

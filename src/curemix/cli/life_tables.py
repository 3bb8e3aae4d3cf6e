"""The options that add a life table, or outside counts of survivors, to a fit."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import curemix as cm
from curemix.cli.options import FileOptions, OutcomeOptions, names_in, option
from curemix.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from curemix.data.life_table import MatchedTable


@dataclass(frozen=True)
class LifeTableOptions:
    life_table: Annotated[
        str | None, option("FILE", "The general population's death rates; us is built in.")
    ] = None
    life_table_values: Annotated[
        str | None, option("NAME", "What a wide life table holds: hazard or qx.")
    ] = None
    life_table_sheet: Annotated[str | None, option("NAME", "The life table's sheet.")] = None
    age: Annotated[
        str | None, option("COLUMN", "For the life table: age at time 0, or the cohort's mean.")
    ] = None
    sex: Annotated[
        str | None, option("COLUMN", "For the life table; or male, or male=0.8,female=0.2.")
    ] = None
    year: Annotated[
        str | None, option("COLUMN", "For the life table: year or date of time 0, or one for all.")
    ] = None
    smr: Annotated[float | None, option("RATIO", "Multiplies the life table's rates.")] = None

    def matched(self, frame: "pd.DataFrame", unit: str | None) -> "MatchedTable | None":
        """The table, matched by this file's columns; None if none was asked for."""
        if self.life_table is None:
            for name in (name for name, value in vars(self).items() if value is not None):
                raise InputError(f"--{name.replace('_', '-')} is for --life-table.")
            return None
        if self.age is None:
            raise InputError("--life-table needs --age: a column, or the cohort's mean age.")
        rates = cm.datasets.load_us_rates() if self.life_table == "us" else self.life_table
        try:
            table = cm.LifeTable(rates, self.life_table_values, sheet=self.life_table_sheet)
        except InputError as error:  # --sheet is the data file's
            raise InputError(re.sub(r"\b(sheet|values)=", r"life_table_\1=", str(error))) from None
        return table.match(
            age=_source(self.age, frame),
            sex=_sex(self.sex, frame),
            year=_source(self.year, frame),
            unit=unit,
            smr=1.0 if self.smr is None else self.smr,
        )


def with_background(
    frame: "pd.DataFrame", outcome: OutcomeOptions, table: LifeTableOptions, dayfirst: bool | None
) -> "tuple[pd.DataFrame, dict[str, Any]]":
    """As `files.with_outcome`, with ``background`` among the arguments if there is a life table."""
    from curemix.cli.files import with_outcome

    rows, roles = with_outcome(frame, outcome, dayfirst)
    if (background := table.matched(frame, outcome.unit)) is None:
        return rows, roles
    # The date of time 0 may also be --start, which that has turned into a time.
    rows = rows.assign(**{name: frame[name] for name in background.columns})
    return rows, roles | {"background": background}


def _source(typed: str | None, frame: "pd.DataFrame") -> Any:
    """A number or a date for everyone, or else a column."""
    from curemix.data.columns import match_column

    if typed is None or typed in frame.columns or re.fullmatch(r"\d{4}-\d\d-\d\d", typed):
        return typed
    try:
        return float(typed)
    except ValueError:
        return match_column(typed, frame.columns)


def _sex(typed: str | None, frame: "pd.DataFrame") -> Any:
    """Shares, one sex for everyone, or a column."""
    from curemix.data.life_table import is_sex

    if typed and "=" in typed:
        return _shares(typed)
    return typed if is_sex(typed) else _source(typed, frame)


def _shares(typed: str) -> dict[str, float]:
    pairs = [one.partition("=") for one in names_in(typed)]
    try:
        return {name.strip(): float(share) for name, _, share in pairs}
    except ValueError:
        raise InputError(f"--sex takes shares as in male=0.8,female=0.2, not {typed!r}.") from None


ExternalFile = Annotated[
    Path | None,
    option("FILE", "Outside counts: start, stop, at_risk, survivors, and their covariates."),
]


def with_external(path: Path | None, frame: "pd.DataFrame", reading: FileOptions) -> dict[str, Any]:
    """The argument for a fit, with its columns spelled and read as the subjects' are."""
    from curemix.cli import files
    from curemix.data.columns import fold, spelled_as

    if path is None:
        return {}
    shared = FileOptions(decimal=reading.decimal, encoding=reading.encoding)
    text = {fold(name) for name in reading.text or ()}
    counts = files.read(path, shared)
    if typed := [name for name in counts.columns if fold(name) in text]:
        counts = files.read(path, shared, typed)
    return {"external": counts.rename(columns=spelled_as(frame.columns))}

"""The flags that several commands share, and the reading of their values as typed.

A flag is a parameter of a command, or a field of a dataclass that the command takes, whose default
comes from `curemix.options.option`. The model's and the outcome's are declared in that module.
"""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, fields, make_dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from typer import Argument

import curemix as cm
from curemix.cli.terminal import progress_bar
from curemix.errors import InputError
from curemix.options import Options, OutcomeOptions, column, option, repeated

T = TypeVar("T")
DataFile = Annotated[
    Path, Argument(metavar="FILE", help="CSV, TSV, Excel, Parquet, SAS, Stata or SPSS.")
]
# The model's options by name, for a command that takes only one or two of them.
MODEL: dict[str, Any] = {one.name: one for one in fields(Options)}
EXTERNAL = option("FILE", "Outside counts: start, stop, at_risk, survivors, and their covariates.")


def output_file(metavar: str, text: str) -> Any:
    return option(metavar, text, flags=["-o", "--output"])


def model_options_but(*left_out: str) -> Any:
    """A dataclass with the fields of `Options`, other than these."""
    kept = [(name, one.type, copy(one)) for name, one in MODEL.items() if name not in left_out]
    return make_dataclass("SomeOptions", kept, eq=False, repr=False)


def _outcome_keywords() -> Any:
    """A dataclass with those of `OutcomeOptions` that are annotated as flags."""
    hints = {name: get_args(hint) for name, hint in OutcomeOptions.__annotations__.items()}
    kept: Any = [(name, *parts) for name, parts in hints.items() if parts]
    return make_dataclass("OutcomeKeywords", kept, eq=False, repr=False)


@dataclass
class OutcomeFlags(_outcome_keywords()):  # type: ignore[misc]
    """The outcome's keywords, and the flags that the command alone has for the outcome."""

    competing: list[str] | None = repeated("VALUE", "A competing event, such as death.")
    start: str | None = column("With --end, dates in place of --time.")
    end: str | None = column("Date of the event or of censoring.")
    cutoff: str | None = option("DATE", "Ends follow-up where --end is empty.")
    unit: str | None = option(
        "NAME", "Of time: years (the default for dates), months, weeks, days."
    )


@dataclass
class LifeTableOptions:
    """The flags that choose a life table, and match it to the subjects."""

    life_table: str | None = option("FILE", "The general population's death rates; us is built in.")
    life_table_values: str | None = option("NAME", "What a wide life table holds: hazard or qx.")
    life_table_sheet: str | None = option("NAME", "The life table's sheet.")
    age: str | None = column("For the life table: age at time 0, or the cohort's mean.")
    sex: str | None = column("For the life table; or male, or male=0.8,female=0.2.")
    year: str | None = column("For the life table: year or date of time 0, or one for all.")
    smr: str | None = option("RATIO", "Multiplies the life table's rates; or a column of ratios.")
    on: list[str] | None = repeated("COLUMN", "Also divides the life table, as a region does.")

    @property
    def file(self) -> Path | None:
        return None if self.life_table in (None, "us") else Path(str(self.life_table))

    def matched(self, columns: Collection[str], unit: str | None) -> Any:
        """The table, matched by the data's columns; None if none was asked for."""
        from curemix.data.columns import match_column

        if self.life_table is None:
            for name in (name for name, value in vars(self).items() if value is not None):
                raise InputError(f"--{name.replace('_', '-')} is for --life-table.")
            return None
        if self.age is None:
            raise InputError("--life-table needs --age: a column, or the cohort's mean age.")
        rates = self.file or cm.datasets.load_us_rates()
        try:
            table = cm.LifeTable(rates, self.life_table_values, sheet=self.life_table_sheet)
        except InputError as error:
            # The advice must not name --sheet, which is that of the data file.
            raise InputError(re.sub(r"\b(sheet|values)=", r"life_table_\1=", str(error))) from None
        return table.match(
            age=_source(self.age, columns),
            sex=_sex(self.sex, columns),
            year=_source(self.year, columns),
            unit=unit,
            smr=1.0 if self.smr is None else _source(self.smr, columns),
            on=[match_column(name, columns) for name in self.on or ()],
        )


@dataclass
class FileOptions:
    sheet: str | None = option("NAME", "A workbook's sheet, by name or number.")
    decimal: str | None = option("MARK", "The decimal mark: . or ,")
    dayfirst: bool | None = option(
        None, "How to read 03/04/2020.", flags=["--dayfirst/--monthfirst"]
    )
    encoding: str | None = option("NAME", "Of a text file, such as cp1250.")
    text: list[str] | None = repeated("COLUMN", "Keep this column as typed.")


@dataclass
class CurveOptions:
    """The flags for a digitised Kaplan–Meier curve."""

    at_risk: Path | None = option(
        "FILE", "Numbers at risk, or the first. The data are then a curve."
    )
    events: str | None = option("N", "The curve's published total of events, or a=120,b=95 by arm.")
    rows: Path | None = option("FILE", "Write the rows rebuilt from it, as CSV.")


@dataclass
class WorkbookOptions:
    workbook: Path | None = option("FILE", "Write an .xlsx file, with survival in live formulas.")
    draws: int = option("N", "Of the parameters, in the workbook.", 1000, min=0)
    cycle: float | None = option("TIME", "In the workbook. Default: a month.")


@dataclass
class Workers:
    jobs: int = option("N", "Processes to use; -1 is one a core.", -1)
    scheduler: str | None = option("ADDRESS", "Run on this Dask cluster.")

    def __post_init__(self) -> None:
        if self.jobs == 0:
            raise InputError("--jobs is a number of processes, or -1 for one a core; not 0.")

    @contextmanager
    def running(self, title: str) -> Iterator[dict[str, Any]]:
        """Join any cluster and show progress. Yields the arguments that a long job takes."""
        with cm.cluster(self.scheduler), progress_bar(title) as progress:
            yield {"n_jobs": self.jobs, "progress": progress}


def names_in(text: str) -> list[str]:
    """A list with commas. A name that holds a comma goes in double quotes."""
    cells = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [])
    return [cell.strip() for cell in cells if cell.strip()]


def numbers_in(text: str, flag: str, kind: Callable[[str], T]) -> list[T]:
    try:
        return list(dict.fromkeys(kind(cell) for cell in text.split(",")))
    except ValueError:
        whole = "whole " if kind is int else ""
        raise InputError(
            f"{flag} takes {whole}numbers with commas between, not {text!r}."
        ) from None


def pairs_in(text: str, kind: Callable[[str], T], usage: str) -> dict[str, T]:
    """A list such as ``a=1,b=2``. ``usage`` opens the message that refuses anything else."""
    pairs = (cell.rsplit("=", 1) for cell in names_in(text))
    try:
        return {name.strip(): kind(value) for name, value in pairs}
    except ValueError:
        raise InputError(f"{usage}; not {text!r}.") from None


def number_or_column(typed: str, columns: Iterable[str]) -> float | str:
    from curemix.data.columns import match_column

    try:
        return float(typed)
    except ValueError:
        return match_column(typed, columns)


def model_keywords(typed: Any) -> dict[str, Any]:
    """The model's options as Python takes them. All but two are passed on as they were typed."""
    prior = distribution(typed.cure_prior, "--cure-prior")
    return {**vars(typed), "structure": _structure(typed.structure), "cure_prior": prior}


def _structure(text: str) -> Any:
    try:
        phi = float(text)
    except ValueError:
        return text
    return cm.Transformation(phi)


def distribution(text: str | None, flag: str) -> Any:
    """A number, or a distribution of scipy.stats as Python would call it."""
    if text is None:
        return None
    from scipy import stats

    name, _, arguments = text.strip().lower().removesuffix(")").partition("(")
    try:
        if not arguments:
            return float(name)
        return getattr(stats, name.strip())(*map(float, arguments.split(",")))
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            f"{flag} takes a distribution by its name in SciPy, such as 'beta(8, 12)', or for a "
            f"prior a number; not {text!r}."
        ) from None


def _source(typed: str | None, columns: Collection[str]) -> Any:
    """A number or a date for everyone, or else a column."""
    if typed is None or typed in columns or re.fullmatch(r"\d{4}-\d\d-\d\d", typed):
        return typed
    return number_or_column(typed, columns)


def _sex(typed: str | None, columns: Collection[str]) -> Any:
    """Shares, one sex for everyone, or a column."""
    from curemix.data.life_table import is_sex

    if typed and "=" in typed:
        return pairs_in(typed, float, "--sex takes shares as in male=0.8,female=0.2")
    return typed if is_sex(typed) else _source(typed, columns)

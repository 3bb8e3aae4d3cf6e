"""The options that several commands share, each declared once, and their values as typed."""

import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

import curemix as cm
from curemix.cli.terminal import progress_bar
from curemix.errors import InputError

T = TypeVar("T")


def option(metavar: str, text: str, *flags: str, **settings: Any) -> Any:
    return Option(*flags, metavar=metavar, help=text, **settings)


def column(text: str) -> Any:
    return option("COLUMN", text)


DataFile = Annotated[
    Path, Argument(metavar="FILE", help="CSV, TSV, Excel, Parquet, SAS, Stata or SPSS.")
]
Seed = Annotated[int, option("N", "The same seed gives the same result.", min=0)]
Structure = Annotated[
    str, option("NAME", "mixture, promotion, none (no cure), or a number: the φ between them.")
]
Reference = Annotated[
    str | None, option("VALUE", "The control arm. Default: one named so, or else the first.")
]
Shape = Annotated[str, option("FORMULA", "Covariates for a parametric baseline's shape.")]
Tail = Annotated[
    str, option("NAME", "After follow-up: auto, or state zero, exponential or family.")
]
CurePrior = Annotated[
    str | None, option("PRIOR", "On the cure fraction, as in 'beta(8, 12)'. A number fixes it.")
]
NoEventsAfter = Annotated[
    float | None, option("TIME", "After it the event cannot happen, as at a contract's term.")
]
Rounding = Annotated[
    str, option("NAME", "How times were rounded: auto, down, nearest, up or none.")
]
Missing = Annotated[str, option("NAME", "For a row that lacks a covariate: drop or impute.")]
MinFrequency = Annotated[
    int | None, option("N", "Pool new levels, and those with fewer subjects than this.", min=1)
]
Training = Annotated[str, option("NAME", "How a learner is trained: likelihood or imputation.")]
CsvOutput = Annotated[
    Path | None, option("FILE", "Write the CSV here, not to standard output.", "-o", "--output")
]
BASELINES = (
    "cox, aft, exponential, weibull, lognormal, loglogistic, gamma, gengamma, gompertz or spline. "
    "A spline may name its scale (hazard, odds or normal) and 1 to 3 knots, as spline-odds-2."
)


@dataclass(frozen=True)
class OutcomeOptions:
    time: Annotated[str | None, column("Time of the event or of censoring.")] = None
    event: Annotated[str | None, column("1 or yes for an event, 0 or no if censored.")] = None
    event_value: Annotated[
        str | None, option("VALUE", "The value or label that marks an event, if not plainly 1.")
    ] = None
    competing: Annotated[
        list[str] | None,
        option("VALUE", "A competing event, such as death. May be repeated."),
    ] = None
    censored: Annotated[
        list[str] | None,
        option("VALUE", "A value that means no event, if there are several. May be repeated."),
    ] = None
    start: Annotated[str | None, column("With --end, dates in place of --time.")] = None
    end: Annotated[str | None, column("Date of the event or of censoring.")] = None
    cutoff: Annotated[str | None, option("DATE", "Ends follow-up where --end is empty.")] = None
    unit: Annotated[
        str | None, option("NAME", "Of time: years (the default for dates), months, weeks, days.")
    ] = None
    entry: Annotated[str | None, column("Time of late entry.")] = None
    upper: Annotated[
        str | None, column("End of the interval that --time starts; empty if censored.")
    ] = None
    expected_hazard: Annotated[
        str | None, column("Background hazard at exit, per unit of --time: relative survival.")
    ] = None
    weights: Annotated[str | None, column("Frequency weights: the subjects in each row.")] = None
    sampling_weights: Annotated[str | None, column("Survey or propensity weights.")] = None
    subject: Annotated[
        str | None, column("Subject ID, for start-stop rows from --entry to --time.")
    ] = None
    cluster: Annotated[
        str | None, column("Groups, such as centres, whose subjects are not independent.")
    ] = None
    drop_missing: Annotated[
        bool, Option("--drop-missing", help="Allow over 10% of rows to be lost to missing values.")
    ] = False
    trust: Annotated[
        list[str] | None, column("Accept this column's outliers; or all. May be repeated.")
    ] = None


@dataclass(frozen=True)
class FileOptions:
    sheet: Annotated[str | None, option("NAME", "A workbook's sheet, by name or number.")] = None
    decimal: Annotated[str | None, option("MARK", "The decimal mark: . or ,")] = None
    dayfirst: Annotated[
        bool | None, Option("--dayfirst/--monthfirst", help="How to read 03/04/2020.")
    ] = None
    encoding: Annotated[str | None, option("NAME", "Of a text file, such as cp1250.")] = None
    text: Annotated[list[str] | None, column("Keep this column as typed. May be repeated.")] = None


@dataclass(frozen=True)
class Workers:
    jobs: Annotated[int, option("N", "Processes to use; -1 is one a core.")] = -1
    scheduler: Annotated[str | None, option("ADDRESS", "Run on this Dask cluster.")] = None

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


def structure_of(text: str) -> Any:
    try:
        phi = float(text)
    except ValueError:
        return text
    return cm.Transformation(phi)


def prior_of(text: str | None) -> Any:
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
            f"--cure-prior takes a number, such as 0.4, or a distribution, such as 'beta(8, 12)'; "
            f"not {text!r}."
        ) from None


@dataclass(frozen=True)
class WorkbookOptions:
    workbook: Annotated[
        Path | None, option("FILE", "Write an .xlsx file, with survival in live formulas.")
    ] = None
    draws: Annotated[int, option("N", "Of the parameters, in the workbook.", min=0)] = 1000
    cycle: Annotated[float | None, option("TIME", "In the workbook. Default: a month.")] = None

"""``curemix extrapolate``."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context

import curemix as cm
from curemix.cli import memos, options
from curemix.cli.life_tables import ExternalFile, LifeTableOptions, with_background, with_external
from curemix.cli.options import (
    FileOptions,
    OutcomeOptions,
    WorkbookOptions,
    Workers,
    column,
    option,
)
from curemix.cli.terminal import say, show, wrote
from curemix.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_NO_TABLE = (
    "A lifetime projection needs a life table, or the survivors would never age. Give --life-table "
    "FILE (or us), with --age, --sex and --year: columns, or values for the cohort, as in --age 57 "
    "--sex male=0.8,female=0.2 --year 2000."
)


@dataclass(frozen=True)
class CurveOptions:
    at_risk: Annotated[
        Path | None, option("FILE", "Numbers at risk, or the first. The data are then a curve.")
    ] = None
    events: Annotated[
        str | None, option("N", "The curve's published total of events, or a=120,b=95 by arm.")
    ] = None
    rows: Annotated[Path | None, option("FILE", "Write the rows rebuilt from it, as CSV.")] = None

    def rebuilt(self, frame: "pd.DataFrame", reading: FileOptions) -> "pd.DataFrame":
        """Rows, from a table that holds either them or a curve's points."""
        from curemix.cli import files
        from curemix.data.columns import spelled_as
        from curemix.data.files.digitised import arm_column

        if self.at_risk is None:
            if self.events is not None or self.rows is not None:
                raise InputError("--events and --rows are for a digitised curve, with --at-risk.")
            return frame
        if str(self.at_risk).isdecimal():
            events = self.events and _totals(self.events, None)
            return cm.reconstruct(frame, int(str(self.at_risk)), events)
        counts = files.read(self.at_risk, replace(reading, sheet=None))
        counts = counts.rename(columns=spelled_as(frame.columns))
        if self.events is None:
            return cm.reconstruct(frame, counts)
        arm = arm_column(frame, counts)
        return cm.reconstruct(frame, counts, _totals(self.events, frame[arm] if arm else None))


def extrapolate(
    context: Context,
    file: options.DataFile,
    *,
    treatment: Annotated[str | None, column("The arms.")] = None,
    reference: options.Reference = None,
    population: LifeTableOptions,
    external: ExternalFile = None,
    curve: CurveOptions,
    horizon: Annotated[
        float | None, option("TIME", "In the unit of --time, as all times are. Default: lifetime.")
    ] = None,
    discount: Annotated[float, option("RATE", "A year.")] = 0.035,
    waning: Annotated[
        str | None, option("START,STOP", "When the treatment's effect starts to wane, and is gone.")
    ] = None,
    cure_time: Annotated[
        float | None, option("TIME", "After it, survivors die only at the life table's rates.")
    ] = None,
    times: Annotated[
        str | None, option("LIST", "For the table of survival. Default: 1 to 30 years.")
    ] = None,
    choose: Annotated[
        list[str] | None,
        option("MODEL", "Average only those named, as in 'lognormal, cure'. May be repeated."),
    ] = None,
    rounding: options.Rounding = "auto",
    output: memos.Page = None,
    book: WorkbookOptions,
    save: Annotated[Path | None, option("MODEL", "Save the average, for curemix predict.")] = None,
    seed: options.Seed = 0,
    json: memos.Json = None,
    full: memos.Full = False,
    outcome: OutcomeOptions,
    reading: FileOptions,
    workers: Workers,
) -> None:
    """Carry a trial's survival over a lifetime, and give life-years by arm."""
    from curemix.cli import files
    from curemix.data.columns import match_column
    from curemix.writing import write_csv

    table, workbook = population.life_table, book.workbook
    inputs = [file, external, curve.at_risk, None if table in (None, "us") else Path(str(table))]
    others = {".xlsx": workbook, ".csv": curve.rows, ".curemix": save}
    memos.check_outputs(output, json, *filter(None, inputs), others=others)
    typed = _typed(context)
    rebuilding = {"file", *(one.name for group in (curve, reading) for one in fields(group))}
    if table is None and (curve.rows is None or typed - rebuilding):
        raise InputError(_NO_TABLE)
    if workbook is None and typed & {"draws", "cycle"}:
        raise InputError("--draws and --cycle are for --workbook.")
    if outcome.competing:
        raise InputError("Life-years count deaths from any cause, so leave --competing out.")
    frame = curve.rebuilt(files.read(file, reading), reading)
    if curve.rows is not None:
        write_csv(frame, curve.rows)
        wrote(curve.rows)
    if rebuilt := frame.attrs.get("reconstruction"):
        if table is None:
            show(rebuilt.blocks())
            return say("Give --life-table to extrapolate these rows.")
        outcome = replace(
            outcome, time=outcome.time or rebuilt.time, event=outcome.event or "event"
        )
        treatment = treatment or rebuilt.arm
    frame, job = with_background(frame, outcome, population, reading.dayfirst)
    treatment = treatment and match_column(treatment, frame.columns)
    if reference is not None:
        job["reference"] = files.as_held(reference, frame[treatment]) if treatment else reference
    job |= with_external(external, frame, reading) | {
        "treatment": treatment,
        "horizon": horizon,
        "discount": discount,
        "waning": None if waning is None else _span(waning),
        "cure_time": cure_time,
        "choose": choose,
        "rounding": rounding,
        "times": None if times is None else options.numbers_in(times, "--times", float),
    }
    with workers.running("Fitting") as parallel:
        found = cm.extrapolate(frame, **job, **parallel)
    if workbook is not None:
        found.export(workbook, draws=book.draws, cycle=book.cycle, random_state=seed)
    if save is not None:
        found.warn_of_assumptions("saved model")
        found.average.save(save)
    memos.deliver(context, found, file.name, output, json, full=full)
    wrote(workbook, save)


def _typed(context: Context) -> set[str]:
    """The options that were given, and not left at their defaults."""
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return {name for name, source in sources.items() if source and source.name != "DEFAULT"}


def _span(typed: str) -> list[float]:
    """One time, or the same twice, is an effect that stops at once."""
    times = options.numbers_in(typed, "--waning", float)
    return times * 2 if len(times) == 1 else times


def _totals(typed: str, arms: "pd.Series[Any] | None") -> object:
    from curemix.cli.files import as_held

    try:
        if arms is None:
            return int(typed)
        pairs = (one.rsplit("=", 1) for one in options.names_in(typed))
        return {as_held(arm.strip(), arms): int(count) for arm, count in pairs}
    except ValueError:
        form = "one whole number" if arms is None else "a total for each arm, as in a=120,b=95"
        raise InputError(f"--events takes {form}; not {typed!r}.") from None

"""``curemix fit`` and ``curemix predict``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import curemix as cm
from curemix.cli import options
from curemix.cli.life_tables import ExternalFile, LifeTableOptions, with_background, with_external
from curemix.cli.options import (
    FileOptions,
    OutcomeOptions,
    WorkbookOptions,
    Workers,
    column,
    option,
)
from curemix.cli.terminal import show, warn, wrote
from curemix.errors import InputError

if TYPE_CHECKING:
    from curemix.display import Block

_LEARNERS = "logit, probit, cloglog, spline, tree, svm, neural, xgboost, forest, gp or auto."


def fit(
    file: options.DataFile,
    *,
    outcome: OutcomeOptions,
    population: LifeTableOptions,
    external: ExternalFile = None,
    incidence: Annotated[
        str | None, option("FORMULA", "Who is uncured, such as 'age + C(stage)'.")
    ] = None,
    latency: Annotated[str | None, option("FORMULA", "When the uncured have the event.")] = None,
    learner: Annotated[str, option("NAME", _LEARNERS)] = "logit",
    monotone: Annotated[
        str | None,
        option("LIST", "For xgboost: the risk falls or rises with these, as in income=-1,debt=1."),
    ] = None,
    latency_learner: Annotated[
        str | None, option("NAME", "Learn the timing too: spline, xgboost or auto.")
    ] = None,
    baseline: Annotated[str, option("NAME", options.BASELINES)] = "cox",
    shape: options.Shape = "1",
    structure: options.Structure = "mixture",
    tail: options.Tail = "auto",
    cure_prior: options.CurePrior = None,
    no_events_after: options.NoEventsAfter = None,
    ties: Annotated[str, option("NAME", "grouped, or breslow as in R's smcure.")] = "grouped",
    rounding: options.Rounding = "auto",
    training: options.Training = "likelihood",
    penalty: Annotated[str | None, option("NAME", "ridge, lasso or elasticnet.")] = None,
    missing: options.Missing = "drop",
    min_frequency: options.MinFrequency = None,
    bootstrap: Annotated[int | None, option("N", "Replicates for intervals.", min=2)] = None,
    seed: options.Seed = 0,
    output: Annotated[
        Path | None, option("MODEL", "Save the model, for curemix predict.", "-o", "--output")
    ] = None,
    book: WorkbookOptions,
    treatment: Annotated[
        str | None, column("The workbook has a curve for each value. Default: the first category.")
    ] = None,
    horizon: Annotated[
        float | None,
        option("TIME", "Of the workbook. Default: 50 years with a life table, or 3 follow-ups."),
    ] = None,
    reading: FileOptions,
    workers: Workers,
) -> None:
    """Fit one cure model, and print its summary."""
    from curemix.cli import files
    from curemix.cli import predictions as competing
    from curemix.cli import predictions as explanations
    from curemix.data.columns import match_column

    outputs = {".curemix": output, ".xlsx": book.workbook}
    files.check_outputs(outputs, file, *([external] if external else []))
    if book.workbook is None and (treatment, horizon, book.cycle) != (None, None, None):
        raise InputError("--treatment, --horizon and --cycle are for --workbook.")
    if book.workbook is not None and outcome.competing:
        raise InputError("Competing events have no workbook, so leave --competing out.")
    formulas = {"incidence": incidence, "latency": latency}
    unstated = [part for part, formula in formulas.items() if formula is None]
    unstated = [part for part in unstated if part == "latency" or structure != "none"]
    model: Any = cm.CureModel(
        *("1" if formula is None else formula for formula in formulas.values()),
        learner=learner,
        latency_learner=latency_learner,
        baseline=baseline,
        shape=shape,
        structure=options.structure_of(structure),
        tail=tail,
        cure_prior=options.prior_of(cure_prior),
        no_events_after=no_events_after,
        ties=ties,
        rounding=rounding,
        training=training,
        penalty=penalty,
        missing=missing,
        min_frequency=min_frequency,
        random_state=seed,
    )
    columns = files.formula_columns(str(model.incidence), str(model.latency), shape)
    if monotone is not None:
        explanations.hold_monotone(model, monotone)
    frame = files.respell(files.read(file, reading), columns)
    frame, roles = with_background(frame, outcome, population, reading.dayfirst)
    if "competing" in roles:
        model = competing.joined(model, roles.pop("event_value", 1), roles.pop("competing"))
    model.fit(frame, **roles, **with_external(external, frame, reading))
    blocks: list[Block] = []
    if unstated:
        flags = " or ".join(f"--{part}" for part in unstated)
        blocks.append(f"No {flags} was given, so the formula is 1: no covariates there.")
    if bootstrap is not None:
        with workers.running("Bootstrap") as parallel:
            replicates = cm.bootstrap(model, frame, n=bootstrap, random_state=seed, **parallel)
        blocks += replicates.blocks()
        if outcome.competing:
            model = competing.with_limits(model, frame, replicates)
    if output is not None:
        model.save(output)
    if book.workbook is not None:
        arm = treatment and match_column(treatment, frame.columns)
        grid: dict[str, Any] = {"horizon": horizon, "cycle": book.cycle}
        cm.export(model, book.workbook, frame, arm, **grid, draws=book.draws, random_state=seed)
    show([*model.summary().blocks(), *blocks])
    wrote(output, book.workbook)


def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="From curemix fit -o.")],
    file: options.DataFile,
    *,
    times: Annotated[
        str | None, option("LIST", "Also give survival at these times, such as 1,2,5.")
    ] = None,
    id: Annotated[
        list[str] | None,
        column("Carry this column through as typed. Default: those that identify the rows."),
    ] = None,
    given: Annotated[
        str | None, option("TIME", "Event-free until this time, or until that in this column.")
    ] = None,
    uncured: Annotated[
        bool, Option("--uncured", help="Give the survival of the uncured alone.")
    ] = False,
    relative: Annotated[
        bool, Option("--relative", help="With a life table: leave out deaths from other causes.")
    ] = False,
    explain: Annotated[
        bool, Option("--explain", help="Add each covariate's contribution to cure and to risk.")
    ] = False,
    cause: Annotated[
        list[str] | None, option("VALUE", "For --explain: a competing event. Default: each.")
    ] = None,
    background: Annotated[
        Path | None, option("FILE", "For --explain: rows to compare with, not a typical subject.")
    ] = None,
    output: Annotated[
        Path | None, option("FILE", "Write here: Parquet if named so, else CSV.", "-o", "--output")
    ] = None,
    reading: FileOptions,
) -> None:
    """Write each row's probability of cure, and its survival, as CSV or Parquet."""
    import pandas as pd

    from curemix.cli import files
    from curemix.cli import files as prediction_rows
    from curemix.cli import predictions as competing
    from curemix.cli import predictions as explanations
    from curemix.data.paths import read_paths
    from curemix.models.prediction import curves_of
    from curemix.writing import write_csv, write_parquet

    is_parquet = output is not None and output.suffix.lower() == ".parquet"
    files.check_outputs(
        {".parquet" if is_parquet else ".csv": output},
        model,
        file,
        *([background] if background else []),
    )
    if (background or cause) and not explain:
        raise InputError("--background and --cause are for --explain.")
    if explain and (uncured or given is not None):
        raise InputError(
            "--explain is of the risk from time 0, so it takes no --given or --uncured."
        )
    if (uncured or relative) and times is None:
        flag = "--uncured" if uncured else "--relative"
        raise InputError(f"{flag} is about survival, so it needs --times.")
    at = [] if times is None else options.numbers_in(times, "--times", float)
    fitted = curves_of(loaded := cm.load(model))
    rows, labels = prediction_rows.read_new_rows(file, reading, fitted, id or [])
    since = None if given is None else prediction_rows.time_or_column(given, rows)
    paths = read_paths(rows, fitted.training.roles, relabel=False)
    if explain and len(paths) < len(rows):
        raise InputError("--explain takes one row a subject, and these subjects have several.")
    if len(fitted.events) > 1:
        results = competing.predictions(loaded, paths, at, since)
    else:
        results = loaded.predict_cure(paths, given=since).to_frame("cure")
    if at:
        relative = relative or (fitted.training.is_relative and not fitted.training.background)
        kind = ("uncured_" if uncured else "") + ("relative_" if relative else "")
        survival = loaded.predict_survival(
            paths, at, given=since, uncured=uncured, relative=relative
        )
        results[[f"{kind}survival_{time:.12g}" for time in at]] = survival.to_numpy()
    if explain:
        others = (
            prediction_rows.read_new_rows(background, reading, fitted, [])[0]
            if background
            else None
        )
        causes = [files.as_held(one, pd.Series(fitted.events)) for one in cause or ()]
        results = results.join(explanations.contributions(fitted, paths, at, causes, others))
    for sentence in (*fitted.cautions(), *prediction_rows.cautions(rows, fitted)):
        warn(sentence)
    if max(at, default=0) > (end := fitted.training.end):
        when = fitted.training.roles.when(end)
        warn(f"Follow-up ended at {when}, so survival after that is extrapolated.")
    table = prediction_rows.labelled(results, labels)
    if output is not None and is_parquet:
        write_parquet(table, output)
    else:
        write_csv(table, output)
    wrote(output)

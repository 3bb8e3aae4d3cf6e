"""``curemix fit`` and ``curemix predict``."""

from itertools import chain, product
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import curemix as cm
from curemix.cli import options
from curemix.cli.options import FileOptions, OutcomeFlags, WorkbookOptions, Workers
from curemix.cli.terminal import show, warn, wrote
from curemix.errors import InputError
from curemix.options import Options, column, option, repeated, switch


def fit(
    file: options.DataFile,
    *,
    outcome: OutcomeFlags,
    population: options.LifeTableOptions,
    external: Path | None = options.EXTERNAL,
    asked: Options,
    monotone: str | None = option(
        "LIST", "For xgboost: the risk falls or rises with these, as in income=-1,debt=1."
    ),
    bootstrap: int | None = option("N", "Replicates for intervals.", min=2),
    output: Path | None = options.output_file("MODEL", "Save the model, for curemix predict."),
    book: WorkbookOptions,
    treatment: str | None = column(
        "The workbook has a curve for each value. Default: the first category."
    ),
    horizon: float | None = option(
        "TIME", "Of the workbook. Default: 50 years with a life table, or 3 follow-ups."
    ),
    reading: FileOptions,
    workers: Workers,
) -> None:
    """Fit one cure model, and print its summary."""
    from curemix.cli import files
    from curemix.data.columns import match_column
    from curemix.estimators.competing_events import with_lifetime

    files.check_outputs({".curemix": output, ".xlsx": book.workbook}, file, external)
    if book.workbook is None and (treatment, horizon, book.cycle) != (None, None, None):
        raise InputError("--treatment, --horizon and --cycle are for --workbook.")
    if book.workbook is not None and outcome.competing:
        raise InputError("Competing events have no workbook, so leave --competing out.")
    unstated = [part for part in ("incidence", "latency") if getattr(asked, part) is None]
    model, columns = stated_model(asked)
    if monotone is not None:
        _hold_monotone(model, monotone)
    frame = files.respell(files.read(file, reading), columns)
    frame, roles = files.with_outcome(frame, outcome, population, reading.dayfirst)
    model, cause = with_competing(model, roles)
    model.fit(frame, **roles, **files.read_external(external, frame, reading))
    blocks, seed = [], asked.random_state
    read = [part for part in unstated if part == "latency" or asked.structure != "none"]
    if flags := " or ".join(f"--{part}" for part in read):
        blocks.append(f"No {flags} was given, so the formula is 1: no covariates there.")
    if bootstrap is not None:
        with workers.running("Bootstrap") as parallel:
            replicates: Any = cm.bootstrap(model, frame, n=bootstrap, random_state=seed, **parallel)
        blocks += replicates.blocks()
        if cause is not None:  # Their summary has the lifetime risks, which can now have limits.
            model = model.of(with_lifetime(model._fitted, model._fitted.sample(frame), replicates))
    if output is not None:
        model.save(output)
    if book.workbook is not None:
        arm = treatment and match_column(treatment, frame.columns)
        grid: dict[str, Any] = {"horizon": horizon, "cycle": book.cycle}
        cm.export(model, book.workbook, frame, arm, **grid, draws=book.draws, random_state=seed)
    show([*model.summary().blocks(), *blocks])
    wrote(output, book.workbook)


def stated_model(asked: Options) -> tuple[Any, list[str]]:
    """The model, in which an omitted formula is 1; and the columns that its formulas name."""
    from curemix.cli.files import formula_columns

    stated = {name: one for name, one in options.model_keywords(asked).items() if one is not None}
    model: Any = cm.CureModel("1", "1").set_params(**stated)
    return model, formula_columns(model.incidence, model.latency, model.shape)


def with_competing(model: Any, roles: dict[str, Any]) -> tuple[Any, Any]:
    """Move any competing events from the outcome to the model, and give the event of interest."""
    from curemix.estimators.competing_events import without_cure

    if not (others := roles.pop("competing", None)):
        return model, None
    if (event := roles.pop("event_value", 1)) in others:
        raise InputError(f"{event!r} is the event itself, so it cannot be --competing too.")
    return cm.CompetingEvents({event: model} | dict.fromkeys(others, without_cure(model))), event


def _hold_monotone(model: Any, text: str) -> None:
    """Give the model's boosted trees the constraints in a list such as ``income=-1,debt=1``."""
    from curemix.cli.files import formula_columns
    from curemix.data.columns import match_column

    formulas = {"learner": model.incidence, "latency_learner": model.latency}
    boosted = {
        part: formula_columns(formula)
        for part, formula in formulas.items()
        if getattr(model, part) == "xgboost"
    }
    if not boosted:
        raise InputError(
            "--monotone is for boosted trees: give --learner xgboost or --latency-learner xgboost."
        )
    usage = "--monotone takes 1 if the risk rises with a column, or -1 if it falls, as in income=-1"
    signs = options.pairs_in(text, int, usage)
    if set(map(abs, signs.values())) != {1}:
        raise InputError(f"{usage}; not {text!r}.")
    known = [*dict.fromkeys(chain(*boosted.values()))]
    directions = {match_column(name, known): sign for name, sign in signs.items()}
    for part, columns in boosted.items():
        own = {name: sign for name, sign in directions.items() if name in columns}
        model.set_params(**{part: cm.learners.XGBoost(monotone=own)})


def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="From curemix fit -o.")],
    file: options.DataFile,
    *,
    times: str | None = option("LIST", "Also give survival at these times, such as 1,2,5."),
    id: list[str] | None = repeated(
        "COLUMN", "Carry this column through as typed. Default: those that identify the rows."
    ),
    given: str | None = option("TIME", "Event-free until this time, or until that in this column."),
    until: str | None = option("TIME", "End the risk at this age, or at that in this column."),
    uncured: bool = switch("Give the survival of the uncured alone."),
    relative: bool = switch("With a life table: leave out deaths from other causes."),
    explain: bool = switch("Add each covariate's contribution to cure and to risk."),
    cause: list[str] | None = repeated("VALUE", "For --explain: a competing event. Default: each."),
    background: Path | None = option(
        "FILE", "For --explain: rows to compare with, not a typical subject."
    ),
    output: Path | None = options.output_file("FILE", "Write here: Parquet if named so, else CSV."),
    reading: FileOptions,
) -> None:
    """Write each row's probability of cure, and its survival, as CSV or Parquet."""
    import pandas as pd

    from curemix.cli import files
    from curemix.data.paths import read_paths
    from curemix.models.prediction import curves_of
    from curemix.writing import atomic_path, write_csv

    is_parquet = output is not None and output.suffix.lower() == ".parquet"
    files.check_outputs({".parquet" if is_parquet else ".csv": output}, model, file, background)
    if (background or cause) and not explain:
        raise InputError("--background and --cause are for --explain.")
    if explain and (uncured or given or until):
        raise InputError("--explain is of the whole risk: drop --given, --until and --uncured.")
    if (uncured or relative) and times is None:
        flag = "--uncured" if uncured else "--relative"
        raise InputError(f"{flag} is about survival, so it needs --times.")
    at = [] if times is None else options.numbers_in(times, "--times", float)
    fitted = curves_of(loaded := cm.load(model))
    rows, labels = files.read_new_rows(file, reading, fitted, id or [])
    since, term = (one and options.number_or_column(one, rows.columns) for one in (given, until))
    paths = read_paths(rows, fitted.training.roles, relabel=False)
    if explain and len(paths) < len(rows):
        raise InputError("--explain takes one row a subject, and these subjects have several.")
    results = _risks(loaded, paths, at, since, term)
    if at:
        relative = relative or (fitted.training.is_relative and not fitted.training.background)
        kind = ("uncured_" if uncured else "") + ("relative_" if relative else "")
        survival = loaded.predict_survival(
            paths, at, given=since, uncured=uncured, relative=relative
        )
        results[[f"{kind}survival_{time:.12g}" for time in at]] = survival.to_numpy()
    if explain:
        others = files.read_new_rows(background, reading, fitted, [])[0] if background else None
        causes = [files.as_held(one, pd.Series(fitted.events)) for one in cause or ()]
        results = pd.concat([results, *_contributions(fitted, paths, at, causes, others)], axis=1)
    for sentence in (*fitted.cautions(), *files.cautions(rows, fitted)):
        warn(sentence)
    if max(at, default=0) > (end := fitted.training.end):
        when = fitted.training.roles.when(end)
        warn(f"Follow-up ended at {when}, so survival after that is extrapolated.")
    table = files.labelled(results, labels)
    if output is not None and is_parquet:
        with atomic_path(output) as temporary:
            table.to_parquet(temporary, index=False)
    else:
        write_csv(table, output)
    wrote(output)


def _named_events(curves: Any) -> list[Any]:
    """The events that have columns of their own. A single one's risk is just 1 minus survival."""
    return list(curves.events) if len(curves.events) > 1 else []


def _risk_column(event: Any, time: float | None) -> str:
    return f"lifetime_{event}" if time is None else f"{event}_{time:.12g}"


def _risks(model: Any, rows: Any, times: list[float], given: Any, until: Any) -> Any:
    """Each named event's lifetime risk, the probability of none, and then the risks by time."""
    events = _named_events(model._fitted)
    if not events:
        table = model.predict_cure(rows, given=given).to_frame("cure")
        if until is not None:
            table["risk"] = model.predict(rows, given=given, until=until)
        return table
    table = model.predict_lifetime(rows, given=given, until=until)
    table.columns = [_risk_column(state, None) for state in (*events, "no_event")]
    if times:
        names = [_risk_column(event, time) for event, time in product(events, times)]
        table[names] = model.predict_cumulative_incidence(rows, times, given=given).to_numpy()
    return table


def _contributions(
    curves: Any, rows: Any, times: list[float], causes: list[Any], background: Any
) -> list[Any]:
    """Tables with columns like ``cure[age]``, ``risk_5[age]`` or ``death_5[age]``."""
    tables, events = [], causes or _named_events(curves)
    risk = "net_risk" if curves.training.is_relative else "risk"
    ever = [None] if curves.has_cure or _named_events(curves) or not times else []
    for cause, time in product(events or [None], [*ever, *times]):
        found = cm.explain(curves, rows, time, cause=cause, background=background)
        if cause is not None:
            name = _risk_column(cause, time)
        elif time is None:
            name = "cure"
        else:  # This total alone is not among the predictions.
            name = _risk_column(risk, time)
            tables.append(found.sum(axis="columns", skipna=False).to_frame(name))
        tables.append(found.add_prefix(f"{name}[").add_suffix("]"))
    return tables

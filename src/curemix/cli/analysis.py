"""``curemix analyze`` and ``curemix demo``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

import curemix as cm
from curemix.cli import memos, options
from curemix.cli.life_tables import LifeTableOptions, with_background
from curemix.cli.options import FileOptions, OutcomeOptions, Workers, column, option
from curemix.errors import InputError

_LEARNERS = "To compare with logit. Default: {}."
# The forest, and the ensembles that hold one, would make a first run half as long again.
_DEMO_LEARNERS = "spline, tree, svm, neural, xgboost"
_DEMO = {
    "time": "years",
    "event": "relapse",
    "treatment": "treatment",
    "covariates": ["age", "sex", "nodes", "extent", "obstruction"],
    "times": [5],
}
_DEMO_SOURCE = (
    "{} in the trial of Laurie et al. (1989) and Moertel et al. (1990): "
    "the data set colon of R's survival package (Terry M. Therneau; LGPL >= 2)"
)


def demo(
    context: Context,
    *,
    output: Annotated[
        Path | None,
        option("PAGE", "Default: curemix-demo.html, or curemix-lifetime.html.", "-o", "--output"),
    ] = None,
    json: memos.Json = None,
    full: memos.Full = False,
    learners: Annotated[str | None, option("LIST", _LEARNERS.format(_DEMO_LEARNERS))] = None,
    extrapolate: Annotated[
        bool, Option("--extrapolate", help="Carry its deaths over a lifetime, as extrapolate does.")
    ] = False,
    workers: Workers,
) -> None:
    """Analyse the built-in colon cancer trial, and write its report."""
    output = output or Path("curemix-lifetime.html" if extrapolate else "curemix-demo.html")
    memos.check_outputs(output, json)
    if not extrapolate:
        job = {"data": cm.datasets.load_colon(), **_DEMO}
        found = _analysis(job, _DEMO_LEARNERS if learners is None else learners, workers)
    elif learners is None:
        found = _lifetime_demo(workers)
    else:
        raise InputError("--extrapolate fits the standard models, and takes no --learners.")
    what = "Deaths after surgery for" if extrapolate else "Recurrence of"
    source = _DEMO_SOURCE.format(f"{what} colon cancer")
    memos.deliver(context, found, source, output, json, full=full)


def analyze(
    context: Context,
    file: options.DataFile,
    *,
    outcome: OutcomeOptions,
    population: LifeTableOptions,
    covariates: Annotated[
        str | None, option("LIST", "Columns with commas between, or all. Default: none.")
    ] = None,
    treatment: Annotated[str | None, column("Contrast the values of this column.")] = None,
    reference: options.Reference = None,
    times: Annotated[
        str | None, option("LIST", "Horizons for survival, scores and contrasts, such as 1,2,5.")
    ] = None,
    baseline: Annotated[str | None, option("NAME", options.BASELINES)] = None,
    structure: options.Structure = "mixture",
    shape: options.Shape = "1",
    tail: options.Tail = "auto",
    cure_prior: options.CurePrior = None,
    no_events_after: options.NoEventsAfter = None,
    rounding: options.Rounding = "auto",
    missing: options.Missing = "drop",
    min_frequency: options.MinFrequency = None,
    learners: Annotated[
        str | None,
        option("LIST", _LEARNERS.format(f"{_DEMO_LEARNERS}, forest, auto and auto+timing")),
    ] = None,
    cv: Annotated[
        int | None, option("N", "Folds. Default: 5, or one split for over 3,000 rows.", min=2)
    ] = None,
    validate_by: Annotated[
        str | None, column("Hold out whole groups, such as centres, to compare the models.")
    ] = None,
    out_of_time: Annotated[
        str | None, column("Compare the models on the latest third, by these dates or numbers.")
    ] = None,
    bootstrap: Annotated[int | None, option("N", "Replicates for intervals.", min=0)] = None,
    seed: options.Seed = 0,
    output: memos.Page = None,
    json: memos.Json = None,
    full: memos.Full = False,
    reading: FileOptions,
    workers: Workers,
) -> None:
    """Estimate the cure fraction, check that follow-up identifies it, and compare models."""
    from curemix.cli import files
    from curemix.data.columns import match_column

    memos.check_outputs(output, json, file)
    frame = files.respell(files.read(file, reading), files.formula_columns(shape))
    # As values, since the column of --start is about to become a time.
    asked = {"validate_by": validate_by, "out_of_time": out_of_time}
    held = {k: frame[match_column(n, frame.columns)] for k, n in asked.items() if n is not None}
    frame, job = with_background(frame, outcome, population, reading.dayfirst)
    if covariates is not None and covariates.strip().lower() == "all":
        job["covariates"] = "all"
    elif covariates is not None:
        job["covariates"] = files.listed_columns(covariates, frame)
    arm = treatment and match_column(treatment, frame.columns)
    job |= {
        "data": frame,
        "treatment": arm,
        "reference": files.as_held(reference, frame[arm]) if arm and reference else reference,
        "times": None if times is None else options.numbers_in(times, "--times", float),
        "baseline": baseline,
        "structure": options.structure_of(structure),
        "shape": shape,
        "tail": tail,
        "cure_prior": options.prior_of(cure_prior),
        "no_events_after": no_events_after,
        "rounding": rounding,
        "missing": missing,
        "min_frequency": min_frequency,
        "cv": cv,
        **held,
        "bootstrap": bootstrap,
        "random_state": seed,
    }
    memos.deliver(context, _analysis(job, learners, workers), file.name, output, json, full=full)


def _analysis(job: dict[str, Any], learners: str | None, workers: Workers) -> Any:
    names = None if learners is None else options.names_in(learners)
    with workers.running("Analysing") as parallel:
        return cm.analyze(**job, learners=names, **parallel)


def _lifetime_demo(workers: Workers) -> Any:
    trial = cm.datasets.load_colon_deaths().query("treatment != 'levamisole'")
    table = cm.LifeTable(cm.datasets.load_us_rates()).match(age="age", sex="sex", year=1985)
    job: dict[str, Any] = {"time": "years", "event": "died", "treatment": "treatment"}
    with workers.running("Fitting") as parallel:
        return cm.extrapolate(trial, **job, background=table, **parallel)

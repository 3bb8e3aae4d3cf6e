"""``curemix demo``, ``analyze`` and ``extrapolate``: the commands that end in a report."""

import re
import shlex
from collections import defaultdict
from dataclasses import dataclass, fields, replace
from json import dumps
from pathlib import Path
from typing import Any

from typer import Context

import curemix as cm
from curemix.cli import options
from curemix.cli.options import MODEL, FileOptions, OutcomeFlags, WorkbookOptions, Workers
from curemix.cli.terminal import FLAGS, for_command, say, show, wrote
from curemix.errors import InputError
from curemix.options import BASELINES, column, option, repeated, switch

_LEARNERS = "To compare with logit. Default: {}."
# With the logit, these are the paper's seven models.
_DEMO_LEARNERS = "spline, tree, svm, neural, xgboost, forest"
_DEMO_SOURCE = (
    "{} in the trial of Laurie et al. (1989) and Moertel et al. (1990): "
    "the data set colon of R's survival package (Terry M. Therneau; LGPL >= 2)"
)
_NO_TABLE = (
    "A lifetime projection needs a life table, or the survivors would never age. Give --life-table "
    "FILE (or us), with --age, --sex and --year: columns, or values for the cohort, as in --age 57 "
    "--sex male=0.8,female=0.2 --year 2000."
)
_FOR = "FOR is an arm, or progression_free or overall, or both, as in overall=placebo."
_REFERENCE = option("VALUE", "The control arm. Default: one named so, or else the first.")
# The analysis settles these options of the model by itself.
_ANALYSIS_OPTIONS = options.model_options_but(
    "incidence", "latency", "learner", "latency_learner", "baseline", "ties", "training", "penalty"
)


@dataclass
class Destination:
    """Where the findings go: to the terminal, and perhaps to a page or to JSON."""

    context: Context
    output: Path | None = options.output_file("PAGE", "Write an HTML report.")
    json: Path | None = option(
        "[FILE]", "Write the findings as JSON; to standard output if no file."
    )
    full: bool = switch("Print every section, not just the answer.")

    @property
    def files(self) -> dict[str, Path | None]:
        """By extension. The name - stands for standard output, which is no file."""
        return {".html": self.output, ".json": None if self.json == Path("-") else self.json}

    def deliver(self, found: Any, source: str, title: str | None = None) -> None:
        from curemix.writing import atomic_path

        # It is changed in place, as a copy would work its tables out again.
        vars(found).update(command=self.context.meta["line"], source=source, _spell=for_command)
        page, json_file = self.files.values()
        # The files come first, so that a reader who closes the pipe early still gets them.
        if page is not None:
            cm.write_report(found, page)
        plain = self.json and dumps(found.to_dict(), indent=2, allow_nan=False)
        if json_file is not None:
            with atomic_path(json_file) as temporary:
                temporary.write_text(f"{plain}\n", encoding="utf-8")
        if plain and json_file is None:
            print(plain, flush=True)
        else:
            show([title or f"{found.title} of {source}"])
            for section in (shown := found.sections if self.full else found.brief):
                show([f"{section.title}\n{'=' * len(section.title)}", *section.blocks])
            if not self.full and found.has_more_than(shown):
                where = "see the report" if page else "write a report with -o report.html"
                show([f"For the full analysis and its checks, {where}, or give --full."])
        wrote(page, json_file)


@dataclass
class DemoDestination(Destination):
    output: Path | None = options.output_file(
        "PAGE", "Default: curemix-demo.html, or curemix-lifetime.html."
    )


def demo(
    *,
    to: DemoDestination,
    learners: str | None = option("LIST", _LEARNERS.format(_DEMO_LEARNERS)),
    extrapolate: bool = switch("Carry its deaths over a lifetime, as extrapolate does."),
    workers: Workers,
) -> None:
    """Analyse the built-in colon cancer trial, and write its report."""
    from curemix.cli.files import check_outputs

    page = Path("curemix-lifetime.html" if extrapolate else "curemix-demo.html")
    to = replace(to, output=to.output or page)
    check_outputs(to.files)
    job: dict[str, Any] = {"time": "years", "treatment": "treatment"}
    if not extrapolate:
        trial = cm.datasets.load_colon()
        job["covariates"] = ["age", "sex", "nodes", "extent", "obstruction"]
        job["learners"] = options.names_in(_DEMO_LEARNERS if learners is None else learners)
        with workers.running("Analysing") as parallel:
            found = cm.analyze(trial, event="relapse", times=[5], **job, **parallel)
    elif learners is None:
        trial = cm.datasets.load_colon_deaths().query("treatment != 'levamisole'")
        table = cm.LifeTable(cm.datasets.load_us_rates()).match(age="age", sex="sex", year=1985)
        with workers.running("Fitting") as parallel:
            found = cm.extrapolate(trial, event="died", background=table, **job, **parallel)
    else:
        raise InputError("--extrapolate fits the standard models, and takes no --learners.")
    what = "Deaths after surgery for" if extrapolate else "Recurrence of"
    source = _DEMO_SOURCE.format(f"{what} colon cancer")
    to.deliver(found, source, title=f"{source}.")


def analyze(
    file: options.DataFile,
    *,
    outcome: OutcomeFlags,
    population: options.LifeTableOptions,
    by: str | None = column("With --life-table: a registry's table, with a row for each value."),
    standard: str | None = option("NAME", "Its age standard: ICSS1 to ICSS3, or as 15=0.4,65=0.6."),
    csv: Path | None = option("FILE", "Write that table as CSV."),
    covariates: str | None = option("LIST", "Columns with commas between, or all. Default: none."),
    treatment: str | None = column("Contrast the values of this column."),
    reference: str | None = _REFERENCE,
    times: str | None = option(
        "LIST", "Horizons for survival, scores and contrasts, such as 1,2,5."
    ),
    baseline: str | None = option("NAME", BASELINES),
    model: Any = _ANALYSIS_OPTIONS,
    learners: str | None = option(
        "LIST", _LEARNERS.format(f"{_DEMO_LEARNERS}, auto and auto+timing")
    ),
    cv: int | None = option("N", "Folds. Default: 5, or one split for over 3,000 rows.", min=2),
    validate_by: str | None = column(
        "Hold out whole groups, such as centres, to compare the models."
    ),
    out_of_time: str | None = column(
        "Compare the models on the latest third, by these dates or numbers."
    ),
    bootstrap: int | None = option("N", "Replicates for intervals.", min=0),
    to: Destination,
    reading: FileOptions,
    workers: Workers,
) -> None:
    """Estimate the cure fraction, check that follow-up identifies it, and compare models."""
    from curemix.cli import files
    from curemix.data.columns import match_column
    from curemix.writing import write_csv

    if csv is not None and by is None:
        raise InputError("--csv is for the table of --by.")
    files.check_outputs(to.files | {".csv": csv}, file, population.file)
    frame = files.respell(files.read(file, reading), files.formula_columns(model.shape))
    # These are passed as values, since one may be the column of --start, which is dropped next.
    asked = {"validate_by": validate_by, "out_of_time": out_of_time}
    held = {k: frame[match_column(n, frame.columns)] for k, n in asked.items() if n is not None}
    frame, job = files.with_outcome(frame, outcome, population, reading.dayfirst)
    if covariates is not None:
        every = covariates.strip().lower() == "all"
        job["covariates"] = "all" if every else files.listed_columns(covariates, frame)
    job |= held | files.arms(frame, treatment, reference) | options.model_keywords(model)
    job["times"] = None if times is None else options.numbers_in(times, "--times", float)
    job["learners"] = None if learners is None else options.names_in(learners)
    job |= {"by": by and match_column(by, frame.columns), "standard": standard}
    if standard and "=" in standard:
        job["standard"] = options.pairs_in(standard, float, "--standard takes 15=0.4,65=0.6")
    with workers.running("Analysing") as parallel:
        found = cm.analyze(frame, baseline=baseline, cv=cv, bootstrap=bootstrap, **job, **parallel)
    if csv is not None:
        write_csv(found.table.reset_index(allow_duplicates=True), csv)
    to.deliver(found, file.name)
    wrote(csv)


@dataclass
class Stated:
    """The flags of `extrapolate` that a scenario may change."""

    horizon: float | None = option("TIME", "In the unit of --time. Default: a lifetime.")
    discount: float = option("RATE", "A year.", 0.035)
    utilities: str | None = option("LIST", "For QALYs: progression_free=0.8,progressed=0.6.")
    correlation: float | None = option("R", "Between the errors of two rebuilt endpoints.")
    covariates: str | None = option("LIST", "Columns to adjust for, with commas between.")
    non_mixture: bool = switch("Also fit non-mixture cure models.")
    choose: list[str] | None = repeated("[FOR=]MODEL", f"Fit only such as 'weibull, cure'. {_FOR}")
    cure_prior: list[str] | None = repeated("[FOR=]PRIOR", "Such as 'beta(8, 12)', or a number.")
    waning: list[str] | None = repeated("[FOR=]START,STOP", "When the effect wanes, and is gone.")
    cure_time: list[str] | None = repeated("[FOR=]TIME", "Then only the life table's rates hold.")
    hazard_ratios: list[str] | None = repeated(
        "[FOR=]NAME=HR,LOWER,UPPER", "A comparator, by its hazard ratio and 95% limits."
    )
    versus: str | None = option("VALUE", "The arm that those ratios are to. Default: the control.")

    def keywords(self, frame: Any, treatment: str | None) -> dict[str, Any]:
        """As `curemix.extrapolate` takes them."""
        from curemix.cli import files

        def arm(name: str) -> object:
            return files.as_held(name, frame[treatment]) if treatment else name

        def read(flag: str, lines: list[str]) -> Any:
            parts = [line.partition("=") for line in lines]
            if all(equals for _, equals, _ in parts):
                names = defaultdict[object, list[str]](list)
                for name, _, rest in parts:
                    names[arm(name.strip())].append(rest)
                return {name: read(flag, rest) for name, rest in names.items()}
            if flag == "--choose":
                return lines if len(lines) > 1 else lines[0]
            if len(lines) > 1:
                raise InputError(f"{flag} is given twice. Say which arm or endpoint each is for.")
            if flag == "--cure-prior":
                return options.distribution(lines[0], flag)
            numbers = [options.numbers_in(one, flag, float)[0] for one in lines[0].split(",")]
            if flag == "--waning" and len(numbers) == 1:
                return 2 * numbers  # the effect stops at once
            return numbers if len(numbers) > 1 else numbers[0]

        found: dict[str, Any] = vars(self) | {"versus": self.versus and arm(self.versus)}
        for name in (name for name, value in vars(self).items() if isinstance(value, list | tuple)):
            found[name] = read(FLAGS[name][0], found[name]) if found[name] else None
        usage = "--utilities takes such as progression_free=0.8,progressed=0.6"
        found["utilities"] = self.utilities and options.pairs_in(self.utilities, float, usage)
        return found | {"covariates": files.listed_columns(self.covariates or "", frame)}


def _scenario(line: str, context: Context, frame: Any, treatment: str | None) -> dict[str, Any]:
    """A name and then flags, which are read as the command's own are."""
    name, _, flags = (part.strip() for part in re.split(r"(:\s*(?=--)|$)", line, maxsplit=1))
    try:
        words = shlex.split(flags)
    except ValueError as error:
        raise InputError(f"Check the quotes in the scenario {name!r}: {error}.") from None
    own: Any = context.command.make_context("curemix extrapolate", ["FILE", *words])
    stated = Stated(**{one.name: own.params[one.name] for one in fields(Stated)})
    known, typed = stated.keywords(frame, treatment) | {"smr": own.params["smr"]}, _typed(own)
    if not flags or typed - {"file", *known}:
        allowed = " ".join(FLAGS[one][0] for one in known)
        raise InputError(f"--scenario takes a name, a colon, and any of {allowed}; not {line!r}.")
    return {name: {one: value for one, value in known.items() if one in typed}}


def extrapolate(
    file: options.DataFile,
    *,
    treatment: str | None = column("The arms."),
    reference: str | None = _REFERENCE,
    population: options.LifeTableOptions,
    external: Path | None = options.EXTERNAL,
    curve: options.CurveOptions,
    progression: str | None = option(
        "TIME,EVENT", "The columns of progression or death; or a second file of rows."
    ),
    stated: Stated,
    scenario: list[str] | None = repeated("'NAME: FLAGS'", "Such as 'waning: --waning 5,10'."),
    times: str | None = option("LIST", "For the tables of survival. Default: 1 to 30 years."),
    rounding: str = MODEL["rounding"],
    to: Destination,
    book: WorkbookOptions,
    save: Path | None = option("MODEL", "Save the final model, for curemix predict."),
    random_state: int = MODEL["random_state"],
    outcome: OutcomeFlags,
    reading: FileOptions,
    workers: Workers,
) -> None:
    """Carry a trial's survival over a lifetime, and give life-years and QALYs by arm."""
    from curemix.cli import files
    from curemix.writing import write_csv

    table, workbook = population.life_table, book.workbook
    outputs = to.files | {".xlsx": workbook, ".csv": curve.rows, ".curemix": save}
    second = Path(progression) if progression and Path(progression).is_file() else None
    files.check_outputs(outputs, file, external, curve.at_risk, population.file, second)
    typed = _typed(to.context)
    rebuilding = {"file", *(one.name for group in (curve, reading) for one in fields(group))}
    if table is None and (curve.rows is None or typed - rebuilding):
        raise InputError(_NO_TABLE)
    if workbook is None and typed & {"draws", "cycle"}:
        raise InputError("--draws and --cycle are for --workbook.")
    if outcome.competing:
        raise InputError("Life-years count deaths from any cause, so leave --competing out.")
    frame = files.read(file, reading)
    if curve.at_risk is not None:
        frame = files.rebuilt(frame, curve.at_risk, curve.events, reading)
    elif curve.events is not None or curve.rows is not None:
        raise InputError("--events and --rows are for a digitised curve, with --at-risk.")
    if curve.rows is not None:
        write_csv(frame, curve.rows)
        wrote(curve.rows)
    if rebuilt := frame.attrs.get("reconstruction"):
        if table is None:
            show(rebuilt.blocks())
            return say("Give --life-table to extrapolate these rows.")
        treatment = treatment or rebuilt.arm
    pair = files.listed_columns(progression, frame) if progression and not second else None
    if pair and len(pair) != 2:
        raise InputError("--progression takes two columns, of the time and the event; or a file.")
    is_alone = pair and not (outcome.time or outcome.start or outcome.event)
    if pair and is_alone:
        outcome.time, outcome.event = pair
    elif rebuilt:
        outcome.time, outcome.event = outcome.time or rebuilt.time, outcome.event or "event"
    frame, job = files.with_outcome(frame, outcome, population, reading.dayfirst)
    job |= {"time": None, "event": None} if is_alone else {}
    job["progression"] = pair if second is None else files.read(second, reading)
    job |= files.arms(frame, treatment, reference) | files.read_external(external, frame, reading)
    job |= stated.keywords(frame, job["treatment"]) | {"scenarios": {}}
    for line in scenario or ():
        job["scenarios"] |= _scenario(line, to.context, frame, job["treatment"])
    if len(job["scenarios"]) < len(scenario or ()):
        raise InputError("Two scenarios have the same name.")
    job["times"] = None if times is None else options.numbers_in(times, "--times", float)
    with workers.running("Fitting") as parallel:
        found = cm.extrapolate(frame, rounding=rounding, **job, **parallel)
    if workbook is not None:
        found.export(workbook, draws=book.draws, cycle=book.cycle, random_state=random_state)
    if save is not None:
        found.model.save(save)
    to.deliver(found, file.name)
    wrote(workbook, save)


def _typed(context: Context) -> set[str]:
    """The options that were given, and not left at their defaults."""
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return {name for name, source in sources.items() if source and source.name != "DEFAULT"}

"""``curemix simulate`` and ``curemix study``."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import curemix as cm
from curemix.cli import options
from curemix.cli.options import Workers, option
from curemix.cli.terminal import show, wrote
from curemix.errors import InputError, look_up

_SCENARIOS = "1, 2, 3, 4, 2-aft, 3-aft, 4-aft, none, weak, threshold, categories or noise"


@dataclass(frozen=True)
class Trial:
    cure: Annotated[
        float | None, option("SHARE", "Your own trial: its cure fraction.", min=0, max=1)
    ] = None
    treated_cure: Annotated[
        float | None, option("SHARE", "Adds a treated arm with this cure fraction.", min=0, max=1)
    ] = None
    median: Annotated[
        float | None, option("TIME", "Median time to the event among the uncured. Default: 1.")
    ] = None
    weibull_shape: Annotated[
        float | None, option("NUMBER", "Of their times; over 1 is a rising hazard. Default: 1.")
    ] = None


@dataclass(frozen=True)
class FollowUp:
    accrual: Annotated[float | None, option("TIME", "Subjects enter over this span.")] = None
    follow_up: Annotated[float | None, option("TIME", "The trial ends this long after.")] = None
    dropout: Annotated[float | None, option("RATE", "Of loss to follow-up.")] = None


def simulate(
    *,
    scenario: Annotated[str | None, option("NAME", f"{_SCENARIOS}. Default: 2.")] = None,
    n: Annotated[int, option("N", "The number of rows.", "-n", "--n")] = 900,
    trial: Trial,
    plan: FollowUp,
    seed: options.Seed = 0,
    output: options.CsvOutput = None,
) -> None:
    """Draw data from a built-in scenario or your own trial, with the truth attached, as CSV."""
    from curemix.cli.files import check_outputs
    from curemix.workflows import scenarios
    from curemix.workflows.scenarios import own_trial
    from curemix.writing import write_csv

    check_outputs({".csv": output})
    own, changes = _stated(trial), _stated(plan)
    if own and (scenario is not None or "cure" not in own or not changes):
        raise InputError(
            "Your own trial needs --cure, and --accrual or --follow-up, and takes no --scenario."
        )
    if own:
        population = own_trial(scenarios.Censoring(**changes), **own)
    else:
        population = look_up("scenario", scenario or "2", scenarios.SCENARIOS)
        assert isinstance(population.censoring, scenarios.Censoring)
        population = replace(population, censoring=replace(population.censoring, **changes))
    write_csv(scenarios.simulate(population, n, seed), output)
    wrote(output)


def study(
    *,
    scenarios: Annotated[str, option("LIST", f"From {_SCENARIOS}.")] = "1,2,3,4",
    sizes: Annotated[str, option("LIST", "Rows in a data set; two thirds train.")] = "300,900",
    models: Annotated[str, option("LIST", "Learners, as in curemix fit.")] = "logit,auto",
    replicates: Annotated[int, option("N", "Data sets for each scenario and size.")] = 30,
    training: options.Training = "likelihood",
    tail: options.Tail = "auto",
    seed: options.Seed = 0,
    checkpoint: Annotated[
        Path | None, option("FILE", "Keep each fit here. The same command then resumes.")
    ] = None,
    markdown: Annotated[bool, Option("--markdown", help="Print the tables as Markdown.")] = False,
    output: Annotated[
        Path | None, option("FILE", "Also write a row for each fit, as CSV.", "-o", "--output")
    ] = None,
    workers: Workers,
) -> None:
    """Measure learners against the truth in simulations, beside the paper's tables."""
    from curemix.cli.files import check_outputs
    from curemix.writing import write_csv

    check_outputs({".csv": output, ".json": checkpoint})
    with workers.running("Fitting") as parallel:
        finished = cm.study(
            options.names_in(scenarios),
            options.numbers_in(sizes, "--sizes", int),
            options.names_in(models),
            replicates,
            random_state=seed,
            training=training,
            tail=tail,
            checkpoint=checkpoint,
            **parallel,
        )
    if output is not None:
        write_csv(finished.results, output)
    if markdown:
        print(finished.to_markdown(), flush=True)
    else:
        show(finished.tables().blocks())
    wrote(output)


def _stated(group: Any) -> dict[str, float]:
    return {name: value for name, value in asdict(group).items() if value is not None}

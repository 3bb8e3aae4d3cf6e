"""``curemix simulate`` and ``curemix study``."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import curemix as cm
from curemix.cli.options import MODEL, Workers, names_in, numbers_in, output_file
from curemix.cli.terminal import show, wrote
from curemix.errors import InputError
from curemix.options import option, switch

_SCENARIOS = "1, 2, 3, 4, 2-aft, 3-aft, 4-aft, none, weak, threshold, categories or noise"


@dataclass
class TrialFlags:
    cure: float | None = option("SHARE", "Your own trial: its cure fraction.", min=0, max=1)
    treated_cure: float | None = option(
        "SHARE", "Adds a treated arm with this cure fraction.", min=0, max=1
    )
    median: float | None = option("TIME", "Median time to the event among the uncured. Default: 1.")
    weibull_shape: float | None = option(
        "NUMBER", "Of their times; over 1 is a rising hazard. Default: 1."
    )


@dataclass
class CensoringFlags:
    accrual: float | None = option("TIME", "Subjects enter over this span.")
    follow_up: float | None = option("TIME", "The trial ends this long after.")
    dropout: float | None = option("RATE", "Of loss to follow-up.")


def simulate(
    *,
    scenario: str | None = option("NAME", f"{_SCENARIOS}. Default: 2."),
    n: int = option("N", "The number of rows.", 900, flags=["-n", "--n"]),
    trial: TrialFlags,
    plan: CensoringFlags,
    random_state: int = MODEL["random_state"],
    output: Path | None = output_file("FILE", "Write the CSV here, not to standard output."),
) -> None:
    """Draw data from a built-in scenario or your own trial, with the truth attached, as CSV."""
    from curemix.cli.files import check_outputs
    from curemix.workflows.scenarios import Censoring, as_scenario, own_trial
    from curemix.writing import write_csv

    check_outputs({".csv": output})
    own, changes = _stated(trial), _stated(plan)
    if own and (scenario is not None or "cure" not in own or not changes):
        raise InputError(
            "Your own trial needs --cure, and --accrual or --follow-up, and takes no --scenario."
        )
    if own:
        population = own_trial(Censoring(**changes), **own)
    else:
        population = as_scenario(scenario or "2")
        assert isinstance(population.censoring, Censoring)
        population = replace(population, censoring=replace(population.censoring, **changes))
    write_csv(cm.simulate(population, n, random_state), output)
    wrote(output)


def study(
    *,
    scenarios: str = option("LIST", f"From {_SCENARIOS}.", "1,2,3,4"),
    sizes: str = option("LIST", "Rows in a data set; two thirds train.", "300,900"),
    models: str = option("LIST", "Learners, as in curemix fit.", "logit,auto"),
    replicates: int = option("N", "Data sets for each scenario and size.", 30),
    training: str = MODEL["training"],
    tail: str = MODEL["tail"],
    random_state: int = MODEL["random_state"],
    checkpoint: Path | None = option("FILE", "Keep each fit here. The same command then resumes."),
    markdown: bool = switch("Print the tables as Markdown."),
    output: Path | None = output_file("FILE", "Also write a row for each fit, as CSV."),
    workers: Workers,
) -> None:
    """Measure learners against the truth in simulations, beside the paper's tables."""
    from curemix.cli.files import check_outputs
    from curemix.writing import write_csv

    check_outputs({".csv": output, ".json": checkpoint})
    with workers.running("Fitting") as parallel:
        finished = cm.study(
            names_in(scenarios),
            numbers_in(sizes, "--sizes", int),
            names_in(models),
            replicates,
            random_state=random_state,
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
    return {name: value for name, value in vars(group).items() if value is not None}

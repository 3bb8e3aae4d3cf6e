"""Run a simulation study: scenarios by sample sizes by models by replicates."""

import json
import warnings
from collections.abc import Iterable, Mapping
from itertools import product
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from curemix import __version__
from curemix.errors import CuremixWarning, InputError, look_up, whole_number
from curemix.parallel import Progress, run_tasks
from curemix.workflows.scenarios import MOST_ROWS, SCENARIOS, Scenario
from curemix.workflows.study_results import MEASURES, Design, Fit, Study

FORMAT = "curemix study checkpoint"


class Checkpoint:
    """A file that is only ever appended to, so that an interruption can tear one line at most.

    Parameters
    ----------
    path : str or Path
    settings : mapping
        What the results depend on. A setting may be added later, but never changed.
    """

    def __init__(self, path: str | Path, settings: Mapping[str, Any]) -> None:
        self.path = Path(path).expanduser()
        self.settings = settings

    def resume(self) -> list[dict[str, Any]]:
        """Return the rows so far, and leave the file ready for more."""
        opening = _line({"format": FORMAT})
        try:
            with self.path.open("a+b") as file:
                file.seek(0)
                if not opening.startswith(file.read(len(opening))):
                    raise InputError(f"{self.path} is not a study's checkpoint: name another file.")
                file.seek(0)
                whole = [line for line in file if line.endswith(b"\n")]
                rows, known = self._parse(whole[1:])
                if rows:
                    self._refuse_changes(known)
                    file.truncate(sum(map(len, whole)))
                else:  # Settings that gave no result bind nobody: they may have been mistyped.
                    known = {}
                    file.truncate(0)
                    file.write(opening)
                if new := {name: v for name, v in self.settings.items() if name not in known}:
                    file.write(_line({"settings": new}))
        except OSError as error:
            raise InputError(f"Cannot use {self.path} as a checkpoint: {error.strerror}.") from None
        return rows

    def append(self, row: Mapping[str, Any]) -> None:
        with self.path.open("ab") as file:
            file.write(_line({"fit": row}))

    def _parse(self, lines: list[bytes]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        known: dict[str, Any] = {}
        for number, line in enumerate(lines, start=2):
            try:
                entry = json.loads(line)
                if "settings" in entry:
                    known |= entry["settings"]
                else:
                    rows.append(dict(entry["fit"]))
            except (ValueError, KeyError, TypeError):
                raise InputError(f"Remove the damaged line {number} of {self.path}.") from None
        return rows, known

    def _refuse_changes(self, known: Mapping[str, Any]) -> None:
        for name, value in self.settings.items():
            if known.get(name, value) != value:
                raise InputError(
                    f"{self.path} was made with another {name} ({known[name]}, not {value}). "
                    "Use the same settings, or name another file."
                )


def _line(entry: Mapping[str, Any]) -> bytes:
    return json.dumps(entry).encode() + b"\n"


FEWEST_ROWS = 30
MOST_FITS = 1_000_000


def study(
    scenarios: Iterable[int | str] | Mapping[str, Scenario] = (1, 2, 3, 4),
    sizes: Iterable[int] = (300, 900),
    models: Iterable[str] | Mapping[str, Any] = ("logit", "auto"),
    replicates: int = 30,
    *,
    random_state: int = 0,
    training: str = "likelihood",
    tail: str = "auto",
    checkpoint: str | Path | None = None,
    n_jobs: int = -1,
    progress: Progress | None = None,
) -> Study:
    """Fit models to simulated data many times, and measure them against the truth.

    All models see the same data. A fit's numbers depend on the seed and on its own scenario,
    size, model and replicate alone: not on the rest of the study, nor on where it runs.

    Parameters
    ----------
    scenarios : list or dict
        Names that `simulate` takes, or a dict of your own `Scenario` objects by name.
    sizes : list of int
        Rows in each data set. The first two thirds train, and the others test.
    models : list or dict
        Names of learners, or a dict by name of anything that `CureModel` takes as a learner.
    replicates : int
        Data sets for each scenario and size.
    random_state : int
    training, tail : str
        As in `CureModel`.
    checkpoint : str or Path, optional
        A file to which each fit is added. Fits that are in it already are not run again, so the
        same call resumes a study, and one with more replicates or models extends it.
    n_jobs : int
        The number of processes, or -1 for one a core.
    progress : callable, optional
        Called with the number of fits done and their total.

    Returns
    -------
    Study
    """
    design = Design(
        _named_scenarios(scenarios),
        _named_learners(models),
        whole_number("random_state", random_state, 0),
        training,
        tail,
    )
    ns = dict.fromkeys(
        whole_number("A size", n, FEWEST_ROWS, MOST_ROWS) for n in _several("sizes", sizes)
    )
    cells = list(product(design.scenarios, ns, design.learners))
    replicates = whole_number("replicates", replicates, 1, MOST_FITS // len(cells))
    # Replicate by replicate, so that a study cut short has covered every cell.
    fits = [Fit(s, n, model, k) for k in range(replicates) for s, n, model in cells]

    file = None if checkpoint is None else Checkpoint(checkpoint, _settings(design))
    rows = {Fit._make(map(row.get, Fit._fields)): row for row in file.resume()} if file else {}
    waiting = [fit for fit in fits if fit not in rows]

    def report(done: int, left: int) -> None:
        if progress:
            progress(len(fits) - left + done, len(fits))

    for index, row in enumerate(run_tasks(design.run, waiting, n_jobs=n_jobs, progress=report)):
        rows[waiting[index]] = row
        if file:
            file.append(row)

    results = pd.DataFrame(
        [rows[fit] for fit in fits],
        columns=[*Fit._fields, *MEASURES, "tail", "converged", "failure"],
    ).astype(dict.fromkeys(MEASURES, "float64") | {"converged": "boolean"})
    finished = Study(results, design.seed, training, tail)
    for problem in finished.problems():
        warnings.warn(problem, CuremixWarning, stacklevel=2)
    return finished


def _several(name: str, values: Any) -> list[Any]:
    """A list of what was given, be it one value or many."""
    listed = [values] if isinstance(values, str) or not np.iterable(values) else list(values)
    if not listed:
        raise InputError(f"{name} is empty: give one at least.")
    return listed


def _named_scenarios(
    scenarios: Iterable[int | str] | Mapping[str, Scenario],
) -> dict[str, Scenario]:
    named = {}
    for given in _several("scenarios", scenarios):
        if isinstance(given, Scenario):
            raise InputError("Give your own scenarios by name, as in {'my trial': scenario}.")
        name = str(given)
        scenario = scenarios[given] if isinstance(scenarios, Mapping) else name
        if not isinstance(scenario, Scenario):
            scenario = look_up("scenario", str(scenario), SCENARIOS)
        if SCENARIOS.get(name, scenario) is not scenario:
            raise InputError(f"{name!r} is the name of a built-in scenario: choose another.")
        named[name] = scenario
    return named


def _named_learners(models: Iterable[str] | Mapping[str, Any]) -> dict[str, Any]:
    names = _several("models", models)
    if not all(isinstance(name, str) for name in names):
        raise InputError("Give your own learners by name, as in {'my learner': learner}.")
    return dict(models) if isinstance(models, Mapping) else {name: name for name in names}


def _settings(design: Design) -> dict[str, Any]:
    """What a checkpoint must agree on."""
    settings = {
        "version": __version__,
        "seed": design.seed,
        "training": design.training,
        "tail": design.tail,
    }
    for name, scenario in design.scenarios.items():
        # Functions cannot be compared, but what they draw can; rounded, as machines differ.
        sample = scenario.draw(np.random.default_rng(0), 200).to_csv(float_format="%.5g")
        fitted = (scenario.incidence, scenario.latency, scenario.baseline)
        settings[f"scenario {name!r}"] = joblib.hash([sample.split(), repr(fitted)])
    for name, learner in design.learners.items():
        settings[f"model {name!r}"] = learner if isinstance(learner, str) else joblib.hash(learner)
    return settings

"""Run a simulation study: scenarios by sample sizes by models by replicates."""

import json
import time
import warnings
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from curemix import __version__
from curemix.errors import CuremixWarning, InputError, notify, whole_number
from curemix.estimators.cure_model import CureModel
from curemix.parallel import Progress, run_tasks
from curemix.workflows.scenarios import (
    MOST_SIMULATED_ROWS,
    SCENARIOS,
    Scenario,
    as_scenario,
    simulate,
)
from curemix.workflows.study_results import MEASURES, QUANTITIES, Study

CHECKPOINT_FORMAT = "curemix study checkpoint"
# With fewer, the two thirds that train would often have too few events to fit.
FEWEST_STUDY_ROWS = 30
# A larger study is taken for a slip of the keyboard: its list of fits alone would fill the memory.
MOST_STUDY_FITS = 1_000_000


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
    seed = whole_number("random_state", random_state, 0)
    design = Design(_named_scenarios(scenarios), _named_learners(models), seed, training, tail)
    limits = FEWEST_STUDY_ROWS, MOST_SIMULATED_ROWS
    ns = dict.fromkeys(whole_number("A size", n, *limits) for n in _several("sizes", sizes))
    cells = list(product(design.scenarios, ns, design.learners))
    replicates = whole_number("replicates", replicates, 1, MOST_STUDY_FITS // len(cells))
    # Replicate by replicate, so that a study cut short has covered every cell.
    fits = [FitKey(s, n, model, k) for k in range(replicates) for s, n, model in cells]

    path = None if checkpoint is None else Path(checkpoint).expanduser()
    kept = _resume(path, design.settings()) if path else []
    rows = {FitKey._make(map(row.get, FitKey._fields)): row for row in kept}
    waiting = [fit for fit in fits if fit not in rows]

    def report(done: int, left: int) -> None:
        if progress:
            progress(len(fits) - left + done, len(fits))

    for index, row in enumerate(run_tasks(design.run, waiting, n_jobs=n_jobs, progress=report)):
        rows[waiting[index]] = row
        if path:
            with path.open("ab") as file:
                file.write(_line({"fit": row}))

    columns = [*FitKey._fields, *MEASURES, "tail", "converged", "failure"]
    types = dict.fromkeys(MEASURES, "float64") | {"converged": "boolean"}
    results = pd.DataFrame([rows[fit] for fit in fits], columns=columns).astype(types)
    finished = Study(results, seed, training, tail)
    notify(*finished.problems())
    return finished


def _several(name: str, values: Any) -> list[Any]:
    """A list of what was given, be it one value or many."""
    listed = [values] if isinstance(values, str) or not np.iterable(values) else list(values)
    if not listed:
        raise InputError(f"{name} is empty: give one at least.")
    return listed


def _named_scenarios(scenarios: Any) -> dict[str, Scenario]:
    named = {}
    for given in _several("scenarios", scenarios):
        if isinstance(given, Scenario):
            raise InputError("Give your own scenarios by name, as in {'my trial': scenario}.")
        name = str(given)
        scenario = as_scenario(scenarios[given] if isinstance(scenarios, Mapping) else name)
        if SCENARIOS.get(name, scenario) is not scenario:
            raise InputError(f"{name!r} is the name of a built-in scenario: choose another.")
        named[name] = scenario
    return named


def _named_learners(models: Iterable[str] | Mapping[str, Any]) -> dict[str, Any]:
    names = _several("models", models)
    if not all(isinstance(name, str) for name in names):
        raise InputError("Give your own learners by name, as in {'my learner': learner}.")
    return dict(models) if isinstance(models, Mapping) else {name: name for name in names}


class FitKey(NamedTuple):
    """What tells one fit of a study from the others."""

    scenario: str
    n: int
    model: str
    replicate: int


@dataclass(frozen=True)
class Design:
    """All that the fits of a study share."""

    scenarios: Mapping[str, Scenario]
    learners: Mapping[str, Any]
    seed: int
    training: str
    tail: str

    def draw(self, fit: FitKey) -> tuple[pd.DataFrame, int]:
        """The data and the model's seed, which depend on neither the model nor the other fits."""
        cell = (zlib.crc32(fit.scenario.encode()), fit.n, fit.replicate)
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=cell))
        return self.scenarios[fit.scenario].draw(rng, fit.n), int(rng.integers(2**31))

    def run(self, fit: FitKey) -> dict[str, Any]:
        """One row of the results. A fit that raises an error is recorded as a failure."""
        data, random_state = self.draw(fit)
        model = CureModel(
            learner=self.learners[fit.model],
            training=self.training,
            tail=self.tail,
            random_state=random_state,
        )
        with warnings.catch_warnings(action="ignore", category=CuremixWarning):
            try:
                return fit._asdict() | _fit_and_measure(model, self.scenarios[fit.scenario], data)
            except Exception as error:  # One failure must not end hours of work.
                failure = error
            if isinstance(failure, InputError) and fit.replicate == 0:
                # If easy data are refused too, the options are at fault, and this ends the study.
                _fit_and_measure(model, SCENARIOS["weak"], simulate("weak", 600))
        return fit._asdict() | {"failure": f"{type(failure).__name__}: {failure}"}

    def settings(self) -> dict[str, Any]:
        """What a checkpoint must agree on."""
        settings = {"version": __version__, "seed": self.seed}
        settings |= {"training": self.training, "tail": self.tail}
        for name, scenario in self.scenarios.items():
            # Functions cannot be compared, but their draws can, once rounded as machines differ.
            sample = scenario.draw(np.random.default_rng(0), 200).to_csv(float_format="%.5g")
            fitted = (scenario.incidence, scenario.latency, scenario.baseline)
            settings[f"scenario {name!r}"] = joblib.hash([sample.split(), repr(fitted)])
        for name, one in self.learners.items():
            settings[f"model {name!r}"] = one if isinstance(one, str) else joblib.hash(one)
        return settings


def _fit_and_measure(model: CureModel, scenario: Scenario, data: pd.DataFrame) -> dict[str, Any]:
    model.set_params(
        incidence=scenario.incidence, latency=scenario.latency, baseline=scenario.baseline
    )
    truth = ["true_uncured", *(f"true_{quantity}" for quantity in QUANTITIES)]
    observed = data.drop(columns=truth)
    split = 2 * len(data) // 3
    # The thread's own time, since on a cluster other tasks may share this process.
    start = time.thread_time()
    model.fit(observed.iloc[:split], time="time", event="event")
    seconds = time.thread_time() - start

    survival = partial(model.predict_survival_at, observed, observed["time"].to_numpy())
    estimates = {
        "pi": 1 - model.predict_cure(observed).to_numpy(),
        "survival": survival().to_numpy(),
        "survival_uncured": survival(uncured=True).to_numpy(),
    }
    if not np.isfinite(list(estimates.values())).all():
        raise ArithmeticError("some predictions are not finite")

    measured: dict[str, Any] = {}
    for prefix, rows in (("", slice(split)), ("test_", slice(split, None))):
        for quantity, estimate in estimates.items():
            error = estimate[rows] - data[f"true_{quantity}"].to_numpy()[rows]
            measured[f"{prefix}bias_{quantity}"] = float(np.abs(error).mean())
            measured[f"{prefix}mse_{quantity}"] = float(np.square(error).mean())
        status = data["true_uncured"].to_numpy()[rows]
        if status.min() < status.max():
            measured[f"{prefix}auc"] = float(roc_auc_score(status, estimates["pi"][rows]))
    return measured | {"seconds": seconds, "tail": model.tail_, "converged": bool(model.converged_)}


def _resume(path: Path, settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a checkpoint's rows so far, and leave the file ready for more.

    The file is only ever appended to, so an interruption can tear one line at most. ``settings``
    are what the results depend on: one may be added later, but never changed.
    """
    opening = _line({"format": CHECKPOINT_FORMAT})
    try:
        with path.open("a+b") as file:
            file.seek(0)
            if not opening.startswith(file.read(len(opening))):
                raise InputError(f"{path} is not a study's checkpoint: name another file.")
            file.seek(0)
            whole = [line for line in file if line.endswith(b"\n")]
            rows, known = _parse(whole[1:], path)
            if not rows:  # Settings that gave no result may have been mistyped, so are dropped.
                whole, known = [], {}
            for name, value in settings.items():
                if known.get(name, value) != value:
                    raise InputError(
                        f"{path} was made with another {name} ({known[name]}, not {value}). "
                        "Use the same settings, or name another file."
                    )
            file.truncate(sum(map(len, whole)))
            if not whole:
                file.write(opening)
            if new := {name: value for name, value in settings.items() if name not in known}:
                file.write(_line({"settings": new}))
    except OSError as error:
        raise InputError(f"Cannot use {path} as a checkpoint: {error.strerror}.") from None
    return rows


def _parse(lines: list[bytes], path: Path) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The rows and the settings in a checkpoint's lines, from its second on."""
    rows, known = [], {}
    for number, line in enumerate(lines, start=2):
        try:
            entry = json.loads(line)
            if "settings" in entry:
                known.update(entry["settings"])
            else:
                rows.append(dict(entry["fit"]))
        except (ValueError, KeyError, TypeError):
            raise InputError(f"Remove the damaged line {number} of {path}.") from None
    return rows, known


def _line(entry: Mapping[str, Any]) -> bytes:
    return json.dumps(entry).encode() + b"\n"

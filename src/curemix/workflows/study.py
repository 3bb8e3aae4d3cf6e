"""A simulation study: its fits, its checkpoint, and its tables beside the paper's."""

import json
import math
import re
import time
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from html import escape
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Self

import joblib
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from curemix import __version__
from curemix.data.outcome_columns import as_values
from curemix.display import Block, Printable
from curemix.errors import CuremixWarning, InputError, look_up, notify, whole_number
from curemix.estimators.cure_model import CureModel
from curemix.parallel import Progress, run_tasks
from curemix.validation.comparison import fixed
from curemix.workflows.scenarios import MOST_SIMULATED_ROWS, SCENARIOS, Scenario, as_scenario

CHECKPOINT_FORMAT = "curemix study checkpoint"
# With fewer, the two thirds that train would often have too few events to fit.
FEWEST_STUDY_ROWS = 30
# A larger study is taken for a slip of the keyboard: its list of fits alone would fill the memory.
MOST_STUDY_FITS = 1_000_000
AFT_SCENARIOS = ("2-aft", "3-aft", "4-aft")
# What is estimated, with the paper's symbol for it.
QUANTITIES = {"pi": "π", "survival": "S", "survival_uncured": "S_u"}
ERRORS = tuple(f"{error}_{quantity}" for quantity in QUANTITIES for error in ("bias", "mse"))
MEASURES = (*(rows + name for rows in ("", "test_") for name in (*ERRORS, "auc")), "seconds")
CELL = ["scenario", "n", "model"]
AUCS = ("auc", "test_auc")
STUDY_TABLES = {
    "1": ("Table 1: the probability of being uncured", ERRORS[:2]),
    "2": ("Table 2: population survival, and survival of the uncured", ERRORS[2:]),
    "3": ("Table 3: AUC against the true status", AUCS),
    "4": ("Table 4: CPU seconds of a fit (median)", ("seconds",)),
    "5": ("Table 5: AFT latency", (*ERRORS, *AUCS)),
    "test": ("Errors on the test rows", tuple(f"test_{error}" for error in ERRORS)),
}
_HEADLINE = "MSE of π: the paper's best model divided by ours (above 1, ours is better)"
_LEGEND = "Each figure has its Monte Carlo standard error, and the paper's figure in brackets."
# So that a printed table is no wider than a terminal.
_MEASURES_ACROSS = 2


@cache
def published() -> pd.DataFrame:
    """The paper's figures, by scenario, sample size and model, under the names that we use.

    Its Table 5, of the AFT scenarios, gives no sample size: we take it to be 900. That table heads
    two pairs of columns "S_p", and we read the second as survival of the uncured.
    """
    with (files("curemix.workflows") / "published.csv").open("rb") as file:
        return pd.read_csv(file).set_index(["scenario", "n", "model"])


@dataclass(frozen=True, repr=False, eq=False)
class Study(Printable):
    """The results of a simulation study. Printing it gives the main findings.

    Attributes
    ----------
    results : pandas.DataFrame
        A row for each fit. ``bias_`` is the mean absolute error and ``mse_`` the mean squared
        error, over the training rows or, with the prefix ``test_``, over the test rows. A fit that
        failed has its error in ``failure``.
    seed, training, tail
        As the study was run.
    """

    results: pd.DataFrame
    seed: int
    training: str
    tail: str
    _printed: tuple[str, ...] = ("1", "5")

    def summary(self) -> pd.DataFrame:
        """Each measure by scenario, size and model: ``ours``, its ``se``, and the ``paper``'s.

        Ours is the mean over replicates, and ``se`` its Monte Carlo standard error. Seconds are
        medians, because the first fit of a process also loads libraries.
        """
        cells = self.results[[*CELL, *MEASURES]].groupby(CELL, sort=False)
        ours, se = cells.mean(), cells.sem()
        seconds = cells["seconds"]
        ours["seconds"], se["seconds"] = seconds.median(), seconds.agg(_se_of_median)
        paper = published().reindex(index=ours.index, columns=ours.columns)
        table = pd.concat({"ours": ours, "se": se, "paper": paper}, axis="columns")
        return table.swaplevel(axis="columns")[list(MEASURES)]

    def table(self, which: int | str) -> pd.DataFrame:
        """Part of `summary`: the paper's Table 1 to 5, or "test" for the errors on test rows."""
        _, measures = look_up("table", str(which), STUDY_TABLES)
        table: pd.DataFrame = self.summary().loc[:, list(measures)]
        if str(which) in ("4", "test"):
            return table
        aft = table.index.get_level_values("scenario").isin(AFT_SCENARIOS)
        return pd.DataFrame(table.loc[aft == (str(which) == "5")])

    def headline(self, measure: str = "mse_pi") -> pd.DataFrame:
        """The lowest error among the paper's seven models, divided by that of each of ours.

        Parameters
        ----------
        measure : str
            An error that the paper reports, such as ``"mse_survival"``.

        Returns
        -------
        pandas.DataFrame
            A column for each model, and a row for each scenario and size that the paper has too.
            The geometric mean of Table 1's cells, and of Table 5's, follows them.
        """
        errors = look_up("error", measure, {error: published()[error] for error in ERRORS})
        best = errors.groupby(CELL[:2]).min()
        ours = self.summary()[measure, "ours"].unstack("model").sort_index()
        ours = ours.loc[ours.index.isin(best.index), self.results["model"].unique()]
        ratios = ours.rdiv(best.reindex(ours.index), axis=0)
        aft = ratios.index.get_level_values("scenario").isin(AFT_SCENARIOS)
        rows: dict[str, Any] = {}
        for label, part in (("geometric mean", ratios[~aft]), ("geometric mean, AFT", ratios[aft])):
            rows |= {f"scenario {s}, n = {n}": part.loc[(s, n)] for s, n in part.index}
            if len(part):
                rows[label] = part.apply(np.log).mean(skipna=False).apply(np.exp)
        return pd.DataFrame(list(rows.values()), index=list(rows), columns=ours.columns)

    def problems(self) -> list[str]:
        """A sentence on each model's fits that failed, and on those that did not converge."""
        found = []
        for model, fits in self.results.groupby("model", sort=False):
            failures = fits["failure"].dropna()
            if len(failures):
                found.append(
                    f"{len(failures):,} of {len(fits):,} fits of {model} failed, and are left out "
                    f"of the tables. The first: {failures.iloc[0]}"
                )
            if unconverged := (~fits["converged"]).sum():
                found.append(
                    f"{unconverged:,} of {len(fits):,} fits of {model} did not converge, and are "
                    "counted in the tables."
                )
        return found

    def tables(self) -> Self:
        """The study with all its tables and the headline, to print or to show in a notebook."""
        return replace(self, _printed=tuple(STUDY_TABLES))

    def blocks(self) -> Iterator[Block]:
        yield "\n".join([*self._notes(), _LEGEND])
        for title, figures in self._written_tables(self._printed):
            yield title
            for first in range(0, figures.shape[1], _MEASURES_ACROSS):
                yield figures.iloc[:, first : first + _MEASURES_ACROSS]
        if len(ratios := self.headline().map(fixed, digits=2)):
            yield from (_HEADLINE, ratios)

    def to_markdown(self) -> str:
        """All the tables and the headline, with a column for each model."""
        blocks = [*map(_literal, self._notes()), _LEGEND]
        if len(ratios := self.headline().map(fixed, digits=2)):
            blocks.append(_pipe_table(_HEADLINE, ratios.rename_axis("cell")))
        for title, figures in self._written_tables(STUDY_TABLES):
            cells, models = figures.droplevel("model").index.unique(), figures.index.unique("model")
            by_model = {name: figures[name].unstack("model").loc[cells, models] for name in figures}
            blocks.append(_pipe_table(title, pd.concat(by_model, names=["measure"])))
        return "\n\n".join(blocks) + "\n"

    def _notes(self) -> Iterator[str]:
        yield (
            f"Replicates: {self.results['replicate'].nunique():,}. Seed: {self.seed}. "
            f"Training: {self.training}. Tail: {self.tail}."
        )
        yield from self.problems()

    def _written_tables(self, which: Iterable[str]) -> Iterator[tuple[str, pd.DataFrame]]:
        """Each table with rows, by title, with a measure's three columns joined as text."""
        for name in which:
            if len(table := self.table(name)):
                measures = table.columns.unique(0)
                columns = {_label(one): table[one].apply(_figure, axis=1) for one in measures}
                yield STUDY_TABLES[name][0], pd.DataFrame(columns)


def _se_of_median(values: "pd.Series[float]") -> float:
    """By order statistics: the median's rank among n values has standard deviation √n / 2."""
    if values.count() < 2:
        return np.nan
    reach = 0.5 / np.sqrt(values.count())
    return float(values.quantile(0.5 + reach) - values.quantile(0.5 - reach)) / 2


def _label(measure: str) -> str:
    """Such as "test MSE π" for ``test_mse_pi``."""
    words = {**QUANTITIES, "mse": "MSE", "auc": "AUC"}
    parts = measure.split("_", 2 if measure.startswith("test") else 1)
    return " ".join(words.get(part, part) for part in parts)


def _figure(row: "pd.Series[float]") -> str:
    """Three decimals, or as many as show two digits of a small error."""
    ours, se, paper = row
    shown = "–"
    if not math.isnan(ours):
        decimals = min(max(3, 1 - math.floor(math.log10(ours))), 8) if ours > 0 else 3
        shown = f"{ours:.{decimals}f}" + ("" if math.isnan(se) else f"±{se:.{decimals}f}")
    if math.isnan(paper):
        return shown
    return f"{shown} ({np.format_float_positional(paper, min_digits=3)})"


def _pipe_table(title: str, table: pd.DataFrame) -> str:
    def line(cells: Iterable[object]) -> str:
        return "| " + " | ".join(map(str, cells)) + " |"

    labels = table.index.to_frame().map(_literal).to_numpy()
    header = line(map(_literal, [*table.index.names, *table.columns]))
    rule = line(["---"] * table.index.nlevels + ["---:"] * table.shape[1])
    rows = (line([*names, *row]) for names, row in zip(labels, table.to_numpy(), strict=True))
    return "\n".join([f"### {title}\n", header, rule, *rows])


def _literal(value: object) -> str:
    """Keep a user's name, or an error message, from being read as markup."""
    return re.sub(r"([\\`*_\[\]|])", r"\\\1", escape(" ".join(str(value).split()), quote=False))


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
    plan = StudyPlan(_named_scenarios(scenarios), _named_learners(models), seed, training, tail)
    limits = FEWEST_STUDY_ROWS, MOST_SIMULATED_ROWS
    ns = dict.fromkeys(whole_number("A size", n, *limits) for n in _several("sizes", sizes))
    cells = list(product(plan.scenarios, ns, plan.learners))
    replicates = whole_number("replicates", replicates, 1, MOST_STUDY_FITS // len(cells))
    # Replicate by replicate, so that a study cut short has covered every cell.
    fits = [FitKey(s, n, model, k) for k in range(replicates) for s, n, model in cells]

    path = None if checkpoint is None else Path(checkpoint).expanduser()
    kept = _resume(path, plan.settings()) if path else []
    rows = {FitKey._make(map(row.get, FitKey._fields)): row for row in kept}
    waiting = [fit for fit in fits if fit not in rows]
    report = progress and (lambda done, left: progress(len(fits) - left + done, len(fits)))
    for index, row in enumerate(run_tasks(plan.run, waiting, n_jobs=n_jobs, progress=report)):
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


def _several(name: str, values: Any) -> tuple[Any, ...]:
    if not (listed := as_values(values)):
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
class StudyPlan:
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
        data, seed = self.draw(fit)
        options = {"learner": self.learners[fit.model], "random_state": seed}
        options |= {"training": self.training, "tail": self.tail}
        with warnings.catch_warnings(action="ignore", category=CuremixWarning):
            try:
                return fit._asdict() | _measure(options, self.scenarios[fit.scenario], data)
            except Exception as error:  # One failure must not end hours of work.
                failure = error
            if isinstance(failure, InputError) and fit.replicate == 0:
                # If easy data are refused too, the options are at fault, and this ends the study.
                easy = SCENARIOS["weak"]
                _measure(options, easy, easy.draw(np.random.default_rng(0), 600))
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


def _measure(options: dict[str, Any], scenario: Scenario, data: pd.DataFrame) -> dict[str, Any]:
    """Fit the scenario's model to two thirds of the rows, and set it against the truth."""
    model = CureModel(scenario.incidence, scenario.latency, baseline=scenario.baseline, **options)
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

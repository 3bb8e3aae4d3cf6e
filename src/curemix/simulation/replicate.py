"""One fit of a study: draw the data, fit a model, and measure it against the truth."""

import time
import warnings
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from curemix.errors import CuremixWarning, InputError
from curemix.model import CureModel
from curemix.simulation.scenarios import SCENARIOS, Scenario, simulate

QUANTITIES = ("pi", "survival", "survival_uncured")
ERRORS = tuple(f"{error}_{quantity}" for quantity in QUANTITIES for error in ("bias", "mse"))
MEASURES = (*(rows + name for rows in ("", "test_") for name in (*ERRORS, "auc")), "seconds")


class Fit(NamedTuple):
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

    def draw(self, fit: Fit) -> tuple[pd.DataFrame, int]:
        """The data and the model's seed, which depend on neither the model nor the other fits."""
        cell = (zlib.crc32(fit.scenario.encode()), fit.n, fit.replicate)
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=cell))
        return self.scenarios[fit.scenario].draw(rng, fit.n), int(rng.integers(2**31))

    def run(self, fit: Fit) -> dict[str, Any]:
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
                # What is refused on easy data too is a mistake in the options, and ends the study.
                _fit_and_measure(model, SCENARIOS["weak"], simulate("weak", 600))
        return fit._asdict() | {"failure": f"{type(failure).__name__}: {failure}"}


def _fit_and_measure(model: CureModel, scenario: Scenario, data: pd.DataFrame) -> dict[str, Any]:
    model.set_params(
        incidence=scenario.incidence, latency=scenario.latency, baseline=scenario.baseline
    )
    truth = ["true_uncured", *(f"true_{quantity}" for quantity in QUANTITIES)]
    observed = data.drop(columns=truth)
    split = 2 * len(data) // 3
    # A task has one thread, but may share its process with others on a cluster.
    start = time.thread_time()
    model.fit(observed.iloc[:split], time="time", event="event")
    seconds = time.thread_time() - start

    times = observed["time"].to_numpy()
    estimates = {
        "pi": 1 - model.predict_cure(observed).to_numpy(),
        "survival": model.predict_survival_at(observed, times=times).to_numpy(),
        "survival_uncured": model.predict_survival_at(
            observed, times=times, uncured=True
        ).to_numpy(),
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

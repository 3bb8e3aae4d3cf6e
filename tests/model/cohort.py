"""A small simulated trial, and models fitted to it."""

import functools

import numpy as np
import pandas as pd

import curemix as cm

OUTCOME = {"time": "time", "event": "event"}


def cohort(rows=240, seed=1):
    rng = np.random.default_rng(seed)
    age, arm = rng.normal(60, 10, rows), rng.integers(2, size=rows)
    event_time = rng.weibull(1.5, rows) * np.exp(0.3 * arm - 0.015 * (age - 60))
    event_time[rng.logistic(size=rows) > 0.6 + 0.04 * (age - 60) - 0.8 * arm] = np.inf
    time = np.minimum(event_time, rng.uniform(0.5, 7, rows))
    columns = {
        "age": age,
        "arm": np.where(arm, "new", "old"),
        "time": time,
        "event": (time == event_time).astype(int),
        "rate": np.full(rows, 0.02),
    }
    return pd.DataFrame(columns, index=[f"p{k}" for k in range(rows)])


def fit(data, outcome=(), **options):
    model = cm.CureModel(**{"incidence": "age + arm", "latency": "age + arm", **options})
    return model.fit(data, **{**OUTCOME, **dict(outcome)})


@functools.cache
def fitted(*, relative=False, rows=240, **options):
    """Shared between tests, so not to be changed."""
    return fit(cohort(rows), {"expected_hazard": "rate"} if relative else {}, **options)

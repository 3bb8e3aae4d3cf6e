"""Coverage and width of the interval for a hazard ratio that changes with time, and its speed."""

import time
import warnings

import numpy as np
import pandas as pd

import curemix as cm

TIMES = np.array([0.5, 1, 2, 3])
# The Weibull shape of the uncured in each arm. Their hazards cross.
SHAPES = np.array([1.4, 0.9])


def trial(n: int, seed: int, cure: float) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    arm, age = rng.integers(2, size=n), rng.normal(size=n)
    onset = 1.5 * (rng.exponential(size=n) / np.exp(0.3 * age)) ** (1 / SHAPES[arm])
    onset, end = np.where(rng.random(n) < cure, np.inf, onset), rng.uniform(4, 12, n)
    return pd.DataFrame({"arm": arm, "age": age, "t": np.minimum(onset, end), "d": onset < end})


def fit(rows: pd.DataFrame, cure: float, latency: str = "tvc(arm, df=3) + age") -> cm.CureModel:
    model = cm.CureModel("arm", latency, baseline="spline", structure="mixture" if cure else "none")
    return model.fit(rows, time="t", event="d")


def coverage(cure: float, n: int = 1000, runs: int = 500) -> pd.DataFrame:
    """Of the ratio among the uncured, at one age."""
    truth = SHAPES[1] / SHAPES[0] * (TIMES / 1.5) ** (SHAPES[1] - SHAPES[0])
    subject, tables = pd.DataFrame({"arm": [0], "age": [0.0]}), []
    for seed in range(runs):
        model = fit(trial(n, seed, cure), cure)
        asked = {"quantity": "hazard", "values": [0, 1], "uncured": bool(cure)}
        found = cm.standardise(model, subject, "arm", TIMES, **asked).ratios.assign(truth=truth)
        tables.append(found.assign(converged=model.converged_))
    every = pd.concat(tables).eval("covered = lower <= truth <= upper")
    every = every.eval("width = upper / lower").eval("power = lower > 1 or upper < 1")
    means = dict.fromkeys(["truth", "covered", "power", "converged"], "mean")
    return every.groupby("time").agg(means | {"estimate": "median", "width": "median"})


if __name__ == "__main__":
    warnings.simplefilter("ignore", cm.CuremixWarning)
    for cure in (0.0, 0.4):
        print(f"{cure:.0%} cured", coverage(cure).round(3), sep="\n")
        for n in (10_000, 1_000_000):
            for latency in ("arm + age", "tvc(arm, df=3) + age"):
                rows, start = trial(n, 0, cure), time.process_time()
                fit(rows, cure, latency)
                print(f"{n:,} rows, {latency}: {time.process_time() - start:.2f} CPU seconds")

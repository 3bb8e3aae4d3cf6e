"""Measure penalties on wide data, and the explanations of a learner.

    python benchmarks/wide.py [size | selection | explanations | leukaemia FOLDER]

FOLDER holds aml_train.csv and aml_test.csv: `amltrain` and `amltest` of R's hdcuremodels, with
names in lower case. Times are CPU seconds on one thread.
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit
from threadpoolctl import threadpool_limits

import curemix as cm

SEEDS = range(100, 110)
SIGNS = np.array([1, -1, 1, -1, 1])
# The size of each true log odds ratio, and of each true log hazard ratio.
EFFECTS = {"strong": (1.5, 1.0), "moderate": (1.0, 0.7), "weak": (0.6, 0.4), "none": (0.0, 0.0)}
OUTCOME = {"time": "cryr", "event": "relapse_death"}


def draw(seed, rows, columns, effects="strong"):
    """Neighbouring columns have correlation 0.5. Five act on cure, and five others on timing."""
    rng = np.random.default_rng(seed)
    x = lfilter([0.75**0.5], [1, -0.5], rng.normal(size=(rows, columns)))
    true = rng.choice(columns, (2, 5), replace=False)
    odds, hazard = (
        size * x[:, some] @ SIGNS for size, some in zip(EFFECTS[effects], true, strict=True)
    )
    event = (rng.exponential(size=rows) / np.exp(hazard)) ** (1 / 1.5)
    event[rng.random(rows) > expit(0.5 + odds)] = np.inf
    end = rng.uniform(0, 20, rows)
    truth = {
        (p, f"x{k}") for p, some in zip(("incidence", "latency"), true, strict=True) for k in some
    }
    y = cm.outcome(np.minimum(event, end), event <= end)
    return pd.DataFrame(x).add_prefix("x"), y, truth if effects != "none" else set()


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def selection():
    rows = []
    for effects in EFFECTS:
        for seed in SEEDS:
            x, y, truth = draw(seed, 400, 1000, effects)
            model, fit_seconds = timed(cm.CureModel(penalty="lasso").fit, x, y)
            stability, seconds = timed(cm.stability_selection, model, x, y)
            found = {(part, term) for part, terms in stability.selected.items() for term in terms}
            rows.append((effects, len(found & truth), len(found - truth), fit_seconds, seconds))
    table = pd.DataFrame(rows, columns=["effects", "true", "false", "fit s", "selection s"])
    print(table.groupby("effects", sort=False).agg(["mean", "min", "max"]).round(2).to_string())


def size():
    for rows, columns in ((400, 1000), (100_000, 50), (400, 20_000)):
        x, y, _ = draw(SEEDS[0], rows, columns)
        for penalty in ("lasso", "ridge"):
            model, seconds = timed(cm.CureModel(penalty=penalty).fit, x, y)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # kB, on Linux
            print(
                f"{rows:,} x {columns:,} {penalty}: {seconds:.1f} s, peak so far {peak:.2f} GB, "
                f"converged {model.converged_}"
            )


def explanations(learner="forest"):
    for seed in SEEDS[:5]:
        data = cm.simulate("noise", 600, seed)
        model = cm.CureModel([f"z{k}" for k in range(1, 11)], "z1 + z2", learner=learner)
        model.fit(data, time="time", event="event")
        result, seconds = timed(cm.permutation_importance, model, data)
        top = result.table.loc["incidence", "importance"].head(3).round(3).to_dict()
        corners = cm.partial_dependence(model, data, "z1", "z2").iloc[[0, -1], [0, -1]]
        print(
            f"{top} in {seconds:.1f} s; cure at the corners {corners.round(2).to_numpy().tolist()}"
        )


def status_weighted(model, rows, cutoff=5.0):
    """Asano and Hirakawa's concordance: of the latency alone, among those likely to be uncured."""
    slopes = model.coefficients_.loc["latency", "estimate"]
    risk = (rows[slopes.index] @ slopes).to_numpy()
    years, event = rows["cryr"].to_numpy(), rows["relapse_death"].to_numpy() == 1
    uncured = np.where(years > cutoff, 0, np.where(event, 1, 1 - model.predict_cure(rows)))
    earlier = (years[:, None] < years) | ((years[:, None] == years) & ~event)
    pairs = event[:, None] * earlier * uncured
    return (pairs * (risk[:, None] > risk)).sum() / pairs.sum()


def leukaemia(folder):
    train, test = (cm.read_table(Path(folder) / f"aml_{name}.csv") for name in ("train", "test"))
    genes = [name for name in train if name not in OUTCOME.values()]
    draws = np.random.default_rng(0).integers(len(test), size=(200, len(test)))
    measures = {
        "Harrell": lambda model, rows: cm.metrics.concordance(model, rows, method="harrell"),
        "status-weighted": status_weighted,
    }
    for penalty in ("lasso", "elasticnet", "ridge"):
        model, seconds = timed(cm.CureModel(genes, genes, penalty=penalty).fit, train, **OUTCOME)
        print(f"{model._fitted.fit.notes[0]} Tail {model.tail_}, {seconds:.1f} s.")
        for name, measure in measures.items():
            again = [measure(model, test.iloc[rows].reset_index(drop=True)) for rows in draws]
            low, high = np.quantile(again, [0.025, 0.975])
            print(f"  {name}: {measure(model, test):.3f} ({low:.2f} to {high:.2f})")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (selection, size, explanations, leukaemia)}
    with threadpool_limits(1):
        name, *arguments = sys.argv[1:] or ["size"]
        jobs[name](*arguments)

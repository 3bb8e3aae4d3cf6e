"""auto against the logit and a ridge logit, trained on 200 rows and scored on others.

python benchmarks/small_trials.py [--data FOLDER] [--repeats 12]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from learners import TRIALS
from threadpoolctl import threadpool_limits

import curemix as cm
from curemix.workflows.scenarios import SCENARIOS

MODELS = {"logit": {}, "ridge": {"penalty": "ridge"}, "auto": {"learner": "auto"}}


def sets(folder):
    """Each one's name, rows, formula and outcome."""
    outcome = {"time": "time", "event": "event"}
    for name in ("none", "weak", "categories", "threshold", "1"):
        yield name, cm.simulate(name, 4000, 7), SCENARIOS[name].incidence, outcome
    formula = "treatment + age + sex + nodes + extent"
    yield "colon", cm.datasets.load_colon(), formula, {"time": "years", "event": "relapse"}
    for name, (time, event, formula) in TRIALS.items():
        if (path := folder / f"{name}.csv").exists():
            yield name, cm.read_table(path), formula, {"time": time, "event": event}


def scores(data, formula, outcome, seed):
    """The mean log score of each model on the rows that are left."""
    columns = [*formula.split(" + "), *outcome.values()]
    rows = data[columns].dropna().sample(frac=1, random_state=seed)
    size = min(200, 3 * len(rows) // 4)
    models = {name: cm.CureModel(formula, formula, **options) for name, options in MODELS.items()}
    return {
        name: model.fit(rows[:size], **outcome).score(rows[size:], **outcome)
        for name, model in models.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--repeats", type=int, default=12)
    options = parser.parse_args()
    warnings.simplefilter("ignore", cm.CuremixWarning)
    with threadpool_limits(1):
        for name, *trial in sets(options.data):
            table = pd.DataFrame([scores(*trial, seed) for seed in range(options.repeats)])
            gains = {rival: table["auto"] - table[rival] for rival in ("logit", "ridge")}
            cells = (f"over {k} {np.mean(v):+.4f}±{v.sem():.4f}" for k, v in gains.items())
            print(f"{name:<11}", *cells, flush=True)


if __name__ == "__main__":
    main()

"""Each learner's time, and on real trials its held-out score beside the logit's and its tail.

python benchmarks/learners.py [--data FOLDER] [--repeats 5] [LEARNER ...]
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import curemix as cm

LEARNERS = ["spline", "tree", "svm", "neural", "xgboost", "forest", "gp", "auto"]
RECID = "workprg + priors + tserved + felon + alcohol + drugs + black + married + educ + age"
TRIALS = {
    "e1690": ("time", "event", "age + nodule_category + sex + thickness"),
    "e1684": ("failtime", "failcens", "trt + age + sex"),
    "bmt": ("time", "status", "trt"),
    "gbsg": ("recyrs", "censrec", "group"),
    "recid": ("durat", "event", RECID),
}


def seconds(learner, seed):
    """CPU seconds for 600 rows of 10 covariates in both parts, tuning included."""
    data, columns = cm.simulate(4, 600, seed), [f"z{k}" for k in range(1, 11)]
    start = time.process_time()
    cm.CureModel(columns, columns, learner=learner).fit(data, time="time", event="event")
    return time.process_time() - start


def on_trial(path, learners, repeats):
    duration, event, formula = TRIALS[path.stem]
    data, outcome = cm.read_table(path), {"time": duration, "event": event}
    models = {name: cm.CureModel(formula, formula, learner=name) for name in ["logit", *learners]}
    tails = {name: model.fit(data, **outcome).tail_ for name, model in models.items()}
    pair = {name: models[name] for name in ("logit", learners[-1])}
    table = cm.compare(pair, data, **outcome, repeats=repeats, n_jobs=-1).table
    scores = table["log_score"]
    return {
        "logit": scores["logit"],
        f"{learners[-1]} − logit": scores[learners[-1]] - scores["logit"],
        # Errors are of the difference from the first row, which may be Kaplan–Meier's.
        "se": table.loc[list(pair), "se"].max() if table.index[0] in pair else np.nan,
        "exponential tail": ", ".join(name for name in tails if tails[name] != "zero") or "none",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("learners", nargs="*", default=LEARNERS)
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore", cm.CuremixWarning)
    with threadpool_limits(1):
        for name in options.learners:
            times = [seconds(name, seed) for seed in range(6)][1:]  # the first also imports
            print(f"{name}: {np.mean(times):.2f} s, at most {max(times):.2f}", flush=True)
        paths = [path for name in TRIALS if (path := options.data / f"{name}.csv").exists()]
        rows = {path.stem: on_trial(path, options.learners, options.repeats) for path in paths}
    print(pd.DataFrame.from_dict(rows, orient="index").round(4).to_string())


if __name__ == "__main__":
    main()

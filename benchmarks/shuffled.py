"""With the covariates shuffled there is nothing to learn. Does any learner seem to find something?

python benchmarks/shuffled.py e1690.csv [--shuffles 1] [--jobs -1] [LEARNER ...]

The gain is in held-out log score over Kaplan-Meier. The imputed AUC is on the training rows.
"""

import argparse

import numpy as np
import pandas as pd

import curemix as cm

COVARIATES = ["age", "nodule_category", "sex", "thickness"]
LEARNERS = ["logit", "spline", "tree", "svm", "neural", "xgboost", "forest", "gp", "auto"]


def judge(data, options):
    models = {
        name: cm.CureModel(COVARIATES, COVARIATES, learner=name, training=options.training)
        for name in options.learners or LEARNERS
    }
    result = cm.compare(models, data, time="time", event="event", n_jobs=options.jobs)
    table = result[["gain", "gain_se"]].drop("Kaplan-Meier")
    areas = {name: cm.metrics.imputed_auc(model, data) for name, model in result.models.items()}
    return table.assign(
        beats_kaplan_meier=table.gain > 2 * table.gain_se, imputed_auc=pd.Series(areas)
    ).round(4)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("learners", nargs="*")
    parser.add_argument("--shuffles", type=int, default=1)
    parser.add_argument("--training", default="likelihood")
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_intermixed_args()
    data = cm.read_table(options.file)[["time", "event", *COVARIATES]].dropna()
    print(f"Real covariates\n{judge(data, options)}", flush=True)
    for seed in range(options.shuffles):
        order = np.random.default_rng(seed).permutation(len(data))
        shuffled = data.assign(**{name: data[name].to_numpy()[order] for name in COVARIATES})
        print(f"\nShuffle {seed + 1}\n{judge(shuffled, options)}", flush=True)


if __name__ == "__main__":
    main()

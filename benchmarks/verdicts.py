"""How often `curemix.diagnose` says "identified", in simulated trials whose truth is known.

python benchmarks/verdicts.py --trials 96 --seed 5000
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import special

import curemix as cm

SHAPES = {
    "exponential": lambda rng, n: rng.exponential(1, n),
    "rising Weibull": lambda rng, n: rng.weibull(rng.uniform(1.3, 3), n),
    "falling Weibull": lambda rng, n: rng.weibull(rng.uniform(0.5, 0.9), n),
    "log-normal": lambda rng, n: rng.lognormal(0, rng.uniform(0.5, 1.5), n),
    "log-logistic": lambda rng, n: np.exp(rng.logistic(0, 1 / rng.uniform(1.2, 3), n)),
    "gamma": lambda rng, n: rng.gamma(rng.uniform(0.6, 4), 1, n),
    "Gompertz": lambda rng, n: np.log1p(rng.uniform(0.5, 10) * rng.exponential(1, n)),
    "two components": lambda rng, n: (
        rng.weibull(rng.uniform(1, 2), n)
        * np.where(rng.random(n) < rng.uniform(0.3, 0.6), rng.uniform(3, 10), 1)
    ),
}
KINDS = ("long follow-up", "short follow-up", "no cure", "thin follow-up")
BASELINES = ("cox", "cox", "cox", "weibull", "lognormal", "loglogistic")
POPULATION = 30_000


def trial(kind, seed):
    """One trial's rows, the model to fit to them, and a description of it."""
    rng = np.random.default_rng([KINDS.index(kind), seed])
    shape = list(SHAPES)[seed % len(SHAPES)]
    rows, baseline = int(rng.choice([300, 1000, 3000])), str(rng.choice(BASELINES))
    adjusted, uniform = rng.random(2) < 0.5
    cure = 0.0 if kind == "no cure" else rng.uniform(0.1, 0.7)

    x, arm = rng.normal(size=POPULATION), rng.integers(2, size=POPULATION)
    effect = adjusted * (0.5 * x + 0.6 * (arm - 0.5))
    cured = rng.random(POPULATION) < special.expit(special.logit(cure) + effect)
    latency = SHAPES[shape](rng, POPULATION) * np.exp(0.5 * effect)
    # The share of the uncured who are still event-free when follow-up ends.
    left = {
        "long follow-up": 0.001 if uniform else rng.choice([0.01, 0.001]),
        "thin follow-up": 0.01,
        "short follow-up": 1 / 3,
        "no cure": rng.choice([0.5, 0.3, 0.2, 0.1, 0.03, 0.001]),
    }[kind]
    end = np.quantile(latency[~cured], 1 - left)
    if uniform:
        scheme, censoring = "uniform", end * rng.random(POPULATION)
    elif kind == "long follow-up" or (kind != "thin follow-up" and rng.random() < 0.5):
        scheme, censoring = "administrative", end
    else:
        scheme, censoring = "drop-out", end * np.minimum(rng.exponential(1, POPULATION), 1)
    time = np.minimum(np.where(cured, np.inf, latency), censoring)
    data = pd.DataFrame({"time": time, "event": time < censoring, "x": x, "arm": arm})[:rows]

    formula = "x + arm" if adjusted else "1"
    facts = {
        "kind": kind,
        "shape": shape,
        "rows": rows,
        "cure": "none" if not cure else "10-25%" if cure < 0.25 else "25-70%",
        "censoring": scheme,
        "covariates": bool(adjusted),
        "baseline": "cox" if baseline == "cox" else "parametric",
        "truth": cured.mean(),
    }
    return data, cm.CureModel(formula, formula, baseline=baseline), facts


def judge(kind, seed):
    data, model, facts = trial(kind, seed)
    if data["event"].all():  # nobody is censored, so there is no cure model to fit
        return None
    model.fit(data, time="time", event="event")
    error = abs(model.cure_fraction_ - facts["truth"])
    return {**facts, "identified": cm.diagnose(model, data).identified, "error": error}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=96, help="of each kind")
    parser.add_argument("--seed", type=int, default=5000, help="the first trial's")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cm.CuremixWarning)
    seeds = range(arguments.seed, arguments.seed + arguments.trials)
    results = pd.DataFrame(filter(None, (judge(kind, seed) for kind in KINDS for seed in seeds)))
    print(results.groupby("kind")["identified"].agg(["size", "sum", "mean"]).round(3))
    for factor in ("shape", "rows", "cure", "censoring", "covariates", "baseline"):
        print(results.pivot_table("identified", factor, "kind").round(2), end="\n\n")
    print("Absolute error of the cure fraction:")
    print(results.groupby("identified")["error"].describe(percentiles=[0.5, 0.95]).round(3))


if __name__ == "__main__":
    main()

"""How often 95% intervals cover the truth, in simulated trials with sufficient follow-up.

python benchmarks/coverage.py --trials 1000
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import special

import curemix as cm

INCIDENCE = np.array([0.6, -0.7, 0.5])  # log odds of being uncured: constant, arm, x
HAZARD = np.array([-0.4, 0.3])  # log hazard ratios among the uncured: arm, x
SHAPE, HORIZON = 1.5, 1.0
SUBJECT = {"arm": 1, "x": 0.5}


def uncured(arm, x):
    return special.expit(INCIDENCE[0] + INCIDENCE[1] * arm + INCIDENCE[2] * x)


def rate(arm, x):
    return np.exp(HAZARD[0] * arm + HAZARD[1] * x)


def survival(arm, x):
    return 1 - uncured(arm, x) * -np.expm1(-rate(arm, x) * HORIZON**SHAPE)


def trial(rows, seed):
    rng = np.random.default_rng(seed)
    arm, x = rng.integers(2, size=rows), rng.normal(size=rows)
    time = (rng.exponential(size=rows) / rate(arm, x)) ** (1 / SHAPE)
    time[rng.random(rows) > uncured(arm, x)] = np.inf
    end = rng.uniform(0, 15, rows)
    return pd.DataFrame({"time": np.minimum(time, end), "event": time < end, "arm": arm, "x": x})


def truth(baseline):
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    cure = [1 - np.average(uncured(arm, nodes), weights=weights) for arm in (0, 1)]
    latency = HAZARD if baseline == "cox" else -HAZARD / SHAPE
    return {
        **dict(
            zip(("incidence Intercept", "incidence arm", "incidence x"), INCIDENCE, strict=True)
        ),
        **dict(zip(("latency arm", "latency x"), latency, strict=True)),
        "cure fraction": np.mean(cure),
        "standardised difference in cure": cure[1] - cure[0],
        "one subject's survival": survival(**SUBJECT),
    }


def limits(data, baseline):
    model = cm.CureModel("arm + x", "arm + x", baseline=baseline)
    model.fit(data, time="time", event="event")
    found = {" ".join(name): row for name, row in model.coefficients_.iterrows()}
    found["standardised difference in cure"] = cm.standardise(model, data, "arm").differences.iloc[
        0
    ]
    found["one subject's survival"] = cm.intervals(model, SUBJECT, "survival", HORIZON).iloc[0]
    pairs = {name: (row["lower"], row["upper"]) for name, row in found.items()}
    return pairs | {"cure fraction": model.cure_interval_}


def coverage(baseline, trials, rows):
    found = [limits(trial(rows, seed), baseline) for seed in range(trials)]
    return {
        name: 100 * np.mean([one[name][0] <= value <= one[name][1] for one in found])
        for name, value in truth(baseline).items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=400)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cm.CuremixWarning)
    shares = {name: coverage(name, arguments.trials, arguments.rows) for name in ("cox", "weibull")}
    print(pd.DataFrame(shares).round(1))


if __name__ == "__main__":
    main()

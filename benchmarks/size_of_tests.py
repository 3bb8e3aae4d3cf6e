"""How often each test rejects at 5% when its null is true.

python benchmarks/size_of_tests.py [--trials 1000] [--jobs -1] [CASE ...]
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import curemix as cm
from curemix.assessment import metrics
from curemix.parallel import run_tasks

ROWS = 400


def trial(rng, *, cure=True, shape=1.5, follow_up=5.0, log_normal=False):
    """x acts in both parts, with proportional hazards; u and v act nowhere."""
    x, u, v = rng.normal(size=ROWS), rng.normal(size=ROWS), rng.integers(2, size=ROWS)
    hazard = rng.exponential(size=ROWS) * np.exp(-0.5 * x)
    onset = np.exp(-0.6 * special.ndtri_exp(-hazard)) if log_normal else hazard ** (1 / shape)
    if cure:
        onset[rng.random(ROWS) > special.expit(0.4 + x)] = np.inf
    end = rng.uniform(0.2, 1.2, ROWS) * follow_up
    columns = {"x": x, "u": u, "v": v, "time": np.minimum(onset, end), "event": onset <= end}
    return pd.DataFrame(columns)


def ratio_test(small, large, rng, **design):
    data = trial(rng, **design)
    fits = [model.fit(data, time="time", event="event") for model in (small, large)]
    return cm.likelihood_ratio_test(*fits, data, n=19, random_state=int(rng.integers(2**32))).p


def hazards_test(rng, **design):
    data = trial(rng, **design)
    model = cox("x", "x").fit(data, time="time", event="event")
    return metrics.proportional_hazards_test(model, data).p["x"]


cox = partial(cm.CureModel, tail="zero")
weibull = partial(cm.CureModel, baseline="weibull")
exponential = partial(cm.CureModel, baseline="exponential")
gompertz = partial(cm.CureModel, baseline="gompertz")
no_cure = weibull("1", "x", structure="none")

CASES = {
    "incidence": partial(ratio_test, cox("x", "x"), cox("x + u + v", "x")),
    "latency": partial(ratio_test, weibull("x", "x"), weibull("x", "x + v")),
    "family": partial(ratio_test, exponential("x", "x"), weibull("x", "x"), shape=1, follow_up=8),
    "no-cure": partial(ratio_test, no_cure, weibull("1", "x"), cure=False, follow_up=3),
    "gompertz": partial(
        ratio_test, exponential("x", "x"), gompertz("x", "x"), shape=1, follow_up=8
    ),
    "no-cure-bootstrap": partial(ratio_test, no_cure, weibull("x", "x"), cure=False, follow_up=3),
    "hazards": partial(hazards_test, log_normal=True),
    "no-cure-short": partial(ratio_test, no_cure, weibull("1", "x"), cure=False, follow_up=1.5),
}


def p_value(case, seed):
    with warnings.catch_warnings(action="ignore", category=cm.CuremixWarning):
        try:
            return CASES[case](np.random.default_rng([list(CASES).index(case), seed]))
        except cm.InputError:
            return np.nan


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; all by default")
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    for case in options.cases or CASES:
        tasks = run_tasks(partial(p_value, case), range(options.trials), n_jobs=options.jobs)
        p = np.array(list(tasks))
        answered = p[~np.isnan(p)]
        size = np.mean(answered <= 0.05)
        error = np.sqrt(size * (1 - size) / len(answered))
        print(f"{case:18} {size:.1%} (se {error:.1%}) of {len(answered)}", end="")
        print(f"; no answer in {len(p) - len(answered)}", flush=True)


if __name__ == "__main__":
    main()

"""How often each test rejects at 5% when its null is true.

python benchmarks/size_of_tests.py [--trials 1000] [--rows 400] [--jobs -1] [CASE ...]

A bootstrap's size is estimated from one replicate a trial: each trial's statistic is set against
the replicates of all the trials (the warp-speed method of Giacomini, Politis and White, 2013).
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import curemix as cm
from curemix.parallel import run_tasks
from curemix.validation.likelihood_ratio import null_replicate


def trial(rng, rows, *, cure=True, shape=1.5, follow_up=5.0, log_normal=False, effect=0.5):
    """x acts in both parts, with proportional hazards; u and v act nowhere."""
    x, u, v = rng.normal(size=rows), rng.normal(size=rows), rng.integers(2, size=rows)
    hazard = rng.exponential(size=rows) * np.exp(-effect * x)
    onset = np.exp(-0.6 * special.ndtri_exp(-hazard)) if log_normal else hazard ** (1 / shape)
    if cure:
        onset[rng.random(rows) > special.expit(0.4 + x)] = np.inf
    end = rng.uniform(0.2, 1.2, rows) * follow_up
    columns = {"x": x, "u": u, "v": v, "time": np.minimum(onset, end), "event": onset <= end}
    return pd.DataFrame(columns)


def ratio_test(small, large, rng, rows, *, boundary=False, **design):
    data = trial(rng, rows, **design)
    fits = [model.fit(data, time="time", event="event") for model in (small, large)]
    test = cm.likelihood_ratio_test(*fits)
    if not boundary:
        return {"p": test.p}
    replicate = null_replicate(*(one._fitted for one in fits), large._fitted.sample(data))
    drawn = replicate(rng.bit_generator.seed_seq.spawn(1)[0])
    return {"p": test.p, "statistic": test.statistic, "drawn": np.nan_to_num(drawn, nan=np.inf)}


def hazards_test(rng, rows, **design):
    data = trial(rng, rows, **design)
    model = cox("x", "x").fit(data, time="time", event="event")
    return {"p": cm.metrics.proportional_hazards_test(model, data).p["x"]}


cox = partial(cm.CureModel, tail="zero")
weibull = partial(cm.CureModel, baseline="weibull")
exponential = partial(cm.CureModel, baseline="exponential")
gompertz = partial(cm.CureModel, baseline="gompertz")
lognormal = partial(cm.CureModel, baseline="lognormal")
on_boundary = partial(ratio_test, boundary=True)
no_cure = weibull("1", "x", structure="none")

CASES = {
    "incidence": partial(ratio_test, cox("x", "x"), cox("x + u + v", "x")),
    "latency": partial(ratio_test, weibull("x", "x"), weibull("x", "x + v")),
    "family": partial(ratio_test, exponential("x", "x"), weibull("x", "x"), shape=1, follow_up=8),
    "no-cure": partial(on_boundary, no_cure, weibull("1", "x"), cure=False, follow_up=3),
    "gompertz": partial(
        on_boundary, exponential("x", "x"), gompertz("x", "x"), shape=1, follow_up=8
    ),
    "no-cure-lognormal": partial(
        on_boundary,
        lognormal("1", "1", structure="none"),
        lognormal("1", "1"),
        cure=False,
        follow_up=3,
        log_normal=True,
        effect=0,
    ),
    "hazards": partial(hazards_test, log_normal=True),
}


def judge(case, rows, seed):
    with warnings.catch_warnings(action="ignore", category=cm.CuremixWarning):
        try:
            return CASES[case](np.random.default_rng([list(CASES).index(case), seed]), rows)
        except cm.InputError:
            return {"p": np.nan}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; all by default")
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=400)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    for case in options.cases or CASES:
        task = partial(judge, case, options.rows)
        answered = pd.DataFrame(
            run_tasks(task, range(options.trials), n_jobs=options.jobs)
        ).dropna()
        size = np.mean(answered["p"] <= 0.05)
        error = np.sqrt(size * (1 - size) / len(answered))
        line = f"{case:18} {size:.1%} (se {error:.1%}) of {len(answered)}"
        if "drawn" in answered:
            critical = answered["drawn"].quantile(0.95, interpolation="higher")
            line += f"; by bootstrap {np.mean(answered['statistic'] > critical):.1%}"
        print(f"{line}; no answer in {options.trials - len(answered)}", flush=True)


if __name__ == "__main__":
    main()

"""How often a trial finds a true difference in cure, and how often it takes a delay for one.

python benchmarks/cure_differences.py --trials 100

A trial has 600 patients, who enter over the first 40% of its length. Either 40% against 52% are
cured, or 30% in both arms while the treatment makes the events come 1.5 to 2 times later.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from verdicts import SHAPES

import curemix as cm

ROWS = 600
# The share of the control arm's uncured who are still event-free at the median follow-up.
LEFT = {"0.5%": 0.005, "2%": 0.02, "5%": 0.05, "20%": 0.2}


def trial(left, seed, *, delay):
    rng = np.random.default_rng([seed, delay])
    latency = list(SHAPES.values())[seed % len(SHAPES)](rng, 20_000)
    arm, end = np.arange(ROWS) % 2, np.quantile(latency, 1 - left) * rng.uniform(0.75, 1.25, ROWS)
    time = latency[:ROWS] * np.where(arm & delay, rng.uniform(1.5, 2), 1)
    time[rng.random(ROWS) < (0.3 if delay else 0.4 + 0.12 * arm)] = np.inf
    return pd.DataFrame({"time": np.minimum(time, end), "event": time < end, "arm": arm})


def finds_cure(data, latency="arm", **options):
    """By the difference and by the odds ratio; and the difference's width."""
    model = cm.CureModel("arm", latency, **options).fit(data, time="time", event="event")
    lower, upper = cm.standardise(model, data, "arm").differences.loc[0, ["lower", "upper"]]
    return lower > 0, model.coefficients_.loc[("incidence", "arm"), "upper"] < 0, upper - lower


def judge(left, seed, baseline):
    cures, delays = (trial(left, seed, delay=delay) for delay in (False, True))
    stated = {"baseline": baseline, "tail": "zero" if baseline == "cox" else "family"}
    (found, _, width), (conventional, _, narrow) = (
        finds_cure(cures, **options) for options in ({"baseline": baseline}, stated)
    )
    by_difference, by_odds, _ = finds_cure(delays, baseline=baseline)
    return {
        "difference found": found,
        "and under a stated tail": conventional,
        "width": width,
        "and under that tail": narrow,
        "delay called a cure": by_difference,
        "by the odds ratio": by_odds,
        "with no arm in the latency": finds_cure(delays, "1", baseline=baseline)[0],
        "under the stated tail": finds_cure(delays, **stated)[0],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=100, help="at each length of follow-up")
    parser.add_argument("--seed", type=int, default=5000, help="the first trial's")
    parser.add_argument("--baseline", default="cox")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cm.CuremixWarning)
    seeds = range(arguments.seed, arguments.seed + arguments.trials)
    columns = {
        name: pd.DataFrame([judge(left, seed, arguments.baseline) for seed in seeds]).mean()
        for name, left in LEFT.items()
    }
    print(pd.DataFrame(columns).round(3).to_string())


if __name__ == "__main__":
    main()

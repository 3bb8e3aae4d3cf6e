"""How often a forecast's 95% prediction interval holds, in simulated books with known truth.

python benchmarks/forecasts.py --books 96

Subjects enter evenly. In a young book the oldest has reached the median time to the event, and in
a mature one the 95th percentile. The forecast is for half the median ahead, and for twice it. The
target is 60% of the events that the later horizon is expected to bring.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import special
from verdicts import SHAPES

import curemix as cm

ROWS = (500, 3000, 20_000, 100_000)
OLDEST = {"young": 0.5, "mature": 0.95}


def book(age, seed):
    """Every subject's true time to the event, in twelfths of the median, and their age now."""
    rng = np.random.default_rng([list(OLDEST).index(age), seed])
    shape, rows = list(SHAPES)[seed % len(SHAPES)], ROWS[seed // len(SHAPES) % len(ROWS)]
    x = rng.normal(size=2 * rows)
    latency = SHAPES[shape](rng, len(x)) * np.exp(-0.3 * x)
    latency *= 12 / np.median(latency)
    risk = special.expit(
        special.logit(rng.uniform(0.1, 0.7)) + 0.7 * x + rng.uniform(0, 0.3) * x**2
    )
    times = np.where(rng.random(len(x)) < risk, latency, np.inf)
    ages = np.quantile(latency, OLDEST[age]) * rng.random(len(x))
    if rng.random() < 0.5:  # whole months
        times, ages = np.ceil(times), np.ceil(ages)
    both = pd.DataFrame(
        {"x": x, "true": times, "time": np.minimum(times, ages), "event": times <= ages}
    )
    # The second half is a twin, from which the target is set without sight of the outcome.
    return both[:rows], both[rows:], {"age": age, "shape": shape, "rows": rows}


def judge(age, seed, baseline):
    data, twin, facts = book(age, seed)
    waits, twins = (np.sort((one["true"] - one["time"])[~one["event"]]) for one in (data, twin))
    model = cm.CureModel("x", "x", baseline=baseline).fit(
        data, time="time", event="event", trust="all"
    )
    found = cm.forecast(model, data[~data["event"]], ahead=[6, 24])
    for ahead, row in found.counts.iterrows():
        yield facts | verdict(f"count at {ahead:g}", row, (waits <= ahead).sum())
    target = max(int(0.6 * (twins <= 24).sum()), 1)
    yield facts | verdict("time of a target", found.time_to(target), waits[target - 1])


def verdict(what, row, truth):
    with np.errstate(all="ignore"):
        error, width = np.array([abs(row["estimate"] - truth), row["upper"] - row["lower"]]) / truth
    return {
        "what": what,
        "held": row["lower"] <= truth <= row["upper"],
        "error": error,
        "width": width,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--books", type=int, default=96, help="of each age")
    parser.add_argument(
        "--first", type=int, default=96, help="seed; earlier ones guided the method"
    )
    parser.add_argument("--baseline", default="cox")
    given = parser.parse_args()
    warnings.simplefilter("ignore", cm.CuremixWarning)
    cases = [
        (age, seed) for age in OLDEST for seed in range(given.first, given.first + given.books)
    ]
    table = pd.DataFrame([row for case in cases for row in judge(*case, given.baseline)])
    print("Coverage, and the median error and width as shares of the truth")
    summary = {"held": "mean", "error": "median", "width": "median"}
    print(table.groupby(["what", "age"]).agg(summary).round(3))
    for name in ("rows", "shape"):
        print(table.pivot_table("held", name, "age").round(2))


if __name__ == "__main__":
    main()

"""Net survival and the registry's table: coverage in simulated registries, and CPU time.

python benchmarks/registry.py --trials 300
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd

import curemix as cm

TIMES = np.array([1, 5, 10])
# The truth of make_registry, for the colon, the ovary and the stomach.
CURED = 0.44 * np.array([1, 0.75, 0.5])
NET = CURED.mean() + (1 - CURED.mean()) * np.exp(-((TIMES / 1.5) ** 1.2))
TRUTHS = {
    "cure": CURED,
    "median_uncured": 1.5 * np.log(2) ** (1 / 1.2),
    "time_to_cure": 1.5 * np.log(19 * (1 - CURED) / CURED) ** (1 / 1.2),
}
KINDS = {"cohort": {}, "ICSS1": {"standard": "ICSS1"}, "period": {"period": (1997, 2001)}}


def score(estimate, lower, upper, truth):
    covered = ((lower <= truth) & (truth <= upper)).astype(float).where(estimate.notna())
    scores = {"missing": estimate.isna(), "bias": estimate - truth, "coverage": covered}
    return pd.DataFrame(scores | {"width": upper - lower})


def coverage(outcome, trials):
    found = {}
    for n in (200, 2000):
        patients = cm.datasets.make_registry(n * trials, random_state=n)[0]
        for seed, rows in patients.groupby(np.arange(n * trials) // n):
            for kind, options in KINDS.items():
                net = cm.net_survival(rows, times=TIMES, **options, **outcome)
                found[n, kind, seed] = score(net["estimate"], net["lower"], net["upper"], NET)
    print(pd.concat(found).groupby(level=[0, 1, 3]).mean().round(3))


def life_lost(peers):
    patients, grid = cm.datasets.make_registry(30_000)[0], np.arange(0.125, 90, 0.25)
    lost = 0.25 * peers.expected_survival(patients, grid) @ -np.expm1(-((grid / 1.5) ** 1.2))
    return (1 - CURED) * lost.groupby(patients["site"]).mean().to_numpy()


def table_coverage(outcome, trials):
    found, truths = {}, TRUTHS | {"life_lost": life_lost(outcome["background"])}
    for n, seed in ((n, seed) for n in (900, 6000) for seed in range(trials)):
        patients = cm.datasets.make_registry(n, random_state=seed)[0]
        table = cm.analyze(patients, by="site", **outcome).table
        for name, truth in truths.items():
            limits = table[f"{name}_lower"], table[f"{name}_upper"]
            found[n // 3, name, seed] = score(table[name], *limits, truth)
    groups = pd.concat(found).groupby(level=[0, 1])
    print(groups.mean().assign(width=groups["width"].median()).round(3))


def speed(outcome):
    patients = cm.datasets.make_registry(1_000_000)[0]
    start = time.process_time()
    cm.net_survival(patients, times=TIMES, standard="ICSS1", **outcome)
    print(f"Net survival of a million: {time.process_time() - start:.1f} s")
    patients = patients[:200_000].assign(site=np.arange(200_000) % 20)
    start = time.process_time()
    cm.analyze(patients, by="site", **outcome)
    print(f"The table of 20 sites of 10,000: {time.process_time() - start:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    trials = parser.parse_args().trials
    warnings.simplefilter("ignore", cm.CuremixWarning)
    table = cm.LifeTable(cm.datasets.make_registry(1)[1])
    peers = table.match(age="age", sex="sex", year="diagnosed", on=["region"])
    outcome = {"time": "years", "event": "died", "background": peers}
    coverage(outcome, trials)
    table_coverage(outcome, trials // 10)
    speed(outcome)

"""The size and power of the test of interaction, and the coverage of pooled intervals.

python benchmarks/trial_papers.py {subgroups,pool} [--trials 400] [--jobs -1] [--imputations 5]
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import curemix as cm
from curemix.parallel import run_tasks

OUTCOME = {"time": "time", "event": "event"}
EVERYONE = ndtri((np.arange(2000) + 0.5) / 2000)
# Each is the follow-up, and what being in the subgroup adds to the arm's log odds and log hazard.
CASES = {
    "none": (6, 0, 0),
    "none, short follow-up": (1.5, 0, 0),
    "none, middling follow-up": (3, 0, 0),
    "in cure": (6, -1, 0),
    "in cure, short follow-up": (1.5, -1, 0),
    "in timing": (6, 0, -0.7),
}


def uncured(arm, x, more=0.0):
    return expit(0.5 - 0.7 * arm + 0.8 * x + more)


def trial(rng, follow_up=6, odds=0.0, hazard=0.0, prognosis=0.0, rows=600):
    arm, group, z = *rng.integers(2, size=(2, rows)), rng.normal(size=rows)
    x = 0.6 * z + 0.8 * rng.normal(size=rows)
    rate = np.exp(-0.3 * arm + 0.4 * x + group * (prognosis / 2 + hazard * arm))
    onset = (rng.exponential(size=rows) / rate) ** (1 / 1.5)
    onset[rng.random(rows) > uncured(arm, x, group * (prognosis + odds * arm))] = np.inf
    end = follow_up * rng.uniform(0.4, 1.2, rows)
    columns = {"arm": arm, "group": group, "x": x, "z": z}
    return pd.DataFrame(columns | {"time": np.minimum(onset, end), "event": 1 * (onset <= end)})


def interaction(case, seed):
    data = trial(np.random.default_rng(seed), *CASES[case], prognosis=0.6)
    model = cm.CureModel("arm + x", "arm + x").fit(data, **OUTCOME)
    found = cm.subgroups(model, data, "arm", "group")
    p, rows = found.tests["p"]["group"], found.table.loc["group"]
    more = np.array([0, 0.6])[:, None], np.array([0, 0.6 + CASES[case][1]])[:, None]
    true = (uncured(0, EVERYONE, more[0]) - uncured(1, EVERYONE, more[1])).mean(axis=1)
    covers = ((rows["lower"] <= true) & (true <= rows["upper"])).mean()
    return {
        "rejects": p < 0.05,
        "has no test": np.isnan(p),
        "is of cure": "cure" in found.quantity,
        "coverage, if so": covers if "cure" in found.quantity else np.nan,
        "width": (rows["upper"] - rows["lower"]).mean(),
    }


def imputed(data, count, seed):
    """The imputer is given the event and the Nelson-Aalen cumulative hazard.

    It does not draw its own coefficients, so each one learns from a resample of the rows.
    """
    data = data.sort_values("time")
    hazard = (data["event"] / np.arange(len(data), 0, -1)).cumsum()
    known = data[["x", "z", "arm", "event"]].assign(hazard=hazard, both=hazard * data["event"])
    for k in range(count):
        imputer = IterativeImputer(sample_posterior=True, max_iter=1, skip_complete=True)
        imputer.set_params(random_state=seed * count + k)
        imputer.fit(known.sample(frac=1, replace=True, random_state=seed * count + k))
        yield data.assign(x=imputer.transform(known)[:, 0])


def coverage(count, seed):
    """30% of x is missing, more often with a high z and after an event."""
    rng = np.random.default_rng(seed)
    data = trial(rng)
    chance = expit(-1.4 + data["z"] + 0.7 * data["event"])
    data["x"] = data["x"].mask(rng.random(len(data)) < chance)
    tables = list(imputed(data, count, seed))
    model = cm.pool([cm.CureModel("arm + x", "arm + x").fit(one, **OUTCOME) for one in tables])
    limits, new = ["lower", "upper"], {"arm": 1, "x": 1.0}
    terms, cures = model.coefficients_[limits], [1 - uncured(k, EVERYONE).mean() for k in (0, 1)]
    effect = cm.standardise(model, pd.concat(tables), "arm").differences
    found = {
        "incidence x": (0.8, terms.loc["incidence", "x"]),
        "incidence arm": (-0.7, terms.loc["incidence", "arm"]),
        "latency x": (0.4, terms.loc["latency", "x"]),
        "latency arm": (-0.3, terms.loc["latency", "arm"]),
        "difference in cure": (cures[1] - cures[0], effect[limits].iloc[0]),
        "cure fraction": (np.mean(cures), model.cure_interval_),
        "a subject's cure": (1 - uncured(1, 1), cm.intervals(model, new)[limits].iloc[0]),
        "a subject's survival": (
            1 - uncured(1, 1) * -np.expm1(-np.exp(0.1)),
            cm.intervals(model, new, "survival", times=1)[limits].iloc[0],
        ),
    }
    true, ends = zip(*found.values(), strict=True)
    (low, high), is_effect = np.array(ends).T, np.arange(len(found)) < 5
    power = np.where(is_effect, low * high > 0, np.nan)
    columns = {"coverage": (low <= true) & (true <= high), "width": high - low, "power": power}
    return pd.DataFrame(columns | {"missing": data["x"].isna().mean()}, list(found))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["subgroups", "pool"])
    for option, default in {"--trials": 400, "--jobs": -1, "--imputations": 5}.items():
        parser.add_argument(option, type=int, default=default)
    asked = parser.parse_args()
    warnings.simplefilter("ignore")
    run = partial(run_tasks, n_jobs=asked.jobs)
    if asked.what == "pool":
        each = pd.concat(run(partial(coverage, asked.imputations), range(asked.trials)))
        print(each.groupby(level=0, sort=False).mean().round(3))
    for case in CASES if asked.what == "subgroups" else ():
        each = pd.DataFrame(run(partial(interaction, case), range(asked.trials)))
        print(case, each.mean().round(3).to_dict(), flush=True)

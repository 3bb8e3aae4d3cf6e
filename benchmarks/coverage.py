"""How often 95% intervals cover the truth, in simulated trials with sufficient follow-up.

python benchmarks/coverage.py --trials 1000
python benchmarks/coverage.py --trials 1000 --rows 1000 --centres 50
python benchmarks/coverage.py --cohorts
python benchmarks/coverage.py --life-years
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import curemix as cm

INCIDENCE = np.array([0.6, -0.7, 0.5])  # log odds of being uncured: constant, arm, x
HAZARD = np.array([-0.4, 0.3])  # log hazard ratios among the uncured: arm, x
SHAPE, HORIZON = 1.5, 1.0
SHARED = 0.2  # the correlation within a centre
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


def trial_in_centres(rows, seed, centres):
    """Whole centres get an arm. Each shares an effect on cure, timing and x, by a normal copula.

    One subject's distribution is as in `trial`, and so the truth is too.
    """
    rng, centre = np.random.default_rng(seed), np.arange(rows) % centres
    shared = np.sqrt(SHARED) * rng.normal(size=(3, centres))[:, centre]
    x, cure, timing = shared + np.sqrt(1 - SHARED) * rng.normal(size=(3, rows))
    arm = centre % 2
    time = (-special.log_ndtr(timing) / rate(arm, x)) ** (1 / SHAPE)
    time[special.ndtr(cure) > uncured(arm, x)] = np.inf
    end = rng.uniform(0, 15, rows)
    columns = {"time": np.minimum(time, end), "event": time < end, "arm": arm, "x": x}
    return pd.DataFrame(columns | {"centre": centre})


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
    model.fit(data, time="time", event="event", cluster=data.get("centre"))
    found = {" ".join(name): row for name, row in model.coefficients_.iterrows()}
    contrast = cm.standardise(model, data, "arm", cluster=data.get("centre"))
    found["standardised difference in cure"] = contrast.differences.iloc[0]
    found["one subject's survival"] = cm.intervals(model, SUBJECT, "survival", HORIZON).iloc[0]
    pairs = {name: (row["lower"], row["upper"]) for name, row in found.items()}
    return pairs | {"cure fraction": model.cure_interval_}


def coverage(baseline, trials, rows, centres):
    simulate = partial(trial_in_centres, centres=centres) if centres else trial
    found = [limits(simulate(rows, seed), baseline) for seed in range(trials)]
    return {
        name: 100 * np.mean([one[name][0] <= value <= one[name][1] for one in found])
        for name, value in truth(baseline).items()
    }


def entering_late(rows, seed):
    """Most come under observation some time after the origin, if they are still event-free."""
    data, rng = trial(rows, seed), np.random.default_rng([seed, 1])
    entry = rng.uniform(0, 1, rows) * (rng.random(rows) < 0.7)
    return data.assign(entry=entry)[data["time"] > entry], {"entry": "entry", "event": "event"}


def seen_at_visits(rows, seed):
    """An event is known only to lie between two visits, which come at a subject's own pace."""
    data, rng = trial(rows, seed), np.random.default_rng([seed, 1])
    pace = rng.uniform(0.2, 0.6, rows)
    lower = pace * np.floor(data["time"] / pace)
    return data.assign(time=lower, upper=(lower + pace).where(data["event"])), {"upper": "upper"}


def changing(rows, seed):
    """The latency's covariate is drawn afresh every half unit of time."""
    rng, edges = np.random.default_rng(seed), np.arange(31) / 2
    arm, x, z = rng.integers(2, size=rows), rng.normal(size=rows), rng.normal(size=(rows, 30))
    waits = rng.exponential(size=z.shape) / rate(arm[:, None], z)
    onsets = (edges[:-1] ** SHAPE + waits) ** (1 / SHAPE)
    time = np.where(onsets <= edges[1:], onsets, np.inf).min(axis=1)
    time[rng.random(rows) > uncured(arm, x)] = np.inf
    end = np.minimum(time, rng.uniform(0, 15, rows))
    who, step = np.nonzero(edges[:-1] < end[:, None])
    stop = np.minimum(edges[step + 1], end[who])
    data = pd.DataFrame({"id": who, "start": edges[step], "time": stop, "event": stop == time[who]})
    roles = {"subject": "id", "entry": "start", "event": "event"}
    return data.assign(arm=arm[who], x=x[who], z=z[who, step]), roles


COHORTS = {"late entry": entering_late, "intervals": seen_at_visits, "start-stop": changing}


def cohort_coverage(draw, baseline, trials, rows):
    true, held = truth(baseline), []
    for seed in range(trials):
        data, roles = draw(rows, seed)
        model = cm.CureModel("arm + x", "arm + z", baseline=baseline)
        model.fit(data.assign(z=data.get("z", data["x"])), time="time", **roles)
        table = model.coefficients_.rename({"z": "x"})
        found = {" ".join(name): (row["lower"], row["upper"]) for name, row in table.iterrows()}
        if draw is not entering_late:  # there the sample is of survivors, of whom more are cured
            found["cure fraction"] = model.cure_interval_
        held.append({k: low <= true[k] <= high for k, (low, high) in found.items() if k in true})
    return 100 * pd.DataFrame(held).mean()


def lifetime_coverage(trials, rows):
    """Five to seven years of a trial in which the cured die as Americans did in 2000."""
    rates = cm.datasets.load_us_rates().query("year == 2000")
    background = cm.LifeTable(rates).match(age="age", sex="sex")
    people = pd.MultiIndex.from_product([["female", "male"], range(50, 76)], names=["sex", "age"])
    yearly = rates.set_index(["sex", "age"])["hazard"]
    others = np.array([[yearly[s, min(age + k, 109)] for k in range(40)] for s, age in people])

    # The truth, in cells of a hundredth of a year. The uncured die at about two years.
    times = np.arange(0.005, 40, 0.01)
    alive = np.exp(-0.01 * (others.repeat(100, 1).cumsum(1) - others.repeat(100, 1) / 2)).mean(0)
    arms, edges = np.array([[0], [1]]), np.arange(4001) / 100
    relative = 1 - uncured(arms, 0) * -np.expm1(-rate(arms, 0) * (edges / 2) ** SHAPE)
    own = -np.diff(np.log(relative))
    assumed = {
        "undiscounted": ({}, own),
        "discounted": ({"discount": 0.035}, own),
        "waning": ({"waning": (1, 3)}, own[0] + np.interp(times, (1, 3), (1, 0)) * (own - own[0])),
        "cure time": ({"cure_time": 3}, own * (times < 3)),
    }
    true = {}
    for name, (options, steps) in assumed.items():
        worth = 0.01 * alive / (1 + options.get("discount", 0)) ** times
        years = np.exp(steps / 2 - steps.cumsum(1)) @ worth
        true[name] = np.append(years, np.diff(years))

    held = {name: [] for name in assumed}
    for seed in range(trials):
        rng = np.random.default_rng(seed)
        who, arm = rng.integers(len(people), size=rows), rng.integers(2, size=rows)
        time = 2 * (rng.exponential(size=rows) / rate(arm, 0)) ** (1 / SHAPE)
        time[rng.random(rows) > uncured(arm, 0)] = np.inf
        waits = rng.exponential(size=(rows, 7)) / others[who, :7]
        time = np.minimum(time, np.where(waits < 1, np.arange(7) + waits, np.inf).min(axis=1))
        end = rng.uniform(5, 7, rows)
        data = people[who].to_frame(index=False)
        data = data.assign(arm=arm, years=np.minimum(time, end), died=time < end)
        model = cm.CureModel("arm", "arm", baseline="weibull")
        model.fit(data, time="years", event="died", background=background)
        for name, (options, _) in assumed.items():
            found = cm.life_years(
                model, data, "arm", horizon=40, reference=0, trust="all", **options
            )
            table = pd.concat([found.estimates, found.differences])
            held[name].append((table["lower"] <= true[name]) & (true[name] <= table["upper"]))
    labels = ["control", "treated", "difference"]
    return {name: pd.Series(100 * np.mean(one, axis=0), labels) for name, one in held.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=400)
    parser.add_argument("--cohorts", action="store_true", help=", ".join(COHORTS))
    parser.add_argument("--centres", type=int, default=0)
    parser.add_argument("--life-years", action="store_true", help="with deaths from other causes")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cm.CuremixWarning)
    size, baselines = (arguments.trials, arguments.rows), ("cox", "weibull")
    if arguments.life_years:
        shares = lifetime_coverage(*size)
    elif arguments.cohorts:
        shares = {
            (kind, name): cohort_coverage(draw, name, *size)
            for kind, draw in COHORTS.items()
            for name in baselines
        }
    else:
        shares = {name: coverage(name, *size, arguments.centres) for name in baselines}
    print(pd.DataFrame(shares).round(1))


if __name__ == "__main__":
    main()

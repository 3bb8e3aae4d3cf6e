"""The cure fraction's estimate, interval and verdict, in simulated trials whose truth is known.

python benchmarks/verdicts.py --trials 480
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import special, stats

import curemix as cm


def two_groups(rng, n, slow):
    return np.where(rng.random(n) < rng.uniform(0.2, 0.6), slow, 1.0)


SHAPES = {
    "half-normal": lambda rng, n: np.abs(rng.normal(size=n)),
    "inverse Gaussian": lambda rng, n: rng.wald(1, rng.uniform(0.5, 4), n),
    "Birnbaum-Saunders": lambda rng, n: stats.fatiguelife(rng.uniform(0.5, 1.5)).rvs(n, rng),
    "Burr": lambda rng, n: stats.burr12(rng.uniform(1, 3), rng.uniform(0.8, 3)).rvs(n, rng),
    "generalised gamma": lambda rng, n: rng.gamma(rng.uniform(0.5, 5), 1, n) ** rng.uniform(0.6, 2),
    "inverse gamma": lambda rng, n: 1 / rng.gamma(rng.uniform(2, 6), 1, n),
    "beta": lambda rng, n: rng.beta(rng.uniform(1, 2), rng.uniform(3, 6), n),
    "delayed start": lambda rng, n: rng.uniform(0.2, 1) + rng.exponential(1, n),
    "bathtub": lambda rng, n: np.minimum(3 * rng.weibull(0.6, n), 2 * rng.weibull(3, n)),
    "falling by steps": lambda rng, n: np.interp(
        rng.exponential(1, n), [0, 1, 2, 50], [0, 1, 3, 150]
    ),
    "two rates": lambda rng, n: rng.exponential(1, n) * two_groups(rng, n, rng.uniform(2, 6)),
    "two humps": lambda rng, n: rng.lognormal(0, 0.5, n) * two_groups(rng, n, rng.uniform(3, 5)),
}
# The share of the uncured who are still event-free when follow-up ends.
LEFT = {"0.1%": 0.001, "2%": 0.02, "8%": 0.08, "20%": 0.2, "35%": 0.35, "no cure": None}
ROWS = (300, 1000, 3000, 30_000)
FORMULAS = ("no covariates", "right", "wrong incidence", "wrong latency")
CENSORING = ("fixed end", "staggered", "uniform", "by risk")
POPULATION = 200_000


def trial(follow_up, seed, *, delay=False):
    """One trial's rows, and a description. With ``delay`` the treatment cures nobody."""
    rng = np.random.default_rng([list(LEFT).index(follow_up), seed, delay])
    shape, rows = list(SHAPES)[seed % len(SHAPES)], ROWS[seed // len(SHAPES) % len(ROWS)]
    formula, scheme = rng.choice(FORMULAS[delay:]), rng.choice(CENSORING)
    x, arm = rng.normal(size=POPULATION), rng.integers(2, size=POPULATION)
    acts, treated = formula != "no covariates", arm - 0.5
    logit = acts * (0.7 * x + 0.6 * treated * (not delay))
    if formula == "wrong incidence":
        logit += rng.uniform(-0.8, 0.8) * (x**2 - 1) + rng.uniform(-2, 2) * x * treated * (
            not delay
        )
    latency = SHAPES[shape](rng, POPULATION)
    if formula == "wrong latency":  # hazards that cross, and a curved effect
        latency = (latency / np.median(latency)) ** np.where(x > 0, 1.3, 0.7) * np.exp(0.1 * x**2)
    latency *= np.exp(acts * (0.3 * x + (0.7 if delay else 0.3) * treated))
    cure = special.expit(special.logit(rng.uniform(0.15, 0.7)) + logit) * bool(LEFT[follow_up])
    cured = rng.random(POPULATION) < cure

    end = np.quantile(latency[~cured], 1 - (LEFT[follow_up] or rng.choice([0.35, 0.2, 0.08, 0.02])))
    share, by_risk = rng.random(POPULATION), special.ndtr(0.7 * x + 0.7 * rng.normal(size=len(x)))
    shares = 1.0, 0.5 + 0.5 * share, share, 0.1 + 0.9 * by_risk
    censoring = end * shares[CENSORING.index(scheme)]
    time = np.minimum(np.where(cured, np.inf, latency), censoring)
    data = pd.DataFrame({"time": time, "event": time < censoring, "x": x, "arm": arm})[:rows]
    facts = {"follow-up": follow_up, "shape": shape, "rows": rows, "censoring": scheme}
    return data, {**facts, "formula": formula, "truth": cure.mean()}


def fit(data, facts, **options):
    terms = "1" if facts["formula"] == "no covariates" else "x + arm"
    return cm.CureModel(terms, terms, **options).fit(data, time="time", event="event", trust="all")


def judge(follow_up, seed, baseline):
    data, facts = trial(follow_up, seed)
    if data["event"].all():  # nobody is censored, so there is no cure model to fit
        return None
    model, zero = fit(data, facts, baseline=baseline), fit(data, facts, tail="zero")
    (lower, upper), error = model.cure_interval_, abs(model.cure_fraction_ - facts["truth"])
    margin, identified = 1.96 * zero._fitted.fit.cure_fraction_se, model._fitted.verdict.identified
    found = {
        "holds the truth": lower <= facts["truth"] <= upper,
        "width": upper - lower,
        "over the zero tail's": (upper - lower) / (2 * margin),
        "identified": identified,
        "then right": error <= max(0.05, margin) if identified else np.nan,
        "error": error,
    }
    if follow_up == "0.1%":
        data.loc[data["time"].idxmax(), "event"] = True
        stray = fit(data, facts, baseline=baseline).cure_fraction_
        found["also with a stray event"] = abs(stray - facts["truth"]) <= 0.08
    if follow_up != "no cure":
        data, other = trial(follow_up, seed, delay=True)
        model = fit(data, other, baseline=baseline)
        contrast = cm.standardise(model, data, "arm")
        found["a delay seems to cure"] = contrast.differences["lower"].iloc[0] > 0
        found["by the odds ratio"] = model.coefficients_.loc[("incidence", "arm"), "upper"] < 0
    return facts | {name: float(value) for name, value in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=480, help="at each length of follow-up")
    parser.add_argument("--seed", type=int, default=5000, help="the first trial's")
    parser.add_argument("--baseline", default="cox")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cm.CuremixWarning)
    seeds = range(arguments.seed, arguments.seed + arguments.trials)
    results = (judge(follow_up, seed, arguments.baseline) for follow_up in LEFT for seed in seeds)
    table = pd.DataFrame(filter(None, results))
    measures = table.columns[table.columns.get_loc("truth") + 1 :]
    print(table.groupby("follow-up", sort=False)[measures].mean().T.round(3).to_string())
    print(f"\nOf all those called identified, {table['then right'].mean():.1%} were right.")
    for measure in ("holds the truth", "identified", "error", "a delay seems to cure"):
        for factor in ("shape", "rows", "formula", "censoring"):
            by_factor = table.pivot_table(measure, factor, "follow-up", sort=False)
            print(f"\n{measure}\n{by_factor.round(2).to_string()}")


if __name__ == "__main__":
    main()

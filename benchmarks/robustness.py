"""Does the default fit reach the best optimum that many random starts find?

Each simulated data set has 30 to 5,000 rows, 5% to 95% cured, short or long follow-up, and a true
latency that need not be the fitted one. The exponential tail is left out, since it is defined as
the maximum nearest to the zero tail's. Run `python benchmarks/robustness.py [SETS [SEED]]`.
"""

import sys
import warnings
from itertools import count, islice

import numpy as np
import pandas as pd
from scipy import special, stats
from threadpoolctl import threadpool_limits

import curemix as cm
from curemix.families import FAMILIES
from curemix.fitting.newton import maximise
from curemix.fitting.search import build_surface, first_point
from curemix.models.fit import problem_of

RANDOM_STARTS = 25
# In log-likelihood units.
SAME_OPTIMUM = 1e-3
MODELS = [{"baseline": "cox", "tail": "zero"}]
MODELS += [{"baseline": name} for name in FAMILIES]
VERDICTS = ["best", "best, on a boundary", "lower, but says so", "lower, unflagged"]


def draw_data(rng):
    rows = round(np.exp(rng.uniform(np.log(30), np.log(5000))))
    data = pd.DataFrame(
        {"a": rng.normal(size=rows), "b": rng.random(rows) < 0.4, "c": rng.exponential(size=rows)}
    ).astype(float)
    data = data[rng.permutation(data.columns)[: rng.integers(4)]]
    centred = (data - data.mean()).to_numpy()
    score = special.logit(rng.uniform(0.05, 0.95)) + centred @ rng.normal(0, 0.7, data.shape[1])
    family = [stats.weibull_min, stats.gamma, stats.lognorm, stats.fisk][rng.integers(4)]
    latency = family(np.exp(rng.uniform(-0.5, 1.0)))
    times = latency.rvs(rows, rng) * np.exp(centred @ rng.normal(0, 0.4, data.shape[1]))
    times[rng.random(rows) > special.expit(score)] = np.inf
    # The study ends when this share of the uncured have had the event.
    end = latency.ppf(rng.choice([0.5, 0.75, 0.95, 0.999]))
    followed = end * rng.uniform(rng.choice([0.0, 0.7]), 1, rows)
    return data.assign(time=np.minimum(times, followed), event=times <= followed)


def cases(seed):
    """Data with at least five events and one censored row, and a model to fit to them."""
    for number in count():
        rng = np.random.default_rng([seed, number])
        while not 5 <= (data := draw_data(rng))["event"].sum() < len(data):
            pass
        formula = " + ".join(data.columns[:-2]) or "1"
        model = cm.CureModel(
            formula,
            formula if rng.random() < 0.7 else "1",
            learner=rng.choice(["logit", "logit", "probit", "cloglog"]).item(),
            structure=rng.choice(["mixture", "mixture", "promotion"]).item(),
            **MODELS[number % len(MODELS)],
        )
        yield data, model, rng


def best_of_random_starts(problem, rng):
    """The starts are scattered more widely than the fit's own."""
    surface, best = build_surface(problem), -np.inf
    for _ in range(RANDOM_STARTS):
        point = first_point(surface, rng.uniform(0.02, 1.0))
        point[: surface.size] += rng.normal(0, 0.7, surface.size)
        point[surface.slices[0]] += rng.normal(0, 1.3, surface.slices[0].stop)
        rough = maximise(surface, point, 1e-3, 80)
        if rough.value > best + 0.01:
            best = max(best, maximise(surface, rough.point).value)
    return best


def verdict(model, best):
    flagged = bool(model.boundary_ or model._fitted.fit.notes) or not model.converged_
    if model.log_likelihood_ < best - SAME_OPTIMUM:
        return VERDICTS[3 - flagged]
    return VERDICTS[flagged]


def main(sets=500, seed=0):
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", cm.CuremixWarning)
    rows = []
    for data, model, rng in islice(cases(seed), sets):
        model.fit(data, time="time", event="event")
        best = best_of_random_starts(problem_of(model._fitted, model._fitted.sample(data)), rng)
        name = f"{model.baseline} {model.tail_ or ''}".strip()
        rows.append((name, verdict(model, best), not model.converged_))
    results = pd.DataFrame(rows, columns=["baseline", "verdict", "unconverged"])
    table = pd.crosstab(results["baseline"], results["verdict"], margins=True)
    print(table.reindex(columns=VERDICTS, fill_value=0).to_string())
    print(f"\n{results['unconverged'].sum()} of the flagged fits did not converge.")
    if (results["verdict"] == VERDICTS[3]).any():
        sys.exit("Some fits stopped at a lower optimum and did not say so.")


if __name__ == "__main__":
    with threadpool_limits(1):
        main(*map(int, sys.argv[1:]))

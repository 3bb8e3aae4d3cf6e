"""Cases for scale.py that need more columns than its data have: cohorts, and lifetime survival.

Each takes those data, does its untimed set-up, and returns the call to time.
"""

import numpy as np
import pandas as pd

import curemix as cm

OUTCOME = {"time": "time", "event": "event"}


def model_of(rows, *latency, **options):
    """With the data's own covariates in both parts, and any further terms in the latency."""
    names = list(rows.filter(regex=r"^(x\d+|site)$"))
    return cm.CureModel(names, " + ".join([*names, *latency]), **options)


def cohort(data):
    """With late entry, centres, visits, a competing event, and deaths from other causes."""
    rng, rows, time = np.random.default_rng(9), len(data), data["time"]
    age, other = rng.uniform(40, 85, rows), rng.exponential(20, rows)
    # A Gompertz lifetime, close to the life table's.
    natural = np.log1p(0.09 * rng.exponential(size=rows) / (4e-5 * np.exp(0.09 * age))) / 0.09
    visit = np.floor(2 * time) / 2
    return data.assign(
        entry=time * rng.uniform(0, 0.5, rows) * (rng.random(rows) < 0.5),
        centre=rng.integers(50, size=rows),
        region=rng.integers(5, size=rows),
        last_visit=visit,
        next_visit=(visit + 0.5).where(data["event"] == 1),
        first=np.minimum(time, other),
        cause=np.where(other < time, 2, data["event"]),
        age=age,
        sex=rng.choice(["male", "female"], rows),
        year=rng.uniform(1990, 2005, rows),
        years=np.minimum(time, natural),
        died=np.where(natural < time, 1, data["event"]),
    )


def start_stop(data):
    """As many rows, three to a subject, with a covariate that changes."""
    subjects = data[: len(data) // 3].rename_axis("id").reset_index()
    rng, thirds = np.random.default_rng(9), []
    for k in range(3):
        start, stop = (subjects["time"] * (step / 3) for step in (k, k + 1))
        changing, event = rng.normal(size=len(subjects)), subjects["event"] * (k == 2)
        thirds.append(subjects.assign(start=start, time=stop, event=event, dose=changing))
    rows = pd.concat(thirds, ignore_index=True)
    model = model_of(rows, "dose")
    return lambda: model.fit(rows, subject="id", entry="start", **OUTCOME)


def fit(*latency, **roles):
    def prepare(data):
        rows, model = cohort(data), model_of(data, *latency)
        return lambda: model.fit(rows, **OUTCOME | roles)

    return prepare


def fit_competing(rows):
    other = model_of(rows, structure="none").set_params(incidence="1")
    both = cm.CompetingEvents({1: model_of(rows), 2: other})
    return both.fit(rows, time="first", event="cause", censored=0)


def relative():
    table = cm.LifeTable(cm.datasets.load_us_rates())
    background = table.match(age="age", sex="sex", year="year")
    return {"time": "years", "event": "died", "background": background}


def fit_relative(rows):
    return model_of(rows, baseline="weibull").fit(rows, **relative())


def fit_standard_set(rows):
    return cm.standard_models(rows, "x0", **relative(), n_jobs=1)


def timed(call, fitted=None):
    """``call`` takes the cohort, after the model if one is ``fitted`` first."""

    def prepare(data):
        rows = cohort(data)
        arguments = (fitted(rows), rows) if fitted else (rows,)
        return lambda: call(*arguments)

    return prepare


def life_years(model, rows):
    return cm.life_years(model, rows, "x0", horizon=50, discount=0.035)


def two_endpoints(rows):
    rows = rows.assign(free_years=rows["years"] * np.where(rows["died"], 0.7, 1))
    free = model_of(rows, baseline="weibull").fit(rows, **relative() | {"time": "free_years"})
    states = cm.partition(free, fit_relative(rows), rows)
    return life_years(states, rows)


def fit_plain(rows):
    return model_of(rows).fit(rows, **OUTCOME)


CASES = {
    "cohort, late entry": fit(entry="entry"),
    "cohort, intervals": fit(time="last_visit", upper="next_visit"),
    "cohort, clusters": fit(cluster="centre"),
    "cohort, strata": fit("strata(region)"),
    "cohort, start-stop": start_stop,
    "competing, fit": timed(fit_competing),
    "competing, incidence": timed(
        lambda both, rows: both.predict_cumulative_incidence(rows, [1, 2, 5]), fit_competing
    ),
    "lifetime, fit": timed(fit_relative),
    "lifetime, survival": timed(
        lambda model, rows: model.predict_survival(rows, [5, 10, 30]), fit_relative
    ),
    "lifetime, life lost": timed(
        lambda model, rows: cm.intervals(model, rows, "life_lost", times=60), fit_relative
    ),
    "lifetime, life_years": timed(life_years, fit_relative),
    "lifetime, standard set": timed(fit_standard_set),
    "lifetime, average": timed(life_years, lambda rows: cm.average(fit_standard_set(rows))),
    "lifetime, two endpoints": timed(two_endpoints),
    "registry, net survival": timed(lambda rows: cm.net_survival(rows, times=[1, 5], **relative())),
    "trial, subgroups": timed(
        lambda model, rows: cm.subgroups(model, rows, "x0", "sex"), fit_plain
    ),
    "forecast": timed(
        lambda model, rows: cm.forecast(model, rows[rows["event"] == 0], ahead=[1, 2, 3]), fit_plain
    ),
}

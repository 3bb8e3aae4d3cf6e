"""Check the paired draws of two endpoints: against a bootstrap, and against a known truth.

Run as ``python benchmarks/two_endpoints.py [replicates]``.
"""

import sys
import warnings

import numpy as np
import pandas as pd

import curemix as cm

UTILITIES = {"progression_free": 0.8, "progressed": 0.6}
HORIZON, OTHER_DEATHS = 30, 0.02
FLAT = cm.LifeTable(pd.DataFrame({"age": range(110), "hazard": OTHER_DEATHS}))
# The cure fraction by arm, the Weibull shape and scale of progression, the mean years after it,
# and the longest follow-up.
TRIALS = {
    "mature": ((0.35, 0.5), 1.3, 1.2, 1.0, 8),
    "short": ((0.35, 0.5), 1.3, 1.2, 1.0, 4),
    "slow after progression": ((0.25, 0.4), 1.0, 1.0, 2.5, 6),
    "few cured": ((0.05, 0.15), 0.9, 0.8, 0.8, 5),
}


def years_in_states(data, background, correlation=None, **options):
    """By state and arm, and then the gain in QALYs."""
    model = cm.CureModel("treatment", "treatment", **options)
    fits = [
        cm.CureModel(**model.get_params()).fit(data, time=time, event=event, background=background)
        for time, event in [("free_years", "progressed"), ("years", "died")]
    ]
    states = cm.partition(*fits, data, correlation=correlation)
    found = cm.life_years(states, data, "treatment", horizon=HORIZON, utilities=UTILITIES)
    each = found.estimates[found.estimates["quantity"].isin(list(UTILITIES))]
    return pd.concat([each, found.differences.query("quantity == 'qalys'")], ignore_index=True)


def against_the_bootstrap(replicates):
    deaths, relapses = cm.datasets.load_colon_deaths(), cm.datasets.load_colon()
    data = deaths.assign(
        free_years=relapses["years"].where(relapses["relapse"] == 1, deaths["years"]),
        progressed=np.maximum(relapses["relapse"], deaths["died"]),
    ).query("treatment != 'levamisole'")
    data["treatment"] = data["treatment"].cat.remove_unused_categories()
    table = cm.LifeTable(cm.datasets.load_us_rates()).match(age="age", sex="sex", year=1985)
    for baseline in ("loglogistic", "weibull", "spline"):
        options = {"baseline": baseline, "tail": "zero"}
        resamples = (
            data.sample(frac=1, replace=True, random_state=seed, ignore_index=True)
            for seed in range(replicates)
        )
        gains = [years_in_states(one, table, **options)["estimate"].iloc[-1] for one in resamples]
        paired, apart = (
            np.ptp(years_in_states(data, table, rho, **options).iloc[-1][["lower", "upper"]]) / 3.92
            for rho in (None, 0)
        )
        print(f"{baseline}: bootstrap {np.std(gains):.3f}, paired {paired:.3f}, apart {apart:.3f}")


def illness_death(cures, shape, scale, after, n, rng):
    """Each patient's arm, and the true times of leaving the first state and of death."""
    arm = np.arange(n) % 2
    is_cured = rng.random(n) < np.take(cures, arm)
    progression = np.where(is_cured, np.inf, scale * (1 + 0.2 * arm) * rng.weibull(shape, n))
    other = rng.exponential(1 / OTHER_DEATHS, n)
    return (
        arm,
        np.minimum(progression, other),
        np.minimum(progression + rng.exponential(after, n), other),
    )


def against_the_truth(replicates):
    rows, table = [], FLAT.match(age=0, unit="years")
    for name, (*truth, longest) in TRIALS.items():
        rng = np.random.default_rng(0)
        arm, *times = illness_death(*truth, 2_000_000, rng)
        free, alive = (np.bincount(arm, one.clip(max=HORIZON)) / 1_000_000 for one in times)
        true = np.r_[free, alive - free, np.diff(0.2 * free + 0.6 * alive)]
        for _ in range(replicates):
            arm, free, death = illness_death(*truth, 500, rng)
            end = longest * rng.uniform(0.7, 1, 500)
            data = pd.DataFrame({"treatment": arm, "progressed": free < end, "died": death < end})
            data["free_years"], data["years"] = np.minimum(free, end), np.minimum(death, end)
            found = years_in_states(data, table, baseline="spline")
            found["holds"] = (found["lower"] <= true) & (true <= found["upper"])
            found["width"], found["error"] = (
                found["upper"] - found["lower"],
                abs(found["estimate"] - true),
            )
            rows.append(found.assign(trial=name, truth=true, found=found["lower"] > 0))
    columns = ["truth", "holds", "width", "error", "found"]
    print(pd.concat(rows).groupby(["trial", "quantity"], sort=False)[columns].mean().round(3))


if __name__ == "__main__":
    warnings.simplefilter("ignore", cm.CuremixWarning)
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 300
    against_the_truth(count)
    against_the_bootstrap(count)

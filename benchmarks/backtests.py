"""Back-test forecasts on real cohorts, beside a LightGBM hazard model and the best family by AIC.

python benchmarks/backtests.py

Each cohort is cut when 40%, 60% and 80% of it had entered, and at the end of entry. The error is
the sum of the absolute misses over the sum of the observed events. It needs the packages in
peers.txt.
"""

import warnings

import lightgbm
import numpy as np
import pandas as pd
from real_sets import from_r, shared

import curemix as cm

FAMILIES = ["exponential", "weibull", "lognormal", "loglogistic", "gamma", "gengamma", "gompertz"]
CUTS, PERIODS = (0.4, 0.6, 0.8, 1.0), 24


def in_years(dates):
    return 1970 + pd.to_datetime(dates).astype("datetime64[s]").astype("int64") / 86_400 / 365.25


def udca():
    rows = from_r("survival::udca")
    failures = [
        name for name in rows if name.endswith(".dt") and name not in ("entry.dt", "last.dt")
    ]
    first = rows[failures].apply(pd.to_datetime).min(axis="columns")
    start = in_years(rows["entry.dt"])
    end = in_years(first.fillna(pd.to_datetime(rows["last.dt"])))
    return rows.assign(start=start, years=end - start, event=first.notna())


def cohort(rows, start, years, event):
    return rows.assign(start=start(rows), years=rows.eval(years), event=rows.eval(event))


# The rows, their covariates, and the years ahead. A year of entry is dated at its middle.
COHORTS = {
    "colondc": (
        lambda: cohort(shared("colondc"), lambda d: in_years(d["dx"]), "fuyear", "status == 1"),
        "age sex stage",
        [1, 3],
    ),
    "rotterdam": (
        lambda: cohort(
            from_r("survival::rotterdam"), lambda d: d["year"] + 0.5, "rtime / 365.25", "recur == 1"
        ),
        "age nodes grade size",
        [2, 4],
    ),
    "mgus2": (
        lambda: cohort(
            from_r("survival::mgus2"), lambda d: d["dxyr"] + 0.5, "futime / 12", "death == 1"
        ),
        "age sex",
        [2, 5],
    ),
    "Aids2": (
        lambda: cohort(
            from_r("MASS::Aids2"),
            lambda d: 1960 + d["diag"] / 365.25,
            "(death - diag + 0.5) / 365.25",
            "status == 'D'",
        ),
        "age sex",
        [0.5, 1],
    ),
    "udca": (udca, "trt bili", [1, 2]),
    "flchain": (
        lambda: cohort(
            from_r("survival::flchain"),
            lambda d: d["sample.yr"] + 0.5,
            "(futime + 0.5) / 365.25",
            "death == 1",
        ),
        "age sex",
        [2, 5],
    ),
    "melanoma": (
        lambda: cohort(
            from_r("boot::melanoma"), lambda d: d["year"] + 0.5, "time / 365.25", "status != 2"
        ),
        "thickness ulcer",
        [2, 4],
    ),
    "transplant": (
        lambda: cohort(
            from_r("survival::transplant"),
            lambda d: d["year"] + 0.5,
            "(futime + 0.5) / 365.25",
            "event != 'censored'",
        ),
        "abo sex",
        [0.5, 1],
    ),
    "jasa": (
        lambda: cohort(
            from_r("survival::jasa"),
            lambda d: in_years(d["accept.dt"]),
            "(futime + 0.5) / 365.25",
            "fustat == 1",
        ),
        "age",
        [0.5, 1.5],
    ),
}


def wound_back(rows, cutoff):
    """The rows as known then, which of them were open, and the rate of loss until then."""
    known = rows[rows["start"] < cutoff]
    age = cutoff - known["start"]
    past = known.assign(
        years=np.minimum(known["years"], age), event=known["event"] & (known["years"] <= age)
    )
    lost = ~known["event"] & (known["years"] < age)
    return past, ~past["event"] & ~lost, lost.sum() / past["years"].sum()


def best_family(past, is_open, dropout, terms, ahead):
    """With or without cure, and taken as true."""
    fits = []
    for family in FAMILIES:
        for structure in ("mixture", "none"):
            model = cm.CureModel(
                terms, terms, baseline=family, structure=structure, tail="family", rounding="none"
            )
            try:
                fits.append(model.fit(past, time="years", event="event", trust="all"))
            except cm.InputError:
                continue
    best = min((one for one in fits if one.converged_), key=lambda one: one.aic_)
    return cm.forecast(best, past[is_open], ahead=ahead, dropout=dropout).counts


def boosted_hazard(past, is_open, dropout, terms, ahead):
    """A Poisson hazard in periods of equal events, stopped early on a fifth of the subjects."""
    features = pd.get_dummies(past[terms], dtype=float).to_numpy()
    time, event = past["years"].to_numpy(), past["event"].to_numpy()
    periods = min(PERIODS, max(event.sum() // 5, 2))
    edges = np.unique(np.append(0, np.quantile(time[event], np.arange(1, periods) / periods)))
    exposure = np.diff(np.minimum(time[:, None], np.append(edges, np.inf)))
    row, period = np.nonzero(exposure > 0)
    counts = event[row] & (period == np.searchsorted(edges, time, "left")[row] - 1)
    offset = np.log(exposure[row, period] * event.sum() / time.sum())
    table, held = np.column_stack([features[row], period]), row % 5 == 0
    sets = [
        lightgbm.Dataset(table[part], counts[part], init_score=offset[part])
        for part in (~held, held)
    ]
    settings = {
        "objective": "poisson",
        "learning_rate": 0.05,
        "num_leaves": 8,
        "verbose": -1,
        "num_threads": 1,
    }
    model = lightgbm.train(
        settings, sets[0], 1000, sets[1:], callbacks=[lightgbm.early_stopping(30, verbose=False)]
    )
    own, ages, grid = features[is_open], time[is_open], np.linspace(0, max(ahead), 121)
    rates = np.column_stack(
        [model.predict(np.column_stack([own, np.full(len(own), k)])) for k in range(len(edges))]
    )
    rates = np.take_along_axis(
        rates, np.searchsorted(edges, ages[:, None] + grid[1:] - grid[1] / 2) - 1, 1
    )
    rates *= event.sum() / time.sum()
    left = np.exp(-np.cumsum(np.pad(rates + dropout, ((0, 0), (1, 0))) * grid[1], axis=1))
    events = np.cumsum((-np.diff(left) * rates / (rates + dropout)).sum(axis=0))
    return pd.DataFrame({"estimate": np.interp(ahead, grid[1:], events)})


def main():
    warnings.simplefilter("ignore")
    tables = []
    for name, (load, covariates, ahead) in COHORTS.items():
        rows, terms = load().dropna(subset=["start", "years"]), covariates.split()
        cutoffs = sorted(set(rows["start"].quantile(CUTS, interpolation="higher") + 1e-3))
        cutoffs = [one for one in cutoffs if wound_back(rows, one)[0]["event"].sum() >= 10]
        own = cm.backtest(
            {"curemix": cm.CureModel(terms, terms)},
            rows,
            start="start",
            time="years",
            event="event",
            cutoffs=cutoffs,
            ahead=ahead,
            trust="all",
        ).table
        tables.append(own.assign(cohort=name))
        for rival in (best_family, boosted_hazard):
            counts = pd.concat(
                [rival(*wound_back(rows, one), terms, ahead) for one in cutoffs], ignore_index=True
            )
            tables.append(
                counts.assign(model=rival.__name__, cohort=name, observed=own["observed"])
            )
    table = pd.concat(tables).dropna(subset="observed")
    table["miss"] = (table["estimate"] - table["observed"]).abs()
    table["width"] = table["upper"] - table["lower"]
    table["held"] = table["observed"].between(table["lower"], table["upper"])
    sums = table.groupby(["cohort", "model"], sort=False)[["miss", "width", "observed"]].sum(
        min_count=1
    )
    errors = (sums["miss"] / sums["observed"]).unstack(sort=False)
    print(pd.concat([errors, errors.mean().to_frame("mean").T]).round(3))
    with_limits = table.dropna(subset="lower")
    print("Coverage\n", with_limits.pivot_table("held", "cohort", "model", margins=True).round(2))
    print("Mean width\n", (sums["width"] / sums["observed"]).groupby("model").mean().round(2))


if __name__ == "__main__":
    main()

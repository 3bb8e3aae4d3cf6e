"""Cut real studies short, and predict each arm's survival at full follow-up, with default settings.

python benchmarks/cut_studies.py [--baseline weibull] [--groups development "set aside"]

Full follow-up ends when an arm has 10 subjects left, or 5% of them, and the later value is
Kaplan-Meier's. That has an error of its own, which counts against the interval. It needs the
packages in peers.txt.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from cut_trials import GROUPS as TRIALS
from cut_trials import from_r, from_sksurv, shared, study

import curemix as cm

CUTS = (0.3, 0.45, 0.6)


def aids(name):
    return from_r(name).eval("days = death - diag + 1")


# How to read each, its arms, its time and its event.
GROUPS = {
    # The prior was set on these.
    "development": TRIALS["development"]
    | {
        "unemployment": (from_r, "Ecdat::UnempDur", "ui", "spell", "censor1 == 1"),
        "mgus2": (from_r, "survival::mgus2", "sex", "futime", "death"),
        "whas500": (from_sksurv, "whas500", "gender", "lenfol", "fstat"),
        "colondc": (shared, "colondc", "sex", "fuyear", "status"),
        "rossi": (from_r, "carData::Rossi", "fin", "week", "arrest"),
    },
    # These were scored only once it was finished.
    "set aside": TRIALS["set aside"]
    | {
        "colon deaths": (shared, "colon_deaths", "sex", "days", "died"),
        "flchain": (from_r, "survival::flchain", "sex", "futime", "death"),
        "nafld": (from_r, "survival::nafld1", "male", "futime", "status"),
        "liver queue": (from_r, "survival::transplant", "sex", "futime", "event == 'ltx'"),
        "breast feeding": (from_r, "KMsurv::bfeed", "smoke", "duration", "delta"),
        "kidney grafts": (from_r, "KMsurv::kidtran", "gender", "time", "delta"),
        "reinfection": (from_r, "KMsurv::std", "race", "time", "rinfct"),
        "pneumonia": (from_r, "KMsurv::pneumon", "urban", "chldage", "hospital"),
        "burns": (from_r, "KMsurv::burn", "Z1", "T3", "D3"),
        "marrow grafts": (from_r, "KMsurv::bmt", "z10", "t2", "d3"),
        "allo or auto": (from_r, "KMsurv::alloauto", "type", "time", "delta"),
        "prostate": (from_r, "asaur::prostateSurvival", "grade", "survTime", "status == 1"),
        "liver cancer": (from_r, "asaur::hepatoCellular", "Capsulation", "OS", "Death"),
        "aids": (aids, "MASS::Aids2", "sex", "days", "status == 'D'"),
        "churn": (from_r, "modeldata::wa_churn", "partner", "tenure", "churn == 'Yes'"),
    },
}


def kaplan_meier(rows, horizon):
    times, events = np.unique(rows.query("event and time <= @horizon")["time"], return_counts=True)
    at_risk = len(rows) - np.searchsorted(np.sort(rows["time"]), times)
    return np.prod(1 - events / at_risk)


def cuts(rows):
    """The rows as they stood at each cut, the horizon, and each arm's survival then."""
    arms = dict(list(rows.groupby("arm")))
    horizon = min(one["time"].nlargest(max(10, len(one) // 20)).min() for one in arms.values())
    later = pd.Series({arm: kaplan_meier(one, horizon) for arm, one in arms.items()})
    for cut in CUTS:
        end = cut * horizon
        seen = {"time": rows["time"].clip(upper=end), "event": rows.eval("event & time <= @end")}
        yield cut, rows.assign(**seen), horizon, later


def cases(rows, baseline):
    for cut, early, horizon, later in cuts(rows):
        model = cm.CureModel("arm", "arm", baseline=baseline).fit(early, time="time", event="event")
        found = cm.intervals(model, later.index.to_frame(name="arm"), "survival", horizon)
        estimate, lower, upper = found.to_numpy().T
        held = (lower <= later) & (later <= upper)
        yield pd.DataFrame(
            {"cut": cut, "held": held, "width": upper - lower, "error": abs(estimate - later)}
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--baseline", default="cox")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cm.CuremixWarning)
    results = pd.concat(
        part.assign(group=group, study=name)
        for group in arguments.groups
        for name, source in GROUPS[group].items()
        for part in cases(study(*source), arguments.baseline)
    )
    for by in ("study", ["group", "cut"], "group"):
        table = results.groupby(by, sort=False)[["held", "width", "error"]].mean()
        print(table.round(3).to_string(), end="\n\n")


if __name__ == "__main__":
    main()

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
from real_sets import from_r, from_sksurv, shared

import curemix as cm

CUTS = (0.3, 0.45, 0.6)


def where(condition):
    return lambda name: from_r(name).query(condition)


def adding(column):
    return lambda name: from_r(name).eval(column)


def first_infection(name):
    """Those already on antibiotics at entry are left out."""
    rows = from_r(name).drop_duplicates("id").query("not ivstart <= 0")
    followed = pd.to_datetime(rows["end.dt"]) - pd.to_datetime(rows["entry.dt"])
    return rows.assign(days=rows["ivstart"].fillna(followed.dt.days))


# How to read each, its arms, its time and its event. None is simulated, and none comes twice.
GROUPS = {
    # The prior was set on these.
    "development": {
        "colon trial": (lambda _: cm.datasets.load_colon(), "", "treatment", "years", "relapse"),
        "cetuximab trial": (shared, "cetuximab", "treatment", "years", "died"),
        "e1684 trial": (shared, "e1684", "trt", "failtime", "failcens"),
        "retinopathy trial": (shared, "retinopathy", "treated", "months", "blind"),
        "gbsg2 trial": (from_r, "survival::gbsg", "hormon", "rfstime", "status"),
        "veteran trial": (from_r, "survival::veteran", "trt", "time", "status"),
        "rossi trial": (from_r, "carData::Rossi", "fin", "week", "arrest"),
        "nwtco": (from_r, "survival::nwtco", "study", "edrel", "rel"),
        "bmt": (shared, "bmt", "trt", "time", "status"),
        "melanoma": (from_r, "MASS::Melanoma", "ulcer", "time", "status == 1"),
        "recid": (shared, "recid", "workprg", "durat", "event"),
        "unemployment": (from_r, "Ecdat::UnempDur", "ui", "spell", "censor1 == 1"),
        "mgus2": (from_r, "survival::mgus2", "sex", "futime", "death"),
        "whas500": (from_sksurv, "whas500", "gender", "lenfol", "fstat"),
        "colondc": (shared, "colondc", "sex", "fuyear", "status"),
    },
    # These were scored only once it was finished.
    "set aside": {
        "e1690 trial": (shared, "e1690", "treatment", "time", "event"),
        "pbc trial": (from_r, "survival::pbc", "trt", "time", "status == 2"),
        "udca trial": (from_r, "survival::udca1", "trt", "futime", "status"),
        "actg320 trial": (from_sksurv, "aids", "tx", "time", "censor"),
        "smoking trial": (from_r, "asaur::pharmacoSmoking", "grp", "ttr", "relapse"),
        "cgd trial": (where("enum == 1"), "survival::cgd", "treat", "tstop", "status"),
        "bladder trial": (where("enum == 1"), "survival::bladder", "rx", "stop", "event"),
        "dnase trial": (first_infection, "survival::rhDNase", "trt", "days", "ivstart > 0"),
        "rotterdam": (from_r, "survival::rotterdam", "chemo", "dtime", "death"),
        "lung": (from_r, "survival::cancer", "sex", "time", "status == 2"),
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
        "liver cancer": (from_r, "asaur::hepatoCellular", "Capsulation", "OS", "Death"),
        "aids": (adding("days = death - diag + 1"), "MASS::Aids2", "sex", "days", "status == 'D'"),
        "larynx": (adding("late = stage > 2"), "KMsurv::larynx", "late", "time", "delta"),
        "prostate": (adding("high = grade > 2"), "rpart::stagec", "high", "pgtime", "pgstat"),
        "heart grafts": (adding("old = age > 45"), "survival::stanford2", "old", "time", "status"),
        "myeloma": (
            lambda name: where("entry == 0")(name).eval("recent = year > 80"),
            "survival::myeloma",
            "recent",
            "futime",
            "death",
        ),
        "prostatectomy": (
            from_r,
            "medicaldata::blood_storage",
            "OrganConfined",
            "TimeToRecurrence",
            "Recurrence",
        ),
    },
}


def study(read, name, arm, time, event):
    table = read(name).dropna(subset=[arm, time])
    rows = {"arm": table[arm].astype(str), "time": table[time], "event": table.eval(event)}
    return pd.DataFrame(rows).astype({"time": float, "event": bool})


def kaplan_meier(rows, horizon):
    """Survival at the horizon, and the area under it up to then."""
    times, events = np.unique(rows.query("event and time <= @horizon")["time"], return_counts=True)
    at_risk = len(rows) - np.searchsorted(np.sort(rows["time"]), times)
    survival = np.cumprod(np.append(1.0, 1 - events / at_risk))
    area = survival @ np.diff(times, prepend=0, append=horizon)
    return pd.Series({"survival": survival[-1], "restricted_mean": area})


def cuts(rows, shares=CUTS):
    """The rows as they stood at each cut, the horizon, and each arm's `kaplan_meier` then."""
    arms = rows.groupby("arm")
    horizon = min(one["time"].nlargest(max(10, len(one) // 20)).min() for _, one in arms)
    later = arms[["time", "event"]].apply(kaplan_meier, horizon)
    for cut in shares:
        end = cut * horizon
        seen = {"time": rows["time"].clip(upper=end), "event": rows.eval("event & time <= @end")}
        yield cut, rows.assign(**seen), horizon, later


def cases(rows, baseline):
    for cut, early, horizon, mature in cuts(rows):
        later = mature["survival"]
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

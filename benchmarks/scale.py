"""How time and memory grow with the rows, for every kind of feature.

    python benchmarks/scale.py [--rows 10000 100000] [--data plain tied] [--only REGEX]

Each case has a process of its own and one thread. A cell gives its CPU seconds, and the megabytes
that it adds to the peak of a process that already holds the data; for a command, its whole peak.
Growth is between the last two sizes, for ten times the rows. It needs Linux.
"""

import argparse
import io
import multiprocessing
import os
import re
import subprocess
import sys
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from cohort_cases import CASES, cohort
from scipy.special import expit

import curemix as cm
from curemix.learners import LEARNERS

# Numeric covariates, levels of a category, and whether times are rounded up to months.
DATA = {
    "plain": (10, 0, False),
    "narrow": (2, 0, False),
    "wide": (50, 0, False),
    "tied": (10, 0, True),
    "categories": (2, 50, False),
}
OUTCOME = {"time": "time", "event": "event"}
TIMES = [1, 2, 5]
MODELS = {"weibull": {"baseline": "weibull"}, "lasso": {"penalty": "lasso"}, "cox": {}}


def draw(rows, columns, levels, tied):
    """A log-logistic latency, which none of the fitted models has, and uniform censoring."""
    rng = np.random.default_rng(8)
    odds, pace = rng.normal(0, columns**-0.5, (2, columns))
    sites = rng.normal(0, 0.3, levels or 1)
    x = rng.normal(size=(rows, columns))
    x[:, 0] = x[:, 0] > 0
    site = rng.integers(len(sites), size=rows)
    event = np.exp(0.4 * x @ pace + 0.4 * rng.logistic(size=rows))
    event[rng.random(rows) > expit(0.3 + x @ odds + sites[site])] = np.inf
    end = rng.uniform(0, 12, rows)
    seen = np.minimum(event, end)
    data = pd.DataFrame(x).add_prefix("x")
    if levels:
        data["site"] = [f"site {number}" for number in site]
    return data.assign(time=np.ceil(12 * seen) / 12 if tied else seen, event=1 * (event <= end))


def unfitted(data, **options):
    names = list(data.columns[:-2])
    return cm.CureModel(names, names, **options)


def fit(**options):
    return lambda _, data: unfitted(data, **options).fit(data, **OUTCOME)


def compare(_, data):
    models = {name: unfitted(data, baseline=name) for name in ("cox", "weibull")}
    return cm.compare(models, data, times=TIMES, **OUTCOME)


def plot(name, *arguments, **options):
    def drawn(model, data):
        from matplotlib.figure import Figure

        figure = Figure()
        getattr(cm.plot, name)(model, data, *arguments, ax=figure.subplots(), **options)
        figure.savefig(io.BytesIO(), format="png")

    return drawn


def save_and_load(model, _):
    model.save("copy.curemix")
    return cm.load("copy.curemix")


# Each takes the fitted Cox model, or another of MODELS if its name says so, and the data.
CALLS = {
    **{
        f"fit {name}": fit(baseline=name)
        for name in ("cox", "weibull", "gengamma", "spline", "aft")
    },
    "fit lasso": fit(penalty="lasso"),
    **{f"fit learner {name}": fit(learner=name) for name in LEARNERS},
    "fit timing": fit(latency_learner="auto"),
    "fit both parts learned": fit(learner="auto", latency_learner="auto"),
    "cure": cm.CureModel.predict_cure,
    "survival": lambda model, data: model.predict_survival(data, TIMES),
    "survival, given": lambda model, data: model.predict_survival(data, TIMES, given="time"),
    "hazard, weibull": lambda model, data: model.predict_hazard(data, TIMES),
    "quantile": lambda model, data: model.predict_quantile(data, 0.25),
    "restricted mean": lambda model, data: model.predict_restricted_mean(data, 5),
    "restricted mean, weibull": lambda model, data: model.predict_restricted_mean(data, 5),
    "intervals, cure": lambda model, data: cm.intervals(model, data),
    "intervals, survival": lambda model, data: cm.intervals(model, data, "survival", TIMES),
    "standardise": lambda model, data: cm.standardise(model, data, "x0", TIMES),
    "score": cm.CureModel.score,
    "brier": lambda model, data: cm.metrics.brier_score(model, data, times=TIMES),
    "auc": lambda model, data: cm.metrics.auc(model, data, times=TIMES),
    "concordance": lambda model, data: cm.metrics.concordance(model, data),
    "hazards test": lambda model, data: cm.metrics.proportional_hazards_test(model, data),
    "importance": lambda model, data: cm.permutation_importance(model, data),
    "explain": cm.explain,
    "bootstrap of 10": lambda model, data: cm.bootstrap(model, data, n=10),
    "penalty path, lasso": cm.penalty_path,
    "stability, lasso": cm.stability_selection,
    "compare": compare,
    "analyze": lambda _, data: cm.analyze(data, covariates="all", **OUTCOME),
    "diagnose": lambda model, data: cm.diagnose(model, data),
    "plot kaplan_meier": plot("kaplan_meier", by="x0"),
    "plot calibration": plot("calibration", times=TIMES),
    "plot roc": plot("roc", times=TIMES),
    "plot residuals": plot("residuals"),
    "plot partial_dependence": plot("partial_dependence", "x1"),
    "save and load": save_and_load,
}
COMMANDS = {
    "curemix --help": "--help",
    "curemix fit": "fit data.csv --time time --event event --incidence {0} --latency {0}",
    "curemix analyze": "analyze data.csv --time time --event event --covariates all --jobs 1",
    "curemix fit, learned": "fit data.csv --time time --event event --incidence {0} --latency {0} "
    "--learner auto --latency-learner auto",
    "curemix predict --explain": "predict cox.curemix data.csv --explain -o out.csv",
    "curemix predict": "predict cox.curemix data.csv --times 1,2,5 -o out.csv",
    "curemix extrapolate": "extrapolate cohort.csv --time years --event died --treatment x0 "
    "--life-table us --age age --sex sex --year year --jobs 1 -o out.html --workbook out.xlsx",
}


def baseline_for(case):
    if case in CASES or case.startswith(("fit", "compare", "analyze")):
        return None
    if case in COMMANDS and "predict" not in case:
        return None
    return next((name for name in MODELS if name in case), "cox")


def prepare(folder, kind, rows, cases):
    """Write the data and the models that these cases read, and return their formula."""
    os.chdir(folder)
    data = draw(rows, *DATA[kind])
    data.to_pickle("data.pickle")
    if set(cases) & set(COMMANDS):
        data.to_csv("data.csv", index=False)
    if "curemix extrapolate" in cases:
        columns = ["years", "died", "x0", "age", "sex", "year"]
        cohort(data).to_csv("cohort.csv", columns=columns, index=False)
    for baseline in set(map(baseline_for, cases)) - {None}:
        fit(**MODELS[baseline])(None, data).save(f"{baseline}.curemix")
    return "+".join(data.columns[:-2])


def peak_memory():
    """In kilobytes."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure_call(folder, case):
    """A quick case is run twice, so that its imports are not timed."""
    os.chdir(folder)
    warnings.simplefilter("ignore", cm.CuremixWarning)
    data, baseline = pd.read_pickle("data.pickle"), baseline_for(case)
    model = baseline and cm.load(f"{baseline}.curemix")
    call = CASES[case](data) if case in CASES else lambda: CALLS[case](model, data)
    # Linux then forgets the peak so far, which may be the set-up's.
    Path("/proc/self/clear_refs").write_text("5")
    before, seconds = peak_memory(), []
    while len(seconds) < 2 and sum(seconds) < 0.4:
        start = time.process_time()
        call()
        seconds.append(time.process_time() - start)
    return min(seconds), (peak_memory() - before) / 1e3


def measure_command(folder, case, formula):
    words = [sys.executable, "-m", "curemix", *COMMANDS[case].format(formula).split()]
    with Path(folder, "output").open("w") as output:
        process = subprocess.Popen(words, cwd=folder, stdout=output, stderr=output)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(Path(folder, "output").read_text())
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--data", choices=DATA, nargs="+", default=["plain"])
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    options = parser.parse_args()
    cases = [case for case in CALLS | CASES | COMMANDS if re.search(options.only, case)]
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["curemix.estimators.saved.archive", "curemix.report.plot"])
    print("| data | case |", *(f"{rows:,} |" for rows in options.rows), "growth |")
    print("| --- | --- |", "---: | " * (len(options.rows) + 1))
    with TemporaryDirectory() as root, context.Pool(1, maxtasksperchild=1) as pool:
        for kind in options.data:
            folders = [Path(root, f"{kind}-{rows}") for rows in options.rows]
            for folder, rows in zip(folders, options.rows, strict=True):
                folder.mkdir()
                formula = pool.apply(prepare, (folder, kind, rows, cases))
            for case in cases:
                costs = [
                    pool.apply(measure_call, (folder, case))
                    if case not in COMMANDS
                    else measure_command(folder, case, formula)
                    for folder in folders
                ]
                cells = [f"{seconds:.3g} s, {megabytes:,.0f} MB |" for seconds, megabytes in costs]
                print(f"| {kind} | {case} |", *cells, growth(costs, options.rows), "|", flush=True)


def growth(costs, rows):
    if len(rows) < 2:
        return ""
    # Less than a megabyte is below what the peak of a process can tell.
    before, after = np.maximum(costs[-2:], [0, 1])
    return "{:.1f}x, {:.1f}x".format(*(after / before) ** (1 / np.log10(rows[-1] / rows[-2])))


if __name__ == "__main__":
    main()

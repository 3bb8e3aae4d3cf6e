"""Wall time on one core and on two, for a comparison, a bootstrap and a study.

python benchmarks/cores.py

The worker processes are started beforehand, which takes a second or two once.
"""

import time

import curemix as cm

FORMULA = "treatment + age + sex + extent"
OUTCOME = {"time": "years", "event": "relapse"}


def main():
    trial = cm.datasets.load_colon()
    names = ("tree", "svm", "xgboost", "forest")
    models = {name: cm.CureModel(FORMULA, FORMULA, learner=name) for name in names}
    forest = cm.CureModel(FORMULA, FORMULA, learner="forest").fit(trial, **OUTCOME)
    jobs = {
        "compare": lambda n: cm.compare(models, trial, **OUTCOME, repeats=2, n_jobs=n),
        "bootstrap": lambda n: cm.bootstrap(forest, trial, n=60, n_jobs=n),
        "study": lambda n: cm.study([2, 4], [300], names, 4, n_jobs=n),
    }
    cm.study([2], [90], ["xgboost"], 8, n_jobs=2)
    for name, job in jobs.items():
        seconds = []
        for cores in (1, 2):
            start = time.perf_counter()
            job(cores)
            seconds.append(time.perf_counter() - start)
        one, two = seconds
        print(f"{name}: {one:.1f} s on one core, {two:.1f} s on two: {one / two:.2f} times as fast")


if __name__ == "__main__":
    main()

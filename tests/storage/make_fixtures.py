"""Write a small saved model of each kind, with what it predicts.

Run as ``python tests/storage/make_fixtures.py``. Every later version must open these files, so
once a format is released its folder is never written again. A new format gets its own folder.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import LogisticRegression

import curemix as cm
from curemix import learners
from curemix.estimators.combined import ModelAverage
from curemix.estimators.saved.archive import VERSION
from curemix.families import FAMILIES
from curemix.fitting.penalty import Penalty

FOLDER = Path(__file__).with_name("fixtures")
TIMES = [0.3, 1.0, 3.0, 20.0]
NEW = pd.DataFrame(
    {"age": [35.5, 52.0, 71.25, 60.0], "dose": [0.5, 2.0, 1.0, 3.5], "arm": ["a", "c", "b", "a"]}
).assign(gappy=[1.0, np.nan, 2.0, np.nan])
_BACKGROUND = cm.LifeTable(cm.datasets.load_us_rates().query("year > 2011")).match(
    age="age", sex={"female": 0.4, "male": 0.6}, year=2012.5, unit="years", smr=1.1
)
_COUNTS = pd.DataFrame(
    {"start": [6, 10], "stop": [10, 15], "at_risk": [200, 150], "survivors": [188, 139]}
).assign(age=55.0, dose=2.0, arm="a")
_RICH = "bs(age, df=3) + poly(dose, 2) + C(arm, ref='b') + scale(age):log(dose)"

# Each kind's options, and any more arguments of its fit.
KINDS = {
    **{name: ({"baseline": name}, {}) for name in ("cox", "aft", *FAMILIES)},
    "formulas": ({"incidence": _RICH, "latency": ["age", "arm"], "learner": "probit"}, {}),
    "breslow": ({"ties": "breslow", "tail": "exponential"}, {}),
    "zero-tail": ({"tail": "zero"}, {}),
    "prior": ({"cure_prior": stats.beta(8, b=12), "no_events_after": 12}, {}),
    "fixed-cure": ({"baseline": "weibull", "tail": "family", "cure_prior": 0.3}, {}),
    "cohorts": ({"latency": "age + arm"}, {"time": "shortened", "event": "early"}),
    "knots": ({"baseline": cm.RoystonParmar(1), "shape": "dose"}, {"entry": "entry"}),
    "spline-odds": ({"baseline": "spline-odds-1", "structure": "none"}, {}),
    "tvc": ({"baseline": "spline", "latency": "tvc(dose, df=2) + age"}, {}),
    "relative": ({"baseline": "weibull"}, {"expected_hazard": "rate", "sampling_weights": "dose"}),
    "strata": ({"latency": "age + strata(arm)"}, {"entry": "entry"}),
    "life-table": ({"baseline": "weibull"}, {"background": _BACKGROUND}),
    "external": ({"baseline": "weibull"}, {"background": _BACKGROUND, "external": _COUNTS}),
    "promotion": ({"structure": "promotion", "learner": "cloglog"}, {}),
    "transformation": ({"structure": cm.Transformation(0.5), "baseline": "weibull"}, {}),
    "surveyed": ({}, {"sampling_weights": "dose", "event_value": np.True_}),
    "clustered": ({}, {"cluster": "patient"}),
    "no-cure-gompertz": ({"structure": "none", "baseline": "gompertz"}, {}),
    "prepared": ({"missing": "impute", "min_frequency": 100, "latency": "age + gappy"}, {}),
    "learned-timing": ({"latency_learner": "spline", "learner": "probit"}, {}),
    "fully-learned": (
        {"incidence": "age + arm", "latency": "arm + age"}
        | {"learner": "auto", "latency_learner": "auto"},
        {},
    ),
    "no-cure": ({"structure": "none"}, {}),
    "lasso": ({"penalty": Penalty("lasso", 0.01, 0.02, unpenalised=["arm"])}, {}),
    "ridge": ({"penalty": "ridge", "baseline": "weibull"}, {}),
    **{
        f"learner-{name}": ({"learner": learner, "baseline": "weibull"}, {})
        for name, learner in {
            "spline": "spline",
            "tree": "tree",
            "svm": learners.SVM(cost=[0.3, 2.0], centres=20),
            "neural": learners.Neural(first=6, second=4, epochs=30),
            "xgboost": learners.XGBoost(trees=15, depth=2),
            "monotone": learners.XGBoost(trees=15, depth=2, monotone={"dose": 1}),
            "forest": learners.Forest(trees=12),
            "gp": learners.GaussianProcess(centres=20),
            "terms": learners.Terms(),
            "auto": "auto",
            "members": learners.Auto((learners.Linear(), learners.Spline(), learners.Tree())),
            "classifier": learners.Classifier(LogisticRegression(), {"C": [0.1, 1.0]}),
        }.items()
    },
}


def trial(rows=300):
    """Simulated subjects, whose cure depends on age and dose together."""
    rng = np.random.default_rng(5)
    age, dose, arm = rng.normal(55, 10, rows), rng.uniform(0.3, 4, rows), rng.integers(3, size=rows)
    logit = 0.4 + 0.3 * (age - 55) * (dose - 2) + 2.0 * (dose > 3) - 0.5 * (arm == 1)
    event_time = rng.weibull(1.4, rows) * np.exp(0.01 * (55 - age))
    event_time[rng.logistic(size=rows) > logit] = np.inf
    time = np.minimum(event_time, rng.uniform(1, 8, rows))
    return pd.DataFrame(
        {
            "patient": [f"patient-{k:04}" for k in range(rows)],
            "age": age,
            "dose": dose,
            "arm": np.array(["a", "b", "c"])[arm],
            "time": time,
            "event": time == event_time,
            "entry": time * rng.uniform(0, 0.1, rows),
            "gappy": np.where(age > 62, np.nan, dose),
            "shortened": np.minimum(time, np.where(arm == 2, 0.8, np.inf)),
            "early": (time == event_time) & ((arm < 2) | (time < 0.8)),
            "rate": age * 2e-4,
        }
    )


def fit(kind, data):
    options, outcome = KINDS[kind]
    model = cm.CureModel(**{"incidence": "age + dose + arm", "latency": "age", **options})
    return model.fit(data, **{"time": "time", "event": "event"} | outcome)


def fit_competing(data):
    status = np.where(data["event"], np.where(data["dose"] > 3, "death", "relapse"), "alive")
    death = cm.CureModel(latency="age", structure="none", baseline="weibull")
    both = cm.CompetingEvents({"relapse": cm.CureModel("age + arm", "age"), "death": death})
    return both.fit(data.assign(status=status), time="time", event="status")


def fit_average(data):
    models = cm.standard_models(data, "arm", time="time", event="event", background=_BACKGROUND)
    return cm.average({name: models[name] for name in ("weibull, cure, apart", "gengamma")}, [3, 1])


def fit_partition(data):
    overall = cm.CureModel("arm", "1", baseline="weibull").fit(data, time="time", event="event")
    sooner = data.assign(time=data["time"] * np.where(data["event"], 0.6, 1))
    free = cm.CureModel("arm", "1").fit(sooner, time="time", event="event")
    assumed = {"waning": (3, 6), "reference": data["arm"].min(), "trust": "all"}
    assumed |= {"hazard_ratios": {"other": (1.3, 1, 1.7)}, "cure_time": {"other": 9}}
    both = [cm.assume(one, "arm", **assumed) for one in (free, overall)]
    return cm.partition(*both, data, correlation=0.7)


def fit_pooled(data):
    tables = [data.assign(age=data["gappy"].fillna(fill) + data["age"]) for fill in (1, 3)]
    outcome = {"time": "time", "event": "event"}
    return cm.pool([cm.CureModel("age + arm", "age").fit(one, **outcome) for one in tables])


def predictions(model):
    if hasattr(model, "predict_occupancy"):
        rows = NEW.assign(arm=["other", *NEW["arm"][1:]])
        return {"occupancy": cm.intervals(model, rows, "occupancy", TIMES).values.tolist()}
    if isinstance(model, ModelAverage):
        return {
            "weights": model.weights.tolist(),
            "survival": cm.intervals(model, NEW, "survival", TIMES).values.tolist(),
        }
    if isinstance(model, cm.CompetingEvents):
        return {
            "incidence": cm.intervals(model, NEW, "cumulative_incidence", TIMES).values.tolist(),
            "lifetime": cm.intervals(model, NEW, "lifetime").values.tolist(),
            "mean lifetime": model.lifetime_.values.tolist(),
        }
    found = {
        "cure": model.predict_cure(NEW).tolist(),
        "survival": model.predict_survival(NEW, TIMES).to_numpy().tolist(),
        "estimates": model.coefficients_["estimate"].tolist(),
        "cure fraction": model.cure_fraction_,
    }
    if "fmi" in model.coefficients_:
        return found | {"errors": model.coefficients_["se"].tolist()}
    if model.coefficients_["se"].isna().all():  # its limits need a bootstrap, and so the rows
        return found

    def limits(quantity, times=None, level=0.95):
        table = cm.intervals(model, NEW, quantity, times, level=level)
        return table[["lower", "upper"]].to_numpy().tolist()

    found |= {"errors": model.coefficients_["se"].tolist(), "aic": np.nan_to_num(model.aic_)}
    found["survival limits"] = limits("survival", TIMES)
    if model.cure_fraction_:
        found |= {"cure limits": limits("cure"), "cure interval": list(model.cure_interval_)}
        found["cure limits at 80%"] = limits("cure", level=0.8)
    return found


if __name__ == "__main__":
    folder = FOLDER / f"format-{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    expected = {}
    several = {"competing": fit_competing, "average": fit_average, "partition": fit_partition}
    several["pooled"] = fit_pooled
    for kind in (*KINDS, *several):
        if not (saved := folder / f"{kind}.curemix").exists():
            (fit(kind, trial()) if kind in KINDS else several[kind](trial())).save(saved)
        expected[kind] = predictions(cm.load(saved))
    lines = ",\n".join(f"{json.dumps(kind)}: {json.dumps(one)}" for kind, one in expected.items())
    (folder / "expected.json").write_text(f"{{\n{lines}\n}}\n")

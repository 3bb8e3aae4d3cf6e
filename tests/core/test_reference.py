"""Agreement with R's smcure, flexsurvcure and survival on public data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import curemix as cm
from curemix.fitting.newton import Penalised, maximise
from curemix.fitting.search import build_surface, first_point
from curemix.models.coefficients import weibull_hazard_ratios
from curemix.models.fit import problem_of

FAMILIES = {"exp": "exponential", "lnorm": "lognormal", "llogis": "loglogistic"}
FAMILIES |= {"weibullPH": "weibull"}
LINKS = {"logit": "logit", "probit": "probit", "loglog: log(-log(theta))": "cloglog"}
TERMS = {"groupMedium": "Medium", "groupPoor": "Poor", "trt1": "trt", "sexmale": "male"}


def cases(reference, prefix):
    found = [case for name, case in reference.items() if name.startswith(prefix)]
    assert found
    return found


def load(shared, case):
    data = pd.read_csv(shared / case["data"]).dropna()
    assert len(data) == case["n"] or case["model"].get("weights") == "count"
    if scaling := case.get("scaling"):
        for name, mean in scaling["mean"].items():
            data[name] = (data[name] - mean) / scaling["sd"][name]
    return data


def fit(data, case, weights=None, sampling_weights=None, **options):
    form = case["model"]
    formulas = [form.get(part, "1").split("~")[-1] for part in ("incidence", "latency")]
    return cm.CureModel(*formulas, **options).fit(
        data,
        time=form["time"],
        event=form["event"],
        expected_hazard=form.get("background_hazard"),
        weights=weights,
        sampling_weights=sampling_weights,
    )


def at_zero(model):
    return pd.DataFrame(0.0, index=[0], columns=model._fitted.encoder.columns)


def test_smcure_proportional_hazards(shared, reference):
    for case in cases(reference, "smcure_ph"):
        model, values = fit(load(shared, case), case, ties="breslow", tail="zero"), case["values"]
        expected = [*values["incidence"].values(), *values["latency"].values()]
        assert_allclose(model.coefficients_["estimate"], expected, atol=1e-5, err_msg=case["id"])
        assert model.log_likelihood_ == pytest.approx(case["loglik"], abs=1e-4)
        curve = values["baseline_survival"]
        survival = model.predict_survival(at_zero(model), curve["time"], uncured=True)
        assert_allclose(survival.to_numpy()[0], curve["survival"], atol=1e-5)


@pytest.mark.parametrize("ties", ["breslow", "grouped"])
def test_smcure_accelerated_failure_time(shared, reference, ties):
    for case in cases(reference, "smcure_aft"):
        model = fit(load(shared, case), case, baseline="aft", ties=ties, tail="zero")
        assert model.converged_
        for part in ("incidence", "latency"):
            expected = list(case["values"][part].values())
            assert_allclose(model.coefficients_["estimate"][part], expected, atol=0.05)


def fit_flexsurvcure(shared, case):
    form, data = case["model"], load(shared, case)
    if "group" in data:
        data["group"] = pd.Categorical(data["group"], ["Good", "Medium", "Poor"])
    return fit(
        data,
        case,
        weights=form["weights"],
        baseline=FAMILIES.get(form["family"], form["family"]),
        learner=LINKS[form["link"]],
        structure="promotion" if "non-mixture" in form["type"] else "mixture",
    )


def as_flexsurvcure(model, case, name):
    """One of our estimates and its standard error, in the peer's sign and parameterisation."""
    table, form = model.coefficients_, case["model"]
    sign = 1 if "loglog" in form["link"] else -1
    proportional = form["family"] == "weibullPH"

    def find(rows, term):
        (label,) = [label for label in rows.index if TERMS[term] in label]
        return rows.loc[label, ["estimate", "se"]].to_numpy(float)

    if "theta" in name:
        return table.loc[("incidence", "Intercept"), ["estimate", "se"]].to_numpy(float) * [sign, 1]
    if name in TERMS:
        return find(table.loc["incidence"], name) * [sign, 1]
    if name.startswith("scale("):
        rows = weibull_hazard_ratios(model._fitted.fit, model._fitted.encoder)
        return find(rows if proportional else table.loc["latency"], name[6:-1])
    family = model.family_parameters_
    if proportional and name == "log(scale)":
        return -family["estimate"]["shape"] * np.log(family["estimate"]["scale"]), None
    estimate, error = family.loc[name.removeprefix("log(").rstrip(")"), ["estimate", "se"]]
    return (np.log(estimate), error / estimate) if name.startswith("log(") else (estimate, error)


@pytest.mark.filterwarnings("ignore:The fit lies on a boundary")
def test_flexsurvcure(shared, reference):
    for case in cases(reference, "flexsurvcure"):
        model, values = fit_flexsurvcure(shared, case), case["values"]
        assert model.converged_, case["id"]
        if case["id"] == "flexsurvcure_e1684_mix_gompertz":
            # The peer's shape is negative, so its latency is improper. Ours stops at 0.
            exponential = reference["flexsurvcure_e1684_mix_exp"]["loglik"]
            assert model.log_likelihood_ == pytest.approx(exponential, abs=1e-4)
            assert model.boundary_ == ("latency log(shape)",)
            continue
        assert model.log_likelihood_ == pytest.approx(case["loglik"], abs=1e-4), case["id"]
        assert bool(model.boundary_) == ("boundary" in case), case["id"]
        for name, expected in values["estimates"].items():
            estimate, error = as_flexsurvcure(model, case, name)
            if expected is None:
                assert error == np.inf
                continue
            assert estimate == pytest.approx(expected, abs=1e-4), (case["id"], name)
            if error is not None:
                assert error == pytest.approx(values["se"][name], rel=1e-3), (case["id"], name)


def test_cox_regression(shared, reference):
    case = reference["survival_coxph_e1690"]
    data, values = load(shared, case), case["values"]
    model = fit(data, case, structure="none", ties="breslow")
    table = model.coefficients_
    assert_allclose(table["estimate"], list(values["coefficients"].values()), atol=1e-6)
    assert_allclose(table["se"], list(values["naive_se"].values()), rtol=1e-4)
    curve = values["baseline_cumulative_hazard"]
    hazard = model.predict_cumulative_hazard(at_zero(model), curve["time"])
    assert_allclose(hazard.to_numpy()[0], curve["value"], rtol=1e-5)
    # The full likelihood at Breslow's baseline is the partial one plus sum(d log d − d).
    tied = data["time"][data["event"] == 1].value_counts()
    partial = model.log_likelihood_ - (tied * np.log(tied) - tied).sum()
    assert partial == pytest.approx(case["loglik"], abs=1e-4)
    robust = fit(data, case, sampling_weights=np.ones(len(data)), structure="none", ties="breslow")
    assert_allclose(robust.coefficients_["se"], list(values["robust_se"].values()), rtol=1e-4)


def test_weighted_cox_regression_with_an_offset(shared, reference):
    """An offset is a covariate whose coefficient is held at 1."""
    case = reference["survival_coxph_e1690_weights_offset"]
    data = load(shared, case)
    offset = 0.25 * data["treatment"] - 0.1 * data["performance"]
    weights = 0.5 + data["case"] % 4 / 2
    model = fit(data, case, sampling_weights=weights, structure="none", ties="breslow")
    problem = problem_of(
        model._fitted,
        model._fitted.sample(data, time="time", event="event", sampling_weights=weights),
    )
    latency = np.column_stack([problem.covariates.latency, offset])
    surface = build_surface(
        replace(problem, covariates=replace(problem.covariates, latency=latency))
    )
    held = Penalised(surface, np.diag([0, 0, 0, 0, 1e10]), 1.0)
    point = maximise(held, first_point(surface, 0.0)).point
    expected = list(case["values"]["coefficients"].values())
    assert_allclose(point[:4] / model._fitted.encoder.latency.scale, expected, atol=1e-5)


def test_kaplan_meier_and_greenwood(shared, reference):
    case = reference["survival_km_e1690"]
    data, values = load(shared, case), case["values"]
    for tail in ("auto", "zero"):
        model = fit(data, case, tail=tail)
        survival = model.predict_survival(data[:1], values["time"])
        assert_allclose(survival.to_numpy()[0], values["survival"], atol=1e-6)
    assert model.cure_fraction_ == pytest.approx(values["final_survival"], abs=1e-6)
    assert model._fitted.fit.cure_fraction_se == pytest.approx(values["final_se"], rel=1e-4)


@pytest.mark.filterwarnings("ignore:The fit lies on a boundary")
@pytest.mark.parametrize("baseline", ["cox", "aft"])
@pytest.mark.parametrize(
    ("name", "time", "event", "formula"),
    [
        ("e1690", "time", "event", "age + nodule_category + thickness + sex"),
        ("e1690", "rfs_time", "rfs_event", "age + nodule_category + thickness + sex"),
        ("e1684", "failtime", "failcens", "trt + sex + age"),
        ("bmt", "time", "status", "trt"),
        ("gbsg", "recyrs", "censrec", "group"),
        ("colon", "years", "relapse", "treatment + age + sex + over_4_nodes"),
    ],
)
def test_the_estimate_stays_near_the_plateau_on_clinical_data(
    shared, name, time, event, formula, baseline
):
    colon = name == "colon"
    data = cm.datasets.load_colon() if colon else pd.read_csv(shared / f"{name}.csv").dropna()
    for terms in ("1", formula):
        model = cm.CureModel(terms, terms, baseline=baseline)
        model.fit(data, time=time, event=event)
        assert model.converged_
        plateau = model._fitted.training.plateau
        assert plateau / 2 < model.cure_fraction_ < plateau + 0.01


def test_the_tail_is_long_on_recidivism(shared):
    data = pd.read_csv(shared / "recid.csv")
    columns = list(data.columns.drop(["follow", "durat", "cens", "event"]))
    model = cm.CureModel(columns, columns).fit(data, time="durat", event="event")
    assert model.converged_
    assert model.cure_fraction_ < model._fitted.training.plateau - 0.05
    assert not model.boundary_

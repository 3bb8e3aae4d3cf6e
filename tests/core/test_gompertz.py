"""The Gompertz without cure, whose shape has a sign."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

import curemix as cm
from curemix.families import Gompertz
from curemix.likelihood.jet import Jet

ANYONE = pd.DataFrame({"x": [0]})


def cohort(shape, rows=1500):
    """The rate is 0.3, times exp(0.5 x)."""
    rng = np.random.default_rng(0)
    x, end = rng.integers(0, 2, rows), rng.uniform(0, 10, rows)
    growth = shape * rng.exponential(size=rows) / (0.3 * np.exp(0.5 * x))
    time = np.where(growth > -1, np.log1p(np.maximum(growth, -1 + 1e-16)) / shape, np.inf)
    return pd.DataFrame({"x": x, "time": np.minimum(time, end), "event": time <= end})


def fit(data, baseline="gompertz", structure="none", **options):
    model = cm.CureModel("1", "x", baseline=baseline, structure=structure, **options)
    return model.fit(data, time="time", event="event")


def words(model):
    return " ".join(str(model.summary()).split())


def test_flexsurv(shared):
    cases = json.loads((shared / "reference_extended.json").read_text())
    (case,) = [case for case in cases if case["id"] == "flexsurv_colon_gompertz"]
    data = pd.read_csv(shared / case["data"]).query("treatment != 'levamisole'")
    treated = 1 * (data["treatment"] == "levamisole+5FU")
    data = pd.DataFrame({"time": data["days"] / 365.25, "event": data["died"], "x": treated})
    model = fit(data)
    found = [*model.family_parameters_["estimate"], model.coefficients_["estimate"].iloc[-1]]
    assert_allclose(found, list(case["estimates"].values()), atol=1e-5)
    assert model.log_likelihood_ == pytest.approx(case["loglik"], abs=1e-5)


@pytest.mark.parametrize("shape", [-3.0, -0.0051, -1e-9, 0.0, 0.0049, 2.0])
def test_the_cumulative_hazard_and_its_derivatives(shape):
    found = Gompertz(signed=True).cumulative(np.log([2.0]), [Jet(0.0), Jet.variable(shape, 0)])
    moments = [integrate.quad(lambda t, k=k: t**k * np.exp(shape * t), 0, 2)[0] for k in range(3)]
    assert_allclose(np.ravel([found.value, found.first[0], found.second[0, 0]]), moments, rtol=1e-9)


@pytest.mark.parametrize("unit", [1e-3, 1, 3e7])
@pytest.mark.parametrize("shape", [-0.4, 0.2])
def test_the_truth_is_found_in_any_unit(shape, unit):
    data = cohort(shape)
    model = fit(data.assign(time=data["time"] * unit))
    table = model.family_parameters_ * unit
    assert not model.boundary_
    assert (abs(table["estimate"] - [shape, 0.3]) < 3 * table["se"]).all()
    assert_allclose(table, fit(data).family_parameters_, rtol=1e-3)


def test_survival_levels_off_under_a_negative_shape():
    model = fit(cohort(-0.4))
    shape, rate = model.family_parameters_["estimate"]

    def survival(time):
        return np.exp(-rate / shape * np.expm1(shape * time))

    times = np.array([0, 2, 1e9, np.inf])
    assert_allclose(model.predict_survival(ANYONE, times).iloc[0], survival(times))
    assert_allclose(model.predict_hazard(ANYONE, times).iloc[0], rate * np.exp(shape * times))
    early, never = model.predict_quantile(ANYONE, [0.3, 0.7]).iloc[0]
    assert (survival(early), never) == (pytest.approx(0.7), np.inf)
    for end in (3, 500):
        area = integrate.quad(survival, 0, end, points=[2])[0]
        assert model.predict_restricted_mean(ANYONE, end).iloc[0, 0] == pytest.approx(area, 1e-5)
    assert "shape is negative, so survival levels off" in words(model)
    assert "everyone has the event in the end" in words(fit(cohort(0.2)))
    drawn = cm.draws(model, 400).parameters["family", "shape"]
    error = model.family_parameters_["se"]["shape"]
    assert_allclose([drawn.mean(), drawn.std()], [shape, error], rtol=0.15)


def test_the_exponential_is_inside_the_signed_family():
    data = cohort(-0.05)
    result = cm.likelihood_ratio_test(fit(data, "exponential"), fit(data))
    assert result.reference == "chi-square with 1 df"
    wald = fit(data).family_parameters_.loc["shape"]
    assert result.statistic == pytest.approx((wald["estimate"] / wald["se"]) ** 2, rel=0.1)


@pytest.mark.filterwarnings("ignore:The fit lies on a boundary")
def test_only_a_positive_shape_is_the_null_of_no_cure():
    falling, rising = cohort(-0.4), cohort(0.2, rows=250)
    with pytest.raises(cm.InputError, match=r"shape is negative.*'exponential'"):
        cm.likelihood_ratio_test(fit(falling), fit(falling, structure="mixture"))
    models = fit(rising), fit(rising, structure="mixture")
    assert "half-and-half" in cm.likelihood_ratio_test(*models).reference
    result = cm.likelihood_ratio_test(*models, rising, n=19)
    assert result.p > 0.05 and not any("could not be fitted" in note for note in result.notes)

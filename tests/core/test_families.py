"""One contract for every family and structure, and agreement with scipy.stats."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import curemix as cm
from curemix.families import FAMILIES, Jet

STRUCTURES = ["mixture", "promotion", cm.Transformation(0.4), cm.Transformation(2.0), "none"]
pytestmark = pytest.mark.filterwarnings("ignore:The fit lies on a boundary")


def generalised_gamma(mu, sigma, Q):
    return stats.gengamma(Q**-2, Q / sigma, scale=np.exp(mu) * (Q * Q) ** (sigma / Q))


SCIPY = {
    "exponential": lambda rate: stats.expon(scale=1 / rate),
    "weibull": lambda shape, scale: stats.weibull_min(shape, scale=scale),
    "lognormal": lambda meanlog, sdlog: stats.lognorm(sdlog, scale=np.exp(meanlog)),
    "loglogistic": lambda shape, scale: stats.fisk(shape, scale=scale),
    "gamma": lambda shape, rate: stats.gamma(shape, scale=1 / rate),
    "gengamma": generalised_gamma,
    "gompertz": lambda shape, rate: stats.gompertz(rate / shape, scale=1 / shape),
}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    times = np.where(rng.random(600) < 0.6, rng.weibull(1.5, 600) * np.exp(0.2 * x), np.inf)
    followed = rng.uniform(1, 5, 600)
    return pd.DataFrame({"x": x, "time": np.minimum(times, followed), "event": times < followed})


def fit(data, baseline, structure="mixture"):
    model = cm.CureModel("x", "x", baseline=baseline, structure=structure)
    return model.fit(data, time="time", event="event")


@pytest.mark.parametrize("uncured", [False, True])
@pytest.mark.parametrize("structure", STRUCTURES, ids=str)
@pytest.mark.parametrize("baseline", FAMILIES)
def test_contract(data, baseline, structure, uncured):
    model, rows, times = fit(data, baseline, structure), data[:3], np.array([0.05, 0.4, 1.0, 2.5])

    def predict(what, at):
        return getattr(model, f"predict_{what}")(rows, at, uncured=uncured).to_numpy()

    cumulative = predict("cumulative_hazard", times)
    assert_allclose(cumulative, -np.log(predict("survival", times)), rtol=1e-9)
    rise = predict("cumulative_hazard", times + 1e-6) - predict("cumulative_hazard", times - 1e-6)
    assert_allclose(predict("hazard", times), rise / 2e-6, rtol=1e-4, atol=1e-8)
    for share, quantiles in zip([0.01, 0.3], predict("quantile", [0.01, 0.3]).T, strict=True):
        survival = model.predict_survival_at(rows, quantiles, uncured=uncured)
        assert_allclose(survival, 1 - share, rtol=1e-8)
    grid = np.linspace(0, 1, 201) ** 2 * 3
    area = integrate.simpson(predict("survival", grid), x=grid)
    assert_allclose(predict("restricted_mean", [3.0])[:, 0], area, rtol=1e-4)

    extremes = np.r_[0, 10.0 ** np.array([-300, -100, -20, -5, 0, 1, 2, 5, 20, 100, 300])]
    survival = predict("survival", extremes)
    assert (survival[:, 0] == 1).all()
    assert (np.diff(survival) <= 1e-12).all()
    # A proper latency leaves nobody but the cured.
    if (baseline, structure) != ("gompertz", "none"):  # whose shape may be negative
        assert_allclose(survival[:, -1], 0 if uncured else model.predict_cure(rows), atol=1e-12)
    assert (predict("hazard", extremes[1:]) >= 0).all()


@pytest.mark.parametrize("baseline", SCIPY)
def test_flexsurv_parameters_describe_the_scipy_distribution(data, baseline):
    model, times = fit(data, baseline), np.array([0.01, 0.5, 2.0, 4.0])
    theirs, zero = SCIPY[baseline](**model.family_parameters_["estimate"]), pd.DataFrame({"x": [0]})
    survival = model.predict_survival(zero, times, uncured=True).to_numpy()[0]
    hazard = model.predict_hazard(zero, times, uncured=True).to_numpy()[0]
    assert_allclose(survival, theirs.sf(times), rtol=1e-8)
    assert_allclose(survival * hazard, theirs.pdf(times), rtol=1e-8)


@pytest.mark.parametrize("q", [-4, -1, -0.14, 0.1, 0.16, 1, 4])
def test_the_generalised_gamma_on_both_sides_of_the_lognormal(q):
    family, times = FAMILIES["gengamma"], np.array([0.05, 0.5, 1.0, 3.0, 12.0])
    predictors = [Jet(0.3), Jet(np.log(1.4)), Jet(float(q))]
    cumulative, theirs = (
        family.cumulative(np.log(times), predictors),
        generalised_gamma(0.3, 1.4, q),
    )
    log_hazard = family.log_slope(np.log(times), predictors, cumulative).value - np.log(times)
    assert_allclose(np.exp(-cumulative.value), theirs.sf(times), rtol=1e-8)
    assert_allclose(log_hazard - cumulative.value, theirs.logpdf(times), rtol=1e-8)


@pytest.mark.parametrize("q", [0.0, 9e-6, -1.1e-5, 1e-4, -1e-3, 3e-3, 6e-3])
def test_the_generalised_gamma_is_smooth_through_the_lognormal(q):
    w = np.linspace(-6, 6, 13)
    predictors = [Jet(0.0), Jet(0.0), Jet.variable(q, 0)]
    cumulative = FAMILIES["gengamma"].cumulative(w, predictors)
    slope = stats.norm.pdf(w) / stats.norm.sf(w) * (w**2 + 2) / 6
    expected = -stats.norm.logsf(w) + q * slope
    assert_allclose(cumulative.value, expected, rtol=1e-8 + 1e3 * q * q, atol=1e-14)
    assert_allclose(cumulative.first[0], slope, rtol=1e-4 + 50 * abs(q), atol=1e-9)


def test_the_spline_has_flexsurvs_coefficients(data):
    model = fit(data, cm.RoystonParmar(knots=3))
    first, *inner, last = model._fitted.fit.curves.latency.family.log_times
    at = np.linspace(first - 2, last + 0.5, 30)

    def cube(knot):
        return np.maximum(at - knot, 0) ** 3

    basis = [at**0, at] + [
        cube(k) - ((last - k) * cube(first) + (k - first) * cube(last)) / (last - first)
        for k in inner
    ]
    hazard = model.predict_cumulative_hazard(pd.DataFrame({"x": [0]}), np.exp(at), uncured=True)
    expected = model.family_parameters_["estimate"].to_numpy() @ basis
    assert_allclose(np.log(hazard.to_numpy()[0]), expected, atol=1e-7)


def test_a_spline_without_knots_is_the_weibull(data):
    spline = fit(data, cm.RoystonParmar(knots=0))
    assert spline.log_likelihood_ == pytest.approx(fit(data, "weibull").log_likelihood_, abs=1e-7)


def test_the_transformation_family_joins_the_two_structures(data):
    for phi, end in [(1e-7, "promotion"), (1 - 1e-7, "mixture")]:
        near = fit(data, "weibull", cm.Transformation(phi))
        assert_allclose(near.coefficients_, fit(data, "weibull", end).coefficients_, atol=1e-4)

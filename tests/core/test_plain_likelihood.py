"""The fit against a likelihood written plainly, a general optimiser and finite differences."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import curemix as cm
from curemix.data.covariates import Covariates
from curemix.data.sample import gather
from curemix.families import FAMILIES
from curemix.fitting.latency import BASELINES
from curemix.fitting.problem import Problem
from curemix.fitting.search import build_surface, first_point
from curemix.likelihood.structure import resolve_structure
from curemix.models.fit import problem_of

LINKS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda s: 1 - np.exp(-np.exp(s)),
}
STRUCTURES = ["mixture", "promotion", cm.Transformation(0.4)]
STEP_FORMS = [
    *product(["logit"], STRUCTURES, ["grouped", "breslow"], ["zero", "exponential"]),
    *product(["probit", "cloglog"], ["mixture"], ["grouped", "breslow"], ["zero", "exponential"]),
    *product(["logit"], ["none"], ["grouped", "breslow"], ["auto"]),
]
# On these heavily tied times that form has its optimum at infinity, where nobody is cured.
STEP_FORMS.remove(("logit", "promotion", "breslow", "exponential"))


def population(structure, uncured, latency_survival):
    """S, and dS/dS_u."""
    if structure == "none":
        return latency_survival, 1.0
    if structure == "promotion":
        survival = (1 - uncured) ** (1 - latency_survival)
        return survival, -np.log(1 - uncured) * survival
    phi = 1.0 if structure == "mixture" else structure.phi
    theta = (1 - (1 - uncured) ** phi) / phi
    inner = 1 - phi * theta * (1 - latency_survival)
    return inner ** (1 / phi), theta * inner ** (1 / phi - 1)


def slopes(function, point, step=1e-5):
    moves = step * np.eye(len(point))
    return np.array([(function(point + h) - function(point - h)) / (2 * step) for h in moves])


def hessian(function, point):
    return slopes(lambda near: slopes(function, near, 2e-4), point, 2e-4)


def sandwich(rows, point, weights):
    bread = np.linalg.inv(-hessian(lambda near: weights @ rows(near), point))
    influence = bread @ (slopes(rows, point) * weights)
    return influence @ influence.T


@pytest.fixture(scope="module")
def tied():
    """Seven event times, censoring among and after them, and covariates already standardised."""
    rng = np.random.default_rng(3)
    weights = rng.integers(1, 4, 400).astype(float)
    z, x = rng.normal(size=(2, 400))
    z, x = (
        (v - np.average(v, weights=weights)) / np.cov(v, aweights=weights, ddof=0) ** 0.5
        for v in (z, x)
    )
    times = np.ceil(rng.exponential(3, 400) * np.exp(-0.7 * x))
    times[(rng.random(400) > special.expit(0.5 + z)) | (times > 7)] = np.inf
    late = (x < -0.5) & (rng.random(400) < 0.3)
    followed = np.where(late, 7.5, rng.integers(1, 24, 400) / 2)
    time, event = np.minimum(times, followed), times <= followed
    return pd.DataFrame({"z": z, "x": x, "time": time, "event": event, "w": weights})


def step_rows(data, link, structure, ties, tail):
    """Each row's log-likelihood, in (intercept, z, x, log H at each event time)."""
    z, x, time, event = (data[name].to_numpy() for name in ("z", "x", "time", "event"))
    times = np.unique(time[event])
    passed = np.searchsorted(times, time, side="right")

    def rows(point):
        if structure == "none":
            point = np.r_[0, 0, point]
        uncured, risk = LINKS[link](point[0] + point[1] * z), np.exp(point[2] * x)
        levels = np.r_[0, np.exp(point[3:]), np.inf]
        now, before = levels[passed], levels[np.maximum(passed - 1, 0)]
        if tail != "auto":
            beyond = np.inf if tail == "zero" else now * time / times[-1]
            now = np.where(time > times[-1], beyond, now)
        survival, slope = population(structure, uncured, np.exp(-now * risk))
        with np.errstate(all="ignore"):
            if ties == "grouped":
                seen = population(structure, uncured, np.exp(-before * risk))[0] - survival
            else:
                seen = slope * np.exp(-now * risk) * (now - before) * risk
            return np.log(np.where(event, seen, survival))

    return rows


@pytest.mark.parametrize("form", STEP_FORMS, ids=str)
def test_a_cox_fit_is_the_optimum_with_the_inverse_hessian_as_covariance(tied, form):
    link, structure, ties, tail = form
    model = cm.CureModel("z", "x", learner=link, structure=structure, ties=ties, tail=tail)
    fit = model.fit(tied, time="time", event="event", weights="w")._fitted.fit
    rows, weights, point = step_rows(tied, *form), tied["w"].to_numpy(), fit.curves.parameters
    assert fit.log_likelihood == pytest.approx(weights @ rows(point), abs=1e-7)

    first = 1 if structure == "none" else 3

    def loss(free):
        return -weights @ rows(np.r_[free[:first], np.log(np.cumsum(np.exp(free[first:])))])

    start = np.r_[np.zeros(first), np.full(len(point) - first, -1.5)]
    general = optimize.minimize(loss, start, method="L-BFGS-B", options={"ftol": 1e-13})
    assert -general.fun == pytest.approx(fit.log_likelihood, abs=1e-5)
    assert_allclose(general.x[:first], point[:first], atol=1e-3)

    covariance = np.linalg.inv(-hessian(lambda near: weights @ rows(near), point))
    assert_allclose(fit.uncertainty.covariance, covariance, rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize("form", [STEP_FORMS[k] for k in (0, 1, 2, 7, -1)], ids=str)
def test_the_sandwich_of_a_cox_fit(tied, form):
    link, structure, ties, tail = form
    model = cm.CureModel("z", "x", learner=link, structure=structure, ties=ties, tail=tail)
    fit = model.fit(tied, time="time", event="event", sampling_weights=tied["w"] * 37.5)._fitted.fit
    expected = sandwich(step_rows(tied, *form), fit.curves.parameters, tied["w"].to_numpy())
    assert_allclose(fit.uncertainty.covariance, expected, rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize("form", STEP_FORMS, ids=str)
def test_a_cox_step_is_newtons_away_from_the_optimum(tied, form):
    link, structure, ties, tail = form
    model = cm.CureModel("z", "x", learner=link, structure=structure, ties=ties, tail=tail)
    model.fit(tied, time="time", event="event", weights="w")
    surface = build_surface(problem_of(model._fitted, model._fitted.sample(tied)))
    point = surface.point_of(model._fitted.fit.curves) - 0.03
    here = surface.expand(point)
    step = here.complete(np.linalg.solve(here.information, here.gradient))
    size, rows = surface.size, step_rows(tied, *form)
    jumps = np.exp(point[size:])

    def value(near):
        return tied["w"].to_numpy() @ rows(np.r_[near[:size], np.log(near[size:])])

    at = np.r_[point[:size], np.cumsum(jumps)]
    expected = np.linalg.solve(-hessian(value, at), slopes(value, at))
    assert_allclose(np.r_[step[:size], np.cumsum(step[size:] * jumps)], expected, atol=2e-4)


def outcomes(data):
    """Each kind of outcome, as the arguments of `fit`."""
    rng = np.random.default_rng(0)
    whole, event = data["time"].to_numpy(), data["event"].to_numpy()
    time = whole * rng.uniform(0.6, 1, len(data))
    entry = time * rng.uniform(-1, 1, len(data)).clip(0)
    lower = np.where(event & (rng.random(len(data)) < 0.7), np.floor(time), time)
    upper = np.where(event, np.where(lower < time, lower + 1, time), np.nan)
    return {
        "plain": {"time": time, "event": event},
        "entry": {"time": time, "event": event, "entry": entry},
        "interval": {"time": lower, "upper": upper, "entry": entry * (entry < lower)},
        "background": {"time": time, "event": event, "expected_hazard": time / 500},
    }


def weibull_rows(data, outcome, structure):
    z, x = data["z"].to_numpy(), data["x"].to_numpy()
    time, event = outcome["time"], data["event"].to_numpy()
    upper = outcome.get("upper", time)

    def rows(point):
        uncured = special.expit(point[0] + point[1] * z)
        shape, scale = np.exp(point[4] + point[5] * z), np.exp(point[2] + point[3] * x)

        def at(times):
            return population(structure, uncured, np.exp(-((times / scale) ** shape)))

        survival, slope = at(time)
        density = slope * stats.weibull_min.pdf(time + (time == 0), shape, scale=scale)
        exact = density + survival * outcome.get("expected_hazard", 0)
        seen = np.where(upper > time, survival - at(upper)[0], exact)
        return np.log(np.where(event, seen, survival) / at(outcome.get("entry", 0))[0])

    return rows


@pytest.mark.parametrize("structure", STRUCTURES, ids=str)
@pytest.mark.parametrize("kind", ["plain", "entry", "interval", "background"])
def test_a_weibull_fit_is_the_optimum_for_every_outcome(tied, kind, structure):
    outcome, weights = outcomes(tied)[kind], tied["w"].to_numpy()
    model = cm.CureModel("z", "x", shape="z", baseline="weibull", structure=structure)
    fit = model.fit(tied, weights="w", **outcome)._fitted.fit
    rows, point = weibull_rows(tied, outcome, structure), fit.curves.parameters
    general = optimize.minimize(lambda near: -weights @ rows(near) / 800, np.eye(6)[2], tol=1e-6)
    assert -800 * general.fun == pytest.approx(fit.log_likelihood, abs=1e-5)
    assert_allclose(general.x, point, atol=1e-3)
    covariance = np.linalg.inv(-hessian(lambda near: weights @ rows(near), point))
    assert_allclose(fit.uncertainty.covariance, covariance, rtol=2e-3, atol=1e-6)
    robust = model.fit(tied, sampling_weights="w", **outcome)._fitted.fit.uncertainty.covariance
    assert_allclose(robust, sandwich(rows, point, weights), rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize("structure", [*STRUCTURES, "none"], ids=str)
@pytest.mark.parametrize("baseline", FAMILIES)
def test_derivatives_of_every_family_and_structure(tied, baseline, structure):
    data = tied[:120]
    columns = Covariates(*(data[[name]].to_numpy() for name in "zxz"))
    for link, outcome in zip([*LINKS, "logit"], outcomes(data).values(), strict=True):
        sample = gather(data, [], None, weights="w", **outcome)
        form = BASELINES[baseline], resolve_structure(structure), link
        problem = Problem(sample.outcome, columns, *form)
        surface = build_surface(problem)
        point = first_point(surface, 0.7) + 0.1
        here = surface.expand(point)
        direction = np.random.default_rng(1).normal(size=len(point))
        ahead, behind = (surface.expand(point + h * direction) for h in (1e-5, -1e-5))
        slope, bend = (ahead.value - behind.value) / 2e-5, (behind.gradient - ahead.gradient) / 2e-5
        assert here.gradient @ direction == pytest.approx(slope, rel=1e-5, abs=1e-5)
        assert_allclose(here.information @ direction, bend, rtol=1e-4, atol=1e-3)
        rows = surface.curves(point).log_likelihoods(problem.covariates, problem.outcome)
        assert here.value == pytest.approx(rows @ data["w"])

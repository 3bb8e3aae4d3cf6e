"""A penalised fit is the optimum of what it says it maximises."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso

import curemix as cm
from curemix.fitting.proximal_newton import InPrecisionUnits, sparse_maximum
from curemix.fitting.search import build_surface, first_point
from curemix.models.fit import problem_of, refit

OUTCOME = {"time": "time", "event": "event"}


def with_noise(n, extra, seed=0):
    data = cm.simulate("weak", n, seed)[["z1", "z2", "z3", "time", "event"]]
    noise = pd.DataFrame(np.random.default_rng(seed).normal(size=(n, extra))).add_prefix("x")
    return pd.concat([data, noise], axis=1), ["z1", "z2", "z3", *noise]


def standardised(data, columns):
    x = (data[columns] - data[columns].mean()) / data[columns].std(ddof=0)
    return x, np.rec.fromarrays([data["event"] == 1, data["time"]], names="e,t")


@pytest.mark.parametrize("seed", range(5))
def test_the_inner_solver_equals_scikit_learns_lasso(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(40, 15)) + rng.normal(size=(40, 1)), rng.normal(size=40)
    start = rng.normal(size=15) * rng.integers(2, size=15)
    found = sparse_maximum(x.T @ x, x.T @ (y - x @ start), start, np.full(15, 4.0))
    expected = Lasso(0.1, fit_intercept=False, tol=1e-13, max_iter=10**5).fit(x, y).coef_
    np.testing.assert_allclose(found, expected, atol=1e-8)
    np.testing.assert_array_equal(found == 0, expected == 0)


@pytest.mark.parametrize("baseline", ["weibull", "lognormal", "gamma"])
def test_derivatives_in_precision_units_match_finite_differences(baseline):
    data, columns = with_noise(80, 0)
    model = cm.CureModel("z1", columns, baseline=baseline).fit(data, **OUTCOME)
    surface = build_surface(problem_of(model._fitted, model._fitted.sample(data)))
    units, point = InPrecisionUnits(surface, 3), first_point(surface, 0.8) + 0.2
    pairs = [(units.expand(point + h), units.expand(point - h)) for h in 1e-5 * np.eye(len(point))]
    here = units.expand(point)
    slopes = [(up.value - down.value) / 2e-5 for up, down in pairs]
    bends = [(down.gradient - up.gradient) / 2e-5 for up, down in pairs]
    np.testing.assert_allclose(here.gradient, slopes, atol=1e-4)
    np.testing.assert_allclose(here.information, bends, atol=1e-2)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ties": "breslow", "learner": "probit"},
        {"tail": "exponential", "structure": "promotion", "learner": "cloglog"},
        {"baseline": "weibull", "shape": "sex"},
        {"baseline": "spline", "structure": "none"},
        {"baseline": "gompertz", "structure": cm.Transformation(0.5)},
        {"structure": "none"},
    ],
    ids=str,
)
def test_a_vanishing_penalty_gives_the_plain_fit(options):
    data = cm.datasets.load_colon().rename(columns={"years": "time", "relapse": "event"})
    columns = ["treatment", "age", "over_4_nodes"]
    options = {"tail": "zero"} | options
    plain = cm.CureModel(columns, columns, **options).fit(data, **OUTCOME)
    penalty = cm.Penalty("elasticnet", 1e-10, 1e-10)
    model = cm.CureModel(columns, columns, penalty=penalty, **options).fit(data, **OUTCOME)
    assert model.converged_
    assert model.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=1e-5)
    np.testing.assert_allclose(
        model.coefficients_["estimate"], plain.coefficients_["estimate"], atol=1e-4
    )


@pytest.mark.parametrize(("mix", "strength"), [(1, 0.06), (0.5, 0.12), (0, 0.5)])
@pytest.mark.filterwarnings("ignore:.*boundary.*log.shape")
@pytest.mark.parametrize(
    ("baseline", "special"),
    [
        ("weibull", None),
        ("gompertz", "entry"),
        ("weibull", "upper"),
        ("weibull", "expected_hazard"),
    ],
)
def test_wide_fits_meet_the_conditions_for_an_optimum(mix, strength, baseline, special):
    data, columns = with_noise(70, 105)
    data["entry"], data["expected_hazard"] = (
        data["time"] / 4 * (data["x0"] > 0) * (data["x1"] > 0),
        0.01,
    )
    data["upper"] = (data["time"] + 0.3).where(data["event"] == 1)
    data["count"] = 1 + np.arange(70) % 3
    outcome = {**OUTCOME, "weights": "count", **({special: special} if special else {})}
    penalty = cm.Penalty(mix, strength, strength, unpenalised="z2")
    model = cm.CureModel(columns, columns, baseline=baseline, penalty=penalty).fit(data, **outcome)
    problem, curves = (
        problem_of(model._fitted, model._fitted.sample(data)),
        model._fitted.fit.curves,
    )
    shape = np.exp(curves.latency.coefficients[1][0]) if baseline == "weibull" else 1.0

    def mean_log_likelihood(part, step):
        slopes = list(curves.slopes)
        slopes[part] = slopes[part] + step
        rows = curves.with_slopes(slopes).log_likelihoods(problem.covariates, problem.outcome)
        return np.average(rows, weights=data["count"])

    for part, unit in enumerate((1.0, shape)):
        slopes, force = curves.slopes[part] * unit, strength * (np.array(columns) != "z2")
        steps = 1e-6 * np.eye(len(columns)) / unit
        pull = np.array(
            [mean_log_likelihood(part, h) - mean_log_likelihood(part, -h) for h in steps]
        )
        pull = pull / 2e-6 - force * (1 - mix) * slopes
        kept = slopes != 0
        assert kept.sum() > 1
        assert kept.all() == (mix == 0)
        np.testing.assert_allclose(pull[kept], (mix * force * np.sign(slopes))[kept], atol=1e-5)
        assert (np.abs(pull[~kept]) <= mix * strength + 1e-6).all()


@pytest.mark.parametrize("rows", [90, 200])
def test_a_ridge_on_many_columns_equals_scikit_survivals(rows):
    cox = pytest.importorskip("sksurv.linear_model").CoxPHSurvivalAnalysis
    x, y = standardised(*with_noise(rows, 110))
    expected = cox(alpha=0.05 * rows * (x.columns != "z1"), tol=1e-13).fit(x, y).coef_
    penalty = cm.Penalty("ridge", latency=0.05, unpenalised="z1")
    model = cm.CureModel(structure="none", ties="breslow", penalty=penalty).fit(x, y)
    np.testing.assert_allclose(model.coefficients_["estimate"], expected, atol=1e-4)


def test_a_lasso_without_cure_equals_scikit_survivals():
    coxnet = pytest.importorskip("sksurv.linear_model").CoxnetSurvivalAnalysis
    x, y = standardised(*with_noise(120, 150))
    expected = coxnet(alphas=[0.1], l1_ratio=1.0, tol=1e-14).fit(x, y).coef_[:, 0]
    model = cm.CureModel(structure="none", ties="breslow", penalty=cm.Penalty(latency=0.1))
    found = model.fit(x, y).coefficients_["estimate"]
    assert 3 < np.count_nonzero(found) < 50
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_refit_keeps_the_strengths_and_the_tail():
    data = cm.simulate(1, 500, 2)
    model = cm.CureModel("z1 + z2", "z1 + z2", penalty="lasso", tail="exponential").fit(
        data, **OUTCOME
    )
    problem = problem_of(model._fitted, model._fitted.sample(data))
    again = refit(model._fitted, problem.take(np.arange(300)))
    assert again.settings == model._fitted.fit.settings
    assert again.curves.latency.tail == model.tail_ == "exponential"
    same = refit(model._fitted, problem).curves.parameters
    np.testing.assert_allclose(same, model._fitted.fit.curves.parameters, atol=1e-6)

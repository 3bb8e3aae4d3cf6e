from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from curemix import Censoring, InputError, Scenario, simulate
from curemix.workflows.scenarios import SCENARIOS

PLAN = Scenario(
    covariates=lambda rng, n: pd.DataFrame({"arm": rng.integers(2, size=n)}),
    uncured=lambda z: 0.7 - 0.2 * z["arm"],
    rate=lambda z: 0.5,
    censoring=Censoring(accrual=2, follow_up=3),
)


@pytest.mark.parametrize(
    ("scenario", "cured", "censored"),
    [(1, 0.48, 0.65), (2, 0.48, 0.56), (3, 0.64, 0.79), (4, 0.60, 0.71)],
)
def test_shares_cured_and_censored(scenario, cured, censored):
    data = simulate(scenario, 100_000)
    assert 1 - data.true_uncured.mean() == pytest.approx(cured, abs=0.01)
    assert 1 - data.event.mean() == pytest.approx(censored, abs=0.01)


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_truth_describes_the_data(name):
    data = simulate(name, 20_000, random_state=1)
    assert data.notna().all(axis=None)
    assert (data.time > 0).all()
    assert (data.event <= data.true_uncured).all()
    # Events less cumulative hazard is a martingale, for the uncured and for everybody.
    uncured = data[data.true_uncured == 1]
    for rows, survival in [(uncured, "true_survival_uncured"), (data, "true_survival")]:
        residual = rows.event + np.log(rows[survival])
        assert abs(residual.mean()) < 4 * residual.sem()
    for formula in (SCENARIOS[name].incidence, SCENARIOS[name].latency):
        assert set(formula.split(" + ")) <= set(data.filter(regex=r"^z\d+$"))


def test_the_formulas_are_the_papers():
    ones = pd.DataFrame({f"z{k}": [1.0] for k in range(1, 11)})
    # At z = 1 the polynomial terms of scenario 3 add up to 1.4 before its constant.
    index = 1.4 - 1.3 * np.sin(1) + 3.7 * np.cos(1) - 1.5 * np.e
    for name, pi, rate in [
        ("1", 1 / (1 + np.exp(7.7)), np.exp(1.5)),
        ("2", 1 / (1 + np.exp(14.7)), np.exp(1.5)),
        ("3", np.exp(-np.exp(index - 1.2)), np.exp(1.3)),
        ("4", np.exp(-np.exp(index - 2.4)), np.exp(1.5)),
        ("2-aft", 1 / (1 + np.exp(14.7)), 0.5 * np.exp(1.5)),
        ("4-aft", np.exp(-np.exp(index - 2.4)), 0.2 * np.exp(1.5)),
    ]:
        np.testing.assert_allclose(SCENARIOS[name].uncured(ones), pi)
        np.testing.assert_allclose(SCENARIOS[name].rate(ones), rate)


def test_the_covariates_are_the_papers():
    lags = np.abs(np.subtract.outer(range(10), range(10)))
    np.testing.assert_allclose(simulate(3, 50_000).iloc[:, :10].cov(), 0.8**lags, atol=0.03)
    means = simulate(4, 50_000).iloc[:, :10].mean()
    np.testing.assert_allclose(means, [0.5, 0.3, 0.5, 0.7, *[0] * 6], atol=0.02)


def test_a_seed_fixes_the_data():
    pd.testing.assert_frame_equal(simulate(2, 50, 7), simulate("2", 50, 7))
    assert not simulate(2, 50, 7).equals(simulate(2, 50, 8))


def test_accrual_follow_up_and_dropout():
    times = Censoring(accrual=2, follow_up=3, dropout=0.1)(np.random.default_rng(0), 20_000)
    test = stats.kstest(times, lambda t: 1 - np.exp(-0.1 * t) * np.clip((5 - t) / 2, 0, 1))
    assert test.pvalue > 0.01


def test_longer_follow_up_sees_more_of_the_same_subjects():
    short = simulate(PLAN, 2_000)
    long = simulate(replace(PLAN, censoring=Censoring(accrual=2, follow_up=6)), 2_000)
    seen = short.event == 1
    assert long.event.sum() > seen.sum()
    pd.testing.assert_frame_equal(short[seen], long[seen])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simulate("treshold"), "Did you mean 'threshold'"),
        (lambda: simulate(5), "no scenario '5'"),
        (lambda: simulate(n=0), "n must be a whole number"),
        (lambda: simulate(n=10**10), "20,000,000 at most"),
        (lambda: simulate(random_state=-1), "random_state"),
        (lambda: Censoring(accrual=-1), "accrual"),
        (lambda: Censoring(dropout=0.1), "Nobody is followed"),
        (lambda: replace(PLAN, shape=0), "shape"),
        (lambda: replace(PLAN, uncured=0.5), "uncured must be a function"),
        (lambda: simulate(replace(PLAN, uncured=lambda z: 1.2)), "from 0 to 1, but gave 1.2"),
        (lambda: simulate(replace(PLAN, rate=lambda z: [1, 2])), "one for each of 900 rows"),
        (lambda: simulate(replace(PLAN, covariates=lambda rng, n: [1])), "DataFrame"),
        (
            lambda: simulate(
                replace(PLAN, covariates=lambda rng, n: PLAN.covariates(rng, n).assign(time=1))
            ),
            "Rename the covariate 'time'",
        ),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()

"""Many rare levels have a variance of their own, and so do not shrink the other slopes."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import curemix as cm
from curemix.learners import GaussianProcess, Linear, Spline, Terms


def loans(spread):
    rng = np.random.default_rng(0)
    dealer, x = rng.integers(100, size=2000), rng.normal(size=2000)
    uncured = expit(0.8 * x + rng.normal(0, spread, 100)[dealer])
    time = np.where(rng.random(2000) < uncured, rng.weibull(1.5, 2000), np.inf)
    seen = np.minimum(time, rng.uniform(3, 8, 2000))
    return pd.DataFrame({"dealer": dealer, "x": x, "time": seen, "event": seen == time}), uncured


def error(formula, learner, spread):
    data, uncured = loans(spread)
    model = cm.CureModel(formula, "1", learner=learner).fit(data, time="time", event="event")
    return np.sqrt(np.mean((1 - model.predict_cure(data) - uncured) ** 2))


@pytest.mark.parametrize("learner", [Linear(), Spline(), Terms(), GaussianProcess(length=1.0)])
def test_idle_levels_cost_little(learner):
    assert error("x + C(dealer)", learner, 0.0) < 0.02


def test_levels_that_matter_are_learned_with_or_without_other_columns():
    assert error("x + C(dealer)", Linear(), 1.5) < 0.5 * error("x", Linear(), 1.5)
    assert error("C(dealer)", Linear(), 1.5) < 0.75 * error("x", Linear(), 1.5)


def test_hazards_still_cross_beside_many_levels():
    rng = np.random.default_rng(0)
    web, dealer = rng.random(4000) < 0.5, rng.integers(200, size=4000)
    time = np.where(web, 8.0, 14.0) * rng.weibull(np.where(web, 0.8, 2.5))
    time[rng.random(4000) < 0.6] = np.inf
    seen = np.minimum(time, rng.uniform(12, 72, 4000))
    data = pd.DataFrame({"web": web, "dealer": dealer, "time": seen, "event": seen == time})
    model = cm.CureModel("1", "web + C(dealer)", latency_learner="spline")
    early = 1 - model.fit(data, time="time", event="event").predict_survival(data, [3]).iloc[:, 0]
    assert early[~web].mean() == pytest.approx(0.4 * -np.expm1(-((3 / 14) ** 2.5)), abs=0.007)
    assert early[web].mean() == pytest.approx(0.4 * -np.expm1(-((3 / 8) ** 0.8)), abs=0.02)
    assert early[web].std() < 0.03

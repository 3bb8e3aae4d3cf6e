"""The estimate, its interval and the verdict, when follow-up is short or the model is wrong."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from inference.trials import fitted, trial
from scipy import special

import curemix as cm
from curemix.fitting.problem import Hold
from curemix.fitting.search import solve
from curemix.models.fit import problem_of

COLON = cm.datasets.load_colon()
RELAPSE = {"time": "years", "event": "relapse"}
MODELS = [
    {},
    {"ties": "breslow"},
    {"baseline": "aft"},
    {"baseline": "spline"},
    {"structure": "promotion"},
    {"penalty": "lasso"},
    {"penalty": "ridge", "baseline": "spline"},
    {"learner": "spline"},
    {"learner": "tree", "training": "imputation"},
]


def with_stray(data):
    return data.assign(event=data["event"] | (data.index == data["time"].idxmax()))


@pytest.mark.parametrize("options", [{}, {"baseline": "spline"}, {"learner": "spline"}], ids=str)
def test_a_missing_interaction_does_not_pass_for_a_long_tail(options):
    model = fitted(cm.simulate(scenario=2, n=900, random_state=1), "z1 + z2", **options)
    assert model.cure_fraction_ == pytest.approx(0.47, abs=0.05)
    assert model.cure_interval_[0] < 0.47 < model.cure_interval_[1]


def test_hazards_that_cross_leave_a_clear_plateau_alone():
    rng, n = np.random.default_rng(0), 30_000
    x, g = rng.normal(size=n), rng.integers(0, 2, n)
    uncured = rng.random(n) < special.expit(x - 1.3)
    time = 20 * np.exp(-0.22 * np.minimum(x**2, 4)) * rng.weibull(np.where(g, 0.8, 2.6))
    time, leaves = np.where(uncured, time, np.inf), rng.integers(36, 84, n)
    columns = {"time": np.minimum(np.ceil(time), leaves), "event": time <= leaves, "x": x, "g": g}
    model = fitted(pd.DataFrame(columns), "x + g")
    assert model.cure_fraction_ == pytest.approx(1 - uncured.mean(), abs=0.01)
    assert model.cure_interval_[0] < 1 - uncured.mean() < model.cure_interval_[1]
    assert "long enough" in model.summary()
    apart = cm.CureModel("x + g", "x + strata(g)").fit(
        pd.DataFrame(columns), time="time", event="event"
    )
    assert cm.standardise(apart, pd.DataFrame(columns), "g").differences["lower"].iloc[0] < 0


@pytest.mark.parametrize("options", MODELS, ids=str)
def test_an_isolated_last_event_moves_nothing_and_is_named(options):
    data = trial(300, end=12)
    clean, stray = fitted(data, **options), fitted(with_stray(data), **options)
    assert stray.cure_fraction_ == pytest.approx(clean.cure_fraction_, abs=0.02)
    assert (stray.predict_cure(data) - clean.predict_cure(data)).abs().mean() < 0.04
    assert f"in row {data['time'].idxmax()}, is isolated" in stray.summary()
    assert "isolated" not in clean.summary()


@pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")
def test_with_no_plateau_late_events_are_no_strays():
    rng = np.random.default_rng(0)
    time, leaves = rng.exponential(5, 500), rng.exponential(1, 500)
    data = with_stray(pd.DataFrame({"time": np.minimum(time, leaves), "event": time < leaves}))
    default, zero = (fitted(data, "1", tail=tail) for tail in ("auto", "zero"))
    np.testing.assert_allclose(
        *(m.predict_survival(data[:1], [1, 2]) for m in (default, zero)), 0.01
    )
    assert "is isolated" in default.summary()


def test_a_held_fit_keeps_the_error_of_the_value_that_is_held(tmp_path):
    data = trial(300, end=12)
    clean, stray = fitted(data), fitted(with_stray(data))
    errors = (one.coefficients_["se"]["incidence"] for one in (stray, clean))
    np.testing.assert_allclose(*errors, rtol=0.2)
    spread = cm.bootstrap(stray, with_stray(data), n=60).cure_fractions.std()
    assert spread == pytest.approx(fitted(data, tail="zero")._fitted.fit.cure_fraction_se, rel=0.3)
    stray.save(tmp_path / "model")
    assert "The last event is isolated" in cm.load(tmp_path / "model").summary()


@pytest.mark.parametrize("baseline", ["cox", "weibull"])
def test_holding_at_the_maximum_changes_nothing(baseline):
    model = fitted(data := trial(), baseline=baseline, learner="probit")
    held = solve(
        replace(
            problem_of(model._fitted, model._fitted.sample(data)), hold=Hold(model.cure_fraction_)
        )
    )
    assert held.optimum.value == pytest.approx(model.log_likelihood_, abs=1e-6)
    np.testing.assert_allclose(
        held.curves.parameters, model._fitted.fit.curves.parameters, atol=1e-3
    )


def test_a_spline_ends_at_the_plateau_of_the_built_in_trial():
    cox, spline = (
        cm.CureModel("treatment", "treatment", baseline=one, tail="zero").fit(COLON, **RELAPSE)
        for one in ("cox", "spline")
    )
    assert spline.cure_fraction_ == pytest.approx(cox.cure_fraction_, abs=0.01)
    assert spline.tail_ == "zero"


def test_a_spline_meets_rstpm2_in_each_stage(shared):
    cases = json.loads((shared / "reference_extended.json").read_text())
    (values,) = (case["values"] for case in cases if case["id"] == "rstpm2_colondc_cure")
    data = pd.read_csv(shared / "colondc.csv")
    for stage, expected in values.items():
        rows = data if stage == "all" else data[data["stage"] == stage]
        model = cm.CureModel("1", "1", baseline="spline", tail="zero")
        model.fit(rows, time="fuyear", event="status", expected_hazard="bhazard")
        assert model.cure_fraction_ == pytest.approx(expected["cure_fraction"], abs=0.02)


def test_a_family_outside_the_range_says_so_first(shared):
    data = pd.read_csv(shared / "colondc.csv")
    model = cm.CureModel("age", "age", baseline="weibull", shape="age")
    model.fit(data, time="fuyear", event="status", expected_hazard="bhazard")
    assert "is outside" in str(model.summary()).splitlines()[1]
    assert model.cure_interval_[0] < 0.418 < model.cure_fraction_


def test_a_negligible_background_changes_no_verdict(shared):
    data = pd.read_csv(shared / "e1690.csv").assign(rate=1e-9)
    plain, relative = (
        fitted(data, "treatment", roles, baseline="lognormal")
        for roles in ({}, {"expected_hazard": "rate"})
    )
    np.testing.assert_allclose(relative.cure_interval_, plain.cure_interval_, atol=0.01)
    assert not cm.diagnose(plain, data).identified and not cm.diagnose(relative, data).identified


@pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")
@pytest.mark.parametrize("options", [{}, {"baseline": "weibull"}, {"learner": "tree"}], ids=str)
def test_short_follow_up_leads_with_the_range(options):
    data = trial(600, end=1.2)
    model = fitted(data, **options)
    assert "between 0.0% and" in (lead := str(model.summary()).splitlines()[1])
    assert "too short" in lead
    assert cm.bootstrap(model, data, n=10).cure_interval[0] == 0


def test_without_covariates_a_subjects_interval_is_the_cure_fractions():
    model = fitted(data := trial(2000, end=3), "1")
    limits = cm.intervals(model, data[:1])[["lower", "upper"]].iloc[0]
    np.testing.assert_allclose(limits, model.cure_interval_, atol=0.002)
    assert model.cure_interval_[0] < fitted(data, "1", tail="zero").cure_interval_[0] - 0.1
    narrower = cm.intervals(model, data[:1], level=0.5)["lower"].iloc[0]
    assert limits["lower"] < narrower < model.cure_fraction_


def test_the_subjects_limits_average_to_the_cure_fractions():
    model = fitted(data := trial(2000, end=3))
    limits = cm.standardise(model, data).estimates[["lower", "upper"]].iloc[0]
    np.testing.assert_allclose(limits, model.cure_interval_, atol=0.005)


@pytest.mark.parametrize("latency", ["arm", "1"])
def test_a_treatment_that_only_delays_is_not_called_curative(latency):
    called = naive = 0
    for seed in range(20):
        data = trial(2000, seed, end=100).assign(arm=np.arange(2000) % 2)
        time = data["time"] * np.where(data["arm"], 2.0, 1.0)
        data = data.assign(time=np.minimum(time, 4), event=data["event"] & (time < 4))
        model = cm.CureModel("arm", latency).fit(data, time="time", event="event")
        called += cm.standardise(model, data, "arm").differences["lower"].iloc[0] > 0
        model.set_params(tail="zero").fit(data, time="time", event="event")
        naive += cm.standardise(model, data, "arm").differences["lower"].iloc[0] > 0
    assert called <= 2 and naive >= 10


def test_a_treatment_that_cures_is_seen_with_long_follow_up():
    model = fitted(data := trial(1000))
    assert cm.standardise(model, data, "arm").differences["lower"].iloc[0] > 0

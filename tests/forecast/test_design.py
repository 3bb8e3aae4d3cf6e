"""A trial's power, against R's survdiff and against trials simulated subject by subject."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

import curemix as cm

TRIAL = {"cure": (0.4, 0.52), "median": 1.2, "accrual": 3, "follow_up": 2}


def test_power_and_events_are_those_of_survdiff(shared):
    cases = json.loads((shared / "reference_extended.json").read_text())
    for case in next(one for one in cases if one["id"] == "survdiff_power")["values"]:
        power, events = case.pop("power"), case.pop("events")
        plan = cm.design(**case)
        assert plan.power == pytest.approx(power, abs=0.015)
        assert plan.events == pytest.approx(events, rel=0.002)


def test_with_no_cure_the_size_is_schoenfeld_s():
    plan = cm.design(cure=0, median=1, hazard_ratio=0.8, accrual=2, follow_up=1, power=0.9)
    needed = 4 * (stats.norm.ppf([0.975, 0.9]).sum() / np.log(0.8)) ** 2
    assert plan.events == pytest.approx(needed, rel=0.03)
    assert 0.9 <= plan.power < 0.91


@pytest.mark.parametrize("n", [60, 100_000])
def test_with_no_effect_the_power_is_the_level(n):
    plan = cm.design(**TRIAL | {"cure": 0.4}, n=n, ratio=2, alpha=0.1, dropout=0.05)
    assert_allclose([plan.power, plan.landmark_power], 0.1, atol=0.02)


def test_a_delay_unequal_arms_and_dropout_agree_with_simulated_subjects():
    latency, rng, z, events = stats.lognorm(0.8, scale=1.5), np.random.default_rng(0), [], []
    arm, parting = np.repeat([0, 1], [100, 200]), 0.3 + 0.7 * latency.sf(1)
    for _ in range(500):
        level, seen = rng.random(300), np.minimum(rng.uniform(3, 5, 300), rng.exponential(10, 300))
        later = ((level - 0.42).clip(0) / (parting - 0.42)) ** (1 / 0.7) * latency.sf(1)
        time = latency.isf(
            np.where((arm == 1) & (level < parting), later, (level - 0.3).clip(0) / 0.7)
        )
        time, event = np.minimum(time, seen), time <= seen
        curves = [SurvfuncRight(time[arm == k], event[arm == k]) for k in (0, 1)]
        z.append([np.sqrt(survdiff(time, event, arm)[0])])
        for at in (3, 5):
            last = [
                (
                    one.surv_prob[one.surv_times <= at][-1],
                    one.surv_prob_se[one.surv_times <= at][-1],
                )
                for one in curves
            ]
            z[-1].append((last[1][0] - last[0][0]) / np.hypot(last[0][1], last[1][1]))
        events.append(event.sum())
    plan = cm.design(
        cure=(0.3, 0.42),
        latency=latency,
        hazard_ratio=0.7,
        delay=1,
        ratio=2,
        dropout=0.1,
        accrual=2,
        follow_up=3,
        n=300,
    )
    powers = [plan.power, plan.landmark_power, plan.cure_power]
    assert_allclose(powers, (np.abs(z) > 1.96).mean(axis=0), atol=0.05)
    assert plan.events == pytest.approx(np.mean(events), rel=0.01)


def test_the_events_by_a_date():
    row = cm.design(**TRIAL, n=600).timeline([1.5]).iloc[0]
    rate = np.log(2) / 1.2
    uncured = 100 * (1.5 + np.expm1(-1.5 * rate) / rate)
    assert_allclose(row, [300, 1.08 * uncured, 0.6 * uncured, 0.48 * uncured], rtol=1e-4)


def test_the_follow_up_that_it_asks_for_identifies_the_cure_fractions():
    plan, rng = cm.design(**TRIAL, n=600), np.random.default_rng(1)
    assert plan.identification["identified"][2] < 0.2
    assert 5 < plan.follow_up_needed < 12
    identified = []
    for _ in range(10):
        arm, seen = np.arange(600) % 2, plan.follow_up_needed + rng.uniform(0, 3, 600)
        time = np.where(rng.random(600) < 0.4 + 0.12 * arm, np.inf, rng.exponential(1.73, 600))
        rows = pd.DataFrame({"time": np.minimum(time, seen), "event": time <= seen})
        fits = [
            cm.CureModel("1", "1").fit(rows[arm == k], time="time", event="event") for k in (0, 1)
        ]
        identified.append(all("long enough" in str(one.summary()) for one in fits))
    assert sum(identified) >= 7


def test_assumptions_come_from_a_fitted_model():
    trial = cm.datasets.load_colon()
    model = cm.CureModel("treatment", "1", baseline="exponential", tail="family")
    model.fit(trial, time="years", event="relapse")
    arms, times = ["observation", "levamisole+5FU"], {"accrual": 2, "follow_up": 3, "n": 300}
    cures = model.predict_cure(pd.DataFrame({"treatment": arms})).tolist()
    median = np.log(2) / model.family_parameters_["estimate"]["rate"]
    fitted = cm.design(model=model, data=trial, treatment="treatment", values=arms, **times)
    stated = cm.design(cure=cures, median=median, **times)
    assert fitted.power == pytest.approx(stated.power, abs=0.015)
    assert fitted.events == pytest.approx(stated.events, rel=1e-3)
    with pytest.raises(cm.InputError, match="Choose two of"):
        cm.design(model=model, data=trial, treatment="treatment", **times)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cure": 0.4, "power": 0.8}, "No trial of up to 10,000,000 subjects"),
        ({"power": 0.01}, "above alpha"),
        ({"power": 90}, "power must lie between 0 and 1"),
        ({"power": 0.8, "n": 100}, "either n="),
        ({"n": 100, "cure": (40, 52)}, "fractions from 0"),
        ({"n": 100, "delay": 9}, "Shorten the delay"),
        ({"n": 100, "landmark": 6}, "after the trial ends"),
        ({"n": 100, "latency": stats.expon()}, "in one way"),
        ({"n": 100, "median": None, "latency": stats.norm()}, "positive times"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(cm.InputError, match=message):
        cm.design(**TRIAL | options)

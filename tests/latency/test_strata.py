"""A baseline for each level of a column."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special

import curemix as cm

OUTCOME = {"time": "time", "event": "event"}


def centres(n, seed=0):
    rng = np.random.default_rng(seed)
    centre, (x, z) = rng.integers(3, size=n), rng.normal(size=(2, n))
    shape, scale = np.array([[0.9, 1.5, 4.0], [0.3, 1.0, 2.0]])[:, centre]
    onset = scale * (rng.exponential(size=n) * np.exp(-0.7 * z)) ** (1 / shape)
    onset[rng.random(n) > special.expit(0.5 + x)] = np.inf
    end = rng.uniform(0.5, 14, n)
    rows = {"centre": np.array(["a", "b", "c"])[centre], "x": x, "z": z}
    return pd.DataFrame(rows).assign(time=np.minimum(onset, end), event=onset <= end)


def test_laser_strata_match_coxph(shared):
    cases = json.loads((shared / "reference_extended.json").read_text())
    case = next(one for one in cases if one["id"] == "coxph_retinopathy_strata")
    model = cm.CureModel("1", "treated + risk + strata(laser)", structure="none", ties="breslow")
    model.fit(pd.read_csv(shared / case["data"]), time="months", event="blind")
    for ours, theirs in (("estimate", "estimates"), ("se", "se")):
        np.testing.assert_allclose(model.coefficients_[ours], [*case[theirs].values()], atol=1e-5)


@pytest.mark.parametrize("tail", ["zero", "exponential"])
def test_strata_that_share_nothing_are_separate_fits(tail):
    rows, times = centres(90), [0.3, 1.0, 2.0]
    both = cm.CureModel("centre", "strata(centre)", tail=tail).fit(rows, **OUTCOME)
    new, total = pd.DataFrame({"centre": ["c", "a", "b"]}), 0.0
    for k, centre in enumerate(new["centre"]):
        own = cm.CureModel("1", "1", tail=tail).fit(rows[rows["centre"] == centre], **OUTCOME)
        total += own.log_likelihood_
        for ask in (
            lambda one: one.predict_survival(new, times),
            lambda one: one.predict_restricted_mean(new, 5.0),
            lambda one: one.predict_quantile(new, 0.3),
            lambda one: cm.intervals(one, new, "survival", times[1]),
        ):
            np.testing.assert_allclose(np.array(ask(both))[k], np.array(ask(own))[k], atol=1e-4)
    assert both.log_likelihood_ == pytest.approx(total)


@pytest.mark.parametrize("options", [{}, {"penalty": "lasso"}, {"learner": "spline"}], ids=str)
def test_the_truth_is_recovered_and_saved(options, tmp_path):
    model = cm.CureModel("x", "z + strata(centre)", random_state=0, **options)
    model.fit(centres(1500), **OUTCOME).save(tmp_path / "model")
    assert model.coefficients_.loc[("latency", "z"), "estimate"] == pytest.approx(0.7, abs=0.1)
    new = pd.DataFrame({"centre": ["c", "b", "a", None], "x": 0.0, "z": 0.0})
    found = model.predict_survival(new, [1.0], uncured=True)
    expected = np.exp(-np.array([0.5**4, 1, (1 / 0.3) ** 0.9, np.nan]))
    np.testing.assert_allclose(found.iloc[:, 0], expected, atol=0.06)
    opened = cm.load(tmp_path / "model")
    pd.testing.assert_frame_equal(opened.predict_survival(new, [1.0], uncured=True), found)
    assert "Each of the 3 levels of 'centre' has its own baseline." in str(opened.summary())


def test_a_stratum_with_no_event_adds_nothing_and_cannot_show_cure():
    rows = centres(200)
    more = pd.concat([rows, rows[:9].assign(centre="ab", event=False)], ignore_index=True)
    one, other = (
        cm.CureModel("1", "z + strata(centre)", structure="none").fit(table, **OUTCOME)
        for table in (rows, more)
    )
    pd.testing.assert_frame_equal(other.coefficients_, one.coefficients_, atol=1e-5)
    with pytest.raises(cm.InputError, match="no event in 'ab'"):
        cm.CureModel("x", "z + strata(centre)").fit(more, **OUTCOME)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": "weibull"}, "'weibull' does not take strata.*shape="),
        ({"baseline": "aft"}, "'aft' does not take strata"),
        ({"shape": "z"}, "no shape"),
        ({"latency": "z * strata(centre)"}, "a term of its own"),
        ({"latency": "strata(centre, x)"}, "takes one column"),
        ({"latency": "centre + strata(centre)"}, "no hazard ratio as well"),
        ({"incidence": "strata(centre)"}, "strata"),
    ],
)
def test_what_strata_cannot_do_is_named(options, message):
    model = cm.CureModel(**{"incidence": "x", "latency": "z + strata(centre)", **options})
    with pytest.raises(cm.InputError, match=message):
        model.fit(centres(60), **OUTCOME)

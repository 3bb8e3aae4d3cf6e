"""The posterior of the tail, against the row likelihood and known truths."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from inference.trials import fitted, trial
from scipy import stats

import curemix as cm
from curemix.data.nonparametric import kaplan_meier
from curemix.data.sample import gather
from curemix.tail.actuarial import group
from curemix.tail.follow_up import Cohort, FollowUp, Verdict


def outcome_of(data, **roles):
    return gather(data, [], **{"time": "time", "event": "event", **roles}, trust="all").outcome


def follow_up(data, **roles):
    return FollowUp((Cohort(group(outcome_of(data, **roles))),))


def allows(found, cure):
    return found.limits()[0] <= cure <= found.limits()[1]


def is_long_enough(found):
    return Verdict(found.estimate(), found.limits(), found, True).identified


def test_the_table_on_tied_times_is_kaplan_meier():
    data = trial(500).assign(time=lambda rows: np.ceil(rows["time"]))
    table, curve = group(outcome_of(data)), kaplan_meier(outcome_of(data))
    np.testing.assert_allclose(table.actuarial.survival[1:], curve.at(table.edges[1:] * table.end))
    greenwood = (curve.events / curve.at_risk / (curve.at_risk - curve.events)).sum()
    assert table.actuarial.variance[-1] == pytest.approx(greenwood)


def test_the_curves_pass_through_the_plateau_and_have_their_families_form():
    found = follow_up(trial(500, end=3))
    curves, times = found.tails[0].fitted[0], np.array([0.3, 1.0, 4.0])
    with np.errstate(all="ignore"):
        survival = np.exp(-curves.cumulative_hazard(times))
    np.testing.assert_allclose(survival[:, 1], found.plateau, atol=1e-6)
    for kappa, family in ((1e-6, stats.fisk), (1.0, stats.weibull_min)):
        k = np.flatnonzero(curves.kappa == kappa)[20]
        shape, uncured = curves.shape[k, 0], curves.uncured[k, 0]
        latency = family(shape, scale=np.exp(-curves.log_z_at_end[k, 0] / shape))
        np.testing.assert_allclose(survival[k], 1 - uncured * latency.cdf(times), atol=1e-5)


def test_with_no_weights_the_likelihood_is_that_of_the_rows(monkeypatch):
    monkeypatch.setattr("curemix.tail.posterior.TAIL_MISFIT_SD", 0.0)
    monkeypatch.setattr("curemix.tail.posterior.TAIL_EARLY_SHARE", 1e-9)
    data = trial(500, end=3).assign(time=lambda rows: np.ceil(rows["time"] * 2) / 2)
    table = replace(group(outcome_of(data)), is_rounded=False)
    (tail,) = FollowUp((Cohort(table),)).tails
    curves, _, values, levels, _ = tail.fitted
    time, end = data["time"].to_numpy(), table.edges[tail.last] * table.end
    with np.errstate(all="ignore"):
        before, after = (
            np.exp(-levels[:, None] * curves.cumulative_hazard(one / end))
            for one in (time - 0.5, time)
        )
        by_row = np.log(np.where(data["event"], before - after, after)).sum(axis=1)
    best = np.argsort(-values)[:200]
    np.testing.assert_allclose(values[best], by_row[best], atol=1e-6)


def test_the_range_holds_the_truth_where_kaplan_meier_does_not():
    limits = [follow_up(trial(1500, seed, end=2.2)) for seed in range(40)]
    truth = 1 - trial(200_000, end=100)["event"].mean()
    assert sum(allows(one, truth) for one in limits) >= 37
    assert sum(one.plateau - 1.96 * one.error < truth for one in limits) <= 4
    assert not any(is_long_enough(one) for one in limits)


def test_with_nobody_cured_it_reaches_zero():
    lowers = [follow_up(trial(800, seed, end=2, cured=1e-9)).limits()[0] for seed in range(20)]
    assert lowers.count(0) >= 18


def test_it_does_not_depend_on_the_unit_the_order_or_how_rows_are_counted():
    data = trial(300, end=3).assign(count=np.arange(300) % 3 + 1)
    expected = follow_up(data, weights="count").limits()
    repeated = data.loc[data.index.repeat(data["count"])]
    for same in (repeated, repeated[::-1], repeated.assign(time=repeated["time"] * 365.25)):
        np.testing.assert_allclose(follow_up(same).limits(), expected, atol=1e-6)
    tiny = follow_up(repeated.assign(rate=1e-9), expected_hazard="rate")
    np.testing.assert_allclose(tiny.limits(), expected, atol=1e-4)


@pytest.mark.parametrize("role", ["entry", "upper", "expected_hazard"])
def test_every_kind_of_outcome_shows_the_same_plateau(role):
    rng, data = np.random.default_rng(0), trial(6000, end=12)
    time, truth = data["time"], 1 - data["event"].mean()
    rate, visit = rng.uniform(0.01, 0.15, len(data)), rng.uniform(0.2, 0.6, len(data))
    death, lower = rng.exponential(1 / rate), time // visit * visit
    rows = {
        "entry": data.assign(extra=np.maximum(rng.uniform(-1, 2, len(data)), 0)).query(
            "extra < time"
        ),
        "upper": data.assign(time=lower, extra=(lower + visit)[data["event"]]),
        "expected_hazard": data.assign(
            time=np.minimum(time, death), event=data["event"] | (death < time), extra=rate
        ),
    }[role]
    found = follow_up(rows, **{role: "extra"})
    assert found.plateau == pytest.approx(truth, abs=0.025)
    assert allows(found, truth) and is_long_enough(found)


def test_censoring_that_depends_on_risk_is_allowed_for():
    rng = np.random.default_rng(0)
    new = rng.integers(2, size=20_000)
    time = np.where(rng.random(20_000) < np.where(new, 0.7, 0.2), rng.exponential(size=20_000), 99)
    leaves = np.where(new, rng.uniform(0, 1.5, 20_000), rng.uniform(6, 10, 20_000))
    data = pd.DataFrame({"time": np.minimum(time, leaves), "event": time < leaves, "new": new})
    assert not allows(follow_up(data), 0.55)
    for baseline in ("cox", "weibull", "spline"):
        model = fitted(data, "new", baseline=baseline).set_params(latency="1")
        model.fit(data, time="time", event="event")
        assert model.cure_fraction_ == pytest.approx(0.55, abs=0.02)
        assert allows(model._fitted.fit.follow_up, 0.55)
        assert "the estimate agrees" in model.summary()


def inspected_once(rows, shapes):
    """55% are cured. The new rows have more risk, and these beta shapes for their one visit."""
    rng = np.random.default_rng(0)
    new = rng.integers(2, size=rows)
    time = np.where(rng.random(rows) < np.where(new, 0.7, 0.2), rng.exponential(size=rows), 99)
    seen = np.where(new, 10 * rng.beta(*shapes, rows), 10 * rng.beta(3, 1, rows)).round(1) + 0.1
    failed = time < seen
    return pd.DataFrame(
        {"time": seen * ~failed, "upper": np.where(failed, seen, np.nan), "new": new}
    )


@pytest.mark.parametrize("baseline", ["cox", "weibull", "spline"])
def test_visits_that_depend_on_risk_are_allowed_for(baseline):
    data = inspected_once(6000, (1, 4))
    assert abs(follow_up(data, event=None, upper="upper").plateau - 0.55) > 0.05
    model = cm.CureModel("new", "1", baseline=baseline).fit(data, time="time", upper="upper")
    # With one visit a subject, a flexible baseline ends a little low.
    assert model._fitted.follow_up.plateau == pytest.approx(0.55, abs=0.025)
    assert model.cure_interval_[0] < 0.55 < model.cure_interval_[1] + 0.02


def test_the_order_of_many_rows_with_tied_times_does_not_move_the_estimate():
    data = inspected_once(6000, (1, 4))
    first, second = (
        cm.CureModel("new", "1").fit(rows, time="time", upper="upper").cure_fraction_
        for rows in (data, data.sample(frac=1, random_state=0))
    )
    assert first == pytest.approx(second, abs=1e-4)


def test_visits_are_allowed_for_when_nearly_all_events_fall_in_the_first_cell():
    rng = np.random.default_rng(2)
    x = rng.normal(size=10_000)
    cured = rng.random(10_000) < stats.logistic.sf(0.2 + 1.2 * x)
    seen = (rng.uniform(0.3, 6, 10_000) * np.exp(-0.7 * x)).round(1) + 0.1
    failed = ~cured & (rng.exponential(np.exp(-0.4 * x)) < seen)
    data = pd.DataFrame({"time": seen * ~failed, "upper": np.where(failed, seen, np.nan), "x": x})
    plain = follow_up(data, event=None, upper="upper")
    assert plain.each[0].landmark < 0 and plain.plateau > cured.mean() + 0.05
    model = cm.CureModel("x", "x").fit(data, time="time", upper="upper")
    assert model._fitted.follow_up.plateau == pytest.approx(cured.mean(), abs=0.04)


def test_visits_that_do_not_depend_on_risk_leave_the_range_alone():
    data = inspected_once(6000, (3, 1))
    model = cm.CureModel("new", "1", baseline="weibull").fit(data, time="time", upper="upper")
    assert model._fitted.follow_up.limits() == follow_up(data, event=None, upper="upper").limits()


def test_a_last_year_that_was_not_followed_is_no_plateau():
    rng = np.random.default_rng(0)
    time = np.where(rng.random(3000) < 0.5, rng.exponential(8, 3000), np.inf)
    found = follow_up(pd.DataFrame({"time": np.floor(np.minimum(time, 10)), "event": time <= 10}))
    assert allows(found, 0.5) and not is_long_enough(found)


@pytest.mark.parametrize("thinned", [True, False], ids=["events", "censored"])
def test_the_plateaus_error_under_sampling_weights_is_its_spread(thinned):
    found = []
    for seed in range(150):
        data, rng = trial(3000, seed, end=12), np.random.default_rng([seed, 1])
        chance = np.where(data["event"] == thinned, 0.15, 1.0)
        kept = data.assign(weight=1 / chance)[rng.random(3000) < chance]
        found.append(follow_up(kept, sampling_weights="weight"))
    spread = np.std([one.plateau for one in found])
    assert np.mean([one.error for one in found]) == pytest.approx(spread, rel=0.15)
    assert np.mean([is_long_enough(one) for one in found[:30]]) > 0.8


def test_visits_that_find_events_to_the_end_show_no_cure():
    """Nobody has the event before the first visit, so no interval ends anywhere near it."""
    rng = np.random.default_rng(0)
    onset = 1.1 + rng.exponential(6, 400) * np.where(rng.random(400) < 0.1, 0.05, 1)
    visits = np.arange(1, 6) + rng.uniform(-0.1, 0.1, (400, 5))
    passed, rows = (visits < onset[:, None]).sum(axis=1), np.arange(400)
    upper = np.where(passed < 5, visits[rows, np.minimum(passed, 4)], np.nan)
    data = pd.DataFrame({"time": visits[rows, passed - 1], "upper": upper, "event": passed < 5})
    assert follow_up(data, upper="upper").limits()[0] < 0.1

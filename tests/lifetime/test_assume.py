"""Assumptions are curves: each is checked against exponentials, worked by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate

import curemix as cm

pytestmark = pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")

ARMS = pd.DataFrame({"arm": ["control", "new"]})
TIMES = np.array([1.0, 5.0, 7.3, 10.0, 25.0])
RATIOS = {"B": (1.3, 0.97, 1.74)}


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    arm = np.arange(600) % 2
    time = rng.exponential(np.where(arm, 12, 7))
    return pd.DataFrame(
        {"arm": ARMS["arm"].to_numpy()[arm], "years": time.clip(max=4), "died": time < 4}
    )


@pytest.fixture(scope="module")
def model(trial):
    plain = cm.CureModel(latency="arm", baseline="exponential", structure="none", tail="family")
    return plain.fit(trial, time="years", event="died")


@pytest.fixture(scope="module")
def rates(trial):
    sums = trial.groupby("arm")[["died", "years"]].sum()
    return (sums["died"] / sums["years"]).to_numpy()


def test_waning_moves_the_hazard_in_a_straight_line(model, rates):
    def hazard(t):
        return np.interp(t, [5, 10], rates[::-1])

    waned = cm.assume(model, "arm", waning=(5, 10))
    control, new = waned.predict_survival(ARMS, TIMES).to_numpy()
    areas = [integrate.quad(hazard, 0, t, points=[5, 10])[0] for t in TIMES]
    assert np.allclose(control, np.exp(-rates[0] * TIMES))
    assert np.allclose(new, np.exp(-np.array(areas)), atol=1e-6)
    assert np.allclose(waned.predict_hazard(ARMS, [2, 12]), [[rates[0]] * 2, rates[::-1]], 1e-4)


def test_life_years_with_waning_is_a_short_way_to_write_it(model, trial):
    short = cm.life_years(model, trial, "arm", horizon=30, waning=(5, 10), cure_time=20)
    waned = cm.assume(model, "arm", waning=(5, 10), cure_time=20)
    long = cm.life_years(waned, trial, "arm", horizon=30)
    pd.testing.assert_frame_equal(short.differences, long.differences)


def test_each_arm_has_its_own_cure_time(model, rates):
    cured = cm.assume(model, "arm", cure_time={"new": 6})
    expected = np.exp(-rates[:, None] * np.minimum(TIMES, [[np.inf], [6]]))
    assert np.allclose(cured.predict_survival(ARMS, TIMES), expected)
    assert np.allclose(cured.predict_cure(ARMS), [0, np.exp(-6 * rates[1])])


def test_a_comparator_carries_the_error_of_its_ratio_and_of_the_trial(model, trial, rates):
    wider = cm.assume(model, "arm", hazard_ratios=RATIOS)
    found = cm.intervals(wider, pd.DataFrame({"arm": ["B"]}), "survival", 3).iloc[0]
    events = trial.query("arm == 'control'")["died"].sum()
    error = np.hypot(np.log(1.74 / 0.97) / 3.92, events**-0.5)
    expected = np.exp(-3 * 1.3 * rates[0] * np.exp(np.array([0, 1.96, -1.96]) * error))
    assert np.allclose(found, expected, atol=0.008)
    drawn = np.log(cm.draws(wider, 2000, random_state=0).parameters.iloc[:, -1])
    assert np.exp(drawn.quantile([0.025, 0.975])).tolist() == pytest.approx([0.97, 1.74], 0.02)


def test_a_ratio_may_be_to_the_treated_arm(model, rates):
    wider = cm.assume(model, "arm", hazard_ratios={"B": 2}, versus="new")
    assert wider.predict_survival({"arm": ["B"]}, 3).iloc[0, 0] == pytest.approx(
        np.exp(-6 * rates[1])
    )


def test_a_comparator_is_cured_with_the_arm_that_its_ratio_is_to(model, rates):
    wider = cm.assume(model, "arm", hazard_ratios={"B": 2}, versus="new", cure_time={"new": 6})
    assert wider.predict_cure({"arm": ["B"]}).item() == pytest.approx(np.exp(-12 * rates[1]))


def test_assumptions_are_saved_and_plotted(model, trial, tmp_path):
    waned = cm.assume(model, "arm", waning=(5, 10), cure_time=20, hazard_ratios=RATIOS)
    waned.save(tmp_path / "waned.curemix")
    again, rows = cm.load(tmp_path / "waned.curemix"), pd.DataFrame({"arm": ["new", "B"]})
    pd.testing.assert_frame_equal(
        *(cm.intervals(one, rows, "survival", 15) for one in (waned, again))
    )
    assert "From 5 years to 10 years" in str(again)
    line = cm.plot.survival(waned, rows[:1], until=30).lines[0]
    assert line.get_ydata()[-1] == pytest.approx(waned.predict_survival(rows[:1], 30).iloc[0, 0])


@pytest.mark.parametrize(
    ("assumed", "said"),
    [
        ({"waning": (10, 5)}, "starts to fade"),
        ({"hazard_ratios": {"new": 1.2}}, "'new' is an arm of the trial"),
        ({"hazard_ratios": {"B": (1.3, 1.5, 1.7)}}, "lower and upper"),
        ({"hazard_ratios": RATIOS, "versus": "old"}, "old"),
        ({"cure_time": {"old": 5}}, "old"),
        ({"cure_time": 1}, "trust='cure_time'"),
    ],
)
def test_bad_assumptions_are_named(model, assumed, said):
    with pytest.raises(cm.InputError, match=said):
        cm.assume(model, "arm", **assumed)

import numpy as np
import pandas as pd
import pytest
from inference.trials import fitted, trial
from scipy import optimize, special

import curemix as cm

LONG = trial()


def diagnosed(data, *arguments, **options):
    return cm.diagnose(fitted(data, *arguments, **options), data)


def failed(diagnosis):
    return list(diagnosis.checks.index[~diagnosis.checks["passed"]])


@pytest.fixture(scope="module")
def long():
    return diagnosed(LONG)


def test_long_follow_up_is_identified(long):
    assert long.identified is True
    assert "is identified" in long
    assert len(long.reasons) == len(long.checks)


@pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")
@pytest.mark.parametrize(
    ("options", "check"),
    [
        ({"end": np.log(3)}, "follow-up is long enough"),
        ({"cured": 1e-9, "end": 3}, "some are cured"),
    ],
)
def test_short_follow_up_and_no_cure_are_not(options, check):
    result = diagnosed(trial(1000, **options), tail="zero")
    assert result.identified is False
    assert "not identified" in result.verdict
    assert result.checks["reason"][check] in result.reasons


@pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")
def test_a_family_that_misses_the_plateau_is_blamed():
    rng = np.random.default_rng(0)
    time = np.where(rng.random(500) < 0.4, 1.3, rng.random(500) ** 0.3)
    data = pd.DataFrame({"time": time, "event": time < 1.3})
    result = diagnosed(data, "1", baseline="exponential")
    assert "outside" in result.verdict
    assert "the model agrees" in failed(result)


def test_each_arm_is_judged_on_its_own_follow_up():
    data = trial(3000)
    cut = np.where(data["arm"] == 1, 0.8, np.inf)
    data = data.assign(
        time=np.minimum(data["time"], cut), event=data["event"] & (data["time"] < cut)
    )
    data["name"] = np.where(data["arm"] == 1, "new", "old")
    model = fitted(data, "x")
    result = cm.diagnose(model, data, by="name")
    assert result.arms["identified"].to_dict() == {"new": False, "old": True}
    assert not result.identified and "name new" in failed(result)
    assert result.arms["lower"]["new"] < 0.49 < result.arms["upper"]["new"]
    whole = trial(3000)
    assert cm.diagnose(fitted(whole), whole, by="arm").identified
    with pytest.raises(cm.InputError, match="3,000 values"):
        cm.diagnose(model, data, by="x")
    with pytest.raises(cm.InputError, match="Did you mean 'name'"):
        cm.diagnose(model, data, by="nane")


def test_an_arm_borrows_the_tail_unless_its_events_come_later():
    colon = cm.datasets.load_colon()
    model = cm.CureModel("treatment", "treatment").fit(colon, time="years", event="relapse")
    assert cm.diagnose(model, colon, by="treatment").identified
    data = trial(6000, end=100).assign(slow=np.arange(6000) % 20 == 0)
    time = data["time"] * np.where(data["slow"], 5, 1)
    data = data.assign(time=np.minimum(time, 8), event=data["event"] & (time < 8))
    model = fitted(data, "slow", tail="zero")
    assert cm.diagnose(model, data).identified
    assert cm.diagnose(model, data, by="slow").arms["identified"].tolist() == [True, False]


def test_side_fits_keep_the_shape_and_search_as_a_fit_does():
    data = trial(300, seed=3, end=1.5)
    table = diagnosed(data, baseline="weibull", shape="x").sensitivity
    for family in ("weibull", "lognormal", "gengamma", "spline"):
        own = fitted(data, baseline=family, shape="x")
        assert table["cure_fraction"][family] == pytest.approx(own.cure_fraction_, abs=1e-6)


def test_events_to_come_are_a_share_of_all_the_uncured():
    rng = np.random.default_rng(0)
    time = np.where(rng.random(6000) < 0.3, np.inf, rng.exponential(size=6000))
    data = pd.DataFrame({"time": np.minimum(time, 2.5), "event": time < 2.5})
    result = diagnosed(data, "1", baseline="weibull")
    assert result.rivals["still_to_come"]["weibull"] == pytest.approx(np.exp(-2.5), abs=0.05)


def test_the_end_of_follow_up_by_hand():
    data = pd.DataFrame({"time": [1, 2, 4, 5, 6, 7], "event": [1, 1, 1, 1, 0, 0]})
    result = diagnosed(data, "1")
    plateau = result.plateau
    assert (plateau.last_event, plateau.end, plateau.followed_beyond) == (5, 7, 2)
    assert plateau.level == pytest.approx(1 / 3)
    assert result.maller_zhou.events == 2  # those in (3, 5]
    assert result.maller_zhou.p == pytest.approx((1 - 2 / 6) ** 6)
    assert not result.identified


def test_with_no_early_censoring_the_profile_is_binomial():
    data = LONG.assign(time=LONG["time"].where(LONG["event"], 9))
    result, cured = diagnosed(data, "1", tail="zero"), (~data["event"]).sum()

    def binomial(share):
        return cured * np.log(share) + (400 - cured) * np.log1p(-share)

    assert (
        np.ptp(result.profile["log_likelihood"] - binomial(result.profile["cure_fraction"])) < 0.01
    )
    falls = 2 * (binomial(cured / 400) - binomial(np.array(result.profile_interval)))
    np.testing.assert_allclose(falls, 3.84, atol=0.03)


def test_the_profile_with_covariates_matches_a_general_optimiser():
    data = trial(end=3)
    profile = diagnosed(data, "arm", baseline="exponential").profile
    arm, time, event = (data[name].to_numpy() for name in ("arm", "time", "event"))

    def loss(p):
        cure, rate = special.expit(p[0] + p[1] * arm), np.exp(p[2] + p[3] * arm)
        left = (1 - cure) * np.exp(-rate * time)
        return -np.log(np.where(event, left * rate, cure + left)).mean()

    for cure, value in profile.iloc[[1, -2]].to_numpy():
        held = {"type": "eq", "fun": lambda p, c=cure: special.expit(p[0] + p[1] * arm).mean() - c}
        best = optimize.minimize(loss, np.zeros(4), constraints=held, tol=1e-10)
        assert value == pytest.approx(-len(data) * best.fun, abs=0.01)


def test_side_fits_are_what_a_user_would_get(long):
    other = fitted(LONG, baseline="lognormal")
    assert long.sensitivity["cure_fraction"]["lognormal"] == pytest.approx(
        other.cure_fraction_, 1e-3
    )
    end, events, cure, _ = long.shortened.iloc[-1]
    early = LONG.assign(
        time=LONG["time"].clip(upper=end), event=LONG["event"] & (LONG["time"] <= end)
    )
    assert events == early["event"].sum()
    assert cure == pytest.approx(fitted(early).cure_fraction_, 1e-3)
    assert np.ptp(long.starts["cure_fraction"]) < 1e-3
    assert long.no_cure.p < 0.001 and long.no_cure_probability == 0


def test_correlations_match_the_draws():
    model = fitted(LONG, baseline="weibull")
    drawn = cm.draws(model, 3000).parameters
    expected = drawn["incidence", "x"].corr(drawn["latency", "x"])
    found = cm.diagnose(model, LONG).correlations.loc["incidence x", "latency x"]
    assert found == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    "options", [{"learner": "tree"}, {"penalty": "ridge"}, {"baseline": "aft"}]
)
def test_other_models_have_a_stated_stand_in(options):
    result = diagnosed(LONG, **options)
    assert result.identified
    assert "replaces this model" in result.notes[-1]


@pytest.mark.parametrize("role", ["entry", "upper", "expected_hazard", "sampling_weights"])
def test_every_kind_of_outcome(role):
    time, rng = LONG["time"], np.random.default_rng(1)
    death = rng.exponential(50, len(LONG))
    data = {
        "entry": LONG.assign(extra=rng.uniform(0, 0.3, len(LONG))).query("extra < time"),
        "upper": LONG.assign(time=time // 0.25 / 4, extra=(time // 0.25 / 4 + 0.25)[LONG["event"]]),
        "expected_hazard": LONG.assign(
            time=np.minimum(time, death), event=LONG["event"] | (death < time), extra=0.02
        ),
        "sampling_weights": LONG.assign(extra=rng.uniform(1, 3, len(LONG))),
    }[role]
    result = diagnosed(data, "arm", {role: "extra"}, baseline="weibull")
    assert result.identified
    assert result.profile_interval[0] < 0.41 < result.profile_interval[1]
    assert result.shortened["cure_fraction"].notna().all()
    assert "is identified" in result


def test_frequency_weights_are_repeated_rows():
    data = LONG[:200].assign(count=np.arange(200) % 3 + 1)
    weighted = diagnosed(data, "arm", {"weights": "count"})
    repeated = diagnosed(data.loc[data.index.repeat(data["count"])], "arm")
    assert weighted.maller_zhou == repeated.maller_zhou
    np.testing.assert_allclose(weighted.rivals, repeated.rivals, atol=0.05)
    np.testing.assert_allclose(weighted.profile_interval, repeated.profile_interval, atol=1e-4)


def test_many_rows_are_subsampled_without_bias():
    result = diagnosed(trial(30_000, cured=0.9), "1", baseline="exponential")
    assert result.identified
    assert "subsample" in result.notes[0]
    assert result.profile_interval[0] < result.cure_fraction < result.profile_interval[1]


@pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")
def test_side_fits_that_fail_do_not_stop_it():
    data = pd.DataFrame({"time": [1, 2], "event": [1, 0]})
    assert "not identified" in diagnosed(data, "1")


def test_it_refuses_a_model_without_cure_and_other_rows():
    with pytest.raises(cm.InputError, match="no cure fraction"):
        diagnosed(LONG, structure="none")
    with pytest.raises(cm.InputError, match="not the data"):
        cm.diagnose(fitted(LONG), LONG[:300])


@pytest.mark.parametrize(
    ("name", "time", "event", "identified"),
    [
        ("bmt", "time", "status", True),
        ("e1690", "rfs_time", "rfs_event", False),
        ("e1690", "time", "event", False),
        ("gbsg", "recyrs", "censrec", False),
        ("recid", "durat", "event", False),
    ],
)
def test_public_data(shared, name, time, event, identified):
    data = pd.read_csv(shared / f"{name}.csv")
    assert diagnosed(data, "1", {"time": time, "event": event}).identified is identified

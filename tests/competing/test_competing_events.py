"""Competing events, against Aalen–Johansen, R's survfit, integrals and a known truth."""

import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import integrate, special
from sklearn.base import clone

import curemix as cm

pytestmark = pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")
OUTCOME = {"time": "time", "event": "status"}
PLAIN = cm.CureModel("1", "1", structure="none")
ARMS = pd.DataFrame({"arm": [0, 1]})


def cohort(rows=1500, seed=0, follow_up=12.0):
    """Treatment cures relapse, and leaves death alone."""
    rng = np.random.default_rng(seed)
    arm, age = rng.integers(2, size=rows), rng.normal(size=rows)
    relapse = np.where(rng.random(rows) < 0.6 - 0.25 * arm, rng.weibull(1.5, rows), np.inf)
    times = [relapse, rng.exponential(6, rows), rng.uniform(0.5, 1, rows) * follow_up]
    status = np.array(["relapse", "death", "alive"])[np.argmin(times, axis=0)]
    return pd.DataFrame({"arm": arm, "age": age, "time": np.min(times, axis=0), "status": status})


def true_relapse(arm, time):
    def density(t):
        return 1.5 * t**0.5 * np.exp(-(t**1.5) - t / 6)

    return (0.6 - 0.25 * arm) * integrate.quad(density, 0, time)[0]


def joined(first="cox", second="cox", **options):
    relapse = cm.CureModel("arm", "1", baseline=first, **options)
    death = cm.CureModel(latency="arm", structure="none", baseline=second)
    return cm.CompetingEvents({"relapse": relapse, "death": death})


def by_hand(data, time):
    """Aalen–Johansen, one time after another."""
    free, shares = 1.0, np.zeros(2)
    for now in np.unique(data["time"][data["time"] <= time]):
        then = data["status"][data["time"] == now]
        hazards = np.array([(then == one).sum() for one in ("relapse", "death")])
        hazards = hazards / (data["time"] >= now).sum()
        shares, free = shares + free * hazards, free * (1 - hazards.sum())
    return [*shares, free]


DATA = cohort()


@pytest.fixture(scope="module")
def both():
    return joined().fit(DATA, **OUTCOME, censored="alive")


@pytest.mark.parametrize("step", [1e-9, 0.5])
@pytest.mark.parametrize("relapse", [PLAIN, cm.CureModel("1", "1", tail="zero")])
def test_no_covariates_give_aalen_johansen(step, relapse):
    data = DATA[:300].assign(time=np.ceil(DATA["time"] / step) * step)
    model = cm.CompetingEvents({"relapse": relapse, "death": PLAIN}).fit(data, **OUTCOME)
    for time in (0, 0.5, 1.2, 7):
        found = model.predict_cumulative_incidence(data[:1], time).iloc[0].tolist()
        found.append(model.predict_survival(data[:1], time).iloc[0, 0])
        np.testing.assert_allclose(found, by_hand(data, time), atol=1e-6)


def test_it_meets_survfit(shared):
    cases = json.loads((shared / "reference_extended.json").read_text())
    (case,) = (one for one in cases if one["id"].startswith("survfit_"))
    data, events = pd.read_csv(shared / case["data"]), ["progression", "death"]
    model = cm.CompetingEvents(dict.fromkeys(events, PLAIN))
    model.fit(data, time="months", event="outcome", censored="censored")
    table = cm.intervals(model, data[:1], "cumulative_incidence", case["months"]).loc[0]
    for event in events:
        share, lower, upper = table.loc[event].to_numpy().T
        error = (special.logit(upper) - special.logit(lower)) / 3.919928 * share * (1 - share)
        np.testing.assert_allclose(share, case[event], atol=1e-6)
        np.testing.assert_allclose(error, case[f"{event}_se"], rtol=0.01)


def test_smooth_causes_give_the_integral():
    model = joined("weibull", "lognormal").fit(DATA, **OUTCOME)
    relapse, death = model.models_.values()

    def density(t):
        row = ARMS[:1]
        parts = (relapse.predict_hazard, relapse.predict_survival, death.predict_survival)
        return np.prod([one(row, t).iloc[0, 0] for one in parts])

    expected = integrate.quad(density, 0, 2, epsabs=1e-6)[0]
    found = model.predict_cumulative_incidence(ARMS, [2])[("relapse", 2)][0]
    assert found == pytest.approx(expected, abs=2e-5)
    area = integrate.quad(lambda t: model.predict_survival(ARMS, t).iloc[0, 0], 0, 2, epsabs=1e-5)
    assert model.predict_restricted_mean(ARMS, 2).iloc[0, 0] == pytest.approx(area[0], abs=1e-4)


def test_a_step_cause_meets_a_smooth_one_at_its_steps():
    model = joined("cox", "weibull").fit(DATA, **OUTCOME)
    relapse, death = model.models_.values()
    steps = np.unique(DATA["time"][DATA["status"] == "relapse"])
    falls = -np.diff(relapse.predict_survival(ARMS, steps), prepend=1.0)
    expected = (falls * death.predict_survival(ARMS, steps)).sum(axis=1)
    np.testing.assert_allclose(model.predict_lifetime(ARMS)["relapse"], expected, atol=1e-6)


@pytest.mark.parametrize("baselines", [("cox", "cox"), ("weibull", "cox"), ("aft", "exponential")])
def test_the_shares_add_up_and_recover_the_truth(baselines):
    model = joined(*baselines).fit(DATA, **OUTCOME)
    times = [0.7, 3, 40, np.inf]
    shares, free = (
        model.predict_cumulative_incidence(ARMS, times),
        model.predict_survival(ARMS, times),
    )
    np.testing.assert_allclose(shares["relapse"] + shares["death"] + free, 1, atol=1e-9)
    truth = [[true_relapse(arm, time) for time in times] for arm in (0, 1)]
    np.testing.assert_allclose(shares["relapse"], truth, atol=0.04)
    assert (model.predict_cure(ARMS) == 0).all()


@pytest.mark.parametrize("baseline", ["cox", "weibull"])
def test_very_many_rows_get_nearly_the_same_shares_as_a_few(baseline):
    both = joined(baseline, baseline).fit(cohort(600), **OUTCOME, censored="alive")
    few, many = (
        both.predict_cumulative_incidence(pd.concat([ARMS] * copies), [0.5, 3, 20]).to_numpy()[:2]
        for copies in (1, 10_001)
    )
    assert np.abs(few - many).max() < 5e-4


def test_very_many_rows_keep_a_large_step_that_causes_share_among_small_ones():
    data = cohort(20_000)
    data["time"] = data["time"].round(3).mask(data["time"].between(0.5, 1.5), 1.0)
    both = joined("cox", "cox").fit(data, **OUTCOME, censored="alive")
    few, many = (both.predict_survival(pd.concat([ARMS] * n), [3])[:2] for n in (1, 10_001))
    product = np.prod([one.predict_survival(ARMS, [3]) for one in both.models_.values()], axis=0)
    assert np.abs(few - many).max(axis=None) < 3e-4 < 3e-3 < (product - few).min(axis=None)


def test_two_cured_causes_leave_the_product_free():
    cured = cm.CureModel("arm", "1", baseline="weibull")
    data = DATA.assign(
        status=DATA["status"].mask((DATA["status"] == "death") & (DATA["time"] > 2), "alive")
    )
    model = cm.CompetingEvents({"relapse": cured, "death": cured}).fit(data, **OUTCOME)
    product = np.prod([one.predict_cure(ARMS) for one in model.models_.values()], axis=0)
    table = cm.intervals(model, ARMS)
    np.testing.assert_allclose(table["estimate"], product, atol=1e-9)
    assert ((table["lower"] < product) & (product < table["upper"])).all()


def test_given_conditions_on_no_event_so_far(both):
    shares = both.predict_cumulative_incidence(ARMS, [1, 3])["relapse"]
    expected = (shares[3] - shares[1]) / both.predict_survival(ARMS, 1)[1]
    found = both.predict_cumulative_incidence(ARMS, [0.5, 3], given=[1, 1])["relapse"]
    np.testing.assert_allclose(found, np.column_stack([[0, 0], expected]), atol=1e-9)


def test_a_row_without_a_covariate_has_no_prediction(both):
    table = both.predict_lifetime(pd.DataFrame({"arm": [np.nan, 1]}))
    assert table.isna().all(axis="columns").tolist() == [True, False]


def test_contrasts_hold_the_truth(both):
    result = cm.standardise(both, DATA, "arm", 2)
    table = result.differences.set_index(["event", "time"]).loc["relapse"]
    for time, row in table.iterrows():
        assert row["lower"] < true_relapse(1, time) - true_relapse(0, time) < row["upper"] < -0.1
    own = both.predict_lifetime(ARMS)["relapse"]
    assert table.loc[np.inf, "estimate"] == pytest.approx(own[1] - own[0])


def test_short_follow_up_widens_the_lifetime_share(both):
    short = joined().fit(cohort(follow_up=1.0), **OUTCOME).lifetime_.loc["relapse"]
    truth, long = (
        np.mean([true_relapse(arm, np.inf) for arm in (0, 1)]),
        both.lifetime_.loc["relapse"],
    )
    assert short["lower"] < truth < short["upper"] > short["lower"] + 0.2
    assert long["lower"] < truth < long["upper"] < long["lower"] + 0.08


def test_the_bootstrap_agrees_with_the_formula(both):
    replicates = cm.bootstrap(both, DATA, n=80)
    ways = ({}, {"bootstrap": replicates})
    tables = [cm.intervals(both, ARMS, "cumulative_incidence", 2, **way) for way in ways]
    np.testing.assert_allclose(*tables, atol=0.015)
    with pytest.raises(cm.InputError, match="another model"):
        cm.intervals(both, ARMS, "lifetime", bootstrap=replicates.causes["death"])


def test_a_learner_needs_the_bootstrap():
    data = DATA[:400]
    model = joined("weibull", "weibull", learner="tree").fit(data, **OUTCOME)
    assert "use cm.bootstrap" in model.summary()
    with pytest.raises(cm.InputError, match="bootstrap=b"):
        cm.intervals(model, ARMS, "lifetime")
    table = cm.intervals(model, ARMS, "lifetime", bootstrap=cm.bootstrap(model, data, n=10))
    assert (table["lower"] < table["upper"]).drop("no event", level="event").all()


def test_the_score_is_the_log_of_each_outcomes_probability():
    data = pd.DataFrame({"time": [1, 1, 1, 2, 2], "status": ["relapse", "death"] * 2 + ["alive"]})
    model = cm.CompetingEvents({"relapse": PLAIN, "death": PLAIN}).fit(data, **OUTCOME)
    # The cells end at time 1, which the last two rows outlive.
    assert model.score(data) == pytest.approx(np.log([0.4, 0.2, 0.4, 0.4, 0.4]).mean(), abs=1e-6)
    assert model.score(data[:2]) == pytest.approx(np.log([0.4, 0.2]).mean(), abs=1e-6)


def test_compare_ranks_the_true_model_first():
    models = {"bare": cm.CompetingEvents({"death": PLAIN, "relapse": PLAIN}), "arm": joined()}
    result = cm.compare(models, DATA, cv=3, times=2, **OUTCOME)
    assert result.best == "arm" and "Lifetime risks" in str(result)
    scores = ["log_score", "brier_relapse_2"]
    np.testing.assert_allclose(
        result.loc["bare", scores], result.loc["Aalen-Johansen", scores], atol=1e-6
    )
    tested = cm.compare(models, DATA[:1000], test=DATA[1000:], **OUTCOME)
    assert tested.loc["arm", "log_score"] == pytest.approx(tested.models["arm"].score(DATA[1000:]))


def test_a_comparison_scores_each_event_as_the_metrics_do():
    train, test = DATA[:1000], DATA[1000:]
    found = cm.compare({"arm": joined()}, train, test=test, times=2, by=test.index % 2, **OUTCOME)
    for event in ("relapse", "death"):
        for name, metric in (("brier", cm.metrics.brier_score), ("auc", cm.metrics.auc)):
            expected = metric(found["arm"], test, times=2, cause=event, by=test.index % 2)
            scores = found.subgroups[f"{name}_{event}_2"].xs("arm", level="model")
            np.testing.assert_allclose(scores, expected[2.0])
    with pytest.raises(cm.InputError, match="cause="):
        found.calibration()


def test_the_aic_of_competing_events_is_the_sum_of_their_causes():
    found = cm.compare({"arm": joined()}, DATA, cv=None, **OUTCOME)
    expected = sum(one.aic_ for one in found["arm"].models_.values())
    assert found.loc["arm", "aic"] == pytest.approx(expected)


def test_net_cure_is_shown_beside_the_shares(both):
    diagnosis = cm.diagnose(both, DATA)
    assert diagnosis.identified and list(diagnosis.causes) == ["relapse"]
    assert diagnosis["relapse"].cure_fraction == both.models_["relapse"].cure_fraction_
    free = by_hand(DATA, np.sort(DATA["time"])[-10])[-1]
    assert float(repr(both.summary()).split("no event")[1].split()[1][:-1]) == pytest.approx(
        100 * free, abs=0.5
    )
    for result in (both.summary(), diagnosis):
        assert "net cure" in result and "no event" in result and "lifetime risk" in result


def test_the_plot_draws_both_estimates(both):
    ax = cm.plot.cumulative_incidence(both, DATA, ax=Figure().subplots())
    ends = [line.get_ydata()[-1] for line in ax.lines]
    np.testing.assert_allclose(ends[::2], by_hand(DATA, np.inf)[:2])
    np.testing.assert_allclose(ends[1::2], ends[::2], atol=0.01)


def test_it_is_saved(both, tmp_path):
    both.save(tmp_path / "both.curemix")
    loaded = cm.load(tmp_path / "both.curemix")
    assert repr(loaded.summary()) == repr(both.summary())
    assert loaded.score(DATA) == both.score(DATA) == clone(loaded).fit(DATA, **OUTCOME).score(DATA)
    assert cm.intervals(loaded, ARMS, "lifetime").equals(cm.intervals(both, ARMS, "lifetime"))


def test_all_causes_have_the_same_rows():
    data = DATA.assign(age=DATA["age"].mask(DATA.index < 20))
    model = cm.CompetingEvents({"relapse": cm.CureModel("age", "1"), "death": PLAIN})
    with pytest.warns(cm.CuremixWarning, match="20 rows") as said:
        model.fit(data, **OUTCOME)
    assert len(said) == 1 and "1,480 subjects" in model.models_["death"].summary()


@pytest.mark.parametrize(
    ("events", "more", "message"),
    [
        (["relapse"], {}, "two or more"),
        (["relapse", "dead"], {}, "'dead' is not in column 'status'"),
        (["relapse", "Relapse"], {}, "one value"),
        (["relapse", "death"], {"censored": "lost"}, "holds 'alive'.*censored="),
        (["relapse", "death"], {"censored": ["alive", "death"]}, "both an event and censored"),
        (["relapse", "death"], {"upper": "time"}, "exact times"),
        (["relapse", "death"], {"expected_hazard": "time"}, "other causes"),
    ],
)
def test_mistakes_are_named(events, more, message):
    with pytest.raises(cm.InputError, match=message):
        cm.CompetingEvents(dict.fromkeys(events, PLAIN)).fit(DATA, **OUTCOME, **more)


def test_a_second_event_is_censored_only_if_asked(both):
    model, outcome = cm.CureModel("arm", "1"), {**OUTCOME, "event_value": "relapse"}
    with pytest.raises(cm.InputError, match=r"'alive', 'death'.*censored=.*CompetingEvents"):
        model.fit(DATA, **outcome)
    with pytest.raises(cm.InputError, match="holds 'death'"):
        model.fit(DATA, **outcome, censored="alive")
    model.fit(DATA, **outcome, censored=["alive", "death"])
    assert model.score(DATA) == both.models_["relapse"].score(DATA)


def test_times_far_beyond_follow_up_warn_that_nobody_ages():
    rows = DATA[:300]
    models = {"relapse": cm.CureModel("1", "1"), "death": cm.CureModel("1", "1", structure="none")}
    model = cm.CompetingEvents(models).fit(rows, **OUTCOME)
    for predict in (model.predict_cumulative_incidence, model.predict_survival):
        predict(rows[:1], rows["time"].max())
        with pytest.warns(cm.CuremixWarning, match="ageing.* up to .*500"):
            predict(rows[:1], [1, 500])

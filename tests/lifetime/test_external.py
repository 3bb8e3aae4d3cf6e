"""Outside counts of survivors, as rows of the likelihood."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import curemix as cm

OUTCOME = {"time": "time", "event": "event"}
COUNTS = pd.DataFrame(
    {"start": [0, 3, 5, 8], "stop": [1, 5, 8, 15], "at_risk": [50, 400, 300, 200]}
).assign(survivors=[40, 305, 240, 165], arm="a")
RATE = 0.02
TABLE = cm.LifeTable(pd.DataFrame({"age": range(110), "hazard": RATE}))


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(3)
    arm = np.repeat(["a", "b"], 150)
    times = np.where(
        rng.random(300) < np.where(arm == "a", 0.3, 0.45), np.inf, rng.weibull(1.1, 300) * 3
    )
    times, ends = np.minimum(times, rng.exponential(1 / RATE, 300)), rng.uniform(2, 3.5, 300)
    age = np.tile([40.0, 80.0], 150)
    return pd.DataFrame(
        {"arm": arm, "age": age, "time": np.minimum(times, ends), "event": times < ends}
    )


def fit(trial, counts=COUNTS, formula="arm", baseline="weibull", options=None, **more):
    model = cm.CureModel(formula, "1", baseline=baseline, **(options or {}))
    return model.fit(trial, **OUTCOME, external=counts, **more)


@pytest.mark.parametrize("rate", [0.0, RATE])
def test_the_fit_maximises_a_binomial_likelihood_written_by_hand(trial, rate):
    start, stop, n, r = COUNTS.iloc[:, :4].to_numpy(dtype=float).T
    time, event, is_b = trial["time"], trial["event"], trial["arm"] == "b"

    def minus(point):
        uncured = stats.weibull_min(np.exp(point[2]), scale=np.exp(point[3]))

        def survival(t, b):
            return 1 - special.expit(point[0] + point[1] * b) * uncured.cdf(t)

        density = special.expit(point[0] + point[1] * is_b) * uncured.pdf(time)
        own = np.where(event, density + rate * survival(time, is_b), survival(time, is_b))
        p = survival(stop, 0) / survival(start, 0) * np.exp(-rate * (stop - start))
        return -np.log(own).sum() - r @ np.log(p) - (n - r) @ np.log1p(-p)

    best = optimize.minimize(minus, [0.5, 0, 0, 1], method="BFGS")
    model = fit(trial, background=TABLE.match(age=50, unit="years") if rate else None)
    assert model.coefficients_["estimate"][:2].tolist() == pytest.approx(best.x[:2], abs=1e-3)
    # As for a censored row, the survivors' expected survival is a constant, and is left out.
    assert model.log_likelihood_ == pytest.approx(rate * r @ (stop - start) - best.fun, abs=1e-5)


def test_errors_are_those_of_the_same_counts_as_weighted_rows(trial):
    alive = COUNTS.assign(time=COUNTS["stop"], upper=np.nan, w=COUNTS["survivors"], event=False)
    dead = COUNTS.eval("time = start\nupper = stop\nw = at_risk - survivors").assign(event=True)
    own = trial.assign(start=0.0, upper=trial["time"].where(trial["event"]), w=1)
    rows = pd.concat([own, alive, dead], ignore_index=True)
    by_rows = cm.CureModel("arm", "1", baseline="weibull")
    by_rows.fit(rows, time="time", upper="upper", entry="start", weights="w")
    pd.testing.assert_frame_equal(fit(trial).coefficients_, by_rows.coefficients_, atol=1e-5)


def test_the_counts_are_not_subjects(trial):
    model = fit(trial)
    assert model.cure_fraction_ == pytest.approx(model.predict_cure(trial).mean())
    assert model.bic_ == pytest.approx(4 * np.log(300) - 2 * model.log_likelihood_)
    summary = " ".join(str(model.summary()).split())
    assert f"300 subjects, {trial['event'].sum()} events" in summary
    assert "External counts add 200 events in 4 intervals" in summary


def test_the_background_is_that_of_the_cohort_s_survivors(trial):
    table = cm.LifeTable(pd.DataFrame({"age": range(110), "hazard": [0.01] * 70 + [0.1] * 40}))
    peers = table.match(age="age", unit="years")
    counts = fit(trial, background=peers)._fitted.data.roles.external

    def alive(t):
        return np.exp(-0.01 * t) + np.exp(-0.1 * t)

    assert counts.background == pytest.approx(
        np.log(alive(COUNTS["start"]) / alive(COUNTS["stop"]))
    )
    young = fit(trial, COUNTS.assign(age=40), background=peers)
    assert young._fitted.data.roles.external.background == pytest.approx([0.01, 0.02, 0.03, 0.07])


def test_the_range_narrows_only_for_those_whom_the_counts_describe(trial):
    def width(model):
        return np.ptp(model.cure_interval_)

    alone, one_arm = fit(trial, None), fit(trial)
    both = fit(trial, pd.concat([COUNTS, COUNTS.assign(arm="b")]))
    assert width(both) < width(one_arm) < 0.75 * width(alone)
    apart = cm.CureModel("arm", "arm", baseline="weibull").fit(trial, **OUTCOME, external=COUNTS)
    upper = cm.diagnose(apart, trial, by="arm").arms["upper"]
    assert upper["a"] < 0.35
    assert upper["b"] > 0.45  # the truth


def test_a_registry_narrows_a_real_trial_s_interval(shared):
    rows, counts = (pd.read_csv(shared / f"cetuximab{end}.csv") for end in ("", "_registry"))
    peers = cm.LifeTable(cm.datasets.load_us_rates()).match(
        age=57, sex={"male": 0.8, "female": 0.2}, year=2000
    )
    model = cm.CureModel("treatment", "treatment", baseline="weibull")
    without, given = (
        model.fit(rows, time="years", event="died", background=peers, external=one).cure_interval_
        for one in (None, counts)
    )
    assert given[1] < 0.35 < 0.4 < without[1]


def test_a_gap_before_the_counts_is_not_taken_for_a_plateau(trial):
    late = pd.DataFrame({"start": [20], "stop": [30], "at_risk": [5000], "survivors": [5000]})
    lower, upper = fit(trial, late, "1").cure_interval_
    assert lower < 0.375 < upper


def test_limits_cover_the_true_cure_fraction():
    rng, uncured, years = (
        np.random.default_rng(0),
        stats.weibull_min(1.1, scale=3),
        np.arange(3, 16),
    )
    alive, limits = 0.3 + 0.7 * uncured.sf(years), []
    counts = pd.DataFrame({"start": years[:-1], "stop": years[1:], "at_risk": 300})
    for _ in range(40):
        times = np.where(rng.random(200) < 0.3, np.inf, uncured.rvs(200, random_state=rng))
        rows = pd.DataFrame({"time": np.minimum(times, 3), "event": times < 3})
        drawn = counts.assign(survivors=rng.binomial(300, alive[1:] / alive[:-1]))
        limits.append(fit(rows, drawn, "1").cure_interval_)
    lower, upper = np.array(limits).T
    assert ((lower < 0.3) & (upper > 0.3)).mean() >= 0.9
    assert (upper - lower).mean() < 0.15


def test_whatever_refits_keeps_the_counts(trial, tmp_path):
    model, small = fit(trial), fit(trial, formula="1")
    model.save(tmp_path / "m.curemix")
    loaded = cm.load(tmp_path / "m.curemix")
    assert str(loaded.summary()) == str(model.summary())
    drawn = cm.intervals(loaded, trial[:1], "cure", bootstrap=cm.bootstrap(loaded, trial, n=40))
    normal = cm.intervals(model, trial[:1], "cure")
    assert drawn["upper"].iloc[0] == pytest.approx(normal["upper"].iloc[0], abs=0.04)
    ranked = cm.compare({"arm": model, "1": small}, trial, **OUTCOME, external=COUNTS, cv=2)
    assert ranked.table.loc["arm", "aic"] == pytest.approx(model.aic_)
    other_arm = trial[trial["arm"] == "b"]
    assert cm.compare({"arm": model}, trial, **OUTCOME, external=COUNTS, test=other_arm).best
    gain = 2 * (model.log_likelihood_ - small.log_likelihood_)
    assert cm.likelihood_ratio_test(small, model, trial).statistic == pytest.approx(gain)
    none = fit(trial, options={"structure": "none"}, formula="1")
    assert cm.likelihood_ratio_test(none, small, trial, n=19).p == 0.05
    with pytest.raises(cm.InputError, match="not fitted to the same data"):
        cm.likelihood_ratio_test(fit(trial, None, "1"), model)
    with pytest.raises(cm.InputError, match="external counts differ"):
        cm.diagnose(model, trial, external=COUNTS[1:])


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (COUNTS.drop(columns="stop"), "no column 'stop'"),
        (COUNTS.drop(columns="arm"), "lack 'arm'"),
        (COUNTS.assign(arm=["a", "a", "c", "a"]), "row 2 has 'c'"),
        (COUNTS.assign(arm=["a", None, "a", "a"]), "row 1 is empty"),
        (COUNTS.assign(stop=[1, 5, 5, 15]), "row 2 .* stop must be after start"),
        (COUNTS.assign(survivors=[40, 405, 1, 1]), "row 1 .* more than at_risk"),
        (COUNTS.assign(survivors=[40, np.nan, 1, 1]), "row 1 is empty"),
        (COUNTS.assign(survivors=0.8), "row 0 .* not a proportion"),
        (COUNTS.assign(start=0, at_risk=400), "row 1 .* counted once"),
        (COUNTS[1:].eval("start = start * 12\nstop = stop * 12"), "they start at 36"),
        (COUNTS[1:].eval("start = start / 52\nstop = stop / 52"), "times higher"),
    ],
)
def test_bad_counts_are_named(trial, counts, message):
    with pytest.raises(cm.InputError, match=message):
        fit(trial, counts)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"baseline": "cox"}, "'cox' does not take external="),
        ({"options": {"learner": "tree"}}, "Leave out the learner"),
        ({"options": {"penalty": "ridge"}}, "or the penalty"),
        ({"sampling_weights": "age"}, "sampling_weights="),
        ({"expected_hazard": np.full(300, RATE)}, "Use background="),
    ],
)
def test_what_cannot_take_counts_says_so(trial, arguments, message):
    with pytest.raises(cm.InputError, match=message):
        fit(trial, **arguments)


def test_a_boundary_is_not_met_with_a_penalty_that_counts_refuse(trial):
    dying = pd.DataFrame({"start": [3, 8], "stop": [8, 20], "at_risk": [400, 60]})
    with pytest.warns(cm.CuremixWarning, match="boundary.*another baseline") as caught:
        fit(trial, dying.assign(survivors=[60, 0], arm="a"))
    assert not any("ridge" in str(one.message) for one in caught)

"""Stated tails, priors, terms and cohorts."""

import numpy as np
import pandas as pd
import pytest
from inference.trials import fitted, trial
from scipy import special, stats
from typer.testing import CliRunner

import curemix as cm
from curemix.cli.app import app

OUTCOME = {"time": "time", "event": "event"}
SHORT, LONG = trial(600, end=1.5), trial(600, end=14)
KINDS = [{}, {"baseline": "weibull"}, {"baseline": "spline"}, {"tail": "exponential"}]
pytestmark = pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")


def test_a_stated_tail_gives_the_two_sample_test_of_proportions():
    data = LONG.assign(time=LONG["time"].where(LONG["event"], 14))
    model = fitted(data, "arm", tail="zero")
    cured, counts = 1 - data.groupby("arm")["event"].mean(), data.groupby("arm").size()
    gap, error = cured[1] - cured[0], np.sqrt((cured * (1 - cured) / counts).sum())
    found = cm.standardise(model, data, "arm").differences.iloc[0]
    expected = [gap, gap - 1.96 * error, gap + 1.96 * error]
    np.testing.assert_allclose(found[["estimate", "lower", "upper"]].tolist(), expected, atol=2e-4)
    assert found["p"] == pytest.approx(2 * special.ndtr(-gap / error), rel=0.02)
    assert "under the stated tail" in model.summary()


def test_a_stated_tail_still_gets_its_verdict():
    model = fitted(SHORT, tail="zero")
    assert np.ptp(model.cure_interval_) < 0.25
    assert "too short" in model.summary() and not cm.diagnose(model, SHORT).identified
    with pytest.raises(cm.InputError, match="no tail of its own"):
        fitted(SHORT, tail="family")


@pytest.mark.parametrize("options", [*KINDS, {"learner": "spline"}, {"penalty": "ridge"}], ids=str)
def test_a_number_fixes_the_cure_fraction(options):
    model = fitted(SHORT, cure_prior=0.3, **options)
    assert model.predict_cure(SHORT).mean() == pytest.approx(0.3, abs=2e-3)
    assert model.cure_interval_ == pytest.approx((0.3, 0.3), abs=2e-3)
    assert "The fixed value, 0.3, moved the cure fraction by" in model.summary()


@pytest.mark.parametrize("options", KINDS[:3], ids=str)
def test_a_prior_settles_what_short_follow_up_leaves_open(options):
    prior = stats.beta(30, 70)
    model = fitted(SHORT, cure_prior=prior, **options)
    assert model.cure_fraction_ == pytest.approx(prior.mean(), abs=0.03)
    np.testing.assert_allclose(model.cure_interval_, prior.ppf([0.025, 0.975]), atol=0.03)
    drawn = cm.draws(model, 100).predict_cure(SHORT).mean(axis=1)
    assert drawn.std() == pytest.approx(prior.std(), rel=0.3)
    assert not cm.diagnose(model, SHORT).identified


@pytest.mark.parametrize("tail", ["auto", "zero"])
def test_with_long_follow_up_a_beta_prior_is_conjugate(tail):
    cured = (~LONG["event"]).sum()
    exact = stats.beta(60 + cured, 240 + len(LONG) - cured)
    model = fitted(LONG, "1", cure_prior=stats.beta(60, 240), tail=tail)
    assert model.cure_fraction_ == pytest.approx(exact.mean(), abs=0.006)
    np.testing.assert_allclose(model.cure_interval_, exact.ppf([0.025, 0.975]), atol=0.008)


@pytest.mark.parametrize("prior", [0, 30, -0.1, "beta", stats.beta, stats.norm(30, 5)])
def test_what_is_no_prior_is_refused(prior):
    with pytest.raises(cm.InputError, match="between 0 and 1"):
        fitted(SHORT, cure_prior=prior)


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_after_the_term_nothing_happens(options):
    model, new = fitted(SHORT, no_events_after=2, **options), SHORT[:3]
    survival = model.predict_survival(new, [1.5, 2, 50, np.inf]).to_numpy()
    np.testing.assert_allclose(survival[:, 1:].T, [model.predict_cure(new)] * 3)
    assert (survival[:, 0] > survival[:, 1]).all()
    assert (model.predict_survival(new, 2, uncured=True) < 1e-9).all(axis=None)
    truth = 1 - trial(200_000, end=1e6).eval("event & time < 2").mean()
    lower, upper = model.cure_interval_
    assert upper < lower + 0.25 and ("tail" in options or lower < truth < upper)
    np.testing.assert_allclose(
        cm.intervals(model, new), cm.intervals(model, new, "survival", 9), 0, 5e-3
    )
    treated = model.predict_cure(SHORT.assign(arm=1)).mean()
    assert cm.partial_dependence(model, SHORT, "arm")[1] == pytest.approx(treated)


def test_a_term_that_everyone_reached_gives_the_proportion():
    data = LONG.assign(event=LONG["event"] & (LONG["time"] < 1))
    data["time"] = data["time"].where(data["event"], 5)
    model = fitted(data, "1", no_events_after=1)
    assert model.cure_fraction_ == pytest.approx(1 - data["event"].mean(), abs=2e-3)
    assert cm.diagnose(model, data).identified
    with pytest.raises(cm.InputError, match=r"events after it, the last at"):
        fitted(LONG, no_events_after=1)


def test_the_command_takes_both(tmp_path):
    SHORT.to_csv(file := tmp_path / "rows.csv", index=False)
    words = ["fit", str(file), "--time", "time", "--event", "event", "--no-events-after", "3"]
    output = " ".join(
        CliRunner().invoke(app, [*words, "--cure-prior", "Beta(8,12)"]).output.split()
    )
    assert "The prior, beta(8.0, 12.0), moved" in output and "No event comes after" in output
    assert CliRunner().invoke(app, [*words, "--cure-prior", "8 of 20"]).exit_code


@pytest.mark.parametrize("latency", ["strata(cohort)", "cohort"])
def test_a_young_cohort_has_its_own_doubt(latency):
    rng = np.random.default_rng(0)
    end = np.repeat([300, 12], 1500) * rng.uniform(0.7, 1, 3000)
    time = np.where(rng.random(3000) < 0.2, 25 * rng.weibull(1.2, 3000), np.inf)
    cohort = np.repeat(["old", "young"], 1500)
    data = pd.DataFrame({"time": np.minimum(time, end), "event": time <= end, "cohort": cohort})
    model = cm.CureModel("cohort", latency).fit(data, **OUTCOME)
    old, young = cm.intervals(model, {"cohort": ["old", "young"]}).to_numpy()
    assert old[1] < 0.8 < old[2] < old[1] + 0.05
    assert young[1] < 0.7 and young[0] == pytest.approx(0.8, abs=0.06)
    assert "too short" in model.summary()
    assert cm.diagnose(model, data, by="cohort").arms["identified"].tolist() == [True, False]


def test_chance_differences_in_follow_up_make_no_cohorts():
    splits = [fitted(trial(200, seed))._fitted.follow_up.cohorts.cuts.size for seed in range(20)]
    assert not any(splits)


@pytest.mark.parametrize("latency", ["vintage", "strata(vintage)"])
def test_a_young_cohort_that_shares_its_cure_fraction_leaves_the_old_one_alone(latency):
    rng, vintage = np.random.default_rng(2), np.repeat(["old", "young"], 2000)
    end = np.where(vintage == "old", 120, 12) * rng.uniform(0.85, 1, 4000)
    time = np.where(rng.random(4000) < 0.15, 18 * rng.weibull(1.5, 4000), np.inf)
    data = pd.DataFrame({"vintage": vintage, "time": np.minimum(time, end), "event": time <= end})
    found = cm.intervals(cm.CureModel("1", latency).fit(data, **OUTCOME), data[:1], "survival", 100)
    seen = 1 - data["event"][:2000].mean()
    np.testing.assert_allclose(found.iloc[0], seen + np.array([0, -0.016, 0.016]), atol=0.01)


def test_strata_that_are_alike_share_the_tail():
    gaps = []
    for seed in range(6):
        data = trial(600, seed, end=2.5)
        data["site"] = np.arange(600) % 2
        model = cm.CureModel("site", "strata(site)").fit(data, **OUTCOME)
        gaps.append(np.diff(model.predict_cure(data[:2])))
    assert np.abs(gaps).mean() < 0.08  # sampling alone gives about 0.04


def test_rows_repeated_within_clusters_leave_survival_about_as_certain():
    thrice = pd.concat([SHORT.assign(subject=SHORT.index)] * 3, ignore_index=True)
    plain = cm.CureModel("arm + x", "arm").fit(SHORT, **OUTCOME)
    clustered = cm.CureModel("arm + x", "arm").fit(thrice, cluster="subject", **OUTCOME)
    found, expected = (cm.intervals(one, SHORT[:4], "survival", 0.5) for one in (clustered, plain))
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_a_mean_of_step_quantiles_has_the_limits_of_its_subjects():
    model = fitted(LONG, "arm", tail="zero")
    found = cm.standardise(model, LONG, "arm", quantity="quantile", q=0.25)
    expected = cm.intervals(model, LONG[:2].assign(arm=[0, 1]), "quantile", q=0.25)
    np.testing.assert_allclose(found.estimates[["estimate", "lower", "upper"]], expected, rtol=0.1)
    assert "p" not in found.differences


def test_there_is_no_p_value_without_walds_limits():
    data = LONG.assign(event=LONG["event"] & (LONG["arm"] == 0))
    model = cm.CureModel("arm", "1", tail="zero").fit(data, **OUTCOME)
    assert "p" not in cm.standardise(model, data, "arm").differences

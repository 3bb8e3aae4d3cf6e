"""Draws and replicates of different fits, and the population of an average."""

import numpy as np
import pandas as pd
import pytest
from inference.trials import fitted, trial

import curemix as cm

DATA = trial()
ARMS = [trial(300, seed, cured=cured) for seed, cured in ((1, 0.35), (2, 0.5))]
STANDARD = pd.DataFrame({"x": [-2.0, -1, 0, 1, 2], "arm": 0})


def cures(drawn):
    return np.array([one.cure_fraction_ for one in drawn.models])


def test_arms_fitted_apart_draw_independently():
    models = [fitted(arm, "1", baseline="weibull") for arm in ARMS]
    first, second = (cures(cm.draws(model, 1000)) for model in models)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1
    binomial = sum(model.cure_fraction_ * (1 - model.cure_fraction_) / 300 for model in models)
    assert (second - first).std() == pytest.approx(np.sqrt(binomial), rel=0.1)


def test_two_models_of_one_table_draw_independently():
    models = [fitted(DATA, "1", baseline=name) for name in ("weibull", "lognormal")]
    assert abs(np.corrcoef(*(cures(cm.draws(model, 400)) for model in models))[0, 1]) < 0.15


def test_a_fit_repeats_its_draws_after_saving_and_despite_rounding(tmp_path):
    model = fitted(DATA, baseline="weibull")
    model.save(tmp_path / "model.curemix")
    drawn = cm.draws(model, 5)
    for same in (cm.load(tmp_path / "model.curemix"), fitted(DATA[::-1], baseline="weibull")):
        np.testing.assert_allclose(cm.draws(same, 5).parameters, drawn.parameters, atol=1e-6)
        np.testing.assert_allclose(cures(cm.draws(same, 5)), cures(drawn), atol=1e-6)
    assert not np.allclose(cm.draws(model, 5, 1).parameters, drawn.parameters, atol=1e-3)


def test_arms_of_one_size_are_resampled_independently():
    arms = [arm.sort_values("event") for arm in ARMS]
    models = [fitted(arm, "1", baseline="exponential", tail="family") for arm in arms]
    both = [cm.bootstrap(model, arm, n=100) for model, arm in zip(models, arms, strict=True)]
    assert abs(np.corrcoef(*(one.cure_fractions for one in both))[0, 1]) < 0.3
    drawn = [cm.draws(model, 100, bootstrap=one) for model, one in zip(models, both, strict=True)]
    assert abs(np.corrcoef(*map(cures, drawn))[0, 1]) < 0.3
    np.testing.assert_allclose(cures(drawn[0]), drawn[0].predict_cure(DATA[:1]).iloc[:, 0])


@pytest.mark.parametrize(
    "options",
    [{}, {"learner": "cloglog"}, {"structure": "promotion"}, {"roles": {"weights": "count"}}],
)
def test_a_draws_cure_fraction_is_its_mean_over_the_training_rows(options):
    data = DATA.assign(count=1 + (DATA["x"] > 0) if "roles" in options else 1)
    drawn = cm.draws(fitted(data, **options), 50)
    means = np.average(drawn.predict_cure(data), axis=1, weights=data["count"])
    assert means.std() > 0.015
    np.testing.assert_allclose(cures(drawn), means, atol=0.006)


def width(result):
    return (result.estimates["upper"] - result.estimates["lower"]).item()


def test_a_standard_population_adds_no_error_of_its_own():
    model = fitted(DATA, baseline="exponential")
    result = cm.standardise(model, STANDARD)
    means = cm.draws(model, 1000).predict_cure(STANDARD).mean(axis="columns")
    limits = result.estimates[["lower", "upper"]].iloc[0]
    np.testing.assert_allclose(limits, means.quantile([0.025, 0.975]), atol=0.01)
    assert "fixed population" in result
    assert width(cm.standardise(model, STANDARD, fixed=False)) > 2 * width(result)
    replicates = cm.bootstrap(model, DATA, n=100)
    other = cm.standardise(model, STANDARD, bootstrap=replicates)
    assert width(other) == pytest.approx(width(result), rel=0.25)


@pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")
def test_the_fits_own_rows_are_a_sample_with_or_without_their_outcome():
    gaps = DATA.assign(time=DATA["time"].mask(DATA.index < 2))
    for data, rows in ((DATA, DATA[["x", "arm"]][::-1]), (gaps, gaps)):
        model = fitted(data)
        own, sample, fixed = (cm.standardise(model, rows, fixed=f) for f in (None, False, True))
        assert width(own) == width(sample) > width(fixed)


def test_near_a_boundary_the_draws_follow_the_likelihood(tmp_path):
    short = trial(600, seed=3, end=0.8)
    model = fitted(short, "1", baseline="weibull", tail="family")
    cure = model.coefficients_.loc["incidence", "Intercept"]
    assert cure["se"] > 2  # so normal draws would cure anything from nobody to everybody
    drawn = cm.draws(model)
    alive, seen = drawn.predict_survival(STANDARD[:1], 0.4)[0.4], (short["time"] > 0.4).mean()
    assert alive.std() == pytest.approx(np.sqrt(seen * (1 - seen) / 600), rel=0.15)
    profile = cm.diagnose(model, short).profile_interval
    np.testing.assert_allclose(np.quantile(cures(drawn), [0.025, 0.975]), profile, atol=0.08)
    np.testing.assert_allclose(model.cure_interval_, profile, atol=0.08)
    cm.export(model, tmp_path / "short.xlsx")
    sheets = pd.read_excel(tmp_path / "short.xlsx", sheet_name=None, engine="openpyxl")
    np.testing.assert_allclose(sheets["Draws"].iloc[:, 1], drawn.parameters.iloc[:, 0])
    assert any("follow the likelihood" in one.to_csv() for one in sheets.values())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("latency", ["arm", "x + strata(arm)"])
def test_ordinary_draws_have_the_fits_own_errors_alone_or_in_an_average(latency):
    model = cm.CureModel("arm", latency).fit(DATA, time="time", event="event")
    for one in (model, cm.average([model])):
        drawn = cm.draws(one, 200).models
        logits = [draw._fitted.members[0].curves.incidence.parameters[1] for draw in drawn]
        wanted = model.coefficients_.loc[("incidence", "arm"), "se"] * DATA["arm"].std()
        assert np.std(logits) == pytest.approx(wanted, rel=0.2)

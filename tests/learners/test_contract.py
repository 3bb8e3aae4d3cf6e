"""What every learner must do."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import curemix as cm
from curemix.learners import LEARNERS
from curemix.models.fit import problem_of, refit

OUTCOME = {"time": "time", "event": "event"}
# Small settings, so that the many combinations stay quick.
QUICK = LEARNERS | {
    "tree": cm.learners.Tree(leaf=10, products=True),
    "forest": cm.learners.Forest(trees=30, products=True),
    "xgboost": cm.learners.XGBoost(rate=0.3, products=True),
    "neural": cm.learners.Neural(decay=1.0, epochs=8),
    "svm": cm.learners.SVM(cost=2.0, length=1.0),
    "gp": cm.learners.GaussianProcess(length=0.6, centres=40),
    "auto": cm.learners.Auto((cm.learners.Terms(), cm.learners.Forest(trees=30, products=True))),
}
every_learner = pytest.mark.parametrize("name", list(LEARNERS))
BOWL = cm.Scenario(
    covariates=lambda rng, n: pd.DataFrame(rng.normal(size=(n, 2)), columns=["z1", "z2"]),
    uncured=lambda z: 1 / (1 + np.exp(2.5 * z["z1"] ** 2 - 2)),
    rate=lambda z: np.exp(0.5 * z["z2"]),
    shape=1.0,
    censoring=cm.Censoring(accrual=8, follow_up=1),
    incidence="z1 + z2",
    latency="z2",
)


def fit(learner, data, options=None, **outcome):
    model = cm.CureModel("z1 + z2", "z2", learner=learner, **options or {})
    return model.fit(data, **OUTCOME | outcome)


def error(model):
    new = cm.simulate(BOWL, 2000, random_state=99)
    return ((1 - model.predict_cure(new) - new["true_pi"]) ** 2).mean()


@pytest.fixture(scope="module")
def data():
    return cm.simulate(BOWL, 400, random_state=0)


@every_learner
def test_learns_what_the_logit_cannot_and_recovers_the_latency(name, data):
    model = fit(name, data)
    assert error(model) < 0.3 * error(fit("logit", data))
    assert model.converged_
    assert model.coefficients_.index.tolist() == [("latency", "z2")]
    assert model.coefficients_["estimate"].item() == pytest.approx(0.5, abs=0.2)
    assert np.isnan([model.aic_, model.coefficients_["se"].item()]).all()
    copy = pickle.loads(pickle.dumps(model))
    pd.testing.assert_series_equal(copy.predict_cure(data), model.predict_cure(data))


@every_learner
def test_is_repeatable_in_any_row_order(name, data):
    first = fit(QUICK[name], data).predict_cure(data)
    shuffled = fit(QUICK[name], data.sample(frac=1, random_state=1)).predict_cure(data)
    np.testing.assert_allclose(shuffled, first, atol=1e-5)


@every_learner
def test_frequency_weights_equal_repeated_rows(name, data):
    counted = data[:200].assign(count=np.arange(200) % 3 + 1)
    repeated = counted.loc[counted.index.repeat(counted["count"])]
    by_weight, by_row = fit(QUICK[name], counted, weights="count"), fit(QUICK[name], repeated)
    np.testing.assert_allclose(by_weight.predict_cure(data), by_row.predict_cure(data), atol=1e-4)


@every_learner
def test_out_of_fold_likelihood_finds_nothing_in_noise(name, data):
    noise = data.assign(z1=np.random.default_rng(0).permutation(data["z1"]))
    constant = cm.CureModel("1", "z2").fit(noise, **OUTCOME)
    model = fit(QUICK[name], noise)
    assert abs(model.log_likelihood_ - constant.log_likelihood_) < 5
    assert model.predict_cure(noise).std() < 0.08


@pytest.mark.parametrize("name", ["tree", "forest", "xgboost"])
def test_copies_of_a_row_do_not_vouch_for_each_other(name, data):
    noise = data.assign(z1=np.random.default_rng(0).permutation(data["z1"]))
    copied = pd.concat([noise] * 4)
    constant = cm.CureModel("1", "z2").fit(copied, **OUTCOME)
    assert fit(QUICK[name], copied).log_likelihood_ < constant.log_likelihood_ + 4 * 4


@every_learner
@pytest.mark.parametrize(
    "options",
    [
        {"baseline": "aft"},
        {"baseline": "weibull", "structure": "promotion"},
        {"baseline": "spline", "structure": cm.Transformation(0.5)},
        {"ties": "breslow", "tail": "exponential"},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_serves_any_latency_and_structure(name, options, data):
    assert error(fit(QUICK[name], data, options)) < 0.045


@every_learner
def test_late_entry_leaves_the_incidence_unbiased(name):
    everyone = cm.simulate(BOWL, 1200, random_state=1)
    everyone["entry"] = np.random.default_rng(1).uniform(-0.3, 1, 1200).clip(0)
    seen = everyone[everyone["time"] > everyone["entry"]]
    model = fit(QUICK[name], seen, {"baseline": "exponential"}, entry="entry")
    truth = 1 - everyone["true_pi"].mean()
    assert 1 - seen["true_uncured"].mean() > truth + 0.06
    assert model.predict_cure(everyone).mean() == pytest.approx(truth, abs=0.04)


@every_learner
@pytest.mark.parametrize("incidence", ["1", "sex", "sex + rare"])
def test_bears_little_data_and_few_covariates(name, incidence, data):
    few = data[:30].assign(sex=np.arange(30) % 2, rare=np.arange(30) == 3)
    model = cm.CureModel(incidence, "1", learner=QUICK[name]).fit(few, **OUTCOME)
    assert model.cure_fraction_ == pytest.approx(model._fitted.data.plateau, abs=0.1)


@pytest.mark.parametrize("name", ["spline", "xgboost", "auto"])
def test_tunes_on_a_subsample_of_many_rows(name):
    assert error(fit(QUICK[name], cm.simulate(BOWL, 7000, random_state=2))) < 0.006


@pytest.mark.parametrize("name", ["spline", "forest", "gp", "auto"])
def test_takes_more_covariates_than_rows(name, data):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 330))).add_prefix("x")
    wide = noise.join(data)
    model = cm.CureModel(["z1", *noise], "z2", learner=QUICK[name]).fit(wide, **OUTCOME)
    assert model.cure_fraction_ == pytest.approx(model._fitted.data.plateau, abs=0.1)


def test_a_grid_is_searched_and_a_value_is_kept(data):
    chosen = fit(cm.learners.Tree(leaf=np.array([10, 150]), shrinkage=7.0), data).settings_
    assert (chosen["leaf"], chosen["shrinkage"]) == (10, 7.0)


def test_the_seed_changes_the_forest(data):
    one, other = (fit(QUICK["forest"], data, {"random_state": seed}) for seed in (0, 1))
    assert (one.predict_cure(data) != other.predict_cure(data)).any()


@every_learner
def test_a_refit_keeps_the_settings_and_the_tail(name, data):
    model = fit(QUICK[name], data)
    again = refit(
        model._fitted, problem_of(model._fitted, model._fitted.sample(data)).take(np.arange(300))
    )
    assert again.settings == model._fitted.fit.settings
    assert again.cure_fraction == pytest.approx(model.cure_fraction_, abs=0.05)


@pytest.mark.parametrize("value", [0, -1, [], "deep", 2.5, [3, 0]])
def test_a_bad_setting_is_named(value):
    with pytest.raises(cm.InputError, match=r"XGBoost\(depth="):
        replace(cm.learners.XGBoost(), depth=value)


def test_bad_learners_are_refused_by_name(data):
    with pytest.raises(cm.InputError, match="Did you mean 'forest'"):
        fit("forrest", data)
    with pytest.raises(cm.InputError, match="penalty"):
        fit("forest", data, {"penalty": "lasso"})
    with pytest.raises(cm.InputError, match="too few"):
        fit("forest", data[:8])

"""What a category's levels are called, and their order, must change no prediction."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.ensemble import ExtraTreesClassifier

import curemix as cm
from curemix.data.encoding import learn_encoder
from curemix.data.level_coding import recode
from curemix.data.outcome import Outcome
from curemix.data.subjects import Subjects

OUTCOME = {"time": "time", "event": "event"}
INCIDENCE, LATENCY = "site * sex + smoker * age", "site + smoker * sex"
learners = cm.learners


def subjects(rows=300):
    """Times are rounded, so that the folds depend on the covariates too."""
    rng = np.random.default_rng(0)
    site, sex, smoker = rng.integers(4, size=rows), rng.integers(2, size=rows), rng.random(rows)
    age = rng.normal(60, 10, rows).round()
    logit = 2.0 * (site == 0) - sex * (site == 2) + 0.1 * (smoker < 0.3) * (age - 60)
    latent = rng.exponential(size=rows) * np.exp(0.6 * (site == 1))
    latent[rng.logistic(size=rows) > logit] = np.inf
    time = np.minimum(latent, rng.uniform(3, 9, rows))
    columns = {"site": np.array([*"abcd"])[site], "sex": np.array([*"fm"])[sex], "age": age}
    outcome = {"time": time.round(1) + 0.1, "event": latent == time}
    return pd.DataFrame(columns | {"smoker": smoker < 0.3} | outcome)


def renamed(data):
    return data.assign(
        site=data["site"].map({"a": "y", "b": "z", "c": "w", "d": "x"}),
        sex=pd.Categorical(data["sex"], ["m", "f"]),
        smoker=~data["smoker"],
    )


DATA = subjects()


def fit(data=DATA, incidence=INCIDENCE, latency=LATENCY, **options):
    return cm.CureModel(incidence, latency, **options).fit(data, **OUTCOME)


def predictions(model, data):
    return np.column_stack([model.predict_cure(data), model.predict_survival(data, [0.5, 2])])


OPTIONS = {
    **{name: {"learner": name} for name in ("spline", "tree", "svm", "gp")},
    **{name: {"penalty": name} for name in ("lasso", "ridge", "elasticnet")},
    "neural": {"learner": learners.Neural(decay=1.0, epochs=8)},
    "xgboost": {"learner": learners.XGBoost(trees=15, products=True)},
    "forest": {"learner": learners.Forest(trees=20), "baseline": "aft"},
    "blend": {"learner": learners.Auto((learners.Terms(), learners.Tree()), (1, 1))},
    "classifier": {"learner": ExtraTreesClassifier(5, min_samples_leaf=10)},
    "imputation": {"learner": learners.Tree(20, 4.0, False), "training": "imputation"},
    "shape": {"learner": "tree", "baseline": "weibull", "shape": "site"},
    "spared": {"penalty": cm.Penalty("lasso", 0.02, 0.02, ["site:sex", "smoker:age"])},
    "nested": {"penalty": "ridge", "incidence": "site / ns(age, df=2)", "latency": "site:sex"},
    "no cure": {"penalty": "lasso", "structure": "none"},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_renaming_levels_moves_no_prediction(name):
    first, second = (predictions(fit(one, **OPTIONS[name]), one) for one in (DATA, renamed(DATA)))
    assert first[:, -1].std() > 0.03
    # The tail's posterior rests on rough fits, which stop at slightly different points.
    np.testing.assert_allclose(second, first, atol=1e-4)


@pytest.mark.parametrize("name", ["tree", "lasso"])
def test_a_combination_with_no_rows_is_taken_under_any_names(name):
    some = (DATA["site"] != "c") | (DATA["sex"] != "m")
    first, second = (
        predictions(fit(one[some], **OPTIONS[name]), one) for one in (DATA, renamed(DATA))
    )
    np.testing.assert_allclose(second, first, atol=1e-6)
    with pytest.raises(cm.InputError, match=r"site\[T.c\]:sex\[T.m\].* 0 in every row"):
        fit(DATA[some])


def test_the_names_of_levels_do_not_change_how_auto_shrinks():
    learner = learners.Auto((learners.Linear(),))
    first, second = (
        predictions(fit(one, "site + sex", learner=learner), one) for one in (DATA, renamed(DATA))
    )
    np.testing.assert_allclose(second, first, atol=1e-5)


def test_the_order_of_the_rows_still_changes_nothing():
    first, second = (fit(one, **OPTIONS["forest"]) for one in (DATA, DATA[::-1]))
    np.testing.assert_allclose(predictions(second, DATA), predictions(first, DATA), atol=1e-6)


@pytest.mark.parametrize("formula", ["site * sex", "site:sex", "site + site:sex", "sex + site:sex"])
def test_a_restrained_interaction_has_each_combinations_indicator(formula):
    ones = np.ones(len(DATA))
    formulas = {"incidence": formula, "latency": "1", "shape": "1"}
    encoder, covariates = learn_encoder(formulas, DATA, ones)
    outcome = Outcome(DATA["time"].to_numpy(), DATA["event"].to_numpy(), Subjects(ones))
    recoded = recode(encoder.incidence, covariates.incidence, np.ones(7, dtype=bool), outcome)
    for (site, sex), rows in DATA.groupby(["site", "sex"]):
        names = {f"site[{site}]", f"sex[{sex}]"}
        (at,) = (k for k, name in enumerate(recoded.names) if set(name.split(":")) == names)
        inside = DATA.index.isin(rows.index)
        np.testing.assert_allclose(recoded.matrix[:, at], (inside - inside.mean()) / inside.std())


def test_a_ridge_shrinks_every_level_as_it_would_their_own_columns():
    penalty, dummies = cm.Penalty("ridge", 0.05, 0.05), pd.get_dummies(DATA["site"])
    own = fit(DATA.join(dummies), [*"abcd"], [*"abcd"], penalty=penalty, tail="zero").coefficients_[
        "estimate"
    ]
    model = fit(DATA, "C(site, ref='b')", "site", penalty=penalty, tail="zero")
    table = model.coefficients_["estimate"]
    assert table["incidence", "C(site, ref='b')[T.a]"] == pytest.approx(
        own["incidence", "a"] - own["incidence", "b"], abs=1e-5
    )
    assert table["latency", "site[T.d]"] == pytest.approx(
        own["latency", "d"] - own["latency", "a"], abs=1e-5
    )
    cure = model.predict_cure(pd.DataFrame({"site": ["b"]})).item()
    assert cure == pytest.approx(special.expit(-table["incidence", "Intercept"]))


def test_sparing_every_term_gives_the_plain_regression():
    options = {"baseline": "weibull", "shape": "sex", "incidence": "site + sex + smoker * age"}
    penalty = cm.Penalty("lasso", 1.0, 1.0, ["site", "sex", "smoker", "age"])
    spared, plain = fit(penalty=penalty, **options), fit(**options)
    assert not spared.boundary_
    pd.testing.assert_series_equal(
        spared.coefficients_["estimate"], plain.coefficients_["estimate"], atol=1e-4
    )


def test_a_coefficient_is_spared_by_name():
    model = fit(
        DATA, "site", "site", penalty=cm.Penalty("lasso", 5.0, 5.0, "site[T.b]"), tail="zero"
    )
    plain = fit(DATA, "I(site == 'b')", "I(site == 'b')", tail="zero")
    np.testing.assert_allclose(predictions(model, DATA), predictions(plain, DATA), atol=1e-4)
    assert np.count_nonzero(model.coefficients_["estimate"]) == 3


def test_what_builds_on_a_penalised_fit_ignores_the_names():
    found = []
    for data in (DATA, renamed(DATA)):
        model = fit(data, "site + smoker + age", "sex", penalty="lasso", tail="zero")
        path, stability = cm.penalty_path(model, data), cm.stability_selection(model, data, n=4)
        own = path.coefficients["incidence"].loc[path.chosen["incidence"]]
        table = model.coefficients_["estimate"]["incidence"]
        np.testing.assert_allclose(own, table[own.index], atol=5e-3)
        cures = cm.bootstrap(model, data, n=4).cure_fractions
        found.append([*path.scores["incidence"]["score"], *cures])
        assert {"site[T.b]", "site[T.y]"} & {*stability.selected["incidence"]}
    np.testing.assert_allclose(*found, atol=1e-6)


def test_a_learner_is_saved_resampled_and_explained(tmp_path):
    data = DATA.assign(site=DATA["site"].mask(DATA.index == 7, "rare"))
    model = fit(data, "site + age", "sex", learner="spline")
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        predictions(cm.load(tmp_path / "model"), data), predictions(model, data)
    )
    result = cm.bootstrap(model, data, n=6)
    assert not result.failed
    assert np.abs(result.cure_fractions - model.cure_fraction_).max() < 0.1

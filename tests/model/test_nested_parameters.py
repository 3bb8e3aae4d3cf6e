"""scikit-learn's nested parameters, and its metadata routing."""

import numpy as np
import pytest
from model.cohort import OUTCOME, cohort
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import curemix as cm

DATA = cohort()
X, Y = DATA[["age"]], cm.outcome(DATA["time"], DATA["event"])


@pytest.mark.parametrize(
    ("part", "given", "setting", "expected"),
    [
        ("learner", cm.learners.XGBoost(rate=0.2), "depth", cm.learners.XGBoost(None, 2, 0.2)),
        ("learner", "tree", "leaf", cm.learners.Tree(leaf=2)),
        ("penalty", cm.Penalty("ridge"), "folds", cm.Penalty("ridge", folds=2)),
        ("penalty", "lasso", "latency", cm.Penalty(latency=2)),
        ("baseline", cm.RoystonParmar(1), "knots", cm.RoystonParmar(2)),
        ("baseline", "spline", "knots", cm.RoystonParmar(2)),
        ("structure", cm.Transformation(0.5), "phi", cm.Transformation(2)),
    ],
)
def test_a_parts_setting_is_changed_on_a_copy(part, given, setting, expected):
    model, before = cm.CureModel(**{part: given}), repr(given)
    assert model.set_params(**{f"{part}__{setting}": 2}) is model
    assert getattr(model, part) == expected and repr(given) == before
    assert model.get_params()[f"{part}__{setting}"] == 2
    assert f"{part}__{setting}" not in model.get_params(deep=False)
    assert cm.CureModel().set_params(**clone(model).get_params()).get_params() == model.get_params()


def test_a_classifiers_parameters_are_reached():
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    for learner, key in [
        (pipeline, "learner__logisticregression__C"),
        (cm.learners.Classifier(pipeline), "learner__estimator__logisticregression__C"),
    ]:
        assert cm.CureModel(learner=learner).set_params(**{key: 3}).get_params()[key] == 3


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"learner__depth": 2}, "learner='logit' has no setting 'depth'"),
        ({"learner": "xgboost", "learner__dept": 2}, "Did you mean 'depth'"),
        ({"learner": "xgboost", "learner__depth": 0}, "takes a positive number"),
        ({"penalty__folds": 3}, "penalty=None has no setting"),
        ({"lerner": "tree"}, "Did you mean 'learner'"),
    ],
)
def test_a_bad_parameter_is_named_and_changes_nothing(params, message):
    model = cm.CureModel()
    with pytest.raises(cm.InputError, match=message):
        model.set_params(**params)
    assert model.get_params() == cm.CureModel().get_params()


@pytest.mark.parametrize("routing", [False, True])
def test_a_grid_search_over_a_learners_setting(routing):
    models = [cm.CureModel(learner=cm.learners.Tree(leaf=leaf)) for leaf in (5, 60)]
    by_hand = [cross_val_score(model, X, Y, cv=2).mean() for model in models]
    with config_context(enable_metadata_routing=routing):
        grid = {"learner__leaf": [5, 60]}
        search = GridSearchCV(cm.CureModel(learner="tree"), grid, cv=2, error_score="raise")
        search.fit(X, Y)
    assert by_hand[0] != by_hand[1]
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], by_hand)


def test_routing_does_not_change_a_pipeline_learner():
    model = cm.CureModel(learner=make_pipeline(StandardScaler(), LogisticRegression()))
    expected = clone(model).fit(X, Y).predict_cure(X)
    with config_context(enable_metadata_routing=True):
        np.testing.assert_array_equal(model.fit(X, Y).predict_cure(X), expected)


def test_routing_takes_the_outcome_to_fit_and_to_score():
    model, counts = cm.CureModel("age", "arm"), np.arange(len(DATA)) % 3 + 1
    data, outcome = DATA.assign(count=counts), OUTCOME | {"weights": "count"}
    by_hand = [
        clone(model).fit(data.iloc[a], **outcome).score(data.iloc[b])
        for a, b in KFold(2).split(data)
    ]
    arrays = {"time": DATA["time"], "event": DATA["event"], "weights": counts}
    with config_context(enable_metadata_routing=True):
        for params in (outcome, arrays):
            scores = cross_validate(model, data, cv=2, params=params, error_score="raise")
            np.testing.assert_allclose(scores["test_score"], by_hand)


def test_a_model_ends_a_pipeline_under_routing():
    pipeline = make_pipeline(StandardScaler(), cm.CureModel())
    expected = cross_val_score(cm.CureModel(), X, Y, cv=2)
    with config_context(enable_metadata_routing=True):
        found = cross_val_score(pipeline, X, Y, cv=2, error_score="raise")
    np.testing.assert_allclose(found, expected)

"""auto's choices, the tail rule for learners, users' classifiers, and the paper's algorithm."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import curemix as cm
from curemix.learners import LEARNERS


def fit(data, learner, **options):
    model = cm.CureModel("z1 + z2", "z1 + z2", learner=learner, **options)
    return model.fit(data, time="time", event="event")


def error(model, data):
    return ((1 - model.predict_cure(data) - data["true_pi"]) ** 2).mean()


@pytest.fixture(scope="module")
def crossed():
    return cm.simulate(2, 400, random_state=0)


@pytest.mark.parametrize("seed", [0, 1])  # In the second, a few rows tempt a threshold.
def test_auto_finds_an_interaction_among_noise_and_says_so(seed):
    data = cm.simulate("noise", 400, random_state=seed)
    columns = [f"z{k}" for k in range(1, 11)]
    model = cm.CureModel(columns, "z1 + z2", learner="auto", tail="exponential")
    model.fit(data, time="time", event="event")
    assert error(model, data) < 0.005
    assert "z1 × z2" in str(model.summary())


def test_a_learner_takes_the_long_tail_where_there_is_one():
    data = cm.simulate(3, 900, random_state=0)
    columns, learner = [f"z{k}" for k in range(1, 11)], cm.learners.Forest(trees=60, products=True)
    chosen, zero = (
        cm.CureModel(columns, columns[:5], learner=learner, tail=tail).fit(
            data, time="time", event="event"
        )
        for tail in ("auto", "zero")
    )
    assert chosen.cure_fraction_ < zero.cure_fraction_ - 0.03
    assert error(chosen, data) < error(zero, data)


@pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")
@pytest.mark.parametrize("learner", list(LEARNERS))
def test_no_learner_takes_the_long_tail_on_a_real_trial(learner):
    formula = "treatment + age + sex + nodes + extent"
    model = cm.CureModel(formula, formula, learner=learner)
    model.fit(cm.datasets.load_colon(), time="years", event="relapse")
    assert model.cure_fraction_ == pytest.approx(0.47, abs=0.03)


@pytest.mark.parametrize(
    "classifier",
    [
        RandomForestClassifier(20, min_samples_leaf=5),
        SVC(),
        KNeighborsClassifier(12),
        make_pipeline(PolynomialFeatures(2), LogisticRegression()),
        cm.learners.Classifier(DecisionTreeClassifier(), {"min_samples_leaf": [4, 150]}),
    ],
    ids=["forest", "scores only", "no weights", "pipeline", "grid"],
)
def test_any_classifier_serves_repeatably_and_is_left_unfitted(classifier, crossed):
    model = fit(crossed, classifier)
    assert error(model, crossed) < 0.25 * error(fit(crossed, "logit", tail="zero"), crossed)
    pd.testing.assert_series_equal(
        fit(crossed, classifier).predict(crossed), model.predict(crossed)
    )
    assert not hasattr(classifier, "classes_")


def test_logistic_regression_as_a_learner_finds_the_logit_fit():
    data = cm.simulate("weak", 2000, random_state=0)
    learned, exact = fit(data, LogisticRegression(C=1e6)), fit(data, "logit")
    np.testing.assert_allclose(learned.predict(data), exact.predict(data), atol=0.03)


def test_a_regressor_is_refused(crossed):
    with pytest.raises(cm.InputError, match="classifier"):
        fit(crossed, LinearRegression())


def test_imputation_with_a_logistic_classifier_is_a_noisy_em_for_the_logit():
    data = cm.simulate("weak", 1500, random_state=0)
    options = {"tail": "zero", "ties": "breslow"}
    drawn = fit(data, cm.learners.Linear(100.0), training="imputation", **options)
    exact = fit(data, "logit", **options)
    assert drawn.converged_
    np.testing.assert_allclose(drawn.predict(data), exact.predict(data), atol=0.02)
    # The paper's tolerance stops EM short of the optimum, but well within the sampling error.
    latency = exact.coefficients_.loc[["latency"]]
    assert ((drawn.coefficients_["estimate"] - latency["estimate"]).abs() < latency["se"]).all()


def test_imputation_searches_ten_folds_and_averages_five_draws(crossed):
    sizes = []

    class Spy(ClassifierMixin, BaseEstimator):
        def __init__(self, depth=1):
            self.depth = depth

        def fit(self, X, y):
            sizes.append(len(y))
            self.tree_ = DecisionTreeClassifier(max_depth=self.depth, random_state=0).fit(X, y)
            return self

        def predict_proba(self, X):
            return self.tree_.predict_proba(X)

    learner = cm.learners.Classifier(Spy(), {"depth": [1, 6]})
    model = fit(crossed, learner, training="imputation", tail="zero")
    assert sizes[:20] == [360] * 20
    assert model.settings_ == {"values": {"depth": [6]}}
    assert len(model._fitted.fit.curves.incidence.score.scores) == 5


@pytest.mark.parametrize(
    ("learner", "baseline"),
    [("tree", "cox"), ("svm", "aft"), ("xgboost", "weibull"), (cm.learners.Forest(30), "cox")],
    ids=str,
)
def test_imputation_learns_the_interaction(learner, baseline, crossed):
    model = fit(crossed, learner, baseline=baseline, training="imputation", tail="zero")
    assert error(model, crossed) < 0.05


def test_imputation_is_refused_where_labels_make_no_sense(crossed):
    with pytest.raises(cm.InputError, match="training='likelihood'"):
        fit(crossed, "tree", training="imputation", structure="promotion")


def test_a_common_end_of_follow_up_does_not_hide_the_effect_of_categories():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(2, size=(600, 5)), columns=list("abcde"))
    data["true_pi"] = 1 / (1 + np.exp(1 - 1.5 * data["a"] + data["b"]))
    times = np.where(rng.random(600) < data["true_pi"], rng.weibull(1.5, 600), np.inf)
    data = data.assign(time=np.minimum(times, 4), event=times < 4)
    model = cm.CureModel(list("abcde"), "1", learner="forest").fit(data, time="time", event="event")
    assert error(model, data) < 0.25 * data["true_pi"].var()


def test_auto_takes_members_of_the_users_choice(crossed):
    auto = cm.learners.Auto([cm.learners.Spline(), cm.learners.Tree(leaf=10)])
    assert "decision tree" in str(fit(crossed, auto).summary())


def test_a_classifiers_settings_are_checked():
    assert cm.learners.Classifier(SVC(), {"C": 2}).values == {"C": [2]}
    with pytest.raises(cm.InputError, match="Did you mean 'gamma'"):
        cm.learners.Classifier(SVC(), {"gama": [1]})

import pickle

import numpy as np
import pandas as pd
import pytest
from model.cohort import OUTCOME, cohort, fit, fitted
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import estimator_html_repr
from sklearn.utils.validation import check_is_fitted
from sksurv import metrics
from sksurv.util import Surv

import curemix as cm
from curemix.models.fit import problem_of, refit

DATA = cohort()
X, Y = DATA[["age", "arm"]], cm.outcome(DATA["time"], DATA["event"])
ATTRIBUTES = [name for name in dir(cm.CureModel) if name.endswith("_") and name[0] != "_"]


def test_a_clone_has_the_parameters_and_no_fit():
    model = fit(
        DATA, incidence=["age"], structure=cm.Transformation(0.5), baseline=cm.RoystonParmar(1)
    )
    check_is_fitted(model)
    other = clone(model)
    assert other.get_params() == model.get_params()
    assert "CureModel" in estimator_html_repr(other) and "CureModel" in estimator_html_repr(model)
    for use in (
        check_is_fitted,
        cm.CureModel.summary,
        lambda m: m.predict(X),
        lambda m: m.score(X, Y),
    ):
        with pytest.raises(NotFittedError):
            use(other)
    assert [name for name in ATTRIBUTES if hasattr(other, name)] == ["description_"]


def test_a_pickle_predicts_the_same_and_holds_no_labels():
    packed = pickle.dumps(fitted())
    assert (
        pickle.loads(packed)
        .predict_survival(X, [1, 2])
        .equals(fitted().predict_survival(X, [1, 2]))
    )
    assert b"p123" not in packed


@pytest.mark.parametrize(
    "y",
    [
        Y,
        Surv.from_arrays(DATA["event"], DATA["time"]),
        Surv.from_arrays(DATA["event"], DATA["time"], "relapsed", "years"),
        DATA[["time", "event"]],
    ],
    ids=["ours", "sksurv", "sksurv-renamed", "table"],
)
def test_every_kind_of_y_gives_the_same_fit(y):
    model = cm.CureModel().fit(X, y)
    pd.testing.assert_frame_equal(model.coefficients_, fitted().coefficients_)
    assert model.score(X, y) == pytest.approx(fitted().score(DATA))


@pytest.mark.parametrize(
    ("output", "sparse"), [("default", False), ("default", True), ("pandas", False)]
)
def test_a_pipeline(output, sparse):
    encoder = OneHotEncoder(drop="first", sparse_output=sparse)
    columns = make_column_transformer(
        (StandardScaler(), ["age"]), (encoder, ["arm"]), sparse_threshold=float(sparse)
    )
    pipeline = make_pipeline(columns.set_output(transform=output), cm.CureModel()).fit(X, Y)
    np.testing.assert_allclose(pipeline.predict(X), fitted().predict(X), rtol=1e-6)
    assert pipeline.score(X, Y) == pytest.approx(fitted().score(DATA))


@pytest.mark.parametrize("name", ["concordance_index_ipcw", "cumulative_dynamic_auc"])
def test_scikit_survival_takes_a_prediction_for_a_risk(name):
    y, options = Surv.from_arrays(DATA["event"], DATA["time"]), {"times": [1.0, 2.0]}
    options = options if "auc" in name else {"tau": 3.0}
    scorer = getattr(metrics, f"as_{name}_scorer")(cm.CureModel(), **options).fit(X, y)
    risk = 1 - fitted().predict_cure(X)
    expected = getattr(metrics, name)(y, y, risk, **options)["auc" in name]
    assert scorer.score(X, y) == pytest.approx(expected)
    assert expected > 0.55


def test_an_array_of_another_width_is_refused():
    array = np.column_stack([DATA["age"], DATA["arm"] == "new"])
    model = cm.CureModel("x0", "1").fit(array, Y)
    with pytest.raises(cm.InputError, match="3 columns, but the model was fitted to 2"):
        model.predict(array[:, [1, 0, 1]])
    assert len(model.predict(model._fitted.sample(array, Y).frame)) == len(array)


def test_cross_validation_scores_held_out_rows():
    by_hand = [fit(DATA.iloc[a]).score(DATA.iloc[b]) for a, b in KFold(3).split(DATA)]
    np.testing.assert_allclose(cross_val_score(cm.CureModel(), X, Y, cv=3), by_hand)
    np.testing.assert_allclose(cross_val_score(fitted(), DATA, cv=3, params=OUTCOME), by_hand)


def test_a_parallel_grid_search_equals_a_serial_one():
    grid = {"baseline": ["exponential", "weibull"], "incidence": ["1", "age + arm"]}
    serial, parallel = (
        GridSearchCV(cm.CureModel(latency="age"), grid, cv=3, n_jobs=jobs, error_score="raise").fit(
            X, Y
        )
        for jobs in (1, 2)
    )
    np.testing.assert_allclose(
        parallel.cv_results_["mean_test_score"], serial.cv_results_["mean_test_score"]
    )
    assert parallel.best_params_ == {"baseline": "weibull", "incidence": "age + arm"}
    assert parallel.predict(X).index.equals(X.index)


def state(model):
    again = refit(model._fitted, problem_of(model._fitted, model._fitted.sample(DATA)), retune=True)
    attributes = [repr(getattr(model, name)) for name in ATTRIBUTES]
    return attributes, repr(model.summary()), model.score(DATA), again.log_likelihood


def test_new_parameters_change_nothing_until_a_refit():
    model = fit(DATA, incidence=["age"])
    before = state(model)
    model.incidence.append("absent")
    model.set_params(
        baseline="weibull", structure="none", learner="tree", penalty="lasso", ties="x"
    )
    assert state(model) == before
    model.set_params(incidence=None, penalty=None, ties="grouped").fit(DATA, **OUTCOME)
    assert model.description_ == "Survival model without cure: weibull latency"


def test_a_failed_fit_leaves_the_model_as_it_was():
    model, fresh = fit(DATA), cm.CureModel("age + I(2 * age)", "1")
    before = state(model)
    for one in (model.set_params(**fresh.get_params()), fresh):
        with pytest.raises(cm.InputError, match="collinear"):
            one.fit(DATA, **OUTCOME)
    assert state(model) == before
    with pytest.raises(NotFittedError):
        check_is_fitted(fresh)

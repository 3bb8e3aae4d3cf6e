import numpy as np
import pytest

import curemix as cm

OUTCOME = {"time": "years", "event": "relapse"}


@pytest.fixture(scope="module")
def colon():
    return cm.datasets.load_colon()


@pytest.fixture(scope="module")
def model(colon):
    formula = "treatment * sex + bs(age, df=4) + C(extent)"
    return cm.CureModel(formula, "obstruction").fit(colon, **OUTCOME)


@pytest.mark.parametrize("name", ["treatment", "age", "sex", "extent", "obstruction"])
def test_it_is_the_mean_prediction_with_the_column_set(model, colon, name):
    data = colon.drop(columns=["years", "relapse"])
    found = cm.partial_dependence(model, data, name)
    assert len(found) == min(colon[name].nunique(), 21)
    expected = [model.predict_cure(data.assign(**{name: value})).mean() for value in found.index]
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_some_rows_stand_for_many_on_a_large_grid(model, colon):
    ages = np.linspace(30, 80, 251)
    found = cm.partial_dependence(model, colon, "age", values={"age": ages}).iloc[::50]
    expected = [model.predict_cure(colon.assign(age=age)).mean() for age in found.index]
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_rows_left_out_are_counted(model, colon):
    data = colon.assign(age=colon["age"].mask(colon.index < 3))
    with pytest.warns(cm.CuremixWarning, match="3 of 929 rows left out .* 'age'"):
        found = cm.partial_dependence(model, data, "sex")
    np.testing.assert_allclose(found, cm.partial_dependence(model, colon[3:], "sex"))


def test_a_model_without_cure_is_refused(colon):
    model = cm.CureModel("1", "age", structure="none").fit(colon, **OUTCOME)
    with pytest.raises(cm.InputError, match="no cure fraction"):
        cm.partial_dependence(model, colon, "age")


def test_two_covariates_give_a_table(model, colon):
    data = colon.head(100)
    table = cm.partial_dependence(model, data, "age", "treatment", values={"age": [40, 70]})
    assert (table.index.name, table.columns.name, table.shape) == ("age", "treatment", (2, 3))
    expected = model.predict_cure(data.assign(age=70, treatment="levamisole")).mean()
    assert table.loc[70, "levamisole"] == pytest.approx(expected)


def test_crossed_effects_show_a_saddle():
    data = cm.simulate(2, 400, 0)
    model = cm.CureModel("z1 * z2", "z1 + z2").fit(data, time="time", event="event")
    corners = cm.partial_dependence(model, data, ["z1", "z2"]).iloc[[0, -1], [0, -1]]
    np.testing.assert_allclose(corners, np.eye(2), atol=0.05)


def test_weights_count(colon):
    data = colon.head(200).assign(count=lambda rows: 1 + rows["over_4_nodes"].astype(int) * 2)
    model = cm.CureModel("sex + over_4_nodes", "1").fit(data, **OUTCOME, weights="count")
    repeated = data.loc[data.index.repeat(data["count"])].drop(columns="count")
    found = cm.partial_dependence(model, data, "sex")
    np.testing.assert_allclose(found, cm.partial_dependence(model, repeated, "sex"))
    with pytest.warns(cm.CuremixWarning, match="3 of 200 rows left out .* 'the weights'"):
        cm.partial_dependence(model, data.assign(count=data["count"].mask(data.index < 3)), "sex")


@pytest.mark.parametrize(
    ("names", "values", "message"),
    [
        ("agee", None, "Did you mean 'age'"),
        (["age", "age"], None, "two different"),
        ("age", {"sex": [0]}, "values= has 'sex'"),
        ("age", {"age": []}, "grid"),
        ("treatment", {"treatment": ["aspirin"]}, "aspirin"),
    ],
)
def test_mistakes_are_named(model, colon, names, values, message):
    with pytest.raises(cm.InputError, match=message):
        cm.partial_dependence(model, colon, names, values=values)

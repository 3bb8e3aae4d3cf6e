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
@pytest.mark.parametrize(("rows", "tolerance"), [(150, 1e-12), (None, 0.01)])
def test_it_is_the_mean_prediction_with_the_column_set(model, colon, name, rows, tolerance):
    data = colon.iloc[:rows].drop(columns=["years", "relapse"])
    found = cm.partial_dependence(model, data, name)
    assert len(found) == min(colon[name].nunique(), 21)
    expected = [model.predict_cure(data.assign(**{name: value})).mean() for value in found.index]
    np.testing.assert_allclose(found, expected, atol=tolerance)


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

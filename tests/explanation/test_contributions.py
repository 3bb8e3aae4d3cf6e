"""Shapley values, against a hand-worked case and every order of the columns."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit

import curemix as cm

OUTCOME = {"time": "years", "event": "relapse"}
TRIAL = cm.datasets.load_colon().dropna()


@pytest.fixture(scope="module")
def model():
    incidence, latency = "treatment * age + log(nodes + 1)", "over_4_nodes + age"
    return cm.CureModel(incidence, latency, baseline="weibull").fit(TRIAL, **OUTCOME)


def brute_force(predict, row, background, columns):
    orders, totals = list(permutations(columns)), dict.fromkeys(columns, 0.0)
    for order in orders:
        mixed = background.copy()
        for name in order:
            before = predict(mixed).mean()
            mixed[name] = row[name]
            totals[name] += (predict(mixed).mean() - before) / len(orders)
    return totals


def test_two_covariates_by_hand():
    model = cm.CureModel("age + over_4_nodes", "1").fit(TRIAL, **OUTCOME)
    constant, a, b = model.coefficients_["estimate"]["incidence"]
    neither, age, nodes, both = (
        expit(-(constant + a * years + b * many))
        for many in (0, 1)
        for years in (TRIAL["age"].mean(), 30)
    )
    found = cm.explain(model, {"age": 30, "over_4_nodes": True})
    expected = [(age - neither + both - nodes) / 2, (nodes - neither + both - age) / 2, neither]
    assert found.columns.tolist() == ["age", "over_4_nodes", "baseline"]
    assert np.allclose(found, [expected], atol=1e-12)


def test_risk_against_every_order(model):
    background, row = TRIAL[10:17], TRIAL.iloc[1]
    found = cm.explain(model, row, time=2, background=background).iloc[0]

    def risk(rows):
        return 1 - model.predict_survival(rows, 2)[2]

    expected = brute_force(risk, row, background, found.index[:-1])
    assert found.to_dict() == pytest.approx(expected | {"baseline": risk(background).mean()})


def test_a_loaded_model_explains_a_row_alone_as_it_does_among_others(model, tmp_path):
    model.save(tmp_path / "model.curemix")
    rows = TRIAL[:700].assign(age=TRIAL["age"].mask(TRIAL.index == 2))
    found = cm.explain(model, rows)
    assert np.allclose(found.sum(axis=1, min_count=1), model.predict_cure(rows), equal_nan=True)
    assert found.loc[2].isna().all()
    assert (found["over_4_nodes"].dropna() == 0).all()  # it is in the latency alone
    assert found.attrs["typical"] == {
        "treatment": TRIAL["treatment"].mode()[0],
        "age": pytest.approx(TRIAL["age"].mean()),
        "nodes": pytest.approx(TRIAL["nodes"].mean()),
        "over_4_nodes": False,
    }
    alone = cm.explain(cm.load(tmp_path / "model.curemix"), rows[-1:])
    pd.testing.assert_frame_equal(alone, found[-1:])


def test_sampled_orders_add_up_and_come_close(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 12))
    time = np.where(rng.logistic(size=500) < X[:, :6].sum(axis=1) / 2, rng.random(500), 3)
    model = cm.CureModel().fit(X, cm.outcome(time, time < 3))
    for background in (None, X[-3:]):
        found = cm.explain(model, X[:5], time=0.5, background=background)
        with monkeypatch.context() as patch:
            patch.setattr("curemix.validation.explain.MOST_EXACT_SHAPLEY_COLUMNS", 12)
            exact = cm.explain(model, X[:5], time=0.5, background=background)
        assert exact.attrs["exact"] and not found.attrs["exact"]
        assert np.allclose(found.sum(axis=1), 1 - model.predict_survival(X[:5], 0.5)[0.5])
        assert np.allclose(found, exact, atol=0.01)


def test_a_large_background_gives_its_mean_prediction(model):
    found = cm.explain(model, TRIAL[:1], background=TRIAL)
    assert found["baseline"].item() == pytest.approx(model.cure_fraction_, abs=1e-3)


def test_start_stop_rows_are_explained_by_subject_unless_the_path_matters():
    early = TRIAL.assign(start=0.0, years=TRIAL["years"] / 2, relapse=0, late=0)
    late = TRIAL.assign(start=TRIAL["years"] / 2, late=TRIAL["id"] % 2)
    rows = pd.concat([early, late], ignore_index=True)
    model = cm.CureModel("age", "late", baseline="weibull")
    model.fit(rows, subject="id", entry="start", **OUTCOME)
    total = cm.explain(model, rows, background=rows).sum(axis=1)
    pd.testing.assert_series_equal(total, model.predict_cure(rows), check_names=False)
    with pytest.raises(cm.InputError, match="subject 1 follows a path"):
        cm.explain(model, rows, time=2)


def test_refusals(model):
    with pytest.raises(cm.InputError, match="one number"):
        cm.explain(model, TRIAL[:1], time=[1, 2])
    with pytest.raises(cm.InputError, match=r"In the background.*'age'"):
        cm.explain(model, TRIAL[:1], background=TRIAL.drop(columns="age"))
    with pytest.raises(cm.InputError, match="no cure"):
        cm.explain(cm.CureModel("1", "age", structure="none").fit(TRIAL, **OUTCOME), TRIAL)


def test_the_plot_steps_from_the_baseline_to_the_prediction(model):
    row = TRIAL[1:2]
    ax = cm.plot.explanation(model, row, time=2, top=2, ax=Figure().subplots())
    first, _, last = ax.patches
    assert first.get_x() == pytest.approx(cm.explain(model, row, time=2)["baseline"].item())
    assert last.get_x() + last.get_width() == pytest.approx(
        1 - model.predict_survival(row, 2)[2].item()
    )
    assert ax.get_yticklabels()[-2].get_text() == "2 others"

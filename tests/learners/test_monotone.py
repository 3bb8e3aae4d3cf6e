"""Monotone constraints hold in the final predictions, where the truth bends the other way too."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import curemix as cm
from curemix.learners import XGBoost

OUTCOME = {"time": "time", "event": "event"}


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(0)
    income, debt, owner = rng.normal(size=600), rng.normal(size=600), rng.integers(2, size=600)
    channel = rng.choice([*"abc"], 600)
    logit = np.sin(3 * income) - income + income * debt + (2 * owner - 1) * (debt + 0.5)
    time = np.where(rng.logistic(size=600) < logit + (channel == "b"), rng.random(600), 3)
    columns = {"income": income, "debt": debt, "owner": owner, "channel": channel}
    return pd.DataFrame(columns | {"time": time, "event": time < 3})


def steps(predict, loans, name, values):
    return np.diff([predict(loans[:60].assign(**{name: value})) for value in values], axis=0)


@pytest.mark.parametrize("coding", [(0, 1), (1, 0)])
@pytest.mark.parametrize("training", ["likelihood", "imputation"])
def test_the_risk_moves_one_way(loans, tmp_path, coding, training):
    loans = loans.assign(owner=np.array(coding)[loans["owner"]])
    sign, grid = coding[1] - coding[0], np.linspace(-3, 3, 25)
    learner = XGBoost(trees=25, products=True, monotone={"income": -1, "owner": sign})
    model = cm.CureModel("channel + owner + income + debt", "1", learner=learner, training=training)
    clone(model).fit(loans, **OUTCOME).save(tmp_path / "model.curemix")
    loaded = cm.load(tmp_path / "model.curemix")
    assert loaded.learner == learner
    for moves in (
        -steps(loaded.predict, loans, "income", grid),
        sign * steps(loaded.predict, loans, "owner", [0, 1]),
    ):
        assert moves.min() >= 0 and moves.max() > 0.01
    free = model.set_params(learner__monotone=None).fit(loans, **OUTCOME)
    assert steps(free.predict, loans, "income", grid).max() > 0.01


@pytest.mark.parametrize("tail", ["zero", "exponential"])
def test_with_both_parts_held_the_risk_by_every_time_moves_one_way(loans, tmp_path, tail):
    # Income now delays events too, on the whole but not everywhere.
    power = 2 ** (np.sin(3 * loans["income"]) - loans["income"])
    loans = loans.assign(time=loans["time"] ** power.where(loans["event"], 1))
    learner, formula = XGBoost(monotone={"income": -1, "owner": 1}), "channel + owner + income"
    model = cm.CureModel(formula, formula, learner=learner, latency_learner=learner, tail=tail)
    model.fit(loans, **OUTCOME).save(tmp_path / "model.curemix")
    times, grid = [0.01, 0.1, 0.5, 0.9, 2], np.linspace(-3, 3, 13)

    def survival(rows):
        return model.predict_survival(rows, times)

    model = cm.load(tmp_path / "model.curemix")
    assert steps(survival, loans, "income", grid).min() > -1e-12
    assert steps(survival, loans, "owner", [1, 0]).min() > -1e-12
    among_uncured = partial(model.predict_survival, times=times, uncured=True)
    assert steps(among_uncured, loans, "income", grid).max() > 0.01
    model.set_params(latency_learner="xgboost").fit(loans, **OUTCOME)
    assert steps(survival, loans, "income", grid).min() < -0.001


@pytest.mark.parametrize(
    ("formula", "monotone", "message"),
    [
        ("income", {"incom": 1}, "'income'"),
        ("income + channel", {"channel": 1}, "is a category"),
        ("income * debt", {"income": 1}, "term income:debt"),
        ("income + I(income**2)", {"income": 1}, "cannot hold"),
        ("income", {"income": "down"}, "1 if the risk rises"),
    ],
)
def test_a_constraint_that_could_not_hold_is_refused(loans, formula, monotone, message):
    with pytest.raises(cm.InputError, match=message):
        cm.CureModel(formula, "1", learner=XGBoost(monotone=monotone)).fit(loans, **OUTCOME)


def test_a_blend_refuses_a_constrained_member(loans):
    with pytest.raises(cm.InputError, match="monotone"):
        blend = cm.learners.Auto((XGBoost(monotone={"income": -1}),))
        cm.CureModel("income", "1", learner=blend).fit(loans, **OUTCOME)

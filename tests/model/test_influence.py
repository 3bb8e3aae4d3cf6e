import warnings

import numpy as np
import pandas as pd
import pytest

import curemix as cm
from curemix.data.outliers import far_values

OUTCOME = {"time": "t", "event": "e"}


def cohort(n=400):
    rng = np.random.default_rng(0)
    age = rng.normal(60, 12, n).round()
    uncured = rng.random(n) < 1 / (1 + np.exp(0.067 * (age - 60)))
    t = np.where(uncured, rng.weibull(1.5, n) * np.exp(-0.02 * (age - 60)), np.inf)
    return pd.DataFrame({"t": np.minimum(t, 8), "e": t < 8, "age": age, "z": rng.normal(size=n)})


DATA = cohort()
EVENT, CURED = DATA.index[DATA["e"]], DATA.index[~DATA["e"]]


def with_age(value, rows=EVENT[:1]):
    return DATA.assign(age=DATA["age"].mask(DATA.index.isin(rows), value))


@pytest.mark.parametrize(
    "model",
    [
        cm.CureModel("age + z", "z"),
        cm.CureModel("z", "age", baseline="weibull"),
        cm.CureModel("age", "age", baseline="aft"),
        cm.CureModel("age * z", "age", penalty="lasso"),
        cm.CureModel("z", "age", learner="forest"),
        cm.CureModel("1", "1", shape="age", baseline="weibull"),
        cm.CureModel(latency="age", structure="none"),
    ],
    ids=range(7),
)
def test_the_cell_that_decides_a_coefficient_is_named(model):
    with pytest.raises(cm.InputError, match=f"'age', row {EVENT[0]}: 999 is far.*trust='age'"):
        model.fit(with_age(999), **OUTCOME)


@pytest.mark.parametrize("code", [999, -99])
def test_a_code_in_several_rows_does_not_mask_itself(code):
    data = with_age(code, DATA.index[:12])
    slope = cm.CureModel("age", "1").fit(DATA[12:], **OUTCOME).coefficients_["estimate"].iloc[1]
    with pytest.raises(cm.InputError, match=f"row 0: {code} .*11 more.*and {slope:.3f} "):
        cm.CureModel("age", "1").fit(data, **OUTCOME)


@pytest.mark.parametrize("share", [0.11, 0.3, 0.7])
def test_a_code_is_caught_however_many_rows_hold_it(share):
    data = with_age(999, DATA.index[: int(400 * share)])
    with pytest.raises(cm.InputError, match="'age', row 0: 999 is far"):
        cm.CureModel("age", "1").fit(data, **OUTCOME)


def test_a_few_doses_are_no_code():
    assert not far_values(pd.DataFrame({"dose": [0, 0.2, 1, 5] * 100}), ["dose"])


@pytest.mark.parametrize("formula", ["age", "ns(age, df=3)", "bs(age, df=5)"])
def test_a_far_value_in_a_new_row_is_warned_of(formula):
    model, new = cm.CureModel(formula, "1").fit(DATA, **OUTCOME), with_age(9999, [2])[:3]
    for call in (model.predict_cure, lambda rows: cm.explain(model, rows)):
        with pytest.warns(cm.CuremixWarning, match="'age', row 2: 9,?999 is over 10 standard"):
            call(new)
    with warnings.catch_warnings(action="error"):
        model.predict_cure(DATA)
        model.fit(DATA, **OUTCOME, trust="age").predict_cure(new)


@pytest.mark.parametrize("baseline", ["cox", "aft", "weibull"])
def test_a_value_a_million_deviations_out_is_not_called_a_boundary(baseline):
    with pytest.raises(cm.InputError, match=f"row {CURED[0]}: 12000000 is far"):
        cm.CureModel("age", "age", baseline=baseline).fit(with_age(1.2e7, CURED[:1]), **OUTCOME)


def test_a_far_value_that_decides_nothing_is_kept():
    far, rest = (
        cm.CureModel("age", "1").fit(data, **OUTCOME).coefficients_["estimate"]
        for data in (with_age(999, CURED[:1]), DATA.drop(CURED[0]))
    )
    np.testing.assert_allclose(far, rest, rtol=1e-4)


def test_a_code_with_its_own_indicator_is_kept():
    data = with_age(999, DATA.index[:20]).eval("unknown = age == 999")
    table = cm.CureModel("age + unknown", "1").fit(data, **OUTCOME).coefficients_
    assert table.loc[("incidence", "age"), "estimate"] == pytest.approx(-0.067, abs=0.02)


def test_compare_and_analyze_stop_once_and_go_on_when_trusted():
    data, models = with_age(999), {"age": cm.CureModel("age", "1")}
    with pytest.raises(cm.InputError, match="999 is far"):
        cm.compare(models, data, **OUTCOME)
    with pytest.raises(cm.InputError, match="999 is far"):
        cm.analyze(data, covariates=["age"], **OUTCOME)
    assert "failed" not in cm.compare(models, data, trust="all", **OUTCOME).loc["age"]["flags"]
    found = cm.analyze(data, covariates=["age"], learners=[], bootstrap=5, trust="age", **OUTCOME)
    assert not found.failures


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.lognormal(0, 1, 300),
        lambda rng: rng.lognormal(0, 2, 300),
        lambda rng: rng.negative_binomial(0.3, 0.1, 300),
        lambda rng: rng.poisson(0.3, 300),
        lambda rng: rng.binomial(1, 0.01, 300),
        lambda rng: rng.binomial(1, 0.2, 300) * rng.lognormal(3, 1.5, 300),
    ],
    ids=range(6),
)
def test_skewed_columns_seldom_have_a_far_value(draw):
    rng = np.random.default_rng(0)
    columns = (pd.DataFrame({"x": draw(rng)}) for _ in range(200))
    assert sum(bool(far_values(one, ["x"])) for one in columns) <= 2


def test_no_gene_has_a_far_value(shared):
    genes = pd.read_csv(shared / "aml_train.csv")
    assert far_values(genes, list(genes)) == {}

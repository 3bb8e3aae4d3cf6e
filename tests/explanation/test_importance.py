import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import curemix as cm

OUTCOME = {"time": "time", "event": "event"}


def draw(n, seed=0):
    """``site`` and a×b act on cure, and ``dose`` on timing."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 4)), columns=["a", "b", "dose", "noise"])
    data["site"] = rng.choice(["lung", "skin", "bone"], n)
    uncured = rng.random(n) < expit(2 * data["a"] * data["b"] + 2 * (data["site"] == "lung"))
    time = np.where(uncured, rng.exponential(np.exp(-0.8 * data["dose"])), np.inf)
    end = rng.uniform(5, 40, n)
    return data.assign(time=np.minimum(time, end), event=time <= end)


@pytest.mark.parametrize("options", [{}, {"baseline": "weibull"}, {"penalty": "lasso"}], ids=str)
def test_each_column_matters_in_its_own_part(options):
    data, formula = draw(700), "a * b + site + dose + noise"
    model = cm.CureModel(formula, formula, **options).fit(data, **OUTCOME)
    result = cm.permutation_importance(model, data)
    clear = result.table[result.table["lower"] > 0.005]
    assert set(clear.loc["incidence"].index) == {"a", "b", "site"}
    assert set(clear.loc["latency"].index) == {"dose"}
    assert "5 folds" in result


@pytest.mark.parametrize("special", [{}, {"entry": "entry"}], ids=str)
def test_it_equals_shuffling_the_table_and_scoring_it(special):
    data, test = (draw(400, seed).eval("entry = time / 5") for seed in (0, 1))
    model = cm.CureModel("a * b + site", "dose", shape="noise + dose", baseline="weibull")
    table = cm.permutation_importance(
        model.fit(data, **OUTCOME, **special), test, cv=None, repeats=100
    ).table.droplevel("part")
    rng = np.random.default_rng(0)
    for name in ("a", "site", "dose", "noise"):
        shuffled = pd.concat(
            [test.assign(**{name: rng.permutation(test[name])}) for _ in range(100)]
        )
        expected = model.score(test) - model.score(shuffled)
        assert table.loc[name, "importance"] == pytest.approx(expected, rel=0.08, abs=0.002)


@pytest.mark.parametrize("latency", ["new", "new + dose"])
def test_a_cohort_with_short_follow_up_keeps_its_own_tail(latency):
    def with_newcomers(rows):
        end = np.where(new := rows.index % 2, 0.7 + rows.index % 7 / 20, np.inf)
        time = rows["time"] * (1 + new)
        event = rows["event"] & (time <= end)
        return rows.assign(new=new, same=new, time=time.clip(upper=end), event=event)

    data, test = (with_newcomers(draw(600, seed)) for seed in (0, 1))
    model = cm.CureModel("same", latency).fit(data, **OUTCOME)
    table = cm.permutation_importance(model, test, cv=None, repeats=100).table
    expected = model.score(test) - model.score(pd.concat([test.assign(new=k) for k in (0, 1)]))
    assert table["importance"]["latency", "new"] == pytest.approx(expected, abs=0.003)


def test_a_learner_is_not_credited_for_noise():
    data = cm.simulate("noise", 500, 0)
    model = cm.CureModel([f"z{k}" for k in range(1, 11)], "z1 + z2", learner="forest")
    result = cm.permutation_importance(model.fit(data, **OUTCOME), data, cv=3, repeats=3)
    importance = result.table.loc["incidence", "importance"]
    assert set(importance.index[:2]) == {"z1", "z2"}
    assert importance.iloc[2:].abs().max() < importance.iloc[1] / 4


def test_the_error_matches_the_spread_over_test_sets():
    model = cm.CureModel("site", "dose").fit(draw(500), **OUTCOME)
    tables = [cm.permutation_importance(model, draw(300, s), cv=None).table for s in range(1, 41)]
    spread = np.std([table["importance"] for table in tables], axis=0)
    np.testing.assert_allclose(np.mean([table["se"] for table in tables], axis=0), spread, rtol=0.3)


def test_frequency_weights_act_as_repeated_rows():
    model = cm.CureModel("site", "dose").fit(draw(500), **OUTCOME)
    test = draw(400, 1).assign(count=lambda rows: 1 + 4 * (rows["site"] == "lung"))
    weighted = cm.permutation_importance(model, test, cv=None, repeats=100, weights="count")
    repeated = test.loc[test.index.repeat(test["count"])]
    expected = cm.permutation_importance(model, repeated, cv=None, repeats=100)
    np.testing.assert_allclose(weighted.table.iloc[:, :2], expected.table.iloc[:, :2], rtol=0.08)


def test_mistakes_are_refused():
    data = draw(100)
    model = cm.CureModel("a", "dose").fit(data, **OUTCOME)
    with pytest.raises(cm.InputError, match="for a test set"):
        cm.permutation_importance(model, data, cv=None)
    with pytest.raises(cm.InputError, match="cv must be"):
        cm.permutation_importance(model, data, cv=1)
    with pytest.raises(cm.InputError, match="no covariates"):
        cm.permutation_importance(cm.CureModel("1", "1").fit(data, **OUTCOME), data)

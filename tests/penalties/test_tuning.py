"""Penalties as a user meets them: tuning, paths, selection and mistakes."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import curemix as cm

OUTCOME = {"time": "years", "event": "relapse"}


def draw(n, p, seed=0, effect=1.5):
    """x0 and x1 act on cure, x2 and x3 on timing."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p))
    uncured = rng.random(n) < expit(0.5 + effect * (x[:, 0] - x[:, 1]))
    time = rng.exponential(np.exp(0.4 * effect * (x[:, 3] - x[:, 2])))
    time, end = np.where(uncured, time, np.inf), rng.uniform(5, 40, n)
    return pd.DataFrame(x).add_prefix("x"), cm.outcome(np.minimum(time, end), time <= end)


@pytest.fixture(scope="module")
def wide():
    x, y = draw(250, 300)
    return cm.CureModel(penalty="lasso").fit(x, y), x, y


@pytest.fixture(scope="module")
def colon():
    return cm.datasets.load_colon()


def test_the_lasso_keeps_the_true_columns_and_predicts(wide):
    model, x, y = wide
    table = model.coefficients_
    assert (table.loc["incidence", "estimate"][["x0", "x1"]] * [1, -1] > 0.4).all()
    assert (table.loc["latency", "estimate"][["x2", "x3"]] * [1, -1] > 0.15).all()
    assert (table["estimate"] == 0).mean() > 0.85
    assert table[["se", "lower", "upper", "p"]].isna().all().all()
    assert list(model.settings_) == ["incidence strength", "latency strength"]
    assert "Penalty: lasso" in model.summary()
    test = draw(2000, 300, seed=1)
    assert model.score(*test) > cm.CureModel("1", "1").fit(x, y).score(*test) + 0.1


@pytest.mark.parametrize("penalty", ["ridge", "lasso", "elasticnet"])
@pytest.mark.parametrize("baseline", ["cox", "weibull"])
def test_pure_noise_costs_little(penalty, baseline):
    train, test = draw(100, 120, effect=0), draw(1500, 120, seed=1, effect=0)
    model = cm.CureModel(penalty=penalty, baseline=baseline).fit(*train)
    null = cm.CureModel("1", "1", baseline=baseline).fit(*train)
    assert model.converged_
    assert model.score(*test) > null.score(*test) - 0.06


# With seed 1006, weakening both parts together ends on a local maximum with the signs swapped.
@pytest.mark.parametrize("seed", [0, 1006])
def test_the_tail_follows_the_data(seed):
    data = cm.simulate(1, 600, seed)
    model = cm.CureModel("z1 + z2", "z1 + z2", penalty="lasso")
    model.fit(data, time="time", event="event")
    assert np.mean((model.predict(data) - data["true_pi"]) ** 2) < 0.01
    overfitted = cm.CureModel(penalty=cm.Penalty("ridge", 0.01, 0.01))
    plain = cm.CureModel("1", "1").fit(*draw(80, 60, seed)).cure_fraction_
    assert overfitted.fit(*draw(80, 60, seed)).cure_fraction_ == pytest.approx(plain, abs=0.05)


def test_units_row_order_and_frequency_weights_change_nothing():
    x, y = draw(150, 6)
    counts = 1 + np.arange(150) % 3
    weighted = cm.CureModel(penalty="lasso").fit(x, y, weights=counts)
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(150), counts))
    repeated = cm.CureModel(penalty="lasso").fit(x.iloc[rows] * 100 + 5, y[rows])
    assert repeated.settings_ == pytest.approx(weighted.settings_)
    np.testing.assert_allclose(repeated.predict(x * 100 + 5), weighted.predict(x), atol=1e-5)


@pytest.mark.parametrize("tail", ["zero", "exponential"])
def test_many_rows_are_tuned_on_some_and_fitted_on_all(tail):
    x, y = draw(12_000, 6)
    model, plain = (cm.CureModel(penalty=one, tail=tail).fit(x, y) for one in ("lasso", None))
    assert model.converged_
    gaps = model.coefficients_["estimate"] - plain.coefficients_["estimate"]
    assert gaps.abs().max() < 0.1
    assert model.log_likelihood_ > plain.log_likelihood_ - 15


@pytest.mark.parametrize("name", ["treatment", "C(treatment)"])
def test_a_spared_column_is_not_shrunk(colon, name):
    penalty = cm.Penalty(incidence=10, latency=10, unpenalised=name)
    formula = "C(treatment) * age + sex"
    model = cm.CureModel(formula, formula, penalty=penalty, tail="zero").fit(colon, **OUTCOME)
    plain = cm.CureModel("C(treatment)", "C(treatment)", tail="zero").fit(colon, **OUTCOME)
    found = model.coefficients_["estimate"]
    pd.testing.assert_series_equal(found[found != 0], plain.coefficients_["estimate"], atol=1e-5)


@pytest.mark.parametrize("kind", ["ridge", "lasso"])
def test_a_separating_column_gets_a_finite_estimate_unless_it_is_spared(colon, kind):
    data = colon.assign(marker=(colon["relapse"] == 1) & (colon["id"] % 5 == 0))
    model = cm.CureModel("age + marker", "sex", penalty=kind).fit(data, **OUTCOME)
    assert model.converged_
    assert 1 < model.coefficients_["estimate"].iloc[2] < 12
    assert model.boundary_ == ()
    model.set_params(penalty=cm.Penalty(kind, unpenalised="marker"))
    with pytest.warns(cm.CuremixWarning, match="incidence marker"):
        model.fit(data, **OUTCOME)


def test_copies_of_a_column_share_its_effect():
    x, y = draw(200, 4)
    x["copy"] = x["x0"]
    ridge = cm.CureModel(penalty="ridge").fit(x, y).coefficients_["estimate"]
    assert ridge["incidence", "copy"] == pytest.approx(ridge["incidence", "x0"])
    penalty = cm.Penalty("lasso", 0.02, 0.02)
    twice, once = cm.CureModel(penalty=penalty), cm.CureModel(penalty=penalty)
    np.testing.assert_allclose(
        twice.fit(x, y).predict(x), once.fit(x.iloc[:, :4], y).predict(x), atol=1e-5
    )


def test_the_path_passes_through_the_model(wide):
    model, x, y = wide
    path = cm.penalty_path(model, x, y)
    for part, chosen in path.chosen.items():
        slopes, scores = path.coefficients[part], path.scores[part]
        own = model.coefficients_.loc[part, "estimate"][slopes.columns]
        np.testing.assert_allclose(slopes.loc[chosen], own, atol=1e-3)
        assert scores["nonzero"].iloc[0] <= 1 < scores["nonzero"].iloc[-1]
        assert scores.loc[chosen, "score"] > scores["score"].max() - 0.005
        assert scores.loc[chosen, "se"] == 0
    assert "The latency path" in path


def test_stability_selection_puts_each_column_in_its_part(wide):
    result = cm.stability_selection(*wide, n=30)
    assert {part: sorted(terms) for part, terms in result.selected.items()} == {
        "incidence": ["x0", "x1"],
        "latency": ["x2", "x3"],
    }
    assert len(result.frequencies) == 600
    assert "4 of 600" in result
    again = cm.stability_selection(*wide, n=30)
    pd.testing.assert_series_equal(again.frequencies, result.frequencies)


def test_stability_selection_keeps_little_noise_among_few_columns():
    kept = 0
    for seed in range(4):
        x, y = draw(300, 12, seed)
        result = cm.stability_selection(cm.CureModel(penalty="lasso").fit(x, y), x, y, n=20)
        assert {"x0", "x1"} <= set(result.selected["incidence"])
        kept += sum(map(len, result.selected.values()))
    assert kept <= 16 + 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "laso"}, "Did you mean 'lasso'"),
        ({"kind": 1.5}, "no penalty 1.5"),
        ({"latency": -1}, "latency strength"),
        ({"incidence": np.nan}, "incidence strength"),
        ({"folds": 1}, "folds"),
        ({"unpenalised": "agee"}, "Did you mean 'age'"),
    ],
)
def test_a_bad_penalty_is_named(colon, options, message):
    with pytest.raises(cm.InputError, match=message):
        cm.CureModel("age", "age", penalty=cm.Penalty(**options)).fit(colon, **OUTCOME)


def test_what_cannot_be_done_is_refused(colon):
    def fit(data=colon, **options):
        return cm.CureModel("age", "age", **options).fit(data, **OUTCOME)

    with pytest.raises(cm.InputError, match="'aft' does not take a penalty"):
        fit(penalty="lasso", baseline="aft")
    with pytest.raises(cm.InputError, match="too few events"):
        fit(colon.assign(relapse=colon.index == 3), penalty="lasso")
    with pytest.raises(cm.InputError, match="no penalty"):
        cm.penalty_path(fit(), colon)
    with pytest.raises(cm.InputError, match="ridge selects nothing"):
        cm.stability_selection(fit(penalty="ridge"), colon)
    with pytest.raises(cm.InputError, match="threshold"):
        cm.stability_selection(fit(penalty="lasso"), colon, threshold=60)

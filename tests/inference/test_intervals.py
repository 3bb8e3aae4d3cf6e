import numpy as np
import pandas as pd
import pytest
from inference.trials import fitted, trial
from scipy import special
from sklearn.base import clone

import curemix as cm
from curemix.data.nonparametric import kaplan_meier

DATA = trial()
NEW = pd.DataFrame({"arm": [0, 1], "x": [-0.5, 0.0]}, index=["a", "b"])
Z = special.ndtri(0.975)


@pytest.fixture(scope="module", params=["cox", "weibull"])
def both(request):
    model = fitted(DATA, baseline=request.param)
    return model, cm.bootstrap(model, DATA, n=150)


def widths(table):
    return (table["upper"] - table["lower"]).to_numpy()


def test_with_no_covariates_survival_has_greenwoods_interval():
    model = fitted(DATA, "1")
    curve = kaplan_meier(model._fitted.sample(DATA).outcome)
    greenwood = np.cumsum(curve.events / curve.at_risk / (curve.at_risk - curve.events))
    at = [20, 100, 200]
    survival = curve.survival[at]
    reach = np.exp(Z * np.sqrt(greenwood[at]) / -np.log(survival))
    table = cm.intervals(model, NEW[:1], "survival", curve.times[at])
    expected = np.column_stack([survival, survival**reach, survival ** (1 / reach)])
    np.testing.assert_allclose(table, expected, atol=0.002)


def test_an_exponential_has_textbook_limits():
    model = fitted(DATA, "1", baseline="exponential", structure="none")
    events = DATA["event"].sum()
    rate, factors = events / DATA["time"].sum(), np.exp(np.array([0, -Z, Z]) / np.sqrt(events))
    np.testing.assert_allclose(cm.intervals(model, NEW, "hazard", 2).iloc[0], rate * factors, 1e-5)
    median = cm.intervals(model, NEW, "quantile").iloc[0]
    np.testing.assert_allclose(median, np.log(2) / rate * factors, 1e-3)


def test_under_a_stated_tail_the_reference_subjects_cure_is_the_intercept(both):
    stated = clone(both[0]).set_params(tail="zero").fit(DATA, time="time", event="event")
    intercept = stated.coefficients_.loc["incidence", "Intercept"]
    expected = special.expit(-intercept[["estimate", "upper", "lower"]].to_numpy())
    np.testing.assert_allclose(cm.intervals(stated, {"arm": 0, "x": 0}).iloc[0], expected, 1e-4)
    # Follow-up is long, so the unseen tail adds little.
    default = cm.intervals(both[0], {"arm": 0, "x": 0}).iloc[0]
    np.testing.assert_allclose(default, expected, atol=0.02)


@pytest.mark.parametrize(
    ("quantity", "options"),
    [
        ("cure", {"given": [0.5, 1.0]}),
        ("survival", {"times": [0.5, 2], "uncured": True}),
        ("cumulative_hazard", {"times": [1, 2], "given": 0.3}),
        ("quantile", {"q": [0.2, 0.5], "uncured": True}),
        ("restricted_mean", {"times": [3], "given": 0.5}),
    ],
)
def test_the_delta_method_and_the_bootstrap_agree(both, quantity, options):
    model, replicates = both
    delta = cm.intervals(model, NEW, quantity, level=0.8, **options)
    resampled = cm.intervals(model, NEW, quantity, level=0.8, bootstrap=replicates, **options)
    direct = getattr(model, f"predict_{quantity}")(NEW, **options)
    np.testing.assert_array_equal(delta["estimate"], direct.to_numpy().ravel())
    np.testing.assert_allclose(widths(delta), widths(resampled), rtol=0.35)


def test_limits_keep_to_the_range(both):
    table = cm.intervals(both[0], NEW.assign(x=[-6, 6]), "survival", [0, 1e-3, 5, np.inf])
    assert table.loc["a", 0].tolist() == [1, 1, 1]
    assert ((table >= 0) & (table <= 1)).all(axis=None)
    never = cm.intervals(both[0], NEW, "quantile", q=0.95)
    assert np.isinf(never).all(axis=None)


@pytest.mark.parametrize("quantity", ["cure", "quantile"])
def test_a_missing_covariate_gives_no_limits(both, quantity):
    table = cm.intervals(both[0], NEW.assign(x=[np.nan, 0]), quantity)
    assert table.isna().sum(axis=1).tolist() == [3, 0]


@pytest.mark.parametrize("baseline", ["exponential", "cox"])
def test_a_group_in_which_nobody_is_cured_has_the_rule_of_three(baseline):
    data = pd.concat([DATA[DATA["event"]][:30].assign(arm=0), trial(seed=1).assign(arm=1)])
    with pytest.warns(cm.CuremixWarning, match="boundary"):
        model = cm.CureModel("arm", "1", baseline=baseline).fit(data, time="time", event="event")
    cure = cm.intervals(model, NEW)
    assert cure["upper"]["a"] == pytest.approx(1 - np.exp(-1.92 / 30), abs=0.04)
    assert widths(cure)[1] < 0.12
    drawn = cm.draws(model).predict_cure(NEW).quantile(0.975)
    np.testing.assert_allclose(drawn, cure["upper"], atol=0.015)


def test_a_group_with_no_events_is_not_certain_to_be_cured():
    data = pd.concat([DATA[~DATA["event"]][:30].assign(arm=0), trial(seed=1).assign(arm=1)])
    with pytest.warns(cm.CuremixWarning, match="boundary"):
        alike, apart = (
            cm.CureModel("arm", latency).fit(data, time="time", event="event")
            for latency in ("1", "arm")
        )
    assert 0.7 < cm.intervals(alike, NEW)["lower"]["a"] < 0.96
    assert cm.intervals(apart, NEW)["lower"]["a"] < 0.5
    with pytest.raises(cm.InputError, match="boundary"):
        cm.draws(apart)


def test_bad_requests_are_refused(both):
    model, replicates = both
    mistakes = {
        "Did you mean 'survival'": lambda: cm.intervals(model, NEW, "survivl", 1),
        "needs times": lambda: cm.intervals(model, NEW, "survival"),
        "takes no times": lambda: cm.intervals(model, NEW, "cure", 1),
        "level": lambda: cm.intervals(model, NEW, level=95),
        "result of cm.bootstrap": lambda: cm.intervals(model, NEW, bootstrap=200),
        "another model": lambda: cm.intervals(fitted(DATA, "x"), NEW, bootstrap=replicates),
        "not a covariate": lambda: cm.standardise(model, DATA, "time"),
        "values=": lambda: cm.standardise(model, DATA, "x"),
        "no value of arm": lambda: cm.standardise(model, DATA, "arm", reference=2),
    }
    for message, call in mistakes.items():
        with pytest.raises(cm.InputError, match=message):
            call()


def test_standardising_averages_predictions(both):
    model, replicates = both
    data = DATA[:60]
    result = cm.standardise(model, data, "arm", times=2, reference=1, level=0.8)
    means = np.array(
        [
            [
                model.predict_cure(rows).mean(),
                model.predict_survival(rows, 2).mean().item(),
                model.predict_restricted_mean(rows, 2).mean().item(),
            ]
            for rows in (data.assign(arm=1), data.assign(arm=0))
        ]
    )
    np.testing.assert_allclose(result.estimates["estimate"], means.T.ravel())
    np.testing.assert_allclose(result.differences["estimate"], means[1] - means[0])
    np.testing.assert_allclose(result.ratios["estimate"], means[1] / means[0])
    other = cm.standardise(model, data, "arm", 2, reference=1, level=0.8, bootstrap=replicates)
    for name in ("estimates", "differences", "ratios"):
        np.testing.assert_allclose(widths(getattr(result, name)), widths(getattr(other, name)), 0.3)
    assert "Differences from 1" in result


@pytest.mark.parametrize("roles", [{}, {"weights": "w"}, {"sampling_weights": "w"}])
def test_with_no_treatment_it_is_the_models_cure_fraction(roles):
    data = trial(3000).assign(w=np.arange(3000) % 3 + 1)
    model = fitted(data, roles=roles, baseline="weibull")
    table = cm.standardise(model, data).estimates
    expected = [model.cure_fraction_, *model.cure_interval_]
    np.testing.assert_allclose(table[["estimate", "lower", "upper"]].iloc[0], expected, atol=1e-3)


def test_draws_have_the_estimates_distribution(both):
    model = both[0]
    drawn, table = cm.draws(model, 400, 1), model.coefficients_
    values = drawn.parameters[table.index]
    np.testing.assert_allclose(values.std(), table["se"], rtol=0.12)
    assert ((values.mean() - table["estimate"]).abs() < 0.2 * table["se"]).all()
    pd.testing.assert_frame_equal(drawn.parameters, cm.draws(model, 400, 1).parameters)
    curves = drawn.predict_survival(NEW[:1], [0.5, 1, 2])
    assert (curves.diff(axis=1).fillna(0) <= 0).all(axis=None)
    limits = cm.intervals(model, NEW[:1], "survival", [0.5, 1, 2])[["lower", "upper"]]
    np.testing.assert_allclose(curves.quantile([0.025, 0.975]).T, limits, atol=0.02)


def test_a_drawn_curve_follows_from_its_row_of_the_table():
    drawn = cm.draws(fitted(DATA, baseline="weibull", tail="family"), 3)
    row, subject = drawn.parameters.iloc[2], {"arm": 1, "x": 0}
    uncured = special.expit(row["incidence", "Intercept"] + row["incidence", "arm"])
    scale = row["family", "scale"] * np.exp(row["latency", "arm"])
    expected = 1 + uncured * np.expm1(-((2 / scale) ** row["family", "shape"]))
    assert drawn.predict_survival(subject, 2).iloc[2, 0] == pytest.approx(expected)
    assert drawn.predict_cure(subject).iloc[2, 0] == pytest.approx(1 - uncured)

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from model.cohort import cohort, fit, fitted

import curemix as cm
from curemix.display import as_text, percent
from curemix.fitting.result import ParameterUncertainty
from curemix.models.coefficients import coefficient_table, weibull_hazard_ratios

DATA = cohort()


def tables(model):
    return [block for block in model.summary().blocks() if isinstance(block, pd.DataFrame)]


def test_ratios_come_with_their_intervals():
    model = fitted()
    for part, table in zip(("incidence", "latency"), tables(model), strict=True):
        row = np.exp(model.coefficients_.loc[(part, "arm[T.old]"), ["estimate", "lower", "upper"]])
        assert table.loc["arm[T.old]"].iloc[-1] == "{:.3f} ({:.3f} to {:.3f})".format(*row)
    assert tables(model)[0].loc["Intercept", "odds ratio (95% CI)"] == "–"


def test_weibull_hazard_ratios_are_those_of_the_same_model_in_hazard_form():
    model = fitted(baseline="weibull")
    same = fitted(baseline=cm.RoystonParmar(0)).coefficients_.loc["latency"].drop("Intercept")
    np.testing.assert_allclose(
        weibull_hazard_ratios(model._fitted.fit, model._fitted.encoder), same, rtol=1e-4
    )
    assert list(tables(model)[1].columns[-2:]) == ["time ratio (95% CI)", "hazard ratio (95% CI)"]


def test_no_ratio_is_shown_where_it_means_nothing():
    model = fit(DATA, incidence="bs(age, df=3) + arm", baseline="gengamma", shape="arm")
    incidence, latency, shape, _ = tables(model)
    assert (incidence.iloc[:, -1] != "–").tolist() == [False] * 4 + [True]
    assert (latency.iloc[:, -1] != "–").tolist() == [False, True, False]
    assert shape.index.tolist() == ["log(sigma): arm[T.old]"]
    assert "odds ratio" not in fitted(learner="probit").summary()


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        (
            {},
            [
                "positive one means more likely uncured",
                "hazard ratios among them",
                "Tail: uncertain",
            ],
        ),
        ({"tail": "exponential"}, ["Tail: exponential", "continue after the last one"]),
        ({"baseline": "aft"}, ["time ratios", "later events", "cm.bootstrap"]),
        ({"structure": "promotion"}, ["not that of the uncured"]),
        ({"structure": "none"}, ["No cure fraction", "stays level"]),
        ({"baseline": "gompertz", "relative": True}, ["relative survival", "excess hazard ratios"]),
        ({"learner": "spline"}, ["learned from 'age', 'arm'", "knots=", "Out-of-fold"]),
        ({"penalty": "ridge"}, ["ridge penalty"]),
    ],
)
def test_a_summary_says_what_its_numbers_mean(options, phrases):
    summary = fitted(**options).summary()
    assert [phrase for phrase in phrases if phrase not in summary] == []
    assert "nan" not in repr(summary).lower()
    assert max(map(len, repr(summary).splitlines())) <= 100


def test_criteria_count_the_parameters():
    for model, k in ((fitted(), 5), (fitted(baseline="weibull"), 7)):
        assert model.aic_ == pytest.approx(2 * k - 2 * model.log_likelihood_)
        assert model.bic_ == pytest.approx(k * np.log(240) - 2 * model.log_likelihood_)
    assert "AIC" not in fit(DATA, {"sampling_weights": "age"}).summary()


def test_a_group_in_which_nobody_is_cured_is_named():
    data = DATA.assign(doomed=(DATA["event"] == 1) & (np.arange(240) % 5 == 0))
    with pytest.warns(cm.CuremixWarning, match="boundary.*'incidence doomed'"):
        model = fit(data, incidence="age + doomed")
    assert model.boundary_ == ("incidence doomed",)
    assert model.coefficients_.loc[("incidence", "doomed"), ["lower", "upper"]].tolist() == [
        -np.inf,
        np.inf,
    ]
    assert tables(model)[0].loc["doomed"].iloc[-1] == "–"
    assert "Warning: The fit lies on a boundary" in model.summary()
    bare = replace(
        model._fitted.fit,
        uncertainty=ParameterUncertainty(None, model._fitted.fit.uncertainty.flat),
    )
    assert np.isinf(coefficient_table(bare, model._fitted.encoder)["se"]).equals(
        np.isinf(model.coefficients_["se"])
    )


def test_a_cure_fraction_of_nothing_is_explained():
    data = DATA.assign(event=(DATA["time"] > DATA["time"].quantile(0.1)).astype(int))
    with pytest.warns(cm.CuremixWarning, match="highest with nobody cured"):
        model = fit(data, incidence="1", baseline="weibull")
    assert model.cure_interval_[0] == 0
    assert "The cure fraction is between 0.0% and" in model.summary()


def test_a_fit_that_did_not_converge_says_so():
    model = fit(DATA)
    model._state = replace(model._state, fit=replace(model._fitted.fit, converged=False))
    assert "Warning: The fit did not converge" in model.summary()


def test_a_long_table_is_cut():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(240, 45)), DATA.index).add_prefix(
        "n"
    )
    model = fit(DATA.join(noise), latency=list(noise), structure="none")
    assert "5 more rows are in coefficients_" in model.summary()


def test_names_stay_text():
    name = "<script>$x$\x1b[2J"
    data = DATA.rename(columns={"age": name}).assign(arm=DATA["arm"].replace("old", "z<b>"))
    data.iloc[0, 0] = np.nan
    with pytest.warns(cm.CuremixWarning):
        summary = fit(data, incidence=[name, "arm"], latency="1").summary()
    assert "\x1b" not in repr(summary) and "<script>$x$\\x1b[2J" in summary
    page = summary._repr_html_()
    assert "<script" not in page and "<b>" not in page and "&lt;script&gt;" in page


def test_a_column_keeps_its_decimals():
    table = pd.DataFrame(
        {
            "estimate": [-0.70052, -0.00831, -1e-9, 5.6e-6],
            "se": [0.17, 0.0058, 0.2, 3.7e-6],
            "p": [1e-5, 0.1534, 1.0, np.nan],
            "aic": [6731.84, 12000.0, np.nan, 990.0],
        }
    )
    assert as_text(table).to_dict("list") == {
        "estimate": ["-0.7005", "-0.0083", "0.0000", "5.60e-06"],
        "se": ["0.1700", "0.0058", "0.2000", "3.70e-06"],
        "p": ["<0.001", "0.153", "1.000", "–"],
        "aic": ["6,731.8", "12,000.0", "–", "990.0"],
    }


def test_only_nothing_and_all_are_shown_as_such():
    shown = ["0.0%", "<0.01%", "0.40%", "48.0%", "99.96%", ">99.99%", "100.0%"]
    assert [percent(share) for share in (0, 1e-9, 0.004, 0.48, 0.9996, 1 - 1e-9, 1)] == shown


def test_each_part_names_its_reference_levels():
    model = fit(DATA, incidence="C(arm, ref='old') + C(age > 60)", latency="arm")
    said = [block for block in model.summary().blocks() if "Reference" in str(block)]
    assert said[0].startswith("Reference levels: old for arm; 0 for C(age")
    assert said[1:] == ["Reference level: new for arm."]
    assert "Reference" not in fit(DATA, incidence="age", latency="age:arm").summary()

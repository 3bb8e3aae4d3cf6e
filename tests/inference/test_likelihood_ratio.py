import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import curemix as cm
from curemix.models.fit import problem_of
from curemix.validation.likelihood_ratio import _censoring_times, chi_square_test

pytestmark = pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")
COLON = cm.datasets.load_colon().dropna().head(400)
COLON = COLON.assign(stage=np.digitize(COLON.nodes, [2, 4, 8]) + 1, one=1.0)


def fit(incidence="1", latency="1", baseline="weibull", data=COLON, outcome=None, **options):
    model = cm.CureModel(incidence, latency, baseline=baseline, **options)
    return model.fit(data, time="years", event="relapse", **(outcome or {}))


def test_two_more_incidence_coefficients_worked_by_hand():
    p, _ = chi_square_test(2 * (182.4 - 178.9), 2, boundary=False)
    assert p == pytest.approx(0.0302, abs=5e-5)


@pytest.mark.parametrize(
    ("small", "large", "df"),
    [
        (("age",), ("age + treatment", "sex"), 3),
        (("age",), ("bs(age, df=5)",), 4),
        (("age + I(age**2)",), ("poly(age, 3)",), 1),
        (("1", "stage"), ("1", "C(stage)"), 2),
        (("log(age)",), ("C(sex, ref='male') * log(age)",), 2),
        (("sex",), ("C(sex, ref='male') + log(age)",), 1),
        (("age", "1", "cox"), ("age", "sex", "cox"), 1),
        (("1", "sex", "exponential"), ("1", "sex", "gamma"), 1),
        (("1", "sex", "lognormal"), ("1", "sex", "gengamma"), 1),
        (("1", "1", cm.RoystonParmar(1)), ("1", "1", cm.RoystonParmar(3)), 2),
    ],
)
def test_an_interior_null_gets_the_chi_square(small, large, df):
    small, large = fit(*small), fit(*large, data=COLON[::-1])
    for result in (cm.likelihood_ratio_test(small, large, data) for data in (None, COLON)):
        assert result.df == df
        assert result.statistic == 2 * (large.log_likelihood_ - small.log_likelihood_)
        assert result.p == pytest.approx(stats.chi2.sf(result.statistic, df))


def test_the_link_matters_only_with_incidence_covariates():
    assert cm.likelihood_ratio_test(fit(), fit("age", learner="probit")).df == 1
    with pytest.raises(cm.InputError, match="links differ"):
        cm.likelihood_ratio_test(fit("age"), fit("age + sex", learner="probit"))


def test_a_null_on_the_boundary_gets_half_of_the_chi_square():
    result = cm.likelihood_ratio_test(fit(structure="none"), fit())
    assert result.p == pytest.approx(stats.chi2.sf(result.statistic, 1) / 2, rel=1e-9, abs=0)
    assert "weibull" in result and "no cure fraction" in result
    result = cm.likelihood_ratio_test(fit(baseline="exponential"), fit("1", "sex", "gompertz"))
    assert result.p == pytest.approx(stats.chi2.sf(result.statistic, [1, 2]).mean())


def test_with_the_data_a_null_on_the_boundary_takes_a_bootstrap():
    small, large = fit(baseline="exponential", structure="none"), fit(baseline="exponential")
    assert "pass the data" in cm.likelihood_ratio_test(small, large)
    result = cm.likelihood_ratio_test(small, large, COLON, n=19)
    assert (result.p, result.reference) == (1 / 20, "parametric bootstrap of 19 replicates")
    assert "a larger n" in result


def test_late_entry_keeps_the_mixture_of_chi_squares():
    rows = COLON.assign(entry=COLON.years / 10)
    small, large = (
        fit(data=rows, outcome={"entry": "entry"}, structure=structure)
        for structure in ("none", "mixture")
    )
    result = cm.likelihood_ratio_test(small, large, rows)
    assert "half-and-half" in result.reference and "pass the data" not in result


def test_options_set_after_the_fit_change_nothing():
    small, large = fit("age"), fit("age + sex")
    before = cm.likelihood_ratio_test(small, large)
    large.set_params(learner="probit", baseline="cox", penalty="ridge")
    assert cm.likelihood_ratio_test(small, large) == before


def test_no_cure_against_incidence_covariates_takes_a_bootstrap():
    rows = COLON.head(150)
    small, large = (
        fit("1", "1", "exponential", rows, structure="none"),
        fit("sex", "1", "exponential", rows),
    )
    with pytest.raises(cm.InputError, match="pass the data"):
        cm.likelihood_ratio_test(small, large)
    with pytest.raises(cm.InputError, match="not the data"):
        cm.likelihood_ratio_test(small, large, COLON)
    result = cm.likelihood_ratio_test(small, large, rows, n=19)
    assert result.p == 1 / 20
    assert "bootstrap" in result.reference


@pytest.mark.parametrize(
    ("small", "large", "message"),
    [
        ({"incidence": "age + sex"}, {"incidence": "age"}, "swapped"),
        ({"incidence": "age"}, {"latency": "age + sex"}, "lacks 'age'"),
        ({"incidence": "log(age)"}, {"incidence": "bs(age, df=5)"}, "cannot be made"),
        ({"incidence": "I(age > 500 / 9)"}, {"incidence": "I(age > 70) + sex"}, "not nested"),
        ({"incidence": "bs(age, df=4)"}, {"incidence": "bs(age, df=5)"}, "cannot be made"),
        ({"incidence": "age"}, {"incidence": "I(2 * age)"}, "same model"),
        ({}, {"baseline": "lognormal", "latency": "sex"}, "not a special case"),
        ({}, {"structure": "promotion", "latency": "sex"}, "not a special case"),
        ({}, {"baseline": "cox", "latency": "sex"}, "semiparametric likelihood"),
        ({"baseline": "cox", "structure": "none"}, {"baseline": "cox"}, "zero tail"),
        ({"baseline": "cox"}, {"baseline": "cox", "tail": "exponential"}, "same tail"),
        ({"baseline": "cox"}, {"baseline": "cox", "ties": "breslow"}, "tied times"),
        ({"baseline": "aft"}, {"baseline": "aft", "latency": "sex"}, "ranks"),
        ({}, {"incidence": "age", "outcome": {"sampling_weights": "one"}}, "sampling weights"),
        ({}, {"incidence": "age", "data": COLON[1:]}, "same data"),
        ({}, {"incidence": "age", "data": COLON.assign(years=COLON.years * 12)}, "same data"),
        (
            {"incidence": "age"},
            {"incidence": "age + sex", "data": COLON.assign(age=COLON.age.to_numpy()[::-1])},
            "values differ",
        ),
    ],
)
def test_anything_else_is_refused_with_the_reason(small, large, message):
    small, large = fit(**small), fit(**large)
    with pytest.raises(cm.InputError, match=message):
        cm.likelihood_ratio_test(small, large)


def test_the_bootstrap_censors_an_event_at_a_later_censoring_time():
    rows = pd.DataFrame({"years": [1, 2, 3, 4, 5], "relapse": [0, 1, 0, 0, 1]})
    model = fit(baseline="exponential", data=rows, structure="none")
    problem = problem_of(model._fitted, model._fitted.sample(rows))
    # Of the three rows followed past time 2, one is censored at 3, one at 4, and one never.
    drawn = [_censoring_times(problem, np.full(5, u)).tolist() for u in (0.7, 0.6, 0.3)]
    assert drawn == [[1, end, 3, 4, 5] for end in (3, 4, 5)]


def test_a_fit_that_is_no_maximum_is_refused():
    stopped = copy.copy(fit("age"))
    stopped._state = replace(stopped._state, fit=replace(stopped._fitted.fit, converged=False))
    for message, large in {
        "did not converge": stopped,
        "fitted CureModel": cm.CureModel("age", "1"),
        "learner": fit("age", learner="tree"),
        "penalised": fit("age + sex", penalty="ridge"),
    }.items():
        with pytest.raises(cm.InputError, match=message):
            cm.likelihood_ratio_test(fit(), large)


def test_a_spline_is_tested_against_a_family_with_its_tail_free():
    small = fit("1", "sex", "exponential")
    with pytest.raises(cm.InputError, match=r"at its posterior mean.*tail='family'"):
        cm.likelihood_ratio_test(small, fit("1", "sex", "spline"))
    free = cm.CureModel("1", "sex", baseline="spline", tail="exponential")
    result = cm.likelihood_ratio_test(small, free.fit(COLON, time="years", event="relapse"))
    assert result.df == 3
    assert result.statistic == pytest.approx(2 * (free.log_likelihood_ - small.log_likelihood_))

"""Agreement with R's smcure 2.1 and flexsurvcure 1.3.3 on the built-in trial."""

import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import curemix as cm

# flexsurvcure's mixtures: the cure fraction where over_4_nodes is 0, that covariate's effect on
# the logit of cure, the family's parameters, and the log-likelihood.
FLEXSURVCURE = {
    "weibull": (0.56122388, -1.21497664, {"shape": 1.16050822, "scale": 1.67852159}, -1250.654739),
    "lognormal": (
        0.54051164,
        -1.31408776,
        {"meanlog": 0.15851123, "sdlog": 1.06020588},
        -1235.978306,
    ),
    "gengamma": (
        0.54850933,
        -1.27383878,
        {"mu": 0.21501832, "sigma": 1.00974576, "Q": 0.19369286},
        -1235.203611,
    ),
}


def fit(*formulas, **options):
    model = cm.CureModel(*formulas, **options)
    return model.fit(cm.datasets.load_colon(), time="years", event="relapse")


def test_smcure():
    model = fit("age + over_4_nodes", "age + over_4_nodes", ties="breslow", tail="zero")
    estimates = model.coefficients_["estimate"]
    assert_allclose(estimates["incidence"], [0.05166777, -0.00403165, 1.1126864], atol=1e-5)
    assert_allclose(estimates["latency"], [-0.00395114, 0.54942733], atol=1e-5)


@pytest.mark.parametrize("baseline", FLEXSURVCURE)
def test_flexsurvcure(baseline):
    cure, effect, family, log_likelihood = FLEXSURVCURE[baseline]
    model = fit("over_4_nodes", "1", baseline=baseline)
    intercept, slope = -model.coefficients_["estimate"]["incidence"]  # ours is of being uncured
    assert (expit(intercept), slope) == pytest.approx((cure, effect), abs=1e-4)
    assert model.family_parameters_["estimate"].to_dict() == pytest.approx(family, abs=1e-4)
    assert model.log_likelihood_ == pytest.approx(log_likelihood, abs=1e-5)

"""No option of `analyze` is dropped."""

import numpy as np
import pytest
from scipy import stats

import curemix as cm

pytestmark = pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")
TRIAL = cm.simulate("weak", 300, 0)
QUICK = {"time": "time", "event": "event", "cv": 2}


@pytest.mark.parametrize(
    "known",
    [
        {"tail": "zero"},
        {"tail": "family"},
        {"cure_prior": 0.3},
        {"no_events_after": 20},
        {"cure_prior": stats.beta(8, 12), "no_events_after": 20},
    ],
    ids=range(5),
)
@pytest.mark.parametrize("covariates", [[], ["z1"]])
def test_what_is_known_of_the_tail_reaches_every_model(known, covariates):
    found = cm.analyze(TRIAL, **QUICK, covariates=covariates, learners=["spline"], **known)
    assert not found.failures and "failed" not in found.comparison["flags"].tolist()
    for model in (found.model, *found.comparison.models.values()):
        assert all(getattr(model, name) not in (None, "auto") for name in known)
    alone = cm.CureModel(covariates, covariates, baseline=found.model.baseline, **known)
    assert found.cure.fraction == alone.fit(TRIAL, time="time", event="event").cure_fraction_


def test_times_give_survival_with_a_life_table_and_no_treatment():
    deaths = cm.datasets.load_colon_deaths()[:300]
    table = cm.LifeTable(cm.datasets.load_us_rates()).match(age="age", sex="sex", year=1985)
    found = cm.analyze(deaths, time="years", event="died", background=table, times=[1, 5], cv=2)
    expected = found.model.predict_survival(deaths, [1, 5], relative=True).mean()
    np.testing.assert_allclose(found.survival["estimate"], expected, atol=1e-4)
    assert f"At 5 years, fitted relative survival is {expected[5]:.1%}" in " ".join(
        found.to_dict()["text"]["answer"]
    )


def test_an_option_of_the_model_needs_no_mention_in_analyze():
    found = cm.analyze(
        TRIAL, **QUICK, covariates=["z1"], learners=[], baseline=None, ties="breslow"
    )
    assert found.model.ties == found.comparison.models["logit"].ties == "breslow"


@pytest.mark.parametrize(
    "name", ["incidence", "latency", "learner", "latency_learner", "penalty", "external"]
)
def test_what_analyze_decides_or_cannot_honour_is_refused_by_name(name):
    with pytest.raises(cm.InputError, match=f"analyze takes no {name}="):
        cm.analyze(TRIAL, **QUICK, **{name: "z1"})


@pytest.mark.parametrize("meant", ["baseline", "weights", "treatment"])
def test_a_misspelt_option_is_named(meant):
    with pytest.raises(cm.InputError, match=f"'{meant[:-1]}'. Did you mean '{meant}'"):
        cm.analyze(TRIAL, **QUICK, **{meant[:-1]: "z1"})


def test_the_time_is_required():
    with pytest.raises(cm.InputError, match="time"):
        cm.analyze(TRIAL, event="event")

import pandas as pd
import pytest
from model.cohort import cohort, fit

import curemix as cm

DATA = cohort()
NO_CURE, WEIBULL, BARE = {"structure": "none"}, {"baseline": "weibull"}, {"incidence": "1"}


@pytest.mark.parametrize(
    ("model", "idle"),
    [
        ({}, {"training": "imputation"}),
        (WEIBULL | {"tail": "family"}, {"tail": "exponential"}),
        (NO_CURE | BARE, {"cure_prior": 0.3}),
        (WEIBULL, {"ties": "breslow"}),
        (NO_CURE | BARE, {"tail": "zero"}),
        (NO_CURE | BARE, {"learner": "probit"}),
        (NO_CURE | BARE, {"incidence": "age"}),
        (BARE, {"learner": "forest"}),
        (BARE, {"learner": "tree", "training": "imputation"}),
        (BARE | {"latency": "1"}, {"penalty": "lasso"}),
        ({}, {"penalty": cm.Penalty(unpenalised=("age", "arm"))}),
    ],
)
def test_an_idle_option_is_named_as_such_and_changes_nothing_else(model, idle):
    plain, given = fit(DATA, **model), fit(DATA, **(model | idle))
    pd.testing.assert_frame_equal(given.coefficients_, plain.coefficients_)
    lines = [
        [line for block in one.summary().blocks() for line in str(block).split("\n")]
        for one in (plain, given)
    ]
    added = [line for line in lines[1] if line not in lines[0]]
    assert [line.split("=")[0] for line in added] == [f"The option {name}" for name in idle]
    assert all("had no effect" in line for line in added)
    assert given.description_ == plain.description_


@pytest.mark.parametrize(
    "options",
    [{"tail": "exponential"}, {"ties": "breslow"}, {"baseline": "aft", "ties": "breslow"}],
)
def test_an_option_that_acts_is_not_called_idle(options):
    model = fit(DATA, **options)
    plain = fit(DATA, baseline=options.get("baseline", "cox"))
    assert model.log_likelihood_ != plain.log_likelihood_
    assert "no effect" not in model.summary()


def test_a_strength_for_a_part_with_no_covariates_is_named():
    model = fit(DATA, incidence="1", penalty=cm.Penalty("ridge", 0.1, 0.1))
    assert "incidence strength had no effect" in model.summary()
    assert "latency strength had no effect" not in model.summary()


def test_an_idle_learner_must_still_exist():
    with pytest.raises(cm.InputError, match="forest"):
        fit(DATA, incidence="1", learner="forrest")

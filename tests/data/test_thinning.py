import numpy as np
import pytest

from curemix.data.covariates import Covariates
from curemix.data.nonparametric import kaplan_meier
from curemix.data.outcome import Outcome
from curemix.data.subjects import Subjects
from curemix.data.subsamples import at_random, by_time


def drawn(outcome, size):
    return at_random(outcome, size, np.random.default_rng(1), outcome.weights)


def systematic(outcome, size):
    return by_time(outcome, Covariates(*[np.empty((len(outcome), 0))] * 3), size)


@pytest.mark.parametrize("thin", [systematic, drawn])
def test_a_subsample_keeps_rare_events_and_the_survival_curve(thin):
    rng = np.random.default_rng(0)
    whole = Outcome(rng.random(50_000), rng.random(50_000) < 0.01, Subjects(np.ones(50_000)))
    some = whole.take(*thin(whole, 4000))
    assert len(some) < 3000 and some.event.sum() == whole.event.sum()
    times = np.array([0.3, 0.6, 0.9])
    risks = [1 - kaplan_meier(rows).at(times) for rows in (some, whole)]
    np.testing.assert_allclose(*risks, rtol=0.1)

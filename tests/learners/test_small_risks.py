"""No learner has a floor under a probability, given events enough."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import curemix as cm
from curemix.learners import LEARNERS

RISKS = np.array([1e-4, 4e-4])


def counts(uncured, subjects=2_000_000):
    rows = []
    for group, events in enumerate(np.round(subjects * uncured)):
        rows += [(group, step / 10, 1, events // 20) for step in range(1, 21)]
        rows.append((group, 10.0, 0, subjects - events))
    return pd.DataFrame(rows, columns=["group", "time", "event", "count"])


@pytest.mark.parametrize("rare", ["events", "cures"])
@pytest.mark.parametrize("learner", [*LEARNERS, LogisticRegression(C=1e6, tol=1e-10)], ids=str)
def test_small_probabilities_are_told_apart(learner, rare):
    data = counts(RISKS if rare == "events" else 1 - RISKS)
    model = cm.CureModel("group", "1", learner=learner)
    model.fit(data, time="time", event="event", weights="count")
    cure = model.predict_cure(pd.DataFrame({"group": [0, 1]}))
    # The tolerance is about two standard errors of the smaller count, 200.
    np.testing.assert_allclose(1 - cure if rare == "events" else cure, RISKS, atol=2e-5)


@pytest.mark.parametrize("learner", ["tree", "forest"])
def test_trees_find_a_step_in_a_small_risk(learner):
    uncured = np.repeat(RISKS, 8)
    model = cm.CureModel("group", "1", learner=learner)
    model.fit(counts(uncured, 200_000), time="time", event="event", weights="count")
    risk = 1 - model.predict_cure(pd.DataFrame({"group": range(16)}))
    np.testing.assert_allclose(risk, uncured, atol=4e-5)

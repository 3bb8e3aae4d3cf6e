import numpy as np
import pytest
from model.cohort import OUTCOME, cohort, fit, fitted

import curemix as cm
from curemix.constants import LOG_SCORE_FLOOR
from curemix.data.nonparametric import kaplan_meier
from curemix.data.outcome import Outcome
from curemix.data.subjects import Subjects
from curemix.likelihood.log_score import cell_scores, score_cells


def outcome(time, event):
    return Outcome(
        np.array(time, dtype=float), np.array(event, dtype=bool), Subjects(np.ones(len(time)))
    )


def test_by_hand():
    rows = outcome([0, 1, 1.5, 2, 2, 5], [1, 1, 0, 1, 0, 1])
    scores = cell_scores(lambda t: 0.5**t, np.array([1.0, 2.0]), rows)
    # One of the four left is censored at 1.5, so later rows count 4/3 times.
    expected = np.log([0.5, 0.5, 1, 0.25, 0.25, 0.25]) * [1, 1, 0, 4 / 3, 4 / 3, 4 / 3]
    np.testing.assert_allclose(scores, expected)


def test_the_first_cell_includes_time_0_and_the_impossible_is_floored():
    scores = cell_scores(
        lambda t: np.full(t.shape, 0.8), np.array([0.0, 2.0]), outcome([0, 1], [1, 1])
    )
    np.testing.assert_allclose(scores, np.log([0.2, LOG_SCORE_FLOOR]))


def test_cells_are_deciles_up_to_where_a_tenth_are_uncensored():
    assert score_cells(outcome(range(1, 21), [1] * 20)).tolist() == list(range(2, 21, 2))
    assert score_cells(
        outcome([1, 2, 3, *[4] * 30, 5, 6], [1, 1, 1, *[0] * 30, 1, 1])
    ).tolist() == [1, 2, 3]


def test_kaplan_meier_scores_minus_its_own_entropy():
    """Its cell probabilities are the weighted shares of the rows, tied times and all."""
    data = cohort().assign(time=lambda d: d["time"].round(1))
    model = fit(data, incidence="1", latency="1")
    survival = kaplan_meier(model._fitted.sample(data).outcome).at(model._fitted.data.cells)
    shares = -np.diff(np.r_[1, survival, 0])
    assert model.score(data) == pytest.approx(shares @ np.log(shares), abs=1e-6)


def test_the_true_model_beats_distorted_ones_whatever_the_censoring():
    rng, count = np.random.default_rng(0), 40_000
    x = rng.normal(size=(count, 1))
    event_time = np.where(rng.logistic(size=count) < x[:, 0], rng.exponential(size=count), np.inf)

    def score(rows, cells, shift=0.0, slope=1.0, rate=1.0):
        uncured = 1 / (1 + np.exp(-shift - slope * x))
        return cell_scores(lambda t: 1 + uncured * np.expm1(-rate * t), cells, rows).mean()

    time = np.minimum(event_time, rng.exponential(2, count))
    rows = outcome(time, time == event_time)
    cells = score_cells(rows)
    best = score(rows, cells)
    for name, values in {"shift": (-0.2, 0.2), "slope": (0.8, 1.25), "rate": (0.85, 1.2)}.items():
        assert all(score(rows, cells, **{name: value}) < best for value in values)
    complete = outcome(np.minimum(event_time, 99), event_time < 99)
    assert best == pytest.approx(score(complete, cells), abs=0.015)


@pytest.mark.parametrize("role", ["entry", "upper", "expected_hazard"])
def test_other_outcomes_are_scored_by_their_likelihood(role):
    data = cohort().assign(
        entry=lambda d: d["time"] / 50,
        upper=lambda d: (d["time"] + 0.2).where(d["event"] == 1),
        expected_hazard=0.02,
    )
    model = fit(data, {role: role}, baseline="weibull")
    assert model.score(data) * len(data) == pytest.approx(model.log_likelihood_)
    with pytest.raises(cm.InputError, match=f"cannot score rows with {role}="):
        fit(data, baseline="aft").score(data, **OUTCOME, **{role: role})


def test_a_score_asks_for_what_it_lacks():
    data = cohort()
    with pytest.raises(cm.InputError, match="need expected_hazard="):
        fitted(baseline="lognormal", relative=True).score(data, **OUTCOME)
    with pytest.raises(cm.InputError, match="give the outcome again"):
        fit(data, {"time": data["time"]}).score(data)
    with pytest.raises(cm.InputError, match="Did you mean 'weights'"):
        fitted().score(data, weight="rate")

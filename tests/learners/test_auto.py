"""Each piece of auto: the ridge logit, the stack, and the shares that they earn."""

from dataclasses import replace

import numpy as np
import pytest

import curemix as cm
from curemix.data.subjects import Subjects
from curemix.fitting.learned_incidence import stein_share
from curemix.learners import Auto, Forest, Linear, Spline, Terms
from curemix.learners.auto import stack
from curemix.learners.task import Labels, Task, paired_gain

OUTCOME = {"time": "time", "event": "event"}
FIVE = "z1 + z2 + z3 + z4 + z5"
QUICK = Auto((Linear(), Terms(), Spline(), Forest(trees=40, products=True)))


def fit(data, formula, learner=QUICK, **options):
    return cm.CureModel(formula, formula, learner=learner, **options).fit(data, **OUTCOME)


def error(model, data):
    return ((1 - model.predict_cure(data) - data["true_pi"]) ** 2).mean()


def gains(model):
    return [note.facts for note in model._fitted.fit.notes if note.topic == "gain"]


def test_a_sampling_weight_is_one_subject_and_a_frequency_is_many():
    values, weights, zero = np.array([1.0, 0.0, 4.0]), np.array([1.0, 2.0, 3.0]), np.zeros(3)
    repeated = np.repeat(values, [1, 2, 3])
    expected = 13, np.sqrt(6) * repeated.std(ddof=1)
    assert paired_gain(values, zero, Subjects(weights)) == pytest.approx(expected)
    # The mean is 13/6, so the weighted deviations are −7/6, −26/6 and 33/6.
    expected = 13, np.sqrt(3 / 2 * (7**2 + 26**2 + 33**2)) / 6
    assert paired_gain(values, zero, Subjects(weights, sampled=True)) == pytest.approx(expected)


def test_a_gain_earns_a_share_only_beyond_its_standard_error():
    shares = [stein_share(gain, 2.0) for gain in (-9.0, 0.0, 2.0, 4.0, 20.0)]
    assert shares == pytest.approx([0, 0, 0, 0.75, 0.99])


def test_stacking_counts_the_rows_that_each_member_foresaw_and_one_more():
    labels = np.repeat([1.0, 0.0], [7, 1])
    task = Task(np.zeros((8, 1)), np.ones(8), np.arange(8) % 2, Labels(labels), np.zeros(8), 0, "z")
    sure = np.full(8, 15.0)
    np.testing.assert_allclose(stack(task, np.array([sure, -sure])), [0.8, 0.2], atol=1e-3)


def test_no_kind_of_member_is_favoured():
    class Even:
        def logit(self, features):
            return np.zeros(len(features))

    class EvenForest(Forest):
        def tune(self, task):
            return cm.learners.Tuned(self, np.zeros(len(task.weights)), Even())

    class EvenSpline(Spline):
        tune = EvenForest.tune

    labels, zero = Labels(np.arange(40) % 2.0), np.zeros(40)
    task = Task(zero[:, None], zero + 1, np.arange(40) % 5, labels, zero, 0, "z")
    assert Auto((EvenForest(), EvenSpline())).tune(task).learner.weights == pytest.approx([0.5] * 2)


def test_a_strong_logit_is_kept_and_barely_shrunk():
    data = cm.simulate(1, 400, random_state=0)
    auto, plain = fit(data, "z1 + z2", "auto"), fit(data, "z1 + z2", "logit")
    assert "ensemble: 100% shrunken logit" in str(auto.summary())
    assert auto.tail_ == plain.tail_
    np.testing.assert_allclose(auto.predict(data), plain.predict(data), atol=0.04)
    assert auto.log_likelihood_ < plain.log_likelihood_


def test_a_member_that_adds_nothing_is_charged_for_its_calibration():
    (facts,) = gains(fit(cm.simulate("weak", 1500, 0), FIVE, Auto((Linear(),))))
    assert facts["gain"] == pytest.approx(-2, abs=1.3)
    assert facts["share"] == 0


@pytest.mark.parametrize("scenario", ["none", "weak"])
def test_small_trials_are_shrunk_in_both_parts_as_well_as_by_a_ridge(scenario):
    new, scores, slopes = cm.simulate(scenario, 2000, 99), [], []
    for seed in range(5):
        data = cm.simulate(scenario, 200, seed)
        models = (
            fit(data, FIVE),
            fit(data, FIVE, "logit", penalty="ridge"),
            fit(data, FIVE, "logit"),
        )
        scores.append([model.score(new, **OUTCOME) for model in models])
        slopes.append([model.coefficients_.loc["latency", "estimate"]["z4"] for model in models])
    auto, ridge, plain = np.mean(scores, axis=0)
    assert auto > max(ridge - 0.003, plain + 0.01)
    auto, _, plain = np.abs(slopes).mean(axis=0)  # z4 has no effect
    assert auto < 0.6 * plain


def test_one_slope_is_shrunk_by_the_factor_of_empirical_bayes():
    data = cm.simulate("none", 900, 1)
    plain, auto = (
        cm.CureModel("z5", "z1", learner=learner).fit(data, **OUTCOME).coefficients_.loc["latency"]
        for learner in ("logit", Auto((Linear(),)))
    )
    slope, se = plain.loc["z1", ["estimate", "se"]]
    assert 1.5 < abs(slope / se) < 4
    assert auto["estimate"]["z1"] == pytest.approx(slope * (1 - (se / slope) ** 2), rel=0.02)


def test_a_doubtful_gain_is_averaged_with_the_ridge_logit():
    data = cm.simulate("threshold", 500, 0)
    formula = Auto((Spline(),))
    auto, alone = (
        fit(data, FIVE, one, tail="zero") for one in (formula, replace(formula, weights=(1.0,)))
    )
    ridge = fit(data, FIVE, Auto((Linear(),), (1.0,)), tail="zero")
    share = gains(auto)[0]["share"]
    assert 0.1 < share < 0.9
    mean = share * alone.predict(data) + (1 - share) * ridge.predict(data)
    np.testing.assert_allclose(auto.predict(data), mean, atol=0.015)


def test_the_stack_is_taken_where_no_formula_will_do():
    data = cm.simulate(4, 600, 0)
    columns = [f"z{k}" for k in range(1, 11)]
    auto = fit(data, columns)
    assert gains(auto)[-1]["share"] > 0.7
    assert error(auto, data) < 0.8 * error(fit(data, columns, "logit"), data)


def test_a_logit_that_finds_few_cured_does_not_trap_the_stack():
    data = cm.simulate(2, 400, 0)
    model = fit(data, "z1 + z2", Auto((Forest(trees=40, products=True),)), tail="exponential")
    assert error(model, data) < 0.02


def test_a_shrunken_slope_has_no_p():
    data = cm.simulate("weak", 200, 0)
    table = cm.bootstrap(fit(data, "z1 + z2"), data, n=20, n_jobs=1).coefficients
    assert table["p"].isna().all()
    assert (table["se"] > 0).all()

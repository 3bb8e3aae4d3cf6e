"""The savings on many rows or levels must leave the answer as it would be."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy.special import expit

import curemix as cm
from curemix.data.outcome import Outcome
from curemix.data.subjects import Subjects
from curemix.data.subsamples import case_control
from curemix.fitting import learned_latency as fitter
from curemix.fitting.latency.learned import HazardTask, time_cells
from curemix.fitting.latency.smooth_hazard import learn_smooth
from curemix.fitting.learned_incidence import LearnerFitter
from curemix.fitting.problem import Hold
from curemix.learners import Forest, GaussianProcess, Spline, Task, trees
from curemix.learners.learner import tuned_on_enough
from curemix.learners.task import Labels
from curemix.likelihood.jet import Jet
from curemix.likelihood.rows import Hazards, IncidenceLikelihood
from curemix.likelihood.structure import Mixture
from curemix.models.fit import problem_of
from curemix.models.prediction import fitted_of

OUTCOME = {"time": "time", "event": "event"}


@dataclass(frozen=True)
class Sampling(GaussianProcess):
    enough_rows = 1500


def labelled(features, chance):
    rows, rng = len(features), np.random.default_rng(99)
    labels = Labels(1.0 * (rng.random(rows) < chance))
    return Task(features, np.ones(rows), np.arange(rows) % 5, labels, np.zeros(rows), 0, ())


def test_the_likelihood_of_some_rows_is_what_they_had():
    rng = np.random.default_rng(0)
    order, (a, b, c) = rng.permutation(30), (Jet(rng.random(10)) for _ in range(3))
    groups = [
        (order[:10], Hazards(a, log_hazard=b, at_entry=a * 0.5, background=rng.random(10))),
        (order[10:20], Hazards(b, rise=c)),
        (order[20:], Hazards(c)),
    ]
    whole, logits = IncidenceLikelihood(Mixture(), groups), rng.normal(size=30)
    for rows in (np.arange(0, 30, 2), np.sort(order[:4])):
        expected = np.array(whole.derivatives(logits))[:, rows]
        np.testing.assert_allclose(whole.take(rows).derivatives(logits[rows]), expected)


@pytest.mark.parametrize("constant", [0.0, -4.0])
def test_a_learner_on_a_sample_finds_common_and_rare_risks(constant):
    features = np.random.default_rng(0).normal(size=(20_000, 2))
    chance = expit(constant + np.sin(2 * features[:, 0]))
    task = labelled(features, chance)
    found = expit(tuned_on_enough(Sampling(), task).held_out)
    assert found.mean() == pytest.approx(task.likelihood.uncured.mean(), rel=0.1)
    assert np.mean((found - chance) ** 2) < 0.2 * chance.var()


def test_a_sampled_row_is_still_held_out():
    @dataclass(frozen=True)
    class Memorising(Forest):
        enough_rows = 500

    task = labelled(np.random.default_rng(0).normal(size=(2000, 3)), 0.5)
    tuned = tuned_on_enough(Memorising(30, leaf=1, shrinkage=1.0, products=False), task)
    rows = case_control(task, 500, task.seed)[0]
    labels = task.likelihood.uncured[rows]
    assert np.corrcoef(tuned.score.logit(task.features[rows]), labels)[0, 1] > 0.5
    assert abs(np.corrcoef(tuned.held_out[rows], labels)[0, 1]) < 0.15


def test_a_hazard_from_a_sample_is_near_the_truth():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12_000, 1))
    rate = 0.1 * np.exp(0.5 * x)
    time = rng.exponential(1 / rate[:, 0])
    outcome = Outcome(np.minimum(time, 2), time < 2, Subjects(np.ones(len(x))))
    task = HazardTask(x, outcome, np.arange(len(x)) % 2, time_cells(outcome), 0)
    found = fitter._on_enough(learn_smooth, 3000, task).held_out
    assert np.abs(found - np.exp(-rate * task.edges)).mean() < 0.01


def test_a_sparse_table_grows_the_trees_of_a_dense_one(monkeypatch):
    rng = np.random.default_rng(0)
    level, x = rng.integers(50, size=1500), rng.normal(size=1500)
    features = np.column_stack([7.0 * np.eye(50)[level] - 0.14, x])
    task = labelled(features, expit(x + rng.normal(0, 2, 50)[level]))
    learner = cm.learners.Tree(10, 4.0, False)
    sparse = learner.train(task).logit(features)
    monkeypatch.setattr(trees, "is_one_of_many_levels", lambda _: np.zeros(51, dtype=bool))
    np.testing.assert_allclose(sparse, learner.train(task).logit(features), atol=1e-5)
    assert np.corrcoef(sparse, task.likelihood.uncured)[0, 1] > 0.5


def test_holding_the_cure_fraction_trains_nothing_again():
    tunings = []

    @dataclass(frozen=True)
    class Counting(Spline):
        def tune(self, task):
            tunings.append(task)
            return super().tune(task)

    data = cm.simulate("weak", 1500, 3)
    model = fitted_of(cm.CureModel("z1 + z2 + z3", "z1", learner=Counting()).fit(data, **OUTCOME))
    free = replace(problem_of(model, model.sample(data, None, **OUTCOME)), tail="zero", hold=None)
    held = replace(free, hold=Hold(model.cure_fraction_ + 0.01))
    fresh, used = (LearnerFitter(free, Counting(), model.encoder, 0, None, False) for _ in "ab")
    expected = fresh.fit(held)
    used.fit(free)
    tunings.clear()
    found = used.fit(held)
    assert not tunings
    assert found.cure_fraction == pytest.approx(held.hold.cure, abs=1e-6)
    cures = (one.curves.cure(free.covariates) for one in (found, expected))
    np.testing.assert_allclose(*cures, atol=0.01)
    used.fit(replace(free, hold=Hold(model.cure_fraction_ - 0.3)))
    assert tunings


def test_the_summary_tells_of_a_sample(monkeypatch):
    monkeypatch.setitem(fitter.HAZARD_TRAINING_ROWS, "xgboost", 1000)
    data = cm.simulate(1, 2000, random_state=0)

    def summary(**options):
        model = cm.CureModel("z1", "z2", **options).fit(data, **OUTCOME)
        return " ".join(str(model.summary()).split())

    told = "is trained on a weighted random sample of about"
    assert f"the Gaussian process {told} 1,500 rows" in summary(learner=Sampling())
    assert f"a boosted hazard {told} 1,000 rows" in summary(latency_learner="xgboost")
    assert told not in summary(learner="gp")

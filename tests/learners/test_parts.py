"""The learners' arithmetic, against the libraries and against plain computation."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from curemix.learners import XGBoost, neural, trees
from curemix.learners.bases import Columns, Kernel, Products
from curemix.learners.bayesian_logit import BasisGroup, fit_ridge
from curemix.learners.fitted_scores import NetworkScore, calibrate, with_products
from curemix.learners.task import Labels, Task
from curemix.likelihood.jet import Jet
from curemix.likelihood.rows import Hazards, IncidenceLikelihood
from curemix.likelihood.structure import Mixture


@pytest.fixture
def task():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 3)).round(1)
    labels = Labels((rng.random(300) < expit(features @ [1.0, -0.5, 0.0])).astype(float))
    return Task(features, np.ones(300), np.arange(300) % 5, labels, np.zeros(300), 0, "abc")


def test_ridge_is_penalised_logistic_regression(task):
    fit = fit_ridge(task, [BasisGroup(Columns(), 0.3)])
    oracle = LogisticRegression(C=0.3, tol=1e-9).fit(task.features, task.likelihood.uncured)
    np.testing.assert_allclose(fit.coefficients[1:], oracle.coef_[0], atol=0.01)
    np.testing.assert_allclose(fit.score.logit(task.features), fit.logits)


def test_leave_one_out_logits_match_refits(task):
    fit = fit_ridge(task, [BasisGroup(Columns(), 1.0)])
    for row in np.argsort(np.abs(fit.held_out - fit.logits))[-3:]:
        others = np.arange(300) != row
        oracle = LogisticRegression(tol=1e-9)
        oracle.fit(task.features[others], task.likelihood.uncured[others])
        expected = oracle.decision_function(task.features[[row]]).item()
        assert abs(fit.held_out[row] - expected) < 0.2 * abs(fit.logits[row] - expected)


def test_the_marginal_likelihood_switches_off_a_useless_group(task):
    groups = [BasisGroup(Columns()), BasisGroup(Products.of(task.features, 3))]
    useful, useless = fit_ridge(task, groups).variances
    assert useless < 0.05 * useful


def test_calibration_is_a_logistic_regression_that_never_reverses(task):
    scores = 3 * task.features[:, 0] + 1
    line = calibrate(task, scores, doubt=100.0)
    oracle = LogisticRegression(C=1e9).fit(scores[:, None], task.likelihood.uncured)
    assert line.slope == pytest.approx(oracle.coef_.item(), abs=0.01)
    assert calibrate(task, -scores).slope == pytest.approx(0, abs=1e-9)


def test_labels_have_the_likelihoods_gradient(task):
    # An event, a row censored at H = log 2, and one censored before anything could happen.
    groups = [
        (np.array([0]), Hazards(Jet(1.0), log_hazard=Jet(0.0))),
        (np.array([1, 2]), Hazards(Jet(np.array([np.log(2), 0.0])))),
    ]
    likelihood = IncidenceLikelihood(Mixture(), groups)
    labels, weights = replace(task, weights=np.ones(3), likelihood=likelihood).labels(np.zeros(3))
    # At π = 1/2 the second row has w = (1/4)/(3/4), so its weight is 1 − w/π = 1/3.
    np.testing.assert_allclose(likelihood.uncured(np.zeros(3)), [1, 1 / 3, 1 / 2])
    np.testing.assert_allclose(weights, [1, 1 / 3, 0], atol=1e-12)
    np.testing.assert_array_equal(labels[:2], [1, 0])


def test_exported_trees_predict_as_scikit_learn_does(task):
    table, products = trees.tree_features(task.features, products=True)
    bags = [np.arange(200), np.arange(100, 300)]
    grove = trees.grow(table, task, bags, min_samples_leaf=20, random_state=0)
    new = np.random.default_rng(1).normal(size=(500, 3)).round(2)
    expected = np.mean([tree.predict(with_products(new, products)) for tree in grove.trees], axis=0)
    found = expit(grove.score(0.0, products).logit(new))
    np.testing.assert_allclose(found, expected.ravel().clip(1e-3, 1 - 1e-3), atol=1e-6)


def test_exported_boosting_predicts_as_xgboost_does(task):
    path = next(XGBoost(products=True).grid()).path(task, task.weights[None])
    *_, (logits, score) = islice(path, 20)
    found = score().logit(task.features)
    np.testing.assert_allclose(found, logits[0], atol=1e-5)


def test_backpropagation_matches_finite_differences():
    rng = np.random.default_rng(0)
    shapes = [(2, 3, 5), (2, 5, 4), (2, 4, 1), (2, 1, 5), (2, 1, 4), (2, 1, 1)]
    arrays = [rng.normal(size=shape) for shape in shapes]
    network = NetworkScore(tuple(arrays[:3]), tuple(arrays[3:]))
    features, pull = rng.normal(size=(7, 3)), rng.normal(size=(2, 7))
    gradients = neural.backpropagate(network, network.layers(features), pull)
    for array, gradient in zip(arrays, gradients, strict=True):
        before, direction = network.layers(features)[-1], rng.normal(size=array.shape)
        array += 1e-7 * direction
        change = ((network.layers(features)[-1] - before)[..., 0] * pull).sum() / 1e-7
        assert change == pytest.approx((gradient * direction).sum(), rel=1e-4)


def test_no_kernel_centre_is_a_subjects_row():
    features = np.random.default_rng(0).normal(size=(80, 4))
    centres = Kernel.of(features, np.ones(4), 150, seed=0).centres
    assert np.linalg.norm(features[:, None] - centres, axis=2).min() > 0.05

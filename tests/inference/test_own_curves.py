"""A new kind of curves, or of uncertainty, is served by everything above the model."""

from dataclasses import dataclass

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import curemix as cm
from curemix.models.curves import FittedCurves
from curemix.models.prediction import Predictions, curves_of, fitted_of
from curemix.models.uncertainty import Uncertainty, own_uncertainty, uncertainty_by_kind

ROWS = cm.datasets.load_colon()
OUTCOME = {"time": "years", "event": "relapse"}
TIMES = [1.0, 4.0]


@dataclass(frozen=True)
class Mean(FittedCurves):
    """The plain mean of some fits, for subjects who are not yet known to be event-free."""

    fits: tuple

    @property
    def members(self):
        return self.fits

    @property
    def cure_fraction_(self):
        return np.mean([one.cure_fraction_ for one in self.fits])

    def evaluate(self, request, quantity, times):
        return np.mean([one.evaluate(request, quantity, times) for one in self.fits], axis=0)


@dataclass
class EachInTurn(Uncertainty):
    """The fits are of the same rows, so a draw is of one fit, and not a mean of two draws."""

    curves: Mean

    def draws(self, n, rng):
        return [draw for one in self.curves.fits for draw in own_uncertainty(one).draws(40, rng)]


uncertainty_by_kind.register(Mean, EachInTurn)


@pytest.fixture(scope="module")
def models():
    return [
        cm.CureModel("treatment", "treatment").fit(ROWS, **OUTCOME),
        cm.CureModel("over_4_nodes", "treatment", baseline="weibull").fit(ROWS, **OUTCOME),
    ]


@pytest.fixture(scope="module")
def mean(models):
    return Predictions.of(Mean(tuple(map(fitted_of, models))))


def by_hand(models, rows, times):
    return sum(one.predict_survival(rows, times) for one in models) / 2


def test_it_is_scored_as_its_predictions_are(models, mean):
    predicted = by_hand(models, ROWS, TIMES)
    for metric in (cm.metrics.brier_score, cm.metrics.auc, cm.metrics.calibration_table):
        expected = metric(predicted, ROWS, times=TIMES, by="treatment", **OUTCOME)
        assert_allclose(metric(mean, ROWS, times=TIMES, by="treatment"), expected)


def test_it_is_plotted(models, mean):
    ax = cm.plot.survival(mean, ROWS[:1], uncured=False, intervals=True, ax=Figure().subplots())
    times, drawn = ax.lines[0].get_data()
    assert_allclose(drawn, by_hand(models, ROWS[:1], times).iloc[0])
    times, drawn = cm.plot.kaplan_meier(mean, ROWS, ax=Figure().subplots()).lines[1].get_data()
    assert_allclose(drawn, by_hand(models, ROWS, times).mean())


def test_it_is_standardised_and_drawn(models, mean):
    found, *each = (cm.standardise(one, ROWS, "treatment", TIMES) for one in (mean, *models))
    for name in ("estimates", "differences"):
        table, first, second = (getattr(one, name) for one in (found, *each))
        assert_allclose(table["estimate"], (first["estimate"] + second["estimate"]) / 2)
        assert ((table["lower"] < table["estimate"]) & (table["estimate"] < table["upper"])).all()
    cures = cm.draws(mean, 80).predict_cure(ROWS).mean(axis=None)
    assert cures == pytest.approx(curves_of(mean).cure_fraction_, abs=0.02)


def test_any_uncertainty_gives_the_limits(mean):
    class Halved(EachInTurn):
        def limits(self, estimand, level):
            return np.array([estimand.function(self.curves) / 2, estimand.function(self.curves)])

    class Vague(Mean):
        pass

    uncertainty_by_kind.register(Vague, Halved)
    table = cm.intervals(Vague(curves_of(mean).fits), ROWS[:3], "survival", TIMES)
    assert_allclose(table["lower"], table["estimate"] / 2)


def test_what_refits_a_model_refuses_other_curves(mean):
    with pytest.raises(cm.InputError, match="Expected a fitted CureModel, not a Predictions"):
        cm.diagnose(mean, ROWS)

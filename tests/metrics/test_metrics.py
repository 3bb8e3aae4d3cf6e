import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv import metrics as oracle
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv

import curemix as cm
from curemix.data.outcome import Outcome
from curemix.data.subjects import Subjects
from curemix.validation.scores import ConcordantPairs, ObservedRows, auc_values

TIMES = [0.5, 1.0, 2.0]
OUTCOME = {"time": "time", "event": "event"}


def trial(n, seed, shape=0.0):
    rng = np.random.default_rng(seed)
    x, arm = rng.normal(size=n), rng.integers(2, size=n)
    uncured = rng.random(n) < 1 / (1 + np.exp(-0.4 - x))
    onset = (rng.exponential(size=n) * np.exp(-0.5 * x)) ** (1 / (1.5 * np.exp(shape * arm)))
    onset, end = np.where(uncured, onset, np.inf), rng.uniform(0.2, 6, n)
    return pd.DataFrame({"x": x, "arm": arm, "time": np.minimum(onset, end), "event": onset <= end})


@pytest.fixture(scope="module")
def data():
    return trial(400, 0)


@pytest.fixture(scope="module")
def model(data):
    return cm.CureModel("x", "x", baseline="weibull").fit(data, **OUTCOME)


@pytest.mark.parametrize(("risk", "total"), [(0.25, -12.3453), (0.32, -12.2359)])
def test_log_scores_of_twenty_subjects_followed_for_five_years(risk, total):
    rows = pd.DataFrame({"time": [2.0] * 6 + [5.0] * 14, "event": [1] * 6 + [0] * 14})
    score = cm.metrics.log_score(1 - risk, rows, times=5, **OUTCOME)
    assert 20 * score[5] == pytest.approx(total, abs=5e-5)


def test_a_row_censored_early_is_not_counted_event_free():
    rows = pd.DataFrame({"time": [1, 2, 3, 5], "event": [1, 0, 1, 0]})
    # Two in three stay uncensored past time 2, so each later row counts one and a half times.
    expected = (0.1**2 + 0 + 1.5 * 0.3**2 + 1.5 * 0.2**2) / 4
    score = cm.metrics.brier_score([0.1, 0.5, 0.3, 0.8], rows, times=4, **OUTCOME)
    assert score[4] == pytest.approx(expected)


def test_scores_agree_with_scikit_survival(model, data):
    y, survival = Surv.from_arrays(data.event, data.time), model.predict_survival(data, TIMES)
    metrics, risk = cm.metrics, 1 - survival.to_numpy()
    brier = oracle.brier_score(y, y, survival, TIMES)[1]
    np.testing.assert_allclose(metrics.brier_score(model, data, times=TIMES), brier)
    np.testing.assert_allclose(metrics.brier_score(survival, data, y, times=TIMES), brier)
    auc = oracle.cumulative_dynamic_auc(y, y, risk, TIMES)[0]
    np.testing.assert_allclose(metrics.auc(model, data, times=TIMES), auc)
    integrated = oracle.integrated_brier_score(y, y, survival, TIMES)
    assert metrics.integrated_brier_score(model, data, times=TIMES) == pytest.approx(integrated)
    uno = oracle.concordance_index_ipcw(y, y, risk[:, 2], tau=2)[0]
    assert metrics.concordance(model, data, horizon=2) == pytest.approx(uno)


@pytest.mark.parametrize("seed", range(5))
def test_harrells_concordance_with_ties_agrees_with_scikit_survival(seed):
    rows = trial(150, seed).round(1)
    expected = oracle.concordance_index_censored(rows.event, rows.time, rows.x)[0]
    found = cm.metrics.concordance(-rows.x, rows, method="harrell", **OUTCOME)
    assert found == pytest.approx(expected)


def test_with_tied_times_a_constant_prediction_is_scored_as_kaplan_meier_says(data):
    rows = data.assign(time=np.ceil(data.time * 2) / 2)
    times, survival = kaplan_meier_estimator(rows.event, rows.time)
    truth = survival[times == 2][0]
    score = cm.metrics.brier_score(0.3, rows, times=2, **OUTCOME)[2]
    assert score == pytest.approx(truth * 0.7**2 + (1 - truth) * 0.3**2)


def test_frequency_weights_equal_repeated_rows(model, data):
    counted = data.assign(count=np.random.default_rng(0).integers(1, 4, len(data)))
    repeated, metrics = counted.loc[counted.index.repeat(counted["count"])], cm.metrics
    timed = [metrics.brier_score, metrics.log_score, metrics.auc, metrics.integrated_brier_score]
    calls = [(one, {"times": TIMES}) for one in [*timed, metrics.calibration_table]]
    for metric, options in [*calls, (metrics.concordance, {}), (metrics.imputed_auc, {})]:
        weighted = metric(model, counted, weights="count", **options)
        np.testing.assert_allclose(weighted, metric(model, repeated, **options))


def test_a_subgroup_is_scored_as_if_alone(model, data):
    gappy = data.assign(x=data.x.mask(data.index < 3), arm=data.arm.mask(data.index > 380))
    metrics, alone = cm.metrics, gappy[gappy.arm == 1].dropna()
    for metric in (metrics.auc, metrics.integrated_brier_score, metrics.calibration_table):
        with pytest.warns(cm.CuremixWarning, match="3 rows"):
            table = metric(model, gappy, times=TIMES, by="arm")
        np.testing.assert_allclose(table.loc[1], metric(model, alone, times=TIMES))
        assert "(missing)" in table.index


def test_errors_of_auc_and_concordance_match_their_spread_over_samples():
    found = []
    for seed in range(300):
        rows = trial(200, seed)
        outcome = Outcome(rows.time.to_numpy(), rows.event.to_numpy(), Subjects(np.ones(200)))
        observed, outlook = ObservedRows(outcome, np.zeros(200, dtype=bool)), -rows.x.to_numpy()
        auc = auc_values(outlook, observed.status(1.0))
        uno = ConcordantPairs(outlook, observed, 2.0).values()
        found.append([outcome.subjects.mean_and_error(score) for score in (auc, uno)])
    estimates, errors = np.transpose(found)
    np.testing.assert_allclose(errors.mean(axis=1), estimates.std(axis=1), rtol=0.12)


def test_calibration_is_against_kaplan_meier_with_greenwoods_limits(model, data):
    line = cm.metrics.calibration_table(model, data, times=2, bins=1).iloc[0]
    times, survival, limits = kaplan_meier_estimator(data.event, data.time, conf_type="log-log")
    at = np.searchsorted(times, 2) - 1
    expected = 1 - np.array([survival[at], limits[1, at], limits[0, at]])
    np.testing.assert_allclose(line[["observed", "lower", "upper"]], expected)
    table = cm.metrics.calibration_table(model, data, times=2)
    assert table.subjects.tolist() == [80] * 5
    assert table.predicted.is_monotonic_increasing


def test_scorers_work_in_searches_and_past_the_training_times(data):
    X, y = data[["x", "arm"]], cm.outcome(data.time, data.event)
    early = [(np.flatnonzero(data.time < 1.5), np.arange(len(data)))]
    pipeline, scores = make_pipeline(StandardScaler(), cm.CureModel()), {}
    for name in ("brier", "log_score", "auc", "integrated_brier", "concordance"):
        scoring = pickle.loads(pickle.dumps(cm.metrics.scorer(name, 3)))
        (score,) = cross_val_score(pipeline, X, y, cv=early, scoring=scoring, error_score="raise")
        scores[name] = score
    (seen, _), truth = early[0], Surv.from_arrays(data.event, data.time)
    survival = cm.CureModel().fit(X.iloc[seen], y[seen]).predict_survival(X, 3)
    assert np.isfinite(list(scores.values())).all()
    expected = oracle.brier_score(truth, truth, survival, 3)[1][0]
    assert scores["brier"] == pytest.approx(-expected, abs=1e-4)
    grid = {"incidence": ["arm", "x"]}
    search = GridSearchCV(cm.CureModel("1", "1"), grid, scoring=cm.metrics.scorer("brier", 2), cv=3)
    assert search.fit(X, y).best_params_ == {"incidence": "x"}


def test_imputed_auc_is_the_mean_over_drawn_statuses(model, data):
    uncured = 1 - model.predict_cure(data)
    left = uncured * model.predict_survival_at(data, "time", uncured=True)
    w = np.where(data.event, 1, left / (1 - uncured + left))
    draws = np.random.default_rng(0).random((200, len(data))) < w
    mean = np.mean([roc_auc_score(status, uncured) for status in draws])
    assert cm.metrics.imputed_auc(model, data) == pytest.approx(mean, abs=0.003)
    curve = cm.metrics.imputed_roc(model, data)
    assert curve.iloc[[0, -1], 1:].to_numpy().tolist() == [[0, 0], [1, 1]]


def test_cox_snell_residuals_of_the_true_form_are_unit_exponential():
    rows = trial(4000, 1)
    fitted = cm.CureModel("x", "x", baseline="weibull").fit(rows, **OUTCOME)
    table = cm.metrics.residuals(fitted, rows)
    times, survival = kaplan_meier_estimator(table.event, table.cox_snell)
    assert np.abs(survival - np.exp(-times))[times < 1].max() < 0.025
    assert abs(table.martingale.mean()) < 0.01


def test_crossing_hazards_among_the_uncured_are_found():
    p = {}
    for shape in (0.0, 0.7):
        rows = trial(600, 2, shape)
        fitted = cm.CureModel("x + arm", "x + arm").fit(rows, **OUTCOME)
        p[shape] = cm.metrics.proportional_hazards_test(fitted, rows).p
    assert p[0.7]["arm"] < 0.001 and p[0.7]["(all)"] < 0.001
    assert p[0.0].min() > 0.01


def test_mistakes_are_named(model, data):
    metrics = cm.metrics
    lognormal = cm.CureModel("x", "x", baseline="lognormal").fit(data, **OUTCOME)
    other_times = model.predict_survival(data, [1, 2])
    for message, call in {
        "follow-up ends": lambda: metrics.auc(model, data, times=99),
        "finite times": lambda: metrics.auc(model, data, times=[]),
        "Did you mean 'arm'": lambda: metrics.auc(model, data, times=1, by="arms"),
        "'x' has .* values": lambda: metrics.auc(model, data, times=1, by="x"),
        "entry=": lambda: metrics.auc(model, data, times=1, entry=data.time / 2),
        "between 0 and 1": lambda: metrics.brier_score(data.x, data, times=1, **OUTCOME),
        "shape": lambda: metrics.brier_score([0.5, 0.5], data, times=1, **OUTCOME),
        "are for times": lambda: metrics.auc(other_times, data, times=[2, 1], **OUTCOME),
        "does not assume": lambda: metrics.proportional_hazards_test(lognormal, data),
    }.items():
        with pytest.raises(cm.InputError, match=message):
            call()


def test_the_metrics_can_be_the_first_thing_used():
    subprocess.run([sys.executable, "-c", "import curemix as cm; cm.metrics.auc"], check=True)

"""`latency_learner=`: known truths, the one likelihood, and everything that a fit serves."""

import pickle
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import integrate

import curemix as cm
from curemix.data.outcome import Outcome
from curemix.data.subjects import Subjects
from curemix.fitting.latency.learned import HazardTask, survival_from, time_cells

OUTCOME = {"time": "time", "event": "event"}
BOTH = {"learner": "auto", "latency_learner": "auto"}
NEW = pd.DataFrame({"channel": ["branch", "broker"], "score": 0.0})


def loans(count, seed=0):
    """30% default in either channel. By month 3, 0.7% have at a branch and 6.1% at a broker."""
    rng = np.random.default_rng(seed)
    broker, score = rng.random(count) < 0.5, rng.normal(size=count)
    month = np.where(broker, 12.0, 16.5) * rng.weibull(np.where(broker, 1.068, 2.197))
    month[rng.random(count) > 0.3 + 0.2 * np.tanh(score)] = np.inf
    seen = rng.uniform(12, 80, count)
    table = {"channel": np.where(broker, "broker", "branch"), "score": score}
    return pd.DataFrame({**table, "time": np.minimum(month, seen), "event": month <= seen})


SMALL, LARGE = loans(500), loans(12_000)


def fit(data=SMALL, incidence="channel + score", latency="score + channel", outcome=(), **options):
    model = cm.CureModel(incidence, latency, **{"latency_learner": "spline", **options})
    return model.fit(data, **OUTCOME, **dict(outcome))


@cache
def whole():
    return fit(**BOTH)


@pytest.mark.parametrize("options", [{}, {"learner": "spline", "latency_learner": "auto"}, BOTH])
def test_early_default_is_right_in_each_channel(options):
    branch, broker = (
        1 - fit(LARGE, **options).predict_survival(LARGE, 3).groupby(LARGE["channel"]).mean()
    ).iloc[:, 0]
    # In this book 0.88% and 6.21% did default by then.
    seen = LARGE.eval("event and time <= 3").groupby(LARGE["channel"]).mean()
    assert branch == pytest.approx(seen["branch"], abs=0.004)
    assert broker == pytest.approx(seen["broker"], abs=0.008)


def test_boosted_hazards_cross():
    hazard = fit(LARGE, latency_learner="xgboost").predict_hazard(NEW, [2, 18]).to_numpy()
    assert hazard[1, 0] > 3 * hazard[0, 0] and hazard[0, 1] > 1.3 * hazard[1, 1]


@pytest.mark.parametrize("learner", ["spline", "xgboost"])
def test_a_curve_and_an_interaction_are_learned(learner):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.uniform(-1, 1, (3000, 2)), columns=["a", "b"])
    log_rate = 1.5 * data["a"] ** 2 + data["a"] * data["b"]
    data["time"], data["event"] = rng.exponential(np.exp(-log_rate)), True
    model = fit(data, "1", "a + b", latency_learner=learner, structure="none")
    error = model.predict_survival(data, 0.5).iloc[:, 0] - np.exp(-0.5 * np.exp(log_rate))
    assert error.abs().mean() < 0.05  # a Cox regression has 0.15


@pytest.mark.parametrize("tail", ["zero", "exponential"])
def test_slopes_are_those_of_the_observed_likelihood(tail):
    rng, rows = np.random.default_rng(0), SMALL[:200]
    outcome = Outcome(rows["time"].to_numpy(), rows["event"].to_numpy(), Subjects(np.ones(200)))
    edges, uncured = time_cells(outcome), rng.uniform(0.2, 0.8, 200)
    task = HazardTask(np.empty((200, 0)), outcome, np.zeros(200, int), edges, 0, uncured, tail)
    logits, step = rng.normal(-1.5, 0.5, (2, 200, len(edges)))
    values, slopes, _ = task.derivatives(logits)
    up, down = (np.log(task.probabilities(survival_from(logits + h * step))) for h in (1e-6, -1e-6))
    assert np.allclose(values, up, atol=1e-4)
    assert np.allclose((slopes * step).sum(axis=1), (up - down) / 2e-6, atol=1e-6)


@pytest.mark.parametrize("options", [{}, BOTH])
@pytest.mark.parametrize("end", [14, 80])
def test_cure_has_the_range_of_any_model(options, end):
    data = loans(1500, 3)
    data = data.assign(
        time=data["time"].clip(upper=end), event=data["event"] & (data["time"] < end)
    )
    model, plain = fit(data, **options), fit(data, latency_learner=None)
    assert model.tail_ == plain.tail_
    assert model.cure_fraction_ == pytest.approx(plain.cure_fraction_, abs=0.02)
    assert model.cure_fraction_ == pytest.approx(model.predict_cure(data).mean())
    assert np.allclose(model.cure_interval_, plain.cure_interval_, atol=0.02)
    assert model.cure_interval_[0] < 0.7 < model.cure_interval_[1]


@pytest.mark.parametrize("options", [{}, BOTH])
def test_a_tail_changes_the_split_and_not_survival(options):
    data = SMALL.assign(time=SMALL["time"].clip(upper=20), event=SMALL.eval("event and time < 20"))
    zero, longer = (fit(data, tail=tail, **options) for tail in ("zero", "exponential"))
    assert longer.cure_fraction_ < zero.cure_fraction_ - 0.02
    means = [one.predict_survival(data, [5, 15]).mean() for one in (zero, longer)]
    assert np.allclose(*means, atol=0.015)
    for one in zero, longer:
        assert np.allclose(one.predict_survival(NEW, 1e4).iloc[:, 0], one.predict_cure(NEW))


def test_shuffled_covariates_gain_nothing():
    rng, test = np.random.default_rng(0), LARGE.copy()
    train = SMALL.assign(**{name: rng.permutation(SMALL[name]) for name in NEW})
    test[list(NEW)] = test[list(NEW)].sample(frac=1, random_state=0).set_axis(test.index)
    gain = fit(train, **BOTH).score(test) - fit(train, "1", "1", latency_learner=None).score(test)
    assert abs(gain) < 0.012


def test_each_part_keeps_to_its_own_columns():
    model = fit(SMALL, "score", "channel", **BOTH)
    assert model.predict_cure(NEW).nunique() == 1
    uncured = model.predict_survival(NEW.assign(channel="broker", score=[-1, 1]), 5, uncured=True)
    assert uncured.iloc[0, 0] == pytest.approx(uncured.iloc[1, 0])


def test_predictions_agree_with_each_other():
    model, times = whole(), np.linspace(0, 30, 6001)
    survival = model.predict_survival(NEW, times).to_numpy()
    hazard = model.predict_hazard(NEW, times).to_numpy()
    assert np.allclose(integrate.trapezoid(hazard, times), -np.log(survival[:, -1]), rtol=5e-3)
    areas = model.predict_restricted_mean(NEW, 30).to_numpy().ravel()
    assert np.allclose(areas, integrate.trapezoid(survival, times), rtol=1e-3)
    tenth = model.predict_quantile(NEW, 0.1).to_numpy().ravel()
    assert np.allclose(model.predict_survival_at(NEW, tenth), 0.9)


def test_whole_months_and_events_at_zero():
    data = LARGE[:3000].assign(time=lambda rows: np.floor(rows["time"]))
    risk = 1 - fit(data).predict_survival(data, [0, 3]).mean()
    assert np.allclose(
        risk, [data.eval(f"event and time <= {t}").mean() for t in (0, 3)], atol=4e-3
    )


def test_weights_are_repeated_rows():
    counted = SMALL.assign(count=1 + np.arange(500) % 2)
    repeated = counted.loc[counted.index.repeat(counted["count"])]
    weighted = fit(counted, outcome={"weights": "count"})
    assert np.allclose(weighted.predict_survival(NEW, 9), fit(repeated).predict_survival(NEW, 9))


@pytest.mark.parametrize("options", [{"learner": "probit"}, {"latency_learner": "xgboost"}, BOTH])
def test_it_is_saved(options, tmp_path):
    model = whole() if options is BOTH else fit(**options)
    model.save(tmp_path / "model.curemix")
    for again in cm.load(tmp_path / "model.curemix"), pickle.loads(pickle.dumps(model)):
        assert again.predict_survival(NEW, [3, 30]).equals(model.predict_survival(NEW, [3, 30]))
        assert str(again.summary()) == str(model.summary())
    assert "It is learned from 'score', 'channel'" in " ".join(str(model.summary()).split())


def test_importance_finds_whether_and_when():
    table = cm.permutation_importance(fit(LARGE[:3000]), LARGE[3000:6000], cv=None).table.iloc[:, 0]
    assert table["latency", "channel"] > 10 * abs(table["latency", "score"])
    assert table["incidence", "score"] > 10 * abs(table["incidence", "channel"])


def test_it_is_resampled_compared_diagnosed_and_plotted():
    plt.switch_backend("agg")
    model = fit()
    replicates = cm.bootstrap(model, SMALL, n=20, n_jobs=1)
    limits = cm.intervals(model, NEW, "survival", times=12, bootstrap=replicates)
    assert (limits["upper"] - limits["lower"]).between(0.04, 0.25).all()
    times, heights = cm.plot.survival(model, NEW[:1]).lines[0].get_data()
    assert np.allclose(heights, model.predict_survival(NEW[:1], times))
    assert cm.plot.forest(model, bootstrap=replicates).get_yticklabels()
    with pytest.raises(cm.InputError, match="no coefficient"):
        cm.plot.forest(whole())
    plt.close("all")
    assert cm.diagnose(model, SMALL).identified
    assert cm.compare(
        {"learned": model, "cox": fit(latency_learner=None)}, SMALL, cv=3, n_jobs=1, **OUTCOME
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"outcome": {"entry": SMALL["time"] / 2}}, "does not take entry="),
        ({"penalty": "ridge"}, "does not take a penalty"),
        ({"shape": "score"}, "does not take shape="),
        ({"structure": "promotion"}, "does not take the promotion structure"),
        ({"baseline": "weibull"}, "does not take baseline='weibull'"),
        ({"latency_learner": "forest"}, "latency_learner.*'forest'"),
        ({"data": SMALL[:20]}, "needs 10 events"),
    ],
)
def test_what_it_cannot_take_is_named(options, words):
    with pytest.raises(cm.InputError, match=words):
        fit(**options)


def test_analyze_compares_it_where_it_can():
    options = {"covariates": list(NEW), "learners": ["auto+timing"], "cv": 2, "n_jobs": 1}
    found = cm.analyze(SMALL[:300], **OUTCOME, **options)
    assert found.comparison.models["auto+timing"].latency_learner == "auto"
    assert np.isfinite(found.comparison.table["log_score"]["auto+timing"])
    late = cm.analyze(SMALL[:300].eval("entry = time / 9"), **OUTCOME, entry="entry", **options)
    assert "does not take entry=" in " ".join(str(late).split())

"""Rounded times and events at time 0, against known truth and a likelihood written by hand."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import curemix as cm
from curemix.data.rounding import find_rounding

LATENCIES = {
    "exponential": stats.expon(scale=1.5),
    "weibull": stats.weibull_min(0.8, scale=1.5),
    "lognormal": stats.lognorm(0.6, scale=1.7),
    "loglogistic": stats.fisk(3, scale=1.7),
    "gamma": stats.gamma(2),
    "gengamma": stats.weibull_min(2, scale=2.5),
    "gompertz": stats.gompertz(0.5, scale=2.5),
    "spline": stats.weibull_min(1.5, scale=2),
    "aft": stats.gamma(2),
}
RECORDS = {"down": np.floor, "up": np.ceil, "nearest": np.round, "exact": np.asarray}


def cohort(family, record="exact", instant=0.0, rows=6000):
    """Half are cured. x has a log time ratio of 0.5, or that log hazard ratio if proportional."""
    rng = np.random.default_rng(3)
    x, left = rng.integers(0, 2, rows), rng.random(rows)
    if family in ("gompertz", "spline"):
        time = LATENCIES[family].isf(left ** np.exp(-0.5 * x))
    else:
        time = LATENCIES[family].isf(left) * np.exp(0.5 * x)
    time[rng.random(rows) < instant] = 0
    time[rng.random(rows) < 0.5] = np.inf
    end = rng.uniform(0, 20, rows)
    recorded = RECORDS[record](np.minimum(time, end))
    return pd.DataFrame({"x": x, "time": recorded, "event": time <= end})


def fit(data, baseline="weibull", outcome=None, **options):
    model = cm.CureModel("x", "x", baseline=baseline, **options)
    return model.fit(data, time="time", event="event", **outcome or {})


def answers(model):
    return np.array([model.cure_fraction_, model.coefficients_["estimate"]["latency", "x"]])


@pytest.mark.parametrize("baseline", LATENCIES)
@pytest.mark.parametrize(
    ("record", "instant"), [("down", 0), ("up", 0), ("exact", 0.003), ("exact", 0.5)]
)
def test_the_cure_fraction_and_the_ratio_are_right(baseline, record, instant):
    model = fit(cohort(baseline, record, instant), baseline)
    assert model.converged_ and not model.boundary_
    cure, slope = answers(model)
    assert cure == pytest.approx(0.5, abs=0.02)
    assert slope == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("baseline", ["weibull", "aft"])
@pytest.mark.parametrize(("record", "first", "stray"), [("down", 0, 1 / 365), ("up", 1, 0.0)])
def test_one_stray_time_decides_nothing(baseline, record, first, stray):
    data = cohort("gamma", record, rows=1000)
    other = data.copy()
    other.loc[(data["event"] & (data["time"] == first)).idxmax(), "time"] = stray
    np.testing.assert_allclose(*(answers(fit(one, baseline)) for one in (data, other)), atol=0.01)


def test_whole_months_with_many_true_zeros():
    data = cohort("gamma", instant=0.4)
    data["time"] = np.floor(data["time"] * 12)
    np.testing.assert_allclose(answers(fit(data, "gamma")), 0.5, atol=0.04)


def test_aft_takes_a_table_of_counts_as_its_rows():
    data = cohort("aft", "down", rows=800)
    table = fit(data.value_counts().reset_index(), "aft", {"weights": "count"})
    np.testing.assert_allclose(answers(table), answers(fit(data, "aft")), atol=1e-3)


def survival_of(model, data):
    """Population survival from the reported estimates, by SciPy."""
    table, (shape, scale) = model.coefficients_["estimate"], model.family_parameters_["estimate"]
    uncured = special.expit(table["incidence", "Intercept"] + table["incidence", "x"] * data["x"])
    latency = stats.weibull_min(shape, scale=scale * np.exp(table["latency", "x"] * data["x"]))
    later = np.exp(-model._fitted.fit.curves.latency.jump)
    return lambda time: 1 - uncured + uncured * later * latency.sf(time), uncured * later, latency


def scored(model, data):
    """Each row's log-likelihood, as if the rows were new and said nothing of their rounding."""
    rows = model._fitted.sample(data)
    outcome = replace(rows.outcome, rounding=type(rows.outcome.rounding)())
    return model._fitted.fit.curves.log_likelihoods(
        model._fitted.encoder.encode(rows.frame), outcome
    )


def test_the_likelihood_of_whole_years_with_late_entry_and_a_background():
    data = cohort("spline", "down", rows=600).assign(rate=0.01)
    data["entry"] = np.where((data["time"] > 1) & (data.index % 3 == 0), 1.0, 0.0)
    model = fit(data, outcome={"entry": "entry", "expected_hazard": "rate"})
    survival, time = survival_of(model, data)[0], data["time"]
    censored = survival(np.where(time == time.max(), time, time + 0.5))
    chance = np.where(data["event"], survival(time) - survival(time + 1) * np.exp(-0.01), censored)
    # Whoever entered in year 1 is in the data only by lasting into year 2.
    expected = np.log(chance / survival(2 * data["entry"]))
    assert model.log_likelihood_ == pytest.approx(expected.sum())
    np.testing.assert_allclose(scored(model, data), expected, atol=1e-9)


def test_the_likelihood_of_events_at_time_0():
    data = cohort("spline", instant=0.3, rows=600)
    data["entry"] = np.where(data.index % 3 == 0, data["time"] / 2, 0.0)
    model = fit(data, outcome={"entry": "entry"})
    (survival, later, latency), time = survival_of(model, data), data["time"]
    event = np.where(time == 0, 1 - survival(0), later * latency.pdf(time))
    entered = np.where(data["entry"] > 0, survival(data["entry"]), 1)
    expected = np.log(np.where(data["event"], event, survival(time)) / entered)
    assert model.log_likelihood_ == pytest.approx(expected.sum())
    np.testing.assert_allclose(scored(model, data), expected, atol=1e-9)
    np.testing.assert_allclose(model.predict_survival(data, 0)[0], survival(0))


@pytest.mark.parametrize("baseline", ["weibull", "aft"])
@pytest.mark.parametrize(("record", "instant"), [("down", 0), ("up", 0), ("exact", 0.4)])
def test_held_out_rows_score_as_well_as_under_cox(baseline, record, instant):
    data = cohort("spline", record, instant, rows=4000)
    own, cox = (fit(data[:2000], one).score(data[2000:]) for one in (baseline, "cox"))
    assert own == pytest.approx(cox, abs=0.03)


def test_predictions_are_on_the_true_clock():
    model = fit(cohort("gamma", "down"), "gamma")
    median = model.predict_quantile(pd.DataFrame({"x": [0]}), uncured=True).iloc[0, 0]
    assert median == pytest.approx(stats.gamma(2).median(), rel=0.05)


@pytest.mark.parametrize(
    ("record", "step", "lag"),
    [
        (lambda t: np.floor(t) * 365.25, 365.25, 365.25),
        (lambda t: np.ceil(t * 4) / 4, 0.25, 0),
        (lambda t: np.floor(t) + 0.5, 1, 0.5),
        (lambda t: np.ceil(t * 365), 0, 0),
        (lambda t: np.where(t < 1, 1, np.where((t > 2) & (t < 3), 3, t)), 0, 0),
        (lambda t: np.ceil(t[:8]), 0, 0),
    ],
)
def test_only_a_coarse_even_grid_is_taken_for_rounding(record, step, lag):
    time = record(np.random.default_rng(0).gamma(2, size=2000))
    found = find_rounding(time, np.ones(len(time), bool), np.ones(len(time)))
    assert (found.step, found.lag, found.instant) == (step, lag, False)


@pytest.mark.parametrize(
    ("family", "baseline", "limit"),
    [("weibull", "weibull", np.inf), ("gamma", "gamma", 0.0), ("lognormal", "lognormal", 0.0)],
)
def test_the_hazard_at_time_0_is_its_limit(family, baseline, limit):
    data = cohort(family, rows=500)
    assert (fit(data, baseline).predict_hazard(data[:2], [0, 1])[0] == limit).all()


@pytest.mark.parametrize("baseline", ["exponential", "gompertz"])
def test_a_finite_hazard_at_time_0_stays_finite(baseline):
    model = fit(cohort(baseline, rows=500), baseline)
    hazard = model.predict_hazard(pd.DataFrame({"x": [0]}), 0, uncured=True).iloc[0, 0]
    assert hazard == pytest.approx(model.family_parameters_["estimate"]["rate"])


@pytest.mark.parametrize("baseline", ["lognormal", "aft"])
def test_rounding_to_the_nearest_is_found_or_stated(baseline):
    data = cohort("lognormal", "nearest", rows=20_000).value_counts().reset_index()
    found, stated = (
        fit(data, baseline, {"weights": "count"}, rounding=way) for way in ("auto", "nearest")
    )
    np.testing.assert_allclose(answers(stated), 0.5, atol=0.03)
    np.testing.assert_allclose(answers(found), answers(stated))
    assert "an event at 2 came between 1.5 and 2.5" in " ".join(str(found.summary()).split())
    replicates = cm.bootstrap(found, data, n=4).coefficients
    assert replicates["lower"]["latency", "x"] == pytest.approx(answers(found)[1], abs=0.04)


def test_rounding_none_takes_the_times_as_exact():
    data = cohort("exponential", "up", rows=300)
    model = fit(data, "exponential", structure="none", rounding="none")
    totals = data[data["x"] == 0].sum()
    rate = model.family_parameters_["estimate"]["rate"]
    assert rate == pytest.approx(totals["event"] / totals["time"], rel=1e-5)


@pytest.mark.parametrize(
    ("rounding", "message"), [("down", "on an even grid"), ("floor", "rounding 'floor'")]
)
def test_a_rounding_that_cannot_be_is_refused(rounding, message):
    with pytest.raises(cm.InputError, match=message):
        fit(cohort("gamma", rows=100), rounding=rounding)


@pytest.mark.parametrize("rows", [600, 3000])
@pytest.mark.parametrize(("record", "instant"), [("down", 0), ("up", 0), ("exact", 0.4)])
def test_the_diagnosis_takes_rounded_and_zero_times(record, instant, rows):
    data = cohort("spline", record, instant, rows)
    assert "is identified" in " ".join(str(cm.diagnose(fit(data), data)).split())


def test_whole_months_without_zeros_are_exact_for_a_density_as_in_r():
    data = cohort("weibull", rows=1000).assign(time=lambda rows: np.ceil(4 * rows["time"]))
    plain = fit(data, rounding="none")
    assert fit(data).log_likelihood_ == plain.log_likelihood_
    assert fit(data, rounding="up").log_likelihood_ != plain.log_likelihood_
    assert np.array_equal(answers(fit(data, "aft")), answers(fit(data, "aft", rounding="up")))

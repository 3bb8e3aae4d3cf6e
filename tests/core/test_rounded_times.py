"""Rounded times and events at time 0, against known truth and a likelihood written by hand."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import curemix as cm
from curemix.data.outcome import build_outcome, read_alike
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
# What the user must say of each.
STATED = {"down": "down", "up": "auto", "nearest": "nearest", "exact": "auto"}
OUTCOME = {"time": "time", "event": "event"}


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
    return model.fit(data, **OUTCOME, **outcome or {})


def answers(model):
    return np.array([model.cure_fraction_, model.coefficients_["estimate"]["latency", "x"]])


@pytest.mark.parametrize("baseline", LATENCIES)
@pytest.mark.parametrize(
    ("record", "instant"), [("down", 0), ("up", 0), ("exact", 0.003), ("exact", 0.5)]
)
def test_the_cure_fraction_and_the_ratio_are_right(baseline, record, instant):
    model = fit(cohort(baseline, record, instant), baseline, rounding=STATED[record])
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
    fits = (fit(one, baseline, rounding=STATED[record]) for one in (data, other))
    np.testing.assert_allclose(*map(answers, fits), atol=0.01)


def test_rows_censored_at_0_or_a_step_later_change_nothing():
    data = cohort("gamma", "up", rows=1000)
    added = pd.DataFrame({"x": [0, 1], "time": 0.0, "event": False})
    later = data.copy()
    later.loc[data["time"].idxmax(), "time"] += 1
    plain, *others = (fit(one, "gamma") for one in (data, pd.concat([data, added]), later))
    for other in others:
        np.testing.assert_allclose(answers(other), answers(plain), atol=1e-4)
        np.testing.assert_allclose(
            other.predict_survival(added, 2), plain.predict_survival(added, 2), atol=1e-4
        )


def kaplan_meier(data, steps):
    times = np.unique(data["time"])
    risks = [(data["event"] & (data["time"] == k)).sum() / (data["time"] >= k).sum() for k in times]
    return np.cumprod(1 - np.array(risks))[np.searchsorted(times, steps, side="right") - 1]


@pytest.mark.parametrize("baseline", ["weibull", "spline", "aft"])
@pytest.mark.parametrize("record", [np.floor, np.ceil, np.round, lambda t: np.floor(t) + 0.5])
def test_predictions_agree_with_kaplan_meier_however_times_were_rounded(baseline, record):
    data = cohort("weibull").assign(time=lambda rows: record(rows["time"]))
    model = cm.CureModel("1", "1", baseline=baseline).fit(data, **OUTCOME)
    steps = np.unique(data["time"])[:8]
    predicted = model.predict_survival(data[:1], steps).iloc[0]
    np.testing.assert_allclose(predicted, kaplan_meier(data, steps), atol=0.012)


def test_no_density_collapses_onto_the_first_tie():
    data = cohort("weibull", rows=300).assign(time=lambda rows: 1.5 * rows["time"])
    whole = data.assign(time=np.ceil(data["time"]))
    models = cm.standard_models(whole, **OUTCOME)
    for model in (models["gengamma, cure"], cm.average(models)):
        predicted = model.predict_survival(whole[:1], [1, 2, 3]).iloc[0]
        np.testing.assert_allclose(predicted, kaplan_meier(whole, [1, 2, 3]), atol=0.02)
    assert models["gengamma, cure"].aic_ > models["weibull, cure"].aic_ - 4


def test_standard_models_take_the_rounding_or_say_that_they_need_it():
    data = cohort("exponential", "down", rows=600)
    with pytest.warns(cm.CuremixWarning, match="some are 0. If they were rounded down"):
        assert not cm.standard_models(data, "x", **OUTCOME).failed
    names = ["exponential, cure", "exponential, cure, apart"]
    models = cm.standard_models(data, "x", rounding="down", choose=names, **OUTCOME)
    for name in names:
        survival = models[name].predict_survival(pd.DataFrame({"x": [0]}), 1).iloc[0, 0]
        assert survival == pytest.approx(0.5 + 0.5 * LATENCIES["exponential"].sf(1), abs=0.04)


def test_a_time_ratio_over_many_steps_is_right():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2, 40_000)
    time = np.ceil(3 * rng.weibull(0.8, len(x)) * np.exp(0.5 * x))
    time[rng.random(len(x)) < 0.5] = np.inf
    data = pd.DataFrame({"x": x, "time": np.minimum(time, 36), "event": time <= 36})
    np.testing.assert_allclose(answers(fit(data)), 0.5, atol=0.04)


@pytest.mark.parametrize("rounding", ["auto", "up"])
def test_counts_at_each_month_s_end_are_censored_then(rounding):
    """Twelve monthly shipments of a million, 2% of them defective, without noise."""
    failed, months = 2e4 * stats.weibull_min(1.4, scale=7).cdf(np.arange(13)), np.arange(1, 13)
    counts = np.append(np.diff(failed) * (13 - months), 1e6 - failed[1:]).round()
    data = pd.DataFrame({"time": np.tile(months, 2), "event": np.arange(24) < 12, "n": counts})
    model = cm.CureModel("1", "1", baseline="weibull", tail="family", rounding=rounding)
    model.fit(data, **OUTCOME, weights="n")
    assert 1 - model.cure_fraction_ == pytest.approx(0.02, rel=1e-3)
    np.testing.assert_allclose(model.family_parameters_["estimate"], [1.4, 7], rtol=1e-3)


def test_competing_causes_read_their_column_alike():
    time = np.ceil(np.random.default_rng(0).exponential(30, 2000))
    rare = np.isin(time, [97, 110, 133])
    causes = [build_outcome({"time": time, "event": 1.0 * one}) for one in (rare, ~rare)]
    assert causes[0].rounding != causes[1].rounding
    for one in read_alike(causes):
        assert one.rounding == causes[1].rounding
        assert one.rounded("down").rounding.lag == 1


def test_whole_months_with_many_true_zeros():
    data = cohort("gamma", instant=0.4)
    data["time"] = np.floor(data["time"] * 12)
    np.testing.assert_allclose(answers(fit(data, "gamma", rounding="down")), 0.5, atol=0.04)


def test_aft_takes_a_table_of_counts_as_its_rows():
    data = cohort("aft", "down", rows=800)
    table = fit(data.value_counts().reset_index(), "aft", {"weights": "count"}, rounding="down")
    rows = fit(data, "aft", rounding="down")
    np.testing.assert_allclose(answers(table), answers(rows), atol=1e-3)


def survival_of(model, data):
    """Population survival from the reported estimates, by SciPy."""
    table, (shape, scale) = model.coefficients_["estimate"], model.family_parameters_["estimate"]
    uncured = special.expit(table["incidence", "Intercept"] + table["incidence", "x"] * data["x"])
    latency = stats.weibull_min(shape, scale=scale * np.exp(table["latency", "x"] * data["x"]))
    later = np.exp(-np.squeeze(model._fitted.fit.curves.latency.jump))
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
    model = fit(data, outcome={"entry": "entry", "expected_hazard": "rate"}, rounding="down")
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
    own, cox = fit(data[:2000], baseline, rounding=STATED[record]), fit(data[:2000], "cox")
    assert own.score(data[2000:]) == pytest.approx(cox.score(data[2000:]), abs=0.03)


def test_a_stated_rounding_puts_predictions_on_the_true_clock():
    model = fit(cohort("gamma", "down"), "gamma", rounding="down")
    median = model.predict_quantile(pd.DataFrame({"x": [0]}), uncured=True).iloc[0, 0]
    assert median == pytest.approx(stats.gamma(2).median(), rel=0.05)


@pytest.mark.parametrize(
    ("record", "step"),
    [
        (lambda t: np.floor(t) * 365.25, 365.25),
        (lambda t: np.ceil(t * 4) / 4, 0.25),
        (lambda t: np.floor(t) + 0.5, 1),
        (lambda t: np.ceil(t[:8]), 1),
        (lambda t: np.round(np.ceil(t * 12) / 12, 2), 1 / 12),
        (lambda t: np.round(np.ceil(t * 12) * 30.4375), 30.4375),
        (lambda t: np.ceil(t * 365), 0),
        (lambda t: np.where(t < 1, 1, np.where((t > 2) & (t < 3), 3, t)), 0),
    ],
)
def test_only_a_coarse_even_grid_is_a_discrete_outcome(record, step):
    time = record(np.random.default_rng(0).gamma(2, size=2000))
    found = find_rounding(time, np.ones(len(time), bool), np.ones(len(time)))
    assert (found.step, found.lag) == (pytest.approx(step, rel=2e-3), 0)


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
@pytest.mark.parametrize("record", ["nearest", "down"])
def test_a_ratio_that_rests_on_the_rounding_needs_it_stated(baseline, record):
    data = cohort("lognormal", record, rows=20_000).value_counts().reset_index()
    with pytest.raises(cm.InputError, match="rounding= to 'down' if"):
        fit(data, baseline, {"weights": "count"})
    stated = fit(data, baseline, {"weights": "count"}, rounding=record)
    np.testing.assert_allclose(answers(stated), 0.5, atol=0.03)
    between = {"nearest": "1.5 and 2.5", "down": "2 and 3"}[record]
    assert f"an event at 2 came between {between}" in " ".join(str(stated.summary()).split())
    replicates = cm.bootstrap(stated, data, n=4).coefficients
    assert replicates["lower"]["latency", "x"] == pytest.approx(answers(stated)[1], abs=0.04)


def test_the_rounding_is_asked_for_when_no_time_is_near_0():
    data = cohort("lognormal").assign(time=lambda rows: np.floor(5 * rows["time"] ** 0.5))
    with pytest.raises(cm.InputError, match="rounding= to 'down' if"):
        fit(data.query("time > 0"), "lognormal")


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
    model = fit(data, rounding=STATED[record])
    assert "is identified" in " ".join(str(cm.diagnose(model, data)).split())


def test_whole_months_are_a_discrete_outcome_and_whole_days_are_exact_as_in_r():
    data = cohort("weibull", rows=1000)
    for steps, same in ((12, "up"), (365, "none")):
        whole = data.assign(time=np.ceil(steps * data["time"]))
        assert fit(whole).log_likelihood_ == fit(whole, rounding=same).log_likelihood_
    months = fit(data.assign(time=np.ceil(12 * data["time"])))
    assert "an event at 3 came between 2 and 3" in " ".join(str(months.summary()).split())


@pytest.mark.parametrize("baseline", ["weibull", "gengamma", "aft"])
@pytest.mark.parametrize("written", [0.01, 0.1, 0.5])
def test_a_number_written_for_0_does_not_bend_the_curve(baseline, written):
    data = cohort("weibull", "down").replace({"time": {0: written}})
    model = cm.CureModel("1", "1", baseline=baseline).fit(data, **OUTCOME)
    predicted = model.predict_survival(data[:1], [1, 2, 6]).iloc[0]
    np.testing.assert_allclose(predicted, kaplan_meier(data, [1, 2, 6]), atol=0.025)


@pytest.mark.parametrize("written", [0.01, 0.5])
def test_a_stated_rounding_reads_a_number_written_for_0_as_0(written):
    data = cohort("weibull", "down", rows=1000).query("event or time > 0")
    model = fit(data.replace({"time": {0: written}}), rounding="down")
    np.testing.assert_allclose(answers(model), answers(fit(data, rounding="down")), rtol=1e-6)
    assert f"(or {written}, read as 0)" in " ".join(str(model.summary()).split())


def test_some_exact_times_leave_the_others_rounded():
    data = cohort("weibull", "up", rows=600)
    data.loc[::4, "time"] = cohort("weibull", rows=600)["time"]
    model = cm.CureModel("1", "1", baseline="gengamma").fit(data, **OUTCOME)
    predicted = model.predict_survival(data[:1], [1, 2, 6]).iloc[0]
    np.testing.assert_allclose(predicted, kaplan_meier(data, [1, 2, 6]), atol=0.025)


def test_a_wrong_family_does_not_rule_a_rounding_out():
    data = cohort("lognormal").assign(time=lambda rows: np.floor(5 * rows["time"] ** 0.5))
    with pytest.raises(cm.InputError, match="rounding= to 'down' if"):
        fit(data.query("time > 0"), "weibull")


def test_competing_events_take_one_rounding():
    data = cohort("weibull", "up", rows=300).assign(event=np.arange(300) % 3)
    models = {
        event: cm.CureModel("1", "1", baseline="weibull", rounding=rounding)
        for event, rounding in ((1, "down"), (2, "auto"))
    }
    with pytest.raises(cm.InputError, match="Give them all the same"):
        cm.CompetingEvents(models).fit(data, **OUTCOME)

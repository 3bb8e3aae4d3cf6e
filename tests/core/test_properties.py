"""What must hold of any fit: identities, invariances, and the recovery of a known truth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import curemix as cm
from curemix.fitting.latency import BASELINES
from curemix.models.fit import problem_of, refit

# Incidence intercept and slope, and the latency's log time ratio. Its Weibull shape is 1.5.
TRUTH = [0.4, 0.8, -0.4]


def event_times(rows, seed, phi=1.0):
    rng = np.random.default_rng(seed)
    z, x = rng.normal(size=(2, rows))
    cured, level = special.expit(-TRUTH[0] - TRUTH[1] * z), rng.random(rows)
    # The latency's distribution function where population survival equals a uniform level.
    reached = (1 - level**phi) / (1 - cured**phi) if phi else np.log(level) / np.log(cured)
    hazard = -np.log1p(-np.where(reached < 1, reached, np.nan))
    times = np.nan_to_num(hazard ** (1 / 1.5) * np.exp(TRUTH[2] * x), nan=np.inf, posinf=np.inf)
    return pd.DataFrame({"z": z, "x": x}), times, rng


def trial(rows, seed=0, phi=1.0):
    data, times, rng = event_times(rows, seed, phi)
    followed = rng.uniform(0.5, 12, rows)
    return data.assign(time=np.minimum(times, followed), event=times <= followed)


def fit(data, formulas=("z", "x"), weights=None, **options):
    return cm.CureModel(*formulas, **options).fit(data, time="time", event="event", weights=weights)


def assert_recovers(model, truth=TRUTH):
    table = model.coefficients_.loc[
        [("incidence", "Intercept"), ("incidence", "z"), ("latency", "x")]
    ]
    assert model.converged_
    assert (table["se"] < 0.06).all()
    assert (np.abs(table["estimate"] - truth) < 3.5 * table["se"]).all(), table


SMALL_CASES = {
    "ties": ([1, 1, 2, 2, 2, 3, 4, 4, 5, 6], [1, 1, 1, 0, 1, 0, 1, 0, 0, 0]),
    "censored at the last event time": ([1, 2, 3, 3, 3], [1, 0, 1, 0, 0]),
    "last row an event": ([1, 2, 3, 4, 5], [1, 0, 1, 0, 1]),
    "zero times": ([0, 0, 0, 1, 2, 3, 4], [1, 1, 0, 1, 0, 1, 0]),
    "one event": ([1, 2, 3, 4], [0, 1, 0, 0]),
    "one event time": ([2, 2, 2, 2, 3], [1, 1, 1, 0, 0]),
}


@pytest.mark.filterwarnings("ignore:The fit lies on a boundary")
@pytest.mark.parametrize("baseline", ["cox", "aft"])
@pytest.mark.parametrize("structure", ["mixture", "none"])
@pytest.mark.parametrize("name", SMALL_CASES)
def test_without_covariates_a_step_fit_is_kaplan_meier(name, structure, baseline):
    time, event = map(np.array, SMALL_CASES[name])
    data = pd.DataFrame({"time": time, "event": event})
    exact = {"rounding": "none"} if baseline == "aft" else {}
    model = fit(data, ("1", "1"), structure=structure, baseline=baseline, tail="zero", **exact)
    grid = np.arange(1, 16) / 2
    factors = {t: 1 - event[time == t].sum() / (time >= t).sum() for t in set(time)}
    expected = [np.prod([f for t, f in factors.items() if t <= end]) for end in grid]
    assert model.converged_
    assert_allclose(model.predict_survival(data[:1], grid).to_numpy()[0], expected, atol=1e-7)


def test_promotion_time_with_a_cloglog_link_is_cox_regression():
    data = trial(400)
    promotion = fit(data, ("z + x", "1"), structure="promotion", learner="cloglog", tail="zero")
    cox = fit(data, ("1", "z + x"), structure="none")
    assert_allclose(promotion.coefficients_[1:], cox.coefficients_, atol=1e-6)


@pytest.mark.parametrize("baseline", BASELINES)
def test_units_origins_and_order_change_nothing(baseline):
    data = trial(300)
    plain = fit(data, baseline=baseline)
    for unit, scale, origin in [(3.15e7, 1e9, 0), (1e-4, 1e-9, 0), (365.25, 1, 1e9)]:
        other = data.assign(time=data["time"] * unit, **(data[["z", "x"]] * scale + origin))
        model = fit(other.sample(frac=1, random_state=0), baseline=baseline)
        survival = model.predict_survival(other, np.array([0.5, 2.0]) * unit)
        assert_allclose(survival, plain.predict_survival(data, [0.5, 2.0]), atol=2e-6)
        for term in [("incidence", "z"), ("latency", "x")]:
            ours, theirs = (
                one.coefficients_.loc[term, ["estimate", "se"]] for one in (model, plain)
            )
            assert_allclose(ours * scale, theirs, rtol=2e-5)


@pytest.mark.parametrize("baseline", BASELINES)
def test_frequency_weights_equal_repeated_rows(baseline):
    data = trial(200)
    counts = np.random.default_rng(0).integers(0, 4, len(data))
    weighted = fit(data, weights=counts, baseline=baseline)
    repeated = fit(data.loc[data.index.repeat(counts)], baseline=baseline)
    assert_allclose(weighted.coefficients_, repeated.coefficients_, atol=1e-5)
    assert_allclose(weighted.cure_interval_, repeated.cure_interval_, atol=1e-6)
    assert_allclose(weighted.bic_, repeated.bic_)


@pytest.mark.parametrize("formulas", [("1", "1"), ("z", "x")])
@pytest.mark.parametrize("rows", [500, 20_000])
def test_rounding_to_months_barely_moves_the_cure_fraction(rows, formulas):
    data = trial(rows)
    exact = fit(data, formulas)
    for rounded in (np.ceil, np.round):
        model = fit(data.assign(time=rounded(data["time"] * 12)), formulas)
        assert model.cure_fraction_ == pytest.approx(exact.cure_fraction_, abs=0.01)


@pytest.mark.parametrize("phi", [0.0, 0.5, 1.0])
def test_each_structure_recovers_its_truth(phi):
    data, structure = trial(6000, 1, phi), cm.Transformation(phi)
    assert_recovers(fit(data, baseline="weibull", structure=structure))
    assert_recovers(fit(data, structure=structure), [*TRUTH[:2], -1.5 * TRUTH[2]])


def test_aft_recovers_its_truth():
    model = fit(trial(10_000), baseline="aft")
    assert model.converged_
    assert (np.abs(model.coefficients_["estimate"] - TRUTH) < [0.08, 0.09, 0.03]).all()


def test_coarse_times_do_not_hold_the_aft_slopes_at_zero():
    data = trial(3000)
    model = fit(data.assign(time=np.floor(data["time"]) + 0.5), baseline="aft", rounding="nearest")
    assert model.coefficients_.loc[("latency", "x"), "estimate"] < 0.6 * TRUTH[2]


@pytest.mark.parametrize("baseline", ["cox", "aft", "weibull"])
def test_a_far_outlier_among_the_cured_changes_nothing(baseline):
    data = trial(500)
    last = data["time"].idxmax()
    odd = data.assign(x=data["x"].mask(data.index == last, 9999.0))
    expected = fit(data, baseline=baseline).coefficients_["estimate"]
    assert_allclose(fit(odd, baseline=baseline).coefficients_["estimate"], expected, atol=2e-3)


def test_aft_refuses_an_outlier_that_would_overflow_every_row():
    data = trial(500)
    data.loc[data["time"].idxmax(), "x"] = 1e8
    with pytest.raises(cm.InputError, match="100000000 is far from the other values"):
        fit(data, baseline="aft")


@pytest.mark.parametrize("baseline", ["weibull", "gengamma"])
def test_late_entry_leaves_the_incidence_unbiased(baseline):
    data, times, rng = event_times(12_000, 2)
    entry = rng.uniform(0, 1, len(data))
    data = data.assign(entry=entry, time=np.minimum(times, 8), event=times < 8)[times > entry]
    model = cm.CureModel("z", "x", baseline=baseline)
    assert_recovers(model.fit(data, time="time", event="event", entry="entry"))
    ignored = fit(data, baseline=baseline).coefficients_["estimate"]
    assert ignored["incidence", "Intercept"] < TRUTH[0] - 0.2


@pytest.mark.parametrize("visits", [1, 8])
def test_inspections_recover_the_truth_with_no_exact_time(visits):
    data, times, rng = event_times(12_000, 3)
    seen = np.sort(rng.uniform(0, 5, (len(data), visits)), axis=1)
    lower = np.where(seen < times[:, None], seen, 0).max(axis=1)
    upper = np.where(seen >= times[:, None], seen, np.inf).min(axis=1)
    assert_recovers(cm.CureModel("z", "x", baseline="weibull").fit(data, time=lower, upper=upper))


def test_background_mortality_is_told_apart_from_the_disease():
    data, times, rng = event_times(10_000, 4)
    rate = 0.05 * np.exp(0.5 * data["z"])
    times = np.minimum(times, rng.exponential(1 / rate))
    model = cm.CureModel("z", "x", baseline="weibull")
    model.fit(data, time=np.minimum(times, 8), event=times < 8, expected_hazard=rate)
    assert_recovers(model)


def test_covariates_show_the_tail_in_the_papers_first_scenario():
    for seed in range(10):
        model = fit(cm.simulate(1, 600, seed), ("z1 + z2", "z1 + z2"))
        # There is a second, lower mode, with the signs turned round.
        assert model.coefficients_.loc[("incidence", "z1"), "estimate"] < -3


@pytest.mark.parametrize("baseline", ["cox", "weibull"])
def test_a_refit_from_another_fit_equals_a_fresh_one(baseline):
    data = trial(400)
    model, rows = (
        fit(data, baseline=baseline, tail="zero"),
        np.random.default_rng(0).integers(400, size=400),
    )
    again = refit(model._fitted, problem_of(model._fitted, model._fitted.sample(data)).take(rows))
    fresh = fit(data.iloc[rows], baseline=baseline, tail="zero")
    assert again.log_likelihood == pytest.approx(fresh.log_likelihood_, abs=1e-6)
    assert again.cure_fraction == pytest.approx(fresh.cure_fraction_, abs=1e-6)


@pytest.mark.parametrize("baseline", ["cox", "weibull"])
def test_many_rows_reach_the_same_fit_as_their_counts(baseline):
    """Many rows start from a pilot fit, and are summed in several blocks."""
    data = trial(500)
    many = fit(data.loc[data.index.repeat(50)], baseline=baseline)
    counted = fit(data, weights=np.full(500, 50), baseline=baseline)
    assert many.tail_ == counted.tail_
    assert_allclose(many.coefficients_, counted.coefficients_, atol=1e-6)

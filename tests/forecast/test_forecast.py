"""Forecasts against closed forms, and against books that are simulated subject by subject."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import curemix as cm

OUTCOME = {"time": "months", "event": "default"}
NEW = pd.DataFrame({"x": [0.0], "n": [200]})


def book(rows=2000, oldest=60, seed=0):
    rng = np.random.default_rng(seed)
    x, age = rng.normal(size=rows), rng.uniform(0, oldest, rows)
    true = np.where(rng.random(rows) < special.expit(x - 0.5), rng.exponential(10, rows), np.inf)
    opened = pd.Timestamp("2024-06-30") - pd.to_timedelta((age * 30.4375).round(), "D")
    columns = {"x": x, "months": np.minimum(true, age), "default": true <= age, "true": true}
    return pd.DataFrame(columns).assign(opened=opened, region=rng.choice(["north", "south"], rows))


LOANS = book()
OPEN = LOANS[~LOANS["default"]]


@pytest.fixture(scope="module")
def model():
    return cm.CureModel("x", "1").fit(LOANS, **OUTCOME)


@pytest.fixture(scope="module")
def certain():
    """So many subjects that the parameters are known: 40% have the event, at a rate of 0.1."""
    times = stats.expon(scale=10).ppf((np.arange(4000) + 0.5) / 4000)
    rows = {"months": np.append(times, 200), "default": np.arange(4001) < 4000}
    counts = np.append(np.full(4000, 1000), 6_000_000)
    exact = cm.CureModel("1", "1", baseline="exponential", tail="family", rounding="none")
    return exact.fit(pd.DataFrame(rows).assign(n=counts), **OUTCOME, weights="n")


def test_the_estimate_is_the_sum_of_the_subjects_risks(model):
    found = cm.forecast(model, OPEN, ahead=[3, 12])
    left = [model.predict_survival_at(OPEN, OPEN["months"] + t, given="months") for t in (3, 12)]
    assert_allclose(found.counts["estimate"], [(1 - one).sum() for one in left])
    assert_allclose(found.periods["estimate"].cumsum(), found.counts["estimate"])
    assert found.counts.index.tolist() == [3, 12]


def test_with_known_parameters_the_interval_is_the_binomial_s(certain):
    counts = cm.forecast(certain, NEW, given=0, ahead=[1, 10]).counts
    binomial = stats.binom(200, 0.4 * -np.expm1([-0.1, -1.0]))
    assert_allclose(counts["estimate"], binomial.mean(), rtol=1e-3)
    assert_allclose(counts[["lower", "upper"]].T, binomial.ppf([[0.025], [0.975]]), atol=1)


def test_the_time_to_a_target_is_that_of_an_order_statistic(certain):
    found = cm.forecast(certain, NEW, given=0, ahead=1)
    shares = stats.beta(50, 151).ppf([0.5, 0.025, 0.975])
    assert_allclose(found.time_to(50).iloc[:3], -10 * np.log1p(-shares / 0.4), rtol=0.01)
    late = found.time_to(84)
    assert late["never"] == pytest.approx(stats.binom(200, 0.4).cdf(83), abs=0.005)
    assert np.isinf(late[["estimate", "upper"]]).all() and np.isfinite(late["lower"])
    assert found.time_to(201)["never"] == 1


@pytest.mark.parametrize(
    ("options", "risk"),
    [
        ({"given": 0, "dropout": 0.15}, 0.4 * 0.4 * -np.expm1(-0.25 * 12)),
        ({"given": -7}, 0.4 * -np.expm1(-0.5)),
        ({"given": -7, "dropout": 0.1}, 0.4 * 0.5 * -np.expm1(-1.0)),
        ({"given": -20}, 0.0),
        (
            {"given": 5, "until": 8},
            0.4 * (np.exp(-0.5) - np.exp(-0.8)) / (0.6 + 0.4 * np.exp(-0.5)),
        ),
    ],
)
def test_dropout_late_entry_and_a_term(certain, options, risk):
    found = cm.forecast(certain, NEW, ahead=12, **options)
    assert found.counts["estimate"].item() == pytest.approx(200 * risk, rel=2e-3)


def test_amounts_have_the_spread_of_a_sum(certain):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"balance": rng.lognormal(8, 0.7, 1500)})
    found = cm.forecast(certain, rows, given=0, ahead=10, amount="balance")
    sums = (rng.random((4000, 1500)) < 0.4 * -np.expm1(-1)) @ rows["balance"]
    assert_allclose(found.amounts.iloc[0], [sums.mean(), *np.quantile(sums, [0.025, 0.975])], 0.01)


def test_groups_add_up_and_share_the_doubt_about_the_model(model):
    found, whole = (cm.forecast(model, OPEN, ahead=12, by=by) for by in ("region", None))
    assert found.counts.index.tolist() == [("north", 12), ("south", 12)]
    assert found.counts["estimate"].sum() == pytest.approx(whole.counts["estimate"].item())
    assert_allclose(found.total, whole.counts, atol=2)


def test_a_count_stands_for_so_many_rows(model):
    rows = OPEN[:40].assign(n=np.arange(40) % 5)
    repeated = rows.loc[rows.index.repeat(rows["n"])]
    counted = cm.forecast(model, rows, ahead=[6, 24], weights="n").counts
    assert_allclose(counted, cm.forecast(model, repeated, ahead=[6, 24]).counts, atol=1)


def test_the_interval_holds_in_young_books_where_a_stated_tail_fails():
    held = []
    for seed in range(8):
        loans = book(3000, oldest=8, seed=seed)
        rows = loans[~loans["default"]]
        truth = (rows["true"] <= rows["months"] + 12).sum()
        counts = cm.forecast(cm.CureModel("x", "1").fit(loans, **OUTCOME), rows, ahead=12).counts
        held.append(counts["lower"].item() <= truth <= counts["upper"].item())
    assert sum(held) >= 7
    with pytest.warns(cm.CuremixWarning, match="takes the model's tail as true"):
        stated = cm.forecast(
            cm.CureModel("x", "1", tail="zero").fit(loans, **OUTCOME), rows, ahead=12
        )
    assert stated.counts["upper"].item() < truth


def test_dates_are_those_of_the_calendar(model):
    found = cm.forecast(model, OPEN, ahead=[1, 8], start="opened", cutoff="2024-07-02")
    assert found.counts["date"].astype(str).tolist() == ["2024-08-02", "2025-03-02"]
    target = found.time_to(40)
    assert target["earliest"] < target["date"] < target["latest"]
    days = (target["date"] - found.cutoff).days
    assert days == pytest.approx(30.44 * target["estimate"], abs=2)
    latest = cm.forecast(model, OPEN, ahead=1, start="opened").cutoff
    assert abs((latest - pd.Timestamp("2024-06-30")).days) <= 3


def test_a_cutoff_ages_the_open_and_waits_for_the_rest(certain):
    rows = pd.DataFrame({"opened": ["2024-01-01", "2024-10-01"], "months": [2, 0], "n": 100})
    found = cm.forecast(certain, rows, ahead=6, start="opened", cutoff="2024-07-01", by="opened")
    survival = 0.6 + 0.4 * np.exp(-np.array([2, 12, 3]) / 10)
    expected = [1 - survival[1] / survival[0], 1 - survival[2]]
    assert_allclose(found.counts["estimate"] / 100, expected, rtol=1e-3)


def test_a_cause_is_counted_after_the_others_take_their_share():
    rng = np.random.default_rng(0)
    times = np.column_stack([rng.exponential([10, 5], (4000, 2)), np.full(4000, 30)])
    rows = pd.DataFrame(
        {"months": times.min(1), "end": np.array(["default", "paid", "open"])[times.argmin(1)]}
    )
    plain = cm.CureModel("1", "1", baseline="exponential", structure="none")
    both = cm.CompetingEvents({"default": plain, "paid": plain}).fit(
        rows, time="months", event="end"
    )
    counts = cm.forecast(both, NEW, given=3, ahead=4, weights="n", cause="default").counts.iloc[0]
    assert counts["lower"] < 200 / 3 * -np.expm1(-1.2) < counts["upper"] < 65
    assert counts["estimate"] == pytest.approx(200 / 3 * -np.expm1(-1.2), rel=0.05)
    with pytest.raises(cm.InputError, match="cause="):
        cm.forecast(both, NEW, given=3, ahead=4)
    with pytest.raises(cm.InputError, match="already had an event"):
        cm.forecast(both, rows[rows["end"] != "default"], ahead=4, cause="default")
    by_term = both.predict_lifetime(NEW, given=3, until=7)
    assert 200 * by_term["default"].item() == pytest.approx(counts["estimate"], rel=1e-6)
    assert_allclose(
        cm.intervals(both, NEW, "lifetime", given=3, until=7)["estimate"], by_term.iloc[0]
    )


def test_a_planned_change_of_covariates_is_followed():
    rows = LOANS.assign(id=LOANS.index, entry=0.0)
    model = cm.CureModel("1", "x", baseline="exponential", tail="family")
    model.fit(rows, **OUTCOME, entry="entry", subject="id")
    path = pd.DataFrame({"id": 1, "entry": [0, 6], "x": [-1.0, 2.0], "age": 4})
    found = cm.forecast(model, path, given="age", ahead=8)
    expected = 1 - model.predict_survival(path, 12, given=4).iloc[0, 0]
    assert found.counts["estimate"].item() == pytest.approx(expected)


def test_an_average_and_a_learner_are_forecast_too(model):
    usual = cm.forecast(model, OPEN, ahead=12).counts
    names = ("weibull", "lognormal")
    mean = cm.average([cm.CureModel("x", "1", baseline=one).fit(LOANS, **OUTCOME) for one in names])
    assert_allclose(cm.forecast(mean, OPEN, ahead=12).counts, usual, rtol=0.15)
    learned = cm.CureModel("x", "1", learner="spline").fit(LOANS, **OUTCOME)
    with pytest.warns(cm.CuremixWarning, match="There is no interval"):
        assert cm.forecast(learned, OPEN, ahead=12).counts["lower"].isna().all()
    replicates = cm.bootstrap(learned, LOANS, n=40)
    assert_allclose(
        cm.forecast(learned, OPEN, ahead=12, bootstrap=replicates).counts, usual, rtol=0.2
    )


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (LOANS, {}, "already had an event: in column 'default'"),
        (OPEN, {"until": 3}, "term is before the age in row"),
        (OPEN, {"ahead": [0, 1]}, "ahead must be"),
        (OPEN, {"dropout": -1}, "dropout must be"),
        (OPEN, {"weights": 0.5}, "whole numbers"),
        (OPEN, {"amount": "x"}, "Column 'x' should hold finite numbers of 0 or more"),
        (OPEN, {"cutoff": "2024-01-01"}, "needs start="),
        (OPEN, {"start": "opened", "cutoff": "2023-01-01"}, "seen after the cut-off"),
        (OPEN, {"start": "opened", "cutoff": 2024}, "must be a date"),
        (OPEN.assign(x=np.nan), {}, "lack of a value in 'x'"),
        (OPEN.assign(months=np.nan), {}, "Column 'months' should hold"),
        (OPEN[["x"]], {}, "given="),
        (OPEN[:0], {}, "no open subjects"),
    ],
)
def test_bad_input_is_named(model, rows, options, message):
    with pytest.raises(cm.InputError, match=message):
        cm.forecast(model, rows, **{"ahead": 6} | options)


def test_the_risk_is_the_other_side_of_cure(model):
    rows = OPEN[:3].assign(term=[70, 80, np.nan])
    risk, cure = (cm.intervals(model, rows, name).to_numpy() for name in ("risk", "cure"))
    assert_allclose(risk, 1 - cure[:, [0, 2, 1]], atol=2e-3)
    by_term = cm.intervals(model, rows, "risk", until="term")["estimate"]
    assert_allclose(by_term, model.predict(rows, until="term"))
    assert_allclose(by_term, 1 - model.predict_survival_at(rows, [70, 80, np.inf]))
    arms = cm.CureModel("x + region", "1").fit(LOANS, **OUTCOME)
    lift, gain = (cm.standardise(arms, LOANS, "region", quantity=name) for name in ("risk", "cure"))
    assert_allclose(
        lift.differences[["estimate", "lower"]], -gain.differences[["estimate", "upper"]], atol=2e-3
    )
    assert lift.ratios["estimate"].item() == pytest.approx(
        np.divide(*lift.estimates["estimate"][::-1])
    )


def test_a_very_large_book_s_ratio_estimate_is_close_to_the_whole_integral(monkeypatch):
    book = cm.datasets.make_loans(6000)
    prepaid = cm.CureModel("1", "1", baseline="exponential", structure="none")
    default = cm.CureModel("grade", "1", baseline="weibull", tail="family")
    both = cm.CompetingEvents({"prepaid": prepaid, "default": default})
    both.fit(book, time="months", event="status")
    rows = book[["grade", "months", "balance"]]
    job = {"ahead": [1, 6, 24], "cause": "default", "amount": "balance", "dropout": 0.01}
    whole = cm.forecast(both, rows, **job)
    monkeypatch.setattr("curemix.inference.open_subjects._INTEGRATED_ROWS", 1500)
    sampled = cm.forecast(both, rows, **job)
    assert not sampled.counts.equals(whole.counts)
    assert np.allclose(sampled.amounts["estimate"], whole.amounts["estimate"], rtol=0.005)

"""A back-test sees only the past, and counts what then happened."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import curemix as cm

MODEL = cm.CureModel("x", "1")
COLUMNS = {"start": "opened", "time": "months", "event": "default"}


def book(rows=1500, loss=np.inf):
    """Loans opened over 48 months, and followed to month 60."""
    rng = np.random.default_rng(0)
    opened, x = rng.uniform(0, 48, rows), rng.normal(size=rows)
    true = np.where(rng.random(rows) < 0.4, 12 * rng.weibull(1.3, rows), np.inf)
    seen = np.minimum(60 - opened, rng.exponential(loss, rows))
    return pd.DataFrame(
        {"opened": opened, "x": x, "months": np.minimum(true, seen), "default": true <= seen}
    )


LOANS = book()
ENDS = LOANS["opened"] + LOANS["months"]


def test_it_equals_a_forecast_made_by_hand_at_the_time():
    table = cm.backtest(MODEL, LOANS, **COLUMNS, cutoffs=[30], ahead=[6, 12, 40]).table
    past = LOANS.assign(
        months=ENDS.clip(upper=30) - LOANS["opened"], default=LOANS["default"] & (ENDS <= 30)
    )
    past = past[past["opened"] < 30]
    model = cm.CureModel("x", "1").fit(past, time="months", event="default")
    by_hand = cm.forecast(model, past[~past["default"]], ahead=[6, 12, 40]).counts
    assert_allclose(table[by_hand.columns], by_hand, atol=1)
    later = LOANS["default"] & (LOANS["opened"] < 30) & (ENDS > 30)
    assert_allclose(
        table["observed"], [(later & (ENDS <= 36)).sum(), (later & (ENDS <= 42)).sum(), np.nan]
    )
    assert (table["open"] == (~past["default"]).sum()).all()


def test_nothing_after_the_cutoff_reaches_the_fit():
    later = ENDS > 24
    changed = LOANS.assign(
        default=LOANS["default"] ^ later,
        months=LOANS["months"] + 5 * later,
        x=LOANS["x"].where(LOANS["opened"] < 24, 9.0),
    )
    one, other = (
        cm.backtest(MODEL, rows, **COLUMNS, cutoffs=24, ahead=12).table for rows in (LOANS, changed)
    )
    assert_allclose(one[["estimate", "lower", "upper"]], other[["estimate", "lower", "upper"]])
    assert one["observed"].item() != other["observed"].item()


def test_models_are_ranked_and_losses_are_allowed_for():
    models = {
        "cure": MODEL,
        "none": cm.CureModel("1", "x", baseline="exponential", structure="none"),
    }
    found = cm.backtest(models, book(6000, loss=15), **COLUMNS, cutoffs=[20, 40], ahead=[6, 18])
    assert found.scores.index.tolist() == ["cure", "none"]
    assert abs(found.scores["bias"]["cure"]) < 0.1
    assert found.scores["coverage"]["cure"] > found.scores["coverage"]["none"]
    assert "observed" in str(found)


def test_dates_counts_and_start_stop_rows_give_what_plain_rows_do():
    rows = LOANS.assign(
        opened=LOANS["opened"] // 1, months=np.ceil(LOANS["months"]), x=1.0 * (LOANS["x"] > 0)
    )
    shown = ["open", "observed", "estimate"]
    plain = cm.backtest(MODEL, rows, **COLUMNS, cutoffs=[24], ahead=6).table[shown]
    months = pd.date_range("2020-01-01", periods=48, freq="MS").strftime("%Y-%m-%d")
    dated = rows.assign(opened=months[rows["opened"].astype(int)])
    assert_allclose(
        cm.backtest(MODEL, dated, **COLUMNS, cutoffs=["2022-01-01"], ahead=6).table[shown], plain
    )
    counts = rows.value_counts().reset_index()
    found = cm.backtest(MODEL, counts, **COLUMNS, weights="count", cutoffs=[24], ahead=6)
    assert_allclose(found.table[shown], plain, rtol=0.01)
    first = rows.assign(
        entry=0.0,
        months=rows["months"].clip(upper=3),
        default=rows["default"] & (rows["months"] <= 3),
    )
    split = pd.concat([first, rows[rows["months"] > 3].assign(entry=3.0)]).reset_index(names="id")
    found = cm.backtest(MODEL, split, **COLUMNS, entry="entry", subject="id", cutoffs=[24], ahead=6)
    assert_allclose(found.table[shown], plain, rtol=0.01)


def test_a_cause_and_a_learner():
    ends = np.where(LOANS["default"], np.where(LOANS.index % 3, "default", "paid"), "open")
    both = cm.CompetingEvents({"default": cm.CureModel("x", "1", learner="spline"), "paid": MODEL})
    found = cm.backtest(
        both, LOANS.assign(default=ends), **COLUMNS, cutoffs=36, ahead=12, cause="paid"
    )
    paid = (ends == "paid") & (LOANS["opened"] < 36) & ENDS.between(36, 48)
    assert found.table["observed"].item() == paid.sum()
    assert found.table["held"].item()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cutoffs": [0.05]}, "No event came before the cut-off 0.05"),
        ({"cutoffs": [59]}, "the data end at 60"),
        ({"cutoffs": ["2020-01-01"]}, "must be a number"),
        ({"cutoffs": []}, "at least one cut-off"),
        ({"start": "open"}, "'open'"),
        ({"upper": "months"}, "upper= cannot be wound back"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(cm.InputError, match=message):
        cm.backtest(MODEL, LOANS, **COLUMNS | {"cutoffs": [30], "ahead": 6} | options)

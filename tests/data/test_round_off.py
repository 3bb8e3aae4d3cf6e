"""Times that differ by floating-point error alone are tied."""

import numpy as np
import pandas as pd
import pytest

import curemix as cm
from curemix.data.outcome import outcome_marks
from curemix.data.rounding import merge_round_off
from curemix.inference.bootstrap import training_rows

TIED = np.array([1.0] * 15 + [2.0] * 15 + [3.0] * 70)


def fit(time, **options):
    data = pd.DataFrame({"time": time, "event": np.arange(100) < 40})
    return cm.CureModel("1", "1", tail="zero", **options).fit(
        data, time="time", event="event"
    ), data


@pytest.mark.parametrize("unit", [1e-9, 1 / 365.25, 1.0, 86400e9])
@pytest.mark.parametrize("nearly_3", [33.2 - 30.2, np.nextafter(3, 0), 3 + 2e-13])
def test_round_off_does_not_split_a_tie(unit, nearly_3):
    assert nearly_3 != 3
    model, data = fit(np.where(np.arange(100) == 30, nearly_3, TIED) * unit)
    assert model.cure_fraction_ == pytest.approx(0.6)
    at = [3 * unit, nearly_3 * unit]
    np.testing.assert_allclose(model.predict_survival(data[:1], at), 0.6)


@pytest.mark.parametrize("origin", [30, 1990])
def test_differences_of_32_bit_floats_are_tied_too(origin):
    start = origin + np.random.default_rng(0).uniform(0, 70, 100)
    time = np.float32(start + TIED * 1.1) - np.float32(start)
    assert len(set(time)) > 3
    assert fit(time)[0].cure_fraction_ == pytest.approx(0.6)


def test_a_32_bit_step_is_reached_at_its_decimal():
    model, data = fit(np.float32(TIED / 10))
    np.testing.assert_allclose(model.predict_survival(data[:1], [0.1, 0.2]), [[0.85, 0.7]])


def test_round_off_does_not_carry_a_subject_into_the_zero_tail():
    model, data = fit(np.where(np.arange(100) < 70, TIED, 9), ties="breslow")
    at, nearly = (model.predict_cure(data[:1], given=time)[0] for time in (3, 33.2 - 30.2))
    assert nearly == at < 1


@pytest.mark.parametrize("kind", [np.float64, np.float32])
def test_dense_times_do_not_chain(kind):
    time = np.random.default_rng(0).exponential(size=300_000).astype(kind).astype(float)
    merged = merge_round_off({"time": time})["time"]
    assert np.abs(merged - time).max() < (1e-4 if kind is np.float32 else 1e-6)
    assert len(np.unique(merged)) > 0.95 * len(time)


def test_the_columns_share_one_clock():
    merged = merge_round_off(
        {
            "time": np.array([0.3, 0.1 + 0.2 - 0.3, 0.3, 5 + 1e-9]),
            "upper": np.array([0.1 + 0.2, 1.0, np.nan, np.inf]),
            "entry": np.array([0.0, 0.0, 0.1 + 0.2, 5.0]),
        }
    )
    assert merged["time"][:3].tolist() == [0.3, 0.0, 0.3]
    np.testing.assert_array_equal(merged["upper"], [0.3, 1.0, np.nan, np.inf])
    assert merged["entry"][2] == 0.3
    assert merged["entry"][3] < merged["time"][3]


def test_the_checks_allow_for_round_off():
    above = 0.1 + 0.2
    y = cm.outcome([0.3, above, above, 0.3 - above], [0, 1, 0, 1], entry=[above, 0, 0, 0])
    assert y["time"].min() == 0
    cm.outcome([above, 0.3], [1, 0], upper=[0.3, above])


def test_rows_are_known_by_their_times_before_merging():
    model, data = fit(np.where(np.arange(100) == 30, 33.2 - 30.2, TIED))
    outcome = model._fitted.sample(data).outcome
    given, merged = (
        outcome_marks(outcome.event, [times]).sum()
        for times in (data["time"].to_numpy(), outcome.time)
    )
    assert model._fitted.data.fingerprint[0] == pytest.approx(given)
    assert given != pytest.approx(merged)
    assert len(training_rows(model._fitted, data, None)[0]) == 100

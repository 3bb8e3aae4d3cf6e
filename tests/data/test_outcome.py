import numpy as np
import pandas as pd
import pytest

import curemix as cm
from curemix.data.outcome import build_outcome
from curemix.data.outcome_columns import read_roles


def build(**columns):
    series = {role: pd.Series(values, name=role) for role, values in columns.items()}
    return build_outcome(read_roles(series, None))


def test_an_outcome_is_a_structured_array_that_can_be_split():
    y = cm.outcome([3, 1, 2], ["dead", "alive", "dead"], weights=[1, 2, 3], event_value="dead")
    assert y.dtype.names == ("event", "time", "weights")
    assert y[[2, 1]].tolist() == [(True, 2.0, 3.0), (False, 1.0, 2.0)]


def test_a_missing_event_is_not_taken_for_either_value():
    for events in ([1, None], pd.array([True, None])):
        np.testing.assert_array_equal(cm.outcome([1, 2], events)["event"], [1, np.nan])


def test_upper_alone_tells_the_kinds_of_row_apart():
    rows = build(time=[0, 1, 2, 3, 4], upper=[2, 1, 5, np.nan, np.inf])
    assert rows.event.tolist() == [True, True, True, False, False]
    assert rows.end.tolist() == [2, 1, 5, 3, 4]
    assert rows.take(np.array([4, 0])).end.tolist() == [4, 2]


def test_an_entry_or_an_interval_that_changes_nothing_is_not_special():
    assert build(time=[1, 2], upper=[1, np.nan], entry=[0, 0]).special == []
    assert build(time=[1, 2], upper=[3, np.nan], entry=[0, 1]).special == ["upper", "entry"]


def test_sampling_weights_lose_their_scale():
    rows = build(time=[1, 2], event=[1, 0], sampling_weights=[100, 300])
    assert rows.subjects.sampled and rows.weights.tolist() == [0.5, 1.5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"event": [1, 2]}, "holds 1, 2"),
        ({"event": [0.5, 1]}, "holds 0.5, 1.0"),
        ({"event": ["0", "1"]}, "holds '0', '1'"),
        ({"event": [1, 2], "event_value": [1, 2]}, "single value"),
        ({"event": [1, 0, 1]}, "event has 3, time has 2"),
        ({"time": "years"}, "one value a row"),
        ({"time": [True, False]}, "true/false"),
        ({"time": [-1, -2]}, "row 0: -1 is negative.*1 more"),
        ({"time": pd.Series([1, 2]), "event": pd.Series([1, 0], index=[1, 0])}, "index"),
        ({"upper": [0.5, np.nan]}, "below the row's time"),
        ({"upper": [np.nan, np.nan]}, "no upper end"),
        ({"upper": [2, 3]}, "in a censored row"),
        ({"upper": [2, np.nan], "expected_hazard": [0, 0]}, "cannot go with upper="),
        ({"entry": [1, 0]}, "not before"),
        ({"entry": [0, 3]}, "not before"),
        ({"weights": [1, 0.5]}, "use sampling_weights"),
        ({"weights": [1, 1], "sampling_weights": [1, 1]}, "not both"),
    ],
)
def test_a_bad_outcome_is_named(arguments, message):
    with pytest.raises(cm.InputError, match=message):
        cm.outcome(**{"time": [1, 2], "event": [1, 0], **arguments})

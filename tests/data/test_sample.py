import numpy as np
import pandas as pd
import pytest

import curemix as cm
from curemix.data.columns import as_frame
from curemix.data.sample import Omitted, gather

FRAME = pd.DataFrame(
    {"x": np.arange(20.0), "t": np.arange(1.0, 21), "e": [1, 0] * 10, "n": 1},
    index=range(20, 0, -1),
)
GAP = np.arange(20) == 0


def sample(frame=FRAME, **outcome):
    return gather(frame, ["x"], **{"time": "t", "event": "e", **outcome})


def test_rows_left_out_are_counted_as_subjects():
    frame = FRAME.assign(x=FRAME["x"].mask(GAP), n=np.where(GAP, 2, 1))
    with pytest.warns(cm.CuremixWarning, match=r"2 rows \(2 events\)"):
        kept = sample(frame, weights="n")
    assert kept.omitted == Omitted(2, 2, ("x",))
    assert kept.frame.index.equals(FRAME.index[1:])
    with pytest.raises(cm.InputError, match="3 of 22 rows"):
        sample(frame.assign(n=np.where(GAP, 3, 1)), weights="n")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("role", ["weights", "sampling_weights"])
def test_a_row_of_no_weight_stands_for_nobody(role):
    kept = sample(FRAME.assign(x=FRAME["x"].mask(GAP)), **{role: 1 - GAP})
    assert len(kept) == 19 and kept.omitted == Omitted()


@pytest.mark.filterwarnings("error")
def test_a_censored_row_needs_no_expected_hazard():
    kept = sample(expected_hazard=np.where(FRAME["e"], 0.01, np.nan))
    assert kept.outcome.expected_hazard.tolist() == [0.01, 0] * 10


def test_several_values_are_censored_only_if_named():
    frame = FRAME.assign(e=["dead", "alive", "dead", "unknown"] * 5)
    with pytest.raises(cm.InputError, match="holds 'alive', 'unknown' besides 'dead'"):
        sample(frame, event_value="dead")
    assert (
        sample(frame, event_value="dead", censored=["alive", "Unknown"]).outcome.event.sum() == 10
    )


def test_an_array_goes_by_position():
    y = cm.outcome(FRAME["t"], FRAME["e"])
    kept = gather(as_frame(FRAME[["x"]].to_numpy()), ["x0"], y, weights=FRAME["n"])
    np.testing.assert_array_equal(kept.frame["x0"] + 1, kept.outcome.time)
    assert kept.roles.array_width == 1


def test_column_names_become_text():
    assert list(as_frame(pd.DataFrame([[1, 2]])).columns) == ["0", "1"]


def test_rows_are_taken_with_new_weights():
    some = sample().take(np.array([3, 0]), np.array([2.0, 5.0]))
    assert some.frame["x"].tolist() == [3, 0]
    assert (some.outcome.time.tolist(), some.outcome.weights.tolist()) == ([4, 1], [2, 5])


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        ({"event": "t"}, "both the time and the event"),
        ({"y": cm.outcome(FRAME["t"], FRAME["e"])}, "given twice"),
        ({"weights": np.zeros(20)}, "No row has a weight"),
        ({"entry": 0}, "one value a row"),
    ],
)
def test_bad_roles_are_named(outcome, message):
    with pytest.raises(cm.InputError, match=message):
        sample(**outcome)

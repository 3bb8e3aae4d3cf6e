import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from model.cohort import cohort, fit, fitted

import curemix as cm

DATA = cohort()
METHODS = {
    "predict_cure": (),
    "predict_survival": ([1, 2],),
    "predict_survival_at": ("time",),
    "predict_cumulative_hazard": ([1, 2],),
    "predict_hazard": ([1, 2],),
    "predict_quantile": ([0.05, 0.1],),
    "predict_restricted_mean": ([1, 2],),
}


@pytest.fixture(params=METHODS)
def predict(request):
    method = getattr(fitted(baseline="weibull"), request.param)
    return lambda rows, **options: method(rows, *METHODS[request.param], **options)


def test_rows_keep_their_order_and_labels(predict):
    rows = DATA.iloc[[7, 2, 7, 0]]
    result = predict(rows)
    assert result.index.tolist() == ["p7", "p2", "p7", "p0"]
    np.testing.assert_allclose(result, predict(DATA.iloc[:8]).loc[rows.index])


def test_no_rows_give_no_rows(predict):
    for rows in (DATA.iloc[:0], pd.DataFrame(columns=DATA.columns)):
        assert predict(rows, given="time").shape == (0, *predict(DATA.iloc[:1]).shape[1:])


def test_a_missing_value_gives_nan_in_its_row_alone(predict):
    rows = DATA.iloc[:4].convert_dtypes().assign(so_far=pd.array([0.1, 0.1, None, 0.1]))
    rows.iloc[0, 0], rows.iloc[1, 1] = None, None
    result = predict(rows, given="so_far")
    assert result.iloc[:3].isna().all(axis=None)
    np.testing.assert_allclose(result.iloc[3:], predict(DATA.iloc[3:4], given=0.1))


def test_given_may_be_one_a_row(predict):
    rows = DATA.iloc[:3].assign(so_far=[0.0, 0.4, 1.5])
    apart = pd.concat(predict(rows.iloc[[k]], given=g) for k, g in enumerate(rows["so_far"]))
    for given in ("so_far", rows["so_far"], rows["so_far"].tolist()):
        np.testing.assert_allclose(predict(rows, given=given), apart)


def test_one_subject_or_another_kind_of_table():
    model = fitted()
    expected = model.predict_cure(DATA).to_numpy()
    assert model.predict_cure(DATA.iloc[3]).to_dict() == {"p3": pytest.approx(expected[3])}
    assert model.predict_cure(DATA.iloc[3].to_dict()).tolist() == [pytest.approx(expected[3])]
    for table in (DATA.to_dict("list"), pa.Table.from_pandas(DATA), DATA.iloc[:, ::-1]):
        np.testing.assert_allclose(model.predict_cure(table), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"times": -1}, "0 or more"),
        ({"times": [1, np.nan]}, "0 or more"),
        ({"times": []}, "at least one time"),
        ({"times": "soon"}, "must be numbers"),
        ({"times": [[1, 2]]}, "flat list"),
        ({"times": pd.to_timedelta([1], unit="D")}, "must be numbers"),
        ({"given": np.nan}, "0 or more"),
        ({"given": True}, "must be numbers"),
        ({"given": [1, 2]}, "2 values, but there are 240 rows"),
        ({"given": "tim"}, "Did you mean 'time'"),
        ({"given": "arm"}, "Column 'arm'"),
        ({"given": DATA["time"].iloc[::-1]}, "index of given"),
        ({"X": DATA.drop(columns="age")}, "no column 'age'"),
        ({"X": DATA.assign(arm="other")}, "'other', which the training data did not have"),
        ({"X": DATA.assign(age=np.inf)}, "'age' is infinite"),
        ({"X": [1, 2]}, "Expected a table"),
        ({"X": {"age": [1, 2], "arm": ["new"] * 3}}, "do not make a table"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(cm.InputError, match=message):
        fitted().predict_survival(**{"X": DATA, "times": 1, **arguments})


def test_bad_shares_and_horizons():
    with pytest.raises(cm.InputError, match="between 0 and 1"):
        fitted().predict_quantile(DATA, 50)
    with pytest.raises(cm.InputError, match="finite horizon"):
        fitted().predict_restricted_mean(DATA, np.inf)


def test_predicting_leaves_the_table_alone():
    rows = DATA.assign(age=DATA["age"].mask(DATA["age"] > 70))
    before = rows.copy()
    fitted().predict_survival(rows, 1, given="time")
    pd.testing.assert_frame_equal(rows, before)


def test_a_model_without_covariates_needs_no_columns():
    model = fit(DATA, incidence="1", latency="1")
    np.testing.assert_allclose(
        model.predict_cure(pd.DataFrame(index=range(3))), [model.cure_fraction_] * 3
    )


def test_many_rows_need_little_more_memory_than_the_result():
    model, picks = fitted(), np.random.default_rng(0).integers(len(DATA), size=300_000)
    rows, times = DATA.iloc[picks], np.linspace(0, 5, 10)
    tracemalloc.start()
    result = model.predict_survival(rows, times, given="time")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * result.size * 8
    few = model.predict_survival(DATA, times, given="time").to_numpy()
    np.testing.assert_allclose(result.to_numpy(), few[picks])

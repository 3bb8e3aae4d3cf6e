"""Columns in Arrow's and pandas' nullable types."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import curemix as cm

TRIAL = cm.datasets.load_colon()[:300]
OUTCOME = {"time": "years", "event": "relapse"}


@pytest.mark.filterwarnings("ignore::curemix.errors.CuremixWarning")
@pytest.mark.parametrize("kind", ["arrow", "nullable"])
def test_nan_held_as_a_value_is_missing(kind):
    age = TRIAL.age.to_numpy(float, copy=True)
    age[3] = np.nan
    held = {
        "arrow": pd.arrays.ArrowExtensionArray(pa.array(age)),
        "nullable": pd.arrays.FloatingArray(age, np.zeros(len(age), dtype=bool)),
    }
    frames = [TRIAL.assign(age=values) for values in (held[kind], age)]
    found, right = (cm.CureModel("age", "1").fit(f, **OUTCOME).predict_cure(f) for f in frames)
    assert found.isna().sum() == 1
    pd.testing.assert_series_equal(found, right)


def test_an_arrow_dictionary_keeps_its_order():
    plain = TRIAL.assign(dose=pd.Categorical(["low", "high"] * 150, ["low", "high"]))
    arrow = pa.table(plain).to_pandas(types_mapper=pd.ArrowDtype)
    found, right = (cm.CureModel("dose", "1").fit(f, **OUTCOME) for f in (arrow, plain))
    assert str(found.summary()) == str(right.summary())
    assert isinstance(arrow.dose.dtype, pd.ArrowDtype)


def test_a_column_of_another_library_keeps_its_name():
    class Named(list):
        name = "CNSR"

    with pytest.raises(cm.InputError, match="'CNSR' is named like a censoring flag"):
        cm.outcome(TRIAL["years"].to_numpy(), Named(1 - TRIAL["relapse"]))


def test_columns_may_be_labelled_by_numbers():
    trial = cm.datasets.load_colon()
    numbered = trial.rename(columns={"age": 7})
    named, by_number = (
        cm.CureModel([name], "1").fit(table, time="years", event="relapse").predict_cure(table)
        for name, table in (("age", trial), ("7", numbered))
    )
    assert named.tolist() == by_number.tolist()

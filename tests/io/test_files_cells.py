"""Numbers from text, and column names as typed."""

import numpy as np
import pandas as pd
import pytest

from curemix import InputError
from curemix.data.columns import as_numbers, match_column, refuse_stray_words


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([1, None, 0], dtype="Int64"),
        pd.Series([True, None, False]),
        pd.Series([" 1", "NA", "0.0"]),
        pd.Series([1, None, 0], dtype="category"),
    ],
)
def test_numbers_of_any_type(column):
    np.testing.assert_array_equal(as_numbers(column), [1, np.nan, 0])


@pytest.mark.parametrize(
    ("cells", "named"),
    [
        (["0", "1", "dead", "1"], "row 2 has 'dead'"),
        ([f"{n},5" for n in range(30)] + ["lost"], "row 30 has 'lost'"),
        ([*map(str, range(30))] + ["unknown"] * 60, "row 30 has 'unknown'"),
        ([f"{n}%" for n in range(30)], "row 0 has '0%'"),
    ],
)
def test_stray_words_are_named(cells, named):
    with pytest.raises(InputError, match=f"'age'.*{named}"):
        refuse_stray_words(pd.Series(cells, name="age"))


@pytest.mark.parametrize("cells", [["1", "2", "3", "4+"] * 9, ["a", "b"], ["007", "008"], [1, 2]])
def test_categories_pass(cells):
    assert refuse_stray_words(pd.Series(cells)) is None


def test_match_column():
    assert match_column("age", ["Age", "age"]) == "age"
    assert match_column(" follow  up", ["Follow Up", "age"]) == "Follow Up"
    for name in ("AGE", "aeg"):
        with pytest.raises(InputError, match="no column"):
            match_column(name, ["Age", "age"])

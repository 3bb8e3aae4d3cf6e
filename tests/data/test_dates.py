import numpy as np
import pandas as pd
import pytest

from curemix.data.files.dates import follow_up
from curemix.data.files.reading import read_table
from curemix.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")

SPELLINGS = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%y",
    "%d %b %Y",
    "%d-%b-%y",
    "%d%b%Y",
    "%B %d, %Y",
    "%Y-%m-%dT%H:%M:%SZ",
    "%m/%d/%Y %I:%M %p",
]


def days(start, end, **options):
    frame = pd.DataFrame({"start": start, "end": end})
    return follow_up(frame, "start", "end", unit="days", **options).tolist()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_random_dates_come_back(tmp_path, spelling):
    offsets = np.random.default_rng(0).integers(0, 20_000, 200)
    dates = pd.Timestamp("1960-01-01") + pd.to_timedelta(offsets, "D")
    pd.DataFrame({"seen": dates.strftime(spelling), "n": 1}).to_csv(tmp_path / "t.csv", index=False)
    assert read_table(tmp_path / "t.csv").seen.tolist() == dates.tolist()


def test_units_index_and_missing_dates():
    frame = pd.DataFrame({"Start": pd.to_datetime(["2016-01-01", None]), "end": "2020-01-01"})
    years = follow_up(frame.set_axis(["a", "b"]), "start", "end")
    pd.testing.assert_series_equal(years, pd.Series({"a": 4, "b": np.nan}, name="years"))
    assert follow_up(frame, "start", "end", unit="months")[0] == 48


def test_times_of_day_and_compact_dates():
    assert days(["2020-01-01 06:00"], ["2020-01-02 6:00 PM"]) == [1.5]
    assert days([20200228], [20200301]) == [2]


def test_an_ambiguous_column_is_refused_only_when_used(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("start,end\n03/04/2020,04/04/2020\n")
    frame = read_table(path)
    with pytest.raises(InputError, match=r"'start' are ambiguous.*03/04/2020.*dayfirst=False"):
        follow_up(frame, "start", "end")
    assert days(frame.start, frame.end, dayfirst=True) == [1]
    assert days(frame.start, frame.end, dayfirst=False) == [31]
    assert read_table(path, dayfirst=False).start[0] == pd.Timestamp("2020-03-04")


def test_one_column_settles_the_other(tmp_path):
    assert days(["03/04/2020"], ["13/04/2020"]) == [10]
    (tmp_path / "t.csv").write_text("start,end\n03/04/2020,04/13/2020\n")
    assert read_table(tmp_path / "t.csv").start[0] == pd.Timestamp("2020-03-04")


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        ("2020-05-01", "2020-04-01", "ends before it starts.*01 May 2020"),
        ("2020-05-01", "ongoing", "'end' should hold dates.*'ongoing'"),
        ("2020-02-30", "2021-01-01", "'start' should hold dates"),
        ("13/04/2020", "05/13/2020", "same order"),
        (1977.5, 1980.1, "should hold dates"),
    ],
)
def test_refusals(start, end, message):
    with pytest.raises(InputError, match=message):
        days([start], [end])

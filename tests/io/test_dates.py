import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from curemix import InputError, follow_up, read_table
from curemix.data.columns import unit_named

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


def months(start, end, **options):
    frame = pd.DataFrame({"start": start, "end": end})
    return follow_up(frame, "start", "end", unit="months", **options).tolist()


def test_whole_calendar_months_and_years_are_whole_numbers():
    starts = pd.date_range("2019-01-01", "2020-12-31")
    for count in (0, 1, 2, 13):
        assert set(months(starts, starts + pd.DateOffset(months=count))) == {count}
    ends = pd.date_range("2019-01-31", periods=25, freq="ME")
    assert set(months(ends[:-1], ends[1:])) == {1}
    frame = pd.DataFrame({"start": starts, "end": starts + pd.DateOffset(years=3)})
    assert set(follow_up(frame, "start", "end")) == {3}
    assert months(["2021-01-10"], ["2021-02-17"]) == [1.25]


@pytest.mark.parametrize("start", ["2021-01-10", "2021-01-30", "2021-01-31", "2021-02-28"])
def test_months_never_fall_as_the_end_moves_on(start):
    elapsed = np.diff(months(start, pd.date_range(start, periods=1600, freq="12h")))
    assert elapsed.min() >= 0
    assert elapsed.max() < 1 / 50


@pytest.mark.parametrize("start", ["2006-08", "08/2006", "Aug-2006", pd.Period("2006-08"), 38930])
def test_months_alone_and_serial_dates(start):
    assert months([start], ["2007-01-01"]) == [5]


def test_serial_dates_beside_text_but_no_day_counts_of_sas():
    assert days(["43831.5", "2020-01-01"], [43833, 43833]) == [1.5, 2]
    with pytest.raises(InputError, match="should hold dates"):
        days([21_000], ["2020-01-01"])


def test_a_cutoff_ends_open_follow_up():
    ends = ["2020-03-01", None]
    assert months("2020-01-01", ends, cutoff="2020-07-01") == [2, 6]
    assert months("2020-01-01", ends, cutoff=pd.Timestamp("2020-07-01").date()) == [2, 6]
    for cutoff, message in {"2020-02-01": "after the cut-off", "03/04/2020": "ambiguous"}.items():
        with pytest.raises(InputError, match=message):
            months("2020-01-01", ends, cutoff=cutoff)


def test_durations_and_arrow_tables():
    table = pa.table({"a": pd.to_timedelta([7, None], "D"), "b": pd.to_timedelta([21, 7], "D")})
    assert follow_up(table, "b", unit="weeks").tolist() == [3, 1]
    assert follow_up(table, "a", "b", unit="weeks").fillna(-1).tolist() == [2, -1]
    assert follow_up({"a": ["14 days", ""]}, "a", unit="weeks").fillna(-1).tolist() == [2, -1]
    with pytest.raises(InputError, match="should hold durations"):
        follow_up({"a": [14]}, "a")


@pytest.mark.parametrize(
    ("unit", "wanted"), [("hours", 36), ("minutes", 2160), ("seconds", 129600)]
)
def test_units_shorter_than_a_day(unit, wanted):
    frame = {"on": "2020-01-31 06:00", "off": "2020-02-01 18:00", "lasted": "1 days 12:00:00"}
    assert follow_up(frame, "on", "off", unit=unit).item() == pytest.approx(wanted)
    assert follow_up(frame, "lasted", unit=unit).item() == pytest.approx(wanted)
    assert (unit_named(f"{unit} on"), unit_named("second relapse, days")) == (unit, "days")

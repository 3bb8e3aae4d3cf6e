"""Dates, durations and awkward names, as the command is given them."""

import pandas as pd

from curemix.cli.files import listed_columns


def test_a_cutoff_and_durations_give_the_fit_of_plain_days(run, trial):
    days = (trial["years"] * 365).round()
    lasted, closed = pd.to_timedelta(days, "D"), pd.Timestamp("2020-06-30")
    end = pd.Series(closed, trial.index).where(trial["relapse"] == 1)
    trial.assign(days=days, lasted=lasted, a=closed - lasted, b=end).to_csv("t.csv", index=False)
    fit = "fit t.csv --event relapse --incidence age --baseline weibull"
    plain = run(f"{fit} --time days").stdout
    assert run(f"{fit} --start a --end b --cutoff 2020-06-30 --unit days").stdout == plain
    assert run(f"{fit} --time lasted --unit days").stdout == plain


def test_durations_are_reported_in_the_unit_asked_for_and_not_in_their_name(run, trial):
    days = pd.to_timedelta((trial["years"] * 365.25).round(), "D")
    trial.assign(days=days).to_csv("t.csv", index=False)
    text = run("fit t.csv --time days --unit years --event relapse --trust days").stdout
    assert f"follow-up ({trial['years'].max():.3f} years)" in text


def test_a_listed_column_may_have_a_comma_in_its_name():
    frame = pd.DataFrame(columns=["Age", "Age, years", "sex"])
    for typed in ("sex,age, years,Age", 'sex,"Age, years",Age'):
        assert listed_columns(typed, frame) == ["sex", "Age, years", "Age"]


def test_the_trained_category_na_in_a_file_of_one_row(run, trial, tmp_path):
    trial.assign(region=["EU", "NA"] * 100).to_csv("t.csv", index=False)
    run("fit t.csv --time years --event relapse --incidence region -o m.curemix")
    cure = run("predict m.curemix t.csv").stdout.splitlines()[2].split(",")[-1]
    (tmp_path / "one.csv").write_text("id,region\n1,NA\n")
    result = run("predict m.curemix one.csv")
    assert result.stdout.splitlines()[1] == f"1,{float(cure)}"
    assert "missing" not in result.stderr
    (tmp_path / "gaps.csv").write_text("id,region\n1, na \n2,\n3,N/A\n")
    assert run("predict m.curemix gaps.csv").stdout.split()[1:] == [f"1,{cure}", "2,", "3,"]


def test_a_cutoff_does_not_date_an_event(run):
    ends = ["2019-03-01", None, None, "2019-09-01"]
    frame = pd.DataFrame({"a": "2019-01-01", "b": ends, "status": [2, 1, 2, 2]})
    frame.to_csv("open.csv", index=False)
    line = "fit open.csv --start a --end b --cutoff 2020-06-30 --event status --event-value 2"
    assert "every event's date, but row 3 is empty" in " ".join(run(line, 2).output.split())

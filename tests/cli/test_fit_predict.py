from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import curemix as cm

FIT = "fit trial.csv --time years --event relapse"
ANALYZE = "analyze trial.csv --time years --event relapse"


def table(result):
    return pd.read_csv(StringIO(result.stdout), dtype={"id": str, "code": str})


def test_predictions_equal_the_librarys_and_keep_the_identifier(run, trial):
    run(f"{FIT} --incidence 'age + treatment' --latency age --baseline weibull -o m")
    found = table(run("predict m trial.csv --times 2,5 --given 1"))
    model = cm.CureModel("age + treatment", "age", baseline="weibull")
    model.fit(trial, time="years", event="relapse")
    assert list(found) == ["id", "cure", "survival_2", "survival_5"]
    assert found["id"].tolist() == trial["id"].tolist()
    np.testing.assert_allclose(found["cure"], model.predict_cure(trial, given=1), atol=1e-6)
    found = table(run("predict m trial.csv --times 3 --until 3"))
    np.testing.assert_allclose(found["risk"], 1 - found["survival_3"], atol=1e-6)
    expected = model.predict_survival(trial, [2, 5], given="years", uncured=True)
    found = table(run("predict m trial.csv --times 2,5 --given YEARS --uncured"))
    np.testing.assert_allclose(found.filter(like="uncured_survival"), expected, atol=1e-6)


def test_a_new_file_may_differ_in_case_and_spaces(run, trial):
    run(f"{FIT} --incidence 'Age + treatment' -o m")
    Path("new.csv").write_text("code;AGE;Treatment\n007;50; OBSERVATION\n=1+1;;Levamisole\n")
    result = run("predict m new.csv --id Code")
    expected = cm.load("m").predict_cure({"Age": 50, "treatment": "observation"})
    assert table(result)["code"].tolist() == ["007", "'=1+1"]
    np.testing.assert_allclose(table(result)["cure"], [expected[0], np.nan])
    assert "The first is row 2" in result.stderr


def test_a_new_file_that_strays_from_the_training_data_is_named(run, trial):
    trial.assign(late_entry=["yes", "no"] * 100).to_csv("trial.csv", index=False)
    run(f"{FIT} --incidence 'age + late_entry' -o m")
    Path("new.csv").write_text("age,Late Entry\n50,yes\n600,no\n")
    said = run("predict m new.csv --times 5,60").stderr
    assert "'age', row 2: 600 is over 10 standard deviations" in said
    assert "extrapolated" in said
    Path("new.csv").write_text("age,late_entry\n50,yes\n60,perhaps\n")
    assert "yes or no, but row 2 has 'perhaps'" in run("predict m new.csv", code=2).stderr
    Path("new.csv").write_text("age,sex\n50,male\n")
    assert "The model needs 'age', 'late_entry'" in run("predict m new.csv", code=2).stderr


def test_categories_that_look_like_numbers_match_and_rows_are_numbered(run, trial):
    trial.assign(site=["01", "02"] * 100).to_csv("trial.csv", index=False)
    run(f"{FIT} --text site --incidence 'C(site)' -o m")
    Path("new.csv").write_text("site\n02\n01\n")
    found = table(run("predict m new.csv"))
    assert found["row"].tolist() == [1, 2]
    np.testing.assert_allclose(found["cure"], cm.load("m").predict_cure({"site": ["02", "01"]}))


@pytest.mark.parametrize(
    ("codes", "typed"), [([1, 2], "2"), (["Alive", "Dead"], "dead"), (["yes", "no"], "No")]
)
def test_the_event_value_matches_as_the_file_spells_it(run, trial, codes, typed):
    clean = run(FIT).stdout
    assert "No --incidence or --latency was given" in clean
    trial.assign(relapse=np.take(codes, trial["relapse"])).to_csv("trial.csv", index=False)
    assert run(f"{FIT} --event-value {typed}").stdout == clean


def test_dates_give_the_same_fit_as_times(run, trial):
    months = np.ceil(trial["years"] * 12).astype(int)
    trial.assign(years=months / 12).to_csv("trial.csv", index=False)
    clean, start = run(FIT).stdout, pd.Timestamp("2001-02-23")
    end = months.map(lambda count: start + pd.DateOffset(months=count))
    dated = trial.assign(a=f"{start:%d/%m/%Y}", b=end.dt.strftime("%d/%m/%Y"))
    dated.to_csv("trial.csv", index=False)
    assert run("fit trial.csv --start a --end b --event relapse").stdout == clean


def test_names_stay_text_and_tables_fit(run, trial):
    name = "[red]\x1b[2J:smile:" + "x" * 120
    trial.rename(columns={"age": name}).to_csv("trial.csv", index=False)
    text = run(f"{FIT} --latency '`{name}`' --baseline weibull --structure 0.5").stdout
    assert "[red]\\x1b[2J:smile:" in text
    assert "phi = 0.5" in text
    assert "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 100


def test_a_warning_is_one_plain_line_given_once(run, trial):
    trial.assign(age=trial["age"].mask(trial.index == 3)).to_csv("trial.csv", index=False)
    result = run(f"{FIT} --incidence age --bootstrap 40 --jobs 1")
    assert result.stderr == "Warning: 1 row (1 event) left out for missing values in 'age'.\n"
    assert "Bootstrap: 40 replicates" in result.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit trial.csv --time yeers --event relapse", "Did you mean 'years'"),
        ("fit trial.csv", "The file has 'id', 'years'"),
        ("fit absent.csv --time a --event b", "There is no file"),
        ("fit trial.csv --time treatment --event relapse", "row 1 has"),
        (f"{FIT} --incidence YEARS", "is the outcome"),
        (f"{FIT} --incidence \"__import__('os')\"", "uses no column"),
        (f"{FIT} --start id", "both --start and --end"),
        (f"{FIT} -o ./trial.csv", "would overwrite the input"),
        (f"{FIT} -o nowhere/m", "there is no folder"),
        (f"{FIT} -o report.html", "is a .curemix file"),
        (f"{FIT} --unit days", "is in years, not days"),
        (f"{FIT} --event-value ''", "is not in column"),
        (f"{FIT} --sheet 2", "Error: --sheet is for workbooks"),
        (f"{ANALYZE} -o report.pdf", "Name it 'report.html'"),
        (f"{ANALYZE} --covariates age+treatment", "commas between"),
        (f"{ANALYZE} --times 0", "--times takes"),
        (f"{ANALYZE} --cv 1000", "200 at most"),
        (f"{ANALYZE} --bootstrap 1", "2 or more"),
        ("fit trial.csv --time years --event age", "the event with --event-value."),
        ("predict m trial.csv -o out.xlsx", "is a .csv file"),
        ("predict trial.csv trial.csv", "not a saved curemix model"),
        ("predict m trial.csv --times 1,two", "--times takes numbers"),
        ("analyze trial.csv --time years --event relapse --json trial.csv", "would overwrite"),
        ("analyze trial.csv --time years --event relapse --json a -o a", "both named"),
        ("simulate --median 2", "needs --cure"),
        ("study --jobs 0", "--jobs"),
    ],
)
def test_a_mistake_gets_one_plain_message(run, trial, line, message):
    before = Path("trial.csv").read_bytes()
    result = run(line, code=2)
    assert message in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert [file.read_bytes() for file in Path().iterdir()] == [before]


def test_an_interrupted_write_is_quiet_and_leaves_nothing(run, monkeypatch):
    def interrupt(self, path, **_):
        path.write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(pd.DataFrame, "to_csv", interrupt)
    assert run("simulate -o out.csv", code=130).output.strip() == ""
    assert list(Path().iterdir()) == []


def test_start_stop_rows_give_a_prediction_a_subject(run, trial):
    first = trial.assign(start=0.0, years=trial["years"] / 2, relapse=0, dose=0.0)
    second = trial.assign(start=first["years"], dose=trial["age"] % 3)
    rows = pd.concat([second, first], ignore_index=True)
    rows.to_csv("rows.csv", index=False)
    fit = "fit rows.csv --entry start --time years --event relapse --incidence age --latency dose"
    assert "--subject" in run(fit, code=2).output
    assert "200 subjects" in run(f"{fit} --subject id --cluster age -o m.curemix").output
    run("predict m.curemix rows.csv --given 0.5 -o cure.csv")
    found = pd.read_csv("cure.csv", dtype={"id": str}, index_col="id")["cure"]
    expected = cm.load("m.curemix").predict_cure(rows, given=0.5)
    assert found.to_dict() == pytest.approx(expected.to_dict())

import re
import warnings
from pathlib import Path

import pandas as pd
import pytest

import curemix as cm
from curemix.estimators.saved.from_format_2 import _time_unit
from curemix.models.prediction import fitted_of

DEATHS = cm.datasets.load_colon_deaths()
MONTHS = DEATHS.assign(OS=12 * DEATHS["years"], os_months=12 * DEATHS["years"])
US, PEERS = cm.LifeTable(cm.datasets.load_us_rates()), {"age": "age", "sex": "sex", "year": 1985}


def weibull(time, rows=MONTHS, **outcome):
    model = cm.CureModel("1", "1", baseline="weibull", tail="family")
    return model.fit(rows, time=time, **{"event": "died", **outcome})


def test_no_time_in_a_report_lacks_its_unit(run, trial):
    trial.assign(t=12 * trial["years"]).to_csv("months.csv", index=False)
    options = "--treatment treatment --times 24 --learners '' --cv 2 --jobs 1 -o r.html"
    run(f"analyze months.csv --time t --event relapse --unit months {options}")
    page = Path("r.html").read_text(encoding="utf-8")
    assert "24 months" in page
    assert not re.findall(r"(?i).{30}time [1-9].{30}", page)


def test_a_life_table_takes_the_unit_that_is_given_or_named_and_otherwise_asks():
    cured = weibull("years", background=US.match(**PEERS)).cure_fraction_
    named = weibull("os_months", background=US.match(**PEERS))
    given = weibull("OS", background=US.match(**PEERS, unit="months"))
    assert [named.cure_fraction_, given.cure_fraction_] == pytest.approx([cured, cured], abs=1e-4)
    for time, whose in (("OS", "column 'OS'"), (MONTHS["OS"], "the times")):
        with pytest.raises(cm.InputError, match=f"unit of {whose}.*unit='months'"):
            weibull(time, background=US.match(**PEERS))


def test_a_life_table_that_is_given_after_the_fit_takes_its_unit_too():
    rows, table = MONTHS.assign(rate=0.02 / 12), US.match(**PEERS)
    named, unnamed = (weibull(time, rows, expected_hazard="rate") for time in ("os_months", "OS"))
    right = cm.life_years(unnamed, rows[:1], horizon=600, background=table, unit="months")
    found = cm.intervals(named, rows[:1], "life_years", 600, background=table)
    assert found["estimate"].item() == pytest.approx(right.estimates["estimate"].item())
    with pytest.raises(cm.InputError, match="unit of the times"):
        cm.intervals(unnamed, rows[:1], "life_lost", 600, background=table)


def test_life_years_are_never_counted_in_an_unknown_unit():
    with pytest.raises(cm.InputError, match=r"result is in years.*unit='months'"):
        cm.life_years(weibull("OS"), MONTHS, horizon=48)


@pytest.mark.parametrize("command", ["fit", "analyze"])
def test_the_command_asks_too(run, command):
    MONTHS.to_csv("months.csv", index=False)
    line = "months.csv --time OS --event died --life-table us --age age --sex sex --year 1985"
    said = " ".join(run(f"{command} {line}", 2).stderr.split())
    assert re.search("unit of column 'OS'.*--unit months", said)


def test_a_saved_model_keeps_the_unit_and_its_columns_name(run, trial):
    trial.assign(t=12 * trial["years"]).to_csv("months.csv", index=False)
    run("fit months.csv --time t --unit months --event relapse -o m.curemix")
    roles = fitted_of(cm.load("m.curemix")).training.roles
    assert (roles.time_unit, dict(roles.columns)["time"]) == ("months", "t")


@pytest.mark.parametrize(
    ("name", "table", "unit"),
    [
        ("OS_Month", None, "months"),
        ("birthday", None, None),
        (None, None, None),
        ("t", {"unit": "years"}, "years"),
    ],
)
def test_an_older_file_keeps_the_unit_that_it_had(name, table, unit):
    assert _time_unit({"columns": [["time", name]], "background": table}) == unit


@pytest.mark.parametrize("written", [lambda spans: spans, lambda spans: spans.astype(str)])
def test_durations_are_refused_with_the_function_that_converts_them(written):
    spans = written(pd.to_timedelta((DEATHS["years"] * 365).round(), "D"))
    with pytest.raises(cm.InputError, match=r"curemix\.follow_up"):
        weibull("lasted", DEATHS.assign(lasted=spans))


@pytest.mark.parametrize(
    ("time", "event", "until"),
    [("t", "failed", 1e4), ("cycles", "failed", 1e4), ("days", "dead", 400)],
)
def test_a_chip_is_not_told_about_ageing(time, event, until):
    chips = pd.DataFrame({time: DEATHS["years"], event: DEATHS["died"]})
    model = weibull(time, chips, event=event)
    with warnings.catch_warnings(action="error"):
        model.predict_survival(chips[:1], until)


def test_a_time_of_no_known_unit_goes_by_its_columns_name(trial):
    found = cm.analyze(trial.assign(t=trial["years"]), time="t", event="relapse", learners=[], cv=2)
    assert f"t = {trial['years'].max():.4g}" in found
    assert not re.search(r"\d years", repr(found))


def test_a_unit_that_the_name_contradicts_is_refused(run, trial):
    line = "analyze trial.csv --time years --event relapse --unit days"
    assert "is in years, not days" in run(line, 2).stderr


@pytest.mark.parametrize("event", ["died", "status"])
def test_a_century_without_a_life_table_is_not_given_in_silence(run, event):
    rows = cm.datasets.load_colon_deaths().rename(columns={"died": event})[:300]
    model = cm.CureModel("1", "1", baseline="weibull").fit(rows, time="years", event=event)
    for predict in (
        model.predict_survival,
        model.predict_survival_at,
        model.predict_restricted_mean,
    ):
        with pytest.warns(cm.CuremixWarning, match="survival to 100 years is overstated"):
            predict(rows[:1], 100)
    model.save("m.curemix")
    rows[:2].to_csv("new.csv")
    assert "Fit it with --life-table" in run("predict m.curemix new.csv --times 100").stderr
    assert "life table" not in run("predict m.curemix new.csv --times 12").stderr

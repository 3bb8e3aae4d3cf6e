import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

import curemix as cm
from curemix.cli.app import app

OUTCOME = "--event status --event-value default --incidence grade --baseline weibull --jobs 1"
CENSORED = f"{OUTCOME} --censored open --censored prepaid"
FORECAST = f"forecast book.csv --start opened --time months {CENSORED} --open open"


@pytest.fixture(scope="module")
def book():
    return cm.datasets.make_loans(800)


@pytest.fixture(scope="module")
def model(book):
    model = cm.CureModel("grade", "1", baseline="weibull")
    coding = {"event_value": "default", "censored": ["open", "prepaid"]}
    return model.fit(book, time="months", event="status", **coding)


@pytest.fixture
def run(tmp_path, monkeypatch, book):
    monkeypatch.chdir(tmp_path)
    book.assign(defaulted=book["status"] == "default").to_csv("book.csv", index=False)

    def invoke(line, code=0):
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in line else result.output

    return invoke


def test_the_simulated_book_has_its_stated_truth():
    book = cm.datasets.make_loans(6000, monthly=True)
    default = cm.CureModel("grade", "unemployment", baseline="weibull", tail="family")
    rows = {"subject": "loan", "entry": "from_month", "time": "to_month", "event": "status"}
    default.fit(book, **rows, event_value="default", censored=["open", "prepaid"])
    grades = pd.DataFrame({"grade": ["A", "B"], "unemployment": 5.0})
    assert np.allclose(default.predict(grades), [0.15, 0.40], atol=0.035)  # 3 SE
    effect = default.coefficients_.loc["latency", "unemployment"]
    assert effect["lower"] < -np.log(1.35) / 1.5 < effect["upper"]


def test_the_command_gives_the_numbers_of_python(run, book, model):
    so_far = (book["status"] == "default").sum()
    line = f"{FORECAST} --ahead 3,12 --dropout 0"
    shown = run(f"{line} --target {so_far + 5} --backtest 2023-01-01 -o page.html --json")
    found = cm.forecast(model, book[book["status"] == "open"], start="opened", ahead=[3, 12])
    assert np.allclose([row["estimate"] for row in shown["counts"]], found.counts["estimate"])
    assert shown["counts"][1]["date"].startswith("2026-01-01")
    assert shown["time_to"]["estimate"] == pytest.approx(found.time_to(5)["estimate"])
    assert len(shown["backtest"]["table"]) == 2
    text = Path("page.html").read_text(encoding="utf-8")
    assert text.count("<figure") == 2
    assert "could not be drawn" not in text


def test_the_seed_reaches_the_forecast(run):
    line = f"{FORECAST} --ahead 12 --amount months --json"
    first, second = (run(f"{line} --seed {seed}")["amounts"][0] for seed in (0, 1))
    assert first["upper"] != second["upper"]
    assert first["upper"] == pytest.approx(second["upper"], rel=0.2)


def test_the_command_asks_who_is_still_followed(run, book):
    line = "forecast book.csv --start opened --time months --event defaulted --ahead 6"
    left = (book["status"] == "prepaid").sum()
    assert f"{left} of the" in run(line, 2)
    assert run(f"{line} --open current --json")["subjects"] == (book["status"] == "open").sum()
    assert run(f"{line} --open all --json")["subjects"] == (book["status"] != "default").sum()
    assert "--open" in run(f"forecast book.csv --time months {CENSORED} --ahead 6", 2)


def test_subjects_yet_to_enter_add_their_risk_from_their_dates(run, model):
    pd.DataFrame({"Opened": ["2025-04-01"] * 100, "Grade": "B"}).to_csv("new.csv", index=False)
    line = f"{FORECAST} --ahead 3,12 --dropout 0"
    without, added = (run(f"{line} {more} --json")["counts"] for more in ("", "--new new.csv"))
    risk = 1 - model.predict_survival(pd.DataFrame({"grade": ["B"]}), 9).to_numpy().item()
    gains = pd.DataFrame(added)["estimate"] - pd.DataFrame(without)["estimate"]
    assert np.allclose(gains, [0, 100 * risk], atol=1e-6)


def test_the_design_command_gives_the_numbers_of_python(run):
    shown = run(
        "design --cure 0.4,0.52 --median 1.2 --accrual 3 --follow-up 2 -n 300 -o a.html --json"
    )
    plan = cm.design(cure=(0.4, 0.52), median=1.2, accrual=3, follow_up=2, n=300)
    assert (shown["power"], shown["events"]) == (plan.power, plan.events)


def test_the_past_count_runs_into_the_fan(book, model):
    found = cm.forecast(model, book[book["status"] == "open"], start="opened", ahead=[3, 12])
    past, _, future = cm.plot.forecast(found, book, ax=Figure().add_subplot()).lines
    so_far = (book["status"] == "default").sum()
    assert past.get_ydata()[-1] == so_far
    assert np.allclose(future.get_ydata(), so_far + np.append(0, found.counts["estimate"]))


def test_rising_curves_are_the_complement_on_their_own_scale(book, model):
    falling = cm.plot.kaplan_meier(model, book, by="grade", ax=Figure().add_subplot())
    rising = cm.plot.cumulative_incidence(model, book, by="grade", ax=Figure().add_subplot())
    for down, up in zip(falling.lines, rising.lines, strict=True):
        assert np.allclose(up.get_ydata(), 1 - down.get_ydata())
    assert rising.get_ylim()[1] < 0.6
    one = pd.DataFrame({"grade": ["A"]})
    ax = cm.plot.survival(model, one, rising=True, until=20, ax=Figure().add_subplot())
    risk = 1 - model.predict_survival(one, 20).to_numpy().item()
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(risk)


def test_a_lagging_last_contact_needs_the_date_that_is_now(run, book, model):
    rows = book[book["status"] == "open"]
    lagging = rows.assign(months=rows["months"] * np.where(rows["loan"] % 2, 0.5, 1))
    with pytest.raises(cm.InputError, match="cutoff="):
        cm.forecast(model, lagging, start="opened", ahead=3)
    lagging = pd.concat([lagging, book[book["status"] == "default"]])
    lagging.to_csv("lagging.csv", index=False)
    line = f"forecast lagging.csv --start opened --time months {OUTCOME} --open all --ahead 3"
    assert run(f"{line} --json")["counts"] == run(f"{line} --cutoff 2025-01-01 --json")["counts"]


def test_those_who_left_set_the_rate_of_dropout(run, book, model):
    shown = run(f"forecast book.csv --time months {CENSORED} --open open --ahead 12 --json")
    rate = (book["status"] == "prepaid").sum() / book["months"].sum()
    found = cm.forecast(model, book[book["status"] == "open"], ahead=12, dropout=rate)
    assert shown["counts"][0]["estimate"] == pytest.approx(found.counts["estimate"].item())


def test_a_target_counts_the_events_of_rows_that_the_fit_left_out(run, book):
    is_default = book["status"] == "default"
    gappy = book.assign(grade=book["grade"].mask(is_default & (book["loan"] % 20 == 0)))
    gappy.to_csv("gappy.csv", index=False)
    line = f"forecast gappy.csv --time months {CENSORED} --open open --ahead 1 --target 1"
    assert f"{is_default.sum()} so far" in run(line, 2)


def test_coded_dates_are_refused(book, model):
    coded = book.assign(opened=book["opened"].dt.strftime("%Y%m").astype(int))
    with pytest.raises(cm.InputError, match="coded dates"):
        cm.forecast(model, coded[coded["status"] == "open"], start="opened", ahead=3)


def test_a_back_test_knows_only_the_steps_that_had_ended():
    rng = np.random.default_rng(0)
    start = rng.integers(36, size=4000)
    true = np.where(rng.random(4000) < 0.3, rng.exponential(8, 4000), np.inf)
    event = true <= 36 - start
    data = pd.DataFrame({"s": start, "t": np.where(event, np.floor(true), 36 - start), "e": event})
    model = cm.CureModel("1", "1", baseline="weibull", rounding="down")
    found = cm.backtest(model, data, start="s", time="t", event="e", cutoffs=24, ahead=3).table
    is_open = (start < 24) & (true > 24 - start)
    assert found["open"].item() == is_open.sum()
    assert found["observed"].item() == (is_open & (true <= 27 - start)).sum()


def test_a_back_test_scores_nothing_once_follow_up_thins_out(book):
    rows = book[book["status"] != "prepaid"]
    lag = np.random.default_rng(0).uniform(0, 6, len(rows)) * (rows["status"] == "open")
    rows = rows.assign(months=rows["months"] - lag).query("months > 0")
    outcome = {"time": "months", "event": "status", "event_value": "default"}
    model = cm.CureModel("1", "1", baseline="weibull")
    test = cm.backtest(model, rows, start="opened", **outcome, cutoffs="2024-01-01", ahead=[5, 11])
    assert test.table["observed"].isna().tolist() == [False, True]

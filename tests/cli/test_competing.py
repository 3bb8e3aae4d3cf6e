"""Competing events through the command."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from competing.test_competing_events import DATA, by_hand

import curemix as cm

OUTCOME = "cohort.csv --time time --event status --event-value relapse"


@pytest.fixture(autouse=True)
def cohort(tmp_path):
    DATA[:500].to_csv(tmp_path / "cohort.csv", index=False)


@pytest.mark.parametrize("command", ["fit", "analyze"])
def test_a_second_event_must_be_accounted_for(run, command):
    said = run(f"{command} {OUTCOME}", 2).output
    assert "--censored" in said and "--competing" in said


def test_it_may_be_censored(run):
    assert "cure fraction" in run(f"fit {OUTCOME} --censored alive --censored death").stdout.lower()


def test_a_saved_model_predicts(run):
    line = f"fit {OUTCOME} --competing death --incidence arm --latency age --bootstrap 5 --jobs 1"
    assert "net cure" in run(f"{line} -o both.curemix").stdout
    table = pd.read_csv(io.StringIO(run("predict both.curemix cohort.csv --times 2").stdout))
    expected = cm.load("both.curemix").predict_cumulative_incidence(DATA[:500], 2)
    np.testing.assert_allclose(table[["relapse_2", "death_2"]], expected, rtol=1e-5)
    np.testing.assert_allclose(table[["relapse_2", "death_2", "survival_2"]].sum(axis=1), 1, 1e-5)
    np.testing.assert_allclose(table.filter(like="lifetime_").sum(axis=1), 1, 1e-5)
    at_term = pd.read_csv(io.StringIO(run("predict both.curemix cohort.csv --until 2").stdout))
    np.testing.assert_allclose(at_term[["lifetime_relapse", "lifetime_death"]], expected, rtol=1e-5)


def test_each_event_is_explained_by_itself(run):
    run(f"fit {OUTCOME} --competing death --incidence arm --latency age -o both.curemix")
    line = "predict both.curemix cohort.csv --times 2 --explain"
    table = pd.read_csv(io.StringIO(run(line).stdout))
    for name in ("relapse_2", "death_2", "lifetime_relapse"):
        np.testing.assert_allclose(table.filter(like=f"{name}[").sum(axis=1), table[name], 1e-4)
    header = run(f"{line} --cause death").stdout.partition("\n")[0]
    assert "death_2[age]" in header and "relapse_2[" not in header and "risk_2" not in header


def test_a_third_event_is_not_taken_for_censoring(run):
    DATA[:500].replace("alive", "transplant").to_csv("cohort.csv", index=False)
    said = run(f"fit {OUTCOME} --competing death", 2).output
    assert "'transplant'" in said and "--censored" in said and "--competing" in said


def test_what_is_known_of_cure_is_for_the_event_itself(run):
    line = f"analyze {OUTCOME} --competing death --learners logit --cv 2 --jobs 1"
    run(f"{line} --cure-prior 0.55 --no-events-after 5 --json found.json")
    found = json.loads(Path("found.json").read_text())
    assert found["causes"]["relapse"]["net_cure"][0] == pytest.approx(0.55, abs=1e-3)
    assert not found["failures"]


def test_analyze_reports_who_has_each_event(run):
    line = f"analyze {OUTCOME} --competing death --treatment arm --times 2 --learners logit"
    run(f"{line} --jobs 1 -o report.html --json found.json")
    found = json.loads(Path("found.json").read_text())
    shares = [row["estimate"] for row in found["incidence"]]
    np.testing.assert_allclose(shares, by_hand(DATA[:500], 2), atol=0.005)
    assert not found["failures"] and found["contrast"]["differences"][0]["upper"] < 0
    page = Path("report.html").read_text(encoding="utf-8")
    assert "mean cumulative incidence" in page and "cumulative incidence by arm" in page
    assert "could not be drawn" not in page

import json

import numpy as np
import pandas as pd
import pytest

import curemix as cm

OUTCOME = "--time years --event relapse"


def test_predict_explains_a_monotone_model(run, trial):
    formulas = "--incidence 'treatment + age' --latency treatment"
    run(f"fit trial.csv {OUTCOME} {formulas} --learner xgboost --monotone Age=-1 -o m.curemix")
    model = cm.load("m.curemix")
    assert model.learner.directions == (("age", -1),)
    assert "never rises with 'age'" in " ".join(str(model.summary()).split())
    for flag, background in (("", None), ("--background trial.csv", trial)):
        run(f"predict m.curemix trial.csv --times 2 --explain {flag} -o out.csv")
        table = pd.read_csv("out.csv")
        assert np.allclose(table.filter(like="cure[").sum(axis=1), table["cure"])
        assert np.allclose(table["risk_2"], 1 - table["survival_2"])
        expected = cm.explain(model, trial, 2, background=background)
        assert np.allclose(table.filter(like="risk_2["), expected)
    assert "--given" in run("predict m.curemix trial.csv --explain --given 1", 2).output
    assert "xgboost" in run(f"fit trial.csv {OUTCOME} {formulas} --monotone age=1", 2).output


def test_monotone_goes_to_each_boosted_part_that_has_the_column(run, trial):
    learners = "--learner xgboost --latency-learner xgboost --monotone age=1"
    run(f"fit trial.csv {OUTCOME} --incidence treatment --latency age {learners} -o m.curemix")
    model = cm.load("m.curemix")
    assert (model.learner.directions, model.latency_learner.directions) == ((), (("age", 1),))
    total = cm.explain(model, trial[:3], time=1).sum(axis=1)
    assert np.allclose(total, 1 - model.predict_survival(trial[:3], 1)[1])


def test_analyze_validates_by_centre_and_out_of_time(run, trial):
    joined = pd.Timestamp("2001-01-01") + pd.to_timedelta(np.arange(200)[::-1] // 10, "D")
    trial = trial.assign(centre=np.arange(200) % 4, joined=joined)
    trial.to_csv("trial.csv", index=False)
    model, outcome = {"logit": cm.CureModel("age", "age")}, {"time": "years", "event": "relapse"}
    expected = {
        "--validate-by centre": cm.compare(model, trial, cv=4, groups="centre", **outcome),
        "--out-of-time joined": cm.compare(model, trial[70:], test=trial[:70], **outcome),
    }
    for flag, comparison in expected.items():
        line = f"analyze trial.csv {OUTCOME} --covariates age --learners logit --jobs 1 {flag}"
        found = json.loads(run(f"{line} --json -o page.html").stdout)["comparison"]
        (row,) = (row for row in found["table"] if row["model"] == "logit")
        for name in ("log_score", "gain_se"):
            assert row[name] == pytest.approx(comparison.loc["logit", name], abs=1e-5)
    assert "130 subjects with 'joined' before 2001-01-14" in found["held_out"]
    assert "dates or numbers" in run(line.replace("joined", "treatment"), 2).output

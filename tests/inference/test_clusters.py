import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import curemix as cm
from curemix.data.sample import gather
from curemix.data.subsamples import deal

OUTCOME = {"time": "years", "event": "relapse"}


@pytest.fixture(scope="module")
def trial():
    rows = cm.datasets.load_colon()[:400]
    return rows.assign(patient=[f"p{k:03}" for k in range(400)], centre=np.arange(400) % 40)


def test_errors_equal_those_of_coxph(shared):
    cases = json.loads((shared / "reference_extended.json").read_text())
    case = next(one for one in cases if one["id"] == "coxph_retinopathy_cluster")
    eyes = pd.read_csv(shared / case["data"])
    model = cm.CureModel("1", "treated + risk", structure="none", ties="breslow")
    table = model.fit(eyes, time="months", event="blind", cluster="patient").coefficients_.loc[
        "latency"
    ]
    assert table["estimate"].to_dict() == pytest.approx(case["estimates"], abs=1e-3)
    assert (table["se"] * np.sqrt(196 / 197)).to_dict() == pytest.approx(case["se"], rel=1e-5)


@pytest.mark.parametrize("baseline", ["cox", "weibull"])
def test_copies_in_a_cluster_add_no_precision(trial, baseline):
    def fit(rows, **more):
        model = cm.CureModel(
            "treatment + age", "age", baseline=baseline, tail="zero", rounding="none"
        )
        return model.fit(rows, **OUTCOME, **more)

    copies = pd.concat([trial] * 4, ignore_index=True)
    once, copied = fit(trial, cluster="patient"), fit(copies, cluster="patient")
    pd.testing.assert_frame_equal(copied.coefficients_, once.coefficients_, rtol=1e-3)
    errors = [one._fitted.follow_up.error for one in (copied, fit(trial))]
    assert errors[0] == pytest.approx(errors[1], rel=0.1)
    limits = [
        cm.standardise(one, rows, "treatment", times=2).estimates.query("time == 2")[
            ["lower", "upper"]
        ]
        for one, rows in ((once, trial), (copied, copies))
    ]
    np.testing.assert_allclose(*limits, atol=2e-3)
    resampled = cm.bootstrap(copied, copies, n=60).coefficients["se"]
    np.testing.assert_allclose(resampled, once.coefficients_["se"], rtol=0.35)


def test_folds_and_resamples_keep_a_cluster_together(trial):
    outcome = gather(trial, [], cluster="centre", **OUTCOME).outcome
    rng = np.random.default_rng(0)
    fold = deal(outcome, np.zeros((400, 1)), 5, rng).fold
    assert np.bincount(fold).tolist() == [80] * 5
    for values in (fold, outcome.subjects.resample(rng).weights):
        assert (pd.Series(values).groupby(trial["centre"].to_numpy()).nunique() == 1).all()


def test_few_clusters_take_t_and_a_warning(trial, tmp_path):
    model = cm.CureModel("age", "1")
    with pytest.warns(cm.CuremixWarning, match="only 8 clusters"):
        model.fit(trial, cluster=trial["centre"] % 8, **OUTCOME)
    model.save(tmp_path / "model")
    table = cm.load(tmp_path / "model").coefficients_
    np.testing.assert_allclose(
        table["upper"] - table["estimate"], stats.t(7).ppf(0.975) * table["se"]
    )
    with pytest.raises(cm.InputError, match="only 3 different values"):
        model.fit(trial, cluster=trial["centre"] % 3, **OUTCOME)


def test_likelihood_criteria_do_not_apply(trial):
    small, large = (
        cm.CureModel(x, "1").fit(trial, cluster="centre", **OUTCOME) for x in ("1", "age")
    )
    assert np.isnan(large.aic_)
    assert "40 clusters" in str(large.summary())
    with pytest.raises(cm.InputError, match="clustered"):
        cm.likelihood_ratio_test(small, large)


def test_given_folds_may_not_split_a_cluster(trial):
    halves = [(np.arange(200), np.arange(200, 400))]
    with pytest.raises(cm.InputError, match="same cluster"):
        cm.compare({"a": cm.CureModel("age", "1")}, trial, cv=halves, cluster="centre", **OUTCOME)

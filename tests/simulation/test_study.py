import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from local_cluster import kill_a_worker, local_cluster
from scipy.stats import mannwhitneyu

from curemix import CuremixWarning, CureModel, InputError, cluster, study
from curemix.workflows.scenarios import SCENARIOS
from curemix.workflows.study import FitKey, StudyPlan

SMALL = {
    "scenarios": [2, "weak"],
    "sizes": [150],
    "models": ["logit", "probit"],
    "replicates": 3,
    "n_jobs": 1,
}


def run(**changes):
    return study(**SMALL | changes)


def numbers(result):
    fits = result.results.drop(columns="seconds")
    return fits.sort_values(list(FitKey._fields), ignore_index=True)


def assert_same(first, second):
    pd.testing.assert_frame_equal(numbers(first), numbers(second), check_exact=True)


@pytest.fixture(scope="module")
def serial():
    return run()


def test_a_row_measures_the_fit_against_the_truth(serial):
    data, _ = StudyPlan(SCENARIOS, {}, 0, "likelihood", "auto").draw(FitKey("2", 150, "logit", 0))
    train, test = data[:100], data[100:]
    model = CureModel(incidence="z1 + z2", latency="z1 + z2").fit(train, time="time", event="event")
    row = serial.results.iloc[0]
    for prefix, rows in [("", train), ("test_", test)]:
        pi = 1 - model.predict_cure(rows)
        uncured = np.diag(model.predict_survival(rows, times=rows.time.to_numpy(), uncured=True))
        for name, error in [
            ("pi", pi - rows.true_pi),
            ("survival_uncured", uncured - rows.true_survival_uncured),
            ("survival", 1 - pi + pi * uncured - rows.true_survival),
        ]:
            assert row[f"{prefix}bias_{name}"] == pytest.approx(error.abs().mean())
            assert row[f"{prefix}mse_{name}"] == pytest.approx((error**2).mean())
        high, low = pi[rows.true_uncured == 1], pi[rows.true_uncured == 0]
        auc = mannwhitneyu(high, low).statistic / len(high) / len(low)
        assert row[f"{prefix}auc"] == pytest.approx(auc)
    assert row["converged"] and row["tail"] == model.tail_ and row["seconds"] >= 0


def test_logit_with_the_zero_tail_is_near_the_papers():
    table = study([1, 3], [900], ["logit"], 8, tail="zero", n_jobs=1).table(1)["mse_pi"]
    np.testing.assert_allclose(table["ours"], table["paper"], rtol=0.3)


def test_every_cell_is_covered_before_the_next_replicate(serial):
    assert list(serial.results.replicate) == [0] * 4 + [1] * 4 + [2] * 4
    assert serial.results.mse_pi.is_unique


def test_a_subset_in_another_order_gives_the_same_numbers(serial):
    part = run(scenarios=["weak"], sizes=[200, 150], models=["probit", "logit"], replicates=2)
    pd.testing.assert_frame_equal(
        numbers(part).query("n == 150").reset_index(drop=True),
        numbers(serial).query("scenario == 'weak' and replicate < 2").reset_index(drop=True),
        check_exact=True,
    )
    assert set(run(random_state=1, replicates=1).results.mse_pi).isdisjoint(serial.results.mse_pi)


def test_models_see_the_same_data():
    errors = run(models={"a": "logit", "b": "logit"}, replicates=1).results.groupby("model").mse_pi
    assert list(errors.get_group("a")) == list(errors.get_group("b"))


def test_two_processes_give_the_serial_numbers(serial):
    assert_same(run(n_jobs=2), serial)


def test_a_cluster_gives_the_serial_numbers_when_a_worker_dies():
    with local_cluster(2) as dask, cluster(dask.scheduler_address):
        spread = run(replicates=12, progress=lambda done, _: done == 5 and kill_a_worker(dask))
    assert_same(spread, run(replicates=12))


def test_an_interrupted_study_resumes(serial, tmp_path):
    def interrupt(done, total):
        if done == 5:
            raise KeyboardInterrupt

    path = tmp_path / "study.jsonl"
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=path, progress=interrupt)
    path.write_bytes(path.read_bytes()[:-20])
    seen = []
    assert_same(run(checkpoint=path, progress=lambda *counts: seen.append(counts)), serial)
    assert seen == [(done, 12) for done in range(4, 13)]
    assert sum("fit" in json.loads(line) for line in path.read_text().splitlines()) == 12

    finished = path.read_bytes()
    assert_same(run(checkpoint=path), serial)
    assert len(run(checkpoint=path, replicates=1).results) == 4
    assert path.read_bytes() == finished


def test_a_checkpoint_can_be_extended_but_not_contradicted(serial, tmp_path):
    path = tmp_path / "study.jsonl"
    run(checkpoint=path, models=["logit"], replicates=1)
    assert_same(run(checkpoint=path), serial)
    run(checkpoint=path, scenarios={"mine": SCENARIOS["weak"]}, replicates=1)
    before = path.read_bytes()
    for name, change in [
        ("seed", {"random_state": 1}),
        ("tail", {"tail": "zero"}),
        ("model 'logit'", {"models": {"logit": "cloglog"}}),
        ("scenario 'mine'", {"scenarios": {"mine": replace(SCENARIOS["weak"], shape=1.21)}}),
    ]:
        with pytest.raises(InputError, match=f"made with another {name}"):
            run(checkpoint=path, **change)
    assert path.read_bytes() == before


def test_another_file_is_left_alone(tmp_path):
    path = tmp_path / "trial.csv"
    path.write_text("time,event")
    with pytest.raises(InputError, match="not a study's checkpoint"):
        run(checkpoint=path)
    assert path.read_text() == "time,event"
    with pytest.raises(InputError, match="Cannot use"):
        run(checkpoint=tmp_path / "no folder" / "study.jsonl")


def test_failed_fits_are_counted():
    scenarios = {"no events": replace(SCENARIOS["weak"], uncured=lambda z: 0), "weak": "weak"}
    with pytest.warns(CuremixWarning, match="3 of 6 fits of logit failed"):
        result = run(scenarios=scenarios, models=["logit"])
    assert list(result.table(1)["mse_pi", "ours"].isna()) == [True, False]
    assert "3 of 6 fits of logit failed" in result.to_markdown()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scenarios": [7]}, "no scenario '7'"),
        ({"scenarios": [SCENARIOS["1"]]}, "by name"),
        ({"scenarios": {"1": SCENARIOS["2"]}}, "built-in"),
        ({"sizes": []}, "sizes is empty"),
        ({"sizes": [5]}, "30 or more"),
        ({"tail": "zeros"}, "Did you mean 'zero'"),
        ({"training": "imputed"}, "imputation"),
        ({"replicates": 0}, "replicates"),
        ({"replicates": 10**9}, "at most"),
    ],
)
def test_mistakes_end_the_study_at_once(change, message, tmp_path):
    path = tmp_path / "study.jsonl"
    with pytest.raises(InputError, match=message):
        run(**change, checkpoint=path, progress=lambda done, _: done and pytest.fail("it ran on"))
    assert len(run(checkpoint=path, replicates=1).results) == 4

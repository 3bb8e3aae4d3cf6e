import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import curemix as cm
from curemix.cli.terminal import for_command
from curemix.workflows import analyze as run

OUTCOME = {"time": "time", "event": "event"}
QUICK = {**OUTCOME, "learners": [], "cv": 2}


@pytest.fixture(scope="module")
def trial():
    return cm.simulate("weak", 300, 0).filter(regex="z|time|event")


@pytest.fixture(scope="module")
def found(trial):
    frame = trial.rename(columns={"z2": "__import__('os')"}).assign(id=np.arange(300) + 77001)
    return cm.analyze(frame, **QUICK | {"learners": ["spline"]}, covariates="all", treatment="z1")


@pytest.fixture
def undiagnosed(monkeypatch):
    """Saves the time of a diagnosis, where it is not what is tested."""
    monkeypatch.setattr(run, "diagnose", lambda *_, by: None)


def test_the_figures_are_those_of_the_plain_regression(found, trial):
    names = ["z1", "z2", "z3", "z4", "z5"]
    model = cm.CureModel(names, names).fit(trial, **OUTCOME)
    assert found.cure.fraction == pytest.approx(model.cure_fraction_)
    assert (found.cure.lower, found.cure.upper) == pytest.approx(model.cure_interval_)
    np.testing.assert_allclose(found.coefficients, model.coefficients_, atol=1e-6)
    expected = cm.standardise(model, trial, "z1", found.times).differences
    np.testing.assert_allclose(found.contrast.differences["lower"], expected["lower"], atol=1e-6)
    assert set(found.comparison.table.index) == {"logit", "spline", "Kaplan-Meier"}
    assert found.failures == {}


def test_the_verdict_comes_first(found):
    assert found.sections[0].blocks[0].startswith(found.diagnosis.verdict)
    assert "id: it is an identifier" in found
    assert "__import__('os')" in found


def test_the_brief_memo_has_the_table_that_its_answer_quotes(found):
    answer, treatment, _ = found.brief
    (table,) = (block for block in treatment.blocks if isinstance(block, pd.DataFrame))
    assert table.iloc[-1, -1] in " ".join(answer.blocks)


def test_without_a_treatment_the_brief_memo_has_both_parts_ratios(trial, undiagnosed):
    found = cm.analyze(trial, **QUICK, covariates=["z1", "z2"])
    table = found.brief[1].blocks[1]
    for part, column in zip(("incidence", "latency"), table.columns[-2:], strict=True):
        ratio = np.exp(found.coefficients.loc[(part, "z2"), "estimate"])
        assert float(table.loc["z2", column].item().split()[0]) == pytest.approx(ratio, abs=0.005)


def test_spline_names_the_learner_and_never_the_baseline(found, trial):
    checks = next(one for one in found.sections if one.key == "checks")
    shown = " ".join(map(str, checks.blocks))
    assert "Royston–Parmar" in shown and "spline" not in shown
    assert "spline" in found.diagnosis.sensitivity.index
    both = cm.CureModel("z1", "z1", learner="spline", baseline="spline")
    assert both.description_.endswith("spline incidence, Royston–Parmar latency")


def test_json_is_strict_and_holds_no_row(found):
    text = json.dumps(found.to_dict(), allow_nan=False)
    plain = json.loads(text)
    assert plain["cure"]["fraction"] == found.cure.fraction
    assert plain["versions"]["numpy"] == np.__version__
    assert "77001" not in text

    def longest(value):
        items = list(value.values()) if isinstance(value, dict) else value
        return max([len(items), *map(longest, items)]) if isinstance(items, list) else 0

    assert longest(plain) < 50


def test_without_covariates_it_compares_families_and_lists_candidates(trial, undiagnosed):
    found = cm.analyze(trial, **QUICK)
    assert found.cure.kaplan_meier - 0.02 < found.cure.fraction <= found.cure.kaplan_meier
    assert found.candidates == ("z1", "z2", "z3", "z4", "z5")
    assert {"cox", "weibull", "lognormal"} < set(found.comparison.table.index)


def test_a_clearly_better_learner_is_the_one_explained(undiagnosed):
    crossed = cm.simulate(2, 400, 0)
    found = cm.analyze(crossed, **QUICK | {"learners": ["svm"]}, covariates=["z1", "z2"])
    assert (found.model_name, found.chosen_name) == ("logit", "svm")
    assert "by more than 2 standard errors" in found
    assert (found.importance.table.loc["incidence", "lower"] > 0).all()


def test_late_entry_keeps_the_cox_baseline(trial, undiagnosed):
    found = cm.analyze(trial.assign(e=trial["time"] / 9), **QUICK, entry="e", covariates=["z1"])
    assert found.model.baseline == "cox"
    assert "Late entry is allowed for." in str(found.model.summary())


def test_few_events_bring_a_penalty_that_spares_the_treatment(trial, undiagnosed):
    found = cm.analyze(trial[:70], **OUTCOME, covariates="all", treatment="z1", cv=2, bootstrap=5)
    assert found.model.penalty == cm.Penalty("ridge", unpenalised="z1")
    assert "ridge penalty" in found
    assert found.coefficients["p"].isna().all()
    assert found.cure.lower < found.cure.upper


def test_counts_equal_repeated_rows(trial, undiagnosed):
    counted = trial[:100].assign(n=np.arange(100) % 3 + 1)
    options = {**QUICK, "covariates": ["z3"], "treatment": "z1"}
    one = cm.analyze(counted, **options, weights="n")
    other = cm.analyze(counted.loc[counted.index.repeat(counted["n"])], **options)
    assert one.times == other.times
    pd.testing.assert_frame_equal(one.contrast.estimates, other.contrast.estimates, atol=1e-4)
    pd.testing.assert_series_equal(one.dependence["z1"], other.dependence["z1"], atol=1e-4)


def test_many_rows_are_split_once_and_a_rare_category_does_no_harm(undiagnosed):
    frame = cm.simulate("weak", 3100, 0)
    frame["site"] = [*"abcdef", *["usual"] * 3094]
    with pytest.warns(cm.CuremixWarning, match="boundary"):
        found = cm.analyze(frame, **OUTCOME, learners=[], covariates=["site"], baseline="lognormal")
    assert found.failures == {}
    assert found.model._fitted.data.subjects == 3100
    assert found.chosen._fitted.data.subjects == pytest.approx(3100 * 2 / 3, abs=2)
    assert "Warning: The fit lies on a boundary" in found
    (section,) = (one for one in found.sections if one.key == "coefficients")
    assert section.blocks[1].loc["site", "a"].tolist()[::2] == ["1", "reference"]


def test_a_failed_side_piece_is_reported_not_fatal(trial, monkeypatch):
    monkeypatch.setattr(run, "diagnose", lambda *_, by: 1 / 0)
    with pytest.warns(cm.CuremixWarning, match="There is no diagnosis"):
        found = cm.analyze(trial, **QUICK, covariates=["z1"])
    assert found.identified is None
    assert found.comparison is not None
    assert "95% interval" in found
    assert "ZeroDivisionError" in found.to_dict()["failures"]["diagnosis"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": ["z11"]}, "Did you mean 'z1'"),
        ({"covariates": ["time"]}, "is the outcome"),
        ({"covariates": ["z1"], "learners": ["forrest"]}, "Did you mean 'forest'"),
        ({"treatment": "z3"}, "has 300 values"),
        ({"times": [99]}, "99"),
    ],
)
def test_a_mistake_is_refused_before_the_work(trial, options, message):
    with pytest.raises(cm.InputError, match=message):
        cm.analyze(trial, **OUTCOME, **options)


def test_no_events_is_a_plain_refusal(trial):
    with pytest.raises(cm.InputError, match="no events"):
        cm.analyze(trial.assign(event=0), **OUTCOME)


def test_a_copy_of_the_outcome_is_used_if_named_but_not_in_silence(trial, undiagnosed):
    with pytest.warns(cm.CuremixWarning) as caught:
        found = cm.analyze(trial.assign(d=trial["time"] * 365), **QUICK, covariates=["d"])
    assert "'d' seems to leak the outcome" in str(caught[0].message)
    assert any("'d' seems to leak" in block for block in found.sections[0].blocks)


def test_codes_taken_as_amounts_are_named_in_the_spelling_of_the_caller(trial, undiagnosed):
    found = cm.analyze(trial.assign(stage=np.arange(300) % 4), **QUICK, covariates=["stage", "z3"])
    assert "a linear effect: stage. If" in found
    assert "with text=." in found
    assert "with --text." in replace(found, _spell=for_command)


def test_one_split_of_look_alike_subjects_has_importance(undiagnosed):
    data = cm.simulate("weak", 3100, 0)
    data = data.assign(time=np.ceil(4 * data["time"]), z1=data["z1"] > 0, z2=np.arange(3100) % 2)
    found = cm.analyze(data, **OUTCOME, covariates=["z1", "z2"], learners=[])
    assert not found.failures
    assert len(found.importance.table) == 4


@pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")
def test_relative_survival_is_never_called_plain_survival(trial):
    end = trial["time"][trial["event"] == 1].median()
    data = trial.assign(
        time=trial["time"].clip(upper=end), event=(trial["event"] == 1) & (trial["time"] < end)
    )
    data = data.assign(rate=0.05, arm=data["z1"] > 0)
    found = cm.analyze(data, **QUICK, expected_hazard="rate", treatment="arm", baseline="weibull")
    text = " ".join(repr(found).split()).lower()
    assert "report relative survival" in text and "restricted mean relative survival" in text
    assert not re.search(r"(?<!relative )survival (at|during|as a whole)|event-free time", text)
    plain = found.to_dict()
    assert "survival_at_end" not in plain["cure"] and plain["cure"]["relative_survival_at_end"] > 0
    quantities = {row["quantity"] for row in plain["contrast"]["estimates"]}
    assert quantities == {"cure", "relative_survival", "relative_restricted_mean"}


def test_competing_events_have_the_same_sections_and_no_bare_cure_fraction(trial):
    status = np.where(trial["event"] == 1, "relapse", np.where(trial.index % 3, "alive", "death"))
    rows = trial.assign(event=status, arm=trial.index % 2)
    events = {"event_value": "relapse", "competing": "death"}
    found = cm.analyze(rows, **QUICK, **events, treatment="arm", times=1)
    assert isinstance(found, cm.Analysis) and not found.failures
    assert found.cure is None and "cure" not in found.to_dict()
    keys = [section.key for section in found.sections]
    assert keys == ["answer", "data", "treatment", "comparison", "coefficients", "checks"]
    expected = found.model.predict_cumulative_incidence(rows, 1).mean()
    np.testing.assert_allclose(found.incidence["estimate"][:2], expected, atol=1e-6)
    assert "difference in risk of death" in found and "model of death" in found
    assert found.coefficients.equals(found.model.models_["relapse"].coefficients_)
    assert "no cure fraction" in found.causes["death"]

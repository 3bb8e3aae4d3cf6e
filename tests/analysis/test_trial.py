from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

import curemix as cm
from curemix.report import page

OUTCOME = {"time": "years", "event": "relapse"}
TRIAL = cm.datasets.load_colon()


def fit(rows=TRIAL, terms="treatment", **options):
    return cm.CureModel(terms, terms, **options).fit(rows, **OUTCOME)


@pytest.fixture(scope="module")
def model():
    return fit(baseline="weibull", tail="family")


def test_subgroups_agree_with_models_written_by_hand(model):
    found = cm.subgroups(model, TRIAL, "treatment", by="sex")
    options = {"baseline": "weibull", "tail": "family"}
    null, free = (fit(terms=f"treatment {sign} sex", **options) for sign in "+*")
    statistic = 2 * (free.log_likelihood_ - null.log_likelihood_)
    expected = [statistic, 4, stats.chi2.sf(statistic, 4)]
    assert found.tests.loc["sex"].tolist() == pytest.approx(expected, rel=1e-4)
    cures = free.predict_cure({"treatment": ["levamisole+5FU", "observation"], "sex": ["male"] * 2})
    row = found.table.loc["sex", "male", "levamisole+5FU"]
    assert row["estimate"] == pytest.approx(cures[0] - cures[1], abs=1e-4)
    men = TRIAL.query("sex == 'male' and treatment != 'levamisole'")
    assert (row["subjects"], row["events"]) == (len(men), men["relapse"].sum())
    assert "difference in the cure fraction from treatment = observation" in found
    ax = cm.plot.subgroups(found, ax=Figure().add_subplot())
    drawn = [line.get_xdata()[0] for line in ax.lines if line.get_marker() == "o"]
    assert drawn == pytest.approx(100 * found.table["estimate"].to_numpy())


def test_a_small_subgroup_gets_a_reason_and_the_rest_go_on(model):
    rows = TRIAL.assign(site=TRIAL["id"].mod(2).mask(TRIAL["id"] < 9), tiny=TRIAL["id"] < 9)
    found = cm.subgroups(model, rows, "treatment", by=["site", "tiny"])
    table = found.table.loc["site"]
    assert table["estimate"].isna().tolist() == (table["reason"] != "").tolist()
    assert table["estimate"].count() == 4 and found.tests["df"]["site"] == 4
    assert "Not fitted where site is (missing). The arm" in found
    assert "no test for tiny. Only one subgroup" in found


def test_each_row_is_its_own_subgroup_and_arm_in_any_order(model):
    rows = TRIAL.assign(sex=pd.Categorical(TRIAL["sex"], ["male", "female"]))
    found = cm.subgroups(model, rows, "treatment", by="sex", times=3, reference="levamisole")
    for (sex, arm), estimate in found.table["estimate"]["sex"].items():
        new = {"treatment": [arm, "levamisole"], "sex": [sex] * 2}
        own, control = np.ravel(found.models["sex"].predict_survival(new, times=[3]))
        assert estimate == pytest.approx(own - control)


def test_strata_are_kept_unless_they_are_the_subgroups():
    model = cm.CureModel("treatment", "treatment + strata(sex)", tail="zero").fit(TRIAL, **OUTCOME)
    found = cm.subgroups(model, TRIAL, "treatment", by=["over_4_nodes", "sex"])
    said = ["stratified by sex" in one.table().notes for one in found.models.values()]
    assert said == [True, True, False] and found.tests["df"].tolist() == [4, 4]


def test_short_follow_up_compares_survival_and_tests_as_a_cox_model_does():
    short = TRIAL.assign(years=TRIAL["years"].clip(upper=1))
    short.loc[TRIAL["years"] > 1, "relapse"] = 0
    model = cm.CureModel("treatment + age", "treatment", ties="breslow").fit(short, **OUTCOME)
    found = cm.subgroups(model, short, "treatment", by="sex")
    assert found.quantity.startswith("survival at") and "not identified" in found
    main = pd.get_dummies(short[["treatment", "sex", "age"]], drop_first=True).astype(float)
    both = np.hstack([main, main.filter(like="treatment").mul(main["sex_male"], axis=0)])
    null, free = (PHReg(short["years"], one, short["relapse"]).fit().llf for one in (main, both))
    assert found.tests.loc["sex"].tolist()[:2] == pytest.approx([2 * (free - null), 2], abs=1e-3)


@pytest.mark.parametrize(
    ("by", "words"), [("age", "Group them"), ("relapse", "outcome"), ("sx", "Did you mean")]
)
def test_a_column_that_makes_no_subgroups_is_refused(model, by, words):
    with pytest.raises(cm.InputError, match=words):
        cm.subgroups(model, TRIAL, "treatment", by=by)


@pytest.fixture(scope="module")
def analysis():
    options = {"covariates": ["nodes"], "treatment": "treatment", "learners": [], "cv": 2}
    options |= {"baseline": "weibull", "tail": "family"}
    with pytest.warns(cm.CuremixWarning, match="left out"):
        return cm.analyze(TRIAL, **OUTCOME, **options)


def test_the_log_rank_test_and_follow_up_are_of_everyone(analysis):
    statistic, p = survdiff(TRIAL["years"], TRIAL["relapse"], pd.factorize(TRIAL["treatment"])[0])
    test = analysis.log_rank
    assert (test.statistic, test.df, test.p) == pytest.approx((statistic, 2, p))
    assert test.arms["subjects"].sum() == len(TRIAL) > len(analysis.sample)
    assert test.arms["expected"].sum() == pytest.approx(TRIAL["relapse"].sum())
    median = SurvfuncRight(TRIAL["years"], 1 - TRIAL["relapse"]).quantile(0.5)
    assert analysis.median_follow_up == pytest.approx(median, abs=0.01)
    assert analysis.to_dict()["log_rank"]["p"] == test.p


def test_the_page_draws_everyone_and_folds_the_learners(analysis):
    text = page.render(analysis)
    figure = text[text.index('aria-label="Kaplan–Meier by treatment') :].partition("</svg>")[0]
    assert all(f">{one}<" in figure for one in [*TRIAL["treatment"].value_counts(), "Censored"])
    assert text.count("No learner was found to beat") == 2
    assert not replace(analysis, chosen_name="forest").folded


def test_censoring_marks_lie_on_the_curve():
    rows = pd.DataFrame({"years": [1.0, 2.1, 3.3, 4.7], "relapse": [1, 0, 1, 0]})
    ax = cm.plot.kaplan_meier(None, rows, ax=Figure().add_subplot(), **OUTCOME)
    assert np.allclose(ax.collections[-1].get_offsets(), [[2.1, 0.75], [4.7, 0.375]])

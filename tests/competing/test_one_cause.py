"""Explanations, scores and checks of one of several competing events."""

import numpy as np
import pandas as pd
import pytest
from competing.test_competing_events import DATA, OUTCOME, PLAIN, by_hand, cohort, joined
from matplotlib.figure import Figure

import curemix as cm

pytestmark = pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")
ROWS = DATA[:400]


@pytest.fixture(scope="module")
def both():
    death = cm.CureModel(latency="age", structure="none")
    model = cm.CompetingEvents({"relapse": cm.CureModel("arm + age", "1"), "death": death})
    return model.fit(ROWS, **OUTCOME)


@pytest.mark.parametrize(
    "call",
    [
        lambda model, **cause: cm.explain(model, ROWS[:1], **cause),
        lambda model, **cause: cm.plot.explanation(model, ROWS[:1], 2, ax=axes(), **cause),
        lambda model, **cause: cm.metrics.auc(model, ROWS, times=2, by="arm", **cause),
        lambda model, **cause: cm.metrics.integrated_brier_score(
            model, ROWS, times=[1, 2], **cause
        ),
        lambda model, **cause: cm.metrics.concordance(model, ROWS, **cause),
        lambda model, **cause: cm.plot.calibration(model, ROWS, times=2, ax=axes(), **cause),
        lambda model, **cause: cm.plot.roc(model, ROWS, times=2, ax=axes(), **cause),
    ],
    ids=range(7),
)
def test_events_are_never_pooled_unasked(both, call):
    with pytest.raises(cm.InputError, match="cause=: 'relapse', 'death'"):
        call(both)
    with pytest.raises(cm.InputError, match="Did you mean 'death'"):
        call(both, cause="deaths")
    with pytest.raises(cm.InputError, match="cause= is for"):
        call(both.models_["relapse"], cause="relapse")
    call(both, cause="relapse")


def axes():
    return Figure().subplots()


@pytest.mark.parametrize("check", [cm.metrics.residuals, cm.metrics.imputed_auc])
def test_a_check_of_one_model_asks_for_it(both, check):
    with pytest.raises(cm.InputError, match=r"models_\['relapse'\]"):
        check(both, ROWS)


def test_contributions_add_up_to_the_risk_of_the_cause(both):
    new = ROWS[:5]
    relapse, death = (cm.explain(both, new, 2, cause=one) for one in ("relapse", "death"))
    risks = both.predict_cumulative_incidence(new, 2)
    np.testing.assert_allclose(relapse.sum(axis=1), risks["relapse", 2])
    assert relapse.attrs["quantity"] == "risk of relapse by time 2"
    assert (relapse["arm"] * death["arm"]).sum() < 0  # fewer relapses leave more to die
    pooled = cm.explain(both, new, 2, cause=["relapse", "death"])
    np.testing.assert_allclose(pooled, relapse + death, atol=1e-12)
    ever = cm.explain(both, new, cause="relapse").sum(axis=1)
    np.testing.assert_allclose(ever, both.predict_lifetime(new)["relapse"])


@pytest.mark.parametrize("follow_up", [3.0, 1e6])
def test_scores_are_their_sums_over_rows_and_pairs(both, follow_up):
    test = cohort(300, 1, follow_up)
    time, status = test["time"].to_numpy(), test["status"].to_numpy()
    risk = both.predict_cumulative_incidence(test, 2)["relapse", 2].to_numpy()
    steps = 1 - (status == "alive") / (time >= time[:, None]).sum(axis=1)
    followed = np.array([steps[time < min(t, 2)].prod() for t in time])
    weight = ((status != "alive") | (time >= 2)) / followed
    case, higher = (status == "relapse") & (time <= 2), risk[:, None] > risk
    found = {"model": both, "data": test, "cause": "relapse"}

    brier = np.mean(weight * (case - risk) ** 2)
    assert cm.metrics.brier_score(**found, times=2)[2] == pytest.approx(brier)
    auc = np.average(higher, weights=np.outer(weight * case, weight * ~case))
    assert cm.metrics.auc(**found, times=2)[2] == pytest.approx(auc)
    others = np.where(time > time[:, None], 1 / followed[:, None], (status == "death") / followed)
    concordance = np.average(higher, weights=(case / followed)[:, None] * others)
    assert cm.metrics.concordance(**found, horizon=2) == pytest.approx(concordance)

    line = cm.metrics.calibration_table(**found, times=2, bins=1).iloc[0]
    assert line["observed"] == pytest.approx(by_hand(test, 2)[0])
    assert line["predicted"] == pytest.approx(risk.mean()) and line["events"] == case.sum()
    binomial = np.sqrt(line["observed"] * (1 - line["observed"]) / 300)
    assert line["upper"] - line["lower"] == pytest.approx(2 * 1.96 * binomial, rel=0.02)


@pytest.mark.parametrize("third", ["transplant", "living donor", "died without relapse", 3])
def test_an_unlisted_value_is_censoring_only_if_it_says_so(third):
    data = ROWS.assign(status=ROWS["status"].astype(object).replace("alive", third))
    with pytest.raises(cm.InputError, match=f"holds {third!r} besides.*censored="):
        joined().fit(data, **OUTCOME)
    three = cm.CompetingEvents(dict.fromkeys(["relapse", "death", third], PLAIN))
    risk = three.fit(data, **OUTCOME).predict_cumulative_incidence(data[:1], 12).iloc[0, 0]
    assert risk == pytest.approx(np.mean(data["status"] == "relapse"))


@pytest.mark.parametrize("none", [0, "Censored", "open", "event_free"])
def test_a_value_that_says_so_needs_nothing(none):
    data = ROWS.assign(status=ROWS["status"].astype(object).replace("alive", none))
    assert cm.CompetingEvents({"relapse": PLAIN, "death": PLAIN}).fit(data, **OUTCOME).converged_


def test_one_cause_may_impute_in_a_mean():
    data = ROWS.assign(age=ROWS["age"].mask(ROWS.index % 4 == 0))
    relapse = cm.CureModel("arm + age", "1", missing="impute")
    model = cm.CompetingEvents({"relapse": relapse, "death": PLAIN}).fit(data, **OUTCOME)
    found = cm.standardise(model, data, times=2).estimates["estimate"][:2]
    np.testing.assert_allclose(found, model.predict_cumulative_incidence(data, 2).mean(), atol=1e-4)


@pytest.mark.parametrize("option", ["validate_by", "out_of_time"])
def test_analyze_holds_out_as_asked(option):
    data = ROWS.assign(year=ROWS.index % 3)
    asked = {"event_value": "relapse", "competing": "death", "learners": [], "times": 2}
    found = cm.analyze(data, **OUTCOME, **asked, covariates=["arm"], **{option: "year"})
    years = [0, 1, 2] if option == "validate_by" else [2]
    folds = [(data["year"] != year, data["year"] == year) for year in years]
    models = {"logit": found.comparison.models["logit"]}
    expected = cm.compare(models, data, **OUTCOME, cv=folds, times=2)
    scores = ["log_score", "brier_relapse_2"]
    pd.testing.assert_frame_equal(found.comparison[scores], expected[scores])
    assert "'year'" in str(found) and not found.failures
    if option == "out_of_time":
        late = data["year"] == 2
        tested = cm.compare(models, data[~late], **OUTCOME, test=data[late], times=2)
        pd.testing.assert_frame_equal(found.comparison[scores], tested[scores])

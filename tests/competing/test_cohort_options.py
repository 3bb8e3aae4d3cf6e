"""Competing events with start-stop rows, late entry, clusters and many rows."""

import numpy as np
import pandas as pd
import pytest
from competing.test_competing_events import ARMS, DATA, OUTCOME, PLAIN, cohort, joined, true_relapse

import curemix as cm

pytestmark = pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")
ROWS = {**OUTCOME, "subject": "id", "entry": "start"}


def test_splitting_follow_up_changes_nothing():
    data = DATA[:400].assign(id=range(400))
    half = data["time"] / 2
    rows = pd.concat([data.assign(start=0.0, time=half, status="alive"), data.assign(start=half)])
    whole, split = joined().fit(data, **OUTCOME), joined().fit(rows.reset_index(), **ROWS)
    np.testing.assert_allclose(split.lifetime_, whole.lifetime_, atol=1e-6)


def test_a_path_of_covariates_has_the_closed_form():
    """Constant hazards of 0.1 and 0.2, of which a shock at a random time trebles the first."""
    rng, count = np.random.default_rng(0), 3000
    shock, first = rng.uniform(0, 4, count), rng.exponential(1 / 0.3, count)
    late = first > shock
    time = np.where(late, shock + rng.exponential(1 / 0.5, count), first)
    status = np.where(rng.random(count) < np.where(late, 0.6, 1 / 3), "default", "prepaid")
    last = pd.DataFrame({"id": range(count), "start": late * shock, "time": time, "status": status})
    earlier = last.assign(start=0.0, time=shock, status="open", shock=0)[late]
    rows = pd.concat([last.assign(shock=late * 1), earlier], ignore_index=True)
    one = cm.CureModel(latency="shock", structure="none", baseline="exponential")
    model = cm.CompetingEvents({"default": one, "prepaid": one}).fit(rows, **ROWS)

    path = pd.DataFrame({"id": 0, "start": [0.0, 2.0], "shock": [0, 1]})
    shocks = pd.DataFrame({"shock": [0, 1]})
    own, other = (m.predict_hazard(shocks, 1).to_numpy()[:, 0] for m in model.models_.values())
    reached, odds = np.exp(-2 * (own + other)[0]), own / (own + other)
    found = cm.intervals(model, path, "lifetime").loc[(0, "default")]
    assert found["estimate"] == pytest.approx((1 - reached) * odds[0] + reached * odds[1], abs=1e-4)
    assert found["lower"] < (1 - np.exp(-0.6)) / 3 + np.exp(-0.6) * 0.6 < found["upper"]


def test_late_entry_recovers_the_truth():
    data = cohort(3000).assign(start=np.random.default_rng(1).uniform(-1, 1, 3000).clip(0))
    model = joined().fit(data[data["time"] > data["start"]], **OUTCOME, entry="start")
    truth = [true_relapse(arm, np.inf) for arm in (0, 1)]
    np.testing.assert_allclose(model.predict_lifetime(ARMS)["relapse"], truth, atol=0.03)


def test_clusters_need_the_bootstrap_which_keeps_them_whole():
    data = DATA[:150].assign(centre=range(150))
    copies = pd.concat([data] * 4, ignore_index=True)
    model = cm.CompetingEvents({"relapse": PLAIN, "death": PLAIN})
    plain = cm.intervals(model.fit(data, **OUTCOME), ARMS[:1], "cumulative_incidence", 2)
    model.fit(copies, **OUTCOME, cluster="centre")
    with pytest.raises(cm.InputError, match="bootstrap=b"):
        cm.intervals(model, ARMS, "lifetime")
    replicates = cm.bootstrap(model, copies, n=120)
    found = cm.intervals(model, ARMS[:1], "cumulative_incidence", 2, bootstrap=replicates)
    widths = [table["upper"] - table["lower"] for table in (found, plain)]
    np.testing.assert_allclose(*widths, rtol=0.3)  # four independent copies would halve them


def test_the_mean_of_many_rows_is_that_of_their_predictions():
    data = cohort(2200)
    death = cm.CureModel(latency="age", structure="none")
    model = cm.CompetingEvents({"relapse": cm.CureModel("arm + age", "age"), "death": death})
    means = model.fit(data, **OUTCOME).predict_lifetime(data).mean()
    np.testing.assert_allclose(model.lifetime_["estimate"], means, atol=2e-5)


def test_strata_give_each_its_own_aalen_johansen():
    data = DATA[:400].assign(time=np.ceil(DATA["time"] * 4) / 4)
    own = cm.CureModel(latency="strata(arm)", structure="none")
    model = cm.CompetingEvents({"relapse": own, "death": own}).fit(data, **OUTCOME)
    found = cm.intervals(model, ARMS, "cumulative_incidence", 2)
    for arm in (0, 1):
        alone = cm.CompetingEvents({"relapse": PLAIN, "death": PLAIN})
        alone.fit(data[data["arm"] == arm], **OUTCOME)
        expected = cm.intervals(alone, ARMS[:1], "cumulative_incidence", 2)
        np.testing.assert_allclose(found.loc[arm], expected, atol=1e-3)


def test_a_column_is_imputed_if_all_who_read_it_ask():
    data = DATA[:400].assign(age=DATA["age"].mask(DATA.index % 5 == 0))
    model = cm.CompetingEvents(
        {"relapse": cm.CureModel("age", "1", missing="impute"), "death": PLAIN}
    )
    assert "in 400 subjects" in model.fit(data, **OUTCOME).summary()
    assert np.isfinite(model.score(data))

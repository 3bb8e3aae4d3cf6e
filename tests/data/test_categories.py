"""Dates as categories, and levels that are declared but absent."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score

import curemix as cm

OUTCOME = {"time": "time", "event": "event"}
DATA = cm.simulate("weak", 300, 0)
WEEKS = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(DATA.index % 3, "W"))


@pytest.mark.parametrize(
    ("formula", "weeks"),
    [
        ("C(week)", WEEKS),
        ("C(week, ref='2024-01-08')", WEEKS),
        ("C(week)", WEEKS.dt.date),
        ("C(week)", WEEKS.dt.tz_localize("UTC")),
        ("week", WEEKS.dt.to_period("W")),
    ],
    ids=range(5),
)
def test_dates_are_a_category_if_declared(formula, weeks, tmp_path):
    data = DATA.assign(week=weeks)
    cm.CureModel(formula, "strata(week)").fit(data, **OUTCOME).save(tmp_path / "model.curemix")
    coded = cm.CureModel("C(week)", "strata(week)").fit(
        numbered := DATA.assign(week=DATA.index % 3), **OUTCOME
    )
    found = cm.load(tmp_path / "model.curemix").predict_cure(data)
    np.testing.assert_allclose(found, coded.predict_cure(numbered), atol=1e-5)


def test_bare_dates_name_both_readings():
    with pytest.raises(cm.InputError, match=r"into a number.*C\(week\)"):
        cm.CureModel("week", "1").fit(DATA.assign(week=WEEKS), **OUTCOME)


@pytest.mark.parametrize("options", [{}, {"penalty": "ridge"}, {"missing": "impute"}])
def test_a_declared_level_that_training_lacks_is_the_average(options, tmp_path):
    site = pd.Categorical(["a"] * 6 + ["b", "b", "c"] * 98)
    data, model = DATA.assign(site=site), cm.CureModel("site", "1", **options)
    model.fit(data[6:], **OUTCOME).save(tmp_path / "model.curemix")
    with pytest.warns(cm.CuremixWarning, match="No training row had 'a' in 'site'"):
        cure = cm.load(tmp_path / "model.curemix").predict_cure(data)
    logits = np.log(cure / (1 - cure))
    assert logits[0] == pytest.approx(logits[6:].mean())
    with pytest.raises(cm.InputError, match="training data did not have"):
        model.predict_cure(data.astype({"site": str}))


@pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")
def test_a_fold_may_lack_a_declared_level():
    X = pd.DataFrame({"site": pd.Categorical(["a"] * 30 + ["b", "c"] * 135)})
    y = cm.outcome(DATA["time"], DATA["event"])
    assert np.isfinite(cross_val_score(cm.CureModel(), X, y, cv=3, error_score="raise")).all()

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import curemix as cm

OUTCOME = {"time": "years", "event": "relapse"}
TRIAL = cm.datasets.load_colon()
NEW = {"treatment": "observation", "x": 2.5}


def fit(rows, **options):
    options = {"baseline": "weibull", "tail": "family"} | options
    return cm.CureModel("treatment + x", "x", **options).fit(rows, **OUTCOME)


@pytest.fixture(scope="module")
def tables():
    """Noise of several sizes, so that the fits differ by more than their errors."""
    rng = np.random.default_rng(0)
    sizes = 0.1, 0.2, 0.3, 0.4, 0.5
    return [TRIAL.assign(x=TRIAL["over_4_nodes"] + rng.normal(0, k, len(TRIAL))) for k in sizes]


@pytest.fixture(scope="module")
def pooled(tables):
    return cm.pool([fit(one) for one in tables])


def test_coefficients_follow_barnard_and_rubin(pooled):
    each = pd.DataFrame([one.coefficients_.loc["incidence", "x"] for one in pooled.models_])
    between, within = 1.2 * each["estimate"].var(), (each["se"] ** 2).mean()
    share, whole = between / (within + between), 468 - len(pooled.coefficients_)
    old, observed = 4 / share**2, (whole + 1) / (whole + 3) * whole * (1 - share)
    df = old * observed / (old + observed)
    limits = stats.t.interval(0.95, df, each["estimate"].mean(), np.sqrt(within + between))
    row = pooled.coefficients_.loc["incidence", "x"]
    assert row[["lower", "upper", "df"]].tolist() == pytest.approx([*limits, df])
    assert "({:.2f} to {:.2f})".format(*np.exp(limits)) in repr(pooled.table())


def test_a_prediction_has_rubins_interval(pooled):
    each = pd.concat([cm.intervals(one, NEW | {"x": 1.0}) for one in pooled.models_])
    logits = special.logit(each)
    within = (((logits["upper"] - logits["lower"]) / 2 / 1.96) ** 2).mean()
    between = 1.2 * logits["estimate"].var()
    df, error = 4 * (1 + within / between) ** 2, np.sqrt(within + between)
    limits = special.expit(stats.t.interval(0.95, df, logits["estimate"].mean(), error))
    found = cm.intervals(pooled, NEW | {"x": 1.0}).iloc[0]
    assert found["estimate"] == pytest.approx(each["estimate"].mean())
    assert found[["lower", "upper"]].tolist() == pytest.approx(limits, abs=0.015)


def test_it_standardises_and_is_saved(pooled, tables, tmp_path):
    pooled.save(tmp_path / "pooled")
    loaded, stacked = cm.load(tmp_path / "pooled"), pd.concat(tables)
    each = [cm.standardise(one, stacked, "treatment").differences for one in pooled.models_]
    found = cm.standardise(loaded, stacked, "treatment").differences
    assert found["estimate"].tolist() == pytest.approx(np.mean([d["estimate"] for d in each], 0))
    assert repr(loaded) == repr(pooled) and "Fits to 5 imputations" in loaded
    assert repr(loaded.table()) == repr(pooled.table()) and "Rubin's rules" in loaded.methods()
    assert cm.intervals(loaded, NEW, "quantile", q=0.2).equals(
        cm.intervals(pooled, NEW, "quantile", q=0.2)
    )


def test_counts_of_an_imputed_category_are_means():
    tables = [TRIAL.assign(x=1 * (TRIAL["id"] <= count)) for count in (300, 400)]
    assert cm.pool(map(fit, tables)).table()["", "Subjects"]["x"].tolist() == ["579", "350"]


def test_unlike_fits_are_refused(pooled, tables):
    first, rows = pooled.models_[0], tables[1]
    for words, others in {
        "two or more": [],
        "subjects or outcomes": [fit(rows[1:])],
        "options": [fit(rows, baseline="lognormal")],
        "terms or levels": [fit(rows.assign(x=rows["sex"]))],
        "standard errors": [fit(rows, penalty=cm.Penalty("ridge", 0.1, 0.1))],
    }.items():
        with pytest.raises(cm.InputError, match=words):
            cm.pool([first, *others])
    with pytest.warns(cm.CuremixWarning, match="boundary"):
        separated = fit(rows.assign(x=rows["relapse"]))
    with pytest.raises(cm.InputError, match="no finite standard error"):
        cm.pool([first, separated])

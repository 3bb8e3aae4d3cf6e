import numpy as np
import pandas as pd
import pytest
from scipy import integrate

import curemix as cm

OUTCOME = {"subject": "id", "entry": "start", "time": "stop", "event": "event"}
TIMES = np.array([0.3, 0.5, 0.9, 1.2, 2.0, 4.0])
# Subject b is not at risk between 1 and 1.5.
NEW = pd.DataFrame(
    [("b", 0.5, 1, 2.0), ("a", 0, 1, 0.3), ("b", 0, 0.5, -1.0), ("b", 1.5, 2, 0.5)],
    columns=["id", "start", "stop", "z"],
).assign(x=1.0)


@pytest.fixture(scope="module")
def rows():
    """z is drawn again at each half unit of time, and multiplies the hazard by exp(0.7 z)."""
    rng, count, steps = np.random.default_rng(0), 400, 12
    x, z = rng.normal(size=count), rng.normal(size=(count, steps))
    waits = rng.exponential(size=z.shape) / np.exp(0.7 * z)
    waits[rng.logistic(size=count) > 0.5 + x] = np.inf
    who, step = np.nonzero(np.cumsum(waits < 0.5, axis=1) - (waits < 0.5) == 0)
    table = pd.DataFrame({"id": who, "x": x[who], "z": z[who, step], "start": step / 2})
    stop, event = step / 2 + np.minimum(waits[who, step], 0.5), waits[who, step] < 0.5
    return table.assign(stop=stop, event=event, arm=who % 2, centre=who % 40)


@pytest.fixture(scope="module", params=["cox", "weibull"])
def model(request, rows):
    return cm.CureModel("x", "z", baseline=request.param).fit(rows, **OUTCOME)


def test_hazard_adds_up_along_a_path(model):
    def own(z, times):
        return model.predict_cumulative_hazard({"x": 1.0, "z": z}, times, uncured=True).to_numpy()[
            0
        ]

    total = own(-1.0, np.minimum(TIMES, 0.5))
    total = total + own(2.0, np.clip(TIMES, 0.5, 1)) - own(2.0, 0.5)
    total += own(0.5, np.maximum(TIMES, 1.5)) - own(0.5, 1.5)
    cure = model.predict_cure(NEW)
    survival = model.predict_survival(NEW, TIMES)
    assert survival.index.tolist() == ["a", "b"]
    np.testing.assert_allclose(survival.loc["b"], cure["b"] + (1 - cure["b"]) * np.exp(-total))
    np.testing.assert_allclose(
        survival.loc["a"], model.predict_survival(NEW[["x", "z"]], TIMES).loc[1]
    )
    assert model.predict_cure(NEW, given="stop")["b"] == pytest.approx(
        cure["b"] / survival.loc["b", 2.0]
    )


def test_areas_and_quantiles_follow_the_path(model):
    grid = np.linspace(0.2, 8, 40001)
    survival = model.predict_survival(NEW, grid, given=0.2).to_numpy()
    area = model.predict_restricted_mean(NEW, 8, given=0.2)[8]
    np.testing.assert_allclose(area, 0.2 + integrate.trapezoid(survival, grid), rtol=1e-4)
    median = model.predict_quantile(NEW, 0.5, given=0.2)[0.5]
    np.testing.assert_allclose(median, grid[(survival <= 0.5).argmax(axis=1)], atol=3e-4)


def test_the_hazard_is_the_slope(rows):
    model = cm.CureModel("x", "z", baseline="weibull").fit(rows, **OUTCOME)
    at = TIMES + 0.01
    before, after = (model.predict_cumulative_hazard(NEW, at + d).to_numpy() for d in (0, 1e-7))
    np.testing.assert_allclose(model.predict_hazard(NEW, at), (after - before) * 1e7, rtol=1e-4)


@pytest.mark.parametrize("quantity", ["cure", "survival", "restricted_mean", "quantile"])
def test_intervals_have_a_row_a_subject(model, quantity):
    times = None if quantity in ("cure", "quantile") else 3
    table = cm.intervals(model, NEW, quantity, times, given="start")
    assert table.index.get_level_values("id").tolist() == ["a", "b"]
    assert (table["lower"] < table["upper"]).any()
    assert table["estimate"].between(table["lower"], table["upper"]).all()


def test_a_gap_in_any_row_leaves_the_subject_unknown(model):
    new = NEW.assign(z=NEW["z"].mask(NEW.index == 2))
    assert model.predict_survival(new, 3)[3].isna().tolist() == [False, True]
    with pytest.raises(cm.InputError, match="Subject b has several rows"):
        model.predict_cure(NEW.drop(columns="start"))


def test_averages_and_checks_go_by_subject(model, rows):
    cure = cm.standardise(model, rows).estimates["estimate"][0]
    assert cure == pytest.approx(model.cure_fraction_)
    assert abs(cm.metrics.residuals(model, rows)["martingale"].mean()) < 0.03
    assert cm.permutation_importance(model, rows).table.loc[("latency", "z"), "lower"] > 0
    with pytest.raises(cm.InputError, match="covariates change"):
        cm.metrics.brier_score(model, rows, times=1)


def test_a_comparison_finds_the_changing_covariate(rows):
    models = {name: cm.CureModel("x", name) for name in ("1", "z")}
    assert cm.compare(models, rows, cluster="centre", **OUTCOME).best == "z"


def test_an_analysis_keeps_it_to_the_latency(rows):
    found = cm.analyze(rows, covariates=["x", "z"], treatment="arm", learners=[], **OUTCOME)
    assert not found.failures
    assert found.model.incidence == ["arm", "x"]
    assert found.model.coefficients_.loc[("latency", "z"), "estimate"] == pytest.approx(
        0.7, abs=0.15
    )

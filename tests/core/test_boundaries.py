"""Optima at infinity, data that say next to nothing, and combinations that are refused."""

import numpy as np
import pandas as pd
import pytest

import curemix as cm
from curemix.fitting.latency import BASELINES

pytestmark = pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")
LINKS = ["logit", "probit", "cloglog"]


def groups(uncured, rows=300, shape=1.5):
    """Two groups, uncured with these probabilities and followed until all events are in."""
    rng = np.random.default_rng(0)
    group = np.arange(rows) % 2
    event = rng.random(rows) < np.array(uncured)[group]
    time = np.where(event, rng.weibull(shape, rows), rng.uniform(30, 40, rows))
    return pd.DataFrame({"g": group, "x": rng.normal(size=rows), "time": time, "event": event})


def fit(data, incidence, latency, **options):
    return cm.CureModel(incidence, latency, **options).fit(data, time="time", event="event")


def assert_on_boundary(model, part, term):
    assert model.converged_
    assert f"{part} {term}" in model.boundary_
    assert model.coefficients_.loc[(part, term), "se"] == np.inf
    assert "boundary" in str(model.summary())


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("baseline", ["cox", "aft", "weibull", "gengamma", "spline"])
@pytest.mark.parametrize("uncured", [0.0, 1.0])
def test_a_group_with_everybody_or_nobody_cured(uncured, baseline, link):
    data = groups([0.5, uncured])
    with pytest.warns(cm.CuremixWarning, match="boundary"):
        model = fit(data, "g + x", "x", baseline=baseline, learner=link)
    assert_on_boundary(model, "incidence", "g")
    assert model.boundary_ == ("incidence g",)
    assert model.cure_interval_[0] < (1.5 - uncured) / 2 < model.cure_interval_[1]
    assert model.predict_cure(data[data["g"] == 1]).mean() == pytest.approx(1 - uncured, abs=1e-6)
    assert model.cure_fraction_ == pytest.approx(1 - data["event"].mean(), abs=2e-3)


@pytest.mark.parametrize("baseline", ["cox", "weibull"])
@pytest.mark.parametrize(("rows", "link"), [*((300, link) for link in LINKS), (6000, "logit")])
def test_a_column_that_separates_the_cured(rows, baseline, link):
    data = groups([0.5, 0.5], rows)
    data["marker"] = (data["x"].abs() + 0.01) * (data["event"] - 0.5)
    model = fit(data, "marker", "x", baseline=baseline, learner=link)
    assert_on_boundary(model, "incidence", "marker")
    assert np.isfinite(model.coefficients_.loc[("latency", "x"), "se"])


@pytest.mark.parametrize("structure", ["mixture", "promotion", "none"])
@pytest.mark.parametrize("baseline", BASELINES)
def test_a_group_with_no_events_in_both_parts(baseline, structure):
    if (baseline, structure) == ("aft", "promotion"):
        pytest.skip("refused")
    model = fit(groups([0.5, 0.0]), "g", "g + x", baseline=baseline, structure=structure)
    assert_on_boundary(model, "latency", "g")
    assert "latency x" not in model.boundary_ or "latency Q" in model.boundary_


def test_a_spline_whose_tail_would_go_flat_is_flagged():
    """Without a cure fraction to take the plateau, the last slope falls to its floor."""
    data = groups([0.5, 0.5], shape=4)
    data = data.assign(time=np.where(data.index == data["event"].idxmax(), 25, data["time"]))
    baseline = cm.RoystonParmar(log_times=(-2, -0.3, 0.3, 0.8, 3.5))
    model = fit(data, "1", "1", baseline=baseline, structure="none")
    assert model.converged_
    assert any("bend" in term for term in model.boundary_)


def test_a_cured_corner_that_tops_the_finite_optimum_is_found():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    times, followed = np.where(x < 1.7, rng.exponential(size=400), np.inf), rng.uniform(1, 1.5, 400)
    data = pd.DataFrame({"x": x, "time": np.minimum(times, followed), "event": times < followed})
    model = fit(data, "x", "x", baseline="weibull")
    assert_on_boundary(model, "incidence", "x")
    assert model.cure_fraction_ == pytest.approx(np.mean(x >= 1.7), abs=0.02)


def test_a_falling_hazard_puts_the_gompertz_at_the_exponential():
    data = groups([0.5, 0.5], shape=0.7)
    model = fit(data, "1", "x", baseline="gompertz")
    assert model.converged_
    assert model.boundary_ == ("latency log(shape)",)
    exponential = fit(data, "1", "x", baseline="exponential")
    assert model.log_likelihood_ == pytest.approx(exponential.log_likelihood_, abs=1e-6)


TINY = {
    "one event": ([1, 2, 3], [0, 1, 0]),
    "one event time": ([2, 2, 2, 3], [1, 1, 0, 0]),
    "events only at the end": ([1, 2, 3, 4], [0, 0, 1, 1]),
    "zero times": ([0, 0, 1, 1], [1, 0, 1, 0]),
}


@pytest.mark.parametrize("name", TINY)
@pytest.mark.parametrize("baseline", BASELINES)
def test_tiny_data_give_a_fit_or_a_plain_refusal(baseline, name, monkeypatch):
    monkeypatch.setattr("curemix.fitting.search._MOST_STARTS", 1)
    time, event = TINY[name]
    data = pd.DataFrame({"time": time, "event": event, "x": [0.3, -1, 2, 0.5][: len(time)]})
    if baseline == "spline" and name.startswith(("one event", "zero")):
        with pytest.raises(cm.InputError, match="two distinct event times"):
            fit(data, "x", "x", baseline=baseline)
        return
    model = fit(data, "x", "x", baseline=baseline)
    survival = model.predict_survival(data, [0.5, 2, 10]).to_numpy()
    assert ((survival >= 0) & (survival <= 1)).all()
    assert np.isfinite(model.coefficients_["estimate"]).all()


@pytest.mark.parametrize(
    ("options", "outcome", "message"),
    [
        ({"baseline": "aft"}, {"entry": "start"}, "'aft' does not take entry=.*spline"),
        ({"baseline": "aft"}, {"upper": "end"}, "'aft' does not take upper=.*spline"),
        (
            {"baseline": "aft"},
            {"expected_hazard": "start", "trust": "start"},
            "'aft' does not take expected_hazard=",
        ),
        ({"baseline": "aft", "structure": "promotion"}, {}, "promotion.*Use 'cox'"),
        ({"shape": "x"}, {}, "no shape"),
        ({"shape": "x", "baseline": "exponential"}, {}, "no shape"),
        ({"baseline": "weibull"}, {"upper": "end", "expected_hazard": "start"}, "exact time"),
    ],
)
def test_what_does_not_work_is_refused_by_name(options, outcome, message):
    data = groups([0.5, 0.5])
    data = data.assign(start=data["time"] / 2, end=(data["time"] + 1).where(data["event"]))
    with pytest.raises(cm.InputError, match=message):
        cm.CureModel("g", "x", **options).fit(data, time="time", event="event", **outcome)


def test_a_spline_does_not_stand_in_for_the_cured_by_chance():
    rng = np.random.default_rng(9)
    x = rng.normal(size=600)
    uncured = rng.random(600) < 1 / (1 + np.exp(-0.1 - 0.7 * x))
    times = np.where(uncured, rng.weibull(1.3, 600) * np.exp(0.3 * x), np.inf)
    visit = rng.uniform(0, 8, 600)
    seen = times < visit
    data = pd.DataFrame({"x": x, "lower": visit * ~seen, "upper": np.where(seen, visit, np.nan)})
    model = cm.CureModel("x", "x", baseline="spline").fit(data, time="lower", upper="upper")
    assert model.cure_fraction_ == pytest.approx(1 - uncured.mean(), abs=0.05)
    assert not any(term.startswith("incidence") for term in model.boundary_)


def test_a_family_that_ends_abruptly_gives_no_needle_of_an_interval():
    # Uniform times are the generalised gamma's limit, where the last events pin the time ratio.
    rng = np.random.default_rng(1)
    x = rng.normal(size=150)
    data = pd.DataFrame({"x": x, "time": rng.random(150) * np.exp(0.3 * x), "event": 1})
    model = cm.CureModel("1", "x", baseline="gengamma", structure="none")
    model.fit(data, time="time", event="event")
    assert {"latency x", "latency Q"} <= set(model.boundary_)
    assert model.coefficients_.loc[("latency", "x"), "se"] == np.inf
    assert "limit of its family" in " ".join(str(model.summary()).split())

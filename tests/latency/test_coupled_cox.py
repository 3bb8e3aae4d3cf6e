"""The Cox baseline with late entry and intervals."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import curemix as cm
from curemix.fitting.latency.cox import CoupledCox, Cox


def cohort(n, seed=0, late=True):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, n))
    onset = rng.weibull(1.5, n) * np.exp(-0.7 * z / 1.5)
    onset[rng.random(n) > special.expit(0.5 + x)] = np.inf
    entry = np.where(rng.random(n) < 0.3, 0.0, rng.uniform(0, 1.5, n)) * late
    end = entry + rng.uniform(0.5, 9, n)
    rows = {"x": x, "z": z, "entry": entry, "time": np.minimum(onset, end), "event": onset <= end}
    return pd.DataFrame(rows)[onset > entry].reset_index(drop=True)


def visited(n, seed=0, digits=2):
    rows, rng = cohort(n, seed, late=False), np.random.default_rng(seed + 1)
    visits = np.cumsum(rng.uniform(0.1, 0.6, (n, 60)), axis=1).round(digits)
    visits = np.column_stack([np.zeros(n), visits])
    after = (visits < rows[["time"]].to_numpy()).sum(axis=1)
    lower, upper = visits[np.arange(n), after - 1], visits[np.arange(n), after]
    return rows.assign(time=lower, upper=np.where(rows["event"], upper, np.nan))


@pytest.mark.parametrize(("count", "digits"), [(300, 2), (4000, 9)])
@pytest.mark.parametrize("ties", ["grouped", "breslow"])
@pytest.mark.parametrize(
    ("structure", "tail"),
    [("mixture", "zero"), ("mixture", "exponential"), ("promotion", "zero"), ("none", "auto")],
)
def test_it_agrees_with_the_tridiagonal_solve(monkeypatch, structure, tail, ties, count, digits):
    rows = cohort(count, late=False).assign(w=lambda d: 1 + d.index % 3)
    rows["time"] = rows["time"].round(digits)
    model = cm.CureModel("x", "z", structure=structure, tail=tail, ties=ties)

    def results():
        model.fit(rows, time="time", event="event", sampling_weights="w")
        limits = cm.intervals(model, rows[:2], "survival", times=[0.5, 1.5])
        return model.log_likelihood_, model.coefficients_[["estimate", "se"]], limits

    direct = results()
    monkeypatch.setattr(Cox, "surface", lambda _, one: CoupledCox(one))
    for found, expected in zip(results(), direct, strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-4)


def test_late_entry_maximises_the_partial_likelihood():
    rows = cohort(250)
    model = cm.CureModel("1", "z", structure="none", ties="breslow")
    found = model.fit(rows, entry="entry", time="time", event="event").coefficients_.iloc[0]
    times, z = rows["time"][rows["event"]].to_numpy()[:, None], rows["z"].to_numpy()
    at_risk = (rows["entry"].to_numpy() < times) & (times <= rows["time"].to_numpy())

    def loss(b):
        return np.log(at_risk @ np.exp(b * z)).sum() - b * z[rows["event"]].sum()

    best = optimize.minimize_scalar(loss).x
    bend = (loss(best + 1e-3) - 2 * loss(best) + loss(best - 1e-3)) / 1e-6
    assert found["estimate"] == pytest.approx(best, abs=1e-5)
    assert found["se"] == pytest.approx(bend**-0.5, rel=1e-4)


def test_intervals_reach_the_maximum_over_every_step_function():
    rows = visited(120, digits=1)
    model = cm.CureModel("x", "z", tail="zero").fit(rows, time="time", upper="upper")
    lower, upper, x, z = (rows[name].to_numpy() for name in ("time", "upper", "x", "z"))
    ends = np.unique(upper[rows["event"]])
    ends = ends[ends <= model._state.steps[-1]]

    def loss(point):
        levels = np.concatenate([[0], np.cumsum(point[3:]), [np.inf]])
        share = special.expit(point[0] + point[1] * x)
        before, after = (
            share * np.exp(-levels[np.searchsorted(ends, at, "right")] * np.exp(point[2] * z))
            for at in (lower, upper)
        )
        return -np.log(np.where(rows["event"], before - after, 1 - share + before) + 1e-300).sum()

    start, bounds = np.full(len(ends) + 2, 0.2), [(None, None)] * 3 + [(1e-9, 50)] * (len(ends) - 1)
    best = optimize.minimize(loss, start, bounds=bounds, options={"ftol": 1e-13})
    assert model.converged_
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=2e-3)
    np.testing.assert_allclose(model.coefficients_["estimate"], best.x[:3], atol=5e-3)


@pytest.mark.parametrize(
    ("rows", "outcome"),
    [(cohort(4000), {"entry": "entry", "event": "event"}), (visited(2500), {"upper": "upper"})],
    ids=["entry", "intervals"],
)
def test_the_default_model_recovers_the_truth(rows, outcome):
    model = cm.CureModel("x", "z").fit(rows, time="time", **outcome)
    table = model.coefficients_
    assert (abs(table["estimate"] - [0.5, 1, 0.7]) < 3 * table["se"]).all()
    assert (table["se"] < 0.1).all()
    named = cm.CureModel("x", "z", baseline="weibull").fit(rows, time="time", **outcome)
    assert model.score(rows) == pytest.approx(named.score(rows), abs=0.02)


def test_a_lasso_finds_the_latency_s_covariate_under_late_entry():
    model = cm.CureModel("x + z", "x + z", penalty="lasso", random_state=0)
    found = model.fit(cohort(500), entry="entry", time="time", event="event").coefficients_
    assert found.loc[("latency", "z"), "estimate"] == pytest.approx(0.6, abs=0.2)

"""Start-stop rows: H is summed over a subject's rows, and the structure applied once."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import curemix as cm
from curemix.data.history import History

ROWS = {"subject": "id", "entry": "start", "time": "stop", "event": "event"}


def changing(n, seed=0, *, late=False, gaps=False, steps=12):
    """Cure is logit 0.5 + x, and the hazard of the uncured is t exp(0.7 z)."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=n), rng.normal(size=(n, steps))
    edges = np.column_stack([np.zeros(n), np.cumsum(rng.uniform(0.3, 0.9, (n, steps)), axis=1)])
    start, stop = edges[:, :-1].copy(), edges[:, 1:]
    away = gaps & (rng.random((n, steps)) < 0.2) & (np.arange(steps) > 0)
    entry = stop[:, 0] * rng.random(n) * (rng.random(n) < 0.7) * late
    rate = np.exp(0.7 * z) * ~away * (rng.random(n) < special.expit(0.5 + x))[:, None]
    with np.errstate(divide="ignore"):
        onset = np.sqrt(start**2 + 2 * rng.exponential(size=(n, steps)) / rate)
    onset = np.where(onset <= stop, onset, np.inf).min(axis=1, keepdims=True)
    end = np.minimum(onset, entry[:, None] + rng.uniform(1, 9, (n, 1)))
    start[:, 0] = entry
    who, step = np.nonzero((start < end) & ~away & (onset > entry[:, None]))
    stop = np.minimum(stop, end)[who, step]
    rows = {"id": who, "start": start[who, step], "stop": stop, "event": stop == onset[who, 0]}
    return pd.DataFrame(rows).assign(x=x[who], z=z[who, step])


def reference(shared, name):
    cases = json.loads((shared / "reference_extended.json").read_text())
    case = next(one for one in cases if one["id"] == name)
    return case, pd.read_csv(shared / case["data"])


def test_rearrest_matches_coxph(shared):
    case, rows = reference(shared, "coxph_rossi_episodes")
    model = cm.CureModel("1", "fin + age + prio + emp", structure="none", ties="breslow")
    model.fit(rows, subject="id", entry="tstart", time="tstop", event="arrest")
    for ours, theirs in (("estimate", "estimates"), ("se", "se")):
        np.testing.assert_allclose(model.coefficients_[ours], [*case[theirs].values()], atol=1e-5)


def test_a_cure_model_matches_penphcure(shared):
    case, rows = reference(shared, "penPHcure_episodes")
    model = cm.CureModel("x1 + x3", "z1 + z3", ties="breslow", tail="zero").fit(rows, **ROWS)
    expected = [*case["incidence"].values(), *case["latency"].values()]
    np.testing.assert_allclose(model.coefficients_["estimate"], expected, atol=1e-3)


def test_a_weibull_with_gaps_and_late_entry_maximises_the_likelihood_written_out():
    rows = changing(200, late=True, gaps=True)
    model = cm.CureModel("x", "z", baseline="weibull").fit(rows, **ROWS)
    who = pd.factorize(rows["id"])[0]
    start, stop, event, x, z = (rows[k].to_numpy() for k in ("start", "stop", "event", "x", "z"))
    first = ~rows["id"].duplicated().to_numpy()

    def loss(point):
        share, shape = special.expit(point[0] + point[1] * x[first]), np.exp(point[4])
        rate = np.exp(-shape * (point[2] + point[3] * z))
        at_entry = (rate * start**shape)[first]
        left = np.exp(-at_entry - np.bincount(who, rate * (stop**shape - start**shape)))
        own = share * left + (1 - share) * (np.bincount(who, event) == 0)
        hazards = np.log(shape * rate * stop ** (shape - 1))[event].sum()
        return -np.log(own / (1 - share + share * np.exp(-at_entry))).sum() - hazards

    best = optimize.minimize(loss, np.zeros(5)).x
    steps = 1e-4 * np.eye(5)
    bends = [
        [loss(best + a + b) - loss(best + a - b) - loss(best - a + b) + loss(best - a - b)]
        for a in steps
        for b in steps
    ]
    errors = np.sqrt(np.diag(np.linalg.inv(np.reshape(bends, (5, 5)) / 4e-8)))
    assert model.log_likelihood_ == pytest.approx(-loss(best), abs=1e-6)
    np.testing.assert_allclose(model.coefficients_["estimate"], best[:4], atol=1e-4)
    np.testing.assert_allclose(model.coefficients_["se"], errors[:4], rtol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ties": "breslow", "tail": "exponential"},
        {"structure": "promotion"},
        {"baseline": "lognormal", "shape": "z"},
        {"baseline": "spline"},
        {"baseline": "weibull", "rounding": "up"},
        {"baseline": "weibull", "rounding": "none"},
        {"penalty": "lasso"},
        {"penalty": "ridge", "baseline": "weibull"},
        {"learner": "spline"},
    ],
    ids=str,
)
def test_splitting_follow_up_changes_nothing(monkeypatch, options):
    whole = changing(200, late=True).groupby("id").agg("last")
    whole = whole.assign(start=whole["stop"] * (whole.index % 3) / 8, w=1 + whole.index % 2)
    whole = whole.assign(z=np.cos(whole.index), g=np.array(["a", "b", "c"])[whole.index % 3])
    if "rounding" in options:
        stop = np.ceil(whole["stop"] * 4) / 4
        whole = whole.assign(start=0.0, stop=stop * (whole.index % 17 > 0))
    whole = whole.reset_index()
    middle = 0.3 * whole["start"] + 0.7 * whole["stop"]
    early = whole.assign(stop=middle, event=False)[whole["stop"] > 0]
    split = pd.concat([early, whole.assign(start=middle)], ignore_index=True)
    # Equal neighbours are joined on input, which would leave the sums untried.
    monkeypatch.setattr(History, "merged", lambda own, _: own if len(own.spans) else None)
    one, other = (
        cm.CureModel("x", "z + g", random_state=0, **options).fit(
            rows, **ROWS, sampling_weights="w"
        )
        for rows in (whole, split)
    )
    assert other.log_likelihood_ == pytest.approx(one.log_likelihood_, abs=1e-4)
    pd.testing.assert_frame_equal(other.coefficients_, one.coefficients_, atol=1e-4)
    np.testing.assert_allclose(other.cure_interval_, one.cure_interval_, atol=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"penalty": "lasso"}, {"penalty": "ridge"}, {"learner": "spline"}], ids=str
)
def test_a_changing_covariate_s_effect_is_recovered(options):
    rows = changing(1200, late=True, gaps=True)
    rows["noise"] = np.random.default_rng(1).normal(size=len(rows))
    model = cm.CureModel("x", "noise + z", random_state=0, **options).fit(rows, **ROWS)
    np.testing.assert_allclose(model.coefficients_.loc["latency", "estimate"], [0, 0.7], atol=0.12)
    cure = model.predict_cure(pd.DataFrame({"x": [-1, 1], "z": 0, "noise": 0}))
    np.testing.assert_allclose(cure, special.expit([0.5, -1.5]), atol=0.07)


def test_the_rank_aft_refuses_them():
    with pytest.raises(cm.InputError, match="baseline='aft' does not take"):
        cm.CureModel("x", "z", baseline="aft").fit(changing(50), **ROWS)

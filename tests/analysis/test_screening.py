import numpy as np
import pandas as pd
import pytest

import curemix as cm
from curemix.data.formulas.levels import Preparation
from curemix.data.sample import gather
from curemix.workflows.screening import screen

N = 400


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    marker, age = rng.integers(2, size=N), rng.normal(60, 10, N)
    uncured = rng.random(N) < np.where(marker, 0.92, 0.15)
    when, seen = rng.exponential(1, N), rng.uniform(3, 8, N)
    event = uncured & (when < seen)
    frame = {"t": np.where(event, when, seen), "d": event * 1, "marker": marker, "age": age}
    return pd.DataFrame(frame | {"seen": seen})


def left_out(frame, time="t", event="d", drop_missing=False):
    outcome = gather(frame, [], time=time, event=event).outcome
    preparation = Preparation(outcome.subjects.counts)
    return screen(frame.drop(columns=[time, event]), outcome, drop_missing, preparation)


def with_column(trial, make):
    return trial.drop(columns="seen").assign(x=make(trial, np.random.default_rng(1)))


UNFIT = {
    "shuffled serial": (lambda f, r: r.permutation(N) + 1000, "identifier"),
    "text code": (lambda f, r: [f"P{k}x" for k in range(N)], "identifier"),
    "constant": (lambda f, r: 3, "one value"),
    "date": (lambda f, r: pd.to_datetime(r.integers(99, size=N), unit="D"), "dates"),
    "date as text": (lambda f, r: [f"0{k % 9 + 1}/04/2020" for k in range(N)], "dates"),
    "notes": (lambda f, r: [f"note {k % 150}" for k in range(N)], "free text"),
    "stray word": (lambda f, r: ["lost", *map(str, range(N - 1))], "row 0 has 'lost'"),
    "rounded days": (lambda f, r: (f.t * 365).round(), "copy"),
    "reciprocal": (lambda f, r: 1 / f.t, "copy"),
    "longer follow-up": (lambda f, r: f.t + (1 - f.d) * r.uniform(-3, 30, N), "events"),
    "censoring time": (lambda f, r: f.seen, "censored"),
    "earlier, in months": (lambda f, r: 12 * f.t * np.minimum(1, 2 * r.random(N)), "many rows"),
    "age at exit": (lambda f, r: f.age + f.t, "age at exit"),
    "flipped event": (lambda f, r: 2 - f.d, "who had the event"),
    "cause": (lambda f, r: np.where(f.d, r.choice(["a", "b"], N), "none"), "who had the event"),
    "filled in at events": (lambda f, r: np.where(f.d, r.random(N), np.nan), "who had the event"),
    "later event": (lambda f, r: f.d | (r.random(N) < 0.3), "who had the event"),
    "mostly missing": (lambda f, r: np.where(r.random(N) < 0.3, np.nan, r.random(N)), "missing"),
    "other unit": (lambda f, r: 12 * f.age + 1, "repeats"),
}
FIT = {
    "income": lambda f, r: r.choice(10**6, N, replace=False),
    "strong score": lambda f, r: np.log(f.t) + r.normal(0, 0.7, N),
    "year of entry": lambda f, r: 2020 - f.seen,
    "small count": lambda f, r: r.poisson(2, N),
    "rare group without events": lambda f, r: (1 - f.d) * (r.random(N) < 0.1),
    "site": lambda f, r: r.choice(list("ABCDEFGHIJKLMNOPQRST"), N),
}


@pytest.mark.parametrize("case", UNFIT)
def test_a_column_is_left_out_for_its_values_alone(trial, case):
    make, reason = UNFIT[case]
    found = left_out(with_column(trial, make))
    assert list(found) == ["x"]
    assert reason in found["x"]


@pytest.mark.parametrize("case", FIT)
def test_fair_covariates_stay_however_strong(trial, case):
    assert left_out(with_column(trial, FIT[case])) == {}


def test_a_name_alone_makes_no_outcome(trial):
    frame = with_column(trial, FIT["small count"]).rename(columns={"x": "smoking_status"})
    assert left_out(frame) == {}


def test_drop_missing_keeps_a_column_with_gaps(trial):
    assert left_out(with_column(trial, UNFIT["mostly missing"][0]), drop_missing=True) == {}


@pytest.mark.parametrize(
    ("file", "time", "event", "expected"),
    [
        ("e1690", "time", "event", ["case", "rfs_time", "rfs_event"]),
        ("gbsg", "recyrs", "censrec", ["rectime"]),
        ("recid", "durat", "event", ["follow", "cens"]),
        ("colondc", "fuyear", "status", ["dx", "fu", "bhazard"]),
    ],
)
def test_public_files(shared, file, time, event, expected):
    assert list(left_out(pd.read_csv(shared / f"{file}.csv"), time, event)) == expected


def test_a_second_outcome_is_found_without_its_names(shared):
    frame = pd.read_csv(shared / "e1690.csv")
    frame = frame.rename(columns={"case": "a", "rfs_time": "b", "rfs_event": "c"})
    assert list(left_out(frame, "time", "event")) == ["a", "b", "c"]


def test_colon_loses_only_its_identifier():
    assert list(left_out(cm.datasets.load_colon(), "years", "relapse")) == ["id"]

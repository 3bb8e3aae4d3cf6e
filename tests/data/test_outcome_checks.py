"""Outcomes that would give a wrong cure fraction without a word."""

import numpy as np
import pandas as pd
import pytest

import curemix as cm
from curemix.data.sample import gather

pytestmark = pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")

ROW = np.arange(500)
DIED = ROW < 440
DATA = pd.DataFrame({"t": np.where(DIED, 0.01 + ROW / 100, 10), "e": 1 * DIED, "x": np.sin(ROW)})


def fit(data, formula="1", baseline="cox", **outcome):
    model = cm.CureModel(formula, "1", baseline=baseline)
    return model.fit(data, **{"time": "t", "event": "e", **outcome})


def labelled(codes, labels):
    data = DATA.assign(e=codes)
    data.attrs["value_labels"] = {"e": labels}
    return data


@pytest.mark.parametrize(
    "name",
    [
        "CNSR",
        "PFSCNSR",
        "censored",
        "Censor",
        "cens",
        "os_cens",
        "isCensored",
        "iscens",
        "rightcens",
        "oscens",
        "censflag",
        "alive",
        "event_free",
        "no_event",
        "cured",
    ],
)
def test_a_censoring_flag_needs_its_event_value(name):
    data = DATA.assign(**{name: 1 - DATA["e"]})
    for attempt in (
        lambda: fit(data, event=name),
        lambda: fit(data, event=data[name]),
        lambda: fit(data.astype({name: bool}), event=name),
        lambda: cm.outcome(data["t"], data[name]),
    ):
        with pytest.raises(cm.InputError, match=f"'{name}' is named like.*event_value="):
            attempt()
    assert fit(data, event=name, event_value=0).cure_fraction_ == pytest.approx(0.12)
    assert fit(data, event=1 - data[name]).cure_fraction_ == pytest.approx(0.12)


@pytest.mark.parametrize(
    "name", ["failcens", "censrec", "uncensored", "licensed", "census", "no_show"]
)
def test_other_names_mean_an_event(name):
    assert fit(DATA.rename(columns={"e": name}), event=name).cure_fraction_ == pytest.approx(0.12)


@pytest.mark.parametrize("labels", [("Dead", "Alive"), ("Yes", "No"), ("Tot", "Lebt")])
def test_labels_must_bear_out_that_one_is_the_event(labels, tmp_path):
    data = labelled(1.0 - DATA["e"], dict(enumerate(labels)))
    with pytest.raises(cm.InputError, match=f"0 = {labels[0]}, 1 = {labels[1]}.*event_value="):
        fit(data)
    for value in (0, labels[0].upper()):
        model = fit(data, event_value=value)
        assert model.cure_fraction_ == pytest.approx(0.12)
    model.save(tmp_path / "model.curemix")
    assert cm.load(tmp_path / "model.curemix").score(data) == fit(DATA).score(DATA)


@pytest.mark.parametrize("labels", [("Alive", "Dead"), ("no", "yes"), ("Censored", "Relapse")])
def test_labels_that_agree_need_nothing(labels):
    data = labelled(DATA["e"], dict(enumerate(labels)))
    assert fit(data).cure_fraction_ == pytest.approx(0.12)


@pytest.mark.parametrize("value", [2, "2", "dead"])
def test_a_category_still_answers_to_its_codes(value):
    data = labelled(pd.Categorical(np.where(DIED, "Dead", "Alive")), {1.0: "Alive", 2.0: "Dead"})
    assert fit(data, event_value=value).cure_fraction_ == pytest.approx(0.12)


@pytest.mark.parametrize("drop_missing", [False, True])
@pytest.mark.parametrize(
    ("column", "rows", "message"),
    [
        ("t", ROW >= 452, "0 of 440 events and 48 of 60 censored rows.*row 452.*last seen"),
        ("t", ROW >= 495, "5 of 60 censored rows"),
        ("t", ROW < 49, "49 of 440 events"),
        ("e", ROW >= 452, "48 of 60 rows past the last event"),
        ("e", ~DIED, "the rest all have the same outcome"),
        ("entry", ROW >= 480, "20 of 60 censored rows"),
        ("rate", ROW == 3, "1 of the events.*row 3"),
    ],
)
def test_a_gap_that_goes_with_the_outcome_is_never_dropped(column, rows, message, drop_missing):
    data = DATA.assign(entry=0.001, rate=0.0)
    data[column] = data[column].mask(rows)
    roles = {"entry": "entry", "expected_hazard": "rate", "drop_missing": drop_missing}
    with pytest.raises(cm.InputError, match=f"'{column}' is empty for.*{message}"):
        fit(data, baseline="weibull", **roles)


@pytest.mark.parametrize("columns", [["t"], ["e"], ["t", "e"], ["x"]])
def test_gaps_at_random_are_left_out(columns):
    data = DATA.assign(**{name: DATA[name].mask(ROW % 20 == 0) for name in columns})
    assert fit(data, "x").cure_fraction_ == pytest.approx(0.12, abs=1e-3)


def test_a_covariate_missing_for_one_outcome_must_be_asked_for():
    data = DATA.assign(x=DATA["x"].mask(ROW >= 470))
    with pytest.raises(cm.InputError, match=r"'x' is empty.*30 of 60 censored.*drop_missing=True"):
        fit(data, "x")
    assert fit(data, "x", drop_missing=True)._fitted.data.omitted.rows == 30
    found = cm.analyze(data, time="t", event="e", covariates="all", cv=2)
    assert "x" in found.left_out and found.cure.fraction == pytest.approx(0.12)


def test_an_empty_lower_end_is_an_event_before_the_upper():
    lower = np.floor(DATA["t"])
    data = pd.DataFrame({"t": lower, "u": (lower + 1).where(DIED)})
    roles = {"baseline": "weibull", "event": None, "upper": "u"}
    as_in_r = fit(data.assign(t=lower.mask(lower == 0)), **roles)
    assert as_in_r.log_likelihood_ == fit(data, **roles).log_likelihood_


@pytest.mark.parametrize(
    ("ends", "message"),
    [
        ([10_000, 10_000], "'u', row 2: 10000.* is far beyond.*Leave the cell empty"),
        ([np.nan, 10_000], "'u', row 3: 10000.* is far beyond"),
        ([99, 99], "Leave it empty for a censored row, in place of a number such as 99"),
    ],
)
def test_a_number_for_no_upper_end_is_named(ends, message):
    data = pd.DataFrame({"t": [0, 6, 6, 12], "u": [6, 12, *ends], "n": [30, 10, 5, 55]})
    with pytest.raises(cm.InputError, match=message):
        fit(data, baseline="weibull", event=None, upper="u", weights="n")


def registry(youngest, oldest, years):
    """Gompertz mortality, and a disease that soon kills half of the subjects."""
    rng, n = np.random.default_rng(0), 3000
    age = rng.uniform(youngest, oldest, n)
    life = np.log1p(0.1 * rng.exponential(size=n) / (3e-5 * np.exp(0.1 * age))) / 0.1
    life = np.minimum(life, np.where(rng.random(n) < 0.5, np.inf, 2 * rng.weibull(1.3, n)))
    t = np.minimum(life, years)
    rate = 3e-5 * np.exp(0.1 * (age + t))
    return pd.DataFrame({"t": t, "e": life < years, "age": age, "exit": age + t, "rate": rate})


@pytest.mark.parametrize("cohort", [(50, 80, 15), (0, 90, 60), (2, 15, 15), (20, 40, 15)])
def test_a_right_background_hazard_passes_however_low(cohort):
    data = registry(*cohort)
    for rate in (data["rate"], data["rate"].where(data["e"])):
        assert len(gather(data, [], time="t", event="e", expected_hazard=rate)) == 3000
    assert len(gather(data, [], time="exit", entry="age", event="e", expected_hazard="rate"))


@pytest.mark.parametrize("cohort", [(20, 40, 6), (30, 50, 4)])
def test_unfinished_follow_up_of_the_young_is_not_refused(cohort):
    data = registry(*cohort)
    for rate in (data["rate"], np.full(3000, 0.001)):
        with pytest.warns(cm.CuremixWarning, match="excess deaths have not ended"):
            model = fit(data, baseline="weibull", expected_hazard=rate)
        assert model.cure_fraction_ == pytest.approx(0.5, abs=0.04)
    with pytest.raises(cm.InputError, match="too small"):
        fit(data, baseline="weibull", expected_hazard=data["rate"] / 365)


@pytest.mark.parametrize("factor", [1e-5, 1 / 365, 1 / 52, 1 / 12, 12, 365, 1e5])
def test_a_background_hazard_in_another_unit_is_refused(factor):
    data = registry(50, 80, 15)
    data["rate"] *= factor
    size = "small" if factor < 1 else "large"
    with pytest.raises(cm.InputError, match=f"'rate' looks too {size}.*365.25.*trust='rate'"):
        fit(data, baseline="weibull", expected_hazard="rate")


def test_a_trusted_hazard_is_remembered():
    data = registry(50, 80, 15).eval("rate = rate / 12")
    model = fit(data, baseline="weibull", expected_hazard="rate", trust="rate")
    y = cm.outcome(data["t"], data["e"], expected_hazard=data["rate"])
    assert model.score(data) == model.score(data, y)


@pytest.mark.parametrize("rate", [0, 1e-9])
def test_a_nominal_hazard_stands_for_none(rate):
    data = registry(50, 80, 15).assign(rate=rate)
    plain = fit(data, baseline="weibull").cure_fraction_
    nominal = fit(data, baseline="weibull", expected_hazard="rate").cure_fraction_
    assert nominal == pytest.approx(plain, abs=1e-6)


def test_daily_rates_with_years_in_a_real_registry(shared):
    data = pd.read_csv(shared / "colondc.csv")
    roles = {"time": "fuyear", "event": "status", "baseline": "weibull"}
    right = fit(data, expected_hazard="bhazard", **roles)
    assert right.cure_fraction_ == pytest.approx(0.442, abs=1e-3)
    for periods in (12, 365.24):
        with pytest.raises(cm.InputError, match="too small"):
            fit(data, expected_hazard=data["bhazard"] / periods, **roles)

"""Every interval is a percentile of the same draws, and keeps to its bounds."""

import numpy as np
import pandas as pd
import pytest
from inference.trials import fitted, trial
from numpy.testing import assert_allclose

import curemix as cm

OUTCOME = {"time": "time", "event": "event"}
NEW = pd.DataFrame({"arm": [0, 1], "x": [0.5, -1.0]})
LIMITS, ENDS = ["lower", "upper"], [0.025, 0.975]
KINDS = [
    {},
    {"structure": "promotion"},
    {"baseline": "weibull"},
    {"baseline": "spline"},
    {"baseline": "lognormal", "tail": "family"},
    {"tail": "zero"},
]
pytestmark = pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")


def assert_percentiles(limits, drawn):
    """The noise of 400 draws is a twentieth of a width, and the delta method leaves some more."""
    found = np.quantile(drawn, ENDS, axis=0).reshape(2, -1).T
    assert (np.abs(found - limits) < 0.18 * np.ptp(limits, axis=1, keepdims=True)).all()


@pytest.mark.parametrize(("seed", "end"), [(1, 2.0), (2, 7.0)])
@pytest.mark.parametrize("options", KINDS, ids=str)
def test_functions_and_draws_agree_and_limits_obey_their_bounds(options, seed, end):
    model = fitted(data := trial(500, seed, end), **options)
    drawn, times = cm.draws(model, 400).models, end * np.array([0.2, 0.6, 1.5, 5])
    curves = np.array([one.predict_survival(NEW, [*times, np.inf]) for one in drawn])
    assert (np.diff(curves) <= 1e-12).all()
    survival, cure = cm.intervals(model, NEW, "survival", times), cm.intervals(model, NEW)
    assert_percentiles(survival[LIMITS].to_numpy(), curves[..., :-1])
    assert_percentiles(cure[LIMITS].to_numpy(), curves[..., -1])
    assert_percentiles(np.array([model.cure_interval_]), [one.cure_fraction_ for one in drawn])
    whole = np.dstack(
        [survival.to_numpy().reshape(2, -1, 3).swapaxes(1, 2), cure.to_numpy()[..., None]]
    )
    # Wald's limits for cure and for survival are on different scales.
    assert (np.diff(whole) < (0.05 if "tail" in options else 0.002)).all()
    assert (whole >= 0).all() and (whole <= 1).all()

    contrast = cm.standardise(model, NEW, "arm", quantity="cure").differences[LIMITS].to_numpy()
    arms = pd.concat([NEW.assign(arm=0), NEW.assign(arm=1)])
    gaps = [one.predict_cure(arms).to_numpy() @ [-0.5, -0.5, 0.5, 0.5] for one in drawn]
    assert_percentiles(contrast, gaps)
    # A few average subjects stand in for the rows, and less well where an arm has no cure.
    gap = 0.012 if model.predict_cure(data).min() > 1e-6 else 0.05
    mean = cm.standardise(model, data).estimates.loc[0, LIMITS].tolist()
    assert_allclose(mean, model.cure_interval_, 0, gap)


@pytest.mark.parametrize(
    ("quantity", "options"),
    [
        ("restricted_mean", {"times": 9}),
        ("quantile", {"q": 0.5, "uncured": True}),
        ("hazard", {"times": 4}),
        ("survival", {"times": 6, "given": 2}),
    ],
)
def test_so_do_other_quantities_and_their_means(quantity, options):
    model = fitted(trial(500, 1, 3.0), baseline="weibull")
    at, rest = next(iter(options.values())), dict(list(options.items())[1:])
    drawn = [
        getattr(one, f"predict_{quantity}")(NEW, at, **rest) for one in cm.draws(model, 400).models
    ]
    each = cm.intervals(model, NEW, quantity, **options)
    assert_percentiles(each[LIMITS].to_numpy(), drawn)
    mean = cm.standardise(model, NEW, quantity=quantity, **options).estimates
    assert mean["estimate"].item() == pytest.approx(each["estimate"].mean())
    assert_percentiles(mean[LIMITS].to_numpy(), np.mean(drawn, axis=1))


def test_an_arm_has_one_interval_wherever_it_is_shown():
    model = fitted(data := trial(600, end=4), "arm")
    expected = cm.intervals(model, NEW)[LIMITS]
    assert_allclose(cm.standardise(model, data, "arm").estimates[LIMITS], expected, atol=1e-9)
    assert_allclose(cm.standardise(model, data, by="arm").estimates[LIMITS], expected, atol=1e-9)
    assert_allclose(cm.diagnose(model, data, by="arm").arms[LIMITS], expected, atol=1e-9)
    assert cm.intervals(model, NEW)[LIMITS].equals(expected)


def test_a_bootstrap_carries_the_same_tail():
    model = fitted(data := trial(600, end=4))
    replicates = cm.bootstrap(model, data, n=100)
    assert_allclose(replicates.cure_interval, model.cure_interval_, atol=0.06)
    assert_allclose(
        cm.intervals(model, NEW, bootstrap=replicates), cm.intervals(model, NEW), 0, 0.08
    )
    errors = (
        one["se"]["incidence", "Intercept"]
        for one in (replicates.coefficients, model.coefficients_)
    )
    assert_allclose(*errors, rtol=0.5)


def test_mean_life_lost_by_group_and_nobody_outlives_the_life_table():
    deaths = cm.datasets.load_colon_deaths()
    table = cm.LifeTable(cm.datasets.load_us_rates()).match(age="age", sex="sex", year=1985)
    model = cm.CureModel("treatment", "treatment", baseline="weibull")
    model.fit(deaths, time="years", event="died", background=table)
    lost = cm.standardise(model, deaths, quantity="life_lost", times=60, by="sex").estimates
    each = cm.intervals(model, deaths[:200], "life_lost", 60)["estimate"].to_numpy()
    own = cm.standardise(model, deaths[:200], quantity="life_lost", times=60, by="sex").estimates
    assert_allclose(own["estimate"], pd.Series(each).groupby(deaths["sex"][:200]).mean())
    assert (lost["lower"] < lost["estimate"]).all() and (lost["estimate"] < lost["upper"]).all()
    years = cm.life_years(model, deaths, horizon=60).estimates
    same = cm.standardise(model, deaths, quantity="life_years", times=60).estimates
    pd.testing.assert_frame_equal(years, same)
    expected = table.expected_survival(deaths, np.linspace(0, 60, 601)).mean().sum() / 10
    total = (
        years["estimate"].item()
        + lost["estimate"] @ deaths["sex"].value_counts(True).sort_index().to_numpy()
    )
    assert total == pytest.approx(expected, abs=0.1) and years["upper"].item() < expected


def test_the_estimate_moves_little_when_follow_up_is_trimmed(shared):
    data = pd.read_csv(shared / "e1690.csv").dropna()
    formula, found = "age + nodule_category + sex + thickness + treatment + performance", []
    for end in (7, 5.5, 5.1):
        rows = data.assign(time=data["rfs_time"].clip(upper=end), event=data["rfs_event"])
        model = fitted(rows, formula)
        found.append(
            [model.cure_fraction_, model.coefficients_["estimate"]["incidence", "treatment"]]
        )
    assert (np.ptp(found, axis=0) < [0.04, 0.1]).all()


def test_a_young_loan_book_goes_on_defaulting():
    held, ratios = 0, []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        time = np.where(rng.random(8000) < 0.15, 14 * rng.weibull(1.4, 8000), np.inf)
        age = rng.uniform(0, 12, 8000)
        book = pd.DataFrame({"time": np.minimum(time, age), "event": time < age})
        model, loans = fitted(book, "1"), book[~book["event"]]
        expected = (1 - model.predict_survival_at(loans, loans["time"] + 12, given="time")).sum()
        ratios.append(expected / ((age < time) & (time < age + 12)).sum())
        lower, upper = cm.intervals(model, loans[:1], "survival", 24, given=12).iloc[0][LIMITS]
        truth = np.divide(*(1 - 0.15 * -np.expm1(-((np.array([24, 12]) / 14) ** 1.4))))
        held += lower < truth < upper < 1
    assert held >= 7 and np.median(ratios) == pytest.approx(1, abs=0.3)


def test_a_family_on_its_boundary_has_usable_life_years(shared):
    rows, counts = (pd.read_csv(shared / f"cetuximab{end}.csv") for end in ("", "_registry"))
    control = rows[rows["treatment"] == "control"]
    peers = cm.LifeTable(cm.datasets.load_us_rates()).match(
        age=57, sex={"male": 0.8, "female": 0.2}, year=2000
    )
    for tail in ("auto", "family"):
        model = cm.CureModel("1", "1", baseline="weibull", tail=tail)
        model.fit(control, time="years", event="died", background=peers, external=counts)
        years = cm.life_years(model, control, horizon=40).estimates.iloc[0]
        assert 5.5 < years["lower"] < years["estimate"] < years["upper"] < 8


def test_young_registry_patients_have_a_usable_lower_limit(shared):
    data = pd.read_csv(shared / "colondc.csv").query("age < 45 and stage == 'Localised'")
    model = cm.CureModel("1", "1", baseline="weibull")
    lower, upper = model.fit(
        data, time="fuyear", event="status", expected_hazard="bhazard"
    ).cure_interval_
    assert 0.4 < lower < 0.7 < upper < 0.8

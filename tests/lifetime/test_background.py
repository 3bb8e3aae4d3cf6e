"""A model that has a life table: its predictions, life lost and life-years."""

import json
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import cumulative_trapezoid, trapezoid
from typer.testing import CliRunner

import curemix as cm
from curemix.cli.app import app
from curemix.models.curves import FittedCurves
from curemix.models.prediction import fitted_of
from curemix.models.uncertainty import Uncertainty, own_uncertainty, uncertainty_by_kind

DEATHS = cm.datasets.load_colon_deaths()
US = cm.LifeTable(cm.datasets.load_us_rates())
TABLE = US.match(age="age", sex="sex", year=1985, unit="years")
OUTCOME = {"time": "years", "event": "died"}
NEW, TIMES = DEATHS[:3], np.array([1.0, 5.0, 30.0])
GRID = np.linspace(0, 40, 8001)


def unfitted(baseline="loglogistic"):
    return cm.CureModel("treatment", "1", baseline=baseline)


@pytest.fixture(scope="module")
def model():
    return unfitted().fit(DEATHS, background=TABLE, **OUTCOME)


@pytest.fixture(scope="module")
def by_column():
    rates = np.diag(TABLE.expected_hazard(DEATHS, DEATHS["years"]))
    return unfitted().fit(DEATHS.assign(rate=rates), expected_hazard="rate", **OUTCOME)


def test_predictions_are_all_cause_unless_relative(model, by_column):
    assert model.log_likelihood_ == pytest.approx(by_column.log_likelihood_)
    relative, alive = by_column.predict_survival(NEW, TIMES), TABLE.expected_survival(NEW, TIMES)
    pd.testing.assert_frame_equal(model.predict_survival(NEW, TIMES, relative=True), relative)
    survival = model.predict_survival(NEW, TIMES)
    assert survival.attrs["quantity"] == "survival"
    assert np.allclose(survival, relative.to_numpy() * alive)
    assert np.allclose(model.predict_survival(NEW, 30, given=5)[30], survival[30] / survival[5])
    assert np.allclose(model.predict_cure(NEW, given=5), by_column.predict_cure(NEW, given=5))
    ends = model.predict_cumulative_hazard(NEW, [7.49, 7.51]).to_numpy()
    assert np.allclose(model.predict_hazard(NEW, 7.5), np.diff(ends) / 0.02, rtol=1e-4)
    area = trapezoid(model.predict_survival(NEW, GRID), GRID)
    assert np.allclose(model.predict_restricted_mean(NEW, 40)[40], area, rtol=1e-5)
    late = model.predict_quantile(NEW, 0.9)[0.9]
    assert np.allclose(model.predict_survival_at(NEW, late), 0.1)
    assert model.predict_survival(NEW.assign(age=np.nan), 1).isna().all(axis=None)


@pytest.mark.parametrize(
    "quantity", ["survival", "hazard", "cumulative_hazard", "restricted_mean", "quantile"]
)
def test_intervals_are_those_of_all_cause_draws(model, quantity):
    at, asked = (0.8, {"q": 0.8}) if quantity == "quantile" else (3, {"times": 3})
    found = cm.intervals(model, NEW, quantity, given=1, **asked)
    draws = cm.draws(model, 120, random_state=0).models
    values = [getattr(one, f"predict_{quantity}")(NEW, at, given=1)[at] for one in draws]
    width = (found["upper"] - found["lower"]).to_numpy()
    limits = np.quantile(values, [0.025, 0.975], axis=0)
    assert (np.abs(found[["lower", "upper"]].to_numpy().T - limits) < 0.25 * width).all()


def test_the_rest_of_the_library_takes_it(model, by_column, tmp_path):
    model.save(tmp_path / "model.curemix")
    again = cm.load(tmp_path / "model.curemix")
    assert again.predict_survival(NEW, TIMES).equals(model.predict_survival(NEW, TIMES))
    assert "matched by age in 'age'" in " ".join(str(again.summary()).split())
    assert np.allclose(cm.intervals(again, NEW), cm.intervals(by_column, NEW))
    assert again.score(DEATHS) == pytest.approx(model.log_likelihood_ / len(DEATHS))
    table = cm.standardise(again, DEATHS, times=30).estimates.set_index("quantity")["estimate"]
    assert table["survival"] == pytest.approx(model.predict_survival(DEATHS, 30)[30].mean())
    relative = cm.standardise(again, DEATHS, times=30, relative=True).estimates
    pd.testing.assert_frame_equal(relative, cm.standardise(by_column, DEATHS, times=30).estimates)
    assert "relative survival" in " ".join(str(cm.diagnose(again, DEATHS)).split())
    models = {name: unfitted(name) for name in ("weibull", "loglogistic")}
    assert len(cm.compare(models, DEATHS, background=TABLE, cv=2, **OUTCOME).table) >= 2
    replicates = cm.bootstrap(again, DEATHS, n=40, random_state=0, n_jobs=1)
    for ask in (
        lambda **how: cm.life_years(again, DEATHS, horizon=40, **how).estimates,
        lambda **how: cm.intervals(again, NEW, "life_lost", 40, **how),
        lambda **how: cm.intervals(again, NEW, "time_to_cure", q=0.8, **how),
    ):
        found, formula = ask(bootstrap=replicates), ask()
        assert np.allclose(found[["lower", "upper"]], formula[["lower", "upper"]], rtol=0.4)


@pytest.mark.parametrize(
    ("baseline", "data", "outcome", "message"),
    [
        ("cox", DEATHS, {}, "'cox' does not take .*background.*baseline='spline'"),
        ("weibull", DEATHS, {"expected_hazard": "age"}, "not both"),
        ("weibull", DEATHS, {"background": US}, r"\.match\("),
        ("weibull", DEATHS.assign(t=DEATHS["years"] * 365), {"time": "t"}, "followed to age"),
        ("weibull", DEATHS.assign(os_months=1.0), {"time": "os_months"}, "is in months"),
        ("weibull", DEATHS.assign(died=DEATHS.index < 5), {}, "expects .* and there are 5"),
    ],
)
def test_a_fit_that_cannot_be_right_is_refused(baseline, data, outcome, message):
    with pytest.raises(cm.InputError, match=message):
        unfitted(baseline).fit(data, **{**OUTCOME, "background": TABLE, **outcome})


def test_life_lost_crude_death_and_time_to_cure_meet_their_definitions(model):
    times = GRID[400:]
    alive = TABLE.expected_survival(NEW, times).to_numpy()
    alive = alive / alive[:, :1]
    relative = model.predict_survival(NEW, times, given=2, relative=True).to_numpy()
    lost = cm.intervals(model, NEW, "life_lost", 40, given=2)["estimate"]
    assert np.allclose(lost, trapezoid(alive * (1 - relative), times), rtol=1e-4)
    crude = cm.intervals(model, NEW, "crude_death", 40, given=[2, 2, 2])["estimate"]
    assert np.allclose(crude, -trapezoid(alive, relative), rtol=1e-4)
    cured = cm.intervals(model, NEW, "time_to_cure", q=0.9)["estimate"].to_numpy()
    assert np.allclose(model.predict_cure(NEW, given=cured), 0.9)
    assert (cm.intervals(model, NEW, "time_to_cure", q=0.1) == 0).all(axis=None)


def test_cure_summaries_of_r(shared):
    cases = json.loads((shared / "reference_extended.json").read_text())
    case = next(one for one in cases if one["id"] == "cuRe_colondc_summaries")
    data, subject, lost = pd.read_csv(shared / "colondc.csv"), case["subject"], case["life_lost"]
    table = cm.LifeTable(shared / "dk_rates.csv").match(
        age="age", sex="sex", year="dx", unit="years"
    )
    model = cm.CureModel("1", "1", baseline="weibull", tail="family")
    model.fit(data, time="fuyear", event="status", expected_hazard="bhazard")
    rows = pd.DataFrame([subject] * 3)
    found = cm.intervals(model, rows, "life_lost", 60, given=lost["given"], background=table)
    assert np.allclose(found["estimate"], lost["estimate"], rtol=0.005)
    assert np.allclose((found["upper"] - found["lower"]) / 3.92, lost["se"], rtol=0.005)
    crude = case["crude_probability_of_disease_death"]
    found = cm.intervals(model, subject, "crude_death", crude["years"], background=table)
    assert np.allclose(found["estimate"], crude["estimate"], rtol=0.005)
    found = cm.intervals(model, subject, "time_to_cure", q=0.95).iloc[0]
    assert np.allclose(found, [case["time_to_cure"][name] for name in found.index], rtol=0.005)

    # R's cuRe looks a rate up by the nearest age, and a life table by completed years.
    model.fit(data, time="fuyear", event="status", background=table)
    assert round(model.cure_fraction_, 3) == 0.435
    assert cm.intervals(model, subject, "life_lost", 60).iloc[0, 0] == pytest.approx(11.79, 1e-3)
    assert cm.intervals(model, subject, "time_to_cure").iloc[0, 0] == pytest.approx(5.48, 2e-3)


@pytest.mark.parametrize(
    ("waning", "cure_time"), [(None, None), ((1, 4), None), ((2, 2), None), ((1, 8), 5), (None, 0)]
)
def test_life_years_are_the_discounted_area_under_the_assumed_hazard(model, waning, cure_time):
    rows, arms = DEATHS[:40], list(DEATHS["treatment"].cat.categories)
    found = cm.life_years(
        model,
        rows,
        "treatment",
        horizon=[10, 40],
        discount=0.035,
        waning=waning,
        cure_time=cure_time,
        trust="all",
    )
    middles = GRID[1:] - 0.0025
    hazards = model.predict_hazard({"treatment": arms}, middles, relative=True).to_numpy()
    if waning:
        hazards = hazards[0] + np.interp(middles, waning, [1, 0]) * (hazards - hazards[0])
    if cure_time is not None:
        hazards = hazards * (middles < cure_time)
    relative = np.exp(-0.005 * np.pad(hazards, [(0, 0), (1, 0)]).cumsum(axis=1))
    alive = TABLE.expected_survival(rows, GRID).mean().to_numpy() * 1.035**-GRID
    areas = cumulative_trapezoid(alive * relative, GRID)[:, [1999, -1]].T
    assert np.allclose(found.estimates["estimate"], areas.ravel(), rtol=1e-4)
    gains = (areas[:, 1:] - areas[:, :1]).ravel()
    assert np.allclose(found.differences["estimate"], gains, atol=5e-4)


def test_life_years_are_years_whatever_the_unit(model):
    table = US.match(age="age", sex="sex", year=1985, unit="months")
    data = DEATHS.assign(months=12 * DEATHS["years"])
    monthly = unfitted().fit(data, time="months", event="died", background=table)
    ours, theirs = (
        cm.life_years(one, data, "treatment", horizon=40 * k, discount=0.03, waning=(5 * k, 10 * k))
        for one, k in ((model, 1), (monthly, 12))
    )
    limits = ["estimate", "lower", "upper"]
    assert np.allclose(ours.differences[limits], theirs.differences[limits], atol=1e-3)


def test_waning_goes_to_the_control_arm_wherever_the_alphabet_puts_it():
    data = DEATHS.assign(arm=np.where(DEATHS["treatment"] == "levamisole+5FU", "chemo", "control"))
    model = cm.CureModel("arm", "1", baseline="weibull").fit(data, background=TABLE, **OUTCOME)
    plain, waned = (
        cm.life_years(model, data, "arm", horizon=40, waning=one).estimates["estimate"]
        for one in (None, (5, 10))
    )
    assert waned[0] == pytest.approx(plain[0])
    assert waned[1] < plain[1]


@dataclass(frozen=True)
class Apart(FittedCurves):
    """A fit for each arm."""

    fits: dict
    cure_fraction_ = np.nan

    @property
    def columns(self):
        return ["treatment"]

    @property
    def members(self):
        return tuple(self.fits.values())

    def evaluate(self, request, quantity, times):
        arms = request.frame[["treatment"]].to_numpy()
        each = [one.evaluate(request, quantity, times) for one in self.members]
        return np.select([arms == arm for arm in self.fits], each)


@dataclass
class DrawnApart(Uncertainty):
    curves: Apart

    def draws(self, n, rng):
        draws = zip(
            *(own_uncertainty(one).draws(200, rng) for one in self.curves.members), strict=True
        )
        return [Apart(dict(zip(self.curves.fits, one, strict=True))) for one in draws]


uncertainty_by_kind.register(Apart, DrawnApart)


def test_life_years_serve_other_curves_such_as_arms_fitted_apart():
    def fit(formula, rows):
        model = cm.CureModel(formula, formula, baseline="weibull", shape=formula)
        return model.fit(rows, background=TABLE, **OUTCOME)

    apart = Apart({arm: fitted_of(fit("1", rows)) for arm, rows in DEATHS.groupby("treatment")})
    found, joint = (
        cm.life_years(one, DEATHS, "treatment", horizon=40, waning=(2, 5), trust="all").differences
        for one in (apart, fit("treatment", DEATHS))
    )
    assert np.allclose(found["estimate"], joint["estimate"], atol=1e-3)
    assert np.allclose(found[["lower", "upper"]], joint[["lower", "upper"]], atol=0.4)


def test_a_lifetime_needs_a_life_table(by_column, model):
    cox = cm.CureModel("treatment", "1").fit(DEATHS, **OUTCOME)
    within = cm.life_years(cox, DEATHS, horizon=5).estimates["estimate"][0]
    assert within == pytest.approx(cox.predict_restricted_mean(DEATHS, 5)[5].mean())
    with pytest.warns(cm.CuremixWarning, match="no life table"):
        cm.life_years(unfitted().fit(DEATHS, **OUTCOME), DEATHS, horizon=50)
    for ask in (cox.predict_survival, lambda rows, times: cm.standardise(cox, rows, times=times)):
        with pytest.warns(cm.CuremixWarning, match="survival to 100 years is overstated"):
            ask(NEW, times=100)
    with pytest.raises(cm.InputError, match="fit the model with background="):
        cm.intervals(cox, NEW, "life_lost", 50)
    with pytest.raises(cm.InputError, match="count twice"):
        cm.life_years(cox, DEATHS, horizon=50, background=TABLE)
    with pytest.raises(cm.InputError, match="no life table"):
        cm.life_years(by_column, DEATHS, horizon=50)
    given = cm.life_years(by_column, DEATHS, horizon=50, background=TABLE).estimates
    pd.testing.assert_frame_equal(given, cm.life_years(model, DEATHS, horizon=50).estimates)
    with pytest.raises(cm.InputError, match=r"3\.5% is 0\.035"):
        cm.life_years(model, DEATHS, horizon=50, discount=3.5)


@pytest.mark.parametrize(
    ("typed", "match"),
    [
        ("--age AGE --sex sex --year dx", {"age": "age", "sex": "sex", "year": "dx"}),
        (
            "--age 60 --sex male=0.5,female=0.5 --year 1985 --smr 1.2",
            {"age": 60, "sex": {"male": 0.5, "female": 0.5}, "year": 1985, "smr": 1.2},
        ),
    ],
)
def test_the_command_fits_and_predicts_with_it(tmp_path, monkeypatch, typed, match):
    monkeypatch.chdir(tmp_path)
    data = DEATHS.assign(days=(DEATHS["years"] * 365.25).round(), dx="1985-07-01")
    data.to_csv("deaths.csv", index=False)
    outcome = "deaths.csv --time days --unit days --event died --baseline weibull --life-table us"
    for line in (
        f"fit {outcome} {typed} -o m.curemix",
        "predict m.curemix deaths.csv --times 9000 -o all.csv",
        "predict m.curemix deaths.csv --times 9000 --relative -o relative.csv",
    ):
        result = CliRunner().invoke(app, line)
        assert result.exit_code == 0, result.output
    model = cm.CureModel("1", "1", baseline="weibull")
    model.fit(data, time="days", event="died", background=US.match(**match, unit="days"))
    found = pd.read_csv("all.csv")["survival_9000"]
    assert np.allclose(found, model.predict_survival(data, 9000)[9000], atol=1e-5)
    assert (pd.read_csv("relative.csv")["relative_survival_9000"] > found).all()


def test_results_past_a_short_follow_up_say_that_they_take_the_tail_as_true(tmp_path):
    cut = DEATHS.assign(died=DEATHS["died"] * (DEATHS["years"] <= 2.5))
    cut["years"] = cut["years"].clip(upper=2.5)
    short = unfitted("weibull").set_params(tail="family").fit(cut, background=TABLE, **OUTCOME)
    said = "not identified.*after 2.5 years take this model's tail as true"
    with pytest.warns(cm.CuremixWarning, match=said):
        assert "far too narrow" in cm.life_years(short, cut, horizon=50).notes[-1]
    asked = {"survival": 20, "life_lost": 50, "time_to_cure": None, "quantile": None}
    for quantity, times in asked.items():
        with pytest.warns(cm.CuremixWarning, match=said):
            cm.intervals(short, NEW, quantity, times)
    assert "far too narrow" in " ".join(cm.standardise(short, cut, times=20).notes)
    cm.export(short, tmp_path / "short.xlsx", cut, cycle=10, draws=0)
    guide = pd.read_excel(tmp_path / "short.xlsx", index_col=0, engine="openpyxl")
    assert "far too narrow" in guide.loc["Tail"].item()

    relapses = cm.datasets.load_colon()
    mature = (
        unfitted("weibull").set_params(tail="family").fit(relapses, time="years", event="relapse")
    )
    with warnings.catch_warnings(action="error"):
        cm.intervals(short, NEW, "survival", 2.5)
        cm.life_years(short, cut, horizon=50, cure_time=2.3)
        cm.intervals(mature, relapses[:1], "survival", 20)


def test_a_horizon_in_years_for_times_in_months_is_queried():
    rows = DEATHS.assign(months=12 * DEATHS["years"])
    table = US.match(age="age", sex="sex", year=1985, unit="months")
    fitted = unfitted().fit(rows, time="months", event="died", background=table)
    with pytest.warns(cm.CuremixWarning, match="first 4.17 years. For 50 years, give 600"):
        cm.life_years(fitted, rows, horizon=50)
    with pytest.warns(cm.CuremixWarning, match="For 60 years, give 720"):
        cm.intervals(fitted, NEW, "life_lost", 60)

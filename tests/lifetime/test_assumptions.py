"""The control arm, waning, a cure time and the horizon: nothing is guessed or overruled."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import curemix as cm
from curemix.cli.app import app
from curemix.inference.means import control_first
from curemix.validation import candidates
from curemix.workflows import extrapolate as extrapolation

DEATHS = cm.datasets.load_colon_deaths().query("treatment != 'levamisole'")
US = cm.LifeTable(cm.datasets.load_us_rates())
TABLE = US.match(age=60, sex={"male": 1}, year=1985, unit="months")
OUTCOME = {"time": "months", "event": "died", "background": TABLE}
LINE = "extrapolate trial.csv --time months --event died --treatment arm --jobs 1"
LINE += " --life-table us --age 60 --sex male --year 1985"


def arms(treated="cetuximab", control="control"):
    arm = np.where(DEATHS["treatment"] == "observation", control, treated)
    return pd.DataFrame({"arm": arm, "months": 12 * DEATHS["years"], "died": DEATHS["died"]})


def fit(rows):
    return cm.CureModel("arm", "1", baseline="weibull", tail="family").fit(rows, **OUTCOME)


TRIAL = arms()


@pytest.fixture(scope="module")
def model():
    return fit(TRIAL)


@pytest.fixture(autouse=True)
def one_family(monkeypatch):
    monkeypatch.setattr(candidates, "STANDARD_FAMILIES", ("weibull",))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Gives a command's exit code and its messages."""
    monkeypatch.chdir(tmp_path)
    TRIAL.to_csv("trial.csv", index=False)

    def invoke(line):
        result = CliRunner().invoke(app, line, catch_exceptions=False)
        return result.exit_code, " ".join(result.stderr.split())

    return invoke


@pytest.mark.parametrize(
    ("treated", "control"),
    [
        ("cetuximab", "control"),
        ("tight control", "usual care"),
        ("A_drug", "B_control"),
        ("Pembrolizumab+SoC", "Placebo+SoC"),
        ("Drug + SoC", "SoC"),
        ("Control-IQ", "Standard of care"),
        ("high dose", "standard dose"),
        ("azacitidine", "Best Supportive Care"),
    ],
)
def test_the_control_arm_is_the_one_called_that_and_nothing_else(treated, control):
    assert control_first([treated, control], None, "arm")[0] == control
    assert control_first([treated, control], treated, "arm")[0] == treated


@pytest.mark.parametrize("kind", ["str", "category"])
def test_every_contrast_has_the_same_reference(model, kind):
    rows = TRIAL.astype({"arm": kind})
    found = cm.analyze(rows, **OUTCOME, treatment="arm", baseline="weibull", learners=[], cv=2)
    contrasts = [
        found.contrast,
        cm.standardise(model, rows, "arm"),
        cm.life_years(model, rows, "arm", horizon=600),
    ]
    for one in contrasts:
        assert one.reference == "control"
        assert one.differences["estimate"][0] > 0
    assert found.coefficients["estimate"]["incidence"].iloc[1] < 0
    assert cm.extrapolate(rows, **OUTCOME, treatment="arm").arms[0] == "control"


def test_the_first_of_the_values_given_is_the_reference_but_is_not_waned_to(model):
    values = ["cetuximab", "control"]
    assert cm.standardise(model, TRIAL, "arm", values=values).reference == "cetuximab"
    waned = partial(cm.life_years, model, TRIAL, "arm", horizon=600, waning=(60, 120))
    gains = [waned(values=order).differences["estimate"].item() for order in (values, None)]
    assert gains[0] == pytest.approx(-gains[1])


@pytest.mark.parametrize(
    ("treated", "control"), [("tight control", "conventional"), ("placebo", "control"), (0, 1)]
)
def test_waning_never_guesses(model, treated, control):
    rows, asked = arms(treated, control), {"horizon": 600, "waning": (60, 120)}
    for ask in (
        lambda: cm.life_years(fit(rows), rows, "arm", **asked),
        lambda: cm.extrapolate(rows, **OUTCOME, treatment="arm", **asked),
        lambda: cm.plot.hazard_ratio(fit(rows), rows, "arm", waning=(60, 120)),
    ):
        with pytest.raises(cm.InputError, match=r"Say which value .* with reference="):
            ask()
    told = cm.life_years(fit(rows), rows, "arm", **asked, reference=control)
    named = cm.life_years(model, TRIAL, "arm", **asked)
    assert told.estimates["estimate"].to_numpy() == pytest.approx(named.estimates["estimate"], 1e-4)


@pytest.mark.parametrize(
    ("name", "slip", "meant"), [("cure_time", 5, 120), ("waning", (5, 10), (60, 120))]
)
def test_an_assumption_overrules_the_trial_only_if_asked(model, run, name, slip, meant):
    def years(**asked):
        return cm.life_years(model, TRIAL, "arm", horizon=600, **asked)

    with pytest.raises(cm.InputError, match=f"{name}= from 5 months.*fit to the.*trust='{name}'"):
        years(**{name: slip})
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", "The cure fraction is not identified")
        assert years(**{name: slip}, trust=name).differences["estimate"][0] < 1
        assert years(**{name: meant}).differences["estimate"][0] > 1
    line = f"{LINE} --{name.replace('_', '-')} {','.join(map(str, np.ravel(slip)))}"
    code, said = run(line)
    assert code == 2
    assert run(f"{line} {said[said.index('--trust') : -1]}")[0] == 0


def test_waning_that_raises_the_gain_says_so():
    """The drug only delays deaths, so its hazard starts below the control's and ends above it."""
    rng, arm = np.random.default_rng(0), np.tile(["control", "drug"], 500)
    death = np.where(arm == "drug", 50 * rng.weibull(2.5, 1000), 30 * rng.weibull(0.9, 1000))
    rows = pd.DataFrame({"arm": arm, "months": np.minimum(death, 48), "died": death < 48})
    said = r"Waning raises the life-years gained where arm is drug, from {:.2f} to {:.2f}"
    with pytest.warns(cm.CuremixWarning, match="hazards cross"):
        found = cm.extrapolate(rows, **OUTCOME, treatment="arm", waning=(48, 60))
    gains = found.scenarios["estimate"].xs("difference", level="quantity").droplevel("arm")
    assert said.format(gains["without waning"], gains["in all"]) in found
    with pytest.warns(cm.CuremixWarning, match="hazards cross"):
        cm.life_years(found.average, rows, "arm", horizon=600, waning=(48, 60))


def test_a_horizon_is_right_up_to_its_limit_and_refused_beyond(model):
    near, far = cm.life_years(model, TRIAL, horizon=[1200, 12_000]).estimates["estimate"]
    assert far == pytest.approx(near, rel=1e-4)
    for ask in (
        lambda: cm.life_years(model, TRIAL, horizon=1e9),
        lambda: cm.extrapolate(TRIAL, **OUTCOME, horizon=1e9),
    ):
        with pytest.raises(cm.InputError, match="at most 12,000, which is 1,000 years"):
            ask()
    plain = cm.CureModel("1", "1").fit(TRIAL, time="months", event="died")
    with pytest.raises(cm.InputError, match="1,000 times the follow-up"):
        cm.life_years(plain, TRIAL, horizon=1e9)


@pytest.mark.parametrize("quantity", ["life_years", "life_lost", "crude_death", "restricted_mean"])
def test_every_integral_has_that_limit(model, quantity):
    with pytest.raises(cm.InputError, match="at most 12,000"):
        cm.intervals(model, TRIAL[:1], quantity, 1e9)
    with pytest.raises(cm.InputError, match="at most 12,000"):
        cm.standardise(model, TRIAL, times=1e9, quantity=quantity)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"covariates": ["age"]}, "no column 'age'"),
        ({"frame": TRIAL}, "no argument 'frame'"),
        ({"baseline": "weibull"}, "takes no baseline="),
        ({"choose": []}, "choose= is empty"),
    ],
)
def test_extrapolate_drops_no_argument(option, message):
    with pytest.raises(cm.InputError, match=message):
        cm.extrapolate(TRIAL, **OUTCOME, **option)


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        (f"{LINE} --draws 10", 2, "are for --workbook"),
        (f"{LINE} --waning ''", 2, "--waning takes numbers"),
        ("extrapolate trial.csv --at-risk trial.csv --rows r.csv --waning 5", 2, "a life table"),
    ],
)
def test_the_command_drops_no_option(run, line, code, message):
    found, said = run(line)
    assert found == code
    assert message in said


def test_rounding_reaches_the_standard_models(run, monkeypatch):
    def refuse(*_, rounding, **outcome):
        raise cm.InputError(f"Rounded {rounding}.")

    monkeypatch.setattr(extrapolation, "standard_models", refuse)
    assert "Rounded up." in run(f"{LINE} --rounding up")[1]

import html
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import curemix as cm
from curemix.models.fit import fit_model
from curemix.report.page import render
from curemix.validation import candidates

OTHER, SCRIPT = 0.05, "<script>=1+1</script>"
RATES = pd.DataFrame({"age": range(110), "hazard": OTHER})
TABLE = cm.LifeTable(RATES).match(age=20)
JOB = {"time": "years", "event": "died", "treatment": "arm", "background": TABLE}
LINE = "extrapolate trial.csv --event died --treatment arm --life-table rates.csv --age 20"


@pytest.fixture(scope="module", autouse=True)
def two_families():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(candidates, "STANDARD_FAMILIES", ("exponential", "weibull"))
        yield


@pytest.fixture(scope="module")
def trial():
    """30% are cured under placebo, and 50% under the drug. The rest die of it at a rate of 1."""
    rng, arm = np.random.default_rng(0), np.tile(["placebo", SCRIPT], 1000)
    cured = rng.random(2000) < np.where(arm == "placebo", 0.3, 0.5)
    death = rng.exponential(1 / (OTHER + ~cured))
    return pd.DataFrame({"arm": arm, "years": np.minimum(death, 10), "died": death < 10})


@pytest.fixture(scope="module")
def found(trial):
    return cm.extrapolate(trial, **JOB)


@pytest.fixture
def files(trial, tmp_path):
    trial.assign(t=12 * trial["years"]).to_csv(tmp_path / "trial.csv", index=False)
    RATES.to_csv(tmp_path / "rates.csv", index=False)


def test_life_years_and_survival_hold_the_truth(found):
    assert (found.arms, found.horizon) == (["placebo", SCRIPT], 125)
    for discounted, rate in ((True, OTHER + np.log(1.035)), (False, OTHER)):
        truth = [cure / rate + (1 - cure) / (1 + rate) for cure in (0.3, 0.5)]
        table = found.life_years.loc[discounted]
        # Binomial error in who is alive at ten years gives the difference a width of 0.1 / rate.
        assert (table["upper"] - table["lower"] < 0.11 / rate).all()
        assert (table["lower"] < [*truth, np.diff(truth)[0]]).all()
        assert (table["upper"] > [*truth, np.diff(truth)[0]]).all()
    alive = found.survival.loc[20, "estimate"].to_numpy()
    assert alive == pytest.approx(np.exp(-20 * OTHER) * np.array([0.3, 0.5]), rel=0.08)
    assert found.cure["identified"].all()


def test_the_figures_are_those_of_life_years_under_the_same_assumptions(trial):
    asked = {"horizon": 100, "waning": (2, 4), "cure_time": 3, "discount": 0.02, "trust": "all"}
    found = cm.extrapolate(trial, **JOB, **asked, choose=["weibull", "weibull, cure"])
    assert set(found.models) == {"weibull", "weibull, cure"}
    pairs = [
        (found.scenarios.loc["in all"], found.average, {}),
        (found.scenarios.loc["without waning"], found.average, {"waning": None}),
        (found.scenarios.loc["without the cure time"], found.average, {"cure_time": None}),
        (found.scenarios.loc["during follow-up"], found.average, {"horizon": 10}),
        (
            found.by_model.loc["weibull, cure"].loc[False],
            found.models["weibull, cure"],
            {"discount": 0},
        ),
    ]
    for table, model, change in pairs:
        own = cm.life_years(model, trial, "arm", reference="placebo", **asked | change)
        expected = pd.concat([own.estimates, own.differences])[list(table)]
        assert table.to_numpy() == pytest.approx(expected.to_numpy(), abs=2e-3)
    later = found.survival["estimate"].unstack()
    assert (later.loc[20] / later.loc[5]).to_numpy() == pytest.approx(np.exp(-15 * OTHER))
    assert "From 2 years to 4 years, each arm's hazard moves to that of placebo" in found


def test_a_model_that_did_not_converge_says_so_wherever_it_is_shown(trial, monkeypatch):
    def fit(options, sample, real=fit_model, **reading):
        one = real(options, sample, **reading)
        lost = one.baseline.name == "weibull" and one.has_cure
        return replace(one, fit=replace(one.fit, converged=False)) if lost else one

    monkeypatch.setattr(candidates, "fit_model", fit)
    with pytest.warns(cm.CuremixWarning, match="'weibull, cure' did not converge"):
        found = cm.extrapolate(trial, **JOB | {"treatment": None})
    page = html.unescape(render(found))
    assert page.count("weibull, cure (not converged)") == 1
    assert page.count("weibull, cure") == 2
    assert "1 more did not" in page
    assert "could not be drawn" not in page


def test_the_command_gives_the_same_answer_in_months_and_writes_it_all(run, files, found):
    outputs = "-o r.html --workbook w.xlsx --draws 20 --cycle 60 --save m.curemix --json r.json"
    result = run(f"{LINE} --time t --unit months --jobs 1 {outputs}")
    assert len(result.stdout.splitlines()) < 25
    assert "1,500 months (125 years)" in result.stdout
    answer = pd.DataFrame(json.loads(Path("r.json").read_bytes())["life_years"])
    assert answer["estimate"].to_numpy() == pytest.approx(found.life_years["estimate"], rel=1e-3)
    page = Path("r.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert page.index(f"{answer['estimate'][2]:.2f}") < page.index("<svg")
    assert page.count("<figure") == 10
    assert "could not be drawn" not in page
    assert "Time (months)" in page
    assert "Weights" in openpyxl.load_workbook("w.xlsx", read_only=True).sheetnames
    saved = cm.load("m.curemix").predict_survival({"arm": found.arms}, 240)[240]
    assert saved.to_numpy() == pytest.approx(found.survival.loc[20, "estimate"], rel=1e-3)


def test_a_digitised_curve_gives_its_rows_and_the_trials_answer(run, files, trial, found):
    points, counts = [], []
    for code, arm in enumerate(found.arms):
        years = trial.loc[trial["arm"] == arm, "years"].to_numpy()
        at = np.linspace(0, 1, 150) ** 2 * 9.99
        alive = 100 * (years > at[:, None]).mean(axis=1)
        points.append(pd.DataFrame({"group": code, "years": at, "survival": alive}))
        counts += [{"group": code, "years": t, "at_risk": (years > t).sum()} for t in range(10)]
    pd.concat(points).to_csv("curve.csv", index=False)
    pd.DataFrame(counts).rename(columns=str.upper).to_csv("risk.csv", index=False)
    deaths = trial.groupby("arm")["died"].sum()[found.arms].tolist()
    line = f"extrapolate curve.csv --at-risk risk.csv --events 0={deaths[0]},1={deaths[1]}"
    assert "Rows rebuilt" in run(f"{line} --rows rows.csv").stdout
    assert pd.read_csv("rows.csv").groupby("group")["event"].sum().tolist() == deaths
    result = run(f"{line} --life-table rates.csv --age 20 --reference 0 --jobs 1 --json")
    answer = pd.DataFrame(json.loads(result.stdout)["life_years"])
    assert answer["estimate"].to_numpy() == pytest.approx(found.life_years["estimate"], rel=0.03)


def test_external_counts_are_stated_and_a_conflict_is_a_warning(trial):
    counts = {"start": [10, 20], "stop": [20, 30], "at_risk": 1000, "survivors": 950}
    with pytest.warns(cm.CuremixWarning, match="fits the external counts badly"):
        found = cm.extrapolate(trial, **JOB, external=pd.DataFrame(counts).assign(arm="placebo"))
    assert f"up to 30 years, but there are none for {SCRIPT}" in found


def test_one_weighted_arm_with_a_short_horizon_warns_and_has_a_workbook(trial, tmp_path):
    with pytest.warns(cm.CuremixWarning, match="still alive at the horizon of 15 years"):
        found = cm.extrapolate(
            trial.assign(n=2), **JOB | {"treatment": None}, weights="n", horizon=15
        )
    found.export(tmp_path / "one.xlsx", draws=2, cycle=5)
    assert "4,000 subjects" in found


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("extrapolate trial.csv --time years --event died", "needs a life table"),
        (f"{LINE} --time t", "unit of column 't'"),
        (f"{LINE} --time years --discount 3.5", "3.5% is 0.035"),
        (f"{LINE} --time years --reference plasebo", "Did you mean 'placebo'"),
        (f"{LINE} --time years --waning 9,5", "when the effect starts to fade"),
        (f"{LINE} --time years --events 100", "with --at-risk"),
        (f"{LINE} --time years --workbook w.xls", "xlsx"),
        (f"{LINE} --time years --json rates.csv", "rates.csv"),
    ],
)
def test_a_mistake_is_named(run, files, line, message):
    assert message in run(line, 2).stderr


def test_a_stray_label_is_not_taken_for_an_arm(trial):
    rows = trial.assign(arm=["placebo?", *trial["arm"][1:]])
    with pytest.raises(cm.InputError, match=r"is 'placebo\?' for only 1 patient"):
        cm.extrapolate(rows, **JOB)


def test_python_too_needs_a_life_table(trial):
    with pytest.raises(cm.InputError, match="needs a life table"):
        cm.extrapolate(trial, time="years", event="died")


def test_an_arm_with_no_excess_deaths_is_not_given_a_sure_lifetime(trial):
    spared = pd.DataFrame({"arm": "new", "years": [2.0] * 12, "died": False})
    with pytest.raises(cm.InputError, match="arm is new, there are no more deaths than the life"):
        cm.extrapolate(pd.concat([trial[:200], spared], ignore_index=True), **JOB)


def test_an_ill_determined_tail_takes_nothing_from_what_was_observed():
    death = np.random.default_rng(3).weibull(1.3, 200) * 1.2
    rows = pd.DataFrame({"years": np.minimum(death, 2), "died": death < 2})
    found = cm.extrapolate(rows, **JOB | {"treatment": None})
    assert 0 < found.table.loc["weibull, cure", "cure_fraction"] < 0.05
    assert (found.survival["upper"][2:] < (death > 2).mean() + 0.07).all()
    least = found.scenarios.loc["during follow-up", "lower"].item()
    assert least == pytest.approx(rows["years"].mean() - 0.11, abs=0.03)
    assert found.by_model["lower"].min() > least - 0.05
    alone = cm.life_years(found.models["weibull, cure"], rows, horizon=100).estimates
    assert alone["lower"].item() > least - 0.05


def test_each_models_life_years_are_its_own_among_many_ages(trial):
    rates = cm.LifeTable(RATES.assign(hazard=OTHER * 1.05 ** (RATES["age"] - 50.0)))
    rows = trial.assign(age=np.random.default_rng(1).uniform(30, 60, len(trial)))
    found = cm.extrapolate(rows, **JOB | {"background": rates.match(age="age")})
    for name in ("weibull", "weibull, cure, apart"):
        own = cm.life_years(
            found.models[name], rows, "arm", horizon=found.horizon, reference="placebo"
        )
        expected = pd.concat([own.estimates, own.differences])[["estimate", "lower", "upper"]]
        assert found.by_model.loc[name].loc[False].to_numpy() == pytest.approx(
            expected.to_numpy(), abs=0.01
        )


def test_a_cohort_of_one_sex_needs_no_shares(run, files):
    line = "extrapolate trial.csv --time years --event died --life-table us --age 20 --year 2000"
    assert "100% female" in " ".join(run(f"{line} --sex female --full").stdout.split())

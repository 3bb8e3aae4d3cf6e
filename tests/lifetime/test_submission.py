"""`extrapolate` with two endpoints, scenarios, comparators, covariates, weights and priors."""

import html
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from typer.testing import CliRunner

import curemix as cm
from curemix.cli.app import app
from curemix.report.page import render

OTHER = 0.05
RATES = pd.DataFrame({"age": range(110), "hazard": OTHER})
TABLE = cm.LifeTable(RATES).match(age=20, unit="years")
DEATHS = {"time": "years", "event": "died", "background": TABLE}
JOB = DEATHS | {"treatment": "arm", "discount": 0, "choose": "exponential, cure"}
BOTH = JOB | {"progression": ("pfs", "ended")}
UTILITIES = {"progression_free": 0.8, "progressed": 0.5}
CURED = np.array([0.3, 0.5])

pytestmark = pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")


@pytest.fixture(scope="module")
def trial():
    """The uncured progress at a rate of 2. Their deaths from it are exponential, at a rate of 1."""
    rng, n = np.random.default_rng(0), 1000
    drug = np.arange(n) % 2
    cured, other = rng.random(n) < CURED[drug], rng.exponential(1 / OTHER, n)
    death = np.where(cured, np.inf, rng.exponential(size=n))
    progression = np.minimum(death, np.where(cured, np.inf, rng.exponential(size=n)))
    years, pfs = np.minimum([death, progression], other)
    rows = {"arm": np.where(drug, "drug", "placebo"), "old": rng.integers(2, size=n)}
    rows |= {"years": years.clip(max=10), "died": years < 10}
    return pd.DataFrame(rows | {"pfs": pfs.clip(max=10), "ended": pfs < 10})


def holds(table, truth):
    return ((table["lower"] < truth) & (truth < table["upper"])).all()


def test_states_qalys_scenarios_and_a_comparator_hold_the_truth(trial):
    ratios = {name: {"B": (2, 1.5, 8 / 3)} for name in ("overall", "progression_free")}
    scenarios = {"older": {"smr": 1.2}, "well": {"utilities": dict.fromkeys(UTILITIES, 1)}}
    asked = {"utilities": UTILITIES, "hazard_ratios": ratios, "scenarios": scenarios}
    found = cm.extrapolate(trial, **BOTH, **asked)
    free, alive = (CURED / OTHER + (1 - CURED) / (rate + OTHER) for rate in (2, 1))
    table = found.life_years.loc[False].drop("B", level="arm")
    assert holds(table.loc["progression_free"], free)
    assert holds(table.loc["progressed"], alive - free)
    assert holds(table.loc["qalys_difference"], np.diff(0.3 * free + 0.5 * alive)[0])

    each = found.scenarios["estimate"].sort_index()
    assert each["well", "qalys"].tolist() == pytest.approx(each["in all", "life_years"].tolist())
    older = cm.CureModel("arm", "arm", baseline="exponential", tail="family")
    older.fit(trial, **DEATHS | {"background": cm.LifeTable(RATES).match(age=20, smr=1.2)})
    own = cm.life_years(older, trial, "arm", horizon=found.horizon).differences["estimate"]
    assert each["older", "difference", "drug"] == pytest.approx(own.item(), rel=1e-4)
    gap = each["in all", "qalys", "drug"] - each["in all", "qalys", "B"]
    assert found.comparisons["estimate"]["B", "qalys_difference", "drug"] == pytest.approx(gap)
    survival = found.progression.survival["estimate"][2] / np.exp(-2 * OTHER)
    assert survival["B"] == pytest.approx(survival["placebo"] ** 2)


def test_the_report_says_where_the_cap_binds(trial):
    choose = {"overall": "exponential", "progression_free": "exponential, cure"}
    with pytest.warns(cm.CuremixWarning, match="so it is capped"):
        found = cm.extrapolate(trial, **BOTH | {"choose": choose, "treatment": None})
    times = np.arange(1, 200) / 10
    free, alive = (one.average.predict_survival(trial[:1], times) for one in found.endpoints[::-1])
    crossing = times[(free > alive).to_numpy().argmax()]
    page = html.unescape(render(found))
    said = page.split("would exceed overall survival from about ")[1].split()[0]
    assert float(said) == pytest.approx(crossing, abs=0.6)
    assert found.life_years["lower"].min() >= 0
    assert "Progression-free, uncapped" in page
    assert "At risk" in page
    assert "could not be drawn" not in page


def test_rows_that_cannot_be_paired_take_a_stated_correlation(trial):
    free = trial[["arm", "pfs", "ended"]].set_axis(["arm", "years", "died"], axis=1)[:-10]
    with pytest.raises(cm.InputError, match="give correlation="):
        cm.extrapolate(trial, **JOB, progression=free)
    scenarios = {"unrelated": {"correlation": 0}}
    found = cm.extrapolate(
        trial, **JOB, progression=free, correlation=0.9, utilities=UTILITIES, scenarios=scenarios
    )
    widths = found.scenarios.eval("upper - lower").xs("qalys_difference", level="quantity")
    assert widths["in all"].item() > 1.15 * widths["unrelated"].item()
    assert "correlation of 0.9" in found


@pytest.mark.parametrize(
    "columns", [{"time": "pfs", "event": "ended"}, {"progression": ("pfs", "ended")}]
)
def test_a_progression_endpoint_is_not_called_alive(trial, columns):
    found = cm.extrapolate(trial, **JOB | {"time": None, "event": None} | columns)
    assert "alive" not in str(found)
    assert "Progression-free years over" in found


def test_a_column_of_mortality_ratios_is_like_the_number(trial):
    tables = (cm.LifeTable(RATES).match(age=20, unit="years", smr=one) for one in ("ratio", 1.2))
    rows = trial[:200].assign(ratio=1.2)
    column, number = (cm.extrapolate(rows, **JOB | {"background": one}) for one in tables)
    pd.testing.assert_frame_equal(column.life_years, number.life_years)


def test_each_arm_has_its_own_family_and_its_own_criteria(trial):
    choose = {"placebo": "weibull", "drug": "exponential, non-mixture"}
    found = cm.extrapolate(trial, **JOB | {"choose": choose, "covariates": ["old"]})
    for arm, baseline, structure in [
        ("placebo", "weibull", "none"),
        ("drug", "exponential", "promotion"),
    ]:
        incidence, rows = "1" if structure == "none" else "old", trial[trial["arm"] == arm]
        own = cm.CureModel(incidence, "old", baseline=baseline, structure=structure, tail="family")
        row = found.by_arm.loc[arm].iloc[1]
        survival = own.fit(rows, **DEATHS).predict_survival(trial, [5, row["median"]]).mean()
        assert [row["aic"], row["bic"]] == pytest.approx([own.aic_, own.bic_])
        assert survival.tolist() == pytest.approx([row[5], 0.5], abs=5e-4)


def test_a_cure_fraction_is_fixed_or_has_a_prior_in_each_arm(trial):
    priors = {"placebo": 0.2, "drug": stats.beta(6000, 4000)}
    found = cm.extrapolate(trial, **JOB, cure_prior=priors)
    cures = found.model.predict_cure({"arm": list(priors)})
    assert cures.tolist() == pytest.approx([0.2, 0.6], abs=0.01)
    assert found.table["k"].item() == 3


def test_matching_weights_give_the_weighted_population_whatever_their_scale(trial):
    rows, job = trial.assign(w=1 + 3 * trial["old"]), BOTH | {"covariates": "old"}
    job["choose"] = ["exponential, cure", "weibull, cure"]
    found, scaled, repeated = (
        cm.extrapolate(rows, **job, **weights)
        for weights in (
            {"sampling_weights": "w"},
            {"sampling_weights": rows["w"].to_numpy() / 50},
            {"weights": "w"},
        )
    )
    assert scaled.by_model.to_numpy() == pytest.approx(found.by_model.to_numpy(), rel=1e-3)
    assert scaled.average.weights.tolist() == pytest.approx(found.average.weights.tolist())
    own, other = (one.by_model.loc["exponential, cure"] for one in (found, repeated))
    assert own["estimate"].tolist() == pytest.approx(other["estimate"].tolist(), rel=1e-4)
    # The variance is Σw² / Σw times that of so many real patients.
    widths = own.eval("upper - lower") / other.eval("upper - lower")
    assert widths.tolist() == pytest.approx([np.sqrt(8.5 / 2.5)] * 3, rel=0.1)


def test_the_test_of_proportional_hazards_is_the_partial_likelihoods_score_test(trial):
    rows = trial[:150]
    time, drug, died = rows["years"].to_numpy(), rows["arm"].eq("drug").to_numpy(), rows["died"]
    clock = (time < time[died, None]).mean(axis=1)  # nobody is censored before the end

    def likelihood(level, slope):
        logs = (level + slope * clock)[:, None]
        at_risk = (time >= time[died, None]) * np.exp(logs * drug)
        return logs[:, 0] @ drug[died] - np.log(at_risk.sum(axis=1)).sum()

    best = [optimize.minimize_scalar(lambda level: -likelihood(level, 0)).x, 0]

    def score(at):
        return optimize.approx_fprime(at, lambda one: likelihood(*one), 1e-5)

    information = -optimize.approx_fprime(best, score, 1e-3)
    statistic = score(best) @ np.linalg.solve(information, score(best))
    found = cm.extrapolate(rows, **JOB).proportional_hazards
    assert found["statistic"] == pytest.approx(statistic, rel=0.01)


def test_the_command_states_both_endpoints_and_writes_what_it_reports(trial, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trial.to_csv("trial.csv", index=False)
    RATES.to_csv("rates.csv", index=False)
    line = (
        "extrapolate trial.csv --time years --event died --treatment arm --life-table rates.csv "
        "--age 20 --progression pfs,ended --utilities progression_free=0.8,progressed=0.5 "
        "--choose 'exponential, cure' --cure-time overall=drug=8 --discount 0 "
        "--scenario 'short: --horizon 5' --json r.json --save m.curemix "
        "--workbook w.xlsx --draws 0"
    )
    assert CliRunner().invoke(app, line, catch_exceptions=False).exit_code == 0
    table = pd.DataFrame(json.loads(Path("r.json").read_bytes())["scenarios"])
    saved = cm.load("m.curemix")
    assert "After 8 years, nobody given drug" in str(saved.summary())
    for name, horizon in {"in all": 125, "short": 5}.items():
        own = cm.life_years(saved, trial, "arm", horizon=horizon, utilities=UTILITIES).estimates
        said = table.loc[table["scenario"] == name, "estimate"][: len(own)]
        assert said.tolist() == pytest.approx(own["estimate"].tolist())
    sheet = pd.read_excel("w.xlsx", "Results", engine="calamine").select_dtypes("number")
    for value in table.loc[table["scenario"] == "in all", "estimate"]:
        assert np.isclose(sheet, value, atol=2e-3).any()
    refused = CliRunner().invoke(app, f"{line} --scenario 'other: --time pfs'")
    assert "--scenario takes a name, a colon" in refused.stderr


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"hazard_ratios": {"B": 1.2}}, "for each endpoint"),
        ({"waning": {"overall": (5, 9), "pfs": (5, 9)}}, "no endpoint 'pfs'"),
        ({"scenarios": {"a": {"wanning": (5, 9)}}}, "Did you mean 'waning'"),
        ({"scenarios": {"a": {"horizon": None}}}, "In the scenario 'a': horizon"),
        ({"progression": None, "hazard_ratios": [1.2]}, "a name for each comparator"),
        ({"choose": {"drug": "weibull"}}, "a model for each arm"),
        ({"choose": "weibull", "cure_prior": {"drug": 0.5}}, "no cure fraction"),
        ({"progression": None, "correlation": 0.5}, "progression= too"),
        ({"time": "pfs", "progression": ("years", "died")}, "progression-free after death"),
    ],
)
def test_a_mistake_is_named(trial, asked, message):
    with pytest.raises(cm.InputError, match=message):
        cm.extrapolate(trial[:200], **BOTH | asked)

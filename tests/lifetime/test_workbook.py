"""The workbook, read as tables and recalculated by LibreOffice."""

import shutil
import subprocess
import warnings
from functools import cache, partial

import numpy as np
import openpyxl
import pandas as pd
import pytest

import curemix as cm
from curemix.families import LogNormal, Weibull

pytestmark = pytest.mark.filterwarnings("ignore:The default load_merged_cells")
needs_calc = pytest.mark.skipif(not shutil.which("localc"), reason="LibreOffice is not installed")

TRIAL = cm.datasets.load_colon()
OUTCOME = {"time": "years", "event": "relapse"}
ROWS = TRIAL.drop_duplicates("treatment")[:2].set_axis(["one", "other"])
MATCH = partial(cm.LifeTable(cm.datasets.load_us_rates()).match, age="age", sex="sex", year=1985)
DEATHS = {
    "data": cm.datasets.load_colon_deaths(),
    "outcome": {"time": "years", "event": "died", "background": MATCH(smr=1.2)},
}


def fit(baseline, formula="treatment", data=TRIAL, outcome=OUTCOME, **options):
    with warnings.catch_warnings(action="ignore"):
        return cm.CureModel(formula, formula, baseline=baseline, **options).fit(data, **outcome)


@cache
def weibull():
    return fit("weibull")


def with_last(model, value):
    """The model with its last parameter at a value that these rows would not give."""
    fitted, shift = model._fitted, np.zeros(len(model.parameters_))
    shift[-1] = value - model.parameters_.iloc[-1]
    return model.of(fitted.with_curves(fitted.curves.moved(shift)))


def read(path):
    return pd.read_excel(path, sheet_name=None, engine="calamine")


def every_kind():
    names = ("exponential", "weibull", "lognormal", "loglogistic", "gamma", "gengamma", "gompertz")
    names += ("spline-hazard-3", "spline-odds-2", "spline-normal-1")
    models = {name: fit(name, structure="none") for name in names}
    models |= {f"Q {q}": with_last(models["gengamma"], q) for q in (-40, -0.0049, 0, 0.0051, 2, 40)}
    models |= {f"shape {s}": with_last(models["gompertz"], s) for s in (-1, 0, 30)}
    instant = TRIAL.assign(years=TRIAL["years"].mask((TRIAL.index % 9 == 0) & TRIAL["relapse"], 0))
    return models | {
        "logit": fit("gompertz", "treatment * age"),
        "probit": fit("spline", shape="age", learner="probit"),
        "cloglog": fit("gamma", shape="treatment", learner="cloglog", structure="promotion"),
        "between": fit("lognormal", structure=cm.Transformation(0.3)),
        "instant": fit("weibull", data=instant),
        "life table": fit("loglogistic", **DEATHS),
    }


def assert_survival(sheets, models):
    table = sheets["Survival"]
    for name, model in models.items():
        wanted = model.predict_survival(ROWS, table["time (years)"]).to_numpy().T
        found = table[[f"{name}: {row}" for row in ROWS.index]].to_numpy(float)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-6, err_msg=name)


def recalculated(path, *changes):
    """The sheets after each set of changes to the inputs, by label; or to a cell, by address."""
    names = [f"{k}.xlsx" for k in range(len(changes))]
    # openpyxl saves formulas without their stored results, so LibreOffice has to work them out.
    book = openpyxl.load_workbook(path)
    inputs = {label.value: cell for label, cell, *_ in book["Inputs"]}
    for name, own in zip(names, changes, strict=True):
        cells = [inputs[key] if isinstance(key, str) else book[key[0]][key[1]] for key in own]
        before = [cell.value for cell in cells]
        for cell, value in zip(cells, own.values(), strict=True):
            cell.value = value
        book.save(path.parent / name)
        for cell, value in zip(cells, before, strict=True):
            cell.value = value
    profile = f"-env:UserInstallation={(path.parent.parent / 'profile').as_uri()}"
    command = ["localc", profile, "--headless", "--convert-to", "xlsx", "--outdir", "out"]
    subprocess.run([*command, *names], cwd=path.parent, check=True, timeout=300)
    return [read(path.parent / "out" / name) for name in names]


@needs_calc
@pytest.mark.filterwarnings("ignore:Follow-up ended")
def test_every_family_s_formula_is_curemix_s_and_follows_the_draw(tmp_path):
    models, path = every_kind(), tmp_path / "written.xlsx"
    assert ("latency", "log(H at time 0)") in models["instant"].parameters_
    cm.export(models, path, rows=ROWS, horizon=60, cycle=0.75, draws=2)
    assert_survival(written := read(path), models)
    edit = {("Parameters", "D2"): 0.5}
    same, drawn, edited = recalculated(path, {}, {"draw": 2}, edit)
    assert_survival(same, models)
    np.testing.assert_allclose(*(one["Workings"]["pattern 1"] for one in (same, written)), 1e-7)
    # The workbook's draws move the parameters, and leave each family its own tail.
    stated = {name: one.of(one._fitted.under_tail("family")) for name, one in models.items()}
    assert_survival(drawn, {name: cm.draws(one, 2).models[1] for name, one in stated.items()})
    slope = models["exponential"].parameters_.filter(like=ROWS["treatment"].iloc[0]).sum()
    assert edited["Survival"].iloc[4, 2] == pytest.approx(np.exp(-3 / np.exp(0.5 + slope)))


@needs_calc
@pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")
def test_each_live_cell_gives_curemix_s_states_and_qalys(tmp_path):
    # Ages that all differ take the life table's quadrature, and sex makes two covariate patterns.
    trial = DEATHS["data"].assign(relapse_years=TRIAL["years"], relapse=TRIAL["relapse"])
    trial["relapse"] |= trial.eval("died == 1 and years <= relapse_years")
    trial = trial[::3].assign(ratio=1 + trial.index[::3] % 2 / 2)
    trial["age"] += np.linspace(0, 0.9, len(trial))
    peers = {"background": MATCH(smr="ratio")}
    free = {"time": "relapse_years", "event": "relapse", **peers}
    free = fit("lognormal", "treatment + sex", trial, free, tail="family")
    names = ["weibull, cure", "spline-odds-1, apart"]
    two = cm.standard_models(trial, "treatment", choose=names, **DEATHS["outcome"] | peers)
    overall, apart = cm.average({name: two[name] for name in names}, [3, 1]), two[names[1]]
    utilities = {"progression_free": 0.8, "progressed": 0.6}

    def states(model=overall, ratio=0.8, **assumed):
        usual = {"waning": (5, 10), "cure_time": {"levamisole": 7}, "trust": "all"}
        ratios = {"B": (0.7, 0.5, 0.98)}, {"B": (ratio, 0.6, 1.07)}
        first = cm.assume(free, "treatment", hazard_ratios=ratios[0], **usual)
        second = cm.assume(model, "treatment", hazard_ratios=ratios[1], **usual | assumed)
        return cm.partition(first, second, trial, correlation=0.5)

    base, path = states(), tmp_path / "written.xlsx"
    cm.export(base, path, trial, horizon=40, cycle=0.8, discount=0.03, utilities=utilities, draws=4)
    drawn, cure = cm.draws(base, 4).models, "overall: cure time"
    start, stop, choice = "overall: waning starts", "overall: waning ends", "overall: model"
    counted = {"mortality ratio": 2.6, "discount": 0.015, "utility, progressed": 0.3}
    # LibreOffice takes a second a file, so cells that do not mask each other change together.
    cases = [
        (
            {choice: names[1], start: 2.1, stop: 13.3, "overall: hazard ratio of B": 1.05},
            states(apart, ratio=1.05, waning=(2.1, 13.3)),
        ),
        (
            {("Weights", "C3"): None, stop: None, f"{cure} of observation": 6},
            states(apart, waning=(5, 5), cure_time={"levamisole": 7, "observation": 6}),
        ),
        (
            {start: None, stop: None, cure: 6.1, f"{cure} of levamisole": None, **counted},
            states(waning=None, cure_time=6.1),
        ),
        ({"draw": 4}, drawn[3]),
    ]
    wrong = [{cure: "six"}, {"draw": 1, choice: names[1]}]
    found = recalculated(path, *(changes for changes, _ in cases), *wrong)
    for sheets in found[len(cases) :]:
        assert sheets["Results"].query("quantity == 'qalys'")["gain"].isna().all()

    times, arms = np.linspace(0, 40, 51), ["observation", "levamisole", "levamisole+5FU", "B"]
    expected = peers["background"].expected_survival(trial, times).to_numpy()
    sexes, sex = trial.drop_duplicates("sex"), pd.factorize(trial["sex"])[0]
    for (changes, model), sheets in zip([({}, base), *cases], [read(path), *found], strict=False):
        ratio, rate = changes.get("mortality ratio", 1), changes.get("discount", 0.03)
        results, qalys = sheets["Results"].set_index(["curve", "quantity"]), {}
        for arm in arms:
            rows, whose = sexes.assign(treatment=arm), f"treatment = {arm}"
            each = (
                one.predict_survival(rows, times, relative=True) for one in model.models_.values()
            )
            first, alive = (one.to_numpy()[sex] * expected**ratio for one in each)
            first, alive = np.minimum(first, alive).mean(axis=0), alive.mean(axis=0)
            table = sheets["Survival"].filter(like=f"{whose}: ")
            wanted = np.transpose([alive, first, alive - first, 1 - alive])
            np.testing.assert_allclose(table, wanted, rtol=0, atol=1e-6, err_msg=str(changes))
            years = np.trapezoid(wanted.T / (1 + rate) ** times, times)[[1, 2, 0]]
            qalys[arm] = years[:2] @ [0.8, changes.get("utility, progressed", 0.6)]
            np.testing.assert_allclose(results["years"][whose], [*years, qalys[arm]], 0, 1e-6)
        gain = results["gain"]["treatment = B", "qalys"]
        assert gain == pytest.approx(qalys["B"] - qalys["observation"], abs=1e-6)


@pytest.mark.filterwarnings("ignore:The cure fraction is not identified")
def test_an_adjusted_model_s_years_are_the_population_s(tmp_path):
    model, path = (
        fit("weibull", "treatment + age + sex", tail="family", **DEATHS),
        tmp_path / "adjusted.xlsx",
    )
    asked = {"horizon": 40, "discount": 0.035, "utilities": {"alive": 0.7}}
    waned, people = cm.assume(model, "treatment", waning=(5, 10)), TRIAL[:12]
    cm.export(waned, path, people, draws=0, **asked)
    wanted = cm.life_years(waned, people, "treatment", **asked).estimates
    sheets = read(path)
    results = sheets["Results"].sort_values("quantity", kind="stable")
    np.testing.assert_allclose(results["curemix's years"], wanted["estimate"], 0, 1e-6)
    np.testing.assert_allclose(results["years"], wanted["estimate"], 0, 3e-4)
    assert "each arm's hazard moves" in sheets["Read me"].to_csv()


def test_assumptions_that_act_on_each_other_are_given_as_values(tmp_path):
    once = cm.assume(weibull(), "treatment", cure_time=7)
    twice = cm.assume(once, "treatment", waning=(5, 10))
    with pytest.warns(cm.CuremixWarning, match="in one call of assume"):
        cm.export({"twice": twice}, tmp_path / "twice.xlsx", rows=ROWS, cycle=2, draws=0)
    table = read(tmp_path / "twice.xlsx")["Survival"]
    wanted = twice.predict_survival(ROWS[:1], table["time (years)"]).iloc[0]
    np.testing.assert_allclose(table["twice: one (values)"], wanted)


def test_the_tables_hold_the_model_s_own_numbers(tmp_path):
    model = fit("spline")
    cm.export(model, str(tmp_path / "one.xlsx"), random_state=3)
    sheets = read(tmp_path / "one.xlsx")
    covariance, factor = (
        sheets[name].iloc[:, 2:].to_numpy() for name in ("Covariance", "Cholesky")
    )
    np.testing.assert_allclose(sheets["Parameters"]["estimate"], model.parameters_)
    np.testing.assert_allclose(sheets["Knots"]["log time"], model.knots_)
    np.testing.assert_allclose(covariance, model.covariance_)
    np.testing.assert_allclose(np.tril(factor) @ factor.T, covariance, atol=1e-13)
    count, drawn = len(model.coefficients_), cm.draws(model, 1000, 3).parameters
    np.testing.assert_allclose(sheets["Draws"].iloc[:, 1 : 1 + count], drawn.iloc[:, :count])
    arms = [f"spline mixture: treatment = {arm}" for arm in TRIAL["treatment"].cat.categories]
    assert list(sheets["Survival"]) == ["cycle", "time (years)", *arms]


@pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")
def test_nothing_offers_to_sort_and_every_note_can_be_read(tmp_path):
    early = TRIAL.assign(years=TRIAL["years"].clip(0, 2), relapse=TRIAL.eval("relapse & years < 2"))
    model = fit("weibull", "treatment + age", early, tail="family")
    models = {f"model {k}": model for k in range(8)} | {"mean": cm.average([model, model])}
    cm.export(models, tmp_path / "many.xlsx", rows=TRIAL[:2], horizon=8, cycle=4, draws=2)
    book, sheets = openpyxl.load_workbook(tmp_path / "many.xlsx"), read(tmp_path / "many.xlsx")
    assert not any(sheet.auto_filter.ref for sheet in book)
    told = sheets["Read me"].groupby("topic")["what to know"].agg(" ".join)
    assert sheets["Read me"]["what to know"].str.len().max() <= 1500 < len(told["Tail"])
    assert "draws take each family's tail as true" in told["Tail"]
    assert "not identified" in told["Tail"]
    assert told["Tail"].count("take this model's tail as true") >= 8


def test_survival_from_all_causes_is_that_of_the_population(tmp_path):
    model, path = fit("weibull", **DEATHS), tmp_path / "deaths.xlsx"
    cm.export([model], path, TRIAL, "treatment", horizon=40, cycle=10, draws=0)
    arms = (TRIAL.assign(treatment=arm) for arm in TRIAL["treatment"].cat.categories)
    wanted = [model.predict_survival(rows, 20)[20].mean() for rows in arms]
    np.testing.assert_allclose(read(path)["Survival"].iloc[2, 2:], wanted)
    with pytest.warns(cm.CuremixWarning, match="only relative survival"):
        cm.export(model, path, draws=0)
    sheets = read(path)
    assert sheets["Survival"].columns[2:].str.endswith("(relative survival)").all()
    assert "Results" not in sheets
    assert (
        "only relative survival" in sheets["Read me"].set_index("topic").loc["Other deaths"].item()
    )


def test_a_comparison_is_written_under_its_own_names(tmp_path):
    models = {name: cm.CureModel("treatment", "1", baseline=name) for name in ("weibull", "cox")}
    comparison = cm.compare(models, TRIAL, cv=2, n_jobs=1, **OUTCOME)
    cm.export(comparison, tmp_path / "both.xlsx", rows=ROWS, horizon=8, cycle=2, draws=2)
    table = read(tmp_path / "both.xlsx")["Survival"]
    for name, title in (("weibull", "weibull: one"), ("cox", "cox: one (values)")):
        wanted = models[name].fit(TRIAL, **OUTCOME).predict_survival(ROWS[:1], [0, 2, 4, 6, 8])
        np.testing.assert_allclose(table[title], wanted.iloc[0])


def test_a_model_with_no_formula_has_values_that_say_so(tmp_path):
    class Disguised(Weibull):
        standard_cumulative = LogNormal.standard_cumulative
        standard_log_hazard = LogNormal.standard_log_hazard

    models = {"cox": fit("cox"), "own": fit(Disguised()), "tree": fit("weibull", learner="tree")}
    models["tvc"] = cm.CureModel("1", "tvc(treatment)", baseline="spline").fit(TRIAL, **OUTCOME)
    with pytest.warns(cm.CuremixWarning, match="lacks draws. For 'tree'"):
        cm.export(models, tmp_path / "values.xlsx", rows=ROWS, draws=2)
    table = read(tmp_path / "values.xlsx")["Survival"]
    for name, model in models.items():
        wanted = model.predict_survival(ROWS[:1], table["time (years)"]).iloc[0]
        np.testing.assert_allclose(table[f"{name}: one (values)"], wanted)


def test_text_stays_text(tmp_path):
    names = [
        "=1+1",
        "{=1}",
        "http://example.org",
        "007",
        "a/b" * 20,
        "Arm",
        "arm",
        "<r>&</r>",
        "{row}",
    ]
    model = fit("exponential", data=TRIAL.assign(treatment=np.resize(["=A1", "{t}"], len(TRIAL))))
    cm.export(dict.fromkeys(names, model), tmp_path / "text.xlsx", draws=1)
    book = openpyxl.load_workbook(tmp_path / "text.xlsx")
    assert [(one.value, one.data_type) for one in book["Models"]["A"][1:]] == [
        (n, "s") for n in names
    ]
    assert book["Survival"]["C1"].value == "=1+1: treatment = =A1"
    assert {cell.data_type for sheet in book for cell in sheet[1]} == {"s"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": "survival.csv"}, "must end in .xlsx"),
        ({"models": []}, "no model"),
        ({"treatment": "treatmnt"}, "Did you mean 'treatment'"),
        ({"rows": TRIAL}, "give the table as data="),
        ({"rows": {"treatment": [None]}}, "missing value"),
        ({"cycle": 0}, "above 0"),
        ({"horizon": 10, "cycle": 30}, "unit of the time column"),
    ],
)
def test_mistakes_are_named_and_leave_no_file(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(cm.InputError, match=message):
        cm.export(**{"models": weibull(), "path": "survival.xlsx", **options})
    assert not list(tmp_path.iterdir())

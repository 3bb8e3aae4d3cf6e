"""The workbook, read as tables and recalculated by LibreOffice."""

import shutil
import subprocess
import warnings
from functools import cache

import numpy as np
import openpyxl
import pandas as pd
import pytest

import curemix as cm
from curemix.families import LogNormal, Weibull

pytestmark = pytest.mark.filterwarnings("ignore:The default load_merged_cells")

TRIAL = cm.datasets.load_colon()
OUTCOME = {"time": "years", "event": "relapse"}
ROWS = TRIAL.drop_duplicates("treatment")[:2].set_axis(["one", "other"])
TABLE = cm.LifeTable(cm.datasets.load_us_rates()).match(age="age", sex="sex", year=1985)
DEATHS = {
    "data": cm.datasets.load_colon_deaths(),
    "outcome": {"time": "years", "event": "died", "background": TABLE},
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


@pytest.mark.skipif(not shutil.which("localc"), reason="LibreOffice Calc is not installed")
def test_recalculated_survival_is_curemix_s_and_follows_the_parameters(tmp_path):
    models = every_kind()
    assert ("latency", "log(H at time 0)") in models["instant"].parameters_
    deaths = DEATHS["data"][::3]
    with warnings.catch_warnings(action="ignore"):
        standard = cm.standard_models(deaths, "treatment", **DEATHS["outcome"])
    two = {name: standard[name] for name in ("weibull, cure", "spline-odds-1, apart")}
    mean = {"mean": cm.average(two, [3, 1])}
    cm.export(models | mean, tmp_path / "written.xlsx", rows=ROWS, horizon=60, cycle=0.75, draws=2)
    written = read(tmp_path / "written.xlsx")
    assert_survival(written, models | mean)
    assert written["Weights"]["weight"].tolist() == [0.75, 0.25]
    drawn = written["Average draws"].groupby("draw").first()
    for number, one in enumerate(cm.draws(mean["mean"], 2).models):
        assert drawn.loc[number, "parameter 1"] == pytest.approx(
            one._fitted.members[0].parameters_.iloc[0]
        )
    # openpyxl saves formulas without their stored results, so LibreOffice has to work them out.
    book = openpyxl.load_workbook(tmp_path / "written.xlsx")
    assert all(
        cell.data_type == "f"
        for row in book["Survival"]["C2:ZZ3"]
        for cell in row
        if cell.value is not None
    )
    book.save(tmp_path / "same.xlsx")
    assert read(tmp_path / "same.xlsx")["Survival"].iloc[:, 2:].isna().all(axis=None)
    for name, part, term, estimate, _ in book["Parameters"].iter_rows(min_row=2):
        if name.value in models:
            estimate.value = written["Draws"].loc[1, f"{name.value}: {part.value} {term.value}"]
    book["Weights"]["C2"] = None
    book.save(tmp_path / "changed.xlsx")
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = ["localc", profile, "--headless", "--convert-to", "xlsx", "--outdir", "out"]
    subprocess.run([*command, "same.xlsx", "changed.xlsx"], cwd=tmp_path, check=True, timeout=300)

    same, changed = (read(tmp_path / "out" / name) for name in ("same.xlsx", "changed.xlsx"))
    assert_survival(same, models | mean)
    np.testing.assert_allclose(same["Workings"]["value"], written["Workings"]["value"], atol=1e-9)
    # The workbook's draws move the parameters, and leave each family its own tail.
    stated = {name: one.of(one._fitted.under_tail("family")) for name, one in models.items()}
    assert_survival(changed, {name: cm.draws(one, 2).models[1] for name, one in stated.items()})
    assert changed["Weights"]["share"].tolist() == [0, 1]
    assert_survival(changed, {"mean": two["spline-odds-1, apart"]})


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
    cm.export(models, tmp_path / "many.xlsx", rows=TRIAL[:50], horizon=8, cycle=4, draws=2)
    book, sheets = openpyxl.load_workbook(tmp_path / "many.xlsx"), read(tmp_path / "many.xlsx")
    assert not any(sheet.auto_filter.ref for sheet in book)
    # Excel's MMULT, unlike LibreOffice's, fails on an empty cell. So it is given none to clear.
    assert book["Survival"].cell(2, 3 + 8 * 50).value.endswith("Weights!$D$2:$D$3))")
    told = sheets["Read me"].groupby("topic")["what to know"].agg(" ".join)
    assert sheets["Read me"]["what to know"].str.len().max() <= 1500 < len(told["Subjects"])
    assert "draws take each family's tail as true" in told["Tail"]
    assert "not identified" in told["Average"]
    assert sheets["Models"]["notes"][:8].str.contains("take this model's tail as true").all()


def test_survival_from_all_causes_is_that_of_the_population(tmp_path):
    model, path = fit("weibull", **DEATHS), tmp_path / "deaths.xlsx"
    cm.export([model], path, TRIAL, "treatment", horizon=40, cycle=10)
    wanted = cm.standardise(model, TRIAL, "treatment", [20]).estimates.query(
        "quantity == 'survival'"
    )
    np.testing.assert_allclose(read(path)["Survival"].iloc[2, 2:], wanted["estimate"])
    with pytest.warns(cm.CuremixWarning, match="only relative survival"):
        cm.export(model, path)
    sheets = read(path)
    assert "Survival" not in sheets
    assert sheets["Relative survival"].columns[2:].str.endswith("(relative survival)").all()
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
    with pytest.warns(cm.CuremixWarning, match="no draws for 'tree'"):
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

import io
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import curemix as cm

OUTCOME = {"time": "years", "event": "relapse"}
TRIAL = cm.datasets.load_colon().assign(grade=lambda rows: 1 + rows["id"] % 2)
ODDS = "Being uncured", "Odds ratio (95% CI)"
COUNTS = [("", "Subjects"), ("", "Events")]


def fit(incidence="treatment", latency="treatment", outcome=(), **options):
    return cm.CureModel(incidence, latency, **options).fit(TRIAL, **OUTCOME, **dict(outcome))


@pytest.fixture(scope="module")
def model():
    return fit("C(extent, ref='serosa') + age + grade", "treatment * sex + bs(age, df=3)")


def numbers(cell):
    return [float(one) for one in re.findall(r"[\d.]+", cell)]


def test_ratios_are_those_of_the_coefficients(model):
    table, ratios = model.table(), np.exp(model.coefficients_[["estimate", "lower", "upper"]])
    hazard = "Among the uncured", "Hazard ratio (95% CI)"
    for cell, term in [
        (table[ODDS]["extent", "muscle"], ("incidence", "C(extent, ref='serosa')[T.muscle]")),
        (table[ODDS]["age", "per unit"], ("incidence", "age")),
        (table[ODDS]["grade", "2"], ("incidence", "grade")),
    ]:
        assert numbers(cell) == pytest.approx(ratios.loc[term].tolist(), abs=0.005)
    crossed = ratios.loc["latency"].filter(like=":", axis=0)
    assert len(crossed) == 2
    for term, values in crossed.iterrows():
        level = " × ".join(re.findall(r"\[T\.(.*?)\]", term))
        cell = table[hazard]["treatment × sex", level]
        assert numbers(cell) == pytest.approx(values.tolist(), abs=0.005)
    assert table[ODDS]["extent", "serosa"] == "reference"
    assert "odds ratios above 1 mean less cure" in repr(table)
    assert "not shown: 'bs(age, df=3)'" in table.notes and "C(" not in repr(table)


@pytest.mark.parametrize("column", ["extent", "grade", "treatment", "sex"])
def test_a_loaded_model_counts_each_level(model, column, tmp_path):
    model.save(tmp_path / "model")
    shown = cm.load(tmp_path / "model").table()[COUNTS].xs(column).astype(int)
    counted = TRIAL.groupby(column)["relapse"].agg(["size", "sum"]).rename(index=str)
    assert shown.to_numpy().tolist() == counted.loc[shown.index].to_numpy().tolist()
    assert len(shown) == len(counted)


def test_frequencies_are_counted_and_time_ratios_named():
    table = fit(outcome={"weights": "grade"}, baseline="lognormal").table()
    assert table[COUNTS[0]].astype(int).sum() == TRIAL["grade"].sum()
    assert "Time ratio (95% CI)" in repr(table) and "above 1 mean later events" in table.notes


def test_labels_stay_text(model, tmp_path):
    table = model.table({"extent": r"[<b>5% & $x_1$\input", ("grade", 2): "≥ 2"})
    table.to_html(tmp_path / "table.html")
    page = (tmp_path / "table.html").read_text(encoding="ascii")
    assert "&lt;b&gt;5% &amp;" in page and "&#8805; 2" in page and "less cure" in page
    table.iloc[:6].to_latex(text := io.StringIO())
    assert r"$<$b$>$5\% \& \$x\_1\$\textbackslash{}input" in text.getvalue()
    assert r"(95\% CI)" in text.getvalue() and "less cure" in text.getvalue()
    with pytest.raises(cm.InputError, match="Did you mean 'extent'"):
        model.table({"extnet": "Extent"})


def test_a_failed_fit_says_so_in_every_form(model):
    fitted = model._fitted
    failed = cm.CureModel.of(replace(fitted, fit=replace(fitted.fit, converged=False)))
    table = failed.table()
    for text in (repr(table), table.to_html(), table.to_latex(), table.to_csv(), failed.methods()):
        assert "did not converge" in text


def test_a_bootstrap_gives_the_intervals():
    model = fit(baseline="weibull", tail="family")
    replicates = cm.bootstrap(model, TRIAL, n=10, n_jobs=1)
    limits = np.exp(replicates.coefficients.iloc[1][["estimate", "lower", "upper"]]).tolist()
    cell = model.table(bootstrap=replicates)[ODDS].iloc[1]
    assert numbers(cell) == pytest.approx(limits, abs=0.005)
    assert "from 10 bootstrap replicates" in model.methods(bootstrap=replicates)


@pytest.mark.parametrize(
    ("options", "said", "unsaid"),
    [
        ({}, ["mixture cure", "Cox", "not ruled out", "Wald"], "Royston"),
        ({"tail": "zero", "ties": "breslow"}, ["taken to be cured", "Breslow"], "prior"),
        ({"structure": "promotion", "baseline": "spline"}, ["Chen", "2 interior"], "Farewell"),
        ({"structure": "none"}, ["no cure fraction"], "uncured"),
        ({"penalty": cm.Penalty("ridge", 0.1, 0.1)}, ["ridge", "fixed in advance"], "Wald"),
        ({"outcome": {"sampling_weights": "grade"}}, ["sandwich"], "frequency"),
    ],
)
def test_methods_say_what_was_fitted_and_list_what_they_cite(options, said, unsaid):
    paragraph, *references = fit(**options).methods().split("\n\n")
    assert all(words in paragraph for words in said) and unsaid not in paragraph
    cited = re.findall(r"\((?:see )?([A-Z][^()]* \d{4})\)", paragraph)
    assert len(cited) == len(references)
    assert all(one.startswith(name) for name, one in zip(sorted(cited), references, strict=True))


def test_methods_name_the_terms(model):
    assert "on treatment, sex, treatment × sex, bs(age, df=3):" in model.methods()
    assert "on extent, age, grade." in model.methods()


def test_an_effect_that_changes_with_time_has_no_ratio():
    model = fit("sex", "tvc(sex, df=2) + age", baseline="spline", tail="family")
    table = model.table()
    hazards = table["Among the uncured", "Hazard ratio (95% CI)"]
    assert hazards["sex"].tolist() == ["", ""] and table[ODDS]["sex"].all()
    ratio = np.exp(model.coefficients_.loc[("latency", "age"), "estimate"])
    assert numbers(hazards["age"].item())[0] == pytest.approx(ratio, abs=0.005)
    said = "effect of sex on timing changed with time, as a spline in log time with 2 df"
    assert said in table.notes and f"hazards except as follows. The {said}" in model.methods()
    with pytest.raises(cm.InputError, match="out of tvc"):
        cm.subgroups(model, TRIAL, "sex", by="over_4_nodes")


def test_a_model_under_assumptions_is_not_told_as_its_fit():
    assumed = cm.assume(fit(baseline="weibull", tail="family"), cure_time=5)
    for ask in (assumed.table, assumed.methods):
        with pytest.raises(cm.InputError, match="single fit"):
            ask()


def test_methods_count_the_rows_left_out():
    with pytest.warns(cm.CuremixWarning):
        model = fit("nodes")
    assert f"{pd.isna(TRIAL['nodes']).sum()} rows" in model.methods()

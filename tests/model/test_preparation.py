"""Missing values and rare levels, against the same steps taken by hand."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, cross_val_score

import curemix as cm
from curemix.models.prediction import fitted_of

OUTCOME = {"time": "time", "event": "event"}


@pytest.fixture(scope="module")
def loans():
    rng, rows = np.random.default_rng(1), 901
    x, income = rng.normal(size=rows), rng.lognormal(size=rows)
    names = ["a", "b", "c", *(f"rare{k}" for k in range(20))]
    dealer = rng.choice(names, rows, p=[0.4, 0.3, 0.2, *[0.005] * 20])
    hidden = np.arange(rows) < 200
    time = rng.weibull(1.3, rows)
    time[rng.logistic(size=rows) > x + hidden] = np.inf
    seen = np.minimum(time, rng.uniform(0, 8, rows))
    table = pd.DataFrame({"x": x, "dealer": dealer, "time": seen, "event": seen == time})
    return table.assign(
        income=np.where(hidden, np.nan, income),
        debt=np.where(hidden, np.nan, rng.normal(size=rows)),
        owner=pd.Series(rng.random(rows) < 0.7, dtype="boolean").mask(rng.random(rows) < 0.1),
        region=pd.Series(rng.choice(["n", "s", "s"], rows)).mask(rng.random(rows) < 0.1),
        code=pd.factorize(dealer, sort=True)[0],
    )


def fit(data, incidence, latency="1", **options):
    return cm.CureModel(incidence, latency, **options).fit(data, **OUTCOME)


@pytest.mark.parametrize("terms", ["log(income) * x", "ns(income, df=3)", "income + debt"])
def test_numbers_get_the_median_and_one_indicator(loans, terms):
    gaps = loans[["income", "debt"]]
    by_hand = loans.fillna(gaps.median()).assign(gap=loans["income"].isna())
    model, expected = fit(loans, terms, missing="impute"), fit(by_hand, f"{terms} + gap")
    assert np.allclose(model.coefficients_, expected.coefficients_)
    assert np.allclose(model.predict_cure(loans), expected.predict_cure(by_hand))
    assert "(200 missing, with an indicator)" in " ".join(str(model.summary()).split())


def test_a_missing_category_or_truth_is_a_level_of_its_own(loans):
    by_hand = loans.assign(
        region=loans["region"].fillna("?"), owner=loans["owner"].astype("string").fillna("?")
    )
    model = fit(loans, "region + owner", "region", missing="impute")
    expected = fit(by_hand, "region + C(owner)", "region")
    assert np.allclose(model.predict_survival(loans, [1]), expected.predict_survival(by_hand, [1]))


def test_a_missing_code_gets_the_commonest(loans):
    data = loans.assign(code=loans["code"].clip(upper=3).mask(loans.index < 5))
    assert "code with 0 (5 missing, no" in " ".join(
        str(fit(data, "C(code)", missing="impute").summary()).split()
    )


def test_a_gap_that_only_new_rows_have_is_filled(loans):
    model = fit(loans, "x", missing="impute")
    cure = model.predict_cure(pd.DataFrame({"x": [None, loans["x"].median()]}))
    assert cure.iloc[0] == cure.iloc[1]


def test_an_indicator_needs_subjects_and_something_to_add(loans):
    data = loans.assign(known=loans["income"].notna(), x=loans["x"].mask(loans.index < 3))
    terms = fit(data, "income + known + x", missing="impute").coefficients_.loc["incidence"].index
    assert list(terms) == ["Intercept", "income", "known", "x"]


@pytest.mark.parametrize(
    ("term", "column", "new"), [("dealer", "dealer", "z"), ("C(code)", "code", 99)]
)
def test_rare_and_new_levels_share_one(loans, tmp_path, term, column, new):
    by_hand = loans.assign(dealer=loans["dealer"].str[0])
    fit(loans, f"{term} * x", min_frequency=20).save(tmp_path / "model.curemix")
    model, expected = cm.load(tmp_path / "model.curemix"), fit(by_hand, "dealer * x")
    assert np.allclose(model.predict_cure(loans), expected.predict_cure(by_hand))
    unseen, rare = loans.assign(**{column: new}), loans.assign(dealer="r")
    assert np.allclose(model.predict_cure(unseen), expected.predict_cure(rare))
    assert "20 rare levels" in " ".join(str(model.summary()).split())


def test_with_no_rare_level_a_new_one_is_the_average(loans):
    common = loans[loans["code"] < 3]
    model = fit(common, "dealer", min_frequency=20)
    cure = model.predict_cure(pd.concat([common, common[:1].assign(dealer="z")])).to_numpy()
    logits = np.log(cure / (1 - cure))
    assert logits[-1] == pytest.approx(logits[:-1].mean())


def test_a_stratum_is_filled_but_not_marked_or_pooled(loans):
    model = fit(loans, "x", "strata(region)", missing="impute", min_frequency=400)
    expected = fit(loans.fillna({"region": "s"}), "x", "strata(region)")
    assert model.log_likelihood_ == pytest.approx(expected.log_likelihood_)
    with pytest.raises(cm.InputError, match=r"strata formula.*has 'z'.*row 0\).*one of those"):
        model.predict_survival(loans.assign(region="z"), [1])


def test_a_new_stratum_among_codes_is_named(loans):
    model = fit(loans[loans["code"] < 3], "x", "strata(code)")
    with pytest.raises(cm.InputError, match=r"strata formula.*'code' has 77,"):
        model.predict_survival(loans.assign(code=77), [1])


def test_refusals_name_the_row_and_the_option(loans):
    with pytest.raises(cm.InputError, match=r"first in row 0\b.*missing='impute'"):
        fit(loans, "income")
    model = fit(loans[loans["code"] < 3], "dealer")
    with pytest.raises(
        cm.InputError, match=rf"row {(loans['code'] > 2).argmax()}\).*min_frequency="
    ):
        model.predict_cure(loans)
    with pytest.raises(cm.InputError, match="empty in every row"):
        fit(loans.assign(x=np.nan), "x", missing="impute")


def test_a_vast_interaction_is_refused_before_it_is_built(monkeypatch, loans):
    monkeypatch.delattr("curemix.data.formulas.design.FormulaDesign.matrix")
    with pytest.raises(cm.InputError, match="only 901 different combinations"):
        fit(loans.assign(g=loans.index % 300, h=loans.index // 20), "C(g) * C(h)")


def test_a_far_value_is_found_among_gaps(loans):
    with pytest.raises(cm.InputError, match="row 300"):
        fit(
            loans.assign(debt=loans["debt"].mask(loans.index == 300, 9999)),
            "debt",
            missing="impute",
        )


def test_a_fold_learns_from_its_own_rows(loans):
    model = cm.CureModel("income + dealer", "debt", missing="impute", min_frequency=150)
    folds = KFold(3, shuffle=True, random_state=0)
    found = cm.compare({"m": model}, loans, cv=folds, **OUTCOME).predictions["m"]["cure"]
    for training, held in folds.split(loans):
        own = model.fit(loans.iloc[training], **OUTCOME).predict_cure(loans.iloc[held])
        assert np.allclose(found.iloc[held], own, atol=1e-5)
    assert fitted_of(model).encoder.incidence.design.levels["dealer"] == ("a", "b", "(other)")
    y = cm.outcome(loans["time"], loans["event"])
    assert np.isfinite(cross_val_score(model, loans, y, cv=folds)).all()


@pytest.mark.parametrize("options", [{}, {"penalty": "ridge"}, {"learner": "spline"}])
def test_every_tool_takes_the_rows(loans, options):
    model = fit(
        loans,
        "income + debt + dealer + region",
        "x + owner",
        missing="impute",
        min_frequency=20,
        **options,
    )
    replicates = cm.bootstrap(model, loans, n=50 if not options else 3)
    assert len(cm.permutation_importance(model, loans, cv=2, repeats=1).table) == 6
    assert cm.partial_dependence(model, loans, "income").notna().all()
    if not options:
        assert cm.intervals(model, loans[:3], "cure", bootstrap=replicates).notna().all(axis=None)
        arms = cm.standardise(model, loans, "dealer", values=["a", "b"]).estimates
        assert arms["estimate"].iloc[0] == pytest.approx(
            model.predict_cure(loans.assign(dealer="a")).mean()
        )
        assert cm.diagnose(model, loans).identified
        with pytest.raises(cm.InputError, match="no level 'typo' of its own"):
            cm.standardise(model, loans, "dealer", values=["a", "typo"])


def test_analyze_keeps_every_row_and_column(loans):
    found = cm.analyze(
        loans.drop(columns="code"),
        covariates="all",
        missing="impute",
        min_frequency=20,
        learners=[],
        cv=2,
        **OUTCOME,
    )
    assert (len(found.sample), found.left_out, found.failures) == (901, {}, {})
    assert "Pooled in dealer" in str(found)
    assert "missing(income, debt)" in str(found)


def test_start_stop_rows_and_explanations_take_gaps(loans):
    whole = loans.assign(id=loans.index, start=0.0)
    first = whole.assign(time=whole["time"] / 2, event=False)
    rows = pd.concat(
        [first, whole.assign(start=first["time"], debt=whole["debt"].shift(100))], ignore_index=True
    )
    model = cm.CureModel(
        "income + dealer", "debt", baseline="weibull", missing="impute", min_frequency=20
    )
    by_hand = rows.fillna(rows[["income", "debt"]].median()).assign(
        dealer=rows["dealer"].str[0], a=rows["income"].isna(), b=rows["debt"].isna()
    )
    expected = cm.CureModel("income + dealer + a", "debt + b", baseline="weibull")
    roles = {"subject": "id", "entry": "start", **OUTCOME}
    found = model.fit(rows, **roles).log_likelihood_
    assert found == pytest.approx(expected.fit(by_hand, **roles).log_likelihood_)
    model = fit(loans, "income + x + dealer", missing="impute", min_frequency=20)
    new = loans[198:202].assign(dealer="z")
    assert cm.explain(model, new).notna().all(axis=None)

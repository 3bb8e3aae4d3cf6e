from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import curemix as cm
from curemix.data.sample import gather
from curemix.inference.criteria import criteria_notes, information_criteria, is_nearly_singular
from curemix.validation import fold_scores
from curemix.validation.folds import cross_validation

COLON = cm.datasets.load_colon()
ROWS = COLON.dropna().head(400)
OUTCOME = {"time": "years", "event": "relapse"}


def models(baseline="cox"):
    formulas = {"age": "age", "nodes": "over_4_nodes + obstruction", "empty": "1"}
    return {name: cm.CureModel(one, "1", baseline=baseline) for name, one in formulas.items()}


def numbers(comparison):
    return comparison.table.select_dtypes("number").sort_index()


def test_criteria_of_three_models_worked_by_hand():
    k = pd.Series({"A": 5, "B": 7, "C": 9})
    table = information_criteria(k, pd.Series([-182.4, -178.9, -177.8], k.index), 240)
    assert table.aic.round(1).tolist() == [374.8, 371.8, 373.6]
    assert table.bic.round(1).tolist() == [392.2, 396.2, 404.9]
    disagreement, tie = criteria_notes(table)
    assert "AIC prefers 'B' and BIC prefers 'A'" in disagreement
    assert "By AIC, 'B' ties with 'C'" in tie


def test_the_informative_model_wins_and_an_empty_one_is_kaplan_meier():
    given, seen = models(), []
    result = cm.compare(given, ROWS, times=[1, 5], progress=lambda *p: seen.append(p), **OUTCOME)
    assert result.best == "nodes" == result.table.index[0]
    assert result["log_score"].round(12).is_monotonic_decreasing
    for column in ("log_score", "brier_5"):
        assert result.loc["empty", column] == pytest.approx(result.loc["Kaplan-Meier", column])
    assert result.loc["Kaplan-Meier", "auc_5"] == pytest.approx(0.5)
    assert not any(hasattr(model, "converged_") for model in given.values())
    assert result.models["age"].aic_ == given["age"].fit(ROWS, **OUTCOME).aic_
    assert seen[-1] == (18, 18) and seen == sorted(seen)
    assert result.calibration().subjects.sum() == 2 * len(ROWS)


def test_cross_validation_equals_fitting_each_fold_by_hand():
    # Look-alikes are held out in shares, which a table of whole rows cannot show.
    rows = ROWS.drop_duplicates(["age", "over_4_nodes", "years", "relapse"])
    model = cm.CureModel("age + over_4_nodes", "age", baseline="spline")
    result = cm.compare({"m": model}, rows, cv=3, times=[2], **OUTCOME)
    sample = gather(rows, ["age", "over_4_nodes"], **OUTCOME)
    splits = list(cross_validation(sample, 3, 1, np.random.default_rng(0)))
    assert sorted(np.concatenate([split.held for split in splits])) == list(range(len(rows)))
    for split in splits:
        held = rows.iloc[split.held]
        expected = model.fit(rows.drop(held.index), **OUTCOME).predict_survival(held, 2)[2]
        np.testing.assert_allclose(result.predictions["m"].loc[held.index, 2], expected, atol=1e-4)


def test_a_test_set_gives_the_models_own_scores_and_paired_errors():
    train, test = ROWS[:250], ROWS[250:]
    result = cm.compare(models(), train, test=test, times=[3], by="sex", **OUTCOME)
    best, other = result.models[result.best], result.models["age"]
    gaps = other._fitted.row_scores(other._fitted.sample(test)) - best._fitted.row_scores(
        best._fitted.sample(test)
    )
    line, metrics = result.loc["age"], cm.metrics
    assert line.log_score == pytest.approx(other.score(test))
    assert line.difference == pytest.approx(gaps.mean())
    assert line.se == pytest.approx(gaps.std(ddof=1) / np.sqrt(len(test)))
    assert line.auc_3 == pytest.approx(metrics.auc(other, test, times=3)[3])
    assert line.concordance == pytest.approx(metrics.concordance(other, test, horizon=3))
    assert line.integrated_brier == pytest.approx(
        metrics.integrated_brier_score(other, test, times=3)
    )
    by_sex = metrics.brier_score(other, test, times=3, by="sex")
    assert result.subgroups.loc[("male", "age"), "brier_3"] == pytest.approx(by_sex.loc["male", 3])


def test_numbers_do_not_depend_on_processes_row_order_or_units():
    first = numbers(cm.compare(models(), ROWS, cv=3, **OUTCOME))
    assert first.equals(numbers(cm.compare(models(), ROWS, cv=3, n_jobs=2, **OUTCOME)))
    other = ROWS[::-1].assign(years=ROWS.years * 365, age=ROWS.age / 10 - 3)
    pd.testing.assert_frame_equal(
        first, numbers(cm.compare(models(), other, cv=3, **OUTCOME)), atol=1e-6
    )


def test_repeats_do_not_shrink_the_error():
    errors = [cm.compare(models(), ROWS, repeats=n, **OUTCOME).loc["age", "se"] for n in (1, 4)]
    assert errors[1] == pytest.approx(errors[0], rel=0.1)


def test_frequency_weights_equal_repeated_rows():
    counted = ROWS.assign(count=np.where(ROWS.years > 7.5, 40, ROWS.id % 3 + 1))
    repeated = counted.loc[counted.index.repeat(counted["count"])]
    # By default the covariates' evidence on the tail would come from a sample of so many rows.
    stated = {name: one.set_params(tail="zero") for name, one in models().items()}
    weighted = cm.compare(stated, counted, weights="count", times=[2], **OUTCOME)
    plain = cm.compare(stated, repeated, times=[2], **OUTCOME)
    pd.testing.assert_frame_equal(numbers(weighted), numbers(plain), atol=1e-6)


def test_one_row_for_thousands_of_units_is_shared_among_folds(shared):
    circuits = pd.read_csv(shared / "lfp1370.csv")
    given = cm.candidates(baselines="weibull")
    result = cm.compare(given, circuits, time="hours", event="event", weights="count")
    assert result.loc["weibull mixture", "cure_fraction"] == pytest.approx(1 - 28 / 4156, abs=2e-4)
    assert result.best == "weibull mixture"


def test_sampling_weights_ignore_their_scale_and_give_no_criteria():
    first, second = (
        cm.compare(models(), ROWS, sampling_weights=scale * ROWS.age, cv=2, **OUTCOME)
        for scale in (1, 100)
    )
    pd.testing.assert_frame_equal(numbers(first), numbers(second), atol=1e-6)
    assert first["aic"].isna().all() and "sampling weights" in " ".join(first.notes)


def test_all_models_see_the_same_rows_with_one_warning():
    given = {"age": cm.CureModel("age", "1"), "nodes": cm.CureModel("nodes", "1")}
    with pytest.warns(cm.CuremixWarning, match="18 rows") as caught:
        result = cm.compare(given, COLON, cv=2, **OUTCOME)
    assert len(caught) == 1
    assert {model._fitted.data.subjects for model in result.models.values()} == {911}


@pytest.mark.parametrize("rare", ["a", "z"])
@pytest.mark.parametrize("baseline", ["cox", "weibull"])
def test_a_category_absent_from_a_training_fold_is_predicted_like_the_others(rare, baseline):
    rows = ROWS.assign(site=ROWS.sex.astype(str))
    rows.loc[lone := rows.index[rows.relapse == 1][0], "site"] = rare
    result = cm.compare({"m": cm.CureModel("site", "site", baseline=baseline)}, rows, **OUTCOME)
    cure = result.predictions["m"].cure
    assert len(cure) == len(rows) and "rare category" in " ".join(result.notes)
    assert cure.drop(lone).min() - 1e-6 <= cure[lone] <= cure.drop(lone).max() + 1e-6
    assert result.loc["m", "flags"] == "boundary"


def test_criteria_are_given_only_within_one_kind_of_likelihood():
    given = cm.candidates(
        ["age"], baselines=["cox", "aft", "weibull", "lognormal"], structures="mixture"
    )
    result = cm.compare(given, ROWS, cv=None, **OUTCOME)
    assert result["aic"].dropna().index.tolist() == ["lognormal mixture", "weibull mixture"]
    assert result.best == "lognormal mixture" and result["aic_difference"].iloc[0] == 0
    assert "semiparametric baseline" in result.loc["cox mixture", "why_no_criteria"]
    assert "ranks" in result.loc["aft mixture", "why_no_criteria"]
    pair = {name: given[name] for name in ("cox mixture", "weibull mixture")}
    assert cm.compare(pair, ROWS, cv=None, **OUTCOME)["aic"].isna().all()


def test_estimates_that_move_as_one_are_nearly_singular():
    rows = ROWS.assign(twin=ROWS.age + np.random.default_rng(0).normal(0, 0.2, len(ROWS)))
    assert is_nearly_singular(cm.CureModel("age + twin", "1").fit(rows, **OUTCOME)._fitted)
    assert not is_nearly_singular(cm.CureModel("age + sex", "age").fit(rows, **OUTCOME)._fitted)


def test_late_entry_is_judged_by_held_out_likelihood():
    rows = ROWS.assign(entry=0.1)[ROWS.years > 0.1]
    given = models("weibull")
    result = cm.compare(given, rows, test=rows, entry="entry", times=[1], **OUTCOME)
    line = result.loc["nodes"]
    assert line.log_score == pytest.approx(line.log_likelihood / len(rows))
    assert "Kaplan-Meier" not in result.table.index and "no comparable likelihood" in " ".join(
        result.notes
    )
    folded = cm.compare(given, rows, entry="entry", **OUTCOME)
    assert line.log_score - 0.05 < folded.loc["nodes", "log_score"] < line.log_score


class Broken(LogisticRegression):
    def fit(self, X, y, sample_weight=None):
        raise RuntimeError("out of order")


def test_one_failure_does_not_sink_the_rest(monkeypatch):
    def fragile(model, problem, *, retune=False, refit=fold_scores.refit):
        if model.options.ties == "breslow":
            raise FloatingPointError("overflow")
        fit = refit(model, problem, retune=retune)
        return replace(fit, converged=False) if model.options.random_state == 1 else fit

    monkeypatch.setattr(fold_scores, "refit", fragile)
    given = models() | {
        "broken": cm.CureModel("age", "1", learner=Broken()),
        "in a fold": cm.CureModel("age", "1", ties="breslow"),
        "stops": cm.CureModel("age", "1", random_state=1),
    }
    with pytest.warns(cm.CuremixWarning, match="failed or did not converge"):
        result = cm.compare(given, ROWS, cv=2, **OUTCOME)
    flags = result["flags"][["broken", "in a fold", "stops", "nodes"]].tolist()
    assert flags == ["failed", "failed", "not converged", ""]
    assert result.best == "nodes" and "out of order" in " ".join(result.notes)
    assert list(result.failed) == ["broken"] and "broken" not in result
    assert dict(result) == result.models


def test_it_prints_within_100_columns():
    given = cm.candidates(
        "over_4_nodes + bs(age, df=3)", baselines="weibull", parts=["both", "latency"]
    )
    for options in ({"times": [1], "by": "sex", "cv": 2}, {"cv": None}):
        text = repr(cm.compare(given, ROWS, **options, **OUTCOME))
        assert max(map(len, text.splitlines())) <= 100
        assert all(name in text for name in given)


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ({"m": cm.CureModel("agee", "1")}, {}, "Did you mean 'age'"),
        ({"m": cm.CureModel("age", "1", baseline="wiebull")}, {}, "Model 'm'.*'weibull'"),
        ([cm.CureModel("age", "1")], {}, "by name"),
        (models(), {"test": ROWS.assign(years=ROWS.years / 365)}, "same unit"),
        (models(), {"cv": 1}, "cv must be"),
        (models(), {"random_state": -1}, "random_state must be"),
        (models(), {"cv": 500}, "too few"),
        (models(), {"repeats": 10**6}, "limit"),
        (models(), {"times": [50]}, "follow-up ends"),
        (models(), {"cv": None, "times": [1]}, "need held-out rows"),
        (models(), {"test": ROWS.drop(columns="age")}, "no column 'age'"),
    ],
)
def test_a_users_mistake_is_raised(given, options, message):
    with pytest.raises(cm.InputError, match=message):
        cm.compare(given, ROWS, **options, **OUTCOME)


def test_candidates_cross_families_structures_and_placings():
    parts = ["both", "incidence", "latency", "neither"]
    built = cm.candidates(["age", "tumour size"], baselines=["weibull", "gamma"], parts=parts)
    assert len(built) == 2 * (16 + 4)
    model = built["gamma mixture: age + tumour size | age"]
    assert (model.incidence, model.latency, model.baseline) == (
        "age + `tumour size`",
        "age",
        "gamma",
    )
    assert built["weibull no cure: age"].structure == "none"
    with pytest.raises(cm.InputError, match="limit of 500"):
        cm.candidates([f"x{k}" for k in range(40)], parts=parts)


def test_a_likelihood_of_rounded_times_is_not_ranked_against_a_density():
    rows = cm.datasets.load_colon().assign(years=lambda trial: np.ceil(trial["years"]))
    models = {
        rounding: cm.CureModel("1", "1", baseline="weibull", rounding=rounding)
        for rounding in ("up", "none")
    }
    table = cm.compare(models, rows, time="years", event="relapse", cv=None).table
    assert table["aic"].isna().all()
    assert "of rounded times" in table["why_no_criteria"]["up"]

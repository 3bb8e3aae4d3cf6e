"""The user's own folds, and other libraries' models, against `test=` and sums worked by hand."""

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as selection
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv
from statsmodels.duration.survfunc import SurvfuncRight

import curemix as cm

OUTCOME = {"time": "years", "event": "relapse"}
MODELS = {"cure": cm.CureModel("over_4_nodes + age", "over_4_nodes")}
SCORES = ["log_score", "gain", "brier_2", "auc_2", "integrated_brier", "concordance"]


@pytest.fixture
def trial():
    table = cm.datasets.load_colon()
    return table.assign(centre=np.array([*"abcd"])[np.arange(len(table)) % 4])


def on_test_rows(table, training, held, models=MODELS):
    return cm.compare(models, table.iloc[training], test=table.iloc[held], times=2, **OUTCOME)


@pytest.mark.filterwarnings("ignore:.*left out")
def test_positions_are_those_of_the_whole_table_and_some_rows_are_never_scored(trial):
    trial.loc[trial.index[:600:20], "age"] = np.nan
    trial.index = trial.index[::-1]
    fold = np.where(np.arange(len(trial)) < 500, -1, 0)
    expected = on_test_rows(trial, fold < 0, fold == 0)
    pairs = [(np.flatnonzero(fold < 0), np.flatnonzero(fold == 0))]
    for cv in (selection.PredefinedSplit(fold), pairs, iter([(fold < 0, fold == 0)])):
        found = cm.compare(MODELS, trial, cv=cv, times=2, **OUTCOME)
        columns = [*SCORES, "gain_se"]
        pd.testing.assert_frame_equal(found[columns], expected[columns], atol=1e-5)
        pd.testing.assert_frame_equal(found.calibration(), expected.calibration(), atol=1e-4)
        assert found.predictions["cure"].index.equals(trial[500:].dropna(subset="age").index)


def test_each_period_is_scored_under_its_own_follow_up(trial):
    folds = list(selection.TimeSeriesSplit(2).split(trial))
    late = trial.index[folds[1][1]]
    trial.loc[late, "relapse"] *= trial["years"][late] < 1.5
    trial.loc[late, "years"] = trial["years"][late].clip(upper=1.5)
    found = cm.compare(MODELS, trial, cv=selection.TimeSeriesSplit(2), times=2, **OUTCOME)
    first = on_test_rows(trial, *folds[0])
    second = cm.compare(MODELS, trial.iloc[folds[1][0]], test=trial.loc[late], **OUTCOME)
    mean = (first.loc["cure", "log_score"] + second.loc["cure", "log_score"]) / 2
    assert found.loc["cure", "log_score"] == pytest.approx(mean, abs=1e-5)
    assert found.loc["cure", "brier_2"] == pytest.approx(first.loc["cure", "brier_2"], abs=1e-5)
    assert f"Left out of the scores at time 2: {len(late)} rows" in " ".join(found.notes)


def test_errors_come_from_the_scatter_of_the_groups(trial):
    trial = trial[:928]
    gains = [
        on_test_rows(trial, *fold).loc["cure", "gain"]
        for fold in selection.LeaveOneGroupOut().split(trial, groups=trial["centre"])
    ]
    for cv in (selection.LeaveOneGroupOut(), selection.GroupKFold(4), 4):
        found = cm.compare(MODELS, trial, cv=cv, groups="centre", **OUTCOME)
        assert found.loc["cure", "gain"] == pytest.approx(np.mean(gains), abs=1e-5)
        assert found.loc["cure", "gain_se"] == pytest.approx(np.std(gains, ddof=1) / 2, abs=1e-5)
        assert found.clear == 3.3  # Student's, on 3 degrees of freedom


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": selection.GroupKFold(3)}, "Give groups="),
        ({"cv": [(range(500), range(499, 900))]}, "both fits to and scores row 499"),
        ({"cv": [(range(500), [929])]}, "positions from 0 to 928"),
        ({"cv": "five"}, "splitter"),
        ({"groups": "centre"}, r"too few values \(4\) for 5 folds"),
        ({"groups": "nodes"}, r"groups= in every row, but row \d+ is empty"),
        ({"cv": selection.KFold(), "repeats": 2}, "splitter that repeats"),
    ],
)
def test_folds_that_cannot_serve_are_refused(trial, options, message):
    with pytest.raises(cm.InputError, match=message):
        cm.compare(MODELS, trial, **options, **OUTCOME)


def test_start_stop_rows_are_held_out_by_subject(trial):
    halves = [
        trial.assign(start=0.0, years=trial["years"] / 2, relapse=0),
        trial.assign(start=trial["years"] / 2),
    ]
    rows = pd.concat(halves, ignore_index=True)
    options = {"subject": "id", "entry": "start", **OUTCOME}
    by_centre = {"cv": selection.LeaveOneGroupOut(), "groups": "centre"}
    found = cm.compare(MODELS, rows, **by_centre, **options)
    whole = cm.compare(MODELS, trial, **by_centre, **OUTCOME)
    assert np.allclose(found[["log_score", "se"]], whole[["log_score", "se"]])
    with pytest.raises(cm.InputError, match="parts the rows of subject 1,"):
        cm.compare(MODELS, rows, cv=selection.KFold(2), **options)


class ProductLimit:
    def fit(self, X, y):
        self.times, self.survival = kaplan_meier_estimator(y["event"], y["time"])

    def predict_survival(self, X, times):
        curve = np.append(1, self.survival)[np.searchsorted(self.times, times, "right")]
        return np.tile(curve, (len(X), 1))


class Risks(ProductLimit):
    def predict_survival(self, X, times):
        return 1 - super().predict_survival(X, times)


def test_a_rival_is_scored_on_the_same_cells_and_weights(trial):
    trial["count"] = 1 + trial["id"] % 3
    models = MODELS | {"own": ProductLimit(), "risks": Risks()}
    with pytest.warns(cm.CuremixWarning, match="risks"):
        found = cm.compare(models, trial, cv=3, times=2, weights="count", **OUTCOME)
    assert np.allclose(*(found.loc[name, SCORES].tolist() for name in ("own", "Kaplan-Meier")))
    assert "not survival curves" in " ".join(found.notes)


def test_other_libraries_cox_models_score_as_ours_does(trial):
    coder = make_column_transformer(
        (OneHotEncoder(drop="first"), ["treatment"]), remainder="passthrough"
    )
    models = {
        "ours": cm.CureModel("1", "treatment + age", structure="none", ties="breslow"),
        "bare": CoxPHSurvivalAnalysis(),
        "piped": make_pipeline(coder, CoxPHSurvivalAnalysis()),
        "nodes": (CoxPHSurvivalAnalysis(), ["over_4_nodes"]),
    }
    folded = cm.compare(models, trial, cv=3, times=2, **OUTCOME)
    for found in (folded, on_test_rows(trial, slice(500), slice(500, None), models)):
        for name in ("bare", "piped"):
            scores = found.loc[["ours", name], SCORES].to_numpy(dtype=float)
            assert np.allclose(*scores, atol=1e-4)
        assert found.best == "nodes"
        assert len(found.models["nodes"].coef_) == 1
    with pytest.raises(cm.InputError, match="cannot allow for entry="):
        cm.compare(models, trial, entry=trial["years"] / 2, **OUTCOME)


class LikeLifelinesKaplanMeier:
    """statsmodels' estimate behind the methods of lifelines, which needs an older pandas."""

    def fit(self, durations, event_observed, weights=None):
        self.curve = SurvfuncRight(durations, event_observed, freq_weights=weights)

    def survival_function_at_times(self, times):
        passed = np.searchsorted(self.curve.surv_times, times, side="right")
        return pd.Series(np.append(1.0, self.curve.surv_prob)[passed], index=times)


class LikeLifelinesCox:
    """scikit-survival's model likewise: a row a time, and the subjects in an order of its own."""

    def fit(self, df, duration_col, event_col, weights_col=None):
        outcome = Surv.from_dataframe(event_col, duration_col, df)
        covariates = df.drop(columns=[duration_col, event_col])
        self.model = CoxPHSurvivalAnalysis().fit(covariates, outcome)

    def predict_survival_function(self, table, times):
        curves = self.model.predict_survival_function(table, return_array=True)
        passed = np.searchsorted(self.model.unique_times_, times, side="right")
        survival = np.column_stack([np.ones(len(table)), curves])[:, passed]
        return pd.DataFrame(survival.T, index=times, columns=table.index).iloc[:, ::-1]


def test_fitters_with_the_methods_of_lifelines(trial):
    models = {
        "ours": cm.CureModel("1", "age + over_4_nodes", structure="none", ties="breslow"),
        "cox": (LikeLifelinesCox(), ["age", "over_4_nodes"]),
        "steps": LikeLifelinesKaplanMeier(),
    }
    found = cm.compare(models, trial, cv=3, times=2, **OUTCOME)
    for pair in (["ours", "cox"], ["steps", "Kaplan-Meier"]):
        assert np.allclose(*found.loc[pair, SCORES].to_numpy(dtype=float), atol=1e-3)


@pytest.mark.parametrize("kinds", [{}, {"age": "Float64", "treatment": "category"}])
def test_rivals_take_the_rows_that_a_cure_model_imputes(trial, kinds):
    gappy = trial.astype(kinds)
    gappy["age"] = gappy["age"].mask(trial["id"] % 4 == 0)
    gappy["treatment"] = gappy["treatment"].mask(trial["id"] % 7 == 0)
    cox = {"structure": "none", "ties": "breslow", "missing": "impute"}
    filler = SimpleImputer(strategy="median", add_indicator=True)
    models = {
        "ours": cm.CureModel("1", "treatment + age", **cox),
        "bare": CoxPHSurvivalAnalysis(),
        "age": cm.CureModel("1", "age", **cox),
        "piped": (make_pipeline(filler, CoxPHSurvivalAnalysis()), ["age"]),
    }
    found = cm.compare(models, gappy, cv=3, times=2, **OUTCOME)
    for pair in (["ours", "bare"], ["age", "piped"]):
        assert np.allclose(*found.loc[pair, SCORES].to_numpy(dtype=float), atol=1e-3)

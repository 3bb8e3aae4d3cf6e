"""Averages of models, and the standard set."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special
from typer.testing import CliRunner

import curemix as cm
from curemix.cli.app import app
from curemix.validation import candidates

pytestmark = pytest.mark.filterwarnings("ignore:The fit lies on a boundary")
OUTCOME = {"time": "years", "event": "died"}
NEW = pd.DataFrame({"arm": ["a", "b", "c"], "age": [50.0, 60.0, 70.0]})
TIMES = np.array([0.5, 2.0, 12.0])
TABLE = cm.LifeTable(cm.datasets.load_us_rates().query("year > 2011"))
BACKGROUND = TABLE.match(age="age", sex={"male": 0.5, "female": 0.5}, year=2012)


def trial(rows=360, end=4.0, seed=0):
    rng = np.random.default_rng(seed)
    arm = np.arange(rows) % 3
    years = np.where(rng.random(rows) < 0.3 + 0.1 * arm, np.inf, rng.lognormal(0.2, 0.9, rows))
    columns = {"arm": np.array([*"abc"])[arm], "age": rng.integers(55, 60, rows).astype(float)}
    return pd.DataFrame(columns).assign(years=np.minimum(years, end), died=years < end)


DATA = trial()


def fit(baseline, structure="mixture", data=DATA, formula="arm", **outcome):
    model = cm.CureModel(formula, formula, baseline=baseline, structure=structure)
    return model.fit(data, **OUTCOME, **outcome)


@pytest.fixture(scope="module")
def models():
    forms = {"cure": ("lognormal",), "weibull": ("weibull",), "none": ("spline-odds-1", "none")}
    return {name: fit(*form, background=BACKGROUND) for name, form in forms.items()}


@pytest.fixture(scope="module")
def mean(models):
    return cm.average(models, [2, 1, 1])


@pytest.fixture
def two_families(monkeypatch):
    monkeypatch.setattr(candidates, "STANDARD_FAMILIES", ("weibull", "spline-odds-1"))


def test_akaike_weights(models):
    odds = np.exp(-0.5 * np.array([one.aic_ - models["cure"].aic_ for one in models.values()]))
    assert_allclose(cm.average(models).weights[list(models)], odds / odds.sum())
    assert_allclose(cm.average(list(models.values())).weights, odds / odds.sum())
    own = cm.average(models, {"none": 3, "cure": 1, "weibull": 0}).weights
    assert own.to_dict() == {"cure": 0.25, "weibull": 0, "none": 0.75}


def test_every_prediction_is_of_the_mean_curve(models, mean):
    def survival(times, **options):
        each = [one.predict_survival(NEW, times, **options) for one in models.values()]
        return np.average(each, axis=0, weights=[2, 1, 1])

    cure = np.average([one.predict_cure(NEW) for one in models.values()], 0, [2, 1, 1])[:, None]
    relative = survival(TIMES, relative=True)
    assert_allclose(mean.predict_survival(NEW, TIMES), survival(TIMES))
    assert_allclose(mean.predict_cumulative_hazard(NEW, TIMES), -np.log(survival(TIMES)))
    assert_allclose(mean.predict_survival(NEW, [12], given=2), survival([12]) / survival([2]))
    assert_allclose(mean.predict_cure(NEW, given=2), cure[:, 0] / relative[:, 1])
    uncured = mean.predict_survival(NEW, TIMES, uncured=True, relative=True)
    assert_allclose(uncured, (relative - cure) / (1 - cure))
    times = TIMES + 0.1  # between birthdays
    slopes = np.log(survival(times - 1e-6) / survival(times + 1e-6)) / 2e-6
    assert_allclose(mean.predict_hazard(NEW, times), slopes, rtol=1e-5)
    medians = mean.predict_quantile(NEW, 0.5).to_numpy()[:, 0]
    assert_allclose(np.diag(survival(medians)), 0.5)
    grid = np.linspace(2, 12, 2001)
    area = 2 + integrate.simpson(survival(grid), x=grid) / survival([2])[:, 0]
    assert_allclose(mean.predict_restricted_mean(NEW, 12, given=2)[12], area, rtol=1e-4)


def test_a_missing_covariate_gives_nan(mean):
    rows = NEW.assign(arm=["a", None, "c"])
    for values in (
        mean.predict_quantile(rows),
        mean.predict_cumulative_hazard(rows, 1),
        mean.predict_hazard(rows, 1),
        mean.predict_cure(rows, given=1),
    ):
        assert np.isnan(np.ravel(values)).tolist() == [False, True, False]


def test_all_the_weight_on_one_model_is_that_model(models):
    alone = cm.average(models, [1, 0, 0])
    for ask in (
        lambda one: cm.intervals(one, NEW, "survival", TIMES),
        lambda one: cm.intervals(one, NEW, "cure"),
        lambda one: cm.life_years(one, DATA, "arm", horizon=40).differences.iloc[:, -3:],
    ):
        assert_allclose(ask(alone), ask(models["cure"]), atol=1e-8)


def test_intervals_and_draws_hold_the_disagreement(models, mean):
    each = [cm.intervals(one, NEW[:1], "survival", 20).iloc[0] for one in models.values()]
    limits = cm.intervals(mean, NEW[:1], "survival", 20).iloc[0]
    assert limits["lower"] < min(one["estimate"] for one in each)
    assert limits["upper"] > max(one["estimate"] for one in each)
    draws = cm.draws(mean, 400)
    assert draws.parameters["model"].value_counts().tolist() == [200, 100, 100]
    drawn = draws.predict_survival(NEW[:1], 20)[20]
    assert_allclose(drawn.quantile([0.025, 0.975]), limits[["lower", "upper"]], atol=0.025)
    assert "cure_fraction" in draws


@pytest.mark.parametrize(
    "options", [{}, {"cure_time": 5}, {"waning": (4, 6), "reference": "a"}], ids=str
)
def test_life_years(models, mean, options):
    def years(model):
        return cm.life_years(model, NEW, "arm", horizon=40, discount=0.035, **options).estimates

    each, found = np.array([years(one)["estimate"] for one in models.values()]), years(mean)
    # Waning acts on the mean curve, which is not quite the mean of the waned ones.
    tolerance = 0.02 if "waning" in options else 1e-9
    assert_allclose(found["estimate"], np.average(each, 0, [2, 1, 1]), rtol=tolerance)
    assert (found["lower"] < each.min(axis=0)).all()
    assert (found["upper"] > each.max(axis=0)).all()


def test_lifetime_quantities_and_contrasts(models, mean):
    for quantity in ("life_lost", "crude_death"):
        each = [cm.intervals(one, NEW, quantity, 40)["estimate"] for one in models.values()]
        found = cm.intervals(mean, NEW, quantity, 40)
        assert_allclose(found["estimate"], np.average(each, 0, [2, 1, 1]))
        assert (found["upper"] > np.max(each, axis=0)).all()
    times = cm.intervals(mean, NEW, "time_to_cure", q=0.7)
    assert_allclose(mean.predict_cure(NEW, given=times["estimate"].to_numpy()), 0.7)
    assert np.isinf(times["upper"]).all()  # a quarter of the weight has nobody cured
    ratios = cm.standardise(mean, DATA, "arm").ratios
    assert np.isfinite(ratios[["lower", "upper"]]).all(axis=None)  # though one model's is 0 / 0


def test_draws_near_a_boundary_stay_near_the_data():
    short = trial(end=1.0, seed=1)
    fits = [fit(one, data=short) for one in ("lognormal", "loglogistic", "exponential")]
    mean = cm.average(fits, [1, 1, 1])
    assert "boundary" in mean.notes[0]
    drawn = cm.draws(mean, 300).predict_survival(NEW, 0.9)[0.9].unstack()
    seen = (short["years"] > 0.9).groupby(short["arm"]).mean().to_numpy()
    assert abs(drawn - seen).max(axis=None) < 0.22  # under six standard errors
    assert (cm.intervals(mean, NEW, "cure")["upper"] < seen + 0.1).all()
    assert (cm.standardise(mean, short, "arm").estimates["upper"] < seen + 0.1).all()


def test_a_fit_that_did_not_converge_has_no_weight(models):
    state = models["cure"]._fitted
    lost = models | {
        "cure": cm.CureModel.of(replace(state, fit=replace(state.fit, converged=False)))
    }
    with pytest.warns(cm.CuremixWarning, match="No weight for 'cure'"):
        mean = cm.average(lost)
    assert mean.weights["cure"] == 0
    assert "did not converge" in cm.standardise(mean, NEW)
    with pytest.raises(cm.InputError, match="weight must be 0"):
        cm.average(lost, [1, 1, 1])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: fit("weibull", data=DATA[1:]), "360 and 359 subjects"),
        (lambda: fit("weibull", data=trial(seed=1)), "rows or outcomes differ"),
        (lambda: fit("weibull", background=BACKGROUND), "different background"),
        (lambda: fit("cox"), "cannot be compared with"),
        (lambda: fit("aft"), "has no AIC"),
        (lambda: cm.CureModel("1", "1"), "not fitted"),
        (lambda: cm.average([fit("weibull")]), "models_"),
    ],
)
def test_refuses_what_cannot_be_compared(other, message):
    with pytest.raises(cm.InputError, match=message):
        cm.average([fit("lognormal"), other()])


@pytest.mark.parametrize(
    "weights", [[1, 1], [1, -1, 1], [0, 0, 0], [1, np.nan, 1], "aic", {"x": 1}]
)
def test_refuses_bad_weights(models, weights):
    with pytest.raises(cm.InputError, match="weights must"):
        cm.average(models, weights)


def test_a_comparison():
    found = cm.compare(cm.candidates("arm", baselines="lognormal"), DATA, cv=2, **OUTCOME)
    weights = cm.average(found).weights
    assert_allclose(weights, special.softmax(-found.table["aic"][weights.index] / 2))


def test_the_whole_set():
    models = cm.standard_models(DATA[:150], **OUTCOME)
    assert len(models) == 30
    assert models.table["aic"].is_monotonic_increasing
    assert_allclose(models.table["weight"], cm.average(models).weights)
    likelihoods = models.table.pivot(index="family", columns="cure", values="log_likelihood")
    # Without cure a Gompertz may level off. Any other is a special case of its cure model.
    assert (likelihoods[True] - likelihoods[False]).drop("gompertz").min() > -1e-3


@pytest.mark.usefixtures("two_families")
def test_arms_apart_are_separate_fits(tmp_path):
    counts = pd.DataFrame({"start": [4], "stop": 8, "at_risk": 100, "survivors": 88, "arm": "b"})
    models = cm.standard_models(DATA, "arm", **OUTCOME, external=counts)
    assert len(models) == 8
    apart = models["spline-odds-1, apart"]
    own = [
        fit("spline-odds-1", "none", rows, "1", external=counts.iloc[:, :4] if arm == "b" else None)
        for arm, rows in DATA.groupby("arm")
    ]
    assert apart.aic_ == pytest.approx(sum(one.aic_ for one in own))
    expected = np.vstack([cm.intervals(one, NEW[:1], "survival", TIMES) for one in own])
    assert_allclose(cm.intervals(apart, NEW, "survival", TIMES), expected, atol=0.025)
    with pytest.raises(cm.InputError, match="'d'"):
        apart.predict_survival(NEW.assign(arm="d"), 1)
    for model in (apart, cm.average([apart, models["weibull, cure"]], [1, 1])):
        model.save(tmp_path / "saved")
        both = (
            cm.intervals(one, NEW, "hazard", TIMES) for one in (model, cm.load(tmp_path / "saved"))
        )
        assert_allclose(*both, rtol=1e-12)


@pytest.mark.usefixtures("two_families")
def test_a_failed_fit_is_reported():
    data = DATA.assign(died=DATA["died"] & (DATA["arm"] != "c"))
    with pytest.raises(cm.InputError, match="Where arm is c, there are no events"):
        cm.standard_models(data, "arm", **OUTCOME)
    data.loc[data.query("arm == 'c'")["years"].idxmax(), ["years", "died"]] = 2.0, True
    with pytest.warns(cm.CuremixWarning, match="Where arm is c: .* two distinct event times"):
        models = cm.standard_models(data, "arm", **OUTCOME)
    assert models.table.loc["spline-odds-1, apart", ["flags", "weight"]].tolist() == ["failed", 0]
    with warnings.catch_warnings(action="ignore"):
        assert "the fit failed" in cm.average(models)


def test_the_command_predicts_from_a_saved_average(mean, tmp_path):
    mean.save(saved := tmp_path / "mean.curemix")
    NEW.to_csv(rows := tmp_path / "new.csv", index=False)
    words = ["predict", saved, rows, "--times", 12, "-o", tmp_path / "out.csv"]
    assert CliRunner().invoke(app, list(map(str, words))).exit_code == 0
    written = pd.read_csv(tmp_path / "out.csv")
    assert_allclose(written["survival_12"], mean.predict_survival(NEW, 12)[12], rtol=1e-5)


def test_only_an_average_of_one_kind_of_tail_is_told_to_compare_others():
    short = trial(end=1.5)
    forms = (
        cm.CureModel("arm", "arm", baseline="lognormal", structure=one, tail="family")
        for one in ("mixture", "none")
    )
    fits = [one.fit(short, **OUTCOME, background=BACKGROUND) for one in forms]
    with pytest.warns(cm.CuremixWarning, match="far too narrow"):
        cm.life_years(cm.average(fits[:1]), short, horizon=30)
    assert "far too narrow" not in cm.life_years(cm.average(fits), short, horizon=30)


def test_a_group_with_no_events_is_not_sure_to_survive():
    data = DATA.assign(died=DATA["died"] & (DATA["arm"] != "c"))
    mean = cm.average([fit("weibull", "none", data), fit("lognormal", data=data)])
    lower = cm.intervals(mean, NEW, "survival", 4.5)["lower"].to_numpy()
    assert lower[2] < 0.97  # the exact limit for no events among 120
    assert lower[0] > 0.15
    assert "no draws" in mean

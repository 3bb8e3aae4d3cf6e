import copy
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from sksurv.nonparametric import kaplan_meier_estimator

import curemix as cm

OUTCOME = {"time": "time", "event": "event"}
STAMP = "The fit did not converge"


def draw(name, *arguments, **options):
    ax = Figure(layout="constrained").add_subplot()
    before = matplotlib.rcParams.copy()
    assert getattr(cm.plot, name)(*arguments, ax=ax, **options) is ax
    ax.figure.draw_without_rendering()
    assert dict.items(matplotlib.rcParams) == dict.items(before)
    return ax


def texts(ax):
    return [one.get_text() for one in ax.findobj(Text)]


def height(line, times):
    x, y = line.get_xydata().T
    if line.get_drawstyle() == "steps-post":
        return y[np.searchsorted(x, times, side="right") - 1]
    return np.interp(times, x, y)


def points(ax):
    return [line.get_xdata()[0] for line in ax.lines if line.get_marker() == "o"]


def cohort(n, seed=0):
    """40% are cured in one half and 80% in the other; the rest have events at rate 1."""
    rng = np.random.default_rng(seed)
    x = rng.integers(2, size=n)
    onset = np.where(rng.random(n) < 0.4 + 0.4 * x, np.inf, rng.exponential(size=n))
    end = rng.uniform(3, 8, n)
    return pd.DataFrame({"x": x, "time": np.minimum(onset, end), "event": onset <= end}), rng


def truth(times):
    return 0.6 + 0.4 * np.exp(-np.asarray(times))


@pytest.fixture(scope="module")
def rows():
    rows = cm.simulate(1, 300, 0)
    return rows.assign(arm=np.where(rows.index % 2, "_$a$", "b" * 300))


@pytest.fixture(scope="module")
def model(rows):
    return cm.CureModel("z1 + z2 + arm", "z1", baseline="weibull").fit(rows, **OUTCOME)


def test_kaplan_meier_and_numbers_at_risk_allow_for_late_entry():
    rows, rng = cohort(200)
    rows["entry"] = rows["time"] * rng.random(200) * rng.integers(2, size=200)
    ax = draw("kaplan_meier", None, rows, entry="entry", **OUTCOME)
    times, survival = kaplan_meier_estimator(rows["event"], rows["time"], rows["entry"])
    assert height(ax.lines[0], times) == pytest.approx(survival)
    counts = [((rows["entry"] <= t) & (rows["time"] >= t)).sum() for t in ax.get_xticks()]
    assert [one.get_text() for one in ax.texts] == ["At risk", *map(str, counts)]


def test_weights_draw_as_repeated_rows(model, rows):
    counts = 1 + rows.index % 3
    weighted = draw("kaplan_meier", model, rows.assign(n=counts), weights="n", by="arm")
    repeated = draw("kaplan_meier", model, rows.loc[rows.index.repeat(counts)], by="arm")
    assert texts(weighted) == texts(repeated)
    for one, other in zip(weighted.lines, repeated.lines, strict=True):
        assert one.get_xydata() == pytest.approx(other.get_xydata())


def test_many_rows_are_thinned_without_visible_error(model):
    rows = cm.simulate(1, 50_000, 1).assign(arm="_$a$")
    observed, fitted = draw("kaplan_meier", model, rows).lines[:2]
    times, survival = kaplan_meier_estimator(rows["event"] > 0, rows["time"])
    assert len(observed.get_xdata()) < 1000
    assert np.abs(height(observed, times) - survival).max() < 0.006
    times, mean = fitted.get_xydata()[::40].T
    assert mean == pytest.approx(model.predict_survival(rows, times).mean(), abs=0.002)


@pytest.mark.parametrize("kind", ["relative", "intervals", "late intervals", "late"])
def test_other_outcomes_get_a_nonparametric_curve_that_finds_the_truth(kind):
    rows, rng = cohort(12_000)
    outcome = dict(OUTCOME)
    if kind == "relative":
        other = rng.exponential(5, len(rows))
        rows = rows.assign(event=rows["event"] | (other < rows["time"]), rate=0.2)
        rows["time"], outcome["expected_hazard"] = np.minimum(rows["time"], other), "rate"
    if "late" in kind:
        rows["entry"], outcome["entry"] = rng.integers(3, size=len(rows)) * 1.0, "entry"
        rows = rows[rows["time"] > rows["entry"]].copy()
    if "intervals" in kind:
        rows["upper"], outcome["upper"] = np.ceil(rows["time"]).where(rows["event"]), "upper"
        rows["time"] = np.floor(rows["time"])
    model = cm.CureModel("x", "1", baseline="exponential").fit(rows, **outcome)
    ax = draw("kaplan_meier", model, rows)
    for line in ax.lines[:2]:
        assert height(line, [1, 2, 3]) == pytest.approx(truth([1, 2, 3]), abs=0.025)
    assert any("Kaplan" in text for text in texts(ax)) == (kind == "late")


def test_relative_survival_is_drawn_for_a_group_with_no_events_and_for_one_subject():
    rows = cohort(200)[0].assign(rate=0.01)
    rows["x"] = np.where(rows["event"], rows.index == rows["event"].idxmax(), 2 * rows["x"])
    ax = draw("kaplan_meier", None, rows, by="x", expected_hazard="rate", **OUTCOME)
    assert len(ax.lines) == 3 and (ax.lines[2].get_ydata() == 1).all()


def test_competing_events_have_a_curve_for_each_event_and_group_over_the_numbers_at_risk():
    rows, rng = cohort(300)
    rows["event"] = rows["event"] * rng.integers(1, 3, len(rows))
    causes = {event: cm.CureModel("x", "1", baseline="exponential") for event in (1, 2)}
    ax = draw("cumulative_incidence", cm.CompetingEvents(causes).fit(rows, **OUTCOME), rows, by="x")
    keys = [text.get_text() for text in ax.get_legend().get_texts()]
    assert keys[:4] == ["1, 0", "2, 0", "1, 1", "2, 1"]
    for line, (x, event) in zip(ax.lines[::2], np.ndindex(2, 2), strict=True):
        # Nobody is censored before time 3, so up to then the estimate is a plain proportion.
        group = rows[rows["x"] == x]
        share = ((group["event"] == event + 1) & (group["time"] <= 2)).mean()
        assert height(line, 2) == pytest.approx(share)
    counts = [str((group["time"] >= time).sum()) for time in ax.get_xticks()]
    assert [one.get_text() for one in ax.texts][-len(counts) :] == counts


def test_survival_draws_the_predictions(model, rows):
    ax = draw("survival", model, rows[:2], intervals=True, until=50)
    times = ax.lines[0].get_xdata()
    for line, (row, uncured) in zip(ax.lines, np.ndindex(2, 2), strict=False):
        predicted = model.predict_survival(rows[:2], times, uncured=bool(uncured))
        assert line.get_ydata() == pytest.approx(predicted.iloc[row])
    assert len(ax.collections) == 4
    assert "End of follow-up" in texts(ax)


def test_areas_under_roc_curves_are_the_metrics(model, rows):
    time = rows["time"].median()
    for ax, area in (
        (draw("roc", model, rows, times=time), cm.metrics.auc(model, rows, times=[time]).iloc[0]),
        (draw("imputed_roc", model, rows), cm.metrics.imputed_auc(model, rows)),
    ):
        x, y = ax.lines[1].get_xydata().T
        assert np.trapezoid(y, x) == pytest.approx(area, abs=1e-4)
    assert any("imputed AUC" in text for text in texts(ax))


def test_residuals_and_calibration_show_a_right_model_and_a_missing_covariate():
    rows, _ = cohort(4000)
    right, wrong = (cm.CureModel(f, "1").fit(rows, **OUTCOME) for f in ("x", "1"))
    for ax in (draw("residuals", right, rows), draw("calibration", right, rows, times=2)):
        assert ax.lines[1].get_ydata() == pytest.approx(ax.lines[1].get_xdata(), abs=0.06)
    assert points(draw("residuals", right, rows, against="x")) == pytest.approx([0, 0], abs=0.02)
    low, high = points(draw("residuals", wrong, rows, against="x"))
    assert low > 0.15 and high < -0.15


def test_forest_places_ratios_on_their_ticks(model):
    ax = draw("forest", model)
    slopes = model.coefficients_.drop("Intercept", level="term")
    assert points(ax)[-1] == pytest.approx(slopes["estimate"].iloc[-1])
    assert np.exp(ax.get_xticks()) == pytest.approx(
        [float(label.get_text()) for label in ax.get_xticklabels()]
    )
    assert "Among the uncured: time ratio" in texts(ax)


def test_forest_shows_an_unbounded_interval_and_a_missing_one():
    rows, _ = cohort(200)
    rows.loc[rows["x"] == 1, "event"] = False
    with pytest.warns(cm.CuremixWarning):
        model = cm.CureModel("x", "1").fit(rows, **OUTCOME)
    ax = draw("forest", model)
    assert "unbounded" in texts(ax) and points(ax) == [0]  # only the reference
    ridge = cm.CureModel("x", "1", penalty="ridge").fit(rows, **OUTCOME)
    assert "Ratio (no intervals)" in texts(draw("forest", ridge))


def test_results_are_drawn_as_they_stand(model, rows):
    diagnosis = cm.diagnose(model, rows)
    x, y = draw("profile_likelihood", diagnosis).lines[0].get_xydata().T
    assert x[y.argmax()] == pytest.approx(model.cure_fraction_, abs=1e-3)
    cures = diagnosis.sensitivity["cure_fraction"]
    assert points(draw("tail_sensitivity", diagnosis))[: len(cures)] == pytest.approx(cures)
    importance = cm.permutation_importance(model, rows, cv=2, repeats=2)
    assert points(draw("importance", importance)) == pytest.approx(importance.table["importance"])
    comparison = cm.compare({"a": model}, rows, cv=2, times=[0.5], **OUTCOME)
    assert points(draw("comparison", comparison)) == pytest.approx(comparison["difference"])
    held_out = comparison.calibration()["observed"]
    assert draw("calibration", comparison).lines[1].get_ydata() == pytest.approx(held_out)


def test_a_penalty_path_and_its_stability(rows):
    lasso = cm.CureModel("z1 + z2 + arm", "1", penalty="lasso").fit(rows, **OUTCOME)
    path, stability = cm.penalty_path(lasso, rows), cm.stability_selection(lasso, rows, n=4)
    ax = draw("penalty_path", path)
    first = ax.get_legend().get_texts()[0].get_text()
    assert ax.lines[0].get_ydata() == pytest.approx(path.coefficients["incidence"][first])
    assert points(draw("stability_selection", stability)) == pytest.approx(stability.frequencies)


def test_partial_dependence_on_numbers_and_categories(model, rows):
    cures = cm.partial_dependence(model, rows, "z1", "arm")
    lines = draw("partial_dependence", model, rows, "arm", "z1").lines
    assert np.transpose([line.get_ydata() for line in lines]) == pytest.approx(cures.to_numpy())
    ax = draw("partial_dependence", model, rows, "z1", "z2")
    assert (ax.get_xlabel(), ax.get_ylabel(), len(ax.figure.axes)) == ("z1", "z2", 2)


def test_names_stay_text_and_leave_room_for_the_plot(model, rows):
    ax = draw("kaplan_meier", model, rows, by="arm")
    first, second = (text.get_text() for text in ax.get_legend().get_texts()[:2])
    assert first == r"_\$a\$" and "…" in second
    assert ax.get_position().width > 0.6
    assert draw("forest", model).get_position().width > 0.25


def test_a_failed_fit_says_so_on_every_plot(model, rows):
    failed = copy.copy(model)
    failed._state = replace(failed._state, fit=replace(model._fitted.fit, converged=False))
    assert STAMP not in texts(draw("forest", model))
    diagnosis = cm.diagnose(failed, rows)
    for ax in (
        *(draw(name, failed, rows) for name in ("kaplan_meier", "imputed_roc", "residuals")),
        *(draw(name, failed, rows, times=0.5) for name in ("roc", "calibration")),
        *(draw(name, diagnosis) for name in ("profile_likelihood", "tail_sensitivity")),
        draw("survival", failed, rows[:1]),
        draw("forest", failed),
        draw("partial_dependence", failed, rows, "z1"),
    ):
        assert STAMP in texts(ax)


def test_mistakes_are_named(model, rows):
    for message, name, arguments in (
        ("1 to 8 profiles", "survival", (model, rows)),
        ("lacks a value", "survival", (model, rows[:1].assign(z1=np.nan))),
        ("cm.diagnose", "profile_likelihood", (model,)),
        ("times=", "roc", (model, rows)),
    ):
        with pytest.raises(cm.InputError, match=message):
            draw(name, *arguments)


@pytest.mark.parametrize("roles", [{}, {"expected_hazard": np.full(4000, 1e-9)}])
def test_times_rounded_down_are_drawn_on_the_fitted_clock(roles):
    data = cohort(4000)[0].assign(time=lambda rows: np.floor(rows["time"]))
    model = cm.CureModel("1", "1", baseline="weibull", rounding="down")
    model.fit(data, **OUTCOME, **roles)
    observed, fitted = draw("kaplan_meier", model, data, **OUTCOME, **roles).lines[:2]
    for line in (observed, fitted):
        assert height(line, [1, 2, 3]) == pytest.approx(truth([1, 2, 3]), abs=0.025)


def test_times_carry_their_unit_in_plots_comparisons_and_diagnoses():
    rows = cohort(200)[0].rename(columns={"time": "months"})
    outcome = OUTCOME | {"time": "months"}
    model = cm.CureModel("x", "1", baseline="exponential").fit(rows, **outcome)
    compared = cm.compare({"one": model}, rows, **outcome, times=2, cv=2)
    diagnosis = cm.diagnose(model, rows)
    for name in ("roc", "calibration"):
        for ax in (draw(name, model, rows, times=2), draw(name, compared)):
            assert any(one.startswith("By 2 months") for one in texts(ax))
    assert any(one.endswith(" months") for one in texts(draw("tail_sensitivity", diagnosis)))
    assert "At 2 months" in str(compared)
    assert f"up to {rows['months'].max():.4g} months" in diagnosis

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from report.test_plots import STAMP, draw, height, texts

import curemix as cm
from curemix.data.nonparametric import smoothed_hazard
from curemix.data.sample import gather
from curemix.models.prediction import fitted_of

OTHER = 0.02
TABLE = cm.LifeTable(pd.DataFrame({"age": range(110), "hazard": OTHER})).match(age=60)
OUTCOME = {"time": "years", "event": "died"}


@pytest.fixture(scope="module")
def trial():
    """The disease kills at a rate of 0.4 under control, and of 0.2 under the drug."""
    rng, arm = np.random.default_rng(0), np.tile(["control", "a $drug$"], 1500)
    death = rng.exponential(1 / (OTHER + np.where(arm == "control", 0.4, 0.2)))
    return pd.DataFrame({"arm": arm, "years": np.minimum(death, 4), "died": death < 4})


@pytest.fixture(scope="module")
def models(trial):
    forms = {"plain": ("1", "exponential", "none"), "cure": ("arm", "weibull", "mixture")}
    return {
        name: cm.CureModel(incidence, "arm", baseline=baseline, structure=structure).fit(
            trial, **OUTCOME, background=TABLE
        )
        for name, (incidence, baseline, structure) in forms.items()
    }


def dashed(ax):
    return [line for line in ax.lines if line.get_zorder() == 3]


def smoothed(time, event, **more):
    return smoothed_hazard(
        gather(pd.DataFrame(index=range(len(time))), [], time=time, event=event, **more).outcome
    )


def test_the_smoothed_hazard_follows_a_known_one_to_both_ends():
    rng = np.random.default_rng(1)
    death, entry = 2 * (np.sqrt(1 + rng.exponential(size=20_000)) - 1), rng.uniform(-1, 1, 20_000)
    seen = death > entry
    death, entry = death[seen], np.maximum(entry[seen], 0)
    found = smoothed(np.minimum(death, 2), death < 2, entry=entry)
    truth = 1 + found.times / 2
    assert found.times[0] < 0.001 < 1.95 < found.times[-1]
    assert found.hazard == pytest.approx(truth, rel=0.13)
    assert np.mean((found.lower < truth) & (truth < found.upper)) > 0.8


def test_rounded_times_leave_no_gaps_in_the_smoothed_hazard():
    months = np.ceil(np.random.default_rng(2).exponential(30, 5000))
    found = smoothed(np.minimum(months, 36), months <= 36)
    assert found.hazard == pytest.approx(1 / 30, rel=0.15)


def test_too_few_events_give_no_smoothed_hazard():
    assert smoothed(np.arange(1.0, 31), np.arange(30) < 2) is None


def test_every_model_is_drawn_with_the_average_and_the_population(trial, models):
    control = trial[trial["arm"] == "control"]
    ax = draw("extrapolation", mean := cm.average(models), control, until=30)
    times = dashed(ax)[0].get_xdata()
    named = [line for line in ax.lines if line.get_linewidth() == 1.3]
    for name, line in zip(mean.weights.sort_values().index[::-1], named, strict=True):
        assert line.get_ydata() == pytest.approx(
            models[name].predict_survival(control[:1], times).iloc[0]
        )
        assert f"{name} ({mean.weights[name]:.0%})" in texts(ax)
    assert dashed(ax)[0].get_ydata() == pytest.approx(
        mean.predict_survival(control[:1], times).iloc[0]
    )
    (population,) = (line for line in ax.lines if line.get_linestyle() == "-.")
    assert population.get_ydata() == pytest.approx(np.exp(-OTHER * times))
    assert {"Time (years)", "End of follow-up"} <= set(texts(ax))


def test_the_hazard_is_from_all_causes(trial, models):
    ax = draw("hazard", models["plain"], trial, by="arm")
    observed = [line for line in ax.lines if line.get_linewidth() == 1.2]
    for truth, fitted, seen in zip((0.22, 0.42), dashed(ax), observed, strict=True):
        assert fitted.get_ydata() == pytest.approx(truth, rel=0.06)
        assert height(seen, [0.5, 2, 3]) == pytest.approx(truth, rel=0.12)
    assert ax.get_ylabel() == "Hazard per year"


def test_the_hazard_ratio_wanes_to_one_against_the_control_arm(trial, models):
    ax = draw("hazard_ratio", models["plain"], trial, "arm", until=20, waning=(5, 10))
    drug, control = models["plain"].predict_hazard({"arm": ["a $drug$", "control"]}, 1)[1]
    ratio = drug / control
    assert height(dashed(ax)[0], [2, 7.5, 15]) == pytest.approx([ratio, (1 + ratio) / 2, 1], 1e-3)
    assert ax.get_ylabel() == "All-cause hazard ratio to control"


def test_the_excess_hazard_ratio_leaves_out_other_deaths(trial, models):
    by_column = cm.CureModel("1", "arm", baseline="exponential", structure="none")
    rows = trial.assign(other=OTHER)
    by_column.fit(rows, **OUTCOME, expected_hazard="other")
    excess = models["plain"].predict_hazard({"arm": ["a $drug$", "control"]}, 1, relative=True)[1]
    for model in (models["plain"], by_column):
        ax = draw("hazard_ratio", model, rows, "arm", relative=True)
        assert dashed(ax)[0].get_ydata() == pytest.approx(excess[0] / excess[1], rel=1e-4)
        assert ax.get_ylabel() == "Excess hazard ratio to control"


def test_a_ratio_of_hazards_that_have_ended_is_not_drawn_from_round_off():
    rows = cm.datasets.load_colon().query("treatment != 'levamisole'")
    model = cm.CureModel("treatment", "1", baseline="weibull", tail="family")
    model.fit(rows, time="years", event="relapse")
    times, ratio = dashed(draw("hazard_ratio", model, rows, "treatment", until=39))[0].get_data()
    late = ratio[(times > 15) & ~np.isnan(ratio)]
    assert late == pytest.approx(late[0], rel=0.01)
    with pytest.raises(cm.InputError, match="relative=True is for a model fitted with background="):
        draw("hazard_ratio", model, rows, "treatment", relative=True)


def test_the_cumulative_hazard_is_drawn_on_log_scales_with_or_without_a_model(trial, models):
    for ax in (
        draw("log_cumulative_hazard", None, trial, by="arm", **OUTCOME),
        draw("log_cumulative_hazard", models["plain"], trial, by="arm"),
    ):
        assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
        assert height(ax.lines[-1], [1, 3]) == pytest.approx([0.42, 1.26], rel=0.08)


def test_a_fit_that_did_not_converge_says_so(trial, models):
    fitted = fitted_of(models["cure"])
    lost = cm.CureModel.of(replace(fitted, fit=replace(fitted.fit, converged=False)))
    for name in ("extrapolation", "hazard", "log_cumulative_hazard"):
        assert STAMP in texts(draw(name, lost, trial))
    assert STAMP in texts(draw("hazard_ratio", lost, trial, "arm"))
    with pytest.warns(cm.CuremixWarning, match="did not converge"):
        ax = draw("extrapolation", {**models, "lost": lost}, trial)
    assert "1 more did not\nconverge" in texts(ax)


def test_what_cannot_be_drawn_is_refused_by_name(trial, models):
    with pytest.raises(cm.InputError, match="baseline='spline'"):
        draw("hazard", cm.CureModel("1", "arm").fit(trial[:300], **OUTCOME), trial)
    with pytest.raises(cm.InputError, match="treatment column"):
        draw("extrapolation", models, trial, waning=(5, 10))
    with pytest.raises(cm.InputError, match="Did you mean 'waning'"):
        draw("hazard", models, trial, wanning=(5, 10))

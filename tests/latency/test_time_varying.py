"""Effects that change with time: tvc() in a spline latency."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from typer.testing import CliRunner

import curemix as cm
from curemix.cli.app import app

TRIAL = cm.datasets.load_colon()[:500]
ARMS = pd.DataFrame({"arm": [0, 1], "age": 0.0})


def crossing(n, cure=0.0, shapes=(1.4, 0.9), seed=0):
    rng = np.random.default_rng(seed)
    arm, age = rng.integers(2, size=n), rng.normal(size=n)
    onset = 1.5 * (rng.exponential(size=n) / np.exp(0.3 * age)) ** (1 / np.take(shapes, arm))
    onset, end = np.where(rng.random(n) < cure, np.inf, onset), rng.uniform(4, 12, n)
    return pd.DataFrame({"arm": arm, "age": age, "t": np.minimum(onset, end), "d": onset < end})


def fit(rows, latency="tvc(arm) + age", outcome=None, **options):
    model = cm.CureModel("1", latency, **{"baseline": "spline"} | options)
    return model.fit(rows, **{"time": "t", "event": "d"} | (outcome or {}))


def fit_trial(latency, incidence="1", **options):
    model = cm.CureModel(incidence, latency, **{"baseline": "spline"} | options)
    return model.fit(TRIAL, time="years", event="relapse")


def test_rstpm2(shared):
    cases = json.loads((shared / "reference_extended.json").read_text())
    known = next(one for one in cases if one["id"] == "rstpm2_colondc_tvc")["values"]
    rows = pd.read_csv(shared / "colondc.csv").query("stage in ['Localised', 'Distant']")
    outcome = {"time": "fuyear", "event": "status", "expected_hazard": "bhazard"}
    form = {"baseline": cm.RoystonParmar(knots=4), "structure": "none"}
    plain, model = (fit(rows, one, outcome, **form) for one in ("stage", "tvc(stage, df=3)"))
    asked = {"quantity": "hazard", "reference": "Localised"}
    found = cm.standardise(model, rows[:50], "stage", known["times"][:4], **asked).ratios
    assert found["estimate"].between(known["lower"][:4], known["upper"][:4]).all()
    gain = model.log_likelihood_ - plain.log_likelihood_
    assert gain > known["log_likelihood_gain_over_proportional"]
    # By default rstpm2 1.7.1 stops short of the maximum. Started there, it gives these.
    assert_allclose(gain, 107.72, atol=0.1)
    with pytest.warns(cm.CuremixWarning, match="raised to a floor"):
        hazards = model.predict_hazard(rows.groupby("stage").head(1), times=[*known["times"], 15])
    ratios = (hazards.iloc[0] / hazards.iloc[1]).to_numpy()
    assert_allclose(ratios[:-1], [17.914, 13.948, 10.132, 3.787, 1.258], rtol=0.01)
    assert 0 < ratios[-1] < 0.1  # rstpm2 has -0.34


def test_the_limits_of_a_ratio_do_not_close_in_after_follow_up():
    rows = crossing(600, cure=0.3)
    model = fit(rows, "tvc(arm, df=1)")
    found = cm.standardise(model, rows, "arm", [4, 8, 16], quantity="hazard").ratios
    assert (found["upper"] / found["lower"]).is_monotonic_increasing
    assert (found["lower"] < found["estimate"]).all() and (found["estimate"] < found["upper"]).all()


@pytest.mark.parametrize(
    "options",
    [{"structure": "none"}, {}, {"tail": "zero"}, {"tail": "family"}],
)
def test_a_known_ratio_is_recovered(options):
    cure, times = 0.0 if "structure" in options else 0.4, np.array([0.5, 1, 2, 3])
    model = fit(crossing(6000, cure), **options)
    asked = {"quantity": "hazard", "uncured": bool(cure), "level": 0.99}
    found = cm.standardise(model, ARMS, "arm", times, **asked).ratios
    truth = 0.9 / 1.4 * (times / 1.5) ** -0.5
    assert ((found["lower"] < truth) & (truth < found["upper"])).all()
    assert_allclose(found["estimate"], truth, rtol=0.15)
    assert_allclose(model.cure_fraction_, cure, atol=0.025)


def written_out(model, rows, point, scale, has_cure):
    """The likelihood of tvc(arm, df=1) + age on a spline with no bend, from `parameters_`."""
    *odds, level, arm, age, log_slope, tilt = point
    uncured, middle = special.expit(odds[0]) if has_cure else 1.0, np.mean(model.knots_)
    slope = 0.05 + np.exp(log_slope) + tilt * (rows["arm"] - rows["arm"].mean())
    links = {
        "hazard": lambda w: np.exp(-np.exp(w)),
        "odds": lambda w: special.expit(-w),
        "normal": lambda w: special.ndtr(-w),
    }

    def survival(t):
        w = level + arm * rows["arm"] + age * rows["age"] + slope * (np.log(t) - middle)
        return 1 - uncured + uncured * links[scale](w)

    start, peers = rows["t"], rows["peers"]
    density = (survival(start * (1 - 1e-4)) - survival(start * (1 + 1e-4))) / (2e-4 * start)
    end = np.fmax(rows["upper"], start)
    within = survival(start) - survival(end)
    event = np.where(end > start, within, density + peers * survival(start))
    return np.log(np.where(rows["d"], event, survival(start)) / survival(rows["entry"])).sum()


@pytest.mark.filterwarnings("ignore:.*(enter late|excess deaths have not ended)")
@pytest.mark.parametrize("is_excess", [False, True])
@pytest.mark.parametrize("structure", ["mixture", "none"])
@pytest.mark.parametrize("scale", ["hazard", "odds", "normal"])
def test_the_likelihood_and_its_derivatives_by_finite_differences(scale, structure, is_excess):
    has_cure = structure != "none"
    rows = crossing(500, 0.4 * has_cure).assign(peers=0.01 * is_excess)
    entry = np.random.default_rng(1).uniform(0.01, 0.3, len(rows))
    rows = rows.assign(entry=entry)[rows["t"] > entry]
    rows["upper"] = (rows["t"] * np.where(rows.index % 2 | is_excess, 1.0, 1.3)).where(rows["d"])
    outcome = {"expected_hazard": "peers"} if is_excess else {"event": None, "upper": "upper"}
    outcome["entry"] = "entry"
    options = {"structure": structure, "baseline": cm.RoystonParmar(0, scale=scale)}
    model = fit(rows, "tvc(arm, df=1) + age", outcome, tail="family", **options)
    point, columns = model.parameters_.to_numpy(), rows.to_records().view(np.ndarray)

    def value(shift):
        return written_out(model, columns, point + shift, scale, has_cure)

    # In units of the errors, the gradient is 0 and the information is the identity.
    steps = 0.02 * np.linalg.cholesky(model.covariance_).T
    assert_allclose(value(0), model.log_likelihood_, atol=1e-4)
    assert_allclose([(value(a) - value(-a)) / 0.04 for a in steps], 0, atol=1e-3)
    bends = [
        [value(a - b) + value(b - a) - value(a + b) - value(-a - b) for a in steps] for b in steps
    ]
    assert_allclose(np.array(bends) / 0.04**2, np.eye(len(point)), atol=0.01)


def test_splitting_follow_up_changes_nothing():
    rows = crossing(400, 0.3).assign(id=range(400), start=0.0)
    first = rows.assign(t=rows["t"] / 2, d=False)
    split = pd.concat([first, rows.assign(start=first["t"], age=rows["age"] + 1e-7)])
    split = split.reset_index(drop=True)
    whole = fit(rows, tail="family")
    parts = fit(split, outcome={"entry": "start", "subject": "id"}, tail="family")
    assert_allclose(parts.log_likelihood_, whole.log_likelihood_, atol=0.02)
    expected = whole.predict_survival(ARMS, times=[1, 3])
    assert_allclose(
        parts.predict_survival(ARMS.assign(id=[0, 1]), times=[1, 3]), expected, atol=2e-3
    )


def test_no_group_s_uncured_level_off():
    """One arm has a plateau that the incidence leaves out, so its spline would go flat."""
    rows = pd.concat([crossing(1500, 0.1).query("arm == 0"), crossing(1500, 0.6).query("arm == 1")])
    rows["d"] &= (rows["arm"] == 0) | (rows["t"] < 1)
    rows.loc[~rows["d"] & (rows["arm"] == 1), "t"] += 4
    model = fit(rows, "tvc(arm)", cure_prior=0.1)
    assert model.converged_
    with pytest.warns(cm.CuremixWarning, match="raised to a floor"):
        late = model.predict_survival(ARMS[1:], times=[1e2, 1e4], uncured=True).to_numpy()[0]
    assert_allclose(np.diff(np.log(-np.log(late))) / np.log(100), 0.05, atol=1e-6)
    # The floor was in the fit too, so the curves that predict are those that were fitted.
    survival = model.predict_survival
    with pytest.warns(cm.CuremixWarning):
        parts = [
            (np.diag(one(group, times=group["t"])), group["d"])
            for _, group in rows.groupby("arm")
            for one in (survival, model.predict_hazard)
        ]
    total = sum(np.log(s).sum() for s, _ in parts[::2]) + sum(d @ np.log(h) for h, d in parts[1::2])
    assert_allclose(total, model.log_likelihood_, atol=0.3)


def test_a_curve_that_would_fall_is_raised_and_says_so():
    rows = crossing(1500).assign(dose=lambda rows: rows["arm"] * 1.0)
    model = fit(rows, "tvc(dose, df=1)", structure="none")
    times, beyond = np.geomspace(0.01, 50, 40), pd.DataFrame({"dose": [4.0]})
    with pytest.warns(cm.CuremixWarning, match="raised to a floor"):
        cumulative = model.predict_cumulative_hazard(beyond, times=times).to_numpy()[0]
        hazard = model.predict_hazard(beyond, times=times).to_numpy()[0]
    assert_allclose(np.diff(np.log(cumulative)) / np.diff(np.log(times)), 0.05)
    assert_allclose(hazard * times / cumulative, 0.05)


def test_no_prediction_depends_on_the_reference_level():
    first, second = (
        fit_trial(f"tvc(C(sex, ref='{level}'), df=2)", structure="none")
        for level in ("male", "female")
    )
    asked = {"X": TRIAL[:9], "times": [1, 4]}
    assert_allclose(first.predict_survival(**asked), second.predict_survival(**asked), atol=1e-6)


def test_the_likelihood_ratio_test_counts_the_spline_s_terms():
    rows = crossing(2000, 0.3)
    plain, line, bent, wide = (
        fit(rows, one) for one in ("arm", "tvc(arm, df=1)", "tvc(arm, df=2)", "tvc(arm, df=3)")
    )
    test = cm.likelihood_ratio_test(plain, wide)
    assert test.df == 3 and test.p < 1e-4
    assert cm.likelihood_ratio_test(line, wide).df == 2
    with pytest.raises(cm.InputError, match="not nested"):
        cm.likelihood_ratio_test(bent, wide)


def test_the_command_fits_and_saves_a_model_that_shows_no_constant_ratio(tmp_path):
    TRIAL.to_csv(data := tmp_path / "trial.csv", index=False)
    line = ["fit", str(data), "--time", "years", "--event", "relapse", "--baseline", "spline"]
    line += ["--incidence", "1", "--latency", "tvc(sex) + age", "--output", str(tmp_path / "model")]
    result = CliRunner().invoke(app, line)
    assert result.exit_code == 0, result.output
    constant, varying = result.output.split("Effects that change with time")
    assert "hazard ratio (95% CI)" in constant and "sex[" not in constant
    assert "tvc 3: sex[T.male]" in varying and "95% CI" not in varying
    saved, model = cm.load(tmp_path / "model"), fit_trial("tvc(sex) + age")
    first, second = (cm.intervals(one, TRIAL[:2], "survival", [1, 20]) for one in (saved, model))
    assert_allclose(first, second, rtol=1e-5)


@pytest.mark.parametrize(
    ("latency", "options", "message"),
    [
        ("age", {"incidence": "tvc(age)"}, "in the latency's formula alone"),
        ("log(tvc(age))", {}, "a term of its own"),
        ("tvc(age)", {"baseline": "cox"}, 'baseline="spline"'),
        ("tvc(age)", {"baseline": "weibull"}, 'baseline="spline"'),
        ("tvc(age)", {"penalty": "ridge"}, "a penalty"),
        ("tvc(age)", {"learner": "forest"}, "a learner"),
        ("tvc(age)", {"shape": "sex"}, "shape="),
        ("tvc(age) * sex", {}, "no interaction"),
        ("tvc(age + sex)", {}, "no interaction"),
        ("tvc(age, df=0)", {}, "from 1 to 10"),
        ("tvc(age, df=2.5)", {}, "from 1 to 10"),
        ("tvc(age, df=1) + tvc(sex)", {}, "the same df"),
    ],
)
def test_refusals(latency, options, message):
    with pytest.raises(cm.InputError, match=message):
        fit_trial(latency, **options)

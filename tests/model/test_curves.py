"""Every prediction against the survival function, by independent arithmetic."""

import numpy as np
import pandas as pd
import pytest
from model.cohort import cohort, fitted
from scipy import integrate, special

import curemix as cm
from curemix.families import FAMILIES
from curemix.models.request import ConditionalCurves

NEW = pd.DataFrame({"age": [45.0, 78.0], "arm": ["new", "old"]})
STRUCTURES = ["mixture", "promotion", cm.Transformation(0.4), "none"]
SMOOTH = [{"baseline": name} for name in FAMILIES]
SMOOTH += [
    {"baseline": b, "structure": s} for b in ("weibull", "loglogistic") for s in STRUCTURES[1:]
]
SMOOTH += [{"baseline": "weibull", "shape": "arm"}, {"baseline": "lognormal", "relative": True}]
STEPS = [{"baseline": b, "tail": t} for b in ("cox", "aft") for t in ("zero", "exponential")]
STEPS += [{"structure": s, "tail": "exponential"} for s in STRUCTURES[1:]]
VIEWS = [{"given": g, "uncured": u} for g in (None, 0.7) for u in (False, True)]
pytestmark = pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")


def each(cases):
    return pytest.mark.parametrize("options", cases, ids=lambda o: "-".join(map(str, o.values())))


def general(times):
    """A Gompertz population, about 70 years old."""
    return np.exp(-0.2 * np.expm1(0.1 * times))


def survival(model, times, rows=NEW, **view):
    return model.predict_survival(rows, times, **view).to_numpy()


def integral(model, start, end, **view):
    """By SciPy's adaptive quadrature, for each subject."""
    found = integrate.cubature(
        lambda t: survival(model, t[:, 0], **view).T, [start], [end], rtol=1e-8
    )
    return found.estimate


def test_weibull_by_hand():
    model = fitted(baseline="weibull")
    b, shape = model.coefficients_["estimate"], model.family_parameters_["estimate"]["shape"]
    design = np.array([[1, 45, 0], [1, 78, 1]])
    uncured, scale = special.expit(design @ b["incidence"]), np.exp(design @ b["latency"])
    latent = np.exp(-((2 / scale) ** shape))
    np.testing.assert_allclose(model.predict_cure(NEW), 1 - uncured)
    np.testing.assert_allclose(survival(model, 2)[:, 0], 1 - uncured + uncured * latent)
    np.testing.assert_allclose(survival(model, 2, uncured=True)[:, 0], latent)
    median = model.predict_quantile(NEW, uncured=True)[0.5]
    np.testing.assert_allclose(median, scale * np.log(2) ** (1 / shape))
    mean = model.predict_restricted_mean(NEW, 1e4, uncured=True)[1e4]
    np.testing.assert_allclose(mean, scale * special.gamma(1 + 1 / shape), rtol=1e-7)


@each(SMOOTH + STEPS)
def test_the_curves_agree_with_each_other(options):
    model, times = fitted(**options), np.array([0, 0.3, 0.7, 1, 2, 6, 1e3, 1e200, np.inf])
    whole, cure = survival(model, times), model.predict_cure(NEW).to_numpy()[:, None]
    assert (whole[:, 0] == 1).all() and (np.diff(whole) <= 1e-15).all()
    if options.get("structure") != "none" or "baseline" in options:
        np.testing.assert_allclose(whole[:, -1:], cure, atol=1e-12)
    uncured = survival(model, times, uncured=True)
    np.testing.assert_allclose(uncured, (whole - cure) / (1 - cure), atol=1e-12)
    np.testing.assert_allclose(model.predict_cure(NEW, 0.7), cure[:, 0] / whole[:, 2])
    for view, curve in zip(VIEWS[2:], (whole, uncured), strict=True):
        later = survival(model, times, **view)
        np.testing.assert_allclose(later, np.minimum(curve / curve[:, [2]], 1), atol=1e-12)
        np.testing.assert_allclose(
            np.exp(-model.predict_cumulative_hazard(NEW, times, **view)), later
        )
        np.testing.assert_allclose(
            model.predict_survival_at(NEW, [1, 2], **view), later[[0, 1], [3, 4]]
        )


@each(SMOOTH)
def test_hazard_is_the_slope_of_the_cumulative_hazard(options):
    model, times = fitted(**options), np.array([0.05, 0.6, 1.0, 3.0])
    for view in VIEWS:
        above, below = (
            model.predict_cumulative_hazard(NEW, times + step, **view).to_numpy()
            for step in (1e-5, -1e-5)
        )
        hazard = model.predict_hazard(NEW, times, **view)
        np.testing.assert_allclose(hazard, (above - below) / 2e-5, rtol=1e-5, atol=1e-9)
        assert (model.predict_hazard(NEW, [0, 1e3, 1e200], **view) >= 0).all(axis=None)


def test_a_step_baseline_has_no_hazard():
    with pytest.raises(cm.InputError, match="baseline='spline'"):
        fitted().predict_hazard(NEW, 1)


@each(SMOOTH + STEPS)
def test_a_quantile_is_when_survival_first_falls_that_far(options):
    model, shares = fitted(**options), np.array([1e-4, 0.1, 0.5, 0.97])
    rows = NEW.loc[NEW.index.repeat(len(shares))]
    levels = np.tile(1 - shares, len(NEW))
    for view in VIEWS:
        times = model.predict_quantile(NEW, shares, **view).to_numpy().ravel()
        at, before = (model.predict_survival_at(rows, times * k, **view) for k in (1, 1 - 1e-6))
        assert (before > levels).all()
        assert ((at <= levels + 1e-11) == np.isfinite(times)).all()


@each(SMOOTH)
def test_restricted_mean_of_a_smooth_curve(options):
    model = fitted(**options)
    for view in VIEWS:
        start = view["given"] or 0
        first = start + integral(model, start, 2, **view)
        expected = np.column_stack([first, first + integral(model, 2, 60, **view)])
        found = model.predict_restricted_mean(NEW, [2, 60], **view)
        np.testing.assert_allclose(found, expected, rtol=2e-6)


@each([*STEPS, {"rows": 3000, "tail": "exponential"}, {"rows": 3000, "baseline": "aft"}])
def test_restricted_mean_of_a_step_curve(options):
    """With 3,000 rows there are enough steps for them to be pooled."""
    model = fitted(**options)
    latency = model._fitted.fit.curves.latency
    paces = np.broadcast_to(latency.scales(model._fitted.encoder.encode(NEW))[0], (2, 1))
    for view in VIEWS:
        found = model.predict_restricted_mean(NEW, [0.5, 1.5, 12], **view)
        for row, steps in enumerate(paces * latency.times):
            for horizon, value in found.iloc[row].items():
                edges = np.unique(np.minimum(np.r_[0, 0.7, steps], horizon))
                exact = survival(model, edges[:-1] + np.diff(edges) / 2, **view)[row] @ np.diff(
                    edges
                )
                if horizon > edges[-1]:
                    exact += integral(model, edges[-1], horizon, rows=NEW[row : row + 1], **view)[0]
                assert value == pytest.approx(exact, rel=1e-6 if "rows" in options else 1e-7)


@pytest.mark.parametrize("view", VIEWS, ids=str)
def test_expected_survival_makes_every_curve_all_cause(view):
    model, times = fitted(baseline="lognormal", relative=True), np.array([0.5, 2.0, 30.0])
    start, whole = view["given"] or 0.0, {**view, "expected_survival": general}
    expected = general(np.maximum(times, start)) / general(start)
    all_cause = survival(model, times, **view) * expected
    np.testing.assert_allclose(survival(model, times, **whole), all_cause)
    values = np.where(times > start, expected, 0.5)  # nothing counts before ``given``
    np.testing.assert_allclose(survival(model, times, **view, expected_survival=values), all_cause)
    hazard = model.predict_cumulative_hazard(NEW, times, **whole)
    np.testing.assert_allclose(hazard, -np.log(all_cause), atol=1e-12)
    late = model.predict_quantile(NEW, 0.99, **whole).iloc[:, 0]
    np.testing.assert_allclose(model.predict_survival_at(NEW, late, **whole), 0.01)
    mean = model.predict_restricted_mean(NEW, 50, **whole)[50]
    np.testing.assert_allclose(mean, start + integral(model, start, 50, **whole), rtol=1e-7)


def test_expected_survival_counts_over_steps_too():
    model = fitted(tail="zero")
    subjects = model._fitted.fit.curves.of(model._fitted.encoder.encode(NEW))
    edges = np.r_[0, model._fitted.fit.curves.latency.times, 20]
    heights = survival(model, edges[:-1] + np.diff(edges) / 2)
    with np.errstate(all="ignore"):
        found = ConditionalCurves(subjects, None, lambda t: np.exp(-t / 5)).restricted_mean(
            edges[None, -1:]
        )
    np.testing.assert_allclose(found[:, 0], heights @ np.diff(-5 * np.exp(-edges / 5)))


def test_relative_curves_say_so():
    model = fitted(baseline="lognormal", relative=True)
    assert model.predict_survival(NEW, 1).columns.name == "time (relative survival)"
    assert model.predict_hazard(NEW, 1).columns.name == "time (excess hazard)"
    assert model.predict_quantile(NEW).columns.name == "q (relative quantile)"
    assert model.predict_survival_at(NEW, 1).name == "relative survival"
    for expected in (general, 0.9):
        assert model.predict_survival(NEW, 1, expected_survival=expected).columns.name == "time"


@pytest.mark.parametrize(
    ("expected", "message"),
    [
        ([0.9, 0.8, 0.7], "has shape"),
        ([90, 80], "between 0 and 1"),
        ([0.9, np.nan], "between 0 and 1"),
        (lambda t: 1 + t, "between 0 and 1"),
        (lambda t: 0.9, "one value for each time"),
        (pd.DataFrame([[0.9, 0.8]] * 2, index=[1, 0]), "index"),
    ],
)
def test_bad_expected_survival(expected, message):
    with pytest.raises(cm.InputError, match=message):
        survival(fitted(baseline="lognormal", relative=True), [1, 2], expected_survival=expected)


def test_expected_survival_is_refused_where_it_cannot_count():
    for expected in (general, 0.9):
        with pytest.raises(cm.InputError, match="all-cause already"):
            survival(fitted(), 1, expected_survival=expected)
    with pytest.raises(cm.InputError, match="function of time"):
        fitted(baseline="lognormal", relative=True).predict_restricted_mean(
            NEW, 1, expected_survival=0.9
        )


def test_past_a_zero_tail_everyone_left_is_cured():
    model, late = fitted(tail="zero"), cohort()["time"].max()
    np.testing.assert_allclose(model.predict_cure(NEW, given=late), 1)
    np.testing.assert_allclose(model.predict_restricted_mean(NEW, 20, given=late), 20)
    assert np.isinf(model.predict_quantile(NEW, given=late)).all(axis=None)
    assert survival(model, [late, 20], given=late, uncured=True).tolist() == [[1, 0]] * 2
    np.testing.assert_allclose(
        model.predict_restricted_mean(NEW, 20, given=late, uncured=True), late
    )

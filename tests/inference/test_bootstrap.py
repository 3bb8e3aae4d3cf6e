import numpy as np
import pandas as pd
import pytest
from inference.trials import fitted, trial

import curemix as cm
from curemix.inference import bootstrap as resampling

DATA = trial()


@pytest.mark.parametrize("baseline", ["cox", "weibull"])
def test_errors_agree_with_the_information_matrix(baseline):
    model = fitted(DATA, baseline=baseline)
    result = cm.bootstrap(model, DATA, n=200)
    table = result.coefficients
    assert list(table.columns) == list(model.coefficients_.columns)
    pd.testing.assert_series_equal(table["estimate"], model.coefficients_["estimate"])
    np.testing.assert_allclose(table["se"], model.coefficients_["se"], rtol=0.2)
    np.testing.assert_allclose(result.cure_interval, model.cure_interval_, atol=0.015)
    assert (result.failed, result.boundary, len(result.replicates)) == (0, 0, 200)


def test_workers_give_the_same_numbers(monkeypatch):
    from joblib import parallel_config

    model, calls = fitted(DATA), []
    alone = cm.bootstrap(model, DATA, n=12, progress=lambda *done: calls.append(done))
    monkeypatch.setattr(resampling, "_WORTH_WORKERS", 0)
    with parallel_config(backend="threading"):
        shared = cm.bootstrap(model, DATA, n=12, n_jobs=2)
    pd.testing.assert_frame_equal(alone.replicates, shared.replicates, check_exact=True)
    assert calls[-1] == (12, 12)
    assert not alone.replicates.equals(cm.bootstrap(model, DATA, n=12, random_state=1).replicates)


def correlation(first, second):
    one, other = (
        cm.bootstrap(fitted(rows, "1", baseline="exponential"), rows, n=60)
        for rows in (first, second)
    )
    return np.corrcoef(one.cure_fractions, other.cure_fractions)[0, 1]


def test_endpoints_of_the_same_rows_are_paired():
    later = DATA.assign(time=DATA["time"] * 1.1, event=DATA["event"] * (DATA.index % 10 > 0))
    assert correlation(DATA, later) > 0.7


def test_draws_of_two_endpoints_keep_the_pairing():
    later = DATA.assign(time=DATA["time"] * 1.1, event=DATA["event"] * (DATA.index % 10 > 0))
    cures = []
    for data in (DATA, later):
        model = fitted(data, "arm", tail="zero")
        drawn = cm.draws(model, 30, bootstrap=cm.bootstrap(model, data, n=30))
        cures.append([one.cure_fraction_ for one in drawn.models])
    assert np.corrcoef(cures)[0, 1] > 0.6


def test_other_rows_are_resampled_independently():
    assert abs(correlation(DATA, DATA.set_axis(DATA.index + len(DATA)))) < 0.4
    ranked = (one.sort_values("time", ignore_index=True) for one in (DATA[::2], DATA[1::2]))
    assert abs(correlation(*ranked)) < 0.4


def test_a_frequency_weight_is_so_many_subjects():
    times = [0.5, 1.0, 2.0, 9.0]
    data = pd.DataFrame({"time": times, "event": [1, 1, 1, 0], "count": [100, 200, 100, 600]})
    result = cm.bootstrap(fitted(data, "1", {"weights": "count"}), data, n=200)
    assert result.cure_fractions.std() == pytest.approx(np.sqrt(0.6 * 0.4 / 1000), rel=0.15)


def test_sampling_weights_are_resampled_by_row():
    data = DATA.assign(w=1000 * np.exp(DATA["x"] / 2))
    model = fitted(data, "arm", {"sampling_weights": "w"}, baseline="exponential")
    errors = cm.bootstrap(model, data, n=200).coefficients["se"]
    np.testing.assert_allclose(errors, model.coefficients_["se"], rtol=0.2)


def test_failed_replicates_are_counted_and_warned_of():
    data = pd.DataFrame({"time": [1.0, 2.0] + [20.0] * 10, "event": [1, 1] + [0] * 10})
    with pytest.warns(cm.CuremixWarning, match="could not be fitted"):
        result = cm.bootstrap(fitted(data, "1", baseline="exponential"), data, n=100)
    assert 4 <= result.failed <= 22  # a resample has no event 11% of the time
    assert len(result.replicates) == 100 - result.failed
    assert "Warning" in result


def test_a_sparse_group_has_no_finite_interval():
    cured, ill = DATA.index[DATA["time"] > 7][:1], DATA.index[DATA["event"]][:8]
    data = DATA.assign(rare=DATA.index.isin([*cured, *ill]).astype(int))
    model = cm.CureModel("rare", "1").fit(data, time="time", event="event")
    with pytest.warns(cm.CuremixWarning, match="no finite interval"):
        result = cm.bootstrap(model, data, n=40)
    assert result.boundary > 5
    assert np.isinf(result.coefficients["se"]).tolist() == [False, True]


def test_it_says_what_was_kept_fixed():
    model = fitted(DATA)
    assert "the zero tail fixed" in cm.bootstrap(fitted(DATA, tail="zero"), DATA, n=3).kept_fixed
    assert "the posterior of the tail fixed" in cm.bootstrap(model, DATA, n=3).kept_fixed
    assert (
        "chose the posterior of the tail again"
        in cm.bootstrap(model, DATA, n=3, retune=True).kept_fixed
    )


@pytest.mark.parametrize(
    "options", [{"learner": "tree"}, {"penalty": "ridge"}, {"baseline": "aft"}]
)
def test_models_without_a_covariance_need_it_and_can_use_it(options):
    data = DATA[:150]
    model = fitted(data, **options)
    with pytest.raises(cm.InputError, match=r"cm\.bootstrap"):
        cm.intervals(model, data[:2])
    result = cm.bootstrap(model, data, n=5)
    assert (result.coefficients["se"] > 0).all()
    table = cm.intervals(model, data[:2], "survival", [1], bootstrap=result)
    assert (table["lower"] < table["upper"]).all()
    assert len(cm.standardise(model, data, "arm", bootstrap=result).differences) == 1
    assert len(cm.draws(model, 7, bootstrap=result)) == 7


def test_it_takes_the_fits_own_rows_in_any_order_and_no_others():
    model = fitted(DATA)
    assert cm.bootstrap(model, DATA[::-1], n=2).n == 2
    others = {
        "399 subjects": DATA[1:],
        "covariates differ": DATA.assign(x=-DATA["x"]),
        "times, events or weights differ": DATA.assign(time=DATA["time"] * 2),
    }
    for fault, data in others.items():
        with pytest.raises(cm.InputError, match=fault):
            cm.bootstrap(model, data)


@pytest.mark.parametrize("wrong", [{"n": 1}, {"n": 2.5}, {"n_jobs": 0}, {"random_state": -1}])
def test_bad_arguments_are_named(wrong):
    with pytest.raises(cm.InputError, match=next(iter(wrong))):
        cm.bootstrap(fitted(DATA), DATA, **wrong)


def test_only_unpenalised_terms_have_a_p_value():
    model = fitted(DATA, penalty=cm.Penalty("ridge", 0.1, 0.1, unpenalised="arm"))
    p = cm.bootstrap(model, DATA, n=5).coefficients["p"]
    assert list(p.index[p.isna()]) == [("incidence", "x"), ("latency", "x")]

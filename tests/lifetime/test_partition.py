"""Two endpoints, against exponentials whose times in each state and errors are known."""

import numpy as np
import pandas as pd
import pytest

import curemix as cm

pytestmark = pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")

UTILITIES = {"progression_free": 0.8, "progressed": 0.6}
ENDPOINTS = [{"time": "free_years", "event": "ended"}, {"time": "years", "event": "died"}]


def patients(n=500, seed=0):
    rng = np.random.default_rng(seed)
    death = rng.exponential(3, n)
    free = np.minimum(rng.exponential(6, n), death)
    times = {"free_years": free.clip(max=6), "years": death.clip(max=6)}
    return pd.DataFrame({**times, "ended": free < 6, "died": death < 6})


def exponentials(data):
    options = {"latency": "1", "baseline": "exponential", "structure": "none", "tail": "family"}
    return [cm.CureModel(**options).fit(data, **outcome) for outcome in ENDPOINTS]


def by_hand(data):
    """The years free of progression, progressed, in all, and the QALYs, up to 20 years."""
    rates = np.array([data[one["event"]].sum() / data[one["time"]].sum() for one in ENDPOINTS])
    free, alive = -np.expm1(-20 * rates) / rates
    return np.array([free, alive - free, alive, 0.2 * free + 0.6 * alive])


def years(states, data):
    return cm.life_years(states, data, horizon=20, utilities=UTILITIES).estimates


def test_time_in_each_state_has_the_error_of_a_paired_bootstrap():
    data = patients()
    found = years(cm.partition(*exponentials(data), data), data)
    resamples = (data.sample(frac=1, replace=True, random_state=seed) for seed in range(600))
    errors = np.std([by_hand(one) for one in resamples], axis=0)
    assert found["quantity"].tolist() == [*UTILITIES, "life_years", "qalys"]
    assert np.allclose(found["estimate"], by_hand(data), rtol=1e-4)
    assert np.allclose((found["upper"] - found["lower"]) / 3.92, errors, rtol=0.15)


@pytest.mark.parametrize("correlation", [0, 0.6, 1])
def test_draws_have_a_stated_correlation(correlation):
    data = patients()
    states = cm.partition(*exponentials(data), data[:5], correlation=correlation)
    drawn = cm.draws(states, 1500, random_state=0).parameters
    pair = drawn["progression_free"].iloc[:, 0], drawn["overall"].iloc[:, 0]
    assert np.corrcoef(*pair)[0, 1] == pytest.approx(correlation, abs=0.07)


def test_a_comparators_two_ratios_are_as_correlated_as_the_endpoints():
    data = patients().assign(arm=["control", "new"] * 250)
    model = {"latency": "arm", "baseline": "exponential", "structure": "none", "tail": "family"}
    fits = [cm.CureModel(**model).fit(data, **outcome) for outcome in ENDPOINTS]
    ratios = [dict.fromkeys(names, (1, 0.5, 2)) for names in ("BC", "CB")]
    both = [cm.assume(one, "arm", hazard_ratios=own) for one, own in zip(fits, ratios, strict=True)]
    drawn = cm.draws(cm.partition(*both, data), 400).parameters
    drawn = np.log(drawn.filter(like="hazard ratio B"))
    events, times = (data[[one[role] for one in ENDPOINTS]].values for role in ("event", "time"))
    scores = events - times * events.sum(axis=0) / times.sum(axis=0)
    assert drawn.corr().iloc[0, 1] == pytest.approx(np.corrcoef(scores.T)[0, 1], abs=0.06)


def test_crossing_curves_are_capped_and_it_is_said():
    data = patients()
    free = cm.CureModel("1", "1", baseline="exponential", cure_prior=0.04).fit(data, **ENDPOINTS[0])
    states = cm.partition(free, exponentials(data)[1], data)
    shares = states.predict_occupancy(data[:1], [1, 30]).iloc[0].unstack()
    assert np.allclose(shares.sum(), 1)
    assert shares.loc["progressed"].gt(0).tolist() == [True, False]
    assert (cm.intervals(states, data[:1], "occupancy", [1, 30])["lower"] >= 0).all()
    with pytest.warns(cm.CuremixWarning, match="is capped"):
        cm.life_years(states, data, horizon=40)


def test_a_saved_partition_keeps_its_pairing(tmp_path):
    data = patients()
    states = cm.partition(*exponentials(data), data)
    states.save(tmp_path / "states.curemix")
    again = cm.load(tmp_path / "states.curemix")
    pd.testing.assert_frame_equal(years(states, data), years(again, data))


def test_endpoints_that_cannot_be_paired_are_refused():
    data = patients()
    free, overall = exponentials(data)
    with pytest.raises(cm.InputError, match="progression-free after death"):
        cm.partition(overall, free, data)
    censored = data.assign(ended=data.eval("free_years < years"))
    with pytest.raises(cm.InputError, match="censored at death"):
        cm.partition(*exponentials(censored), censored)
    with pytest.raises(cm.InputError, match="correlation="):
        cm.partition(free, overall, patients(seed=1))
    with pytest.raises(cm.InputError, match="'progressed'"):
        cm.life_years(cm.partition(free, overall, data), data, horizon=5, utilities={"alive": 1})

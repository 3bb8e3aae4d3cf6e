import numpy as np
import pytest
from sksurv.nonparametric import kaplan_meier_estimator

from curemix.data.nonparametric import kaplan_meier, turnbull
from curemix.data.outcome import Outcome
from curemix.data.subjects import Subjects


def test_by_hand():
    rows = Outcome(
        np.array([2.0, 1, 2, 3, 4]), np.array([1, 1, 0, 1, 0], dtype=bool), Subjects(np.ones(5))
    )
    curve = kaplan_meier(rows)
    assert curve.at_risk.tolist() == [5, 4, 2]
    np.testing.assert_allclose(curve.at(np.array([0.5, 1, 2, 9])), [1, 0.8, 0.6, 0.3])
    assert (curve.before(2.0), curve.plateau) == pytest.approx((0.8, 0.3))
    # The event at 2 comes first, which leaves three who could be censored then.
    np.testing.assert_allclose(kaplan_meier(rows, censoring=True).survival, [2 / 3, 0])


def test_no_steps():
    curve = kaplan_meier(Outcome(np.ones(3), np.zeros(3, dtype=bool), Subjects(np.ones(3))))
    assert curve.plateau == curve.at(5.0) == 1


@pytest.mark.parametrize("decimals", [1, 9])
@pytest.mark.parametrize("kind", ["plain", "censoring", "entry"])
def test_weighted_rows_against_scikit_survival_on_repeated_ones(kind, decimals):
    rng = np.random.default_rng(0)
    time, event = 0.2 + rng.exponential(size=200).round(decimals), rng.random(200) < 0.6
    counts, late, reverse = rng.integers(1, 4, 200), kind == "entry", kind == "censoring"
    entry = (time * rng.uniform(0, 0.6, 200)).round(decimals)
    rows = Outcome(time, event, Subjects(counts.astype(float)), entry=entry if late else None)
    times, expected = kaplan_meier_estimator(
        event.repeat(counts),
        time.repeat(counts),
        entry.repeat(counts) if late else None,
        reverse=reverse,
    )
    np.testing.assert_allclose(
        kaplan_meier(rows, censoring=reverse).at(times), expected, atol=1e-12
    )


def test_turnbull_shares_a_wide_interval_between_the_narrow_ones():
    # Two events in (0, 1], one in (1, 2], one in (0, 2], and one row censored at 2. So 4/5 have the
    # event by time 2, and the narrow intervals divide that share as 2 to 1.
    lower, upper = np.array([0.0, 0, 1, 0, 2]), np.array([1.0, 1, 2, 2, 2])
    times, survival = turnbull(Outcome(lower, upper > lower, Subjects(np.ones(5)), upper))
    assert times.tolist() == [0, 1, 2]
    np.testing.assert_allclose(survival, [1, 1 - 8 / 15, 1 / 5], atol=1e-5)

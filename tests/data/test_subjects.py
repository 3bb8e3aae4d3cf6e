import numpy as np
import pytest
from scipy import stats

from curemix.data.subjects import Subjects

VALUES, WEIGHTS = np.array([1.0, 4.0, np.nan, 6.0]), np.array([3.0, 1.0, 5.0, 2.0])


def test_a_frequency_is_repeated_rows():
    repeated = np.array([1.0, 1, 1, 4, 6, 6])
    found = Subjects(WEIGHTS).mean_and_error(VALUES)
    assert found == pytest.approx((repeated.mean(), stats.sem(repeated)))
    assert Subjects(WEIGHTS).count == 11 and Subjects(WEIGHTS).design_effect == 1


def test_sampling_weights_count_for_their_effective_size():
    subjects = Subjects(np.array([0.5, 0.5, 2.0]), sampled=True)
    assert subjects.count == 3
    assert subjects.as_frequencies().weights.sum() == pytest.approx(3**2 / 4.5)
    assert subjects.variance_of_mean(np.ones(3)) == pytest.approx(1 / 2)


@pytest.mark.parametrize("sampled", [False, True])
def test_the_variance_of_a_mean_is_that_of_its_resamples(sampled):
    rng = np.random.default_rng(0)
    subjects, values = Subjects(rng.integers(1, 6, 200) + 0.0, sampled), rng.normal(size=200)
    means = [subjects.resample(rng).mean(values) for _ in range(2000)]
    assert np.std(means) == pytest.approx(subjects.mean_and_error(values)[1], rel=0.05)

import numpy as np

from curemix.data.outcome import Outcome
from curemix.data.subjects import Subjects
from curemix.data.subsamples import deal

RNG = np.random.default_rng(0)
TIME, EVENT, X = RNG.exponential(size=103), RNG.random(103) < 0.3, RNG.normal(size=(103, 2))
ALL = np.arange(103)


def dealt(rows=ALL, weights=None, seed=0, sampled=False):
    """How much of each original row is in each of five folds."""
    weights = np.ones(len(rows)) if weights is None else weights.astype(float)
    outcome = Outcome(TIME[rows], EVENT[rows], Subjects(weights, sampled))
    folds = deal(outcome, X[rows], 5, np.random.default_rng(seed))
    table = np.zeros((103, 5))
    np.add.at(table, (rows[folds.rows], folds.fold), folds.weights)
    return table


def test_each_row_is_in_one_fold_and_folds_are_balanced():
    table = dealt()
    assert (table.sum(axis=1) == 1).all() and (table.max(axis=1) == 1).all()
    assert np.ptp(table.sum(axis=0)) <= 1 and np.ptp(table[EVENT].sum(axis=0)) <= 2


def test_the_seed_matters_and_the_order_of_rows_does_not():
    np.testing.assert_array_equal(dealt(ALL[::-1]), dealt())
    assert (dealt(seed=1) != dealt()).any()


def test_weights_are_repeated_rows_and_only_a_heavy_row_is_shared():
    counts = np.where(ALL == 7, 4128, 1 + ALL % 3)
    table = dealt(weights=counts)
    np.testing.assert_array_equal(table, dealt(ALL.repeat(counts)))
    assert sorted(table[7]) == [825, 825, 826, 826, 826]
    assert ((np.delete(table, 7, axis=0) > 0).sum(axis=1) == 1).all()


def test_a_sampling_weight_is_one_subject_however_large():
    table = dealt(weights=np.where(ALL == 7, 50, 0.5), sampled=True)
    assert ((table > 0).sum(axis=1) == 1).all()


def test_look_alikes_are_shared_among_folds_but_a_bootstraps_copies_are_not():
    """Ten subjects in each of 20 categories, all but two censored at the same time."""
    category, event = np.arange(200) % 20, np.arange(200) < 40
    time, ones = np.where(event, 1.0 + np.arange(200), 500.0), np.ones(200)
    folds = deal(
        Outcome(time, event, Subjects(ones)), category[:, None] + 0.0, 5, np.random.default_rng(0)
    )
    survivors = np.zeros((20, 5))
    np.add.at(survivors, (category[folds.rows], folds.fold), folds.weights * ~event[folds.rows])
    assert set(survivors.ravel()) == {1, 2}

    copies = Outcome(time, event, Subjects(3 * ones, distinct=True))
    folds = deal(copies, category[:, None] + 0.0, 5, np.random.default_rng(0))
    np.testing.assert_array_equal(np.sort(folds.rows), np.arange(200))
    assert len(set(folds.fold[(category[folds.rows] == 0) & ~event[folds.rows]])) > 2

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import curemix as cm


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_a_fit_runs_on_one_thread_and_gives_the_others_back():
    seen = set()

    class Watcher(cm.learners.Linear):
        def ridge(self, task):
            seen.update(blas_threads())
            return super().ridge(task)

    model = cm.CureModel("z1", "1", learner=Watcher())
    with threadpool_limits(2):
        if blas_threads() != {2}:
            pytest.skip("this BLAS has no threads to limit")
        model.fit(cm.simulate(1, 100), time="time", event="event")
        assert (seen, blas_threads()) == ({1}, {2})

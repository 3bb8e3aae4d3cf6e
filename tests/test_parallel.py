import os
import socket
import sys
import time
from concurrent.futures import BrokenExecutor
from functools import partial

import numpy as np
import pytest
from joblib import effective_n_jobs, parallel_config
from local_cluster import kill_a_worker, local_cluster
from threadpoolctl import threadpool_info, threadpool_limits

from curemix import parallel
from curemix.errors import InputError
from curemix.parallel import cluster, run_tasks

MATRIX = np.random.default_rng(0).standard_normal((400, 60))


def make_task(pause=0.0):
    # A local function travels by value, so workers need not import this file.
    def task(matrix, seed):
        time.sleep(pause)
        rows = matrix[np.random.default_rng(seed).integers(len(matrix), size=len(matrix))]
        return np.linalg.slogdet(rows.T @ rows)[1]

    return partial(task, MATRIX)


def blas_threads(_=None):
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_results_come_in_order_with_progress(n_jobs):
    seen = []
    results = run_tasks(make_task(), range(20), n_jobs=n_jobs, progress=lambda *p: seen.append(p))
    assert list(results) == [make_task()(seed) for seed in range(20)]
    assert seen == [(done, 20) for done in range(21)]


@pytest.mark.parametrize("backend", ["sequential", "threading"])
def test_tasks_get_one_thread_and_the_caller_keeps_its_own(backend):
    with threadpool_limits(2), parallel_config(backend=backend):
        before = blas_threads()
        assert list(run_tasks(blas_threads, range(8), n_jobs=2)) == [{1}] * 8
        assert blas_threads() == before


def test_no_tasks_and_bad_n_jobs():
    assert list(run_tasks(abs, [], n_jobs=2)) == []
    with pytest.raises(InputError, match="n_jobs"):
        list(run_tasks(abs, [1], n_jobs=0))


def test_a_cluster_gives_the_serial_numbers_when_a_worker_dies():
    results = []
    with local_cluster(2) as dask, cluster(dask.scheduler_address):
        places = set(run_tasks(lambda _: (os.getpid(), effective_n_jobs(-1)), range(8), n_jobs=1))
        with pytest.raises(ZeroDivisionError):
            list(run_tasks(lambda k: 1 / k, [2, 1, 0], n_jobs=-1))
        for result in run_tasks(make_task(pause=0.03), range(40), n_jobs=-1):
            results.append(result)
            if len(results) == 5:
                kill_a_worker(dask)
    assert all(pid != os.getpid() and nested_jobs == 1 for pid, nested_jobs in places)
    assert results == [make_task()(seed) for seed in range(40)]


def test_one_worker_does_the_work_and_those_that_join_share_it():
    def place(_):
        time.sleep(0.05)
        return os.getpid()

    places = []
    with local_cluster(1) as dask, cluster(dask.scheduler_address):
        for pid in run_tasks(place, range(30), n_jobs=1):
            places.append(pid)
            if len(places) == 2:
                dask.scale(2)
                dask.wait_for_workers(2)
    assert len(set(places)) == 2 and os.getpid() not in places


def test_a_task_that_kills_every_worker_is_an_error():
    with (
        local_cluster(2, allowed_failures=0) as dask,
        cluster(dask.scheduler_address),
        pytest.raises(BrokenExecutor, match="died while running it"),
    ):
        list(run_tasks(os._exit, [1], n_jobs=-1))


def test_no_address_keeps_the_work_here():
    with cluster(None):
        assert list(run_tasks(lambda _: os.getpid(), [0], n_jobs=1)) == [os.getpid()]


def test_a_silent_scheduler_is_named(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(parallel, "SCHEDULER_TIMEOUT", 0.3)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(InputError, match=f"answers at '{address}'"), cluster(address):
            pass


def test_a_scheduler_without_workers_is_named(monkeypatch):
    monkeypatch.setattr(parallel, "WORKER_TIMEOUT", 0.2)
    with (
        local_cluster(0) as empty,
        pytest.raises(InputError, match="no workers"),
        cluster(empty.scheduler_address),
    ):
        pass


def test_missing_dask_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match="'dask' extra"), cluster("unused"):
        pass


def test_workers_import_ahead_of_their_tasks():
    def has_it(_):
        time.sleep(0.05)
        return "wave" in sys.modules

    with parallel.workers_starting(2, "wave"):
        pass
    assert any(list(run_tasks(has_it, range(6), n_jobs=2)))
    with pytest.raises(InputError, match="n_jobs"), parallel.workers_starting(0, "wave"):
        pass

"""A real Dask cluster on loopback, for tests."""

import os
import signal
from contextlib import contextmanager

import pytest


@contextmanager
def local_cluster(n_workers, **scheduler):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False, **scheduler},
    ) as cluster:
        yield cluster


def kill_a_worker(cluster):
    os.kill(cluster.workers[0].pid, signal.SIGKILL)

"""Keeping the numerical libraries to one thread.

NumPy and SciPy each bring a pool of threads. On the small matrices of a fit the two pools fight
over the cores, which can make it ten times slower, and sums then depend on the number of cores.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import scipy.linalg  # noqa: F401  Loads SciPy's own BLAS now, so that the first call limits it.
from threadpoolctl import ThreadpoolController


@contextmanager
def one_thread() -> Iterator[None]:
    with _pools(len(sys.modules)).limit(limits=1):
        yield


@lru_cache(maxsize=1)
def _pools(modules_loaded: int) -> Any:
    """Finding the pools takes milliseconds, and only an import can add one."""
    return ThreadpoolController()

"""Run tasks on one core, on many or on a Dask cluster, with one thread each.

NumPy and SciPy each bring a pool of threads. On the small matrices of a fit the two pools fight
over the cores, which can make it ten times slower, and sums then depend on the number of cores.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from importlib import import_module
from numbers import Integral
from typing import Any, TypeAlias, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  Loads SciPy's own BLAS now, so that the first call limits it.
from joblib import Parallel, delayed, effective_n_jobs, parallel_config
from threadpoolctl import ThreadpoolController

from curemix.errors import InputError, whole_number

Task = TypeVar("Task")
Result = TypeVar("Result")
Progress: TypeAlias = Callable[[int, int], None]

# Seconds to wait for a Dask scheduler to answer, and for its first worker.
SCHEDULER_TIMEOUT = 10
WORKER_TIMEOUT = 120
_CLIENT: ContextVar[Any] = ContextVar("client", default=None)


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit BLAS and OpenMP to one thread within the block."""
    with _pools(len(sys.modules)).limit(limits=1):
        yield


@lru_cache(maxsize=1)
def _pools(modules_loaded: int) -> Any:
    """The thread pools. Finding them is slow, so is repeated only after an import may add one."""
    return ThreadpoolController()


def run_tasks(
    function: Callable[[Task], Result],
    tasks: Iterable[Task],
    *,
    n_jobs: int | None,
    progress: Progress | None = None,
) -> Iterator[Result]:
    """Yield ``function(task)`` for each task, in the order of the tasks.

    Each call runs on one thread, so a task that carries its own seed gives the same numbers
    wherever it runs.

    Parameters
    ----------
    function : callable
        Takes one task. Bind what the tasks share with ``functools.partial``.
    tasks : iterable
    n_jobs : int or None
        The number of processes, or -1 for one a core. Inside `cluster`, its workers serve instead.
    progress : callable, optional
        Called with the number of tasks done and their total: at the start, and after each.
    """
    _check_jobs(n_jobs)
    # Each call carries its own data, so that they are not lost with a worker that dies.
    calls = [partial(_run_alone, function, task) for task in tasks]
    if progress:
        progress(0, len(calls))
    # Tasks on threads of this process share one BLAS, whose limit must outlast them all.
    with one_thread():
        if (client := _CLIENT.get()) is not None:
            results = _on_cluster(client, calls)
        else:
            results = Parallel(n_jobs, return_as="generator")([delayed(call)() for call in calls])
        for done, result in enumerate(results, start=1):
            yield result
            if progress:
                progress(done, len(calls))


@contextmanager
def workers_starting(n_jobs: int | None, module: str) -> Iterator[None]:
    """While the block runs here, the workers start and import what their tasks will need."""
    _check_jobs(n_jobs)
    count = effective_n_jobs(n_jobs) if _CLIENT.get() is None else 1
    imports = [delayed(import_module)(module)] * count
    started = Parallel(n_jobs, return_as="generator")(imports) if count > 1 else ()
    try:
        yield
    finally:
        list(started)


def _check_jobs(n_jobs: int | None) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be a number of processes, or -1 for all; not {n_jobs!r}.")


def seed_sequence(random_state: int | None, marks: Iterable[float] = ()) -> np.random.SeedSequence:
    """A user's seed, checked. Spawn from it to give each task its own.

    Under one seed, different ``marks`` give independent streams. They count to three decimals, so
    that a machine's rounding does not change the stream.
    """
    if random_state is not None:
        whole_number("random_state", random_state, 0)
    rounded = (np.round(list(marks), 3) + 0.0).astype("<f8")  # adding 0 turns −0 into 0
    return np.random.SeedSequence(random_state, spawn_key=rounded.view("<u4").tolist())


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Send the studies, bootstraps and comparisons in a ``with`` block to a Dask cluster.

    Parameters
    ----------
    address : str or None
        The scheduler's, such as ``"tcp://127.0.0.1:8786"``. None keeps the work on this machine.
    """
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A cluster needs Dask: install curemix with its 'dask' extra.") from None
    try:
        client = Client(address, timeout=SCHEDULER_TIMEOUT, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address!r}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_TIMEOUT)
        except TimeoutError:
            raise InputError(f"The Dask scheduler at {address!r} has no workers.") from None
        token = _CLIENT.set(client)
        try:
            yield
        finally:
            _CLIENT.reset(token)


def _on_cluster(client: Any, calls: Sequence[Callable[[], Result]]) -> Iterator[Result]:
    """Keep two tasks out for each thread that the cluster has now, so that late workers serve too.

    joblib's backend counts the workers once, and with one it keeps the whole job in the client.
    """
    from distributed import KilledWorker

    executor, waiting = client.get_executor(pure=False), deque(calls)
    sent: deque[Future[Result]] = deque()
    try:
        while waiting or sent:
            running = [future for future in sent if not future.done()]
            room = 2 * max(sum(client.nthreads().values()), 1) - len(running)
            new = [executor.submit(waiting.popleft()) for _ in range(min(room, len(waiting)))]
            sent += new
            wait(running + new, timeout=1, return_when=FIRST_COMPLETED)
            while sent and sent[0].done():
                yield sent.popleft().result()
    except KilledWorker as error:
        raise BrokenExecutor(str(error)) from error
    except CancelledError as error:
        raise ConnectionError("the Dask scheduler was lost, or cancelled the job") from error
    finally:
        executor.shutdown(wait=False)


def _run_alone(function: Callable[[Task], Result], task: Task) -> Result:
    # Otherwise a forest within a task would start workers of its own.
    with one_thread(), parallel_config(backend="sequential"):
        return function(task)

"""Where a run's jobs execute: on this computer's threads, or on a Dask cluster."""

import pickle
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dropscope.core.errors import DropscopeError, require_extra
from dropscope.core.parallel import map_in_threads, run_on_one_core
from dropscope.core.progress import announce

CONNECT_TIMEOUT_S = 15

Mapper = Callable[..., Iterator[Any]]
"""Has the signature of `map_in_threads`, and takes a sequence of jobs."""


@contextmanager
def open_mapper(scheduler: str | None) -> Iterator[Mapper]:
    """Yield a function that maps over jobs in parallel.

    Parameters
    ----------
    scheduler
        Address of a Dask scheduler, or None for threads.
    """
    if scheduler is None:
        yield map_in_threads
        return
    with require_extra("cluster", "Giving `scheduler`"):
        import distributed
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DropscopeError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from error

    def map_on_cluster(
        function: Callable[[Any], Any], jobs: Sequence[Any], max_workers: int | None = None
    ) -> Iterator[Any]:
        # Dask runs a job on each of a worker's threads, so a job takes one core, and the worker's size limits memory.
        # The scheduler unpickles what it is given, which would open the movie there, so jobs travel as bytes.
        payloads = [pickle.dumps((function, job)) for job in jobs]
        futures = deque(client.map(_run_pickled_job, payloads, key=function.__name__, pure=False))
        try:
            while futures:
                yield futures.popleft().result()
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise DropscopeError(f"The cluster at {scheduler} lost this work. Repeat to resume. {error}") from error

    with client:
        if not client.nthreads():
            announce(f"The cluster at {scheduler} has no workers yet. Waiting for one; Ctrl-C stops.")
        yield map_on_cluster


def _run_pickled_job(payload: bytes) -> Any:
    return run_on_one_core(*pickle.loads(payload))

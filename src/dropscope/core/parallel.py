"""Compiled kernels, and the threads that run them."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from numba import config, njit
from numba.extending import register_jitable

from dropscope.core.errors import DropscopeError

PENDING_ITEMS_PER_WORKER = 2
_COMPILER_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp"},
    "no_cfunc_wrapper": True,  # No kernel is passed as an argument, and each wrapper adds to the compile time.
}

_thread_state = threading.local()


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function with numba and cache it on disk. It releases the GIL, so threads run it in parallel.

    Parameters
    ----------
    function
        A function that numba supports in nopython mode.
    """
    kernel = njit(nogil=True, **_COMPILER_OPTIONS)(function)
    with suppress(RuntimeError):  # No cache directory is writable, so each process compiles again.
        kernel.enable_caching()
    return cast(Function, kernel)


def compile_subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call. It has no wrapper for Python, and so compiles faster than a kernel.

    Parameters
    ----------
    function
        A function that numba supports in nopython mode. It has no reference counting, so it cannot allocate arrays.
        A call from Python runs it uncompiled.
    """
    register_jitable(_nrt=False, **_COMPILER_OPTIONS)(function)
    return function


def is_missing_from_cache(kernel: Any) -> bool:
    """Test that a kernel can be cached on disk, but never has been. An outdated entry counts as present.

    Parameters
    ----------
    kernel
        The result of `compile_kernel`.
    """
    cache_directory = kernel.stats.cache_path
    return cache_directory is not None and not any(Path(cache_directory).glob(f"*{kernel.__name__}*"))


def get_core_count() -> int:
    """Get the number of cores that the calling thread may use.

    A worker of `map_in_threads` gets a fraction of its caller's cores, so nesting never oversubscribes the processor.
    """
    total = os.environ.get("DROPSCOPE_THREADS") or str(config.NUMBA_DEFAULT_NUM_THREADS)  # type: ignore[attr-defined]
    if not total.isdecimal() or int(total) < 1:
        raise DropscopeError(f"DROPSCOPE_THREADS must be a whole number of 1 or more, not {total!r}.")
    return getattr(_thread_state, "core_count", int(total))


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], max_workers: int | None = None
) -> Iterator[Result]:
    """Apply a function to each item on all cores, and yield the results in order.

    Parameters
    ----------
    function
        Called once for each item. It must be thread-safe.
    items
        Read only a few items ahead, so it may be an endless stream.
    max_workers
        Upper limit on the number of threads, for bounding memory.
    """
    core_count = get_core_count()
    worker_count = min(core_count, max_workers or core_count)
    if isinstance(items, Sized):
        worker_count = min(worker_count, len(items))
    if worker_count <= 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(worker_count, initializer=_set_core_count, initargs=(core_count // worker_count,))
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= PENDING_ITEMS_PER_WORKER * worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def run_on_one_core[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    """Call a function in a thread of an external pool, which has already divided the cores among its threads.

    Parameters
    ----------
    function
        The function to call.
    item
        Its argument.
    """
    _set_core_count(1)
    return function(item)


def _set_core_count(core_count: int) -> None:
    _thread_state.core_count = core_count

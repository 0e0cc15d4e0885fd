"""Share work among the cores, and keep other libraries' threads out of its way.

Kernels release the GIL and share one pool of plain threads. Unlike Numba's own threading layers
this is safe both from several threads and after a fork, and it compiles much faster. Work is cut
into blocks that do not depend on the number of threads, so neither do results.

BLAS threads busy-wait between small matrix products, and take the cores from this pool, which slows
a brain by half. ``one_blas_thread`` prevents that.
"""

import contextvars
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_limit: contextvars.ContextVar[int | None] = contextvars.ContextVar("threads", default=None)


def thread_count() -> int:
    """Return the limit in force, else ``VQSEG_THREADS``, else the number of usable cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _limit.get() or int(os.environ.get("VQSEG_THREADS") or 0) or cores or 1


@contextmanager
def thread_limit(count: int) -> Iterator[None]:
    """Use at most ``count`` threads in this context."""
    token = _limit.set(count)
    try:
        yield
    finally:
        _limit.reset(token)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=64, thread_name_prefix="vqseg")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Compute ``[function(item) for item in items]`` on all threads, the caller's included."""
    jobs = list(enumerate(items))
    count = min(thread_count(), len(jobs)) if len(jobs) > 1 else 1
    if count <= 1:
        return [function(item) for _, item in jobs]
    results: list[Any] = [None] * len(jobs)
    queue = iter(jobs)

    def work() -> None:
        with thread_limit(1):  # nested work stays on its thread
            for index, item in queue:
                results[index] = function(item)

    helpers = [_pool().submit(contextvars.copy_context().run, work) for _ in range(count - 1)]
    try:
        work()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return results


def in_blocks(kernel: Callable[..., R], length: int, block: int, *arguments: Any) -> list[R]:
    """Call ``kernel(start, stop, *arguments)`` on each block of ``range(length)``."""
    return parallel_map(
        lambda start: kernel(start, min(start + block, length), *arguments),
        range(0, length, block),
    )


_blas_lock, _blas_limit, _blas_users = Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread, for the whole process, until the last caller has left."""
    from threadpoolctl import threadpool_limits  # here, as every job imports this module

    global _blas_users
    with _blas_lock:
        if not _blas_users:
            _blas_limit.enter_context(threadpool_limits(1, "blas"))
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _blas_limit.close()

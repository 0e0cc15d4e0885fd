"""Run jobs on a Dask cluster, and tell which of them kill their workers."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from vqseg import progress
from vqseg.errors import InputError

POLL_INTERVAL = 0.5  # seconds between looks at which workers are alive
WORKER_TIMEOUT = 120.0  # seconds to wait for a worker, once all have died
RESULT_TIMEOUT = 60.0  # seconds for a finished job's result to arrive
NO_WORKER = "No Dask worker was left to do it. Start workers, and repeat the command."
LOST = object()  # in place of the result of a job whose worker died

Job = Callable[[Any], Any]


class Cluster:
    """A connection to a Dask scheduler.

    Dask blames a dead worker on every task queued there, and moves them on together to kill the
    next. So each job is pinned to a free thread. One whose worker dies is tried once more, alone
    on a worker, after all others.
    """

    def __init__(self, address: str, jobs: int | None) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise InputError("A scheduler needs Dask: pip install 'vqseg[cluster]'.") from None
        try:
            self._client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {address} ({error}). Start one with "
                "'dask scheduler' and give the address that it prints."
            ) from error
        self._jobs = jobs
        self._threads: dict[str, int] = {}  # of each living worker
        self._polled = 0.0
        self._empty_since: float | None = None
        self._has_had_workers = False

    def results(self, job: Job, items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """Yield (index, ``job(item)``, its exception or ``LOST``) as each job ends."""
        waiting = deque(range(len(items)))
        suspects = yield from self._round(job, items, waiting, alone=False)
        for index in (yield from self._round(job, items, suspects, alone=True)):
            yield index, LOST

    def _round(self, job: Job, items: Sequence[Any], waiting: deque[int], alone: bool) -> Any:
        """Yield results until none waits; return the jobs that were lost with their workers."""
        running: dict[Any, tuple[int, str]] = {}
        busy, lost, ended = Counter[str](), deque[int](), SimpleQueue[Any]()
        while waiting or running:
            if time.monotonic() > self._polled + POLL_INTERVAL:
                self._poll_workers()
                for future in [f for f, (_, at) in running.items() if at not in self._threads]:
                    future.cancel()
                    ended.put(future)
            if not (running or self._threads or self._await_workers()):
                yield from ((index, InputError(NO_WORKER)) for index in waiting)
                break
            for at, threads in self._threads.items():
                free = (1 if alone else threads) - busy[at]
                for _ in range(min(free, len(waiting), (self._jobs or len(items)) - len(running))):
                    index = waiting.popleft()
                    future = self._client.submit(job, items[index], pure=False, workers=[at])
                    future.add_done_callback(ended.put)
                    running[future] = index, at
                    busy[at] += 1
            with suppress(Empty):
                if (future := ended.get(timeout=POLL_INTERVAL)) in running:
                    index, at = running.pop(future)
                    busy[at] -= 1
                    if (value := _outcome(future)) is LOST:
                        self._polled = 0.0
                        lost.append(index)
                    else:
                        yield index, value
        return lost

    def _poll_workers(self) -> None:
        try:
            self._threads = self._client.nthreads()
        except Exception as error:
            raise InputError(
                "The Dask scheduler was lost. Start it again and repeat the command."
            ) from error
        self._polled = time.monotonic()
        self._has_had_workers |= bool(self._threads)

    def _await_workers(self) -> bool:
        """Whether any came. The first ones may queue for hours; dead ones return soon or never."""
        progress.announce("Waiting for Dask workers")
        demand = self._client.submit(int, pure=False)  # which wakes an adaptive cluster
        self._empty_since = self._empty_since or time.monotonic()
        while not self._threads:
            if self._has_had_workers and time.monotonic() > self._empty_since + WORKER_TIMEOUT:
                return False
            time.sleep(POLL_INTERVAL)
            self._poll_workers()
        demand.cancel()
        self._empty_since = None
        return True

    def close(self) -> None:
        self._client.close()


def _outcome(future: Any) -> Any:
    """The job's value or exception; or LOST, if its worker died before handing that over."""
    from distributed import KilledWorker

    if future.status == "error":
        error = future.exception()
        return LOST if isinstance(error, KilledWorker) else error
    if future.status == "finished":
        with suppress(TimeoutError, CancelledError):
            return future.result(timeout=RESULT_TIMEOUT)
    future.cancel()
    return LOST

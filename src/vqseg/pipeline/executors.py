"""Run one job for each scan: in this process, in local processes or on a Dask cluster."""

import os
import signal
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    wait,
)
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from vqseg.core import progress
from vqseg.core.errors import InputError
from vqseg.core.threads import thread_count, thread_limit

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


MEMORY_SHARE = 0.8  # of the free memory, that all local jobs together may take
FIRST_GUESS = 1 << 30  # bytes for one job, until one has been measured
LIBRARY_THREADS = (
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM",
)  # fmt: skip
DIED = (
    "The process that worked on it died each time it was tried: the memory ran out, or a decoder "
    "crashed. Check the files with 'vqseg info'."
)


class Workers:
    """Does jobs in this process, one after the other. Subclasses do them elsewhere."""

    def results(self, job: Job, items: Sequence[Any], what: str) -> Iterator[tuple[int, Any]]:
        """Yield (index, ``job(item)`` or the exception that it raised) as each job ends."""
        if items:
            progress.announce(what, 0, len(items))
        for done, result in enumerate(self._results(job, items), 1):
            progress.announce(what, done, len(items))
            yield result

    def _results(self, job: Job, items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        for index, item in enumerate(items):
            try:
                with progress.listening(lambda *_: None):  # a job's own stages would hide the count
                    value = job(item)
            except InputError as error:
                value = error
            yield index, value


class LocalWorkers(Workers):
    """Processes that share this machine's cores, as many at a time as its memory holds."""

    def __init__(self, jobs: int, memory_guess: int) -> None:
        self._jobs = jobs
        self._budget = MEMORY_SHARE * free_memory()
        self._guess = max(memory_guess, FIRST_GUESS)
        self._peak = 0
        self._pool: Any = None

    def _width(self) -> int:
        return max(1, min(self._jobs, int(self._budget // (self._peak or self._guess))))

    def _results(self, job: Job, items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        waiting = deque(range(len(items)))
        while waiting:
            # A dead process takes the pool with it. Alone, each job shows whether it was to blame.
            for suspect in (yield from self._until_broken(job, items, waiting)):
                if (yield from self._until_broken(job, items, deque([suspect]))):
                    yield suspect, InputError(DIED)

    def _until_broken(self, job: Job, items: Sequence[Any], waiting: deque[int]) -> Any:
        """Yield results until none waits or a process dies; return the jobs lost with it."""
        running: dict[Future[Any], int] = {}
        lost: list[int] = []
        while running or (waiting and not lost):
            while waiting and not lost and len(running) < self._width():
                threads = thread_count() // min(self._width(), len(running) + len(waiting))
                index = waiting.popleft()
                try:
                    future = self._executor().submit(_measured, job, items[index], threads or 1)
                    running[future] = index
                except BrokenExecutor:
                    lost.append(index)
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                index = running.pop(future)
                if isinstance(error := future.exception(), BrokenExecutor):
                    lost.append(index)
                elif error:
                    yield index, error
                else:
                    value, peak = future.result()
                    self._peak = max(self._peak, peak)
                    yield index, value
        if lost:
            self.close()
        return lost

    def _executor(self) -> Executor:
        # Unlike the standard pool, loky's does not run the caller's script again in each process.
        from joblib.externals.loky import ProcessPoolExecutor

        self._pool = self._pool or ProcessPoolExecutor(
            max(1, min(self._jobs, int(4 * self._budget // FIRST_GUESS))),
            initializer=_start_worker,
            initargs=(os.getpid(),),
            env=dict.fromkeys(LIBRARY_THREADS, "1"),
        )
        return self._pool

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
            self._pool = None


class ClusterWorkers(Workers):
    """The workers of a Dask cluster that sees the same files."""

    def __init__(self, address: str, jobs: int | None) -> None:
        self._cluster = Cluster(address, jobs)

    def _results(self, job: Job, items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        for index, value in self._cluster.results(partial(_measured, job, threads=1), items):
            if value is LOST:
                yield index, InputError(DIED)
            else:
                yield index, value if isinstance(value, BaseException) else value[0]

    def close(self) -> None:
        self._cluster.close()


def open_workers(
    jobs: int | None, scheduler: str | None, *, memory_guess: int = 0
) -> AbstractContextManager[Workers]:
    """The cluster at ``scheduler``; else up to ``jobs`` local processes; else this process."""
    if jobs is not None and jobs < 1:
        raise InputError(f"Asked for {jobs} jobs; expected 1 or more.")
    if scheduler is not None:
        return closing(ClusterWorkers(scheduler, jobs))
    return nullcontext(Workers()) if jobs is None else closing(LocalWorkers(jobs, memory_guess))


def free_memory() -> int:
    """Bytes that new processes can take, within the limit of a container or a SLURM job."""
    import psutil

    free = psutil.virtual_memory().available
    with suppress(OSError):  # only Linux has control groups
        group = Path(Path("/proc/self/cgroup").read_text().rpartition("::")[2].strip())
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # "max" means no limit
                free = min(free, int(Path(f"/sys/fs/cgroup{folder}/memory.max").read_text()))
    return free


def _measured(job: Job, item: Any, threads: int) -> tuple[Any, int]:
    """``job(item)``, and the most bytes that this process has held."""
    with thread_limit(threads):
        value = job(item)
    if sys.platform == "win32":
        import psutil

        return value, psutil.Process().memory_info().peak_wset
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return value, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _start_worker(parent: int) -> None:
    """Make this process end when ``parent`` does, so that a killed run leaves none behind."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()

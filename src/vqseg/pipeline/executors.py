"""Run one job for each scan: in this process, in local processes or on a Dask cluster."""

import os
import signal
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from vqseg.core import progress
from vqseg.core.errors import InputError
from vqseg.core.threads import thread_count, thread_limit

Job = Callable[[Any], Any]

MEMORY_SHARE = 0.8  # of the free memory, that all local jobs together may take
FIRST_GUESS = 1 << 30  # bytes for one job, until one has been measured
LIBRARY_THREADS = (
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM",
)  # fmt: skip
# glibc would give each case's arrays back to the system, and fault them in again for the next.
KEEP_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}
POLL_INTERVAL = 0.5  # seconds between looks at a cluster's workers
WORKER_TIMEOUT = 120.0  # seconds to wait for a worker, once all have died
LEAST_BACKLOG = 256  # jobs on a Dask scheduler, so that an adaptive cluster sees the demand
NO_WORKER = "No Dask worker was left to do it. Start workers, and repeat the command."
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
                with progress.listening(None):  # a job's own stages would hide the count
                    value = job(item)
            except InputError as error:
                value = error
            yield index, value


class PoolWorkers(Workers, ABC):
    """Does jobs on a ``concurrent.futures`` executor, whose processes may die.

    A dead process takes other jobs with it. Each of those is tried once more at the end, alone, so
    that only the one to blame fails.
    """

    _crash: type[Exception] = BrokenExecutor  # what a job raises if its process died
    _peak = 0  # the most bytes that any process has held

    @abstractmethod
    def _width(self) -> int:
        """How many jobs may be submitted at a time."""

    @abstractmethod
    def _submit(self, job: Job, item: Any, remaining: int) -> Future[Any]:
        """Start ``_run_measured`` on an item. ``remaining`` counts the unfinished ones."""

    def _restart(self) -> None:
        """Make the executor fit for use after a crash."""

    def _is_abandoned(self) -> bool:
        """Whether no worker is left, and none can be expected."""
        return False

    def _results(self, job: Job, items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        waiting, suspects = deque(range(len(items))), list[int]()
        while waiting:
            suspects += yield from self._run_until_crash(job, items, waiting)
        for suspect in suspects:
            if (yield from self._run_until_crash(job, items, deque([suspect]))):
                yield suspect, InputError(DIED)

    def _run_until_crash(
        self, job: Job, items: Sequence[Any], waiting: deque[int]
    ) -> Generator[tuple[int, Any], None, list[int]]:
        """Yield results until none waits or a process dies, and return the jobs lost with it."""
        running: dict[Future[Any], int] = {}
        lost: list[int] = []
        while running or (waiting and not lost):
            if self._is_abandoned():
                yield from ((i, InputError(NO_WORKER)) for i in (*running.values(), *waiting))
                waiting.clear()
                break
            while waiting and not lost and len(running) < self._width():
                remaining, index = len(running) + len(waiting), waiting.popleft()
                try:
                    running[self._submit(job, items[index], remaining)] = index
                except BrokenExecutor:
                    lost.append(index)
            for future in wait(running, POLL_INTERVAL, FIRST_COMPLETED).done:
                index = running.pop(future)
                if future.cancelled() or isinstance(error := future.exception(), self._crash):
                    lost.append(index)
                elif error:
                    yield index, error
                else:
                    value, peak = future.result()
                    self._peak = max(self._peak, peak)
                    yield index, value
        if lost:
            self._restart()
        return lost


class LocalWorkers(PoolWorkers):
    """Processes that share this machine's cores, as many at a time as its memory holds."""

    def __init__(self, jobs: int, memory_guess: int) -> None:
        self._jobs = jobs
        self._budget = MEMORY_SHARE * free_memory()
        self._guess = max(memory_guess, FIRST_GUESS)
        self._pool: Any = None

    def _width(self) -> int:
        return max(1, min(self._jobs, int(self._budget // (self._peak or self._guess))))

    def _submit(self, job: Job, item: Any, remaining: int) -> Future[Any]:
        threads = thread_count() // min(self._width(), remaining)
        return self._executor().submit(_run_measured, job, item, threads or 1)

    def _executor(self) -> Executor:
        # Unlike the standard pool, loky's does not run the caller's script again in each process.
        from loky import ProcessPoolExecutor

        self._pool = self._pool or ProcessPoolExecutor(
            max(1, min(self._jobs, int(4 * self._budget // FIRST_GUESS))),
            initializer=_start_worker,
            initargs=(os.getpid(),),
            env=dict.fromkeys(LIBRARY_THREADS, "1") | KEEP_HEAP,
        )
        return self._pool

    def _restart(self) -> None:
        self.close()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
            self._pool = None


class ClusterWorkers(PoolWorkers):
    """The workers of a Dask cluster that sees the same files."""

    def __init__(self, address: str, jobs: int | None) -> None:
        try:
            from distributed import Client, KilledWorker
        except ImportError:
            raise InputError("A scheduler needs Dask: pip install 'vqseg[cluster]'.") from None
        try:
            self._client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {address} ({error}). Start one with "
                "'dask scheduler' and give the address that it prints."
            ) from error
        self._executor = self._client.get_executor(pure=False)
        self._crash, self._jobs, self._threads = KilledWorker, jobs, 0
        self._next_poll = 0.0
        self._deadline: float | None = None  # none at first, as workers may queue for hours

    def _width(self) -> int:
        return self._jobs or max(4 * self._threads, LEAST_BACKLOG)

    def _submit(self, job: Job, item: Any, remaining: int) -> Future[Any]:
        return self._executor.submit(_run_measured, job, item, 1)

    def _restart(self) -> None:
        self._next_poll = 0.0

    def _is_abandoned(self) -> bool:
        if (now := time.monotonic()) > self._next_poll:
            had_workers, self._next_poll = self._threads > 0, now + POLL_INTERVAL
            try:
                self._threads = sum(self._client.nthreads().values())
            except Exception as error:
                raise InputError(
                    "The Dask scheduler was lost. Start it again and repeat the command."
                ) from error
            if had_workers:
                self._deadline = now + WORKER_TIMEOUT
            if not self._threads:
                progress.announce("Waiting for Dask workers")
        return not self._threads and self._deadline is not None and now > self._deadline

    def close(self) -> None:
        self._client.close()


def open_workers(
    jobs: int | None, scheduler: str | None, *, memory_guess: int = 0
) -> AbstractContextManager[Workers]:
    """Use the cluster at ``scheduler``; else up to ``jobs`` local processes; else this process."""
    if jobs is not None and jobs < 1:
        raise InputError(f"Asked for {jobs} jobs; expected 1 or more.")
    if scheduler is not None:
        return closing(ClusterWorkers(scheduler, jobs))
    return nullcontext(Workers()) if jobs is None else closing(LocalWorkers(jobs, memory_guess))


def free_memory() -> int:
    """Find the bytes that new processes can take, within a container's or SLURM job's limit."""
    import psutil

    limits = [psutil.virtual_memory().available]
    for path in _memory_limit_files():
        with suppress(OSError, ValueError):  # "max" means no limit
            limits.append(int(path.read_text()))
    return min(limits)


def _memory_limit_files() -> Iterator[Path]:
    """List the limits of this process's control groups and their parents, in cgroup v2 and v1."""
    try:
        lines = Path("/proc/self/cgroup").read_text().splitlines()
    except OSError:  # only Linux has control groups
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        for folder in (PurePosixPath(group), *PurePosixPath(group).parents):
            if not controllers:
                yield Path(f"/sys/fs/cgroup{folder}/memory.max")
                yield Path(f"/sys/fs/cgroup{folder}/memory.high")
            elif "memory" in controllers.split(","):
                yield Path(f"/sys/fs/cgroup/memory{folder}/memory.limit_in_bytes")


def _run_measured(job: Job, item: Any, threads: int) -> tuple[Any, int]:
    """Return ``job(item)``, and the most bytes that this process has held."""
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

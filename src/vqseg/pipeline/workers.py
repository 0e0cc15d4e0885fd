"""Run one job for each scan: in this process, in local processes or on a Dask cluster."""

import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from vqseg import progress
from vqseg.errors import InputError
from vqseg.kernels.threads import thread_count, thread_limit
from vqseg.pipeline.cluster import LOST, Cluster, Job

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

import logging
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from vqseg.core.errors import InputError
from vqseg.core.threads import thread_count, thread_limit
from vqseg.pipeline import executors


def run(job, items, jobs, scheduler=None):
    with executors.open_workers(jobs, scheduler) as pool:
        return [value for _, value in sorted(pool.results(job, items, ""), key=lambda r: r[0])]


def test_a_job_that_kills_its_process_fails_alone():
    def job(number):
        time.sleep(0.05)
        if number == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return 10 // (number - 3)

    results = run(job, range(5), jobs=2)
    assert results[::2] == [-4, -10, 10]
    assert isinstance(results[1], InputError)
    assert "died" in str(results[1])
    assert isinstance(results[3], ZeroDivisionError)


def local_cluster(**options):
    return pytest.importorskip("distributed").LocalCluster(
        n_workers=1, host="127.0.0.1", dashboard_address=None, silence_logs=logging.CRITICAL,
        **options,
    )  # fmt: skip


def test_jobs_that_kill_their_dask_worker_fail_alone():
    def job(number):
        time.sleep(0.1)
        return os._exit(1) if number in (0, 4) else 10 // (number - 3)

    with local_cluster(threads_per_worker=2, scheduler_kwargs={"allowed_failures": 0}) as running:
        results = run(job, range(7), None, running.scheduler_address)
    assert [n for n, value in enumerate(results) if "died" in str(value)] == [0, 4]
    assert isinstance(results[3], ZeroDivisionError)
    assert results[1:3] + results[5:] == [-5, -10, 5, 3]


def test_a_run_ends_when_no_dask_worker_is_left(monkeypatch):
    monkeypatch.setattr(executors, "WORKER_TIMEOUT", 0.1)
    with (
        local_cluster(threads_per_worker=1) as running,
        executors.open_workers(1, running.scheduler_address) as pool,
    ):
        results = pool.results(abs, [-1, -2, -3], "")
        assert next(results) == (0, 1)
        running.sync(running.workers[0].close)
        assert {index: str(error) for index, error in results} == dict.fromkeys(
            [1, 2], executors.NO_WORKER
        )


def test_processes_share_the_cores():
    with thread_limit(4):
        shares = run(lambda _: (thread_count(), os.environ["OPENBLAS_NUM_THREADS"]), [0, 1], 2)
    assert shares == [(2, "1")] * 2


def test_jobs_wait_for_each_other_when_memory_is_short(monkeypatch):
    def job(_):
        start = time.time()
        time.sleep(0.1)
        return start, time.time()

    monkeypatch.setattr(executors, "FIRST_GUESS", 1 << 20)
    monkeypatch.setattr(executors, "free_memory", lambda: 2 << 20)
    spans = sorted(run(job, range(4), jobs=2))
    assert all(one[1] <= other[0] for one, other in zip(spans, spans[1:], strict=False))  # noqa: RUF007


@pytest.mark.parametrize(
    ("groups", "name"),
    [
        ("0::/slurm/job/step", "slurm/job/memory.max"),
        ("0::/slurm/job/step", "slurm/job/step/memory.high"),
        (
            "5:cpu,cpuacct:/\n4:memory:/slurm/job/step\n0::/",
            "memory/slurm/job/memory.limit_in_bytes",
        ),
        ("4:memory:/docker/seen-only-from-outside", "memory/memory.limit_in_bytes"),
    ],
)
def test_the_limit_of_a_control_group_is_kept(monkeypatch, groups, name):
    files = {"/proc/self/cgroup": groups, f"/sys/fs/cgroup/{name}": "1000\n"}
    monkeypatch.setattr(Path, "read_text", lambda path: files.get(path.as_posix(), "max"))
    assert executors.free_memory() == 1000


def test_fewer_than_one_job_is_refused():
    with pytest.raises(InputError, match="1 or more"):
        executors.open_workers(0, None)


def test_an_adaptive_cluster_grows_from_nothing():
    def job(_):
        time.sleep(0.2)
        return sys.modules["distributed"].get_worker().address

    with local_cluster(threads_per_worker=1, processes=False, protocol="tcp://") as running:
        running.scale(0)
        running.adapt(minimum=0, maximum=3, interval="50ms", target_duration="200ms")
        assert len(set(run(job, range(20), None, running.scheduler_address))) > 1

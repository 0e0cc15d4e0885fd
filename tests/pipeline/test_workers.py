import os
import signal
import time

import pytest

from vqseg.errors import InputError
from vqseg.kernels.threads import thread_count, thread_limit
from vqseg.pipeline import workers


def run(job, items, jobs):
    with workers.open_workers(jobs, None) as pool:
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


def test_processes_share_the_cores():
    with thread_limit(4):
        shares = run(lambda _: (thread_count(), os.environ["OPENBLAS_NUM_THREADS"]), [0, 1], 2)
    assert shares == [(2, "1")] * 2


def test_jobs_wait_for_each_other_when_memory_is_short(monkeypatch):
    def job(_):
        start = time.time()
        time.sleep(0.1)
        return start, time.time()

    monkeypatch.setattr(workers, "FIRST_GUESS", 1 << 20)
    monkeypatch.setattr(workers, "free_memory", lambda: 2 << 20)
    spans = sorted(run(job, range(4), jobs=2))
    assert all(one[1] <= other[0] for one, other in zip(spans, spans[1:], strict=False))  # noqa: RUF007


def test_fewer_than_one_job_is_refused():
    with pytest.raises(InputError, match="1 or more"):
        workers.open_workers(0, None)

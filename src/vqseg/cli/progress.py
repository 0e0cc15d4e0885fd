"""The library's progress, on stderr."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from vqseg import progress

_LOG_INTERVAL = 10.0  # seconds


@contextmanager
def showing_progress() -> Iterator[None]:
    """A bar on a terminal. In a log, a line for each stage, and now and then the time left."""
    with (_bar if sys.stderr.isatty() else _log)() as listener, progress.listening(listener):
        yield


@contextmanager
def _log() -> Iterator[progress.Listener]:
    # Stage -> when it began to count, its count then, and when it was last printed.
    stages: dict[str, tuple[float, int, float]] = {}

    def update(what: str, done: int, total: int | None) -> None:
        now = time.monotonic()
        if what not in stages:
            print(f"{what}...", file=sys.stderr)
        if what not in stages or done <= 1:  # the first step also pays for starting up
            stages[what] = (now, done, now - _LOG_INTERVAL + 1)
            return
        began, first, printed = stages[what]
        if total and done > first and now - printed > _LOG_INTERVAL:
            stages[what] = (began, first, now)
            left = timedelta(seconds=round((now - began) * (total - done) / (done - first)))
            print(f"{what}: {done} of {total}, about {left} left", file=sys.stderr)

    yield update


@contextmanager
def _bar() -> Iterator[progress.Listener]:
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn("{task.completed} of {task.total}"),
        bars.TimeRemainingColumn(),
    )
    console, tasks = Console(stderr=True), {}
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:

        def update(what: str, done: int, total: int | None) -> None:
            if what not in tasks:
                tasks[what] = bar.add_task(what, total=total)
            bar.update(tasks[what], completed=done, total=total)
            for name, task in tasks.items():  # stages with a count stay while they last
                counted = bar.tasks[task].total or 0
                bar.update(task, visible=name == what or bar.tasks[task].completed + 1 < counted)

        yield update

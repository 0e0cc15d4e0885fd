"""Options, progress and output that subcommands share."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from vqseg import presets
from vqseg.core import progress
from vqseg.core.outputs import OUTPUTS

_LOG_INTERVAL = 10.0  # seconds


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show a bar on a terminal; in a log, a line for each stage, and now and then the time left."""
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


def file(name: str, text: str, metavar: str = "F", **settings: Any) -> Any:
    """Make an option that names a file."""
    return click.option(name, type=Path, metavar=metavar, help=text, **settings)


def count(name: str, text: str, least: int, default: int | None = None) -> Any:
    """Make an option that is a whole number."""
    return click.option(
        name, type=click.IntRange(least), default=default, show_default=True, metavar="N", help=text
    )


def output(text: str, metavar: str, **settings: Any) -> Any:
    """Make the option -o, which is required unless it has a default."""
    settings.setdefault("required", "default" not in settings)
    return click.option("--output", "-o", type=Path, metavar=metavar, help=text, **settings)


def folder(**settings: Any) -> Any:
    return output("Folder to write to.", "DIR", show_default=True, **settings)


def maps(command: Any) -> Any:
    """Add an option that writes each of ``OUTPUTS``."""
    for described in reversed(OUTPUTS.values()):
        if described.option:
            text = described.description[0].lower() + described.description[1:]
            command = file(f"--{described.name.replace('_', '-')}", f"Write {text}.")(command)
    return command


def numbers(kind: Callable[[str], Any], expected: str) -> Callable[[str], list[Any]]:
    """Make the type of an option that lists numbers between commas."""

    def parse(text: str) -> list[Any]:
        try:
            return [kind(part) for part in text.split(",")]
        except ValueError:
            raise click.BadParameter(f"found {text!r}; expected {expected}.") from None

    return parse


preset = click.option("--preset", metavar="NAME", help=", ".join(presets.NAMES) + ".")
classes = click.option("--classes", type=int, metavar="N", help="How many classes to find.")
mask = file("--mask", "Label only its non-zero voxels.")
scribbles = file("--scribbles", "Strokes; 0 is unlabelled.")
model = file("--model", "A fitted model to apply.")
contrasts = click.option(
    "--contrasts", metavar="LIST", help="brain: those of the files, as in T1w,FLAIR."
)
spacing = click.option(
    "--spacing",
    type=numbers(float, "0.3 or 0.3,0.25 (mm)"),
    metavar="MM",
    help="Voxel size, in place of the file's: 0.3, or 0.3,0.25 by axis.",
)
object_class = click.option(
    "--object",
    "object_class",
    type=click.IntRange(1),
    metavar="N",
    help="The class for --save-mask; else all but background.",
)
seed = count("--seed", "Seed of the random numbers.", 0, default=0)
jobs = count("--jobs", "Work on at most this many scans at once.", 1)
scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers."
)
features = click.option(
    "--features",
    multiple=True,
    metavar="NAMES",
    help="Also measure these, between commas: thickness, shape, echogenicity, texture; or all.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {note}", file=sys.stderr)


def print_alarms(checks: Mapping[str, float]) -> None:
    """Print a warning for each check that is above its limit."""
    from vqseg.analysis.quality import alarms

    for alarm in alarms(checks):
        print(f"Warning: {alarm}.", file=sys.stderr)

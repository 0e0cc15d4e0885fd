"""Options and terminal output that subcommands share."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from vqseg import presets, progress
from vqseg.errors import InputError

Images = Annotated[
    list[Path], typer.Argument(metavar="IMAGE...", help="The scan; several files are its channels.")
]
Preset = Annotated[str | None, typer.Option(metavar="NAME", help=", ".join(presets.NAMES) + ".")]
Classes = Annotated[int | None, typer.Option(metavar="N", help="How many classes to find.")]
Mask = Annotated[Path | None, typer.Option(metavar="F", help="Label only its non-zero voxels.")]
Scribbles = Annotated[Path | None, typer.Option(metavar="F", help="Strokes; 0 is unlabelled.")]
ModelFile = Annotated[Path | None, typer.Option(metavar="F", help="A fitted model to apply.")]
Spacing = Annotated[
    str | None,
    typer.Option(
        metavar="MM", help="Voxel size, in place of the file's: 0.3, or 0.3,0.25 by axis."
    ),
]
Seed = Annotated[int, typer.Option(metavar="N", min=0, help="Seed of the random numbers.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Folder = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Folder to write to.")]


def parse_spacing(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"Found the spacing {text!r}; expected 0.3 or 0.3,0.25 (mm).") from None


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {note}", file=sys.stderr)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show the library's progress on stderr: a bar on a terminal, else a line for each stage."""
    if not sys.stderr.isatty():
        seen = set()

        def print_once(what: str, done: int, total: int | None) -> None:
            if what not in seen:
                seen.add(what)
                print(f"{what}...", file=sys.stderr)

        with progress.listening(print_once):
            yield
        return

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        tasks = {}

        def update(what: str, done: int, total: int | None) -> None:
            if what not in tasks:
                tasks[what] = bar.add_task(escape(what), total=total)
            for name, task in tasks.items():
                bar.update(task, visible=name == what)
            bar.update(tasks[what], completed=done, total=total)

        with progress.listening(update):
            yield

"""Options and output that subcommands share."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from vqseg import presets
from vqseg.cli.progress import showing_progress as showing_progress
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
Object = Annotated[
    int | None,
    typer.Option(
        "--object", metavar="N", min=1, help="The class for --save-mask; else all but background."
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

"""vqseg phantom"""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from vqseg.cli import common
from vqseg.errors import InputError


class Kind(StrEnum):
    lesion = "lesion"
    brain = "brain"
    head = "head"


def _option(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar)


def phantom(
    kind: Kind,
    output: common.Folder,
    seed: common.Seed = 0,
    contrast: Annotated[float | None, _option("lesion: its power; 2.2 by default.", "DB")] = None,
    outline: Annotated[str | None, _option("lesion: disc, ellipse, lobed, square.", "NAME")] = None,
    blur: Annotated[float | None, _option("lesion: the speckle's σ.", "PIXELS")] = None,
    display: Annotated[
        str | None, _option("lesion: envelope, log, signal-dependent.", "NAME")
    ] = None,
    noise: Annotated[float | None, _option("brain, head: Rician σ; 0.03.", "SHARE")] = None,
    bias: Annotated[float | None, _option("brain, head: the field's range.", "SHARE")] = None,
    lesions: Annotated[int | None, _option("brain, head: how many lesions.", "N")] = None,
    spacing: common.Spacing = None,
) -> None:
    """Write a simulated scan, with its true labels and scribbles."""
    from vqseg.pipeline.phantoms import write_brain, write_lesion

    offered: dict[Kind, dict[str, Any]] = {
        Kind.lesion: {"contrast": contrast, "outline": outline, "blur": blur, "display": display},
        Kind.brain: {
            "noise": noise, "bias": bias, "lesions": lesions,
            "spacing": common.parse_spacing(spacing),
        },
    }  # fmt: skip
    offered[Kind.head] = offered[Kind.brain]
    given = {name: v for each in offered.values() for name, v in each.items() if v is not None}
    if strays := [name for name in given if name not in offered[kind]]:
        raise InputError(f"--{strays[0]} is not an option of the {kind} phantom. Leave it out.")
    write = write_lesion if kind == Kind.lesion else partial(write_brain, head=kind == Kind.head)
    with common.showing_progress():
        paths: dict[str, Path] = write(output, seed, **given)
    print(*paths.values(), sep="\n")

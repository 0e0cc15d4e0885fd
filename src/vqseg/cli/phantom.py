"""vqseg phantom"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from vqseg.cli import common
from vqseg.errors import InputError


class Kind(StrEnum):
    lesion = "lesion"
    brain = "brain"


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
    noise: Annotated[float | None, _option("brain: Rician σ; 0.03 by default.", "SHARE")] = None,
    bias: Annotated[float | None, _option("brain: the field's range; 0.2.", "SHARE")] = None,
    lesions: Annotated[int | None, _option("brain: how many lesions.", "N")] = None,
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
    given = {k: {n: v for n, v in offered[k].items() if v is not None} for k in Kind}
    if strays := [name for other in Kind if other != kind for name in given[other]]:
        raise InputError(f"--{strays[0]} is not an option of the {kind} phantom. Leave it out.")
    write = write_lesion if kind == Kind.lesion else write_brain
    with common.showing_progress():
        paths: dict[str, Path] = write(output, seed, **given[kind])
    print(*paths.values(), sep="\n")

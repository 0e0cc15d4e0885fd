"""vqseg phantom"""

from functools import partial
from pathlib import Path
from typing import Any

import click

from vqseg.cli import common
from vqseg.core.errors import InputError

_LESION_OPTIONS = ("contrast", "outline", "blur", "display")


@click.command()
@click.argument("kind", type=click.Choice(["lesion", "brain", "head"]))
@common.folder()
@common.seed
@click.option("--contrast", type=float, metavar="DB", help="lesion: its power; 2.2 by default.")
@click.option("--outline", metavar="NAME", help="lesion: disc, ellipse, lobed, square.")
@click.option("--blur", type=float, metavar="PIXELS", help="lesion: the speckle's σ.")
@click.option("--display", metavar="NAME", help="lesion: envelope, log, signal-dependent.")
@click.option("--noise", type=float, metavar="FRACTION", help="brain, head: Rician σ; 0.03.")
@click.option("--bias", type=float, metavar="FRACTION", help="brain, head: the field's range.")
@click.option("--lesions", type=int, metavar="N", help="brain, head: how many lesions.")
@common.spacing
def phantom(kind: str, output: Path, seed: int, **options: Any) -> None:
    """Write a simulated scan, with its true labels and scribbles."""
    from vqseg.phantoms.files import write_brain, write_lesion

    given = {name: value for name, value in options.items() if value is not None}
    if strays := [name for name in given if (name in _LESION_OPTIONS) != (kind == "lesion")]:
        raise InputError(f"--{strays[0]} is not an option of the {kind} phantom. Leave it out.")
    write = write_lesion if kind == "lesion" else partial(write_brain, head=kind == "head")
    with common.showing_progress():
        paths: dict[str, Path] = write(output, seed, **given)
    print(*paths.values(), sep="\n")

"""vqseg despeckle"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from vqseg.cli import common


@click.command()
@click.argument("image", type=Path)
@common.output("The file to write.", "OUT")
@click.option(
    "--filter",
    default="adaptive",
    metavar="NAME",
    help="adaptive (the default), regions, median, mean, l2-mean, likelihood.",
)
@click.option(
    "--size",
    type=common.numbers(int, "7 or 7,7,3"),
    default="7",
    metavar="N",
    help="The window's odd width: 7 (the default), or 7,7,3 by axis.",
)
@click.option("--threshold", type=float, metavar="T", help="Write labels: 1 up to T, 2 above it.")
@common.file("--mask", "Filter only its non-zero voxels.")
@click.option(
    "--noise", type=float, metavar="S", help="adaptive, likelihood: the noise's σ; else measured."
)
@common.file("--regions", "regions: labels to filter within; else found.")
def despeckle(
    image: Path, output: Path, filter: str, threshold: float | None, **options: Any
) -> None:
    """Filter speckle out of an ultrasound still, loop or volume."""
    import numpy as np

    import vqseg
    from vqseg.core import progress
    from vqseg.core.files import check_outputs
    from vqseg.core.frames import map_frames
    from vqseg.io.write import check_writable

    with common.showing_progress():
        source = vqseg.read_image(image)
        check_outputs([output], [options[key] for key in ("mask", "regions") if options[key]])
        check_writable(output, source, "image" if threshold is None else "labels")
        progress.announce("Filtering")
        result = vqseg.despeckle(source, filter, threshold=threshold, **options)
        dtype = source.stack[0].dtype
        if threshold is None and dtype.kind == "u" and output.suffix.lower() == ".png":
            rounded = map_frames(lambda frame: np.rint(frame).astype(dtype), result.stack)
            result = replace(result, stack=rounded)
        vqseg.write(result, output)
    common.print_notes(source.notes)
    print(f"{output}: {filter} filter on {source.grid}")

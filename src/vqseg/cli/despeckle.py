"""vqseg despeckle"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from vqseg.cli import common
from vqseg.errors import InputError


def despeckle(
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="A still, a loop or a volume.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT", help="The file to write.")
    ],
    filter: Annotated[
        str,
        typer.Option(metavar="NAME", help="adaptive, regions, median, mean, l2-mean, likelihood."),
    ] = "adaptive",
    size: Annotated[
        str, typer.Option(metavar="N", help="The window's odd width: 7, or 7,7,3 by axis.")
    ] = "7",
    threshold: Annotated[
        float | None, typer.Option(metavar="T", help="Write labels: 1 up to T, 2 above it.")
    ] = None,
    mask: Annotated[
        Path | None, typer.Option(metavar="F", help="Filter only its non-zero voxels.")
    ] = None,
    noise: Annotated[
        float | None,
        typer.Option(metavar="S", help="adaptive, likelihood: the noise's sigma; else measured."),
    ] = None,
    regions: Annotated[
        Path | None, typer.Option(metavar="F", help="regions: labels to filter within; else found.")
    ] = None,
) -> None:
    """Filter speckle out of an ultrasound image."""
    import numpy as np

    import vqseg
    from vqseg import progress
    from vqseg.atomic import check_outputs
    from vqseg.frames import map_frames
    from vqseg.io.write import check_writable

    try:
        sizes = [int(part) for part in size.split(",")]
    except ValueError:
        raise InputError(f"Found the window size {size!r}; expected 7 or 7,7,3.") from None
    with common.showing_progress():
        source = vqseg.read_image(image)
        check_outputs([output], [path for path in (mask, regions) if path])
        check_writable(output, source, "image" if threshold is None else "labels")
        progress.announce("Filtering")
        result = vqseg.despeckle(
            source, filter, size=sizes, threshold=threshold, mask=mask, noise=noise, regions=regions
        )
        dtype = source.stack[0].dtype
        if threshold is None and dtype.kind == "u" and output.suffix.lower() == ".png":
            rounded = map_frames(lambda frame: np.rint(frame).astype(dtype), result.stack)
            result = replace(result, stack=rounded)
        vqseg.write(result, output)
    common.print_notes(source.notes)
    print(f"{output}: {filter} filter on {source.grid}")

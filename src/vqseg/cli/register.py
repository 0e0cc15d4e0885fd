"""vqseg register"""

from pathlib import Path
from typing import Annotated

import typer

from vqseg.cli import common


def register(
    moving: Annotated[Path, typer.Argument(metavar="MOVING", help="The scan to move.")],
    fixed: Annotated[Path, typer.Argument(metavar="FIXED", help="The scan that it is to overlay.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT", help="MOVING, on the grid of FIXED.")
    ],
    labels: Annotated[
        Path | None,
        typer.Option(metavar="F", help="Write these labels of MOVING to OUT, in its place."),
    ] = None,
    motion: Annotated[
        Path | None,
        typer.Option(metavar="F.txt", help="Also write the 4×4 from FIXED to MOVING, in RAS mm."),
    ] = None,
) -> None:
    """Align one scan with another of the same head, rigidly."""
    import numpy as np

    import vqseg
    from vqseg import progress
    from vqseg.atomic import check_outputs, replacing, together
    from vqseg.io.inputs import as_labels
    from vqseg.io.write import check_writable
    from vqseg.pipeline.register import registration_of
    from vqseg.prepare.blank import blank_value

    with common.showing_progress():
        source, target = vqseg.read_image(moving), vqseg.read_image(fixed)
        carried = as_labels(labels, source.grid) if labels else None
        inputs = [*source.sources, *target.sources, *(carried.sources if carried else ())]
        check_outputs(filter(None, [output, motion]), inputs)
        check_writable(output, target, "labels" if carried else "image")
        progress.announce("Registering")
        found = registration_of(source, target)
        with together():
            if carried:
                vqseg.write(vqseg.resample(carried, target.grid, found.motion), output)
            else:
                fill = blank_value(source.stack[0][0])
                vqseg.write(vqseg.resample(source, target.grid, found.motion, fill=fill), output)
            if motion:
                with replacing(motion) as temporary:
                    np.savetxt(temporary, found.motion, "%.9g")
    common.print_notes([*source.notes, *target.notes])
    print(f"{output}: moved by {found}, onto {target.grid}")

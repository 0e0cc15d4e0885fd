"""vqseg register"""

from pathlib import Path

import click

from vqseg.cli import common


@click.command()
@click.argument("moving", type=Path)
@click.argument("fixed", type=Path)
@common.output("MOVING, on the grid of FIXED.", "OUT")
@common.file("--labels", "Write these labels of MOVING to OUT, in its place.")
@common.file("--motion", "Also write the transform: .mat for FSL, .tfm for ITK, or .txt.")
def register(
    moving: Path, fixed: Path, output: Path, labels: Path | None, motion: Path | None
) -> None:
    """Align one scan with another of the same head, rigidly.

    MOVING is the scan to move, and FIXED the one that it is to overlay.
    """
    import vqseg
    from vqseg.core import progress
    from vqseg.core.files import check_outputs, transaction
    from vqseg.imaging.blank import blank_value
    from vqseg.io.inputs import as_labels
    from vqseg.io.transforms import check_transform_name, write_transform
    from vqseg.io.write import check_writable
    from vqseg.pipeline.register import registration_of

    if motion:
        check_transform_name(motion)
    with common.showing_progress():
        source, target = vqseg.read_image(moving), vqseg.read_image(fixed)
        carried = as_labels(labels, source.grid) if labels else None
        inputs = [*source.sources, *target.sources, *(carried.sources if carried else ())]
        check_outputs(filter(None, [output, motion]), inputs)
        check_writable(output, target, "labels" if carried else "image")
        progress.announce("Registering")
        found = registration_of(source, target)
        with transaction():
            if carried:
                vqseg.write(vqseg.resample(carried, target.grid, found.motion), output)
            else:
                fill = blank_value(source.stack[0][0])
                vqseg.write(vqseg.resample(source, target.grid, found.motion, fill=fill), output)
            if motion:
                write_transform(found.motion, motion, target.grid, source.grid)
    common.print_notes([*source.notes, *target.notes])
    print(f"{output}: moved by {found}, onto {target.grid}")

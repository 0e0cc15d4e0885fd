"""vqseg register"""

from pathlib import Path
from typing import Any

import click

from vqseg.cli import common


@click.command()
@click.argument("moving", type=Path)
@click.argument("fixed")
@common.output("MOVING, on the grid of FIXED.", "OUT")
@click.option(
    "--kind",
    type=click.Choice(["rigid", "affine", "deformable"]),
    default="rigid",
    help="rigid, the default, is for scans of one person.",
)
@common.file("--labels", "Write these labels of MOVING to OUT, in its place.")
@click.option(
    "--transform",
    "--motion",
    type=Path,
    metavar="F",
    help="Also write the transform: .mat for FSL, .tfm for ITK, or .txt; a warp as .nii.gz.",
)
@common.file("--inverse", "Also write the transform that puts FIXED on MOVING.")
def register(
    moving: Path,
    fixed: str,
    output: Path,
    kind: Any,
    labels: Path | None,
    transform: Path | None,
    inverse: Path | None,
) -> None:
    """Align one scan with another, or a brain with the template.

    MOVING is the scan to move, and FIXED the one that it is to overlay, or the word mni152.
    """
    import numpy as np

    import vqseg
    from vqseg.core.files import check_outputs, transaction
    from vqseg.imaging.blank import blank_value
    from vqseg.io.inputs import as_labels
    from vqseg.io.transforms import check_transform_name, write_transform
    from vqseg.io.write import check_writable
    from vqseg.pipeline.register import read_fixed, register_images

    for path in filter(None, [transform, inverse]):
        check_transform_name(path, is_warp=kind == "deformable")
    with common.showing_progress():
        source, target = vqseg.read_image(moving), read_fixed(fixed)
        label_map = as_labels(labels, source.grid) if labels else None
        inputs = [*source.sources, *target.sources, *(label_map.sources if label_map else ())]
        check_outputs(filter(None, [output, transform, inverse]), inputs)
        check_writable(output, target, "labels" if label_map else "image")
        found = register_images(source, target, kind)
        forward = found.transform
        with transaction():
            if label_map:
                vqseg.write(vqseg.resample(label_map, target.grid, forward), output)
            else:
                fill = blank_value(source.stack[0][0])
                vqseg.write(vqseg.resample(source, target.grid, forward, fill=fill), output)
            if transform:
                write_transform(forward, transform, target.grid, source.grid)
            if inverse:
                if isinstance(forward, np.ndarray):
                    write_transform(np.linalg.inv(forward), inverse, source.grid, target.grid)
                else:
                    write_transform(forward.inverse(), inverse, source.grid, target.grid)
    common.print_notes([*source.notes, *target.notes])
    common.print_alarms(found.checks)
    print(f"{output}: {found.description}, onto {target.grid}")

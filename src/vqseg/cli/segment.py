"""vqseg segment"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from vqseg.cli import common
from vqseg.core.errors import InputError
from vqseg.core.outputs import OUTPUTS

# What each kind of map is to a file format, if not intensities.
_KINDS: dict[str, Any] = {
    "mask": "labels",
    "labels": "labels",
    "fractions": "fractions",
    "probability": "fractions",
}


@click.command()
@click.argument("images", type=Path, nargs=-1, required=True, metavar="IMAGE...")
@common.output("The label file to write.", "LABELS")
@common.preset
@common.classes
@common.mask
@common.scribbles
@click.option(
    "--click",
    "clicks",
    type=common.numbers(int, "row,column in whole pixels, such as 80,130"),
    multiple=True,
    metavar="ROW,COLUMN",
    help="A pixel in the object to outline; in a volume, I,J,K. It may be repeated.",
)
@click.option(
    "--box",
    "boxes",
    type=common.numbers(int, "top,left,bottom,right in whole pixels, such as 40,60,120,200"),
    multiple=True,
    metavar="T,L,B,R",
    help="A box around the object; in a volume, I0,J0,K0,I1,J1,K1. It may be repeated.",
)
@click.option(
    "--polygon",
    "polygons",
    type=common.numbers(float, "the row and column of each corner, such as 10,50,90,10,90,90"),
    multiple=True,
    metavar="R,C,R,C,...",
    help="A lasso around the object, with corners as for --click. It may be repeated.",
)
@click.option(
    "--class", "value", type=int, metavar="N", help="The class of clicks, boxes and polygons."
)
@click.option("--frame", type=int, metavar="N", help="The frame that they mark, if not 0.")
@click.option("--background", type=int, metavar="N", help="The class of the background.")
@click.option(
    "--reading",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="Of an ambiguous prompt's readings, take this one. 1 is the likeliest.",
)
@common.model
@common.contrasts
@common.spacing
@common.seed
@common.file("--report", "Also write a page about the result.", "F.html")
@common.features
@click.option("--ventricle", is_flag=True, help="Cine loops: report volumes and ejection fraction.")
@common.file("--save-model", "Also write the fitted model.")
@common.file("--save-mask", "Also write the object or brain as 0 and 1.")
@common.object_class
@common.maps
@click.option("--morphometry", is_flag=True, help="brain: report regions, thickness and MNI fit.")
@common.file("--table", "multispectral: write the codebook to edit.", "F.csv")
@common.file("--assign", "multispectral: apply an edited codebook.", "F.csv")
def segment(
    images: tuple[Path, ...],
    output: Path,
    preset: str | None,
    classes: int | None,
    mask: Path | None,
    scribbles: Path | None,
    clicks: tuple[list[int], ...],
    boxes: tuple[list[int], ...],
    polygons: tuple[list[float], ...],
    value: int | None,
    frame: int | None,
    background: int | None,
    reading: int,
    model: Path | None,
    contrasts: str | None,
    spacing: list[float] | None,
    seed: int,
    report: Path | None,
    features: tuple[str, ...],
    ventricle: bool,
    morphometry: bool,
    save_model: Path | None,
    save_mask: Path | None,
    object_class: int | None,
    table: Path | None,
    assign: Path | None,
    **map_paths: Path | None,
) -> None:
    """Segment one scan. Several files are its channels."""
    import vqseg
    from vqseg.core import progress
    from vqseg.core.files import check_outputs, transaction
    from vqseg.io.transforms import check_transform_name
    from vqseg.io.write import check_writable
    from vqseg.pipeline.outcome import write_map
    from vqseg.pipeline.prompts import parse_prompts
    from vqseg.pipeline.segment import Scan

    if assign and (classes or scribbles):
        raise InputError("--assign sets the classes itself. Leave out --classes and --scribbles.")
    if object_class and not save_mask:
        raise InputError("--object chooses the class for --save-mask. Give that too.")
    if (features or ventricle or morphometry) and not report:
        raise InputError(
            "--features, --ventricle and --morphometry add to --report. Give that too."
        )
    if (value, frame) != (None, None) and not (clicks or boxes or polygons):
        raise InputError("--class and --frame apply to --click, --box or --polygon. Give one too.")
    maps = {name: path for name, path in map_paths.items() if path}
    with common.showing_progress():
        image = vqseg.read_image(*images)
        check_outputs(
            filter(None, [output, save_mask, report, save_model, table, *maps.values()]),
            [*image.sources, *filter(None, [mask, scribbles, model, assign])],
        )
        for path in filter(None, [output, save_mask]):
            check_writable(path, image)
        for name, path in maps.items():
            if OUTPUTS[name].kind == "transform":
                check_transform_name(path, is_warp=True)
            else:
                check_writable(path, image, _KINDS.get(OUTPUTS[name].kind, "image"))

        scan = Scan(image, mask, spacing)
        progress.announce("Segmenting")
        given = parse_prompts(image.grid, clicks or None, boxes or None, polygons or None)
        prompts = vqseg.Prompts(
            [replace(point, value=value, frame=frame or 0) for point in given.points],
            [replace(box, value=value, frame=frame or 0) for box in given.boxes],
            [replace(polygon, value=value, frame=frame or 0) for polygon in given.polygons],
            scribbles,
            background,
        )
        result = scan.segment(
            preset, classes=classes, prompts=prompts, model=model, contrasts=contrasts, seed=seed
        )
        count = max(len(result.readings), 1)
        if reading > count:
            raise InputError(f"Asked for reading {reading}, but the prompts have {count}.")
        if reading > 1:
            prompts = replace(prompts, reading=result.readings[reading - 1])
            result = scan.segment(preset, classes=classes, prompts=prompts, model=model, seed=seed)
        if assign:
            result = scan.segment(model=vqseg.assign(result.model, assign), seed=seed)
        wanted = OUTPUTS.values() if morphometry else [OUTPUTS[name] for name in maps]
        result = result.request(*{known.request for known in wanted if known.request})

        with transaction():
            vqseg.write(result.labels, output)
            for name, path in maps.items():
                write_map(result.map(name), path)
            if save_mask:
                vqseg.write(vqseg.object_mask(result, object_class), save_mask)
            if table:
                vqseg.write_codebook(result.model, table)
            if save_model:
                result.model.save(save_model)
            if report:
                vqseg.write_report(
                    result, scan.image, report, features=features, ventricle=ventricle
                )
    common.print_notes(result.notes)
    common.print_alarms(result.checks)
    print(f"{output}: {len(result.classes)} classes on {result.labels.grid}")
    if count > 1:
        print(f"This is reading {reading} of {count}. --reading N chooses another.")

"""vqseg segment"""

from pathlib import Path
from typing import Annotated, Any

import typer

from vqseg.cli import common
from vqseg.errors import InputError


def _file(text: str, metavar: str = "F") -> Any:
    return typer.Option(metavar=metavar, help=text)


def _parse_box(text: str) -> list[int]:
    try:
        top, left, bottom, right = map(int, text.split(","))
    except ValueError:
        raise InputError(
            f"Found the box {text!r}; expected top,left,bottom,right in whole pixels, such as "
            "40,60,120,200."
        ) from None
    return [top, left, bottom, right]


def segment(
    images: common.Images,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="LABELS", help="The label file to write.")
    ],
    preset: common.Preset = None,
    classes: common.Classes = None,
    mask: common.Mask = None,
    scribbles: common.Scribbles = None,
    box: Annotated[
        str | None,
        typer.Option(metavar="T,L,B,R", help="ultrasound: a box around the object, in pixels."),
    ] = None,
    model: common.ModelFile = None,
    spacing: common.Spacing = None,
    seed: common.Seed = 0,
    report: Annotated[Path | None, _file("Also write a page about the result.", "F.html")] = None,
    probabilities: Annotated[Path | None, _file("Also write each class's probability.")] = None,
    save_model: Annotated[Path | None, _file("Also write the fitted model.")] = None,
    save_mask: Annotated[Path | None, _file("Also write the object or brain as 0 and 1.")] = None,
    value: common.Object = None,
    structures: Annotated[Path | None, _file("brain: also write 32 structures.")] = None,
    lesions: Annotated[Path | None, _file("brain: also write a FLAIR's lesions.")] = None,
    fractions: Annotated[Path | None, _file("brain: also write tissue fractions.")] = None,
    corrected: Annotated[Path | None, _file("brain: also write bias-corrected channels.")] = None,
    table: Annotated[
        Path | None, _file("multispectral: write the codebook to edit.", "F.csv")
    ] = None,
    assign: Annotated[
        Path | None, _file("multispectral: apply an edited codebook.", "F.csv")
    ] = None,
) -> None:
    """Segment one scan."""
    import vqseg
    from vqseg import progress
    from vqseg.atomic import check_outputs, together
    from vqseg.io.write import check_writable
    from vqseg.pipeline.segment import Scan

    if assign and (classes or scribbles):
        raise InputError("--assign sets the classes itself. Leave out --classes and --scribbles.")
    if value and not save_mask:
        raise InputError("--object chooses the class for --save-mask. Give that too.")
    corners = None if box is None else _parse_box(box)
    offered = {"probabilities": probabilities, "fractions": fractions, "corrected": corrected}
    offered |= {"structures": structures, "lesions": lesions}
    kinds: dict[str, Any] = {
        "probabilities": "fractions",
        "fractions": "fractions",
        "corrected": "image",
    }
    maps = {name: path for name, path in offered.items() if path}
    with common.showing_progress():
        image = vqseg.read_image(*images)
        check_outputs(
            filter(None, [output, save_mask, report, save_model, table, *maps.values()]),
            [*image.sources, *filter(None, [mask, scribbles, model, assign])],
        )
        for path in filter(None, [output, save_mask]):
            check_writable(path, image)
        for name, path in maps.items():
            check_writable(path, image, kinds.get(name, "labels"))

        scan = Scan(image, mask, common.parse_spacing(spacing))
        progress.announce("Segmenting")
        result = scan.segment(
            preset, classes=classes, scribbles=scribbles, box=corners, model=model, seed=seed
        )
        if assign:
            result = scan.segment(model=vqseg.assign(result.model, assign), seed=seed)

        with together():
            vqseg.write(result.labels, output)
            for name, path in maps.items():
                vqseg.write(result.map(name), path)
            if save_mask:
                vqseg.write(vqseg.object_mask(result, value), save_mask)
            if table:
                vqseg.write_codebook(result.model, table)
            if save_model:
                result.model.save(save_model)
            if report:
                vqseg.write_report(result, scan.image, report)
    common.print_notes(result.notes)
    print(f"{output}: {len(result.classes)} classes on {result.labels.grid}")

"""Write a labelled study for other tools: as COCO, ImageJ's ROIs or an nnU-Net data set."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.files import PathLike, atomic_write, transaction, write_bytes
from vqseg.core.frames import SpooledStack, map_frames
from vqseg.core.grid import Grid
from vqseg.core.image import Image, Labels, to_grey
from vqseg.io import nnunet
from vqseg.io.annotations import coco, shapes
from vqseg.io.datasets.cases import Case, folder_name, name_key
from vqseg.io.inputs import align_labels
from vqseg.io.label_values import distinct, require_consistent_classes
from vqseg.io.placement import reverse_axes
from vqseg.io.write import write

EXPORT_FORMATS = ("coco", "imagej", "nnunet")


class _Labelled(NamedTuple):
    """A case whose name is safe for a file, and whose background is 0."""

    name: str
    image: Image
    labels: Labels


def export_dataset(
    kind: str, items: Iterable[tuple[str, Image, Labels, int | None]], folder: PathLike
) -> None:
    """Write images with their labels into a new or empty folder: all of the files, or none.

    ``items`` holds each case's name, image, labels, and the background's value if that is not 0.
    The images are written afresh, without the headers that name patients.
    """
    writers = {"coco": _write_coco, "imagej": _write_imagej, "nnunet": _write_nnunet}
    if kind not in writers:
        raise InputError(f"Found the format {kind!r}; expected one of {', '.join(EXPORT_FORMATS)}.")
    folder = Path(folder)
    visible = (path for path in folder.rglob("*") if not path.name.startswith("."))
    if folder.is_file() or any(path.is_file() for path in visible):
        raise InputError(
            f"{folder} is not empty, and its files would mix with the export. Choose a new folder."
        )
    with transaction():
        writers[kind](_prepare(items), folder)


def _prepare(items: Iterable[tuple[str, Image, Labels, int | None]]) -> Iterator[_Labelled]:
    classes = {}
    for name, image, given, background in items:
        labels = _clear_background(align_labels(given, image.grid, image.frames), background)
        if labels.frames != image.frames:
            raise InputError(f"{name} has {image.frames} frames, and labels for {labels.frames}.")
        classes[name] = labels.names
        yield _Labelled(folder_name(Case(name, ())), image, labels)
    if not classes:
        raise InputError("There is no labelled case to export.")
    require_consistent_classes(classes)


def _clear_background(labels: Labels, background: int | None) -> Labels:
    stack = map_frames(lambda frame: frame * (frame != (background or 0)), labels.stack)
    names = {value: name for value, name in labels.names.items() if value not in (0, background)}
    return replace(labels, stack=stack, names=names)


def _as_displayed(array: np.ndarray, grid: Grid) -> np.ndarray:
    """Order the axes of space as slices, rows and columns, and drop that of a single slice."""
    shape = grid.squeezed().shape
    array = array.reshape(*array.shape[: -grid.ndim], *shape)
    return reverse_axes(array, len(shape)) if grid.order == "xyz" else array


def _split_frames(cases: Iterable[_Labelled]) -> Iterator[_Labelled]:
    """Make a case of each frame of a cine loop, for formats that have no time."""
    for name, image, labels in cases:
        for index in range(image.frames):
            yield _Labelled(
                f"{name}_frame{index:04}" if image.frames > 1 else name,
                replace(image, stack=image.stack[index][np.newaxis], frame_times=None),
                replace(labels, stack=labels.stack[index][np.newaxis], frame_times=None),
            )


def _split_slices(cases: Iterable[_Labelled]) -> Iterator[_Labelled]:
    """Make a 2-D case of each slice of a volume, with rows and columns as they are displayed."""
    for name, image, labels in cases:
        grid = image.grid.squeezed().in_order("zyx")
        plane = Grid(grid.shape[-2:], order="zyx")
        plane = plane.with_spacing(grid.spacing[-2:]) if grid.spacing else plane
        values = _as_displayed(labels.stack[0], image.grid).reshape(-1, *plane.shape)
        pixels = _as_displayed(image.stack[0], image.grid).reshape(-1, *values.shape)
        for index in range(len(values)):
            yield _Labelled(
                f"{name}_slice{index:04}" if grid.ndim == 3 else name,
                replace(image, stack=pixels[np.newaxis, :, index], grid=plane),
                replace(labels, stack=values[np.newaxis, index], grid=plane),
            )


def _refuse_repeats(cases: Iterable[_Labelled]) -> Iterator[_Labelled]:
    seen = set()
    for case in cases:
        if name_key(case.name) in seen:
            raise InputError(f"Two cases would both be exported as {case.name}. Rename one.")
        seen.add(name_key(case.name))
        yield case


def _fits_png(image: Image) -> bool:
    dtype = image.stack[0].dtype
    is_grey = image.channels == 1 and dtype in (np.uint8, np.uint16)
    return image.grid.squeezed().ndim == 2 and (is_grey or (image.colour and dtype == np.uint8))


def _write_coco(cases: Iterable[_Labelled], folder: Path) -> None:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    names: dict[int, str] = {}
    for name, image, labels in _refuse_repeats(_split_slices(_split_frames(cases))):
        file_name = name + (".png" if _fits_png(image) else ".tif")
        write(image, folder / "images" / file_name)
        height, width = image.grid.shape
        images.append(
            {"id": len(images) + 1, "file_name": file_name, "height": height, "width": width}
        )
        for annotation in coco.encode_objects(labels.array):
            annotations.append({"id": len(annotations) + 1, "image_id": len(images), **annotation})
        names |= labels.names
    values = sorted({*names, *(annotation["category_id"] for annotation in annotations)})
    document = {
        "info": {"description": "Exported by vqseg"},
        "licenses": [],
        "categories": [
            {"id": value, "name": shapes.name_class(value, names), "supercategory": ""}
            for value in values
        ],
        "images": images,
        "annotations": annotations,
    }
    write_bytes(folder / "annotations.json", json.dumps(document).encode())


def _write_imagej(cases: Iterable[_Labelled], folder: Path) -> None:
    from vqseg.io.annotations import imagej

    for name, image, labels in _refuse_repeats(cases):
        write(image, folder / f"{name}.tif")
        stack = map_frames(partial(_as_displayed, grid=image.grid), labels.stack)
        if any(frame.any() for frame in stack):  # ImageJ opens no empty set of ROIs
            with atomic_write(folder / f"{name}.zip") as temporary:
                imagej.write(stack, labels.names, labels.colours, temporary)


def _write_nnunet(cases: Iterable[_Labelled], folder: Path) -> None:
    """Write version 2's layout, in which classes are numbered in order, from 1 without gaps."""
    values, names, first = {0}, dict[int, str](), None
    waiting: dict[str, Labels] = {}  # compressed, until all values are known
    for name, image, labels in _refuse_repeats(_split_frames(cases)):
        first = first or image
        ending = ".png" if _fits_png(first) else ".nii.gz"
        for channel, part in enumerate(_split_channels(name, image, first)):
            write(part, folder / "imagesTr" / f"{name}_{channel:04}{ending}")
        values.update(labels.names, distinct(labels.array))
        names |= labels.names
        spool = SpooledStack(1)
        spool[0] = labels.array
        waiting[name] = Labels(spool, image.grid, sources=image.sources)
    ordered = sorted(values)
    table = np.zeros(ordered[-1] + 1, np.min_scalar_type(len(ordered) - 1))
    table[ordered] = range(len(ordered))
    for name, labels in waiting.items():
        # As an image, since nnU-Net would read the colours of a palette PNG.
        renumbered = Image(table[labels.array][np.newaxis, np.newaxis], labels.grid)
        write(replace(renumbered, sources=labels.sources), folder / "labelsTr" / f"{name}{ending}")
    assert first is not None
    classes = {"background": 0}
    for number, value in enumerate(ordered[1:], 1):
        name = names.get(value) or f"Class {number}"
        classes[f"{name} {number}" if name in (*classes, nnunet.IGNORE) else name] = number
    channels = first.channel_names or ["image"] * first.channels
    if first.colour:
        channels = ["R", "G", "B"] if ending == ".png" else ["image"]
    document = {
        "channel_names": dict(enumerate(channels)),
        "labels": classes,
        "numTraining": len(waiting),
        "file_ending": ending,
    }
    write_bytes(folder / nnunet.DESCRIPTION, json.dumps(document, indent=2).encode())


def _split_channels(name: str, image: Image, first: Image) -> list[Image]:
    """Give a case the files that the first has: one in RGB, or one for each channel."""
    channels = image.stack[0]
    if first.colour and _fits_png(first) and (image.colour or image.channels == 1):
        rgb = np.broadcast_to(channels, (1, 3, *image.grid.shape))
        return [replace(image, stack=rgb, colour=True)]
    channels = to_grey(channels) if image.colour else channels
    if len(channels) != (expected := 1 if first.colour else first.channels):
        raise InputError(
            f"{name} has {len(channels)} channel(s), and the first case has {expected}. nnU-Net "
            "needs the same channels in every case."
        )
    return [replace(image, stack=one[np.newaxis, np.newaxis], colour=False) for one in channels]

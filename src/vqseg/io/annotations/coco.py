"""COCO's instance annotations: polygons, and plain or compressed run-length encodings (RLE)."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vqseg.core.errors import InputError
from vqseg.io.annotations import shapes
from vqseg.io.annotations.shapes import Drawing, Shape, Size


def read(path: Path) -> dict[str, Drawing]:
    """Read each image's drawing, by its file name. A category's id is its value."""
    document = json.loads(path.read_bytes())
    annotations = document.get("annotations", [])
    names = {category["id"]: str(category["name"]) for category in document["categories"]}
    used = {annotation["category_id"] for annotation in annotations}
    if unknown := used - names.keys():
        raise InputError(f"It uses the category {unknown.pop()!r}, which it does not list.")
    repeats = Counter(names[category] for category in used)
    for category, name in list(names.items()):  # namesakes stay apart
        if repeats[name] > 1 and category in used:
            names[category] = f"{name} {category}"
        elif repeats[name] and category not in used:
            del names[category]
    counts_from_zero = 0 in used and not shapes.is_background(names[0])  # as some programs do
    shift = 1 if counts_from_zero else 0
    values = {name: 0 if shapes.is_background(name) else n + shift for n, name in names.items()}
    drawn = defaultdict(list)
    for annotation in annotations:
        draw = partial(_draw, annotation.get("segmentation"))
        drawn[annotation["image_id"]].append(Shape(names[annotation["category_id"]], draw))
    if unknown := drawn.keys() - {image["id"] for image in document["images"]}:
        raise InputError(f"It annotates the image {unknown.pop()!r}, which it does not list.")
    drawings: dict[str, Drawing] = {}
    for image in document["images"]:
        if (name := image["file_name"]) in drawings:
            raise InputError(f"It lists the image {name!r} twice. Give each its own file name.")
        size = int(image["height"]), int(image["width"])
        drawings[name] = Drawing(size, drawn[image["id"]], values)
    return drawings


def _draw(segmentation: Any, size: Size) -> np.ndarray:
    if not segmentation:
        raise InputError("An annotation has a box but no outline. Export the segmentations too.")
    if isinstance(segmentation, list):
        mask = np.zeros(size, bool)
        for polygon in segmentation:
            mask |= shapes.fill_coco_polygon(shapes.as_points(polygon), size)
        return mask
    if tuple(segmentation["size"]) != size:
        raise InputError(f"A mask has the size {segmentation['size']}, and its image {list(size)}.")
    counts = segmentation["counts"]
    runs = _decompress(counts) if isinstance(counts, str) else counts
    return shapes.decode_runs(runs, size[0] * size[1]).reshape(size, order="F")


def _decompress(text: str) -> list[int]:
    """Decode COCO's string: signed numbers of five bits a character, least significant first.

    From the fourth on, each number is the difference from the run before last.
    """
    runs: list[int] = []
    number = shift = 0
    for character in text:
        bits = ord(character) - ord("0")
        number, shift = number | (bits & 0x1F) << shift, shift + 5
        if not bits & 0x20:  # the number ends here
            number -= (1 << shift) if bits & 0x10 else 0
            runs.append(number + (runs[-2] if len(runs) > 2 else 0))
            number = shift = 0
    return runs


def encode_objects(labels: np.ndarray) -> Iterator[dict[str, Any]]:
    """Describe each connected object: by a polygon or, if it has holes, by its runs."""
    from scipy import ndimage

    from vqseg.imaging.morphology import components  # reading needs neither

    for value in np.unique(labels[labels != 0]).tolist():
        objects = components(labels == value)[0]
        for number, (rows, columns) in enumerate(ndimage.find_objects(objects), 1):
            patch = objects[rows, columns] == number
            outlines = shapes.trace_outlines(patch)
            segmentation: Any = [(outlines[0] + [columns.start, rows.start]).ravel().tolist()]
            if len(outlines) > 1:
                flat = (objects == number).ravel("F")
                changes = np.flatnonzero(np.diff(flat, prepend=False))
                runs = np.diff([0, *changes, flat.size]).tolist()
                segmentation = {"size": list(labels.shape), "counts": runs}
            yield {
                "category_id": value,
                "segmentation": segmentation,
                "area": int(patch.sum()),
                "bbox": [columns.start, rows.start, patch.shape[1], patch.shape[0]],
                "iscrowd": 0,
            }

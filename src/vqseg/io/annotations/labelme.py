"""LabelMe's JSON files, one an image. Shapes cover the pixels that LabelMe's own export gives."""

import base64
import io
import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageDraw

from vqseg.core.errors import InputError
from vqseg.io.annotations import shapes
from vqseg.io.annotations.shapes import Drawing, Shape, Size

_LINE_WIDTH, _POINT_RADIUS = 10, 5  # pixels


def read(path: Path) -> dict[str, Drawing]:
    """Read the drawing, under its image's path. Later shapes cover earlier ones."""
    document = json.loads(path.read_bytes())
    if document.get("imageHeight"):
        size = int(document["imageHeight"]), int(document["imageWidth"])
    else:  # old versions only embed the image
        size = _open_embedded(document["imageData"]).size[::-1]
    drawn = [
        Shape(str(shape["label"]), partial(_draw, shape), layer)
        for layer, shape in enumerate(document["shapes"])
    ]
    return {document.get("imagePath") or path.stem: Drawing(size, drawn)}


def _open_embedded(text: str) -> PIL.Image.Image:
    return PIL.Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG", "JPEG"])


def _draw(shape: dict[str, Any], size: Size) -> np.ndarray:
    kind, points = shape.get("shape_type") or "polygon", shapes.as_points(shape["points"])
    if kind == "mask":
        patch = np.asarray(_open_embedded(shape["mask"]).convert("L")) > 0
        return shapes.paste_mask(patch, int(points[0, 1]), int(points[0, 0]), size)
    mask = PIL.Image.new("L", size[::-1])
    pen = PIL.ImageDraw.Draw(mask)
    if kind in ("polygon", "oriented_rectangle"):
        pen.polygon(points.ravel().tolist(), fill=1, outline=1)
    elif kind == "rectangle":
        pen.rectangle([*points.min(axis=0), *points.max(axis=0)], fill=1, outline=1)
    elif kind in ("line", "linestrip"):
        pen.line(points.ravel().tolist(), fill=1, width=_LINE_WIDTH)
    elif kind in ("circle", "point"):
        radius = np.linalg.norm(points[1] - points[0]) if kind == "circle" else _POINT_RADIUS
        pen.ellipse([*(points[0] - radius), *(points[0] + radius)], fill=1, outline=1)
    else:
        raise InputError(f"It has a shape of the type {kind!r}, which is not read. Use polygons.")
    return np.asarray(mask) > 0

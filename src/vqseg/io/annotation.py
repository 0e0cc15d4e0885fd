"""What a format has no field for, kept as JSON in a comment of the files that vqseg writes."""

import json
import re
from dataclasses import replace
from typing import Any

import numpy as np

from vqseg.core.frames import map_frames
from vqseg.core.grid import Grid
from vqseg.core.image import Image, Labels
from vqseg.io.itk_view import in_itk, is_turned, unturned
from vqseg.io.placement import turn_to

KEY = "vqseg"


def annotate(item: Image | Labels) -> str:
    """Its geometry, and its classes or channels. Nothing in it comes from a patient's record."""
    grid = item.grid
    fields: dict[str, Any] = {
        "shape": list(map(int, grid.shape)),
        "affine": None if grid.affine is None else grid.affine.tolist(),
        "oriented": bool(grid.oriented),
        "bare": grid.order is None and not grid.oriented,  # nobody knows which axis is x
        "frame_interval": item.frame_interval and float(item.frame_interval),
    }
    if grid.itk_transform is not None:
        fields["itk_transform"] = grid.itk_transform.tolist()
    if isinstance(item, Labels):
        fields["names"] = {int(value): name for value, name in item.names.items()}
        fields["colours"] = {int(value): colour for value, colour in item.colours.items()}
    else:
        fields["channels"] = item.channels
    return json.dumps({KEY: fields})


def parse(text: object) -> dict[str, Any]:
    """The fields of a comment, or none if it is another program's."""
    if not isinstance(text, str) or not text.startswith(f'{{"{KEY}": '):
        return {}
    try:
        return json.loads(text)[KEY]
    except ValueError:  # another program has cut it short, or changed its escapes
        return {}


def annotated_grid(fields: dict[str, Any], grid: Grid) -> Grid:
    """``grid`` with the geometry in ``fields``, unless an editor has resized the picture since."""
    return _grid(fields, grid) if tuple(fields.get("shape", ())) == grid.shape else grid


def restored(image: Image, fields: dict[str, Any]) -> Image:
    """An image that was written where ITK shows its scan, back on the scan's grid.

    Other programs carry a comment along, so it counts only while the header agrees with it.
    """
    if not fields:
        return image
    grid = _grid(fields, image.grid)
    stored = unturned(grid)
    written, found = in_itk(stored), in_itk(image.grid)
    if not (written.matches(found) and np.allclose(written.steps, found.steps[: grid.ndim], 1e-4)):
        return image
    stack = map_frames(lambda frame: frame.reshape(-1, *stored.shape), image.stack)
    image = replace(image, stack=stack, grid=stored)
    return turn_to(image, grid) if is_turned(grid) else image


def _grid(fields: dict[str, Any], like: Grid) -> Grid:
    affine, transform = (
        None if fields.get(key) is None else np.array(fields[key], float)
        for key in ("affine", "itk_transform")
    )
    return Grid(tuple(fields["shape"]), affine, bool(fields["oriented"]), like.order, transform)


def with_classes(labels: Labels, fields: dict[str, Any]) -> Labels:
    """``labels`` with the names and colours in ``fields``."""
    names = {int(value): str(name) for value, name in fields.get("names", {}).items()}
    colours = {
        int(value): colour
        for value, colour in fields.get("colours", {}).items()
        if re.fullmatch("#[0-9a-fA-F]{6}", colour)
    }
    return replace(labels, names=names, colours={**colours, **labels.colours})

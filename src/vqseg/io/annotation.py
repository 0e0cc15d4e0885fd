"""What a format has no field for, kept as JSON in a comment of the files that vqseg writes."""

import json
import re
from dataclasses import replace
from typing import Any

import numpy as np

from vqseg.grid import Grid
from vqseg.image import Image, Labels

KEY = "vqseg"
# In each unit of length that headers name. ImageJ escapes the µ; its inches are a printer's.
MILLIMETRES = {"m": 1e3, "cm": 10.0, "mm": 1.0, "millimeter": 1.0, "nm": 1e-6}
MILLIMETRES |= dict.fromkeys(
    ("um", "µm", "μm", "\\u00b5m", "micron", "microns", "micrometer"), 1e-3
)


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
    return json.loads(text)[KEY]


def annotated_grid(fields: dict[str, Any], grid: Grid) -> Grid:
    """``grid`` with the geometry in ``fields``, unless an editor has resized the picture since."""
    if tuple(fields.get("shape", ())) != grid.shape:
        return grid
    affine = None if fields["affine"] is None else np.array(fields["affine"], float)
    return replace(grid, affine=affine, oriented=bool(fields["oriented"]))


def with_classes(labels: Labels, fields: dict[str, Any]) -> Labels:
    """``labels`` with the names and colours in ``fields``."""
    names = {int(value): str(name) for value, name in fields.get("names", {}).items()}
    colours = {
        int(value): colour
        for value, colour in fields.get("colours", {}).items()
        if re.fullmatch("#[0-9a-fA-F]{6}", colour)
    }
    return replace(labels, names=names, colours={**colours, **labels.colours})

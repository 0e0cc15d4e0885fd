"""What ``vqseg info`` says about a scan."""

from typing import Any

import numpy as np

from vqseg.core.grid import Grid
from vqseg.core.image import Image


def summarise(image: Image) -> dict[str, Any]:
    """JSON values. Every frame is decoded, so a damaged file is found out."""
    grid = image.grid
    extremes, missing = [], 0
    for frame in image.stack:
        values = frame[np.isfinite(frame)] if frame.dtype.kind == "f" else frame
        missing += frame.size - values.size
        if values.size:
            extremes += [values.min().item(), values.max().item()]
    return {
        "shape": [int(length) for length in grid.shape],
        "channels": image.channels,
        "frames": image.frames,
        "spacing_mm": grid.spacing and [float(f"{step:.7g}") for step in grid.spacing],
        "orientation": _orientation(grid),
        "frame_interval_s": image.frame_interval,
        "modality": image.modality,
        "channel_names": list(image.channel_names),
        "colour": image.colour,
        "dtype": image.stack[0].dtype.name,
        "range": [min(extremes), max(extremes)] if extremes else None,
        "non_finite": missing,
        "affine": grid.world_affine.tolist() if grid.oriented else None,
        "notes": list(image.notes),
    }


def _orientation(grid: Grid) -> str | None:
    """The side of the patient that each array axis mainly runs towards."""
    if not grid.oriented:
        return None
    steps = grid.world_affine[:3, : grid.ndim].T
    nearest = np.abs(steps).argmax(axis=1)
    return "".join(
        ("RAS" if step[axis] > 0 else "LPI")[axis]
        for step, axis in zip(steps, nearest, strict=True)
    )

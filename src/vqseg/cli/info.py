"""vqseg info"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vqseg.cli import common

if TYPE_CHECKING:
    from vqseg import Grid, Image


@click.command()
@click.argument("file", type=Path)
@common.as_json
def info(file: Path, as_json: bool) -> None:
    """Show what vqseg reads from a file. No patient identifier is printed.

    FILE is a scan or labels, or a folder of DICOM files.
    """
    import vqseg
    from vqseg.core.frames import map_frames
    from vqseg.io.formats import ANNOTATIONS, has_extension, split_series

    if has_extension(split_series(file)[0], *ANNOTATIONS):
        labels = vqseg.read_labels(file)
        facts = summarise(vqseg.Image(map_frames(lambda one: one[None], labels.stack), labels.grid))
    else:
        facts = summarise(vqseg.read_image(file))
    if as_json:
        print(json.dumps(facts))
        return
    notes = facts.pop("notes")
    if times := facts["frame_times_s"]:
        facts["frame_times_s"] = f"uneven, from 0 to {times[-1]:.6g}; --json lists them"
    facts["spacing_mm"] = facts["spacing_mm"] or "uncalibrated: sizes are in pixels"
    for key, value in facts.items():
        if value not in (None, []) and key != "affine":
            print(f"{key:<17}{_text(value, ' × ' if key in ('shape', 'spacing_mm') else ', ')}")
    common.print_notes(notes)


def summarise(image: "Image") -> dict[str, Any]:
    """Describe a scan in JSON values. Every frame is decoded, so that damage is found."""
    import numpy as np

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
        "frame_times_s": image.frame_times and list(image.frame_times),
        "modality": image.modality,
        "channel_names": list(image.channel_names),
        "colour": image.colour,
        "dtype": image.stack[0].dtype.name,
        "range": [min(extremes), max(extremes)] if extremes else None,
        "non_finite": missing,
        "affine": grid.world_affine.tolist() if grid.oriented else None,
        "notes": list(image.notes),
    }


def _orientation(grid: "Grid") -> str | None:
    """Name the side of the patient that each array axis mainly runs towards."""
    if not grid.oriented:
        return None
    steps = grid.world_affine[:3, : grid.ndim].T
    nearest = abs(steps).argmax(axis=1)
    return "".join(
        ("RAS" if step[axis] > 0 else "LPI")[axis]
        for step, axis in zip(steps, nearest, strict=True)
    )


def _text(value: object, separator: str) -> str:
    if isinstance(value, list):
        return separator.join(_text(part, separator) for part in value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.6g}" if isinstance(value, float) else str(value)

"""What the formats' headers share: size limits, units, time stamps and vqseg's own comment.

The comment is JSON. It holds what a format has no field for, such as class names.
"""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import map_frames
from vqseg.core.grid import Grid
from vqseg.core.image import Image, Labels, SpacingNote
from vqseg.io.placement import as_stored, grid_in_itk, has_exif_orientation, reorient

MAX_SLICE_PIXELS = 8192 * 8192
MAX_FRAME_VALUES = 1024**3  # voxels times channels
MAX_FRAMES = 1_000_000
# The most bytes that one stored byte can stand for.
DEFLATE_RATIO = 1032
ANY_RATIO = 10**6
COMMENT_KEY = "vqseg"
_STAMP_ROUNDING = 1e-3  # seconds; many formats keep time stamps in whole milliseconds

NO_SPACING = SpacingNote(
    "The header gives no valid voxel size, so sizes are in pixels unless you give a spacing."
)


def sides_note(cause: str) -> str:
    """Word the note for a volume whose header does not tell left from right."""
    return (
        f"Left and right may be swapped: {cause}. Check them against a landmark before you report "
        "a side."
    )


def check_size(path: Path | str, shape: Sequence[int], channels: int = 1, frames: int = 1) -> None:
    """Refuse a scan that is empty or past the limits."""
    shape = [int(length) for length in shape]
    claim = f"{'×'.join(map(str, shape))} voxels, {channels} channel(s) and {frames} frame(s)"
    if min(*shape, channels, frames) < 1:
        raise InputError(f"{path} claims {claim}, so it holds no image. Export it again.")
    if (
        math.prod(sorted(shape)[-2:]) > MAX_SLICE_PIXELS
        or math.prod(shape) * channels > MAX_FRAME_VALUES
        or frames > MAX_FRAMES
    ):
        raise InputError(
            f"{path} claims {claim}. The limits are {MAX_SLICE_PIXELS:,} pixels a slice, "
            f"{MAX_FRAME_VALUES:,} values a frame and {MAX_FRAMES:,} frames. "
            "Crop or split the scan."
        )


def check_holds(path: Path, claimed: int, ratio: int = 1) -> None:
    """Refuse a file too short for ``claimed`` bytes, even if compressed by ``ratio``."""
    size = path.stat().st_size
    if claimed > size * ratio:
        raise InputError(
            f"{path} is cut off or damaged: its header claims {claimed:,} bytes, which its "
            f"{size:,} bytes cannot hold. Copy or export it again."
        )


# ImageJ escapes the µ; its inches are a printer's.
_MILLIMETRES = {"m": 1e3, "cm": 10.0, "mm": 1.0, "millimeter": 1.0, "nm": 1e-6}
_MILLIMETRES |= dict.fromkeys(("um", "µm", "μm", "\\u00b5m", "micron", "micrometer"), 1e-3)
_SECONDS = {"s": 1.0, "sec": 1.0, "second": 1.0, "min": 60.0, "minute": 60.0, "h": 3600.0}
_SECONDS |= {"hour": 3600.0, "ms": 1e-3, "msec": 1e-3, "millisecond": 1e-3}
_SECONDS |= dict.fromkeys(("us", "µs", "μs", "\\u00b5s", "usec"), 1e-6)


def to_millimetres(unit: object) -> float:
    """Convert a unit of length to millimetres; 0 if the unit is unknown."""
    return _look_up(_MILLIMETRES, unit)


class Timing(NamedTuple):
    """The seconds between frames, and each frame's time if they are unevenly spaced."""

    interval: float
    times: tuple[float, ...] | None = None


def find_timing(stamps: Iterable[float | str], unit: object = "s") -> Timing | None:
    """Derive a cine loop's timing from its frames' time stamps; None if they do not give one."""
    seconds = np.array(list(stamps), float) * _look_up(_SECONDS, unit)
    steps = np.diff(seconds)
    if not (len(steps) and np.isfinite(steps).all() and steps.min() >= 0 and np.median(steps) > 0):
        return None
    seconds -= seconds[0]
    deviation = np.abs(seconds - np.linspace(0, seconds[-1], len(seconds))).max()
    if deviation <= min(_STAMP_ROUNDING, 0.1 * steps.mean()):
        return Timing(float(f"{steps.mean():.7g}"))
    return Timing(float(f"{np.median(steps):.7g}"), tuple(seconds.round(7).tolist()))


def find_tracked_timing(header: Mapping[str, str]) -> Timing | None:
    """Read the time stamps of a sequence that PLUS recorded, as NRRD or MetaImage."""
    stamps = (key for key in header if key.startswith("Seq_Frame") and key.endswith("_Timestamp"))
    return find_timing(sorted(float(header[key]) for key in stamps))


def with_timing(image: Image, timing: Timing | None) -> Image:
    """Give a cine loop this timing. Times that are not one for each frame are dropped."""
    if timing is None or image.frames == 1:
        return image
    times = timing.times if len(timing.times or ()) == image.frames else None
    return replace(image, frame_interval=timing.interval, frame_times=times)


def restore_timing(fields: dict[str, Any], stated: Timing | None) -> Timing | None:
    """Take the timing in vqseg's comment, unless the header has since been given another."""
    interval = fields.get("frame_interval")
    if not interval or (stated and not math.isclose(stated.interval, interval, rel_tol=1e-4)):
        return stated
    return Timing(interval, tuple(fields.get("frame_times", ())) or None)


def _look_up(table: dict[str, float], unit: object) -> float:
    name = str(unit).strip().lower()
    return table.get(name) or (table.get(name.removesuffix("s"), 0) if len(name) > 3 else 0)


def make_comment(item: Image | Labels) -> str:
    """Encode the geometry, and the classes or channels. No patient data go into it."""
    grid = item.grid
    fields: dict[str, Any] = {
        "shape": list(map(int, grid.shape)),
        "affine": None if grid.affine is None else grid.affine.tolist(),
        "oriented": bool(grid.oriented),
        "bare": grid.order is None and not grid.oriented,  # it is unknown which axis is x
        "frame_interval": item.frame_interval and float(item.frame_interval),
    }
    if item.frame_times:
        fields["frame_times"] = list(map(float, item.frame_times))
    if grid.itk_transform is not None:
        fields["itk_transform"] = grid.itk_transform.tolist()
    if isinstance(item, Labels):
        fields["names"] = {int(value): name for value, name in item.names.items()}
        fields["colours"] = {int(value): colour for value, colour in item.colours.items()}
    else:
        fields["channels"] = item.channels
    return json.dumps({COMMENT_KEY: fields})


def parse_comment(text: object) -> dict[str, Any]:
    """Decode vqseg's comment. Any other program's comment gives no fields."""
    if not isinstance(text, str) or not text.startswith(f'{{"{COMMENT_KEY}": '):
        return {}
    try:
        return json.loads(text)[COMMENT_KEY]
    except ValueError:  # another program has cut it short, or changed its escapes
        return {}


def restore_grid(fields: dict[str, Any], grid: Grid) -> Grid:
    """Give ``grid`` the comment's geometry, unless the image was resized since it was written."""
    has_same_size = tuple(fields.get("shape", ())) == grid.shape
    return _grid_from_comment(fields, grid) if has_same_size else grid


def restore_geometry(image: Image, fields: dict[str, Any]) -> Image:
    """Move an image that was written where ITK shows its scan back to the scan's grid.

    Other programs carry a comment along, so it counts only while the header agrees with it.
    """
    if not fields:
        return image
    grid = _grid_from_comment(fields, image.grid)
    stored = as_stored(grid)
    written, found = grid_in_itk(stored), grid_in_itk(image.grid)
    if not (written.matches(found) and np.allclose(written.steps, found.steps[: grid.ndim], 1e-4)):
        return image
    stack = map_frames(lambda frame: frame.reshape(-1, *stored.shape), image.stack)
    image = replace(image, stack=stack, grid=stored)
    return reorient(image, grid) if has_exif_orientation(grid) else image


def _grid_from_comment(fields: dict[str, Any], like: Grid) -> Grid:
    affine, transform = (
        None if fields.get(key) is None else np.array(fields[key], float)
        for key in ("affine", "itk_transform")
    )
    return Grid(tuple(fields["shape"]), affine, bool(fields["oriented"]), like.order, transform)


def restore_classes(labels: Labels, fields: dict[str, Any]) -> Labels:
    """Give ``labels`` the comment's class names and colours."""
    names = {int(value): str(name) for value, name in fields.get("names", {}).items()}
    colours = {
        int(value): colour
        for value, colour in fields.get("colours", {}).items()
        if re.fullmatch("#[0-9a-fA-F]{6}", colour)
    }
    return replace(labels, names=names, colours={**colours, **labels.colours})

"""What all formats' headers need: limits on size, units and time stamps."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from vqseg.core.errors import InputError

MAX_SLICE_PIXELS = 8192 * 8192
MAX_FRAME_VALUES = 1024**3  # voxels times channels
MAX_FRAMES = 1_000_000
# The most bytes that one stored byte can stand for.
DEFLATE_RATIO = 1032
ANY_RATIO = 10**6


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


def millimetres(unit: object) -> float:
    """The millimetres in a unit of length, or 0 if it is not known."""
    return _look_up(_MILLIMETRES, unit)


def interval(times: Iterable[float | str], unit: object = "s") -> float | None:
    """The usual seconds from one of ``times`` to the next, or None if they do not say."""
    steps = np.diff(np.array(list(times), float)) * _look_up(_SECONDS, unit)
    usual = float(f"{np.median(steps):.9g}") if len(steps) else 0
    return usual if 0 < usual < np.inf else None


def tracked_interval(header: Mapping[str, str]) -> float | None:
    """The seconds between the frames of a sequence that PLUS recorded, as NRRD or MetaImage."""
    stamps = (key for key in header if key.startswith("Seq_Frame") and key.endswith("_Timestamp"))
    return interval(sorted(float(header[key]) for key in stamps))


def _look_up(table: dict[str, float], unit: object) -> float:
    name = str(unit).strip().lower()
    return table.get(name) or (table.get(name.removesuffix("s"), 0) if len(name) > 3 else 0)

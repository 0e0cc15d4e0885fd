"""How large a scan may be. Readers ask here before they allocate what a header claims."""

import math
from collections.abc import Sequence
from pathlib import Path

from vqseg.errors import InputError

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

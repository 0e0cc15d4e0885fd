"""Register a scan's channels to its first, each from the voxels that it was acquired in."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from vqseg.core.image import Image
from vqseg.core.progress import announce
from vqseg.core.threads import parallel_map
from vqseg.imaging.blank import blank_value, reaching_the_edge
from vqseg.imaging.registration.linear import Registration, find_transform
from vqseg.imaging.resample import resample, stack_channels

MOST_STACKED = 8  # volumes in one file that count as contrasts, and not as a time series
_ALIGNED = 0.5  # mm, or of a finer voxel: interpolating would blur more than it would correct


@dataclass(frozen=True, eq=False)
class Registered:
    """A scan whose channels overlay its first. Where one does not reach, it is blank.

    Attributes
    ----------
    image
        Its notes say how far each channel moved.
    transforms
        Channel -> its transform, as ``register`` gives it, for those that moved.
    """

    image: Image
    transforms: Mapping[int, np.ndarray]


def register_channels(image: Image) -> Registered:
    """Register later channels rigidly. The few frames of a 4-D file count as channels."""
    if image.colour or image.frames > MOST_STACKED or image.frames * image.channels == 1:
        return Registered(image, {})
    announce("Registering the channels")
    grid, given = image.grid, [volume for frame in image.stack for volume in frame]
    originals = image.originals.channels if image.originals else {}
    least = _ALIGNED * min(np.prod(grid.steps) ** (1 / grid.ndim), 1)

    def overlay(index: int) -> tuple[np.ndarray, Registration | None]:
        frame, channel = divmod(index, image.channels)
        original = originals.get(channel)
        own = _zero_outer_nans(original.stack[frame][0] if original else given[index])
        acquired = Image(own[np.newaxis, np.newaxis], original.grid if original else grid)
        found = find_transform(own, acquired.grid, given[0], grid, 0.6 * least)
        if found and found.millimetres > least:
            return resample(acquired, grid, found.transform, fill=blank_value(own)).array, found
        if original and np.isfinite(own).all():  # the reader has resampled it already
            return np.nan_to_num(given[index], nan=blank_value(own)), None
        return resample(acquired, grid, fill=blank_value(own)).array if original else own, None

    later = parallel_map(overlay, range(1, len(given)))
    volumes = [given[0], *(volume for volume, _ in later)]
    moved = {index: found for index, (_, found) in enumerate(later, 1) if found}
    transforms = {index: found.transform for index, found in moved.items()}
    notes = [f"Channel {i + 1} was moved by {by} to overlay the first." for i, by in moved.items()]
    if all(new is old for new, old in zip(volumes, given, strict=True)):
        return Registered(image, {})
    stack = stack_channels(volumes).reshape(image.frames, image.channels, *grid.shape)
    return Registered(replace(image, stack=stack, notes=(*image.notes, *notes)), transforms)


def _zero_outer_nans(volume: np.ndarray) -> np.ndarray:
    """Zero the NaN that some programs write beyond a field of view or a mask. Others stay."""
    if volume.dtype.kind != "f" or not (missing := np.isnan(volume)).any():
        return volume
    return np.where(reaching_the_edge(missing), volume.dtype.type(0), volume)

"""The mask of a stripped scan in which no human brain is recognised, and the refusal of others."""

from functools import reduce

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.image import Image
from vqseg.imaging.blank import background_of
from vqseg.imaging.masker import Masker

_LARGEST_BRAIN = 2.5e6  # mm³
_SKULL_DEPTHS = (0.027, 0.14)  # below the skin, as shares of the head's length: 5 to 26 mm
_DARK = 0.4  # of the median signal in the middle
_SKULL_RAYS = 0.7  # heads measure over 0.95, and brains under 0.4
_ALIKE = 0.02  # channels' masks that differ by less are joined, as each may have holes
_FAINT = 0.02  # of the median signal


def stripped_mask(image: Image) -> np.ndarray:
    """The voxels that differ from a blank background. One stripped channel serves for all.

    It is the first if that is stripped, as a later one may cover only part of the brain.
    """
    first, *later = map(foreground_of, image.stack[0])
    masks = [mask for mask in (first, *later) if mask is not None]
    if not masks:
        raise _refusal(image, "it has no blank background")
    chosen = min(masks, key=np.count_nonzero)
    if first is not None and np.count_nonzero(first) > (1 + _ALIKE) * np.count_nonzero(chosen):
        region = Masker.of(first, image.grid)
        volume = region.crop(image.stack[0][0] - np.float32(image.stack[0][0].min()))
        chosen = chosen if _sign_of_scalp(image, region, [volume]) else first
    most = _ALIKE * np.count_nonzero(chosen)
    return reduce(np.logical_or, [m for m in masks if np.count_nonzero(m != chosen) <= most])


def check_for_scalp(
    image: Image, region: Masker, volumes: list[np.ndarray], has_mask: bool
) -> tuple[str, ...]:
    """Refuse a head whose air is blank; of a user's own mask, only warn. Signals start at 0."""
    if not (reason := _sign_of_scalp(image, region, volumes)):
        return ()
    if not has_mask:
        raise _refusal(image, reason)
    return (f"The mask seems to hold more than brain: {reason}. All of it was labelled as brain.",)


def _sign_of_scalp(image: Image, region: Masker, volumes: list[np.ndarray]) -> str | None:
    size = np.count_nonzero(region.mask) * np.prod(image.grid.steps)
    if image.grid.ndim == 3 and image.grid.spacing and size > _LARGEST_BRAIN:
        return f"it fills {size / 1e6:.1f} litres"
    if any(_rays_through_bone(region, volume) > _SKULL_RAYS for volume in volumes):
        return "a dark shell, like a skull, lies under its surface"
    return None


def foreground_of(channel: np.ndarray) -> np.ndarray | None:
    """The voxels that differ from a blank background, if there is one."""
    if (background := background_of(channel)) is None:
        return None
    mask = channel != background
    if not 0 < np.count_nonzero(mask) < 0.95 * mask.size:
        return None
    # Resampling by splines leaves a halo of faint ripples around a stripped brain.
    some = (slice(None, None, 3),) * channel.ndim
    signal = np.abs(channel[some][mask[some]] - np.float32(background))
    faint = _FAINT * np.quantile(signal, 0.9) if len(signal) else 0
    if np.count_nonzero(signal < faint) > 0.1 * len(signal):
        return np.abs(channel - np.float32(background)) >= faint
    return mask


def _rays_through_bone(region: Masker, volume: np.ndarray) -> float:
    """Of rays from outside towards the middle, the share that meet darkness at a skull's depth."""
    middle = [slice(max(n // 4, 1), n - n // 4) for n in volume.shape]
    central = volume[tuple(middle)][region.mask[tuple(middle)]]
    if not central.size:
        return 0.0
    dark = _DARK * np.median(central[::7])
    extents = region.extents
    shares = []
    for axis in np.flatnonzero(extents > 0.6 * extents.max()):  # not across a slab
        bundle = (*middle[:axis], slice(None), *middle[axis + 1 :])
        rays, inside = (
            np.moveaxis(array[bundle], axis, -1)[::2, ::2].reshape(-1, volume.shape[axis])
            for array in (volume, region.mask)
        )
        if not (hits := inside.any(axis=1)).any():
            continue
        rays, inside = rays[hits], inside[hits]
        first, last = np.rint(np.multiply(_SKULL_DEPTHS, extents.max() / region.steps[axis]))
        for way in (1, -1):
            entries = inside[:, ::way].argmax(axis=1)[:, None]
            depths = np.minimum(entries + np.arange(int(first), int(last) + 1), rays.shape[1] - 1)
            shares.append((np.take_along_axis(rays[:, ::way], depths, 1) < dark).any(axis=1).mean())
    return float(np.mean(shares)) if shares else 0.0


def _refusal(image: Image, reason: str) -> InputError:
    return InputError(
        f"{image.name} shows no human head, and does not look skull-stripped: {reason}. A head is "
        "found in a volume that holds most of the brain, if the header has its orientation and "
        "spacing. For anything else, give a brain mask with --mask."
    )

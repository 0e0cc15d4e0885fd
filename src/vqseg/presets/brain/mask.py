"""Brain extraction: choose the voxels to label.

A recognised brain has the networks' mask, combined with the user's. Any other scan must come with
a mask or be skull-stripped already.
"""

from dataclasses import replace
from functools import reduce

import numpy as np
from scipy import ndimage

from vqseg.core.errors import InputError
from vqseg.core.grid import Grid
from vqseg.core.image import Image
from vqseg.imaging.blank import background_of
from vqseg.imaging.lattice import Lattice, crop_grid
from vqseg.imaging.masker import Masker
from vqseg.imaging.resample import overlap, resample_array
from vqseg.presets.brain.recognition import Recognition
from vqseg.presets.brain.tissues import subtract_origin
from vqseg.presets.contract import Task

LEAST_VOXELS = 200

_REACH = 3  # cells from the brain, to which the fluid around it may extend
_TIGHT = 0.04  # of a brain: a mask with less than this of anything else has a margin of error only
_BONE = 0.6  # of CSF's signal

# Where no human brain is recognised
_LARGEST_BRAIN = 2.5e6  # mm³
_SKULL_DEPTHS = (0.027, 0.14)  # below the skin, as shares of the head's length: 5 to 26 mm
_DARK = 0.4  # of the median signal in the middle
_SKULL_RAYS = 0.7  # heads measure over 0.95, and brains under 0.4
_ALIKE = 0.02  # channels' masks that differ by less are joined, as each may have holes
_FAINT = 0.02  # of the median signal
_ADULT_LENGTH, _HUMAN_LENGTHS = 170.0, (120.0, 220.0)  # mm
_COARSE = 2.5  # mm


def extract_brain(
    task: Task, image: Image, recognition: Recognition | None, guided: bool
) -> tuple[Masker, tuple[str, ...]]:
    """Choose the voxels to label, with any notes. If not ``guided``, a given mask stays whole."""
    given = task.mask if task.has_mask else None
    if given is None and recognition is None:
        given = _find_stripped_mask(image)
    elif given is None and recognition and recognition.is_stripped:
        given = _find_foreground(image.stack[0][recognition.reference])
    if recognition and (guided or given is None):
        given = _fit_mask(recognition, image.grid, given)
    assert given is not None
    mask = given if task.mask is None else given & task.mask
    if (count := np.count_nonzero(mask)) < LEAST_VOXELS:
        raise InputError(
            f"{image.name} has {count} voxels of brain to segment; the preset 'brain' needs at "
            f"least {LEAST_VOXELS}. Give a mask of the whole brain."
        )
    masker = Masker.of(mask, image.grid)
    if not (recognition and guided):
        masker = _scale_to_human(masker)
    notes = () if recognition else _check_for_scalp(image, masker, task.has_mask)
    return masker, notes


def _fit_mask(recognition: Recognition, grid: Grid, given: np.ndarray | None) -> np.ndarray:
    """Mark the voxels to label.

    A ``given`` mask that holds only brain and the fluid around it stays as it is. One that takes in
    the skull is cut down to the brain, so that volumes do not depend on how loose it is.
    """
    cells, brain = recognition.posteriors.cells, 1 - recognition.posteriors.probabilities[0]
    if recognition.abnormal is not None:
        brain = np.maximum(brain, recognition.abnormal)
    if given is None:
        return _threshold_on_grid(brain, cells, grid)
    cover = np.ascontiguousarray(resample_array(given, grid, cells))
    brain = np.maximum(brain, _find_margin(recognition, brain > 0.5, cover))
    mask = _threshold_on_grid(brain, cells, grid)
    mask &= given
    return mask


def _find_margin(recognition: Recognition, brain: np.ndarray, cover: np.ndarray) -> np.ndarray:
    """Find the cells around the brain that may be labelled: none, if the mask is loose.

    ``cover`` is the mask's fraction of each cell.
    """
    values, (fluid, grey, _) = recognition.posteriors.signal, recognition.levels.tolist()
    is_fluid = (values > _BONE * min(fluid, grey) * cover) & (cover > 0)
    if fluid < grey:  # bright CSF has any signal where it shares a cell with bone
        is_fluid &= values < (fluid + grey) / 2
    kept = _grow(brain, _REACH, is_fluid)
    if cover[~kept].sum() > _TIGHT * np.count_nonzero(brain):
        return np.zeros_like(brain)
    return _grow(ndimage.binary_propagation(_grow(kept, _REACH), mask=is_fluid), 1)


def _grow(cells: np.ndarray, steps: int, allowed: np.ndarray | None = None) -> np.ndarray:
    return ndimage.binary_dilation(cells, iterations=steps, mask=allowed)


def _threshold_on_grid(probabilities: np.ndarray, cells: Lattice, grid: Grid) -> np.ndarray:
    mask = np.zeros(grid.shape, bool, "F" if grid.order == "xyz" else "C")
    box = overlap(grid, cells)
    np.greater(resample_array(probabilities, cells, crop_grid(grid, box)), 0.5, out=mask[box])
    return mask


def _scale_to_human(masker: Masker) -> Masker:
    """Treat a brain of any other size as if it were a human's, for which the scales were chosen."""
    length = masker.extents.max()
    assumed = np.clip(length, *_HUMAN_LENGTHS) if masker.grid.spacing else _ADULT_LENGTH
    # But not a small part of one, which would then have very large voxels.
    factor = min(assumed / length, max(_COARSE / masker.steps.min(), 1))
    return replace(masker, steps=masker.steps * factor)


def _find_stripped_mask(image: Image) -> np.ndarray:
    """Mark the voxels that differ from a blank background. One stripped channel serves for all.

    It is the first if that is stripped, as a later one may cover only part of the brain.
    """
    first, *later = map(_find_foreground, image.stack[0])
    masks = [mask for mask in (first, *later) if mask is not None]
    if not masks:
        raise _make_refusal(image, "it has no blank background")
    chosen = min(masks, key=np.count_nonzero)
    if first is not None and np.count_nonzero(first) > (1 + _ALIKE) * np.count_nonzero(chosen):
        masker = Masker.of(first, image.grid)
        volume = masker.crop(image.stack[0][0] - np.float32(image.stack[0][0].min()))
        chosen = chosen if _find_sign_of_scalp(image, masker, [volume]) else first
    most = _ALIKE * np.count_nonzero(chosen)
    return reduce(np.logical_or, [m for m in masks if np.count_nonzero(m != chosen) <= most])


def _check_for_scalp(image: Image, masker: Masker, has_mask: bool) -> tuple[str, ...]:
    """Refuse a head whose air is blank. Of a user's own mask, only warn."""
    volumes = [masker.crop(channel) for channel in image.stack[0]]
    for volume in volumes:
        subtract_origin(volume, masker, None)
    if not (reason := _find_sign_of_scalp(image, masker, volumes)):
        return ()
    if not has_mask:
        raise _make_refusal(image, reason)
    return (f"The mask seems to hold more than brain: {reason}. All of it was labelled as brain.",)


def _find_sign_of_scalp(image: Image, masker: Masker, volumes: list[np.ndarray]) -> str | None:
    size = np.count_nonzero(masker.mask) * np.prod(image.grid.steps)
    if image.grid.ndim == 3 and image.grid.spacing and size > _LARGEST_BRAIN:
        return f"it fills {size / 1e6:.1f} litres"
    if any(_measure_rays_through_bone(masker, volume) > _SKULL_RAYS for volume in volumes):
        return "a dark shell, like a skull, lies under its surface"
    return None


def _find_foreground(channel: np.ndarray) -> np.ndarray | None:
    """Mark the voxels that differ from a blank background, if there is one."""
    if (background := background_of(channel)) is None:
        return None
    mask = channel != background
    if not 0 < np.count_nonzero(mask) < 0.95 * mask.size:
        return None
    # Resampling by splines leaves a halo of faint ripples around a stripped brain.
    sample = (slice(None, None, 3),) * channel.ndim
    signal = np.abs(channel[sample][mask[sample]] - np.float32(background))
    faint = _FAINT * np.quantile(signal, 0.9) if len(signal) else 0
    if np.count_nonzero(signal < faint) > 0.1 * len(signal):
        return np.abs(channel - np.float32(background)) >= faint
    return mask


def _measure_rays_through_bone(masker: Masker, volume: np.ndarray) -> float:
    """Cast rays towards the middle. Return the fraction that meet darkness at a skull's depth."""
    middle = [slice(max(n // 4, 1), n - n // 4) for n in volume.shape]
    central = volume[tuple(middle)][masker.mask[tuple(middle)]]
    if not central.size:
        return 0.0
    dark = _DARK * np.median(central[::7])
    extents = masker.extents
    shares = []
    for axis in np.flatnonzero(extents > 0.6 * extents.max()):  # not across a slab
        bundle = (*middle[:axis], slice(None), *middle[axis + 1 :])
        rays, inside = (
            np.moveaxis(array[bundle], axis, -1)[::2, ::2].reshape(-1, volume.shape[axis])
            for array in (volume, masker.mask)
        )
        if not (hits := inside.any(axis=1)).any():
            continue
        rays, inside = rays[hits], inside[hits]
        first, last = np.rint(np.multiply(_SKULL_DEPTHS, extents.max() / masker.steps[axis]))
        for way in (1, -1):
            entries = inside[:, ::way].argmax(axis=1)[:, None]
            depths = np.minimum(entries + np.arange(int(first), int(last) + 1), rays.shape[1] - 1)
            shares.append((np.take_along_axis(rays[:, ::way], depths, 1) < dark).any(axis=1).mean())
    return float(np.mean(shares)) if shares else 0.0


def _make_refusal(image: Image, reason: str) -> InputError:
    return InputError(
        f"{image.name} shows no human head, and does not look skull-stripped: {reason}. A head is "
        "found in a volume that holds most of the brain, if the header has its orientation and "
        "spacing. For anything else, give a brain mask with --mask."
    )

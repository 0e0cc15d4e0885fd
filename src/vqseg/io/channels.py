"""Several files as the channels of one scan."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vqseg.errors import InputError
from vqseg.frames import LazyStack, Stack
from vqseg.grid import Grid
from vqseg.image import Image
from vqseg.io import limits
from vqseg.io.placement import find_placement
from vqseg.io.streams import map_frames

# Only these words are ever taken from a file's name or a series' description.
_CONTRAST = re.compile(r"(?<![a-z0-9])(t1ce|t1|t2|pd|flair|ir|dwi|adc|swi)w?(?![a-z0-9])")
_LEAST_OVERLAP = 0.25  # of the smaller of two fields of view


def contrast_in(text: str) -> str | None:
    """The one MR contrast that ``text`` names, such as "t1" in "sub-07_T1w.nii"."""
    words = set(_CONTRAST.findall(text.lower()))
    if words == {"t2", "flair"}:
        return "flair"
    return words.pop() if len(words) == 1 else None


def join_channels(images: Sequence[Image]) -> Image:
    """One image with the channels of all, on the grid of the first."""
    first = images[0]
    if len(images) == 1:
        return first
    channels = sum(image.channels for image in images)
    limits.check_size(first.name, first.grid.shape, channels)
    stacks, notes = [first.stack], [note for image in images for note in image.notes]
    for image in images[1:]:
        if image.frames != first.frames:
            raise InputError(
                f"{image.name} has {image.frames} frame(s) and {first.name} has {first.frames}. "
                "The channels of one scan need the same number."
            )
        if placement := find_placement(image.grid, first.grid, image.name):
            stacks.append(map_frames(placement, image.stack))
        else:
            stack, note = _resampled(image, first)
            stacks.append(stack)
            notes.append(f"Channel {len(stacks)} was resampled {note}")
    joined = LazyStack(first.frames, lambda index: _concatenate([s[index] for s in stacks]))
    names = tuple(name for image in images for name in image.channel_names)
    return replace(
        first,
        stack=joined if first.frames > 1 else joined[0][np.newaxis],
        channel_names=names if len(set(names)) == channels else (),
        colour=False,
        sources=tuple(source for image in images for source in image.sources),
        notes=tuple(dict.fromkeys(notes)),
    )


def _concatenate(frames: list[np.ndarray]) -> np.ndarray:
    """Each channel is one block of memory, laid out like the first, so copying is quick."""
    channels = [channel for frame in frames for channel in frame]
    if channels[0].flags.f_contiguous:
        return np.moveaxis(np.array([channel.T for channel in channels]).T, -1, 0)
    return np.array(channels)


def _resampled(image: Image, first: Image) -> tuple[Stack, str]:
    """Linear interpolation onto the first's grid. NaN, which no mask includes, lies beyond it."""
    from scipy import ndimage

    found = f"{image.name} is on the grid {image.grid}, but {first.name} is on {first.grid}"
    if not (image.grid.oriented and first.grid.oriented):
        raise InputError(
            f"{found}, and the files do not say how the two lie in space. "
            "Register and resample the channels to one grid."
        )
    source, target = _shape_3d(image.grid), _shape_3d(first.grid)
    mapping = np.linalg.solve(image.grid.world_affine, first.grid.world_affine)
    covered = _covered(mapping, source, target)
    size_in_target_voxels = np.prod(source) / abs(np.linalg.det(mapping))
    if covered.sum() < max(_LEAST_OVERLAP * min(covered.size, size_in_target_voxels), 1):
        raise InputError(
            f"{found}, and the two do not overlap, or hardly. Register the channels first. "
            "If they are the slices of a DICOM series, give their folder."
        )

    def resample(frame: np.ndarray) -> np.ndarray:
        output = np.empty((len(frame), *target), np.float32)
        for channel, into in zip(frame, output, strict=True):
            values = channel.reshape(source).astype(np.float32)
            ndimage.affine_transform(values, mapping, output=into, order=1, mode="nearest")
        output[:, ~covered] = np.nan
        return output.reshape(-1, *first.grid.shape)

    note = f"from {image.grid} to the grid of the first."
    if not covered.all():
        note += f" It misses {1 - covered.mean():.1%} of that grid, which is left unlabelled."
    return map_frames(resample, image.stack), note


def _shape_3d(grid: Grid) -> tuple[int, ...]:
    return (*grid.shape, 1)[:3]


def _covered(mapping: np.ndarray, source: tuple[int, ...], target: tuple[int, ...]) -> np.ndarray:
    """Which of the target's voxels have their centre in one of the source's."""
    covered = np.ones(target, bool)
    i, j, k = np.ix_(*(np.arange(length, dtype=np.float32) for length in target))
    for (a, b, c, offset), length in zip(mapping[:3].tolist(), source, strict=True):
        covered &= np.abs((a * i + b * j + offset - (length - 1) / 2) + c * k) <= length / 2 + 1e-3
    return covered

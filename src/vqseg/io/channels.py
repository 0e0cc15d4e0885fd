"""Join several files as the channels of one scan."""

import re
from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import Stack, lazy_stack, map_frames
from vqseg.core.grid import shape_3d
from vqseg.core.image import Image, Originals
from vqseg.io import headers
from vqseg.io.placement import find_placement

# Only these words are ever taken from a file's name or a series' description.
_CONTRAST = re.compile(r"(?<![a-z0-9])(t1ce|t1|t2|pd|flair|ir|dwi|adc|swi)w?(?![a-z0-9])")
UNLABELLED = "That part is left unlabelled."
_MIN_OVERLAP = 0.25  # of the smaller of two fields of view


def contrast_in(text: str) -> str | None:
    """Find the one MR contrast that ``text`` names, such as "t1" in "sub-07_T1w.nii"."""
    words = set(_CONTRAST.findall(text.lower()))
    if words == {"t2", "flair"}:
        return "flair"
    return words.pop() if len(words) == 1 else None


def join_channels(images: Sequence[Image]) -> Image:
    """Stack the channels of all images, on the grid of the first."""
    first = images[0]
    if len(images) == 1:
        return first
    from vqseg.imaging.resample import stack_channels  # one file needs no OpenCV

    channels = sum(image.channels for image in images)
    headers.check_size(first.name, first.grid.shape, channels)
    stacks, notes = [first.stack], [note for image in images for note in image.notes]
    originals: dict[int, Image] = {}
    for place, image in enumerate(images[1:], 1):
        if image.frames != first.frames:
            raise InputError(
                f"{image.name} has {image.frames} frame(s) and {first.name} has {first.frames}. "
                "The channels of one scan need the same number."
            )
        if placement := find_placement(image.grid, first.grid, image.name):
            stacks.append(map_frames(placement, image.stack))
        else:
            stack, note = _resample_channel(image, first)
            stacks.append(stack)
            start = sum(earlier.channels for earlier in images[:place])
            notes.append(f"Channel {start + 1} was resampled {note}")
            for c in range(image.channels):
                own = map_frames(itemgetter(slice(c, c + 1)), image.stack)
                originals[start + c] = Image(own, image.grid)
    joined = lazy_stack(first.frames, lambda i: stack_channels([c for s in stacks for c in s[i]]))
    names = tuple(name for image in images for name in image.channel_names)
    return replace(
        first,
        stack=joined,
        originals=Originals(originals, joined, first.grid) if originals else None,
        channel_names=names if len(set(names)) == channels else (),
        colour=False,
        sources=tuple(source for image in images for source in image.sources),
        notes=tuple(dict.fromkeys(notes)),
    )


def _resample_channel(image: Image, first: Image) -> tuple[Stack, str]:
    """Resample to the first image's grid, by the headers. Voxels outside become NaN."""
    from vqseg.imaging.resample import covered, index_mapping, resample

    found = f"{image.name} is on the grid {image.grid}, but {first.name} is on {first.grid}"
    if not (image.grid.oriented and first.grid.oriented):
        raise InputError(
            f"{found}, and the files do not say how the two lie in space. "
            "Register and resample the channels to one grid."
        )
    source, mapping = shape_3d(image.grid), index_mapping(image.grid, first.grid)
    inside = covered(mapping, source, shape_3d(first.grid))
    count = np.count_nonzero(inside)
    size_in_target_voxels = np.prod(source) / abs(np.linalg.det(mapping))
    if count < max(_MIN_OVERLAP * min(inside.size, size_in_target_voxels), 1):
        raise InputError(
            f"{found}, and the two do not overlap, or hardly. Align the channels first, with "
            "'vqseg register'. If they are the slices of a DICOM series, give their folder."
        )
    note = f"from {image.grid} to the grid of the first."
    if count < inside.size:
        note += f" It misses {1 - count / inside.size:.1%} of that grid. {UNLABELLED}"
    return resample(image, first.grid, fill=np.nan).stack, note

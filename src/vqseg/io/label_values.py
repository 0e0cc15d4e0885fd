"""From the numbers or colours in a file to label values."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from vqseg.errors import InputError
from vqseg.frames import Stack
from vqseg.image import Image, Labels, whole_numbers
from vqseg.io.streams import map_frames


def labels_from_image(image: Image) -> Labels:
    """The labels that an image's one channel, or its colours, stand for."""
    colours: dict[int, str] = {}
    if image.colour:
        from vqseg.io.paint import values_of_colours

        stack, colours = values_of_colours(image.stack, image.name)
    elif image.channels == 1:
        stack = narrowed(map_frames(lambda frame: frame[0], image.stack), image.name)
    else:
        raise InputError(
            f"{image.name} has {image.channels} channels, where labels have one. "
            "Save one whole number for each voxel."
        )
    return Labels(stack, image.grid, {}, colours, image.frame_interval, image.sources)


def narrowed(stack: Stack, name: str) -> Stack:
    """All frames as whole numbers of one unsigned type, the smallest that holds them."""
    whole = map_frames(partial(whole_numbers, name=name), stack)
    if len(stack) == 1 or stack[0].dtype in (np.uint8, bool):
        return whole
    dtype = np.result_type(*{frame.dtype for frame in whole})
    return map_frames(lambda frame: frame.astype(dtype, copy=False), whole)


def values_in(labels: Labels) -> list[int]:
    """The values above 0 that its first frame holds or that it names, in order."""
    return sorted({*distinct(labels.stack[0]), *labels.names} - {0})


def distinct(array: np.ndarray) -> list[int]:
    """The values in an array of unsigned labels. Only the start of each run is looked at."""
    flat = array.ravel(order="K")
    starts = np.append(flat[:1], flat[1:][flat[1:] != flat[:-1]])
    return (
        np.flatnonzero(np.bincount(starts)) if flat.itemsize <= 2 else np.unique(starts)
    ).tolist()


def merge_segments(
    masks: Iterable[tuple[int, np.ndarray]], shape: tuple[int, ...], highest: int, name: str
) -> np.ndarray:
    """One label array from each segment's value and mask."""
    merged = np.zeros(shape, np.min_scalar_type(highest))
    for value, mask in masks:
        if (taken := merged[mask]).any():
            raise InputError(
                f"{name} has segments that overlap ({taken.max()} and {value}), where a voxel has "
                "one label. Subtract one from the other."
            )
        merged[mask] = value
    return merged

"""From the numbers or colours in a file to label values."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import Stack, map_frames
from vqseg.core.image import Image, Labels, whole_numbers
from vqseg.imaging.runs import count_values
from vqseg.io import display, paint


def labels_from_image(image: Image) -> Labels:
    """The labels that an image's one channel, or its colours, stand for."""
    if image.colour:
        return _labels(image, *paint.painted_values(image.stack, image.name))
    if image.channels > 1:
        raise InputError(
            f"{image.name} has {image.channels} channels, where labels have one. "
            "Save one whole number for each voxel."
        )
    return _labels(image, narrowed(map_frames(lambda frame: frame[0], image.stack), image.name))


def labels_from_picture(image: Image, table: np.ndarray | None = None) -> Labels:
    """As ``labels_from_image``, for a format in which greys too may have been painted.

    For an indexed picture, ``table`` has the colour of each index, channels first.
    """
    labels = labels_from_image(image)
    if image.colour:
        return labels
    if table is not None and not _shows_indices(table):
        shown = map_frames(lambda frame: table[:, frame], labels.stack)
        if not paint.indices_are_values(shown, table[:, 0], image.name):
            return _labels(image, *paint.painted_values(shown, image.name))
        used = sorted({value for frame in labels.stack for value in distinct(frame)} - {0})
        is_grey = not np.ptp(table[:3], axis=0).any()  # nobody chose those to be looked at
        colours = {} if is_grey else {value: display.to_hex(table[:3, value]) for value in used}
        return _labels(image, labels.stack, colours)
    if labels.stack[0].dtype != np.uint8:
        paint.refuse_scan(labels.stack, image.name)
        return labels
    greys = map_frames(lambda frame: frame[np.newaxis], labels.stack)
    return _labels(image, *paint.painted_values(greys, image.name))


def _shows_indices(table: np.ndarray) -> bool:
    """Whether each index is that grey level, so that the picture is a grey one."""
    return bool((table[:3] == np.arange(table.shape[1])).all() and table[3:].all())


def _labels(image: Image, stack: Stack, colours: dict[int, str] | None = None) -> Labels:
    return Labels(stack, image.grid, {}, colours or {}, image.frame_interval, image.sources)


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
    return count_values(array.ravel(order="K"))[0].tolist()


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

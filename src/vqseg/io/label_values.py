"""Convert the numbers or colours in a file to label values."""

from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import Stack, map_frames
from vqseg.core.image import Image, Labels, whole_numbers
from vqseg.imaging.runs import count_values
from vqseg.io import display, paint


def labels_from_image(image: Image) -> Labels:
    """Convert an image's one channel, or its colours, to labels."""
    if image.colour:
        return _make_labels(image, *paint.read_painted_values(image.stack, image.name))
    if image.channels > 1:
        raise InputError(
            f"{image.name} has {image.channels} channels, where labels have one. "
            "Save one whole number for each voxel."
        )
    values = map_frames(lambda frame: frame[0], image.stack)
    return _make_labels(image, narrow_dtype(values, image.name))


def labels_from_bitmap(image: Image, table: np.ndarray | None = None) -> Labels:
    """Convert a bitmap, whose greys too may have been painted, to labels.

    For an indexed image, ``table`` has the colour of each index, channels first.
    """
    labels = labels_from_image(image)
    if image.colour:
        return labels
    if table is not None and not _shows_indices(table):
        shown = map_frames(lambda frame: table[:, frame], labels.stack)
        if not paint.indices_are_values(shown, table[:, 0], image.name):
            return _make_labels(image, *paint.read_painted_values(shown, image.name))
        used = sorted({value for frame in labels.stack for value in distinct(frame)} - {0})
        is_grey = not np.ptp(table[:3], axis=0).any()  # such a palette holds no class colours
        colours = {} if is_grey else {value: display.to_hex(table[:3, value]) for value in used}
        return _make_labels(image, labels.stack, colours)
    if labels.stack[0].dtype != np.uint8:
        paint.refuse_scan(labels.stack, image.name)
        return labels
    greys = map_frames(lambda frame: frame[np.newaxis], labels.stack)
    return _make_labels(image, *paint.read_painted_values(greys, image.name))


def _shows_indices(table: np.ndarray) -> bool:
    """Tell whether each index shows as that grey level, so that the palette means nothing."""
    return bool((table[:3] == np.arange(table.shape[1])).all() and table[3:].all())


def _make_labels(image: Image, stack: Stack, colours: dict[int, str] | None = None) -> Labels:
    return Labels(
        stack,
        image.grid,
        colours=colours or {},
        frame_interval=image.frame_interval,
        frame_times=image.frame_times,
        sources=image.sources,
        painted=bool(colours),
    )


def narrow_dtype(stack: Stack, name: str) -> Stack:
    """Convert all frames to the smallest unsigned integer type that holds them."""
    whole = map_frames(partial(whole_numbers, name=name), stack)
    if len(stack) == 1 or stack[0].dtype in (np.uint8, bool):
        return whole
    dtype = np.result_type(*{frame.dtype for frame in whole})
    return map_frames(lambda frame: frame.astype(dtype, copy=False), whole)


def list_values(labels: Labels) -> list[int]:
    """List the values above 0 that the first frame holds, or that have a name."""
    return sorted({*distinct(labels.stack[0]), *labels.names} - {0})


def distinct(array: np.ndarray) -> list[int]:
    """List the values that occur, ascending."""
    return count_values(array.ravel(order="K"))[0].tolist()


def merge_segments(
    masks: Iterable[tuple[int, np.ndarray]], shape: tuple[int, ...], highest: int, name: str
) -> np.ndarray:
    """Combine each segment's value and mask into one label array. Overlaps are refused."""
    merged = np.zeros(shape, np.min_scalar_type(highest))
    for value, mask in masks:
        if (taken := merged[mask]).any():
            raise InputError(
                f"{name} has segments that overlap ({taken.max()} and {value}), where a voxel has "
                "one label. Subtract one from the other."
            )
        merged[mask] = value
    return merged


def describe_classes(labels: Labels) -> dict[int, str]:
    """Say what identifies each class in its file: its name, or the colour that gave its value."""
    return {**(labels.colours if labels.painted else {}), **labels.names}


def require_consistent_classes(cases: Mapping[str, Mapping[int, str]]) -> None:
    """Refuse a study in which a value means two classes, or a class has two values.

    ``cases`` holds ``describe_classes`` of each case's labels. Editors number palettes and
    segments anew in each file, so such files would otherwise mix their classes.
    """
    seen: dict[object, tuple[str, int, str]] = {}
    for case, classes in cases.items():
        for value, text in classes.items():
            if list(classes.values()).count(text) > 1:
                continue  # the file itself gives one name to several values
            text = text.casefold()
            for key in (value, text.startswith("#")), text:
                first_case, first_value, first_text = seen.setdefault(key, (case, value, text))
                if (first_value, first_text) != (value, text):
                    raise InputError(
                        f"The labels of {first_case} give '{first_text}' the value {first_value}, "
                        f"but those of {case} give '{text}' the value {value}. Use one value, and "
                        "one name or colour, for each class throughout the study."
                    )

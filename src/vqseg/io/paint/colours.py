"""Pictures of colour codes: 0xRRGGBB, or ``CLEAR``."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from vqseg.imaging.runs import count_values

CLEAR, BLACK, WHITE = -1, 0, 0xFFFFFF
GREY = 0x010101  # times a level
# Colours this near are one paint with some noise, and colours this far apart are two.
ALIKE, APART = 20, 64
_MOST_COLOURS = 2**16  # counting stops there


def encode(frame: np.ndarray) -> np.ndarray:
    """The codes of grey, RGB or RGBA. A stroke ends at half the strongest alpha nearby."""
    frame = frame >> 8 * (frame.itemsize - 1)
    if len(frame) == 1:
        return frame[0] * np.int32(GREY)
    red, green, blue = frame[:3].astype(np.int32)
    codes = red << 16 | green << 8 | blue
    if len(frame) == 4 and (alpha := frame[3]).min() < 255:
        codes[alpha <= np.maximum(most_nearby(alpha, 3) // 2, ALIKE)] = CLEAR
    return codes


def rgb(codes: ArrayLike) -> np.ndarray:
    """Red, green and blue, on a new last axis. Clear is far from every colour."""
    column = np.asarray(codes, np.int32)[..., np.newaxis]
    return np.where(column == CLEAR, -1000, column >> [16, 8, 0] & 255)


def difference(first: ArrayLike, second: ArrayLike) -> np.ndarray:
    """The most that any channel differs, for each of ``first`` with each of ``second``."""
    return np.abs(
        rgb(first).reshape(*np.shape(first), *[1] * np.ndim(second), 3) - rgb(second)
    ).max(-1)


def planes(pictures: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    for picture in pictures:
        yield from picture.reshape(-1, *picture.shape[-2:])


def areas(arrays: Iterable[np.ndarray]) -> Counter[int]:
    """How many pixels have each colour."""
    counts = Counter[int]()
    for array in arrays:
        codes, sizes = count_values(array.ravel())
        counts.update(dict(zip(codes.tolist(), sizes.tolist(), strict=True)))
        if len(counts) > _MOST_COLOURS:
            break
    return counts


def most_nearby(picture: np.ndarray, reach: int) -> np.ndarray:
    """The greatest value within ``reach`` pixels, in each plane."""
    import cv2

    box = np.ones((2 * reach + 1,) * 2, np.uint8)
    found = [cv2.dilate(plane.astype(np.float32), box) for plane in planes([picture])]
    return np.reshape(found, picture.shape).astype(picture.dtype)

"""Pictures of colour codes: 0xRRGGBB, or ``CLEAR``."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike

CLEAR, BLACK, WHITE = -1, 0, 0xFFFFFF
GREY = 0x010101  # times a level
# Colours this near are one paint with some noise, and colours this far apart are two.
ALIKE, APART = 20, 64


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


def flat_corners(plane: np.ndarray, side: int) -> np.ndarray:
    """Which pixels are the first corner of a square of one value."""
    rows, columns = (max(length - side + 1, 0) for length in plane.shape)
    corners = np.zeros(plane.shape, bool)
    corners[:rows, :columns] = True
    for row, column in np.ndindex(side, side):
        shifted = plane[row : row + rows, column : column + columns]
        corners[:rows, :columns] &= shifted == plane[:rows, :columns]
    return corners


def on_slope(plane: np.ndarray) -> np.ndarray:
    """Which pixels have a colour between those of two opposite neighbours."""
    found = np.zeros(plane.shape, bool)
    for codes, marks in (plane, found), (plane.T, found.T):
        changes = codes[:, 1:] != codes[:, :-1]
        rows, columns = np.nonzero(changes[:, 1:] & changes[:, :-1])
        left, middle, right = (rgb(codes[rows, columns + step]) for step in range(3))
        marks[rows, columns + 1] |= ((middle - left) * (right - middle) >= 0).all(axis=1)
    return found


def most_nearby(picture: np.ndarray, reach: int) -> np.ndarray:
    from scipy import ndimage

    return ndimage.maximum_filter(picture, 2 * reach + 1, axes=(-2, -1))

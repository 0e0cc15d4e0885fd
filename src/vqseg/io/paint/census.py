"""Which colours a picture has, and whether they were all meant."""

from collections import Counter

import numpy as np

from vqseg.frames import Stack
from vqseg.io.paint.colours import (
    ALIKE,
    CLEAR,
    difference,
    encode,
    flat_corners,
    on_slope,
    planes,
)

_TWINS = 4  # the difference between two colours that no eye tells apart
_MOST_COLOURS = 2**16  # counting stops there


class Census:
    """The pixels of each colour, in frames of grey, RGB or RGBA.

    Attributes
    ----------
    area, rim, between
        How many there are: in all, on the picture's rim, and between their neighbours in colour.
    flat
        The colours that fill 3×3 pixels somewhere.
    fades
        Whether it has more degrees of transparency than a few even strokes have.
    """

    def __init__(self, stack: Stack) -> None:
        self.area: Counter[int] = Counter()
        self.rim: Counter[int] = Counter()
        self.between: Counter[int] = Counter()
        self.flat: set[int] = set()
        self.fades = any(np.count_nonzero(np.bincount(frame[3:].ravel())) > 4 for frame in stack)
        for plane in planes(map(encode, stack)):
            starts = np.flatnonzero(np.diff(plane.ravel(), prepend=CLEAR - 1))  # of runs
            self.area.update(_count(plane.ravel()[starts], np.diff(starts, append=plane.size)))
            self.rim.update(_count(np.r_[plane[0], plane[-1], plane[:, 0], plane[:, -1]]))
            self.between.update(_count(plane[on_slope(plane)]))
            corners = flat_corners(plane, 3)
            corners[:, 1:] &= ~corners[:, :-1]  # one of each run is enough
            self.flat.update(np.unique(plane[corners]).tolist())
            if len(self.area) > _MOST_COLOURS:
                break

    @property
    def commonest(self) -> int:
        return self.area.most_common(1)[0][0]

    def shares(self, colour: int) -> list[float]:
        """How much of the area, and of the rim, is about this colour."""
        return [
            np.dot(difference(colour, list(counts)) <= ALIKE, list(counts.values()))
            / counts.total()
            for counts in (self.area, self.rim)
        ]

    @property
    def is_soft(self) -> bool:
        """Whether many of its colours are nowhere flat, and are blends or noise."""
        codes = list(self.area)
        if self.fades or len(codes) > 256:
            return True
        is_noise = ((difference(codes, codes) <= _TWINS).sum(axis=1) > 1) & (len(codes) > 8)
        is_blend = np.array([2 * self.between[code] > self.area[code] for code in codes])
        is_stray = (is_noise | is_blend) & ~np.isin(codes, list(self.flat))
        return bool(is_stray.mean() >= 0.4)


def _count(codes: np.ndarray, weights: np.ndarray | None = None) -> dict[int, int]:
    shades, places = np.unique(codes, return_inverse=True)
    counts = np.bincount(places, weights).astype(int)
    return dict(zip(shades.tolist(), counts.tolist(), strict=True))

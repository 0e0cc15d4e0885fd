"""Tell soft edges from hard ones, and give their pixels to the paints on their sides."""

from collections import Counter

import numpy as np

from vqseg.core.frames import Stack
from vqseg.io.paint.colours import (
    ALIKE,
    APART,
    CLEAR,
    WHITE,
    areas,
    difference,
    most_nearby,
    planes,
    rgb,
)

_MOST_PAINTS = 16
_TWINS = 4  # the difference between two colours that no eye tells apart
_REACH = 8  # pixels from a soft edge to either of its sides
_SPECKS = 0.002  # the share of the painted pixels that may be neither paint nor edge


def is_soft(stack: Stack, pictures: Stack, area: Counter[int]) -> bool:
    """Whether strokes fade out, or many colours are nowhere flat, and are blends or noise."""
    codes = list(area)
    if len(codes) > 256 or any(len(areas([f[3]])) > 4 for f in stack if len(f) == 4):
        return True
    if len(codes) < 3:
        return False
    between = areas(plane[_on_slope(plane)] for plane in planes(pictures))
    is_stray = np.array([2 * between[code] > area[code] for code in codes])
    is_stray |= ((difference(codes, codes) <= _TWINS).sum(axis=1) > 1) & (len(codes) > 8)
    return bool(is_stray.any() and (is_stray & ~np.isin(codes, _flat(pictures))).mean() >= 0.4)


def find_paints(pictures: Stack, area: Counter[int], canvas: int) -> list[int] | None:
    """The canvas, the flat colours, and the boldest colour of each stroke too thin to be flat.

    None if those leave pixels unexplained.
    """
    paints = [canvas]

    def add(code: int) -> bool:
        if is_new := len(paints) <= _MOST_PAINTS and difference(code, paints).min() >= APART:
            paints.append(WHITE if difference(code, WHITE) <= ALIKE else code)
        return bool(is_new)

    for code in sorted(_flat(pictures), key=area.__getitem__, reverse=True):
        add(code)
    for plane in planes(pictures):
        while True:
            places = _places(plane, paints)
            if np.count_nonzero(places < 0) <= _SPECKS * np.count_nonzero(places > 0):
                break
            apart = plane[(places < 0) & ~most_nearby(places > 0, _REACH)]
            if not (len(apart) and add(int(apart[difference(canvas, apart).argmax()]))):
                return None
    return paints


def harden(picture: np.ndarray, paints: list[int]) -> np.ndarray:
    """The picture in ``paints`` alone, of which the first is the canvas."""
    places = [_places(plane, paints).clip(0) for plane in planes([picture])]
    return np.take(paints, places).reshape(picture.shape)


def _places(plane: np.ndarray, paints: list[int]) -> np.ndarray:
    """Each pixel's place in ``paints``, or -1 if it is neither a paint nor a soft edge."""
    shades = np.unique(plane)
    shade = np.searchsorted(shades, plane)
    differences = difference(paints, shades)
    places = np.full(plane.shape, -1, np.int8)
    canvas = paints[0]
    for place, paint in enumerate(paints):
        others = [other for other in paints[1:] if other != paint]
        is_pale = place > 0 and any(_is_tint(np.array([paint]), o, canvas) for o in others)
        has_hue = place > 0 and np.ptp(rgb(paint)) > ALIKE and not is_pale
        if has_hue or canvas == CLEAR:  # even a faint line of it is known
            found = ((differences.argmin(axis=0) == place) & _is_tint(shades, paint, canvas))[shade]
        else:
            found = (differences[place] <= ALIKE)[shade]
            found &= most_nearby(_in_blocks(found), 1)
        if is_pale:  # a bolder paint's edge passes through this colour, but is not level there
            found &= most_nearby(found & ~_on_slope(plane), 1)
        places[found] = place
    edge = places < 0
    is_near = np.array([most_nearby(places == place, _REACH)[edge] for place in range(len(paints))])
    sides = np.where(is_near[..., np.newaxis], rgb(paints)[:, np.newaxis], np.nan)
    colours = rgb(plane[edge])
    beyond = np.maximum(np.fmin.reduce(sides) - colours, colours - np.fmax.reduce(sides))
    nearest = np.where(is_near, differences[:, shade[edge]], np.inf).argmin(axis=0)
    places[edge] = np.where(beyond.max(axis=1) < APART, nearest, -1)
    return places


def _is_tint(codes: np.ndarray, paint: int, canvas: int) -> np.ndarray:
    """Which colours are mixtures of ``paint`` and ``canvas``. A clear canvas mixes with none."""
    if canvas == CLEAR:
        return difference(paint, codes) < APART
    span, offsets = rgb(paint) - rgb(canvas), rgb(codes) - rgb(canvas)
    shares = (offsets @ span / (span @ span)).clip(0, 1.1)
    return np.abs(offsets - np.outer(shares, span)).max(axis=1) <= ALIKE


def _flat(pictures: Stack) -> list[int]:
    """The colours that fill 3×3 pixels somewhere."""
    return list(areas(p[most_nearby(p, 1) == -most_nearby(-p, 1)] for p in planes(pictures)))


def _in_blocks(region: np.ndarray) -> np.ndarray:
    """The first corners of the region's squares of 2×2 pixels."""
    pairs = region[1:] & region[:-1]
    return np.pad(pairs[:, 1:] & pairs[:, :-1], (0, 1))


def _on_slope(plane: np.ndarray) -> np.ndarray:
    """Which pixels have a colour between those of two opposite neighbours."""
    found = np.zeros(plane.shape, bool)
    for codes, marks in (plane, found), (plane.T, found.T):
        changes = codes[:, 1:] != codes[:, :-1]
        rows, columns = np.nonzero(changes[:, 1:] & changes[:, :-1])
        left, middle, right = (rgb(codes[rows, columns + step]) for step in range(3))
        marks[rows, columns + 1] |= ((middle - left) * (right - middle) >= 0).all(axis=1)
    return found

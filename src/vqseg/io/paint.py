"""Paint

The rule: each pixel is the canvas, a paint, or part of a soft edge, which goes to the nearest of
the colours on its sides. A picture with other pixels is refused.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from vqseg.core.errors import InputError
from vqseg.core.frames import Stack, map_frames
from vqseg.imaging.runs import count_values
from vqseg.io import display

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


_VIRIDIS_ZERO = 0x440154  # the background of a mask that Matplotlib saved
_VISIBLE, _LIGHT = 64, 192  # grey levels
_MOST_NUMBERS = 32  # more dark greys may be a dim scan
_MOST_GREYS = 5  # among colours; more are a scan's


class BlackOnWhite(InputError):
    """A picture that could be strokes on a canvas, or a mask with holes."""


def painted_values(stack: Stack, name: str) -> tuple[Stack, dict[int, str]]:
    """Label frames, and each value's colour, from grey, RGB or RGBA on each frame's first axis.

    Greys on black are their own values. Any other paint takes the value whose standard colour is
    nearest, so that it is the same in every file.
    """
    if all(map(_holds_numbers, stack)):
        return map_frames(lambda frame: frame[0], stack), {}
    pictures = map_frames(encode, stack)
    area = areas(pictures)
    canvas = _canvas(pictures, area, name)
    if is_soft(stack, pictures, area):
        if (paints := find_paints(pictures, area, canvas)) is None:
            raise _not_labels(name)
        pictures = map_frames(lambda picture: harden(picture, paints), pictures)
        chosen = paints[1:]
    else:  # an eraser's white is no paint on an off-white canvas
        margin = ALIKE if canvas > BLACK else 0
        chosen = [code for code in area if difference(code, canvas) > margin]
    if canvas == WHITE and all(code % GREY == 0 and code < APART * GREY for code in chosen):
        raise BlackOnWhite(
            f"{name} is black on white, which could be strokes on a canvas or labels with holes. "
            "Paint in colour or in white on black, or save labels as 0 and 1."
        )
    if canvas <= BLACK and all(code % GREY == 0 and code != BLACK for code in chosen):
        values, colours = {code: code // GREY for code in chosen}, {}
    else:
        values = _stable_values(sorted(chosen), name)
        colours = {value: f"#{code:06x}" for code, value in values.items()}
    if len(stack[0]) == 1 and not colours and area.keys() <= {BLACK, *chosen}:
        return map_frames(lambda frame: frame[0], stack), {}
    shades = np.array(sorted({*area, *chosen, canvas}))
    table = np.array([values.get(code, 0) for code in shades.tolist()], np.uint8)
    return map_frames(lambda picture: table[np.searchsorted(shades, picture)], pictures), colours


def indices_are_values(stack: Stack, first: np.ndarray, name: str) -> bool:
    """Whether an indexed picture has hard edges, and the canvas at index 0 if it has one.

    ``stack`` holds its colours, as for ``painted_values``, and ``first`` the colour of index 0.
    """
    if all(map(_holds_numbers, stack)):
        return True
    pictures = map_frames(encode, stack)
    if is_soft(stack, pictures, area := areas(pictures)):
        return False
    _refuse_many_greys(list(area), name)
    zero, commonest = encode(first.reshape(-1, 1, 1)).item(), max(area, key=area.__getitem__)
    if area.keys() == {BLACK, WHITE}:
        return zero == _canvas(pictures, area, name) == BLACK
    return zero == commonest or _canvas(pictures, area, name) not in area.keys() - {zero}


def refuse_scan(stack: Stack, name: str) -> None:
    """Refuse values beyond 8 bits, which no brush paints, that rise and fall as a scan's do."""
    steps = ramps = 0
    for frame in stack:
        change = np.sign(np.diff(frame.astype(np.int64)))
        steps += int(np.count_nonzero(change))
        ramps += int(np.count_nonzero(change[..., 1:] * change[..., :-1] > 0))
    if ramps > max(steps / 4, 256):  # a third in noise, and more in anything smoother
        raise _not_labels(name)


def _holds_numbers(frame: np.ndarray) -> bool:
    """Whether it is a few opaque greys, too dark for anybody to have painted them."""
    shown = frame[:3]
    if not (shown.max() < _VISIBLE and (shown == frame[0]).all() and frame[3:].all()):
        return False
    return bool(shown.max() < _MOST_NUMBERS or len(np.unique(frame[0])) <= _MOST_NUMBERS)


def _canvas(pictures: Stack, area: Counter[int], name: str) -> int:
    """The colour that means unlabelled. A picture that is labelled all over lacks it."""
    if CLEAR in area:
        return CLEAR
    colour = max(area, key=area.__getitem__)

    def share(counts: Counter[int]) -> float:
        return np.average(difference(colour, [*counts]) <= ALIKE, weights=[*counts.values()])

    is_plain = share(area) > 0.5 and np.ptp(rgb(colour)) < APART and rgb(colour).max() > ALIKE
    if any(code % GREY for code in area):
        usual = (code for code in (BLACK, _VIRIDIS_ZERO, WHITE) if code in area)
        return colour if is_plain else next(usual, BLACK)
    # Greys may be a mask or numbers, so only one that surrounds the rest is a canvas.
    rims = (np.r_[p[0], p[-1], p[:, 0], p[:, -1]] for p in planes(pictures))
    if not (is_plain and share(area) < 1 and share(areas(rims)) > 0.9):
        return BLACK
    if colour < _LIGHT * GREY:
        raise InputError(
            f"{name} is grey on a canvas of the grey {colour // GREY}, which could be a class or "
            "unlabelled. Paint on black or white, or number the classes from 1."
        )
    return colour


def _stable_values(paints: list[int], name: str) -> dict[int, int]:
    """Each paint's value. The closest pairs of paint and standard colour are settled first."""
    _refuse_many_greys(paints, name)
    distances = np.linalg.norm(rgb(paints)[:, np.newaxis] - display.colour_table()[1:], axis=2)
    further = distances[:, len(display.BASE_COLOURS) :]
    further[further > 0] += 1000  # taken only on an exact match, or when no base colour is free
    values = {}
    for _ in paints:
        paint, place = divmod(int(distances.argmin()), distances.shape[1])
        values[paints[paint]] = place + 1
        distances[paint, :] = distances[:, place] = np.inf
    return values


def _refuse_many_greys(codes: list[int], name: str) -> None:
    if len(codes) > 255 or sum(code % GREY == 0 for code in codes) > _MOST_GREYS:
        raise _not_labels(name)


def _not_labels(name: str) -> InputError:
    return InputError(
        f"{name} has shades that are neither flat colours nor their edges, as a scan or a very "
        "soft brush has. Paint with a hard brush on an empty or transparent layer, and save that "
        "layer alone as PNG."
    )

"""Read label values from masks and strokes as painting programs save them.

Each pixel must be the canvas, a paint colour, or part of an anti-aliased edge, which goes to the
nearest colour on its sides. An image with other pixels is refused. Colours are handled as integer
codes: 0xRRGGBB, or ``CLEAR`` for a transparent pixel.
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
_MAX_COLOURS = 2**16  # counting stops there
_MAX_PAINTS = 16
_MIN_PATCH = 100  # pixels of one flat colour, which are a paint even if another is similar
_INDISTINGUISHABLE = 4  # the difference between two colours that no eye tells apart
_EDGE_RADIUS = 8  # pixels from a soft edge to either of its sides
_STRAY_FRACTION = 0.002  # the fraction of the painted pixels that may be neither paint nor edge
_VIRIDIS_ZERO = 0x440154  # the background of a mask that Matplotlib saved
_VISIBLE, _LIGHT = 64, 192  # grey levels
_MAX_DARK_VALUES = 32  # more dark greys may be a dim scan
_MAX_GREYS = 5  # among colours; more are a scan's
# The pure forms of the colours that display.BASE_COLOURS gives the values 1 to 7.
_NAMED_COLOURS = (
    [0xFF0000], [0x00FF00, 0x008000], [0x0000FF], [0xFFFF00], [0x00FFFF], [0xFF00FF], [0xFFA500],
)  # fmt: skip
_FIRST_CELL = 32  # the value of black; the last of the 216 cells is 247


def encode_colours(frame: np.ndarray) -> np.ndarray:
    """Turn grey, RGB or RGBA into colour codes. A stroke ends at half its peak opacity."""
    frame = frame >> 8 * (frame.itemsize - 1)
    if len(frame) == 1:
        return frame[0] * np.int32(GREY)
    red, green, blue = frame[:3].astype(np.int32)
    codes = red << 16 | green << 8 | blue
    if len(frame) == 4 and (alpha := frame[3]).min() < 255:
        codes[alpha <= np.maximum(_dilate(alpha, 3) // 2, ALIKE)] = CLEAR
    return codes


def to_rgb(codes: ArrayLike) -> np.ndarray:
    """Split codes into red, green and blue, on a new last axis. ``CLEAR`` is far from all."""
    column = np.asarray(codes, np.int32)[..., np.newaxis]
    return np.where(column == CLEAR, -1000, column >> [16, 8, 0] & 255)


def colour_distance(first: ArrayLike, second: ArrayLike) -> np.ndarray:
    """Compute the Chebyshev distance in RGB between each of ``first`` and each of ``second``."""
    own = to_rgb(first).reshape(*np.shape(first), *[1] * np.ndim(second), 3)
    return np.abs(own - to_rgb(second)).max(axis=-1)


def _is_grey(code: int) -> bool:
    return code % GREY == 0


def split_planes(encoded: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    for image in encoded:
        yield from image.reshape(-1, *image.shape[-2:])


def count_colours(arrays: Iterable[np.ndarray]) -> Counter[int]:
    """Count the pixels of each colour."""
    counts = Counter[int]()
    for array in arrays:
        codes, sizes = count_values(array.ravel())
        counts.update(dict(zip(codes.tolist(), sizes.tolist(), strict=True)))
        if len(counts) > _MAX_COLOURS:
            break
    return counts


def _dilate(image: np.ndarray, radius: int) -> np.ndarray:
    """Apply a square maximum filter to each plane."""
    import cv2

    box = np.ones((2 * radius + 1,) * 2, np.uint8)
    found = [cv2.dilate(plane.astype(np.float32), box) for plane in split_planes([image])]
    return np.reshape(found, image.shape).astype(image.dtype)


def _has_soft_edges(stack: Stack, encoded: Stack, area: Counter[int]) -> bool:
    """Tell whether strokes fade out, or many colours occur only as blends or noise."""
    codes = list(area)
    if len(codes) > 256 or any(len(count_colours([f[3]])) > 4 for f in stack if len(f) == 4):
        return True
    if len(codes) < 3:
        return False
    between = count_colours(plane[_find_blends(plane)] for plane in split_planes(encoded))
    is_stray = np.array([2 * between[code] > area[code] for code in codes])
    if len(codes) > 8:
        is_stray |= (colour_distance(codes, codes) <= _INDISTINGUISHABLE).sum(axis=1) > 1
    if not is_stray.any():
        return False
    return bool((is_stray & ~np.isin(codes, _find_flat_colours(encoded))).mean() >= 0.4)


def _find_paints(encoded: Stack, area: Counter[int], canvas: int) -> list[int] | None:
    """List the canvas, the flat colours, and the strongest colour of each thin stroke.

    Returns None if these leave pixels unexplained.
    """
    paints = [canvas]

    def add(code: int, apart: int = APART) -> bool:
        if len(paints) > _MAX_PAINTS or colour_distance(code, paints).min() < apart:
            return False
        pure = (own for own in (WHITE, BLACK) if colour_distance(code, own) <= ALIKE)
        paints.append(next(pure, code))
        return True

    for code in sorted(_find_flat_colours(encoded), key=area.__getitem__, reverse=True):
        is_coloured_patch = area[code] >= _MIN_PATCH and not _is_grey(code)
        add(code, ALIKE + 1 if is_coloured_patch else APART)
    for plane in split_planes(encoded):
        while True:
            places = _assign_paints(plane, paints)
            if np.count_nonzero(places < 0) <= _STRAY_FRACTION * np.count_nonzero(places > 0):
                break
            apart = plane[(places < 0) & ~_dilate(places > 0, _EDGE_RADIUS)]
            if not (len(apart) and add(int(apart[colour_distance(canvas, apart).argmax()]))):
                return None
    return paints


def _harden_edges(image: np.ndarray, paints: list[int]) -> np.ndarray:
    """Give every pixel one of ``paints``, of which the first is the canvas."""
    places = [_assign_paints(plane, paints).clip(0) for plane in split_planes([image])]
    return np.take(paints, places).reshape(image.shape)


def _assign_paints(plane: np.ndarray, paints: list[int]) -> np.ndarray:
    """Give each pixel its index in ``paints``, or -1 if it is neither a paint nor a soft edge."""
    shades = np.unique(plane)
    shade = np.searchsorted(shades, plane)
    differences = colour_distance(paints, shades)
    places = np.full(plane.shape, -1, np.int8)
    canvas = paints[0]
    for place, paint in enumerate(paints):
        others = [other for other in paints[1:] if other != paint]
        is_pale = place > 0 and any(_is_tint(np.array([paint]), o, canvas) for o in others)
        has_hue = place > 0 and np.ptp(to_rgb(paint)) > ALIKE and not is_pale
        if has_hue or canvas == CLEAR:  # even a faint line of it is known
            found = ((differences.argmin(axis=0) == place) & _is_tint(shades, paint, canvas))[shade]
        else:
            found = (differences[place] <= ALIKE)[shade]
            found &= _dilate(_find_2x2_blocks(found), 1)
        if is_pale:  # a bolder paint's edge passes through this colour, but is not level there
            found &= _dilate(found & ~_find_blends(plane), 1)
        places[found] = place
    edge = places < 0
    is_near = np.array(
        [_dilate(places == place, _EDGE_RADIUS)[edge] for place in range(len(paints))]
    )
    sides = np.where(is_near[..., np.newaxis], to_rgb(paints)[:, np.newaxis], np.nan)
    colours = to_rgb(plane[edge])
    beyond = np.maximum(np.fmin.reduce(sides) - colours, colours - np.fmax.reduce(sides))
    nearest = np.where(is_near, differences[:, shade[edge]], np.inf).argmin(axis=0)
    places[edge] = np.where(beyond.max(axis=1) < APART, nearest, -1)
    return places


def _is_tint(codes: np.ndarray, paint: int, canvas: int) -> np.ndarray:
    """Tell which colours are mixtures of ``paint`` and ``canvas``, or near a paint on clear."""
    if canvas == CLEAR:
        return colour_distance(paint, codes) < APART
    span, offsets = to_rgb(paint) - to_rgb(canvas), to_rgb(codes) - to_rgb(canvas)
    fractions = (offsets @ span / (span @ span)).clip(0, 1.1)
    return np.abs(offsets - np.outer(fractions, span)).max(axis=1) <= ALIKE


def _find_flat_colours(encoded: Stack) -> list[int]:
    """List the colours that fill 3×3 pixels somewhere."""
    return list(count_colours(p[_dilate(p, 1) == -_dilate(-p, 1)] for p in split_planes(encoded)))


def _find_2x2_blocks(region: np.ndarray) -> np.ndarray:
    """Mark the top left corner of each 2×2 square inside the region."""
    pairs = region[1:] & region[:-1]
    return np.pad(pairs[:, 1:] & pairs[:, :-1], (0, 1))


def _find_blends(plane: np.ndarray) -> np.ndarray:
    """Mark the pixels whose colour lies between those of two opposite neighbours."""
    found = np.zeros(plane.shape, bool)
    for codes, marks in (plane, found), (plane.T, found.T):
        changes = codes[:, 1:] != codes[:, :-1]
        rows, columns = np.nonzero(changes[:, 1:] & changes[:, :-1])
        left, middle, right = (to_rgb(codes[rows, columns + step]) for step in range(3))
        marks[rows, columns + 1] |= ((middle - left) * (right - middle) >= 0).all(axis=1)
    return found


class BlackOnWhite(InputError):
    """An image that could be strokes on a canvas, or a mask with holes."""


def read_painted_values(stack: Stack, name: str) -> tuple[Stack, dict[int, str]]:
    """Convert frames of grey, RGB or RGBA (channels first) to labels and their colours.

    A paint's value depends on its colour alone, so it is the same in every file.
    """
    if all(map(_holds_numbers, stack)):
        return map_frames(lambda frame: frame[0], stack), {}
    encoded = map_frames(encode_colours, stack)
    area = count_colours(encoded)
    canvas = _find_canvas(encoded, area, name)
    if _has_soft_edges(stack, encoded, area):
        if (paints := _find_paints(encoded, area, canvas)) is None:
            raise _not_labels(name)
        encoded = map_frames(lambda image: _harden_edges(image, paints), encoded)
        flat = _find_flat_colours(encoded)
        chosen = {code: code if code in flat else _undilute(code, canvas) for code in paints[1:]}
    else:  # an eraser's white is no paint on an off-white canvas
        margin = 0 if canvas in (CLEAR, BLACK) else ALIKE
        chosen = {code: code for code in area if colour_distance(code, canvas) > margin}
    if canvas == WHITE and all(_is_grey(code) and code < APART * GREY for code in chosen):
        raise BlackOnWhite(
            f"{name} is black on white, which could be strokes on a canvas or labels with holes. "
            "Paint in colour or in white on black, or save labels as 0 and 1."
        )
    values = {code: _choose_value(paint) for code, paint in chosen.items()}
    colours = {values[code]: f"#{paint:06x}" for code, paint in chosen.items()}
    if canvas in (CLEAR, BLACK) and all(_is_grey(code) and code != BLACK for code in chosen):
        colours = {}  # these greys are numbers
    else:
        _refuse_many_greys(list(chosen), name)
        _refuse_shared_values(values, name)
    if len(stack[0]) == 1 and not colours and area.keys() <= {BLACK, *chosen}:
        return map_frames(lambda frame: frame[0], stack), {}
    shades = np.array(sorted({*area, *chosen, canvas}))
    table = np.array([values.get(code, 0) for code in shades.tolist()], np.uint8)
    return map_frames(lambda image: table[np.searchsorted(shades, image)], encoded), colours


def indices_are_values(stack: Stack, first: np.ndarray, name: str) -> bool:
    """Tell whether a palette image has hard edges, and its canvas, if any, at index 0.

    ``stack`` holds its colours, channels first, and ``first`` is the colour of index 0.
    """
    if all(map(_holds_numbers, stack)):
        return True
    encoded = map_frames(encode_colours, stack)
    if _has_soft_edges(stack, encoded, area := count_colours(encoded)):
        return False
    _refuse_many_greys(list(area), name)
    zero = encode_colours(first.reshape(-1, 1, 1)).item()
    commonest = max(area, key=area.__getitem__)
    if area.keys() == {BLACK, WHITE}:
        return zero == _find_canvas(encoded, area, name) == BLACK
    return zero == commonest or _find_canvas(encoded, area, name) not in area.keys() - {zero}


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
    """Tell whether a frame is a few opaque greys, too dark to have been painted."""
    shown = frame[:3]
    if not (shown.max() < _VISIBLE and (shown == frame[0]).all() and frame[3:].all()):
        return False
    return bool(shown.max() < _MAX_DARK_VALUES or len(np.unique(frame[0])) <= _MAX_DARK_VALUES)


def _find_canvas(encoded: Stack, area: Counter[int], name: str) -> int:
    """Find the colour that means unlabelled. A fully labelled image does not contain it."""
    if CLEAR in area:
        return CLEAR
    colour = max(area, key=area.__getitem__)

    def fraction(counts: Counter[int]) -> float:
        is_alike = colour_distance(colour, list(counts)) <= ALIKE
        return float(np.average(is_alike, weights=list(counts.values())))

    rgb = to_rgb(colour)
    is_plain = fraction(area) > 0.5 and np.ptp(rgb) < APART and rgb.max() > ALIKE
    if not all(map(_is_grey, area)):
        usual = (code for code in (BLACK, _VIRIDIS_ZERO, WHITE) if code in area)
        return colour if is_plain else next(usual, BLACK)
    # Greys may be a mask or numbers, so only one that surrounds the rest is a canvas.
    rims = (np.r_[p[0], p[-1], p[:, 0], p[:, -1]] for p in split_planes(encoded))
    if not (is_plain and fraction(area) < 1 and fraction(count_colours(rims)) > 0.9):
        return BLACK
    if colour < _LIGHT * GREY:
        raise InputError(
            f"{name} is grey on a canvas of the grey {colour // GREY}, which could be a class or "
            "unlabelled. Paint on black or white, or number the classes from 1."
        )
    return colour


def _choose_value(paint: int) -> int:
    """Map a paint to its label value.

    A grey is its own level, and one of vqseg's class colours is that class. A shade of red, green,
    blue, yellow, cyan, magenta or orange is 1 to 7. Any other is numbered by its cell in a 6×6×6
    division of RGB.
    """
    if _is_grey(paint) and paint != BLACK:
        return paint // GREY
    colour, standard = to_rgb(paint), display.colour_table()[1:]
    distances = np.linalg.norm(standard - colour, axis=1)
    if distances.min() == 0:
        return int(distances.argmin()) + 1
    nearest = int(distances[: len(_NAMED_COLOURS)].argmin())
    base = int(display.BASE_COLOURS[nearest][1:], 16)
    if colour_distance(paint, [base, *_NAMED_COLOURS[nearest]]).min() < APART:
        return nearest + 1
    return _FIRST_CELL + int(np.rint(colour / 51) @ [36, 6, 1])


def _undilute(code: int, canvas: int) -> int:
    """Estimate the paint of a stroke so thin that it is everywhere mixed with the canvas."""
    if canvas == CLEAR or (canvas == BLACK and _is_grey(code)):
        return code
    start, step = to_rgb(canvas), to_rgb(code) - to_rgb(canvas)
    moves = np.abs(step) > ALIKE
    room = np.where(step > 0, 255 - start, start)[moves] / np.abs(step[moves])
    return int(np.rint(start + room.min() * step).clip(0, 255) @ [1 << 16, 1 << 8, 1])


def _refuse_shared_values(values: dict[int, int], name: str) -> None:
    first_with: dict[int, int] = {}
    for code, value in values.items():
        if (first := first_with.setdefault(value, code)) != code:
            raise InputError(
                f"{name} has the colours #{first:06x} and #{code:06x}, which would both be the "
                f"class {value}. Repaint one, or save the labels as numbers or with a palette."
            )


def _refuse_many_greys(codes: list[int], name: str) -> None:
    if len(codes) > 255 or sum(map(_is_grey, codes)) > _MAX_GREYS:
        raise _not_labels(name)


def _not_labels(name: str) -> InputError:
    return InputError(
        f"{name} has shades that are neither flat colours nor their edges, as a scan or a very "
        "soft brush has. Paint with a hard brush on an empty or transparent layer, and save that "
        "layer alone as PNG."
    )

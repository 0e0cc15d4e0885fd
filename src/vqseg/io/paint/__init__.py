"""Strokes and masks as painting programs save them.

The rule: each pixel is the canvas, a paint, or part of a soft edge, which goes to the nearest of
the colours on its sides. A picture with other pixels is refused.
"""

from collections import Counter

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import Stack, map_frames
from vqseg.io import display
from vqseg.io.paint.colours import (
    ALIKE,
    APART,
    BLACK,
    CLEAR,
    GREY,
    WHITE,
    areas,
    difference,
    encode,
    planes,
    rgb,
)
from vqseg.io.paint.edges import find_paints, harden, is_soft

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

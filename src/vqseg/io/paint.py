"""Strokes and masks as painting programs save them: in colours, with soft edges."""

import itertools
from collections import Counter

import numpy as np

from vqseg.errors import InputError
from vqseg.frames import Stack
from vqseg.io import palette
from vqseg.io.label_values import distinct, narrowed
from vqseg.io.streams import map_frames

_CLEAR = -1  # the code of a transparent pixel; other codes are 0xRRGGBB
_BLACK, _WHITE = 0, 0xFFFFFF
_VIRIDIS_ZERO = 0x440154  # the background of a mask that Matplotlib saved
_GREY = 0x010101  # divides the codes of greys
_MOST_SHADES = 4096
_MOST_GREYS = 64  # more, in no flat patches, are a scan
_MOST_PAINTS = 255
_BLEND_TOLERANCE = 12  # levels from the line between two paints
_MOST_BLENDED = 0.2  # share of a picture that soft edges may cover


def values_of_colours(stack: Stack, name: str) -> tuple[Stack, dict[int, str]]:
    """Label frames, and each value's colour, from frames of RGB or RGBA on the first axis.

    Transparent is unlabelled; without transparency black is, or white if most pixels are white.
    A colour takes the value whose standard colour is nearest, so it is the same in every file.
    """
    if all(_is_grey(frame) for frame in stack):
        greys = map_frames(lambda frame: grey_values(frame[0] * _opaque(frame), name), stack)
        return narrowed(greys, name), {}
    codes = map_frames(_codes, stack)
    counts: Counter[int] = Counter()
    solid: set[int] = set()
    for frame in codes:
        shades, pixels = np.unique(frame, return_counts=True)
        counts.update(dict(zip(shades.tolist(), pixels.tolist(), strict=True)))
        solid.update(_solid_values(frame).tolist())
        if len(counts) > _MOST_SHADES:
            raise _not_labels(name)
    background = _background(counts)
    paints = _paints(set(counts) - {background}, solid, background)
    blends = set(counts) - {background, *paints}
    grey_blends = [code for code in blends if code % _GREY == 0]
    if (
        len(paints) > _MOST_PAINTS
        or sum(counts[code] for code in blends) > _MOST_BLENDED * counts.total()
        or any(_solid_values(np.isin(frame, grey_blends), 5).any() for frame in codes)  # tissue
    ):
        raise _not_labels(name)
    values = _stable_values(paints)
    if background != _CLEAR:
        values[background] = 0
    shades = np.array(sorted(counts))
    nearest = _distances(_rgb(shades), _rgb(list(values))).argmin(axis=1)
    table = np.where(shades == _CLEAR, 0, np.array(list(values.values()))[nearest]).astype(np.uint8)
    colours = {value: f"#{code:06x}" for code, value in values.items() if value}
    return map_frames(lambda frame: table[np.searchsorted(shades, frame)], codes), colours


def grey_values(picture: np.ndarray, name: str) -> np.ndarray:
    """Grey levels as they are; but black and white that was smoothed or saved as JPEG is 0, 255."""
    if picture.dtype != np.uint8:
        return picture
    levels = len(distinct(picture))
    if levels <= 8:
        return picture
    counts, solid = np.bincount(picture.ravel(), minlength=256), _solid_values(picture)
    greys = counts[32:224]
    is_two_tone = 3 * greys.max() < counts[224:].sum() and not ((solid >= 32) & (solid < 224)).any()
    if is_two_tone and greys.sum() < _MOST_BLENDED * picture.size:
        return (picture > 127) * np.uint8(255)
    if levels > _MOST_GREYS and 2 * len(solid) < levels:
        raise _not_labels(name)
    return picture


def _background(counts: Counter[int]) -> int:
    if counts[_WHITE] > counts.total() / 2 and _CLEAR not in counts:
        return _WHITE
    return next((code for code in (_CLEAR, _BLACK, _VIRIDIS_ZERO) if code in counts), _BLACK)


def _opaque(frame: np.ndarray) -> np.ndarray:
    """A stroke ends at half the strongest alpha, unless it is a fainter one of even alpha."""
    if len(frame) < 4:
        return np.ones(frame.shape[1:], bool)
    alpha = frame[3]
    opaque = alpha > alpha.max() // 2
    faint = alpha * ~opaque
    return opaque | (faint > 0) & np.isin(faint, _solid_values(faint)) if faint.any() else opaque


def _is_grey(frame: np.ndarray) -> bool:
    """Whether its grey levels can be the values: not if a stroke on a clear layer is black."""
    opaque = _opaque(frame)
    red, green, blue = (channel[opaque] for channel in frame[:3])
    is_grey = np.array_equal(red, green) and np.array_equal(red, blue)
    return is_grey and bool(opaque.all() or red.all())


def _codes(frame: np.ndarray) -> np.ndarray:
    red, green, blue = (frame[:3] >> 8 * (frame.itemsize - 1)).astype(np.int32)
    return np.where(_opaque(frame), red << 16 | green << 8 | blue, _CLEAR)


def _rgb(codes: list[int] | np.ndarray) -> np.ndarray:
    return (np.array(codes, int).reshape(-1, 1) >> [16, 8, 0] & 255).astype(float)


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.linalg.norm(first[:, np.newaxis] - second, axis=2)


def _solid_values(picture: np.ndarray, side: int = 3) -> np.ndarray:
    """The values that fill a square somewhere, as no soft edge does."""
    rows, columns = (max(length - side + 1, 0) for length in picture.shape[-2:])
    corner = picture[..., :rows, :columns]
    same = np.ones(corner.shape, bool)
    for row, column in itertools.product(range(side), repeat=2):
        same &= picture[..., row : row + rows, column : column + columns] == corner
    return np.unique(corner[same])


def _paints(shades: set[int], solid: set[int], background: int) -> list[int]:
    """The shades that were chosen as colours, and are not just blends of two others."""
    paints = sorted(shades & solid)
    canvas = _rgb([max(background, _BLACK)])
    rest = sorted(shades - solid, key=lambda code: -np.linalg.norm(_rgb([code]) - canvas))
    for code in rest:
        if len(paints) > _MOST_PAINTS:
            break
        known = _rgb(paints if background == _CLEAR else [background, *paints])
        if not len(known) or _distance_from_blends(_rgb([code])[0], known) > _BLEND_TOLERANCE:
            paints.append(code)
    return paints


def _distance_from_blends(shade: np.ndarray, paints: np.ndarray) -> float:
    spans, offsets = paints[:, np.newaxis] - paints, shade - paints
    shares = (spans * offsets).sum(axis=2) / np.maximum((spans**2).sum(axis=2), 1)
    return np.linalg.norm(offsets - shares.clip(0, 1)[..., np.newaxis] * spans, axis=2).min()


def _stable_values(paints: list[int]) -> dict[int, int]:
    """Each paint's value. The closest pairs of paint and standard colour are settled first."""
    distances = _distances(_rgb(paints), palette.colour_table()[1:].astype(float))
    further = distances[:, len(palette.BASE_COLOURS) :]
    further[further > 0] += 1000  # taken only on an exact match, or when no base colour is free
    values = {}
    for _ in paints:
        paint, place = np.unravel_index(distances.argmin(), distances.shape)
        values[paints[paint]] = int(place) + 1
        distances[paint, :] = distances[:, place] = np.inf
    return values


def _not_labels(name: str) -> InputError:
    return InputError(
        f"{name} has the many shades of a picture, where labels have a few flat colours. "
        "Paint on an empty or transparent layer, and save that layer alone as PNG."
    )

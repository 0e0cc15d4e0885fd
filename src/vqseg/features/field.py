"""The imaging field: the part of a scanner's screen that shows tissue.

Tissue is a wide area with texture along both axes; borders, banners, grey bars and text are flat,
thin or crisp. The field is the tissue's convex hull, so that it keeps dark anatomy, less the
cut-out of a curved probe. It is found on coarse cells, and then its edge on pixels.
"""

import math
from typing import NamedTuple

import numpy as np

from vqseg.features.morphology import components, convex_hull, dilate
from vqseg.image import Image
from vqseg.kernels.screen import survey_cells
from vqseg.kernels.smoothing import box_mean

_CELLS_ACROSS = 130
_FRAMES_LOOKED_AT = 4
_NARROWEST = 7  # cells; anything thinner is not tissue by itself


class _Cells(NamedTuple):
    """What each cell shows."""

    tissue: np.ndarray
    faint: np.ndarray  # all but black, yet not the background: a field with no echoes
    blank: np.ndarray  # no texture
    text: np.ndarray  # crisp, bright marks on black
    ramp: np.ndarray  # changes downwards, and not at all across
    bright: np.ndarray  # clearly above the background


def imaging_field(image: Image) -> np.ndarray:
    """Booleans on the grid, the same for all frames. All true if the image is all tissue."""
    channel = 1 if image.colour else 0  # green stands for brightness, and costs no arithmetic
    frames = np.unique(np.linspace(0, image.frames - 1, _FRAMES_LOOKED_AT).astype(int)).tolist()
    picture = image.stack[frames[0]][channel]
    for frame in frames[1:]:
        picture = np.maximum(picture, image.stack[frame][channel])
    if picture.dtype.kind == "f" and not np.isfinite(picture).all():
        picture = np.nan_to_num(picture, posinf=0, neginf=0)
    picture = picture.reshape(image.grid.squeezed().shape)
    find = _on_screen if picture.ndim == 2 else _in_volume
    # NIfTI and its kin keep a screen's columns first.
    field = find(picture.T).T if image.grid.order == "xyz" else find(picture)
    return field.reshape(image.grid.shape)


def _in_volume(volume: np.ndarray) -> np.ndarray:
    """All but the padding that scan conversion leaves, and whatever is drawn on that."""
    filled = volume > volume.min()
    if not 0 < np.count_nonzero(filled) < 0.98 * filled.size:
        return np.ones(volume.shape, bool)
    places = np.arange(volume.shape[2], dtype=np.int32)
    first, last = (
        side.argmax(2)[..., None].astype(np.int32) for side in (filled, filled[..., ::-1])
    )
    field = (places >= first) & (places[::-1] >= last) & filled.any(2, keepdims=True)
    for axis in (0, 1):  # plane by plane, which is many times faster than accumulate
        forwards, backwards = (filled.swapaxes(0, axis).copy() for _ in range(2))
        for plane in range(1, len(forwards)):
            forwards[plane] |= forwards[plane - 1]
            backwards[-1 - plane] |= backwards[-plane]
        field |= (forwards & backwards).swapaxes(0, axis)
    thinnest = int(np.argmin(volume.shape))
    return field & np.expand_dims(_on_screen(volume.max(axis=thinnest)), thinnest)


def _on_screen(picture: np.ndarray) -> np.ndarray:
    everything = np.ones(picture.shape, bool)
    size = max(round(math.sqrt(picture.size) / _CELLS_ACROSS), 3)
    if min(picture.shape) < 2 * _NARROWEST * size:
        return everything
    black, cells = _survey(picture, size)
    tissue = _main_parts(cells.tissue | cells.faint)
    if tissue.mean() < 0.02:
        return everything
    hull = convex_hull(tissue)
    bars = _bars(cells)
    if hull.all() and not bars.any():
        return everything
    field = hull & ~_probe(hull, tissue, cells) | _dark_anatomy(hull, cells)
    field &= ~_text_in_gaps(field, tissue, cells)
    pixels = _to_pixels(field, picture, size, black)
    for row, column in np.argwhere(bars & dilate(field, 2)) * size:
        pixels[row : row + size, column : column + size] = False
    return pixels


def _survey(picture: np.ndarray, size: int) -> tuple[float, _Cells]:
    """The background's grey level, and the cells."""
    sample = np.sort(picture[::7, ::7], axis=None).astype(float)
    black, span = sample[0], float(picture.max()) - sample[0]
    gaps = np.diff(sample)
    level = gaps.min(where=gaps > 0, initial=span / 255)  # one grey level, at most of 8 bits
    rim = np.concatenate([picture[0], picture[-1], picture[:, 0], picture[:, -1]]).astype(float)
    rim = rim[rim <= black + 0.12 * span]
    noise = 0.0
    if len(rim) > sum(picture.shape):  # half the rim is dark
        noise = np.sort(np.abs(np.diff(rim)))[len(rim) // 2]  # a video grabber's
        low, lower, upper = np.sort(rim)[len(rim) * np.array([4, 5, 15]) // 20]
        if noise == 0 or (noise <= 3 * level and upper - lower <= 2 * noise + level):
            black = low + 4 * noise
        else:
            noise = 0.0  # strong, or with a grain: that is speckle
    lit, dim, texture, jump = survey_cells(picture, size, black, black + 0.03 * span)
    blank = texture <= 0.15 * level + 2 * noise
    text = (dim >= 0.2) & (jump > 0.3 * span)
    tissue = (lit > 0.7) & ~blank & ~text
    # A banner is flat between its letters, and spans the screen. A grey background is wider.
    for lines, painted in [(tissue, blank & (dim == 0)), (tissue.T, (blank & (dim == 0)).T)]:
        if (banner := painted.mean(axis=1) > 0.35).mean() < 0.3:
            lines[banner] = False
    centres = picture[size // 2 :: size, size // 2 :: size][: len(lit), : lit.shape[1]]
    faint, ramp = (lit == 1) & (dim == 1), (texture == 0) & (jump > 0) & (dim == 0)
    return black, _Cells(tissue, faint, blank, text, ramp, centres > black + 0.12 * span)


def _main_parts(candidates: np.ndarray) -> np.ndarray:
    """The large, wide parts. There are two on a split screen, or either side of a shadow."""
    cores = box_mean(candidates, _NARROWEST) > 0.85
    numbers, count = components(cores)
    if not count:
        return cores
    areas = np.bincount(numbers[cores])
    parts = (areas >= 0.15 * areas.max())[numbers]
    for _ in range(_NARROWEST - 2):
        parts = dilate(parts, 1) & candidates
    return parts


def _bars(cells: _Cells) -> np.ndarray:
    """Upright grey and colour bars, which may be drawn over the tissue."""
    window = (2 * _NARROWEST + 1, 1)
    if np.count_nonzero(cells.ramp) < _NARROWEST:
        return np.zeros_like(cells.ramp)
    middles = (box_mean(cells.blank, window) > 0.85) & (box_mean(cells.ramp, window) > 0.35)
    return dilate((box_mean(middles, window) > 0) & cells.blank, 1)


def _probe(hull: np.ndarray, tissue: np.ndarray, cells: _Cells) -> np.ndarray:
    """The gap between the hull's top and the tissue, if its floor is an arc of a circle."""
    nothing = np.zeros_like(hull)
    top, floor = hull.argmax(axis=0), tissue.argmax(axis=0)
    depth = np.where(tissue.any(axis=0), floor - top, 0)
    middle = round(np.average(np.arange(len(top)), weights=hull.sum(axis=0)))
    stretches = np.cumsum(depth <= 0)
    x = np.flatnonzero((stretches == stretches[middle]) & (depth > 0))
    if depth[middle] < 2 or len(x) < 5:
        return nothing
    u, y = x - x.mean(), floor[x]
    design = np.column_stack([2 * u, 2 * y, np.ones(len(x))])
    centre_u, centre_y, _ = np.linalg.lstsq(design, u**2 + y**2)[0]
    if np.hypot(u - centre_u, y - centre_y).std() > 0.7 or centre_y > top[x].min() + 1:
        return nothing
    gap = nothing.copy()
    gap[:, x] = np.arange(len(hull))[:, None] < y
    return gap if cells.blank[gap & hull].mean() > 0.3 else nothing


def _dark_anatomy(hull: np.ndarray, cells: _Cells) -> np.ndarray:
    """Those parts outside the hull that are tissue fading to black, and no part of a screen."""
    numbers, count = components(~hull)
    clear = ~dilate(hull, 2)
    edge = ~hull & dilate(hull, 1)

    def share(of: np.ndarray, among: np.ndarray) -> np.ndarray:
        totals = np.bincount(numbers[among], minlength=count + 1)
        return np.bincount(numbers[of & among], minlength=count + 1) / np.maximum(totals, 1)

    has_marks = share(cells.text, clear) > 0
    is_blank = share(cells.blank, ~hull) > 0.5
    is_painted = share(cells.bright & cells.blank, ~hull) > 0.02
    is_cut = share(dilate(cells.bright & hull, 1), edge) > 0.6
    is_cut[numbers[0]] = True  # echoes fade with depth, not beside the probe
    return (~(has_marks | is_painted | is_blank & is_cut))[numbers] & ~hull


def _text_in_gaps(field: np.ndarray, tissue: np.ndarray, cells: _Cells) -> np.ndarray:
    """Text that the hull took in: on black which is open to the outside."""
    echoes = dilate(tissue & ~cells.faint, 1)
    marks = cells.text & field & ~echoes
    if not marks.any():
        return marks
    numbers, count = components(~echoes)
    is_open = np.bincount(numbers[~field], minlength=count + 1) > 0
    return dilate(marks & is_open[numbers], 2) & ~echoes


def _to_pixels(field: np.ndarray, picture: np.ndarray, size: int, black: float) -> np.ndarray:
    """Enlarge cells to pixels, and move the edge outwards until it meets the background."""
    repeats = [np.full(count, size) for count in field.shape]
    for counts, length in zip(repeats, picture.shape, strict=True):
        counts[-1] += length % size
    pixels = field.repeat(repeats[1], axis=1).repeat(repeats[0], axis=0)
    walk = np.arange(size + 2)
    for cells, values, out in [(field, picture, pixels), (field.T, picture.T, pixels.T)]:
        rows, columns = np.nonzero(cells[:, 1:] != cells[:, :-1])
        is_right = cells[rows, columns][:, None, None]
        x = (columns[:, None, None] + 1) * size + np.where(is_right, walk, -1 - walk)
        x = x.clip(0, values.shape[1] - 1)
        y = rows[:, None, None] * size + np.arange(size)[:, None]
        seen = values[y, x]
        is_surround = (seen == seen[..., -1:]) & (x[..., -1:] != x[..., -2:-1])
        goes_on = (seen > black) & ~is_surround
        out[y, x] |= np.logical_and.accumulate(goes_on, axis=-1)
    return pixels

"""The imaging field: the part of a scanner's screen that shows tissue.

Tissue is a wide area with texture along both axes; borders, banners, grey bars and text are flat,
thin or crisp. The field is the convex hull of the tissue and of the sparse or smooth echoes that
adjoin it, less the cut-out of a curved probe. The hull keeps dark anatomy. The field is found on
coarse cells, and then its edge on pixels.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from vqseg.core.image import Image
from vqseg.imaging.filters import block_means
from vqseg.imaging.morphology import bounding_box, components, dilate, erode, seeded_components

_CELLS_ACROSS = 130
_CELL = 3  # pixels along a cell's side, in the reduced screen
_SAMPLED_FRAMES = 4
_NARROWEST = 7  # cells; anything thinner is not tissue by itself


class _Cells(NamedTuple):
    """What each cell shows."""

    tissue: np.ndarray
    faint: np.ndarray  # all but black, yet not the background: a field with no echoes
    blank: np.ndarray  # no texture
    text: np.ndarray  # crisp, bright marks on black
    ramp: np.ndarray  # changes downwards, and not at all across
    bright: np.ndarray  # clearly above the background
    echo: np.ndarray  # changes gradually along both axes, as even sparse or smooth tissue does
    side: np.ndarray  # a step to the next cell across


def imaging_field(image: Image) -> np.ndarray:
    """Find the part of a screen or a volume that shows tissue.

    Parameters
    ----------
    image
        A still, a loop or a volume.

    Returns
    -------
    ndarray of bool
        On the grid, and the same for all frames. All true if the image is all tissue.

    Examples
    --------
    >>> tissue = np.random.default_rng(0).rayleigh(size=(200, 200))
    >>> field = imaging_field(Image.from_array(np.pad(tissue, 50)))
    >>> bool(field[150, 150]), bool(field[20, 20])
    (True, False)
    """
    channel = 1 if image.colour else 0  # green stands for brightness, and costs no arithmetic
    frames = np.unique(np.linspace(0, image.frames - 1, _SAMPLED_FRAMES).astype(int)).tolist()
    screen = image.stack[frames[0]][channel]
    for frame in frames[1:]:
        screen = np.maximum(screen, image.stack[frame][channel])
    if screen.dtype.kind == "f" and not np.isfinite(screen).all():
        screen = np.nan_to_num(screen, posinf=0, neginf=0)
    screen = screen.reshape(image.grid.squeezed().shape)
    find = _find_on_screen if screen.ndim == 2 else _find_in_volume
    # NIfTI and its kin keep a screen's columns first.
    field = find(screen.T).T if image.grid.order == "xyz" else find(screen)
    return field.reshape(image.grid.shape)


def _find_in_volume(volume: np.ndarray) -> np.ndarray:
    """Leave out the padding that scan conversion leaves, and whatever is drawn on that."""
    filled = volume > volume.min()
    if not 0 < np.count_nonzero(filled) < 0.98 * filled.size:
        return np.ones(volume.shape, bool)
    places = np.arange(volume.shape[2], dtype=np.int32)
    first = filled.argmax(2, keepdims=True).astype(np.int32)
    last = filled[..., ::-1].argmax(2, keepdims=True).astype(np.int32)
    field = (places >= first) & (places[::-1] >= last) & filled.any(2, keepdims=True)
    for axis in (0, 1):  # plane by plane, which is many times faster than accumulate
        forwards, backwards = (filled.swapaxes(0, axis).copy() for _ in range(2))
        for plane in range(1, len(forwards)):
            forwards[plane] |= forwards[plane - 1]
            backwards[-1 - plane] |= backwards[-plane]
        field |= (forwards & backwards).swapaxes(0, axis)
    thinnest = int(np.argmin(volume.shape))
    return field & np.expand_dims(_find_on_screen(volume.max(axis=thinnest)), thinnest)


def _find_on_screen(screen: np.ndarray) -> np.ndarray:
    everything = np.ones(screen.shape, bool)
    size = max(round(math.sqrt(screen.size) / _CELLS_ACROSS), _CELL)
    if min(screen.shape) < 2 * _NARROWEST * size:
        return everything
    black, cells = _classify_cells(_subsample(screen, size))
    tissue = _keep_main_parts(cells.tissue | cells.faint)
    if tissue.mean() < 0.02:
        return everything
    tissue = _add_weak_echoes(tissue, cells.echo)
    hull = _convex_hull(tissue)
    bars = _find_bars(cells)
    if hull.all() and not bars.any():
        return everything
    field = (hull & ~_find_probe(hull, tissue, cells)) | _find_dark_anatomy(hull, cells)
    pixels = _to_pixels(field, screen, size, black)
    for row, column in np.argwhere(bars & dilate(field, 2)) * size:
        pixels[row : row + size, column : column + size] = False
    return pixels


def _subsample(screen: np.ndarray, size: int) -> np.ndarray:
    """Pick a few pixels of each whole cell. Averaging them would lose the texture."""
    rows, columns = (length // size for length in screen.shape)
    if screen.dtype not in (np.uint8, np.uint16):
        screen = screen.astype(np.float32)
    whole, shape = screen[: rows * size, : columns * size], (columns * _CELL, rows * _CELL)
    return cv2.resize(whole, shape, interpolation=cv2.INTER_NEAREST)


def _classify_cells(screen: np.ndarray) -> tuple[float, _Cells]:
    """Find the background's intensity, and what each cell shows."""
    sample = np.sort(screen[::5, ::5], axis=None).astype(float)
    black, span = sample[0], float(screen.max()) - sample[0]
    gaps = np.diff(sample)
    level = gaps.min(where=gaps > 0, initial=span / 255)  # one grey level, at most of 8 bits
    rim = np.concatenate([screen[0], screen[-1], screen[:, 0], screen[:, -1]]).astype(float)
    rim = rim[rim <= black + 0.12 * span]
    noise = 0.0
    if len(rim) > sum(screen.shape):  # half the rim is dark
        noise = np.sort(np.abs(np.diff(rim)))[len(rim) // 2]  # a video grabber's
        low, lower, upper = np.sort(rim)[len(rim) * np.array([4, 5, 15]) // 20]
        if noise == 0 or (noise <= 3 * level and upper - lower <= 2 * noise + level):
            black = low + 4 * noise
        else:
            noise = 0.0  # strong, or with a grain: that is speckle
    lit, dim, down, across, jump = _cell_statistics(screen, black, black + 0.03 * span)
    blank = np.minimum(down, across) <= 0.15 * level
    means = block_means(screen, _CELL)
    if noise:  # smooth tissue has no more texture than that, but its level changes
        change = cv2.morphologyEx(means, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
        blank |= (down + across <= 4 * noise) & (change <= 1.2 * noise)
    text = (dim >= 0.2) & (jump > 0.3 * span)
    tissue = (lit > 0.7) & ~blank & ~text
    padded = np.pad(means, 1, "reflect")
    neighbours = padded[1:-1, 2:], padded[1:-1, :-2], padded[2:, 1:-1], padded[:-2, 1:-1]
    steps = np.abs(np.subtract(neighbours, means))
    echo = (steps.min(axis=0) > 0.1 * level + noise) & (lit > 0) & ~dilate(jump > 0.25 * span, 1)
    # A banner is flat between its letters, and spans the screen near an edge. A grey background
    # is wider.
    painted = blank & (dim == 0) & ~echo
    for axis in (0, 1):
        banner = painted.mean(axis=1 - axis) > 0.35
        if banner.mean() < 0.3:
            banner[len(banner) // 5 : -len(banner) // 5] = False
            tissue.swapaxes(0, axis)[banner] = echo.swapaxes(0, axis)[banner] = False
    centres = screen[1::_CELL, 1::_CELL].astype(np.float32)
    fall = np.abs(cv2.Sobel(centres, -1, 0, 1, ksize=1))
    faint, ramp = (lit == 1) & (dim == 1), (jump == 0) & (fall > 0.015 * span) & (dim == 0)
    bright, side = centres > black + 0.12 * span, steps[0] > 0.06 * span
    return black, _Cells(tissue, faint, blank, text, ramp, bright, echo, side)


def _cell_statistics(screen: np.ndarray, black: float, dark: float) -> tuple[np.ndarray, ...]:
    """Compute five maps, with a value for each cell.

    They are the share of pixels above ``black``; the share at or below ``dark``; the mean step
    between neighbours, downwards and across; and the largest step across.
    """
    # Each pixel of a cell gets a plane of its own, so that all else is arithmetic on small planes.
    rows, columns = (length // _CELL for length in screen.shape)
    pixels = screen.reshape(rows, _CELL, columns, _CELL).transpose(1, 3, 0, 2)
    pixels = np.ascontiguousarray(pixels, np.float32)
    down, across = (np.abs(np.diff(pixels, axis=axis)) for axis in (0, 1))
    lit, dim = (
        marked.view(np.uint8).sum((0, 1), np.uint8) / np.float32(_CELL**2)
        for marked in (pixels > np.float32(black), pixels <= np.float32(dark))
    )
    pairs = _CELL * (_CELL - 1)
    return lit, dim, down.sum((0, 1)) / pairs, across.sum((0, 1)) / pairs, across.max((0, 1))


def _keep_main_parts(candidates: np.ndarray) -> np.ndarray:
    """Keep the large, wide parts. There are two on a split screen, or either side of a shadow."""
    cores = _density(candidates, (_NARROWEST, _NARROWEST)) > 0.85
    count, numbers, stats, _ = cv2.connectedComponentsWithStats(cores.view(np.uint8))
    if count == 1:
        return cores
    areas = stats[1:, cv2.CC_STAT_AREA] / stats[1:, cv2.CC_STAT_AREA].max()
    is_strip = stats[1:, cv2.CC_STAT_HEIGHT] < _NARROWEST  # a toolbar, perhaps
    is_main = np.append(False, areas >= np.where(is_strip, 0.15, 0.03))
    parts = is_main.take(np.asarray(numbers, np.intp))
    for _ in range(_NARROWEST - 2):
        parts = dilate(parts, 1) & candidates
    return parts


def _add_weak_echoes(tissue: np.ndarray, echo: np.ndarray) -> np.ndarray:
    """Add the areas of sparse or smooth echoes that adjoin the tissue, and the layers above it.

    Black muscle may lie between such a layer and the tissue.
    """
    patches = _density(echo, (_NARROWEST, _NARROWEST)) > 0.3
    rows, columns = bounding_box(tissue)
    # Below the tissue, a thin strip is a toolbar or a trace, so only tall patches count there.
    tall = dilate(erode(patches, (_NARROWEST, 1)), (_NARROWEST, 1))
    above = dilate(patches | (_density(echo, (1, 3 * _NARROWEST)) > 0.8), 1)
    areas = np.vstack([above[: rows.start], patches[rows], tall[rows.stop :]])
    found = seeded_components(areas | tissue, tissue)
    rows, columns = bounding_box(found)
    _, numbers, stats, _ = cv2.connectedComponentsWithStats((areas & ~found).view(np.uint8))
    x, y, width, _, area = stats.T
    is_within = (x >= columns.start - _NARROWEST) & (x + width <= columns.stop + _NARROWEST)
    is_layer = is_within & (y < rows.start) & (2 * width > columns.stop - columns.start)
    found |= (is_layer | (area > 0.3 * found.sum()))[numbers] & (numbers > 0)
    grown = tissue | (found & echo)
    hull = _convex_hull(grown)
    if hull.mean() > 0.995:  # the image is all tissue, however smooth its corners are
        return np.ones_like(tissue)
    # Close around clear tissue, such echoes are only the blur of its edge.
    return grown if np.mean(dilate(_convex_hull(tissue), 2)[hull]) < 0.98 else tissue


def _find_bars(cells: _Cells) -> np.ndarray:
    """Find upright grey and colour bars, which may be drawn over the tissue."""
    window = (2 * _NARROWEST + 1, 1)
    if np.count_nonzero(cells.ramp) < _NARROWEST:
        return np.zeros_like(cells.ramp)
    middles = (_density(cells.blank, window) > 0.85) & (_density(cells.ramp, window) > 0.35)
    middles &= _density(dilate(cells.side, (0, 4)), window) > 0.3  # unlike smooth tissue
    return dilate((_density(middles, window) > 0) & cells.blank, 1)


def _find_probe(hull: np.ndarray, tissue: np.ndarray, cells: _Cells) -> np.ndarray:
    """Find the gap between the hull's top and the tissue, if its floor is an arc of a circle."""
    nothing = np.zeros_like(hull)
    top, floor = hull.argmax(axis=0), tissue.argmax(axis=0)
    depth = np.where(tissue.any(axis=0), floor - top, 0)
    moments = cv2.moments(hull.view(np.uint8))
    middle = round(moments["m10"] / moments["m00"])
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


def _find_dark_anatomy(hull: np.ndarray, cells: _Cells) -> np.ndarray:
    """Find the parts outside the hull that are tissue fading to black, and not the screen."""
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
    return (~(has_marks | is_painted | (is_blank & is_cut))).take(numbers) & ~hull


def _to_pixels(field: np.ndarray, screen: np.ndarray, size: int, black: float) -> np.ndarray:
    """Enlarge cells to pixels, and move the edge outwards until it meets the background."""
    pixels = field.repeat(size, axis=1).repeat(size, axis=0).view(np.uint8)
    below, beside = (length % size for length in screen.shape)
    pixels = cv2.copyMakeBorder(pixels, 0, below, 0, beside, cv2.BORDER_REPLICATE).view(bool)
    values, width = screen.ravel(), screen.shape[1]
    walk = np.arange(size + 2)[:, None, None]
    for cells, length, along, across in [
        (field, width, 1, width),
        (field.T, len(screen), width, 1),
    ]:
        lines, edges = np.divmod(np.flatnonzero(cells[:, 1:] != cells[:, :-1]), len(cells.T) - 1)
        x = (edges + 1) * size + np.where(cells[lines, edges], walk, -1 - walk)
        x = np.minimum(np.maximum(x, 0), length - 1)
        places = x * along + (lines * size + np.arange(size)[:, None]) * across
        seen = values.take(places)
        is_surround = (seen == seen[-1]) & (x[-1] != x[-2])
        goes_on = (seen > np.float32(black)) & ~is_surround
        for step in range(1, len(walk)):
            goes_on[step] &= goes_on[step - 1]
        pixels.ravel()[places[goes_on]] = True
    return pixels


def _density(region: np.ndarray, window: tuple[int, int]) -> np.ndarray:
    """Measure how much of the window around each cell is in ``region``."""
    return cv2.boxFilter(region.view(np.uint8), cv2.CV_32F, window[::-1])


def _convex_hull(region: np.ndarray) -> np.ndarray:
    pixels = region.view(np.uint8)
    outlines, _ = cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    corners = cv2.convexHull(np.concatenate(outlines))
    return cv2.fillConvexPoly(np.zeros(region.shape, np.uint8), corners, (1,)).view(bool)

"""The part of an image that a page may show.

The imaging field errs towards keeping dark anatomy, and noise or a grey backdrop can make a banner
pass for tissue. A page errs the other way. Of the field it shows the hull of what is plainly
tissue, and beyond that only parts without a mark on them; and it leaves out lettering that the
hull took in. Strong noise hides lettering from any test, so a margin, where banners are,
is left out whole if anything in it stands out from a noisy backdrop.

Lengths are in pixels of an image of at most 900, and levels run from 0 to 255.
"""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np

from vqseg.imaging.filters import gaussian
from vqseg.imaging.morphology import dilate, erode, seeded_components

_LONGEST = 900
_FAINTEST_INK = 12
_FAINT_NOISE = 1.5
_LEGIBLE = 7  # times the power of a backdrop's noise
_GRAIN = 5  # white noise above this is speckle, unless it is all over the image
_FEW_STROKES = 60  # pixels: a short word's
_REACH = 13  # the width of the window that tests for a flat backdrop
_MARGIN = 0.12  # of the height or width: where banners are


def safe_to_show(images: Sequence[np.ndarray], field: np.ndarray, size: int) -> np.ndarray:
    """Find the part of ``field`` that is clear of text in all ``images``, which have its shape.

    They are to be drawn ``size`` pixels long, and text that is legible there is searched for.
    """
    screens = [_Screen(_to_bytes(image, min(2 * size, _LONGEST))) for image in images]
    is_turned = screens[0].lies_on_its_side()
    if is_turned:
        screens, field = [screen.turned for screen in screens], field.T
    hidden = _find_hidden(screens, _resize(field, screens[0].grey.shape))
    hidden |= np.any([_mark_margins(screen) for screen in screens], axis=0)
    shown = field & _resize(~hidden, field.shape) if hidden.any() else field
    return shown.T if is_turned else shown


def is_screen(image: np.ndarray) -> bool:
    """Whether there is text around its tissue."""
    screen = _Screen(_to_bytes(image))
    return any(screen.count_text_around(turned) > _FEW_STROKES for turned in (False, True))


class _Screen:
    """An 8-bit image, and the maps that tell its text from its tissue."""

    def __init__(self, grey: np.ndarray, deviation: np.ndarray | None = None) -> None:
        self.grey = grey
        self.deviation = _local_deviation(grey, 5) if deviation is None else deviation

    @cached_property
    def turned(self) -> "_Screen":
        return _Screen(cv2.transpose(self.grey), cv2.transpose(self.deviation))

    @cached_property
    def ink(self) -> np.ndarray:
        """The contrast of thin upright strokes, light or dark. Echoes are wide and low instead."""
        light, dark = (
            cv2.erode(cv2.morphologyEx(self.grey, hat, _box(1, 5)), _box(4, 1))
            for hat in (cv2.MORPH_TOPHAT, cv2.MORPH_BLACKHAT)
        )
        return np.maximum(light, dark)

    @cached_property
    def strokes(self) -> np.ndarray:
        """Ink that stands out from the quietest place nearby."""
        quietest = cv2.erode(cv2.convertScaleAbs(self.deviation, alpha=4), _box(21))
        return self.ink > cv2.add(quietest, np.full_like(quietest, _FAINTEST_INK))

    @cached_property
    def words(self) -> np.ndarray:
        """Strokes that stand in a row, and out from an even background."""
        if not (in_rows := _keep_in_rows(self.strokes)).any():
            return in_rows
        opened, closed = (
            _local_deviation(cv2.morphologyEx(self.grey, erasing, _box(7)), 11)
            for erasing in (cv2.MORPH_OPEN, cv2.MORPH_CLOSE)
        )
        contrast = cv2.subtract(self.ink, np.full_like(self.grey, _FAINTEST_INK))
        return _keep_in_rows(self.strokes & (contrast > 2 * np.minimum(opened, closed)))

    @cached_property
    def varied(self) -> np.ndarray:
        """Where it varies more than noise on a flat backdrop would."""
        fine = self.deviation
        coarse = _local_deviation(cv2.boxFilter(self.grey, cv2.CV_32F, (5, 5)), 9)
        return (coarse >= 0.6 + 0.3 * fine) | (fine >= max(_GRAIN, 2.5 * _estimate_noise(fine)))

    @cached_property
    def tissue(self) -> np.ndarray:
        return _hull_of_wide_parts(self.varied)

    @cached_property
    def halves(self) -> list["_Screen"]:
        """A copy of half the size, in which large text is found; none of a small image."""
        if min(self.grey.shape) < 200:
            return []
        return [_Screen(cv2.resize(self.grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))]

    @cached_property
    def lettering(self) -> np.ndarray:
        """Boxes around words, small and large."""
        boxes = np.zeros(self.grey.shape, bool)
        for size in (self, *self.halves):
            if size.words.any():
                boxes |= _resize(dilate(size.words, (8, 20)), boxes.shape)
        return boxes

    def count_text_around(self, turned: bool) -> int:
        """Count the pixels of words outside the tissue: upright, or ``turned`` on their side."""
        around = ~self.tissue
        if not erode(around, _REACH // 2).any():  # a mere rim holds no words
            return 0
        count = 0
        for size in (self, *self.halves):
            outside = _resize(around, size.grey.shape)
            if turned:
                size, outside = size.turned, cv2.transpose(outside.view(np.uint8)).view(bool)
            if (size.strokes & outside).any():
                count += int(np.count_nonzero(size.words & outside))
        return count

    def lies_on_its_side(self) -> bool:
        """Whether far more of the text around the tissue runs down than across."""
        excess = self.count_text_around(turned=True) - _FEW_STROKES
        return excess > 0 and excess > 2 * self.count_text_around(turned=False)


def _find_hidden(screens: list[_Screen], field: np.ndarray) -> np.ndarray:
    screen = screens[0]
    if len(screens) > 1:
        screen = _Screen(np.max([frame.grey for frame in screens], axis=0))
    letters = np.any([frame.lettering for frame in screens], axis=0)
    tissue = _hull_of_wide_parts(screen.varied & ~letters) if letters.any() else screen.tissue
    if not letters.any():
        is_phantom = field.all() and _estimate_noise(screen.deviation) > _FAINT_NOISE
        if is_phantom or not tissue.any():
            return letters
    marks = letters | np.any([frame.ink > _FAINTEST_INK for frame in screens], axis=0)
    hidden = letters | (~tissue & ~field) | seeded_components(field & ~tissue, marks)
    # A line of text may have words that were missed.
    height, width = field.shape
    lines, margin = np.flatnonzero(letters.sum(axis=1) > 0.1 * width), round(_MARGIN * height)
    hidden[: lines[lines < margin].max(initial=-1) + 1] = True
    hidden[lines[lines >= height - margin].min(initial=height) :] = True
    return hidden


def _mark_margins(screen: _Screen) -> np.ndarray:
    """Mark each margin that differs from the backdrop, if a side's edge shows a noisy one."""
    (height, width), marked = screen.grey.shape, np.zeros(screen.grey.shape, bool)
    if min(height, width) < 100:
        return marked
    rows, columns, edge = round(_MARGIN * height), round(_MARGIN * width), width // 20
    smooth = gaussian(screen.grey, 1, truncate=4, border="mirror")
    between = slice(rows + rows // 2, -rows - rows // 2)
    sides = [(between, strip) for strip in (slice(edge), slice(-edge, None))]
    side = min(sides, key=lambda strip: smooth[strip].std())
    level, spread = smooth[side].mean(), smooth[side].std()
    parts = (np.array_split(smooth[side], count, axis) for axis, count in enumerate((6, 3)))
    is_even = all(np.std([part.mean() for part in split]) < 0.27 * spread for split in parts)
    if is_even and np.median(screen.deviation[side]) > _FAINT_NOISE:
        power = cv2.boxFilter(np.square(smooth - level), -1, (41, 9))
        is_legible = (power > _LEGIBLE * spread**2) | screen.lettering
        for part in slice(rows), slice(-rows, None):
            marked[part] |= is_legible[part].any()
        for part in slice(columns), slice(-columns, None):
            marked[:, part] |= is_legible[between, part].any()
    return marked


def _to_bytes(image: np.ndarray, longest: int = _LONGEST) -> np.ndarray:
    """Shrink an image to at most ``longest`` pixels, and spread its levels over 8 bits."""
    grey = image
    if image.dtype != np.uint8:
        grey = np.nan_to_num(image.astype(np.float32), copy=False, posinf=0, neginf=0)
    grey = np.ascontiguousarray(grey)
    while (scale := max(longest / max(grey.shape), 0.5)) < 1:  # halving averages, and is quick
        size = [max(round(length * scale), 1) for length in grey.shape[::-1]]
        grey = cv2.resize(grey, size, interpolation=cv2.INTER_LINEAR)
    low, high = _quantiles(grey[::3, ::3], 0.0005, 0.9995)  # an outlier would flatten the text
    grey = grey.clip(low, high) if low < high else grey
    return cv2.normalize(grey, np.empty(grey.shape, np.uint8), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def _quantiles(values: np.ndarray, *shares: float) -> np.ndarray:
    """Pick the nearest ranks, in a fraction of the time that ``np.quantile`` takes."""
    ordered = np.sort(values, axis=None, kind="stable" if values.itemsize == 1 else None)
    return ordered[[round(share * (values.size - 1)) for share in shares]]


def _keep_in_rows(strokes: np.ndarray) -> np.ndarray:
    """Keep the strokes that have three others beside them."""
    starts = strokes & ~np.roll(strokes, 1, axis=1)
    return strokes & (cv2.boxFilter(starts.view(np.uint8), -1, (35, 3), normalize=False) > 9)


def _hull_of_wide_parts(region: np.ndarray) -> np.ndarray:
    pixels, width = region.view(np.uint8), _REACH + round(np.sqrt(region.size) / 20)
    share = cv2.boxFilter(pixels, cv2.CV_32F, (width, width), borderType=cv2.BORDER_CONSTANT)
    outlines = _find_contours((share > 0.9).view(np.uint8))
    areas = list(map(cv2.contourArea, outlines))
    cores = [line for line, area in zip(outlines, areas, strict=True) if area >= 0.15 * max(areas)]
    hull = np.zeros(region.shape, np.uint8)
    if cores:
        parts = cv2.dilate(cv2.drawContours(hull.copy(), cores, -1, (1,)), _box(width)) & pixels
        cv2.fillConvexPoly(hull, cv2.convexHull(np.concatenate(_find_contours(parts))), (1,))
    return cv2.erode(hull, _box(_REACH - 4)).view(bool)


def _find_contours(pixels: np.ndarray) -> Sequence[np.ndarray]:
    return cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]


def _estimate_noise(deviations: np.ndarray) -> float:
    return float(_quantiles(deviations[::4, ::4], 0.1)[0])


def _local_deviation(grey: np.ndarray, size: int) -> np.ndarray:
    """Compute the standard deviation in the window around each pixel."""
    mean = cv2.boxFilter(grey, cv2.CV_32F, (size, size))
    return cv2.sqrt(cv2.absdiff(cv2.sqrBoxFilter(grey, cv2.CV_32F, (size, size)), mean * mean))


def _resize(region: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    pixels = np.ascontiguousarray(region).view(np.uint8)
    return cv2.resize(pixels, shape[::-1], interpolation=cv2.INTER_NEAREST).view(bool)


def _box(rows: int, columns: int | None = None) -> np.ndarray:
    return np.ones((rows, columns or rows), np.uint8)

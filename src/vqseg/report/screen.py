"""The part of a picture that a page may show.

The imaging field errs towards keeping dark anatomy, and noise or a grey backdrop can make a banner
pass for tissue. A page errs the other way. Of the field it shows the hull of what is plainly
tissue, and beyond that only parts without a mark on them; and it leaves out lettering that the
hull took in.

Lengths are in pixels of a picture of at most 900, and levels run from 0 to 255.
"""

from collections.abc import Sequence

import cv2
import numpy as np

_LONGEST = 900
_FAINTEST_INK = 12
_FAINT_NOISE = 1.5
_GRAIN = 5  # white noise above this is speckle, unless it is all over the picture
_FEW_STROKES = 60  # pixels: a short word's
_REACH = 13  # the width of the window that tests for a flat backdrop
_MARGIN = 0.12  # of the height: where banners are


def safe_to_show(pictures: Sequence[np.ndarray], field: np.ndarray) -> np.ndarray:
    """The part of ``field`` that is clear of text in all ``pictures``, which have its shape."""
    greys = [_grey(picture) for picture in pictures]
    upright, turned = _text_around(greys[0])
    is_turned = turned > 2 * upright + _FEW_STROKES
    if is_turned:
        greys, field = [cv2.transpose(grey) for grey in greys], field.T
    shown = field & ~_resized(_hidden(greys, _resized(field, greys[0].shape)), field.shape)
    return shown.T if is_turned else shown


def is_screen(picture: np.ndarray) -> bool:
    """Whether there is text around its tissue."""
    return max(_text_around(_grey(picture))) > _FEW_STROKES


def _hidden(greys: list[np.ndarray], field: np.ndarray) -> np.ndarray:
    grey, (height, width) = np.max(greys, axis=0), field.shape
    letters = np.any([_lettering(each) for each in greys], axis=0)
    tissue = _tissue(grey, letters)
    if not letters.any():
        is_phantom = field.all() and _noise(_deviation(grey, 5)) > _FAINT_NOISE
        if is_phantom or not tissue.any():
            return letters
    marks = letters | np.any([_ink(each) > _FAINTEST_INK for each in greys], axis=0)
    hidden = letters | ~tissue & ~field | _parts_with(marks, field & ~tissue)
    # A banner that passed for tissue may have words that were missed.
    margin = round(_MARGIN * height)
    lines = np.flatnonzero((letters & tissue).sum(axis=1) > 0.1 * width)
    hidden[: lines[lines < margin].max(initial=-1) + 1] = True
    hidden[lines[lines >= height - margin].min(initial=height) :] = True
    return hidden


def _grey(picture: np.ndarray) -> np.ndarray:
    grey: np.ndarray = np.nan_to_num(np.ascontiguousarray(picture, np.float32), posinf=0, neginf=0)
    if (scale := _LONGEST / max(grey.shape)) < 1:
        size = [max(round(length * scale), 1) for length in grey.shape[::-1]]
        grey = cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
    low, high = np.quantile(grey[::3, ::3], [0.0005, 0.9995])  # an outlier would flatten the text
    grey = grey.clip(low, high) if low < high else grey
    return cv2.normalize(grey, np.empty(grey.shape, np.uint8), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def _ink(grey: np.ndarray) -> np.ndarray:
    """The contrast of thin upright strokes, light or dark. Echoes are wide and low instead."""
    light, dark = (
        cv2.erode(cv2.morphologyEx(grey, hat, _box(1, 5)), _box(4, 1))
        for hat in (cv2.MORPH_TOPHAT, cv2.MORPH_BLACKHAT)
    )
    return np.maximum(light, dark)


def _in_a_row(strokes: np.ndarray) -> np.ndarray:
    """Those strokes that have three others beside them."""
    starts = strokes & ~np.roll(strokes, 1, axis=1)
    return strokes & (cv2.boxFilter(starts.view(np.uint8), -1, (35, 3), normalize=False) > 9)


def _words(grey: np.ndarray) -> np.ndarray:
    """Strokes that stand in a row, and out from an even background."""
    quietest = cv2.erode(cv2.convertScaleAbs(_deviation(grey, 5), alpha=4), _box(21))
    ink = cv2.subtract(_ink(grey), np.full_like(grey, _FAINTEST_INK))
    if not (strokes := _in_a_row(ink > quietest)).any():
        return strokes
    opened, closed = (
        _deviation(cv2.morphologyEx(grey, erasing, _box(7)), 11)
        for erasing in (cv2.MORPH_OPEN, cv2.MORPH_CLOSE)
    )
    return _in_a_row((ink > quietest) & (ink > 2 * np.minimum(opened, closed)))


def _lettering(grey: np.ndarray) -> np.ndarray:
    """Boxes around words, small and large."""
    sizes = [grey]
    if min(grey.shape) >= 300:
        sizes.append(cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    boxes = (cv2.dilate(_words(picture).view(np.uint8), _box(17, 41)) for picture in sizes)
    return np.any([_resized(each.view(bool), grey.shape) for each in boxes], axis=0)


def _text_around(grey: np.ndarray) -> tuple[int, int]:
    """Pixels of words outside the tissue: as the picture stands, and turned on its side."""
    around = ~_tissue(grey, np.zeros(grey.shape, bool))
    if not around.any():
        return 0, 0
    upright, turned = _words(grey), _words(cv2.transpose(grey)).T
    return int(np.count_nonzero(upright & around)), int(np.count_nonzero(turned & around))


def _tissue(grey: np.ndarray, letters: np.ndarray) -> np.ndarray:
    """The hull of the wide areas that vary more than noise on a flat backdrop would."""
    fine, coarse = _deviation(grey, 5), _deviation(cv2.boxFilter(grey, cv2.CV_32F, (5, 5)), 9)
    is_flat = (coarse < 0.6 + 0.3 * fine) & (fine < max(_GRAIN, 2.5 * _noise(fine)))
    varied = (~is_flat & ~letters).view(np.uint8)
    width = _REACH + round(np.sqrt(grey.size) / 20)
    share = cv2.boxFilter(varied, cv2.CV_32F, (width, width), borderType=cv2.BORDER_CONSTANT)
    outlines, _ = cv2.findContours(
        (share > 0.9).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    areas = list(map(cv2.contourArea, outlines))
    cores = [line for line, area in zip(outlines, areas, strict=True) if area >= 0.15 * max(areas)]
    hull = np.zeros(grey.shape, np.uint8)
    if cores:
        parts = cv2.dilate(cv2.drawContours(hull.copy(), cores, -1, (1,)), _box(width)) & varied
        cv2.fillConvexPoly(hull, cv2.convexHull(cv2.findNonZero(parts)), (1,))
    return cv2.erode(hull, _box(_REACH - 4)).view(bool)


def _noise(deviations: np.ndarray) -> float:
    return float(np.quantile(deviations[::4, ::4], 0.1))


def _deviation(grey: np.ndarray, size: int) -> np.ndarray:
    """The standard deviation in the window around each pixel."""
    mean = cv2.boxFilter(grey, cv2.CV_32F, (size, size))
    return cv2.sqrt(cv2.absdiff(cv2.sqrBoxFilter(grey, cv2.CV_32F, (size, size)), mean * mean))


def _parts_with(marks: np.ndarray, region: np.ndarray) -> np.ndarray:
    """The connected parts of ``region`` that hold any of ``marks``."""
    if not (marked := marks & region).any():
        return marked
    count, numbers = cv2.connectedComponents(region.view(np.uint8))
    return (np.bincount(numbers[marked], minlength=count) > 0).take(np.asarray(numbers, np.intp))


def _resized(region: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    pixels = np.ascontiguousarray(region).view(np.uint8)
    return cv2.resize(pixels, shape[::-1], interpolation=cv2.INTER_NEAREST).view(bool)


def _box(rows: int, columns: int | None = None) -> np.ndarray:
    return np.ones((rows, columns or rows), np.uint8)

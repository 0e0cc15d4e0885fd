"""Apply an "outline-v1" model: GRBF networks that improve a random walker's outline in stages."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage, special

from vqseg.compat.echo_levels import estimate_echo_levels
from vqseg.compat.outline_features import describe, distance_to, gaussian, log_odds
from vqseg.core.model import Model

_SIDE = 56  # cells
_MOST_REPEATS = 5
_UNCERTAIN = 0.11  # the share of an object's cells that the network expects to be wrong
_BLOCKS, _FAINT = 8, 0.45  # blocks a side, and their spread over the pixels' in raw speckle


class _Cells(NamedTuple):
    """A grid of cells between two corners, which are in pixels."""

    low: np.ndarray
    high: np.ndarray
    shape: tuple[int, ...]

    @property
    def step(self) -> np.ndarray:
        return (self.high - self.low) / self.shape


def outline_v1(
    model: Model, image: np.ndarray, spacing: np.ndarray, inside: np.ndarray, outside: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Outline an object in a 2-D image, from the pixels (n, 2) of strokes in it and outside it.

    Returns the low and the high corner of a window, and the object's logits on cells that fill it.
    The model needs at least one stage.
    """
    cascade = _Cascade(model, image, spacing, inside, outside)
    cells, logits = cascade.run()
    posteriors = special.expit(logits)
    is_uncertain = (posteriors * (1 - posteriors)).sum() > _UNCERTAIN * posteriors.sum()
    if is_uncertain and (levels := cascade.despeckle()) is not None:
        cells, logits = replace(cascade, image=levels).run()
    return cells.low, cells.high, logits


@dataclass(frozen=True, eq=False)
class _Cascade:
    model: Model
    image: np.ndarray
    spacing: np.ndarray
    inside: np.ndarray
    outside: np.ndarray

    def run(self) -> tuple[_Cells, np.ndarray]:
        found, cells = None, self._first_cells()
        for stage in range(self.model.settings["stages"]):
            for _ in range(1 + _MOST_REPEATS):
                step = cells.step
                found = cells, self._run_stage(stage, cells, found and _resample(*found, cells))
                cells, is_cut = self._next_cells(*found)
                if not stage or (not is_cut and cells.step[0] > 0.7 * step[0]):
                    break
        assert found is not None
        return found

    def despeckle(self) -> np.ndarray | None:
        """Make the image for a second try, if little but speckle shows near the strokes."""
        low, high, _ = self._first_cells()
        pixels = self.image[tuple(map(slice, low.astype(int), high.astype(int), (2, 2)))]
        blocks = _average(pixels, _Cells(np.zeros(2), np.array(pixels.shape), (_BLOCKS, _BLOCKS)))
        if min(pixels.shape) < 2 * _BLOCKS or blocks.std() >= _FAINT * pixels[::2, ::2].std():
            return None
        if (estimate := estimate_echo_levels(self.image, self.spacing)) is None:
            return None
        levels, cell = estimate
        return _average(levels, _Cells(np.zeros(2), self.image.shape / cell, self.image.shape))

    def _run_stage(self, stage: int, cells: _Cells, prior: np.ndarray | None) -> np.ndarray:
        inside, outside = _mark(cells, self.inside), _mark(cells, self.outside)
        exits = np.zeros(cells.shape, bool)
        for axis, (before, after) in enumerate(self._open_sides(cells).T):
            exits.swapaxes(0, axis)[0] |= before
            exits.swapaxes(0, axis)[-1] |= after
        features = describe(_average(self.image, cells), inside, outside, exits, prior)
        columns = [np.broadcast_to(features[n], cells.shape).ravel() for n in self.model.features]
        posteriors = self._classify(stage, np.transpose(columns)).reshape(cells.shape)
        logits = gaussian(log_odds(posteriors), 0.9) + 0.2
        floor, ceiling = 3 - 2.5 * distance_to(inside, 4), 2.5 * distance_to(outside, 4) - 3
        logits = np.where(
            inside | (floor > -ceiling), np.maximum(logits, floor), np.minimum(logits, ceiling)
        )
        gaps = ndimage.label(logits <= 0, np.ones((3, 3)))[0]
        open_gaps = [[0], gaps[outside], gaps[0], gaps[-1], gaps[:, 0], gaps[:, -1]]
        logits[~np.isin(gaps, np.concatenate(open_gaps))] = 1
        regions = ndimage.label(logits > -1, np.ones((3, 3)))[0]
        logits = np.where(np.isin(regions, regions[inside]), logits, np.minimum(logits, -1))
        return logits.astype(np.float32)

    def _classify(self, stage: int, samples: np.ndarray) -> np.ndarray:
        """Compute the object's posterior with a stage's GRBF network."""
        centre, metric, centres, widths, outputs, gain = (
            self.model.arrays[f"stage{stage}_grbf_{name}"].astype(float)
            for name in ("centre", "metric", "centres", "widths", "outputs", "gain")
        )
        mapped = (samples - centre) @ metric.T
        squares = (mapped**2).sum(1, keepdims=True) - 2 * mapped @ centres.T + (centres**2).sum(1)
        scores = special.softmax(-0.5 * squares / widths**2, axis=1) @ outputs.T
        shares = special.softmax(gain * scores, axis=1) if gain else scores.clip(0)
        return shares[:, 1] / shares.sum(axis=1)

    def _first_cells(self) -> _Cells:
        if not len(self.outside):
            return self._cells_between(np.zeros(2), np.array(self.image.shape))
        low, high = self.inside.min(axis=0), self.inside.max(axis=0) + 1
        offsets = (self.outside - (low + high) / 2) * self.spacing
        turns = np.sort(np.angle(offsets @ [1, 1j])) / (2 * np.pi)
        widest_gap = np.diff(turns, append=turns[0] + 1).max()
        reach = np.sqrt(np.square(offsets).sum(axis=1).mean()) / self.spacing
        reach *= 1.15 + 2.4 * np.clip(widest_gap - 0.25, 0, 0.5)
        margin = np.maximum(reach - (high - low) / 2, 0.4 * reach)
        return self._cells_between(low - margin, high + margin)

    def _next_cells(self, cells: _Cells, logits: np.ndarray) -> tuple[_Cells, bool]:
        """Fit cells to the object, and tell whether the present ones cut it."""
        found, step = np.argwhere(logits >= min(logits.max(), 0)), cells.step
        low, high = cells.low + step * [found.min(axis=0), found.max(axis=0) + 1]
        gaps = np.array([low - cells.low, cells.high - high]) / step
        cut = (gaps < 3.5) & self._open_sides(cells)
        radius = math.sqrt(np.count_nonzero(logits > 0) / math.pi)
        before, after = (0.55 * radius + 2) * step + 0.6 * cut * (high - low)
        return self._cells_between(low - before, high + after), bool(cut.any())

    def _cells_between(self, low: np.ndarray, high: np.ndarray) -> _Cells:
        low, high = np.maximum(low, 0), np.minimum(high, self.image.shape)
        finest = self.spacing.min()
        size = math.sqrt(math.prod(np.maximum(high - low, 1) * self.spacing)) / _SIDE
        step = 2 ** (round(6 * math.log2(max(size / finest, 1))) / 6) * finest / self.spacing
        first = np.floor(low / step)
        shape = np.maximum(np.rint(high / step) - first, 3).astype(int)
        return _Cells(first * step, (first + shape) * step, tuple(shape.tolist()))

    def _open_sides(self, cells: _Cells) -> np.ndarray:
        """Tell whether the image goes on before the cells, and after them: (2, axes)."""
        return np.array([cells.low > cells.step / 2, cells.high + cells.step < self.image.shape])


def _mark(cells: _Cells, pixels: np.ndarray) -> np.ndarray:
    places = (pixels + (0.5 - cells.low)) * (cells.shape / (cells.high - cells.low))
    indices, marked = np.floor(places).astype(int), np.zeros(cells.shape, bool)
    marked[tuple(indices[((indices >= 0) & (indices < cells.shape)).all(axis=1)].T)] = True
    return marked


def _resample(source: _Cells, logits: np.ndarray, target: _Cells) -> np.ndarray:
    """Interpolate a stage's logits as the next one's prior. There is no object beyond them."""
    step = target.step / source.step
    start = (target.low - source.low) / source.step + step / 2 + 0.5
    matrix = np.array([[step[1], 0, start[1]], [0, step[0], start[0]]])
    padded, flags = np.pad(logits, 1, constant_values=-8), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    prior = cv2.warpAffine(padded, matrix, target.shape[::-1], None, flags, cv2.BORDER_REPLICATE)
    return prior.clip(-6)


def _average(image: np.ndarray, cells: _Cells) -> np.ndarray:
    """Resample an image to cells, through a triangle filter."""
    filters = []
    for low, step, count, length in zip(
        cells.low, cells.step, cells.shape, image.shape, strict=True
    ):
        centres = (low + (np.arange(count) + 0.5) * step - 0.5).clip(0, length - 1)
        taps = (1 - abs(np.arange(length) - centres[:, None]) / max(0.75 * step, 1)).clip(0)
        filters.append(taps / taps.sum(axis=1, keepdims=True))
    return filters[0] @ image @ filters[1].T

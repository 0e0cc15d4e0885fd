"""Apply an "outline-v1" model: GRBF networks that improve a random walker's outline in stages."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from vqseg.compat.outline_features import describe, distance_to, gaussian, log_odds
from vqseg.core.model import Model
from vqseg.presets.outline.inputs import ObjectPrompt, widest_gap
from vqseg.presets.outline.segmenter import PromptedSegmenter
from vqseg.presets.outline.window import LogitMap, Window
from vqseg.presets.ultrasound.speckle import LevelEstimator, describe_speckle
from vqseg.prototypes.grbf import GRBF

_SIDE = 56  # cells
_MOST_REPEATS = 5
_DOUBTFUL = 0.11  # the share of an object's cells that the network expects to be wrong
_BLOCKS, _FAINT = 8, 0.45  # blocks a side, and their spread over the pixels' in raw speckle


@dataclass(frozen=True, eq=False)
class Cascade(PromptedSegmenter):
    """Such a model knows only strokes. Boxes, rings alone and guides go to the shipped network."""

    model: Model

    def outline(self, prompts: ObjectPrompt) -> list[LogitMap]:
        if prompts.box or prompts.mask or not len(prompts.inside):
            return super().outline(prompts)
        found = self._cascade(prompts)
        chances = 1 / (1 + np.exp(-found[0].logits))
        is_doubtful = (chances * (1 - chances)).sum() > _DOUBTFUL * chances.sum()
        levels = self._echo_levels(prompts) if is_doubtful else None
        return found if levels is None else replace(self, grey=levels)._cascade(prompts)

    def _echo_levels(self, prompts: ObjectPrompt) -> np.ndarray | None:
        """The picture for a second try; None unless little but speckle shows near the strokes."""
        window, _ = self._lattice(*self._first_bounds(prompts))
        pixels = self.grey[
            tuple(map(slice, window.low.astype(int), window.high.astype(int), (2, 2)))
        ]
        blocks = _averaged(pixels, Window.whole(pixels.shape), (_BLOCKS, _BLOCKS))
        if min(pixels.shape) < 2 * _BLOCKS or blocks.std() >= _FAINT * pixels[::2, ::2].std():
            return None
        grey, everywhere = np.ascontiguousarray(self.grey), np.ones(self.grey.shape, bool)
        if (speckle := describe_speckle(grey, everywhere)).display.kind == "processed":
            return None
        estimator = LevelEstimator(grey, everywhere, tuple(self.spacing), speckle)
        levels, measured = estimator.levels(grey), estimator.weights > 0
        levels[~measured] = np.median(levels[measured])  # the stencils do not reach the edge
        return _averaged(
            levels, Window(np.zeros(2), np.divide(grey.shape, estimator.cell)), grey.shape
        )

    def _cascade(self, prompts: ObjectPrompt) -> list[LogitMap]:
        found = None
        window, shape = self._lattice(*self._first_bounds(prompts))
        for stage in range(self.model.settings["stages"]):
            arrays = {n.removeprefix(f"stage{stage}_"): a for n, a in self.model.arrays.items()}
            for _ in range(1 + _MOST_REPEATS):
                found = self._stage(GRBF.from_arrays(arrays), window, shape, prompts, found)
                step = window.size / shape
                low, high, is_cut = self._next_bounds(found)
                window, shape = self._lattice(low, high)
                if not stage or (not is_cut and window.size[0] / shape[0] > 0.7 * step[0]):
                    break
        return [found] if found else super().outline(prompts)

    def _stage(
        self,
        network: GRBF,
        window: Window,
        shape: tuple[int, ...],
        prompts: ObjectPrompt,
        last: LogitMap | None,
    ) -> LogitMap:
        inside, outside = (
            _marked(window, shape, each) for each in (prompts.inside, prompts.outside)
        )
        exits = np.zeros(shape, bool)
        for axis, (before, after) in enumerate(self._open_sides(window, shape).T):
            exits.swapaxes(0, axis)[0] |= before
            exits.swapaxes(0, axis)[-1] |= after
        prior = last.on(window, shape).clip(-6) if last else None
        features = describe(_averaged(self.grey, window, shape), inside, outside, exits, prior)
        columns = [np.broadcast_to(features[name], shape).ravel() for name in self.model.features]
        chance = network.probabilities(np.array(columns, np.float32).T)[1].reshape(shape)
        odds = gaussian(log_odds(chance), 0.9) + 0.2
        floor, ceiling = 3 - 2.5 * distance_to(inside, 4), 2.5 * distance_to(outside, 4) - 3
        odds = np.where(
            inside | (floor > -ceiling), np.maximum(odds, floor), np.minimum(odds, ceiling)
        )
        gaps = ndimage.label(odds <= 0, np.ones((3, 3)))[0]
        open_gaps = [[0], gaps[outside], gaps[0], gaps[-1], gaps[:, 0], gaps[:, -1]]
        odds[~np.isin(gaps, np.concatenate(open_gaps))] = 1
        regions = ndimage.label(odds > -1, np.ones((3, 3)))[0]
        odds = np.where(np.isin(regions, regions[inside]), odds, np.minimum(odds, -1))
        return LogitMap(window, odds.astype(np.float32))

    def _first_bounds(self, prompts: ObjectPrompt) -> tuple[np.ndarray, np.ndarray]:
        if not len(prompts.outside):
            return np.zeros(2), np.array(self.grey.shape)
        own = Window.around(prompts.inside)
        offsets = (prompts.outside - (own.low + own.high) / 2) * self.spacing
        reach = np.sqrt(np.square(offsets).sum(axis=1).mean()) / self.spacing
        reach *= 1.15 + 2.4 * np.clip(widest_gap(offsets @ [1, 1j]) - 0.25, 0, 0.5)
        margin = np.maximum(reach - own.size / 2, 0.4 * reach)
        return own.low - margin, own.high + margin

    def _next_bounds(self, found: LogitMap) -> tuple[np.ndarray, np.ndarray, bool]:
        window, extent, shape = found.window, found.extent, found.logits.shape
        step = window.size / shape
        gaps = np.array([extent.low - window.low, window.high - extent.high]) / step
        cut = (gaps < 3.5) & self._open_sides(window, shape)
        radius = math.sqrt(np.count_nonzero(found.logits > 0) / math.pi)
        before, after = (0.55 * radius + 2) * step + 0.6 * cut * extent.size
        return extent.low - before, extent.high + after, bool(cut.any())

    def _lattice(self, low: np.ndarray, high: np.ndarray) -> tuple[Window, tuple[int, ...]]:
        low, high = np.maximum(low, 0), np.minimum(high, self.grey.shape)
        finest = self.spacing.min()
        size = math.sqrt(math.prod(np.maximum(high - low, 1) * self.spacing)) / _SIDE
        step = 2 ** (round(6 * math.log2(max(size / finest, 1))) / 6) * finest / self.spacing
        first = np.floor(low / step)
        shape = np.maximum(np.rint(high / step) - first, 3).astype(int)
        return Window(first * step, (first + shape) * step), tuple(shape.tolist())

    def _open_sides(self, window: Window, shape: tuple[int, ...]) -> np.ndarray:
        """(2, axes): whether the picture goes on before the window, and after it."""
        step = window.size / shape
        return np.array([window.low > step / 2, window.high + step < self.grey.shape])


def _marked(window: Window, shape: tuple[int, ...], pixels: np.ndarray) -> np.ndarray:
    cells = np.floor(window.cells_of(pixels, shape)).astype(int)
    marked = np.zeros(shape, bool)
    marked[tuple(cells[((cells >= 0) & (cells < shape)).all(axis=1)].T)] = True
    return marked


def _averaged(grey: np.ndarray, window: Window, shape: tuple[int, ...]) -> np.ndarray:
    """The picture on a window's cells, through a triangle filter."""
    filters = []
    for low, size, cells, length in zip(window.low, window.size, shape, grey.shape, strict=True):
        centres = (low + (np.arange(cells) + 0.5) * size / cells - 0.5).clip(0, length - 1)
        taps = (1 - abs(np.arange(length) - centres[:, None]) / max(0.75 * size / cells, 1)).clip(0)
        filters.append(taps / taps.sum(axis=1, keepdims=True))
    return filters[0] @ grey @ filters[1].T

"""One class's outline from strokes: a random walker's guess, which networks improve in stages.

Each stage frames the last one's outline anew, with a margin. So the window follows an object that
is larger than its strokes suggest, and closes in on one that is smaller.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vqseg.codebooks.grbf import GRBF
from vqseg.features.morphology import components
from vqseg.kernels.contours import distance_to
from vqseg.kernels.smoothing import gaussian
from vqseg.presets.declarations.ultrasound import OUTLINE_V1_FEATURES
from vqseg.presets.ultrasound import context
from vqseg.presets.ultrasound.window import Window

SIDE = 56  # cells
SURE = 6.0  # log-odds
_DICE_ODDS = 0.2  # Dice is greatest if chances are cut at half of it, about 0.45, and not at 0.5
_MOST_REPEATS = 5
_FAR_LARGER = 0.25  # the logarithm of a ratio of areas
_PLAIN = 2.5  # the difference of two regions' means over the sum of their spreads


@dataclass(frozen=True, eq=False)
class Scene:
    """An image, its voxels' proportions, and the stroke voxels (axes, n) in and out of a class."""

    grey: np.ndarray
    spacing: np.ndarray
    inside: np.ndarray
    outside: np.ndarray

    def window(self, low: np.ndarray, high: np.ndarray) -> Window:
        return Window.around(low, high, self.grey.shape, self.spacing, SIDE)


@dataclass(frozen=True, eq=False)
class Estimate:
    """One object: the log-odds of each cell of a window, and the stroke voxels that it holds.

    ``spill`` is log-odds of a far larger region, if the object's grey plainly goes on into one.
    """

    window: Window
    odds: np.ndarray
    inside: np.ndarray
    spill: np.ndarray | None = None

    @property
    def radius(self) -> float:
        """In cells."""
        return context.radius_of(int(np.count_nonzero(self.odds > 0)), self.odds.ndim)

    def frame(self, scene: Scene) -> Window:
        """A window that leaves the object room to grow."""
        low, high = self._corners
        margin = (0.55 * self.radius + 2) * self.window.step
        before, after = margin + self._cut_sides * 0.6 * (high - low)
        return scene.window(low - before, high + after)

    def is_settled(self, scene: Scene) -> bool:
        """Whether the window suits the object: it neither cuts it nor is far too coarse."""
        return not self._cut_sides.any() and self.frame(scene).step[0] > 0.7 * self.window.step[0]

    @cached_property
    def _corners(self) -> tuple[np.ndarray, np.ndarray]:
        return self.window.box_of(self.odds >= min(self.odds.max(), 0))

    @cached_property
    def _cut_sides(self) -> np.ndarray:
        """(2, axes): the sides at which the object nears the window's end but not the image's."""
        window = self.window
        low, high = self._corners
        gaps = np.array([low - window.origin, window.end - high]) / window.step
        return (gaps < 3.5) & np.transpose(window.open_sides)

    def box(self) -> tuple[np.ndarray, np.ndarray]:
        """The low and high corner of the voxels in which the object has any chance."""
        window = self.window
        low, high = window.box_of(self.odds >= min(self.odds.max(), -3))
        high = np.ceil(high + window.step).clip(1, window.bounds)
        return np.clip(low - window.step, 0, high - 1).astype(int), high.astype(int)

    def on_voxels(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The log-odds in a box of voxels."""
        voxels = Window(low, np.ones(len(low)), tuple((high - low).tolist()), self.window.bounds)
        return voxels.take(self.odds, self.window, -SURE)


Objects = dict[int, list[Estimate]]  # by class


@dataclass(frozen=True, eq=False)
class View:
    """A window as one stage sees it: its grey cells, its strokes and any earlier log-odds."""

    window: Window
    cells: np.ndarray
    inside: np.ndarray
    seeds: context.Seeds
    prior: np.ndarray | None

    @cached_property
    def features(self) -> context.Features:
        return context.describe(self.cells, self.window, self.seeds, self.prior)

    def columns(self) -> np.ndarray:
        """(features, cells)"""
        columns = np.empty((len(self.features), *self.window.shape), np.float32)
        for column, name in zip(columns, OUTLINE_V1_FEATURES, strict=True):
            column[...] = self.features[name]
        return columns.reshape(len(columns), -1)

    def odds(self, network: GRBF) -> np.ndarray:
        chance = network.probabilities(self.columns().T)[1].reshape(self.window.shape)
        return gaussian(context.log_odds(chance), 0.9) + _DICE_ODDS

    def decide(self, network: GRBF) -> list[Estimate]:
        found = self.objects(self.odds(network))
        return [replace(found[0], spill=self._spill())] if len(found) == 1 else found

    def _spill(self) -> np.ndarray | None:
        if self.features["flood's overflow"] < _FAR_LARGER:
            return None
        flood = np.asarray(self.features["flood"])
        within, without = (gaussian(self.cells, 2)[part] for part in (flood > 0.8, flood < 0.2))
        if not (within.size and without.size) or (flood[self.seeds[1]] > 0.5).any():
            return None
        is_plain = abs(within.mean() - without.mean()) > _PLAIN * (within.std() + without.std())
        return context.log_odds(flood) if is_plain else None

    def objects(self, odds: np.ndarray) -> list[Estimate]:
        """The regions that hold object strokes, with their unmarked holes filled."""
        inside, outside = self.seeds
        # A stroke settles its own cells and leans on those next to them.
        floor, ceiling = 3 - 2.5 * distance_to(inside, 4), 2.5 * distance_to(outside, 4) - 3
        odds = np.where(
            inside | (floor > -ceiling), np.maximum(odds, floor), np.minimum(odds, ceiling)
        )
        gaps, count = components(odds <= 0)
        if count > 1 or not gaps.flat[0]:
            is_hole = np.ones(count + 1, bool)
            is_hole[0] = is_hole[gaps[outside | self.window.border(open_only=False)]] = False
            odds[is_hole[gaps]] = 1
        # Regions that all but touch stay one object.
        regions, count = components(odds > -1)
        if count == 1:
            return [Estimate(self.window, odds, self.inside)]
        owners = regions.ravel()[self.window.cells_of(self.inside)]
        rest = np.minimum(odds, -1)
        return [
            Estimate(self.window, np.where(regions == n, odds, rest), self.inside[:, owners == n])
            for n in np.unique(owners)
        ]


def look(scene: Scene, earlier: Estimate | None = None) -> View:
    """The view around an earlier estimate; or at first around the strokes, from the walker's."""
    window = earlier.frame(scene) if earlier else first_window(scene)
    inside = earlier.inside if earlier else scene.inside
    prior = window.take(earlier.odds, earlier.window, -SURE) if earlier else None
    seeds = window.mark(inside), window.mark(scene.outside)
    return View(window, window.view(scene.grey), inside, seeds, prior)


def outline_plane(scene: Scene, stages: Sequence[GRBF]) -> list[Estimate]:
    """The objects that the strokes mark. With no stages, as the walker alone sees them."""
    view = look(scene)
    if not stages:
        return view.objects(np.asarray(view.features["earlier log-odds"]))
    estimates = view.decide(stages[0])
    for network in stages[1:]:
        estimates = [new for old in estimates for new in improved(scene, old, network)]
        # A network only creeps along a long object, so it is given the whole spill to trim.
        for _ in range(_MOST_REPEATS):
            estimates = [new for old in estimates for new in _spilled(scene, old, network)]
    return estimates


def _spilled(scene: Scene, estimate: Estimate, network: GRBF) -> list[Estimate]:
    if estimate.spill is None:
        return [estimate]
    return improved(scene, Estimate(estimate.window, estimate.spill, estimate.inside), network)


def improved(
    scene: Scene, earlier: Estimate, network: GRBF, repeats: int = _MOST_REPEATS
) -> list[Estimate]:
    """What a network makes of an estimate, looking again until each object's window suits it."""
    estimates = []
    for estimate in look(scene, earlier).decide(network):
        if repeats and not estimate.is_settled(scene):
            estimates += improved(scene, estimate, network, repeats - 1)
        else:
            estimates.append(estimate)
    return estimates


def widest_gap(directions: np.ndarray) -> np.ndarray:
    """The largest share of a turn between complex ``directions``, along their last axis."""
    turns = np.sort(np.angle(directions)) / (2 * np.pi)
    return np.diff(turns, append=turns[..., :1] + 1).max(axis=-1)


def first_window(scene: Scene) -> Window:
    """As far from the object's strokes as the other strokes are; further if those leave gaps."""
    low, high = scene.inside.min(axis=1), scene.inside.max(axis=1) + 1
    if not scene.outside.size:
        return scene.window(np.zeros_like(low), np.array(scene.grey.shape))
    centre = (low + high) / 2
    offsets = (scene.outside - centre[:, np.newaxis]) * scene.spacing[:, np.newaxis]
    gap = widest_gap(offsets[0] + 1j * offsets[1])
    reach = np.sqrt((offsets**2).sum(axis=0).mean()) / scene.spacing
    reach *= 1.15 + 2.4 * min(max(gap - 0.25, 0), 0.5)
    margin = np.maximum(reach - (high - low) / 2, 0.4 * reach)
    return scene.window(low - margin, high + margin)

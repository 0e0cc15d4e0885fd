"""Objects in a volume, from strokes on one or more of its slices.

A walker that starts from a thin stroke gets lost in three dimensions. So an object is outlined on
the slice with most strokes, and on the two slices across that one. The walker fills in between
these sections, and the networks, whose features mean the same in a volume, refine the surface.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vqseg import progress
from vqseg.codebooks.grbf import GRBF
from vqseg.kernels.contours import distance_to
from vqseg.kernels.smoothing import gaussian
from vqseg.presets.ultrasound import context
from vqseg.presets.ultrasound.outline import SURE, Estimate, Scene, View, outline_plane
from vqseg.spatial.walker import edge_contrasts, random_walk

_ROUNDS = 4
_CORE = 0.55  # of the greatest depth; deeper cells stand in for strokes


@dataclass(frozen=True, eq=False)
class _Section:
    axis: int
    index: int
    mask: np.ndarray

    def voxels(self, region: np.ndarray) -> np.ndarray:
        return np.insert(np.nonzero(region), self.axis, self.index, axis=0)


def outline(scene: Scene, stages: Sequence[GRBF]) -> list[Estimate]:
    """The objects that the strokes mark, in a plane or in a volume."""
    if scene.grey.ndim == 2:
        return outline_plane(scene, stages)
    estimates, waiting = [], scene.inside
    while waiting.size:
        counts = [np.bincount(places) for places in waiting]
        axis = int(np.argmax([count.max() for count in counts]))
        index = int(counts[axis].argmax())
        first = _sections(replace(scene, inside=waiting), axis, index, stages)[0]
        prior = _between(scene, [first, *_across(scene, first, stages)])
        own = _holds(prior, waiting, -2)
        own |= (waiting[axis] == index) & first.mask[tuple(np.delete(waiting, axis, axis=0))]
        found = _refined(scene, replace(prior, inside=waiting[:, own]), stages)
        estimates.append(found)
        waiting = waiting[:, ~(own | _holds(found, waiting, 0))]
    return estimates


def _holds(estimate: Estimate, voxels: np.ndarray, odds: float) -> np.ndarray:
    cells = estimate.window.cells_of(voxels)
    return (cells >= 0) & (estimate.odds.ravel()[cells] > odds)


def _sections(scene: Scene, axis: int, index: int, stages: Sequence[GRBF]) -> list[_Section]:
    """The objects on one slice, from the strokes on it."""
    grey = scene.grey.take(index, axis)
    inside, outside = (np.delete(v[:, v[axis] == index], axis, 0) for v in (scene.inside, scene.outside))
    sections = []
    for found in outline_plane(Scene(grey, np.delete(scene.spacing, axis), inside, outside), stages):
        mask = found.on_voxels(np.zeros(2, int), np.array(grey.shape)) > 0
        mask[tuple(found.inside)] = True
        sections.append(_Section(axis, index, mask))
    return sections


def _across(scene: Scene, first: _Section, stages: Sequence[GRBF]) -> list[_Section]:
    """The sections through the deepest point of ``first``, with its chords as strokes."""
    depth = distance_to(~np.pad(first.mask, 1), max(first.mask.shape))[1:-1, 1:-1]
    centre = first.voxels(depth == depth.max())[:, 0]
    gap = distance_to(first.mask, max(first.mask.shape))
    inside = first.voxels(depth >= 0.4 * depth.max())
    outside = np.hstack([scene.outside, first.voxels(np.abs(gap / depth.max() - 0.6) < 0.15)])
    chords = replace(scene, inside=inside, outside=outside)
    return [
        section
        for axis in sorted({0, 1, 2} - {first.axis})
        for section in _sections(chords, axis, int(centre[axis]), stages)
    ]


def _between(scene: Scene, sections: Sequence[_Section]) -> Estimate:
    """The walker's surface through ``sections``."""
    inside = np.hstack([section.voxels(section.mask) for section in sections])
    low, high = inside.min(axis=1), inside.max(axis=1) + 1
    margin = 0.3 * np.median((high - low) * scene.spacing) / scene.spacing + 1
    window = scene.window(low - margin, high + margin)
    within = window.mark(inside)
    around = window.mark(np.hstack([scene.outside, *(s.voxels(~s.mask) for s in sections)]))
    contrasts = edge_contrasts(gaussian(context.standardised(window.view(scene.grey)), 1.0))
    chance = random_walk(contrasts, within, around | window.border(open_only=True), 2.0)
    odds = 2 * context.log_odds(gaussian(chance, 1.0), 0.02) + 1
    return Estimate(window, np.where(within, np.maximum(odds, 1), odds), inside)


def _refined(scene: Scene, estimate: Estimate, stages: Sequence[GRBF]) -> Estimate:
    networks = [stages[1]] * (_ROUNDS - 1) + [stages[-1]] if len(stages) > 1 else []
    for network in progress.track(networks, "Refining the surface", len(networks)):
        window = estimate.frame(scene)
        prior = window.take(estimate.odds, estimate.window, -SURE)
        depth, outside = distance_to(prior <= 0, 32), window.mark(scene.outside)
        core = (depth > _CORE * depth.max()) & (distance_to(outside, 4) == 4)
        seeds = window.mark(estimate.inside) | core, outside
        view = View(window, estimate.inside, seeds, context.describe(scene.grey, window, seeds, prior))
        odds = np.max([part.odds for part in view.decide(network)], axis=0)
        estimate = replace(estimate, window=window, odds=odds)
    return estimate

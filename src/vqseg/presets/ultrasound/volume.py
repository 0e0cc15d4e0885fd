"""Objects in a volume, from strokes on one or more of its slices.

A walker that starts from a thin stroke gets lost in three dimensions. So an object is outlined on
the slice with most strokes, and on the two slices across that one. The walker fills in between
these sections, and a network refines that surface on slices across all three axes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vqseg import progress
from vqseg.codebooks.grbf import GRBF
from vqseg.kernels.contours import distance_to
from vqseg.kernels.smoothing import gaussian
from vqseg.presets.ultrasound import context
from vqseg.presets.ultrasound.outline import Estimate, Scene, View, look, outline_plane
from vqseg.presets.ultrasound.touch_ups import touched_up
from vqseg.spatial.walker import edge_contrasts, random_walk

_MOST_ROUNDS = 6
_SETTLED = 0.05  # a change of volume
_SLICE_STEP = 2
_CORE = 0.7  # of the greatest depth; deeper cells stand in for strokes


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
        return touched_up(scene, stages) or outline_plane(scene, stages)
    estimates, waiting = [], scene.inside
    while waiting.size:
        axis, index = fullest_slice(replace(scene, inside=waiting))
        first = _sections(replace(scene, inside=waiting), axis, index, stages)[0]
        prior = _between(scene, [first, *_across(scene, first, stages)])
        own = _holds(prior, waiting, -2)
        own |= (waiting[axis] == index) & first.mask[tuple(np.delete(waiting, axis, axis=0))]
        found = _refined(scene, replace(prior, inside=waiting[:, own]), stages)
        estimates.append(found)
        waiting = waiting[:, ~(own | _holds(found, waiting, 0))]
    return estimates


def fullest_slice(scene: Scene) -> tuple[int, int]:
    """The axis and index of the slice with most object strokes; in a tie, most other strokes."""
    counts = [
        np.bincount(own, minlength=length)
        + np.bincount(others, minlength=length) / (len(others) + 1)
        for own, others, length in zip(scene.inside, scene.outside, scene.grey.shape, strict=True)
    ]
    axis = int(np.argmax([count.max() for count in counts]))
    return axis, int(counts[axis].argmax())


def slice_of(scene: Scene, axis: int, index: int) -> Scene:
    """One slice of a volume, with the strokes on it."""
    strokes = (np.delete(v[:, v[axis] == index], axis, 0) for v in (scene.inside, scene.outside))
    return Scene(scene.grey[slice_index(axis, index)], np.delete(scene.spacing, axis), *strokes)


def _holds(estimate: Estimate, voxels: np.ndarray, odds: float) -> np.ndarray:
    cells = estimate.window.cells_of(voxels)
    return (cells >= 0) & (estimate.odds.ravel()[cells] > odds)


def _sections(scene: Scene, axis: int, index: int, stages: Sequence[GRBF]) -> list[_Section]:
    """The objects on one slice, from the strokes on it."""
    plane, sections = slice_of(scene, axis, index), []
    for found in outline_plane(plane, stages):
        mask = found.on_voxels(np.zeros(2, int), np.array(plane.grey.shape)) > 0
        mask[tuple(found.inside)] = True
        sections.append(_Section(axis, index, mask))
    return sections


def _across(scene: Scene, first: _Section, stages: Sequence[GRBF]) -> list[_Section]:
    """The sections through the deepest point of ``first``, with its chords as strokes."""
    reach = int(context.radius_of(first.mask.sum(), 2)) + 2
    depth = distance_to(~np.pad(first.mask, 1), reach)[1:-1, 1:-1]
    centre = first.voxels(depth == depth.max())[:, 0]
    gap = distance_to(first.mask, reach)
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
    for number in range(_MOST_ROUNDS if stages else 0):
        progress.announce("Refining the surface")
        view = look(scene, estimate)
        parts = view.objects(judge(view, stages[len(stages) // 2]))
        estimate = replace(estimate, window=view.window, odds=np.max([p.odds for p in parts], 0))
        before, after = (np.count_nonzero(np.asarray(o) > 0) for o in (view.prior, estimate.odds))
        if number and abs(after - before) < _SETTLED * before:
            break
    return estimate


def judge(view: View, network: GRBF) -> np.ndarray:
    """A network's log-odds; in a volume, from the slices that cut the earlier surface squarely."""
    if view.cells.ndim == 2:
        return view.odds(network)
    cells, prior = gaussian(view.cells, 0.5), np.asarray(view.prior)
    slopes = np.square(np.gradient(gaussian(prior, 2.5)))
    squareness = (1 - slopes / (slopes.sum(axis=0) + 1e-6)) ** 2
    total, mass = 1e-3 * prior, np.full_like(prior, 1e-3)
    for axis in range(3):
        window = view.window.across(axis)
        for index in range(0, prior.shape[axis], _SLICE_STEP):
            at = slice_index(axis, index)
            depth = distance_to(prior[at] <= 0, 32)
            if depth.max() < 3:
                continue
            inside, outside = (marked[at] for marked in view.seeds)
            core = (depth > _CORE * depth.max()) & (distance_to(outside, 4) == 4)
            section = View(window, cells[at], view.inside, (inside | core, outside), prior[at])
            total[at] += squareness[axis][at] * section.odds(network)
            mass[at] += squareness[axis][at]
    return gaussian(total, 1.0) / gaussian(mass, 1.0)


def slice_index(axis: int, index: int) -> tuple[slice | int, ...]:
    return (*[slice(None)] * axis, index)

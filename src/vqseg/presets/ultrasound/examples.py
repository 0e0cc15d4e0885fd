"""Labelled scans as examples to learn from, and as trials with simulated strokes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vqseg.frames import Stack
from vqseg.kernels.resample import resample
from vqseg.phantoms.strokes import BACKGROUND, OBJECT, Sketcher
from vqseg.presets.contract import Task
from vqseg.presets.ultrasound.volume import slice_index

SMALLEST = 20  # pixels
_FRAMES = 8  # of a loop, at most
_RADIUS = 36  # pixels; larger objects are shrunk, as no window resolves more
_SURROUNDINGS = 6  # radii of image kept around the objects


@dataclass(frozen=True, eq=False)
class Example:
    """A picture from 0 to 1 in square pixels, and the mask of one class's objects in it."""

    grey: np.ndarray
    mask: np.ndarray

    @classmethod
    def cut_from(cls, grey: np.ndarray, mask: np.ndarray, spacing: np.ndarray) -> "Example":
        radius = np.sqrt(mask.sum() * spacing.prod() / np.pi)
        step = max(radius / _RADIUS, spacing.min()) / spacing
        voxels, margin = np.argwhere(mask), _SURROUNDINGS * radius / spacing
        low = np.maximum(voxels.min(axis=0) - margin, 0).astype(int)
        high = np.minimum(voxels.max(axis=0) + margin, mask.shape)
        lattice = low.tolist(), step.tolist(), np.ceil((high - low) / step).astype(int).tolist()
        picture = resample(grey, *lattice)
        picture = (picture - picture.min()) / max(np.ptp(picture), 1e-30)
        return cls(picture.astype(np.float16), resample(mask, *lattice) > 0.5)


def examples_in(task: Task, truth: Stack) -> list[Example]:
    """Each class of a few labelled frames or slices."""
    frames = [frame for frame, labels in enumerate(truth) if labels.any()]
    examples = []
    for frame in frames[:: len(frames) // _FRAMES + 1]:
        grey, labels = task.image.grey(frame), _object_labels(task, truth[frame])
        for value in np.unique(labels[labels != 0]):
            for plane, spacing in _widest_planes(labels == value, task.image.grid.steps):
                examples.append(Example.cut_from(grey[plane], labels[plane] == value, spacing))
    return [example for example in examples if SMALLEST <= example.mask.sum() < example.mask.size]


def rehearsal(task: Task, truth: Stack) -> tuple[np.ndarray, np.ndarray]:
    """A line in each object and arcs around them, on the first labelled frame; and the objects.

    In both, an object's value is its own, or 2 in a mask of one class.
    """
    expected = np.stack([_object_labels(task, labels) for labels in truth])
    values = np.unique(expected[expected != 0]).tolist()
    if len(values) == 1:
        expected, values = OBJECT * (expected != 0).astype(np.uint8), [OBJECT]
    strokes = np.zeros(expected.shape, np.min_scalar_type(max(values, default=0) + 1))
    if values:
        rng = np.random.default_rng(task.seed)
        frame = next(frame for frame, labels in enumerate(expected) if labels.any())
        plane = (frame, *_widest_planes(expected[frame] != 0, task.image.grid.steps)[0][0])
        labels, painted = expected[plane], strokes[plane]
        around = Sketcher(labels != 0).draw(rng, "line", "arcs") == BACKGROUND
        painted[around] = min(set(range(1, len(values) + 2)) - set(values))
        for value in np.unique(labels[labels != 0]):
            painted[Sketcher(labels == value).draw(rng, "line", "none") == OBJECT] = value
    return strokes, expected


def _object_labels(task: Task, labels: np.ndarray) -> np.ndarray:
    """``labels`` with 0 for the background: without a 0, the commonest value at the edges."""
    inside = labels if task.mask is None else labels[task.mask]
    if inside.all():
        edges = np.concatenate([labels.take([0, -1], axis).ravel() for axis in range(labels.ndim)])
        values, counts = np.unique(edges if task.mask is None else inside, return_counts=True)
        labels = labels * (labels != values[counts.argmax()])
    return labels if task.mask is None else labels * task.mask


def _widest_planes(
    mask: np.ndarray, steps: Sequence[float]
) -> list[tuple[tuple[int | slice, ...], np.ndarray]]:
    """The index and spacing of the slice with most of ``mask``, across each axis of a volume."""
    if mask.ndim == 2:
        return [((), np.array(steps))]
    areas = [mask.sum(axis=tuple({0, 1, 2} - {axis})) for axis in range(3)]
    return [
        (slice_index(axis, int(areas[axis].argmax())), np.delete(steps, axis))
        for axis in sorted(range(3), key=lambda axis: -areas[axis].max())
    ]

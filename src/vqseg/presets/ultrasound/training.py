"""Learning the stages from images and masks, with simulated strokes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from vqseg import progress
from vqseg.codebooks.grbf import GRBF, fit_grbf
from vqseg.errors import InputError
from vqseg.frames import Stack
from vqseg.kernels.resample import resample
from vqseg.kernels.smoothing import gaussian
from vqseg.model import Model
from vqseg.phantoms.objects import smooth_noise
from vqseg.phantoms.strokes import BACKGROUND, OBJECT, Sketcher
from vqseg.presets.contract import Task
from vqseg.presets.ultrasound.networks import to_model
from vqseg.presets.ultrasound.outline import Estimate, Scene, View, look

STAGES = 3
PROTOTYPES_PER_CLASS = 24
_EPISODES_PER_EXAMPLE = 10
_CELLS_PER_VIEW = 160
_FRAMES = 8  # of a loop, at most
_SMALLEST = 20  # pixels
_RADIUS = 36  # pixels; larger objects are shrunk, as no window resolves more
_SURROUNDINGS = 6  # radii of image kept around the objects


@dataclass(frozen=True, eq=False)
class Example:
    """A picture in square pixels, and the mask of one class's objects in it."""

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
        return cls(resample(grey, *lattice), resample(mask, *lattice) > 0.5)


@dataclass(eq=False)
class Episode:
    """One simulated attempt at an example, and how far the stages so far have got."""

    scene: Scene
    parts: np.ndarray  # the true objects, numbered
    estimates: Sequence[Estimate | None] = (None,)

    def views(self) -> list[View]:
        return [look(self.scene, estimate) for estimate in self.estimates]

    def truth(self, view: View) -> np.ndarray:
        """Which cells belong to the objects that the view's strokes are in."""
        marked = np.zeros(self.parts.max() + 1, bool)
        marked[self.parts[tuple(view.inside)]] = True
        return view.window.view(marked[self.parts]) > 0.5


def examples_in(task: Task, truth: Stack) -> list[Example]:
    """Each class of a few labelled frames or slices."""
    frames = [frame for frame, labels in enumerate(truth) if labels.any()]
    examples = []
    for frame in frames[:: len(frames) // _FRAMES + 1]:
        grey, labels = task.image.grey(frame), _object_labels(task, truth[frame])
        for value in np.unique(labels[labels != 0]):
            for plane, spacing in _widest_planes(labels == value, task.image.grid.steps):
                examples.append(Example.cut_from(grey[plane], labels[plane] == value, spacing))
    return [example for example in examples if _SMALLEST <= example.mask.sum() < example.mask.size]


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
        ((*[slice(None)] * axis, int(areas[axis].argmax())), np.delete(steps, axis))
        for axis in sorted(range(3), key=lambda axis: -areas[axis].max())
    ]


def learn_model(examples: Sequence[Example], seed: int) -> Model:
    """Fit each stage's network to the mistakes of those before it."""
    if not examples:
        raise InputError(
            f"The labels hold no object of {_SMALLEST} pixels or more. Give masks with 0 for the "
            "background and another value inside each object."
        )
    rng = np.random.default_rng(seed)
    repeats = max(_EPISODES_PER_EXAMPLE, 200 // len(examples))
    episodes = [
        episode
        for example in progress.track(examples, "Simulating strokes", len(examples))
        for episode in simulate(example, repeats, rng)
    ]
    names = list(episodes[0].views()[0].features)
    stages: list[GRBF] = []
    for stage in range(STAGES):
        lessons = []
        for episode in progress.track(episodes, f"Learning stage {stage + 1}", len(episodes)):
            if stages:
                episode.estimates = [e for view in episode.views() for e in view.decide(stages[-1])]
            views = episode.views()
            lessons += [
                lesson(v, episode.truth(v), _CELLS_PER_VIEW // len(views), rng) for v in views
            ]
        samples, targets = map(np.concatenate, zip(*lessons, strict=True))
        stages.append(fit(samples, targets, seed))
    return to_model(stages, names)


def fit(samples: np.ndarray, targets: np.ndarray, seed: int) -> GRBF:
    return fit_grbf(
        samples, targets, prototypes_per_class=PROTOTYPES_PER_CLASS, steps=len(samples) // 200,
        batch=512, learning_rate=0.02, seed=seed,
    )  # fmt: skip


def lesson(
    view: View, truth: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Some cells' features and classes; most are near the earlier outline, where the doubt is."""
    odds = 1 / (4 + np.abs(view.features["distance to outline"].ravel().astype(float)))
    cells = rng.choice(truth.size, count, p=odds / odds.sum())
    return view.columns().T[cells], truth.ravel()[cells].astype(np.intp)


def simulate(example: Example, count: int, rng: np.random.Generator) -> Iterator[Episode]:
    """Attempts with other strokes, grey scales and proportions; some with corrections."""
    sketcher = Sketcher(example.mask)
    parts = ndimage.label(example.mask)[0].astype(np.uint8)
    for _ in range(count):
        grey, spacing = _disguised(example, rng), np.exp(rng.normal(0, 0.13, 2))
        strokes = sketcher.draw(rng)
        for _ in range(rng.choice(3, p=[0.75, 0.17, 0.08])):
            # A shifted, swollen or shrunken outline stands in for an earlier result.
            signed = sketcher.gap - sketcher.depth
            found = np.roll(signed, rng.normal(0, 0.15 * sketcher.radius, 2).astype(int), (0, 1))
            strokes = sketcher.correct(strokes, found < rng.normal(0, 0.1 * sketcher.radius), rng)
        inside, outside = (np.array(np.nonzero(strokes == value)) for value in (OBJECT, BACKGROUND))
        yield Episode(Scene(grey, spacing, inside, outside), parts)


def _disguised(example: Example, rng: np.random.Generator) -> np.ndarray:
    """The picture as another scanner, with other settings, might show a similar object."""
    shape = example.grey.shape
    grey = (example.grey - example.grey.min()) / max(np.ptp(example.grey), 1e-30)
    if rng.random() < 0.5:
        grey *= np.exp(0.2 * smooth_noise(rng, shape, rng.uniform(25, 80)))
    if rng.random() < 0.3:
        grey *= np.exp(rng.normal(0, 0.25) * gaussian(example.mask, rng.uniform(1, 3)))
    if rng.random() < 0.4:
        grey *= np.exp(rng.uniform(0, 0.25) * smooth_noise(rng, shape, rng.uniform(2, 6), 2))
    if rng.random() < 0.3:
        grey = gaussian(grey, rng.uniform(0.5, 2))
    grey = (grey / max(grey.max(), 1e-30)) ** np.float32(np.exp(rng.normal(0, 0.25)))
    return np.rint(255 * (1 - grey if rng.random() < 0.05 else grey)).astype(np.uint8)

"""Segment ultrasound without labels, into regions of one echo level, numbered from the darkest."""

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import LazyStack, collect, spread
from vqseg.core.image import Image
from vqseg.core.model import Model
from vqseg.core.progress import track
from vqseg.imaging.field import imaging_field
from vqseg.imaging.filters import gaussian
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.grey_scale import model_gain
from vqseg.presets.outline.window import Window
from vqseg.presets.ultrasound import MOST_REGIONS, REGION_FEATURES
from vqseg.presets.ultrasound.levels import PART_COST, Fit, Observations, Partition, fit_prototypes
from vqseg.presets.ultrasound.speckle import Display, LevelEstimator, describe_speckle
from vqseg.prototypes.softmax import argmax_labels

_FITTED_FRAMES, _FITTED_CELLS = 8, 60_000
_NEIGHBOURS = {-2: 1 / 3, -1: 2 / 3, 1: 2 / 3, 2: 1 / 3}  # frames away -> weight
_SWITCH_PENALTY = 0.2  # what a cell pays for changing class between frames, in sides of border
_BEAM = 0.8  # cells: how far strong echoes spread into a cell's level
# In a plane and in space, as fitted on phantoms: how uncertain a border is at a contrast of one
# standard deviation, in cells; and how strongly faint, convex regions are kept from shrinking.
_BORDER_BLUR = (2.0, 1.0)
_INFLATION = (0.72, 0.56)


def segment_regions(task: Task) -> Outcome:
    """Fit prototypes, or take those of ``task.model``, and label the mask or the imaging field."""
    image, model = task.image, task.model
    if (task.classes or 0) > MOST_REGIONS:
        raise InputError(f"Asked for {task.classes} classes; expected at most {MOST_REGIONS}.")
    if model is not None and task.classes not in (None, len(model.classes)):
        raise InputError(
            f"Asked for {task.classes} classes, but the model has {len(model.classes)}. "
            "Leave the number out."
        )
    if model is None and task.classes:
        task.require_distinct_values(task.classes, image.stack)
    inside = np.ones(image.grid.shape, bool) if task.has_mask else imaging_field(image)
    if task.mask is not None:
        inside = np.ascontiguousarray(inside & task.mask)
    gain = 1.0 if model is None else _estimate_gain(model, image, inside)
    echoes = _LevelFrames(image, inside, None if model is None else _display_of(model, gain))
    display, sample = echoes.estimator.display, echoes.sample()
    notes: tuple[str, ...] = ()
    if model is None:
        fit = fit_prototypes(sample, task.classes, echoes.most_classes)
        model = _make_model(display, fit)
        if not fit.is_significant:
            notes = (
                f"The image does not clearly show {task.classes} classes: some may be empty or "
                "due to chance. Leave the number out to have it chosen.",
            )
    sample = sample._replace(penalty_scale=float(model.settings["caution"]))
    levels = display.level(display.power(gain * model.prototypes[:, 0]))
    cells = collect(_partition_frames(echoes, sample, levels), image.frames)

    def probabilities_at(frame: int) -> np.ndarray:
        fractions, pixels = cells[frame].astype(np.float32), Window.whole(inside.shape)
        covered = Window(pixels.low, np.multiply(fractions.shape[1:], echoes.estimator.cell))
        return np.array([pixels.take(fraction, covered, inside.shape) for fraction in fractions])

    def probabilities() -> LazyStack:
        return LazyStack(image.frames, lambda frame: probabilities_at(frame) * inside)

    labels = LazyStack(
        image.frames, lambda frame: argmax_labels(probabilities_at(frame), model.classes) * inside
    )
    return Outcome(labels, model.classes, model, {"probabilities": probabilities}, notes)


class _LevelFrames:
    """The cells' levels in each frame, averaged with nearby frames wherever nothing has moved."""

    def __init__(self, image: Image, inside: np.ndarray, display: Display | None) -> None:
        self.frames = image.frames
        some = spread(self.frames, 3)
        grey = np.ascontiguousarray(image.grey(some[0]))
        if len(some) > 1:  # a loop may begin or end with blank frames
            grey = np.ascontiguousarray(max(map(image.grey, some), key=lambda g: g[inside].std()))
        speckle = describe_speckle(grey, inside)
        speckle = speckle._replace(display=display or speckle.display)
        self.estimator = estimator = LevelEstimator(grey, inside, image.grid.steps, speckle)
        # Anatomy shows every level, so no number is right for it: four are easy to read.
        self.most_classes = 8 if speckle.is_uniform else 4
        self._own = lru_cache(len(_NEIGHBOURS) + 1)(
            lambda frame: estimator.levels(image.grey(frame))
        )

    def __getitem__(self, frame: int) -> np.ndarray:
        nearby = {k: self._own(frame + k) for k in range(-2, 3) if 0 <= frame + k < self.frames}
        own = nearby.pop(0)
        # Four standard deviations of the smoothed difference between frames that show the same.
        tolerance = 16 * 2 * self.estimator.variance / (4 * np.pi * 1.5**2) ** (own.ndim / 2)
        change, total = np.zeros_like(own), np.ones_like(own)
        for offset, levels in nearby.items():
            motion = np.square(gaussian(levels - own, 1.5)) / np.float32(tolerance)
            weight = _NEIGHBOURS[offset] / (1 + motion * motion)
            change += weight * (levels - own)
            total += weight
        return own + change / total

    def sample(self) -> Observations:
        """Sample frames from all through the cine loop."""
        estimator = self.estimator
        count = np.clip(_FITTED_CELLS // estimator.weights.size, 2, _FITTED_FRAMES)
        levels = np.array([self[frame] for frame in spread(self.frames, count)])
        variance = estimator.noise(levels) if self.frames > 1 else estimator.variance
        return Observations(levels, estimator.weights, variance, estimator.steps)


def _partition_frames(
    echoes: _LevelFrames, sample: Observations, levels: np.ndarray
) -> Iterator[np.ndarray]:
    """Compute each frame's posteriors on the cells, starting from the frame before."""
    if len(levels) == 1:
        yield from itertools.repeat(np.ones((1, *sample.weights.shape), np.float32), echoes.frames)
        return
    # A faint border jumps when the levels move a little, so several are averaged.
    faintest = sample.contrasts(levels).min()
    shifts = np.array([-0.2, 0, 0.2] if faintest < 1 else [0]) * faintest * sample.variance**0.5
    shape, penalties = (len(levels), 1, *sample.weights.shape), sample.penalties(levels)
    partitions = [Partition(shape, sample.steps) for _ in shifts]
    is_speckle = echoes.estimator.display.kind != "processed"
    for frame in track(range(echoes.frames), "Finding regions", echoes.frames):
        cells = sample._replace(levels=echoes[frame][None])
        for shift, partition in zip(shifts, partitions, strict=True):
            costs = cells.costs(levels + shift)
            costs -= np.float32(_SWITCH_PENALTY * penalties.min()) * partition.fractions
            partition.improve(costs, penalties, 30 if frame else 200)
            costs = partition.forbid_specks(costs, penalties, PART_COST)
            partition.improve(costs, penalties, 20 if frame else 60)
        fractions = np.mean([partition.fractions[:, 0] for partition in partitions], axis=0)
        yield _correct_borders(fractions, sample, levels, is_speckle)


def _correct_borders(
    fractions: np.ndarray, sample: Observations, levels: np.ndarray, is_speckle: bool
) -> np.ndarray:
    """Undo two biases of the borders, and blur each by as much as is unknown about it."""
    posteriors = fractions.copy()
    if is_speckle:
        # The beam spreads strong echoes over weak ones. Dividing by amplitude takes that back.
        for label, level in enumerate(np.minimum(levels - levels.min(), 20).tolist()):
            blurred = gaussian(fractions[label], sample.widths(_BEAM))
            posteriors[label] = blurred * math.exp(-level / 2)
        posteriors /= posteriors.sum(axis=0)
    # The penalty on borders and the blur both shrink a convex region. Dividing by the class's share
    # of a wider neighbourhood makes up for that, and leaves straight borders where they are.
    for label, contrast in enumerate(sample.contrasts(levels).tolist()):
        blur = min(max(sample.interpolate(*_BORDER_BLUR) / contrast, 0.5), 5)
        inflation = float(np.interp(contrast, (0.8, 1.8), (sample.interpolate(*_INFLATION), 0.5)))
        near, wide = (gaussian(posteriors[label], sample.widths(k * blur)) for k in (1, 5))
        posteriors[label] = near / (wide + 0.05) ** inflation + 1e-9
    return posteriors / posteriors.sum(axis=0)


def _make_model(display: Display, fit: Fit) -> Model:
    classes = tuple(range(1, len(fit.prototypes) + 1))
    arrays = {
        "prototypes": display.grey(fit.prototypes)[:, None],
        "prototype_classes": np.array(classes),
    }
    settings = {"display": display._asdict(), "caution": fit.penalty_scale}
    return Model(
        "ultrasound", classes, 1, arrays, settings, kind="regions", features=REGION_FEATURES
    )


def _display_of(model: Model, gain: float) -> Display:
    stored = model.settings["display"]
    return Display(stored["kind"], gain * stored["offset"], gain * stored["gain"])


def _estimate_gain(model: Model, image: Image, inside: np.ndarray) -> float:
    some = [image.grey(frame) for frame in spread(image.frames, 3)]
    greys, power = model.prototypes[:, 0], _display_of(model, 1.0).power
    return model_gain(some, inside, greys, power, image.name, is_quantizer=True)

"""Learn a codebook of windows, with labels or without."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import Stack, lazy_stack, spread
from vqseg.core.model import Model
from vqseg.imaging.filters import clip_spikes
from vqseg.presets.contract import Task
from vqseg.presets.l2lvq import MOST_CLASSES, feature_names
from vqseg.presets.supervised import Examples, sample_voxels
from vqseg.prototypes import lloyd
from vqseg.prototypes.lvq import Learner, border_width, fit_lvq1
from vqseg.prototypes.windows import window_shape, windows_at

PROTOTYPES_PER_CLASS = 2
_WINDOWS = 16_384  # to learn from
_FRAMES = 16  # of a cine loop, to draw them from

Shape = tuple[int, ...]  # a window's: channels, then space
Sample = tuple[Examples, Shape]


def prepare_frames(task: Task) -> Stack:
    """Give non-negative channels. Outside the mask, each voxel repeats the nearest one inside."""
    image, nearest_inside = task.image, None
    if task.mask is not None and not task.mask.all():
        from scipy.ndimage import distance_transform_edt

        find = partial(distance_transform_edt, return_distances=False, return_indices=True)
        nearest_inside = (slice(None), *task.cached("nearest_inside", partial(find, ~task.mask)))

    def frame_at(index: int) -> np.ndarray:
        frame = image.grey(index)[np.newaxis] if image.colour else image.stack[index]
        if nearest_inside:
            frame = frame[nearest_inside]
        if frame.dtype.kind in "if" and (least := frame.min()) < 0:
            raise InputError(
                f"{image.name} has negative values (down to {least:g}), and the L2 mean squares "
                "them. Give magnitudes, or use the preset 'multispectral'."
            )
        return frame

    return lazy_stack(image.frames, frame_at)


def choose_frames(frames: Stack) -> list[int]:
    """Choose frames to learn from, spread through a cine loop."""
    return spread(len(frames), _FRAMES)


def sample_windows(task: Task, frames: Stack) -> tuple[np.ndarray, Shape]:
    """Draw windows from anywhere in the mask, a row each."""
    rng, window = np.random.default_rng(task.seed), window_shape(task.image.grid)
    inside = np.ones(task.image.grid.shape, bool) if task.mask is None else task.mask
    voxels, chosen, rows = np.flatnonzero(inside), choose_frames(frames), []
    for index in chosen:
        centres = lloyd.subsample(voxels, None, _WINDOWS // len(chosen), rng)[0]
        rows.append(windows_at(frames[index], centres, window))
    return np.concatenate(rows), (len(frames[0]), *window)


def sample_labelled_windows(task: Task, frames: Stack, labels: Mapping[int, np.ndarray]) -> Sample:
    """Draw about equally many windows of each class, from each frame that has ``labels``."""
    rng, window = np.random.default_rng(task.seed), window_shape(task.image.grid)
    per_class, parts = max(_WINDOWS // (2 * len(labels)), 16), []
    for index, frame in labels.items():
        values = frame.ravel()
        centres, weights = sample_voxels(values, 0, per_class, rng)
        rows = windows_at(frames[index], centres, window)
        parts.append(Examples(rows, values[centres], weights).by_class())
    return Examples.joined(parts), (len(frames[0]), *window)


def fit_unsupervised(windows: np.ndarray, shape: Shape, count: int, task: Task) -> Model:
    """Fit ``count`` prototypes, each a class, numbered from the darkest."""
    peak = _clip_and_find_peak(windows, task.image.name)
    windows = windows / peak
    powers, rng = np.square(windows), np.random.default_rng(task.seed)

    # Start from flat windows of rising brightness. Random ones settle on patterns of speckle.
    levels = lloyd.quantise(powers.mean(axis=1, keepdims=True), count, None, rng)
    learner = Learner(np.resize(levels, (count, 1)) * np.ones(powers.shape[1]))
    learner.counts = np.full(count, 64.0)
    learner.learn(windows, rng.permutation(len(windows)))
    squares = lloyd.refine(powers, learner.weights, tolerance=1e-4)[0]
    darkest_first = np.argsort(squares.mean(axis=1), kind="stable")
    return _build_model(squares[darkest_first], np.arange(1, count + 1), windows, peak, shape)


def fit_supervised(examples: Examples, shape: Shape, seed: int) -> Model:
    """Fit prototypes by LVQ1, with every class presented equally often."""
    classes, targets = examples.classes(MOST_CLASSES)
    peak = _clip_and_find_peak(examples.features, "The labelled region")
    windows = examples.features / peak
    squares, indices = fit_lvq1(
        windows, targets, np.random.default_rng(seed),
        prototypes_per_class=PROTOTYPES_PER_CLASS, sample_weights=1 / np.bincount(targets)[targets],
    )  # fmt: skip
    return _build_model(squares, classes[indices], windows, peak, shape)


def _build_model(
    squares: np.ndarray, values: np.ndarray, windows: np.ndarray, peak: float, shape: Shape
) -> Model:
    width = border_width(np.square(windows[:: len(windows) // 2048 + 1]), squares, values)
    return Model(
        preset="l2lvq",
        kind="windows",
        features=feature_names(shape),
        classes=tuple(np.unique(values).tolist()),
        channels=shape[0],
        arrays={
            "prototypes": np.sqrt(squares) * peak,
            "prototype_classes": values.astype(np.min_scalar_type(values.max())),
        },
        settings={"window": list(shape), "width": width * peak**2},
    )


def _clip_and_find_peak(windows: np.ndarray, name: str) -> float:
    """Clip outliers in place, and return the brightest value that remains."""
    clip_spikes(windows)
    if not windows.any():
        raise InputError(f"{name} is 0 almost everywhere. Give a mask of the part to segment.")
    return float(windows.max())

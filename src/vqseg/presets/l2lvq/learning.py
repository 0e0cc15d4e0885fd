"""Learn a codebook of windows, with labels or without."""

import numpy as np

from vqseg.codebooks import lloyd
from vqseg.codebooks.lvq import Learner, border_width, fit_lvq1
from vqseg.errors import InputError
from vqseg.features.spikes import clip_spikes
from vqseg.model import Model
from vqseg.presets.contract import Task
from vqseg.presets.declarations.l2lvq import MOST_CLASSES, feature_names
from vqseg.presets.l2lvq.windows import Shape
from vqseg.presets.supervised import Examples

PROTOTYPES_PER_CLASS = 2


def unsupervised(windows: np.ndarray, shape: Shape, count: int, task: Task) -> Model:
    """``count`` prototypes, each a class, numbered from the darkest."""
    peak = _peak(windows, task.image.name)
    windows = windows / peak
    powers, rng = np.square(windows), np.random.default_rng(task.seed)

    # Start from flat windows of rising brightness. Random ones settle on patterns of speckle.
    levels = lloyd.quantise(powers.mean(axis=1, keepdims=True), count, None, rng)
    learner = Learner(np.resize(levels, (count, 1)) * np.ones(powers.shape[1]))
    learner.counts = np.full(count, 64.0)
    learner.learn(windows, rng.permutation(len(windows)))
    squares = lloyd.refine(powers, learner.weights, tolerance=1e-4)[0]
    darkest_first = np.argsort(squares.mean(axis=1), kind="stable")
    return _model(squares[darkest_first], np.arange(1, count + 1), windows, peak, shape)


def lvq1(examples: Examples, shape: Shape, seed: int) -> Model:
    """Reward and punish, with every class presented equally often."""
    classes, targets = examples.classes(MOST_CLASSES)
    peak = _peak(examples.features, "The labelled region")
    windows = examples.features / peak
    squares, indices = fit_lvq1(
        windows, targets, np.random.default_rng(seed),
        prototypes_per_class=PROTOTYPES_PER_CLASS, sample_weights=1 / np.bincount(targets)[targets],
    )  # fmt: skip
    return _model(squares, classes[indices], windows, peak, shape)


def _model(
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


def _peak(windows: np.ndarray, name: str) -> float:
    """The brightest value, once spikes are clipped in place."""
    clip_spikes(windows)
    if not windows.any():
        raise InputError(f"{name} is 0 almost everywhere. Give a mask of the part to segment.")
    return float(windows.max())

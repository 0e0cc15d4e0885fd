"""The L2 LVQ paper as written: learn on random 7×7 windows, then recall at every pixel."""

from collections.abc import Iterable, Sequence

import numpy as np

from vqseg import progress
from vqseg.codebooks import lloyd
from vqseg.codebooks.lvq import Learner, border_width, fit_lvq1
from vqseg.errors import InputError
from vqseg.features.windows import window_shape, windows_at
from vqseg.frames import LazyStack, Stack, collect
from vqseg.kernels.windows import recall, window_scores
from vqseg.model import Model
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.declarations.l2lvq import MOST_CLASSES as MOST_PAINTED_CLASSES
from vqseg.presets.declarations.l2lvq import feature_names

MOST_CLASSES = 8
PROTOTYPES_PER_CLASS = 2
_WINDOWS = 16_384  # to learn from
_FRAMES = 16  # of a loop, to draw them from

Examples = tuple[np.ndarray, np.ndarray, tuple[int, ...]]  # windows, their labels, a window's shape


def segment(task: Task) -> Outcome:
    frames = _frames(task)
    model = task.model or (_fit_strokes(task, frames) if task.scribbles else _fit(task, frames))
    shape = tuple(model.settings["window"])
    first = frames[0]
    if (len(first), first.ndim - 1) != (shape[0], len(shape) - 1):
        raise InputError(
            f"{task.image.name} is {first.ndim - 1}-D with {len(first)} channel(s), but the model "
            f"is for {len(shape) - 1}-D images with {shape[0]}."
        )
    scale = 1 / float(model.prototypes.max())  # keeps fourth powers within float32
    squares = np.square(model.prototypes * scale).reshape(-1, *shape)
    values = model.prototype_classes.reshape(len(squares))

    def probabilities(frame: int) -> np.ndarray:
        scores = window_scores(frames[frame], squares, scale)
        best = np.stack([scores[values == value].max(axis=0) for value in model.classes])
        odds = np.exp((best - best.max(axis=0)) / (model.settings["width"] * scale**2) ** 2)
        return odds / odds.sum(axis=0)

    loop = [first] if len(frames) == 1 else progress.track(frames, "Labelling frames", len(frames))
    labels = collect((recall(frame, squares, scale, values) for frame in loop), len(frames))
    maps = {"probabilities": lambda: LazyStack(len(frames), probabilities)}
    return Outcome(labels, model.classes, model, maps)


def sample(task: Task, truth: Stack) -> Examples:
    chosen = _spread(len(truth))
    labelled = ((index, task.training_labels(truth[index])) for index in chosen)
    return _examples(task, _frames(task), labelled, _WINDOWS // (2 * len(chosen)))


def learn(samples: Sequence[Examples], seed: int) -> Model:
    if len(shapes := {shape for _, _, shape in samples}) > 1:
        raise InputError(
            f"The scans give windows of the shapes {sorted(shapes)} (channels first); expected "
            "one. Train on scans with the same channels and proportions."
        )
    windows, labels = (np.concatenate([part[k] for part in samples]) for k in (0, 1))
    classes, targets, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if not 2 <= len(classes) <= MOST_PAINTED_CLASSES:
        raise InputError(
            f"The labels hold {len(classes)} class(es); expected 2 to {MOST_PAINTED_CLASSES}."
        )
    peak = _peak(windows, "The labelled region")
    windows /= peak
    squares, indices = fit_lvq1(
        windows, targets, np.random.default_rng(seed),
        prototypes_per_class=PROTOTYPES_PER_CLASS, sample_weights=1 / counts[targets],
    )  # fmt: skip
    return _model(squares, classes[indices], windows, peak, shapes.pop())


def _fit_strokes(task: Task, frames: Stack) -> Model:
    task.require_two_scribbled_classes()
    each = max(_WINDOWS // (2 * len(task.scribbles)), 16)
    return learn([_examples(task, frames, task.scribbles.items(), each)], task.seed)


def _fit(task: Task, frames: Stack) -> Model:
    count = task.classes or 2
    if not 2 <= count <= MOST_CLASSES:
        raise InputError(
            f"Asked for {count} classes; the preset 'l2lvq' finds 2 to {MOST_CLASSES}."
        )
    chosen = _spread(len(frames))
    task.require_distinct_values(count, (frames[index] for index in chosen))
    inside = np.ones(task.image.grid.shape, bool) if task.mask is None else task.mask
    everywhere = ((index, inside) for index in chosen)
    windows, _, shape = _examples(task, frames, everywhere, _WINDOWS // len(chosen))
    peak = _peak(windows, task.image.name)
    windows /= peak
    powers, rng = np.square(windows), np.random.default_rng(task.seed)

    # Start from flat windows of rising brightness. Random ones settle on patterns of speckle.
    levels = lloyd.quantise(powers.mean(axis=1, keepdims=True), count, None, rng)
    learner = Learner(np.resize(levels, (count, 1)) * np.ones(powers.shape[1]))
    learner.counts = np.full(count, 64.0)
    learner.learn(windows, rng.permutation(len(windows)))
    squares = lloyd.refine(powers, learner.weights, tolerance=1e-4)[0]
    darkest_first = np.argsort(squares.mean(axis=1), kind="stable")
    return _model(squares[darkest_first], np.arange(1, count + 1), windows, peak, shape)


def _model(
    squares: np.ndarray,
    values: np.ndarray,
    windows: np.ndarray,
    peak: float,
    shape: tuple[int, ...],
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


def _examples(
    task: Task, frames: Stack, labelled: Iterable[tuple[int, np.ndarray]], each: int
) -> Examples:
    """At most ``each`` random windows from each class of each labelled frame."""
    rng = np.random.default_rng(task.seed)
    window = window_shape(task.image.grid)
    windows, values = [], []
    for index, labels in labelled:
        marked = np.flatnonzero(labels)
        own = labels.ravel()[marked]
        parts = [lloyd.subsample(marked[own == v], None, each, rng)[0] for v in np.unique(own)]
        chosen = np.concatenate([marked[:0], *parts])
        windows.append(windows_at(frames[index], chosen, window))
        values.append(labels.ravel()[chosen])
    return np.concatenate(windows), np.concatenate(values), (len(frames[0]), *window)


def _peak(windows: np.ndarray, name: str) -> float:
    if not windows.any():
        raise InputError(f"{name} is 0 almost everywhere. Give a mask of the part to segment.")
    return float(windows.max())


def _spread(frames: int) -> list[int]:
    return np.unique(np.linspace(0, frames - 1, _FRAMES).round().astype(int)).tolist()


def _frames(task: Task) -> Stack:
    """Non-negative channels. Outside the mask, each voxel repeats the nearest one inside."""
    image, nearest_inside = task.image, None
    if task.mask is not None and not task.mask.all():
        if "nearest_inside" not in task.cache:
            from scipy.ndimage import distance_transform_edt

            task.cache["nearest_inside"] = distance_transform_edt(
                ~task.mask, return_distances=False, return_indices=True
            )
        nearest_inside = (slice(None), *task.cache["nearest_inside"])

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

    return frame_at(0)[np.newaxis] if image.frames == 1 else LazyStack(image.frames, frame_at)

"""The L2 LVQ paper as written: learn on random 7×7 windows, then recall at every pixel."""

from collections.abc import Sequence

import numpy as np

from vqseg.core import progress
from vqseg.core.errors import InputError
from vqseg.core.frames import LazyStack, Stack, collect, spread
from vqseg.core.model import Model
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.grey_scale import model_gain
from vqseg.presets.l2lvq import learning
from vqseg.presets.supervised import Examples
from vqseg.prototypes.kernels.windows import recall, window_scores

MOST_FOUND_CLASSES = 8


def segment(task: Task) -> Outcome:
    """Label every pixel with the given model, or with one fitted to this image."""
    frames = learning.prepare_frames(task)
    if task.model:
        model = task.model
    elif task.scribbles:
        task.require_two_scribbled_classes()
        model = learn([learning.sample_labelled_windows(task, frames, task.scribbles)], task.seed)
    else:
        count = task.classes or 2
        if not 2 <= count <= MOST_FOUND_CLASSES:
            raise InputError(
                f"Asked for {count} classes; the preset 'l2lvq' finds 2 to {MOST_FOUND_CLASSES}."
            )
        task.require_distinct_values(count, (frames[i] for i in learning.choose_frames(frames)))
        model = learning.fit_unsupervised(*learning.sample_windows(task, frames), count, task)
    return _label_frames(task, frames, model)


def sample(task: Task, truth: Stack) -> learning.Sample:
    labels = {index: task.training_labels(truth[index]) for index in learning.choose_frames(truth)}
    return learning.sample_labelled_windows(task, learning.prepare_frames(task), labels)


def learn(samples: Sequence[learning.Sample], seed: int) -> Model:
    if len(shapes := {shape for _, shape in samples}) > 1:
        raise InputError(
            f"The scans give windows of the shapes {sorted(shapes)} (channels first); expected "
            "one. Train on scans with the same channels and proportions."
        )
    examples = Examples.joined([part for part, _ in samples])
    return learning.fit_supervised(examples, shapes.pop(), seed)


def _label_frames(task: Task, frames: Stack, model: Model) -> Outcome:
    """Give each pixel the class of the prototype that is nearest to its window."""
    shape = tuple(model.settings["window"])
    first = frames[0]
    if (len(first), first.ndim - 1) != (shape[0], len(shape) - 1):
        raise InputError(
            f"{task.image.name} is {first.ndim - 1}-D with {len(first)} channel(s), but the model "
            f"is for {len(shape) - 1}-D images with {shape[0]}."
        )
    peak = float(model.prototypes.max())  # dividing by it keeps fourth powers within float32
    squares = np.square(model.prototypes / peak).reshape(-1, *shape)
    scale = 1 / (peak * (_estimate_gain(task, frames, model) if task.model else 1))
    values = model.prototype_classes.reshape(len(squares))

    def probabilities(frame: int) -> np.ndarray:
        scores = window_scores(frames[frame], squares, scale)
        best = np.stack([scores[values == value].max(axis=0) for value in model.classes])
        activations = np.exp((best - best.max(axis=0)) / (model.settings["width"] / peak**2) ** 2)
        return activations / activations.sum(axis=0)

    tracked = (
        [first] if len(frames) == 1 else progress.track(frames, "Labelling frames", len(frames))
    )
    labels = collect((recall(frame, squares, scale, values) for frame in tracked), len(frames))
    maps = {"probabilities": lambda: LazyStack(len(frames), probabilities)}
    return Outcome(labels, model.classes, model, maps)


def _estimate_gain(task: Task, frames: Stack, model: Model) -> float:
    """Relate the scan's grey scale to the model's, by each class's L2 mean in the first channel."""
    squares = np.square(model.prototypes.reshape(len(model.prototypes), model.channels, -1)[:, 0])
    members = np.equal.outer(model.classes, model.prototype_classes)
    greys = np.sqrt(members @ squares.mean(axis=1) / members.sum(axis=1))
    some = [frames[index][0] for index in spread(len(frames), 3)]
    peak = float(model.prototypes.max())
    return model_gain(some, task.mask, greys, lambda grey: np.square(grey / peak), task.image.name)

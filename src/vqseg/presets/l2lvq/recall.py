"""Label every pixel by the prototype that is nearest to its window."""

import numpy as np

from vqseg import progress
from vqseg.errors import InputError
from vqseg.features.grey_scale import model_gain
from vqseg.frames import LazyStack, Stack, collect, spread
from vqseg.kernels.windows import recall, window_scores
from vqseg.model import Model
from vqseg.presets.contract import Outcome, Task


def label_frames(task: Task, frames: Stack, model: Model) -> Outcome:
    shape = tuple(model.settings["window"])
    first = frames[0]
    if (len(first), first.ndim - 1) != (shape[0], len(shape) - 1):
        raise InputError(
            f"{task.image.name} is {first.ndim - 1}-D with {len(first)} channel(s), but the model "
            f"is for {len(shape) - 1}-D images with {shape[0]}."
        )
    peak = float(model.prototypes.max())  # dividing by it keeps fourth powers within float32
    squares = np.square(model.prototypes / peak).reshape(-1, *shape)
    scale = 1 / (peak * (_gain(task, frames, model) if task.model else 1))
    values = model.prototype_classes.reshape(len(squares))

    def probabilities(frame: int) -> np.ndarray:
        scores = window_scores(frames[frame], squares, scale)
        best = np.stack([scores[values == value].max(axis=0) for value in model.classes])
        odds = np.exp((best - best.max(axis=0)) / (model.settings["width"] / peak**2) ** 2)
        return odds / odds.sum(axis=0)

    loop = [first] if len(frames) == 1 else progress.track(frames, "Labelling frames", len(frames))
    labels = collect((recall(frame, squares, scale, values) for frame in loop), len(frames))
    maps = {"probabilities": lambda: LazyStack(len(frames), probabilities)}
    return Outcome(labels, model.classes, model, maps)


def _gain(task: Task, frames: Stack, model: Model) -> float:
    """By the first channel, and each class's L2 mean in it."""
    squares = np.square(model.prototypes.reshape(len(model.prototypes), model.channels, -1)[:, 0])
    members = np.equal.outer(model.classes, model.prototype_classes)
    greys = np.sqrt(members @ squares.mean(axis=1) / members.sum(axis=1))
    some = [frames[index][0] for index in spread(len(frames), 3)]
    peak = float(model.prototypes.max())
    return model_gain(some, task.mask, greys, lambda grey: np.square(grey / peak), task.image.name)

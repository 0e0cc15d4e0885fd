"""Label every pixel by the prototype that is nearest to its window."""

import numpy as np

from vqseg import progress
from vqseg.errors import InputError
from vqseg.frames import LazyStack, Stack, collect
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

"""The L2 LVQ paper as written: learn on random 7×7 windows, then recall at every pixel."""

from collections.abc import Sequence

from vqseg.errors import InputError
from vqseg.frames import Stack
from vqseg.model import Model
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.l2lvq import learning, windows
from vqseg.presets.l2lvq.recall import label_frames
from vqseg.presets.supervised import Examples

MOST_FOUND_CLASSES = 8


def segment(task: Task) -> Outcome:
    frames = windows.frames_of(task)
    if task.model:
        model = task.model
    elif task.scribbles:
        task.require_two_scribbled_classes()
        model = learn([windows.labelled(task, frames, task.scribbles)], task.seed)
    else:
        count = task.classes or 2
        if not 2 <= count <= MOST_FOUND_CLASSES:
            raise InputError(
                f"Asked for {count} classes; the preset 'l2lvq' finds 2 to {MOST_FOUND_CLASSES}."
            )
        task.require_distinct_values(count, (frames[i] for i in windows.some_frames(frames)))
        model = learning.unsupervised(*windows.unlabelled(task, frames), count, task)
    return label_frames(task, frames, model)


def sample(task: Task, truth: Stack) -> windows.Sample:
    labels = {index: task.training_labels(truth[index]) for index in windows.some_frames(truth)}
    return windows.labelled(task, windows.frames_of(task), labels)


def learn(samples: Sequence[windows.Sample], seed: int) -> Model:
    if len(shapes := {shape for _, shape in samples}) > 1:
        raise InputError(
            f"The scans give windows of the shapes {sorted(shapes)} (channels first); expected "
            "one. Train on scans with the same channels and proportions."
        )
    return learning.lvq1(Examples.joined([part for part, _ in samples]), shapes.pop(), seed)

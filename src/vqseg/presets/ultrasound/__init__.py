"""The preset for B-mode and envelope images: objects from strokes, or else regions of speckle.

Each job is imported when it is asked for, as a run needs only one.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from vqseg.errors import InputError
from vqseg.frames import Stack
from vqseg.model import Model
from vqseg.presets.contract import Outcome, Task
from vqseg.presets.ultrasound.networks import outlines_objects

if TYPE_CHECKING:
    from vqseg.presets.ultrasound.examples import Example


def segment(task: Task) -> Outcome:
    if task.scribbles:
        from vqseg.presets.ultrasound.strokes import segment_strokes

        return segment_strokes(task)
    if task.model is not None and outlines_objects(task.model):
        raise InputError(
            "The model outlines objects from strokes, but none were given. Give scribbles; or "
            "leave the model out, to find regions of different echogenicity."
        )
    from vqseg.presets.ultrasound.regions import segment_regions

    return segment_regions(task)


def sample(task: Task, truth: Stack) -> list["Example"]:
    from vqseg.presets.ultrasound.examples import examples_in

    return examples_in(task, truth)


def learn(samples: Sequence[list["Example"]], seed: int) -> Model:
    from vqseg.presets.ultrasound.training import learn_model

    return learn_model([example for examples in samples for example in examples], seed)


def rehearse(task: Task, truth: Stack) -> tuple[np.ndarray, np.ndarray]:
    """Simulated strokes for a labelled scan, and the labels that they should give."""
    from vqseg.presets.ultrasound.examples import rehearsal

    return rehearsal(task, truth)

"""The preset for B-mode and envelope images.

With a prompt or a trained model it is the preset "outline", kept off the screen's blank border.
With neither it finds regions of one echo level.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.frames import map_frames
from vqseg.core.image import Image, luma
from vqseg.imaging.field import imaging_field
from vqseg.presets.contract import Learned, Outcome, Task, TrainingOptions
from vqseg.presets.outline import TRAINED_KINDS
from vqseg.presets.outline import preset as outline
from vqseg.presets.outline.segmenter import shipped_model

sample = outline.sample


def segment(task: Task) -> Outcome:
    kind = task.model.kind if task.model else None
    if kind in TRAINED_KINDS or (task.prompts and kind != "regions"):
        model = task.model or shipped_model("ultrasound")
        image = _without_colour(task.image)
        return outline.segment(replace(task, image=image, model=model, find_field=imaging_field))
    if task.prompts:
        raise InputError(
            "The model finds regions of speckle and cannot use strokes or a box. Leave out either, "
            "or give a model from 'vqseg train --preset ultrasound'."
        )
    if kind not in (None, "regions"):
        raise InputError(
            "The model outlines objects from strokes, but none were given. Give scribbles or a "
            "box; or leave the model out, to find regions of different echogenicity."
        )
    from vqseg.presets.ultrasound.regions import segment_regions  # which loads Numba

    return segment_regions(task)


def _without_colour(image: Image) -> Image:
    """Keep a screen's brightness alone, as its colours are a tint or an overlay."""
    if not image.colour:
        return image
    stack = map_frames(lambda frame: luma(frame)[np.newaxis], image.stack)
    return replace(image, stack=stack, colour=False)


def learn_and_validate(samples: Sequence[Any], seed: int, options: TrainingOptions) -> Learned:
    learned = outline.learn_and_validate(samples, seed, options)
    return learned._replace(model=replace(learned.model, preset="ultrasound"))

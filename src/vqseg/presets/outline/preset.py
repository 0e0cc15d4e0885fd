"""The entry points of the preset "outline". Each job is imported only when it is asked for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from vqseg.core.errors import InputError
from vqseg.core.frames import Stack
from vqseg.presets.contract import Learned, Outcome, Task, TrainingOptions
from vqseg.presets.outline import TRAINED_KINDS
from vqseg.presets.outline.orientation import Orientation
from vqseg.presets.outline.segmenter import shipped_model

if TYPE_CHECKING:
    from vqseg.presets.outline.trained.samples import Sample


def segment(task: Task) -> Outcome:
    if task.model and task.model.kind in TRAINED_KINDS:
        from vqseg.presets.outline.trained.segment import segment_automatically

        return segment_automatically(task)
    if not task.prompts:
        raise InputError(
            "Nothing marks an object to outline. Give a click, a box, a polygon or scribbles; or a "
            "model from 'vqseg train', which needs none."
        )
    from vqseg.presets.outline.prompted import segment_prompted

    task = replace(task, model=task.model or shipped_model("outline"))
    return Orientation.rows_first(task.image.grid).run(segment_prompted, task)


def sample(task: Task, truth: Stack) -> "Sample":
    from vqseg.presets.outline.trained.samples import sample_images

    return sample_images(task, truth)


def learn_and_validate(samples: Sequence["Sample"], seed: int, options: TrainingOptions) -> Learned:
    from vqseg.presets.outline.trained.learning import learn_model

    return learn_model(samples, seed, options)

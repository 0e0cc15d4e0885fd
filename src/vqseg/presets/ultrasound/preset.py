"""The preset for B-mode and envelope images.

| Given | Prepare | Features | Prototypes | Regularise |
| --- | --- | --- | --- | --- |
| A prompt, or a trained model | Window | Learned | GRBF | Optical flow, in loops |
| Nothing | Imaging field | Speckle statistics | L2 means | Potts |

Each job is imported when it is asked for, as a run needs only one.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from vqseg.core.errors import InputError
from vqseg.core.frames import Stack
from vqseg.core.model import Model
from vqseg.presets.contract import Outcome, Scores, Task
from vqseg.presets.outline.upright import is_sideways, transposed, transposed_task, upright

if TYPE_CHECKING:
    from vqseg.presets.outline.trained.learning import Sample


def segment(task: Task) -> Outcome:
    kind, has_prompt = task.model and task.model.kind, bool(task.prompts)
    if kind == "automatic":
        from vqseg.presets.outline.trained.automatic import segment_automatically

        return upright(segment_automatically, task)
    if has_prompt and kind != "regions":
        from vqseg.presets.outline.prompted import segment_prompted

        return upright(segment_prompted, task)
    if has_prompt:
        raise InputError(
            "The model finds regions of speckle and cannot use strokes or a box. Leave out either, "
            "or give a model from 'vqseg train --preset ultrasound'."
        )
    if kind not in (None, "regions"):
        raise InputError(
            "The model outlines objects from strokes, but none were given. Give scribbles or a "
            "box; or leave the model out, to find regions of different echogenicity."
        )
    from vqseg.presets.ultrasound.regions import segment_regions

    return segment_regions(task)


def sample(task: Task, truth: Stack) -> "Sample":
    from vqseg.presets.outline.trained.learning import pictures_in

    if is_sideways(task):
        task, truth = transposed_task(task), transposed(truth)
    return pictures_in(task, truth)


def learn(samples: Sequence["Sample"], seed: int) -> Model:
    return learn_and_validate(samples, seed)[0]


def learn_and_validate(
    samples: Sequence["Sample"], seed: int
) -> tuple[Model, Mapping[int, Scores]]:
    from vqseg.presets.outline.trained.learning import learn_model

    return learn_model(samples, seed)

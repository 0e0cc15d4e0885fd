"""Show the networks a picture as a screen does, whatever the order of axes in its file."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from vqseg.core.frames import Stack, map_frames
from vqseg.core.prompts import map_corners
from vqseg.presets.contract import Outcome, Task


def is_sideways(task: Task) -> bool:
    """NIfTI and its kin keep a picture's columns first."""
    return task.image.grid.ndim == 2 and task.image.grid.order == "xyz"


def upright(job: Callable[[Task], Outcome], task: Task) -> Outcome:
    """``job(task)``, done with rows first."""
    if not is_sideways(task):
        return job(task)
    outcome = job(transposed_task(task))
    maps = {name: partial(_transposed_map, make) for name, make in outcome.maps.items()}
    return replace(outcome, labels=transposed(outcome.labels), maps=maps)


def transposed_task(task: Task) -> Task:
    image = task.image
    task = task.with_scribbles({frame: painted.T for frame, painted in task.scribbles.items()})
    return replace(
        task,
        image=replace(image, stack=transposed(image.stack), grid=image.grid.in_order("zyx")),
        mask=None if task.mask is None else task.mask.T,
        prompts=map_corners(task.prompts, np.fliplr),
        cache=task.cached("transposed", dict),
    )


def transposed(stack: Stack) -> Stack:
    return map_frames(lambda frame: np.swapaxes(frame, -1, -2), stack)


def _transposed_map(make: Callable[[], Stack]) -> Stack:
    return transposed(make())

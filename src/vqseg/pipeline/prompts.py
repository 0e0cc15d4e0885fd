"""Check the prompts that a user gives as numbers: a box around an object, and clicks in it."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real

import numpy as np

from vqseg import presets
from vqseg.core.errors import InputError
from vqseg.presets.contract import Box, Task

Clicks = Sequence[int] | Sequence[Sequence[int]]  # one, or several
CLICKED = 2  # the object's label, as from a box


def checked_box(box: Sequence[int], task: Task, preset: str) -> Box:
    """``box``, clipped to the task's picture."""
    _require_prompts(preset, "box")
    top, left, bottom, right = _pixels(box, "box", ["top", "left", "bottom", "right"])
    shape, found = task.image.grid.shape, f"The box {top},{left},{bottom},{right}"
    if len(shape) != 2:
        raise InputError(
            f"{task.image.name} is a volume, and a box marks an object in a 2-D picture or a "
            "loop. Give a click, or scribbles on one or more slices."
        )
    if top >= bottom or left >= right:
        raise InputError(
            f"{found} is empty; expected top,left,bottom,right, with the bottom greater than the "
            "top and the right greater than the left. They are not a width and a height."
        )
    top, left = max(top, 0), max(left, 0)
    bottom, right = min(bottom, shape[0]), min(right, shape[1])
    if top >= bottom or left >= right:
        raise InputError(
            f"{found} lies outside the picture, which has {shape[0]} rows and {shape[1]} columns. "
            "Give top,left,bottom,right in pixels, rows first."
        )
    if task.mask is not None and not task.mask[top:bottom, left:right].any():
        raise InputError(f"{found} lies outside the mask. Move it, or leave the mask out.")
    return top, left, bottom, right


def checked_clicks(clicks: Clicks, task: Task, preset: str) -> list[list[int]]:
    """The array indices of each click."""
    _require_prompts(preset, "click")
    shape = task.image.grid.shape
    axes = ["row", "column"] if len(shape) == 2 else ["i", "j", "k"]
    given = np.array(clicks, object)
    is_several = given.ndim > 0 and len(given) > 0 and np.ndim(given[0]) > 0
    checked = [_pixels(each, "click", axes) for each in (clicks if is_several else [clicks])]
    for click in checked:
        found = f"The click {','.join(map(str, click))} lies outside the"
        if not all(0 <= index < length for index, length in zip(click, shape, strict=True)):
            raise InputError(
                f"{found} image, which is {'×'.join(map(str, shape))}. Give {','.join(axes)} in "
                "pixels, counted from 0."
            )
        if task.mask is not None and not task.mask[tuple(click)]:
            raise InputError(f"{found} mask. Move it, or leave the mask out.")
    return checked


def with_clicks(task: Task, clicks: list[list[int]]) -> Task:
    """``task`` with the clicked pixels painted into the first frame's strokes."""
    painted = task.scribbles.get(0, np.zeros(task.image.grid.shape, np.uint8)).copy()
    painted[tuple(np.transpose(clicks))] = CLICKED
    scribbles = dict(sorted({**task.scribbles, 0: painted}.items()))
    values = {value for frame in scribbles.values() for value in frame[frame != 0].tolist()}
    return replace(task, scribbles=scribbles, scribbled_classes=tuple(sorted(values)))


def _require_prompts(preset: str, what: str) -> None:
    if not presets.abilities(preset).takes_box:
        able = " or ".join(repr(n) for n in presets.NAMES if presets.abilities(n).takes_box)
        raise InputError(f"The preset {preset!r} takes no {what}. Use {able}, or give scribbles.")


def _pixels(given: object, what: str, names: Sequence[str]) -> list[int]:
    numbers = np.array(given, object)
    if numbers.shape != (len(names),) or not all(
        isinstance(n, Real) and float(n).is_integer() for n in numbers
    ):
        count = {2: "two", 3: "three", 4: "four"}[len(names)]
        raise InputError(
            f"Found the {what} {given!r}; expected {count} whole numbers of pixels: "
            f"{','.join(names)}."
        )
    return [int(number) for number in numbers]

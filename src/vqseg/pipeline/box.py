"""Check a box that a user drew around an object."""

from collections.abc import Sequence

import numpy as np

from vqseg import presets
from vqseg.errors import InputError
from vqseg.presets.contract import Box, Task


def checked_box(box: Sequence[int], task: Task, preset: str) -> Box:
    """``box``, clipped to the task's picture."""
    if not presets.abilities(preset).takes_box:
        able = " or ".join(repr(n) for n in presets.NAMES if presets.abilities(n).takes_box)
        raise InputError(f"The preset {preset!r} takes no box. Use {able}, or give scribbles.")
    top, left, bottom, right = _four_whole_numbers(box)
    shape, found = task.image.grid.shape, f"The box {top},{left},{bottom},{right}"
    if len(shape) != 2:
        raise InputError(
            f"{task.image.name} is a volume, and a box marks an object in a 2-D picture or a "
            "loop. Give scribbles on one or more slices."
        )
    if top >= bottom or left >= right:
        raise InputError(
            f"{found} is empty; expected top,left,bottom,right, with the bottom greater than the "
            "top and the right greater than the left. They are not a width and a height."
        )
    top, left, bottom, right = (
        max(top, 0),
        max(left, 0),
        min(bottom, shape[0]),
        min(right, shape[1]),
    )
    if top >= bottom or left >= right:
        raise InputError(
            f"{found} lies outside the picture, which has {shape[0]} rows and {shape[1]} columns. "
            "Give top,left,bottom,right in pixels, rows first."
        )
    if task.mask is not None and not task.mask[top:bottom, left:right].any():
        raise InputError(f"{found} lies outside the mask. Move it, or leave the mask out.")
    return top, left, bottom, right


def _four_whole_numbers(box: Sequence[int]) -> list[int]:
    numbers = np.array(box, object)
    if numbers.shape != (4,) or not all(
        isinstance(n, int | float | np.integer | np.floating) and float(n).is_integer()
        for n in numbers
    ):
        raise InputError(
            f"Found the box {box!r}; expected four whole numbers of pixels: top, left, bottom, "
            "right."
        )
    return [int(number) for number in numbers]

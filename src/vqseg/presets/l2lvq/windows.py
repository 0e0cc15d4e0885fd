"""The frames that the network sees, and random windows from them."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from vqseg.codebooks import lloyd
from vqseg.errors import InputError
from vqseg.features.windows import window_shape, windows_at
from vqseg.frames import LazyStack, Stack, spread
from vqseg.presets.contract import Task
from vqseg.presets.supervised import Examples, draw

_WINDOWS = 16_384  # to learn from
_FRAMES = 16  # of a loop, to draw them from

Shape = tuple[int, ...]  # a window's: channels, then space
Sample = tuple[Examples, Shape]


def frames_of(task: Task) -> Stack:
    """Non-negative channels. Outside the mask, each voxel repeats the nearest one inside."""
    image, nearest_inside = task.image, None
    if task.mask is not None and not task.mask.all():
        from scipy.ndimage import distance_transform_edt

        find = partial(distance_transform_edt, return_distances=False, return_indices=True)
        nearest_inside = (slice(None), *task.cached("nearest_inside", partial(find, ~task.mask)))

    def frame_at(index: int) -> np.ndarray:
        frame = image.grey(index)[np.newaxis] if image.colour else image.stack[index]
        if nearest_inside:
            frame = frame[nearest_inside]
        if frame.dtype.kind in "if" and (least := frame.min()) < 0:
            raise InputError(
                f"{image.name} has negative values (down to {least:g}), and the L2 mean squares "
                "them. Give magnitudes, or use the preset 'multispectral'."
            )
        return frame

    return frame_at(0)[np.newaxis] if image.frames == 1 else LazyStack(image.frames, frame_at)


def some_frames(frames: Stack) -> list[int]:
    """The indices of some frames from all through a loop."""
    return spread(len(frames), _FRAMES)


def unlabelled(task: Task, frames: Stack) -> tuple[np.ndarray, Shape]:
    """Windows from anywhere in the mask, a row each."""
    rng, window = np.random.default_rng(task.seed), window_shape(task.image.grid)
    inside = np.ones(task.image.grid.shape, bool) if task.mask is None else task.mask
    voxels, chosen, rows = np.flatnonzero(inside), some_frames(frames), []
    for index in chosen:
        centres = lloyd.subsample(voxels, None, _WINDOWS // len(chosen), rng)[0]
        rows.append(windows_at(frames[index], centres, window))
    return np.concatenate(rows), (len(frames[0]), *window)


def labelled(task: Task, frames: Stack, labels: Mapping[int, np.ndarray]) -> Sample:
    """About equally many windows of each class, from each frame that has ``labels``."""
    rng, window = np.random.default_rng(task.seed), window_shape(task.image.grid)
    each, parts = max(_WINDOWS // (2 * len(labels)), 16), []
    for index, frame in labels.items():
        values = frame.ravel()
        centres, weights = draw(values, 0, each, rng)
        rows = windows_at(frames[index], centres, window)
        parts.append(Examples(rows, values[centres], weights).by_class())
    return Examples.joined(parts), (len(frames[0]), *window)

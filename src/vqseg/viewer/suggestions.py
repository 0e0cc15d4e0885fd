"""Uncertainty maps, and the places where a stroke would help most (uncertainty sampling)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vqseg.core.grid import Grid
from vqseg.imaging.filters import gaussian
from vqseg.viewer.stacks import memory_order

_GRID_SIZE = 96  # along the longest side of the coarse grid on which places are scored
_STROKE_SIGMA = 1.5  # coarse voxels that a short stroke covers
_SEPARATION = 8  # coarse voxels between suggestions, and from earlier strokes


class Suggestion(NamedTuple):
    """A place where a stroke would help, as ``Session.suggestions`` gives it.

    Attributes
    ----------
    doubt
        The mean uncertainty around the voxel, less so near strokes.
    frame, voxel
        Where it is.

    Examples
    --------
    >>> session = vqseg.Session(vqseg.phantoms.lesion_phantom(shape=(96, 96)).image)
    >>> session.draw_box(2, [(24, 24), (72, 72)])
    >>> best = session.suggestions()[0]
    >>> best.frame, len(best.voxel)
    (0, 2)
    """

    doubt: float
    frame: int
    voxel: tuple[int, ...]


def compute_uncertainty(probabilities: np.ndarray) -> np.ndarray:
    """Map the highest posterior to 0 where it is 1 or absent, and to 1 where it is 0.5 or less."""
    best = probabilities.max(axis=0)
    return (2 - 2 * best).clip(0, 1) * (best > 0)


def suggest_places(
    uncertainty: np.ndarray, strokes: np.ndarray, grid: Grid, frame: int, count: int
) -> Iterator[Suggestion]:
    """Yield the centres of the widest uncertain regions, best first.

    Every border is a thin uncertain line that no stroke can remove, so the uncertainty is averaged
    over the size of a short stroke. It counts less near earlier strokes.
    """
    steps = np.array(grid.steps)
    coarse_step = max(steps * grid.shape) / _GRID_SIZE
    strides = np.maximum(coarse_step // steps, 1).astype(int)
    sizes = steps * strides / coarse_step
    coarse = uncertainty[tuple(slice(None, None, stride) for stride in strides)]
    painted = np.zeros(coarse.shape, np.float32)
    painted[tuple(axis // s for axis, s in zip(_nonzero(strokes), strides, strict=True))] = 1
    nearness = gaussian(painted, _SEPARATION / 2 / sizes)
    nearness /= nearness.max() or 1
    score = gaussian(coarse, _STROKE_SIGMA / sizes) * np.sqrt(coarse) * (1 - 0.5 * nearness)
    reach = np.ceil(_SEPARATION / sizes).astype(int)
    for _ in range(count):
        best = np.array(np.unravel_index(score.argmax(), score.shape))
        if (top := float(score[tuple(best)])) <= 0:
            return
        yield Suggestion(top, frame, tuple((best * strides).tolist()))
        score[tuple(map(slice, np.maximum(best - reach, 0), best + reach + 1))] = 0


def _nonzero(array: np.ndarray) -> tuple[np.ndarray, ...]:
    """Do what ``np.nonzero`` does, ten times faster on a volume."""
    order = memory_order(array)
    return np.unravel_index(np.flatnonzero(array.ravel(order) != 0), array.shape, order)

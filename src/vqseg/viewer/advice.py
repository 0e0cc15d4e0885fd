"""Where the labels are in doubt, and where a stroke would help most."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vqseg.core.grid import Grid
from vqseg.imaging.filters import gaussian
from vqseg.viewer.strokes import order_of

_CELLS = 96  # along the longest side of the coarse grid on which places are judged
_DAB = 1.5  # cells: σ of what one stroke covers
_APART = 8  # cells between suggestions, and from earlier strokes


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


def uncertainty(probabilities: np.ndarray) -> np.ndarray:
    """0 where the likeliest class is certain or there is none; 1 where it has a half or less."""
    best = probabilities.max(axis=0)
    return (2 - 2 * best).clip(0, 1) * (best > 0)


def doubtful_places(
    doubt: np.ndarray, strokes: np.ndarray, grid: Grid, frame: int, count: int
) -> Iterator[Suggestion]:
    """The middles of the widest doubtful regions, best first.

    Every border is a thin line of doubt that no stroke can remove, so doubt is averaged over a
    dab. Beside earlier strokes it counts less: they have said what can be said there.
    """
    steps = np.array(grid.steps)
    cell = max(steps * grid.shape) / _CELLS
    strides = np.maximum(cell // steps, 1).astype(int)
    sizes = steps * strides / cell
    coarse = doubt[tuple(slice(None, None, stride) for stride in strides)]
    painted = np.zeros(coarse.shape, np.float32)
    painted[tuple(axis // s for axis, s in zip(_nonzero(strokes), strides, strict=True))] = 1
    nearness = gaussian(painted, _APART / 2 / sizes)
    nearness /= nearness.max() or 1
    score = gaussian(coarse, _DAB / sizes) * np.sqrt(coarse) * (1 - 0.5 * nearness)
    reach = np.ceil(_APART / sizes).astype(int)
    for _ in range(count):
        best = np.array(np.unravel_index(score.argmax(), score.shape))
        if (top := float(score[tuple(best)])) <= 0:
            return
        yield Suggestion(top, frame, tuple((best * strides).tolist()))
        score[tuple(map(slice, np.maximum(best - reach, 0), best + reach + 1))] = 0


def _nonzero(array: np.ndarray) -> tuple[np.ndarray, ...]:
    """As ``np.nonzero``, which is ten times slower on a volume."""
    order = order_of(array)
    return np.unravel_index(np.flatnonzero(array.ravel(order) != 0), array.shape, order)

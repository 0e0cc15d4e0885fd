"""Which class of strokes is the background, and which lies within which."""

from collections.abc import Mapping

import numpy as np

Strokes = Mapping[int, np.ndarray]  # value -> its voxels, (axes, n)

_POINTS = 48  # of each class, are enough to judge by


def strokes_in(scribbles: np.ndarray) -> dict[int, np.ndarray]:
    painted = np.flatnonzero(scribbles != 0)
    voxels = np.array(np.unravel_index(painted, scribbles.shape))
    values = scribbles[tuple(voxels)]
    return {int(value): voxels[:, values == value] for value in np.unique(values)}


def joined(strokes: Strokes, values: set[int], ndim: int) -> np.ndarray:
    return np.hstack(
        [np.empty((ndim, 0), int), *(strokes[v] for v in sorted(values & set(strokes)))]
    )


def enclosures(strokes: Strokes, spacing: np.ndarray) -> np.ndarray:
    """[a, b]: how much of the way round a's strokes b's strokes go, from 0 to 1."""
    some = [(v[:, :: -(-v.shape[1] // _POINTS)].T * spacing) for v in strokes.values()]
    if len(spacing) == 3:  # judge in the plane that the strokes are closest to
        plane = np.linalg.eigh(np.cov(np.vstack(some).T))[1][:, 1:]
        some = [points @ plane for points in some]
    places = [points[:, 0] + 1j * points[:, 1] for points in some]
    table = np.zeros((len(places), len(places)))
    for a, inner in enumerate(places):
        for b, outer in enumerate(places):
            if a != b:
                turns = np.sort(np.angle(outer - inner[:, np.newaxis])) / (2 * np.pi)
                table[a, b] = 1 - np.diff(turns, append=turns[:, :1] + 1).max(axis=1).mean()
    return table

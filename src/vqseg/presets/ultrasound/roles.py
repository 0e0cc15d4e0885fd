"""Which class of strokes is the background, and which lies within which."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vqseg.codebooks.grbf import GRBF
from vqseg.presets.ultrasound.outline import Scene, look, outline_plane, widest_gap
from vqseg.presets.ultrasound.volume import fullest_slice, slice_of

Strokes = Mapping[int, np.ndarray]  # value -> its voxels, (axes, n)

_POINTS = 48  # of each class, are enough to judge by
_ENCLOSED = 0.55  # of the way round
_CLEAR_LEAD = 0.25
_CERTAIN_MERIT = 9.0  # no stroke in the background of the training scans came near it


@dataclass(frozen=True)
class Roles:
    """The background's value, and the pairs (inner, outer) of classes that lie one in the other."""

    background: int
    nested: tuple[tuple[int, int], ...] = ()

    def scene(self, value: int, grey: np.ndarray, spacing: np.ndarray, strokes: Strokes) -> Scene:
        """A class against the rest. Its outline takes in the classes within it."""
        own = {value, *(inner for inner, outer in self.nested if outer == value)}
        inside, outside = ([np.empty((grey.ndim, 0), int)] for _ in range(2))
        for other, voxels in strokes.items():
            (inside if other in own else outside).append(voxels)
        return Scene(grey, spacing, np.hstack(inside), np.hstack(outside))


def strokes_in(scribbles: np.ndarray) -> dict[int, np.ndarray]:
    voxels = np.array(np.unravel_index(np.flatnonzero(scribbles != 0), scribbles.shape))
    values = scribbles[tuple(voxels)]
    return {int(value): voxels[:, values == value] for value in np.unique(values)}


def find_roles(
    grey: np.ndarray, spacing: np.ndarray, strokes: Strokes, stages: Sequence[GRBF], unused: int
) -> Roles:
    """The background is the class that surrounds others; ``unused`` if no stroke marks it."""
    values = list(strokes)
    if len(values) == 1:
        return Roles(unused)
    table = enclosures(list(strokes.values()), spacing)
    lead = table - table.T
    within = lead > _CLEAR_LEAD
    outermost = np.flatnonzero(within.any(axis=0) & ~within.any(axis=1))
    if len(outermost):
        background = values[max(outermost, key=lambda b: lead[:, b].sum())]
        pairs = [(values[a], values[b]) for a, b in np.argwhere(within & (table > _ENCLOSED))]
        return Roles(background, tuple(pair for pair in pairs if background not in pair))

    # The strokes leave it open, so the background is the class that makes the poorest object.
    scenes = [Roles(unused).scene(value, grey, spacing, strokes) for value in values]
    merits = np.array([_merit(scene, stages) for scene in scenes])
    if merits.min() > _CERTAIN_MERIT:
        return Roles(unused)
    return Roles(values[int(np.argmin(merits + 5 * lead.sum(axis=1)))])


def enclosures(strokes: Sequence[np.ndarray], spacing: np.ndarray) -> np.ndarray:
    """[a, b]: how much of the way round a's strokes b's strokes go, from 0 to 1."""
    some = [voxels[:, :: -(-voxels.shape[1] // _POINTS)].T * spacing for voxels in strokes]
    if len(spacing) == 3:  # judge in the plane that the strokes are closest to
        plane = np.linalg.eigh(np.cov(np.vstack(some).T))[1][:, 1:]
        some = [points @ plane for points in some]
    places = [points[:, 0] + 1j * points[:, 1] for points in some]
    table = np.zeros((len(places), len(places)))
    for a, b in np.argwhere(1 - np.eye(len(places))):
        table[a, b] = 1 - widest_gap(places[b] - places[a][:, np.newaxis]).mean()
    return table


def encloses(outer: np.ndarray, inner: np.ndarray, spacing: np.ndarray) -> bool:
    return bool(outer.size and enclosures([inner, outer], spacing)[0, 1] > _ENCLOSED)


def _merit(scene: Scene, stages: Sequence[GRBF]) -> float:
    """How much a class looks like an object: distinct, sure and clear of the image's edge."""
    if scene.grey.ndim == 3:
        scene = slice_of(scene, *fullest_slice(scene))
    found = max(outline_plane(scene, stages[:2]), key=lambda estimate: estimate.inside.size)
    features, window = look(scene, found).features, found.window
    edge = window.border(open_only=False) & ~window.border(open_only=True) & (found.odds > 0)
    # The weights are a logistic fit to strokes on one side of the training scans' objects.
    return float(features["distinctness"] - 4 * features["doubt"] - 2.5 * edge.sum() / found.radius)

"""Brain extraction: find a human brain and its skull in a whole scan of any contrast.

One U-Net at 4 mm places the brain to within a few millimetres, and the labeller then draws its
mask. The one that marks the space inside the skull must confirm it.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage

from vqseg.core.grid import Grid
from vqseg.core.threads import parallel_map
from vqseg.imaging.blank import background_of
from vqseg.imaging.lattice import Lattice
from vqseg.imaging.morphology import dilate, largest_component
from vqseg.imaging.resample import overlap, resample_array
from vqseg.presets.brain.network_inputs import FINDER_CELL, LABELLER_CELL, Pose, finder_signal
from vqseg.presets.brain.networks import shipped

_FIELDS = (50.0, 700.0)  # mm: the thinnest slab and the longest scan that are searched
_WINDOW = np.array([224.0, 256.0, 224.0])  # mm
_VOLUMES = (0.45e6, 2.6e6)  # mm³
_LEAST_CERTAINTY = 0.8
_MOST_MISSING = 0.6
_LEAST_CONFIRMED = 0.5  # of the brain's volume, by the skull's network
_BRAIN, _MIRRORED = slice(1, 4), [0, 2, 1, 3]  # of the ``PARTS``


@dataclass(frozen=True, eq=False)
class Signal:
    """A channel in the labeller's cells, over the scan's whole ``field``. Air is 0.

    Attributes
    ----------
    air
        The value that stands for air in the input's units.
    """

    values: np.ndarray
    field: Lattice
    air: float

    @classmethod
    def of(cls, volume: np.ndarray, grid: Grid) -> "Signal":
        some, blank = volume[::3, ::3, ::3], background_of(volume)
        others = some[some != blank].astype(np.float32)
        air = float(np.quantile(others, 0.002)) if others.size else 0.0
        if blank is not None and blank <= air:
            air = float(blank)
        elif blank is not None:  # z-scored after stripping
            volume = np.where(volume == blank, np.float32(air), volume)
        field = Lattice.of(grid).filling(LABELLER_CELL)
        values = resample_array(volume, grid, field) - np.float32(air)
        return cls(np.maximum(values, 0, order="C"), field, air)

    def on(self, cells: Lattice) -> np.ndarray:
        return resample_array(self.values, self.field, cells)


@dataclass(frozen=True, eq=False)
class Detection:
    """A brain, completed where the scan's field cuts it off.

    Attributes
    ----------
    brain
        Its fraction of each of the ``cells``.
    missing
        The fraction of the brain that lies outside the field, or where the scan is blank.
    """

    cells: Lattice
    brain: np.ndarray
    pose: Pose
    missing: float

    def mask_on(self, cells: Lattice) -> np.ndarray:
        return resample_array(self.brain, self.cells, cells) > 0.5


def can_show_a_head(grid: Grid) -> bool:
    """Tell whether it is a volume of about that size, whose directions are known."""
    extents = np.multiply(grid.shape, grid.steps)
    is_sized = _FIELDS[0] <= extents.min() and extents.max() <= _FIELDS[1]
    return bool(grid.ndim == 3 and grid.oriented and is_sized)


def find_brain(signal: Signal) -> Detection | None:
    """Search the whole field, and again around what was found. Give None if that is no brain."""
    lengths = signal.field.extents
    cells = signal.field.around(lengths / 2, np.maximum(lengths, _WINDOW), FINDER_CELL)
    parts = _predict("finder", finder_signal(signal.on(cells)))[_BRAIN]
    centre = cells.coarser(2).first + Pose.of(parts**4, 2 * FINDER_CELL).centre

    cells = signal.field.around(centre, _WINDOW, FINDER_CELL)
    values, coarse_cells = signal.on(cells), cells.coarser(2)
    scaled = finder_signal(values)
    logs = np.log(_predict_with_mirror(scaled) + 1e-4)
    posteriors = np.exp([resample_array(part, coarse_cells, cells) for part in logs])
    parts = posteriors[1:] / posteriors.sum(axis=0)
    brain = parts.sum(axis=0)

    is_shown = ndimage.binary_dilation(values > 0)
    missing = float(1 - (brain * is_shown)[overlap(cells, signal.field)].sum() / brain.sum())
    is_sized = _VOLUMES[0] < np.count_nonzero(brain > 0.5) * FINDER_CELL**3 < _VOLUMES[1]
    is_certain = np.square(brain).sum() > _LEAST_CERTAINTY * brain.sum()
    if not (is_sized and is_certain and missing < _MOST_MISSING):
        return None
    if predict_cranium(scaled).mean() < _LEAST_CONFIRMED * brain.mean():  # such as an empty skull
        return None
    pose = Pose.of(parts * (brain > 0.1), FINDER_CELL)
    pose = replace(pose, centre=pose.centre + cells.first)
    return Detection(cells, brain, pose, missing)


def predict_cranium(scaled: np.ndarray) -> np.ndarray:
    """Give the fraction inside the skull, in cells twice as wide as the finder's input has."""
    inside = 1 - _predict("skull", scaled)[0]
    return inside * dilate(largest_component(inside > 0.5), 1)


def _predict(network: str, scaled: np.ndarray) -> np.ndarray:
    return shipped(network).probabilities({"signal": scaled})


def _predict_with_mirror(scaled: np.ndarray) -> np.ndarray:
    """Average the finder's posteriors of an image and of its mirror image."""
    plain, mirrored = parallel_map(partial(_predict, "finder"), [scaled, scaled[::-1]])
    return (plain + mirrored[_MIRRORED, ::-1]) / 2

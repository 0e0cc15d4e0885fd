"""Find a human brain in a whole scan of any contrast, to within a few millimetres."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from vqseg.core.grid import Grid
from vqseg.core.threads import parallel_map
from vqseg.imaging.blank import background_of
from vqseg.imaging.lattice import Lattice
from vqseg.imaging.resample import overlap, resample_array
from vqseg.presets.brain.network_inputs import FINDER_CELL, LABELLER_CELL, Pose, finder_signal
from vqseg.presets.brain.networks import shipped

_FIELDS = (50.0, 700.0)  # mm: the thinnest slab and the longest scan that are searched
_WINDOW = np.array([224.0, 256.0, 224.0])  # mm
_VOLUMES = (0.55e6, 2.6e6)  # mm³
_LEAST_CERTAINTY = 0.8
_MOST_MISSING = 0.6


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
        Its share of each of the ``cells``.
    missing
        The share of it that lies outside the field, or where the scan is blank.
    """

    cells: Lattice
    brain: np.ndarray
    pose: Pose
    missing: float

    def mask_on(self, cells: Lattice) -> np.ndarray:
        return resample_array(self.brain, self.cells, cells) > 0.5


def can_show_a_head(grid: Grid) -> bool:
    """Whether it is a volume of about that size, whose directions are known."""
    extents = np.multiply(grid.shape, grid.steps)
    is_sized = _FIELDS[0] <= extents.min() and extents.max() <= _FIELDS[1]
    return bool(grid.ndim == 3 and grid.oriented and is_sized)


def find_brain(signal: Signal) -> Detection | None:
    """Search the whole field, and again around what was found. None if that is no brain."""
    lengths = signal.field.extents
    cells = signal.field.around(lengths / 2, np.maximum(lengths, _WINDOW), FINDER_CELL)
    parts = _predict(finder_signal(signal.on(cells)))[1:]
    centre = cells.coarser(2).first + Pose.of(parts**4, 2 * FINDER_CELL).centre

    cells = signal.field.around(centre, _WINDOW, FINDER_CELL)
    values = signal.on(cells)
    scaled = finder_signal(values)
    plain, mirrored = parallel_map(_predict, [scaled, scaled[::-1]])
    coarse = (plain + mirrored[[0, 2, 1, 3], ::-1]) / 2
    odds = np.exp([resample_array(np.log(each + 1e-4), cells.coarser(2), cells) for each in coarse])
    parts = odds[1:] / odds.sum(axis=0)
    brain = parts.sum(axis=0)
    is_shown = ndimage.binary_dilation(values > 0)
    missing = float(1 - (brain * is_shown)[overlap(cells, signal.field)].sum() / brain.sum())
    is_sized = _VOLUMES[0] < np.count_nonzero(brain > 0.5) * FINDER_CELL**3 < _VOLUMES[1]
    is_certain = np.square(brain).sum() > _LEAST_CERTAINTY * brain.sum()
    if not (is_sized and is_certain and missing < _MOST_MISSING):
        return None
    pose = Pose.of(parts * (brain > 0.1), FINDER_CELL)
    return Detection(cells, brain, Pose(pose.centre + cells.first, pose.axes, pose.radii), missing)


def _predict(scaled: np.ndarray) -> np.ndarray:
    return shipped("finder").probabilities({"signal": scaled})

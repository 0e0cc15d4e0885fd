"""Find a human brain in a whole scan of any contrast, to within a few millimetres."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from vqseg.grid import Grid
from vqseg.prepare.blank import background_of
from vqseg.prepare.head import FINDER_CELL, Pose, finder_signal
from vqseg.presets.brain.lattice import Lattice, upright
from vqseg.presets.brain.shipped import shipped

_FIELDS = (50.0, 700.0)  # mm: the thinnest slab and the longest scan that are looked at
_WINDOW = np.array([224.0, 256.0, 224.0])  # mm
_VOLUMES = (0.55e6, 2.6e6)  # mm³
_LEAST_CERTAINTY = 0.8
_MOST_MISSING = 0.6


@dataclass(frozen=True, eq=False)
class Signal:
    """A channel as the networks read it: ``values``, less the ``floor`` that stands for air."""

    values: np.ndarray
    voxels: Lattice
    floor: float

    @classmethod
    def of(cls, volume: np.ndarray, grid: Grid) -> "Signal":
        some, blank = volume[::3, ::3, ::3], background_of(volume)
        others = some[some != blank].astype(np.float32)
        floor = float(np.quantile(others, 0.002)) if others.size else 0.0
        if blank is not None and blank <= floor:
            floor = float(blank)
        elif blank is not None:  # z-scored after stripping
            volume = np.where(volume == blank, np.float32(floor), volume)
        return cls(upright(volume, grid), Lattice.of_grid(grid), floor)

    def on(self, cells: Lattice) -> np.ndarray:
        values = cells.take(self.values, self.voxels)
        values[cells.within(self.voxels)] -= self.floor
        return np.maximum(values, 0, out=values)


@dataclass(frozen=True, eq=False)
class Finding:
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
    certainty: float


def can_show_a_head(grid: Grid) -> bool:
    """Whether it is a volume of about that size, whose directions are known."""
    extents = np.multiply(grid.shape, grid.steps)
    is_sized = _FIELDS[0] <= extents.min() and extents.max() <= _FIELDS[1]
    return bool(grid.ndim == 3 and grid.oriented and is_sized)


def find_brain(signal: Signal) -> Finding | None:
    """Look at the whole field, and again around what was found. None if that is no brain."""
    field = signal.voxels.extents
    cells = Lattice.around(field / 2, np.maximum(field, _WINDOW), FINDER_CELL)
    coarse = cells.coarser(2)
    chances = _chances(finder_signal(signal.on(cells)))
    centre = coarse.first + Pose.of(chances[1:] ** 4, 2 * FINDER_CELL).centre

    cells = Lattice.around(centre, _WINDOW, FINDER_CELL)
    values = signal.on(cells)
    seen = finder_signal(values)
    chances = (_chances(seen) + _chances(seen[::-1])[[0, 2, 1, 3], ::-1]) / 2
    odds = np.exp([cells.take(np.log(each + 1e-4), cells.coarser(2)) for each in chances])
    parts = odds[1:] / odds.sum(axis=0)
    brain = parts.sum(axis=0)
    certainty = float((brain**2).sum() / brain.sum())
    in_field, is_shown = cells.within(signal.voxels), ndimage.binary_dilation(values > 0)
    missing = float(1 - (brain * is_shown)[in_field].sum() / brain.sum())
    volume = np.count_nonzero(brain > 0.5) * FINDER_CELL**3
    if not (
        _VOLUMES[0] < volume < _VOLUMES[1]
        and certainty > _LEAST_CERTAINTY
        and missing < _MOST_MISSING
    ):
        return None
    pose = Pose.of(parts * (brain > 0.1), FINDER_CELL)
    pose = Pose(pose.centre + cells.first, pose.axes, pose.radii)
    return Finding(cells, brain, pose, missing, certainty)


def _chances(seen: np.ndarray) -> np.ndarray:
    return shipped("finder").probabilities({"signal": seen})

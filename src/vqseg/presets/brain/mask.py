"""The voxels to label, where the brain is recognised."""

import numpy as np
from scipy import ndimage

from vqseg.core.grid import Grid
from vqseg.imaging.lattice import Lattice, crop_grid
from vqseg.imaging.resample import overlap, resample_array
from vqseg.presets.brain.recognition import Recognition

_REACH = 3  # cells from the brain, to which the fluid around it may extend
_TIGHT = 0.06  # of a brain: a mask with less than this of anything else has a margin of error only
_BONE = 0.6  # of CSF's signal


def brain_mask(
    recognition: Recognition, grid: Grid, given: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The voxels to label, and those of them that are known to be the fluid around the brain.

    A ``given`` mask that is tight stays as it is. A loose one keeps that fluid, but nothing else.
    """
    cells, brain = recognition.atlas.cells, 1 - recognition.atlas.probabilities[0]
    if given is None:
        return _on_grid(brain, cells, grid), None
    cover = resample_array(given, grid, cells)
    margin, is_tight = _margin(recognition, np.ascontiguousarray(cover))
    mask = _on_grid(np.maximum(brain, margin), cells, grid)
    mask &= given
    return mask, None if is_tight else mask & ~_on_grid(brain, cells, grid)


def _margin(recognition: Recognition, cover: np.ndarray) -> tuple[np.ndarray, bool]:
    """The cells around the brain that may be labelled, and whether the mask is tight.

    ``cover`` is the mask's share of each cell.
    """
    values, brain = recognition.atlas.signal, recognition.atlas.brain
    fluid, grey, _ = recognition.levels.tolist()
    is_fluid = (values > _BONE * min(fluid, grey) * cover) & (cover > 0)
    if fluid < grey:  # bright CSF has any signal where it shares a cell with bone
        is_fluid &= values < (fluid + grey) / 2
    kept = _grown(brain, _REACH, is_fluid)
    if cover[~kept].sum() < _TIGHT * np.count_nonzero(brain):
        return _grown(ndimage.binary_propagation(_grown(kept, _REACH), mask=is_fluid), 1), True
    return _grown(kept, 1, cover < 0.5) & ~brain, False


def _grown(cells: np.ndarray, steps: int, allowed: np.ndarray | None = None) -> np.ndarray:
    return ndimage.binary_dilation(cells, iterations=steps, mask=allowed)


def _on_grid(probabilities: np.ndarray, cells: Lattice, grid: Grid) -> np.ndarray:
    mask, box = (
        np.zeros(grid.shape, bool, "F" if grid.order == "xyz" else "C"),
        overlap(grid, cells),
    )
    np.greater(resample_array(probabilities, cells, crop_grid(grid, box)), 0.5, out=mask[box])
    return mask

"""The voxels to label, where the brain is recognised."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from vqseg.grid import Grid
from vqseg.image import Image
from vqseg.presets.brain.head import foreground_of
from vqseg.presets.brain.lattice import upright
from vqseg.presets.brain.recognition import Recognition

_STRIPPED = 1.5  # a scan with signal in more than so many brains' worth of voxels is a head
_REACH = 3  # cells from the brain, to which the fluid around it may extend
_TIGHT = 0.03  # of a brain: a mask with less than this of anything else has a margin of error only
_BONE = 0.6  # of CSF's signal


def stripped_part(recognition: Recognition, image: Image) -> np.ndarray | None:
    """What is not blank in a scan that was stripped. None for a head."""
    foreground, atlas = foreground_of(image.stack[0][recognition.lead]), recognition.atlas
    most = _STRIPPED * np.count_nonzero(atlas.chances[0] < 0.5) * atlas.cells.steps.prod()
    if foreground is None or np.count_nonzero(foreground) * np.prod(image.grid.steps) > most:
        return None
    return foreground


def brain_mask(recognition: Recognition, grid: Grid, given: np.ndarray | None) -> np.ndarray:
    """The brain. Within a ``given`` mask, the fluid around it counts too, but nothing else."""
    brain = 1 - recognition.atlas.chances[0]
    if given is None:
        return _on_grid(recognition, grid, brain)
    return given & _on_grid(recognition, grid, np.maximum(brain, _margin(recognition, grid, given)))


def _margin(recognition: Recognition, grid: Grid, given: np.ndarray) -> np.ndarray:
    """The cells around the brain that belong to it, if ``given`` holds them."""
    signal, cells, inside = recognition.signal, recognition.atlas.cells, upright(given, grid)
    cover = cells.take(inside, signal.voxels)
    masked = replace(signal, values=np.where(inside, signal.values, np.float32(signal.floor)))
    values = masked.on(cells) / np.maximum(cover, 1e-3)
    fluid, grey, _ = recognition.levels[:, recognition.lead]
    is_fluid = (values > _BONE * min(fluid, grey)) & (cover > 0)
    if fluid < grey:
        is_fluid &= values < (fluid + grey) / 2
    else:
        is_fluid &= values > (fluid + grey) / 2
    brain = recognition.atlas.chances[0] < 0.5
    kept = ndimage.binary_dilation(brain, iterations=_REACH, mask=is_fluid | brain)
    if cover[~kept].sum() < _TIGHT * np.count_nonzero(brain):
        near = ndimage.binary_dilation(kept, iterations=_REACH)
        return ndimage.binary_dilation(ndimage.binary_propagation(near, mask=is_fluid))
    return ndimage.binary_dilation(kept, mask=cover < 0.5) & ~brain


def _on_grid(recognition: Recognition, grid: Grid, chances: np.ndarray) -> np.ndarray:
    voxels, cells = recognition.signal.voxels, recognition.atlas.cells
    mask, box = (
        np.zeros(grid.shape, bool, "F" if grid.order == "xyz" else "C"),
        voxels.within(cells),
    )
    view = upright(mask, grid)[box]
    laid_out = np.empty_like(view, np.float32, shape=chances.shape)
    laid_out[:] = chances
    np.greater(voxels.cut(box).take(laid_out, cells), 0.5, out=view)
    return mask

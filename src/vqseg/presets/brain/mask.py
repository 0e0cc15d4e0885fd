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
_TIGHT = 0.06  # of a brain: a mask with less than this of anything else has a margin of error only
_BONE = 0.6  # of CSF's signal


def stripped_part(recognition: Recognition, image: Image) -> np.ndarray | None:
    """What is not blank in a scan that was stripped. None for a head."""
    foreground, atlas = foreground_of(image.stack[0][recognition.lead]), recognition.atlas
    most = _STRIPPED * np.count_nonzero(atlas.chances[0] < 0.5) * atlas.cells.steps.prod()
    if foreground is None or np.count_nonzero(foreground) * np.prod(image.grid.steps) > most:
        return None
    return foreground


def brain_mask(
    recognition: Recognition, grid: Grid, given: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The voxels to label, and those of them that are known to be the fluid around the brain.

    A ``given`` mask that is tight stays as it is. A loose one keeps that fluid, but nothing else.
    """
    chances = 1 - recognition.atlas.chances[0]
    if given is None:
        return _on_grid(recognition, grid, chances), None
    margin, is_tight = _margin(recognition, grid, given)
    mask = given & _on_grid(recognition, grid, np.maximum(chances, margin))
    return mask, None if is_tight else mask & ~_on_grid(recognition, grid, chances)


def _margin(recognition: Recognition, grid: Grid, given: np.ndarray) -> tuple[np.ndarray, bool]:
    """The cells around the brain that may be labelled, and whether ``given`` is tight."""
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
        return ndimage.binary_dilation(ndimage.binary_propagation(near, mask=is_fluid)), True
    return ndimage.binary_dilation(kept, mask=cover < 0.5) & ~brain, False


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

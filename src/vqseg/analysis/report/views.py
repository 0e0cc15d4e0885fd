"""Which planes and frames of a scan to show, and which way up."""

from dataclasses import dataclass

import numpy as np

from vqseg.core.grid import Grid, shape_3d
from vqseg.core.image import Labels
from vqseg.imaging.lattice import ras_axes

# Name, the RAS axes down and across the view, and the letters on its left, right, top and
# bottom; by the RAS axis that it cuts. As radiologists look: every axis runs against RAS.
_PLANES = {
    2: ("Axial", 1, 0, "RLAP"),
    1: ("Coronal", 2, 0, "RLSI"),
    0: ("Sagittal", 2, 1, "APSI"),
}


@dataclass(frozen=True)
class View:
    """One plane of a scan, as it is shown.

    Attributes
    ----------
    axes
        The array axes that run down, across and into the view. A 2-D grid has a third of 1.
    flips
        The step, 1 or -1, along the first two.
    extent
        Height and width, in the grid's unit.
    letters
        The patient's directions at the left, right, top and bottom, if they are known.
    """

    title: str
    frame: int
    axes: tuple[int, int, int]
    flips: tuple[int, int]
    index: int
    extent: tuple[float, float]
    letters: str = ""

    def cut(self, array: np.ndarray) -> np.ndarray:
        """Cut this view from an array on the grid."""
        volume = array if array.ndim == 3 else array[..., np.newaxis]
        return volume.transpose(self.axes)[:: self.flips[0], :: self.flips[1], self.index]


def views_of(labels: Labels, most: int = 6) -> list[View]:
    """Choose three planes of a volume, frames spread over a cine loop, or a 2-D image."""
    grid = labels.grid
    shape, steps = shape_3d(grid), (*grid.steps, 1.0)[:3]
    planes = [plane for plane in _list_planes(grid) if 1 not in (shape[a] for a in plane[1][:2])]
    planes = (planes or _list_planes(grid))[: most if labels.frames == 1 else 1]
    frames = np.linspace(0, labels.frames - 1, min(most, labels.frames)).round().astype(int)
    views = []
    for name, axes, flips, letters in planes:
        is_volume = shape[axes[2]] > 1
        index = _find_fullest_slice(labels.stack[0], axes[2]) if is_volume else 0
        extent = (shape[axes[0]] * steps[axes[0]], shape[axes[1]] * steps[axes[1]])
        for frame in frames.tolist():
            parts = [name] if name else []
            if is_volume:
                parts.append(f"slice {index}")
            if labels.frames > 1:
                parts.append(f"frame {frame}")
            views.append(View(", ".join(parts), frame, axes, flips, index, extent, letters))
    return views


def _list_planes(grid: Grid) -> list[tuple[str, tuple[int, int, int], tuple[int, int], str]]:
    """List the name, axes, flips and letters of each plane, as ``View`` has them."""
    if not grid.oriented:
        orders = [(1, 2, 0), (0, 2, 1), (0, 1, 2)] if grid.ndim == 3 else [(0, 1, 2)]
        if grid.order == "xyz":
            orders = [(across, down, into) for down, across, into in orders[::-1]]
        title = "Along axis {}" if grid.ndim == 3 else ""
        return [(title.format(axes[2]), axes, (1, 1), "") for axes in orders]
    nearest, signs = ras_axes(grid)  # oblique scans are not resliced
    flip = (-signs).tolist()
    return [
        (name, (nearest[down], nearest[across], nearest[into]), (flip[down], flip[across]), letters)
        for into, (name, down, across, letters) in _PLANES.items()
    ]


def _find_fullest_slice(labels: np.ndarray, axis: int) -> int:
    """Find the slice that shows most of every class, so that a small lesion is not missed."""
    step = 2 if labels.size > 1 << 20 else 1
    slices = np.ascontiguousarray(np.moveaxis(labels, axis, 0)[:, ::step, ::step])
    score = np.zeros(len(slices))
    for value in np.unique(slices[slices != 0])[:16]:
        counts = (slices == value).sum(axis=(1, 2), dtype=np.int32)
        score += np.sqrt(counts / counts.max()) / counts.sum() ** 0.25
    best = np.flatnonzero(score == score.max())
    return int(best[len(best) // 2])

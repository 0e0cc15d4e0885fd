"""The voxel grid: its shape, and its position in the patient."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from vqseg.core.errors import InputError

# Two grids are the same if no voxel lies further apart than this fraction of the smallest spacing.
ROUNDING = 0.02
# Turns an affine to RAS into one to LPS, which DICOM and ITK use, and back.
FLIP_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])

AxisOrder = Literal["xyz", "zyx"]


@dataclass(frozen=True, eq=False)
class Grid:
    """A 2-D or 3-D lattice of voxels. Time and channels are no part of it.

    Attributes
    ----------
    shape
        Voxels along each array axis.
    affine
        4×4, from array indices to RAS millimetres, or None if uncalibrated. The third column of
        a 2-D grid's affine is the slice's normal.
    oriented
        Whether the affine's directions are the patient's. False if only the spacing is known.
    order
        How the file's library lists the axes: "xyz" (NIfTI, NRRD), "zyx" (slices, rows, columns),
        or None for a bare array. Axes are reversed on the way into a format of the other order.
    itk_transform
        4×4, from where the voxels lie to where ITK-based viewers show them, if the two differ:
        ITK may prefer a qform, and ignores Analyze's origin and EXIF turns.

    Examples
    --------
    >>> grid = Grid((30, 40, 1)).with_spacing([0.5, 0.5, 3])
    >>> grid.ndim, grid.spacing
    (3, (0.5, 0.5, 3.0))
    >>> print(grid.squeezed())
    30×40 at 0.5×0.5 mm
    >>> grid.matches(grid.squeezed()), grid.transposed([2, 0, 1]).shape
    (True, (1, 30, 40))
    >>> Grid((30, 40), order="xyz").in_order("zyx").shape
    (40, 30)
    """

    shape: tuple[int, ...]
    affine: np.ndarray | None = None
    oriented: bool = True
    order: AxisOrder | None = None
    itk_transform: np.ndarray | None = None

    def __post_init__(self) -> None:
        if len(self.shape) not in (2, 3) or 0 in self.shape:
            raise InputError(f"Found a grid of shape {self.shape}; expected a 2-D or 3-D image.")
        if self.affine is None:
            object.__setattr__(self, "oriented", False)
        elif (
            self.affine.shape != (4, 4)
            or not np.isfinite(self.affine).all()
            or np.linalg.matrix_rank(self.affine[:3, : self.ndim]) < self.ndim
        ):
            raise InputError(f"The affine {self.affine.tolist()} does not describe a voxel grid.")

    @property
    def ndim(self) -> int:
        """The number of axes: 2 or 3."""
        return len(self.shape)

    @property
    def spacing(self) -> tuple[float, ...] | None:
        """Millimetres between voxels along each array axis, or None if uncalibrated."""
        if self.affine is None:
            return None
        return tuple(np.linalg.norm(self.affine[:3, : self.ndim], axis=0).tolist())

    @property
    def steps(self) -> tuple[float, ...]:
        """The spacing, or 1 along each axis if uncalibrated."""
        return self.spacing or (1.0,) * self.ndim

    @property
    def world_affine(self) -> np.ndarray:
        """An invertible affine to RAS. An unoriented grid lies where ITK puts an image."""
        if self.affine is None or not self.oriented:
            axes = range(self.ndim)[:: -1 if self.order == "zyx" else 1]
            affine = FLIP_LPS[:, [*axes, *range(self.ndim, 4)]]
            affine[:, : self.ndim] *= self.steps
            return affine
        affine = self.affine.copy()
        if np.linalg.matrix_rank(affine[:3, :3]) < 3:
            normal = np.cross(affine[:3, 0], affine[:3, 1])
            affine[:3, 2] = normal / np.linalg.norm(normal)
        return affine

    def with_spacing(self, spacing: float | Sequence[float]) -> "Grid":
        """Set the ``spacing``, in mm for all axes or for each. The origin and directions stay."""
        sizes = np.atleast_1d(np.asarray(spacing, dtype=float))
        if len(sizes) not in (1, self.ndim) or not (np.isfinite(sizes) & (sizes > 0)).all():
            raise InputError(
                f"Found the spacing {sizes.tolist()}; expected one positive number of "
                f"millimetres, or {self.ndim}."
            )
        affine = np.eye(4) if self.affine is None else self.affine.copy()
        affine[:3, : self.ndim] *= sizes / self.steps
        return replace(self, affine=affine)

    def squeezed(self) -> "Grid":
        """Drop the axis of a volume that has one slice. Any other grid is returned as it is."""
        if self.ndim == 2 or 1 not in self.shape:
            return self
        flat = self.shape.index(1)
        return self.transposed([axis for axis in range(3) if axis != flat])

    def transposed(self, axes: Sequence[int]) -> "Grid":
        """Keep these ``axes``, in this order. Every voxel stays where it is in space."""
        columns = [*axes, *(axis for axis in range(4) if axis not in axes)]
        affine = None if self.affine is None else self.affine[:, columns]
        return replace(self, shape=tuple(self.shape[axis] for axis in axes), affine=affine)

    def in_order(self, order: AxisOrder) -> "Grid":
        """List the axes in a file format's ``order``. If none moves, return the same grid."""
        if self.order in (None, order):
            return self
        return replace(self.transposed(range(self.ndim)[::-1]), order=order)

    def matches(self, other: "Grid") -> bool:
        """Tell whether ``other`` has the same voxels, to rounding, as far as both place them."""
        own, given = self.squeezed(), other.squeezed()
        if own.shape != given.shape:
            return False
        if own.affine is None or given.affine is None:
            return True
        if not (own.oriented and given.oriented):
            return bool(np.allclose(own.steps, given.steps, rtol=1e-3))
        difference = (own.affine - given.affine)[:3]
        drift = np.abs(difference[:, : own.ndim]) @ own.shape + np.abs(difference[:, 3])
        return bool(drift.max() <= ROUNDING * min(own.steps))

    def __str__(self) -> str:
        size = "×".join(map(str, self.shape))
        if self.affine is None:
            return f"{size}, uncalibrated"
        text = f"{size} at {'×'.join(f'{step:.4g}' for step in self.steps)} mm"
        origin = ", ".join(f"{value:.2f}" for value in self.affine[:3, 3])
        return f"{text} from ({origin})" if self.oriented else text


def shape_3d(grid: Grid) -> tuple[int, ...]:
    """Give a grid's shape as a volume's: a 2-D image is one slice thick."""
    return (*grid.shape, 1)[:3]

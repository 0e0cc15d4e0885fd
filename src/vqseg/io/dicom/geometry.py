"""DICOM geometry: the positions of slices, and the pixel size of images that have no position."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vqseg.core.errors import InputError
from vqseg.core.grid import FLIP_LPS, Grid
from vqseg.core.image import SpacingNote
from vqseg.io.dicom.file import DicomFile

_SAME_PLACE = 0.01  # mm
_ROUNDING = 0.05  # of the distance between slices


@dataclass(frozen=True, eq=False)
class Slice:
    """One frame of one file, and its place in LPS millimetres."""

    file: DicomFile
    index: int
    position: np.ndarray
    steps: np.ndarray  # (2, 3): to the next row, and to the next column
    in_patient: bool  # 3-D ultrasound may have only the probe's frame

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(self.steps[1], self.steps[0])
        return normal / np.linalg.norm(normal)

    def measure(self, keyword: str) -> float:
        return abs(float(self.file.value(self.index, f"PixelMeasuresSequence/{keyword}") or 0))


def list_slices(file: DicomFile) -> list[Slice]:
    """List a file's frames as slices; none, unless each has a position."""
    if file.frames > 1 and not file.get("PerFrameFunctionalGroupsSequence"):
        return []
    return _list_slices_in(file, "Patient") or _list_slices_in(file, "Volume")


def _list_slices_in(file: DicomFile, frame: str) -> list[Slice]:
    """List the slices in the "Patient" or the "Volume" frame of reference."""
    group = "Sequence" if frame == "Patient" else "VolumeSequence"
    slices = []
    for index in range(file.frames):
        position = file.value(index, f"PlanePosition{group}/ImagePosition{frame}")
        cosines = file.value(index, f"PlaneOrientation{group}/ImageOrientation{frame}")
        spacing = file.value(index, "PixelMeasuresSequence/PixelSpacing")
        if not (position and cosines and spacing and all(spacing)):
            return []
        steps = np.array(cosines, float).reshape(2, 3)[::-1] * np.array(spacing, float)[:, None]
        slices.append(Slice(file, index, np.array(position, float), steps, frame == "Patient"))
    return slices


def group_by_position(slices: list[Slice], path: Path) -> list[list[Slice]]:
    """Group the slices by position, in order along their normal."""
    first = slices[0]
    steps = np.array([plane.steps for plane in slices])
    tolerance = 1e-3 * np.abs(first.steps).max()
    if len({plane.file.shape for plane in slices}) > 1 or np.ptp(steps, axis=0).max() > tolerance:
        raise InputError(
            f"{path} has slices of different sizes or orientations, as a localiser does; expected "
            "one parallel stack. Give one file, or a folder with one stack."
        )
    positions = np.array([plane.position for plane in slices])
    depths = positions @ first.normal
    if not first.in_patient and depths[0] > depths.mean():
        depths = -depths  # with no directions to go by, viewers stack them as stored
    order = np.argsort(depths, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(depths[order]) > _SAME_PLACE) + 1)
    shift = max((np.ptp(positions[run], axis=0).max() for run in runs if len(run) > 1), default=0)
    if shift > 0.5 * np.abs(first.steps).max():
        raise InputError(
            f"{path} has slices that lie in one plane, {shift:.4g} mm apart, as those of several "
            "table positions do; expected one stack. Give a folder with one stack."
        )
    return [[slices[index] for index in run] for run in runs]


def make_grid(first: Slice, last: Slice, count: int) -> Grid:
    """Make the grid of ``count`` evenly spaced slices. One slice gives a 2-D grid."""
    if count == 1:
        thickness = first.measure("SpacingBetweenSlices") or first.measure("SliceThickness") or 1
        shape: tuple[int, ...] = first.file.shape
        columns = [*first.steps, first.normal * thickness]
    else:
        shape = (count, *first.file.shape)
        columns = [(last.position - first.position) / (count - 1), *first.steps]
    affine = np.eye(4)
    affine[:3] = np.column_stack([*columns, first.position])
    grid = Grid(shape, FLIP_LPS @ affine, order="zyx")
    return grid if first.in_patient else Grid(shape, order="zyx").with_spacing(grid.steps)


def refuse_gaps(stack: list[Slice], path: Path) -> None:
    """Refuse slices, in order along their normal, that are not evenly spaced on a line."""
    if len(stack) < 2:
        return
    positions = np.array([plane.position for plane in stack])
    distances = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    usual = float(np.quantile(distances, 0.5, method="lower"))
    # If every other file is missing the rest are evenly spaced, but not as the header says.
    numbers = sorted(int(plane.file.get("InstanceNumber") or 0) for plane in stack)
    stated = stack[0].measure("SpacingBetweenSlices")
    skips_numbers = numbers[-1] - numbers[0] >= len(stack)
    if skips_numbers and stack[0].measure("SliceThickness") <= stated and 0 < 1.9 * stated < usual:
        usual = stated
    worst = int(np.abs(distances - usual).argmax())
    if abs(distances[worst] - usual) > _ROUNDING * usual + _SAME_PLACE:
        before, after = stack[worst : worst + 2]
        names = f" ({before.file.path.name}, {after.file.path.name})"
        files = "" if before.file is after.file else names
        raise InputError(
            f"{path} has a gap or uneven spacing: slices {worst + 1} and {worst + 2}{files} are "
            f"{distances[worst]:.4g} mm apart, where {usual:.4g} mm is expected. "
            "If a slice is missing, copy the whole series again."
        )
    evenly = np.linspace(positions[0], positions[-1], len(stack))
    if np.abs(positions - evenly).max() > 0.25 * usual:
        raise InputError(f"{path} has slices that lie on no regular grid. Resample it to NIfTI.")


_TWO_DIMENSIONAL = 1  # a region's spatial format: not M-mode, a spectrum or a trace
_TISSUE_OR_FLOW = (1, 2)  # its data type
_CENTIMETRES = 3  # its unit


def calibrate_grid(file: DicomFile) -> tuple[Grid, tuple[str, ...]]:
    """Make the grid of a frame that has no position, with a note if it stays uncalibrated."""
    grid = Grid(file.shape, order="zyx")
    regions = file.get("SequenceOfUltrasoundRegions")
    spacing = _read_region_spacing(regions, file.shape) if regions else _read_pixel_spacing(file)
    if isinstance(spacing, str):
        return grid, (SpacingNote(f"{spacing}, so sizes are in pixels unless you give a spacing."),)
    return grid.with_spacing(spacing), ()


def _read_region_spacing(regions: Any, shape: tuple[int, int]) -> list[float] | str:
    """Return the row and column spacing in millimetres, or the reason why there is none."""
    tissue = [
        region
        for region in regions
        if region.get("RegionSpatialFormat") == _TWO_DIMENSIONAL
        and region.get("RegionDataType") in _TISSUE_OR_FLOW
        and region.get("PhysicalUnitsXDirection") == _CENTIMETRES
        and region.get("PhysicalUnitsYDirection") == _CENTIMETRES
    ]
    deltas = [[region.get(f"PhysicalDelta{axis}") or 0 for axis in "YX"] for region in tissue]
    spacings = 10 * np.abs(deltas)
    if not tissue or not (np.isfinite(spacings) & (spacings > 0)).all():
        return "The ultrasound header has no calibrated tissue region"
    if not np.allclose(spacings, spacings[0], rtol=1e-3):
        return "The image has tissue regions at different scales"
    # Cutting off a margin keeps the scale; an image too small both ways was shrunk.
    for region in tissue:
        corner = [region.get(f"RegionLocationMax{axis}1") or 0 for axis in "YX"]
        if (np.array(corner) > np.add(shape, 1)).all():
            return "The image was shrunk after calibration (its tissue region exceeds it)"
    return spacings[0].tolist()


def _read_pixel_spacing(file: DicomFile) -> list[float] | str:
    stated = np.array(file.value(0, "PixelMeasuresSequence/PixelSpacing") or [0], float)
    # Converters fill in 1 mm where they know nothing.
    if stated.shape != (2,) or not (stated > 0).all() or (stated == 1).all():
        return "The header gives no pixel size"
    return stated.tolist()
